"""Names the executables whose code a failing compile does not share with a right one.

This is for a failure that moves or vanishes when dispatches are watched, as one does that depends
on where buffers lie. Executables are matched by content, since their numbers may differ.
"""

import re
from collections.abc import Iterator
from dataclasses import replace

from ci_tools.debug.triage.builder import Builder
from ci_tools.debug.triage.candidate import Candidate
from ci_tools.debug.triage.oracle import Oracle
from ci_tools.debug.triage.record import Classification
from ci_tools.mlir.syntax import SYMBOL, without_locations
from ci_tools.toolchain.budget import Budget

_MOST_SUSPECTS = 4
_EXECUTABLE = re.compile(rf"hal\.executable (?:\w+ )?{SYMBOL.pattern}")


def changed_executables(oracle: Oracle, whole: Candidate, found: Classification) -> set[str]:
    """Empty unless some near side is right, and differs in only a few of them."""
    for side in _near_sides(oracle, found):
        if oracle.against(side).attempt(whole).fails is False:
            right = set(_executables(side, whole).values())
            own = _executables(oracle.failing, whole)
            changed = {name for name, code in own.items() if code not in right}
            if changed and len(changed) <= min(_MOST_SUSPECTS, max(len(own) // 2, 1)):
                return changed
    return set()


def _near_sides(oracle: Oracle, found: Classification) -> Iterator[Builder]:
    failing, trusted = oracle.failing, oracle.trusted
    for flag in found.needed_flags or ():
        yield failing.with_flags([it for it in failing.job.flags if it != flag])
    if found.needs_spec:
        yield replace(failing, spec=None)
    if trusted and trusted.plan.target == failing.plan.target:
        yield replace(failing, plan=trusted.plan.with_flags(failing.job.flags))


def _executables(side: Builder, whole: Candidate) -> dict[str, str]:
    flags = ["--iree-hal-dump-executable-configurations-to=code", "-o", "module.vmfb"]
    budget = Budget(side.seconds_to("compile"))
    with side.plan.config.cache.scratch() as folder:
        side.plan.compiler.invoke(side.job_for(whole.source), flags, budget, folder)
        texts = [path.read_text(errors="replace") for path in folder.glob("code/*.mlir")]
    return {
        found[1].strip('"'): re.sub(r"dispatch_\d+", "", without_locations(text))
        for text in texts
        if (found := _EXECUTABLE.search(text))
    }
