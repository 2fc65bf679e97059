"""Traces operations back to the model's source lines, exported names, weights and ONNX nodes."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from ci_tools.mlir.dispatches import Dispatch, kernel_of
from ci_tools.mlir.parse import Module, Operation
from ci_tools.mlir.syntax import STRING, UnreadableError

_OPERATOR = re.compile(r'torch\.operator "onnx\.(\w+)"')
_NAME = re.compile(rf"({STRING})(:\d+)?|(#loc\d*)")
# These bear the locations of their operands, or are shared with other dispatches.
_PLUMBING = re.compile(r"\.dispatch\.|tensor\.empty|arith\.constant|linalg\.fill")


def is_plumbing(operation: Operation) -> bool:
    return bool(_PLUMBING.search(operation.name))


def line_of(place: str) -> tuple[str, int]:
    """Split `"file":line:column` into its file and line."""
    file, line, _ = place.rsplit(":", 2)
    return file.strip('"'), int(line)


def exported_name(operation: Operation) -> str | None:
    """Return the first name in its location, such as `jit(f)/block1/dot_general`."""
    seen, pending = set(), _NAME.findall(operation.located.rpartition(" loc(")[2])[::-1]
    while pending:
        text, line, alias = pending.pop()
        if text and not line:
            return str(text[1:-1])
        if alias and alias not in seen:
            seen.add(alias)
            pending += _NAME.findall(operation.aliases.get(alias, ""))[::-1]
    return None


def operations_at(module: Module, places: frozenset[str]) -> list[Operation]:
    """List the operations that compute something and have no place but these.

    To share one is not enough, since an operation's places include those of its callers.
    """
    inner = (operation for outer in module.operations for _, operation in outer.walk())
    computing = (one for one in inner if one.results and not is_plumbing(one))
    return [operation for operation in computing if operation.places and operation.places <= places]


def next_weight(module: Module, start: Operation) -> str | None:
    """Name the first weight that an operation takes, or one that follows from it.

    PyTorch's exporter names each weight by the path of its module, even if it leaves no location.
    """
    for function in module.operations:
        weights: dict[str, str] = {}  # the values that are computed from weights alone
        data: set[str] = set()  # those that depend on an input
        reached: set[str] = set()
        for block in function.regions[0] if function.regions else ():
            data.update(block.arguments)
            for operation in block.operations:
                weight = next(filter(None, map(weights.get, operation.operands)), None)
                if operation.name == "util.global.load":
                    weight = operation.symbol
                if data.isdisjoint(operation.operands):
                    weights |= dict.fromkeys(operation.results, weight) if weight else {}
                    continue
                data.update(operation.results)
                if operation.places >= start.places or not reached.isdisjoint(operation.operands):
                    if weight:
                        return weight.removeprefix("__auto.")
                    reached.update(operation.results)
    return None


def nodes_at(places: Iterable[str], nodes: Mapping[int, str]) -> list[str]:
    lines = sorted({line_of(place)[1] for place in places})
    return [nodes[line] for line in lines if line in nodes]


def nodes_by_line(imported: Path, nodes: Iterable[Sequence[str]]) -> dict[int, str]:
    """Name the ONNX node on each line, as `/layer1/conv (Conv)`, unless it was expanded.

    The importer drops the names and keeps the order: the nth Conv of the text is the graph's nth.
    """
    names = defaultdict(list)
    for kind, name, output in nodes:
        names[kind].append(f"{name} ({kind})" if name else f"the {kind} that gives {output}")
    rows = defaultdict(list)
    with imported.open(errors="replace") as text:
        for number, line in enumerate(text, 1):
            if line.startswith("  }"):  # the graph's own function ends
                break
            if found := _OPERATOR.search(line[:2000]):
                rows[found[1]].append(number)
    return {
        row: name
        for kind in rows
        if len(rows[kind]) == len(names[kind]) and kind != "Constant"
        for row, name in zip(rows[kind], names[kind], strict=True)
    }


def source_places(module: Module, dispatches: Sequence[Dispatch]) -> Iterator[frozenset[str]]:
    """Yield where in the source each dispatch comes from."""
    # A function's own line is part of every location in it, and so says nothing.
    functions = (one.located for one in module.operations if one.name == "util.func")
    headers = module.places(" ".join(text.rpartition("\n")[2] for text in functions))
    owners: dict[str, Dispatch] = {}
    for dispatch in dispatches:
        places = dispatch.places
        # A shared executable keeps the locations of its first caller.
        if owners.setdefault(dispatch.name, dispatch) is dispatch:
            with suppress(UnreadableError):
                places |= places_of(kernel_of(module, dispatch).body[:-1])
        yield places - headers


def places_of(operations: Iterable[Operation]) -> frozenset[str]:
    return frozenset().union(*(one.places for one in operations if not is_plumbing(one)))
