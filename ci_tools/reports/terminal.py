"""The view of a run in a terminal or a CI log."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

import click
import msgspec

from ci_tools.model.dispatches import DispatchChange
from ci_tools.model.results import RED, CaseResult, Results, RunRecord
from ci_tools.reports.causes import failure_of
from ci_tools.reports.next_steps import reader_here
from ci_tools.reports.overview import Entry, Overview, overview_of
from ci_tools.reports.progress import Bars, Heartbeat
from ci_tools.reports.specs import coverage_phrase
from ci_tools.reports.streams import format_command, issue
from ci_tools.reports.tables import NAMED, change_lines, in_columns, variant_tables
from ci_tools.reports.upgrade import TITLES, UpgradeTable
from ci_tools.reports.wording import matchers_phrase, spec_phrase
from ci_tools.run.config import Config, Listener, open_config
from ci_tools.run.request import Request
from ci_tools.util.secrets import scrubbed
from ci_tools.util.text import counted, shorten

_COLOURS = {"pass": "green", "xfail": "green", "fail": "red", "xpass": "red", "error": "red"}
_TONES = {"bad": "red", "warning": "yellow", "good": "green", "plain": None}
_LOG_CHARACTERS = 1200
_MOST_REMARKS = 30
_MOST_ROWS = 100
_NAMED_CASES = 5


class Terminal(Listener):
    def __init__(self, *, to_stderr: bool = False, quiet: bool = False) -> None:
        """Start a view. `to_stderr` keeps stdout for data; `quiet` shows only the conclusion."""
        self._is_quiet = quiet
        self._to_stderr = to_stderr
        self._bars, self._heartbeat = Bars(), Heartbeat()
        self._done = self._total = 0
        self._shared_reasons: set[str] = set()
        self._is_folding = False

    def __enter__(self) -> "Terminal":
        return self

    def __exit__(self, *_: object) -> None:
        self._heartbeat.stop()
        self._bars.close()
        self._unfold()

    @property
    def stream(self) -> TextIO:
        # Looked up each time, since live bars swap it to draw below the text.
        return sys.stderr if self._to_stderr else sys.stdout

    def say(self, text: str) -> None:
        click.echo(text, self.stream)

    def started(self, run: RunRecord, case_count: int) -> None:
        if self._is_quiet:
            return
        self._done, self._total = 0, case_count
        cases = counted(case_count, "case")
        tools = f"IREE {run.toolchain.version or 'of unknown version'} ({run.toolchain.origin})"
        self.say(f"{cases} for {run.label}, with {tools}")
        if case_count:
            self._fold("Each case")

    def downloading(self, url: str, received: int, total: int | None) -> None:
        if not self._is_quiet:
            self._bars.download(url, received, total)

    def working(self, case_id: str, stage: str) -> None:
        if not self._is_quiet:
            self._heartbeat.at(case_id, stage)
        if self._total:
            self._bars.cases(self._done, self._total, f"{stage} {case_id}")

    def progressed(self, case_id: str, doing: str, done: int, total: int) -> None:
        if not self._is_quiet:
            self._bars.steps(f"{case_id}: {doing}", done, total)

    def notice(self, message: str) -> None:
        click.echo(f"note: {message}", sys.stderr)

    def finished(self, result: CaseResult) -> None:
        self._done += 1
        self._heartbeat.forget(result.id)
        is_shared = result.outcome == "error" or result.cause == "interrupted"
        if not (self._is_quiet or (is_shared and result.reason in self._shared_reasons)):
            self.say(case_lines(result))
        if is_shared:
            self._shared_reasons.add(result.reason)
        if self._done >= self._total:
            self._unfold()

    def conclude(self, results: Results, written: Path, what: str = "Reports") -> None:
        self._bars.close()
        self._unfold()
        overview = overview_of(reader_here(results, written if written.is_dir() else None))
        for part in results.by_sku():
            for variants in variant_tables(part.cases):
                title = f"\nVariants of {variants.group} on {part.run.label}:"
                self.say("\n  ".join((title, *variants.lines())))
        remarks = overview.remarks
        if self._is_quiet:
            told = [entry for entry in remarks["notices"] if not entry.is_routine]
            remarks = remarks | {"notices": told}
        for failure in overview.failures:
            self.say("")
            self._show(failure, overview)
        if left_out := overview.cause_count - len(overview.failures):
            self.say(f"\nLeft out: {left_out:,} more. The reports have them all.")
        if overview.upgrade:
            self._show_upgrade(overview.upgrade, overview)
        if overview.against_the_base:
            self.say(f"\nAgainst the baseline: {overview.against_the_base}")
        elif any(remarks.values()):
            self.say("")
        for change in overview.differences or ():
            self.say(f"  {change.what}: was {change.base or 'none'}, is {change.head or 'none'}")
        for kind, entries in remarks.items():
            for entry in entries[:_MOST_REMARKS]:
                self._show(entry, overview)
            if len(entries) > _MOST_REMARKS:
                self.say(f"Left out: {len(entries) - _MOST_REMARKS:,} more {kind}.")
        for problem in overview.problems:
            self.say(click.style(f"\nINCOMPLETE {problem}", fg="red", bold=True))
        verdict = click.style(overview.headline, fg=_TONES[overview.tone], bold=True)
        self.say(f"\n{verdict} ({results.run.seconds:.1f} s). {what}: {written}")

    def _show_upgrade(self, upgrade: UpgradeTable, overview: Overview) -> None:
        rows = upgrade.rows[: min(_MOST_ROWS, upgrade.changed if self._is_quiet else _MOST_ROWS)]
        cells = [
            (
                _name(row.case.id, row.case.label, overview),
                row.verdict,
                *(cell.text for cell in row.cells),
            )
            for row in rows
        ]
        header, *lines = in_columns([("Case", "Verdict", *TITLES), *cells])
        self.say(click.style(f"\n{upgrade.title}", bold=True) + (f"\n  {header}" if rows else ""))
        for line, row in zip(lines, rows, strict=True):
            self.say(click.style(f"  {line}", _TONES[row.tone]))
            if row.is_changed and row.notes:
                self.say(click.style(f"      {'; '.join(row.notes)[:300]}", dim=True))
        if rows and len(rows) < len(upgrade.rows):
            self.say(f"  and {len(upgrade.rows) - len(rows):,} more, which the reports have")
        if upgrade.bisections:
            self.say(
                "\n    ".join(("  Find where each one broke:", *upgrade.bisections[:_MOST_ROWS]))
            )

    def _show(self, entry: Entry, overview: Overview) -> None:
        case = entry.example
        title = f"{case.outcome.upper()} {entry.title}" if case else entry.title
        self.say(click.style(title or f"note: {entry.text}", _TONES[entry.tone], bold=bool(case)))
        for member in entry.members[:_NAMED_CASES]:
            name = _name(member.id, member.sku, overview)
            figures = f"  {click.style(member.figures, dim=True)}" if member.figures else ""
            self.say(f"  {name}{figures}")
        if len(entry.members) > _NAMED_CASES:
            self.say(f"  and {len(entry.members) - _NAMED_CASES:,} more")
        for fact in entry.facts:
            self.say(f"  {fact.label}: {fact.text}")
        if case:
            self._show_evidence(case, entry.dispatches[:NAMED])
        for step in entry.steps:
            self.say(f"  {step.purpose}:\n    {step.command}")
        is_of_a_tool = (
            case and case.outcome == "fail" and case.cause not in ("regression", "golden")
        )
        if case and case.commands and is_of_a_tool and not self._is_quiet:
            script = "a Python script, which is under this case in report.html"
            lines = (script if "\n" in command else command for command in case.commands)
            self.say("\n    ".join(["  With IREE's tools alone:", *lines]))

    def _show_evidence(self, case: CaseResult, changes: Sequence[DispatchChange]) -> None:
        if changes:
            title = f"  The dispatches of {case.id} that differ, the costliest first:"
            self.say("\n    ".join((title, *change_lines(changes))))
        if log := shorten(case.log, _LOG_CHARACTERS).splitlines():
            self._fold(f"Output of {case.id}")
            self.say("\n".join(f"  | {line[:300]}" for line in log))
            self._unfold()

    def _fold(self, title: str) -> None:
        """Hide what follows behind the title, in a GitHub Actions log. Folds do not nest."""
        self._unfold()
        issue(format_command("group", title), self.stream)
        self._is_folding = True

    def _unfold(self) -> None:
        if self._is_folding:
            issue(format_command("endgroup"), self.stream)
        self._is_folding = False


def _name(case_id: str, sku: str, overview: Overview) -> str:
    return f"{case_id} on {sku}" if overview.has_many_skus else case_id


def case_lines(result: CaseResult) -> str:
    outcome = click.style(f"{result.outcome:<9}", fg=_COLOURS.get(result.outcome, "yellow"))
    is_red = result.outcome in RED
    detail = failure_of(result).title if is_red else result.reason.partition("\n")[0][:160]
    if "time_ms" in result.metrics:
        detail += f"; {result.metrics['time_ms']:.4g} ms"
    notes = []
    for spec in result.all_specs:
        if spec.file or result.sku != "cpu":
            notes += [f"spec: {spec_phrase(spec)}", *([matchers_phrase(spec)] if spec.file else ())]
    if "spec_coverage" in result.metrics:
        notes.append(coverage_phrase(result.dispatches))
    notes += [f"warning: {warning}" for warning in result.warnings]
    return "\n          ".join([f"{outcome} {result.id}  {click.style(detail, dim=True)}", *notes])


@contextmanager
def open_request(request: Request, *, refresh: bool = False) -> Iterator[tuple[Config, Terminal]]:
    """Open the config that a request names, with a terminal that shows its progress."""
    with (
        Terminal(quiet=request.quiet, to_stderr=request.as_json) as terminal,
        open_config(request.options, terminal, refresh=refresh) as config,
    ):
        yield config, terminal


def print_json(data: object) -> None:
    click.echo(msgspec.json.format(msgspec.json.encode(scrubbed(data))))
