"""Searches between two builds by halves, or judges one for `git bisect run`."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

import click
from msgspec import structs
from msgspec.structs import replace

from ci_tools.debug.bisect.measure import (
    INSTALLED,
    BuildJudge,
    JudgedBuild,
    Metric,
    builds_between,
    have_releases_between,
)
from ci_tools.model.case import Frozen, Stage
from ci_tools.reports.terminal import open_request, print_json
from ci_tools.run.request import Request
from ci_tools.util.errors import CancelledError, ExitCode, InfrastructureError, UsageError

_Change = Literal["break", "fix", "stage", "error"]
_QUOTED_CHARACTERS = 120

_GIT_CODES = {"good": 0, "bad": 1, "skip": 125}  # as `git bisect run` reads them
_REASON_CHARACTERS = 200


class Bisection(Frozen, frozen=True, omit_defaults=False):
    """`first_bad` and `last_good` are the two sides of the change, going from good to bad.

    So for a fix, `last_good` is the newer build. `changed_in` is always the newer of the two.
    Where both fail, in different ways, `last_good` is the one nearer the end given as good.
    """

    id: str
    metric: Metric
    status: Literal["found", "range", "no-change", "interrupted"]
    steps: tuple[JudgedBuild, ...]
    change: _Change | None = None
    first_bad: str | None = None
    last_good: str | None = None
    changed_in: str | None = None
    undecided: tuple[str, ...] = ()  # between the two: unusable, or not reached
    limit: float | None = None
    simulated: bool = False


@dataclass(frozen=True)
class Standard:
    """What tells a bad build from a good one."""

    stage: Stage | None = None
    limit: float | None = None

    def judge(self, step: JudgedBuild) -> JudgedBuild:
        if step.value is not None and self.limit is not None:
            return structs.replace(step, verdict="bad" if step.value > self.limit else "good")
        if step.verdict == "bad" and self.stage and step.stage != self.stage:
            reason = f"it fails at {step.stage}, not at {self.stage}: {step.reason}"
            return structs.replace(step, verdict="skip", reason=reason)
        return step


def bisect(
    case_id: str,
    builds: Sequence[str],
    metric: Metric,
    given: Standard,
    measure: Callable[[str], JudgedBuild],
    tell: Callable[[JudgedBuild], None],
    good: str | None = None,
) -> Bisection:
    """Search builds, which are oldest first. `good` counts only if both ends fail."""
    low, high = 0, len(builds) - 1
    ends = [measure(builds[low]), measure(builds[high])]
    failed = next((end.stage for end in ends if end.verdict == "bad"), None)
    limit = _limit_between(ends) if given.limit is None else given.limit
    both_fail = ends[0].verdict == ends[1].verdict == "bad"
    by_stage = both_fail and given.stage in (None, ends[0].stage, ends[1].stage)
    standard = Standard(None if by_stage else given.stage or failed, limit)

    def state_of(step: JudgedBuild) -> object:
        if not by_stage:
            return step.verdict
        return (step.stage, step.signature) if ends[0].stage == ends[1].stage else step.stage

    steps = {low: standard.judge(ends[0]), high: standard.judge(ends[1])}
    for step in steps.values():
        tell(step)
        if step.verdict == "skip":
            problem = f"the end {step.toolchain} cannot be used: {step.reason.rstrip('.')}"
            raise InfrastructureError(f"{problem}. Choose another.")
    if state_of(steps[low]) == state_of(steps[high]):
        return Bisection(case_id, metric, "no-change", tuple(steps.values()), limit=limit)
    interrupted = False
    try:
        while untried := [index for index in range(low + 1, high) if index not in steps]:
            index = untried[len(untried) // 2]
            step = measure(builds[index])
            if _straddles(step.samples, given.limit):
                step = _pooled(step, measure(builds[index]))
            tell(steps.setdefault(index, standard.judge(step)))
            if steps[index].verdict == "skip":
                continue
            # Of several changes, this finds the one that brought the newer end's state.
            if state_of(steps[index]) == state_of(steps[high]):
                high = index
            else:
                low = index
    except CancelledError:
        interrupted = True
    moved = steps[low].verdict == steps[high].verdict
    broke = good != builds[-1] if moved else steps[low].verdict == "good"
    return Bisection(
        case_id,
        metric,
        "interrupted" if interrupted else "found" if high == low + 1 else "range",
        tuple(steps.values()),
        change=_change_between(steps[low], steps[high]),
        first_bad=builds[high if broke else low],
        last_good=builds[low if broke else high],
        changed_in=builds[high] if high == low + 1 else None,
        undecided=tuple(builds[low + 1 : high]),
        limit=limit,
    )


def _change_between(older: JudgedBuild, newer: JudgedBuild) -> _Change:
    if older.verdict != newer.verdict:
        return "break" if older.verdict == "good" else "fix"
    return "error" if older.stage == newer.stage else "stage"


def conclusion(found: Bisection) -> str:
    if found.status == "no-change":
        return f"{found.id}: {_no_change(found)}, so there is nothing to bisect."
    words = {"break": "broke", "fix": "was fixed"}
    if found.metric != "correctness":
        words = {"break": "got worse", "fix": "got better"}
    subject = found.id if found.metric == "correctness" else f"The {found.metric} of {found.id}"
    if found.change in ("stage", "error"):
        did = f"The failure of {found.id} changed"
        newest = found.steps[1]
        pair = [
            step for step in found.steps if step.toolchain in (found.last_good, found.first_bad)
        ]
        pair.sort(key=lambda step: (step.stage == newest.stage, step.signature == newest.signature))
        describe = _failure if found.change == "stage" else _error
        sides = " and ".join(f"{step.toolchain} {describe(step)}" for step in pair)
    else:
        did = f"{subject} {words[found.change or 'break']}"
        sides = f"{found.last_good} is good and {found.first_bad} is bad"
    if found.changed_in:
        return f"{did} in {found.changed_in}: {sides}.{_other_failure(found)}"
    why = "were not reached" if found.status == "interrupted" else "cannot be used"
    return f"{did} in this range: {sides}. Between them, these {why}: {', '.join(found.undecided)}."


def _failure(step: JudgedBuild) -> str:
    words = {"compare": "gives wrong values", "import": "cannot read the source"}
    return words.get(step.stage or "", f"fails at {step.stage}")


def _error(step: JudgedBuild) -> str:
    return f'fails with "{step.reason[:_QUOTED_CHARACTERS]}"'


def _other_failure(found: Bisection) -> str:
    """Point to an end's failure that the change which was found does not explain."""
    if found.change not in ("break", "fix"):
        return ""
    end, *other_end = (step for step in found.steps[:2] if step.verdict == "bad")
    beside = next(step for step in found.steps if step.toolchain == found.first_bad)
    if other_end:
        return (
            f" There it {_failure(beside)}, while {end.toolchain} {_failure(end)}. To find where"
            f" that was fixed, bisect between {end.toolchain} and {found.last_good}."
        )
    if beside.signature != end.signature:
        return (
            f" But {beside.toolchain} fails with another error than {end.toolchain}."
            " To find where the error changed, bisect between those two."
        )
    return ""


def _no_change(found: Bisection) -> str:
    if found.metric != "correctness":
        told = "does not clearly differ" if found.limit is None else "lies on one side of --limit"
        return f"{found.metric} {told} at the two ends"
    if found.steps[0].verdict == "bad":
        return f"both ends fail at {found.steps[0].stage}"
    return "both ends pass (for a count or a time, give --metric)"


def _limit_between(ends: Sequence[JudgedBuild]) -> float | None:
    """Return a limit that parts the two ends, or None if they cannot be told apart."""
    if ends[0].value is None or ends[1].value is None:
        return None
    least, most = sorted((ends[0].value, ends[1].value))
    if not ends[0].samples:
        return least if most > least else None
    return math.sqrt(least * most) if ends[1].versus in ("regressed", "improved") else None


def _straddles(samples: Sequence[float], limit: float | None) -> bool:
    return bool(samples and limit and min(samples) <= limit <= max(samples))


def _pooled(first: JudgedBuild, second: JudgedBuild) -> JudgedBuild:
    """Join two timings of one build, where the first had samples on both sides of the limit."""
    samples = sorted((*first.samples, *second.samples))
    value = samples[len(samples) // 2]
    return structs.replace(
        first, value=value, samples=tuple(samples), reason=f"time_ms is {value:.6g}"
    )


def search(
    request: Request,
    good: str,
    bad: str,
    among: tuple[str, ...],
    nightlies: bool,
    metric: Metric,
    stage: Stage | None,
    limit: float | None,
) -> int:
    with open_request(request) as (config, terminal):
        case = request.one_case(config.target)
        builds = builds_between(good, bad, among, config, nightlies=nightlies)
        terminal.say(f"{len(builds)} builds from {builds[0]} to {builds[-1]}")
        comparing = request.baseline_options if limit is None else None
        judge = BuildJudge(case, metric, config, comparing)

        def try_build(build: str) -> JudgedBuild:
            terminal.say(click.style(f"trying {build}", dim=True))
            return judge.measure(build)

        def tell(step: JudgedBuild) -> None:
            terminal.say(f"{step.verdict:<5} {step.toolchain}  {step.reason[:_REASON_CHARACTERS]}")

        found = bisect(case.id, builds, metric, Standard(stage, limit), try_build, tell, good)
        both_pass = found.status == "no-change" and found.steps[0].verdict == "good"
        is_compared = metric == "correctness" and not config.options.compile_only
        if both_pass and is_compared and case.reference == "cpu":
            # A fault in the front end is in a build's own reference too.
            terminal.say(f"each end agrees with its own CPU reference; now using that of {good}")
            judge.reference_build = good
            found = bisect(case.id, builds, metric, Standard(stage, limit), try_build, tell, good)
        verdicts = {step.toolchain: step.verdict for step in found.steps}
        if (verdicts.get(good), verdicts.get(bad)) == ("bad", "good"):
            terminal.notice(f"{good} is the bad end and {bad} the good one")
        found = replace(found, simulated=config.options.is_simulated and metric == "correctness")
        if found.status == "no-change" and judge.reference_build:
            terminal.notice(
                "`reference: cpu` hides a fault that both ends share. Give the case an `expect`"
            )
        pair = found.last_good, found.first_bad
        if among and pair[0] and pair[1] and have_releases_between(pair[0], pair[1], config):
            terminal.notice(
                f"--among left out releases between {pair[0]} and {pair[1]}, and the change may lie"
                " in one of those. To find out, bisect between the two without it"
            )
        terminal.say(
            f"\n{conclusion(found)}{' The runs were simulated.' if found.simulated else ''}"
        )
    if request.as_json:
        print_json(found)
    if found.status == "interrupted":
        return ExitCode.INTERRUPTED
    return ExitCode.OK if found.status == "found" else ExitCode.FAILED


def judge_for_git(
    request: Request, metric: Metric, stage: Stage | None, limit: float | None, invert: bool
) -> int:
    if metric != "correctness" and limit is None:
        raise UsageError(f"--git-run has no ends to compare {metric} with. Give --limit.")
    with open_request(request) as (config, terminal):
        judge = BuildJudge(request.one_case(config.target), metric, config)
        step = Standard(stage, limit).judge(judge.measure(request.options.toolchain or INSTALLED))
        terminal.say(f"{step.verdict}: {step.reason}")
    if request.as_json:
        print_json(step)
    code = _GIT_CODES[step.verdict]
    return 1 - code if invert and step.verdict != "skip" else code
