"""Has a device worker make a call, or a sequence of calls, and reads the tensors that it wrote."""

import json
import os
import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from ci_tools.model.case import LocalFile, label_of
from ci_tools.model.tensors.dtypes import (
    NAMES,
    TensorError,
    TensorType,
    bits_of,
    dtype_name,
    is_packed,
)
from ci_tools.model.tensors.tensor import Tensor, read_npy, read_raw, write_raw
from ci_tools.model.tensors.values import Loaded, load_values, parse_value
from ci_tools.toolchain.budget import Budget
from ci_tools.toolchain.call import Call, Outputs, Use
from ci_tools.toolchain.failure import ToolError, explain
from ci_tools.toolchain.launcher import Launcher, examine
from ci_tools.toolchain.toolchain import Toolchain
from ci_tools.toolchain.worker import child
from ci_tools.toolchain.worker.pool import CannotStartError, WorkerKind, WorkerPool, find_bindings
from ci_tools.util.errors import InfrastructureError
from ci_tools.util.process import Finished, WorkerProcess

# The upper byte of the runtime's code for an element type. The lower one is its width in bits.
_KINDS = {
    "i1": 0x13,
    "bf16": 0x22,
    "f8E5M2": 0x24,
    "f8E4M3FN": 0x25,
    "f8E5M2FNUZ": 0x26,
    "f8E4M3FNUZ": 0x27,
    "f8E8M0FNU": 0x28,
}
_FAMILIES = {"*": 0x00, "i": 0x10, "si": 0x11, "ui": 0x12, "f": 0x21, "cf": 0x23}
_CODES = {
    name: (_KINDS.get(name) or _FAMILIES[name.rstrip("0123456789")]) << 24 | bits_of(name)
    for name in NAMES
}
# Whole-byte signed results are named as they are when iree-run-module writes them as .npy files.
_NAMES = {
    code: name if is_packed(name) else name.removeprefix("s") for name, code in _CODES.items()
}
_INLINE_BYTES = 4096

NAME = "the device worker"
POISON = 0xFF  # NaN in most float types, so that not even a product with zero hides it
# An idle worker keeps a little of its GPU's memory, so it soon leaves one that others may want.
_IDLE_SECONDS, _IDLE_SECONDS_ON_SHARED_GPU = 60.0, 3.0
_KEPT_BELOW_BYTES = 1 << 30  # drivers keep freed memory, so a worker that used more is ended
_SHORTEST_START_SECONDS = 30.0
_DRIVER_FLAG = re.compile(r"--(task|cuda|hip|vulkan|amdgpu)_")
_TIMING_FLAG = re.compile(f"{_DRIVER_FLAG.pattern}|--device_allocator=")
# The runtime's own verdict. What the worker's Python raises has none, or has it only as a wrapping.
_STATUS = re.compile(
    r"\b(?!UNKNOWN; Exception raised from Python)[A-Z][A-Z_]{5,}(;|$)", re.MULTILINE
)


def loaded(argument: str) -> Loaded:
    """Load what an --input of iree-run-module means."""
    return load_values([parse_value(argument, LocalFile)], lambda file: Path(label_of(file)))[0]


class NoWorkerError(InfrastructureError):
    """Says why the worker cannot make this call."""


@dataclass(frozen=True)
class DeviceWorker:
    """Makes calls on one device, through the pool's workers."""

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
        """Make the call. With `watch`, read the arguments back to see which were written."""
        request = _request(call, folder) | {"action": "run", "watch": watch, "poison": poison}
        reply, log = self._ask(call, request, budget, fresh=fresh)
        try:
            results = [_saved(facts) for facts in reply["results"]]
            values = {name: _saved(facts) for name, facts in reply["values"].items()}
        except TensorError as error:
            raise NoWorkerError(str(error)) from error
        return Outputs(results, values, tuple(reply["written"]), by_worker=True, log=log)

    def compile_kernels(self, call: Call, budget: Budget) -> None:
        """Have the driver compile the modules' kernels into its cache. None of them is run."""
        request = {"action": "compile_kernels", **_without_weights(call)}
        self._ask(replace(call, weights=()), request, budget, fresh=False)

    def kind_for_timing(self, call: Call) -> WorkerKind:
        """Return what tells whether two calls can be timed in one process."""
        return self._kind(call.flags, _TIMING_FLAG)

    def start_timing(self, kind: WorkerKind, budget: Budget) -> "TimingWorker":
        """Take a worker for the caller alone, who must close it."""
        seconds = max(budget.left, _SHORTEST_START_SECONDS)
        try:
            process = self.pool.take(kind, seconds)
        except CannotStartError as error:
            raise NoWorkerError(f"it cannot start: {error}") from error
        if self.is_shared:  # what they hold of the GPU's memory may be needed
            self.pool.close_idle(kind.device)
        (worker := TimingWorker(process)).stay(Budget(seconds))
        return worker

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
                    file.path.stat().st_size for _, file in call.weights
                )
                is_large = self.is_shared and used >= _KEPT_BELOW_BYTES
                if is_large or _may_have_harmed_the_device(reply):
                    worker.close()
        except CannotStartError as error:
            raise NoWorkerError(f"it cannot start: {error}") from error
        budget.spent += finished.seconds
        if simulator := self.launcher.simulator:
            if simulator.checks_races and finished.was_cut:
                raise NoWorkerError("it printed too much for its races to be read")
            finished = examine(finished, simulator)
        return _checked(None if answer is None else reply, finished), finished.output

    def _kind(self, flags: tuple[str, ...], known: re.Pattern[str] = _DRIVER_FLAG) -> WorkerKind:
        if (bindings := find_bindings(self.toolchain)) is None:
            raise NoWorkerError("the toolchain has no Python bindings of its runtime")
        if other := next((flag for flag in flags if not known.match(flag)), None):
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


@dataclass(frozen=True)
class TimingWorker:
    """A worker that keeps calls loaded, each as a numbered side, and times them when asked."""

    process: WorkerProcess

    def stay(self, budget: Budget) -> None:
        """Keep it from leaving while it is idle."""
        self._ask("stay", budget)

    def compile_kernels(self, call: Call, budget: Budget) -> None:
        """Have the driver compile the call's kernels into its cache, so that `load` is quick."""
        self._ask("compile_kernels", budget, **_without_weights(call))

    def load(self, side: int, call: Call, budget: Budget, folder: Path, *, has_parts: bool) -> None:
        """Load the call. With `has_parts`, its steps are timed apart, and are no sequence."""
        is_sequence = bool(call.steps) and not has_parts
        (own := folder / f"side_{side}").mkdir(exist_ok=True)
        self._ask("load", budget, side=side, **_request(call, own), is_sequence=is_sequence)

    def take_turn(self, side: int, ms: float, budget: Budget) -> list[list[float]]:
        """Call each part for about `ms` milliseconds, and return how long each call took."""
        return list(self._ask("take_turn", budget, side=side, ms=ms)["times"])

    def unload(self, side: int, budget: Budget) -> None:
        self._ask("unload", budget, side=side)

    def close(self) -> None:
        self.process.close()

    def _ask(self, action: str, budget: Budget, **more: object) -> dict[str, Any]:
        request = json.dumps({"action": action, **more})
        answer, finished = self.process.ask(request.encode() + b"\n", budget.left)
        budget.spent += finished.seconds
        return _checked(None if answer is None else json.loads(answer), finished)


def _checked(reply: dict[str, Any] | None, finished: Finished) -> dict[str, Any]:
    """Return the reply, or raise the failure that it, or the lack of one, stands for."""
    if reply is None:
        if finished.ok:
            raise ToolError("crash", f"{NAME} exited with 0 and no results", finished.output)
        raise explain(finished, NAME)
    if "error" not in reply:
        return reply
    if reply["is_os_error"]:
        raise InfrastructureError(f"{NAME} could not use a file: {reply['error']}")
    if not _STATUS.search(reply["error"]):
        raise NoWorkerError(f"it cannot make the call: {reply['error'][:400]}")
    said = re.sub(r"^Error [\w ]+: ", "", reply["error"])
    raise explain(replace(finished, code=1, stderr=f"{said}\n{finished.stderr}"), NAME)


def _may_have_harmed_the_device(reply: dict[str, Any]) -> bool:
    """Say whether the reply is a failure that may outlast its call.

    A call that the runtime or the program's own assertion turned down has not. Any other may.
    """
    by_runtime = "INVALID_ARGUMENT|NOT_FOUND|UNIMPLEMENTED|INCOMPATIBLE"
    turned_down = rf"[^;]*(: ({by_runtime})|<vm>:0: FAILED_PRECONDITION);"
    return "error" in reply and not re.match(turned_down, reply["error"])


def _without_weights(call: Call) -> dict[str, Any]:
    return {"modules": [str(module.path) for module in call.modules], "weights": []}


def _request(call: Call, folder: Path) -> dict[str, Any]:
    given = {
        name: _described(text, folder / f"given_{index}.bin")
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
        "values": {name: value for name, value in given.items() if isinstance(value, dict)},
        "steps": steps,
        "read": call.read,
        "folder": str(folder),
    }


def _described(argument: str, spare: Path) -> dict[str, Any] | int | float:
    """Describe an --input for the worker.

    A file is read in place. `spare` is written only for a large literal.
    """
    value, item = parse_value(argument, LocalFile), loaded(argument)
    assert item.tensor
    array, kind = item.tensor.array, item.tensor.type
    if item.primitive:
        number: int | float = array.item()
        return number
    facts = {"shape": kind.shape, "type": _CODES[kind.dtype], "bytes": kind.byte_count}
    facts["bare"] = argument.startswith("&")
    if not kind.byte_count:
        return facts | {"pattern": ""}
    if value.file:
        start = 0 if value.text else read_npy(Path(label_of(value.file)))[1] - kind.byte_count
        return facts | {"path": label_of(value.file), "offset": start}
    if not is_packed(kind.dtype) and not any(array.strides):
        return facts | {"pattern": array.flat[:1].tobytes().hex()}
    if not is_packed(kind.dtype) and kind.byte_count <= _INLINE_BYTES:
        return facts | {"pattern": array.tobytes().hex()}
    write_raw(item.tensor, spare)
    return facts | {"path": str(spare), "offset": 0}


def _saved(facts: dict[str, Any]) -> Tensor:
    code, path = facts["type"], Path(facts["path"])
    name = dtype_name(np.dtype(code)) if isinstance(code, str) else _NAMES.get(code)
    if name is None:
        raise TensorError(f"a result has the unknown element type {code:#x}")
    kind = TensorType(tuple(facts["shape"]), name)
    if kind.byte_count != path.stat().st_size:
        raise TensorError(f"a result of {kind} has {path.stat().st_size:,} bytes")
    return read_raw(path, kind)
