"""A case's time limit. Only its tools spend it, never downloads or waiting for a device."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from ci_tools.toolchain.failure import ToolError, has_error
from ci_tools.util import limits
from ci_tools.util.process import Finished, run_process

DEFAULT_TIMEOUT_SECONDS = 1200.0


class Budget:
    """The seconds that a case may spend in tools, and how many it has spent."""

    def __init__(self, seconds: float, spent: float = 0.0) -> None:
        self.seconds = seconds
        self.spent = spent

    @property
    def left(self) -> float:
        return self.seconds - self.spent

    def run(
        self,
        argv: Sequence[str | Path],
        cwd: Path,
        env: Mapping[str, str] | None = None,
        most_output: int = limits.TOOL_OUTPUT_BYTES,
        most_idle: float | None = None,
    ) -> Finished:
        finished = run_process(
            argv, timeout=self.left, cwd=cwd, env=env, most_output=most_output, most_idle=most_idle
        )
        self.spent += finished.seconds
        # The compiler leaves out a pipeline or a spec that it cannot load, and exits with 0.
        return replace(finished, code=1) if finished.ok and has_error(finished.stderr) else finished


def out_of_time(seconds: float, doing: str) -> ToolError:
    """Return the error for work of our own that ran over, which no tool's timeout ends."""
    problem = f"the time limit of {seconds:g} s ran out while {doing}"
    return ToolError("timeout", f"{problem}. Raise it with --timeout")
