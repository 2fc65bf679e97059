"""`iree-ci run` inside another Python program: its options as keywords, and a silent run.

The keywords go through the command's own options and iree-ci.toml, so the two cannot differ.
"""

import logging
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import Context
from numbers import Real
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import click
from click.core import ParameterSource

from ci_tools.cli.base import Command, Setting
from ci_tools.cli.commands.run import run_options
from ci_tools.cli.request import request_from
from ci_tools.cli.settings_file import add_presets, keys_of, takes_many, takes_numbers
from ci_tools.model.case import Case
from ci_tools.model.results import CaseResult, Results
from ci_tools.model.results_file import read_results
from ci_tools.regression.run_request import run_request
from ci_tools.reports.causes import failure_groups
from ci_tools.reports.next_steps import Reader
from ci_tools.run.config import Listener
from ci_tools.run.recorded import keep_files
from ci_tools.run.request import Request
from ci_tools.util import cancel
from ci_tools.util.errors import CiError, UsageError, as_ci_errors, suggest
from ci_tools.util.process import leaving_no_process
from ci_tools.util.secrets import forget_secrets, scrubbed
from ci_tools.util.text import shorten
from ci_tools.util.workers import Workers

T = TypeVar("T")
_LOG_CHARACTERS = 2000


class Asked(NamedTuple):
    request: Request
    out: Path
    is_out_named: bool  # by the caller or iree-ci.toml


@click.command("run", cls=Command, add_help_option=False)
@run_options
def _read_options(out: Path, **given: Any) -> Asked:
    source = click.get_current_context().get_parameter_source("out")
    return Asked(request_from(given), out.absolute(), source is not ParameterSource.DEFAULT)


add_presets(_read_options)
KEYWORDS = {
    key.replace("-", "_"): option
    for option in _read_options.params
    if not getattr(option, "hidden", False)
    for key in keys_of(option)
}


def read_keywords(keywords: Mapping[str, object], words: Sequence[str] = ()) -> Asked:
    """Return what `iree-ci run WORDS` would be asked to do, with these options typed too."""
    with as_ci_errors():
        try:
            with _read_options.make_context("run", list(words)) as context:
                for keyword, value in keywords.items():
                    _give(keyword, value, context)
                asked: Asked = _read_options.invoke(context)
                return asked
        except click.ClickException as error:
            raise UsageError(error.format_message()) from None


def _give(keyword: str, value: object, context: click.Context) -> None:
    """Set an option as if it had been typed. None leaves it unset."""
    if not (option := KEYWORDS.get(keyword)):
        raise UsageError(f"there is no keyword {keyword!r}. {suggest(keyword, KEYWORDS, 60)}")
    if value is None:
        return
    words = _words(keyword, value, option)
    name = str(option.name)
    try:
        context.params[name] = option.process_value(
            context, words if takes_many(option) else words[0]
        )
    except click.BadParameter as error:
        raise UsageError(f"{keyword}: {error.message}") from None
    context.set_parameter_source(name, ParameterSource.COMMANDLINE)


def _words(keyword: str, value: object, option: click.Parameter) -> list[Any]:
    """Return a keyword's value as the option's values on a command line."""
    if isinstance(option, click.Option) and option.is_flag:
        if not isinstance(value, bool):
            raise UsageError(f"{keyword} takes True or False, and not {value!r}.")
        return [value]
    if isinstance(option, Setting) and option.takes_table and isinstance(value, Mapping):
        value = [name if right is None else f"{name}={right}" for name, right in value.items()]
    items = list(value) if isinstance(value, list | tuple | Iterator) else [value]
    if len(items) != 1 and not takes_many(option):
        form = f", as text in the form {option.metavar}" if keyword == "shard" else ""
        raise UsageError(f"{keyword} takes one value{form}, and not {value!r}.")
    if not items and option.name in ("suites", "only"):  # which would then mean "the default"
        raise UsageError(f"the list of {keyword} is empty. Name at least one.")
    words = []
    for item in items:
        is_number = takes_numbers(option) and isinstance(item, Real) and not isinstance(item, bool)
        word = str(item) if is_number else item
        word = os.fspath(word) if isinstance(word, os.PathLike) else word
        if not isinstance(word, str) or "\0" in word:
            wanted = "a number" if takes_numbers(option) else "text or a Path"
            raise UsageError(f"{keyword} takes {wanted}, and not {item!r}.")
        words.append(word)
    return words


class _Log(Listener):
    def notice(self, message: str) -> None:
        logging.getLogger("ci_tools").info(scrubbed(message))


def run_silently(request: Request, out: Path, chosen: Sequence[Case] | None = None) -> Results:
    """Run a request, write its reports into `out`, and return the results as they were stored."""

    def run() -> Results:
        with run_request(request, out, _Log(), chosen) as (results, folder):
            keep_files(folder.finish(results), out)
            return read_results(out)

    return isolated(run)


def isolated(work: Callable[[], T]) -> T:
    """Do the work on a thread of its own, with its own secrets, cancel scope and NumPy settings.

    So a KeyboardInterrupt never lands in the middle of it. The work is cancelled instead, as the
    command's would be, and has cleaned up by the time that the interrupt reaches the caller.
    """

    def do_work() -> T:
        try:
            with leaving_no_process(), as_ci_errors():
                return work()
        except CiError as error:
            error.args = (str(error),)  # scrubbed now, while its secrets are known
            raise error.with_traceback(None) from None

    def wait_for_work() -> T:
        forget_secrets()
        with Workers(1, "iree-ci") as thread, cancel.scope() as scope:
            try:
                return thread.submit(do_work).result()
            finally:
                scope.cancel()

    return Context().run(wait_for_work)


@contextmanager
def temporary_results(keep: Callable[[], bool] = lambda: False) -> Iterator[Path]:
    """Yield a new folder. It stays only if the block raises AssertionError, or `keep` says so."""
    with as_ci_errors():
        folder = Path(tempfile.mkdtemp(prefix="iree-ci-results-")).resolve()
    is_kept = False
    try:
        yield folder
        is_kept = keep()
    except AssertionError:
        is_kept = True
        raise
    finally:
        if not is_kept:
            shutil.rmtree(folder, ignore_errors=True)


def describe_failure(case: CaseResult, results: Results, out: Path) -> str:
    """Say why a case did not pass, where its results are, and what to run next."""
    lines = [f"{case.id}: {case.outcome} at {case.stage}: {case.reason}"]
    lines += [f"  | {line}" for line in shorten(case.log, _LOG_CHARACTERS).splitlines()]
    lines += [f"warning: {warning}" for warning in case.warnings]
    lines.append(f"The results are kept in {out}")
    reader = Reader(results, str(out), is_on_this_machine=True)
    for group in failure_groups([case]):
        lines += [f"{step.purpose}:\n  {step.command}" for step in reader.steps(group)]
    return "\n".join(lines)
