"""Finds AMD's simulator, starts a command under it, and reads its races and faults."""

import json
import os
import re
import shutil
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from ci_tools.model.target import Target
from ci_tools.toolchain.backends.rocm.skus import AMD_SKUS, gfx_name
from ci_tools.util.environment import rocm_path
from ci_tools.util.errors import InfrastructureError

_PROGRAMS = ("rocjitsu", "mirage")  # the simulator's own launcher, and its front end
# A package of mirage alone has no configs, only these profiles.
_MIRAGE_PROFILES = {"gfx942": "mi300x", "gfx950": "mi350x", "gfx1250": "mi450x"}
_CONFIGS = "share/rocjitsu/configs"
_HOW_TO_GET = (
    "AMD ships it in ROCm's amdrocm-emulation package; its source is emulation/rocjitsu in "
    "github.com/ROCm/rocm-systems. Install it, then put it on PATH, set ROCM_PATH, or give "
    "--simulator PATH."
)
# They describe the host's real GPUs, and would hide or rename the simulated one.
_OF_REAL_GPUS = re.compile(r"\w+_VISIBLE_DEVICES|HSA_OVERRIDE_GFX_VERSION")
# Each process rewrites a file in this folder and leaves others behind, so each gets its own:
# one inside the scratch folder that it runs in.
_OWN_FOLDER = {"ROCJITSU_RUNTIME_DIR": "/proc/self/cwd/rocjitsu"}
# HIP then finishes each launch and copy before the next. Left to order its queues by itself, the
# simulator may read a result before it is written, or spin for ever on a wait.
_IN_ORDER = {"AMD_SERIALIZE_KERNEL": "3", "AMD_SERIALIZE_COPY": "3"}
# Older versions of rocjitsu take RJ_RACE, and name no kernel in a report. So HIP logs each launch.
_FOR_RACES = {"RJ_RACE": "1", "AMD_LOG_LEVEL": "3", "AMD_LOG_MASK": "128"}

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
class Simulator:
    """An installed simulator, set up as one GPU."""

    program: str
    gpu: str  # the path of rocjitsu's config, or the name of mirage's profile
    checks_races: bool = False
    digest: str = ""  # of its `files`

    @property
    def has_config(self) -> bool:
        return Path(self.gpu).is_absolute()

    @property
    def name(self) -> str:
        return f"{Path(self.program).name}, {Path(self.gpu).name}, {self.digest[:12]}"

    @property
    def files(self) -> list[Path]:
        """Return what decides its results. The program only loads the library."""
        program = Path(self.program)
        libraries = program.resolve().parent.parent.glob("lib*/librocjitsu*.so")
        return [program, *sorted(libraries), *([Path(self.gpu)] if self.has_config else [])]

    def variables(self, given: Mapping[str, str]) -> dict[str, str]:
        """Return the user's own variables, and those that the simulator needs."""
        return _IN_ORDER | dict(given) | (_FOR_RACES if self.checks_races else {})

    def environment(self, usual: Mapping[str, str]) -> dict[str, str]:
        kept = {name: value for name, value in usual.items() if not _OF_REAL_GPUS.fullmatch(name)}
        return kept | _OWN_FOLDER

    @property
    def prefix(self) -> list[str]:
        options = ["--config" if self.has_config else "--profile", self.gpu]
        if not _is_mirage(Path(self.program)):
            return [self.program, *options, "--"]
        if self.checks_races:
            options.append("--in-process")  # its daemon reports no races
            if not self.has_config:  # beside a config it refuses this, so that names the plugin
                options += ["--plugin", "race"]
        return [self.program, "run", *options, "--"]


def find_simulator(given: str | None, environ: Mapping[str, str]) -> Path:
    """Find the simulator's program. `given` is the program, or a folder that it is installed in."""
    if given and os.path.isfile(given) and os.access(given, os.X_OK):  # noqa: PTH113 (long names)
        return Path(given)
    rocm = f"{rocm_path(environ)}/bin"
    folders = [given, f"{given}/bin"] if given else [environ.get("PATH", os.defpath), rocm]
    for name in _PROGRAMS:
        if found := shutil.which(name, path=os.pathsep.join(folders)):
            return Path(found).absolute()
    where = f"at {given}" if given else f"on PATH or in {rocm}"
    raise InfrastructureError(f"there is no rocjitsu or mirage {where}. {_HOW_TO_GET}")


def simulator_for(target: Target, program: Path, environ: Mapping[str, str]) -> Simulator:
    """Set the simulator up as that very card, or else as another with its instruction set."""
    pci_ids = next((sku.pci_ids for sku in AMD_SKUS if sku.name == target.sku), ())

    def fit(config: _Config) -> tuple[bool, bool, int]:
        """Rank a config.

        Names differ between versions. Where there are `kmd` ones, those are for real drivers.
        """
        return config.pci_id in pci_ids, "kmd" in config.path.name, -len(config.path.name)

    best_last = sorted(_configs(program, environ), key=fit)
    offered = {config.arch: str(config.path) for config in best_last}
    if _is_mirage(program):
        offered |= _MIRAGE_PROFILES
    if target.arch in offered:
        return Simulator(str(program), offered[target.arch])
    if not offered:
        problem = f"{program} has no configs, which belong in {program.parent.parent / _CONFIGS}"
        raise InfrastructureError(f"{problem}. Install all of it.")
    problem = f"{program} cannot simulate {target.sku} ({target.arch})"
    raise InfrastructureError(f"{problem}. Give a --sku of {', '.join(sorted(offered))}.")


def with_race_detector(config: str) -> str:
    """Add to a config the plugin that newer versions need. Older ones pass over it."""
    try:
        settings = json.loads(config)
        return json.dumps(settings | {"plugins": settings.get("plugins", {}) | {"race": {}}})
    except (ValueError, TypeError, AttributeError, RecursionError):
        return config  # the run then shows whether races were looked for


def _is_mirage(program: Path) -> bool:
    return program.name.startswith("mirage")


@dataclass(frozen=True)
class _Config:
    path: Path
    arch: str
    pci_id: int | None


def _configs(program: Path, environ: Mapping[str, str]) -> Iterator[_Config]:
    """Yield the single GPUs in the first folder that has any: an installation's or a checkout's."""
    real = program.resolve()
    prefixes = (real.parent.parent, program.parent.parent, rocm_path(environ))
    folders = [Path(prefix, _CONFIGS) for prefix in prefixes]
    folders += [parent / "configs" for parent in real.parents[:4]]
    for folder in dict.fromkeys(folders):
        if found := list(filter(None, map(_read_config, sorted(folder.glob("*.json"))))):
            yield from found
            return


def _read_config(path: Path) -> _Config | None:
    """Read a config by pattern, since it may have comments and differs between versions."""
    text = path.read_text(errors="replace") if path.is_file() else ""
    numbers = {
        key: int(number) for key, number in re.findall(r'"(\w+)"\s*:\s*"?([0-9]{1,12})\b', text)
    }
    needs_a_gpu = '"dbt_guest"' in text
    if "gfx_target_version" not in numbers or numbers.get("num_gpus", 1) > 1 or needs_a_gpu:
        return None
    return _Config(path, gfx_name(numbers["gfx_target_version"]), numbers.get("device_id"))


@dataclass(frozen=True)
class Race:
    dispatch: str
    place: str  # such as `LDS byte 4`
    instructions: tuple[str, ...]  # the two that are not ordered
    report: str


def races_in(output: str) -> list[Race]:
    """List a race for each pair of instructions in a dispatch, however often that is launched."""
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
        instructions = tuple(line.replace("(before trace window)", "").strip() for line in marked)
        where = place[1].strip() if place else fields.get("type", "memory")
        races.setdefault((dispatch, *instructions), Race(dispatch, where, instructions, event[0]))
    return list(races.values())


def ran_unwatched(output: str) -> bool:
    """Return whether HIP launched kernels, and the race detector gave no sign of life."""
    return bool(re.search(_LAUNCH, output)) and not _DETECTOR_RAN.search(output)


def without_narration(stderr: str) -> str:
    """Leave out what mirage says of every run, such as the name of its session."""
    return _NARRATION.sub("", stderr)


def own_fault_in(output: str) -> str | None:
    found = _OWN_FAULT.search(output)
    return found[0].strip()[:300] if found else None
