"""Picks cases by id, by shard, and by the expressions of -k and -m, which are as in pytest."""

import re
from collections.abc import Callable, Sequence

from ci_tools.model.case import Case
from ci_tools.model.options import Selection
from ci_tools.suites.sharding import shard_of
from ci_tools.util import limits
from ci_tools.util.errors import NothingSelectedError, UsageError, suggest

Holds = Callable[[str], bool]
Expression = Callable[[Holds], bool]


def parse_expression(text: str, option: str) -> Expression:
    """Return a function that takes a test for single words. An empty expression is true."""
    parser = _ExpressionParser(text, option)
    return parser.whole() if text.strip() else lambda _: True


class _ExpressionParser:
    def __init__(self, text: str, option: str) -> None:
        self._text, self._option = text, option
        self._tokens = list(re.finditer(r"[()]|[^\s()]+", text))
        self._next = 0

    def whole(self) -> Expression:
        if len(self._tokens) > limits.EXPRESSION_WORDS:
            raise self._error(f"at most {limits.EXPRESSION_WORDS} words")
        expression = self._either(0)
        if self._peek():
            raise self._error("'and' or 'or'")
        return expression

    def _either(self, depth: int) -> Expression:
        parts = [self._both(depth)]
        while self._take("or"):
            parts.append(self._both(depth))
        return lambda holds: any(part(holds) for part in parts)

    def _both(self, depth: int) -> Expression:
        parts = [self._one(depth)]
        while self._take("and"):
            parts.append(self._one(depth))
        return lambda holds: all(part(holds) for part in parts)

    def _one(self, depth: int) -> Expression:
        if depth > limits.EXPRESSION_DEPTH:
            raise self._error(f"nesting of at most {limits.EXPRESSION_DEPTH}")
        if self._take("not"):
            inner = self._one(depth + 1)
            return lambda holds: not inner(holds)
        if self._take("("):
            inner = self._either(depth + 1)
            if not self._take(")"):
                raise self._error("')'")
            return inner
        word = self._peek()
        if word in ("", "and", "or", ")"):
            raise self._error("a word")
        self._next += 1
        return lambda holds: holds(word)

    def _peek(self) -> str:
        return self._tokens[self._next][0] if self._next < len(self._tokens) else ""

    def _take(self, token: str) -> bool:
        found = self._peek() == token
        self._next += found
        return found

    def _error(self, wanted: str) -> UsageError:
        column = self._tokens[self._next].start() if self._peek() else len(self._text)
        return UsageError(
            f"{self._option} {self._text[:80]!r}: expected {wanted} at column {column + 1}. "
            "Write it like 'punet and not (fp8 or slow)'."
        )


def select(cases: Sequence[Case], selection: Selection) -> tuple[list[Case], Selection]:
    """Return the selected cases, and the selection to store in the results.

    Raises when nothing is selected. One shard of a selection may be empty.
    """
    keywords = parse_expression(selection.keywords or "", "-k")
    markers = parse_expression(selection.markers or "", "-m")
    ids = {case.id for case in cases}
    if unknown := next((wanted for wanted in selection.only if wanted not in ids), None):
        raise NothingSelectedError(f"no case has the id {unknown!r}. {suggest(unknown, ids, 10)}")
    only = set(selection.only) or ids

    def is_wanted(case: Case) -> bool:
        name = case.id.lower()
        return keywords(lambda word: word.lower() in name) and markers(case.markers.__contains__)

    chosen = [case for case in cases if case.id in only and is_wanted(case)]
    if not chosen:
        problem = f"none of the {len(cases)} cases is selected"
        raise NothingSelectedError(f"{problem}. `iree-ci list` with no -k or -m shows them all.")
    return shard_of(chosen, selection)
