"""What a history holds: a marker, and one file per run and SKU that is never changed again.

No two writers ever touch the same file, so concurrent additions cannot conflict.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass

import msgspec
from msgspec.structs import replace

from ci_tools.model.results import CaseResult, Results
from ci_tools.util.documents.stored import decode_stored
from ci_tools.util.files import key_of, safe_name
from ci_tools.util.secrets import scrubbed

FORMAT = 1
MARKER = "iree-ci-history.json"
MARKER_CONTENT = msgspec.json.encode({"format": FORMAT}) + b"\n"
_NAME = re.compile(r"runs/(\w[\w.-]*)/(\d*)_(\w+)_\w+\.json", re.ASCII)
_COMMIT = re.compile(r"[0-9a-f]{7,64}")
_REASON_CHARACTERS = 300


@dataclass(frozen=True, order=True)
class Entry:
    """What a file's name says, so that runs can be chosen without being read."""

    stamp: str
    name: str
    sku: str
    commit: str

    @classmethod
    def parse(cls, name: str) -> "Entry | None":
        found = _NAME.fullmatch(name)
        return cls(found[2], name, found[1], found[3]) if found else None


def check_marker(data: bytes, origin: str) -> None:
    decode_stored(data, origin, dict, "history", FORMAT)


def files_of(results: Results) -> Iterator[tuple[str, bytes]]:
    """Names come from content, so adding the same results twice adds them once."""
    for alone in results.by_sku():
        run = alone.run
        data = msgspec.json.encode(scrubbed(replace(alone, cases=tuple(map(slim, alone.cases)))))
        stamp = re.sub(r"[^0-9]", "", run.started)[:17]
        commit = run.commit if _COMMIT.fullmatch(run.commit or "") else "none"
        digest = key_of(run.id or data)[:12]
        yield f"runs/{safe_name(run.label)}/{stamp}_{commit}_{digest}.json", data + b"\n"


def slim(case: CaseResult) -> CaseResult:
    """The result without the fields that a later comparison does not read."""
    versus = case.versus
    # A skipped case has the base's numbers there, and a regressed one those that it was held to.
    is_needed = versus and (
        versus.not_run or any(it.verdict == "regressed" for it in versus.changes)
    )
    return CaseResult(
        id=case.id,
        outcome=case.outcome,
        stage=case.stage,
        reason=case.reason[:_REASON_CHARACTERS],
        sku=case.sku,
        simulated=case.simulated,
        cause=case.cause,
        target_flags=case.target_flags,
        spec=case.spec and replace(case.spec, trail=()),
        specs=tuple(replace(spec, trail=()) for spec in case.specs),
        metrics=case.metrics,
        seconds=case.seconds,
        timing=case.timing and replace(case.timing, repetitions_ms=()),
        fingerprint=case.fingerprint,
        demands=case.demands,
        files=case.files,
        dispatches=case.dispatches,
        kernels=case.kernels,
        case=case.case,
        versus=replace(versus, history=(), kept=None, dispatches=())
        if versus and is_needed
        else None,
    )
