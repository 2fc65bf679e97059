"""What to do about a failure, as commands that can be pasted at the root of any checkout."""

import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from ci_tools.model.changes import Upgrade
from ci_tools.model.options import SuiteOptions
from ci_tools.model.results import WORTH_TRIAGE, CaseResult, Results
from ci_tools.model.results_file import TRIAGES
from ci_tools.reports.causes import CaseGroup
from ci_tools.reports.streams import in_actions
from ci_tools.run.rerun import repro_command
from ci_tools.toolchain.github_api.environment import this_run_url
from ci_tools.util.files import safe_name

_OF_THE_MACHINE = ("--cache-dir", "--offline", "--mirror", "--save-outputs", "--simulator")
# The options of `run` that `triage` and `bisect` have too.
_SHARED = (
    "--only", "--sku", "--toolchain", "--compile-only", "--compile-flag", "--spec", "--spec-dir",
    "--no-spec", "--timeout", "--env", "--run-wrapper", "--simulate", "--no-settings",
    "--no-worker", "--reference-python",
    "--simulator", "--check-races", "--simulation-limit",
    "--cache-dir", "--offline", "--mirror",
    *(f"--{name.replace('_', '-')}" for name in SuiteOptions.__struct_fields__),
)  # fmt: skip
_BISECTED = frozenset(("dispatch_count", "time_ms"))
_ABSOLUTE = re.compile(r"""(?<![^\s='"`(@,])/(?:[^\s/'"`]+/)+""")
_MOST_CHARACTERS = 1500  # half a command is worse than none


class NextStep(NamedTuple):
    purpose: str
    command: str


@dataclass(frozen=True)
class Reader:
    """Results as someone will see them: where that person is decides the commands and paths."""

    results: Results
    source: str | None = "results.json"  # a folder, a file or a workflow run's URL
    commit: str | None = None  # to show in place of the one that was tested, a test merge perhaps
    link: str | None = None  # to the logs
    is_wary: bool = False  # a fork may have written them, and only `repro` checks for that
    is_on_this_machine: bool = False

    def steps(self, group: CaseGroup) -> list[NextStep]:
        """Return what to do about a failure. The first step is the one to start with."""
        found = (
            NextStep(purpose, shlex.join(words)) for purpose, words in self._steps(group) if words
        )
        return [step for step in found if len(step.command) <= _MOST_CHARACTERS]

    def reproduce(self, case: CaseResult) -> str:
        return shlex.join(self._reproduce(case))

    def rerun(self, case: CaseResult) -> str:
        """Return a case's `run` command, or nothing if that needs files outside the checkout."""
        return shlex.join(self._run_words(case))

    def bisect(self, case: CaseResult, upgrade: Upgrade) -> str:
        """Return the command that finds the build in which a case broke, or nothing if none can."""
        if not (upgrade.ends and case.versus and case.versus.transition == "newly failing"):
            return ""
        ends = ["--good", upgrade.ends[0], "--bad", upgrade.ends[1]]
        regressed = [change.metric for change in case.changes if change.verdict == "regressed"]
        if case.cause == "regression" and (metrics := _BISECTED.intersection(regressed)):
            ends += ["--metric", min(metrics)]  # a count is quicker to take than a time
        elif case.cause in (None, "regression", "golden", "setup"):
            return ""
        words = _as("bisect", self._run_words(case, from_source=True), without="--toolchain")
        command = shlex.join([*words, *ends])
        return command if words and len(command) <= _MOST_CHARACTERS else ""

    def local(self, text: str) -> str:
        """Make the text's paths relative to the checkout, and leave other folders out."""
        return text if self.is_on_this_machine else _ABSOLUTE.sub("…/", self.from_root(text))

    def from_root(self, text: str) -> str:
        for root in self._roots:
            text = root.sub(lambda found: "" if found[1] else ".", text)
        return text

    @cached_property
    def _roots(self) -> list[re.Pattern[str]]:
        return [
            re.compile(rf"(?<![\w./-]){re.escape(root.rstrip('/'))}(?:(/)|(?!\S))")
            for root in self.results.workspaces()
            if root.strip("/")
        ]

    def _steps(self, group: CaseGroup) -> Iterator[tuple[str, list[str]]]:
        case = group.first
        if case.cause == "interrupted":
            return
        selector = ["--like" if len(group.members) > 1 else "--only", case.id]
        if "+" in self.results.run.sku:  # on another SKU the case may have failed in another way
            selector += ["--sku", case.sku]
        accept = ["iree-ci", "accept", self.source, *selector] if self.source else []
        if case.outcome == "xpass":
            yield "Remove the expectation", accept
        yield "Reproduce", self._reproduce(case)
        if case.outcome == "error":
            if case.stage != "fetch" and case.cause == "setup":
                how = ["--simulate"] if case.simulated else []
                yield "Check that machine", ["iree-ci", "doctor", "--sku", case.sku, *how]
        elif case.cause in ("regression", "golden"):
            yield "If it is intended", accept
        elif case.cause in WORTH_TRIAGE and not case.triage:
            yield "Narrow it down", self._triage(case)

    def _triage(self, case: CaseResult) -> list[str]:
        words = _as("triage", self._run_words(case, from_source=True))
        if words and self.source and self.is_on_this_machine:  # so that these reports gain it
            words += ["--out", str(Path(self.source, TRIAGES, safe_name(case.id)))]
        return words

    def _reproduce(self, case: CaseResult) -> list[str]:
        # Only `repro` brings the base along.
        needs_record = self.source and (case.cause == "regression" or self.is_wary)
        run = [] if needs_record else self._run_words(case)
        sku = ["--sku", case.sku] if "+" in self.results.run.sku else []
        named = [] if case.id.startswith("-") else [case.id]  # or a fork could call a case --trust
        return run if run or not self.source else ["iree-ci", "repro", self.source, *named, *sku]

    def _run_words(self, case: CaseResult, *, from_source: bool = False) -> list[str]:
        run, command = self.results.run_of(case), case.repro
        is_anywhere = not self.is_on_this_machine
        if case.case and run.options.bundle and (from_source or is_anywhere):
            command = repro_command(case.case, run.as_compiled(), case.sku)
        if case.case and is_anywhere and (run.options.toolchain or "").startswith("/"):
            run = run.as_compiled()
            tools = self.from_root(run.options.toolchain or "")
            options = replace(run.options, toolchain=None if tools.startswith("/") else tools)
            command = repro_command(case.case, replace(run, options=options), case.sku)
        try:
            words = shlex.split(command)
        except ValueError:
            return []
        if not is_anywhere:
            return words
        kept = (option for option in _options(words) if _name(option) not in _OF_THE_MACHINE)
        words = [self.from_root(word) for option in kept for word in option]
        return [] if any(map(_ABSOLUTE.search, words)) or words[:1] != ["iree-ci"] else words


def reader_here(results: Results, folder: Path | None) -> Reader:
    """Return whoever started this command: at a desk, or reading the pages of a workflow run."""
    if in_actions():
        return Reader(results, this_run_url() if folder else None)
    return Reader(results, as_typed(folder) if folder else None, is_on_this_machine=True)


def as_typed(path: Path) -> str:
    """Return the path from the working directory, where it is below that."""
    here = Path.cwd()
    return str(path.relative_to(here) if path.is_relative_to(here) else path)


def _as(command: str, run: list[str], without: str = "") -> list[str]:
    """Turn a `run` command into another one for the same case."""
    if run[:2] != ["iree-ci", "run"]:
        return []
    start, *options = _options(run)
    kept = (option for option in options if _name(option) in {*_SHARED} - {without})
    return ["iree-ci", command, *start[2:], *chain.from_iterable(kept)]


def _options(words: list[str]) -> list[list[str]]:
    """Split a command into the words before the first option, and each option with its value."""
    options: list[list[str]] = [[]]
    for word in words:
        if word.startswith("--"):
            options.append([])
        options[-1].append(word)
    return options


def _name(option: list[str]) -> str:
    return option[0].partition("=")[0] if option else ""
