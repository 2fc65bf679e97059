"""A program with the calls to make of it: what triage tries on each side."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace

from ci_tools.mlir.program import Program
from ci_tools.mlir.types import element_of
from ci_tools.model.tensors.tensor import Tensor
from ci_tools.toolchain.cache.artifacts import Artifact
from ci_tools.toolchain.call import Use

Input = Tensor | str  # text is passed to --input as it stands, as a bare number is


@dataclass(frozen=True)
class Step:
    """One of several calls. Its first results get the names in `results`."""

    function: str | None
    inputs: tuple[Use, ...]
    results: tuple[str, ...] = ()
    repeat: int = 1


@dataclass(frozen=True)
class Candidate:
    """Its outputs are the results of each call in turn, and then the tensors named in `read`."""

    source: Artifact
    function: str | None
    inputs: tuple[Input, ...]
    program: Program | None = None  # None for a source as it stands
    read: tuple[str, ...] = ()
    focus: int | None = None  # the one output that counts, where not all do
    steps: tuple[Step, ...] = ()  # instead of `inputs`
    values: Mapping[str, Input] = field(default_factory=dict)

    @property
    def given(self) -> dict[str, Input]:
        """All that it starts from, under the names that `read` uses."""
        return {**self.values, **{input_name(at): it for at, it in enumerate(self.inputs)}}

    @property
    def sequence(self) -> tuple[Step, ...]:
        return self.steps or (Step(self.function, tuple(map(Use, self.given))),)

    def with_inputs(self, change: Callable[[Input], Input]) -> "Candidate":
        values = {name: change(it) for name, it in self.values.items()}
        return replace(self, inputs=tuple(map(change, self.inputs)), values=values)

    def reading_all(self) -> "Candidate":
        """Every tensor that it is given, or names, is an output too."""
        given = [name for name, it in self.given.items() if isinstance(it, Tensor)]
        named = (name for step in self.steps for name in step.results)
        return replace(self, read=tuple(dict.fromkeys([*given, *named])), focus=None)


def input_name(index: int) -> str:
    return f"input {index}"


def as_input(value: Input, kind: str) -> Input:
    """A result as an argument of this type. A number comes back as a tensor, and goes as text."""
    if isinstance(value, str) or element_of(kind):
        return value
    return str(value.array.item() + 0)
