"""What a tuning found, as `--json` prints it."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Literal
from xml.sax.saxutils import escape

from ci_tools.model.case import Frozen
from ci_tools.reports.dispatch_table import aligned, figure, short_name
from ci_tools.tuning.search import ms_of
from ci_tools.tuning.trials import Subject

Status = Literal["proven", "unproven", "failed", "no gain", "compiled"]


class TunedDispatch(Frozen, frozen=True, omit_defaults=False):
    """Times are per call, and null where nothing ran."""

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


def rows_of(subjects: Sequence[Subject]) -> list[TunedDispatch]:
    rows = []
    for subject in subjects:
        winner = None if subject.dropped else subject.winner
        for dispatch in subject.dispatches:
            record = dispatch.record
            is_timed = record.key in subject.start.brief_ms
            before = ms_of(subject, subject.start, record.key) if is_timed else None
            row = TunedDispatch(
                name=record.name,
                op=record.op,
                shape=record.shape,
                calls=record.calls,
                before_ms=before,
                after_ms=ms_of(subject, winner, record.key) if winner else before,
                matcher=subject.matcher_name if winner else None,
                configuration=winner.candidate.name if winner and winner.candidate else None,
                candidates=len(subject.trials),
                valid=sum(not it.rejected for it in subject.trials.values()),
                note="" if winner else subject.dropped or _why_no_winner(subject),
            )
            rows.append(row)
    return sorted(rows, key=lambda it: -(it.before_ms or 0) * it.calls)


def _why_no_winner(subject: Subject) -> str:
    if subject.start.rejected:
        return f"alone, it {subject.start.rejected}"
    if not subject.candidates:
        return "no configuration fits it"
    if not subject.trials:
        return "the budget did not reach it"
    kinds = Counter(it.rejected.partition(":")[0] for it in subject.trials.values() if it.rejected)
    parts = [f"{kind} ({count})" for kind, count in kinds.most_common()]
    if ranked := subject.ranked:
        state = "" if ranked[0].is_verified or subject.speed_of(ranked[0]) > 1 else ", unverified"
        fastest = f"{1 / subject.speed_of(ranked[0]):.2f}x when timed briefly{state}"
        parts.insert(0, f"the fastest of {len(ranked)} was {fastest}")
    return "; ".join(parts)


_LEFT = ("dispatch", "op", "shape", "configuration")
_LABEL_WIDTH, _BAR_WIDTH, _WIDTH, _ROW_HEIGHT = 380, 400, 900, 30
_BEFORE, _AFTER = "#9aa0a6", "#1a73e8"


def table_lines(tuned: TunedCase) -> Iterator[str]:
    rows = tuned.dispatches
    table = {
        "dispatch": [short_name(it.name) for it in rows],
        "op": [it.op for it in rows],
        "shape": [it.shape for it in rows],
        "calls": [str(it.calls) for it in rows],
        "ms before": [figure(it.before_ms) for it in rows],
        "ms after": [figure(it.after_ms) for it in rows],
        "speed": [_ratio(it.before_ms, it.after_ms) if it.matcher else "" for it in rows],
        "valid/tried": [f"{it.valid}/{it.candidates}" for it in rows],
        "configuration": [it.configuration or "" for it in rows],
    }
    yield from aligned({title: cells for title, cells in table.items() if any(cells)}, _LEFT)
    if unhelped := [it for it in rows if it.note]:
        yield "\nCandidates left out:" if tuned.status == "compiled" else "\nNothing helped:"
        yield from (f"  {short_name(it.name)} ({it.op} {it.shape}): {it.note}" for it in unhelped)
    if tuned.carried:
        yield "\nFrom the other spec:"
        yield from (f"  {name}: {finding}" for name, finding in tuned.carried.items())
    if tuned.before_ms and tuned.after_ms:
        times = f"{figure(tuned.before_ms)} ms before, {figure(tuned.after_ms)} ms after"
        yield f"\n{tuned.id}: {times}: {_ratio(tuned.before_ms, tuned.after_ms)}"
        yield f"  {tuned.timing}"
        rest = tuned.after_ms - sum((it.after_ms or 0) * it.calls for it in rows)
        if rest > 0:
            yield f"  About {figure(rest)} ms are outside this table: see `iree-ci dispatches`."


def chart(tuned: TunedCase) -> str:
    """An SVG with a pair of bars for the case, and for each dispatch over all its calls."""
    bars = [
        (
            f"{short_name(it.name)} {it.op} {it.shape}",
            it.before_ms * it.calls,
            it.after_ms * it.calls,
        )
        for it in tuned.dispatches
        if it.before_ms and it.after_ms
    ]
    if tuned.before_ms and tuned.after_ms:
        bars.insert(0, ("the whole case", tuned.before_ms, tuned.after_ms))
    scale = _BAR_WIDTH / max((max(it[1:]) for it in bars), default=1)
    title = f"{tuned.id} on {tuned.sku}: ms in one run, before (grey) and after (blue)"
    parts = [f'<text x="10" y="22" font-weight="bold">{escape(title)}</text>']
    for row, (label, before, after) in enumerate(bars):
        top = 40 + row * _ROW_HEIGHT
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
