"""`verify: dispatches`: checks each distinct dispatch on the operands that it really got."""

import hashlib
from functools import partial

import numpy as np
from msgspec.structs import replace

from ci_tools.judge.checking import check_dispatch, check_in_child, unverified
from ci_tools.judge.compare import relative_distance
from ci_tools.judge.tolerance import distance_allowed
from ci_tools.mlir.inventory import DistinctDispatch
from ci_tools.model.dispatches import DispatchCheck
from ci_tools.model.tensors.tensor import Tensor
from ci_tools.run.build import Built
from ci_tools.run.calling import make_call
from ci_tools.run.dispatches.inventory import inventory_of, within_budget
from ci_tools.run.dispatches.watching import (
    Seen,
    obstacle_to_watching,
    up_to,
    watched,
    with_watching,
)
from ci_tools.run.outcome import unverified_lines
from ci_tools.run.plan import Plan
from ci_tools.run.trace import StageRecorder
from ci_tools.toolchain.budget import Budget
from ci_tools.toolchain.call import Call
from ci_tools.toolchain.failure import ToolError
from ci_tools.util.files import key_of
from ci_tools.util.shipped import own_code

_LARGE = 1 << 21  # elements, from which a check repays starting a process

Checks = tuple[DispatchCheck, ...]


def verify_dispatches(
    plan: Plan, built: Built, call: Call, recorder: StageRecorder, *, is_wrong: bool = False
) -> Checks:
    """Check each distinct dispatch, in the order in which they run.

    Where its results are known to be wrong, no failure here may take the place of that verdict.
    """
    try:
        return _verified(plan, built, call, recorder, is_wrong=is_wrong)
    except ToolError as error:
        if not is_wrong:
            raise
        recorder.enter("compare")
        recorder.warnings.append(error.reason)
        return ()


def _verified(
    plan: Plan, built: Built, call: Call, recorder: StageRecorder, *, is_wrong: bool
) -> Checks:
    recorder.enter("run")
    if not plan.is_prebuilt:
        built = with_watching(plan, built, recorder.budget)
    inventory = inventory_of(plan, built)
    checks: dict[str, DispatchCheck] = {}
    apart = 0.0
    for module in built.dispatches.watching:
        with watched(inventory, module, call, recorder.budget) as copy:
            recorder.enter("compare")
            # The longest first, so that no core is left with one at the end.
            seen = sorted(copy.seen, key=lambda launch: -(launch.dispatch.record.bytes or 0))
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
                with plan.config.cache.scratch() as folder:
                    real = up_to(call, seen[0].dispatch.function)
                    results = make_call(plan, real, recorder.budget, folder)
                    pairs = zip(results[::-1], copy.own_results[::-1], strict=False)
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


def _checked(plan: Plan, seen: Seen, budget: Budget) -> DispatchCheck:
    """Check one launch. The same operands and results get the same verdict, so it is kept."""
    cache, record = plan.config.cache, seen.dispatch.record
    contents = [_digest(tensor) for tensor in (*seen.operands, *seen.results)]
    note = key_of("checked", own_code(), record.identity, record.location, contents)
    if (check := cache.recall(note, DispatchCheck)) is None:
        if sum(tensor.array.size for tensor in (*seen.operands, *seen.results)) < _LARGE:
            check = check_dispatch(seen.dispatch, seen.operands, seen.results, blames_program=True)
        else:
            with cache.scratch() as folder:
                check = check_in_child(seen.dispatch, seen.operands, seen.results, budget, folder)
        cache.note(note, check)
    return replace(check, name=record.name, calls=record.calls, location=record.location)


def _digest(tensor: Tensor) -> tuple[str, str]:
    content = np.ascontiguousarray(tensor.array).reshape(-1).view("uint8")
    return str(tensor.type), hashlib.sha256(content.data).hexdigest()


def _of_substitute(dispatch: DistinctDispatch, apart: float) -> DispatchCheck:
    """Judge substituted code by the results alone, since the copy has the original code."""
    check = unverified(dispatch, "a flag substitutes its code, which cannot be watched")
    told = f"with the substituted code, the results are {apart:.2%} away from those without it"
    return replace(check, verdict="wrong", reason=told) if apart else check
