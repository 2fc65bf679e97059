"""Reads the IR that the compiler prints between its passes, and shows what a pass changed."""

import difflib
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from ci_tools.mlir.parse import Module
from ci_tools.mlir.syntax import VALUE
from ci_tools.util.files import mapped

_BANNER = re.compile(rb"// -----// IR Dump After (.*) //----- //\n")
# Older releases print `Name (flag)`, and newer ones `Name: flag{options}`.
_PASS = re.compile(r"(\S+?):?(?: Failed)?[ :]+\(?([\w-]+(?:\{.*\})?)\)?(?: \('([\w.]+)' op)?")
_MOST_CHANGED_LINES = 60
_WIDEST_LINE = 400


@dataclass(frozen=True)
class Pass:
    name: str  # such as CSEPass
    flag: str  # such as cse, with the options that it ran with
    anchor: str | None  # the operation that it ran on

    @classmethod
    def read(cls, banner: str) -> "Pass | None":
        """Read what follows `IR Dump After` or `IR Dump Before`."""
        found = _PASS.match(re.sub(r".*?IR Dump \w+ ", "", banner))
        return cls(found[1], found[2], found[3]) if found else None

    @property
    def label(self) -> str:
        return f"{self.name} ({self.flag.partition('{')[0]})"

    @property
    def pipeline(self) -> str:
        """Spell it as iree-opt's --pass-pipeline takes it."""
        is_nested = self.anchor not in (None, "builtin.module")
        return f"builtin.module({f'{self.anchor}({self.flag})' if is_nested else self.flag})"


@dataclass(frozen=True)
class Snapshot:
    """The whole module after one pass. It stays in the log until it is read."""

    after: Pass
    log: Path
    span: range

    def text(self) -> str:
        with self.log.open("rb") as stream:
            stream.seek(self.span.start)
            text = stream.read(len(self.span)).decode(errors="replace")
        # The compiler's warnings may follow the module, its locations and its resources.
        end = max(text.rfind(start) for start in ("\n}", "\n#loc", "\n#-}"))
        return text[: text.find("\n", end + 1) + 1 or None]


def snapshots_in(log: Path) -> list[Snapshot]:
    """Index a log of --mlir-print-ir-after-all at module scope.

    Constants are evaluated by a compile of a nested module, whose passes are left out.
    """
    if not log.stat().st_size:
        return []
    with mapped(log) as data:
        banners = [(found[1].decode(), *found.span()) for found in _BANNER.finditer(data)]
        ends = [*(start for _, start, _ in banners[1:]), len(data)]
        return [
            Snapshot(after, log, range(start, end))
            for (banner, _, start), end in zip(banners, ends, strict=False)
            if (after := Pass.read(banner)) and data.find(b"\n  module ", start, end) < 0
        ]


def changed_operations(before: Module, after: Module) -> str:
    """Return a diff of the operations that differ in more than the names of their values."""
    old, new = ([*_statements(module)] for module in (before, after))
    old_unnamed, new_unnamed = ([VALUE.sub("%", text) for text in texts] for texts in (old, new))
    changes = difflib.SequenceMatcher(None, old_unnamed, new_unnamed, autojunk=False).get_opcodes()
    if all(change[0] == "equal" for change in changes):  # it only moved uses
        changes = difflib.SequenceMatcher(None, old, new, autojunk=False).get_opcodes()
    lines = [
        f"{sign} {line[:_WIDEST_LINE]}"
        for tag, old_start, old_end, new_start, new_end in changes
        if tag != "equal"
        for sign, texts in (("-", old[old_start:old_end]), ("+", new[new_start:new_end]))
        for text in texts
        for line in text.split("\n")
    ]
    if (more := len(lines) - _MOST_CHANGED_LINES) > 0:
        lines[-more:] = [f"  ... and {more} more lines"]
    return "\n".join(lines)


def _statements(module: Module) -> Iterator[str]:
    """Yield the text of each global, and of each operation directly inside a function."""
    for outer in module.operations:
        if not outer.regions:
            yield outer.text
        for block in outer.regions[0] if outer.regions else ():
            yield from (inner.text for inner in block.operations)
