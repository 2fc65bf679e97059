"""Reads command lines and flag files of IREE's tools, as a script or a bug report has them."""

import os
import re
import shlex
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from operator import attrgetter
from pathlib import Path

from msgspec.structs import replace

from ci_tools.model.case import Benchmark, Case, File, Module, label_of
from ci_tools.suites.iree_test_suites.run_flags import RunFlags
from ci_tools.suites.resolve import blaming, file_at, module_of
from ci_tools.suites.yaml.fields import torch_case
from ci_tools.suites.yaml.schema import SourceEntry
from ci_tools.toolchain.cache.artifacts import suffix_of
from ci_tools.util.documents.text import decode_text, read_text
from ci_tools.util.errors import UsageError
from ci_tools.util.files import absolute
from ci_tools.util.flags import name_of

_MODEL_SUFFIXES = (".mlir", ".mlirbc", ".onnx")
_FLAGS_BESIDE_A_MODEL = "run_module_io_flags.txt"  # as IREE's ONNX tests have them
_TOOL = r"iree-(?:compile|run-module|benchmark-module|import-onnx)"
# After any prompt, variables and wrapper, such as `$ A=1 time ./tools/iree-compile`.
_COMMAND = re.compile(rf"(?:^|[\s/`\"'])({_TOOL})(?:\.exe)?[\"']?\s+(?=.*(?:(?<!\S)[-@]|\.mlir))")
_CONTINUED = re.compile(r"\\[ \t]*$")
_COMPILE_FLAGS = ("--iree-", "--mlir-")
_RUN_FLAGS_WITH_VALUES = re.compile(r"--(module|function|input|device|parameters|expected_output)")
_WHERE_TO_WRITE = re.compile(r"--(iree-hal-dump-|mlir-print-|dump-compilation-|compile-to$)")


def cases_from(sources: Sequence[str], python: str | None = None) -> tuple[list[Case], list[str]]:
    """Return the cases as far as `init`'s arguments spell them out, and notes on what was left.

    `python` is the environment in which PyTorch modules are exported.
    """
    modules = [source for source in sources if re.search(r"\.py::?[\w.]+$", source)]
    cases, notes = _cases_of_files([source for source in sources if source not in modules])
    entries = (SourceEntry(torch=source, environment=python) for source in modules)
    return [*cases, *(torch_case(entry, {}, Path.cwd()) for entry in entries)], notes


def _cases_of_files(sources: Sequence[str]) -> tuple[list[Case], list[str]]:
    here, commands, models = Path.cwd(), _Commands(), list[File]()
    for source in sources:
        is_typed = re.match(r"--|.*iree-[a-z-]+\s", source, re.S) and not os.path.exists(source)  # noqa: PTH110
        if source == "-":
            text = decode_text(sys.stdin.buffer.read(), "standard input")
            commands.read(text, here / "standard input")
        elif is_typed:
            commands.read(source, here / "the command line")
        elif suffix_of(source) == ".vmfb":
            raise UsageError(f"{source} is compiled already. Name the model that it was made from.")
        else:
            file = file_at(source, here)  # which refuses a pickle
            if suffix_of(source) in _MODEL_SUFFIXES:
                models.append(file)
            elif source.endswith(".py") and not re.search(_TOOL, read_text(absolute(source))):
                fix = f"Write {source}:NAME, where NAME() returns (module, example_inputs)."
                raise UsageError(f"{source} does not say which module to check. {fix}")
            else:
                commands.read(read_text(absolute(source)), absolute(source))
    if len(models) < len(sources):
        named: Sequence[File | None] = [*models] or [None]
        found = [case for model in named for case in commands.cases(model)]
        # A command that names its own source gives the same case for every model.
        return [case for at, case in enumerate(found) if case not in found[:at]], commands.notes
    cases = []
    for model in models:
        commands, flags = _Commands(), Path(label_of(model)).with_name(_FLAGS_BESIDE_A_MODEL)
        if flags.is_file():
            commands.read(read_text(flags), flags)
        cases += commands.cases(model)
    return cases, []


@dataclass
class _Run:
    flags: RunFlags
    modules: list[str] = field(default_factory=list)
    is_timed: bool = False


class _Commands:
    """Collects compiles and runs, and then pairs each run with the compiles of its modules."""

    def __init__(self) -> None:
        self.notes: list[str] = []  # what was left out
        self._compiles: list[tuple[str, File | None, list[str], Path]] = []  # output, source, ...
        self._imports: dict[str, File] = {}
        self._runs: list[_Run] = []
        self._loose_flags: list[tuple[str, Path]] = []  # compile flags from flag files
        self._loose_run: _Run | None = None

    def read(self, text: str, origin: Path) -> None:
        """Collect a text's commands or flags. Its paths start at the folder of `origin`."""
        lines = list(_logical_lines(text))
        commands = [(number, line) for number, line in lines if _COMMAND.search(line)]
        flags = [(number, line) for number, line in lines if line.startswith("-")]
        if not commands and (not flags or len(flags) < len(lines)):
            problem = f"{origin.name} holds no command of IREE's tools, and is no flag file"
            raise UsageError(f"{problem}. A model's name ends in {', '.join(_MODEL_SUFFIXES)}.")
        for number, line in commands or flags:
            with blaming(origin, number):
                if commands:
                    self._read_commands(line, origin.parent)
                else:
                    self._read_flags(line, origin.parent)

    def cases(self, model: File | None) -> list[Case]:
        """Return the cases, with no ids yet. `model` stands for a source that is left out."""
        compiled = [(output, self._module(source or model, flags, base))
                    for output, source, flags, base in self._compiles]  # fmt: skip
        cases, used = list[Case](), set[int]()
        for run in self._runs:
            modules = [
                next((module for output, module in reversed(compiled) if output == name), None)
                for name in run.modules
            ]
            found = tuple(filter(None, modules))
            if len(found) < len(modules) > 1 or (not found and len(compiled) > 1):
                problem = f"it is not clear which iree-compile made {', '.join(run.modules)}"
                raise UsageError(f"{problem}. Give each of them a line with that name after -o.")
            found = found or (compiled[0][1] if compiled else self._module(model, [], Path()),)
            used |= {id(module) for module in found}
            benchmark = Benchmark(tuple(run.flags.benchmark_flags)) if run.is_timed else None
            if not run.is_timed:
                untimed = run.flags.benchmark_flags
                self.notes += [f"left out {flag}, since that run is not timed" for flag in untimed]
            case = replace(run.flags.case("", found), benchmark=benchmark)
            twin = next((earlier for earlier in cases if _same_call(earlier, case)), None)
            if twin:  # one call, checked by one tool and timed by the other
                cases.remove(twin)
                checked = case if case.expect else twin
                case = replace(checked, benchmark=benchmark or twin.benchmark)
            cases.append(case)
        cases += [Case("", (module,)) for _, module in compiled if id(module) not in used]
        sources = [module.source for case in cases for module in case.modules]
        if not cases or (model and model not in sources):
            cases.append(Case("", (self._module(model, [], Path()),)))
        return cases

    def _module(self, source: File | None, flags: Sequence[str], base: Path) -> Module:
        if source is None:
            raise UsageError("nothing says which model to compile. Name its .mlir or .onnx too.")
        if self._loose_flags:
            flags, base = (
                [*flags, *(flag for flag, _ in self._loose_flags)],
                self._loose_flags[0][1],
            )
        return module_of(source, flags, base)

    def _read_commands(self, line: str, base: Path) -> None:
        while found := _COMMAND.search(line):
            line = line[found.end() :]
            words = _words(line.partition("`")[0])
            if found[1] in ("iree-compile", "iree-import-onnx"):
                self._read_compile(words, base, is_import=found[1] != "iree-compile")
            else:
                self._runs.append(_Run(RunFlags(base), is_timed="benchmark" in found[1]))
                self._add_to_run(self._runs[-1], words)

    def _read_flags(self, line: str, base: Path) -> None:
        """Read a line of a flag file: one unquoted flag, or several as people also write them."""
        is_quoted = re.match(r"""[^=\s]*=["']""", line) or re.search(r"\s--[a-z]", line)
        for flag in _words(line) if is_quoted else [line]:
            if name_of(flag).startswith(_COMPILE_FLAGS):
                self._loose_flags.append((flag, base))
                continue
            if self._loose_run is None:
                self._loose_run = _Run(RunFlags(base))
                self._runs.append(self._loose_run)
            self._loose_run.flags.base = base
            self._add_to_run(self._loose_run, [flag])

    def _read_compile(self, words: list[str], base: Path, *, is_import: bool) -> None:
        source, output, flags = None, "-", list[str]()
        pending = [part for word in words for part in _expanded(word, "@", base)][::-1]
        while pending:
            word = pending.pop()
            if word in ("-o", "--o") and pending:
                output = pending.pop()
            elif name_of(word) in ("-o", "--o"):
                output = word.partition("=")[2]
            elif word.startswith("-"):
                if word != "-":  # which is standard input
                    flags.append(word)
            elif flags and "=" not in flags[-1] and suffix_of(word) not in _MODEL_SUFFIXES:
                flags[-1] += f"={word}"
            else:
                source = self._imports.get(word) or file_at(word, base)
        if is_import and source:
            self._imports[output] = source
            self.notes += [f"left out {flag} of iree-import-onnx" for flag in flags]
        elif not is_import:
            dropped = [flag for flag in flags if _WHERE_TO_WRITE.match(name_of(flag))]
            self.notes += [f"left out {flag}" for flag in dropped]
            kept = [flag for flag in flags if flag not in dropped]
            self._compiles.append((Path(output).name, source, kept, base))

    def _add_to_run(self, run: _Run, words: list[str]) -> None:
        flags: list[str] = []
        for word in words:
            if flags and _RUN_FLAGS_WITH_VALUES.fullmatch(flags[-1]):
                flags[-1] += f"={word}"
            else:
                flags += _expanded(word, "--flagfile=", run.flags.base)
        for flag in flags:
            name, _, value = flag.partition("=")
            if name == "--module":
                run.modules.append(Path(value).name)
            elif name == "--device":
                self.notes.append(f"left out {flag}, since the compile flags and --sku choose it")
            else:
                run.flags.add([flag])


def _logical_lines(text: str) -> Iterator[tuple[int, str]]:
    """Yield each line with its continuations and its number, except comments and empty ones."""
    start, held = 0, ""
    for number, line in enumerate([*text.split("\n"), ""], 1):
        start = start if held else number
        held += _CONTINUED.sub("", line)
        if not _CONTINUED.search(line):
            if held.strip() and not held.lstrip().startswith(("#", "//")):
                yield start, held.strip()
            held = ""


def _words(line: str) -> list[str]:
    """Return the arguments of the first command, as a shell would split them."""
    lexer = shlex.shlex(re.sub(r"\s\d?>&\d", " ", line), posix=True, punctuation_chars="|&;<>")
    lexer.whitespace_split, words = True, list[str]()
    try:
        for word in lexer:
            if word and not word.strip("|&;<>"):
                is_stream_number = ">" in word and words[-1:] in (["1"], ["2"])
                return words[:-1] if is_stream_number else words
            if variable := re.search(r"\$(?!async\b)[{(]?\w+[})]?", word):
                raise UsageError(f"{variable[0]} has no value here. Write it out.")
            words.append(word)
    except ValueError as error:
        raise UsageError("a quote is never closed. Close it.") from error
    return words


def _expanded(word: str, sign: str, base: Path) -> list[str]:
    """Return the flags in the file that the word names after `sign`, or else the word itself."""
    if not word.startswith(sign):
        return [word]
    lines = [line for _, line in _logical_lines(read_text(base / word.removeprefix(sign)))]
    return [part for line in lines for part in _words(line)] if sign == "@" else lines


def _same_call(one: Case, other: Case) -> bool:
    call = attrgetter("modules", "function", "inputs", "weights", "run_flags")
    return call(one) == call(other) and not (one.expect and other.expect)
