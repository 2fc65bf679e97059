"""Tries a program on both sides, and says whether it shows the failure under study."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from ci_tools.debug.triage.builder import Builder, Candidate, Input
from ci_tools.debug.triage.culprit import CulpritSearch
from ci_tools.debug.triage.record import Culprit
from ci_tools.debug.triage.symptom import Difference, RightOutputs, Symptom
from ci_tools.debug.triage.trusted import Trusted
from ci_tools.mlir.program import FUNCTION, Program
from ci_tools.model.tensors.tensor import Tensor
from ci_tools.toolchain.failure import ToolError


@dataclass(frozen=True)
class Trial:
    """`fails` is None where nothing was learnt: the program is invalid, or fails differently."""

    candidate: Candidate
    fails: bool | None
    actual: Sequence[Tensor] = field(default=(), repr=False)
    right: RightOutputs = field(default=RightOutputs(), repr=False)
    difference: Difference | None = None
    error: ToolError | None = None


def about_one_output(
    whole: Candidate, actual: Sequence[Tensor], right: RightOutputs, output: int
) -> Trial:
    """Return a failing trial that is judged by this output alone.

    It reads no other tensor back, so that iree-run-module can make the call where possible.
    """
    count = len(actual) - len(whole.read)
    read: tuple[str, ...] = ()
    kept = list(range(count))
    if output >= count:
        read, kept, output = (whole.read[output - count],), [*kept, output], count
    if len(actual) == len(right.tensors):
        actual, right = [actual[at] for at in kept], right.selected(kept)
    found = right.difference(actual, only=output)
    return Trial(replace(whole, read=read, focus=output), True, actual, right, found)


@dataclass(frozen=True)
class Oracle:
    failing: Builder
    trusted: Trusted | None  # a tool's own failure can be studied without one
    symptom: Symptom
    # Values that hold for the whole case alone, such as its own where nothing else shows it wrong.
    own_values: RightOutputs | None = field(default=None, repr=False)
    reads_arguments: bool = False  # whether a program is judged by what it leaves in them too
    culprit: Culprit | None = None  # of wrong values, which a smaller program must share
    most_written: int | None = None  # how many of its arguments it may overwrite
    suspects: frozenset[str] = frozenset()  # the places in the source where it first goes wrong

    @property
    def can_judge_parts(self) -> bool:
        return self.own_values is None

    def against(self, failing: Builder) -> "Oracle":
        """Return the oracle that asks whether another side fails too, for whatever culprit."""
        same_build = (
            failing.plan.config.options.toolchain == self.failing.plan.config.options.toolchain
        )
        symptom = self.symptom if same_build else replace(self.symptom, site=())
        return replace(self, failing=failing, symptom=symptom, culprit=None, most_written=None)

    def hurried(self, stage: str, seconds: float) -> "Oracle":
        """Shorten the limit of `compile` or of `run`, unless a hang is the failure under study."""
        if self.symptom.is_hang:
            return self
        side = self.failing
        return replace(self, failing=side.within(stage, min(seconds, side.seconds_to(stage))))

    def candidate(self, program: Program, inputs: Sequence[Input]) -> Candidate:
        candidate = Candidate(self.failing.source(program.text), FUNCTION, tuple(inputs), program)
        return candidate.reading_all() if self.reads_arguments else candidate

    def outputs(self, candidate: Candidate) -> Sequence[Tensor]:
        """Return a program's outputs, as the trusted side gives them if there is one."""
        return (
            self.trusted.right(candidate).tensors
            if self.trusted
            else self.failing.outputs(candidate)
        )

    def inputs_for(self, part: Program, within: Program, known: Mapping[str, Input]) -> list[Input]:
        """Return the arguments of a part of a program, computing those that are not known."""
        known = dict(known)
        if missing := [name for name in part.arguments if name not in known]:
            start = within.without_overwrites().sliced(missing)
            given = tuple(known[name] for name in start.arguments)
            computing = Candidate(self.failing.source(start.text), FUNCTION, given, start)
            known.update(zip(missing, self.outputs(computing), strict=True))
        return [known[name] for name in part.arguments]

    def attempt(self, candidate: Candidate) -> Trial:
        trial = self._on_failing_side(candidate)
        if trial.fails is None or not (trial.fails or self.symptom.is_numeric):
            return trial
        right = self.own_values or RightOutputs()
        try:
            if self.trusted and self.symptom.kind == "compile":
                self.trusted.side.compile(candidate.source)
            elif candidate.program and self.symptom.kind == "compile":
                # A program that was cut wrongly is refused too, and maybe in the same words.
                self.failing.optimised(candidate.source)
            elif self.trusted and not self.own_values:
                right = self.trusted.right(candidate)
        except ToolError as error:
            return Trial(candidate, None, error=error)
        if not self.symptom.is_numeric:
            return replace(trial, right=right)
        found = right.difference(trial.actual, only=candidate.focus)
        trial = Trial(candidate, bool(found), trial.actual, right, found)
        return (
            trial if not found or self._is_same_fault(trial, found) else replace(trial, fails=None)
        )

    def _is_same_fault(self, trial: Trial, found: Difference) -> bool:
        # Overwriting an argument is a fault of its own, which any cut before an update can cause.
        limit = self.most_written
        if limit is not None and len(self.failing.written_by(trial.candidate) or ()) > limit:
            return False
        if self.culprit:  # memory that was never written may hold NaN or any number
            return CulpritSearch(self.failing, trial.candidate, trial.right).confirms(self.culprit)
        return found.kind == self.symptom.kind

    def _on_failing_side(self, candidate: Candidate) -> Trial:
        compiled = None
        try:
            compiled = self.failing.compile(candidate.source)
            if self.symptom.kind == "compile":
                return Trial(candidate, False)
            actual = self.failing.call(compiled, candidate)
        except ToolError as error:
            same = self.symptom.is_shown_by(
                Symptom.of_error("run" if compiled else "compile", error)
            )
            return Trial(candidate, same or None, error=error)
        return Trial(candidate, False, actual)


@dataclass(frozen=True)
class InitialFailure:
    """The whole case, failing."""

    oracle: Oracle
    trial: Trial
    why_trusted: str = ""
    own_values: Trial | None = None  # the case against the values that its suite gives, if it does
    waited: float | None = None  # for a hang: how many seconds it was given in the end
