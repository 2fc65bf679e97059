"""Makes a sequence of calls on the evaluator: on any form of a program, and at any precision."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

from ci_tools.judge.evaluator import Evaluator
from ci_tools.judge.interpreter import Observer
from ci_tools.judge.precision import WIDE, NarrowSum, Precision
from ci_tools.judge.values import UndefinedBehaviourError
from ci_tools.mlir.parse import Module
from ci_tools.model.tensors.tensor import Tensor
from ci_tools.toolchain.call import ScriptedCall


class Called(NamedTuple):
    """What the calls gave. Floats are as wide as the evaluator holds them."""

    outputs: list[Tensor]  # the results of each call in turn, and then the tensors in `read`
    named: dict[str, Tensor]  # `result CALL INDEX`, `written NAME` and `replaced NAME`
    narrow_sums: list[NarrowSum]


@dataclass(frozen=True)
class CallSequence:
    """Calls with their data. `progress` is told what is being done, and how far that has got."""

    steps: Sequence[ScriptedCall]
    tensors: Mapping[str, Tensor]
    weights: Sequence[tuple[str, Path]]
    read: Sequence[str] = ()
    progress: Callable[[str, int, int], None] | None = None

    def run(
        self,
        module: Module,
        precision: Precision = WIDE,
        observe: Observer | None = None,
        doing: str = "",
    ) -> Called:
        progress = partial(self.progress, doing) if self.progress else None
        evaluator = Evaluator(
            module, precision, weights=self.weights, observe=observe, progress=progress
        )
        values, named, results = dict(self.tensors), {}, list[Tensor]()
        for place, step in enumerate(self.steps):
            for _ in range(step.repeat):
                outcome = evaluator.call(step.function, [values[name] for name in step.inputs])
                for index, tensor in outcome.written.items():
                    values[step.inputs[index]] = named[f"written {step.inputs[index]}"] = tensor
                for name, tensor in zip(step.results, outcome.results, strict=False):
                    named.pop(f"written {name}", None)
                    values[name] = tensor
                    if name in self.tensors:
                        named[f"replaced {name}"] = tensor
            results += outcome.results
            named |= {f"result {place} {at}": tensor for at, tensor in enumerate(outcome.results)}
        outputs = [*results, *(values[name] for name in self.read)]
        return Called(outputs, named, evaluator.narrow_sums)

    def samples(
        self, module: Module, precisions: Sequence[Precision], doing: str = ""
    ) -> list[Called]:
        """Run at each noisy precision. One that moves an index out of range gives no sample."""
        samples = []
        for number, precision in enumerate(precisions, 1):
            told = f"{doing} (evaluation {number} of {len(precisions)})"
            with suppress(UndefinedBehaviourError):
                samples.append(self.run(module, precision, doing=told))
        return samples
