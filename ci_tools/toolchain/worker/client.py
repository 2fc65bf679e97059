"""Has a device worker make a call, or a sequence of calls."""

import json
import os
import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ci_tools.model.tensors.dtypes import NAMES, TensorError
from ci_tools.toolchain.budget import Budget
from ci_tools.toolchain.call import Call, Outputs, Use
from ci_tools.toolchain.failure import ToolError, explain
from ci_tools.toolchain.launcher import Launcher
from ci_tools.toolchain.simulation import examine
from ci_tools.toolchain.toolchain import Toolchain
from ci_tools.toolchain.worker import child, tensors
from ci_tools.toolchain.worker.pool import CannotStartError, WorkerKind, WorkerPool, find_bindings
from ci_tools.util.errors import InfrastructureError

NAME = "the device worker"
POISON = 0xFF  # NaN in most float types, so that not even a product with zero hides it
# An idle worker keeps a little of its GPU's memory, so it soon leaves one that others may want.
_IDLE_SECONDS, _IDLE_SECONDS_ON_SHARED_GPU = 60.0, 3.0
_KEPT_BELOW_BYTES = 1 << 30  # drivers keep freed memory, so a worker that used more is ended
_SHORTEST_START_SECONDS = 30.0
_DRIVER_FLAG = re.compile(r"--(task|cuda|hip|vulkan|amdgpu)_")
# The runtime's own verdict. What the worker's Python raises has none, or has it only as a wrapping.
_STATUS = re.compile(
    r"\b(?!UNKNOWN; Exception raised from Python)[A-Z][A-Z_]{5,}(;|$)", re.MULTILINE
)


class NoWorkerError(InfrastructureError):
    """Says why the worker cannot make this call."""


@dataclass(frozen=True)
class DeviceWorker:
    pool: WorkerPool
    toolchain: Toolchain
    launcher: Launcher
    device: str  # as --device takes it
    is_shared: bool  # whether other jobs take turns on the device

    def run(
        self,
        call: Call,
        budget: Budget,
        folder: Path,
        *,
        watch: bool = False,
        poison: int = POISON,
        fresh: bool = False,
    ) -> Outputs:
        """With `watch`, the arguments are read back to see which were written in place."""
        request = _request(call, folder) | {"watch": watch, "poison": poison, "timed": False}
        reply, log = self._ask(call, request, budget, fresh=fresh)
        try:
            results = [tensors.saved(it) for it in reply["results"]]
            values = {name: tensors.saved(it) for name, it in reply["values"].items()}
        except TensorError as error:
            raise NoWorkerError(str(error)) from error
        return Outputs(results, values, tuple(reply["written"]), by_worker=True, log=log)

    def benchmark(self, call: Call, budget: Budget, folder: Path) -> list[float]:
        """The time of each repetition in milliseconds, in a process that does nothing else."""
        reply, _ = self._ask(call, _request(call, folder) | {"timed": True}, budget, fresh=True)
        return list(reply["times"])

    def time_briefly(self, call: Call, budget: Budget, folder: Path, ms: float) -> list[float]:
        """The least time of each step over about `ms` milliseconds, in a worker that is kept.

        Those that are given the same folder never time at the same moment.
        """
        brief = {"brief": {"lock": str(folder / "timing.lock"), "ms": ms}, "timed": False}
        return list(
            self._ask(call, _request(call, folder) | brief, budget, fresh=False)[0]["times"]
        )

    def _ask(
        self, call: Call, request: dict[str, Any], budget: Budget, *, fresh: bool
    ) -> tuple[dict[str, Any], str]:
        left = budget.left
        kind = self._kind(call.flags)
        try:
            with self.pool.worker(kind, max(left, _SHORTEST_START_SECONDS), fresh=fresh) as worker:
                answer, finished = worker.ask(json.dumps(request).encode() + b"\n", left)
                reply = json.loads(answer or "{}")
                used = reply.get("allocated", 0) + sum(
                    it.path.stat().st_size for _, it in call.weights
                )
                is_large = self.is_shared and used >= _KEPT_BELOW_BYTES
                if request["timed"] or is_large or _may_have_harmed_the_device(reply):
                    worker.close()
        except CannotStartError as error:
            raise NoWorkerError(f"it cannot start: {error}") from error
        budget.spent += finished.seconds
        if simulator := self.launcher.simulator:
            if simulator.checks_races and finished.was_cut:
                raise NoWorkerError("it printed too much for its races to be read")
            finished = examine(finished, simulator)
        if reply.get("is_os_error"):
            raise InfrastructureError(f"{NAME} could not use a file: {reply['error']}")
        if "error" in reply:
            if not _STATUS.search(reply["error"]):
                raise NoWorkerError(f"it cannot make the call: {reply['error'][:400]}")
            said = re.sub(r"^Error [\w ]+: ", "", reply["error"])
            finished = replace(finished, code=1, stderr=f"{said}\n{finished.stderr}")
        elif answer is not None:
            return reply, finished.output
        elif finished.ok:
            raise ToolError("crash", f"{NAME} exited with 0 and no results", finished.output)
        raise explain(finished, NAME)

    def _kind(self, flags: tuple[str, ...]) -> WorkerKind:
        if (bindings := find_bindings(self.toolchain)) is None:
            raise NoWorkerError("the toolchain has no Python bindings of its runtime")
        if other := next((flag for flag in flags if not _DRIVER_FLAG.match(flag)), None):
            raise NoWorkerError(f"it cannot honour the run flag {other}")
        idle = _IDLE_SECONDS_ON_SHARED_GPU if self.is_shared else _IDLE_SECONDS
        python, folders = self.pool.python_of(self.toolchain, bindings)
        argv = self.launcher.command([python, child.__file__, self.device, str(idle), *flags])
        environment = self.launcher.environment() | {
            "PYTHONPATH": os.pathsep.join(map(str, folders)),
            "PYTHONDONTWRITEBYTECODE": "1",
            "PYTHONSAFEPATH": "1",  # as -P, which Python 3.10 would refuse
            "OPENBLAS_NUM_THREADS": "1",  # NumPy only holds bytes there
        }
        stat = bindings.stat()
        identity = (stat.st_ino, stat.st_size, stat.st_mtime_ns)
        variables = tuple(sorted(environment.items()))
        return WorkerKind(tuple(argv), variables, self.device, identity, idle)


def _may_have_harmed_the_device(reply: dict[str, Any]) -> bool:
    """A call that the runtime turned down has launched nothing. Any other failure may stick."""
    turned_down = r"[^;]*: (INVALID_ARGUMENT|NOT_FOUND|UNIMPLEMENTED|INCOMPATIBLE);"
    return "error" in reply and not re.match(turned_down, reply["error"])


def _request(call: Call, folder: Path) -> dict[str, Any]:
    given = {
        name: tensors.described(text, folder / f"given_{index}.bin")
        for index, (name, text) in enumerate(call.arguments_by_name().items())
    }
    steps = []
    for place, step in enumerate(call.sequence):
        inputs: list[object] = []
        for index, (item, kind) in enumerate(
            zip(step.inputs, step.function.argument_types, strict=True)
        ):
            name = item.name if isinstance(item, Use) else call.name_of_input(place, index)
            if not isinstance(number := given.get(name), int | float):
                inputs.append(name)
            elif kind in NAMES:
                inputs.append(float(number) if kind.startswith("f") else int(number))
            else:
                raise NoWorkerError(f"{name} is a bare number, where a tensor is needed")
        function = step.function
        facts = {"function": function.name, "fenced": function.is_async, "inputs": inputs}
        steps.append(facts | {"results": step.results, "repeat": step.repeat})
    return {
        "modules": [str(module.path) for module in call.modules],
        "weights": [(scope, str(file.path)) for scope, file in call.weights],
        "values": {name: it for name, it in given.items() if isinstance(it, dict)},
        "steps": steps,
        "read": call.read,
        "folder": str(folder),
    }
