"""onnx_models: pytest files that list models of the ONNX zoo. They are parsed, and never executed.

Only what those files are written in is understood: text constants, marks, one `parametrize`, and a
body of one call. Anything else is an error, since pytest might then run something else.
"""

import ast
from collections.abc import Iterator
from dataclasses import dataclass, field
from fnmatch import fnmatch
from pathlib import Path
from typing import Literal
from urllib.parse import quote

from msgspec.structs import replace

from ci_tools.model.case import Case, ExpectedFailure, GeneratedFile, Location, Skip, Stage, Value
from ci_tools.suites.iree_test_suites.config import ConfigFile, HarnessConfig, configs
from ci_tools.suites.iree_test_suites.files import Listing
from ci_tools.suites.resolve import LoadContext, blaming, file_at
from ci_tools.util.documents.text import read_bytes, read_text
from ci_tools.util.errors import BadFileError

FIXTURE = "compare_between_iree_and_onnxruntime"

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


@dataclass(frozen=True)
class Mark:
    name: str
    reason: str = ""
    raises: tuple[str, ...] = ()  # the names of the exceptions that an xfail expects


@dataclass(frozen=True)
class ModelTest:
    name: str  # as pytest shows it: test_models[mnist.onnx]
    line: int
    marks: list[Mark]
    model: str  # its path in the model zoo


def collect(path: Path) -> list[ModelTest]:
    try:
        return list(_Collector(path).tests(ast.parse(read_text(path))))
    except (SyntaxError, ValueError, RecursionError) as error:
        problem = f"not valid Python ({getattr(error, 'msg', error)}). Correct it."
        raise BadFileError(path, getattr(error, "lineno", None), problem) from error


@dataclass
class _Collector:
    path: Path
    constants: dict[str, str] = field(default_factory=dict)

    def tests(self, module: ast.Module) -> Iterator[ModelTest]:
        for statement in module.body:
            match statement:
                case ast.Import() | ast.ImportFrom() | ast.Expr(ast.Constant()):
                    pass
                case ast.Assign([ast.Name(name)], value):
                    self.constants[name] = self._text(value)
                case ast.FunctionDef(name) if name.startswith("test"):
                    yield from self._variants(statement)
                case _:
                    raise self._unreadable(statement, "Keep to imports, text constants and tests")

    def _variants(self, function: ast.FunctionDef) -> Iterator[ModelTest]:
        model, parameter, rows, marks = self._model(function), "", [], []
        for decorator in function.decorator_list:
            match decorator:
                case ast.Call(
                    ast.Attribute(_, "parametrize"), [name, ast.List(items) | ast.Tuple(items)], []
                ) if not parameter:
                    parameter, rows = self._text(name), items
                case _:
                    marks += self._marks(decorator)
        if not parameter:
            yield ModelTest(function.name, function.lineno, marks, self._text(model))
        for row in rows:
            match row:
                case ast.Call(ast.Attribute(_, "param"), [value], keywords):
                    options = {keyword.arg: keyword.value for keyword in keywords}
                case _:
                    value, options = row, {}
            # pytest escapes an id in this way.
            label = self._text(options.get("id", value)).encode("unicode_escape").decode()
            own_marks = self._marks(options["marks"]) if "marks" in options else []
            path = self._text(model, **{parameter: self._text(value)})
            yield ModelTest(f"{function.name}[{label}]", row.lineno, marks + own_marks, path)

    def _marks(self, node: ast.expr) -> list[Mark]:
        match node:
            case ast.List(items) | ast.Tuple(items):
                return [mark for item in items for mark in self._marks(item)]
            case ast.Attribute(ast.Attribute(_, "mark"), name):
                return [Mark(name)]
            case ast.Call(ast.Attribute(ast.Attribute(_, "mark"), name), given, keywords):
                options = {keyword.arg: keyword.value for keyword in keywords}
                has_condition = "condition" in options or (name == "xfail" and given)
                if name in ("skipif", "parametrize") or has_condition:
                    raise self._unreadable(node, "Give no condition, and one list of models")
                reason = given[0] if name == "skip" and given else options.get("reason")
                raises = ast.unparse(options["raises"]) if "raises" in options else ""
                names = tuple(raises.strip("()").replace(",", " ").split())
                return [Mark(name, self._text(reason) if reason else "", names)]
        raise self._unreadable(node, "Write it as pytest.mark.NAME")

    def _model(self, function: ast.FunctionDef) -> ast.expr:
        match function.body[1:] if ast.get_docstring(function) else function.body:
            case [ast.Expr(ast.Call(ast.Name(called), given, keywords))] if called == FIXTURE:
                named = [keyword.value for keyword in keywords if keyword.arg == "model_url"]
                if given or named:
                    return [*given, *named][0]
        raise self._unreadable(function, f"Make its body one call of {FIXTURE}")

    def _text(self, node: ast.expr, /, **parameters: str) -> str:
        match node:
            case ast.Constant(str(text)):
                return text
            case ast.Name(name) if name in (known := self.constants | parameters):
                return known[name]
            case ast.BinOp(left, ast.Add(), right):
                return self._text(left, **parameters) + self._text(right, **parameters)
            case ast.JoinedStr(parts):
                return "".join(self._text(part, **parameters) for part in parts)
            case ast.FormattedValue(value, -1, None):
                return self._text(value, **parameters)
        raise self._unreadable(node, "Write it as text, or as a sum of text constants")

    def _unreadable(self, node: ast.expr | ast.stmt, fix: str) -> BadFileError:
        problem = "this cannot be read without running Python, which iree-ci does not do"
        return BadFileError(self.path, node.lineno, f"{problem}. {fix}.")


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


def _case(root: Path, path: Path, test: ModelTest, config: HarnessConfig) -> Case:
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


def _of_config(name: str, config: HarnessConfig) -> Iterator[Skip | ExpectedFailure]:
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
