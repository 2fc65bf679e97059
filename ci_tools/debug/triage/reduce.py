"""Makes a failing program smaller for as long as it keeps failing in the same way.

It drops operations, loop bodies and carried values, passes weights as inputs, fixes dynamic shapes
and shrinks sizes. Equal sizes shrink together.
"""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from itertools import chain

import numpy as np

from ci_tools.debug.triage.builder import INLINE, Candidate, Input, input_name
from ci_tools.debug.triage.oracle import Oracle, Trial
from ci_tools.mlir import simplify
from ci_tools.mlir.parse import Module, Operation
from ci_tools.mlir.program import FUNCTION, Program, is_weight
from ci_tools.mlir.simplify import (
    in_one_line,
    is_dynamic,
    is_indexed,
    name_of_size,
    size_changes,
    sizes_in,
)
from ci_tools.mlir.syntax import UnreadableError
from ci_tools.mlir.types import sizes_of
from ci_tools.model.tensors.dtypes import is_integer
from ci_tools.model.tensors.tensor import Tensor
from ci_tools.toolchain.cache.artifacts import Artifact
from ci_tools.toolchain.failure import ToolError
from ci_tools.util import cancel

_SHORT_LINES = 30  # linalg is wordy, and would hardly get shorter than such a source


class Reducer:
    def __init__(
        self,
        oracle: Oracle,
        start: Trial,
        improved: Callable[[Trial], None],
    ) -> None:
        self.oracle = oracle
        self.best = start
        self.trials = 0
        self.cures: dict[str, str] = {}  # the changes to `best` that make the failure go away
        self._improved = improved
        self._adopted = {self.program.text}  # never twice, or two changes could undo each other
        self._rejected: dict[str, bool | None] = {}
        self._needs_values = oracle.symptom.kind != "compile"

    @property
    def program(self) -> Program:
        assert self.best.candidate.program
        return self.best.candidate.program

    def reduce(self) -> None:
        """Reduce until no change helps. If it is cancelled, `best` is still good."""
        self._keep_one_result()
        lines = [statement.text.count("\n") + 1 for statement in self.program.statements]
        if 2 * max(lines, default=0) > sum(lines):  # one loop, which every trial would compile
            self._drop_carried_values()
        self._trim()
        before = None
        while self.best is not before:
            before = self.best
            self._keep_one_result()
            self._pass_weights_in()
            self._fix_shapes()
            self._drop_steps()
            self._drop_carried_values()
            self._shrink()
            self._simplify_bodies()
            self._shorten_generics()
        self._try_constant_inputs()

    def _trim(self) -> None:
        """Cut ever shorter runs of steps off either end; the far end first, for the first fault.

        A cut through a fusion can hide the failure on both sides of it, so no half is presumed bad.
        """
        count = len(self.program.ops) // 2
        while count:
            program, steps = self.program, self.program.ops
            if self._accept(program.without_last(steps[-count:])) or self._accept(
                program.sliced(program.results, steps[:count])
            ):
                self._keep_one_result()
                count = min(count, len(self.program.ops) // 2)
            else:
                count //= 2

    def _keep_one_result(self) -> None:
        program, found = self.program, self.best.difference
        if len(program.results) > 1:
            wrong = program.returned[found.output : found.output + 1] if found else ()
            for name in wrong or program.results[:8]:
                if self._accept(program.sliced([name])):
                    return

    def _pass_weights_in(self) -> None:
        program = self.program
        weights = [
            statement
            for statement in program.statements
            if is_weight(statement) and program.can_pass(statement)
        ]
        together = "with the weights passed as inputs"
        if weights and not self._accept(program.sliced(program.results, weights), together):
            for weight in weights:
                self._accept(self.program.sliced(self.program.results, [weight]))

    def _fix_shapes(self) -> None:
        """Give dynamic arguments the sizes of their inputs, and lets those spread."""
        shapes = {
            name: value.array.shape
            for name, value in self._values().items()
            if isinstance(value, Tensor) and is_dynamic(self.program.types[name])
        }
        if not shapes:
            return
        cast = self.program.with_shapes(shapes)
        side = self.oracle.failing
        try:
            static = side.read(side.source(cast.text), FUNCTION, "--canonicalize", "--cse")
        except (ToolError, UnreadableError):
            return
        places = frozenset().union(*(step.places for step in self.program.ops))
        static = replace(
            static, statements=tuple(step.placed(places) for step in static.statements)
        )
        given = dict(zip(static.arguments, self.best.candidate.inputs, strict=True))
        self._accept(static.sliced(static.results), "with static shapes", given)

    def _drop_steps(self) -> None:
        for results in [step.results for step in reversed(self.program.ops)]:
            step = self._step(results[0])
            if step and len(self.program.ops) > 1:
                label = f"without the {step.name}"
                for candidate in simplify.without(self.program, step):
                    if self._accept(candidate, label):
                        break

    def _drop_carried_values(self) -> None:
        """Stop loops from carrying values. The one that removes the most code is tried first."""
        for results in [
            statement.results for statement in self.program.statements if len(statement.results) > 1
        ]:
            while loop := self._step(results[0]):
                indices = range(len(loop.results))
                fewer = (simplify.without_carried(self.program, loop, index) for index in indices)
                by_length = sorted(filter(None, fewer), key=lambda program: len(program.text))
                if not any(map(self._accept, by_length)):
                    break

    def _simplify_bodies(self) -> None:
        """Replace operations inside regions by values that they are computed from."""
        is_numeric = self.oracle.symptom.is_numeric
        for results in [
            statement.results for statement in self.program.statements if "\n" in statement.text
        ]:
            tried: set[tuple[str, ...]] = set()
            while results and (step := self._step(results[0])):
                allowed = simplify.may_change(step) if self._needs_values else lambda _: True
                for bypass in simplify.bypasses(
                    self.program, step, allowed, same_values=is_numeric
                ):
                    if bypass.identity not in tried:
                        tried.add(bypass.identity)
                        simpler = self.program.rewritten(step, bypass.text)
                        if self._accept(simpler, f"without the {bypass.operation}"):
                            break
                else:
                    break

    def _step(self, result: str) -> Operation | None:
        """Return the statement that gives this result, if it is still there."""
        return next(
            (statement for statement in self.program.statements if result in statement.results),
            None,
        )

    def _shorten_generics(self) -> None:
        """Write elementwise generics in one line each, unless the program is a single one."""
        shorter = self.program
        for step in self.program.ops:
            if text := in_one_line(step.text):
                shorter = shorter.rewritten(step, text)
        if shorter is not self.program and len(shorter.ops) > 1:
            self._accept(shorter)

    def _shrink(self) -> None:
        if self._needs_values and is_indexed(self.program.text):
            return
        for size in sizes_in(self.program):
            for sizes in size_changes(size, sizes_in(self.program)):
                try:
                    program = self.program.resized(sizes)
                except UnreadableError:
                    continue
                values = {
                    name: _cropped(value, program.types[name])
                    for name, value in self._values().items()
                }
                label = f"with {name_of_size(self.program, size)} cut from {size} to {sizes[size]}"
                if self._accept(program, label, values, subject=f"size {size}"):
                    break

    def _try_constant_inputs(self) -> None:
        indexed = is_indexed(self.program.text)
        for index, (name, value) in enumerate(self._values().items()):
            if isinstance(value, Tensor) and not (indexed and is_integer(value.dtype)):
                ones = Tensor(np.ones_like(value.array), value.dtype)
                values = self._values() | {name: ones}
                self._accept(self.program, f"with input {index} all ones", values)

    def _values(self) -> dict[str, Input]:
        return dict(zip(self.program.arguments, self.best.candidate.inputs, strict=False))

    def _accept(
        self,
        program: Program,
        label: str = "",
        values: Mapping[str, Input] | None = None,
        subject: str = "",
    ) -> bool:
        """Adopts the program if it still fails. If it passes, `label` says what cured it.

        Of the cures with one `subject`, only the last is kept.
        """
        cancel.check()
        if not program.ops or (program.text in self._adopted and program is not self.program):
            return False
        fails = self._rejected.get(program.text)
        if program.text not in self._rejected or program is self.program:
            try:
                known = values or self._values()
                inputs = (
                    self.oracle.inputs_for(program, self.program, known)
                    if self._needs_values
                    else []
                )
            except ToolError:
                return False
            self.trials += 1
            trial = self.oracle.attempt(self.oracle.candidate(program, inputs))
            if trial.fails:
                if program is not self.program:  # they were shown of another program
                    self.cures.clear()
                self.best = trial
                self._adopted.add(program.text)
                self._improved(trial)
                return True
            fails = self._rejected[program.text] = trial.fails
        if fails is False and label:
            self.cures[subject or label] = label
        return False


def _cropped(value: Input, kind: str) -> Input:
    if isinstance(value, str):
        return value
    return Tensor(value.array[(*(slice(size) for size in sizes_of(kind)), ...)], value.dtype)


def failing_forms(
    oracle: Oracle, call: Trial, source_lines: float, note: Callable[[str], None]
) -> Iterator[tuple[Oracle, Trial]]:
    whole = call.candidate
    if whole.program:
        yield oracle, call
        return
    # A write that is lost, or that nobody asked for, shows only in the argument itself.
    oracles = [oracle, replace(oracle, reads_arguments=True)] if whole.read else [oracle]
    seen = set()
    for form in _forms(oracle, whole, source_lines <= _SHORT_LINES, note):
        program = form.keeping_writes()
        given = dict(zip(form.arguments, whole.inputs, strict=False))
        inputs = [given[name] for name in program.arguments if name in given]
        if program.text in seen or not program.results:
            continue
        seen.add(program.text)
        for part in program.parts_around(oracle.suspects):  # which spares a search of a large model
            with suppress(ToolError):
                candidate = oracle.candidate(part, oracle.inputs_for(part, program, given))
                if (trial := oracle.attempt(candidate)).fails:
                    yield oracle, trial
                    break
        focus = _same_output(whole, form, program)
        for judge in oracles[-1:] if focus is None else oracles:
            candidate = replace(judge.candidate(program, inputs), focus=focus)
            if judge.reads_arguments:
                candidate = candidate.reading_all()
            if (trial := judge.attempt(candidate)).fails:
                yield judge, trial
                break


def _same_output(whole: Candidate, form: Program, program: Program) -> int | None:
    """Say which result of `program` is the output of `whole` that counts."""
    written = {input_name(form.arguments.index(to)): value for to, value in form.writes.items()}
    outputs = [*form.results, *map(written.get, whole.read)]
    name = outputs[whole.focus] if whole.focus is not None and whole.focus < len(outputs) else None
    return program.returned.index(name) if name in program.returned else None


def _forms(
    oracle: Oracle, whole: Candidate, is_short: bool, note: Callable[[str], None]
) -> Iterator[Program]:
    """Yield the likeliest to get short first. An import's fault needs the source's own form."""
    side = oracle.failing

    def read(source: Artifact) -> Iterator[Program]:
        try:
            yield side.read(source, whole.function, INLINE)
        except UnreadableError as error:
            note(f"The program cannot be cut: {error}.")
        except ToolError:
            return

    def straightened(linalg: Artifact) -> Iterator[Program]:
        with suppress(ToolError, UnreadableError):
            blocks = side.optimised(linalg, simplify.TO_BLOCKS, "--mlir-print-debuginfo")
            for text in simplify.straight_modules(Module.parse(blocks), whole.function):
                yield side.read(side.source(text), whole.function)

    own = read(whole.source)
    try:
        text = side.compile_to("input", whole.source)
    except ToolError:
        yield from own
        return
    linalg = side.source(text)
    if not simplify.has_control_flow(text):
        yield from chain(own, read(linalg)) if is_short else chain(read(linalg), own)
    elif oracle.symptom.is_numeric:
        yield from chain(straightened(linalg), own, read(linalg))
    else:  # a tool that fails on a program with a loop mostly needs the loop
        yield from chain(own, straightened(linalg), read(linalg))
