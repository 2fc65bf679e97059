"""A plan's device worker, and what is tried when a call fails in it."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

from ci_tools.run.plan import Plan
from ci_tools.toolchain.budget import Budget
from ci_tools.toolchain.call import Outputs
from ci_tools.toolchain.failure import ToolError
from ci_tools.toolchain.worker.client import DeviceWorker

_CONFIRM_SECONDS = 30.0


def worker_on(plan: Plan, device: str) -> DeviceWorker:
    is_shared = any(not gpu.simulated for gpu in plan.devices)
    config = plan.config
    return DeviceWorker(
        config.workers, config.toolchain, plan.launcher, device, is_shared=is_shared
    )


def retry_in_new_worker(run: Callable[..., Outputs], budget: Budget, first: ToolError) -> Outputs:
    """Tries a failed call again, since an earlier case may have harmed the worker.

    The fault may also be this case's own, and rare, so a pass counts as flaky.
    """
    told = f"it failed once, and ran in a new worker: {first.reason}"
    return replace(run(budget, fresh=True), flaky=told)


def retry_in_plain_tool(
    plan: Plan, run: Callable[[Budget], Outputs], budget: Budget, first: ToolError, seconds: float
) -> Outputs:
    """The plain tool on a call that failed in the worker after `seconds`.

    It can hang on a GPU's fault that the worker reports, as on a bad address under CUDA. So there
    it gets ample time to reach the same point, and not the case's whole limit.
    """
    left, on_gpu = budget.left, plan.devices and not plan.launcher.simulator
    short = Budget(min(left, _CONFIRM_SECONDS + 10 * seconds) if on_gpu else left)
    try:
        told = f"iree-run-module ran it, but the device worker did not: {first.reason}"
        return replace(run(short), warnings=(told,))
    except ToolError as error:
        if error.cause != "timeout" or short.seconds == left:
            raise
        reason = f"{first.reason}. iree-run-module hangs on it instead"
        raise ToolError(first.cause, reason, first.log, first.location) from None
    finally:
        budget.spent += short.spent


def settle_disagreement(
    plan: Plan, run: Callable[..., Outputs], first: ToolError, plain: Outputs
) -> Outputs:
    """Decides about a call that failed in the worker, and succeeded in the plain tool."""
    if first.cause == "timeout":
        return plain
    with suppress(ToolError):
        return retry_in_new_worker(run, Budget(plan.timeout), first)
    try:
        run(Budget(plan.timeout), fresh=True, poison=0)
    except ToolError:
        return plain
    why = "It runs where device memory holds zeros, so it reads memory that it never wrote"
    raise ToolError(first.cause, f"{first.reason}. {why}", first.log, first.location)
