"""Writes MLIR functions on static tensors, in syntax that old IREE releases read too."""

import re
import textwrap
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from ci_tools.model.tensors.dtypes import TensorType, bits_of, is_integer

Shape = tuple[int, ...]


@dataclass(frozen=True)
class Node:
    """An SSA value. Its name includes the %."""

    name: str
    shape: Shape
    dtype: str

    @property
    def type(self) -> str:
        return f"tensor<{TensorType(self.shape, self.dtype)}>"


def listing(*nodes: Node) -> str:
    """Return `%a, %b : type, type`, as in `ins` and `outs`."""
    return f"{', '.join(node.name for node in nodes)} : {', '.join(node.type for node in nodes)}"


def arithmetic(verb: str, dtype: str) -> str:
    """Return an operation's name for the type: `add` gives arith.addf or arith.addi."""
    return f"arith.{verb}{'i' if is_integer(dtype) else 'f'}"


def constant(number: float, dtype: str) -> str:
    text = str(int(number)) if is_integer(dtype) else repr(float(number))
    return f"arith.constant {text if '.' in text else text.replace('e', '.0e')} : {dtype}"


def conversion(value: str, source: str, result: str) -> str:
    is_wider = bits_of(result) > bits_of(source)
    verbs = {
        (True, True): "extsi" if is_wider else "trunci",
        (True, False): "sitofp",
        (False, True): "fptosi",
        (False, False): "extf" if is_wider else "truncf",
    }
    return f"arith.{verbs[is_integer(source), is_integer(result)]} {value} : {source} to {result}"


def row_and_column(row: int, column: int) -> list[str]:
    """Return lines for the body of a generic, which define %row and %column from these loops."""
    return [f"%row = linalg.index {row} : index", f"%column = linalg.index {column} : index"]


class FunctionWriter:
    """Collects operations in order. Each method adds some, and returns the last one's result.

    `compact` suits a whole model: it numbers the values and does not wrap attributes. Stored
    results expect generated programs to keep their exact text, so neither layout may change.
    """

    def __init__(self, *, compact: bool = False) -> None:
        self.lines: list[str] = []  # one entry per operation, which may span lines
        self._compact = compact
        self._arguments: list[Node] = []
        self._uses: Counter[str] = Counter()

    def text(self, name: str, result: Node) -> str:
        """Return the finished func.func."""
        arguments = ", ".join(f"{node.name}: {node.type}" for node in self._arguments)
        body = textwrap.indent("\n".join([*self.lines, f"return {listing(result)}"]), "  ")
        return f"func.func @{name}({arguments}) -> {result.type} {{\n{body}\n}}\n"

    def argument(self, name: str, kind: TensorType) -> Node:
        self._uses[name] += 1
        self._arguments.append(Node(f"%{name}", kind.shape, kind.dtype))
        return self._arguments[-1]

    def emit(self, operation: str, shape: Shape, dtype: str, name: str = "value") -> Node:
        """Add an operation.

        `$T` in the operation stands for the result's type. A name in use gets a suffix.
        """
        self._uses[name] += 1
        unique = name if self._uses[name] == 1 else f"{name}_{self._uses[name]}"
        node = Node(f"%{len(self.lines) if self._compact else unique}", shape, dtype)
        self.lines.append(f"{node.name} = {operation.replace('$T', node.type)}")
        return node

    def scalar(self, value: float, dtype: str, name: str = "constant") -> str:
        text = constant(value, dtype)
        if self._compact and not is_integer(dtype):
            text = f"arith.constant {value:.9e} : {dtype}"
        return self.emit(text, (), dtype, name).name

    def empty(self, shape: Shape, dtype: str) -> Node:
        return self.emit("tensor.empty() : $T", shape, dtype, "empty")

    def zeros(self, shape: Shape, dtype: str) -> Node:
        zero, empty = self.scalar(0, dtype, "zero"), self.empty(shape, dtype)
        fill = f"linalg.fill ins({zero} : {dtype}) outs({listing(empty)}) -> $T"
        return self.emit(fill, shape, dtype, "zeros")

    def indexing_maps(self, loops: str, terms: Sequence[str]) -> str:
        """Write the attribute.

        An axis is a letter with optional digits, so `bk1` is the two axes b and k1.
        """
        domain = ", ".join(_axes(loops))
        maps = [f"affine_map<({domain}) -> ({', '.join(_axes(term))})>" for term in terms]
        wrap = "" if self._compact else "\n      "
        return f"indexing_maps = [{wrap}{(',' + (wrap or ' ')).join(maps)}]"

    def generic(
        self,
        indices: str,
        operands: Sequence[Node],
        dtype: str,
        body: Sequence[str],
        name: str = "value",
        attributes: str = "",
        /,
        **sizes: int,
    ) -> Node:
        """Add a linalg.generic, indexed like einsum: `mk,nk->mn`. `sizes` are those of new axes.

        The body calls the operands %a, %b, ... and the output %out, or %sum if compact. Its
        last line is yielded.
        """
        sources, result = indices.split("->")
        terms, kept = sources.split(",") if operands else [], _axes(result)
        for term, operand in zip(terms, operands, strict=True):
            sizes |= dict(zip(_axes(term), operand.shape, strict=True))
        summed = [axis for axis in sizes if axis not in kept]
        shape = tuple(sizes[axis] for axis in kept)
        start = self.zeros(shape, dtype) if summed else self.empty(shape, dtype)
        maps = self.indexing_maps(result + "".join(summed), [*terms, result])
        kinds = ", ".join(['"parallel"'] * len(kept) + ['"reduction"'] * len(summed))
        entries = filter(None, [maps, f"iterator_types = [{kinds}]", attributes])
        elements = [f"%{chr(ord('a') + i)}: {node.dtype}" for i, node in enumerate(operands)]
        elements.append(f"%{'sum' if self._compact else 'out'}: {dtype}")
        ins = f"ins({listing(*operands)}) " if operands else ""
        lines = [
            f"linalg.generic {{{(',' + self._line_break).join(entries)}}}",
            f"    {ins}outs({listing(start)}) {{",
            f"^bb0({', '.join(elements)}):",
            *(f"  {line}" for line in body),
            f"  linalg.yield {body[-1].split()[0] if body else '%a'} : {dtype}",
            "} -> $T",
        ]
        return self.emit("\n".join(lines), shape, dtype, name)

    def elementwise(self, x: Node, dtype: str, body: Sequence[str], name: str) -> Node:
        axes = "".join(f"d{axis}" for axis in range(len(x.shape)))
        return self.generic(f"{axes}->{axes}", [x], dtype, body, name)

    def cast(self, x: Node, dtype: str) -> Node:
        if x.dtype == dtype:
            return x
        return self.elementwise(x, dtype, [f"%r = {conversion('%a', x.dtype, dtype)}"], "cast")

    def contraction(
        self, op: str, operands: Sequence[Node], shape: Shape, dtype: str, *attributes: str
    ) -> Node:
        """Add a named linalg operation, such as `matmul`, that sums into zeros."""
        entries = ", ".join(filter(None, attributes))
        parts = [
            f"linalg.{op} {{{entries}}}" if entries else f"linalg.{op}",
            f"ins({listing(*operands)})",
            f"outs({listing(self.zeros(shape, dtype))}) -> $T",
        ]
        return self.emit(self._line_break.join(parts), shape, dtype, "sums")

    def pad(self, x: Node, axes: Sequence[int], before: int, after: int) -> Node:
        """Add zeros at both ends of these axes."""
        every = range(len(x.shape))
        low, high = ([width * (axis in axes) for axis in every] for width in (before, after))
        indices = [chr(ord("i") + axis) if self._compact else f"i{axis}" for axis in every]
        lines = [
            f"tensor.pad {x.name} low{low} high{high} {{",
            f"^bb0({', '.join(f'%{index}: index' for index in indices)}):",
            f"  tensor.yield {self.scalar(0, x.dtype, 'border')} : {x.dtype}",
            f"}} : {x.type} to $T",
        ]
        shape = tuple(map(sum, zip(low, x.shape, high, strict=True)))
        return self.emit("\n".join(lines), shape, x.dtype, "padded")

    def concat(self, first: Node, second: Node, axis: int = -1) -> Node:
        axis %= len(first.shape)
        shape = (
            *first.shape[:axis],
            first.shape[axis] + second.shape[axis],
            *first.shape[axis + 1 :],
        )
        parts = f"{first.name}, {second.name} : ({first.type}, {second.type})"
        return self.emit(f"tensor.concat dim({axis}) {parts} -> $T", shape, first.dtype, "joined")

    def split_axis(self, x: Node, axis: int, outer: int) -> Node:
        shape = (*x.shape[:axis], outer, x.shape[axis] // outer, *x.shape[axis + 1 :])
        how = f"{_reassociation(len(shape), axis)} output_shape {list(shape)}"
        return self.emit(f"tensor.expand_shape {x.name} {how} : {x.type} into $T", shape, x.dtype)

    def join_axes(self, x: Node, axis: int) -> Node:
        """Merge the axis with the next."""
        shape = (*x.shape[:axis], x.shape[axis] * x.shape[axis + 1], *x.shape[axis + 2 :])
        how = _reassociation(len(x.shape), axis)
        return self.emit(f"tensor.collapse_shape {x.name} {how} : {x.type} into $T", shape, x.dtype)

    def halves(self, x: Node, axis: int) -> list[Node]:
        shape = (*x.shape[:axis], x.shape[axis] // 2, *x.shape[axis + 1 :])
        parts = []
        for start in (0, shape[axis]):
            offsets = [start if at == axis else 0 for at in range(len(shape))]
            window = f"{x.name}{offsets} {list(shape)} {[1] * len(shape)} : {x.type}"
            parts.append(self.emit(f"tensor.extract_slice {window} to $T", shape, x.dtype))
        return parts

    def as_one_dispatch(self, result: Node) -> Node:
        """Move everything so far into one dispatch region, which the compiler may not split."""
        inner = textwrap.indent("\n".join([*self.lines, f"flow.return {listing(result)}"]), "  ")
        self.lines = []
        region = f"flow.dispatch.region -> ($T) {{\n{inner}\n}}"
        return self.emit(region, result.shape, result.dtype, "fused")

    @property
    def _line_break(self) -> str:
        return " " if self._compact else "\n    "


def _axes(term: str) -> list[str]:
    return re.findall(r"[a-z]\d*", term)


def _reassociation(rank: int, axis: int) -> list[list[int]]:
    return [[at, at + 1] if at == axis else [at] for at in range(rank) if at != axis + 1]
