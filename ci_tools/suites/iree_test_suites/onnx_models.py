"""onnx_models: pytest files that list models of the ONNX model zoo, which ONNX Runtime judges."""

from collections.abc import Iterator
from fnmatch import fnmatch
from pathlib import Path
from typing import Literal
from urllib.parse import quote

from msgspec.structs import replace

from ci_tools.model.case import Case, ExpectedFailure, GeneratedFile, Location, Skip, Stage, Value
from ci_tools.suites.blame import blaming
from ci_tools.suites.context import LoadContext
from ci_tools.suites.iree_test_suites.config import Config, ConfigFile, configs
from ci_tools.suites.iree_test_suites.files import Listing
from ci_tools.suites.iree_test_suites.python_tests import FIXTURE, Mark, ModelTest, collect
from ci_tools.suites.references import file_at
from ci_tools.util.documents.text import read_bytes

OUTCOMES = "tests_and_expected_outcomes"
Outcome = Literal["pass", "skip", "fail-import", "fail-compile", "fail-run"]
STAGES_OF: dict[Outcome, tuple[Stage, ...]] = {
    "fail-import": ("import",),
    "fail-compile": ("compile",),
    "fail-run": ("run", "compare"),
}

# The rest is what the suite's conftest.py and utils.py fix.
_MODEL_ZOO = "https://huggingface.co/onnxmodelzoo/legacy_models/resolve/main/"
_DEFAULT_CONFIG = "configs/onnx_models_cpu_llvm_task.json"
_OPSET = 17
_OUTCOME_OF_EXCEPTION: dict[str, Outcome] = {
    "IreeImportOnnxException": "fail-import",
    "IreeCompileException": "fail-compile",
    "IreeRunException": "fail-run",
}


class ModelsConfigFile(ConfigFile, frozen=True, kw_only=True):
    tests_and_expected_outcomes: dict[str, Outcome]


def find_test_files(listing: Listing) -> list[Path]:
    """Return the files that pytest would collect, and that use the suite's fixture."""
    paths = (
        Path(folder, name)
        for folder, names in listing.items()
        for name in names
        if fnmatch(name, "*_test.py") or fnmatch(name, "test_*.py")
    )
    return sorted(path for path in paths if FIXTURE.encode() in read_bytes(path))


def load(top: Path, files: list[Path], context: LoadContext) -> list[Case]:
    """Return a case for each test under each config. Nothing is downloaded or executed."""
    above = (top, *top.parents)
    roots = (path for path in above if path.name == "onnx_models" or (path / "pytest.ini").exists())
    root = next(roots, top)
    default = root / _DEFAULT_CONFIG
    if not context.options.config and context.target.backend == "cpu" and default.is_file():
        context = LoadContext(context.target, replace(context.options, config=(str(default),)))
    tests = [(path, test) for path in files for test in collect(path)]
    return [
        _case(root, path, test, config)
        for config in configs(context, ModelsConfigFile)
        for path, test in tests
    ]


def _case(root: Path, path: Path, test: ModelTest, config: Config) -> Case:
    name = f"{path.relative_to(root).as_posix()}::{test.name}"
    with blaming(path, test.line):
        model = file_at(_MODEL_ZOO + quote(test.model), root)
    flags = config.run_flags(root)
    # Only the model knows how many inputs it has, so one file holds them all.
    inputs = GeneratedFile("onnx_inputs.arrays", "inputs.npy", needs=(model,))
    flags.inputs.append(Value("", inputs, mode="*"))
    module = replace(config.module(model, root), onnx_opset=_OPSET)
    case = replace(
        flags.case(name + config.suffix, (module,), reference="onnxruntime"),
        markers=tuple(mark.name for mark in test.marks),
        format="onnx_models",
        origin=Location(str(path), test.line),
        **config.expectations(name, "compare"),
    )
    expected = [*_of_marks(test.marks, path), *_of_config(name, config)]
    return replace(
        case,
        skips=(*case.skips, *(entry for entry in expected if isinstance(entry, Skip))),
        xfails=(*case.xfails, *(entry for entry in expected if isinstance(entry, ExpectedFailure))),
    )


def _of_config(name: str, config: Config) -> Iterator[Skip | ExpectedFailure]:
    if not (config.file and isinstance(config.settings, ModelsConfigFile)):
        return
    outcomes, where = config.settings.tests_and_expected_outcomes, config.file.path.name
    outcome = outcomes.get(name, outcomes.get("default", "skip"))
    if outcome == "skip":
        yield Skip(f"skip in {where}" if name in outcomes else f"not listed in {where}")
    elif outcome != "pass":
        yield ExpectedFailure(STAGES_OF[outcome], f"{outcome} in {where}", crash=True)


def _of_marks(marks: list[Mark], path: Path) -> Iterator[Skip | ExpectedFailure]:
    for mark in marks:
        detail = mark.reason or ", ".join(mark.raises)
        reason = f"marked {mark.name} in {path.name}" + (f": {detail}" if detail else "")
        stages = tuple(
            stage
            for exception, outcome in _OUTCOME_OF_EXCEPTION.items()
            if exception in mark.raises or not mark.raises
            for stage in STAGES_OF[outcome]
        )
        if mark.name == "xfail" and stages:
            yield ExpectedFailure(stages, reason, crash=True)
        elif mark.name in ("skip", "xfail"):  # Any other exception comes before IREE is tried.
            yield Skip(reason)
