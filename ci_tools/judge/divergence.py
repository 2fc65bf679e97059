"""Finds the first operation at which two evaluations of one program part ways."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ci_tools.judge.evaluator import Evaluator
from ci_tools.judge.interpreter import Observer
from ci_tools.judge.precision import OWN_TYPES, WIDE, NarrowSum, Precision
from ci_tools.judge.values import EvaluationError, Poisoned
from ci_tools.mlir.origins import is_plumbing
from ci_tools.mlir.parse import Module, Operation

_ROUNDING, _IMPRECISE = 1e-6, 0.01  # how far a norm may move in f64, and in a program's own types
_MASK = 1e30  # a value this large stands for infinity

# It makes the program's calls on a module, and returns the evaluator that made them.
Run = Callable[[Module, Precision, Observer], Evaluator]


class _Summary(NamedTuple):
    """What stays the same about a tensor when a pass reshapes or transposes it."""

    operation: Operation
    size: int
    infinite: int  # or -1, if some elements have no value
    norm: float


def first_changed(run: Run, before: Module, after: Module) -> Operation | None:
    """Return the first operation after a pass that gives what none from its source line gave."""
    found = _first_diverging(
        _observe(run, before, WIDE)[0], _observe(run, after, WIDE)[0], _ROUNDING
    )
    return found.operation if found else None


def first_imprecise(run: Run, module: Module) -> tuple[Operation, str] | None:
    """Return the first operation that its own types cannot hold, and what happens there."""
    exact, narrow_sums = _observe(run, module, WIDE)
    if found := _first_diverging(exact, _observe(run, module, OWN_TYPES)[0], _IMPRECISE):
        effect = "overflows" if found.infinite else f"is over {_IMPRECISE:.0%} off"
        element = found.operation.result_types[0].element
        return found.operation, f"{found.operation.name} {effect} in {element}"
    for narrow in narrow_sums:
        return narrow.operation, str(replace(narrow, operation=Operation(narrow.operation.name)))
    return None


def _observe(
    run: Run, module: Module, precision: Precision
) -> tuple[list[_Summary], list[NarrowSum]]:
    found = []

    def observe(operation: Operation, results: Sequence[Any]) -> None:
        for value in () if is_plumbing(operation) else results:
            if isinstance(value, Poisoned):
                found.append(_Summary(operation, value.array.size, -1, 0.0))
            elif isinstance(value, np.ndarray) and value.ndim:
                sizes = np.abs(value.astype("complex128" if value.dtype.kind == "c" else "float64"))
                finite = sizes[sizes < _MASK]
                norm = float(np.linalg.norm(finite))
                found.append(_Summary(operation, value.size, value.size - finite.size, norm))

    with suppress(EvaluationError):  # what came before that still counts
        return found, run(module, precision, observe).narrow_sums
    return found, []


def _first_diverging(old: list[_Summary], new: list[_Summary], share: float) -> _Summary | None:
    by_size = defaultdict(list)
    for summary in old:
        by_size[summary.size].append(summary)
    for summary in new:
        places = summary.operation.places
        peers = [peer for peer in by_size[summary.size] if peer.operation.places & places]
        if peers and not any(
            peer.infinite == summary.infinite and abs(peer.norm - summary.norm) <= share * peer.norm
            for peer in peers
        ):
            return summary
    return None
