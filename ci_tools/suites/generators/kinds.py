"""The kinds of case that `generate:` can ask for."""

import importlib
from pathlib import Path

from ci_tools.model.case import Case
from ci_tools.model.target import Target
from ci_tools.util.documents.tree import LineDict
from ci_tools.util.errors import UsageError, suggest

# Each has a module `<kind>.cases` whose `expand(params, target, path)` checks the parameters and
# returns cases. A case's id there is what follows the entry's own id, and may be empty.
KINDS = ("dispatch", "punet")


def expand(entry: LineDict, target: Target, path: Path) -> list[Case]:
    kind = str(entry.get("kind", ""))
    if kind not in KINDS:
        raise UsageError(
            f"`generate` needs a `kind`, and {kind!r} is not one. {suggest(kind, KINDS)}"
        )
    module = importlib.import_module(f"{__package__}.{kind}.cases")
    cases: list[Case] = module.expand(entry.without("kind"), target, path)
    return cases
