"""Starts a process that uses a device, with its wrapper and variables, or under the simulator."""

import shlex
import shutil
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from ci_tools.toolchain.backends.rocm.output import ABORT_ON_FAULT
from ci_tools.toolchain.backends.rocm.simulator import (
    Simulator,
    own_fault_in,
    races_in,
    ran_unwatched,
    without_narration,
)
from ci_tools.toolchain.budget import Budget
from ci_tools.toolchain.failure import ToolError
from ci_tools.util import limits
from ci_tools.util.environment import tool_environment
from ci_tools.util.errors import InfrastructureError, UndiagnosedError
from ci_tools.util.process import Finished
from ci_tools.util.secrets import is_secret
from ci_tools.util.text import counted


class SimulatorError(InfrastructureError):
    """The simulator could not run this program. That is no verdict on it, and others may run."""

    def __init__(self, problem: str, *, timed_out: bool = False, symptom: str = "") -> None:
        self.problem, self.timed_out = f"the simulator {problem}", timed_out
        seen = f" It gave {symptom}." if symptom else ""
        fix = "See `iree-ci doctor --simulate`, or give the case a `skip` with `simulated: true`."
        super().__init__(f"{self.problem}, so there is no verdict on the case.{seen} {fix}")


def examine(finished: Finished, simulator: Simulator) -> Finished:
    """Raise on a race or a fault of the simulator. Return what the caller is to judge."""
    output = finished.output
    if races := races_in(output) if simulator.checks_races else []:
        first = races[0]
        reason = f"a race in {first.dispatch}, on {first.place}"
        if first.instructions:
            quoted = (f"`{instruction}`" for instruction in first.instructions)
            reason += f": nothing orders {' and '.join(quoted)}"
        if len(races) > 1:
            reason += f" (and {counted(len(races) - 1, 'more race')})"
        raise ToolError(
            "race", reason, "\n\n".join(f"{race.dispatch}:\n{race.report}" for race in races)
        )
    if not finished.ok and (said := own_fault_in(output)):
        raise SimulatorError(f"failed ({said})")
    if finished.timed_out:  # a GPU may need a thousandth of the time
        raise SimulatorError("did not finish within the case's timeout", timed_out=True)
    if simulator.checks_races and finished.ok and (finished.was_cut or ran_unwatched(output)):
        why = "it printed more than can be read" if finished.was_cut else "its detector never ran"
        fix = "Check it with `iree-ci doctor --simulate --check-races`."
        raise UndiagnosedError(f"the simulator did not check for races: {why}", fix)
    return replace(finished, stderr=without_narration(finished.stderr))


@dataclass(frozen=True)
class Launcher:
    """How to start a process that uses a device.

    Calls with equal launchers may share a process, which must run in a folder of its own.
    """

    prefix: tuple[str, ...] = ()  # a wrapper, such as a profiler
    variables: tuple[tuple[str, str], ...] = ()  # besides those that every tool gets
    simulator: Simulator | None = None
    passed_by_name: tuple[str, ...] = ()  # of the variables; a printed command inherits these

    def command(self, argv: Sequence[str | Path]) -> list[str]:
        simulator = self.simulator.prefix if self.simulator else []
        return [*self.prefix, *simulator, *map(str, argv)]

    def environment(self) -> dict[str, str]:
        environment = tool_environment() | ABORT_ON_FAULT | self._own_variables()
        return self.simulator.environment(environment) if self.simulator else environment

    def check(self) -> None:
        if self.prefix and not shutil.which(self.prefix[0], path=self.environment()["PATH"]):
            problem = f"the run wrapper {self.prefix[0]} is not a program on this machine"
            fix = "Install it, or give another with --run-wrapper ('' for none)."
            raise InfrastructureError(f"{problem}. {fix}")

    def run(self, argv: Sequence[str | Path], budget: Budget, folder: Path) -> Finished:
        is_read_whole = self.simulator and self.simulator.checks_races
        most = limits.RACE_LOG_BYTES if is_read_whole else limits.TOOL_OUTPUT_BYTES
        finished = budget.run(self.command(argv), folder, self.environment(), most)
        return examine(finished, self.simulator) if self.simulator else finished

    def words(self) -> list[str]:
        """Return what to type before a command to start it in this way."""
        return self._words(self.passed_by_name)

    def _words(self, left_out: Sequence[str]) -> list[str]:
        shown = {
            name: value for name, value in self._own_variables().items() if name not in left_out
        }
        settings = ["env", *map("=".join, shown.items())] if shown else []
        return [*settings, *self.command([])]

    def identity(self) -> list[str]:
        """List all about the start that can change a result, which for a plain one is nothing."""
        simulator = [self.simulator.digest] if self.simulator else []
        return [*self._words([*filter(is_secret, self.passed_by_name)]), *simulator]

    def shell_line(self, command: str) -> str:
        return f"{shlex.join(self.words())} {command}".lstrip()

    def _own_variables(self) -> dict[str, str]:
        given = dict(self.variables)
        return self.simulator.variables(given) if self.simulator else given
