"""What results keep about a case's dispatches, and about those that `iree-ci profile` generates."""

from collections.abc import Sequence
from typing import Literal

from msgspec import convert, to_builtins

from ci_tools.model.case import Case, Frozen, Location

DEFAULT_TILE_CONFIG = "tile_config_default"  # the compiler's own choice
# About the ratio of arithmetic to memory traffic at which a GPU is limited by both.
_FLOPS_PER_BYTE = 30


class DispatchRecord(Frozen, frozen=True):
    """One distinct dispatch: a kernel at one set of sizes, however often it is launched."""

    name: str
    op: str  # matmul, convolution, attention, reduction, elementwise, copy, or the operation's own
    shape: str  # the sizes of its loops
    types: str  # of its tensors' elements
    calls: int  # per run; 0 if it runs only when the module is loaded
    identity: str  # a hash of what it computes, in which its number and location play no part
    fused: str = ""  # the names of its operations, separated by spaces
    flops: int | None = None  # per call, as is `bytes`; None where the data decides the sizes
    bytes: int | None = None
    is_counted: bool = True  # False where the data decides how often it runs
    location: Location | None = None
    tiles: str = ""  # the pipeline and the tile sizes that the compiler chose
    code: str = ""  # a hash of the configured operations, from which the binary is made
    matcher: str | None = None

    @property
    def key(self) -> str:
        """Return what tells it from the case's others.

        With dynamic shapes, several share a name.
        """
        return f"{self.name}:{self.identity}"


def estimated_work(record: DispatchRecord) -> int:
    """Return one call's FLOPs, or their equivalent in memory traffic if that takes longer."""
    return max(record.flops or 0, _FLOPS_PER_BYTE * (record.bytes or 0))


def work_per_run(record: DispatchRecord) -> int:
    """Return the estimated work of all its calls."""
    return estimated_work(record) * record.calls


def covered_share(records: Sequence[DispatchRecord]) -> float:
    """Return the share of a run's estimated work that a spec's matchers configure."""
    covered = sum(work_per_run(record) for record in records if record.matcher)
    return covered / (sum(map(work_per_run, records)) or 1)


class DispatchChange(Frozen, frozen=True):
    """A dispatch that differs between two builds of a case. Times are per call."""

    name: str
    change: Literal["added", "removed", "changed"]
    op: str = ""
    shape: str = ""
    base_name: str | None = None
    base_calls: int = 0
    head_calls: int = 0
    base_ms: float | None = None
    head_ms: float | None = None
    details: tuple[str, ...] = ()  # each starts with what changed, as in "tiles: ..."
    location: Location | None = None

    @property
    def cost_ms(self) -> float | None:
        """Return the time that it adds to a run, or None if a side that has it was not timed."""
        sides = ((self.base_ms, self.base_calls), (self.head_ms, self.head_calls))
        if any(calls and ms is None for ms, calls in sides):
            return None
        return (self.head_ms or 0) * self.head_calls - (self.base_ms or 0) * self.base_calls


class DispatchCheck(Frozen, frozen=True):
    """One distinct dispatch against a trusted result."""

    name: str
    verdict: Literal["right", "wrong", "unverified"]
    calls: int = 1
    reason: str = ""  # what is wrong, or why it was not verified
    compared: int = 0  # elements; only results from earlier releases have fewer than `elements`
    elements: int = 0
    bound_used: float = 0.0  # the largest error as a share of its bound
    location: Location | None = None


class DispatchRow(Frozen, frozen=True, omit_defaults=False):
    """A line of `iree-ci dispatches`."""

    name: str
    op: str
    shape: str
    calls: int
    time_ms: float | None  # per call
    share: float | None  # of the time of all dispatches in a run
    matcher: str | None
    types: str
    location: Location | None
    flops: int | None
    bytes: int | None
    work_share: float  # of the estimated work
    gflops: float | None
    gbytes_per_second: float | None
    vgprs: int | None
    spills: int | None
    tiles: str
    fused: str
    identity: str
    note: str  # why it has no time, or why `calls` may be wrong


class MissedDispatch(Frozen, frozen=True, omit_defaults=False):
    """One that the tuning spec does not configure."""

    name: str
    op: str
    shape: str
    types: str
    calls: int
    work_share: float


class NearMiss(Frozen, frozen=True, omit_defaults=False):
    """A matcher that never fired, and the dispatch that comes closest to what it asks for."""

    matcher: str
    dispatch: str | None
    differences: tuple[str, ...]


class ProfileDetails(Frozen, frozen=True, rename=lambda name: f"profile.{name}"):
    operation: str = ""  # the name that all configurations of one problem share
    configuration: str = "default"
    problem: str = ""  # as JSON
    tile_config: str = ""
    matcher: str = ""
    binary: str = ""
    same_as: str = ""

    def as_details(self) -> dict[str, str]:
        details: dict[str, str] = to_builtins(self)
        return details


def profile_details(case: Case | None) -> ProfileDetails:
    """Read a case's details. `operation` is empty for a case that `profile` did not make."""
    return convert(case.details if case else {}, ProfileDetails)
