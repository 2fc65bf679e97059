"""Draws whole programs as cases, from the usual palette or from that of a model."""

import hashlib
import math
from collections import Counter
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from ci_tools.mlir.parse import Module as ParsedModule
from ci_tools.mlir.types import read_type
from ci_tools.mlir.write import Node
from ci_tools.model.case import Case, GeneratedFile, Module, Value
from ci_tools.model.tensors.dtypes import TensorType, numpy_dtype
from ci_tools.model.tensors.tensor import Tensor, write_raw
from ci_tools.suites.generators.fuzz.graph import WHOLE_UP_TO, Dynamic, Graph, Palette
from ci_tools.suites.generators.fuzz.steps import STEP_NEAR, STEPS, USUAL_STEPS

USUAL = Palette(USUAL_STEPS)
_FIRST_ELEMENTS = 1 << 13  # at most, in the first argument
_LARGEST_SIZE = 4096
_MOST_ATTEMPTS = 100
TIMEOUT_SECONDS = 60.0


def random_case(seed: int, number: int, palette: Palette = USUAL) -> Case:
    """Return one of a seed's programs. It is the same on every machine."""
    graph = Graph(f"{seed} {number}", palette)
    text = graph.module(_grow(graph))
    params = {"text": text, "is_exact": graph.is_exact, "is_printed_form": graph.is_printed_form}
    inputs = []
    for place, (kind, low, high) in enumerate(graph.inputs):
        drawn = {"type": str(kind), "seed": f"{seed} {number} {place}", "low": low, "high": high}
        inputs.append(Value(str(kind), GeneratedFile("fuzz.cases.input", "input.bin", drawn)))
    return Case(
        f"fuzz/{seed}-{number}",
        (Module(GeneratedFile("fuzz.cases.program", "program.mlir", params)),),
        function="main",
        inputs=tuple(inputs),
        reference="auto",
        timeout=TIMEOUT_SECONDS,
    )


def _grow(graph: Graph) -> list[Node]:
    """Add a few steps, and return the results: all that is unused, and some that is not."""
    palette = graph.palette
    shape = [graph.size() for _ in range(graph.pick((1, 2, 2, 2, 2, 3, 3, 3, 4, 4)))]
    if palette.shapes:
        shape = list(graph.pick(palette.shapes))
    while math.prod(shape) > _FIRST_ELEMENTS:
        axis = graph.between(0, len(shape) - 1)
        shape[axis] = (shape[axis] + 1) // 2
    if graph.chance(palette.dynamic_share):
        axis = graph.between(0, len(shape) - 1)
        shape[axis] = Dynamic(shape[axis])
    graph.values.append(graph.given(tuple(shape), graph.pick(palette.dtypes)))
    # A program that repeats a few kinds of step reaches combinations that an even mix would not.
    names = [graph.pick(palette.steps) for _ in range(graph.pick((4, 8, 32)))]
    count = graph.between(3, 8)

    def take_step(name: str) -> Node:
        # Faults gather where a value has several uses, so some steps branch off.
        x = graph.pick(graph.values[-3:]) if graph.chance(0.5) else graph.values[-1]
        graph.used.add(x)
        return STEPS[name](graph, x)

    for attempt in range(_MOST_ATTEMPTS):
        if len(graph.values) <= count:
            graph.attempt(partial(take_step, graph.pick(names if attempt < 30 else palette.steps)))
    return [node for node in graph.values if node not in graph.used or graph.chance(0.15)]


def palette_of(model: str) -> Palette | None:
    """Return the steps, types and shapes of a model in linalg. None if no step is like its own."""
    words: Counter[str] = Counter()
    kinds = []
    for function in ParsedModule.parse(model).operations:
        for _, operation in function.walk():
            name = operation.name.partition(".")[2]
            if name == "generic":
                is_summing = "reduction" in (operation.attribute("iterator_types") or "")
                name = "parallel" if not is_summing else "reduction"
                name = "contract" if is_summing and len(operation.ins) > 1 else name
            words.update([name] if name in STEP_NEAR else STEP_NEAR.keys() & set(name.split("_")))
            kinds += [read_type(kind) for _, kind in (*operation.ins, *operation.outs)]
    kinds = [kind for kind in kinds if kind.shape and kind.element in WHOLE_UP_TO]
    # By the square root, so that a model's rare operations are drawn too.
    steps = [name for word in sorted(words) for name in STEP_NEAR[word] * math.isqrt(words[word])]
    dtypes = [kind.element for kind in kinds if kind.element != "i4"]
    shapes = [tuple(min(size or 7, _LARGEST_SIZE) for size in kind.shape[-4:]) for kind in kinds]
    if not (steps and dtypes):
        return None
    return Palette(
        steps,
        dtypes,
        sorted({kind.element for kind in kinds} & {"i4", "i8"}),
        [size for shape in shapes for size in shape],
        shapes,
        sum(None in kind.shape for kind in kinds) / len(kinds),
    )


def write_program(params: dict[str, Any], _: Sequence[Path], path: Path) -> None:
    path.write_text(params["text"] + "\n")


def write_input(params: dict[str, Any], _: Sequence[Path], path: Path) -> None:
    """Draw whole numbers from a hash, since NumPy's random streams may change with its release."""
    kind, low = TensorType.parse(params["type"]), params["low"]
    drawn = np.frombuffer(hashlib.shake_128(params["seed"].encode()).digest(kind.size), "uint8")
    values = low + drawn.astype("int32") % (params["high"] - low + 1)
    write_raw(Tensor(values.astype(numpy_dtype(kind.dtype)).reshape(kind.shape), kind.dtype), path)


RECIPES = {"program": write_program, "input": write_input}
