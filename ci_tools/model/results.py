"""The results of a run: the one record that every report is made from."""

from collections import Counter
from typing import Any, Literal, NamedTuple, get_args

from msgspec.structs import replace

from ci_tools.model.case import Case, Frozen, Location, Stage
from ci_tools.model.changes import (
    BaselineOptions,
    BaselineRecord,
    Change,
    Series,
    Transition,
)
from ci_tools.model.diagnosis import Diagnosis, FuzzRun
from ci_tools.model.dispatches import DispatchChange, DispatchCheck, DispatchRecord
from ci_tools.model.options import RunOptions, Selection, SuiteOptions
from ci_tools.model.target import Device
from ci_tools.util.errors import ExitCode

FORMAT = 1
SIMULATED_SUFFIX = "-simulated"

# Worst first.
Outcome = Literal["fail", "xpass", "error", "flaky", "unchecked", "skip", "xfail", "pass"]
WORST_FIRST: tuple[Outcome, ...] = get_args(Outcome)
GREEN: tuple[Outcome, ...] = ("pass", "unchecked", "flaky")
RED: tuple[Outcome, ...] = ("fail", "xpass", "error")

Cause = Literal[
    "refused",  # the tool gave a diagnosis and a failing exit code
    "crash",
    "timeout",
    "memory",
    "mismatch",
    "race",  # that the simulator found
    "golden",
    "regression",
    "spec",
    "setup",  # the suite or the machine is wrong, so nothing was learnt about the compiler
    "interrupted",
    "bug",  # ours
]
WORTH_TRIAGE: tuple[Cause, ...] = ("mismatch", "refused", "crash", "timeout", "race")

# Of the metrics that may have a golden.
HIGHER_IS_BETTER = ("matrix_instructions",)
TIMES = ("time_ms", "compile_seconds")
TIME_NOISE = 1.1  # a new golden leaves this margin, unless its tolerance factor already does


def label_of_sku(sku: str, *, simulated: bool) -> str:
    """Return the name under which reports and baselines keep a simulated SKU apart."""
    return f"{sku}{SIMULATED_SUFFIX}" if simulated else sku


def as_note(likely_cause: str) -> str:
    """Return a likely cause as it is appended to a reason."""
    return f". Note: {likely_cause}" if likely_cause else ""


class SpecRecord(Frozen, frozen=True, omit_defaults=False):
    """Which tuning spec a module got, why, and what it matched."""

    file: str | None
    why: str
    fallback: bool = False
    required: bool = False
    sha256: str | None = None
    trail: tuple[str, ...] = ()
    matched: dict[str, int] = {}  # the matchers that fired, and how often
    dead: tuple[str, ...] = ()  # those that never did

    @property
    def is_untuned(self) -> bool:
        """Say whether no file was chosen, or the chosen one was proven to match nothing."""
        return self.file is None or (bool(self.dead) and not self.matched)


class Kernel(Frozen, frozen=True, omit_defaults=False):
    """What the assembly of one AMD dispatch uses."""

    name: str
    vgprs: int = 0
    agprs: int = 0
    sgprs: int = 0
    spills: int = 0
    lds_bytes: int = 0
    scratch_bytes: int = 0
    matrix_instructions: int = 0
    features: tuple[str, ...] = ()  # those that a simulator may get wrong


class Element(Frozen, frozen=True):
    """Values are text, since JSON has neither NaN nor infinity."""

    index: tuple[int, ...]
    actual: str
    expected: str


class Measure(Frozen, frozen=True):
    """A figure for a whole result, such as its PSNR, against the suite's limit."""

    name: str  # the key of `tolerance` that asks for it
    value: float
    limit: float
    passed: bool
    used: float  # its error as a share of the error that the limit allows


class Comparison(Frozen, frozen=True):
    """One result against its expected value. Errors are over the pairs where both are finite."""

    output: int
    passed: bool
    type: str
    summary: str
    elements: int = 0
    wrong: int = 0
    atol: float = 0.0
    rtol: float = 0.0
    bound: float = 0.0  # the largest of the computed bounds, which add to the tolerance
    max_error: float = 0.0
    mean_error: float = 0.0
    needed_atol: float | None = None  # rounded up; None when no tolerance would do
    tolerance_used: float = 0.0  # the largest error as a share of its allowance
    worst: tuple[Element, ...] = ()
    nans: int = 0  # in the result, where a number was expected
    nan_box: tuple[tuple[int, int], ...] = ()  # the first and last index that holds one, per axis
    heat_map: tuple[tuple[float, ...], ...] = ()  # share wrong; leading axes down, last across
    warnings: tuple[str, ...] = ()
    non_finite: int = 0  # the pairs that the errors leave out
    shared_nans: int = 0  # those of `wrong` that are NaN on both sides
    name: str = ""  # where it is not simply the function's result number `output`
    measures: tuple[Measure, ...] = ()
    zeros_would_pass: bool = False  # although other values are expected

    @property
    def label(self) -> str:
        return self.name or f"result {self.output}"

    @property
    def has_finite_error(self) -> bool:
        """Return whether `max_error` tells the whole story."""
        is_unbounded = not self.passed and self.needed_atol is None
        return not is_unbounded and not 0 < self.elements == self.non_finite


class KeptTensor(Frozen, frozen=True):
    """A result of a call, or a named value after the last, as a .npy file."""

    type: str
    call: int | None = None
    value: str | None = None
    path: str | None = None  # from the results folder; None where it was too large to keep
    sha256: str | None = None
    run: str = ""  # in merged results, the id of the part whose folder holds the file
    depends_on_memory: bool = False  # whether the call gave other values on zeroed memory


class CachedFile(Frozen, frozen=True):
    path: str  # below the cache's entries
    sha256: str


class Sample(NamedTuple):
    """What one round of timing found for one call."""

    ms: float  # the figure that is reported
    fastest_ms: float  # on a GPU, the mean of the calls near it; for a tool, of a repetition
    repetitions_ms: tuple[float, ...] = ()


class Timing(Frozen, frozen=True):
    """One sample is one round of timing."""

    samples_ms: tuple[float, ...]
    repetitions_ms: tuple[tuple[float, ...], ...] = ()
    modules: tuple[CachedFile, ...] = ()  # what was timed, so that a later run can time it again
    fastest_ms: tuple[float, ...] = ()  # of each sample


class GoldenCheck(Frozen, frozen=True):
    metric: str
    measured: float
    golden: float
    limit: float
    passed: bool

    @property
    def is_beaten(self) -> bool:
        """Return whether the measurement is so much better that the golden should follow it."""
        if self.metric in HIGHER_IS_BETTER:
            return self.passed and self.measured > max(self.golden, self.limit)
        if self.metric in TIMES:  # no two timings are equal, so only a clear gain counts
            return self.measured * TIME_NOISE < min(self.golden, self.limit / TIME_NOISE)
        return self.measured < min(self.golden, self.limit)


class Versus(Frozen, frozen=True):
    """A case against its baseline. A count or size that is equal on both sides has no change."""

    base_outcome: Outcome | None = None  # None when the baseline lacks the case
    transition: Transition | None = None
    changes: tuple[Change, ...] = ()  # worst first
    stopped_matchers: tuple[str, ...] = ()
    history: tuple[Series, ...] = ()
    not_run: bool = False  # skipped by --skip-unchanged, so `base_outcome` still holds
    kept: str | None = None  # for a regression, a copy of its baseline in the results folder
    dispatches: tuple[DispatchChange, ...] = ()  # that may explain a change, the costliest first
    base_metrics: dict[str, float] = {}  # in an upgrade, the base's values of those in its table
    base_fingerprint: str = ""  # of the result that they were timed against
    lapsed: tuple[str, ...] = ()  # the keys of accepted changes that a baseline has had

    def change(self, metric: str) -> Change | None:
        return next((change for change in self.changes if change.metric == metric), None)


class CaseResult(Frozen, frozen=True, omit_defaults=False):
    """What happened to one case on one SKU."""

    id: str
    outcome: Outcome
    stage: Stage
    reason: str
    sku: str = ""
    cause: Cause | None = None
    spec: SpecRecord | None = None  # of several modules', a fallback or else the last
    metrics: dict[str, float] = {}
    repro: str = ""
    commands: tuple[str, ...] = ()  # the plain IREE commands
    # Those of their flags that name the compiler's target. Earlier releases recorded none.
    target_flags: tuple[str, ...] | None = None
    warnings: tuple[str, ...] = ()
    log: str = ""
    location: Location | None = None  # the line at fault, or else the case's own
    seconds: float = 0.0
    cached: bool = False  # whether every module came from the cache
    attempts: int = 1
    device: str = ""
    comparisons: tuple[Comparison, ...] = ()
    goldens: tuple[GoldenCheck, ...] = ()
    kernels: tuple[Kernel, ...] = ()
    timing: Timing | None = None
    fingerprint: str = ""  # of the modules, runtime, weights, inputs and run flags
    files: dict[str, str] = {}  # the SHA-256 of each file that was read, by path or URL
    case: Case | None = None
    versus: Versus | None = None  # None without a baseline for its SKU
    specs: tuple[SpecRecord, ...] = ()  # in order, where several modules have one
    simulated: bool = False
    outputs: tuple[KeptTensor, ...] = ()  # results in order, then values
    dispatches: tuple[DispatchRecord, ...] = ()  # the distinct ones, in the order in which they run
    dispatch_checks: tuple[DispatchCheck, ...] = ()  # with `verify: dispatches`
    demands: str = ""  # a hash of what the case expects and of its judge, where that can be known
    judge: str = ""  # what gave the expected values
    failure_reason: str = ""  # the failure alone, where `reason` also tells of an expected one
    likely_cause: str = ""  # of a wrong result; `reason` repeats it, for readers of that alone
    triage: Diagnosis | None = None

    @property
    def symptom(self) -> str:
        """Return the reason without the likely cause, for reports that show the two apart."""
        return self.reason.replace(as_note(self.likely_cause), "")

    @property
    def label(self) -> str:
        return label_of_sku(self.sku, simulated=self.simulated)

    @property
    def changes(self) -> tuple[Change, ...]:
        """Return its changes against the baseline, worst first."""
        return self.versus.changes if self.versus else ()

    @property
    def dispatch_changes(self) -> tuple[DispatchChange, ...]:
        """Return the dispatches that differ from the baseline's, the costliest first."""
        return self.versus.dispatches if self.versus else ()

    @property
    def all_specs(self) -> tuple[SpecRecord, ...]:
        return self.specs or ((self.spec,) if self.spec else ())


class ToolchainRecord(Frozen, frozen=True, omit_defaults=False):
    origin: str = ""
    release: str = ""  # such as 3.14.0
    compiler: str = ""  # the version that it reports
    runtime: str = ""
    compiler_sha256: str = ""
    runtime_sha256: str = ""
    wheel: str = ""  # the version that pip knows. A release's tools report its last nightly

    @property
    def compiler_version(self) -> str:
        """Return a version such as 3.14.0rc20261115, without the commit that follows it."""
        return self.compiler.partition(" ")[0]

    @property
    def version(self) -> str:
        return self.compiler_version or self.release or self.runtime


class Host(Frozen, frozen=True, omit_defaults=False):
    name: str = ""
    cpu: str = ""
    cores: int = 0
    system: str = ""


class Bundled(Frozen, frozen=True):
    """Where, and with which options, a bundle was compiled."""

    workspace: str = ""
    options: RunOptions = RunOptions()  # only those that bear on compiling
    suite_options: SuiteOptions = SuiteOptions()


class RunRecord(Frozen, frozen=True, omit_defaults=False):
    """Where, when and with which options the cases ran."""

    sku: str
    toolchain: ToolchainRecord = ToolchainRecord()
    commit: str | None = None  # what was tested: for a pull request, the merge commit
    id: str = ""
    started: str = ""  # ISO 8601, UTC
    seconds: float = 0.0
    version: str = ""  # ours
    host: Host = Host()
    devices: tuple[Device, ...] = ()
    environment: dict[str, str] = {}  # what the tools saw
    workspace: str = ""  # the repository's root, to make paths relative to
    selection: Selection = Selection()
    suite_options: SuiteOptions = SuiteOptions()
    options: RunOptions = RunOptions()
    interrupted: bool = False
    suites: tuple[str, ...] = ()  # as they were named
    baseline_options: BaselineOptions = BaselineOptions()
    loaded_for: str = ""  # the SKU that was asked for, where the cases' own flags name another
    workflow_run: str = ""  # the id of the one that wrote these results, in GitHub Actions
    set_aside: str = ""  # the SHA-256 of the results.before.json that it left in force
    bundled: Bundled | None = None
    simulated: bool = False  # in merged results, whether every part was
    fuzz: FuzzRun | None = None

    @property
    def label(self) -> str:
        return label_of_sku(self.sku, simulated=self.simulated)

    def as_bundled(self) -> Bundled:
        return Bundled(self.workspace, RunOptions(**_compiling(self.options)), self.suite_options)

    def as_compiled(self) -> "RunRecord":
        """Return the run with the options that would compile its cases, in place of its bundle."""
        if not self.options.bundle:
            return self
        made = self.bundled or Bundled(suite_options=self.suite_options)
        options = replace(self.options, bundle=None, **_compiling(made.options))
        return replace(self, options=options, suite_options=made.suite_options)


def _compiling(options: RunOptions) -> dict[str, Any]:
    names = ("toolchain", "compile_flag", "spec", "spec_dir", "no_spec")
    return {name: getattr(options, name) for name in names}


class CarriedCase(Frozen, frozen=True):
    id: str
    outcome: Outcome
    reason: str = ""
    metrics: dict[str, float] = {}


class Carried(Frozen, frozen=True):
    """The last known results of a SKU that did not run. They are shown, and never counted."""

    sku: str
    commit: str | None
    started: str
    age_seconds: float | None  # at the start of this run; None when either has no date
    cases: tuple[CarriedCase, ...]


class Results(Frozen, frozen=True, omit_defaults=False, kw_only=True):
    """All that results.json holds."""

    format: int = FORMAT
    run: RunRecord
    cases: tuple[CaseResult, ...]
    parts: tuple[RunRecord, ...] = ()  # in merged results, the runs that they came from
    baselines: tuple[BaselineRecord, ...] = ()  # one per SKU, when there was a baseline
    carried: tuple[Carried, ...] = ()
    expected_skus: tuple[str, ...] = ()
    problems: tuple[str, ...] = ()  # such as a missing shard; each fails the run
    notices: tuple[str, ...] = ()  # such as unlike machines; they fail nothing
    annotated: bool = False  # whether the workflow step that wrote them also annotated them

    def workspaces(self) -> list[str]:
        """Return the checkouts that their paths are in, the innermost first."""
        runs = (self.run, *self.parts)
        roots = {run.workspace for run in runs} | {
            run.bundled.workspace for run in runs if run.bundled
        }
        return sorted(filter(None, roots), reverse=True)

    def fuzz_runs(self) -> list[FuzzRun]:
        return [run.fuzz for run in self.parts or (self.run,) if run.fuzz]

    def run_of(self, case: CaseResult) -> RunRecord:
        return next((part for part in self.parts if part.label == case.label), self.run)

    def by_sku(self) -> list["Results"]:
        """Return each SKU's cases with their own run, and nothing else."""
        groups: dict[tuple[str, bool], list[CaseResult]] = {}
        for case in self.cases:
            simulated = case.simulated or self.run.simulated
            groups.setdefault((case.sku or self.run.sku, simulated), []).append(case)
        return [
            Results(
                run=replace(self.run_of(cases[0]), sku=sku, simulated=simulated), cases=tuple(cases)
            )
            for (sku, simulated), cases in groups.items()
        ]

    def counts(self) -> dict[Outcome, int]:
        """Count the cases of each outcome, worst first."""
        tally = Counter(case.outcome for case in self.cases)
        return {outcome: tally[outcome] for outcome in WORST_FIRST if tally[outcome]}

    def exit_code(self) -> ExitCode:
        counts = self.counts()
        if self.run.interrupted:
            return ExitCode.INTERRUPTED
        if "fail" in counts or "xpass" in counts or self.problems:
            return ExitCode.FAILED
        if any(case.cause == "bug" for case in self.cases):
            return ExitCode.BUG
        return ExitCode.INFRASTRUCTURE if "error" in counts else ExitCode.OK
