"""Affine maps, evaluated on integers or on NumPy arrays of them."""

import ast
import operator
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

from ci_tools.mlir.syntax import UnreadableError, split_list

_MAP = re.compile(r"affine_map<\(([^)]*)\)(?:\[([^\]]*)\])? -> \(([^<>]*)\)>")
# Python gives these the precedence that MLIR gives the words.
_AS_PYTHON = {"floordiv": "//", "mod": "%", "ceildiv": "@"}
_OPERATORS: dict[type, Callable[[Any, Any], Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.MatMult: lambda left, right: -(-left // right),
}


@dataclass(frozen=True)
class AffineMap:
    variables: tuple[str, ...]  # the dimensions, then the symbols
    results: tuple[str, ...]

    def __call__(self, values: Sequence[Any]) -> tuple[Any, ...]:
        named = dict(zip(self.variables, values, strict=True))
        return tuple(_evaluate(_parsed(result), named) for result in self.results)

    @cached_property
    def is_linear(self) -> bool:
        return not re.search("|".join(_AS_PYTHON), " ".join(self.results))

    @cached_property
    def plain(self) -> tuple[int | None, ...]:
        """Return for each result the variable that it is, or None if it is computed."""
        known = self.variables
        return tuple(known.index(result) if result in known else None for result in self.results)

    @cached_property
    def used(self) -> frozenset[int]:
        words = set(re.findall(r"\w+", " ".join(self.results)))
        return frozenset(index for index, name in enumerate(self.variables) if name in words)


def maps_in(text: str) -> list[AffineMap]:
    return [
        AffineMap((*split_list(dimensions), *split_list(symbols)), tuple(split_list(results)))
        for dimensions, symbols, results in _MAP.findall(text)
    ]


@cache
def _parsed(expression: str) -> ast.expr:
    spelt = re.sub(r"\w+", lambda word: _AS_PYTHON.get(word[0], word[0]), expression)
    try:
        return ast.parse(spelt, mode="eval").body
    except SyntaxError as error:
        raise UnreadableError(f"{expression} is not an affine expression") from error


def _evaluate(node: ast.expr, named: Mapping[str, Any]) -> Any:
    match node:
        case ast.Name(name):
            return named[name]
        case ast.Constant(int(number)):
            return number
        case ast.UnaryOp(ast.USub(), operand):
            return -_evaluate(operand, named)
        case ast.BinOp(left, kind, right) if type(kind) in _OPERATORS:
            return _OPERATORS[type(kind)](_evaluate(left, named), _evaluate(right, named))
    raise UnreadableError(f"{ast.unparse(node)} is not an affine expression")
