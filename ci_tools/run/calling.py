"""Makes a call on a device that is held for as long as it runs."""

import re
import shlex
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Literal

from ci_tools.model.case import Value
from ci_tools.model.target import Device
from ci_tools.model.tensors.tensor import Tensor
from ci_tools.model.tensors.values import Loaded, load_values
from ci_tools.run.build import module_name, plain_command
from ci_tools.run.config import Resolve
from ci_tools.run.control import blame_on_evidence, control_module, run_control
from ci_tools.run.plan import Plan
from ci_tools.run.worker import (
    retry_in_new_worker,
    retry_in_plain_tool,
    settle_disagreement,
    worker_on,
)
from ci_tools.toolchain.backends.registry import backend_of
from ci_tools.toolchain.budget import Budget
from ci_tools.toolchain.call import Call, Outputs
from ci_tools.toolchain.failure import ToolError
from ci_tools.toolchain.launcher import SimulatorError
from ci_tools.toolchain.worker.client import POISON, NoWorkerError
from ci_tools.toolchain.worker.pool import find_bindings
from ci_tools.toolchain.worker.script import Check, script_for
from ci_tools.util.errors import InfrastructureError
from ci_tools.util.files import key_of

_NO_DRIVER = re.compile(r"no driver '[\w-]+' registered")
_NO_DEVICE = re.compile(r"creating (driver for )?device|resolving dependencies for 'hal'")

# Wrong values and cached refusals share one symptom, so that one control serves them all.
_ROUTINE_FAILURE = "routine failure"

Way = Literal["usual", "plain", "on zeroed memory", "in a new worker"]
OnDevice = Callable[[str], None]  # is told which device was taken


def load(values: Sequence[Value], resolve: Resolve) -> list[Loaded]:
    return load_values(values, lambda file: resolve(file).path)


def make_call(plan: Plan, call: Call, budget: Budget, folder: Path) -> list[Tensor]:
    """The results, backed by files in `folder`."""
    return call_outputs(plan, call, budget, folder).results


def call_outputs(
    plan: Plan,
    call: Call,
    budget: Budget,
    folder: Path,
    *,
    way: Way = "usual",
    watch: bool = False,
    as_npy: bool = True,
    known_as: str | None = None,
    on_device: OnDevice = lambda _: None,
) -> Outputs:
    """Through the device worker where that can be. A failure there is the plain tool's to confirm.

    `known_as` identifies a call that is expected to fail. The plain tool's refusal of it is kept
    for as long as the worker refuses it in the same words.
    """
    no_worker, note = plan.config.options.no_worker, None

    def in_worker(device: str) -> Callable[..., Outputs]:
        worker, poison = worker_on(plan, device), 0 if way == "on zeroed memory" else POISON
        fresh = no_worker or way == "in a new worker"
        return partial(worker.run, call, folder=folder, watch=watch, poison=poison, fresh=fresh)

    def plain(device: str, budget: Budget) -> Outputs:
        return Outputs(plan.runtime.run(call, device, budget, folder, as_npy=as_npy))

    if not call.is_plain:
        with _needing_the_worker(), held_device(plan, on_device) as device:
            return _in_worker_alone(plan, in_worker(device), budget)
    try:
        with held_device(plan, on_device) as device:
            if no_worker or way == "plain" or not find_bindings(plan.config.toolchain):
                return plain(device, budget)
            spent = budget.spent
            try:
                return in_worker(device)(budget)
            except (NoWorkerError, SimulatorError) as error:
                if isinstance(error, SimulatorError) and error.timed_out:
                    raise
                # A simulator may lack only what the worker needs.
                why = error.problem if isinstance(error, SimulatorError) else error
                told = f"unwritten output was not looked for, which takes the device worker: {why}"
                return replace(plain(device, budget), warnings=(told,))
            except ToolError as error:
                if _says_gpu_is_lost(plan, error):
                    raise
                first, seconds, budget.spent = error, budget.spent - spent, spent
            if (fault := backend_of(plan.target).fault_in(first.log)) and fault.hangs_tools:
                return retry_in_new_worker(in_worker(device), budget, first)
            note = known_as and key_of("refused", known_as, first.reason)
            if not (kept := _kept_refusal(plan, device, note)):
                second = retry_in_plain_tool(plan, partial(plain, device), budget, first, seconds)
                return settle_disagreement(plan, in_worker(device), first, second)
    except ToolError as error:
        if note and error.cause == "refused":  # which it stays only if the control has passed
            plan.config.cache.note(note, (error.reason, error.log))
        raise
    raise kept  # outside `held_device`, since it has had its control


def _kept_refusal(plan: Plan, device: str, note: str | None) -> ToolError | None:
    """The plain tool's refusal from an earlier run. It counts only if the control passes now."""
    kept = plan.config.cache.recall(note, tuple[str, str]) if note else None
    if not kept or run_control(plan, device, _ROUTINE_FAILURE):
        return None
    return ToolError("refused", *kept)


def _in_worker_alone(plan: Plan, run: Callable[..., Outputs], budget: Budget) -> Outputs:
    """The plain tool cannot make this call, so only a new worker can confirm a failure."""
    spent = budget.spent
    try:
        return run(budget)
    except ToolError as error:
        if error.cause == "timeout" or _says_gpu_is_lost(plan, error):
            raise
        budget.spent = spent
        return retry_in_new_worker(run, budget, error)


@contextmanager
def _needing_the_worker() -> Iterator[None]:
    try:
        yield
    except NoWorkerError as error:
        problem = f"only the device worker can run this case, and {error}"
        raise InfrastructureError(f"{problem}. See docs/running.md for what it needs.") from error


def call_command(plan: Plan, tool: str, call: Call, extra: Sequence[str]) -> str:
    command = plain_command(plan, tool, [*call.arguments(plan.driver, _names(call)), *extra])
    return plan.launcher.shell_line(command)


def call_script(plan: Plan, call: Call, checks: Mapping[int | str, Check]) -> str:
    """The command for a call that IREE's tools cannot make."""
    bindings = plan.config.options.toolchain and find_bindings(plan.config.toolchain)
    python = f"env PYTHONPATH={shlex.quote(str(bindings.parents[2]))} " if bindings else ""
    script = script_for(call, plan.driver, _names(call), checks)
    return plan.launcher.shell_line(f"{python}python3 - <<'END'\n{script}\nEND")


def _names(call: Call) -> list[str]:
    return [module_name(index) for index in range(len(call.modules))]


@contextmanager
def held_device(
    plan: Plan, on_device: OnDevice = lambda _: None, *, timed_with: Sequence[str] | None = None
) -> Iterator[str]:
    """Yields the value of --device. A GPU is this process's alone until the block ends.

    A failure in the block is held against a control. `timed_with` are the flags of a benchmark.
    """
    with plan.config.pool.lease(plan.devices) if plan.devices else nullcontext() as device:
        uri = plan.uri_of(device) if device else plan.driver
        on_device(uri)
        with blame_on_evidence(plan, uri, timed_with), _detecting_loss(plan, device):
            yield uri


def confirm_device(plan: Plan, uri: str) -> None:
    """Wrong values count against a case only if their device gets the control right."""
    try:
        control_module(plan)  # now, since no GPU is held while compiling
    except InfrastructureError:
        return  # the case's own module was built and ran, so the compiler's state is no excuse
    gpu = plan.gpu_at(uri)
    with plan.config.pool.lease([gpu]) if gpu else nullcontext():
        if fault := run_control(plan, uri, _ROUTINE_FAILURE):
            problem = f"a trivial program fails under this case's flags too ({fault.reason})"
            raise ToolError("setup", f"its results are wrong, but {problem}, so correct them")


def _says_gpu_is_lost(plan: Plan, error: ToolError) -> bool:
    return bool(re.search(backend_of(plan.target).lost_device, f"{error.reason}\n{error.log}"))


@contextmanager
def _detecting_loss(plan: Plan, device: Device | None) -> Iterator[None]:
    """Tells a device that cannot be used, which is nobody's regression, from a failed kernel."""
    try:
        yield
    except ToolError as error:
        if _NO_DRIVER.search(error.log):
            problem = f"this runtime has no driver for the device {plan.driver}"
            raise InfrastructureError(f"{problem}. Use a --toolchain built with it.") from error
        if _NO_DEVICE.search(error.log) or _says_gpu_is_lost(plan, error):
            why = error.reason
        elif device and not plan.config.machine.is_still_listed(device):
            why = "it is no longer listed"
        else:
            raise
        name = f"{device.uri} ({device.sku or device.arch})" if device else plan.driver
        fix = "Check the driver with `iree-ci doctor`, or use --compile-only."
        problem = f"the device {name} cannot be used: {why}. {fix}"
        if device:
            plan.config.pool.mark_lost(device, problem)
        raise InfrastructureError(problem) from error
