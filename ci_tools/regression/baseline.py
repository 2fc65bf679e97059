"""Earlier runs, indexed by SKU and case id. A run is never part of its own baseline."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from ci_tools.model.case import LocalFile
from ci_tools.model.changes import MATCHER, Difference
from ci_tools.model.results import (
    FORMAT,
    Carried,
    CarriedCase,
    CaseResult,
    Host,
    Results,
    RunRecord,
    SpecRecord,
    Timing,
    label_of_sku,
)
from ci_tools.model.target import Device
from ci_tools.regression.history_store import slim
from ci_tools.regression.slowdown import CPU_DRIFT, GPU_DRIFT, METRIC, Recorded
from ci_tools.util import limits
from ci_tools.util.documents.text import read_stored
from ci_tools.util.errors import BadFileError
from ci_tools.util.files import sha256_of_file

MachineFacts = tuple[tuple[str, str], ...]  # each fact's name and value

_STILL_HELD = (
    "The baseline has regressions of this same commit, so those cases are held to what they were "
    "held to then. `iree-ci accept` lets a change in."
)
# One comparison reads the same row several times.
_unpack = lru_cache(maxsize=4)(msgspec.msgpack.Decoder(CaseResult).decode)


def machine_of(sku: str, host: Host, devices: Sequence[Device]) -> MachineFacts:
    if sku == "cpu":
        return ("processor", host.cpu), ("cores", str(host.cores))
    if not (gpus := [gpu for gpu in devices if sku in (gpu.sku, gpu.arch)]):
        return ()  # it only compiled
    facts = {
        "GPU": {gpu.sku or gpu.name or gpu.arch for gpu in gpus},
        "partition": {gpu.partition or "whole card" for gpu in gpus},
        "compute units": {str(gpu.compute_units or "unknown") for gpu in gpus},
        "processor": {host.cpu},  # which launches the dispatches
    }
    return tuple((name, ", ".join(sorted(values))) for name, values in facts.items())


def machine_differences(base: MachineFacts, head: MachineFacts) -> list[Difference]:
    earlier = dict(base)
    return [
        Difference(name, earlier[name] or "unknown", value or "unknown")
        for name, value in head
        if earlier.get(name, value) != value
    ]


def unlike(base: MachineFacts, head: MachineFacts) -> list[str]:
    """Return a phrase for each way in which the machines differ."""
    return [
        f"{fact.what} was {fact.base}, and is {fact.head}"
        for fact in machine_differences(base, head)
    ]


@dataclass(frozen=True)
class HeadRuns:
    """The runs that are to be judged. One that has yet to start has no id."""

    runs: Sequence[RunRecord] = ()

    def includes(self, run: RunRecord) -> bool:
        return bool(run.id) and any(
            (run.id, run.started) == (own.id, own.started) for own in self.runs
        )

    def shares_commit(self, run: RunRecord) -> bool:
        """Return whether the run is of head's commit. Outside a repository, every run is."""
        return any(run.commit == own.commit for own in self.runs)

    def has_tools_of(self, run: RunRecord) -> bool:
        """Return whether the run had head's tools, flags and specs, whatever its commit."""
        return any(_job(run)[1:] == _job(own)[1:] for own in self.runs)

    def repeats(self, earlier: Results) -> bool:
        """Return whether that was this job: the same commit, tools, flags and specs."""
        return bool(earlier.run.commit) and _job(earlier.run) in map(_job, self.runs)


class PastResult(NamedTuple):
    """One case's result in one earlier run."""

    packed: bytes  # a fifth of the size of the objects
    run: RunRecord
    machine: MachineFacts

    @property
    def result(self) -> CaseResult:
        return _unpack(self.packed)


@dataclass(slots=True)
class CaseHistory:
    """One case's earlier results."""

    latest: PastResult  # an infrastructure error says nothing of the case, so it hides no verdict
    metrics: dict[str, float]  # the latest value of each
    timed: list[PastResult] = field(default_factory=list)  # the latest on each machine, newest last
    points: list[tuple[int, dict[str, float]]] = field(default_factory=list)  # by place in `runs`
    lapsed: tuple[str, ...] = ()  # the accepted changes that its own baselines had had

    def timed_on(self, machine: MachineFacts) -> PastResult | None:
        """Return the latest timed row on that machine, or else on any."""
        like = (row for row in self.timed if row.machine == machine)
        return next(like, self.timed[-1] if self.timed else None)


@dataclass
class SkuBaseline:
    """The earlier runs of one SKU, oldest first."""

    sku: str
    runs: list[RunRecord] = field(default_factory=list)
    machines: list[MachineFacts] = field(default_factory=list)  # of each run
    cases: dict[str, CaseHistory] = field(default_factory=dict)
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
            row = PastResult(msgspec.msgpack.encode(slim(result)), run, machine)
            if past is None:
                past = self.cases[result.id] = CaseHistory(row, result.metrics)
            else:
                says_nothing = result.outcome == "error" or result.cause == "interrupted"
                past.latest = past.latest if says_nothing else row
                past.metrics = past.metrics | result.metrics
            past.lapsed = tuple(dict.fromkeys(past.lapsed + lapsed))
            past.points.append((place, result.metrics))
            if samples_of(result):
                past.timed = [*(other for other in past.timed if other.machine != machine), row]

    def series(
        self, past: CaseHistory, metric: str, machine: MachineFacts
    ) -> list[tuple[int, float]]:
        """Return each value with its run's place. Times are only those of that machine."""
        return [
            (place, metrics[metric])
            for place, metrics in past.points
            if metric in metrics
            and (metric != METRIC or (self.machines[place] == machine and metrics[metric] > 0))
        ]

    def recorded(self, past: CaseHistory, row: PastResult) -> Recorded:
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
    """All that a run is compared with, by SKU."""

    source: str
    head: HeadRuns = field(default_factory=HeadRuns)
    skus: dict[str, SkuBaseline] = field(default_factory=dict)
    carried: dict[str, Carried] = field(default_factory=dict)  # what it had carried forward itself
    notices: list[str] = field(default_factory=list)
    from_github: bool = False  # of a workflow's earlier jobs, and not of a run at this desk

    def add(self, results: Results) -> None:
        """Add the results, which must be newer than those added before."""
        for alone in results.by_sku():
            self._add_run(alone.run, alone.cases)
        self.carried |= {rows.sku: rows for rows in results.carried}

    def add_file(self, path: Path) -> None:
        """Add a results file, with only one case at a time in memory as objects."""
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

    def past(self, sku: str, case_id: str) -> CaseHistory | None:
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
        """Replace each case that regressed at head's own commit by its values from before that."""
        for case in cases:
            # Outside a repository, an edit is all that tells one version from the next.
            if not _has_regressed(case) or (not run.commit and _was_edited_since(case)):
                yield case
                continue
            if _STILL_HELD not in self.notices:
                self.notices.append(_STILL_HELD)
            if case.id in earlier.cases:
                earlier.current[case.id] = None
            else:
                yield _before_regression(case)


def samples_of(result: CaseResult) -> tuple[float, ...]:
    """Return the result's time samples, or none if they cannot be compared."""
    time = result.metrics.get(METRIC, 0)
    samples = (result.timing.samples_ms if result.timing else ()) or (time,)
    return samples if time > 0 and min(samples) > 0 else ()


def carry_forward(results: Results, baseline: Baseline) -> Results:
    """Add the last known rows of each SKU that the baseline has and these results lack."""
    carried = baseline.carried | {rows.sku: rows for rows in results.carried}
    ran = {case.label for case in results.cases}
    for sku, earlier in baseline.skus.items():
        if sku in ran:
            continue
        latest = (earlier.cases[case_id].latest.result for case_id in earlier.current)
        rows = tuple(
            CarriedCase(case.id, case.outcome, case.reason, case.metrics) for case in latest
        )
        carried[sku] = Carried(sku, earlier.runs[-1].commit, earlier.runs[-1].started, None, rows)
    aged = (
        replace(rows, age_seconds=_seconds_between(rows.started, results.run.started))
        for sku, rows in carried.items()
        if sku not in ran
    )
    return replace(results, carried=tuple(aged))


def _seconds_between(earlier: str, later: str) -> float | None:
    try:
        age = datetime.fromisoformat(later) - datetime.fromisoformat(earlier)
    except (ValueError, TypeError):
        return None
    return max(age.total_seconds(), 0.0)


def _has_regressed(case: CaseResult) -> bool:
    """Return whether any metric regressed, even if the case's cause is another failure."""
    return case.cause == "regression" or any(
        change.verdict == "regressed" for change in case.changes
    )


def _was_edited_since(case: CaseResult) -> bool:
    """Return whether a source that the case read now holds something else."""
    sources = (module.source for module in (case.case.modules if case.case else ()))
    paths = (
        source.path
        for source in sources
        if isinstance(source, LocalFile) and source.path in case.files
    )
    return any(
        Path(path).is_file() and sha256_of_file(Path(path)) != case.files[path] for path in paths
    )


def _before_regression(case: CaseResult) -> CaseResult:
    """Give a regressed case the numbers that it was held to, for want of its baseline."""
    for change in (change for change in case.changes if change.verdict == "regressed"):
        if change.metric.startswith(MATCHER):
            fired = {change.metric.removeprefix(MATCHER): int(change.base)}
            specs = tuple(_having_fired(spec, fired) for spec in case.specs)
            case = replace(case, spec=case.spec and _having_fired(case.spec, fired), specs=specs)
            continue
        before = change.base
        if change.metric == METRIC:
            # The verdict may rest on the fastest calls, and a record is of typical ones.
            scale = case.metrics.get(METRIC, change.head) / change.head
            samples = tuple(scale * ms for ms in change.base_samples)
            case, before = replace(case, timing=Timing(samples), fingerprint=""), scale * before
        case = replace(case, metrics=case.metrics | {change.metric: before})
    return case


def _having_fired(spec: SpecRecord, fired: dict[str, int]) -> SpecRecord:
    again = {name: count for name, count in fired.items() if name in spec.dead}
    dead = tuple(name for name in spec.dead if name not in again)
    return replace(spec, matched=spec.matched | again, dead=dead)


def _job(run: RunRecord) -> tuple[object, ...]:
    tools, options = run.toolchain, run.options
    flags = (options.compile_flag, bool(options.spec), options.no_spec)
    return run.commit, tools.compiler_sha256, tools.runtime_sha256, flags


def _as_last_run(skipped: CaseResult) -> CaseResult:
    """Give a case that --skip-unchanged passed over the outcome and the time that it had."""
    assert skipped.versus
    result = replace(skipped, outcome=skipped.versus.base_outcome or "skip", versus=None)
    if time := skipped.versus.change(METRIC):
        metrics = result.metrics | {METRIC: time.base}
        return replace(result, metrics=metrics, timing=Timing(time.base_samples))
    return result
