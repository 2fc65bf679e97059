"""Follows two evaluations of one program: where they part ways, and how far apart they get."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ci_tools.judge.precision import OWN_TYPES, WIDE, NarrowSum, Precision
from ci_tools.judge.sequence import CallSequence
from ci_tools.judge.values import EvaluationError, Poisoned
from ci_tools.mlir.origins import is_plumbing
from ci_tools.mlir.parse import Module, Operation
from ci_tools.model.tensors.tensor import Array

_ROUNDING, _IMPRECISE = 1e-6, 0.01  # how far a norm may move in f64, and in a program's own types
_MASK = 1e30  # a value this large stands for infinity
_SKETCH = (8, 61)  # a prime number of columns, so that no axis of a tensor lines up with them


class Summary(NamedTuple):
    """What is kept of a tensor. All but its sketch stays the same when a pass transposes it."""

    operation: Operation
    size: int
    infinite: int  # or -1, if some elements have no value
    norm: float
    sketch: Array  # a random projection, which keeps the distance between two tensors


class Divergence(NamedTuple):
    errors: list[tuple[Operation, float | None]]  # relative; None where NaN or infinity is new
    first: Operation | None = None  # that is wrong
    effect: str = ""  # what happens there


def summary_of(operation: Operation, array: Array) -> Summary:
    values = np.abs(array) if array.dtype.kind == "c" else array
    values = values.astype("float64").ravel()
    is_finite = np.abs(values) < _MASK
    rows, columns = _SKETCH
    finite = np.pad(np.where(is_finite, values, 0), (0, -values.size % columns))
    signs = np.random.default_rng(0).choice([-1.0, 1.0], (rows, finite.size // columns))
    sketch = (signs @ finite.reshape(-1, columns)).ravel() / np.sqrt(rows)
    infinite = values.size - np.count_nonzero(is_finite)
    return Summary(operation, values.size, int(infinite), float(np.linalg.norm(finite)), sketch)


def across_pass(calls: CallSequence, before: Module, after: Module) -> Divergence:
    """Find the first operation after a pass that gives what none from its source line gave."""
    pairs = list(_with_peers(_observe(calls, before, WIDE)[0], _observe(calls, after, WIDE)[0]))
    # One with the right norm is taken to be right, since the pass may have transposed it.
    errors = [(pair[0].operation, 0.0 if _agrees(*pair) else _error(*pair)) for pair in pairs]
    return Divergence(
        errors, next((pair[0].operation for pair in pairs if not _agrees(*pair)), None)
    )


def in_own_types(calls: CallSequence, module: Module) -> Divergence:
    """Find the first operation that its own types cannot hold."""
    exact, narrow_sums = _observe(calls, module, WIDE)
    pairs = list(_with_peers(exact, _observe(calls, module, OWN_TYPES)[0]))
    errors = [(pair[0].operation, _error(*pair)) for pair in pairs]
    for found in (pair[0] for pair in pairs if not _agrees(*pair, _IMPRECISE)):
        effect = "overflows" if found.infinite else f"is over {_IMPRECISE:.0%} off"
        element = found.operation.result_types[0].element
        return Divergence(errors, found.operation, f"{found.operation.name} {effect} in {element}")
    for narrow in narrow_sums:  # the evaluator sums widely, so its errors would not show the loss
        effect = str(replace(narrow, operation=Operation(narrow.operation.name)))
        return Divergence([], narrow.operation, effect)
    return Divergence(errors)


def dispatch_errors(
    calls: CallSequence, module: Module, seen: Iterable[Summary]
) -> list[tuple[Operation, float | None]]:
    """Hold what a device's dispatches wrote against an evaluation of the whole module."""
    exact = _observe(calls, module, WIDE, lambda operation: operation.name == "flow.dispatch")[0]
    return [(pair[0].operation, _error(*pair)) for pair in _with_peers(exact, seen)]


def error_between(right: Summary, found: Summary) -> float | None:
    return _error(found, [right])


def _observe(
    calls: CallSequence,
    module: Module,
    precision: Precision,
    is_wanted: Callable[[Operation], bool] = lambda operation: not is_plumbing(operation),
) -> tuple[list[Summary], list[NarrowSum]]:
    found = []

    def observe(operation: Operation, results: Sequence[Any]) -> None:
        for value in results if is_wanted(operation) else ():
            if isinstance(value, Poisoned):
                found.append(Summary(operation, value.array.size, -1, 0.0, np.zeros(1)))
            elif isinstance(value, np.ndarray) and value.ndim:
                found.append(summary_of(operation, value))

    with suppress(EvaluationError):  # what came before that still counts
        return found, calls.run(module, precision, observe).narrow_sums
    return found, []


def _with_peers(
    old: Iterable[Summary], new: Iterable[Summary]
) -> Iterator[tuple[Summary, list[Summary]]]:
    """Pair each new tensor with the old ones that it may stand for, if there are any."""
    by_size = defaultdict(list)
    for summary in old:
        by_size[summary.size].append(summary)
    for summary in new:
        places = summary.operation.places
        if peers := [peer for peer in by_size[summary.size] if peer.operation.places & places]:
            yield summary, peers


def _agrees(summary: Summary, peers: Sequence[Summary], share: float = _ROUNDING) -> bool:
    return any(
        peer.infinite == summary.infinite and abs(peer.norm - summary.norm) <= share * peer.norm
        for peer in peers
    )


def _error(summary: Summary, peers: Sequence[Summary]) -> float | None:
    """Return the distance to the nearest peer, as a share of that one's norm."""
    distances = (
        float(np.linalg.norm(summary.sketch - peer.sketch)) / (peer.norm or summary.norm or 1)
        for peer in peers
        if peer.infinite == summary.infinite
    )
    return min(distances, default=None)
