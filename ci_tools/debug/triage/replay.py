"""Finds the first dispatch whose outputs are wrong for the inputs that it was given.

Each dispatch of the failing compile is watched where it stands, then repeated alone on the trusted
side. The dispatches that the trusted side would form itself play no part.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from ci_tools.debug.triage.builder import Builder, Candidate
from ci_tools.debug.triage.oracle import Trial
from ci_tools.debug.triage.symptom import Difference, difference, noise_of
from ci_tools.mlir import probes
from ci_tools.mlir.dispatches import Dispatch, kernel_of, standalone
from ci_tools.mlir.parse import Module
from ci_tools.mlir.program import FUNCTION, Program
from ci_tools.mlir.syntax import UnreadableError
from ci_tools.model.tensors.tensor import Tensor
from ci_tools.toolchain.failure import ToolError

# What one run may bring back. Each further batch costs another compile of the model.
_BATCH_VALUES = 4000
_BATCH_ELEMENTS = 1 << 29
# These bear the locations of their operands, or are shared with other dispatches.
_PLUMBING = re.compile(r"\.dispatch\.|tensor\.empty|arith\.constant|linalg\.fill")


@dataclass(frozen=True)
class Replayed:
    dispatch: Dispatch
    alone: Candidate
    actual: Sequence[Tensor]
    trusted: Sequence[Tensor]
    difference: Difference
    noise: float


@dataclass
class DispatchReplay:
    failing: Builder
    trusted: Builder
    module: Module
    whole: Trial
    progress: Callable[[str], None]
    right: int = 0
    drift: float = 0.0  # how far watching moved the function's own results
    unchecked: list[str] = field(default_factory=list)

    def first_wrong(self, dispatches: Sequence[Dispatch], clearly: float) -> Replayed | None:
        """The first whose error exceeds `clearly`, or else the one that is furthest above noise."""
        self.unchecked += [it.name for it in dispatches if not it.is_observable]
        doubtful: Replayed | None = None
        for dispatch, seen in self._watch([it for it in dispatches if it.is_observable]):
            self.progress(f"replaying dispatch {dispatch.index + 1} of {len(dispatches)}")
            try:
                replayed = self._repeat(dispatch, seen)
                if replayed.difference.size > replayed.noise and self._own_part_is_right(
                    dispatch, seen
                ):
                    self.right += 1
                    continue
            except (ToolError, UnreadableError):
                self.unchecked.append(dispatch.name)
                continue
            size = replayed.difference.size
            if size > max(clearly, replayed.noise):
                return replayed
            if size <= replayed.noise:
                self.right += 1
            elif doubtful is None or size > doubtful.difference.size:
                doubtful = replayed
        return doubtful

    def _watch(self, dispatches: Sequence[Dispatch]) -> Iterator[tuple[Dispatch, list[Tensor]]]:
        resumed = self.failing.with_flags([*self.failing.job.flags, "--compile-from=flow"])
        whole = self.whole.candidate
        for batch in _batches(dispatches):
            self.progress(f"watching the failing compile, up to dispatch {batch[-1].index + 1}")
            probed = probes.with_probes(self.module, whole.function, batch)
            results = resumed.outputs(
                Candidate(resumed.source(probed.text), probes.FUNCTION, whole.inputs)
            )
            moved = difference(
                results[: probed.own_results], self.whole.actual[: probed.own_results]
            )
            self.drift = max(self.drift, moved.size)
            values = probed.values(results)
            for dispatch in batch:
                seen = [next(values) for _ in dispatch.values]
                if any(value.array.shape == probes.NEVER_RAN for value in seen):
                    self.unchecked.append(dispatch.name)
                else:
                    yield dispatch, seen

    def _own_part_is_right(self, dispatch: Dispatch, seen: list[Tensor]) -> bool:
        """Dispatches that fill parts of one tensor may run at once, and show in each other's copy.

        Given its own result to write into, a right one changes nothing.
        """
        if all(tie is None for tie in dispatch.tied):
            return False
        again = list(seen)
        for tie, result in zip(dispatch.tied, seen[len(dispatch.operands) :], strict=True):
            if tie is not None:
                again[tie] = result
        replayed = self._repeat(dispatch, again)
        return replayed.difference.size <= replayed.noise

    def _repeat(self, dispatch: Dispatch, seen: list[Tensor]) -> Replayed:
        text = standalone(self.module, dispatch, seen, FUNCTION)
        pairs = zip(dispatch.operands, seen, strict=False)
        inputs = tuple(value for operand, value in pairs if not operand.is_scalar)
        alone = Candidate(self.trusted.source(text), FUNCTION, inputs)
        trusted = self.trusted.outputs(alone)
        actual = seen[len(dispatch.operands) :]
        found = difference(actual, trusted, text)
        return Replayed(dispatch, alone, actual, trusted, found, noise_of(text))


def dispatches_of(program: Program, module: Module, among: Sequence[Dispatch]) -> list[Dispatch]:
    """The dispatches made from a slice's source lines, the best fit first."""
    places = frozenset().union(*(step.places for step in program.ops))
    shared = [len(span & places) for span in source_places(module, among)]
    return [among[n] for n in sorted(range(len(among)), key=lambda n: -shared[n]) if shared[n]]


def source_places(module: Module, dispatches: Sequence[Dispatch]) -> list[frozenset[str]]:
    """Where in the source each dispatch comes from."""
    # A function's own line is part of every location in it, and so says nothing.
    functions = (it.located for it in module.operations if it.located.startswith("util.func"))
    headers = module.places(" ".join(text.rpartition("\n")[2] for text in functions))
    owners: dict[str, Dispatch] = {}
    spans = []
    for dispatch in dispatches:
        places = dispatch.places
        # A shared executable keeps the locations of its first caller.
        if owners.setdefault(dispatch.name, dispatch) is dispatch:
            with suppress(UnreadableError):
                for operation in kernel_of(module, dispatch).body:
                    if not _PLUMBING.search(operation.text.partition("\n")[0]):
                        places |= module.places(operation.located)
        spans.append(places - headers)
    return spans


def _batches(dispatches: Sequence[Dispatch]) -> Iterator[list[Dispatch]]:
    batch: list[Dispatch] = []
    values = elements = 0
    for dispatch in dispatches:
        values, elements = values + len(dispatch.values), elements + dispatch.elements
        if batch and (values > _BATCH_VALUES or elements > _BATCH_ELEMENTS):
            yield batch
            batch, values, elements = [], len(dispatch.values), dispatch.elements
        batch.append(dispatch)
    if batch:
        yield batch
