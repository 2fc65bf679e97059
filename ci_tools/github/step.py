"""Publishes results: as reports, and to the GitHub Actions step that we run in."""

import os
import sys
from collections import Counter
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TextIO

from msgspec.structs import replace

from ci_tools.github.annotations import (
    PER_STEP,
    Annotation,
    annotations_of,
    place_in,
    split_for_step,
)
from ci_tools.model.case import Location
from ci_tools.model.results import RED, WORST_FIRST, Results
from ci_tools.reports.folder import ResultsFolder
from ci_tools.reports.markdown import fence
from ci_tools.reports.next_steps import Reader, reader_here
from ci_tools.reports.streams import format_command, in_actions, issue
from ci_tools.reports.summary import render_summary
from ci_tools.reports.terminal import Terminal, print_json
from ci_tools.reports.wording import headline
from ci_tools.run.recorded import keep_files
from ci_tools.util import cancel
from ci_tools.util.errors import BadFileError, ExitCode, describe_os_error
from ci_tools.util.secrets import scrub, scrubbed
from ci_tools.util.text import counted

_SUMMARY_BYTES = 1 << 20  # one byte more, and GitHub drops the whole summary
_SPARE_BYTES = 1 << 15  # for what else the step has to say
_LEAST_SUMMARY_BYTES = 2000


def report_error_to_step(error: BaseException, message: str, code: ExitCode) -> None:
    """Report a command that ends with no results, such as on a bad suite file."""
    place = None
    if isinstance(error, BadFileError) and Path(error.path).is_file():
        place = Location(str(Path(error.path).absolute()), error.line)
    workspace = os.environ.get("GITHUB_WORKSPACE", "").rstrip("/")
    path, line = place_in([workspace], place)
    message = scrub(message)
    message = message.replace(f"{workspace}/", "") if workspace else message
    annotation = Annotation("error", "iree-ci", message, path, line)
    _send(annotation, sys.stderr)
    _add_to_summary(lambda _: f"## iree-ci stopped\n\n{fence(annotation.message)}\n")
    set_outputs(_verdict(code))


def warn(message: str) -> None:
    """Show a notice on the run's page too, where a line in the log would be missed."""
    _send(Annotation("warning", "iree-ci", message), sys.stderr)


def set_outputs(outputs: Mapping[str, object]) -> None:
    if not (name := os.environ.get("GITHUB_OUTPUT")):
        return
    lines = []
    for key, value in outputs.items():
        end = f"end-{os.urandom(16).hex()}"  # random, so that no value can contain it
        is_one_line = str(value).isprintable()
        lines.append(f"{key}={value}\n" if is_one_line else f"{key}<<{end}\n{value}\n{end}\n")
    _append(name, "".join(lines).encode(errors="replace"))


def publish(
    results: Results, folder: ResultsFolder, terminal: Terminal, *, as_json: bool = False
) -> int:
    """Write and show the reports, and return the exit code."""
    out, results = folder.path, replace(results, annotated=_will_annotate())
    with cancel.deferred():
        try:
            results = folder.finish(results)
            keep_files(results, out)
        except BaseException:
            results = scrubbed(results)  # they are shown even if they cannot be written
            raise
        finally:
            terminal.conclude(results, out)
            _report_to_step(results, out, terminal.stream)
    if as_json:
        print_json(results)
    return results.exit_code()


def _will_annotate() -> bool:
    is_off = os.environ.get("IREE_CI_ANNOTATIONS", "").lower() in ("0", "false", "off")
    return in_actions() and not is_off


def _report_to_step(results: Results, folder: Path, stream: TextIO) -> None:
    reader = reader_here(results, folder)
    if _will_annotate():
        _annotate(reader, stream)
    _add_to_summary(lambda room: render_summary(results, room, reader))
    counts = results.counts()
    set_outputs(
        {
            **_verdict(results.exit_code()),
            "headline": headline(results),
            "results": folder,
            "total": len(results.cases),
            "failed": sum(counts.get(outcome, 0) for outcome in RED),
            "regressed": sum(case.cause == "regression" for case in results.cases),
            **{outcome: counts.get(outcome, 0) for outcome in WORST_FIRST},
        }
    )


def _add_to_summary(render: Callable[[int], str]) -> None:
    """Append to the step's summary. Its commands share it, so `render` is told the bytes left."""
    if not (name := os.environ.get("GITHUB_STEP_SUMMARY")):
        return
    left = _SUMMARY_BYTES - (Path(name).stat().st_size if Path(name).is_file() else 0)
    text = f"{render(max(left - _SPARE_BYTES, _LEAST_SUMMARY_BYTES))}\n".encode(errors="replace")
    if len(text) <= left:
        _append(name, text)
    else:
        print("note: the step's summary is full, so this one is left out", file=sys.stderr)


def _verdict(code: ExitCode) -> dict[str, object]:
    return {"verdict": code.name.lower().replace("_", "-"), "exit-code": int(code)}


def _annotate(reader: Reader, stream: TextIO) -> None:
    shown, rest = split_for_step(annotations_of(reader))
    for annotation in shown:
        _send(annotation, stream)
    levels = Counter(annotation.level for annotation in rest)
    left_out = [counted(count, f"more {level}") for level, count in levels.items()]
    if left_out:
        message = (
            f"Left out: {' and '.join(left_out)}. GitHub shows {PER_STEP} of each per "
            "step. results.json and report.html have them all."
        )
        issue(format_command("notice", message, title="iree-ci"), stream)


def _send(annotation: Annotation, stream: TextIO) -> None:
    place = {"file": annotation.path, "line": annotation.line, "title": annotation.title}
    issue(format_command(annotation.level, annotation.message, **place), stream)


def _append(name: str, data: bytes) -> None:
    try:
        with Path(name).open("ab") as stream:
            stream.write(data)
    except OSError as error:  # as in a container that lacks the runner's folder
        print(f"note: cannot report to the step: {describe_os_error(error)}", file=sys.stderr)
