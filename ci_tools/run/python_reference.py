"""`reference: {python: ...}`: makes a case's calls on the user's own function.

It is called again in every run, since nothing can tell all that it would read or import.
"""

import os
import re
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec

from ci_tools.model.case import Case, LocalFile, Location, PythonReference, files_of
from ci_tools.model.tensors.tensor import Tensor, write_plain_npy
from ci_tools.run.judged import FILE, Script
from ci_tools.run.plan import Plan
from ci_tools.run.trace import StageRecorder
from ci_tools.toolchain.cache.artifacts import Artifact
from ci_tools.toolchain.failure import ToolError
from ci_tools.util.environment import helper_environment, tool_environment
from ci_tools.util.errors import InfrastructureError
from ci_tools.util.files import key_of, sha256_of_file
from ci_tools.util.process import run_process

_CHILD = Path(__file__).with_name("python_child.py")
_ANSWER = "answer.json"
# Where a model hub's client keeps its files, and how it reaches the network.
_FOR_HUBS = re.compile(r"HF_|TORCH_HOME|XDG_CACHE_HOME|SSL_CERT_|\w+_CA_BUNDLE|(?i:\w+_proxy)$")
# Run as a script, it would put our own modules on its path, where `trace` hides Python's.
_START_CHILD = """
import sys
del sys.path[0], sys.argv[0]
import runpy
runpy.run_path(sys.argv[0], run_name="__main__")
"""


class _Answer(msgspec.Struct):
    imported: tuple[str, ...] = ()  # the files of the modules that lie beside it, or below
    problem: str | None = None
    line: int | None = None


def compute_reference(plan: Plan, reference: PythonReference, recorder: StageRecorder) -> Artifact:
    """Call the reference, and return a file of all that it gave, which a bundle can hold."""
    case, cache = plan.case, plan.config.cache
    file = recorder.resolve(reference.file).path
    python = _interpreter(plan.config.options.reference_python or reference.environment)
    variables = case.env | plan.config.variables
    hubs = {name: value for name, value in helper_environment().items() if _FOR_HUBS.match(name)}
    environment = tool_environment() | hubs | variables
    script = Script.of(case, recorder.resolve)
    steps = _steps_of(script)
    tensors = {
        name: tensor for name, tensor in script.tensors.items() if name not in script.numbers
    }
    weights = tuple(given.file for given in case.weights if isinstance(given.file, LocalFile))
    files = files_of((reference, weights, case.values, case.sequence))
    hashes = [recorder.resolve(needed).sha256 for needed in files]

    def call(folder: Path) -> None:
        plan.config.listener.working(case.id, "the Python reference")
        with cache.scratch() as scratch:
            request = {"file": str(file), "name": reference.name, "steps": steps}
            _write_request(request, tensors, scratch)
            _run_child(python, environment, file, scratch, recorder)
            for name in (FILE, _ANSWER):
                (scratch / name).rename(folder / name)

    # The variants of a matrix often differ only in their flags, so they share one call.
    key = key_of(
        str(file), reference.name, steps, _spelling_of(case), hashes, str(python), variables
    )
    folder = cache.for_this_job(key, call)
    recorder.files |= {name: cache.digest(Path(name)) for name in _answer_in(folder).imported}
    return Artifact(folder / FILE, sha256_of_file(folder / FILE))


def _interpreter(environment: str | None) -> Path:
    if environment is None:
        return Path(sys.executable)
    for path in (Path(environment), Path(environment, "bin", "python")):
        if path.is_file() and os.access(path, os.X_OK):
            return path
    problem = f"the reference's environment {environment} holds no Python"
    raise InfrastructureError(f"{problem}. Make it, or name another with --reference-python.")


def _steps_of(script: Script) -> list[dict[str, Any]]:
    """Return the steps for the child, where an input is a number or the name of a tensor."""

    def given(name: str) -> Any:
        return script.tensors[name].array.item() if name in script.numbers else name

    return [step._asdict() | {"inputs": [*map(given, step.inputs)]} for step in script.steps]


def _spelling_of(case: Case) -> list[object]:
    """Return how the inputs are written, without the files that they name."""
    values = [*case.values.values(), *(value for entry in case.sequence for value in entry.inputs)]
    return [
        *case.values,
        *((value.text, value.mode, value.name, bool(value.file)) for value in values),
    ]


def _write_request(request: dict[str, Any], tensors: dict[str, Tensor], folder: Path) -> None:
    """Write the child's request and its inputs."""
    files = {name: f"input_{index}.npy" for index, name in enumerate(tensors)}
    for name, tensor in tensors.items():
        write_plain_npy(tensor, folder / files[name])
    (folder / "request.json").write_bytes(msgspec.json.encode(request | {"values": files}))


def _run_child(
    python: Path, environment: dict[str, str], file: Path, folder: Path, recorder: StageRecorder
) -> None:
    budget = recorder.budget
    finished = run_process(
        [python, "-B", "-c", _START_CHILD, _CHILD, folder],
        timeout=budget.left,
        cwd=file.parent,
        env=environment,
    )
    budget.spent += finished.seconds
    died = "it timed out" if finished.timed_out else f"it ended with code {finished.code}"
    answer = _Answer(problem=died)
    with suppress(FileNotFoundError, msgspec.DecodeError):
        answer = _answer_in(folder)
    if answer.problem is None:
        return
    problem = f"the Python reference failed: {file.name}"
    problem += f"{f':{answer.line}' if answer.line else ''}: {answer.problem}"
    if answer.problem.startswith("ModuleNotFoundError"):
        problem += f" in {python}. Install it, or name another `environment`"
    raise ToolError("setup", problem, finished.output, Location(str(file), answer.line))


def _answer_in(folder: Path) -> _Answer:
    return msgspec.json.decode((folder / _ANSWER).read_bytes(), type=_Answer)
