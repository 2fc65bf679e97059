"""Lists the builds between two ends, and runs the case with one of them."""

import math
import re
import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

from msgspec import structs

from ci_tools.model.case import Benchmark, Case, Frozen, Stage
from ci_tools.model.changes import BaselineOptions, Change, ChangeVerdict
from ci_tools.model.results import CaseResult
from ci_tools.regression.in_turns import compare_in_turns
from ci_tools.run.build import is_unreadable
from ci_tools.run.config import Config
from ci_tools.run.outcome import raise_unless_about_the_case, result_of
from ci_tools.run.pipeline import Pipeline
from ci_tools.run.plan import check_tools, plan_case
from ci_tools.run.sampling import Sampler
from ci_tools.run.state import CaseState
from ci_tools.run.timing import TimedCall
from ci_tools.run.trace import StageRecorder
from ci_tools.toolchain.failure import signature_of
from ci_tools.toolchain.github_api.client import GitHub
from ci_tools.toolchain.github_api.environment import Commit
from ci_tools.toolchain.locate import RELEASE, REPOSITORY, locate, nightly_versions
from ci_tools.util.environment import helper_environment
from ci_tools.util.errors import InfrastructureError, UsageError
from ci_tools.util.files import key_of
from ci_tools.util.process import run_process

INSTALLED = "installed"
_COMMIT = re.compile(r"commit:(?:([\w.-]+/[\w.-]+)@)?([0-9a-f]{7,40})|([0-9a-f]{40})")
_LISTING_SECONDS = 60
_Order = tuple[int, int, int, float]  # major, minor, patch, and a nightly's date or else infinity

Metric = Literal["correctness", "dispatch_count", "time_ms"]
Verdict = Literal["good", "bad", "skip"]


def builds_between(
    good: str, bad: str, among: Sequence[str], config: Config, *, nightlies: bool
) -> list[str]:
    """List the builds from end to end. Where nothing tells their order, `good` is the older."""
    if good == bad:
        raise UsageError(f"--good and --bad are both {good}. Give two different builds.")
    if among:
        of_good, of_bad = (_order_of_end(end, config) for end in (good, bad))
        older, newer = (bad, good) if of_good and of_bad and of_bad < of_good else (good, bad)
        listed = list(dict.fromkeys([*among, newer] if older in among else [older, *among, newer]))
        first, last = sorted(map(listed.index, (good, bad)))
        return listed[first : last + 1]
    if (one := _COMMIT.fullmatch(good)) and (other := _COMMIT.fullmatch(bad)):
        return _commits(one, other)
    orders = [_order_of_end(end, config) for end in (good, bad)]
    if orders[0] is None or orders[1] is None:
        problem = f"nothing says which builds lie between {good} and {bad}"
        raise UsageError(f"{problem}. Give two releases, nightlies or commits, or use --among.")
    (low, oldest), (high, newest) = sorted([(orders[0], good), (orders[1], bad)])
    daily = nightlies or math.isfinite(low[3]) or math.isfinite(high[3])
    versions = [*_releases(config, high), *(nightly_versions() if daily else ())]
    inner = {
        order: version for version in versions if (order := _order(version)) and low < order < high
    }
    return [oldest, *(inner[order] for order in sorted(inner)), newest]


def have_releases_between(one: str, other: str, config: Config) -> bool:
    """Tell whether at least one minor release is known to lie between two builds."""
    first, second = (_order_of_end(end, config) for end in (one, other))
    return bool(first and second and first[0] == second[0] and abs(first[1] - second[1]) > 1)


def _releases(config: Config, newest: _Order) -> list[str]:
    """List the releases as pip does, or else as it last did, with every minor release."""
    note = key_of("releases")
    if not config.options.offline:
        command = [sys.executable, "-m", "pip", "index", "versions", "iree-base-compiler"]
        listing = run_process(command, timeout=_LISTING_SECONDS, env=helper_environment())
        if found := re.search(r"^Available versions: (.*)", listing.stdout, re.MULTILINE):
            config.cache.note(note, found[1].split(", "))
            return found[1].split(", ")
        config.listener.notice("pip could not list IREE's releases, so some may be left out")
    guessed = [f"{newest[0]}.{minor}.0" for minor in range(min(newest[1], 100) + 1)]
    return [*guessed, *(config.cache.recall(note, list[str]) or ())]


def _order(version: str) -> _Order | None:
    """Return a sort key. A nightly comes before the release whose number it bears."""
    if not (found := RELEASE.fullmatch(version)):
        return None
    major, minor = map(int, found[1].split("."))
    date = float(found[3].removeprefix("rc")) if found[3] else math.inf
    return major, minor, int((found[2] or ".0")[1:]), date


def _order_of_end(end: str, config: Config) -> _Order | None:
    if end == INSTALLED:
        release = config.varied(toolchain=None).toolchain.release
        return _order(".".join(map(str, release or ())))
    if end.startswith("nightly"):
        return _order(locate(end, config.cache, offline=config.options.offline).origin)
    return _order(end)


def _commits(one: re.Match[str], other: re.Match[str]) -> list[str]:
    repository = one[1] or other[1]
    github = GitHub.from_environment(repository or REPOSITORY)
    for old, new in ((one, other), (other, one)):
        span = f"compare/{old[2] or old[3]}...{new[2] or new[3]}"
        if commits := list(github.pages(span, Commit, "commits")):
            prefix = f"commit:{repository}@" if repository else "commit:"
            return [old[0], *(prefix + commit.sha for commit in commits[:-1]), new[0]]
    raise UsageError(f"{one[0]} and {other[0]} are the same commit. Give two different ones.")


class JudgedBuild(Frozen, frozen=True, omit_defaults=False):
    """For a count or a time, `good` stands until the value is held against a limit."""

    toolchain: str
    verdict: Verdict
    reason: str
    stage: Stage | None = None  # where it failed
    value: float | None = None
    samples: tuple[float, ...] = ()
    versus: ChangeVerdict | None = None  # its time against that of the older end
    signature: str = ""  # of a tool's failure: its words, without names and sizes


@dataclass
class BuildJudge:
    """Tries builds in turn. With `comparing`, each is timed in turns with the first."""

    case: Case
    metric: Metric
    config: Config
    comparing: BaselineOptions | None = None
    reference_build: str | None = None  # computes `reference: cpu` for all; else each its own
    _first: tuple[CaseState, float] | None = None

    def measure(self, build: str) -> JudgedBuild:
        """Raises where no build could do better: a missing GPU or input, or a skipped case."""
        config = self._config_of(build)
        timed = (self.case.benchmark or Benchmark()) if self.metric == "time_ms" else None
        # The ends are the standard here, not what the suite expects of today's compiler.
        case = structs.replace(self.case, goldens=(), xfails=(), benchmark=timed)
        if config.options.is_simulated:
            if timed:
                raise UsageError("nothing is timed under simulation. Leave out --simulate.")
            config.machine.simulator_for(config.target)  # no build makes up for a missing one
        try:
            plan = plan_case(case, config)
            check_tools([plan])
        except InfrastructureError as error:
            return JudgedBuild(build, "skip", str(error).partition("\n")[0])
        if problem := plan.skip or plan.obstacle:
            raise InfrastructureError(f"{case.id} cannot run here: {problem}")
        if self.reference_build:
            plan = replace(plan, reference_config=self._config_of(self.reference_build))
        pipeline = _InTurns(self._first[0] if self._first else None, self.comparing)
        state = pipeline.time(pipeline.checked(plan))
        if state.skipped:
            raise InfrastructureError(f"{case.id} cannot run here: {state.skipped}")
        step = self._judged(build, result_of(state))
        if (
            step.verdict == "bad"
            and step.stage == "compile"
            and is_unreadable(plan, state.trace.failure)
        ):
            # Another release's syntax must not pass for the compile error that is being sought.
            return structs.replace(step, stage="import")
        failure = state.trace.failure
        if failure and step.verdict == "bad" and step.stage in ("compile", "run"):
            return structs.replace(step, signature=signature_of(failure.as_error()))
        if self._first and (change := pipeline.change) and step.value is not None:
            # On the first build's scale, so that the machine's drift between builds cancels.
            value = self._first[1] * change.head / change.base
            return structs.replace(step, value=value, reason=change.summary, versus=change.verdict)
        if self.comparing and state.timing and step.value and not self._first:
            self._first = state, step.value
        return step

    def _config_of(self, build: str) -> Config:
        return self.config.varied(
            toolchain=None if build == INSTALLED else build,
            compile_only=self.config.options.compile_only or self.metric == "dispatch_count",
        )

    def _judged(self, build: str, result: CaseResult) -> JudgedBuild:
        metric = self.metric
        raise_unless_about_the_case(result)
        if result.outcome == "error" and result.stage == "fetch":
            raise InfrastructureError(result.reason)
        if result.cause:
            # A build that lacks a flag, or that fails, has nothing to say about a count or a time.
            is_bad = (
                metric == "correctness" and result.outcome == "fail" and result.cause != "setup"
            )
            return JudgedBuild(build, "bad" if is_bad else "skip", result.reason, result.stage)
        if metric == "correctness":
            return JudgedBuild(build, "good", result.reason)
        if (value := result.metrics.get(metric)) is None:
            return JudgedBuild(build, "skip", f"{metric} was not measured")
        samples = result.timing.samples_ms if result.timing else ()
        return JudgedBuild(build, "good", f"{metric} is {value:.6g}", None, value, samples)


@dataclass
class _InTurns(Pipeline):
    """Times a case against another build of it, by the test that `run --baseline` uses."""

    base: CaseState | None
    options: BaselineOptions | None
    change: Change | None = None

    def sample(self, timed: TimedCall, sampler: Sampler, recorder: StageRecorder) -> None:
        if not (self.options and self.base and self.base.call):
            super().sample(timed, sampler, recorder)
            return
        base = TimedCall(self.base.plan, self.base.call)
        self.change = compare_in_turns(sampler, base, timed, self.options)
