"""Reads iree-run-module's flags into the parts of a case, with the meaning that it gives them."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from ci_tools.model.case import Case, Module, Tolerance, Value, Weights
from ci_tools.model.tensors.values import IGNORED, parse_value
from ci_tools.suites.resolve import blaming, file_at
from ci_tools.util import limits
from ci_tools.util.documents.text import read_text
from ci_tools.util.errors import UsageError

_THRESHOLDS = {"f16": 1e-3, "bf16": 1e-2, "f32": 1e-4, "f64": 1e-4}
_THRESHOLD_FLAGS = {f"--expected_{dtype}_threshold": dtype for dtype in _THRESHOLDS}
_C_NUMBER = re.compile(r"(\+?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d{1,2})?)f?", re.IGNORECASE | re.ASCII)
_EXACT = Tolerance(0.0, 0.0)
# We read each repetition from a report of our own.
_ABOUT_THE_REPORT = ("--benchmark_out", "--benchmark_format", "--benchmark_report_aggregates")


@dataclass
class RunFlags:
    """What the flags of one run have said so far."""

    base: Path  # the tool's working directory
    function: str | None = None
    inputs: list[Value] = field(default_factory=list)
    expect: list[Value] = field(default_factory=list)
    weights: list[Weights] = field(default_factory=list)
    benchmark_flags: list[str] = field(default_factory=list)
    others: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    thresholds: dict[str, float] = field(default_factory=dict)
    rtol: float = 1e-5
    exact: bool = False
    _open_files: list[Path] = field(default_factory=list)

    def add(self, flags: Iterable[str]) -> None:
        for flag in flags:
            self._add(flag.strip())

    def add_file(self, path: Path) -> None:
        if path in self._open_files or len(self._open_files) >= limits.DOCUMENT_DEPTH:
            raise UsageError(
                f"the flag file {path} includes itself, or too many others. Flatten it."
            )
        self._open_files.append(path)
        for number, line in enumerate(read_text(path).split("\n"), 1):
            if (flag := line.strip()) and not flag.startswith(("#", "//")):
                with blaming(path, number):
                    self._add(flag)
        self._open_files.pop()

    def value(self, text: str) -> Value:
        return parse_value(text, lambda name: file_at(name, self.base))

    def value_of(self, text: str | None, url: str | None) -> Value:
        """Return an entry's value. With a file, `text` is the type of its raw bytes."""
        if url:
            return self.value(f"{text}=@{url}" if text else f"@{url}")
        if text is None:
            raise UsageError("an entry has neither a value nor a URL. Give one or both.")
        return self.value(text)

    def case(
        self,
        case_id: str,
        modules: tuple[Module, ...],
        reference: Literal["onnxruntime"] | None = None,
    ) -> Case:
        """Return the case that the flags describe. A reference replaces expected outputs."""
        types = None if reference else self._expected_types()
        unused = [
            f"--expected_{dtype}_threshold has no effect, since no expected output is {dtype}"
            for dtype in self.thresholds
            if types and dtype not in types
        ]
        return Case(
            case_id,
            modules,
            self.function,
            tuple(self.others),
            tuple(self.weights),
            tuple(self.inputs),
            tuple(self.expect),
            reference=reference,
            tolerances=self._tolerances(types) if self.expect or reference else (),
            warnings=(*self.warnings, *unused),
        )

    def _add(self, flag: str) -> None:
        name, _, given = map(str.strip, flag.partition("="))
        # The tool drops one double quote from each end of a text, and misreads a quoted number.
        text = given.removeprefix('"').removesuffix('"').strip()
        flag = f"{name}={given}" if given else flag
        if name == "--input":
            self.inputs.append(self.value(text))
        elif name == "--expected_output":
            self.expect.append(self.value(text))
        elif name == "--function":
            self.function = text
        elif name == "--flagfile":
            self.add_file(self.base / text)
        elif name == "--parameters":
            scope, _, file = text.rpartition("=")
            self.weights.append(Weights(scope, file_at(file, self.base)))
        elif name in _THRESHOLD_FLAGS:
            self.thresholds[_THRESHOLD_FLAGS[name]] = _number(flag)
        elif name == "--expected_rtol":
            self.rtol = _number(flag)
        elif name == "--equality_mode":
            self.exact = text != "approximate"
            if text not in ("approximate", "exact"):
                self.warnings.append(f"{flag} means exact, as it does to iree-run-module 3.14")
        elif name == "--output":
            self.warnings.append(f"{flag} is ignored: results are kept under --out")
        elif name.startswith(("--benchmark_", "--batch_size", "--time_unit")):
            if not name.startswith(_ABOUT_THE_REPORT):
                self.benchmark_flags.append(flag)
        elif name.startswith("--"):
            self.others.append(f"{name}={text}" if given else flag)
        else:
            raise UsageError(f"{flag[:80]!r} is not a flag. Write it as --name=value.")

    def _expected_types(self) -> set[str] | None:
        """Return the expected outputs' element types, or None if one is not spelt out."""
        texts = [value.text.partition("=")[0] for value in self.expect if value.text not in IGNORED]
        types = {text.rpartition("x")[2] for text in texts}
        return types if all(dtype[:1].isalpha() for dtype in types) else None

    def _tolerances(self, types: set[str] | None) -> tuple[Tolerance, ...]:
        """Return the tool's tolerances: thresholds for four float types, and otherwise equality."""
        loose = tuple(
            Tolerance(self.thresholds.get(dtype, default), self.rtol, dtype=dtype)
            for dtype, default in _THRESHOLDS.items()
            if not self.exact and (types is None or dtype in types)
        )
        return loose if types and len(loose) == len(types) else (*loose, _EXACT)


def _number(flag: str) -> float:
    if not (found := _C_NUMBER.fullmatch(flag.partition("=")[2].strip())):
        raise UsageError(f"{flag!r} does not give a number of 0 or more. Write it like 0.02.")
    return float(found[1])
