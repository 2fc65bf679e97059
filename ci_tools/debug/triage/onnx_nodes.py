"""Names the nodes of an ONNX model that lines of its imported form come from.

The importer drops the names, but keeps the order: the nth Conv of the text is the nth of the graph.
"""

import json
import re
import sys
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from ci_tools.util.process import run_process

_OPERATOR = re.compile(r'torch\.operator "onnx\.(\w+)"')
_SECONDS = 600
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


def nodes_at(lines: Iterable[int], imported: Path, model: Path, scratch: Path) -> list[str]:
    """Such as `/layer1/conv (Conv)`. Where the importer added or expanded nodes, none is named."""
    listing = scratch / "nodes.json"
    if not run_process(
        [sys.executable, "-P", "-c", _LIST_NODES, model, listing], timeout=_SECONDS
    ).ok:
        return []
    names, rows = defaultdict(list), defaultdict(list)
    for kind, name, output in json.loads(listing.read_text()):
        names[kind].append(f"{name} ({kind})" if name else f"the {kind} that gives {output}")
    with imported.open(errors="replace") as text:
        for number, line in enumerate(text, 1):
            if line.startswith("  }"):  # the graph's own function ends
                break
            if found := _OPERATOR.search(line[:2000]):
                rows[found[1]].append(number)
    named = {
        row: name
        for kind in rows
        if len(rows[kind]) == len(names[kind]) and kind != "Constant"
        for row, name in zip(rows[kind], names[kind], strict=True)
    }
    return [named[line] for line in sorted(set(lines)) if line in named]
