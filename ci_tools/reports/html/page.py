"""report.html. Text from the results reaches the page only as JSON, which its script reads."""

import base64
import hashlib
import heapq
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from string import Template
from typing import Any

import msgspec

from ci_tools.model.dispatches import profile_details
from ci_tools.model.results import RED, WORST_FIRST, CaseResult, Results
from ci_tools.reports.blind_spots import blind_spots, time_change
from ci_tools.reports.causes import failure_of
from ci_tools.reports.next_steps import Reader
from ci_tools.reports.specs import spec_uses
from ci_tools.reports.variants import variant_tables
from ci_tools.reports.wording import (
    NEWS,
    carried_phrase,
    differences_of,
    headline,
    news_of,
    remarks,
    tally,
    worst_first,
)

DETAIL_BYTES = 32 << 20
_MOST_KERNELS = 2000
_NOTE_CHARACTERS = 1000  # the filter searches these
_DETAIL_FIELDS = (
    "reason", "repro", "commands", "warnings", "log", "location", "device", "cached", "metrics",
    "comparisons", "goldens", "kernels", "spec", "versus", "dispatch_checks",
)  # fmt: skip

_ASSETS = Path(__file__).with_name("assets")
_SCRIPTS = (
    "dom.js",
    "format.js",
    "address.js",
    "charts.js",
    "heat_map.js",
    "dispatches.js",
    "detail.js",
    "cases.js",
    "profile.js",
    "views.js",
    "main.js",
)


class _Row(msgspec.Struct, omit_defaults=True):
    id: str
    sku: str
    outcome: str
    stage: str
    note: str
    seconds: float
    time: float | None = None
    dispatches: float | None = None
    size: float | None = None
    delta: float | None = None  # of time, as a share
    verdict: str | None = None  # on that delta
    tags: list[str] = []


def page_data(results: Results) -> dict[str, Any]:
    """Cases are referred to by their place in `rows`, which is worst first."""
    cases = worst_first(results.cases)
    skus = {part.run.label: part.cases for part in results.by_sku()}
    kernels = [(index, kernel) for index, case in enumerate(cases) for kernel in case.kernels]
    return {
        "exitCode": int(results.exit_code()),
        "outcomes": WORST_FIRST,
        "tags": (*NEWS, "fallback spec", "warning"),
        "run": results.run,
        "parts": results.parts,
        "problems": results.problems,
        "notices": results.notices,
        "baselines": results.baselines,
        "differences": differences_of(results) or (),
        "hasBlindSpots": bool(blind_spots(results)),
        "skus": [
            {"sku": sku, "counts": Counter(it.outcome for it in group), "specs": spec_uses(group)}
            for sku, group in skus.items()
        ],
        "carried": [
            {"label": carried_phrase(it), "tally": tally(it.cases), **msgspec.structs.asdict(it)}
            for it in results.carried
        ],
        "rows": (_row(case, results.run.label) for case in cases),
        "details": _details(cases, Reader(results)),
        "kernelCount": len(kernels),
        "kernels": heapq.nlargest(
            _MOST_KERNELS, kernels, key=lambda it: (it[1].spills, it[1].vgprs)
        ),
        "profile": _profile(cases),
        "variants": [
            {"sku": sku, **table._asdict()}
            for sku, group in skus.items()
            for table in variant_tables(group)
        ],
    }


def _row(case: CaseResult, run_sku: str) -> _Row:
    change = time_change(case)
    notes = remarks(case)
    if case.outcome != "pass" or not notes:
        notes.insert(0, case.reason)
    tags = news_of(case)
    tags += ["fallback spec"] * bool(case.spec and case.spec.fallback)
    tags += ["warning"] * bool(case.warnings)
    label, _, rest = notes[0].partition(": ")
    if label in tags or (label == "regression" and "regressed" in tags):
        notes[0] = rest  # the tag before the note already shows the label
    return _Row(
        case.id,
        case.label if case.sku else run_sku,
        case.outcome,
        case.stage,
        "; ".join(notes)[:_NOTE_CHARACTERS],
        round(case.seconds, 3),
        case.metrics.get("time_ms"),
        case.metrics.get("dispatch_count"),
        case.metrics.get("module_bytes"),
        change.share if change else None,
        change.verdict if change else None,
        tags,
    )


def _details(cases: Iterable[CaseResult], reader: Reader) -> Iterator[msgspec.Raw]:
    room = DETAIL_BYTES
    for case in cases:
        detail = {name: value for name in _DETAIL_FIELDS if (value := getattr(case, name))}
        if case.outcome in RED:
            detail["cause"] = failure_of(case).title
            if (command := reader.rerun(case)) and command != case.repro:
                detail["fromCheckout"] = command
        if case.timing:
            detail["samples"] = case.timing.samples_ms
        encoded = msgspec.json.encode(detail)
        room -= len(encoded)
        if room < 0:
            return
        yield msgspec.Raw(encoded)


def _profile(cases: Sequence[CaseResult]) -> Iterator[dict[str, Any]]:
    for index, result in enumerate(cases):
        details = profile_details(result.case)
        if details.operation:
            yield {
                "row": index,
                "operation": details.operation,
                "configuration": details.configuration,
                "time_ms": result.metrics.get("time_ms"),
                "gflops": result.metrics.get("gflops"),
                "gbytes_per_second": result.metrics.get("gbytes_per_second"),
                "samples": result.timing.samples_ms if result.timing else (),
            }


def render_html(results: Results) -> Iterator[bytes]:
    """In pieces, so that a large page is never in memory at once."""
    script = "".join(map(_asset, _SCRIPTS))
    style = _asset("style.css")
    page = Template(_asset("page.html")).substitute(
        headline=headline(results),
        policy=f"default-src 'none'; script-src {_digest(script)}; style-src {_digest(style)}",
        style=style,
        script=script,
    )
    before, _, after = page.encode().partition(b"<!--data-->")
    yield before
    # With no `<` left in it, nothing in the data can end its element.
    yield from (piece.replace(b"<", b"\\u003c") for piece in _json(page_data(results)))
    yield after


def _json(fields: Mapping[str, object]) -> Iterator[bytes]:
    """A field that is an iterator becomes an array, an item at a time."""
    for place, (name, value) in enumerate(fields.items()):
        yield (b"," if place else b"{") + msgspec.json.encode(name) + b":"
        if isinstance(value, Iterator):
            yield b"["
            for index, item in enumerate(value):
                yield (b"," if index else b"") + msgspec.json.encode(item)
            yield b"]"
        else:
            yield msgspec.json.encode(value)
    yield b"}"


def _asset(name: str) -> str:
    return (_ASSETS / name).read_text(encoding="utf-8")


def _digest(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"
