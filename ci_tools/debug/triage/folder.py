"""Writes a triage's folder. The commands that it records run inside that folder."""

import re
from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec import structs

from ci_tools.debug.triage.issue import issue_text
from ci_tools.debug.triage.oracle import Oracle, Trial
from ci_tools.debug.triage.record import FORMAT, Reproducer, Triage
from ci_tools.debug.triage.reproducer import ReproducerWriter, tools_on_path
from ci_tools.model.case import Case, LocalFile, files_of
from ci_tools.run.plan import Plan
from ci_tools.run.weights import embeds_weights, may_write_weights, names_weights
from ci_tools.util.documents.text import read_stored
from ci_tools.util.errors import BadFileError, UsageError
from ci_tools.util.files import safe_name, write_atomically
from ci_tools.util.secrets import scrubbed

RECORD, ISSUE, DISPATCH = "triage.json", "issue.md", "dispatch.mlir"
BEFORE, AFTER = "before.mlir", "after.mlir"
_WRITTEN = re.compile(
    r"(repro|dispatch|whole|before|after)\.\w+|((whole_)?(input|expected)_|flag|weights)\d+([._].*)?"
)
_INLINE_SOURCE_BYTES = 12_000


def read_triage(path: Path) -> Triage:
    return read_stored(path, Triage, "triage", FORMAT)


def _holds_weights(plan: Plan) -> bool:
    sources = (plan.config.resolve(module.source) for module in plan.case.modules)
    return names_weights(plan.case) or embeds_weights(plan, sources)


class Folder:
    def __init__(self, path: Path, case: Case) -> None:
        for file in files_of(case):
            own = Path(file.path).resolve() if isinstance(file, LocalFile) else None
            if own and own.parent == path and _WRITTEN.fullmatch(own.name):
                raise UsageError(
                    f"triage would overwrite the case's own {own}. Name another --out."
                )
        self.path = path
        self._written: list[str] = []
        self._attached: dict[str, str] = {}
        path.mkdir(parents=True, exist_ok=True)
        # An earlier triage's reproducer must not pass for this one's.
        with suppress(BadFileError):
            earlier = read_triage(path / RECORD).reproducer
            self._written = [safe_name(name) for name in earlier.files] if earlier else []

    def attach(self, name: str, text: str) -> None:
        """Have this file written beside the reproducer."""
        self._attached[name] = text

    def save(
        self,
        record: Triage,
        best: tuple[Oracle, Trial] | None = None,
        own_values: Trial | None = None,
    ) -> Triage:
        """Write the files. `own_values` is the whole case against its expected values."""
        stale, self._written = self._written, []
        if best and not may_write_weights() and _holds_weights(best[0].failing.plan):
            note = "no reproducer is written, as it may hold weights. upload-weights allows that"
            record = structs.replace(record, notes=(*record.notes, note), change=None)
        elif best:
            oracle, trial = best
            if own_values and trial.candidate.program:
                whole = ReproducerWriter(oracle, own_values, self._new, "whole").write()
                record = structs.replace(record, whole_case=whole)
            repro = self._reproducer(record, oracle, trial)
            record = structs.replace(record, reproducer=repro)
            path = trial.candidate.source.path
            is_short = repro.lines and path.stat().st_size < _INLINE_SOURCE_BYTES
            source = path.read_text(errors="replace") if is_short else ""
            write_atomically(self._new(ISSUE), issue_text(scrubbed(record), source))
        record = scrubbed(record)
        write_atomically(self.path / RECORD, msgspec.json.format(msgspec.json.encode(record)))
        for name in {*stale} - {*self._written}:
            (self.path / name).unlink(missing_ok=True)
        return record

    def _reproducer(self, record: Triage, oracle: Oracle, trial: Trial) -> Reproducer:
        for name, text in self._attached.items():
            write_atomically(self._new(name), text)
        repro = ReproducerWriter(
            oracle, trial, self._new, time_limit=record.unfinished_after
        ).write()
        has_script = any(name.endswith(".py") for name in self._written)
        commands = (*tools_on_path(oracle.failing, for_script=has_script), *repro.commands)
        files = tuple(dict.fromkeys([*self._written, ISSUE]))
        return structs.replace(repro, commands=commands, files=files)

    def _new(self, name: str) -> Path:
        self._written.append(name)
        return self.path / name
