"""The steps of a random program. Each takes an earlier value, and returns a new one."""

import math
from collections.abc import Callable, Sequence
from typing import TypeVar

from ci_tools.mlir.write import Node, Shape, arithmetic, conversion, listing
from ci_tools.model.tensors.dtypes import is_integer
from ci_tools.suites.generators.dispatch.element_types import Types
from ci_tools.suites.generators.dispatch.operations.attention import Attention, Mask
from ci_tools.suites.generators.fuzz.graph import (
    WHOLE_UP_TO,
    Graph,
    extreme,
    loops,
    region,
    require,
)

T = TypeVar("T")
Step = Callable[[Graph, Node], Node]

STEPS: dict[str, Step] = {}
USUAL_STEPS: list[str] = []  # each as often as its weight
STEP_NEAR: dict[str, list[str]] = {}  # by a word in the name of a model's operation
_MASKS: tuple[Mask, ...] = ("none", "none", "causal", "additive")
_ACTIVATIONS = ("tanh", "erf", "exp")


def step(weight: int, near: str) -> Callable[[Step], Step]:
    """Register a step. `near` has words that name its like among a model's operations."""

    def register(function: Step) -> Step:
        STEPS[function.__name__] = function
        USUAL_STEPS.extend([function.__name__] * weight)
        for word in near.split():
            STEP_NEAR.setdefault(word, []).append(function.__name__)
        return function

    return register


@step(6, "parallel")
def unary(graph: Graph, x: Node) -> Node:
    bound, number = graph.bounds[x], graph.pick((-2, -1, 1, 2, 3))
    operation, other, bound = graph.pick(
        (
            (arithmetic("add", x.dtype), number, bound + abs(number)),
            (arithmetic("mul", x.dtype), number, bound * abs(number)),
            (extreme("max", x.dtype), 0, bound),
            (extreme("min", x.dtype), 2, max(bound, 2)),
        )
    )
    return graph.mapped(
        x, [f"%r = {operation} %a, {graph.scalar(other, x.dtype)} : {x.dtype}"], bound
    )


@step(9, "parallel")
def binary(graph: Graph, x: Node) -> Node:
    """Combine it with another value, which may be broadcast or transposed."""
    axes = list(range(len(x.shape)))
    if graph.chance(0.45):
        axes = graph.shuffled(axes)[: graph.between(1, len(axes))]
    y = graph.operand(tuple(x.shape[axis] for axis in axes), x.dtype)
    verb, bounds = (
        graph.pick(("add", "add", "sub", "mul", "max")),
        (graph.bounds[x], graph.bounds[y]),
    )
    operation = extreme(verb, x.dtype) if verb == "max" else arithmetic(verb, x.dtype)
    reads = [(x, loops(x)), (y, [f"d{axis}" for axis in axes])]
    bound = math.prod(bounds) if verb == "mul" else sum(bounds)
    body = [f"%r = {operation} %a, %b : {x.dtype}"]
    return graph.nest(reads, graph.empty(x.shape, x.dtype), body, bound)


@step(3, "extf truncf sitofp fptosi extsi trunci")
def cast(graph: Graph, x: Node) -> Node:
    return graph.cast(x, graph.pick(graph.palette.dtypes))


@step(2, "select")
def mask(graph: Graph, x: Node) -> Node:
    """Choose between two values: by position, as a causal mask does, or by comparing them."""
    y, last = graph.operand(x.shape, x.dtype), len(x.shape) - 1
    if graph.is_exact and graph.chance(0.4):
        body = [f"%keep = {'arith.cmpi sgt' if is_integer(x.dtype) else 'arith.cmpf ogt'}, %a, "]
        body[0] += f"{graph.scalar(1, x.dtype)} : {x.dtype}"
    else:
        body = [f"%row = linalg.index {graph.between(0, last)} : index"]
        body += [f"%column = linalg.index {last} : index"]
        body += [f"%keep = arith.cmpi {graph.pick(('ule', 'ugt'))}, %column, %row : index"]
    body.append(f"%r = arith.select %keep, %a, %b : {x.dtype}")
    bound = max(graph.bounds[x], graph.bounds[y])
    return graph.nest([(x, loops(x)), (y, loops(y))], graph.empty(x.shape, x.dtype), body, bound)


@step(10, "matmul matvec vecmat contract")
def matmul(graph: Graph, x: Node) -> Node:
    *outer, depth = x.shape
    columns, rank = graph.size(), len(x.shape)
    batch = outer[:-1] if graph.chance(0.6) else []
    is_transposed = graph.chance(0.35)
    y = _weights(graph, (*batch, *((columns, depth) if is_transposed else (depth, columns))), x)
    start, bound = _accumulator(graph, (*outer, columns), x, y, depth)
    name = {(1, 2): "vecmat", (2, 2): "matmul", (3, 3): "batch_matmul"}.get((rank, len(y.shape)))
    if name and not is_transposed:
        return _named(graph, name, [x, y], start, bound)
    *rows, column = loops(start)
    inner = [column, "k"] if is_transposed else ["k", column]
    body, factors = [], ["%a", "%b"]
    if x.dtype != start.dtype:
        body = [f"{name}_wide = {conversion(name, x.dtype, start.dtype)}" for name in factors]
        factors = ["%a_wide", "%b_wide"]
    body.append(f"%product = {arithmetic('mul', start.dtype)} {', '.join(factors)} : {start.dtype}")
    body.append(f"%r = {arithmetic('add', start.dtype)} %out, %product : {start.dtype}")
    reads = [(x, [*rows, "k"]), (y, [*rows[: len(batch)], *inner])]
    return graph.nest(reads, start, body, bound, ["k"])


@step(6, "conv pooling")
def convolution(graph: Graph, x: Node) -> Node:
    """Add a convolution, a depthwise one, or a pooling."""
    require(len(x.shape) >= 3)
    if len(x.shape) == 3:
        x = _expanded(graph, x, 0, (1, x.shape[0]))
    kind = graph.pick(("nhwc", "nhwc", "nchw", "depthwise", "max", "sum"))
    spatial, channel = ((2, 3), 1) if kind == "nchw" else ((1, 2), 3)
    if graph.chance(0.5):
        x = graph.bounded(graph.pad(x, spatial, graph.between(0, 1), 1), graph.bounds[x])
    stride, dilation = graph.pick(((1, 1), (1, 1), (2, 1), (1, 2)))
    window, shape, channels = [], list(x.shape), x.shape[channel]
    for axis in spatial:
        require(type(x.shape[axis]) is int)
        window.append(graph.between(1, min(3, (x.shape[axis] - 1) // dilation + 1)))
        shape[axis] = (x.shape[axis] - (window[-1] - 1) * dilation - 1) // stride + 1
    attributes = f"{{dilations = dense<{dilation}> : tensor<2xi64>,"
    attributes += f" strides = dense<{stride}> : tensor<2xi64>}}"
    terms = math.prod(window)
    if kind in ("max", "sum"):
        require(graph.is_exact or x.dtype == "f32")
        start = graph.filled(tuple(shape), x.dtype, -graph.bounds[x] if kind == "max" else 0)
        operands = [x, graph.empty(tuple(window), x.dtype)]
        bound = graph.bounds[x] * (terms if kind == "sum" else 1)
        return _named(graph, f"pooling_nhwc_{kind} {attributes}", operands, start, bound)
    if kind != "depthwise":
        shape[channel], terms = graph.size(), terms * channels
    name, filters = {
        "nhwc": ("conv_2d_nhwc_hwcf", (*window, channels, shape[channel])),
        "nchw": ("conv_2d_nchw_fchw", (shape[channel], channels, *window)),
        "depthwise": ("depthwise_conv_2d_nhwc_hwc", (*window, channels)),
    }[kind]
    y = _weights(graph, filters, x)
    start, bound = _accumulator(graph, tuple(shape), x, y, terms)
    return _named(graph, f"{name} {attributes}", [x, y], start, bound)


@step(5, "reduction reduce")
def reduction(graph: Graph, x: Node) -> Node:
    require(len(x.shape) > 1)
    axes = graph.shuffled(range(len(x.shape)))[: graph.between(1, len(x.shape) - 1)]
    return _reduced(graph, x, sorted(axes), graph.pick(("add", "add", "max")))


@step(1, "softmax")
def softmax(graph: Graph, x: Node) -> Node:
    x, axis = _inexact(graph, x), graph.between(0, len(x.shape) - 1)
    operands = f"ins({listing(x)}) outs({listing(graph.empty(x.shape, 'f32'))})"
    operation = f"linalg.softmax dimension({axis}) {operands} -> $T"
    return graph.bounded(graph.emit(operation, x.shape, "f32"), 1)


@step(1, "rsqrt")
def norm(graph: Graph, x: Node) -> Node:
    """Divide each row by the root of the sum of its squares."""
    require(len(x.shape) > 1)
    x = _inexact(graph, x)
    squares = graph.mapped(x, ["%r = arith.mulf %a, %a : f32"], graph.bounds[x] ** 2)
    sums = _reduced(graph, squares, [len(x.shape) - 1], "add")
    body = [f"%safe = arith.addf %b, {graph.scalar(0.5, 'f32')} : f32"]
    body += ["%factor = math.rsqrt %safe : f32", "%r = arith.mulf %a, %factor : f32"]
    return graph.nest([(x, loops(x)), (sums, loops(sums))], graph.empty(x.shape, "f32"), body, 1)


@step(1, " ".join(_ACTIVATIONS))
def activation(graph: Graph, x: Node) -> Node:
    x = graph.clamped(_inexact(graph, x), -4, 2)
    return graph.mapped(x, [f"%r = math.{graph.pick(_ACTIVATIONS)} %a : f32"], 8)


@step(4, "attention")
def attention(graph: Graph, x: Node) -> Node:
    require(len(x.shape) == 3 and type(x.shape[2]) is int and graph.bounds[x] <= 8)
    require(x.dtype in ("f16", "f32"))
    batch, queries, head = x.shape
    types = Types(x.dtype, "f32", x.dtype)
    operation = Attention(batch, queries, graph.size(), head, types, graph.pick(_MASKS))
    _, *others = operation.operands.values()
    operands = [x, *(graph.given(kind.shape, kind.dtype, -1, 2) for kind in others)]
    graph.is_exact = graph.is_printed_form = False
    return graph.bounded(operation.write(graph, operands, ""), 2)


@step(5, "pad")
def pad(graph: Graph, x: Node) -> Node:
    low, high = ([graph.pick((0, 0, 1, 2, 3)) for _ in x.shape] for _ in range(2))
    require(any(low + high))
    border = graph.scalar(graph.pick((0, 0, 1, -2)), x.dtype)
    lines = [
        f"tensor.pad {x.name} low{low} high{high} {{",
        f"^bb0({', '.join(f'%{loop}: index' for loop in loops(x))}):",
        f"  tensor.yield {border} : {x.dtype}",
        f"}} : {x.type} to $T",
    ]
    shape = tuple(map(sum, zip(low, x.shape, high, strict=True)))
    return graph.bounded(graph.emit("\n".join(lines), shape, x.dtype), max(graph.bounds[x], 2))


@step(4, "extract_slice")
def extract(graph: Graph, x: Node) -> Node:
    window, shape = _window(graph, x)
    if len(shape) > 1 and type(shape[0]) is int and shape[0] == 1:
        shape = shape[1:]
    operation = f"tensor.extract_slice {x.name}{window} : {x.type} to $T"
    return graph.bounded(graph.emit(operation, shape, x.dtype), graph.bounds[x])


@step(4, "insert_slice")
def insert(graph: Graph, x: Node) -> Node:
    return _inserted(graph, x, *_window(graph, x))


@step(4, "extract_slice")
def resample(graph: Graph, x: Node) -> Node:
    """Read it with a stride, from an offset, backwards or upsampled, within a computation."""
    axis = graph.static_axis(x, 2)
    size, loop = x.shape[axis], f"d{axis}"
    index, size = graph.pick(
        (
            (f"{loop} * 2", (size + 1) // 2),
            (f"{loop} * 3", (size + 2) // 3),
            (f"{loop} + 1", size - 1),
            (f"-{loop} + {size - 1}", size),
            (f"{loop} floordiv 2", size * 2),
        )
    )
    start = graph.empty(_with(x.shape, axis, size), x.dtype)
    body = [f"%r = {arithmetic('add', x.dtype)} %a, %a : {x.dtype}"]
    return graph.nest([(x, _with(loops(x), axis, index))], start, body, 2 * graph.bounds[x])


@step(4, "concat")
def concat(graph: Graph, x: Node) -> Node:
    axis = graph.between(0, len(x.shape) - 1)
    y = graph.operand(x.shape if graph.chance(0.5) else _with(x.shape, axis, graph.size()), x.dtype)
    first, second = graph.shuffled([x, y])
    return graph.bounded(graph.concat(first, second, axis), max(graph.bounds[x], graph.bounds[y]))


@step(4, "transpose")
def transpose(graph: Graph, x: Node) -> Node:
    order = graph.shuffled(range(len(x.shape)))
    require(order != sorted(order))
    empty = graph.empty(tuple(x.shape[axis] for axis in order), x.dtype)
    operation = f"linalg.transpose ins({listing(x)}) outs({listing(empty)}) permutation = {order}"
    return graph.bounded(graph.emit(operation, empty.shape, x.dtype), graph.bounds[x])


@step(5, "collapse_shape expand_shape reshape")
def reshape(graph: Graph, x: Node) -> Node:
    if len(x.shape) > graph.between(1, 3):
        joined = graph.join_axes(x, graph.between(0, len(x.shape) - 2))
        return graph.bounded(joined, graph.bounds[x])
    size = x.shape[axis := graph.static_axis(x)]
    outer = graph.pick([factor for factor in range(2, min(size, 65)) if size % factor == 0] or [1])
    return _expanded(graph, x, axis, (outer, size // outer))


@step(2, "broadcast")
def broadcast(graph: Graph, x: Node) -> Node:
    require(len(x.shape) < 4)
    axis = graph.between(0, len(x.shape))
    start = graph.empty((*x.shape[:axis], graph.size(), *x.shape[axis:]), x.dtype)
    return graph.nest([(x, _with(loops(start), axis))], start, [], graph.bounds[x])


@step(3, "extract gather")
def gather(graph: Graph, x: Node) -> Node:
    axis = graph.between(0, len(x.shape) - 1)
    indices = graph.given((graph.size(),), "i32", 0, min(x.shape[axis] - 1, 255))
    body = [f"%d{other} = linalg.index {other} : index" for other in range(len(x.shape))]
    body[axis] = f"%d{axis} = arith.index_cast %a : i32 to index"
    body.append(f"%r = tensor.extract {x.name}[%{', %'.join(loops(x))}] : {x.type}")
    start = graph.empty(_with(x.shape, axis, *indices.shape), x.dtype)
    return graph.nest([(indices, [f"d{axis}"])], start, body, graph.bounds[x])


@step(2, "scatter")
def scatter(graph: Graph, x: Node) -> Node:
    """Add rows to it. Several may go to one place."""
    require(graph.is_exact)
    count = graph.between(1, 5)
    updates = graph.operand((count, *x.shape[1:]), x.dtype)
    indices = graph.given((count, 1), "i32", 0, min(x.shape[0] - 1, 255))
    lines = [
        "iree_linalg_ext.scatter dimension_map = [0] unique_indices(false)"
        f" ins({listing(updates, indices)}) outs({listing(x)}) {{",
        f"^bb0(%a: {x.dtype}, %out: {x.dtype}):",
        f"  %r = {arithmetic('add', x.dtype)} %a, %out : {x.dtype}",
        f"  iree_linalg_ext.yield %r : {x.dtype}",
        "} -> $T",
    ]
    bound = graph.bounds[x] + count * graph.bounds[updates]
    return graph.bounded(graph.emit("\n".join(lines), x.shape, x.dtype), bound)


@step(3, "for while")
def loop(graph: Graph, x: Node) -> Node:
    """Update one slice in each turn: of the carried value, or of a copy that is added to it."""
    require(graph.is_exact)
    axis = graph.static_axis(x, 2)
    turns = graph.between(2, min(x.shape[axis], 4))
    zero, one, end = (graph.scalar(number, "index") for number in (0, 1, turns))
    if graph.chance(0.6):  # so that the compiler cannot unroll it
        count = graph.given((), "i32", turns, turns)
        end = graph.emit(f"tensor.extract {count.name}[] : {count.type}", (), "i32").name
        end = graph.emit(f"arith.index_cast {end} : i32 to index", (), "index").name
    start, first = graph.operand(x.shape, x.dtype), len(graph.lines)
    carried = graph.bounded(Node("%carried", x.shape, x.dtype), graph.bounds[start])
    shape, rank = _with(x.shape, axis, 1), len(x.shape)
    window = _spelt_window(graph, _with(["0"] * rank, axis, "%turn"), shape, [1] * rank)
    terms = [_inserted(graph, carried, window, shape), x]
    if graph.chance(0.6):
        terms = [carried, _inserted(graph, x, window, shape)]
    body = [f"%r = {arithmetic('add', x.dtype)} %a, %b : {x.dtype}"]
    bound = graph.bounds[terms[0]] + turns * graph.bounds[terms[1]]
    reads = [(term, loops(x)) for term in terms]
    total = graph.nest(reads, graph.empty(x.shape, x.dtype), body, bound)
    inner, graph.lines[first:] = [*graph.lines[first:], f"scf.yield {listing(total)}"], []
    header = f"scf.for %turn = {zero} to {end} step {one} iter_args(%carried = {start.name})"
    return graph.bounded(graph.emit(region(f"{header} -> ($T)", inner), x.shape, x.dtype), bound)


def _with(items: Sequence[T], axis: int, *new: T) -> tuple[T, ...]:
    """Return the items, with the one at `axis` replaced by these."""
    return (*items[:axis], *new, *items[axis + 1 :])


def _named(graph: Graph, name: str, operands: Sequence[Node], start: Node, bound: int) -> Node:
    operation = f"linalg.{name} ins({listing(*operands)}) outs({listing(start)}) -> $T"
    return graph.bounded(graph.emit(operation, start.shape, start.dtype), bound)


def _weights(graph: Graph, shape: Shape, x: Node) -> Node:
    """Return what to multiply a value with: as it is, dequantised, or from another producer."""
    if graph.palette.weight_dtypes and graph.chance(0.25):
        stored = graph.pick(graph.palette.weight_dtypes)
        if stored != "i4" or (type(shape[-1]) is int and shape[-1] % 2 == 0):  # whole bytes
            return graph.cast(graph.given(shape, stored), x.dtype)
    y = graph.operand(shape, x.dtype)
    return unary(graph, y) if graph.chance(0.2) else y


def _accumulator(graph: Graph, shape: Shape, x: Node, y: Node, terms: int) -> tuple[Node, int]:
    """Return what a sum of products starts from, and the bound of its result."""
    bound, dtype = graph.bounds[x] * graph.bounds[y] * terms, x.dtype
    if not (graph.is_exact and bound < WHOLE_UP_TO[dtype] and graph.chance(0.3)):
        dtype = "i32" if is_integer(dtype) else "f32"
    if graph.chance(0.2):
        start = graph.operand(shape, dtype)
    else:
        start = graph.filled(shape, dtype, graph.pick((0, 0, 0, 0, 1)))
    return start, bound + graph.bounds[start]


def _reduced(graph: Graph, x: Node, axes: Sequence[int], verb: str) -> Node:
    bound = graph.bounds[x] * (math.prod(x.shape[axis] for axis in axes) if verb == "add" else 1)
    if bound > WHOLE_UP_TO[x.dtype] or not graph.is_exact:
        x = graph.cast(x, "i32" if is_integer(x.dtype) else "f32")
    kept = [axis for axis in range(len(x.shape)) if axis not in axes]
    shape = tuple(x.shape[axis] for axis in kept)
    start = graph.filled(shape, x.dtype, 0 if verb == "add" else -bound)
    index = [f"d{kept.index(axis)}" if axis in kept else f"k{axis}" for axis in range(len(x.shape))]
    operation = arithmetic(verb, x.dtype) if verb == "add" else extreme(verb, x.dtype)
    body = [f"%r = {operation} %a, %out : {x.dtype}"]
    return graph.nest([(x, index)], start, body, bound, [f"k{axis}" for axis in axes])


def _inexact(graph: Graph, x: Node) -> Node:
    """Return it in f32, and small enough for an exponential. No later step may jump at a tie."""
    x, graph.is_exact = graph.cast(x, "f32"), False
    if graph.bounds[x] <= 16:
        return x
    factor = graph.scalar(16 / 2 ** graph.bounds[x].bit_length(), "f32")
    return graph.mapped(x, [f"%r = arith.mulf %a, {factor} : f32"], 16)


def _expanded(graph: Graph, x: Node, axis: int, sizes: Shape) -> Node:
    shape = _with(x.shape, axis, *sizes)
    groups = [[at, at + 1] if at == axis else [at + (at > axis)] for at in range(len(x.shape))]
    how = f"{groups} output_shape [{', '.join(graph.spelt(shape))}]"
    operation = f"tensor.expand_shape {x.name} {how} : {x.type} into $T"
    return graph.bounded(graph.emit(operation, shape, x.dtype), graph.bounds[x])


def _window(graph: Graph, x: Node) -> tuple[str, Shape]:
    """Draw a part of a value. Return its offsets, sizes and strides as text, and its shape."""
    offsets, shape, strides = ["0"] * len(x.shape), list(x.shape), [1] * len(x.shape)
    for axis in (graph.static_axis(x, 2), graph.static_axis(x)):
        offset, strides[axis] = graph.between(0, x.shape[axis] // 2), graph.pick((1, 1, 1, 2))
        most = (x.shape[axis] - offset - 1) // strides[axis] + 1
        offsets[axis], shape[axis] = str(offset), graph.between(1, most)
    return _spelt_window(graph, offsets, tuple(shape), strides), tuple(shape)


def _spelt_window(graph: Graph, offsets: Sequence[str], shape: Shape, strides: list[int]) -> str:
    return f"[{', '.join(offsets)}] [{', '.join(graph.spelt(shape))}] {strides}"


def _inserted(graph: Graph, x: Node, window: str, shape: Shape) -> Node:
    part = graph.operand(shape, x.dtype)
    if graph.chance(0.4):
        part = unary(graph, part)
    operation = f"tensor.insert_slice {part.name} into {x.name}{window} : {part.type} into $T"
    bound = max(graph.bounds[x], graph.bounds[part])
    return graph.bounded(graph.emit(operation, x.shape, x.dtype), bound)
