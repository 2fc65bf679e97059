"""Follows the integer arithmetic that computes sizes and loop bounds."""

import operator
import re
from collections.abc import Callable, Mapping

from ci_tools.mlir.affine import maps_in
from ci_tools.mlir.syntax import VALUE, results_of

Integers = Mapping[str, int]  # the values that are known, by name

_OPERATION = re.compile(r"%\S+(?:, %\S+)* = ([\w.]+)(.*)")
_LITERAL = re.compile(r" (?:(-?\d+) : (?:index|i\d+)|(true)|false)$")
_ARITHMETIC: dict[str, Callable[..., int]] = {
    "addi": operator.add,
    "subi": operator.sub,
    "muli": operator.mul,
    "andi": operator.and_,
    "ori": operator.or_,
    "xori": operator.xor,
    "shli": lambda left, right: left << min(max(right, 0), 64),
    "divsi": lambda left, right: abs(left) // abs(right) * (1 if left * right >= 0 else -1),
    "remsi": lambda left, right: abs(left) % abs(right) * (1 if left >= 0 else -1),
    "remui": operator.mod,
    "select": lambda condition, left, right: left if condition else right,
    **dict.fromkeys(("divui", "floordivsi"), operator.floordiv),
    **dict.fromkeys(("ceildivsi", "ceildivui"), lambda left, right: -(-left // right)),
    **dict.fromkeys(("maxsi", "maxui"), max),
    **dict.fromkeys(("minsi", "minui"), min),
}
_UNCHANGED = re.compile(
    r"arith\.(?:index_cast(?:ui)?|ext[su]i|trunci)|util\.(?:assume\.int|optimization_barrier)"
    r"|\w+\.dispatch\.workload\.ordinal"
)


def integers_defined_by(text: str, known: Integers) -> dict[str, int]:
    """The results of one operation, without its locations, as far as `known` decides them."""
    if not (found := _OPERATION.match(text.replace("\n", " "))):
        return {}
    name, rest = found.groups()
    results, operands = results_of(text), [known.get(value) for value in VALUE.findall(rest)]
    if _UNCHANGED.fullmatch(name):
        pairs = zip(results, operands, strict=False)
        return {result: value for result, value in pairs if value is not None}
    if None in operands:
        return {}
    try:
        value = _computed(name, rest, [operand or 0 for operand in operands])
    except ZeroDivisionError:
        return {}
    return {} if value is None else {results[0]: value}


def _computed(name: str, rest: str, operands: list[int]) -> int | None:
    dialect, _, short = name.partition(".")
    if name == "arith.constant":
        literal = _LITERAL.match(rest)
        return int(literal[1] or bool(literal[2])) if literal else None
    if name == "arith.cmpi":
        return int(getattr(operator, rest.partition(",")[0][-2:])(*operands))
    if name == "util.align":
        return -(-operands[0] // operands[1]) * operands[1]
    if dialect == "arith" and short in _ARITHMETIC:
        return _ARITHMETIC[short](*operands)
    if dialect == "affine" and short in ("apply", "min", "max"):
        return int((max if short == "max" else min)(maps_in(rest)[0](operands)))
    return None
