"""Runs `iree-ci profile`: generates dispatches, then compiles, times and reports them."""

import time
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

from msgspec.structs import replace

from ci_tools.github.publish import publish
from ci_tools.model.case import Case, Frozen
from ci_tools.model.results import CaseResult, Results
from ci_tools.profile import candidates, rows
from ci_tools.profile.candidates import Choice
from ci_tools.profile.configuration import parse_config
from ci_tools.profile.csv_file import CsvFile, parse_tags
from ci_tools.profile.labels import is_labelled, label_on
from ci_tools.profile.measuring import completed, measure
from ci_tools.profile.problems import ProblemOptions, problems_of, sizes_of
from ci_tools.profile.screening import screen
from ci_tools.profile.sweeps import Breadth, Sweep
from ci_tools.profile.winners import SpecWriter
from ci_tools.reports.folder import hold_folder
from ci_tools.reports.terminal import Terminal, print_json
from ci_tools.run.bundling import write_bundle
from ci_tools.run.config import Config, open_config
from ci_tools.run.plan import plan_case
from ci_tools.run.request import Request
from ci_tools.run.runner import ended
from ci_tools.util import cancel
from ci_tools.util.errors import ExitCode, NothingSelectedError, UsageError
from ci_tools.util.files import absolute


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
        """Every configuration has a spec of its own, so naming them would only be noise."""
        super().finished(replace(result, spec=None))


def profile(given: ProfileRequest, request: Request) -> int:
    """`request` holds the options that other commands have too, such as --sku."""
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
            cases = candidates.candidate_cases(problems, choice, config, folder)
        if given.dry_run:
            return _list(cases, terminal, as_json=request.as_json)
        if not config.bundle:
            candidates.write_sources(cases, config, folder)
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
    if not any(map(rows.was_tried, results.cases)):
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
    patterns = [it.strip() for it in given.dispatches.split(",") if it.strip()]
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
    chosen = {case.id for case in candidates.matching(cases, choice.patterns)}
    chosen |= {label_on(case).same_as for case in cases if case.id in chosen}
    return [case for case in cases if case.id in chosen]


def _list(cases: Sequence[Case], terminal: Terminal, *, as_json: bool) -> int:
    reasons = {label_on(it).name: it.skips[0].reason if it.skips else None for it in cases}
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
        cases = screen(cases, config, keep_in=folder if given.compile_only else None)
    if path := given.bundle_out:
        results = completed(write_bundle(cases, config, path), config)
        if not results.run.interrupted:
            config.listener.notice(f"wrote {path}. Time it with `iree-ci profile --bundle`")
        return results
    return measure(cases, choice, config)


def _report(results: Results, terminal: Terminal, table: CsvFile | None, *, blocks: bool) -> None:
    tried = list(filter(rows.was_tried, results.cases))
    with cancel.deferred():
        if blocks and tried:
            terminal.say("\n".join([*map(rows.console_block, tried), "", *rows.standings(tried)]))
        if table:
            table.write(map(rows.row_of, tried))
