"""Adds up the device memory that a module allocates, from the compiler's own plan.

The runtime's statistics would not do: one driver leaves out temporary buffers, another counts its
pools, and none counts weights that it maps.
"""

import re
from collections.abc import Iterable, Sequence

from ci_tools.mlir import syntax as mlir
from ci_tools.mlir.host import Argument, Visit, walk_function, walk_initialisers
from ci_tools.mlir.parse import Module

# A constant that the device may map has an allocation too, for when it cannot.
_TAKES = re.compile(r'= stream\.(?:resource\.alloca?|tensor\.import)\b|^(?:"[^"]*"|%\S+?)(?:::|\[)')
_FREES = "= stream.resource.dealloca "
_SIZE = re.compile(r"!stream\.resource<\w+>\{(%[\w$.#-]+)\}")
_LEFT_OUT = re.compile(r"^( *)(?:\S+ = )?stream\.(?:executable|cmd\.execute) .*\{$")
_MODULE = re.compile(r"^module\b", re.MULTILINE)
_LOCATION = re.compile(r" loc\(.*")


def host_code(printed: str) -> str:
    """A module at the `stream` phase without its kernels, commands, aliases and locations."""
    kept, closer = [], None
    start = _MODULE.search(printed)  # after the aliases, which may span lines
    for line in printed[start.start() if start else 0 :].partition("\n{-#\n")[0].split("\n"):
        if closer:
            closer = None if line.startswith(closer) else closer
        elif region := _LEFT_OUT.match(line):
            closer = f"{region[1]}}}"
        elif not line.startswith(("#", "//")):
            has_arguments = line.endswith("{") or line.lstrip().startswith("^")
            kept.append(mlir.without_locations(line) if has_arguments else _LOCATION.sub("", line))
    return "\n".join(kept)


@mlir.reading("the host's code")
def peak_bytes(host: str, calls: Iterable[tuple[str | None, Sequence[Argument]]]) -> int | None:
    """Weights and state, and the most that any call holds at once. None if data decides a size."""
    module = Module.parse(host)
    loading = _usage(walk_initialisers(module))
    running = [_usage(walk_function(module, *call)) for call in calls]
    if loading is None or None in running:
        return None
    return max([loading[0], *(loading[1] + it[0] for it in running if it)])


def _usage(visits: Iterable[Visit]) -> tuple[int, int] | None:
    """The most bytes that are live at once, and those that are left at the end."""
    peak = live = 0
    for visit in visits:
        sign = -1 if _FREES in visit.text else 1 if _TAKES.search(visit.text) else 0
        for name in _SIZE.findall(visit.text) if sign else ():
            if name not in visit.integers:
                return None
            live += sign * visit.integers[name]
        peak = max(peak, live)
    return peak, live
