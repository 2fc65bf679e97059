"""Finds the first layer of a model that goes wrong, and names it as its author knows it."""

import json
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ci_tools.debug.triage.builder import INLINE, Builder
from ci_tools.debug.triage.oracle import Oracle, Trial
from ci_tools.debug.triage.record import Layer
from ci_tools.debug.triage.trusted import NO_VALUE, Evaluation, in_own_type
from ci_tools.judge.precision import OWN_TYPES, WIDE, Precision
from ci_tools.judge.values import Poisoned, UndefinedBehaviourError
from ci_tools.mlir import origins
from ci_tools.mlir.parse import Module, Operation
from ci_tools.mlir.syntax import UnreadableError
from ci_tools.run.weights import is_onnx
from ci_tools.toolchain.failure import ToolError
from ci_tools.util.process import run_process

_ROUNDING, _IMPRECISE = 1e-6, 0.01  # how far a norm may move in f64, and in a program's own types
_MASK = 1e30  # a value this large stands for infinity
# In a child, since a large model takes gigabytes to load.
_LIST_NODES = """
import json, sys, onnx
def nodes(graph):
    for node in graph.node:
        yield node.op_type, node.name, [*node.output, ""][0]
        for attribute in node.attribute:
            yield from nodes(attribute.g)
with open(sys.argv[2], "w") as out:
    json.dump(list(nodes(onnx.load(sys.argv[1], load_external_data=False).graph)), out)
"""


class _Summary(NamedTuple):
    """What stays the same about a tensor when a pass reshapes or transposes it."""

    operation: Operation
    size: int
    infinite: int  # or -1, if some elements have no value
    norm: float


def first_changed(evaluation: Evaluation, before: Module, after: Module) -> Operation | None:
    """Return the first operation after a pass that gives what none from its source line gave."""
    old, new = (_summaries(evaluation, module, WIDE) for module in (before, after))
    return next((summary.operation for summary in _diverging(old, new, _ROUNDING)), None)


def first_imprecise(evaluation: Evaluation) -> tuple[Operation, str] | None:
    """Return the first operation that its own types cannot hold, and what happens there."""
    module = evaluation.side.module_at("input", evaluation.candidate.source)
    evaluation.outputs(evaluator := evaluation.evaluator(module))
    exact, rounded = (_summaries(evaluation, module, precision) for precision in (WIDE, OWN_TYPES))
    for summary in _diverging(exact, rounded, _IMPRECISE):
        effect = "overflows" if summary.infinite else f"is over {_IMPRECISE:.0%} off"
        element = summary.operation.result_types[0].element
        return summary.operation, f"{summary.operation.name} {effect} in {element}"
    for narrow in evaluator.narrow_sums:
        return narrow.operation, str(replace(narrow, operation=Operation(narrow.operation.name)))
    return None


def first_misimported(oracle: Oracle, call: Trial) -> tuple[Operation, Trial] | None:
    """Find the first operation of the source on which the import and the trusted side disagree.

    The trial is of that operation alone, on the frontend's values.
    """
    side, whole = oracle.failing, call.candidate
    assert oracle.trusted
    program = side.read(whole.source, whole.function, INLINE)
    given = dict(zip(program.arguments, whole.inputs, strict=True))
    owners = {name: operation for operation in program.ops for name in operation.results}
    exposed = program.sliced(list(owners))
    candidate = oracle.candidate(exposed, [given[name] for name in exposed.arguments])
    right, evaluation = oracle.trusted.right(candidate), Evaluation(side, candidate)
    outputs = evaluation.outputs(evaluation.evaluator(side.module_at("input", candidate.source)))
    given |= dict(zip(owners, right.tensors, strict=False))
    for output, operation in enumerate(owners.values()):
        # Rounding can flip a quantised value anywhere, so an operation must be wrong alone too.
        if right.selected([output]).difference([in_own_type(outputs[output])]):
            others = [other for other in program.ops if other is not operation]
            alone = program.sliced(operation.results, others)
            trial = oracle.attempt(
                oracle.candidate(alone, [*map(given.__getitem__, alone.arguments)])
            )
            if trial.fails:
                return operation, trial
    return None


def layer_at(side: Builder, places: frozenset[str]) -> Layer | None:
    """Name the first layer that has one of these places in the case's source."""
    operations: list[Operation] = []
    weight = None
    with suppress(ToolError, UnreadableError):
        module = side.module_at("input", side.whole)
        operations = [inner for outer in module.operations for _, inner in outer.walk()]
        weight = origins.next_weight(module, places)
    computing = (one for one in operations if one.results and not origins.is_plumbing(one))
    # An operation's places include those of its callers, which other layers share.
    first = next((one for one in computing if one.places and one.places <= places), None)
    if first and first.location and first.location.file != side.job.source_name:
        source = f"{first.location.file}:{first.location.line}"
        return Layer(origins.exported_name(first), source, weight)
    lines = sorted(map(origins.line_of, places))
    if nodes := onnx_nodes(side, [line for _, line in lines]):
        return Layer(nodes[0])
    name = first and origins.exported_name(first)
    source = source_lines(side, places)[0] if lines else ""
    return Layer(name, source, weight) if name or source else None


def source_lines(side: Builder, places: Iterable[str]) -> list[str]:
    """Spell places as `path:line`, in order, with the case's source by its real path."""
    real = {side.job.source_name: str(side.whole.path)}
    lines = sorted(set(map(origins.line_of, places)))
    return [f"{real.get(file, file)}:{line}" for file, line in lines]


def onnx_nodes(side: Builder, lines: Iterable[int]) -> list[str]:
    """Name the nodes at these lines of the imported model, if the case's source is ONNX."""
    module = side.plan.modules[0].module
    if not is_onnx(module):
        return []
    model = side.plan.config.resolve(module.source).path
    return nodes_at(lines, side.whole.path, model, side.scratch)


def nodes_at(lines: Iterable[int], imported: Path, model: Path, scratch: Path) -> list[str]:
    """Return names such as `/layer1/conv (Conv)`, but none where the importer expanded nodes.

    The importer drops the names and keeps the order: the nth Conv of the text is the graph's nth.
    """
    listing = scratch / "nodes.json"
    command = [sys.executable, "-P", "-c", _LIST_NODES, str(model), str(listing)]
    if not listing.exists() and not run_process(command, timeout=600).ok:
        return []
    names = defaultdict(list)
    for kind, name, output in json.loads(listing.read_text()):
        names[kind].append(f"{name} ({kind})" if name else f"the {kind} that gives {output}")
    named = {
        row: name
        for kind, rows in origins.onnx_operator_lines(imported).items()
        if len(rows) == len(names[kind]) and kind != "Constant"
        for row, name in zip(rows, names[kind], strict=True)
    }
    return [named[line] for line in sorted(set(lines)) if line in named]


def _summaries(evaluation: Evaluation, module: Module, precision: Precision) -> list[_Summary]:
    found = []

    def observe(operation: Operation, results: Sequence[Any]) -> None:
        for value in () if origins.is_plumbing(operation) else results:
            if isinstance(value, Poisoned):
                found.append(_Summary(operation, value.array.size, -1, 0.0))
            elif isinstance(value, np.ndarray) and value.ndim:
                sizes = np.abs(value.astype("complex128" if value.dtype.kind == "c" else "float64"))
                finite = sizes[sizes < _MASK]
                norm = float(np.linalg.norm(finite))
                found.append(_Summary(operation, value.size, value.size - finite.size, norm))

    with suppress(UndefinedBehaviourError, *NO_VALUE):  # what came before that still counts
        evaluation.outputs(evaluation.evaluator(module, precision, observe))
    return found


def _diverging(old: list[_Summary], new: list[_Summary], share: float) -> Iterator[_Summary]:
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
            yield summary
