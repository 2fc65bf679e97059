"""What is asked of a compiled module, and what comes back."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from msgspec import Struct

from ci_tools.model.tensors.tensor import Tensor
from ci_tools.toolchain.cache.artifacts import Artifact


class Function(Struct, frozen=True, omit_defaults=True):
    """A function that a compiled module exports."""

    name: str
    argument_types: tuple[str, ...]  # as the VM has them, without fences: a tensor is a reference
    results: int
    is_async: bool = False  # whether it takes a fence to wait on and one to signal
    hides_fences: bool = False  # whether only its name says so, which IREE's tools do not heed

    @property
    def arguments(self) -> int:
        return len(self.argument_types)


@dataclass(frozen=True)
class Use:
    """A tensor that is on the device already."""

    name: str


@dataclass(frozen=True)
class Invocation:
    """One function of a sequence. Its first results get the names in `results`."""

    function: Function
    inputs: tuple[str | Use, ...]
    results: tuple[str, ...] = ()
    repeat: int = 1


class ScriptedCall(NamedTuple):
    """One call of a sequence, by names alone, so that it needs no compiled module."""

    function: str | None
    inputs: tuple[str, ...]  # names of tensors
    results: tuple[str, ...] = ()  # names for its first results
    repeat: int = 1


@dataclass(frozen=True)
class Call:
    """One function with its inputs; or, with `steps`, several in one context."""

    modules: tuple[Artifact, ...]
    function: Function
    weights: tuple[tuple[str, Artifact], ...]
    inputs: tuple[str, ...]  # as --input takes them
    flags: tuple[str, ...]
    steps: tuple[Invocation, ...] = ()
    values: Mapping[str, str] = field(default_factory=dict)  # what `Use` can name at the start
    read: tuple[str, ...] = ()  # the names whose tensors are wanted after the last step

    @property
    def is_plain(self) -> bool:
        """Return whether iree-run-module can make it."""
        return not self.steps and not self.function.hides_fences

    @property
    def sequence(self) -> tuple[Invocation, ...]:
        return self.steps or (Invocation(self.function, self.inputs),)

    def name_of_input(self, step: int, index: int) -> str:
        return f"input {index}" + (f" of call {step}" if len(self.steps) > 1 else "")

    def arguments_by_name(self) -> dict[str, str]:
        """Return all that goes to the device: the named values, and each step's own inputs."""
        return dict(self.values) | {
            self.name_of_input(place, index): item
            for place, step in enumerate(self.sequence)
            for index, item in enumerate(step.inputs)
            if isinstance(item, str)
        }

    def results_by_name(self) -> dict[str, int]:
        """Map each name that a result gets to the place of the last such among all results."""
        places: dict[str, int] = {}
        first = 0
        for step in self.steps:
            places |= {name: at for at, name in enumerate(step.results, first)}
            first += step.function.results
        return places

    def arguments(self, device: str, module_names: Sequence[str] = ()) -> list[str]:
        """Return the arguments that make IREE's tools run this call."""
        return [
            f"--device={device}",
            *(
                f"--parameters={f'{scope}=' if scope else ''}{file.path}"
                for scope, file in self.weights
            ),
            *(
                f"--module={name}"
                for name in module_names or [str(module.path) for module in self.modules]
            ),
            f"--function={self.function.name}",
            *(f"--input={text}" for text in self.inputs),
            *self.flags,
        ]


@dataclass(frozen=True)
class Outputs:
    """What a call gave back."""

    results: list[Tensor]  # of each step in turn
    values: Mapping[str, Tensor] = field(default_factory=dict)  # those asked for, or that changed
    written: tuple[str, ...] = ()  # the arguments that were written in place
    by_worker: bool = False
    log: str = ""
    warnings: tuple[str, ...] = ()
    flaky: str = ""  # how it failed before it gave these
