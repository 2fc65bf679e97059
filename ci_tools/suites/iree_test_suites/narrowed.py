"""Narrows the expected failures of IREE's formats to the failures that were accepted.

Those formats can only list a name, which excuses any failure, and IREE's own harnesses read the
same files. So `accept` keeps what it saw beside each one, as `xfail` entries of our YAML. A listed
name that has no entry there keeps its wide meaning.
"""

from collections.abc import Sequence
from functools import cache
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from ci_tools.model.case import Case
from ci_tools.suites.blame import blaming
from ci_tools.suites.yaml import fields
from ci_tools.suites.yaml.schema import ExpectedFailureEntry
from ci_tools.util.documents.decode import decode
from ci_tools.util.documents.tree import line_of
from ci_tools.util.documents.yaml_reader import read_yaml
from ci_tools.util.errors import BadFileError

FORMAT = 1
Entries = dict[str, list[ExpectedFailureEntry]]  # by the name of the case


class XfailsFile(Struct):
    format: int = FORMAT
    xfails: Entries = {}


def listing_file(case: Case) -> str | None:
    """Return the JSON file that lists the case's expected failures, if its format has one."""
    return case.details.get("config") or case.details.get("quality")


def listed_name(case: Case) -> str:
    return case.details.get("name", case.id)


def xfails_path(listing: Path) -> Path:
    return listing.with_suffix(".xfails.yaml")


def read_xfails(path: Path) -> Entries:
    data = read_yaml(path) if path.exists() else None
    content = XfailsFile() if data is None else decode(data, XfailsFile, path)
    if content.format != FORMAT:
        problem = f"this is format {content.format}, and we read {FORMAT}. Upgrade iree-ci."
        raise BadFileError(path, line_of(data, "format"), problem)
    return content.xfails


def narrow_failures(cases: Sequence[Case]) -> list[Case]:
    """Replace each listed failure that has entries by those of the same stages."""
    read_once = cache(read_xfails)

    def narrow(case: Case) -> Case:
        if not (case.xfails and (listing := listing_file(case))):
            return case
        path = xfails_path(Path(listing))
        with blaming(path, None):
            entries = read_once(path).get(listed_name(case), [])
            accepted = [fields.expected_failure(entry) for entry in entries]
        xfails = []
        for listed in case.xfails:
            own = [failure for failure in accepted if set(failure.stages) <= set(listed.stages)]
            xfails += [replace(failure, reason=listed.reason) for failure in own] or [listed]
        return replace(case, xfails=tuple(xfails))

    return [narrow(case) for case in cases]
