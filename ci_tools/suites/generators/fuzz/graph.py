"""A random program while it is written, with the bounds that keep its arithmetic exact.

The data are small whole numbers, and each value has a bound on its magnitude that its type can
hold. So every order of summing gives the same result, until a step such as softmax is drawn.
"""

import math
import random
import textwrap
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

from ci_tools.mlir.write import FunctionWriter, Node, Shape, conversion, listing
from ci_tools.model.tensors.dtypes import TensorType, is_integer

T = TypeVar("T")

# The magnitude up to which each type holds every whole number.
WHOLE_UP_TO = {"i4": 7, "i8": 127, "i16": 2**15 - 1, "i32": 2**31 - 1, "i64": 2**53}
WHOLE_UP_TO |= {"bf16": 2**8, "f16": 2**11, "f32": 2**24}
MOST_ELEMENTS = 1 << 16


class Palette(NamedTuple):
    """What programs are drawn from. An item that is listed twice is drawn twice as often."""

    steps: Sequence[str]
    dtypes: Sequence[str] = (*["f32"] * 7, "f16", "f16", "f16", "bf16", "i8", "i8", "i32", "i32")
    weight_dtypes: Sequence[str] = ("i4", "i8")  # of quantised weights
    sizes: Sequence[int] = (1, 2, 2, 3, 3, 4, 4, 5, 6, 7, 8, 8, 9, 13, 16, 17, 24, 32, 33, 64, 128)
    shapes: Sequence[Shape] = ()  # of the first argument. With none, it is made of `sizes`
    dynamic_share: float = 0.2  # of the programs


class Input(NamedTuple):
    type: TensorType
    low: int
    high: int


class Dynamic(int):
    """A size that types spell as `?`. So are its sums and products."""

    def __str__(self) -> str:
        return "?"

    def __add__(self, other: int) -> "Dynamic":
        return Dynamic(int(self) + int(other))

    def __mul__(self, other: int) -> "Dynamic":
        return Dynamic(int(self) * int(other))

    __radd__, __rmul__ = __add__, __mul__


class UnfitError(Exception):
    """A step does not suit the value that was drawn for it."""


def require(condition: object) -> None:
    if not condition:
        raise UnfitError


class Graph(FunctionWriter):
    def __init__(self, seed: str, palette: Palette) -> None:
        super().__init__()
        self.palette = palette
        self.inputs: list[Input] = []
        self.values: list[Node] = []  # those that a later step may use
        self.used: set[Node] = set()
        self.bounds: dict[Node, int] = {}
        self.is_exact = True
        self.is_printed_form = True  # whether the evaluator can read the text as it stands
        self._random = random.Random(seed).random  # the one method that Python keeps stable

    def chance(self, share: float) -> bool:
        return self._random() < share

    def between(self, low: int, high: int) -> int:
        return low + int(self._random() * (int(high) - low + 1))

    def pick(self, items: Sequence[T]) -> T:
        require(items)
        return items[self.between(0, len(items) - 1)]

    def shuffled(self, items: Sequence[T]) -> list[T]:
        return sorted(items, key=lambda _: self._random())

    def size(self) -> int:
        return self.pick(self.palette.sizes)

    def static_axis(self, x: Node, least: int = 1) -> int:
        sizes = enumerate(x.shape)
        return self.pick([axis for axis, size in sizes if type(size) is int and size >= least])

    def attempt(self, step: Callable[[], Node]) -> bool:
        """Add a step and offer its result to later ones, or leave no trace if it does not fit."""
        lists: tuple[list[Any], ...] = (self.lines, self.inputs, self.values, self._arguments)
        lengths = [len(items) for items in lists]
        before = set(self.used), self.is_exact, self.is_printed_form
        try:
            result = step()
            require(result not in self.values)
        except UnfitError:
            for items, length in zip(lists, lengths, strict=True):
                del items[length:]
            self.used, self.is_exact, self.is_printed_form = before
            return False
        self.values.append(result)
        return True

    def bounded(self, node: Node, bound: int) -> Node:
        require(bound <= WHOLE_UP_TO[node.dtype] and math.prod(node.shape) <= MOST_ELEMENTS)
        self.bounds[node] = bound
        return node

    def given(self, shape: Shape, dtype: str, low: int = -3, high: int = 3) -> Node:
        """Add an argument, whose elements are drawn from this range."""
        self.inputs.append(Input(TensorType(tuple(map(int, shape)), dtype), low, high))
        node = self.argument(f"input{len(self._arguments)}", TensorType(shape, dtype))
        return self.bounded(node, max(-low, high))

    def operand(self, shape: Shape, dtype: str) -> Node:
        """Return a value of this type: mostly an earlier one if there is one, or an argument."""
        wanted = (Node("", shape, dtype).type, shape)
        earlier = [node for node in self.values if (node.type, node.shape) == wanted]
        if not (earlier and self.chance(0.75)):
            return self.given(shape, dtype)
        self.used.add(node := self.pick(earlier))
        return node

    def spelt(self, sizes: Sequence[int]) -> list[str]:
        """Return sizes as operands. A dynamic one is read from a tensor that has it."""
        return [self._measured(size) if isinstance(size, Dynamic) else str(size) for size in sizes]

    def _measured(self, size: Dynamic) -> str:
        for node in (*self._arguments, *self.values):
            for axis, own in enumerate(node.shape):
                if isinstance(own, Dynamic) and own == size:
                    measure = f"tensor.dim {node.name}, {self.scalar(axis, 'index')} : {node.type}"
                    return self.emit(measure, (), "index", "size").name
        raise UnfitError

    def empty(self, shape: Shape, dtype: str) -> Node:
        dynamic = self.spelt([size for size in shape if isinstance(size, Dynamic)])
        return self.emit(f"tensor.empty({', '.join(dynamic)}) : $T", shape, dtype, "empty")

    def filled(self, shape: Shape, dtype: str, number: int) -> Node:
        scalar, empty = self.scalar(number, dtype), self.empty(shape, dtype)
        fill = f"linalg.fill ins({scalar} : {dtype}) outs({listing(empty)}) -> $T"
        return self.bounded(self.emit(fill, shape, dtype, "filled"), abs(number))

    def nest(
        self,
        reads: Sequence[tuple[Node, Sequence[str]]],
        start: Node,
        body: Sequence[str],
        bound: int,
        summed: Sequence[str] = (),
    ) -> Node:
        """Add a linalg.generic that reads each operand at these affine expressions.

        Its loops are `loops(start)`, and then `summed`. The body is as for `generic`.
        """
        kept, operands = loops(start), [node for node, _ in reads]
        domain = ", ".join([*kept, *summed])
        indices = (*(index for _, index in reads), kept)
        maps = ", ".join(f"affine_map<({domain}) -> ({', '.join(index)})>" for index in indices)
        kinds = ", ".join(['"parallel"'] * len(kept) + ['"reduction"'] * len(summed))
        elements = [f"%{name}: {node.dtype}" for name, node in zip("abc", operands, strict=False)]
        lines = [
            f"linalg.generic {{indexing_maps = [{maps}], iterator_types = [{kinds}]}}"
            f" ins({listing(*operands)}) outs({listing(start)}) {{",
            f"^bb0({', '.join(elements)}, %out: {start.dtype}):",
            *(f"  {line}" for line in body),
            f"  linalg.yield {body[-1].split()[0] if body else '%a'} : {start.dtype}",
            "} -> $T",
        ]
        return self.bounded(self.emit("\n".join(lines), start.shape, start.dtype), bound)

    def mapped(self, x: Node, body: Sequence[str], bound: int) -> Node:
        return self.nest([(x, loops(x))], self.empty(x.shape, x.dtype), body, bound)

    def clamped(self, x: Node, low: int, high: int) -> Node:
        most, least = (extreme(side, x.dtype) for side in ("max", "min"))
        body = [
            f"%raised = {most} %a, {self.scalar(low, x.dtype)} : {x.dtype}",
            f"%r = {least} %raised, {self.scalar(high, x.dtype)} : {x.dtype}",
        ]
        return self.mapped(x, body, max(-low, high))

    def cast(self, x: Node, dtype: str) -> Node:
        """Convert a value, and first clamp it if the type could not hold it."""
        if x.dtype == dtype:
            return x
        require(self.is_exact or not is_integer(dtype) or is_integer(x.dtype))
        if self.bounds[x] > WHOLE_UP_TO[dtype]:
            x = self.clamped(x, -(limit := min(WHOLE_UP_TO[dtype], 100)), limit)
        if {x.dtype, dtype} == {"f16", "bf16"}:
            x = self.cast(x, "f32")
        body = [f"%r = {conversion('%a', x.dtype, dtype)}"]
        return self.nest([(x, loops(x))], self.empty(x.shape, dtype), body, self.bounds[x])

    def module(self, results: Sequence[Node]) -> str:
        arguments = ", ".join(f"{node.name}: {node.type}" for node in self._arguments)
        header = f"func.func @main({arguments}) -> ({', '.join(node.type for node in results)})"
        return region("module", [region(header, [*self.lines, f"return {listing(*results)}"])])


def region(header: str, lines: Sequence[str]) -> str:
    return "\n".join([f"{header} {{", *(textwrap.indent(line, "  ") for line in lines), "}"])


def loops(x: Node) -> list[str]:
    return [f"d{axis}" for axis in range(len(x.shape))]


def extreme(side: str, dtype: str) -> str:
    """Return the operation that takes the `max` or the `min`."""
    return f"arith.{side}{'si' if is_integer(dtype) else 'imumf'}"
