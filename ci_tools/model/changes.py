"""How a run differs from its baseline, and what came before that."""

from typing import Literal

from ci_tools.model.case import Frozen

ChangeVerdict = Literal["regressed", "notice", "inconclusive", "improved", "accepted", "unchanged"]
Method = Literal[
    "exact",  # counts and sizes, which have no noise
    "identical",  # same module, runtime and inputs, so any difference in time is noise
    "recorded",  # against the samples of one earlier run
    "history",  # against the medians of many
    "interleaved",  # base and head took turns on this device
]
Transition = Literal["newly failing", "newly skipped", "newly unchecked", "fixed", "added"]

DEFAULT_MIN_EFFECT_PERCENT = 5.0
UPGRADE_METRICS = (
    "tolerance_used",
    "time_ms",
    "peak_memory_bytes",
    "dispatch_count",
    "module_bytes",
)
MATCHER = "matcher "  # with its name after it, the metric of a matcher that stopped firing


class BaselineOptions(Frozen, frozen=True):
    """Each field is the command-line option of the same name. Paths are absolute."""

    baseline: str | None = None
    merge_base: str | None = None
    min_effect: float | None = None  # percent
    accepted: str | None = None
    base_toolchain: str | None = None
    base_bundle: str | None = None
    base_checkout: str | None = None
    skip_unchanged: bool = False
    no_shortcut: bool = False

    @property
    def least_share(self) -> float:
        return (DEFAULT_MIN_EFFECT_PERCENT if self.min_effect is None else self.min_effect) / 100


class Change(Frozen, frozen=True):
    """One metric against the baseline. Only `regressed` fails the case."""

    metric: str
    verdict: ChangeVerdict
    base: float
    head: float
    summary: str  # a phrase that names the metric and the numbers
    method: Method = "exact"
    detectable: float | None = None  # the smallest slowdown that could have been seen, as a share
    p_value: float | None = None
    base_samples: tuple[float, ...] = ()
    head_samples: tuple[float, ...] = ()
    evidence: str = ""  # what a verdict on time rests on; earlier releases have only `summary`
    min_effect: float | None = None  # the share by which this time had to change to count

    @property
    def share(self) -> float | None:
        """Return 0.2 when head is 20% above base, and None when base is zero."""
        return self.head / self.base - 1 if self.base else None


class LevelShift(Frozen, frozen=True):
    """A lasting change of level, which starts at `index` of its series."""

    index: int
    before: float
    after: float
    accepted: bool = False


class Series(Frozen, frozen=True):
    """One metric over earlier runs, oldest first. This run's own value is not in it."""

    metric: str
    runs: tuple[int, ...]  # for each value, its place in `BaselineRecord.runs`
    values: tuple[float, ...]
    steps: tuple[LevelShift, ...] = ()


class PastRun(Frozen, frozen=True):
    commit: str | None = None
    started: str = ""
    release: str = ""  # IREE's


class Difference(Frozen, frozen=True):
    """Something besides the code that is not as it was in the base, such as a flag."""

    what: str
    base: str  # empty when it was added
    head: str  # empty when it was removed


class Upgrade(Frozen, frozen=True):
    """The versions of IREE, where the base's is not this run's. It may be the newer one."""

    old: str
    new: str
    ends: tuple[str, str] | None = None  # as `bisect` takes them, if it can search between them


class BaselineRecord(Frozen, frozen=True):
    """What one SKU's cases were compared with."""

    sku: str
    source: str  # the results, folder or branch
    runs: tuple[PastRun, ...] = ()  # oldest first; none when the baseline lacks this SKU
    unlike: tuple[str, ...] = ()  # how its machine differs from this one
    removed: tuple[str, ...] = ()  # the ids that it has, and this selection no longer does
    differences: tuple[Difference, ...] | None = None  # None when they were not looked for
    upgrade: Upgrade | None = None
