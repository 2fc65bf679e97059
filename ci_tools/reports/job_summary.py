"""job_summary.md and job_summary.json, in the shapes that readers of IREE's harnesses expect."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from ci_tools.model.results import CaseResult, GoldenCheck, Results
from ci_tools.reports import markdown
from ci_tools.util.files import write_atomically
from ci_tools.util.secrets import scrubbed

_MISSING = "N/A"
_HEADERS = {
    "quality": ["Name", "Status"],
    "benchmark": [
        "Name", "Current Time (ms)", "Golden Time (ms)", "Tolerance Factor", "Threshold (ms)",
        "Status",
    ],
    "compstat": [
        "Name", "Golden Dispatch Count", "Current Dispatch Count", "Golden Binary Size (bytes)",
        "Current Binary Size (bytes)", "Status",
    ],
}  # fmt: skip
_SHARKTANK = {
    "time_summary": ("time_ms", "Time (ms)"),
    "dispatch_summary": ("dispatch_count", "Dispatch Count"),
    "size_summary": ("module_bytes", "Binary Size (bytes)"),
}
# IREE's harnesses write only PASSED and FAILED. Any other outcome keeps its own name.
_STATUS = {"pass": "PASSED", "fail": "FAILED", "xpass": "FAILED", "error": "FAILED"}


def job_summary(results: Results) -> dict[str, Any]:
    """Lay out the results as torch_models does, and sharktank_models benchmarks in its own way."""
    cases = [case for case in results.cases if case.outcome != "skip"]
    timed = [case for case in cases if _is_sharktank(case) and _kind(case) == "benchmark"]
    summary: dict[str, Any] = {}
    for kind, headers in _HEADERS.items():
        rows = [
            [case.id, *_figures(case, kind), _STATUS.get(case.outcome, case.outcome.upper())]
            for case in cases
            if _kind(case) == kind and not (kind == "benchmark" and _is_sharktank(case))
        ]
        if rows or not any(map(_is_sharktank, cases)):
            summary[kind] = {"headers": headers, "rows": rows}
    for key, (metric, _) in _SHARKTANK.items() if timed else ():
        summary[key] = list(_sharktank_rows(timed, metric))
    return summary


def job_summary_markdown(results: Results) -> str:
    sections = ["These results are simulated."] if results.run.simulated else []
    for key, content in job_summary(results).items():
        if key in _SHARKTANK:
            title = _SHARKTANK[key][1]
            headers, rows = ["Model", "Submodel", f"Current {title}", f"Golden {title}"], content
        else:
            title, headers, rows = key.capitalize(), content["headers"], content["rows"]
        names = 2 if key in _SHARKTANK else 1
        cells = [[*map(markdown.code, row[:names]), *map(str, row[names:])] for row in rows]
        sections += [f"## {title}\n\n{markdown.table(headers, cells)}\n"] if rows else []
    return "\n".join(sections)


def write_job_summary(results: Results, folder: Path) -> None:
    results = scrubbed(results)
    write_atomically(folder / "job_summary.json", json.dumps(job_summary(results), indent=2) + "\n")
    write_atomically(folder / "job_summary.md", job_summary_markdown(results))


def remove_job_summary(folder: str | None) -> None:
    """Remove an earlier run's summary, which would pass for this one's if this never ended."""
    if folder and Path(folder).is_dir():
        for name in ("job_summary.json", "job_summary.md"):
            Path(folder, name).unlink(missing_ok=True)


def _is_sharktank(result: CaseResult) -> bool:
    return result.case is not None and result.case.format == "sharktank_models"


def _kind(result: CaseResult) -> str:
    if result.case is None:
        return "quality"
    return result.case.details.get("type") or ("benchmark" if result.case.benchmark else "quality")


def _figures(result: CaseResult, kind: str) -> list[float | str]:
    if kind == "compstat":
        metrics = ("dispatch_count", "module_bytes")
        return [figure(result, metric) for metric in metrics for figure in (_golden, _measured)]
    if kind != "benchmark":
        return []
    check = _check(result, "time_ms")
    factor = round(check.limit / check.golden, 6) if check and check.golden else _MISSING
    limit = _tidy(check.limit) if check else _MISSING
    return [_measured(result, "time_ms"), _golden(result, "time_ms"), factor, limit]


def _sharktank_rows(cases: Sequence[CaseResult], metric: str) -> Iterator[list[float | str]]:
    for result in cases:
        if metric in result.metrics and result.case and result.case.origin:
            path = Path(result.case.origin.file)
            measured = _measured(result, metric)
            current = str(measured) if metric == "time_ms" else measured
            yield [path.parent.name, path.stem.rpartition("_")[0], current, _golden(result, metric)]


def _check(result: CaseResult, metric: str) -> GoldenCheck | None:
    return next((check for check in result.goldens if check.metric == metric), None)


def _golden(result: CaseResult, metric: str) -> float | str:
    check = _check(result, metric)
    return _tidy(check.golden) if check else _MISSING


def _measured(result: CaseResult, metric: str) -> float | str:
    return _tidy(result.metrics[metric]) if metric in result.metrics else _MISSING


def _tidy(number: float) -> float:
    return int(number) if float(number).is_integer() else float(f"{number:.6g}")
