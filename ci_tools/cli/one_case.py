"""For the commands that study a single case."""

from ci_tools.cli.request import Request
from ci_tools.foundations.errors import UsageError
from ci_tools.foundations.model.case import Case
from ci_tools.foundations.model.target import Target

_LISTED = 5


def one_case(request: Request, target: Target) -> Case:
    cases = request.cases(target)
    if len(cases) > 1:
        some = ", ".join(case.id for case in cases[:_LISTED]) + ", ..." * (len(cases) > _LISTED)
        raise UsageError(f"{len(cases)} cases are selected. Choose one with --only: {some}")
    return cases[0]
