"""Finds the phase and the pass of the compile in which a program's meaning changed.

The evaluator follows the program as far as `flow`. Past that, a dispatch that is wrong by itself
shows code generation to be at fault, and dispatches that are each right show the stream phase.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from ci_tools.debug.triage.builder import Builder, Candidate
from ci_tools.debug.triage.record import Culprit
from ci_tools.debug.triage.symptom import RightOutputs
from ci_tools.debug.triage.trusted import NO_VALUE
from ci_tools.judge.checking import check_dispatch
from ci_tools.judge.compare import relative_distance
from ci_tools.judge.divergence import Divergence, dispatch_errors, summary_of
from ci_tools.judge.evaluator import in_own_type
from ci_tools.judge.precision import OWN_TYPES, WIDE, Precision
from ci_tools.judge.sequence import CallSequence
from ci_tools.judge.values import UndefinedBehaviourError
from ci_tools.mlir import probes
from ci_tools.mlir.dispatch_programs import FROM_FLOW, program_alone
from ci_tools.mlir.dispatches import Dispatch, find_dispatches, standalone
from ci_tools.mlir.host import Launch
from ci_tools.mlir.inventory import distinct_dispatches
from ci_tools.mlir.parse import Module, Operation
from ci_tools.mlir.passes import Pass
from ci_tools.mlir.program import FUNCTION
from ci_tools.mlir.syntax import UnreadableError
from ci_tools.run.dispatches.watching import Seen, batches, seen_in
from ci_tools.toolchain.failure import ToolError
from ci_tools.toolchain.pass_log import CODE_GENERATION, IMPORT, PHASES, STREAM


@dataclass(frozen=True)
class GuiltyPass:
    ran: Pass
    before: Module
    after: Module


@dataclass(frozen=True)
class WrongDispatch:
    site: Dispatch
    alone: Candidate  # the dispatch as a program, with the operands that it got
    fails_alone: bool


@dataclass
class CulpritSearch:
    """One program that gives wrong values on a side. `find` fills in the other fields."""

    side: Builder
    candidate: Candidate
    right: RightOutputs
    guilty: GuiltyPass | None = None
    dispatch: WrongDispatch | None = None
    is_imprecise: bool = False  # whether the program's own types explain the wrong values
    notes: list[str] = field(default_factory=list)

    @property
    def evaluation(self) -> CallSequence:
        return self.side.evaluation(self.candidate)

    def find(self) -> Culprit | None:
        """Return the culprit, or None if none was shown."""
        if self._is_wrong_at(IMPORT):
            return Culprit(IMPORT)
        at_flow = self._is_wrong_at("flow")
        if at_flow is not False and (phase := self._first_wrong_phase()):
            return self._with_pass(phase)
        if at_flow or self.check_precision():
            return None
        try:
            return self._among_dispatches(is_flow_right=at_flow is False)
        except (ToolError, UnreadableError) as error:
            self.notes.append(f"The dispatches could not be watched: {error}")
            return None

    def confirms(self, culprit: Culprit) -> bool:
        """Tell whether `find` would give this culprit, with fewer compiles where it is a pass."""
        return culprit == (self._with_pass(culprit.phase) if culprit.pass_name else self.find())

    def check_precision(self) -> bool:
        """Tell whether the program goes wrong merely by being rounded to its own types."""
        self.is_imprecise = bool(self._is_wrong_at(IMPORT, OWN_TYPES))
        return self.is_imprecise

    def is_wrong(self, module: Module, precision: Precision = WIDE) -> bool | None:
        """Evaluate a form of the program. None if the evaluator cannot."""
        try:
            outputs = self.evaluation.run(module, precision).outputs
        except UndefinedBehaviourError:  # the trusted side had a value, so the compiler has lost it
            return True
        except NO_VALUE as error:
            self.notes[:] = [f"The evaluator cannot follow all of the compile: {error}"]
            return None
        return bool(self.right.difference([*map(in_own_type, outputs)], self.candidate.focus))

    def on_the_device(self, wrong: Dispatch) -> Divergence:
        """Follow the error from each dispatch to the next, as the device computes them."""
        module = self.side.module_at("flow", self.candidate.source)
        sites = find_dispatches(module, self.candidate.sequence[-1].function)
        operations = [Operation(site.name).placed(site.places) for site in sites]
        seen = (
            summary_of(operations[one.dispatch.site.index], result.array)
            for one in self._watch(module, [site for site in sites if site.is_observable])
            for result in one.results
        )
        errors = dispatch_errors(self.evaluation, module, seen)
        return Divergence(errors, operations[wrong.index])

    def _is_wrong_at(self, phase: str, precision: Precision = WIDE) -> bool | None:
        try:
            return self.is_wrong(self.side.module_at(phase, self.candidate.source), precision)
        except (ToolError, UnreadableError):
            return None

    def _first_wrong_phase(self) -> str | None:
        """Walk back from `flow` to a phase that is right. The late phases change the most."""
        wrong = None
        for phase in reversed(PHASES[: PHASES.index("flow") + 1]):
            verdict = self._is_wrong_at(phase)
            if verdict is False:
                return wrong
            wrong = phase if verdict else None
        return None

    def _with_pass(self, phase: str) -> Culprit:
        with (
            suppress(ToolError, UnreadableError),
            self.side.plan.config.cache.scratch() as folder,
        ):
            self.guilty = self._search_passes(phase, folder)
        return Culprit(phase, self.guilty.ran.name if self.guilty else None)

    def _search_passes(self, phase: str, folder: Path) -> GuiltyPass | None:
        """Bisect the passes. One is guilty only if the IR just before it was seen to be right."""
        snapshots = self.side.passes(self.candidate.source).snapshots(phase, folder)
        weights = self.side.module_at(IMPORT, self.candidate.source).resources

        def module_after(index: int) -> Module:
            module = Module.parse(snapshots[index].text())
            return replace(module, resources={**weights, **module.resources})

        undecided, right, wrong = list(range(len(snapshots))), None, None
        while undecided:
            index = undecided.pop(middle := len(undecided) // 2)
            verdict = self.is_wrong(module_after(index))
            if verdict:
                undecided, wrong = undecided[:middle], index
            elif verdict is False:
                undecided, right = undecided[middle:], index
        if right is None or wrong != right + 1:
            return None
        self.notes.clear()
        return GuiltyPass(snapshots[wrong].after, module_after(right), module_after(wrong))

    def _among_dispatches(self, *, is_flow_right: bool) -> Culprit | None:
        module = self.side.module_at("flow", self.candidate.source)
        sites = find_dispatches(module, self.candidate.sequence[-1].function)
        unverified, right = [site.name for site in sites if not site.is_observable], 0
        for seen in self._watch(module, [site for site in sites if site.is_observable]):
            verdict: str = check_dispatch(seen.dispatch, seen.operands, seen.results).verdict
            # A fault between dispatches can spoil what was watched, so it must be wrong alone too.
            if verdict == "wrong" and (verdict := self._verdict_alone(module, seen)) == "wrong":
                return Culprit(CODE_GENERATION)
            right += verdict == "right"
            if verdict == "unverified":
                unverified.append(seen.dispatch.name)
                if self._is_off_by_a_narrow_sum(module, seen):
                    self.is_imprecise = True
                    return None
        self.notes.append(f"Dispatches that are right for their inputs: {right} of {len(sites)}.")
        if unverified:
            names = ", ".join(list(dict.fromkeys(unverified))[:5])
            self.notes.append(f"{len(unverified)} could not be checked, such as {names}.")
        return Culprit(STREAM) if is_flow_right and not unverified else None

    def _is_off_by_a_narrow_sum(self, module: Module, seen: Seen) -> bool:
        check = check_dispatch(seen.dispatch, seen.operands, seen.results, blames_program=True)
        with suppress(*NO_VALUE):
            return check.verdict == "wrong" and bool(self.evaluation.run(module).narrow_sums)
        return False

    def _watch(self, module: Module, sites: Sequence[Dispatch]) -> Iterator[Seen]:
        """Run copies of the program that also return what their dispatches read and wrote."""
        side = self._from_flow
        *earlier, last = self.candidate.sequence
        earlier += [last._replace(repeat=last.repeat - 1)] if last.repeat > 1 else []
        steps = (*earlier, last._replace(function=probes.FUNCTION, repeat=1))
        public = [step.function or "" for step in earlier]
        launches = (Launch(site, {}, 1, True, last.function) for site in sites)
        for batch in batches([distinct_dispatches(module, [launch])[0] for launch in launches]):
            probed = probes.with_probes(module, last.function, [one.site for one in batch], public)
            copy = replace(self.candidate, source=side.source(probed.text), read=())
            copy = replace(copy, function=probes.FUNCTION, steps=copy.steps and steps)
            count = probed.own_results + sum(len(one.site.values) for one in batch)
            yield from seen_in(probed, batch, side.outputs(copy)[-count:])

    def _verdict_alone(self, module: Module, seen: Seen) -> str:
        """Run a dispatch by itself: as linalg, and then as it was formed if its sizes are fixed."""
        site = seen.dispatch.site
        text = standalone(module, site, [*seen.operands, *seen.results], FUNCTION)
        pairs = zip(site.operands, seen.operands, strict=True)
        inputs = tuple(value for operand, value in pairs if not operand.is_scalar)
        alone = Candidate(self.side.source(text), FUNCTION, inputs)

        def verdict_of(side: Builder, candidate: Candidate) -> str:
            with suppress(ToolError):
                return check_dispatch(seen.dispatch, seen.operands, side.outputs(candidate)).verdict
            return "unverified"

        self.dispatch = WrongDispatch(site, alone, fails_alone=False)
        verdict = as_linalg = verdict_of(self.side, alone)
        if verdict != "wrong" and seen.dispatch.is_sized and len(inputs) == len(site.operands):
            formed = self.side.source(program_alone(seen.dispatch))
            verdict = verdict_of(self._from_flow, Candidate(formed, None, inputs))
        wrong = WrongDispatch(site, alone, fails_alone=as_linalg == "wrong")
        self.dispatch = wrong if verdict == "wrong" else None
        return verdict

    @property
    def _from_flow(self) -> Builder:
        return self.side.with_flags([*self.side.job.flags, FROM_FLOW])


class HiddenFaultSearch(CulpritSearch):
    """Finds the pass behind a fault that rounding hides on the device, by evaluating in f64."""

    def find(self) -> Culprit | None:
        phase = self._first_wrong_phase()
        return self._with_pass(phase) if phase else None

    def is_wrong(self, module: Module, precision: Precision = WIDE) -> bool | None:
        """Tell whether a form of the program is over half as far off as the `flow` phase is."""
        try:
            return self._distance(module) > self._at_flow / 2
        except NO_VALUE:
            return None

    @cached_property
    def _at_flow(self) -> float:
        return self._distance(self.side.module_at("flow", self.candidate.source))

    def _distance(self, module: Module) -> float:
        pairs = zip(self.evaluation.run(module).outputs, self.right.tensors, strict=False)
        return max((relative_distance(got.array, right.array) for got, right in pairs), default=0)
