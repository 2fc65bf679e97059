"""The view of a run in a terminal or a CI log."""

import sys
from pathlib import Path

import click

from ci_tools.foundations.model.events import Listener
from ci_tools.foundations.model.results import RED, CaseResult, Results, RunRecord
from ci_tools.foundations.system.process import shorten
from ci_tools.reporting.progress import Bars
from ci_tools.reporting.wording import headline, matchers_phrase, problems, spec_phrase

_COLOURS = {"pass": "green", "xfail": "green", "fail": "red", "xpass": "red", "error": "red"}
_LOG_CHARACTERS = 1200


class Terminal(Listener):
    def __init__(self, *, to_stderr: bool = False) -> None:
        """`to_stderr` leaves standard output free for data."""
        self._to_stderr = to_stderr
        self._bars = Bars()
        self._done = self._total = 0
        self._errors: set[str] = set()

    def __enter__(self) -> "Terminal":
        return self

    def __exit__(self, *_: object) -> None:
        self._bars.close()

    def say(self, text: str) -> None:
        # The stream is looked up each time, since live bars swap it to draw below the text.
        click.echo(text, sys.stderr if self._to_stderr else sys.stdout)

    def started(self, run: RunRecord, case_count: int) -> None:
        self._done, self._total = 0, case_count
        version = run.toolchain.compiler.partition(" ")[0] or run.toolchain.runtime
        cases = f"{case_count} case{'' if case_count == 1 else 's'}"
        tools = f"IREE {version or 'of unknown version'} ({run.toolchain.origin})"
        self.say(f"{cases} for {run.sku}, with {tools}")

    def downloading(self, url: str, received: int, total: int | None) -> None:
        self._bars.download(url, received, total)

    def working(self, case_id: str, stage: str) -> None:
        if self._total:
            self._bars.cases(self._done, self._total, f"{stage} {case_id}")

    def notice(self, message: str) -> None:
        click.echo(f"note: {message}", sys.stderr)

    def finished(self, result: CaseResult) -> None:
        self._done += 1
        if result.outcome == "error":
            if result.reason in self._errors:
                return
            self._errors.add(result.reason)
        self.say(case_lines(result))

    def conclude(self, results: Results, folder: Path) -> None:
        self._bars.close()
        for first, *rest in problems(results.cases):
            self.say(_problem(first, len(rest)))
        colour = "red" if results.exit_code() else "green"
        verdict = click.style(headline(results), fg=colour, bold=True)
        self.say(f"\n{verdict} in {results.run.seconds:.1f} s. Reports: {folder}")


def case_lines(result: CaseResult) -> str:
    outcome = click.style(f"{result.outcome:<9}", fg=_COLOURS.get(result.outcome, "yellow"))
    detail = (
        f"at {result.stage}" if result.outcome in RED else result.reason.partition("\n")[0][:160]
    )
    if "time_ms" in result.metrics:
        detail += f"; {result.metrics['time_ms']:.4g} ms"
    notes = [f"warning: {warning}" for warning in result.warnings]
    if result.spec and result.spec.file:
        notes = [f"spec: {spec_phrase(result.spec)}", matchers_phrase(result.spec), *notes]
    elif result.spec and result.sku != "cpu":
        notes = [f"spec: {spec_phrase(result.spec)}", *notes]
    return "\n          ".join([f"{outcome} {result.id}  {click.style(detail, dim=True)}", *notes])


def _problem(result: CaseResult, others: int) -> str:
    more = f" and {others} more" if others else ""
    title = f"{result.outcome.upper()} {result.id}{more} at {result.stage}"
    lines = ["", click.style(title, fg="red", bold=True), f"  {result.reason}"]
    lines += [f"  | {line[:300]}" for line in shorten(result.log, _LOG_CHARACTERS).splitlines()]
    if result.cause != "interrupted":
        lines += ["  Reproduce:", f"    {result.repro}"]
    if result.commands and result.outcome != "error":
        lines += ["  With IREE's tools alone:", *(f"    {command}" for command in result.commands)]
    return "\n".join(lines)
