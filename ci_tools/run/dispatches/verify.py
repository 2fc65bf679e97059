"""`verify: dispatches`: checks each distinct dispatch on the operands that it really got."""

import dataclasses
from collections.abc import Sequence
from concurrent.futures import Future
from contextlib import suppress
from functools import partial

from msgspec.structs import replace

from ci_tools.judge.checking import check_dispatch, check_in_child, unverified
from ci_tools.judge.compare import relative_distance
from ci_tools.judge.tolerance import distance_allowed
from ci_tools.mlir.inventory import DistinctDispatch
from ci_tools.model.dispatches import DispatchCheck
from ci_tools.model.tensors.tensor import Tensor
from ci_tools.run.build import Built
from ci_tools.run.calling import make_call
from ci_tools.run.check import check as check_results
from ci_tools.run.comparing import Comparisons
from ci_tools.run.dispatch_records import DispatchModule
from ci_tools.run.dispatches.inventory import Inventory, inventory_of, within_budget
from ci_tools.run.dispatches.watching import (
    Seen,
    obstacle_to_watching,
    up_to,
    watched,
    watching_modules,
)
from ci_tools.run.outcome import unverified_lines
from ci_tools.run.plan import Plan
from ci_tools.run.trace import StageRecorder
from ci_tools.toolchain.backends.registry import backend_of
from ci_tools.toolchain.budget import Budget
from ci_tools.toolchain.call import Call
from ci_tools.toolchain.failure import ToolError
from ci_tools.util import cancel
from ci_tools.util.errors import InfrastructureError
from ci_tools.util.files import key_of
from ci_tools.util.shipped import own_code
from ci_tools.util.workers import Workers

_LARGE = 1 << 21  # elements, from which a check repays starting a process

Checks = tuple[DispatchCheck, ...]
_Copies = tuple[Inventory, Sequence[DispatchModule]]


def check_and_verify(
    plan: Plan, built: Built, call: Call, recorder: StageRecorder
) -> tuple[Comparisons, Checks]:
    """Check the call's results, and then each distinct dispatch, in the order in which they run.

    Where the results are wrong, no failure in verifying may take the place of that verdict.
    """
    prepare = partial(_prepared, plan, built, call, recorder.budget)
    with Workers(1, "copy") as workers, cancel.scope() as scope:
        ahead: list[Future[_Copies]] = []

        def on_device(device: str) -> None:
            recorder.on_device(device)
            if plan.devices:  # the cores are idle while a GPU makes the call
                ahead.append(workers.submit(prepare, device))

        try:
            comparisons, results = check_results(plan, built, call, recorder, on_device)
        except BaseException:
            scope.cancel()
            raise
    is_wrong = not all(comparison.passed for comparison in comparisons)
    try:
        recorder.enter("run")
        copies = ahead[0].result() if ahead else prepare(None)
        return comparisons, _verified(copies, call, results, recorder, is_wrong=is_wrong)
    except ToolError as error:
        if not is_wrong:
            raise
        recorder.enter("compare")
        recorder.warnings.append(error.reason)
        return comparisons, ()


def _prepared(plan: Plan, built: Built, call: Call, budget: Budget, device: str | None) -> _Copies:
    """Get the copies ready to run. `device` is a GPU that the case holds."""
    inventory, modules = inventory_of(plan, built), built.dispatches.watching
    if not plan.is_prebuilt:
        modules = watching_modules(inventory, budget)
    has_jit = backend_of(plan.target).compiles_on_load and not plan.config.options.no_worker
    if device and has_jit and modules:
        with suppress(ToolError, InfrastructureError):  # the copy's real run will meet it too
            copy = dataclasses.replace(call, modules=(*call.modules[:-1], modules[0].artifact))
            plan.worker_on(device).compile_kernels(copy, Budget(plan.timeout))
    return inventory, modules


def _verified(
    copies: _Copies,
    call: Call,
    results: Sequence[Tensor] | None,
    recorder: StageRecorder,
    *,
    is_wrong: bool,
) -> Checks:
    """`results` are those of the case's own module, if they are at hand."""
    inventory, modules = copies
    plan = inventory.plan
    checks: dict[str, DispatchCheck] = {}
    apart = 0.0
    for module in modules:
        with watched(inventory, module, call, recorder.budget) as copy:
            recorder.enter("compare")
            # The longest first, so that no core is left with one at the end.
            seen = sorted(copy.seen, key=_effort, reverse=True)
            found = within_budget(
                plan,
                "verifying dispatches",
                partial(_checked, plan),
                seen,
                recorder.budget,
            )
            checks |= {
                launch.dispatch.record.key: check for launch, check in zip(seen, found, strict=True)
            }
            if seen:
                real = up_to(call, seen[0].dispatch.function)
                if results is None:
                    with plan.config.cache.scratch() as folder:
                        results = make_call(plan, call, recorder.budget, folder)
                count = sum(step.function.results for step in real.sequence)
                pairs = zip(results[:count][::-1], copy.own_results[::-1], strict=False)
                for own, copied in pairs:
                    apart = max(apart, relative_distance(own.array, copied.array))
    recorder.enter("compare")
    records = [dispatch.record for dispatch in inventory.dispatches]
    noise = distance_allowed(" ".join(f"{record.fused} {record.types}" for record in records))
    is_clear = apart > (0 if is_wrong else noise)
    for dispatch in filter(inventory.is_substituted, inventory.dispatches):
        checks[dispatch.record.key] = _of_substitute(dispatch, apart if is_clear else 0)
    for dispatch in inventory.dispatches:
        if obstacle := obstacle_to_watching(plan, dispatch):
            checks.setdefault(dispatch.record.key, unverified(dispatch, obstacle))
    # One that has no check lies on a branch that these inputs do not take.
    keys = (dispatch.record.key for dispatch in inventory.dispatches)
    ordered = tuple(checks[key] for key in keys if key in checks)
    if apart and all(check.verdict != "wrong" for check in ordered):
        # Right dispatches in the copy vouch for the case's module only if the two agree.
        told = f"the module's results are {apart:.2%} away from those of the copy that was verified"
        if apart > noise and not is_wrong:
            cause = "Look for a race, or for memory that is read before it is written"
            raise ToolError("mismatch", f"{told}, in which no dispatch is wrong. {cause}")
        recorder.warnings.append(told)
    recorder.gaps += unverified_lines(ordered)
    return ordered


def _effort(seen: Seen) -> int:
    """Estimate a check's time. Attention is not only matmuls, and is evaluated several times."""
    record = seen.dispatch.record
    return (record.bytes or 0) + (record.flops or 0) // (200 if record.op == "attention" else 2000)


def _checked(plan: Plan, seen: Seen, budget: Budget) -> DispatchCheck:
    """Check one launch. The same operands and results get the same verdict, so it is kept."""
    cache, record = plan.config.cache, seen.dispatch.record
    contents = [tensor.digest() for tensor in (*seen.operands, *seen.results)]
    note = key_of("checked", own_code(), record.identity, record.location, contents)
    if (check := cache.recall(note, DispatchCheck)) is None:
        if sum(tensor.array.size for tensor in (*seen.operands, *seen.results)) < _LARGE:
            check = check_dispatch(seen.dispatch, seen.operands, seen.results, blames_program=True)
        else:
            with cache.scratch() as folder:
                check = check_in_child(seen.dispatch, seen.operands, seen.results, budget, folder)
        cache.note(note, check)
    return replace(check, name=record.name, calls=record.calls, location=record.location)


def _of_substitute(dispatch: DistinctDispatch, apart: float) -> DispatchCheck:
    """Judge substituted code by the results alone, since the copy has the original code."""
    check = unverified(dispatch, "a flag substitutes its code, which cannot be watched")
    told = f"with the substituted code, the results are {apart:.2%} away from those without it"
    return replace(check, verdict="wrong", reason=told) if apart else check
