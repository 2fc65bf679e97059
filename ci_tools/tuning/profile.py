"""Runs `iree-ci profile`: generates dispatches, then compiles, times and reports them."""

import dataclasses
import math
import shlex
import shutil
import time
from collections.abc import Container, Sequence
from contextlib import ExitStack, suppress
from itertools import chain
from pathlib import Path

from msgspec.structs import replace

from ci_tools.github.step import publish
from ci_tools.model.case import Case, Frozen
from ci_tools.model.changes import BaselineOptions
from ci_tools.model.results import CaseResult, Results
from ci_tools.regression import slowdown
from ci_tools.reports.folder import hold_folder
from ci_tools.reports.terminal import Terminal, print_json
from ci_tools.run.bundling import write_bundle
from ci_tools.run.config import Config, open_config
from ci_tools.run.outcome import result_of
from ci_tools.run.pipeline import Pipeline
from ci_tools.run.plan import plan_case
from ci_tools.run.request import Request
from ci_tools.run.rerun import as_flags
from ci_tools.run.runner import ended, run_cases
from ci_tools.run.sampling import Sampler
from ci_tools.run.state import CaseState
from ci_tools.run.timing import TimedCall, held_sampler
from ci_tools.run.trace import StageRecorder
from ci_tools.toolchain.failure import ToolError
from ci_tools.tuning.candidates import Breadth, Sweep
from ci_tools.tuning.profile_cases import (
    Choice,
    ProblemOptions,
    by_operation,
    candidate_cases,
    compile_all,
    is_labelled,
    label_on,
    left_out,
    matching,
    problems_of,
    sizes_of,
    write_sources,
)
from ci_tools.tuning.profile_output import (
    CsvFile,
    SpecWriter,
    console_block,
    parse_tags,
    row_of,
    standings,
    was_tried,
)
from ci_tools.tuning.tiles import parse_config
from ci_tools.util import cancel
from ci_tools.util.errors import (
    CancelledError,
    ExitCode,
    InfrastructureError,
    NothingSelectedError,
    UsageError,
)
from ci_tools.util.files import absolute, replacing

_FINALISTS = 4
_ALL_FINALISTS_UP_TO = 8  # configurations of an operation
_MOST_ROUNDS = 16


class ProfileRequest(Frozen, frozen=True):
    """Each field after `problems` is the command-line option of the same name."""

    problems: ProblemOptions | None  # None profiles everything in the bundle
    out: Path
    tile_config: tuple[str, ...] = ()
    sweep: Breadth | None = None
    tile_m: str | None = None
    tile_n: str | None = None
    tile_k: str | None = None
    stages: str | None = None
    default_config: bool = True
    batch_size: int | None = None
    dispatches: str = ""
    verification_enabled: bool = True
    profiling_enabled: bool = True
    dry_run: bool = False
    generate_only: bool = False
    compile_only: bool = False
    bundle_out: Path | None = None
    output: Path | None = None
    append: bool = False
    tags: str = ""
    emit_spec: str | None = None  # empty for the bare option, which writes into `out`
    family: str = "profile"

    @property
    def runs_nothing(self) -> bool:
        wants_a_run = self.verification_enabled or self.profiling_enabled
        return not wants_a_run or self.compile_only or self.generate_only or bool(self.bundle_out)


class _ProfileTerminal(Terminal):
    def finished(self, result: CaseResult) -> None:
        """Show the result without its spec: every configuration has one of its own."""
        super().finished(replace(result, spec=None))


def profile(given: ProfileRequest, request: Request) -> int:
    """Run the command, and return its exit code. `request` has the shared options, like --sku."""
    started = time.monotonic()
    choice, out = _choice(given), given.out
    tags = parse_tags(given.tags)
    table = CsvFile(given.output, tags, append=given.append) if given.output else None
    options = replace(request.options, compile_only=given.runs_nothing)
    with (
        _ProfileTerminal(to_stderr=request.as_json) as terminal,
        open_config(options, terminal) as config,
        ExitStack() as held,
    ):
        writer = None
        if given.emit_spec is not None:
            writer = SpecWriter(absolute(given.emit_spec or out), given.family, config)
        folder = out / "generated"
        if config.bundle or given.problems is None:
            cases = _bundled(config, given.problems.command if given.problems else None, choice)
        else:
            problems = problems_of(given.problems, config.target)
            cases = candidate_cases(problems, choice, config, folder)
        if given.dry_run:
            return _list(cases, terminal, as_json=request.as_json)
        if not config.bundle:
            write_sources(cases, config, folder)
            if given.generate_only:
                terminal.say(f"The MLIR is in {folder}")
                return _list(cases, terminal, as_json=request.as_json)
        reports = held.enter_context(hold_folder(out))
        reports.clear()
        results = _results(cases, choice, config, given, folder)
        results = replace(results, run=ended(results.run, started))
        try:
            _report(results, terminal, table, blocks=not given.bundle_out)
            if writer and (results.run.interrupted or "error" in results.counts()):
                terminal.notice("no spec was written, since some dispatches did not get to run")
            elif writer:
                terminal.say("\n".join(["", *writer.write(results.cases)]))
        finally:
            code = publish(results, reports, terminal, as_json=request.as_json)
    if not any(map(was_tried, results.cases)):
        raise NothingSelectedError("every dispatch was left out, each for the reason given above.")
    return code


def _choice(given: ProfileRequest) -> Choice:
    names = [name for text in given.tile_config for name in text.split(",")]
    tuned = [
        name for name in names if name.strip().lower().removeprefix("tile_config_") != "default"
    ]
    keys = ("tile_m", "tile_n", "tile_k", "stages")
    axes = [sizes_of(key, text) if (text := getattr(given, key)) else () for key in keys]
    emits = given.emit_spec is not None
    sweeps = given.sweep or any(axes) or (emits and not names)
    patterns = [pattern.strip() for pattern in given.dispatches.split(",") if pattern.strip()]
    choice = Choice(
        named=tuple(map(parse_config, tuned)),
        sweep=Sweep(given.sweep or "quick", *axes) if sweeps else None,
        default=given.default_config or len(tuned) < len(names),
        patterns=() if "all" in patterns else tuple(patterns),
        batch_size=given.batch_size,
        verify=given.verification_enabled,
        time=given.profiling_enabled,
    )
    _check(choice, given)
    return choice


def _check(choice: Choice, given: ProfileRequest) -> None:
    if given.append and not given.output:
        raise UsageError("--append needs a file. Add --output FILE.csv.")
    if given.sweep == "classic" and choice.sweep != Sweep("classic"):
        raise UsageError("the classic sweep has fixed tiles. Drop it, or the sizes to sweep.")
    if given.emit_spec is None:
        return
    if given.generate_only or given.bundle_out:
        raise UsageError("nothing wins before it has run. Give --emit-spec where it is timed.")
    can_judge = choice.verify and choice.time and not given.runs_nothing
    if not can_judge and (choice.sweep or len(choice.named) != 1 or not given.runs_nothing):
        raise UsageError(
            "--emit-spec needs winners that were verified and timed. "
            "For a spec without that, give one --tile-config and --compile-only."
        )


def _bundled(config: Config, operation: str | None, choice: Choice) -> list[Case]:
    assert config.bundle
    cases = [
        case
        for case in config.bundle.cases
        if is_labelled(case) and operation in (None, label_on(case).problem.command)
    ]
    if not cases:
        problem = f"{config.options.bundle} holds no {operation or 'dispatch'} to profile"
        raise NothingSelectedError(f"{problem}. `iree-ci profile ... --bundle-out` makes one.")
    chosen = {case.id for case in matching(cases, choice.patterns)}
    chosen |= {label_on(case).same_as for case in cases if case.id in chosen}
    return [case for case in cases if case.id in chosen]


def _list(cases: Sequence[Case], terminal: Terminal, *, as_json: bool) -> int:
    reasons = {label_on(case).name: case.skips[0].reason if case.skips else None for case in cases}
    if as_json:
        print_json([{"name": name, "left_out": reason} for name, reason in reasons.items()])
    else:
        lines = (f"{name}  (left out: {why})" if why else name for name, why in reasons.items())
        terminal.say("\n".join(lines))
    return ExitCode.OK


def _results(
    cases: list[Case], choice: Choice, config: Config, given: ProfileRequest, folder: Path
) -> Results:
    if not config.bundle and not plan_case(cases[0], config).obstacle:
        if (count := sum(not case.skips for case in cases)) > 1:
            config.listener.notice(f"compiling {count} dispatches")
        cases = _screen(cases, config, keep_in=folder if given.compile_only else None)
    if path := given.bundle_out:
        results = _completed(write_bundle(cases, config, path), config)
        if not results.run.interrupted:
            config.listener.notice(f"wrote {path}. Time it with `iree-ci profile --bundle`")
        return results
    return _measure(cases, choice, config)


def _report(results: Results, terminal: Terminal, table: CsvFile | None, *, blocks: bool) -> None:
    tried = list(filter(was_tried, results.cases))
    with cancel.deferred():
        if blocks and tried:
            terminal.say("\n".join([*map(console_block, tried), "", *standings(tried)]))
        if table:
            table.write(map(row_of, tried))


def _screen(cases: Sequence[Case], config: Config, keep_in: Path | None = None) -> list[Case]:
    """Compile every case, and skip those that the compiler refuses and those that repeat a binary.

    A default that does not compile is left to fail.
    """
    owners: dict[tuple[str, str], Case] = {}  # the first with each binary of each problem
    screened = []
    for state in compile_all(cases, config):
        case, built, failure = state.plan.case, state.built, state.trace.failure
        label = label_on(case)
        if failure and not label.is_default and failure.cause not in ("setup", "memory", "bug"):
            is_dead = any(spec.is_untuned for spec in state.specs)
            said = "its matcher does not fire" if is_dead else failure.problem or failure.reason
            case = left_out(case, f"the compiler does not take it: {said}")
        elif built and label.problem.slices and built.metrics.get("dispatch_count") == 1:
            case = left_out(case, "not split: the module has no dispatch that adds up the slices")
        elif built:
            module = built.modules[0]
            label = dataclasses.replace(label, binary=module.sha256)
            if (first := owners.setdefault((label.problem.name, module.sha256), case)) != case:
                label = dataclasses.replace(label, same_as=first.id)
                case = left_out(case, f"the same binary as {label_on(first).configuration}")
            case = label.put_on(case)
            if keep_in:
                with replacing(keep_in / label.problem.name / f"{label.configuration}.vmfb") as to:
                    shutil.copyfile(module.path, to)
        screened.append(case)
    return screened


def _measure(cases: Sequence[Case], choice: Choice, config: Config) -> Results:
    """Verify and time the cases, spending most of the device's time on the likely winners.

    Each is timed once. The best and the default then take turns, and that picks the winner, so
    that one lucky sample cannot.
    """
    cases = [_as_asked(case, choice) for case in cases]
    names = [label_on(case).problem.name for case in cases if case.benchmark and not case.skips]
    rivalled = {name for name in set(names) if names.count(name) > 1}
    # Those that may not be timed again get all the samples that were asked for.
    once = {
        name
        for name in rivalled
        if names.count(name) <= _ALL_FINALISTS_UP_TO or not config.options.samples
    }
    pipeline = _FirstTiming(once)
    first = run_cases(cases, config, pipeline)
    results = {result.id: result for result in first.cases}
    groups = by_operation(result for result in first.cases if result.timing)
    with suppress(CancelledError):
        for name in sorted(rivalled & groups.keys()):
            cancel.check()
            config.listener.notice(f"timing the fastest of {name} and its default in turns")
            finalists = [pipeline.timed[result.id] for result in _finalists(groups[name])]
            for state in _in_turns(finalists):
                results[state.plan.case.id] = result_of(state)
    return _completed(replace(first, cases=tuple(results.values())), config)


class _FirstTiming(Pipeline):
    """Takes only one sample of the cases of some operations, and keeps all to be timed again."""

    def __init__(self, once: Container[str]) -> None:
        self._once = once
        self.timed: dict[str, CaseState] = {}  # by case id

    def time(self, state: CaseState) -> CaseState:
        timed = self.timed[state.plan.case.id] = super().time(state)
        return timed

    def sample(self, timed: TimedCall, sampler: Sampler, recorder: StageRecorder) -> None:
        is_brief = label_on(timed.plan.case).problem.name in self._once
        timed.take(sampler, 1 if is_brief else timed.planned)


def _in_turns(states: Sequence[CaseState]) -> list[CaseState]:
    """Time them in the same rounds, until it is clear how the fastest compares with the last.

    If one fails, only that is returned, and the others keep the times that they had.
    """
    sides = [TimedCall(state.plan, state.call) for state in states if state.call]
    exactly = states[0].plan.config.options.samples
    try:
        with held_sampler(states[0].plan) as sampler:
            rounds = sampler.rounds(*sides)
            next(rounds)
            best = min(sides[:-1] or sides, key=lambda side: side.samples[0].fastest_ms)
            pairs = ((sides[-1].samples[-1], best.samples[-1]) for _ in chain([None], rounds))
            least = BaselineOptions().least_share
            slowdown.interleaved(pairs, least, exactly or 1, exactly or _MOST_ROUNDS)
    except (ToolError, InfrastructureError) as error:
        failed = [state for state, side in zip(states, sides, strict=True) if side.failure is error]
        return [dataclasses.replace(state, timing=None).failed(error) for state in failed or states]
    return [
        dataclasses.replace(state, timing=side.timing())
        for state, side in zip(states, sides, strict=True)
    ]


def _completed(results: Results, config: Config) -> Results:
    """Give each case its own repro command, and the findings of one with the same binary."""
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


def _as_asked(case: Case, choice: Choice) -> Case:
    case = case if choice.verify else replace(case, expect=(), tolerances=())
    return case if choice.time else replace(case, benchmark=None)


def _finalists(timed: Sequence[CaseResult]) -> list[CaseResult]:
    """Return the fastest, with the default last."""
    default = [result for result in timed if label_on(result).is_default]
    others = [result for result in timed if result not in default]
    others.sort(key=lambda result: min(result.timing.fastest_ms) if result.timing else math.inf)
    return (others if len(timed) <= _ALL_FINALISTS_UP_TO else others[:_FINALISTS]) + default


def _repro(result: CaseResult, config: Config) -> str:
    assert result.case
    label, benchmark = label_on(result), result.case.benchmark
    if config.bundle:
        words = ["--dispatches", label.name]
    else:
        settings = label.problem.settings | {"slices": label.problem.slices}
        settings["batch_size"] = benchmark and benchmark.batch_size
        words = [label.problem.command]
        words += [f"--{key.replace('_', '-')}={value}" for key, value in settings.items() if value]
        if not label.is_default:
            words += ["--tile-config", label.tile_config, "--no-default-config"]
    options = ["--sku", config.target.compiled_as, *as_flags(config.options)]
    return shlex.join(["iree-ci", "profile", *words, *options])
