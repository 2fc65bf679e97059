"""Defines triage.json, which holds all that a triage has found. issue.md is written from it."""

import time
from collections.abc import Callable
from typing import Any, Literal

from msgspec import field, structs

from ci_tools.debug.triage.symptom import Kind
from ci_tools.model.case import Frozen
from ci_tools.model.diagnosis import LayerErrors
from ci_tools.model.results import CaseResult, Comparison, ToolchainRecord

FORMAT = 1

Status = Literal[
    "does-not-fail",
    "reduced",  # the reproducer is a part of the program
    "whole-program",  # no part of it was seen to fail
    "no-trusted-side",  # nothing gives the expected values, so only the case's own stand against it
    "not-triaged",  # it fails before the compiler, or in a measure such as time
]
FoundBy = Literal["replay", "slice", "code"]  # only earlier releases wrote "code"
DriverOutcome = Literal["is right", "is wrong", "finishes", "hangs", "fails"]

_SAY_EVERY_SECONDS = 5.0


class SideRecord(Frozen, frozen=True, omit_defaults=False):
    sku: str
    toolchain: ToolchainRecord
    flags: tuple[str, ...]
    spec: str | None = None
    why: str = ""  # this side was chosen
    simulated: bool = False

    @property
    def label(self) -> str:
        return f"simulated {self.sku}" if self.simulated else self.sku


class Culprit(Frozen, frozen=True, omit_defaults=False):
    """Where in the compile a program's meaning changed, or the compile failed."""

    phase: str  # as --compile-to takes it
    pass_name: str | None = field(default=None, name="pass")  # as IREE prints it


class PassChange(Frozen, frozen=True, omit_defaults=False):
    """What the guilty pass does to the reproducer."""

    diff: str
    command: str | None  # None unless iree-opt was seen to make the same mistake


class Layer(Frozen, frozen=True, omit_defaults=False):
    name: str | None = None  # an ONNX node, or the name that the exporter left in the location
    source: str | None = None  # as path:line
    weight: str | None = None  # the first that it, or what follows it, takes


class FoundDispatch(Frozen, frozen=True, omit_defaults=False):
    name: str
    executable: str
    index: int  # among the dispatches that the function reaches, from 0
    of: int
    found_by: FoundBy
    source_lines: tuple[str, ...] = ()
    fails_alone: bool | None = None
    comparison: Comparison | None = None
    others: tuple[str, ...] = ()  # the slice lies in these as well


class CallRecord(Frozen, frozen=True, omit_defaults=False):
    """The first of a case's calls after which something is wrong."""

    index: int  # in `calls`, from 0
    function: str
    turn: int  # of its `repeat`, from 0
    fails_alone: bool | None = None


class Reproducer(Frozen, frozen=True, omit_defaults=False):
    file: str
    function: str | None
    lines: int | None  # None for bytecode
    operations: tuple[str, ...]
    inputs: tuple[str, ...]  # as --input takes them, in the triage's folder
    expected: tuple[str, ...]
    commands: tuple[str, ...]
    files: tuple[str, ...]  # all that was written for it
    comparison: Comparison | None = None
    error: str = ""
    log: str = ""


class Classification(Frozen, frozen=True, omit_defaults=False):
    """None: not tried, or it does not apply."""

    failed_runs: int | None = None
    runs: int | None = None
    same_every_run: bool | None = None
    depends_on_inputs: bool | None = None
    other_inputs: dict[str, bool] = {}  # whether it fails with them
    needs_spec: bool | None = None
    matchers: tuple[str, ...] = ()  # those to blame
    whole_case_passes_without_matchers: bool | None = None
    needed_flags: tuple[str, ...] | None = None
    unneeded_flags: tuple[str, ...] = ()
    fails_on_installed_release: bool | None = None
    drivers: dict[str, DriverOutcome] = {}  # of the whole case, from one compiled module
    installed_release: str | None = None  # the one that `fails_on_installed_release` is about


class Triage(Frozen, frozen=True, omit_defaults=False, kw_only=True):
    format: int = FORMAT
    id: str
    status: Status
    reason: str  # the case's own verdict
    failing: SideRecord
    kind: Kind | None = None
    trusted: SideRecord | None = None
    dispatch: FoundDispatch | None = None
    failing_pass: str | None = None
    classification: Classification = Classification()
    reproducer: Reproducer | None = None
    disappears: tuple[str, ...] = ()  # changes to the reproducer that make it pass
    notes: tuple[str, ...] = ()
    trials: int = 0
    seconds: float = 0.0
    stopped: Literal["interrupted", "out-of-time", "unfinished"] | None = None
    version: str = ""  # of iree-ci
    call: CallRecord | None = None
    onnx_nodes: tuple[str, ...] = ()
    unfinished_after: float | None = None  # for a hang: the seconds that it was given
    stopped_in_pass: str | None = None  # which need not be at fault
    slowest_passes: dict[str, float] = {}  # seconds
    whole_case: Reproducer | None = None  # against the values that its suite gives
    culprit: Culprit | None = None
    change: PassChange | None = None
    layer: Layer | None = None  # the first that goes wrong
    precision: str | None = None  # how that layer outgrows its types, where no pass is at fault
    layer_errors: LayerErrors | None = None


class Findings:
    """The record so far, and the time that is left to add to it."""

    def __init__(self, record: Triage, say: Callable[[str], None], deadline: float) -> None:
        self.record = record
        self.verdict: CaseResult | None = None  # the case's own, as `run` would give it
        self.say = say
        self._deadline = deadline
        self._said_at = 0.0

    @property
    def seconds_left(self) -> float:
        return self._deadline - time.monotonic()

    def update(self, **fields: Any) -> None:
        self.record = structs.replace(self.record, **fields)

    def note(self, text: str) -> None:
        self.update(notes=tuple(dict.fromkeys((*self.record.notes, text))))

    def progress(self, text: str) -> None:
        """Say how far it has got, but only now and then."""
        if time.monotonic() - self._said_at > _SAY_EVERY_SECONDS:
            self._said_at = time.monotonic()
            self.say(f"  {text}")
