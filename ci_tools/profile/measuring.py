"""Verifies and times screened cases, spending most of the device's time on the likely winners."""

import shlex
from collections.abc import Sequence

from msgspec.structs import replace

from ci_tools.model.case import Case
from ci_tools.model.results import CaseResult, Results
from ci_tools.profile.candidates import Choice
from ci_tools.profile.labels import by_operation, label_on
from ci_tools.regression import slowdown
from ci_tools.run.config import Config
from ci_tools.run.repro_command import as_flags
from ci_tools.run.runner import run_cases

_FINALISTS = 4
_ONE_ROUND_UP_TO = 8  # configurations of an operation


def measure(cases: Sequence[Case], choice: Choice, config: Config) -> Results:
    """In a large sweep each is timed once, and then the best and the default are timed afresh.

    The second round picks the winner, so that one lucky sample cannot.
    """
    cases = [_as_asked(case, choice) for case in cases]
    names = [label_on(case).problem.name for case in cases if case.benchmark and not case.skips]
    crowded = {name for name in set(names) if names.count(name) > _ONE_ROUND_UP_TO}
    if config.options.samples:
        crowded.clear()
    first = run_cases(
        [_timed_once(it) if label_on(it).problem.name in crowded else it for it in cases], config
    )
    results = {result.id: result for result in first.cases}
    groups = by_operation(result for result in first.cases if result.timing)
    finalists = {result.id for name in crowded for result in _finalists(groups.get(name, []))}
    if finalists and not first.run.interrupted:
        config.listener.notice("timing the fastest and the default again, with more samples")
        final = run_cases([case for case in cases if case.id in finalists], config)
        results |= {result.id: result for result in final.cases if result.cause != "interrupted"}
    return completed(replace(first, cases=tuple(results.values())), config)


def completed(results: Results, config: Config) -> Results:
    """Gives each case its own repro command, and the findings of one with the same binary."""
    by_id = {result.id: result for result in results.cases}
    cases = []
    for result in results.cases:
        finished = replace(result, stage="compile") if result.outcome == "skip" else result
        if result.cause == "interrupted":  # without the advice that suits only `run`
            finished = replace(result, reason="profiling was interrupted before this finished")
        if twin := by_id.get(label_on(result).same_as):
            reason = f"{result.reason}: {twin.reason}"
            finished = replace(twin, id=result.id, case=result.case, reason=reason, seconds=0.0)
            finished = replace(finished, spec=None)
        cases.append(replace(finished, repro=_repro(finished, config)))
    return replace(results, cases=tuple(cases))


def fastest(results: Sequence[CaseResult]) -> CaseResult | None:
    """Of those that were verified and have the most samples."""
    ranked = [
        (-len(it.timing.samples_ms), it.metrics["time_ms"], index)
        for index, it in enumerate(results)
        if it.timing and it.outcome == "pass"
    ]
    return results[min(ranked)[2]] if ranked else None


def winner(results: Sequence[CaseResult]) -> CaseResult | None:
    """The fastest, unless there are samples enough to show that the default is no slower."""
    best, default = fastest(results), fastest([it for it in results if label_on(it).is_default])
    if not (best and best.timing and default and default.timing):
        return best
    sides = default.timing.samples_ms, best.timing.samples_ms
    if min(map(len, sides)) < slowdown.FEWEST_SAMPLES:
        return best
    return best if slowdown.same_job(*sides).verdict == "improved" else default


def _as_asked(case: Case, choice: Choice) -> Case:
    case = case if choice.verify else replace(case, expect=(), tolerances=())
    return case if choice.time else replace(case, benchmark=None)


def _timed_once(case: Case) -> Case:
    return replace(case, benchmark=case.benchmark and replace(case.benchmark, samples=1))


def _finalists(timed: Sequence[CaseResult]) -> list[CaseResult]:
    best = sorted(timed, key=lambda result: result.metrics["time_ms"])[:_FINALISTS]
    return best + [result for result in timed if label_on(result).is_default]


def _repro(result: CaseResult, config: Config) -> str:
    assert result.case
    label, benchmark = label_on(result), result.case.benchmark
    if config.bundle:
        words = ["--dispatches", label.name]
    else:
        settings = label.problem.settings | {"slices": label.problem.slices}
        settings["batch_size"] = benchmark and benchmark.batch_size
        words = [label.problem.command]
        words += [f"--{key.replace('_', '-')}={it}" for key, it in settings.items() if it]
        if not label.is_default:
            words += ["--tile-config", label.tile_config, "--no-default-config"]
    options = ["--sku", config.target.compiled_as, *as_flags(config.options)]
    return shlex.join(["iree-ci", "profile", *words, *options])
