"""Opens the reports and the diff that the command line names."""

import json
import re
from collections.abc import Iterable
from pathlib import Path

from ci_tools.reports.coverage.cobertura import parse_cobertura
from ci_tools.reports.coverage.diff import FileChange, parse_diff
from ci_tools.reports.coverage.lcov import parse_lcov
from ci_tools.reports.coverage.lines import Report, combined
from ci_tools.reports.coverage.paths import PathMapper
from ci_tools.util.documents.text import read_bytes
from ci_tools.util.errors import BadFileError

MOST_BYTES = 512 << 20
NO_FLAG = ""

_FLAGGED = re.compile(r"([\w.+-]{1,64})=(.+)", re.DOTALL)


def read_diff(given: str) -> list[FileChange]:
    """`-` is standard input."""
    return parse_diff(_text(Path("/dev/stdin" if given == "-" else given)), given)


def read_reports(arguments: Iterable[str], mapper: PathMapper) -> dict[str, Report]:
    """Each `[FLAG=]REPORT`, merged by flag."""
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
    """Diffs and reports quote source code, which may be in any encoding; only names matter here."""
    data = read_bytes(path, MOST_BYTES)
    return data.decode(json.detect_encoding(data), errors="replace")
