"""`iree-ci bisect`: searches between two builds, or judges one for `git bisect run`."""

import click
from msgspec.structs import replace

from ci_tools.debug.bisect.builds import INSTALLED, builds_between, have_releases_between
from ci_tools.debug.bisect.measure import BuildJudge, JudgedBuild, Metric
from ci_tools.debug.bisect.search import Standard, bisect, conclusion
from ci_tools.model.case import Stage
from ci_tools.reports.terminal import open_request, print_json
from ci_tools.run.request import Request
from ci_tools.util.errors import ExitCode, UsageError

_GIT_CODES = {"good": 0, "bad": 1, "skip": 125}  # as `git bisect run` reads them
_REASON_CHARACTERS = 200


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
        least = request.baseline_options.least_share if limit is None else None
        judge = BuildJudge(case, metric, config, least)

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
        verdicts = {it.toolchain: it.verdict for it in found.steps}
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
        terminal.say(f"\n{conclusion(found)}{' The runs were simulated.' * found.simulated}")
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
