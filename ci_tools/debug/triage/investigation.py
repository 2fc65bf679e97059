"""Investigates a failure: classifies, locates, reduces and blames it, and writes it all down."""

import math
import time
from collections.abc import Iterator
from dataclasses import replace

from msgspec import structs

from ci_tools.debug.triage import classify
from ci_tools.debug.triage.builder import RUNS, Builder
from ci_tools.debug.triage.calls import first_wrong_call
from ci_tools.debug.triage.folder import Folder
from ci_tools.debug.triage.locate import Locator, Start
from ci_tools.debug.triage.oracle import InitialFailure, Oracle, Trial
from ci_tools.debug.triage.record import Culprit, Findings, Status, Triage
from ci_tools.debug.triage.reduce import Reducer, failing_forms
from ci_tools.debug.triage.wrong_values import outcomes_by_driver
from ci_tools.run.build import is_bytecode
from ci_tools.run.state import CaseState
from ci_tools.toolchain.failure import ToolError
from ci_tools.toolchain.pass_log import IMPORT
from ci_tools.util import cancel
from ci_tools.util.errors import InfrastructureError
from ci_tools.util.text import counted

_SAVE_EVERY_SECONDS = 10.0
_LEAST_RUN_SECONDS, _LEAST_COMPILE_SECONDS = 10.0, 15.0
_SECONDS_A_LINE = 0.05
_REDUCING_SHARE = 0.8  # of the time that is left, so that some remains for what follows
# A brief triage reduces until it has run this long, or this many times as long as all before took.
_BRIEF_SECONDS, _BRIEF_FACTOR = 80.0, 1.5
_POISONED = "--device_allocator=debug"  # makes IREE's tools fill new memory, as the worker does


class Investigation:
    def __init__(
        self,
        state: CaseState,
        initial: InitialFailure,
        findings: Findings,
        folder: Folder,
        started: float,
    ) -> None:
        self._state, self._initial, self._findings = state, initial, findings
        self._folder, self._started = folder, started
        self._oracle, self._case = initial.oracle, initial.trial
        self._best = self._oracle, self._case  # the reproducer, and what judges it
        self._on_whole = replace(self._oracle, own_values=self._case.right)  # known already
        self._source_lines = _lines_of(self._oracle.failing)
        self._seconds_a_run = self._seconds_to_search = math.inf
        self._saved_at = 0.0
        trusted = self._oracle.trusted
        findings.update(
            kind=self._oracle.symptom.kind,
            failing=structs.replace(findings.record.failing, flags=self._oracle.failing.job.flags),
            trusted=trusted.side.record(initial.why_trusted) if trusted else None,
            unfinished_after=initial.waited,
        )
        findings.say(f"trusted: {initial.why_trusted or 'none; it fails on every side tried'}")

    def conduct(self, *, reduces: bool, is_brief: bool) -> str | None:
        """Take each step, the most telling first. Returns why it stopped short, if it did."""
        self._save_progress()
        locator = Locator(self._oracle, call := self._isolate_call(), self._findings, self._folder)
        part = locator.find_culprit() if self._oracle.symptom.is_numeric else None
        if part:
            self._offer(*part)
        judgement = self._state.trace.judgement
        if judgement.is_import_wrong and self._oracle.symptom.is_numeric and not self._has_culprit:
            self._findings.update(culprit=Culprit(IMPORT))
            self._findings.note(f"Evaluated exactly, the import disagrees with {judgement.judge}.")
        self._save_progress()
        self._repeat_whole()
        # A smaller program could outgrow its types for a reason of its own.
        is_reducible = self._oracle.can_judge_parts and not self._findings.record.precision
        self._seconds_to_search = spent = time.monotonic() - self._started
        seconds = _REDUCING_SHARE * self._findings.seconds_left
        if is_brief:
            seconds = min(seconds, max(_BRIEF_SECONDS, _BRIEF_FACTOR * spent) - spent)
        starts = self._starts(locator.oracle, call, part)
        in_time = not is_reducible or self._reduce(starts, reduces, seconds)
        self._confirm_hang()
        self._name_passes()
        locator.show_change(self._best[1])
        locator.name_origin(self._best[1])
        self._save_progress()
        self._show_without_worker()
        self._blame()
        self._vary_whole()
        locator.follow_on_the_device()
        return None if in_time else "out-of-time"

    @property
    def _has_culprit(self) -> bool:
        return self._findings.record.culprit is not None

    def _repeat_whole(self) -> None:
        if self._oracle.symptom.kind != "compile":
            started, found = time.monotonic(), self._findings.record.classification
            found = classify.repeatability(self._on_whole, self._case.candidate, found)
            self._seconds_a_run = (time.monotonic() - started) / RUNS
            self._findings.update(classification=found)

    def _vary_whole(self) -> None:
        oracle, case, findings = self._oracle, self._case, self._findings
        if oracle.symptom.kind == "compile":
            return
        findings.say("trying other drivers and inputs")
        drivers = outcomes_by_driver(self._state, self._on_whole, case)
        found = structs.replace(findings.record.classification, drivers=drivers)
        findings.update(classification=found)
        if oracle.can_judge_parts:
            findings.update(classification=classify.input_dependence(oracle, case.candidate, found))

    def _isolate_call(self) -> Trial:
        """Narrow several calls down to the first wrong one, or as few as fail."""
        oracle = self._oracle
        if (
            self._case.candidate.steps
            and oracle.symptom.kind != "compile"
            and oracle.can_judge_parts
        ):
            self._findings.say("looking for the first wrong call")
            if wrong := first_wrong_call(oracle, self._case):
                self._findings.update(call=wrong.record)
                self._offer(oracle, wrong.trial)
                return wrong.trial
        return self._case

    def _starts(self, oracle: Oracle, call: Trial, part: Start | None) -> Iterator[Start]:
        """Yield the failing programs that can be reduced, the most promising first."""
        if part:
            yield part
        candidate, note = call.candidate, self._findings.note
        self._findings.say("looking for the smallest failing slice of the program")
        if oracle.symptom.kind == "compile":  # any function may hold the fault, called or not
            for name in oracle.failing.functions_of(candidate.source, candidate.function):
                other = replace(call, candidate=replace(candidate, function=name))
                yield from failing_forms(oracle, other, self._source_lines, note)
        elif not candidate.steps:
            yield from failing_forms(oracle, call, self._source_lines, note)

    def _reduce(self, starts: Iterator[Start], reduces: bool, seconds: float) -> bool:
        """Reduce forms until one is no longer than the source. Returns False if time ran out."""
        how, in_time = "fails in the same way", True
        with cancel.move_on_after(seconds) as scope:
            for oracle, start in starts:
                how = "that fails is as short as its source"
                self._offer(oracle, start)
                in_time = reduces and self._reduce_from(oracle, start, scope.deadline)
                if self._best[1].candidate.program:
                    return in_time
            self._findings.note(
                f"No rewritten form of the program {how}, so the reproducer is all of it."
            )
            return in_time
        return False

    def _reduce_from(self, oracle: Oracle, start: Trial, deadline: float) -> bool:
        def improved(trial: Trial) -> None:
            self._offer(oracle, trial)
            if self._best[1] is trial:
                scope.deadline = deadline

        findings, reducer = self._findings, Reducer(self._hurried(oracle), start, improved)
        # A form that is still too long halfway leaves time for the next.
        seconds = math.inf if self._best[1] is start else (deadline - time.monotonic()) / 2
        try:
            with cancel.move_on_after(seconds) as scope:
                reducer.reduce()
                return True
        finally:
            cures = reducer.cures.values() if self._best[1] is reducer.best else ()
            findings.update(trials=findings.record.trials + reducer.trials, disappears=tuple(cures))
        return False

    def _hurried(self, oracle: Oracle) -> Oracle:
        """Limit each trial by what the whole case took, since another program may hang a tool."""
        whole = max(self._seconds_to_search, self._state.metrics.get("compile_seconds", 0))
        by_size = _SECONDS_A_LINE * self._source_lines  # as a cached refusal takes no time
        compiling = max(_LEAST_COMPILE_SECONDS, 2 * whole, by_size)
        running = max(_LEAST_RUN_SECONDS, 10 * self._seconds_a_run)
        return oracle.hurried("compile", compiling).hurried("run", running)

    def _offer(self, oracle: Oracle, trial: Trial) -> None:
        """Make a trial the reproducer, unless it is longer than the case's own source."""
        if program := trial.candidate.program:
            count = counted(len(program.ops), "operation")
            self._findings.progress(f"reducing: it still fails with {count}")
            if program.text.count("\n") > self._source_lines:
                return
        self._best = oracle, trial
        if time.monotonic() - self._saved_at > _SAVE_EVERY_SECONDS:
            self._save_progress()

    def _confirm_hang(self) -> None:
        """Retry the reproducer with the full time limit, since it may only have been slow."""
        (oracle, best), waited = self._best, self._initial.waited
        if waited and best is not self._case:
            self._findings.say(f"giving the reproducer {waited:g} s too")
            patient = oracle.against(oracle.failing.within(oracle.symptom.kind, waited))
            if (trial := patient.attempt(best.candidate)).fails:
                self._best = oracle, trial
            else:
                self._best = self._oracle, self._case
                self._findings.update(disappears=())
                self._findings.note("A smaller program was only slow, so it was not kept.")

    def _name_passes(self) -> None:
        oracle, best = self._best
        if oracle.symptom.kind != "compile" or not best.error:
            return
        passes = oracle.failing.passes(best.candidate.source)
        if best.error.cause in ("refused", "setup"):
            failing = passes.refusing_pass()
        elif best.error.cause == "crash":
            failing = passes.watch().unfinished
        else:
            seen = passes.watch()
            stopped_in = seen.unfinished and seen.unfinished.label
            self._findings.update(stopped_in_pass=stopped_in, slowest_passes=seen.slowest)
            return
        self._findings.update(failing_pass=failing and failing.label)
        if phase := passes.failing_phase():
            self._findings.update(culprit=Culprit(phase, failing.name if failing else None))

    def _blame(self) -> None:
        findings, candidate = self._findings, self._best[1].candidate
        oracle = self._hurried(self._best[0])
        found = findings.record.classification
        if oracle.failing.spec:
            findings.say("trying it without the spec, and with parts of it")
            whole = (self._oracle, self._case.candidate)
            found = classify.spec_blame(oracle, candidate, whole, found)
            findings.update(classification=found)
        findings.say("trying it with fewer flags")
        found = classify.flag_blame(oracle, candidate, found)
        findings.update(classification=found)
        if oracle.failing.plan.config.options.toolchain:
            try:
                findings.update(classification=classify.release_blame(oracle, candidate, found))
            except InfrastructureError as error:
                findings.note(f"The installed release could not be tried: {error}")

    def _show_without_worker(self) -> None:
        """Check that iree-run-module shows it too, as it lacks the worker's fill of new memory."""
        oracle, best = self._best
        if not (best.difference and self._findings.record.classification.same_every_run):
            return
        plain = replace(oracle.failing, way="plain")
        for side in (plain, plain.with_run_flags([*plain.plan.case.run_flags, _POISONED])):
            trial = oracle.against(side).attempt(best.candidate)
            if trial.difference:
                if side is not plain:
                    self._findings.note("It shows only where new memory does not hold zeros.")
                self._best = oracle.against(side), trial
                return
        self._findings.note(
            "iree-run-module did not show it. It was seen with new device memory filled with 0xFF."
        )

    def _save_progress(self) -> None:
        self.save("unfinished")
        cancel.check()

    def save(self, stopped: str | None) -> Triage:
        """Write all that is known."""
        oracle, best = self._best
        status: Status = "reduced" if best.candidate.program else "whole-program"
        is_shown = oracle.trusted or oracle.can_judge_parts or self._has_culprit
        self._findings.update(
            status=status if is_shown else "no-trusted-side",
            stopped=stopped,
            seconds=round(time.monotonic() - self._started, 1),
        )
        with cancel.deferred():
            saved = self._folder.save(self._findings.record, self._best, self._initial.own_values)
        self._saved_at = time.monotonic()
        return saved


def _lines_of(side: Builder) -> float:
    """Count the lines of the case's source. Bytecode counts as the text that it stands for."""
    if not is_bytecode(side.whole):
        with side.whole.path.open("rb") as text:
            return sum(1 for _ in text)
    try:
        return side.optimised(side.whole).count("\n")
    except ToolError:
        return math.inf
