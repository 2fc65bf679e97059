"""Chooses the trusted side, and checks that it deserves the name."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from ci_tools.debug.triage.builder import Builder
from ci_tools.debug.triage.stepwise import Stepwise
from ci_tools.debug.triage.symptom import Kind
from ci_tools.util.flags import name_of, without

_GENERIC = "--iree-llvmcpu-target-cpu=generic"
_INTERPRETED = "--iree-hal-local-target-device-backends=vmvx"
_SMALL_BYTES = 1 << 20  # of source and weights
# For each driver, the run flags that make another one, or another mode of it, run the same module.
_OTHER_DRIVERS = {
    "local-task": {"local-sync": "--device=local-sync"},
    "local-sync": {"local-task": "--device=local-task"},
    "cuda": {"cuda with graphs": "--cuda_use_streams=false"},
    "hip": {"hip with graphs": "--hip_use_streams=false"},
}


@dataclass(frozen=True)
class Trust:
    """What the user said about the trusted side."""

    toolchain: str | None = None
    flags: tuple[str, ...] = ()

    @property
    def is_given(self) -> bool:
        return bool(self.toolchain or self.flags)


def candidates(failing: Builder, trust: Trust, kind: Kind) -> Iterator[tuple[str, Builder]]:
    """Sides to try in turn, each with its description. The nearest to the failing one is first."""
    own = failing.plan.config.options.toolchain
    if trust.is_given:
        chosen = None if trust.toolchain == "installed" else trust.toolchain or own
        yield "the side that was asked for", other_side(failing, chosen, trust.flags)
        return
    if kind == "run":
        yield from (
            (f"the same module on {it}", side) for it, side in other_drivers(failing).items()
        )
    ladder: list[tuple[str, str | None, tuple[str, ...]]] = []
    ladder.append(("plain CPU flags on the same toolchain", own, ()))
    if own:
        ladder.append(("plain CPU flags on the installed release", None, ()))
    ladder.append(("a generic CPU on the installed release", None, (_GENERIC,)))
    if is_small(failing):
        ladder.append(("the VMVX interpreter on the installed release", None, (_INTERPRETED,)))
    for why, toolchain, flags in ladder:
        side = other_side(failing, toolchain, flags)
        if _identity(side) != _identity(failing):
            yield why, side
    if kind != "compile":
        yield "one operation at a time on the CPU", Stepwise.of(other_side(failing, own, ()))


def other_drivers(failing: Builder) -> dict[str, Builder]:
    if failing.plan.is_simulated:  # a driver's other mode would test the simulator's queues
        return {}
    own = failing.plan.case.run_flags
    return {
        name: failing.with_run_flags([*without(own, name_of(flag)), flag])
        for name, flag in _OTHER_DRIVERS.get(failing.plan.driver.partition(":")[0], {}).items()
        if flag not in own
    }


def is_small(side: Builder) -> bool:
    files = (side.job.source, *(file for _, file in side.weights))
    return sum(file.path.stat().st_size for file in files) < _SMALL_BYTES


def other_side(failing: Builder, toolchain: str | None, flags: tuple[str, ...]) -> Builder:
    """The case's source and weights, untuned. On the CPU, unless the flags name a device."""
    plan = failing.plan.with_toolchain(toolchain).as_reference(flags)
    return replace(failing, plan=plan, spec=None)


def _identity(side: Builder) -> object:
    tools = side.toolchain
    settings = (side.job.flags, side.spec, side.plan.case.run_flags)
    return tools.compiler_digest, tools.runtime_digest, settings
