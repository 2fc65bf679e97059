"""Reads what rocjitsu prints: the races that it finds, and its own faults."""

import re
from dataclasses import dataclass

_LAUNCH = r"ShaderName : (?P<launched>\S+)"  # in HIP's log
_REPORT = r"^RACE\b(?P<head>[^\n]*)(?P<body>(?:\n(?!RACE\b|END_RACE)[^\n]*)*)"
_EVENT = re.compile(f"{_LAUNCH}|{_REPORT}", re.MULTILINE)
_MARKED = re.compile(r"^ *==> +(?:0x[0-9a-f]+ +)?([^;\n]*)", re.MULTILINE)
_DETECTOR_RAN = re.compile(
    r"^\[rocjitsu\] (Race detection enabled|Kernel dispatch)|RACE DETECTION SUMMARY", re.MULTILINE
)
_OWN_FAULT = re.compile(
    r"(?:Unimplemented instruction|Invalid instruction opcode)[^\n]*"
    r"|(?<=what\(\):  )(?!std::bad_alloc)[^\n]+"  # IREE's runtime is C, and throws nothing
    r"|^rocjitsu: [^\n]+"
    r"|^error: [^\n]+",  # mirage's own, such as a session that did not come up
    re.MULTILINE,
)
_NARRATION = re.compile(r"^mirage: .*\n?", re.MULTILINE)


@dataclass(frozen=True)
class Race:
    dispatch: str
    place: str  # such as `LDS byte 4`
    instructions: tuple[str, ...]  # the two that are not ordered
    report: str


def races_in(output: str) -> list[Race]:
    """One for each pair of instructions in a dispatch, however often that is launched."""
    races: dict[tuple[str, ...], Race] = {}
    launched = "a dispatch that the simulator did not name"
    for event in _EVENT.finditer(output.replace("\r", "")):
        if event["launched"]:
            launched = event["launched"]
            continue
        fields = dict(re.findall(r"(\w+)=(\S+)", event["head"]))
        dispatch = launched if fields.get("kernel", "?") == "?" else fields["kernel"]
        place = re.search(r"Race on ([^[\n]+)", event["body"])
        marked = _MARKED.findall(event["body"])
        instructions = tuple(it.replace("(before trace window)", "").strip() for it in marked)
        where = place[1].strip() if place else fields.get("type", "memory")
        races.setdefault((dispatch, *instructions), Race(dispatch, where, instructions, event[0]))
    return list(races.values())


def ran_unwatched(output: str) -> bool:
    """Whether HIP launched kernels, and the race detector gave no sign of life."""
    return bool(re.search(_LAUNCH, output)) and not _DETECTOR_RAN.search(output)


def without_narration(stderr: str) -> str:
    """Leaves out what mirage says of every run, such as the name of its session."""
    return _NARRATION.sub("", stderr)


def own_fault_in(output: str) -> str | None:
    found = _OWN_FAULT.search(output)
    return found[0].strip()[:300] if found else None
