"""Imports an ONNX model with the toolchain's own importer."""

import json
import os
import re
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ci_tools.toolchain.budget import Budget
from ci_tools.toolchain.cache.artifacts import Artifact
from ci_tools.toolchain.cache.store import Cache
from ci_tools.toolchain.control import Control, blame_flags, control_budget, symptom_of
from ci_tools.toolchain.failure import ToolError, explain
from ci_tools.toolchain.locate import Installation, built_for
from ci_tools.toolchain.toolchain import Toolchain
from ci_tools.util.environment import tool_environment
from ci_tools.util.errors import InfrastructureError
from ci_tools.util.files import key_of
from ci_tools.util.packages import require_onnx
from ci_tools.util.process import run_process

SCOPE = "model"
_SOURCE, _WEIGHTS = "model.mlir", "weights.irpa"
_OLDEST_OPSET = 17  # torch-mlir's converters expect at least this
_EXTERNALISE_FROM_BYTES = 1 << 20
# In a child, since a large model takes gigabytes to load.
_DESCRIBE = """
import sys, onnx
model = onnx.load(sys.argv[1], load_external_data=False)
print(max([o.version for o in model.opset_import if o.domain in ("", "ai.onnx")], default=0))
pending = [model]  # tensors are also in attributes, subgraphs and functions
while pending:
    message = pending.pop()
    if isinstance(message, onnx.TensorProto):
        for entry in message.external_data:
            if entry.key == "location":
                print(entry.value)
        continue
    for field, value in message.ListFields():
        if field.message_type:
            pending += [value] if hasattr(value, "ListFields") else value
"""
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
_WRITE_CONTROL = """
import onnx.parser
header = '<ir_version: 8, opset_import: ["" : 17]>'
graph = "control (float[4] x) => (float[4] y) { y = Mul(x, x) }"
onnx.save(onnx.parser.parse_model(header + graph), "control.onnx")
"""
_IMPORTER_SOURCES = (
    "iree/compiler/tools/import_onnx/*.py",
    "iree/compiler/extras/onnx_importer.py",
)


@dataclass(frozen=True)
class Imported:
    source: Artifact
    weights: Artifact | None
    arguments: tuple[str, ...]  # of the plain iree-import-onnx command


def content_of(model: Artifact, cache: Cache) -> list[str]:
    """Return hashes of the model and of the external data files that it names."""
    return [model.sha256, *map(cache.digest, external_data(model, cache))]


def external_data(model: Artifact, cache: Cache) -> list[Path]:
    data = [model.path.parent / name for name in _describe(model, cache)[1:]]
    if missing := next((path for path in data if not path.is_file()), None):
        if model.path.is_relative_to(cache.folder):
            problem = f"the downloaded model keeps weights in {missing.name}, which is not fetched"
            raise InfrastructureError(f"{problem}. Download both, and give the model's path.")
        raise InfrastructureError(f"{model.path} keeps weights in {missing}. Put that file there.")
    return data


def nodes_of(model: Artifact, cache: Cache) -> list[list[str]]:
    """List the kind, name and first output of each node in order. None, if that fails."""
    with cache.scratch() as folder:
        command = [sys.executable, "-P", "-c", _LIST_NODES, str(model.path), "nodes.json"]
        is_listed = run_process(command, timeout=600, cwd=folder).ok
        return json.loads((folder / "nodes.json").read_text()) if is_listed else []


def import_onnx(
    model: Artifact, opset: int | None, toolchain: Toolchain, cache: Cache, budget: Budget
) -> Imported:
    onnx_version = require_onnx("onnx")
    own_opset, *data = _describe(model, cache)
    arguments = []
    if opset or int(own_opset) < _OLDEST_OPSET:
        arguments += ["--opset-version", str(opset or _OLDEST_OPSET)]
    if data or model.path.stat().st_size >= _EXTERNALISE_FROM_BYTES:
        arguments += ["--externalize-params", "--save-params-to", _WEIGHTS]

    installation = toolchain.installation

    def build(folder: Path) -> None:
        try:
            _run_importer(model.path, arguments, installation, budget, folder)
        except ToolError as error:
            own, plain = (_control(given, installation, cache, budget) for given in (arguments, ()))
            what = "even a trivial ONNX model cannot be imported here"
            fault = toolchain.controls.fault_of_flags(own, plain, symptom_of(error), what)
            raise (blame_flags(error, fault) if fault else error) from None

    importer = [
        cache.digest(path)
        for folder in installation.python_paths
        for pattern in _IMPORTER_SOURCES
        for path in sorted(folder.glob(pattern))
    ]
    # The toolchain's own environment may hold another ONNX than ours.
    importer += sorted(
        path.name for folder in installation.python_paths for path in folder.glob("onnx*-info")
    )
    tools = (toolchain.compiler_digest, importer, onnx_version)
    key = key_of(content_of(model, cache), arguments, tools)
    entry = cache.ensure("imports", key, build)
    files = {name: Artifact.in_entry(entry, name) for name in entry.manifest.files}
    return Imported(files[_SOURCE], files.get(_WEIGHTS), tuple(arguments))


def _run_importer(
    model: Path, arguments: Sequence[str], installation: Installation, budget: Budget, folder: Path
) -> None:
    paths = os.pathsep.join(map(str, installation.python_paths))
    environment = tool_environment() | {"PYTHONPATH": paths, "PYTHONDONTWRITEBYTECODE": "1"}
    command = [installation.python, "-m", "iree.compiler.tools.import_onnx", str(model)]
    finished = budget.run([*command, *arguments, "-o", _SOURCE], folder, environment)
    if re.search(r"^(ModuleNotFoundError|ImportError)\b", finished.stderr, re.MULTILINE):
        problem = f"the toolchain's ONNX importer cannot start: {finished.last_line}"
        raise InfrastructureError(f"{problem}. {_import_fix(installation)}")
    if not finished.ok:
        error = explain(finished, "iree-import-onnx")
        if finished.code == 1 and error.cause != "memory":
            error = ToolError("refused", f"iree-import-onnx: {finished.last_line}", finished.output)
        raise error
    if not (folder / _SOURCE).is_file():
        raise ToolError("crash", "iree-import-onnx exited with 0 but wrote nothing")


def _control(
    arguments: Sequence[str], installation: Installation, cache: Cache, budget: Budget
) -> Control:
    def attempt() -> None:
        own = control_budget(budget.seconds)
        with cache.scratch() as folder:
            written = own.run([sys.executable, "-P", "-c", _WRITE_CONTROL], folder)
            if not written.ok:
                raise explain(written, "onnx")
            _run_importer(folder / "control.onnx", arguments, installation, own, folder)

    return Control(key_of("import", arguments), attempt)


def _import_fix(installation: Installation) -> str:
    """Say how to make the importer start.

    Unlike the tools, the importer needs the Python that its bindings were built for.
    """
    bindings = (
        path
        for folder in installation.python_paths
        for path in folder.glob("iree/compiler/_mlir_libs/_mlir.*")
    )
    minor = next(map(built_for, bindings), sys.version_info.minor)
    if minor == sys.version_info.minor or installation.python != sys.executable:
        return "Install that into its environment."
    return (
        f"It was built for Python 3.{minor}, and iree-ci runs on 3.{sys.version_info.minor}. "
        f'Install iree-ci under that Python: in a workflow, set python-version: "3.{minor}".'
    )


def _describe(model: Artifact, cache: Cache) -> list[str]:
    """Return the opset, then the names of the external data files."""
    note = key_of(_DESCRIBE, model.sha256)
    if lines := cache.recall(note, list[str]):
        return lines
    finished = run_process([sys.executable, "-P", "-c", _DESCRIBE, model.path], timeout=600)
    if not finished.ok:
        problem = f"{model.path} is not an ONNX model ({finished.last_line})"
        raise ToolError("setup", f"{problem}. Export it again")
    lines = list(dict.fromkeys(finished.stdout.splitlines()))
    cache.note(note, lines)
    return lines
