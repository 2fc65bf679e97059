"""Controls: a trivial program shows that the tools work, before a failure counts against a case.

A control is tried under the case's own flags. If it fails, it is tried under none of them, which
tells a fault of the suite from one of the machine.
"""

import os
import re
import threading
from collections.abc import Callable
from dataclasses import dataclass

from ci_tools.toolchain.budget import Budget
from ci_tools.toolchain.cache.artifacts import Artifact
from ci_tools.toolchain.cache.store import Cache
from ci_tools.toolchain.failure import ToolError, blames_the_system
from ci_tools.util.errors import InfrastructureError, UndiagnosedError
from ci_tools.util.files import key_of

NAME = "control"
INPUT, EXPECTED = "4xi32=1 2 3 4", [1, 4, 9, 16]
# No flag demotes i32, and --iree-input-type=onnx refuses a function that names no opset.
_PROGRAM = f"""\
func.func @{NAME}(%x: tensor<4xi32>) -> tensor<4xi32>
    attributes {{torch.onnx_meta.opset_version = 17 : si64}} {{
  %y = arith.muli %x, %x : tensor<4xi32>
  return %y : tensor<4xi32>
}}
"""
_LEAST_SECONDS, _MOST_SECONDS = 10.0, 120.0
_PARTICULARS = re.compile(r"\S*/\S*|`[^`]*`|'[^']*'|\d+")


@dataclass(frozen=True)
class Control:
    """One way to try the trivial program."""

    conditions: str  # a hash of all that it is tried under
    attempt: Callable[[], object]  # raises ToolError


class Controls:
    """What the controls of one toolchain have shown so far in this run."""

    def __init__(self) -> None:
        self._locks: dict[str, threading.Lock] = {}
        self._faults: dict[str, ToolError] = {}
        self._vouched_for: set[tuple[str, str]] = set()

    def fault_of_flags(
        self, own: Control, plain: Control, symptom: str | None, what: str
    ) -> ToolError | None:
        """Return how the control fails under the case's flags. Raise if it fails without them.

        A control that passed serves each later failure with the same `symptom`. Any other may
        mean that the machine has broken since, so it gets a new one, as does a symptom of None.
        """
        if (fault := self.fault(own, symptom)) is None:
            return None
        if (broken := self.fault(plain, None)) is None:
            return fault
        problem = f"{what}, so no case is to blame: {broken.reason.rstrip('.')}"
        if (folder := os.environ.get("TMPDIR")) and not os.access(folder, os.W_OK):
            fix = f"TMPDIR is {folder}, which cannot be written. Make that folder, or unset it."
            raise InfrastructureError(f"{problem}. {fix}")
        fix = "Check the tools, the device and the disk with `iree-ci doctor`."
        raise UndiagnosedError(problem, fix)

    def fault(self, control: Control, symptom: str | None) -> ToolError | None:
        """Return how the control fails, if it does. It is tried once for each `symptom`."""
        key = control.conditions
        with self._locks.setdefault(key, threading.Lock()):
            if key not in self._faults and (key, symptom) not in self._vouched_for:
                try:
                    control.attempt()
                except ToolError as error:
                    self._faults[key] = error
                if symptom:
                    self._vouched_for.add((key, symptom))
            return self._faults.get(key)


def symptom_of(error: ToolError) -> str | None:
    """Return what a failure shares with others of its kind, or None if a machine could cause it."""
    if error.cause not in ("refused", "setup") or blames_the_system(error.log):
        return None
    return _PARTICULARS.sub("", error.reason)


def blame_flags(error: ToolError, fault: ToolError) -> ToolError:
    """Recast a failure as a fault of the suite, which is never expected, accepted or cached."""
    same = fault.problem in error.reason
    reason = (
        f"{error.reason.rstrip('.')}. A trivial program fails under this case's flags too"
        f"{'' if same else f' ({fault.reason})'}, so correct them"
    )
    return ToolError("setup", reason, error.log, error.location)


def control_source(cache: Cache) -> Artifact:
    name = f"{NAME}.mlir"
    entry = cache.ensure("generated", key_of(_PROGRAM), lambda to: (to / name).write_text(_PROGRAM))
    return Artifact.in_entry(entry, name)


def control_budget(case_seconds: float) -> Budget:
    """Return a time limit of the control's own, since the case may have used up all of its time."""
    return Budget(min(max(case_seconds, _LEAST_SECONDS), _MOST_SECONDS))
