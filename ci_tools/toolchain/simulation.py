"""Judges what the simulator says about a process that ran under it."""

from dataclasses import replace

from ci_tools.toolchain.backends.rocm.simulator import Simulator
from ci_tools.toolchain.backends.rocm.simulator_output import (
    own_fault_in,
    races_in,
    ran_unwatched,
    without_narration,
)
from ci_tools.toolchain.failure import ToolError
from ci_tools.util.errors import InfrastructureError
from ci_tools.util.plurals import counted
from ci_tools.util.process import Finished


class SimulatorError(InfrastructureError):
    """The simulator could not run this program. That is no verdict on it, and others may run."""

    def __init__(self, problem: str, *, timed_out: bool = False, symptom: str = "") -> None:
        self.problem, self.timed_out = f"the simulator {problem}", timed_out
        seen = f" It gave {symptom}." if symptom else ""
        fix = "See `iree-ci doctor --simulate`, or give the case a `skip` with `simulated: true`."
        super().__init__(f"{self.problem}, so there is no verdict on the case.{seen} {fix}")


def examine(finished: Finished, simulator: Simulator) -> Finished:
    """Raises on a race, and on a fault of the simulator. Returns what the caller is to judge."""
    output = finished.output
    if races := races_in(output) if simulator.checks_races else []:
        first = races[0]
        reason = f"a race in {first.dispatch}, on {first.place}"
        if first.instructions:
            reason += f": nothing orders {' and '.join(f'`{it}`' for it in first.instructions)}"
        if len(races) > 1:
            reason += f" (and {counted(len(races) - 1, 'more race')})"
        raise ToolError("race", reason, "\n\n".join(f"{it.dispatch}:\n{it.report}" for it in races))
    if not finished.ok and (said := own_fault_in(output)):
        raise SimulatorError(f"failed ({said})")
    if finished.timed_out:  # a GPU may need a thousandth of the time
        raise SimulatorError("did not finish within the case's timeout", timed_out=True)
    if simulator.checks_races and finished.ok and (finished.was_cut or ran_unwatched(output)):
        why = "it printed more than can be read" if finished.was_cut else "its detector never ran"
        fix = "Check it with `iree-ci doctor --simulate --check-races`."
        raise InfrastructureError(f"the simulator did not check for races: {why}. {fix}")
    return replace(finished, stderr=without_narration(finished.stderr))
