"""Works out the edits that make suite files expect what a run found."""

from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TypeVar

from msgspec import Struct

from ci_tools.accept import json_suites, recording, yaml_goldens, yaml_spans, yaml_xfails
from ci_tools.accept.excerpts import Excerpts
from ci_tools.accept.findings import (
    CannotAcceptError,
    Finding,
    findings_of,
    new_goldens,
    why_not_acceptable,
)
from ci_tools.accept.name_lists import NameLists
from ci_tools.accept.suite_file import SuiteFile
from ci_tools.model.case import ExpectedFailure
from ci_tools.model.results import CaseResult, Results
from ci_tools.util import cancel
from ci_tools.util.documents import json_reader
from ci_tools.util.errors import UsageError
from ci_tools.util.git import checkout_of

T = TypeVar("T")
_JSON_FORMATS = ("onnx_ops", "onnx_models", "torch_ops", "torch_models", "sharktank_models")


class Note(Struct, frozen=True):
    """What was changed for a case, or why nothing was."""

    id: str
    sku: str
    text: str


class Acceptance:
    """Makes every edit in memory. Nothing is written until `save`."""

    def __init__(
        self,
        results: Results,
        ids: Collection[str],
        workspace: Path | None,
        record_from: Path | None = None,
    ) -> None:
        """`workspace` stands for the checkout that the run was made in.

        With `record_from`, the results' folder, cases that expect nothing get what the run gave.
        """
        self.data: dict[Path, recording.DataFile] = {}
        self.accepted: list[Note] = []
        self.declined: list[Note] = []
        self._results = results
        self._workspace = workspace
        self._sources: dict[Path, SuiteFile] = {}
        self._lists: dict[SuiteFile, NameLists] = {}
        self._excerpts: dict[SuiteFile, Excerpts] = {}
        self._before: dict[SuiteFile, tuple[str, int]] = {}  # of the files that this edit opened
        for result in results.cases:
            if result.id in ids and (reason := why_not_acceptable(result)):
                self.declined.append(Note(result.id, result.sku or results.run.sku, reason))
        findings = [it for it in findings_of(results) if it.result.id in ids]
        self._disproved_by: dict[ExpectedFailure, set[str]] = defaultdict(set)
        for finding in findings:
            for failure in finding.disproved():
                self._disproved_by[failure].add(finding.case.id)
        if record_from:
            self._record_first_expectations(findings, record_from)
        self._edited_together = self._record_named_outcomes(findings)
        for finding in findings:
            self._accept(finding)
        for lists in self._lists.values():
            lists.apply()

    @property
    def changed(self) -> list[SuiteFile]:
        return [source for source in self._sources.values() if source.text != source.original]

    def save(self) -> None:
        with cancel.deferred():
            for file in self.data.values():
                file.save()
            for source in self.changed:
                source.save()

    def _record_first_expectations(self, findings: Sequence[Finding], folder: Path) -> None:
        """Values come from the first SKU that ran the case. Goldens are for each SKU."""
        by_entry: dict[str, dict[str, list[Finding]]] = defaultdict(lambda: defaultdict(list))
        for it in findings:
            if it.case.format == "yaml" and it.result.outcome in ("pass", "unchecked"):
                by_entry[it.entry_id][it.case.id].append(it)
        for cases in by_entry.values():
            ran = [next((it for it in skus if it.ran), skus[0]) for skus in cases.values()]
            first, run = ran[0], self._results.run_of(ran[0].result)
            in_suite = partial(self._in_suite, first)
            declined = len(self.declined)
            if first.ran and not recording.expects_values(first.case):
                change = partial(recording.record_values, ran, run, folder, self.data)
                self._record(first.result, "recorded its results", partial(in_suite, change))
            # Goldens alone would make a pass of a case whose results were refused.
            is_refused = len(self.declined) > declined and first.result.outputs
            if not (first.case.variant or is_refused):
                change = partial(recording.record_goldens, cases[first.case.id])
                self._record(first.result, "recorded its goldens", partial(in_suite, change))

    def _record_named_outcomes(self, findings: Sequence[Finding]) -> dict[Finding, bool]:
        """A generator or a matrix may stand for thousands of cases, so its entry is edited once."""
        by_entry: dict[object, list[Finding]] = defaultdict(list)
        for it in findings:
            if it.case.format == "yaml" and (it.is_new_failure or it.disproved()):
                by_entry[it.case.origin, it.case.variant and it.entry_id].append(it)
        done: dict[Finding, bool] = {}
        for group in by_entry.values():
            with suppress(CannotAcceptError):  # each will be declined in its turn
                if len(group) > 1:
                    change = partial(yaml_xfails.record_named_outcomes, group)
                    done |= self._in_suite(group[0], change)
        return done

    def _in_suite(self, finding: Finding, change: Callable[[SuiteFile], T]) -> T:
        case = finding.case
        if case.format != "yaml" or case.origin is None:
            raise CannotAcceptError("it comes from no suite file")
        if (source := self._open(finding.result, False, case.origin.file)) not in self._excerpts:
            self._excerpts[source] = Excerpts(source)
        return self._excerpts[source].edit(finding.entry_id, change)

    def _accept(self, finding: Finding) -> None:
        result, case = finding.result, finding.case
        is_json = case.format in _JSON_FORMATS
        open_file = partial(self._open, result, is_json)
        in_suite = partial(self._in_suite, finding)

        def open_lists(path: str) -> NameLists:
            return self._lists[open_file(path)]

        stage = finding.failed_at
        message = f"now expected to fail at {stage}" if stage else "no longer expected to fail"
        if is_json:
            self._record(result, message, lambda: json_suites.record_outcome(finding, open_lists))
        elif finding in self._edited_together:
            if self._edited_together[finding]:
                self.accepted.append(Note(result.id, result.sku, message))
        elif finding.is_new_failure or finding.disproved():
            change = partial(yaml_xfails.record_outcome, finding, self._disproved_by)
            self._record(result, message, partial(in_suite, change))
        for golden in new_goldens(finding):
            was = f"{golden.old.value:.10g}" if golden.old else "none"
            self._record(
                result,
                f"{golden.metric}: {was} -> {golden.value:.10g}",
                partial(json_suites.record_golden, golden, open_file)
                if is_json
                else partial(in_suite, partial(yaml_goldens.record_golden, golden)),
            )

    def _record(self, result: CaseResult, message: str, edit: Callable[[], None]) -> None:
        """Runs the edit and notes its outcome. One that is declined is undone in every file."""
        self._before = {}
        try:
            edit()
        except CannotAcceptError as error:
            self.declined.append(Note(result.id, result.sku, str(error)))
            for source, (text, asked) in self._before.items():
                source.text = text
                self._lists[source].undo_to(asked)
        if any(self._state(source) != state for source, state in self._before.items()):
            self.accepted.append(Note(result.id, result.sku, message))

    def _state(self, source: SuiteFile) -> tuple[str, int]:
        return source.text, len(self._lists[source].log)

    def _open(self, result: CaseResult, is_json: bool, recorded: str) -> SuiteFile:
        path = self._here(Path(recorded), Path(self._results.run_of(result).workspace))
        if path not in self._sources:
            syntax = (
                (json_reader.parse_json, json_reader.COMMENT)
                if is_json
                else (yaml_spans.parse_yaml, yaml_spans.COMMENT)
            )
            source = SuiteFile(path, *syntax)
            # Results may come from anywhere, and must not lead us to edit just any file.
            keys = ("config_name", "markers", "mlir", "function_run") if is_json else ("cases",)
            if not any(map(source.root.get, keys)):
                raise UsageError(f"the results name {path}, which is not a suite file. Run again.")
            self._sources[path], self._lists[source] = source, NameLists(source)
        source = self._sources[path]
        self._before.setdefault(source, self._state(source))
        return source

    def _here(self, recorded: Path, workspace: Path) -> Path:
        """The local file for a path in the results, which may be in a CI runner's checkout."""
        if recorded.is_relative_to(workspace) and (self._workspace or not recorded.exists()):
            self._workspace = self._workspace or Path(checkout_of(Path.cwd())[0])
            recorded = self._workspace / recorded.relative_to(workspace)
        if not recorded.is_file():
            fix = "Run accept in the checkout that holds it, or name that with --workspace."
            raise UsageError(f"the results came from {recorded}, which is not here. {fix}")
        return recorded
