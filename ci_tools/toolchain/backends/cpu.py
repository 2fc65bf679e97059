"""The host's processor. It is a backend that needs no detection and no lease."""

import os
import platform
import re
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from ci_tools.model.results import Host
from ci_tools.model.target import CPU, Device
from ci_tools.toolchain.backends.protocol import Backend, Probe
from ci_tools.util.flags import flag_value, name_of

DEVICE_FLAGS = (
    "--iree-hal-target-device=local",
    "--iree-hal-local-target-device-backends=llvm-cpu",
)


class Cpu(Backend):
    name = platform = "cpu"
    drivers = dict.fromkeys(("local", "llvm-cpu", "vmvx"), "local-task")
    targets = {"cpu": CPU}

    def detect(self, probe: Probe) -> list[Device]:
        return []

    def target_flags(self, flags: Sequence[str]) -> list[str]:
        added = [flag for flag in DEVICE_FLAGS if not flag_value(flags, name_of(flag))]
        chosen = flag_value(
            flags, "--iree-llvmcpu-target-cpu", "--iree-llvmcpu-target-cpu-features"
        )
        return added if chosen else [*added, "--iree-llvmcpu-target-cpu=host"]


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@cache
def cpu_identity() -> dict[str, str]:
    """Return all that `target-cpu=host` can depend on."""
    try:
        with Path("/proc/cpuinfo").open() as stream:
            first = stream.read(16384).partition("\n\n")[0]
    except OSError:
        first = ""
    names = "model name|cpu family|model|flags|Features|CPU implementer|CPU part"
    facts = dict(re.findall(rf"^({names})\s*: (.*)$", first, re.MULTILINE))
    return facts | {"machine": platform.machine()} if facts else {"host": platform.node()}


def cpu_features() -> set[str]:
    identity = cpu_identity()
    return set((identity.get("flags") or identity.get("Features", "")).split())


def describe_host() -> Host:
    cpu = cpu_identity().get("model name", platform.machine())
    system = f"{platform.system()} {platform.release()} {platform.machine()}"
    return Host(platform.node(), cpu, usable_cores(), system)
