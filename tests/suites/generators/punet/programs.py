"""Single operations, in the forms that the shipped specs match."""

from ci_tools.mlir.write import FunctionWriter
from ci_tools.model.tensors.dtypes import TensorType


def matmul(name, rows, n, k, dtype):
    """A shift for each image keeps the compiler from folding the batch axis away."""
    function = FunctionWriter(compact=True)
    wide, widen, kind = ("i32", "extsi", "i") if dtype == "i8" else ("f32", "extf", "f")
    left = function.argument("left", TensorType((*rows, k), dtype))
    right = function.argument("right", TensorType((n, k), dtype))
    body = [
        f"%x = arith.{widen} %a : {dtype} to {wide}",
        f"%y = arith.{widen} %b : {dtype} to {wide}",
        f"%product = arith.mul{kind} %x, %y : {wide}",
        f"%total = arith.add{kind} %sum, %product : {wide}",
    ]
    if len(rows) == 1:
        return function.text(name, function.generic("mk,nk->mn", [left, right], wide, body))
    sums = function.generic("bmk,nk->bmn", [left, right], wide, body)
    shift = function.argument("shift", TensorType((rows[0], n), wide))
    add = [f"%shifted = arith.add{kind} %a, %b : {wide}"]
    return function.text(name, function.generic("bmn,bn->bmn", [sums, shift], wide, add))


def projection(name, heads, tokens, k, result_axes):
    """An int8 matmul that gives each head its own axis. A shift for each keeps it from folding away."""
    function = FunctionWriter(compact=True)
    left = function.argument("left", TensorType((2, tokens, k), "i8"))
    right = function.argument("right", TensorType((heads, 64, k), "i8"))
    body = [
        "%x = arith.extsi %a : i8 to i32",
        "%y = arith.extsi %b : i8 to i32",
        "%product = arith.muli %x, %y : i32",
        "%total = arith.addi %sum, %product : i32",
    ]
    sums = function.generic(f"btk,hck->{result_axes}", [left, right], "i32", body)
    shift = function.argument("shift", TensorType((2, heads), "i32"))
    add = ["%shifted = arith.addi %a, %b : i32"]
    shifted = function.generic(f"{result_axes},bh->{result_axes}", [sums, shift], "i32", add)
    return function.text(name, shifted)


def attention(name, dtype, folded, value_axes, queries=256, scale=None):
    """Likewise, putting the heads back beside their channels keeps them apart from the batch."""
    function = FunctionWriter(compact=True)
    sizes = {"b": 2, "h": 10, "m": queries, "t": 128, "d": 64, "n": 64}
    terms = ["bhmd", "bhtd", f"bh{value_axes}"]
    operands = [
        function.argument(term, TensorType(tuple(sizes[axis] for axis in term), dtype))
        for term in terms
    ]
    wide = "f16" if dtype == "f16" else "f32"
    result = function.empty(operands[0].shape, wide)
    names = ", ".join(
        [
            *(operand.name for operand in operands),
            function.scalar(0.125, scale or wide),
            result.name,
        ]
    )
    types = ", ".join([*(operand.type for operand in operands), scale or wide, result.type])
    maps = function.indexing_maps("bhmndt", [*terms, "", "bhmn"])
    operation = (
        f'"iree_linalg_ext.attention"({names}) ({{ ^bb0(%s: f32): iree_linalg_ext.yield %s : f32 }})'
        f" {{{maps}}} : ({types}) -> $T"
    )
    mixed = function.emit(operation, result.shape, wide)
    return function.text(
        name, mixed if folded else function.generic("bhmn->bmhn", [mixed], wide, ())
    )
