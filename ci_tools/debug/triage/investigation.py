"""Investigates a failure: classifies, locates, reduces and blames it, and writes it all down."""

import math
import time
from collections.abc import Iterator
from dataclasses import replace

from msgspec import structs

from ci_tools.debug.triage import classify, tool_failure
from ci_tools.debug.triage.builder import Builder
from ci_tools.debug.triage.calls import first_wrong_call
from ci_tools.debug.triage.folder import Folder
from ci_tools.debug.triage.forms import failing_forms
from ci_tools.debug.triage.intake import Opening
from ci_tools.debug.triage.locate import Locator
from ci_tools.debug.triage.oracle import Oracle, Trial
from ci_tools.debug.triage.record import Findings, SideRecord, Status, Triage
from ci_tools.debug.triage.reduce import OutOfTimeError, Reducer
from ci_tools.debug.triage.wrong_values import outcomes_by_driver
from ci_tools.run.build import is_bytecode
from ci_tools.run.state import CaseState
from ci_tools.toolchain.failure import ToolError
from ci_tools.util import cancel
from ci_tools.util.errors import CancelledError, InfrastructureError
from ci_tools.util.text import counted

_SAVE_EVERY_SECONDS = 10.0
_LEAST_RUN_SECONDS = 10.0
_POISONED = "--device_allocator=debug"  # makes IREE's tools fill new memory, as the worker does


class Investigation:
    def __init__(
        self, state: CaseState, opening: Opening, findings: Findings, folder: Folder, started: float
    ) -> None:
        self._state, self._opening, self._findings = state, opening, findings
        self._folder, self._started = folder, started
        self._oracle, self._case = opening.oracle, opening.trial
        self._call = self._case  # the case, or as much of its calls as fails
        self._best = self._oracle, self._case  # the reproducer, and what judges it
        self._locator = Locator(self._oracle, self._case, findings, folder)
        self._source_lines = _lines_of(self._oracle.failing)
        self._seconds_a_run = math.inf
        self._saved_at = 0.0
        trusted = self._oracle.trusted
        findings.update(
            kind=self._oracle.symptom.kind,
            failing=structs.replace(findings.record.failing, flags=self._oracle.failing.job.flags),
            trusted=_described(trusted, opening.why_trusted) if trusted else None,
            unfinished_after=opening.waited,
        )
        findings.say(f"trusted: {opening.why_trusted or 'none; it fails on every side tried'}")

    def conduct(self) -> Triage:
        try:
            self._save("unfinished")
            self._classify_whole()
            function = self._isolate_call()
            in_time = self._reduce(self._locator.wrong_dispatch(self._call, function))
            self._confirm_hang()
            self._locator.name_origin(self._best[1])
            self._save("unfinished")
            self._name_passes()
            self._blame()
            self._locator.compare_code()
            self._show_without_worker()
        except CancelledError:
            with cancel.deferred():
                return self._save("interrupted")
        except InfrastructureError as error:  # such as a GPU that the faulty kernel took down
            self._findings.note(f"The triage could not go on: {error}")
            return self._save("unfinished")
        return self._save(None if in_time else "out-of-time")

    def _classify_whole(self) -> None:
        oracle, case, findings = self._oracle, self._case, self._findings
        if oracle.symptom.kind == "compile":
            return
        findings.say("repeating it, and trying other inputs and drivers")
        started = time.monotonic()
        found = classify.repeatability(oracle, case.candidate, findings.record.classification)
        self._seconds_a_run = (time.monotonic() - started) / classify.RUNS
        if oracle.can_judge_parts:
            found = classify.input_dependence(oracle, case.candidate, found)
        drivers = outcomes_by_driver(self._state, oracle, case)
        findings.update(classification=structs.replace(found, drivers=drivers))

    def _isolate_call(self) -> str | None:
        """Narrows several calls down to the first wrong one, and returns its function."""
        oracle, case = self._oracle, self._case.candidate
        if case.steps and oracle.symptom.kind != "compile" and oracle.can_judge_parts:
            self._findings.say("looking for the first wrong call")
            if wrong := first_wrong_call(oracle, self._case):
                self._findings.update(call=wrong.record)
                self._call = wrong.trial
                self._offer(oracle, wrong.trial)
                return wrong.record.function
        return case.function

    def _starts(self, dispatch: tuple[Oracle, Trial] | None) -> Iterator[tuple[Oracle, Trial]]:
        yield from [dispatch] if dispatch else []
        oracle, candidate = self._oracle, self._call.candidate
        self._findings.say("looking for the smallest failing slice of the program")
        if oracle.symptom.kind == "compile":  # any function may hold the fault, called or not
            for name in oracle.failing.functions_of(candidate.source, candidate.function):
                call = replace(self._call, candidate=replace(candidate, function=name))
                yield from failing_forms(oracle, call, self._source_lines, self._findings.note)
        elif not candidate.steps:
            yield from failing_forms(oracle, self._call, self._source_lines, self._findings.note)

    def _reduce(self, dispatch: tuple[Oracle, Trial] | None) -> bool:
        """Reduces forms until one is no longer than the source. False if the budget ran out."""
        if not self._oracle.can_judge_parts:
            return True
        findings, in_time, deadline = self._findings, True, None
        for oracle, start in self._starts(dispatch):
            deadline = deadline or time.monotonic() + findings.budget_seconds
            in_time = self._reduce_from(oracle, start, deadline)
            if self._best[1].candidate.program:
                return in_time
        how = "that fails is as short as its source" if deadline else "fails"
        findings.note(f"No rewritten form of the program {how}, so the reproducer is all of it.")
        return in_time

    def _reduce_from(self, oracle: Oracle, start: Trial, deadline: float) -> bool:
        findings, halfway = self._findings, (time.monotonic() + deadline) / 2

        def is_late() -> bool:
            """A form that is still too long leaves time for the next."""
            return time.monotonic() > (deadline if self._best[1] is reducer.best else halfway)

        self._offer(oracle, start)
        run_seconds = max(_LEAST_RUN_SECONDS, 10 * self._seconds_a_run)
        hurried = oracle.hurried(findings.budget_seconds, min(findings.budget_seconds, run_seconds))
        reducer = Reducer(hurried, start, is_late, lambda trial: self._offer(oracle, trial))
        try:
            reducer.reduce()
        except OutOfTimeError:
            return False
        finally:
            cures = reducer.cures.values() if self._best[1] is reducer.best else ()
            findings.update(trials=findings.record.trials + reducer.trials, disappears=tuple(cures))
        return True

    def _offer(self, oracle: Oracle, trial: Trial) -> None:
        """It becomes the reproducer, unless it is longer than the case's own source."""
        if program := trial.candidate.program:
            count = counted(len(program.ops), "operation")
            self._findings.progress(f"reducing: it still fails with {count}")
            if program.text.count("\n") > self._source_lines:
                return
        self._best = oracle, trial
        if time.monotonic() - self._saved_at > _SAVE_EVERY_SECONDS:
            self._save("unfinished")

    def _confirm_hang(self) -> None:
        """Retries the reproducer with the full time limit, since it may only have been slow."""
        (oracle, best), waited = self._best, self._opening.waited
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
        side, source = oracle.failing, best.candidate.source
        if best.error.cause in ("refused", "setup"):
            self._findings.update(failing_pass=tool_failure.refusing_pass(side, source))
        elif best.error.cause == "crash":
            self._findings.update(failing_pass=tool_failure.watch_passes(side, source).unfinished)
        else:
            seen = tool_failure.watch_passes(side, source)
            self._findings.update(stopped_in_pass=seen.unfinished, slowest_passes=seen.slowest)

    def _blame(self) -> None:
        findings, oracle, candidate = self._findings, self._best[0], self._best[1].candidate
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
        """Checks that iree-run-module shows it too, as it lacks the worker's fill of new memory."""
        oracle, best = self._best
        if not (best.difference and self._findings.record.classification.same_every_run):
            return
        plain = replace(oracle.failing, way="plain")
        for side in (plain, plain.with_run_flags([*plain.plan.case.run_flags, _POISONED])):
            trial = oracle.against(side).attempt(best.candidate)
            if trial.difference and trial.difference.size > oracle.threshold:
                if side is not plain:
                    self._findings.note("It shows only where new memory does not hold zeros.")
                self._best = oracle.against(side), trial
                return
        self._findings.note(
            "iree-run-module did not show it. It was seen with new device memory filled with 0xFF."
        )

    def _save(self, stopped: str | None) -> Triage:
        oracle, best = self._best
        status: Status = "reduced" if best.candidate.program else "whole-program"
        self._findings.update(
            status=status if oracle.can_judge_parts else "no-trusted-side",
            stopped=stopped,
            seconds=round(time.monotonic() - self._started, 1),
        )
        with cancel.deferred():
            saved = self._folder.save(self._findings.record, self._best, self._opening.own_values)
        self._saved_at = time.monotonic()
        if stopped == "unfinished":
            cancel.check()
        return saved


def _lines_of(side: Builder) -> float:
    """Of the case's source. Bytecode counts as the text that it stands for."""
    if not is_bytecode(side.whole):
        with side.whole.path.open("rb") as text:
            return sum(1 for _ in text)
    try:
        return side.optimised(side.whole).count("\n")
    except ToolError:
        return math.inf


def _described(side: Builder, why: str) -> SideRecord:
    return SideRecord(
        side.plan.target.sku,
        side.toolchain.record(),
        side.job.flags,
        why=why,
        simulated=side.plan.is_simulated,
    )
