"""Makes a failing program smaller for as long as it keeps failing in the same way."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from ci_tools.debug.triage.builder import Input
from ci_tools.debug.triage.oracle import Oracle, Trial
from ci_tools.mlir import simplify
from ci_tools.mlir import syntax as mlir
from ci_tools.mlir.parse import Operation
from ci_tools.mlir.program import FUNCTION, Program, is_weight
from ci_tools.mlir.simplify import in_one_line
from ci_tools.mlir.syntax import UnreadableError
from ci_tools.mlir.types import float_types_in, sizes_of
from ci_tools.model.tensors.dtypes import is_integer
from ci_tools.model.tensors.tensor import Tensor
from ci_tools.toolchain.failure import ToolError
from ci_tools.util import cancel

_WIDEST_WINDOW = 7

# Other sizes or indices could send these out of bounds, where any result is allowed.
_INDEXED = re.compile(
    r"tensor\.extract |[gG]ather|[sS]catter|embedding|aten\.index|dynamic_\w*slice"
)
_WHILE = re.compile(r"\.while\b|prim\.Loop")


def sizes_in(program: Program) -> list[int]:
    """The largest first."""
    names = [*program.arguments, *(name for it in program.statements for name in it.results)]
    sizes = {size for name in names for size in sizes_of(program.types[name])}
    return sorted((size for size in sizes if size and size > 1), reverse=True)


def size_changes(size: int, present: Sequence[int]) -> Iterator[dict[int, int]]:
    """The boldest first: the size alone, and with the sizes that may follow from it."""
    if size not in present:
        return
    for smaller in sorted({1, 2, size // 16, size // 4, size // 2} - {0, size}):
        alone = {size: smaller}
        # A reshape multiplies, a window or a pad adds, and a stride does both.
        products = {it: it // size * smaller for it in present if it % size == 0}
        windows = {it: it - size + smaller for it in present if 0 <= it - size < _WIDEST_WINDOW}
        strided = {
            it: it - 2 * (size - smaller) for it in present if 0 <= it - 2 * size < _WIDEST_WINDOW
        }
        sums = {it: it - size + smaller for it in present if it - size in present}
        tried = []
        for change in (alone, products, windows, alone | strided, alone | sums):
            if change not in tried:
                tried.append(change)
                yield change


def name_of_size(program: Program, size: int) -> str:
    """M, N or K where the program has one matrix product that settles it."""
    products = [step for step in program.ops if step.name.endswith(("matmul", ".mm", "MatMul"))]
    if len(products) == 1 and "indexing_maps" not in products[0].text:
        left = sizes_of(program.types[products[0].uses[0]])
        result = sizes_of(program.types[products[0].results[0]])
        sizes = zip("MNK", [*result[-2:], *left[-1:]], strict=False)
        if len(result) > 1 and (names := [name for name, it in sizes if it == size]):
            return " and ".join(names)
    return "a dimension"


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
        lines = [it.text.count("\n") + 1 for it in self.program.statements]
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
        """Cuts ever shorter runs of steps off either end; the far end first, for the first fault.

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
        weights = [it for it in program.statements if is_weight(it) and program.can_pass(it)]
        together = "with the weights passed as inputs"
        if weights and not self._accept(program.sliced(program.results, weights), together):
            for weight in weights:
                self._accept(self.program.sliced(self.program.results, [weight]))

    def _fix_shapes(self) -> None:
        """Gives dynamic arguments the sizes of their inputs, and lets those spread."""
        shapes = {
            name: value.array.shape
            for name, value in self._values().items()
            if isinstance(value, Tensor) and re.match(r"tensor<.*\?", self.program.types[name])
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
                for candidate in self._without(step):
                    if self._accept(candidate, label):
                        break

    def _without(self, step: Operation) -> Iterator[Program]:
        program = self.program
        if set(step.results) & set(program.results):
            yield program.without_last([step])
            return
        yield program.sliced(program.results, [step])
        computed = {*program.arguments, *(name for it in program.ops for name in it.results)}
        for name in step.uses if len(step.results) == 1 else ():
            if name in computed and program.types[name] == program.types[step.results[0]]:
                yield program.renamed({step.results[0]: name})

    def _drop_carried_values(self) -> None:
        """Stops loops from carrying values. The one that removes the most code is tried first."""
        for results in [it.results for it in self.program.statements if len(it.results) > 1]:
            while loop := self._step(results[0]):
                indices = range(len(loop.results))
                fewer = (simplify.without_carried(self.program, loop, it) for it in indices)
                by_length = sorted(filter(None, fewer), key=lambda it: len(it.text))
                if not any(map(self._accept, by_length)):
                    break

    def _simplify_bodies(self) -> None:
        """Replaces operations inside regions by values that they are computed from."""
        is_numeric = self.oracle.symptom.is_numeric
        for results in [it.results for it in self.program.statements if "\n" in it.text]:
            tried: set[tuple[str, ...]] = set()
            while results and (step := self._step(results[0])):
                allowed = self._may_change(step)
                for it in simplify.bypasses(self.program, step, allowed, same_values=is_numeric):
                    if it.identity not in tried:
                        tried.add(it.identity)
                        simpler = self.program.rewritten(step, it.text)
                        if self._accept(simpler, f"without the {it.operation}"):
                            break
                else:
                    break

    def _may_change(self, step: Operation) -> Callable[[str], bool]:
        """By type, which of its values can differ with no index astray and no endless loop."""
        code = mlir.bare_code(step.text) if self._needs_values else ""
        indexed, repeats = _INDEXED.search(code), _WHILE.search(code)
        return lambda kind: bool(
            (not indexed or float_types_in(kind)) and (not repeats or sizes_of(kind))
        )

    def _step(self, result: str) -> Operation | None:
        """The statement that gives this result, if it is still there."""
        return next((it for it in self.program.statements if result in it.results), None)

    def _shorten_generics(self) -> None:
        """Writes elementwise generics in one line each, unless the program is a single one."""
        shorter = self.program
        for step in self.program.ops:
            if text := in_one_line(step.text):
                shorter = shorter.rewritten(step, text)
        if shorter is not self.program and len(shorter.ops) > 1:
            self._accept(shorter)

    def _shrink(self) -> None:
        if self._needs_values and _INDEXED.search(mlir.bare_code(self.program.text)):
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
        indexed = _INDEXED.search(mlir.bare_code(self.program.text))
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
