"""The rule for which of a case's files an artifact may hold. Any other is taken for weights.

A file is let in by its role in the case, so one that nothing here knows of stays out: an ONNX
model's external data, a checkpoint that a reference reads, an archive that a flag names.
"""

import os
from collections.abc import Callable, Iterable
from pathlib import Path

from ci_tools.mlir.syntax import is_plain_text
from ci_tools.model.case import (
    Case,
    File,
    GeneratedFile,
    LocalFile,
    Module,
    PythonReference,
    Value,
    files_of,
    label_of,
)
from ci_tools.run.plan import Plan
from ci_tools.toolchain.cache.artifacts import Artifact, suffix_of
from ci_tools.toolchain.flags import named_by_flags
from ci_tools.util.shipped import built_in_suites

UPLOAD_VARIABLE = "IREE_CI_UPLOAD_WEIGHTS"
_RANDOM_RECIPES = ("random_data.", "punet.", "dispatch.")


def is_upload_asked_for() -> bool:
    return os.environ.get(UPLOAD_VARIABLE, "").lower() in ("1", "true", "on")


def may_write_weights() -> bool:
    """Return whether output may hold weights. In a workflow, any of it may be uploaded."""
    return is_upload_asked_for() or os.environ.get("GITHUB_ACTIONS") != "true"


def public_files(
    cases: Iterable[Case], settings: Iterable[str] = (), locate: Callable[[str], Path] = Path
) -> set[str]:
    """Return the paths of the local files that an artifact may hold.

    `settings` are those of the tuning specs, and of the files that the run's own flags name.
    """
    tensors: set[str] = set()
    code, weights = set(settings), set[str]()
    for case in cases:
        tensors |= _paths(value.file for value in _values_of(case))
        for module in case.modules:
            code |= _paths((module.source, *module.flag_files.values()))
        if isinstance(case.reference, PythonReference):
            code |= _paths([case.reference.file])
            weights |= _paths(case.reference.needs)
        weights |= _paths(_named_as_weights(case))
    return tensors - weights | {path for path in code - weights if is_plain_text(locate(path))}


def private_files(case: Case) -> set[str]:
    """Return the paths of the case's local files that a job must find in its own checkout."""
    return _paths(files_of(case)) - public_files([case])


def names_weights(case: Case) -> bool:
    """Return whether it has parameters or an ONNX model that are neither random nor published."""
    return not _is_built_in(case) and not all(
        isinstance(file, GeneratedFile) and file.recipe.startswith(_RANDOM_RECIPES)
        for file in _named_as_weights(case)
    )


def embeds_weights(plan: Plan, sources: Iterable[Artifact]) -> bool:
    """Return whether what the compiler makes of these sources, with its flags, may hold weights."""
    read = [source.path for source in sources]
    for planned in plan.modules:
        named = [plan.config.resolve(file).path for file in planned.module.flag_files.values()]
        read += [*named, *named_by_flags(planned.flags)]  # also those in a file of flags
    return not _is_built_in(plan.case) and not all(map(is_plain_text, read))


def is_onnx(module: Module) -> bool:
    return suffix_of(label_of(module.source)) == ".onnx"


def _named_as_weights(case: Case) -> list[File]:
    models = (module.source for module in case.modules if is_onnx(module))
    # A file from which the case picks one tensor by name may be a whole checkpoint.
    picked_from = (value.file for value in _values_of(case) if value.file and value.name)
    return [*(weights.file for weights in case.weights), *models, *picked_from]


def _values_of(case: Case) -> list[Value]:
    values = [value for call in case.sequence for value in (*call.inputs, *call.expect)]
    values += [*case.values.values(), *case.expect_values.values()]
    return values + [tolerance.bound for tolerance in case.tolerances if tolerance.bound]


def _is_built_in(case: Case) -> bool:
    return not Path(case.suite).is_absolute() and case.suite in built_in_suites()


def _paths(files: Iterable[File | None]) -> set[str]:
    return {file.path for file in files if isinstance(file, LocalFile)}
