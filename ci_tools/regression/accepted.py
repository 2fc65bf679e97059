"""Changes that a person has accepted, kept in a file that is reviewed with the code."""

import math
import re
import textwrap
from collections.abc import Collection, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Annotated

import msgspec
import yaml
from msgspec import Meta, Struct
from msgspec.structs import replace

from ci_tools.model.changes import MATCHER, Change, LevelShift
from ci_tools.model.results import CaseResult, Results, RunRecord
from ci_tools.regression.baseline import Baseline, MachineFacts
from ci_tools.regression.measures import RULES, fired_matchers, movement
from ci_tools.regression.slowdown import METRIC
from ci_tools.reports.causes import acceptable_changes
from ci_tools.toolchain.backends.registry import find_target
from ci_tools.toolchain.github_api.runs import is_full_sha
from ci_tools.util.documents.decode import decode
from ci_tools.util.documents.text import read_text
from ci_tools.util.documents.yaml_reader import parse_yaml_text, read_yaml
from ci_tools.util.errors import BadFileError, CiError
from ci_tools.util.files import write_atomically
from ci_tools.util.git import ask_git, checkout_of

DEFAULT_FILE = "iree-ci-accepted.yaml"
FORMAT = 1
_HEADER = "# Changes accepted with `iree-ci accept`. Each lapses once the baseline has it too.\n"
_FINGERPRINT_CHARACTERS = 16
_AMOUNTS = ("dispatch_count", "spills", "module_bytes", "peak_memory_bytes")
_SAME_CODE_ROOM = 1.25  # the very code that was accepted may measure this much worse elsewhere


class AcceptedLevel(Struct, frozen=True, omit_defaults=True):
    """One entry of the file: a metric of a case may move from `was` to `value`."""

    id: str
    sku: str
    metric: str
    was: Annotated[float, Meta(ge=0)]
    value: Annotated[float, Meta(ge=0)]
    fingerprint: str = ""  # for a time, what was timed: that may measure otherwise tomorrow
    seen: str = ""  # when the run that showed the change started
    reason: str = ""

    @property
    def key(self) -> str:
        """Return what identifies the entry within its case, whatever its reason says."""
        return f"{self.metric} {self.was:.14g} {self.value:.14g} {self.seen}".rstrip()

    def starts_from(self, base: float) -> bool:
        """Return whether a baseline is still at the old level."""
        if self.metric != METRIC or min(base, self.was, self.value) <= 0:
            return abs(base - self.was) < abs(base - self.value)
        return abs(math.log(base / self.was)) < abs(math.log(base / self.value))


class _File(Struct):
    format: int = FORMAT
    accepted: tuple[AcceptedLevel, ...] = ()


class Accepted:
    def __init__(self, levels: Sequence[AcceptedLevel] = ()) -> None:
        self.levels = tuple(levels)
        self._levels: dict[tuple[str, str], list[AcceptedLevel]] = {}
        for level in levels:
            target = find_target(level.sku)
            sku = target.sku if target else level.sku
            self._levels.setdefault((sku, level.id), []).append(level)
        self._committed = cache(_levels_at)

    def lapsed(
        self, case: CaseResult, baseline: Baseline, machine: MachineFacts, file: str | None
    ) -> tuple[str, ...]:
        """Return the keys of the case's entries that a baseline has had, so that they are spent.

        The baseline may be back at the old level, since the regression was repaired. So results
        pass these keys on, and a history or the baseline's commit stands in where they do not.
        """
        earlier = baseline.skus[case.label]
        past, keys = earlier.cases[case.id], []
        for level in self._levels.get((case.sku, case.id), ()):
            series = earlier.series(past, level.metric, machine)
            since = [
                value
                for place, value in series
                if place == series[-1][0] or "" < level.seen < earlier.runs[place].started
            ]
            run = earlier.runs[series[-1][0]] if series else past.latest.run
            if level.metric.startswith(MATCHER):
                fired = fired_matchers(past.latest.result.all_specs)
                has_compiled = "module_bytes" in past.latest.result.metrics
                since = [fired[level.metric.removeprefix(MATCHER)]] if has_compiled else []
            if (
                level.key in past.lapsed
                or not all(map(level.starts_from, since))
                or (baseline.head.has_tools_of(run) and level in self._committed(file, run.commit))
            ):
                keys.append(level.key)
        return tuple(keys)

    def apply(
        self, case: CaseResult, changes: list[Change], min_effect: float, lapsed: Collection[str]
    ) -> list[Change]:
        """Forgive an accepted time, and hold a count or a size to its accepted level."""
        entries = self._levels.get((case.sku, case.id), ())
        levels = {level.metric: level for level in entries if level.key not in lapsed}
        judged = {change.metric: change for change in changes}
        for metric, level in levels.items():
            change, head = judged.get(metric), case.metrics.get(metric)
            base = change.base if change else head
            if change and _covers(level, change, case.fingerprint, min_effect):
                note = f"accepted: {level.reason}" if level.reason else "accepted"
                summary = f"{change.summary} ({note})"
                judged[metric] = replace(change, verdict="accepted", summary=summary)
            elif metric in RULES and head is not None and base is not None:
                held = level.starts_from(base) and head != level.value
                if held and RULES[metric](level.value, head, min_effect) == "regressed":
                    summary = f"{movement(metric, level.value, head)} (from its accepted level)"
                    judged[metric] = Change(metric, "regressed", level.value, head, summary)
        return list(judged.values())

    def mark(
        self, sku: str, case_id: str, metric: str, step: LevelShift, min_effect: float
    ) -> LevelShift:
        """Return a step of a history, marked with whether it was accepted."""
        slack = 2 * min_effect if metric == METRIC or metric.endswith("_bytes") else 0
        accepted = any(
            level.metric == metric
            and level.starts_from(step.before)
            and math.isclose(step.after, level.value, rel_tol=slack)
            for level in self._levels.get((sku, case_id), ())
        )
        return replace(step, accepted=accepted)


def default_path() -> Path:
    return Path(checkout_of(Path.cwd())[0]) / DEFAULT_FILE


def accepted_path(run: RunRecord, workspace: Path | None = None) -> Path:
    """Return the file that the run read, or its counterpart in `workspace` or in this checkout."""
    named = Path(run.baseline_options.accepted or Path(run.workspace, DEFAULT_FILE))
    if run.baseline_options.accepted and named.is_file() and not workspace:
        return named
    root = workspace or default_path().parent
    is_inside = named.is_relative_to(run.workspace) and ".." not in named.parts
    counterpart = root / (named.relative_to(run.workspace) if is_inside else DEFAULT_FILE)
    return counterpart if counterpart.is_file() else root / DEFAULT_FILE


def read_levels(path: Path) -> list[AcceptedLevel]:
    return _decode_levels(read_yaml(path) if path.exists() else None, path)


def accept_changes(
    results: Results,
    cases: Sequence[CaseResult],
    path: Path,
    *,
    reason: str = "",
    dry_run: bool = False,
) -> list[str]:
    """Add each regression and improvement of `cases` to the file, and return a line about each."""
    old = read_levels(path)
    known = {replace(level, reason="") for level in old}
    new, lines = [], []
    for case in cases:
        for change in acceptable_changes(case):
            level = _level_of(case, change, results.run_of(case))
            if known.isdisjoint((level, replace(level, seen=""))) or _is_spent(level, case, known):
                new.append(replace(level, reason=reason))
                lines.append(f"{case.id} on {case.sku}: {change.summary}")
    if new and not dry_run:
        write_atomically(path, _with_levels(path, old, new))
    return lines


def _is_spent(level: AcceptedLevel, case: CaseResult, known: Collection[AcceptedLevel]) -> bool:
    """Return whether the file has this change only in an undated entry that has lapsed."""
    lapsed = case.versus.lapsed if case.versus else ()
    return level not in known and replace(level, seen="").key in lapsed


def _level_of(case: CaseResult, change: Change, run: RunRecord) -> AcceptedLevel:
    digits = 14 if change.metric == "cosine" else 6  # its error is in the digits after the nines
    was, value = (
        int(number) if number == int(number) else float(f"{number:.{digits}g}")
        for number in (change.base, change.head)
    )
    timed = case.fingerprint[:_FINGERPRINT_CHARACTERS] if change.metric == METRIC else ""
    return AcceptedLevel(case.id, case.sku, change.metric, was, value, timed, run.started)


def _with_levels(path: Path, old: list[AcceptedLevel], new: list[AcceptedLevel]) -> str:
    """Append where that reads back rightly, which keeps the comments. Else write afresh."""

    def dump(data: object) -> str:
        return yaml.safe_dump(msgspec.to_builtins(data), sort_keys=False, allow_unicode=True)

    if old:
        text = read_text(path).rstrip("\n")
        item = re.search(r"^( *)- ", text, re.MULTILINE)
        appended = f"{text}\n{textwrap.indent(dump(new), item[1] if item else '')}"
        with suppress(yaml.YAMLError):
            if len(yaml.safe_load(appended)["accepted"]) == len(old) + len(new):
                return appended
    return _HEADER + dump(_File(FORMAT, (*old, *new)))


def _covers(level: AcceptedLevel, change: Change, fingerprint: str, min_effect: float) -> bool:
    """Return whether the change is the accepted one: the same way, no larger, and no further."""
    if change.verdict not in ("regressed", "improved"):
        return False
    if (change.head > change.base) != (level.value > level.was):
        return False
    if not level.starts_from(change.base):
        return False
    if level.metric == METRIC:
        is_same_code = level.fingerprint and fingerprint.startswith(level.fingerprint)
        room = max(1 + (change.detectable or min_effect), _SAME_CODE_ROOM if is_same_code else 1)
        return change.head * level.was <= change.base * level.value * room
    most = level.value
    if level.metric in _AMOUNTS and level.value > level.was:
        most -= max(0, level.was - change.base)  # what the baseline has gained since is not spent
    rule = RULES.get(level.metric)
    near = level.metric != "cosine" and math.isclose(change.head, most, rel_tol=1e-5)
    return near or not rule or rule(most, change.head, min_effect) != "regressed"


def _decode_levels(data: object, path: Path) -> list[AcceptedLevel]:
    if data is None:
        return []
    content = decode(data, _File, path)
    if content.format != FORMAT:
        problem = f"this is format {content.format}, and we read {FORMAT}. Upgrade iree-ci."
        raise BadFileError(path, None, problem)
    return list(content.accepted)


def _levels_at(file: str | None, commit: str | None) -> frozenset[AcceptedLevel]:
    """Return the entries that the file held at a commit, if git has that commit."""
    if file and commit and is_full_sha(commit):
        path = Path(file)
        with suppress(CiError):
            text = ask_git("show", f"{commit}:./{path.name}", folder=path.parent) or ""
            return frozenset(_decode_levels(parse_yaml_text(text, path), path))
    return frozenset()
