"""Holds a device while something runs on it, and tells a lost device from a failed case."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext

from ci_tools.model.target import Device
from ci_tools.run.control import control_module, run_control
from ci_tools.run.plan import Plan
from ci_tools.toolchain.backends.registry import backend_of
from ci_tools.toolchain.control import blame_flags, symptom_of
from ci_tools.toolchain.failure import ToolError
from ci_tools.util.errors import InfrastructureError, UndiagnosedError

_NO_DRIVER = re.compile(r"no driver '[\w-]+' registered")
_NO_DEVICE = re.compile(r"creating (driver for )?device|resolving dependencies for 'hal'")
# Wrong values and cached refusals share one symptom, so that one control serves them all.
ROUTINE_FAILURE = "routine failure"
OnDevice = Callable[[str], None]  # is told which device was taken


@contextmanager
def held_device(
    plan: Plan, on_device: OnDevice = lambda _: None, *, timed_with: Sequence[str] | None = None
) -> Iterator[str]:
    """Yield the value of --device. A GPU is this process's alone until the block ends.

    A failure in the block is held against a control. `timed_with` are the flags of a benchmark.
    """
    with plan.config.pool.lease(plan.devices) if plan.devices else nullcontext() as device:
        uri = plan.uri_of(device) if device else plan.driver
        on_device(uri)
        try:
            with _detecting_loss(plan, device):
                yield uri
        except ToolError as error:
            fault = run_control(plan, uri, symptom_of(error), timed_with=timed_with, after=error)
            if fault:
                raise blame_flags(error, fault) from None
            raise


def confirm_device(plan: Plan, uri: str) -> None:
    """Raise unless the device gets the control right, since only then do wrong values count."""
    try:
        control_module(plan)  # now, since no GPU is held while compiling
    except InfrastructureError:
        return  # the case's own module was built and ran, so the compiler's state is no excuse
    gpu = plan.gpu_at(uri)
    with plan.config.pool.lease([gpu]) if gpu else nullcontext():
        if fault := run_control(plan, uri, ROUTINE_FAILURE):
            problem = f"a trivial program fails under this case's flags too ({fault.reason})"
            raise ToolError("setup", f"its results are wrong, but {problem}, so correct them")


def says_gpu_is_lost(plan: Plan, error: ToolError) -> bool:
    return bool(re.search(backend_of(plan.target).lost_device, f"{error.reason}\n{error.log}"))


@contextmanager
def _detecting_loss(plan: Plan, device: Device | None) -> Iterator[None]:
    """Tell a device that cannot be used, which is nobody's regression, from a failed kernel."""
    try:
        yield
    except ToolError as error:
        if _NO_DRIVER.search(error.log):
            problem = f"this runtime has no driver for the device {plan.driver}"
            raise InfrastructureError(f"{problem}. Use a --toolchain built with it.") from error
        if _NO_DEVICE.search(error.log) or says_gpu_is_lost(plan, error):
            why = error.reason
        elif device and not plan.config.machine.is_still_listed(device):
            why = "it is no longer listed"
        else:
            raise
        name = f"{device.uri} ({device.sku or device.arch})" if device else plan.driver
        fix = "Check the driver with `iree-ci doctor`, or use --compile-only."
        lost = UndiagnosedError(f"the device {name} cannot be used: {why}", fix)
        if device:
            plan.config.pool.mark_lost(device, str(lost))
        raise lost from error
