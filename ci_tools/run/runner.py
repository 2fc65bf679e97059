"""Runs cases and returns their results. Each is kept on disk at once, so a run can resume."""

import dataclasses
import os
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

import msgspec
from msgspec.structs import replace

from ci_tools import __version__
from ci_tools.model.case import Case
from ci_tools.model.options import Selection, SuiteOptions
from ci_tools.model.results import RED, CaseResult, Results, RunRecord
from ci_tools.model.results_file import JOURNAL
from ci_tools.run.config import Config
from ci_tools.run.identity import case_identity, run_identity
from ci_tools.run.keeping import OutputKeeper
from ci_tools.run.outcome import after_retry, not_reached, result_of
from ci_tools.run.pipeline import Pipeline
from ci_tools.run.plan import Plan, check_tools, plan_case
from ci_tools.run.rerun import repro_command
from ci_tools.run.schedule import execute
from ci_tools.run.state import CaseState
from ci_tools.toolchain.backends.cpu import describe_host
from ci_tools.toolchain.failure import ToolError
from ci_tools.util import cancel
from ci_tools.util.environment import recorded_environment
from ci_tools.util.errors import CiError, UsageError
from ci_tools.util.files import key_of, write_atomically
from ci_tools.util.git import checkout_of
from ci_tools.util.secrets import scrubbed

_JOURNAL_FORMAT = 2


class _Line(msgspec.Struct):
    identity: str
    result: CaseResult


class Journal:
    """The verdicts of a run, one a line as they come, for --resume."""

    def __init__(self, folder: Path, config: Config, baseline: str | None) -> None:
        self._path, self._config = folder / JOURNAL, config
        self._kept: list[_Line] = []
        conditions = (run_identity(config), baseline)
        self._header = msgspec.json.encode(
            {"format": _JOURNAL_FORMAT, "conditions": key_of(conditions)}
        )

    def still_valid(self, plans: list[Plan]) -> dict[str, CaseResult]:
        """Return the earlier verdicts that nothing has outdated. An error is no verdict."""
        lines = self._path.read_bytes().splitlines() if self._path.exists() else []
        if lines[:1] != [self._header]:
            why = "was made with other tools, options or baseline" if lines else "does not exist"
            self._config.listener.notice(f"nothing to resume: {self._path} {why}")
            return {}
        earlier = {}
        for line in lines[1:]:
            with suppress(msgspec.DecodeError, UnicodeDecodeError):  # a line that a kill cut short
                entry = msgspec.json.decode(line, type=_Line)
                earlier[entry.result.id] = entry
        found = ((earlier.get(plan.case.id), plan) for plan in plans)
        self._kept = [entry for entry, plan in found if entry and _holds(entry, plan)]
        return {entry.result.id: entry.result for entry in self._kept}

    def begin(self) -> None:
        """Start afresh, with only what `still_valid` found."""
        lines = [self._header, *map(msgspec.json.encode, self._kept)]
        write_atomically(self._path, b"".join(line + b"\n" for line in lines))

    def add(self, result: CaseResult, identity: str) -> None:
        with self._path.open("ab") as stream:
            stream.write(msgspec.json.encode(_Line(identity, scrubbed(result))) + b"\n")


def run_cases(
    cases: Sequence[Case],
    config: Config,
    pipeline: Pipeline | None = None,
    *,
    selection: Selection | None = None,
    suite_options: SuiteOptions | None = None,
    journal_folder: Path | None = None,
    resume: bool = False,
    save_outputs: Path | None = None,
    fail_fast: bool = False,
) -> Results:
    """Run cases that are loaded and chosen. `selection` and `suite_options` only go on record."""
    started, stages = time.monotonic(), pipeline or Pipeline()
    keeper = OutputKeeper(journal_folder, save_outputs) if journal_folder else None
    plans = [dataclasses.replace(plan_case(case, config), keeper=keeper) for case in cases]
    run = begin_run(plans, config, selection, suite_options)
    conditions = f"{stages.conditions} {save_outputs}" if save_outputs else stages.conditions
    journal = Journal(journal_folder, config, conditions) if journal_folder else None
    results = journal.still_valid(plans) if journal and resume else {}
    if journal:
        journal.begin()
    for kept in results.values():
        config.listener.finished(kept)
    first_failures: dict[str, CaseResult] = {}
    attempt, stop = 0, threading.Event()

    def on_end(state: CaseState) -> None:
        result = with_repro(result_of(state), run, config)
        first = first_failures.pop(result.id, None)
        if result.outcome == "fail" and attempt <= config.options.retries:
            # It is noted too, so that resuming after a kill cannot make a plain pass of it.
            result = first_failures[result.id] = first or result
        else:
            result = stages.judge(after_retry(first, result, attempt) if first else result)
            results[result.id] = result
            config.listener.finished(result)
            if fail_fast and result.outcome in RED and result.cause != "interrupted":
                stop.set()
        if journal:
            with suppress(OSError):  # a full disk must not cost the verdicts that are in memory
                journal.add(result, state.trace.identity)

    with cancel.deferred():
        while (
            remaining := [plan for plan in plans if plan.case.id not in results]
        ) and not stop.is_set():
            attempt += 1
            execute(remaining, stages, on_end, stop)
    for plan in remaining:  # they are not journalled, so that --resume does them
        left = first_failures.get(plan.case.id) or with_repro(not_reached(plan), run, config)
        results[plan.case.id] = left
        config.listener.finished(left)
    return Results(run=ended(run, started), cases=tuple(results[case.id] for case in cases))


def begin_run(
    plans: Sequence[Plan],
    config: Config,
    selection: Selection | None,
    suite_options: SuiteOptions | None,
) -> RunRecord:
    check_tools(plans)
    run = _record(plans, config, selection or Selection(), suite_options or SuiteOptions())
    if config.bundle:
        made = config.bundle.index
        tools = replace(
            made.toolchain,
            origin="bundle",
            runtime=run.toolchain.runtime,
            runtime_sha256=run.toolchain.runtime_sha256,
        )
        chosen = _within(made.selection, run.selection)
        run = replace(run, toolchain=tools, selection=chosen, bundled=made.bundled)
        if made.unlike_skus is None and made.target != config.target:
            config.listener.notice(
                f"this early bundle has the settings for {made.target.sku}, and none that its "
                f"suites may have for {config.target.sku}. Make it again to have that checked"
            )
        if made.version != __version__:
            config.listener.notice(
                f"iree-ci {made.version} made this bundle; seeded data is made by {__version__}"
            )
    for part in config.toolchain.unknown_parts:
        problem = f"the {part} is a wrapper that does not show what it runs, so nothing is reused"
        config.listener.notice(f"{problem}. Have it start IREE's own tools by their paths.")
    config.listener.started(run, len(plans))
    return run


def with_repro(result: CaseResult, run: RunRecord, config: Config) -> CaseResult:
    assert result.case
    return replace(result, repro=repro_command(result.case, run, config.target.sku))


def ended(run: RunRecord, started: float) -> RunRecord:
    seconds = round(time.monotonic() - started, 3)
    return replace(run, seconds=seconds, interrupted=cancel.is_requested())


def _holds(entry: _Line, plan: Plan) -> bool:
    if entry.result.outcome == "error" or not entry.identity:
        return False
    try:
        return case_identity(plan, plan.config.resolve).key == entry.identity
    except (CiError, ToolError, OSError):
        return False


def _within(bundled: Selection, asked: Selection) -> Selection:
    """Return the selection to record. Part of a bundled shard is still only of that shard."""
    if asked == Selection():
        return bundled
    if bundled.shard is None:
        return asked
    if asked.shard:
        raise UsageError("this bundle is one shard already. Leave out --shard, or bundle them all.")
    return replace(asked, shard=bundled.shard, split_id=bundled.split_id)


def _record(
    plans: Sequence[Plan], config: Config, selection: Selection, suite_options: SuiteOptions
) -> RunRecord:
    skus = {plan.target.sku for plan in plans}
    sku = skus.pop() if len(skus) == 1 else config.target.sku
    workspace, commit = checkout_of(Path.cwd(), config.listener.notice)
    return RunRecord(
        sku=sku,
        loaded_for="" if sku == config.target.sku else config.target.sku,
        toolchain=config.toolchain.record(),
        simulated=config.options.is_simulated,
        commit=commit,
        id=os.urandom(8).hex(),
        started=datetime.now(UTC).isoformat(timespec="milliseconds"),
        version=__version__,
        host=describe_host(),
        devices=tuple(dict.fromkeys(device for plan in plans for device in plan.devices)),
        environment=recorded_environment(config.options.env),
        workspace=workspace,
        selection=selection,
        suite_options=suite_options,
        options=config.options,
    )
