"""Prepares a case's call, makes it on a device, and has a failure of the worker confirmed."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Literal

from ci_tools.model.tensors.dtypes import NAMES, TensorError
from ci_tools.model.tensors.tensor import Tensor
from ci_tools.model.tensors.values import Loaded, parse_number
from ci_tools.run.build import Built
from ci_tools.run.commands import as_argument
from ci_tools.run.config import Resolve, load
from ci_tools.run.control import check_reader, run_control
from ci_tools.run.leases import ROUTINE_FAILURE, OnDevice, held_device, says_gpu_is_lost
from ci_tools.run.plan import Plan, with_given_weights
from ci_tools.toolchain.backends.registry import backend_of
from ci_tools.toolchain.budget import Budget
from ci_tools.toolchain.call import Call, Function, Invocation, Outputs, Use
from ci_tools.toolchain.failure import ToolError
from ci_tools.toolchain.launcher import SimulatorError
from ci_tools.toolchain.worker.client import POISON, NoWorkerError
from ci_tools.toolchain.worker.pool import find_bindings
from ci_tools.util.errors import InfrastructureError
from ci_tools.util.files import key_of
from ci_tools.util.flags import without
from ci_tools.util.text import counted

Way = Literal["usual", "plain", "on zeroed memory", "in a new worker"]
_CONFIRM_SECONDS = 30.0


def prepare_call(plan: Plan, built: Built, resolve: Resolve, budget: Budget) -> Call:
    """Turn the case's function and inputs, or its sequence of calls, into a `Call`."""
    case, cache = plan.case, plan.config.cache
    weights = with_given_weights(plan, built.weights, resolve)
    steps = []
    for entry in case.sequence:
        try:
            function = plan.runtime.function(built.modules[-1], entry.function, budget)
        except ToolError:
            check_reader(plan)
            raise
        inputs = load(entry.inputs, resolve)
        _check_inputs(inputs, function)
        if len(entry.results) > function.results:
            counts = (
                f"{counted(function.results, 'result')}, and `results` names {len(entry.results)}"
            )
            raise ToolError("setup", f"{function.name} has {counts}. Give a name for each")
        arguments = tuple(
            Use(item.use) if item.use else as_argument(item, cache) for item in inputs
        )
        steps.append(Invocation(function, arguments, entry.results, entry.repeat))
    texts = tuple(item for item in steps[-1].inputs if isinstance(item, str))
    flags = without(case.run_flags, "--device")
    call = Call(built.modules, steps[-1].function, weights, texts, flags)
    if not case.calls:
        return call
    values = {
        name: as_argument(load([value], resolve)[0], cache) for name, value in case.values.items()
    }
    return replace(call, steps=tuple(steps), values=values, read=tuple(case.expect_values))


def make_call(plan: Plan, call: Call, budget: Budget, folder: Path) -> list[Tensor]:
    """Make the call, and return its results, which are backed by files in `folder`."""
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
    known_as: Callable[[], str] | None = None,
    on_device: OnDevice = lambda _: None,
) -> Outputs:
    """Make the call, in the device worker if possible. The plain tool confirms a failure there.

    `known_as` identifies the call. The plain tool's refusal of it is then kept for as long as the
    worker refuses it in the same words.
    """
    no_worker, note = plan.config.options.no_worker, None

    def in_worker(device: str) -> Callable[..., Outputs]:
        worker, poison = plan.worker_on(device), 0 if way == "on zeroed memory" else POISON
        fresh = no_worker or way == "in a new worker"
        return partial(worker.run, call, folder=folder, watch=watch, poison=poison, fresh=fresh)

    def plain(device: str, budget: Budget) -> Outputs:
        return Outputs(plan.runtime.run(call, device, budget, folder, as_npy=as_npy))

    if not call.is_plain:
        try:
            with held_device(plan, on_device) as device:
                return _in_worker_alone(plan, in_worker(device), budget)
        except NoWorkerError as error:
            problem = f"only the device worker can run this case, and {error}"
            fix = "See docs/running.md for what it needs."
            raise InfrastructureError(f"{problem}. {fix}") from error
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
                if says_gpu_is_lost(plan, error):
                    raise
                first, seconds, budget.spent = error, budget.spent - spent, spent
            if (fault := backend_of(plan.target).fault_in(first.log)) and fault.hangs_tools:
                return _retry_in_new_worker(in_worker(device), budget, first)
            note = key_of("refused", known_as(), first.reason) if known_as else None
            if not (kept := _kept_refusal(plan, device, note)):
                second = _retry_in_plain_tool(plan, partial(plain, device), budget, first, seconds)
                return _settle_disagreement(plan, in_worker(device), first, second)
    except ToolError as error:
        if note and error.cause == "refused":  # which it stays only if the control has passed
            plan.config.cache.note(note, (error.reason, error.log))
        raise
    raise kept  # outside `held_device`, since it has had its control


def _retry_in_new_worker(run: Callable[..., Outputs], budget: Budget, first: ToolError) -> Outputs:
    """Try a failed call again, since an earlier case may have harmed the worker.

    The fault may also be this case's own, and rare, so a pass counts as flaky.
    """
    told = f"it failed once, and ran in a new worker: {first.reason}"
    return replace(run(budget, fresh=True), flaky=told)


def _retry_in_plain_tool(
    plan: Plan, run: Callable[[Budget], Outputs], budget: Budget, first: ToolError, seconds: float
) -> Outputs:
    """Give the plain tool a call that failed in the worker after `seconds`.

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
        raise ToolError(first.cause, reason, first.log, first.location, first.problem) from None
    finally:
        budget.spent += short.spent


def _settle_disagreement(
    plan: Plan, run: Callable[..., Outputs], first: ToolError, plain: Outputs
) -> Outputs:
    """Decide about a call that failed in the worker, and succeeded in the plain tool."""
    if first.cause == "timeout":
        return plain
    with suppress(ToolError):
        return _retry_in_new_worker(run, Budget(plan.timeout), first)
    try:
        run(Budget(plan.timeout), fresh=True, poison=0)
    except ToolError:
        return plain
    why = "It runs where device memory holds zeros, so it reads memory that it never wrote"
    raise ToolError(first.cause, f"{first.reason}. {why}", first.log, first.location, first.problem)


def _kept_refusal(plan: Plan, device: str, note: str | None) -> ToolError | None:
    """Return the plain tool's refusal from an earlier run, if the control passes now."""
    kept = plan.config.cache.recall(note, tuple[str, str]) if note else None
    if not kept or run_control(plan, device, ROUTINE_FAILURE):
        return None
    return ToolError("refused", *kept)


def _in_worker_alone(plan: Plan, run: Callable[..., Outputs], budget: Budget) -> Outputs:
    """Make a call that the plain tool cannot make. Only a new worker can confirm its failure."""
    spent = budget.spent
    try:
        return run(budget)
    except ToolError as error:
        if error.cause == "timeout" or says_gpu_is_lost(plan, error):
            raise
        budget.spent = spent
        return _retry_in_new_worker(run, budget, error)


def _check_inputs(inputs: Sequence[Loaded], function: Function) -> None:
    if len(inputs) != function.arguments:
        counts = f"{function.arguments} inputs, and the case gives {len(inputs)}"
        raise ToolError("setup", f"{function.name} takes {counts}. Correct its `inputs`")
    for index, (item, kind) in enumerate(zip(inputs, function.argument_types, strict=True)):
        if item.tensor is None and not item.use:
            raise ToolError("setup", f"input {index} cannot be {item.argument}. Give it a value")
        if item.primitive and item.argument and kind in NAMES:
            try:  # the runtime would cut 5.7 to 5, and wrap what is too large
                parse_number(item.argument, kind)
            except TensorError as error:
                raise ToolError("setup", f"input {index}: {error}") from error
