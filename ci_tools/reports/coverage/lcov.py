"""Reads LCOV trace files, as lcov, llvm-cov, gcovr, grcov and coverage.py write them."""

import io

from ci_tools.reports.coverage.lines import FileLines, Report, merged
from ci_tools.util.errors import BadFileError

_CUT_SHORT = "has no end_of_record, so the report was cut short. Export it again."


def parse_lcov(text: str, origin: str) -> Report:
    records: list[tuple[str, FileLines]] = []
    file: FileLines | None = None
    for number, line in enumerate(io.StringIO(text, newline=None), 1):
        kind, _, value = line.strip().partition(":")
        if kind in ("DA", "BRDA"):
            if file is None:
                raise BadFileError(origin, number, f"{kind} comes before any SF:<path> line.")
            try:
                (_read_line if kind == "DA" else _read_branch)(file, value.split(","))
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


def _read_line(file: FileLines, fields: list[str]) -> None:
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
