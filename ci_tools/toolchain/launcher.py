"""How a process that uses a device is started: what stands before it, and its variables."""

import shlex
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ci_tools.toolchain.backends.rocm.faults import ABORT_ON_FAULT
from ci_tools.toolchain.backends.rocm.simulator import Simulator
from ci_tools.toolchain.budget import Budget
from ci_tools.toolchain.simulation import examine
from ci_tools.util import limits
from ci_tools.util.environment import tool_environment
from ci_tools.util.errors import InfrastructureError
from ci_tools.util.process import Finished
from ci_tools.util.secrets import is_secret


@dataclass(frozen=True)
class Launcher:
    """Calls with equal launchers may share a process, which must run in a folder of its own."""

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
        """What to type before a command to start it in this way."""
        return self._words(self.passed_by_name)

    def _words(self, left_out: Sequence[str]) -> list[str]:
        shown = {name: it for name, it in self._own_variables().items() if name not in left_out}
        settings = ["env", *map("=".join, shown.items())] if shown else []
        return [*settings, *self.command([])]

    def identity(self) -> list[str]:
        """Equal where it cannot change a result. Empty for a plain start."""
        simulator = [self.simulator.digest] if self.simulator else []
        return [*self._words([*filter(is_secret, self.passed_by_name)]), *simulator]

    def shell_line(self, command: str) -> str:
        return f"{shlex.join(self.words())} {command}".lstrip()

    def _own_variables(self) -> dict[str, str]:
        given = dict(self.variables)
        return self.simulator.variables(given) if self.simulator else given
