"""Narrows the expected failures of IREE's formats to the failures that were accepted.

Those formats can only list a name, which excuses any failure, and IREE's own harnesses read the
same files. So `accept` keeps what it saw beside each one, as `xfail` entries of our YAML. A listed
name that has no entry there keeps its wide meaning.
"""

from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from ci_tools.model.case import Case, ExpectedFailure
from ci_tools.suites.blame import blaming
from ci_tools.suites.export import inline_value, one_line, xfail_entry
from ci_tools.suites.yaml import fields
from ci_tools.suites.yaml.schema import ExpectedFailureEntry
from ci_tools.util.documents.decode import decode
from ci_tools.util.documents.tree import line_of
from ci_tools.util.documents.yaml_reader import read_yaml
from ci_tools.util.errors import BadFileError

FORMAT = 1


class XfailsFile(Struct):
    format: int = FORMAT
    xfails: dict[str, list[ExpectedFailureEntry]] = {}  # by the name of the case


def listed_name(case: Case) -> str:
    return case.details.get("name", case.id)


def xfails_path(listing: Path) -> Path:
    return listing.with_suffix(".xfails.yaml")


def read_xfails(path: Path) -> dict[str, list[ExpectedFailure]]:
    data = read_yaml(path) if path.exists() else None
    content = XfailsFile() if data is None else decode(data, XfailsFile, path)
    if content.format != FORMAT:
        problem = f"this is format {content.format}, and we read {FORMAT}. Upgrade iree-ci."
        raise BadFileError(path, line_of(data, "format"), problem)
    failures = {}
    for name, entries in content.xfails.items():
        with blaming(path, line_of(data["xfails"], name) if data else None):
            failures[name] = list(map(fields.expected_failure, entries))
    return failures


def xfails_text(failures: Mapping[str, Sequence[ExpectedFailure]], listing: Path) -> str:
    """Return the text of the file beside `listing`, or nothing if it would have no entry."""
    lines = [
        f"  {inline_value(name)}: {one_line(list(map(xfail_entry, failures[name])))}\n"
        for name in sorted(failures)
        if failures[name]
    ]
    heading = f"# How the cases that {listing.name} lists may fail. `iree-ci accept` writes this.\n"
    return f"{heading}format: {FORMAT}\nxfails:\n{''.join(lines)}" if lines else ""


def narrow_failures(cases: Sequence[Case]) -> list[Case]:
    """Replace each listed failure that has entries by those of the same stages."""
    read_once = cache(read_xfails)

    def narrow(case: Case) -> Case:
        listing = case.details.get("config") or case.details.get("quality")
        if not (case.xfails and listing):
            return case
        accepted = read_once(xfails_path(Path(listing))).get(listed_name(case), [])
        xfails = (failure for listed in case.xfails for failure in _narrowed(listed, accepted))
        return replace(case, xfails=tuple(xfails))

    return [narrow(case) for case in cases]


def _narrowed(
    listed: ExpectedFailure, accepted: Sequence[ExpectedFailure]
) -> list[ExpectedFailure]:
    own = [
        replace(failure, reason=listed.reason)
        for failure in accepted
        if set(failure.stages) <= set(listed.stages)
        and (not listed.skus or set(failure.skus) <= set(listed.skus))
    ]
    # A list of chips may also name some that were never accepted.
    if others := tuple(sku for sku in listed.skus if all(sku not in one.skus for one in own)):
        return [*own, replace(listed, skus=others)]
    return own or [listed]
