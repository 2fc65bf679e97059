"""A side that runs a program one operation at a time.

Each operation is a function of its own, and tensors pass between them through the host. Nothing is
fused, and no storage is shared or reused, so it is right where every compile of the whole is wrong.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from ci_tools.debug.triage.builder import Builder
from ci_tools.debug.triage.candidate import Candidate, Input, as_input
from ci_tools.mlir.program import ALIAS, Program, Stateless, without_state
from ci_tools.mlir.syntax import UnreadableError
from ci_tools.model.tensors.tensor import Tensor
from ci_tools.toolchain.cache.artifacts import Artifact
from ci_tools.toolchain.failure import ToolError

_MOST_OPERATIONS = 1000  # each call loads the module again


@dataclass(frozen=True)
class _Piece:
    program: Program
    symbol: str


@dataclass(frozen=True)
class _Apart:
    """A function, and a module with a function for each of its operations."""

    function: Stateless
    pieces: Mapping[str, _Piece]  # by each value that one gives
    source: Artifact


@dataclass(frozen=True)
class Stepwise(Builder):
    _known: dict[tuple[str, str | None], _Apart] = field(default_factory=dict, compare=False)

    @classmethod
    def of(cls, side: Builder) -> "Stepwise":
        return cls(side.plan, side.whole, None, side.weights, side.scratch)

    def outputs(self, candidate: Candidate) -> list[Tensor]:
        values, results = candidate.given, []
        state: dict[str, Input] = {}
        for step in candidate.sequence:
            apart = self._apart(candidate, step.function)
            for _ in range(step.repeat):
                inputs = [values[it.name] for it in step.inputs]
                returned, written = self._evaluate(apart, inputs, state)
                values.update({step.inputs[at].name: it for at, it in written.items()})
                values.update(zip(step.results, returned, strict=False))
            results += returned
        outputs = [*results, *(values[name] for name in candidate.read)]
        if not all(isinstance(it, Tensor) for it in outputs):
            raise ToolError("setup", "it returns an argument that is no tensor")
        return [it for it in outputs if isinstance(it, Tensor)]

    def _evaluate(
        self, apart: _Apart, inputs: Sequence[Input], state: dict[str, Input]
    ) -> tuple[list[Input], dict[int, Input]]:
        """The results, and what it writes into arguments. It updates the globals in `state`."""
        function, program = apart.function, apart.function.program
        known = dict(zip(program.arguments, inputs, strict=False))
        known |= {name: state[symbol] for symbol, name in function.loads.items() if symbol in state}
        same = {it.results[0]: it.uses[0] for it in program.statements if it.name == ALIAS}

        def compute(name: str) -> None:
            if name in same:
                known[name] = known[same[name]]
            elif piece := apart.pieces.get(name):
                given = (as_input(known[it], program.types[it]) for it in piece.program.arguments)
                call = Candidate(apart.source, piece.symbol, tuple(given))
                known.update(zip(piece.program.results, Builder.outputs(self, call), strict=True))

        for name in (name for it in program.statements for name in it.results):
            if name not in known:
                compute(name)
        state.update({symbol: known[name] for symbol, name in function.stores.items()})
        written = {program.arguments.index(to): known[it] for to, it in program.writes.items()}
        return [known[name] for name in program.returned], written

    def _apart(self, candidate: Candidate, name: str | None) -> _Apart:
        key = (candidate.source.sha256, name)
        if key not in self._known:
            try:
                program = candidate.program or self.read_as_linalg(candidate.source, name)
                self._known[key] = self._split(without_state(program))
            except UnreadableError as error:
                raise ToolError("setup", f"it cannot be taken apart: {error}") from error
        return self._known[key]

    def _split(self, function: Stateless) -> _Apart:
        program = function.program
        if len(program.ops) > _MOST_OPERATIONS:
            raise UnreadableError(f"it has over {_MOST_OPERATIONS} operations")
        pure = program.without_overwrites()
        loads = [it for it in pure.statements if set(it.results) & {*function.loads.values()}]
        cuts = [*pure.ops, *loads]
        wanted = [*program.results, *function.stores.values(), *program.writes.values()]
        wanted += [it.uses[0] for it in cuts if it.name == ALIAS]
        made = {*program.arguments, *(name for it in cuts for name in it.results)}
        parts = [
            pure.sliced(step.results, [it for it in cuts if it is not step])
            for step in cuts
            if step.name != ALIAS
        ]
        parts += [pure.sliced([name], cuts) for name in dict.fromkeys(wanted) if name not in made]
        symbols: dict[str, str] = {}  # by the text, since layers repeat their operations
        pieces: dict[str, _Piece] = {}
        for part in parts:
            symbol = symbols.setdefault(part.function("step"), f"step{len(symbols)}")
            pieces |= dict.fromkeys(part.results, _Piece(part, symbol))
        texts = [re.sub("@step", f"@{symbol}", text, count=1) for text, symbol in symbols.items()]
        return _Apart(function, pieces, self.source(program.module_of(texts)))
