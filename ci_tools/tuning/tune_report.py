"""Reports what a tuning found: as `--json` prints it, as a table, and as a chart."""

from collections import Counter
from collections.abc import Iterator, Sequence
from xml.sax.saxutils import escape

from ci_tools.mlir.tuning_spec import matcher_names
from ci_tools.model.case import Frozen
from ci_tools.reports.tables import aligned, figure, short_name
from ci_tools.tuning.proof import Status
from ci_tools.tuning.search import LEAST_GAIN
from ci_tools.tuning.trials import RootOpGroup

_LEFT = ("dispatch", "op", "shape", "configuration")
_LABEL_WIDTH, _BAR_WIDTH, _WIDTH, _ROW_HEIGHT = 380, 400, 900, 30
_BEFORE, _AFTER = "#9aa0a6", "#1a73e8"


class TunedDispatch(Frozen, frozen=True, omit_defaults=False):
    """What became of one dispatch. Times are per call, and null where nothing ran."""

    name: str
    op: str
    shape: str
    calls: int
    before_ms: float | None
    after_ms: float | None
    matcher: str | None  # null where nothing helped
    configuration: str | None
    candidates: int  # tried on its root op
    valid: int  # of those: compiled to a binary of their own, with no spills and no fault
    note: str


class TunedCase(Frozen, frozen=True, omit_defaults=False):
    id: str
    sku: str
    status: Status
    reason: str
    spec: str | None  # null where none was written
    before_ms: float | None  # of the whole case
    after_ms: float | None
    timing: str  # how those two were compared
    seconds: float
    dispatches: tuple[TunedDispatch, ...]
    carried: dict[str, str]  # for each matcher of --from, whether it still helps


def rows_of(groups: Sequence[RootOpGroup]) -> list[TunedDispatch]:
    rows = []
    for group in groups:
        winner = None if group.dropped else group.winner
        for dispatch in group.dispatches:
            record = dispatch.record
            is_timed = record.key in group.start.brief_ms
            before = group.call_ms(group.start, dispatch) if is_timed else None
            row = TunedDispatch(
                name=record.name,
                op=record.op,
                shape=record.shape,
                calls=record.calls,
                before_ms=before,
                after_ms=group.call_ms(winner, dispatch) if winner else before,
                matcher=group.matcher_name if winner else None,
                configuration=winner.name if winner else None,
                candidates=len(group.trials),
                valid=sum(not trial.rejected for trial in group.trials.values()),
                note="" if winner else group.dropped or _why_no_winner(group),
            )
            rows.append(row)
    return sorted(rows, key=lambda row: -(row.before_ms or 0) * row.calls)


def _why_no_winner(group: RootOpGroup) -> str:
    if group.start.rejected:
        return f"alone, it {group.start.rejected}"
    if not group.candidates:
        return "no configuration fits it"
    if not group.trials:
        return "the budget did not reach it"
    kinds = Counter(trial.rejected.kind for trial in group.trials.values() if trial.rejected)
    parts = [f"{kind} ({count})" for kind, count in kinds.most_common()]
    if ranked := group.ranked:
        time = group.relative_time(ranked[0])
        state = "" if ranked[0].is_verified or time > 1 else ", unverified"
        fastest = f"{1 / time:.2f}x when timed briefly{state}"
        parts.insert(0, f"the fastest of {len(ranked)} was {fastest}")
    return "; ".join(parts)


def findings_on_spec(spec: str, groups: Sequence[RootOpGroup]) -> dict[str, str]:
    """Say, for each matcher of the spec that seeded the search, whether it still helps."""
    findings = dict.fromkeys(matcher_names(spec), "reaches none of the tuned dispatches")
    for group in groups:
        for seed in reversed([candidate for candidate in group.candidates if candidate.origin]):
            trial = group.trials.get(seed.name)
            if trial and trial.rejected:
                finding = str(trial.rejected)
            elif trial and trial.brief_ms:
                time = group.relative_time(trial)
                verdict = "still helps" if time < 1 - LEAST_GAIN else "does not help"
                finding = f"{verdict}: {1 / time:.2f}x on {group.lead.name}"
            else:
                finding = "compiles, and was not timed" if trial else "was not tried"
            findings[seed.origin] = finding
    return findings


def table_lines(tuned: TunedCase) -> Iterator[str]:
    rows = tuned.dispatches
    table = {
        "dispatch": [short_name(row.name) for row in rows],
        "op": [row.op for row in rows],
        "shape": [row.shape for row in rows],
        "calls": [str(row.calls) for row in rows],
        "ms before": [figure(row.before_ms) for row in rows],
        "ms after": [figure(row.after_ms) for row in rows],
        "speed": [_ratio(row.before_ms, row.after_ms) if row.matcher else "" for row in rows],
        "valid/tried": [f"{row.valid}/{row.candidates}" for row in rows],
        "configuration": [row.configuration or "" for row in rows],
    }
    yield from aligned({title: cells for title, cells in table.items() if any(cells)}, _LEFT)
    if unhelped := [row for row in rows if row.note]:
        yield "\nCandidates left out:" if tuned.status == "compiled" else "\nNothing helped:"
        for row in unhelped:
            yield f"  {short_name(row.name)} ({row.op} {row.shape}): {row.note}"
    if tuned.carried:
        yield "\nFrom the other spec:"
        yield from (f"  {name}: {finding}" for name, finding in tuned.carried.items())
    if tuned.before_ms and tuned.after_ms:
        times = f"{figure(tuned.before_ms)} ms before, {figure(tuned.after_ms)} ms after"
        yield f"\n{tuned.id}: {times}: {_ratio(tuned.before_ms, tuned.after_ms)}"
        yield f"  {tuned.timing}"
        rest = tuned.after_ms - sum((row.after_ms or 0) * row.calls for row in rows)
        if rest > 0:
            yield f"  About {figure(rest)} ms are outside this table: see `iree-ci dispatches`."


def chart(tuned: TunedCase) -> str:
    """Draw an SVG with a pair of bars for the case, and for each dispatch over all its calls."""
    bars = [
        (
            f"{short_name(row.name)} {row.op} {row.shape}",
            row.before_ms * row.calls,
            row.after_ms * row.calls,
        )
        for row in tuned.dispatches
        if row.before_ms and row.after_ms
    ]
    if tuned.before_ms and tuned.after_ms:
        bars.insert(0, ("the whole case", tuned.before_ms, tuned.after_ms))
    scale = _BAR_WIDTH / max((max(before, after) for _, before, after in bars), default=1)
    title = f"{tuned.id} on {tuned.sku}: ms in one run, before (grey) and after (blue)"
    parts = [f'<text x="10" y="22" font-weight="bold">{escape(title)}</text>']
    for number, (label, before, after) in enumerate(bars):
        top = 40 + number * _ROW_HEIGHT
        parts.append(
            f'<text x="{_LABEL_WIDTH - 8}" y="{top + 16}" text-anchor="end">{escape(label)}</text>'
        )
        ratio = f" ({_ratio(before, after)})"
        for y, ms, colour, more in ((top, before, _BEFORE, ""), (top + 12, after, _AFTER, ratio)):
            width = max(ms * scale, 1)
            parts += [
                f'<rect x="{_LABEL_WIDTH}" y="{y}" width="{width:.1f}" height="11"'
                f' fill="{colour}"/>',
                f'<text x="{_LABEL_WIDTH + width + 4:.1f}" y="{y + 10}" font-size="10">'
                f"{figure(ms)}{more}</text>",
            ]
    size = f'width="{_WIDTH}" height="{50 + len(bars) * _ROW_HEIGHT}"'
    head = (
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="12">'
    )
    return "\n".join([head, f'<rect {size} fill="white"/>', *parts, "</svg>\n"])


def _ratio(before: float | None, after: float | None) -> str:
    return f"{before / after:.2f}x" if before and after else ""
