"""What a backend module provides, and what it is given to look for devices with."""

import os
import shutil
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, Protocol

from ci_tools.model.results import Cause, Kernel
from ci_tools.model.target import Device, Target
from ci_tools.util.environment import tool_environment
from ci_tools.util.process import run_process

PROBE_SECONDS = 15.0


@dataclass(frozen=True)
class Probe:
    """A backend's view of the machine. Tests give it another root and environment."""

    root: Path
    environ: Mapping[str, str]
    runtime_tool: Callable[[], Path | None]  # iree-run-module, for devices that only it lists
    problems: list[str] = field(default_factory=list)  # tools that hung

    def output_of(self, tool: str, *arguments: str, also_in: str = "") -> str:
        """Return what a tool prints, or nothing where it is not installed."""
        folders = filter(None, (self.environ.get("PATH", os.defpath), also_in))
        if (path := shutil.which(tool, path=os.pathsep.join(folders))) is None:
            return ""
        seen = tool_environment(self.environ)
        finished = run_process([path, *arguments], timeout=PROBE_SECONDS, env=seen)
        if finished.timed_out:
            problem = f"{tool} gave no answer within {PROBE_SECONDS:g} s, so a GPU may be wedged"
            self.problems.append(f"{problem}. Check the driver.")
        return finished.stdout


class DeviceFault(NamedTuple):
    """A failure that a GPU's driver reported."""

    cause: Cause
    what: str  # the rest of a sentence that starts with the tool's name
    hangs_tools: bool = False  # whether IREE's own tools may wait for ever after it


class Backend(Protocol):
    """One kind of device. Subclass it for the defaults, and list it in `registry.BACKENDS`."""

    name: str  # as `Target.backend` has it
    platform: str  # another name for it in suites, and its runner label
    # For each value of --iree-hal-target-device or -backends, the runtime driver that it needs.
    drivers: Mapping[str, str]
    targets: Mapping[str, Target]  # what --sku takes
    arch_flags: tuple[str, ...] = ()  # where one is needed to compile; the current spelling first
    family_flag: str = ""  # in their place, one that is optional and names no SKU
    is_automatic: bool = True  # whether `--sku auto` may choose it
    is_tunable: bool = True  # whether `tune` and `profile` can configure its code generator
    reads_tuning_spec_path: bool = False  # whether that flag's file is always applied
    compiles_on_load: bool = False  # whether its driver finishes compiling kernels, and caches that
    kernel_flags: tuple[str, ...] = ()  # make the compiler write what `kernels_in` reads
    lost_device: str = "(?!)"  # a pattern for the driver's ways of saying that the GPU is gone

    def detect(self, probe: Probe) -> list[Device]:
        """Return the devices that this process may use."""

    def target_flags(self, flags: Sequence[str]) -> list[str]:
        """Return the flags that choose this backend, for `flags` that choose none."""
        return [f"--iree-hal-target-device={self.name}"]

    def compiler_target(self, target: Target) -> str | None:
        """Return the compiler's name for the target, or None to leave it its default."""
        return target.compiled_as

    def misfit(self, compiled_for: str | None, device: Device) -> str | None:
        """Say why code for that compiler target would go wrong on a device that loads it."""
        return None

    def can_target(self, device: Device) -> bool:
        return True

    def code_runs_on(self, arch: str, target: Target) -> bool:
        """Say whether code for `arch`, the value of one of `arch_flags`, fits the target."""
        return True

    def fault_in(self, log: str) -> DeviceFault | None:
        """Return what the driver says went wrong, if that is more than a refusal."""
        return None

    def kernels_in(self, folder: Path) -> list[Kernel]:
        """Read each dispatch's registers and memory from the folder that the compiler ran in."""
        return []
