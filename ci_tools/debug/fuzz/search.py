"""Runs random programs in batches, groups their failures by cause, and reduces one of each."""

import math
import shutil
import textwrap
import time
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import count, islice, takewhile
from pathlib import Path
from typing import NamedTuple, TypeVar

from msgspec.structs import replace

from ci_tools.debug.fuzz.findings import (
    RECORD,
    SUITE,
    Finding,
    Record,
    read_record,
    write_reduced,
    write_whole,
)
from ci_tools.debug.triage import workflow
from ci_tools.debug.triage.folder import ISSUE
from ci_tools.debug.triage.page import diagnosis_of
from ci_tools.debug.triage.symptom import Kind
from ci_tools.debug.triage.trusted import Trust
from ci_tools.mlir.syntax import UnreadableError
from ci_tools.model.case import Case, GeneratedFile, LocalFile, Module
from ci_tools.model.diagnosis import Diagnosis
from ci_tools.model.options import Selection
from ci_tools.model.results import GREEN, WORTH_TRIAGE, CaseResult, Results
from ci_tools.run.build import import_source, untuned_job
from ci_tools.run.config import Config
from ci_tools.run.outcome import raise_unless_about_the_case
from ci_tools.run.plan import plan_case
from ci_tools.run.runner import run_cases
from ci_tools.run.trace import StageRecorder, Trace
from ci_tools.suites.generators.fuzz.cases import palette_of, random_case
from ci_tools.suites.generators.fuzz.graph import Palette
from ci_tools.suites.load import load_suites
from ci_tools.suites.resolve import LoadContext
from ci_tools.suites.selection import select
from ci_tools.toolchain.budget import Budget
from ci_tools.toolchain.compiler import WITHOUT_DATA
from ci_tools.toolchain.failure import ToolError, signature_of, site_of
from ci_tools.toolchain.pass_log import CODE_GENERATION, PassLog
from ci_tools.util import cancel
from ci_tools.util.errors import BadFileError, CancelledError, InfrastructureError, UsageError
from ci_tools.util.files import absolute, key_of, safe_name
from ci_tools.util.shipped import built_in_suites
from ci_tools.util.workers import Workers

A = TypeVar("A")
R = TypeVar("R")

_BATCH_FOR_A_JOB = 16  # programs. Only one batch is in memory
_SECONDS_TO_REDUCE = 30.0  # kept back from the search for each new cause
_REDUCING_SHARE = 0.75  # of the time that is left. The rest is for running the suites
_MOST_SECONDS_TO_REDUCE = 300.0
_SUMMARY_CHARACTERS = 160
_CLEARLY_WRONG = 10  # times the tolerance, in a program that rounds


@dataclass(frozen=True)
class Settings:
    seed: int
    count: int | None
    deadline: float  # on the monotonic clock
    shard: tuple[int, int]
    palette: Palette
    known: Collection[str]
    base_toolchain: str | None
    out: Path
    say: Callable[[str], None]
    progress: Callable[[Record, float], None]  # with the seconds that are left


class _Cause(NamedTuple):
    id: str  # the same in any release, since files of known causes hold it
    kind: Kind
    summary: str


class Fuzzer:
    def __init__(self, config: Config, settings: Settings) -> None:
        self._config, self._settings = config.varied(quiet=True), settings
        self._notice, self._started = config.listener.notice, time.monotonic()
        self._base = None
        if settings.base_toolchain:
            self._base = self._config.varied(toolchain=settings.base_toolchain)
            self._base.toolchain.record()  # a mistake in it must not wait for the first failure
        self._examples: dict[str, Case] = {}  # the shortest program of each new cause
        self._diagnoses: dict[str, Diagnosis] = {}  # by the id of the finding's case
        self._told: set[str] = set()
        self.record = Record(seed=settings.seed, sku=config.target.sku)

    def run(self) -> Results:
        """Fill in `record`, and return how the suites of the new findings fare under `run`."""
        self._clear()
        try:
            with cancel.move_on_after(self._seconds_to_search()) as scope:
                self._search(scope)
            if scope.is_cancelled and not self.record.programs:
                cancel.check()
                raise InfrastructureError("no program finished in time. Raise --budget.")
            self._in_parallel(self._reduce, self._new_findings())
        except CancelledError:
            self.record.interrupted = True
        finally:
            with cancel.deferred():
                self.record.save(self._settings.out)
        results = self._run_suites(self._new_findings())
        cases = tuple(replace(case, triage=self._diagnoses.get(case.id)) for case in results.cases)
        seconds = round(time.monotonic() - self._started, 3)
        run = replace(results.run, fuzz=self.record.summary(), seconds=seconds)
        return replace(results, run=run, cases=cases)

    def _clear(self) -> None:
        """Remove what an earlier run found, which must not pass for this one's, unless known."""
        with suppress(BadFileError):
            for finding in read_record(self._settings.out / RECORD).findings:
                if finding.id not in self._settings.known:
                    shutil.rmtree(self._settings.out / safe_name(finding.id), ignore_errors=True)
        self.record.save(self._settings.out)

    def _new_findings(self) -> list[Finding]:
        return [finding for finding in self.record.findings if not finding.known]

    def _seconds_to_search(self) -> float:
        """Return what is left of the budget, less up to half of it for the reductions."""
        deadline = self._settings.deadline
        rounds = math.ceil(len(self._examples) / self._config.jobs)
        kept = min(_SECONDS_TO_REDUCE * max(rounds, 1), (deadline - self._started) / 2)
        return deadline - kept - time.monotonic()

    def _search(self, scope: cancel.Scope) -> None:
        settings, record = self._settings, self.record
        index, shards = settings.shard
        end = math.inf if settings.count is None else settings.count
        numbers = takewhile(lambda number: number < end, count(index - 1, shards))
        while batch := list(islice(numbers, _BATCH_FOR_A_JOB * self._config.jobs)):
            cases = [random_case(settings.seed, number, settings.palette) for number in batch]
            results = run_cases(cases, self._config).cases
            done = list(takewhile(lambda result: result.cause != "interrupted", results))
            # What has run is studied even if the time to search has just run out.
            scope.deadline = settings.deadline
            self._take_in(done)
            record.programs += len(done)
            record.reached = batch[len(done) - 1] + 1 if done else record.reached
            record.save(settings.out)
            scope.deadline = (now := time.monotonic()) + self._seconds_to_search()
            cancel.check()
            to_count = (now - self._started) * max(end / record.reached - 1, 0)
            settings.progress(record, min(to_count, settings.deadline - now))

    def _take_in(self, results: Sequence[CaseResult]) -> None:
        failures = list(filter(_is_failure, results))
        unjudged = [one for one in results if not (one.outcome in GREEN or _is_failure(one))]
        self.record.unjudged += len(unjudged)
        for result in unjudged:
            raise_unless_about_the_case(result)
            if (what := f"{result.stage} {result.cause}") not in self._told:
                self._told.add(what)
                self._notice(f"{result.id} gave no verdict, and others may not: {result.reason}")
        if self._base and failures:
            on_base = run_cases([_case_of(result) for result in failures], self._base).cases
            cancel.check()
            _raise_if_nothing_ran(on_base)
            pairs = zip(failures, on_base, strict=True)
            failures = [result for result, base in pairs if base.outcome in GREEN]
            self.record.wrong_on_base += len(on_base) - len(failures)
        self._in_parallel(self._cause_of, failures, self._add)
        if len(results) >= _BATCH_FOR_A_JOB or not self.record.programs:
            _raise_if_nothing_ran(results)

    def _cause_of(self, result: CaseResult) -> _Cause:
        case, backend = _case_of(result), self._config.target.backend
        if result.cause in ("mismatch", None):
            kind: Kind = "nan" if any(one.nans for one in result.comparisons) else "values"
            culprit = None
            with suppress(InfrastructureError, ToolError):  # one program must not end the search
                culprit = workflow.culprit_of(case, self._config)
            if culprit is None:
                return _Cause(f"wrong-on-{backend}", kind, "wrong values, with no culprit shown")
            name = culprit.pass_name or culprit.phase
            if culprit.phase == CODE_GENERATION:  # the earlier phases are every backend's
                name = f"{backend}-codegen"
            return _Cause(f"wrong-{safe_name(name)}", kind, f"wrong values from {name}")
        error = ToolError(result.cause, result.reason, result.log, result.location)
        kind, where = "compile" if result.stage == "compile" else "run", ""
        if kind == "compile" and site_of(error):  # a crash that says nothing
            plan = plan_case(case, self._config)
            job = untuned_job(plan, self._config.resolve(case.modules[0].source))
            last = PassLog(plan.compiler, plan.config.cache, job, plan.timeout).watch().unfinished
            where = f" in {last.name}" if last else ""
        name = f"{kind}-{result.cause}-{key_of(signature_of(error), where)[:8]}"
        return _Cause(name, kind, textwrap.shorten(result.reason, _SUMMARY_CHARACTERS) + where)

    def _add(self, result: CaseResult, cause: _Cause) -> None:
        findings, case = self.record.findings, _case_of(result)
        finding = next((finding for finding in findings if finding.id == cause.id), None)
        if finding is None:
            finding = Finding(
                id=cause.id,
                kind=cause.kind,
                known=cause.id in self._settings.known,
                suite=str(self._settings.out / cause.id / SUITE),
                summary=cause.summary,
                program=case.id,
            )
            self._settings.say(f"{'known' if finding.known else 'new':<6}{cause.summary}")
            with cancel.deferred():
                if not (finding.known and Path(finding.suite).exists()):
                    write_whole(finding, case, self._config)
                findings.append(finding)
        finding.count += 1
        if not finding.known:
            self._examples[cause.id] = min(self._examples.get(cause.id, case), case, key=_length)

    def _reduce(self, finding: Finding) -> None:
        """Triage a finding, and make the reproducer its suite if that fails under `run` too."""
        waiting, config = len(self._examples), self._config
        case, folder = self._examples.pop(finding.id), Path(finding.suite).parent
        left = _REDUCING_SHARE * (self._settings.deadline - time.monotonic())
        share = left / math.ceil(waiting / config.jobs)
        if share <= 0:
            return
        finding.program = case.id
        with cancel.deferred():
            write_whole(finding, case, config)
        self._settings.say(f"reducing {finding.id}")
        budget = min(share, _MOST_SECONDS_TO_REDUCE)
        try:
            found, _ = workflow.triage(
                case, config, workflow.Settings(Trust(), budget, folder, lambda _: None)
            )
        except (InfrastructureError, ToolError) as error:
            self._notice(f"{finding.id} could not be reduced: {error}")
            return
        self._diagnoses[finding.case_id] = diagnosis_of(found, folder, self._settings.out)
        if found.reproducer:
            finding.issue, finding.kind = str(folder / ISSUE), found.kind or finding.kind
        cancel.check()
        if found.reproducer and found.status == "reduced":
            write_reduced(finding, found.reproducer, config)
            if not self._fails_under_run(finding):
                write_whole(finding, case, config)
        elif found.precision or not (found.reproducer or self._fails_under_run(finding)):
            self._notice(f"{case.id} is no finding: {found.precision or 'it did not fail again'}")
            self.record.findings.remove(finding)
            self.record.unjudged += finding.count
            shutil.rmtree(folder)

    def _fails_under_run(self, finding: Finding) -> bool:
        (result,) = self._run_suites([finding]).cases
        raise_unless_about_the_case(result)
        return _is_failure(result)

    def _run_suites(self, findings: Sequence[Finding]) -> Results:
        suites = tuple(finding.suite for finding in findings)
        cases = load_suites(suites, LoadContext(self._config.target)) if suites else []
        results = run_cases(cases, self._config.varied(compile_flag=()))  # the suites hold them
        return replace(results, run=replace(results.run, suites=suites))

    def _in_parallel(
        self,
        work: Callable[[A], R],
        items: Iterable[A],
        then: Callable[[A, R], None] = lambda *_: None,
    ) -> None:
        """Do the work on the cores, and call `then` on this thread, in the order of the items."""
        with cancel.deferred(), cancel.scope() as scope, Workers(self._config.jobs) as workers:
            try:
                for item, future in [(item, workers.submit(work, item)) for item in items]:
                    then(item, future.result())
            finally:
                scope.cancel()


def palette_like(name: str, config: Config) -> Palette:
    """Return the palette of a model's file, of a suite's one case, or of `SUITE:ID`."""
    if Path(name).suffix in (".mlir", ".mlirbc", ".onnx") and Path(name).is_file():
        case = Case(name, (Module(LocalFile(str(absolute(name)))),))
    else:
        suite, _, wanted = (name, "", "") if Path(name).exists() else name.partition(":")
        if not Path(suite).exists() and suite.partition("/")[0] in built_in_suites():
            suite, wanted = suite.partition("/")[0], wanted or (name if "/" in name else "")
        cases = load_suites([suite], LoadContext(config.target))
        case, *others = select(cases, Selection(only=(wanted,) if wanted else ()))[0]
        if others:
            raise UsageError(f"{name} has several cases. Choose one, as in {suite}:{case.id}.")
    plan = plan_case(case, config, compile_only=True)
    try:
        source, _ = import_source(plan, case.modules[-1], StageRecorder(plan, Trace()))
        job, budget = untuned_job(plan, source, -1), Budget(plan.timeout)
        palette = palette_of(plan.compiler.input_phase(job, budget, *WITHOUT_DATA))
    except (ToolError, UnreadableError) as error:
        raise UsageError(f"--like cannot read {name}: {error}") from None
    if palette is None:
        raise UsageError(f"{name} has no operation on tensors that `fuzz` writes. Drop --like.")
    return palette


def _case_of(result: CaseResult) -> Case:
    assert result.case
    return result.case


def _source_of(case: Case) -> dict[str, object]:
    source = case.modules[0].source
    return source.params if isinstance(source, GeneratedFile) else {}


def _length(case: Case) -> int:
    return len(str(_source_of(case)["text"]))


def _is_failure(result: CaseResult) -> bool:
    """Tell whether the toolchain is at fault. Where a program rounds, a near miss shows nothing."""
    if result.cause == "mismatch" and _source_of(_case_of(result)).get("is_exact") is False:
        return not 0 < result.metrics.get("tolerance_used", math.inf) < _CLEARLY_WRONG
    return result.outcome == "fail" and result.cause in WORTH_TRIAGE


def _raise_if_nothing_ran(results: Sequence[CaseResult]) -> None:
    if results and not any(one.outcome in GREEN or one.cause in WORTH_TRIAGE for one in results):
        raise InfrastructureError(f"no program gets a verdict: {results[0].reason}")
