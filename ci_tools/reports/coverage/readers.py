"""Reads LCOV and Cobertura reports as streams. Entities are refused, and nothing is fetched."""

import io
import json
import re
from collections.abc import Iterable
from pathlib import Path
from typing import NoReturn
from xml.parsers import expat

from ci_tools.reports.coverage.diff import FileChange, parse_diff
from ci_tools.reports.coverage.lines import FileLines, PathMapper, Report, combined, merged
from ci_tools.util import limits
from ci_tools.util.documents.text import read_bytes
from ci_tools.util.errors import BadFileError

_CUT_SHORT = "has no end_of_record, so the report was cut short. Export it again."

_CONDITIONS = re.compile(r"\(\s*(\d+)\s*/\s*(\d+)\s*\)")

MOST_BYTES = 512 << 20
NO_FLAG = ""

_FLAGGED = re.compile(r"([\w.+-]{1,64})=(.+)", re.DOTALL)


def parse_lcov(text: str, origin: str) -> Report:
    records: list[tuple[str, FileLines]] = []
    file: FileLines | None = None
    for number, line in enumerate(io.StringIO(text, newline=None), 1):
        kind, _, value = line.strip().partition(":")
        if kind in ("DA", "BRDA"):
            if file is None:
                raise BadFileError(origin, number, f"{kind} comes before any SF:<path> line.")
            try:
                (_read_lcov_line if kind == "DA" else _read_branch)(file, value.split(","))
            except ValueError as error:
                form = "DA:<line>,<count>" if kind == "DA" else "BRDA:<line>,<block>,<id>,<count>"
                problem = f"{line.strip()[:60]!r} is not {form}. Export the report again."
                raise BadFileError(origin, number, problem) from error
        elif kind in ("SF", "KF"):
            if file is not None:
                raise BadFileError(origin, number, f"the record before this one {_CUT_SHORT}")
            file = FileLines()
            records.append((value.strip(), file))
        elif kind == "end_of_record" and file is not None:
            for branching, branches in file.named_branches.items():
                file.ran.setdefault(branching, any(branches.values()))
            file = None
    if file is not None:
        raise BadFileError(origin, None, f"the last record {_CUT_SHORT}")
    return merged(records)


def _read_lcov_line(file: FileLines, fields: list[str]) -> None:
    line, count, *_checksum = fields
    if int(line) > 0:
        file.note_line(int(line), float(count) > 0)


def _read_branch(file: FileLines, fields: list[str]) -> None:
    # The id may be an expression that holds commas. lcov marks an unreachable branch with U.
    line, block, *name, count = fields
    if not name:
        raise ValueError("too few fields")
    if int(line) > 0 and "U" not in block:
        taken = count.strip() != "-" and float(count) > 0
        file.note_branch(int(line), ",".join((block, *name)), taken)


def parse_cobertura(text: str, origin: str) -> tuple[Report, list[str]]:
    """Return the files, and the source folders that their paths start from."""
    reader = _Reader(origin)
    try:
        reader.parser.Parse(text.lstrip(), True)
    except expat.ExpatError as error:
        problem = f"not whole XML ({expat.ErrorString(error.code)}). Export the report again."
        raise BadFileError(origin, error.lineno, problem) from error
    return reader.report, [source.strip() for source in reader.sources if source.strip()]


class _Reader:
    def __init__(self, origin: str) -> None:
        self.report: Report = {}
        self.sources: list[str] = []
        self._origin = origin
        self._open: list[str] = []
        self._file: FileLines | None = None
        self.parser = expat.ParserCreate()
        self.parser.buffer_text = True
        self.parser.StartElementHandler = self._start
        self.parser.EndElementHandler = self._end
        self.parser.CharacterDataHandler = self._text
        self.parser.EntityDeclHandler = self._entity

    def _start(self, tag: str, attributes: dict[str, str]) -> None:
        if not self._open and (tag != "coverage" or "clover" in attributes):
            self._refuse(f"<{tag}> does not start a Cobertura report. Export Cobertura or LCOV.")
        self._open.append(tag)
        if len(self._open) > limits.DOCUMENT_DEPTH:
            self._refuse(f"nested more than {limits.DOCUMENT_DEPTH} deep.")
        if tag == "source":
            self.sources.append("")
        elif tag == "class":
            if not attributes.get("filename"):
                self._refuse("<class> has no filename. Export the report again.")
            self._file = self.report.setdefault(attributes["filename"], FileLines())
        elif tag == "line" and self._file is not None:
            try:
                _read_line(self._file, attributes)
            except (KeyError, ValueError):
                self._refuse("<line> needs numbers in `number` and `hits`. Export it again.")

    def _end(self, tag: str) -> None:
        self._open.pop()
        if tag == "class":
            self._file = None

    def _text(self, text: str) -> None:
        if self._open[-1] == "source":
            self.sources[-1] += text

    def _entity(self, *_: object) -> None:
        self._refuse("declares an XML entity, which no coverage tool does. Remove it.")

    def _refuse(self, problem: str) -> NoReturn:
        raise BadFileError(self._origin, self.parser.CurrentLineNumber, problem)


def _read_line(file: FileLines, attributes: dict[str, str]) -> None:
    line = int(attributes["number"])
    if line > 0:
        file.note_line(line, float(attributes["hits"]) > 0)
        conditions = _CONDITIONS.search(attributes.get("condition-coverage", ""))
        if conditions and int(conditions[2]):
            file.note_branch_count(line, int(conditions[1]) >= int(conditions[2]))


def read_diff(given: str) -> list[FileChange]:
    """Read a diff from a file, or from standard input for `-`."""
    return parse_diff(_text(Path("/dev/stdin" if given == "-" else given)), given)


def read_reports(arguments: Iterable[str], mapper: PathMapper) -> dict[str, Report]:
    """Read each `[FLAG=]REPORT`, and merge them by flag."""
    reports: dict[str, Report] = {}
    for argument in arguments:
        flagged = None if Path(argument).exists() else _FLAGGED.fullmatch(argument)
        flag, path = flagged.groups() if flagged else (NO_FLAG, argument)
        report = mapper.map_report(*_read_report(Path(path).expanduser()))
        reports[flag] = combined(reports.get(flag, {}), report)
    return reports


def _read_report(path: Path) -> tuple[Report, list[str]]:
    text = _text(path)
    is_xml = re.match(r"\s*<", text)
    origin = str(path)
    report, sources = parse_cobertura(text, origin) if is_xml else (parse_lcov(text, origin), [])
    if not any(file.ran for file in report.values()):
        problem = "holds no LCOV or Cobertura line data. Check that the instrumented tests ran"
        raise BadFileError(path, None, f"{problem}, and export one of those formats.")
    return report, sources


def _text(path: Path) -> str:
    """Read a file leniently: it may quote code in any encoding, and only names matter here."""
    data = read_bytes(path, MOST_BYTES)
    return data.decode(json.detect_encoding(data), errors="replace")
