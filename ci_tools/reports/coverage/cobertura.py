"""Reads Cobertura XML as a stream. Entities are refused, and nothing is ever fetched."""

import re
from typing import NoReturn
from xml.parsers import expat

from ci_tools.reports.coverage.lines import FileLines, Report
from ci_tools.util import limits
from ci_tools.util.errors import BadFileError

_CONDITIONS = re.compile(r"\(\s*(\d+)\s*/\s*(\d+)\s*\)")


def parse_cobertura(text: str, origin: str) -> tuple[Report, list[str]]:
    """The files, and the source folders that their paths start from."""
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
