"""Changes that a person has accepted, kept in a file that is reviewed with the code."""

import math
import re
import textwrap
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import msgspec
import yaml
from msgspec import Meta, Struct
from msgspec.structs import replace

from ci_tools.backends.registry import find_target
from ci_tools.model.changes import Change, Step
from ci_tools.model.results import CaseResult, RunRecord
from ci_tools.regression.measures import RULES, movement
from ci_tools.regression.slowdown import METRIC
from ci_tools.util.documents.decode import decode
from ci_tools.util.documents.text import read_text
from ci_tools.util.documents.yaml_reader import read_yaml
from ci_tools.util.errors import BadFileError
from ci_tools.util.files import write_atomically
from ci_tools.util.git import checkout_of

DEFAULT_FILE = "iree-ci-accepted.yaml"
FORMAT = 1
_HEADER = "# Changes accepted with `iree-ci accept`. Each lapses once the baseline has it too.\n"
_FINGERPRINT_CHARACTERS = 16


class Level(Struct, frozen=True, omit_defaults=True):
    """One entry of the file: a metric of a case may move from `was` to `value`."""

    id: str
    sku: str
    metric: str
    was: Annotated[float, Meta(ge=0)]
    value: Annotated[float, Meta(ge=0)]
    fingerprint: str = ""  # for a time, what was timed: that may measure otherwise tomorrow
    reason: str = ""

    def starts_from(self, base: float) -> bool:
        """Whether a baseline is still at the old level."""
        if self.metric != METRIC or min(base, self.was, self.value) <= 0:
            return abs(base - self.was) < abs(base - self.value)
        return abs(math.log(base / self.was)) < abs(math.log(base / self.value))


class _File(Struct):
    format: int = FORMAT
    accepted: tuple[Level, ...] = ()


class Accepted:
    def __init__(self, levels: Sequence[Level] = ()) -> None:
        self.levels = tuple(levels)
        self._levels: dict[tuple[str, str], list[Level]] = {}
        for level in levels:
            target = find_target(level.sku)
            sku = target.sku if target else level.sku
            self._levels.setdefault((sku, level.id), []).append(level)

    def apply(self, case: CaseResult, changes: list[Change], min_effect: float) -> list[Change]:
        """An accepted time is forgiven. An accepted count or size is the new one to hold."""
        levels = self._levels.get((case.sku, case.id))
        if not levels:
            return changes
        judged = {change.metric: change for change in changes}
        for metric, level in {it.metric: it for it in levels}.items():  # the last entry of each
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

    def mark(self, sku: str, case_id: str, metric: str, step: Step, min_effect: float) -> Step:
        """A step of a history, with whether it is one that was accepted."""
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


def accepted_path(run: RunRecord) -> Path:
    """The file that the run read, if that is on this machine."""
    named = run.baseline_options.accepted
    return Path(named) if named and Path(named).is_file() else default_path()


def read_levels(path: Path) -> list[Level]:
    data = read_yaml(path) if path.exists() else None
    if data is None:
        return []
    content = decode(data, _File, path)
    if content.format != FORMAT:
        problem = f"this is format {content.format}, and we read {FORMAT}. Upgrade iree-ci."
        raise BadFileError(path, None, problem)
    return list(content.accepted)


def acceptable(case: CaseResult) -> list[Change]:
    return [change for change in case.changes if change.verdict in ("regressed", "improved")]


def accept_changes(
    cases: Sequence[CaseResult], path: Path, *, reason: str = "", dry_run: bool = False
) -> list[str]:
    """Adds each regression and improvement to the file, and returns a line about each."""
    old = read_levels(path)
    known = {replace(level, reason="") for level in old}
    new, lines = [], []
    for case in cases:
        for change in acceptable(case):
            level = _level_of(case, change)
            if level not in known:
                new.append(replace(level, reason=reason))
                lines.append(f"{case.id} on {case.sku}: {change.summary}")
    if new and not dry_run:
        write_atomically(path, _with_levels(path, old, new))
    return lines


def _level_of(case: CaseResult, change: Change) -> Level:
    digits = 14 if change.metric == "cosine" else 6  # its error is in the digits after the nines
    was, value = (
        int(it) if it == int(it) else float(f"{it:.{digits}g}") for it in (change.base, change.head)
    )
    timed = case.fingerprint[:_FINGERPRINT_CHARACTERS] if change.metric == METRIC else ""
    return Level(case.id, case.sku, change.metric, was, value, timed)


def _with_levels(path: Path, old: list[Level], new: list[Level]) -> str:
    """Appends where that reads back rightly, which keeps the comments; else writes afresh."""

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


def _covers(level: Level, change: Change, fingerprint: str, min_effect: float) -> bool:
    if change.verdict not in ("regressed", "improved"):
        return False
    if level.fingerprint and fingerprint.startswith(level.fingerprint):
        return True
    if not level.starts_from(change.base):
        return False
    if level.metric == METRIC:
        slack = change.detectable or min_effect
        return change.head * level.was <= change.base * level.value * (1 + slack)
    rule = RULES.get(level.metric)
    near = level.metric != "cosine" and math.isclose(change.head, level.value, rel_tol=1e-5)
    return near or not rule or rule(level.value, change.head, min_effect) != "regressed"
