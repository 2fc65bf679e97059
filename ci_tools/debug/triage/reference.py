"""Chooses the trusted side, which may run a program one operation at a time.

Each operation is a function of its own, and tensors pass between them through the host. Nothing is
fused, and no storage is shared or reused, so it is right where every compile of the whole is wrong.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from ci_tools.debug.triage.builder import Builder, Candidate, Input, as_input
from ci_tools.debug.triage.symptom import Kind
from ci_tools.mlir.program import ALIAS, Program, Stateless, without_state
from ci_tools.mlir.syntax import UnreadableError
from ci_tools.model.tensors.tensor import Tensor
from ci_tools.toolchain.cache.artifacts import Artifact
from ci_tools.toolchain.failure import ToolError
from ci_tools.util.flags import name_of, without

_MOST_OPERATIONS = 1000  # each call loads the module again

_GENERIC = "--iree-llvmcpu-target-cpu=generic"
_INTERPRETED = "--iree-hal-local-target-device-backends=vmvx"
_SMALL_BYTES = 1 << 20  # of source and weights
# For each driver, the run flags that make another one, or another mode of it, run the same module.
_OTHER_DRIVERS = {
    "local-task": {"local-sync": "--device=local-sync"},
    "local-sync": {"local-task": "--device=local-task"},
    "cuda": {"cuda with graphs": "--cuda_use_streams=false"},
    "hip": {"hip with graphs": "--hip_use_streams=false"},
}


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


@dataclass(frozen=True)
class Trust:
    """What the user said about the trusted side."""

    toolchain: str | None = None
    flags: tuple[str, ...] = ()

    @property
    def is_given(self) -> bool:
        return bool(self.toolchain or self.flags)


def candidates(failing: Builder, trust: Trust, kind: Kind) -> Iterator[tuple[str, Builder]]:
    """Sides to try in turn, each with its description. The nearest to the failing one is first."""
    own = failing.plan.config.options.toolchain
    if trust.is_given:
        chosen = None if trust.toolchain == "installed" else trust.toolchain or own
        yield "the side that was asked for", other_side(failing, chosen, trust.flags)
        return
    if kind == "run":
        yield from (
            (f"the same module on {it}", side) for it, side in other_drivers(failing).items()
        )
    ladder: list[tuple[str, str | None, tuple[str, ...]]] = []
    ladder.append(("plain CPU flags on the same toolchain", own, ()))
    if own:
        ladder.append(("plain CPU flags on the installed release", None, ()))
    ladder.append(("a generic CPU on the installed release", None, (_GENERIC,)))
    if is_small(failing):
        ladder.append(("the VMVX interpreter on the installed release", None, (_INTERPRETED,)))
    for why, toolchain, flags in ladder:
        side = other_side(failing, toolchain, flags)
        if _identity(side) != _identity(failing):
            yield why, side
    if kind != "compile":
        yield "one operation at a time on the CPU", Stepwise.of(other_side(failing, own, ()))


def other_drivers(failing: Builder) -> dict[str, Builder]:
    if failing.plan.is_simulated:  # a driver's other mode would test the simulator's queues
        return {}
    own = failing.plan.case.run_flags
    return {
        name: failing.with_run_flags([*without(own, name_of(flag)), flag])
        for name, flag in _OTHER_DRIVERS.get(failing.plan.driver.partition(":")[0], {}).items()
        if flag not in own
    }


def is_small(side: Builder) -> bool:
    files = (side.job.source, *(file for _, file in side.weights))
    return sum(file.path.stat().st_size for file in files) < _SMALL_BYTES


def other_side(failing: Builder, toolchain: str | None, flags: tuple[str, ...]) -> Builder:
    """The case's source and weights, untuned. On the CPU, unless the flags name a device."""
    plan = failing.plan.with_toolchain(toolchain).as_reference(flags)
    return replace(failing, plan=plan, spec=None)


def _identity(side: Builder) -> object:
    tools = side.toolchain
    settings = (side.job.flags, side.spec, side.plan.case.run_flags)
    return tools.compiler_digest, tools.runtime_digest, settings
