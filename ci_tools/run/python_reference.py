"""Makes a case's calls in Python: on the user's own reference, or on an exported PyTorch module.

A reference is called again in every run, since nothing watches what it reads or imports.
"""

from pathlib import Path
from typing import Any

import msgspec

from ci_tools.model.case import Case, LocalFile, PythonReference, files_of
from ci_tools.model.tensors.tensor import write_plain_npy
from ci_tools.run.judged import FILE, Script
from ci_tools.run.plan import Plan
from ci_tools.run.trace import StageRecorder
from ci_tools.run.user_python import UserPython
from ci_tools.toolchain.cache.artifacts import Artifact
from ci_tools.util.files import key_of, sha256_of_file

_IMPORTED = "imported.json"


def compute_reference(plan: Plan, reference: PythonReference, recorder: StageRecorder) -> Artifact:
    """Call the reference, and return a file of all that it gave, which a bundle can hold."""
    case, cache = plan.case, plan.config.cache
    python = UserPython(
        recorder.resolve(reference.file).path,
        reference.name,
        plan.config.options.reference_python or reference.environment,
        case.env | plan.config.variables,
    )
    script = Script.of(case, recorder.resolve)
    weights = tuple(given.file for given in case.weights if isinstance(given.file, LocalFile))
    files = files_of((reference, weights, case.values, case.sequence))
    hashes = [recorder.resolve(needed).sha256 for needed in files]

    def call(folder: Path) -> None:
        plan.config.listener.working(case.id, "the Python reference")
        with cache.scratch() as scratch:
            answer = python.run(
                "reference", calls_request(script, scratch), scratch, recorder.budget
            )
            (scratch / FILE).rename(folder / FILE)
        (folder / _IMPORTED).write_bytes(msgspec.json.encode(answer.imported))

    # The variants of a matrix often differ only in their flags, so they share one call.
    folder = cache.for_this_job(
        key_of(repr(python), script.steps, _spelling_of(case), hashes), call
    )
    imported = msgspec.json.decode((folder / _IMPORTED).read_bytes(), type=list[str])
    recorder.files |= {name: cache.digest(Path(name)) for name in imported}
    return Artifact(folder / FILE, sha256_of_file(folder / FILE))


def calls_request(script: Script, folder: Path) -> dict[str, Any]:
    """Write the inputs, and return the calls, where an input is a number or a tensor's name."""

    def given(name: str) -> Any:
        return script.tensors[name].array.item() if name in script.numbers else name

    names = (name for name in script.tensors if name not in script.numbers)
    files = {name: f"input_{index}.npy" for index, name in enumerate(names)}
    for name, file in files.items():
        write_plain_npy(script.tensors[name], folder / file)
    steps = [step._asdict() | {"inputs": [*map(given, step.inputs)]} for step in script.steps]
    return {"steps": steps, "values": files}


def _spelling_of(case: Case) -> list[object]:
    """Return how the inputs are written, without the files that they name."""
    values = [*case.values.values(), *(value for entry in case.sequence for value in entry.inputs)]
    return [
        *case.values,
        *((value.text, value.mode, value.name, bool(value.file)) for value in values),
    ]
