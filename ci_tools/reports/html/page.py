"""report.html. Text from the results reaches the page only as JSON, which its script reads."""

import base64
import hashlib
import heapq
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import zip_longest
from pathlib import Path
from string import Template
from typing import Any

import msgspec

from ci_tools.model.dispatches import (
    DEFAULT_TILE_CONFIG,
    DispatchRecord,
    profile_details,
    work_per_run,
)
from ci_tools.model.results import RED, WORST_FIRST, CaseResult, Results
from ci_tools.reports.blind_spots import time_change
from ci_tools.reports.causes import fails_on_the_base_too, failure_of
from ci_tools.reports.next_steps import Reader
from ci_tools.reports.overview import Entry, Overview, facts_of, overview_of
from ci_tools.reports.specs import spec_uses
from ci_tools.reports.tables import variant_tables
from ci_tools.reports.upgrade import TITLES, Cell, UpgradeRow
from ci_tools.reports.wording import (
    NEWS,
    carried_phrase,
    changes_of,
    is_in_reason,
    main_news,
    named_amount,
    news_of,
    tally,
    worst_first,
)

DETAIL_BYTES = 32 << 20
_MOST_KERNELS = 2000
_MOST_DISPATCHES = 100  # of one case
_NAMED_CASES = 5
_NOTE_CHARACTERS = 1000  # the filter searches these
_AS_ON_THE_BASE = "as on the base"
_OF_FIGURES = ("regressed", "improved", "notice")
_DETAIL_FIELDS = (
    "repro", "commands", "warnings", "log", "location", "device", "cached", "comparisons",
    "goldens", "kernels", "spec", "versus", "dispatch_checks", "triage",
)  # fmt: skip
_ASSETS = Path(__file__).with_name("assets")
_SCRIPTS = (
    "dom.js",
    "format.js",
    "address.js",
    "charts.js",
    "heat_map.js",
    "dispatches.js",
    "triage.js",
    "detail.js",
    "overview.js",
    "cases.js",
    "profile.js",
    "views.js",
    "main.js",
)


_Places = Mapping[tuple[str, str], int]  # each case's place in `rows`, by its SKU and id


class _Row(msgspec.Struct, omit_defaults=True):
    id: str
    sku: str
    outcome: str
    stage: str
    note: str
    seconds: float
    title: str = ""  # of its failure
    judge: str = ""
    used: float | None = None  # of its tolerance
    time: float | None = None
    dispatches: float | None = None
    size: float | None = None
    coverage: float | None = None  # by its spec
    delta: float | None = None  # of time, as a share
    verdict: str | None = None  # on that delta
    tags: list[str] = []
    upgrade: tuple[str, str, Sequence[Cell]] | None = None  # its verdict, tone and figures


def render_html(results: Results) -> Iterator[bytes]:
    """Yield the page in pieces, so that a large one is never in memory at once."""
    data = page_data(results)
    script = "".join(map(_asset, _SCRIPTS))
    style = _asset("style.css")
    page = Template(_asset("page.html")).substitute(
        headline=data["overview"]["headline"],
        policy=f"default-src 'none'; script-src {_digest(script)}; style-src {_digest(style)}",
        style=style,
        script=script,
    )
    before, _, after = page.encode().partition(b"<!--data-->")
    yield before
    # With no `<` left in it, nothing in the data can end its element.
    yield from (piece.replace(b"<", b"\\u003c") for piece in _json(data))
    yield after


def page_data(results: Results) -> dict[str, Any]:
    """Return all that the page shows. Cases are referred to by their place in `rows`."""
    reader = Reader(results)
    overview = overview_of(reader)
    upgraded = overview.upgrade.rows if overview.upgrade else ()
    cases = [row.case for row in upgraded] or worst_first(results.cases)
    places = {(case.label, case.id): place for place, case in enumerate(cases)}
    skus = {part.run.label: part.cases for part in results.by_sku()}
    kernels = [(place, kernel) for place, case in enumerate(cases) for kernel in case.kernels]
    return {
        "overview": _overview(overview, places),
        "outcomes": WORST_FIRST,
        "tags": (*NEWS, _AS_ON_THE_BASE, "fallback spec", "warning"),
        "run": results.run,
        "parts": results.parts,
        "baselines": results.baselines,
        "skus": [_sku(sku, group, places) for sku, group in skus.items()],
        "carried": [
            {"label": carried_phrase(old), "tally": tally(old.cases), **msgspec.structs.asdict(old)}
            for old in results.carried
        ],
        "rows": (_row(*pair, results.run.label) for pair in zip_longest(cases, upgraded)),
        "details": _within_room(_detail(case, reader) for case in cases),
        "kernelCount": len(kernels),
        "kernels": heapq.nlargest(
            _MOST_KERNELS, kernels, key=lambda pair: (pair[1].spills, pair[1].vgprs)
        ),
        "profile": list(_profile(cases, places)),
        "variants": [
            {"sku": sku, **table._asdict()}
            for sku, group in skus.items()
            for table in variant_tables(group)
        ],
    }


def _overview(overview: Overview, places: _Places) -> dict[str, Any]:
    def encoded(entry: Entry) -> dict[str, Any]:
        rows = [places.get((member.sku, member.id)) for member in entry.members]
        return vars(entry) | {
            "members": entry.members[:_NAMED_CASES],
            "rows": rows,  # null for a case that was removed
            "triaged": [places[member.sku, member.id] for member in entry.triaged],
            "example": None,  # its row has all of it
        }

    upgrade = overview.upgrade
    return vars(overview) | {
        "upgrade": upgrade and upgrade._asdict() | {"rows": None, "titles": TITLES},
        "failures": list(map(encoded, overview.failures)),
        "remarks": [encoded(entry) for entries in overview.remarks.values() for entry in entries],
    }


def _sku(sku: str, cases: Sequence[CaseResult], places: _Places) -> dict[str, Any]:
    specs = [
        {
            "spec": use.spec,
            "coverage": use.coverage,
            "rows": [places[case.label, case.id] for case in use.cases],
        }
        for use in spec_uses(cases)
    ]
    counts = Counter(case.outcome for case in cases)
    return {"sku": sku, "counts": counts, "tally": tally(cases), "specs": specs}


def _row(case: CaseResult, upgraded: UpgradeRow | None, run_sku: str) -> _Row:
    title, notes = "", [*(change.summary for change in changes_of(case)), *case.warnings]
    tags = news_of(case)
    if case.outcome in RED:
        # As in the header's count, a change in its figures is news only if that is why it is red.
        tags = [tag for tag in tags if tag not in _OF_FIGURES or tag == main_news(case)]
        finding = failure_of(case)
        title, notes = finding.title, [finding.figures or finding.reason, *case.warnings]
        if case.likely_cause:
            notes.insert(1, f"likely cause: {case.likely_cause}")
        if fails_on_the_base_too(case):
            tags.append(_AS_ON_THE_BASE)
    elif case.outcome != "pass" or not notes:
        notes.insert(0, case.reason)
    if case.spec and case.spec.fallback:
        tags.append("fallback spec")
    if case.warnings:
        tags.append("warning")
    if upgraded:
        title, notes = "", list(upgraded.notes)
    change = time_change(case)
    return _Row(
        case.id,
        case.label if case.sku else run_sku,
        case.outcome,
        case.stage,
        "; ".join(notes)[:_NOTE_CHARACTERS],
        round(case.seconds, 3),
        title,
        case.judge if case.comparisons else "",
        case.metrics.get("tolerance_used"),
        case.metrics.get("time_ms"),
        case.metrics.get("dispatch_count"),
        case.metrics.get("module_bytes"),
        case.metrics.get("spec_coverage"),
        change.share if change else None,
        change.verdict if change else None,
        tags,
        upgraded and (upgraded.verdict, upgraded.tone, upgraded.cells),
    )


def _detail(case: CaseResult, reader: Reader) -> dict[str, Any]:
    rerun = reader.rerun(case) if case.outcome in RED else ""
    detail = {name: getattr(case, name) for name in _DETAIL_FIELDS} | {
        "reason": case.symptom,
        "facts": facts_of(case),
        "changes": [
            (change.verdict, change.summary)
            for change in case.changes
            if not is_in_reason(case, change)
        ],
        "measurements": [named_amount(*metric) for metric in case.metrics.items()],
        "metrics": case.versus and case.versus.history and case.metrics,
        "samples": case.timing and case.timing.samples_ms,
        "work": _work(case.dispatches),
        "kept": [tensor for tensor in case.outputs if tensor.path and case.outcome != "pass"],
        "fromCheckout": rerun if rerun != case.repro else "",
    }
    return {name: value for name, value in detail.items() if value}


def _within_room(details: Iterable[dict[str, Any]]) -> Iterator[msgspec.Raw]:
    room = DETAIL_BYTES
    for encoded in map(msgspec.json.encode, details):
        room -= len(encoded)
        if room < 0:
            return
        yield msgspec.Raw(encoded)


def _work(records: Sequence[DispatchRecord]) -> dict[str, Any]:
    """Rank a case's dispatches, and the kinds of operation, by their share of its work."""
    total = sum(map(work_per_run, records))
    if len(records) < 2 or not total:
        return {}
    by_op: Counter[str] = Counter()
    for record in records:
        by_op[record.op] += work_per_run(record)
    fields = ("name", "op", "shape", "types", "calls", "matcher", "location")
    return {
        "count": len(records),
        "ops": [(op, work / total) for op, work in by_op.most_common()],
        "dispatches": [
            {name: getattr(record, name) for name in fields}
            | {"share": round(work_per_run(record) / total, 5)}
            for record in heapq.nlargest(_MOST_DISPATCHES, records, key=work_per_run)
        ],
    }


def _profile(cases: Sequence[CaseResult], places: _Places) -> Iterator[dict[str, Any]]:
    for place, result in enumerate(cases):
        details = profile_details(result.case)
        if details.operation:
            yield {
                "row": place,
                "operation": details.operation,
                "configuration": details.configuration,
                "isDefault": details.tile_config == DEFAULT_TILE_CONFIG,
                "twin": places.get((result.label, details.same_as)),  # with the same binary
                "time_ms": result.metrics.get("time_ms"),
                "gflops": result.metrics.get("gflops"),
                "gbytes_per_second": result.metrics.get("gbytes_per_second"),
                "samples": result.timing.samples_ms if result.timing else (),
            }


def _json(fields: Mapping[str, object]) -> Iterator[bytes]:
    """Encode an object in pieces. A field that is an iterator becomes an array."""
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
