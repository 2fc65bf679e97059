"""Works out the edits that make suite files expect what a run found."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from ci_tools.model.results import CaseResult, Results
from ci_tools.regression.accept import recording
from ci_tools.regression.accept.findings import (
    CannotAcceptError,
    Finding,
    Notes,
    findings_of,
    new_goldens,
    why_not_acceptable,
)
from ci_tools.regression.accept.json_suites import JsonSuites
from ci_tools.regression.accept.suite_file import EditableFile, TextFile
from ci_tools.regression.accept.yaml_edits import record_goldens, record_outcomes
from ci_tools.regression.accept.yaml_suite import YamlSuite
from ci_tools.util import cancel
from ci_tools.util.documents.json_reader import parse_json
from ci_tools.util.errors import UsageError
from ci_tools.util.git import checkout_of

_JSON_FORMATS = ("onnx_ops", "onnx_models", "torch_ops", "torch_models", "sharktank_models")


class Acceptance:
    """Makes every edit in memory. Nothing is written until `save`."""

    def __init__(
        self,
        results: Results,
        chosen: Sequence[CaseResult],
        workspace: Path | None,
        record_from: Path | None = None,
    ) -> None:
        """Work out the edits. `workspace` stands for the checkout that the run was made in.

        With `record_from`, the results' folder, cases that expect nothing get what the run gave.
        """
        self.notes = Notes()
        self.data: list[recording.DataFile] = []
        self._workspace, self._record_from = workspace, record_from
        self._sources: dict[Path, EditableFile] = {}
        for result in chosen:
            if reason := why_not_acceptable(result):
                self.notes.decline(result, reason)
        json_findings, by_suite = [], defaultdict(list)
        for finding in findings_of(results, chosen):
            case = finding.case
            has_news = finding.is_new_failure or finding.disproved() or any(new_goldens(finding))
            if case.format in _JSON_FORMATS:
                json_findings.append(finding)
            elif case.format == "yaml" and case.origin and (has_news or record_from):
                by_suite[self._open(finding, case.origin.file)].append(finding)
            elif has_news:
                self.notes.decline(finding.result, "it comes from no suite file")
        for source, findings in by_suite.items():
            self._edit_yaml(YamlSuite(source), findings)
        beside = self._edit_json(json_findings)
        files: list[TextFile] = [*self._sources.values(), *beside]
        self.changed = [file for file in files if file.text != file.original]

    def save(self) -> None:
        with cancel.deferred():
            for data in self.data:
                data.save()
            for file in self.changed:
                file.save()

    def _edit_yaml(self, suite: YamlSuite, findings: Sequence[Finding]) -> None:
        notes = Notes()
        data: list[recording.DataFile] = []
        goldens = [golden for finding in findings for golden in new_goldens(finding)]
        if self._record_from:
            data, first_goldens = recording.record(suite, findings, self._record_from, notes)
            goldens += first_goldens
        record_outcomes(suite, findings, notes)
        record_goldens(suite, goldens, notes)
        self.notes.declined += notes.declined
        try:
            suite.apply()
        except CannotAcceptError as error:
            self.notes.declined += (replace(note, text=str(error)) for note in notes.accepted)
        else:
            self.notes.accepted += notes.accepted
            self.data += data

    def _edit_json(self, findings: Sequence[Finding]) -> list[TextFile]:
        suites = JsonSuites(self._open)
        for finding in findings:
            with self.notes.declining(finding):
                if suites.record_outcome(finding):
                    self.notes.accept(finding.result, finding.outcome_note)
            for golden in new_goldens(finding):
                with self.notes.declining(finding):
                    if suites.record_golden(golden):
                        self.notes.accept(finding.result, golden.note)
        beside = suites.finish()
        for source in self._sources.values():
            if source.is_json:
                source.apply()
                parse_json(source.text, source.path)  # so that a broken file is never written
        return beside

    def _open(self, finding: Finding, recorded: str) -> EditableFile:
        path = self._here(Path(recorded), Path(finding.run.workspace))
        if path not in self._sources:
            is_json = finding.case.format in _JSON_FORMATS
            source = EditableFile(path, is_json=is_json)
            # Results may come from anywhere, and must not lead us to edit just any file.
            keys = ("config_name", "markers", "mlir", "function_run") if is_json else ("cases",)
            if not any(map(source.root.get, keys)):
                raise UsageError(f"the results name {path}, which is not a suite file. Run again.")
            self._sources[path] = source
        return self._sources[path]

    def _here(self, recorded: Path, workspace: Path) -> Path:
        """Return the local file for a path in the results, which may be a CI runner's."""
        if recorded.is_relative_to(workspace) and (self._workspace or not recorded.exists()):
            self._workspace = self._workspace or Path(checkout_of(Path.cwd())[0])
            recorded = self._workspace / recorded.relative_to(workspace)
        if not recorded.is_file():
            fix = "Run accept in the checkout that holds it, or name that with --workspace."
            raise UsageError(f"the results came from {recorded}, which is not here. {fix}")
        return recorded
