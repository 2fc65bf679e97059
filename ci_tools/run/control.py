"""Runs the control program as a plan runs its case: same runtime, flags, launcher and device."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from msgspec import structs

from ci_tools.run.build import untuned_job
from ci_tools.run.plan import Plan
from ci_tools.toolchain import control
from ci_tools.toolchain.backends.registry import with_target
from ci_tools.toolchain.cache.artifacts import Artifact
from ci_tools.toolchain.call import Call
from ci_tools.toolchain.control import Control, control_budget
from ci_tools.toolchain.failure import ToolError, explain
from ci_tools.toolchain.flags import is_writing
from ci_tools.toolchain.worker.client import NoWorkerError
from ci_tools.util.errors import InfrastructureError
from ci_tools.util.files import key_of
from ci_tools.util.flags import without

_ABOUT_THE_PROGRAM = ("--device", "--module", "--function", "--input", "--expected_output")


def run_control(
    plan: Plan,
    device: str,
    symptom: str | None,
    *,
    timed_with: Sequence[str] | None = None,
    after: ToolError | None = None,
) -> ToolError | None:
    """Show that `device`, a value of --device that the caller holds, works now.

    If it does not, raises InfrastructureError, and a GPU is not leased again. Returns how the
    control fails if only the case's own flags or variables break it, and else None.

    An earlier pass is reused for the same `symptom`. With `timed_with`, the flags of a benchmark,
    the control is also timed. `after` is the failure that called for it.
    """
    if misfit := plan.misfit():
        raise InfrastructureError(f"it failed, but {misfit}")
    own = _control(plan, device, timed_with)
    plain = _control(_without_own_flags(plan), device, None if timed_with is None else ())
    what = f"the device {device} cannot be used: even a trivial program fails on it"
    try:
        return plan.config.toolchain.controls.fault_of_flags(own, plain, symptom, what)
    except InfrastructureError as broken:
        if (gpu := plan.gpu_at(device)) is None:
            raise
        problem = str(broken)
        # A GPU that a fault has wedged says nothing more, so the first words are kept.
        if after and after.cause == "crash" and after.problem.rstrip(".") not in problem:
            problem += f" Before that, {after.reason.rstrip('.')}."
        plan.config.pool.mark_lost(gpu, problem)
        raise InfrastructureError(problem) from None


def check_reader(plan: Plan) -> None:
    """Raise InfrastructureError unless the tool that lists a module's functions works."""
    toolchain = plan.config.toolchain

    def attempt() -> None:
        if module := control_module(plan):
            command = [toolchain.tool("iree-dump-module"), module.path]
            finished = control_budget(plan.timeout).run(command, module.path.parent)
            if not finished.ok or "Exported Functions" not in finished.stdout:
                raise explain(finished, "iree-dump-module")

    reading = Control("read", attempt)
    toolchain.controls.fault_of_flags(
        reading, reading, None, "even a trivial module cannot be read"
    )


def control_module(plan: Plan) -> Artifact | None:
    """Return the compiled control, or None if there is none to be had, as from an older bundle."""
    if bundle := plan.config.bundle:
        bundled = bundle.built.get(plan.case.id)
        return bundle.artifact(bundled.control) if bundled and bundled.control else None
    source = control.control_source(plan.config.cache)
    # Flags that suit one program only, such as a transform of it, have passed the compiler before.
    for variant in (plan, _without_own_flags(plan)):
        job = untuned_job(variant, source, -1)
        job = replace(job, flags=tuple(flag for flag in job.flags if not is_writing(flag)))
        with suppress(ToolError):
            job = variant.compiler.control_job(job)
            return variant.compiler.compile(job, control_budget(plan.timeout)).artifact
    return None


def _without_own_flags(plan: Plan) -> Plan:
    case = structs.replace(plan.case, run_flags=(), env={})
    return replace(plan.with_flags(with_target((), plan.target)), case=case)


def _control(plan: Plan, device: str, timed_with: Sequence[str] | None) -> Control:
    flags = without(plan.case.run_flags, *_ABOUT_THE_PROGRAM)
    in_worker = bool(plan.case.calls)  # no plain tool confirms what the worker says of these

    def attempt() -> None:
        module, budget = control_module(plan), control_budget(plan.timeout)
        if module is None:
            return
        try:
            function = plan.runtime.function(module, control.NAME, budget)
        except ToolError:
            check_reader(plan)
            return  # what was built is not the control, so it can show nothing
        call = Call((module,), function, (), (control.INPUT,), flags)
        with plan.config.cache.scratch() as folder:
            results = plan.runtime.run(call, device, budget, folder)
            if in_worker:
                with suppress(NoWorkerError):  # then the case has no verdict either
                    results += plan.worker_on(device).run(call, budget, folder).results
            for result in results:
                if (values := result.array.tolist()) != control.EXPECTED:
                    raise ToolError("mismatch", f"it gives {values!s:.80}, not {control.EXPECTED}")
            if timed_with is not None:
                plan.runtime.benchmark(call, device, timed_with, budget, folder)

    built_by = (plan.modules[-1].flags, plan.config.options)
    run_by = (flags, plan.launcher, device, timed_with, in_worker)
    return Control(key_of("run", built_by, run_by), attempt)
