"""Picks cases by id, by shard, and by the expressions of -k and -m, which are as in pytest.

Every host must split shards alike, so only case ids and the given durations order the work. Paths
differ between hosts, so they are compared and never sorted, and times are whole milliseconds, so
that no sum depends on rounding.
"""

import heapq
import math
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from statistics import median_low

import msgspec
from msgspec.structs import replace

from ci_tools.model.case import Case, File, LocalFile, RemoteFile
from ci_tools.model.options import Selection
from ci_tools.model.results import CaseResult, Results, RunRecord
from ci_tools.model.results_file import read_earlier_results
from ci_tools.util import limits
from ci_tools.util.errors import NothingSelectedError, UsageError, suggest
from ci_tools.util.files import key_of, write_atomically

Holds = Callable[[str], bool]
Expression = Callable[[Holds], bool]
Group = list[Case]  # in order of id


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
    return _shard_of(chosen, selection)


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


def _shard_of(cases: Sequence[Case], selection: Selection) -> tuple[list[Case], Selection]:
    """Return the shard's cases, and the selection with the split that they came from."""
    if selection.shard is None:
        return list(cases), selection
    index, count = selection.shard
    shards = split(cases, count, costs_of(cases, selection.durations))
    mine = {case.id for case in shards[index - 1]} if index <= len(shards) else set()
    split_id = key_of([sorted(case.id for case in shard) for shard in shards])[:16]
    return [case for case in cases if case.id in mine], replace(selection, split_id=split_id)


def costs_of(cases: Sequence[Case], durations: str | None) -> dict[str, int]:
    """Return milliseconds by id: the most that any SKU took, and the median for a new case."""
    recorded: dict[str, int] = {}
    for result in read_earlier_results(Path(durations)).cases if durations else ():
        if result.outcome not in ("skip", "error"):  # those stopped before their work
            cost = math.ceil(min(result.seconds, 1e9) * 1000)
            recorded[result.id] = max(cost, recorded.get(result.id, 1))
    usual = median_low([recorded[case.id] for case in cases if case.id in recorded] or [1])
    return {case.id: recorded.get(case.id, usual) for case in cases}


def save_durations(durations: str | None, path: Path) -> None:
    """Write results that hold the times alone, for every job of a matrix to split by."""
    recorded = read_earlier_results(Path(durations)).cases if durations else ()
    cases = tuple(
        CaseResult(result.id, result.outcome, result.stage, "", seconds=result.seconds)
        for result in recorded
    )
    write_atomically(path, msgspec.json.encode(Results(run=RunRecord(""), cases=cases)))


def split(cases: Sequence[Case], count: int, costs: Mapping[str, int]) -> list[Group]:
    """Split cases into at most `count` shards. The longest group goes to the emptiest shard."""

    def longest_first(group: Group) -> tuple[int, str]:
        return -sum(costs[case.id] for case in group), group[0].id

    count = min(count, len(cases))
    groups = _connected(sorted(cases, key=lambda case: case.id), _modules_and_weights)
    # A shared compile or download is worth less than a machine that would stand idle.
    while len(groups) < count:
        longest = min((group for group in groups if len(group) > 1), key=longest_first)
        groups = [group for group in groups if group is not longest]
        by_module = _connected(longest, _modules)
        groups += by_module if len(by_module) > 1 else [[case] for case in longest]
    shards: list[Group] = [[] for _ in range(count)]
    loads = [(0, index) for index in range(count)]
    for group in sorted(groups, key=longest_first):
        load, index = loads[0]
        shards[index] += group
        heapq.heapreplace(loads, (load - longest_first(group)[0], index))
    return shards


def _connected(cases: Group, shares: Callable[[Case], Iterable[object]]) -> list[Group]:
    """Group the cases that share anything, directly or through other cases."""
    parents = list(range(len(cases)))

    def root(index: int) -> int:
        while parents[index] != index:
            parents[index] = parents[parents[index]]
            index = parents[index]
        return index

    first_user: dict[object, int] = {}
    for index, case in enumerate(cases):
        for thing in shares(case):
            parents[root(index)] = root(first_user.setdefault(thing, index))
    groups: dict[int, Group] = {}
    for index, case in enumerate(cases):
        groups.setdefault(root(index), []).append(case)
    return list(groups.values())


def _modules(case: Case) -> list[object]:
    return [(_identity(module.source), module.flags) for module in case.modules]


def _modules_and_weights(case: Case) -> list[object]:
    return [*_modules(case), *(_identity(weights.file) for weights in case.weights)]


def _identity(file: File) -> str:
    if isinstance(file, LocalFile):
        return file.path
    return file.url if isinstance(file, RemoteFile) else key_of(file)
