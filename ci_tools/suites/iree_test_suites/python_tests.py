"""Collects the tests of an onnx_models file from its syntax tree, so that none of it is executed.

Only what those files are written in is understood: text constants, marks, one `parametrize`, and a
body of one call. Anything else is an error, since pytest might then run something else.
"""

import ast
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from ci_tools.util.documents.text import read_text
from ci_tools.util.errors import BadFileError

FIXTURE = "compare_between_iree_and_onnxruntime"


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
