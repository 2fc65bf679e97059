"""Tries a program on both sides, and says whether it shows the failure under study."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from ci_tools.debug.triage.builder import Builder, Candidate, Input
from ci_tools.debug.triage.symptom import Difference, Symptom, difference
from ci_tools.mlir.program import FUNCTION, Program
from ci_tools.model.tensors.tensor import Tensor
from ci_tools.toolchain.failure import ToolError


@dataclass(frozen=True)
class Trial:
    """`fails` is None where nothing was learnt: the program is invalid, or fails differently."""

    candidate: Candidate
    fails: bool | None
    actual: Sequence[Tensor] = field(default=(), repr=False)
    trusted: Sequence[Tensor] = field(default=(), repr=False)
    difference: Difference | None = None
    error: ToolError | None = None


def about_one_output(
    whole: Candidate, actual: Sequence[Tensor], right: Sequence[Tensor], output: int
) -> Trial:
    """A failing trial that is judged by this output alone.

    It reads no other tensor back, so that iree-run-module can make the call where possible.
    """
    count = len(actual) - len(whole.read)
    read: tuple[str, ...] = ()
    kept = list(range(count))
    if output >= count:
        read, kept, output = (whole.read[output - count],), [*kept, output], count
    if len(actual) == len(right):
        actual, right = [actual[at] for at in kept], [right[at] for at in kept]
    found = difference(actual, right, only=output)
    return Trial(replace(whole, read=read, focus=output), True, actual, right, found)


@dataclass(frozen=True)
class Oracle:
    failing: Builder
    trusted: Builder | None  # a tool's own failure can be studied without one
    symptom: Symptom
    threshold: float = 0.0
    # With no trusted side, the case's own values. They hold for the whole case alone.
    expected: Sequence[Tensor] = field(default=(), repr=False)
    reads_arguments: bool = False  # whether a program is judged by what it leaves in them too

    @property
    def can_judge_parts(self) -> bool:
        return bool(self.trusted) or not self.symptom.is_numeric

    def against(self, failing: Builder) -> "Oracle":
        same_build = (
            failing.plan.config.options.toolchain == self.failing.plan.config.options.toolchain
        )
        symptom = self.symptom if same_build else replace(self.symptom, site=())
        return replace(self, failing=failing, symptom=symptom)

    def hurried(self, compile_seconds: float, run_seconds: float) -> "Oracle":
        """With shorter time limits, so that a candidate that hangs costs little.

        Unchanged where a hang is the failure under study.
        """
        if self.symptom.is_hang:
            return self

        def limited(side: Builder) -> Builder:
            return replace(side, compile_seconds=compile_seconds, run_seconds=run_seconds)

        trusted = limited(self.trusted) if self.trusted else None
        return replace(self, failing=limited(self.failing), trusted=trusted)

    def candidate(self, program: Program, inputs: Sequence[Input]) -> Candidate:
        candidate = Candidate(self.failing.source(program.text), FUNCTION, tuple(inputs), program)
        return candidate.reading_all() if self.reads_arguments else candidate

    def attempt(self, candidate: Candidate) -> Trial:
        trial = self._on_failing_side(candidate)
        if trial.fails is None or not (trial.fails or self.symptom.is_numeric):
            return trial
        trusted = self.expected
        try:
            if self.trusted and self.symptom.kind == "compile":
                self.trusted.compile(candidate.source)
            elif self.trusted:
                trusted = self.trusted.outputs(candidate)
        except ToolError as error:
            return Trial(candidate, None, error=error)
        if not self.symptom.is_numeric:
            return replace(trial, trusted=trusted)
        text = candidate.program.text if candidate.program else ""
        found = difference(trial.actual, trusted, text, only=candidate.focus)
        wrong = found.size > self.threshold
        fails = None if wrong and found.kind != self.symptom.kind else wrong
        return Trial(candidate, fails, trial.actual, trusted, found)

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
