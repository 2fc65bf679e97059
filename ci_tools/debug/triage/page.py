"""Puts a triage into the reports: those of the run that it belongs to, or a page of its own."""

import os
from pathlib import Path

from msgspec.structs import replace

from ci_tools.debug.triage.folder import AFTER, BEFORE, ISSUE
from ci_tools.debug.triage.issue import plain_findings, plain_ruled_out
from ci_tools.debug.triage.record import Triage
from ci_tools.mlir.syntax import without_data
from ci_tools.model.diagnosis import Diagnosis
from ci_tools.model.results import CaseResult, Results
from ci_tools.model.results_file import read_results
from ci_tools.reports.folder import PAGE, hold_folder, write_reports
from ci_tools.reports.html.page import render_html
from ci_tools.reports.search import holds_run
from ci_tools.run.config import Config
from ci_tools.run.plan import plan_case
from ci_tools.run.request import Request
from ci_tools.run.runner import begin_run, with_repro
from ci_tools.util.errors import CiError
from ci_tools.util.files import write_atomically
from ci_tools.util.secrets import scrubbed

_MOST_READ_BYTES, _MOST_SHOWN_CHARACTERS = 4 << 20, 20_000


def diagnosis_of(record: Triage, folder: Path, reports: Path) -> Diagnosis:
    """Return what the reports in `reports` show of the triage in `folder`."""
    culprit, repro = record.culprit, record.reproducer
    files = repro.files if repro else ()  # none, where they may hold weights that are private

    def text_of(name: str) -> str:
        if name not in files or (folder / name).stat().st_size > _MOST_READ_BYTES:
            return ""
        text = without_data((folder / name).read_text(errors="replace"))
        return text if len(text) <= _MOST_SHOWN_CHARACTERS else ""

    linked = (ISSUE, repro.file, BEFORE, AFTER) if repro else ()
    return Diagnosis(
        findings=tuple(plain_findings(record)),
        ruled_out=tuple(plain_ruled_out(record)),
        culprit=(culprit.pass_name or culprit.phase) if culprit else "",
        errors=record.layer_errors,
        diff=without_data(record.change.diff) if record.change else "",
        before=text_of(BEFORE),
        after=text_of(AFTER),
        reproducer=text_of(repro.file) if repro and repro.lines else "",
        folder=os.path.relpath(folder, reports),
        files=tuple(name for name in linked if name in files),
    )


def write_pages(
    record: Triage, verdict: CaseResult | None, request: Request, config: Config, out: Path
) -> Path | None:
    """Write the reports that show the triage in `out`, and return the page to open."""
    own = None if holds_run(out) else out / PAGE
    if not (verdict and verdict.case and (record.kind or record.culprit)):
        if own:
            own.unlink(missing_ok=True)  # an earlier triage's
        return None
    if own:
        plans, quiet = [plan_case(verdict.case, config)], config.varied(quiet=True)
        run = begin_run(plans, quiet, request.selection, request.suite_options)
        case = replace(with_repro(verdict, run, config), triage=diagnosis_of(record, out, out))
        if case.outcome != "fail":  # it is expected to, or only the trusted side shows it
            reason = case.failure_reason or record.reason
            case = replace(case, outcome="fail", cause=case.cause or "mismatch", reason=reason)
        alone = Results(run=replace(run, seconds=record.seconds), cases=(case,))
        write_atomically(own, render_html(scrubbed(alone)))
    if not (folder := next(filter(holds_run, (out, *out.parents[:2])), None)):
        return own
    try:
        if _add_to_results(folder, record, verdict, out):
            return folder / PAGE
        why = "they have no such case, or it was built or called in another way"
    except (CiError, OSError) as error:
        why = str(error)
    config.listener.notice(f"the triage was not added to the results in {folder}: {why}")
    return own


def _add_to_results(folder: Path, record: Triage, verdict: CaseResult, out: Path) -> bool:
    def is_triaged(case: CaseResult) -> bool:
        if (case.id, case.label) != (verdict.id, verdict.label):
            return False
        if case.fingerprint or verdict.fingerprint:
            return case.fingerprint == verdict.fingerprint
        compiler = results.run_of(case).toolchain.compiler
        return (case.files, compiler) == (verdict.files, record.failing.toolchain.compiler)

    with hold_folder(folder, is_input=True):
        results, diagnosis = read_results(folder), scrubbed(diagnosis_of(record, out, folder))
        if not any(map(is_triaged, results.cases)):
            return False
        cases = (
            replace(case, triage=diagnosis) if is_triaged(case) else case for case in results.cases
        )
        write_reports(replace(results, cases=tuple(cases)), folder)
    return True
