"""Keeps each result on disk as it arrives, so that even a killed run can be resumed."""

from contextlib import suppress
from pathlib import Path

import msgspec

from ci_tools.model.results import CaseResult
from ci_tools.run.config import Config
from ci_tools.run.identity import case_identity, run_identity
from ci_tools.run.plan import Plan
from ci_tools.toolchain.failure import ToolError
from ci_tools.util.errors import CiError
from ci_tools.util.files import key_of, write_atomically
from ci_tools.util.secrets import scrubbed

NAME = "journal.jsonl"
FORMAT = 2


class _Line(msgspec.Struct):
    identity: str
    result: CaseResult


class Journal:
    def __init__(self, folder: Path, config: Config, baseline: str | None) -> None:
        self._path, self._config = folder / NAME, config
        self._kept: list[_Line] = []
        conditions = (run_identity(config), baseline)
        self._header = msgspec.json.encode({"format": FORMAT, "conditions": key_of(conditions)})

    def still_valid(self, plans: list[Plan]) -> dict[str, CaseResult]:
        """The earlier verdicts that nothing has outdated. An error is no verdict."""
        lines = self._path.read_bytes().splitlines() if self._path.exists() else []
        if lines[:1] != [self._header]:
            why = "was made with other tools, options or baseline" if lines else "does not exist"
            self._config.listener.notice(f"nothing to resume: {self._path} {why}")
            return {}
        earlier = {}
        for line in lines[1:]:
            with suppress(msgspec.DecodeError, UnicodeDecodeError):  # a line that a kill cut short
                entry = msgspec.json.decode(line, type=_Line)
                earlier[entry.result.id] = entry
        found = ((earlier.get(plan.case.id), plan) for plan in plans)
        self._kept = [entry for entry, plan in found if entry and _holds(entry, plan)]
        return {entry.result.id: entry.result for entry in self._kept}

    def begin(self) -> None:
        """Starts afresh, with only what `still_valid` found."""
        lines = [self._header, *map(msgspec.json.encode, self._kept)]
        write_atomically(self._path, b"".join(line + b"\n" for line in lines))

    def add(self, result: CaseResult, identity: str) -> None:
        with self._path.open("ab") as stream:
            stream.write(msgspec.json.encode(_Line(identity, scrubbed(result))) + b"\n")


def _holds(entry: _Line, plan: Plan) -> bool:
    if entry.result.outcome == "error" or not entry.identity:
        return False
    try:
        return case_identity(plan, plan.config.resolve).key == entry.identity
    except (CiError, ToolError, OSError):
        return False
