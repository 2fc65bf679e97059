"""Earlier runs, indexed by SKU and case id. Of older runs only a few numbers stay in memory."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from ci_tools.model.results import (
    FORMAT,
    Carried,
    CaseResult,
    Results,
    RunRecord,
    Timing,
    label_of_sku,
)
from ci_tools.regression.history_layout import slim
from ci_tools.regression.machines import MachineFacts, machine_of
from ci_tools.regression.own_runs import Head, before_regression, has_regressed, was_edited_since
from ci_tools.regression.slowdown import CPU_DRIFT, GPU_DRIFT, METRIC, Recorded
from ci_tools.util import limits
from ci_tools.util.documents.stored import read_stored
from ci_tools.util.errors import BadFileError

_STILL_HELD = (
    "The baseline has regressions of this same commit, so those cases are held to what they were "
    "held to then. `iree-ci accept` lets a change in."
)
# One comparison reads the same row several times.
_unpack = lru_cache(maxsize=4)(msgspec.msgpack.Decoder(CaseResult).decode)


class Row(NamedTuple):
    packed: bytes  # a fifth of the size of the objects
    run: RunRecord
    machine: MachineFacts

    @property
    def result(self) -> CaseResult:
        return _unpack(self.packed)


@dataclass(slots=True)
class Past:
    """One case's earlier results."""

    latest: Row  # an infrastructure error says nothing of the case, so it hides no verdict
    metrics: dict[str, float]  # the latest value of each
    timed: list[Row] = field(default_factory=list)  # the latest on each machine, newest last
    points: list[tuple[int, dict[str, float]]] = field(default_factory=list)  # by place in `runs`
    lapsed: tuple[str, ...] = ()  # the accepted changes that its own baselines had had

    def timed_on(self, machine: MachineFacts) -> Row | None:
        """The latest on that machine, or else on any."""
        like = (row for row in self.timed if row.machine == machine)
        return next(like, self.timed[-1] if self.timed else None)


@dataclass
class SkuBaseline:
    sku: str
    runs: list[RunRecord] = field(default_factory=list)
    machines: list[MachineFacts] = field(default_factory=list)  # of each run
    cases: dict[str, Past] = field(default_factory=dict)
    current: dict[str, None] = field(default_factory=dict)  # the ids at the latest commit

    def add(self, run: RunRecord, cases: Iterable[CaseResult]) -> None:
        if not (self.runs and run.commit and run.commit == self.runs[-1].commit):
            self.current = {}
        machine = machine_of(self.sku, run.host, run.devices)
        place = len(self.runs)
        self.runs.append(run)
        self.machines.append(machine)
        for result in cases:
            self.current[result.id] = None
            past = self.cases.get(result.id)
            lapsed = result.versus.lapsed if result.versus else ()
            if result.versus and result.versus.not_run:
                if past and past.latest.result.fingerprint == result.fingerprint:
                    continue
                result = _as_last_run(result)
            row = Row(msgspec.msgpack.encode(slim(result)), run, machine)
            if past is None:
                past = self.cases[result.id] = Past(row, result.metrics)
            else:
                says_nothing = result.outcome == "error" or result.cause == "interrupted"
                past.latest = past.latest if says_nothing else row
                past.metrics = past.metrics | result.metrics
            past.lapsed = tuple(dict.fromkeys(past.lapsed + lapsed))
            past.points.append((place, result.metrics))
            if samples_of(result):
                past.timed = [*(it for it in past.timed if it.machine != machine), row]

    def series(self, past: Past, metric: str, machine: MachineFacts) -> list[tuple[int, float]]:
        """Each value with its run's place. Times are only those of that machine."""
        return [
            (place, metrics[metric])
            for place, metrics in past.points
            if metric in metrics
            and (metric != METRIC or (self.machines[place] == machine and metrics[metric] > 0))
        ]

    def recorded(self, past: Past, row: Row) -> Recorded:
        medians = tuple(value for _, value in self.series(past, METRIC, row.machine))
        return Recorded(
            samples_of(row.result), medians, CPU_DRIFT if self.sku == "cpu" else GPU_DRIFT
        )


class _Unparsed(msgspec.Struct):
    """Results whose cases are still text."""

    run: RunRecord
    cases: list[msgspec.Raw]
    parts: tuple[RunRecord, ...] = ()
    carried: tuple[Carried, ...] = ()
    problems: tuple[str, ...] = ()


class _SkuOnly(msgspec.Struct):
    sku: str = ""
    simulated: bool = False


@dataclass
class Baseline:
    source: str
    head: Head = field(default_factory=Head)
    skus: dict[str, SkuBaseline] = field(default_factory=dict)
    carried: dict[str, Carried] = field(default_factory=dict)  # what it had carried forward itself
    notices: list[str] = field(default_factory=list)
    from_github: bool = False  # of a workflow's earlier jobs, and not of a run at this desk

    def add(self, results: Results) -> None:
        """Call it oldest first."""
        for alone in results.by_sku():
            self._add_run(alone.run, alone.cases)
        self.carried |= {rows.sku: rows for rows in results.carried}

    def add_file(self, path: Path) -> None:
        """Like `add`, with only one case at a time in memory as objects."""
        stored = read_stored(path, _Unparsed, "results", FORMAT, limits.RESULTS_BYTES)
        runs = {part.label: part for part in reversed(stored.parts)}
        groups: dict[tuple[str, bool], list[msgspec.Raw]] = {}
        try:
            for text in stored.cases:
                case = msgspec.json.decode(text, type=_SkuOnly)
                key = (case.sku or stored.run.sku, case.simulated or stored.run.simulated)
                groups.setdefault(key, []).append(text)
            for (sku, simulated), texts in groups.items():
                cases = map(msgspec.json.Decoder(CaseResult).decode, texts)
                own = runs.get(label_of_sku(sku, simulated=simulated), stored.run)
                run = replace(own, sku=sku, simulated=simulated)
                self._add_run(run, cases)
        except (msgspec.DecodeError, RecursionError, UnicodeDecodeError) as error:
            problem = f"a case is malformed ({error}). Use results that iree-ci wrote."
            raise BadFileError(path, None, problem) from error
        self.carried |= {rows.sku: rows for rows in stored.carried}
        if stored.problems or stored.run.interrupted:
            self.notices.append("The baseline is of a run that was not whole, so it lacks cases.")

    def past(self, sku: str, case_id: str) -> Past | None:
        return self.skus[sku].cases.get(case_id) if sku in self.skus else None

    def _add_run(self, run: RunRecord, cases: Iterable[CaseResult]) -> None:
        if self.head.includes(run):
            self.notices.append("The baseline holds these very results, which were left out of it.")
            return
        earlier = self.skus.setdefault(run.label, SkuBaseline(run.label))
        earlier.add(
            run, self._unregressed(run, earlier, cases) if self.head.shares_commit(run) else cases
        )

    def _unregressed(
        self, run: RunRecord, earlier: SkuBaseline, cases: Iterable[CaseResult]
    ) -> Iterator[CaseResult]:
        """Replaces each case that regressed at head's own commit by its values from before that."""
        for case in cases:
            # Outside a repository, an edit is all that tells one version from the next.
            if not has_regressed(case) or (not run.commit and was_edited_since(case)):
                yield case
                continue
            if _STILL_HELD not in self.notices:
                self.notices.append(_STILL_HELD)
            if case.id in earlier.cases:
                earlier.current[case.id] = None
            else:
                yield before_regression(case)


def samples_of(result: CaseResult) -> tuple[float, ...]:
    """Empty unless it has a time that can be compared."""
    time = result.metrics.get(METRIC, 0)
    samples = (result.timing.samples_ms if result.timing else ()) or (time,)
    return samples if time > 0 and min(samples) > 0 else ()


def _as_last_run(skipped: CaseResult) -> CaseResult:
    """What --skip-unchanged passed over still has the outcome and the time that it had."""
    assert skipped.versus
    result = replace(skipped, outcome=skipped.versus.base_outcome or "skip", versus=None)
    if time := skipped.versus.change(METRIC):
        metrics = result.metrics | {METRIC: time.base}
        return replace(result, metrics=metrics, timing=Timing(time.base_samples))
    return result
