"""`iree-ci dispatches`: lists the distinct dispatches of a case, the costliest first."""

from ci_tools.app.request import Request, print_json
from ci_tools.model.results import Results, RunRecord
from ci_tools.reports.dispatch_table import dispatch_lines, total_line
from ci_tools.run.dispatch_study import study_dispatches
from ci_tools.util.errors import ExitCode, NothingSelectedError


def list_dispatches(request: Request, top: int) -> int:
    with request.open() as (config, terminal):
        study = study_dispatches(request.one_case(config.target), config)
        if stopped := study.stopped:
            if stopped.outcome == "skip":
                raise NothingSelectedError(f"{stopped.id} is skipped here: {stopped.reason}.")
            terminal.say(f"{stopped.id} failed at {stopped.stage}: {stopped.reason}")
            code = Results(run=RunRecord(stopped.sku), cases=(stopped,)).exit_code()
            return code or ExitCode.FAILED  # an expected failure leaves nothing to list either
        if request.as_json:
            print_json(study.rows)
        else:
            terminal.say("\n".join(dispatch_lines(study.rows, top or None)))
        terminal.say(f"\n{total_line(study.rows, study.model_ms)}")
    return ExitCode.OK
