"""The host's processor. It needs no detection and no lease."""

from collections.abc import Sequence

from ci_tools.model.target import CPU, Device
from ci_tools.toolchain.backends.protocol import Backend, Probe
from ci_tools.util.flags import flag_value, name_of

DEVICE_FLAGS = (
    "--iree-hal-target-device=local",
    "--iree-hal-local-target-device-backends=llvm-cpu",
)


class Cpu(Backend):
    """The backend for the host's processor."""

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
