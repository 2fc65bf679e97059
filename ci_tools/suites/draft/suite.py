"""Fills in what cases still lack, and writes the suite, its settings and its workflow."""

import itertools
import json
import os
import shlex
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from msgspec.structs import replace

from ci_tools.judge.evaluator import Evaluator
from ci_tools.judge.frontends import FRONTENDS
from ci_tools.judge.precision import OWN_TYPES
from ci_tools.judge.tolerance import count_quantisations
from ci_tools.mlir.parse import Module
from ci_tools.mlir.syntax import UnreadableError, source_dialect
from ci_tools.model.case import (
    Case,
    File,
    GeneratedFile,
    LocalFile,
    Value,
    Weights,
    files_of,
    is_exported,
    label_of,
)
from ci_tools.model.tensors.dtypes import TensorError, TensorType, is_integer
from ci_tools.model.tensors.tensor import Tensor
from ci_tools.model.tensors.values import load_values
from ci_tools.suites.draft.neighbours import Neighbours
from ci_tools.suites.draft.outline import Outline, Signature, outline_of
from ci_tools.suites.draft.seeding import InputSearch
from ci_tools.suites.export import Export, inline_value
from ci_tools.suites.resolve import random_weights
from ci_tools.toolchain.backends.registry import backend_named_by
from ci_tools.toolchain.budget import Budget
from ci_tools.toolchain.cache.artifacts import Artifact, suffix_of
from ci_tools.toolchain.cache.store import Cache
from ci_tools.toolchain.compiler import CompileJob, Compiler
from ci_tools.toolchain.failure import ToolError
from ci_tools.toolchain.flags import DEMOTE_F64
from ci_tools.toolchain.onnx_import import SCOPE
from ci_tools.toolchain.toolchain import Toolchain
from ci_tools.util import cancel
from ci_tools.util.errors import InfrastructureError, UsageError, suggest
from ci_tools.util.text import counted

_ADVICE = """\
    # To let PyTorch or JAX judge instead:    reference: {python: "reference.py:forward"}
    # To keep today's results as expected:    run, and then `iree-ci accept --record`
    # To time it too:                         benchmark: true
"""

WORKFLOW = Path(".github/workflows/iree-ci.yml")
_UNKNOWN_ACTION = "OWNER/iree-ci@COMMIT"
_SETTINGS = """\
# Options that CI and your desk share. The keys are the long options of `iree-ci run`.
suites = [{suite}]
"""
_WORKFLOW = """\
name: IREE
on: {{push: {{branches: [main]}}, pull_request: {{}}}}
permissions: {{contents: read, actions: read, pull-requests: write, checks: write}}
jobs:
  iree:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with: {{persist-credentials: false, lfs: true}}
      - uses: {repository}/.github/actions/iree-ci@{commit}
        with:
          suites: {suite}
"""


@dataclass(frozen=True)
class _Noted:
    """A value, and the comment that follows it."""

    value: Any
    note: str = ""

    def line(self, start: str) -> str:
        text = inline_value(self.value)
        return f"{start}{text}{'  # ' + ' '.join(self.note.split()) if self.note else ''}\n"


_VERIFY = _Noted("dispatches", "quantised layers make the result too noisy to show a small fault")


class Draft:
    """A suite in the making. `files` is what to write: the suite, last, and all that it needs."""

    def __init__(
        self,
        path: Path,
        toolchain: Toolchain,
        cache: Cache,
        resolve: Callable[[File], Artifact],
        budget: Budget,
    ) -> None:
        self.path = path
        self.files: dict[Path, str | bytes] = {}
        self.summary: list[str] = []  # a line about each case, and each note
        self._compiler, self._cache = Compiler(toolchain, cache), cache
        self._resolve, self._budget = resolve, budget
        self._outlines: dict[str, Outline] = {}
        self._has_module = False
        self._input_phases: dict[Artifact, Module] = {}
        self._ids: set[str] = set()
        # Both go by a file and a tensor's name in it. None stands for the whole file.
        self._found: dict[tuple[Path, str | None], TensorType | None] = {}
        self._used: set[tuple[Path, str | None]] = set()
        self._notes: list[str] = []
        self._advice = _ADVICE  # shown once, below the first case that a reference judges

    def write(self, cases: Sequence[Case], notes: Sequence[str]) -> None:
        """Fill in what the cases lack, and add the suite to `files`."""
        entries = [entry for case in cases for entry in self._entries(case)]
        notes = [*notes, *(text for case in cases for text in case.warnings), *self._notes]
        for (path, name), kind in self._found.items():
            if self._used.isdisjoint([(path, name), (path, None)]):
                notes.append(f"not used: {self._place(path, name)}{f' ({kind})' if kind else ''}")
        notes = [f"Note: {' '.join(note.split())}" for note in dict.fromkeys(notes)]
        self.summary += notes
        heading = ["Written by `iree-ci init`, and yours to edit. `iree-ci schema` has every key."]
        comments = "".join(f"# {line}\n" for line in (*heading, *notes))
        self.files[self.path] = f"{comments}cases:\n" + "\n".join(entries)

    def extras(self) -> list[str]:
        """Return the package's optional dependencies that the drafted models need."""
        dialects = {source_dialect(outline.source.path) for outline in self._outlines.values()}
        extras = {FRONTENDS[dialect].extra for dialect in dialects if dialect in FRONTENDS}
        return sorted(extras | {"torch"} if self._has_module else extras)

    def _outline(self, file: File) -> Outline:
        if (key := repr(file)) not in self._outlines:
            try:
                source = self._resolve(file)
            except InfrastructureError as error:
                raise (UsageError(str(error)) if isinstance(file, LocalFile) else error) from None
            except ToolError as error:
                raise UsageError(f"{error.reason}\n{error.log}".rstrip()) from None
            tools = (self._compiler, self._cache, self._budget)
            self._outlines[key] = outline_of(label_of(file), source, *tools)
        return self._outlines[key]

    def _at_input_phase(self, source: Artifact) -> Module:
        if source not in self._input_phases:
            text = self._compiler.input_phase(CompileJob(source, ()), self._budget)
            self._input_phases[source] = Module.parse(text)
        return self._input_phases[source]

    def _is_quantised(self, case: Case) -> bool:
        """Tell whether the model quantises in several layers, so that one rounding moves it all."""
        with suppress(ToolError, UnreadableError):
            source = self._outline(case.modules[-1].source).source
            return count_quantisations(self._at_input_phase(source)) > 2
        return False

    def _path_of(self, file: File) -> Path:
        return self._resolve(file).path

    def _entries(self, case: Case) -> Iterator[str]:
        """Yield an entry for the function that the case names, or else for each."""
        source = case.modules[-1].source
        outline = self._outline(source)
        if is_exported(source):
            yield self._module_entry(case, source, outline.functions[0])
            return
        model = Path(source.path) if isinstance(source, LocalFile) else None
        copies = self.path.with_name(f"{self.path.stem}-data")
        near = Neighbours(model, copies, self._compiler.toolchain, self._budget)
        case, random_scopes = self._with_weights(case, near)
        named = {function.name: function for function in outline.functions}
        if case.function and case.function not in named:
            problem = f"{label_of(source)} has no function {case.function!r}"
            raise UsageError(f"{problem}. {suggest(case.function, named)}")
        if case.inputs and not case.function and len(named) > 1:
            raise UsageError(f"the inputs need a --function. {suggest('', named)}")
        for function in [named[case.function]] if case.function else outline.functions:
            inputs = [*case.inputs] or near.inputs(function)
            expect = case.expect
            if not expect and not case.inputs and all(inputs) and not random_scopes:
                found = near.results(function, is_only=len(named) == 1)
                expect = tuple(value or Value("(ignored)") for value in found) if any(found) else ()
            known = replace(case, inputs=tuple(filter(None, inputs)), expect=expect)
            self._record_use(known, near)
            yield self._entry(known, function, inputs, random_scopes)
        self._found |= near.found()

    def _module_entry(self, case: Case, source: GeneratedFile, function: Signature) -> str:
        """Return the entry of a PyTorch module, which brings its own weights, inputs and judge."""
        name, environment = source.params["name"], source.params["environment"]
        spelt = {"torch": f"{self._place(Path(label_of(source.needs[0])), None)}:{name}"}
        if environment:
            spelt["environment"] = self._place(Path(environment), None)
        takes, gives = (
            ", ".join(map(str, slots)) or "nothing"
            for slots in (function.arguments, function.results)
        )
        keys, self._has_module = {"source": _Noted(spelt)}, True
        if self._is_quantised(case):
            keys["verify"] = _VERIFY
        case_id = self._new_id(name)
        self.summary.append(f"{case_id}: takes {takes}; returns {gives}; judged by PyTorch")
        return _Noted(case_id).line("  - id: ") + "".join(_lines(keys, "    "))

    def _record_use(self, case: Case, near: Neighbours) -> None:
        """Mark what the case reads as used, and add the converted copies among it to `files`."""
        self._used |= {(Path(label_of(file)), None) for file in files_of(case.weights)}
        for value in (*case.inputs, *case.expect):
            if not isinstance(value.file, LocalFile):
                continue
            path = Path(value.file.path)
            self._used.add((path, value.name))
            if copy := near.copies.get(path):
                self.files[path] = copy.content
                self._used.add(copy.original)
                original = self._place(*copy.original)
                self._notes.append(f"{original} is used through a copy as {copy.kind}")

    def _with_weights(self, case: Case, near: Neighbours) -> tuple[Case, dict[str, _Noted]]:
        """Add the archives that were found, and list random weights for the other scopes."""
        random = {}
        for module in case.modules:
            outline = self._outline(module.source)
            for scope, names in outline.parameters.items():
                if scope in {weights.scope for weights in case.weights}:
                    continue
                if found := near.weights(names):
                    weights = (Weights(scope, file) for file in found)
                    case = replace(case, weights=(*case.weights, *weights))
                    continue
                entry: dict[str, Any] = {"random": True}
                label = label_of(module.source)
                if suffix_of(label) != ".mlir" or module is not case.modules[0]:
                    listing = self.path.with_name(f"{Path(label).stem}.parameters.mlir")
                    self.files[listing], entry["of"] = outline.declarations, listing.name
                note = f"no archive beside the model holds its {counted(len(names), 'parameter')}"
                random[scope] = _Noted(entry, f"{note}: name the real one here")
        return case, random

    def _entry(
        self,
        case: Case,
        function: Signature,
        inputs: Sequence[Value | None],
        random_scopes: dict[str, _Noted],
    ) -> str:
        case_id, last = self._new_id(function.name), case.modules[-1]
        takes_f64 = any(
            slot.dtype == "f64" and not (value and "f32" in value.text)
            for slot, value in zip(function.arguments, inputs, strict=False)
        )
        if takes_f64 and not any(flag.startswith(DEMOTE_F64) for flag in last.flags):
            last = replace(last, flags=(*last.flags, f"{DEMOTE_F64}=false"))
            case = replace(case, modules=(*case.modules[:-1], last))
        known = Export(self.path).entry(replace(case, function=function.name, reference="auto"))
        keys = _noted(known, random_scopes)
        given = iter(known.get("inputs", ()))
        slots = function.arguments if len(function.arguments) == len(inputs) else ()
        if slots:
            seeded = self._seeded(case, function, inputs)
            keys["inputs"] = [
                _Noted(next(given), slot.declared) if value else seeded[index]
                for index, (value, slot) in enumerate(zip(inputs, slots, strict=True))
            ]
        if any(not value and not slot.dtype for value, slot in zip(inputs, slots, strict=False)):
            del keys["inputs"]
            kinds = ", ".join(slot.declared for slot in slots if not slot.dtype)
            keys["compile_only"], judge = _Noted(True, f"a suite cannot pass {kinds}"), "not run"
        elif case.expect:
            judge = "judged by its expected values"
        else:
            keys["reference"] = _Noted("auto", "a judge that is independent of the compiler")
            judge = "judged by `reference: auto`"
            if self._is_quantised(case):
                keys["verify"] = _VERIFY
        parts = [f"{len(case.inputs)} of {counted(len(inputs), 'input')} given or found"]
        if random_scopes:
            parts.append("random weights")
        self.summary.append(f"{case_id}: {', '.join([*parts, judge])}")
        results = ", ".join(slot.declared for slot in function.results) or "nothing"
        keys["function"] = _Noted(function.name, f"returns {results}")
        if "flags" in keys and backend_named_by(case.modules[0].flags):
            note = "flags that name a device keep it: without them, --sku chooses"
            keys["flags"][0] = _Noted(keys["flags"][0].value, note)
        first = ("source", "modules", "function", "flags", "weights", "inputs", "expect")
        ordered = {key: keys[key] for key in first if key in keys} | keys
        text = _Noted(case_id).line("  - id: ") + "".join(_lines(ordered, "    "))
        if "reference" in keys:
            text, self._advice = text + self._advice, ""
        return text

    def _seeded(
        self, case: Case, function: Signature, inputs: Sequence[Value | None]
    ) -> dict[int, _Noted]:
        """Return a value for each argument that lacks one."""
        slots = function.arguments
        lacking = [index for index, value in enumerate(inputs) if not value]
        # A bare number may be a count, so it stays small.
        numbers = {
            index: 1 if is_integer(slots[index].dtype or "") else 0.5
            for index in lacking
            if slots[index].sizes is None
        }
        seeded = {index: _Noted(number, slots[index].declared) for index, number in numbers.items()}
        if len(numbers) == len(lacking) or not all(slot.dtype for slot in slots):
            return {index: _Noted(None) for index in lacking} | seeded
        known = iter(load_values([value for value in inputs if value], self._path_of))
        given = [next(known).tensor if value else None for value in inputs]
        for index, number in numbers.items():
            given[index] = Tensor.of(np.asarray(number))
        seeding = InputSearch(slots, given)
        outline = self._outline(case.modules[-1].source)
        seconds = self._budget.seconds / 10
        with cancel.move_on_after(seconds), suppress(ToolError, UnreadableError, TensorError):
            module, weights = self._at_input_phase(outline.source), self._weights(case, outline)
            seeding.search(lambda: Evaluator(module, OWN_TYPES, weights=weights), function.name)
        if not seeding.is_telling:
            self._notes.append(
                f"no inputs were found on which {function.name} shows much: give some"
            )
        return seeded | {
            index: _Noted(
                entry, slots[index].declared if None in (slots[index].sizes or ()) else ""
            )
            for index, entry in seeding.entries.items()
        }

    def _weights(self, case: Case, outline: Outline) -> list[tuple[str, Path]]:
        """Return the files of weights that the drafted case will run with."""
        found = [(weights.scope, self._path_of(weights.file)) for weights in case.weights]
        if outline.imported_weights:
            found.append((SCOPE, outline.imported_weights.path))
        for scope in outline.parameters.keys() - {scope for scope, _ in found}:
            declaring = LocalFile(str(outline.source.path))
            found.append((scope, self._path_of(random_weights(declaring, 0, "always"))))
        return found

    def _new_id(self, name: str) -> str:
        numbered = itertools.chain([name], (f"{name}-{number}" for number in itertools.count(2)))
        case_id = next(itertools.filterfalse(self._ids.__contains__, numbered))
        self._ids.add(case_id)
        return case_id

    def _place(self, path: Path, name: str | None) -> str:
        return os.path.relpath(path, self.path.parent) + (f":{name}" if name else "")


def _noted(known: dict[str, Any], random_scopes: dict[str, _Noted]) -> dict[str, Any]:
    """Return the keys as `_lines` takes them. Long lists and weights get a line for each item."""
    keys: dict[str, Any] = {key: _Noted(value) for key, value in known.items()}
    for key in known.keys() & {"flags", "run_flags", "modules", "expect", "tolerance"}:
        if isinstance(known[key], list | tuple):
            keys[key] = [_Noted(item) for item in known[key]]
    found = {scope: _Noted(file) for scope, file in known.get("weights", {}).items()}
    if weights := found | random_scopes:
        keys["weights"] = weights
    return keys


def _lines(keys: dict[str, Any], indent: str) -> Iterator[str]:
    for key, value in keys.items():
        start = f"{indent}{inline_value(key)}:"
        if isinstance(value, _Noted):
            yield value.line(f"{start} ")
        elif isinstance(value, dict):
            yield from (f"{start}\n", *_lines(value, f"{indent}  "))
        else:
            yield from (f"{start}\n", *(item.line(f"{indent}  - ") for item in value))


def settings_text(suite: str) -> str:
    return _SETTINGS.format(suite=json.dumps(suite, ensure_ascii=False))


def workflow_text(suite: str, action: str | None, release: str, extras: list[str]) -> str:
    """Return a workflow that runs the suite. `action` is OWNER/REPOSITORY@COMMIT."""
    repository, _, commit = (action or _UNKNOWN_ACTION).partition("@")
    quoted = json.dumps(shlex.quote(suite), ensure_ascii=False)
    text = _WORKFLOW.format(repository=repository, commit=commit, suite=quoted)
    if release:
        text += (
            f'          toolchain: "{release}" # so that a new release is not blamed on a change\n'
        )
    return text + (f"          extras: {','.join(extras)}\n" if extras else "")
