"""AMD GPUs through ROCm: the `hip` and `amdgpu` drivers."""

import dataclasses
import re
from pathlib import Path

from msgspec.structs import replace

from ci_tools.model.results import Kernel
from ci_tools.model.target import Device, Target
from ci_tools.toolchain.backends.protocol import Backend, DeviceFault, Probe
from ci_tools.toolchain.backends.rocm import output, probes
from ci_tools.toolchain.backends.rocm.output import read_kernels
from ci_tools.toolchain.backends.rocm.skus import AMD_ARCHS, AMD_SKUS
from ci_tools.util.environment import rocm_path

_TOOLS = (
    ("amd-smi", ("static", "--asic", "--bus", "--json"), probes.parse_amd_smi),
    ("rocminfo", (), probes.parse_rocminfo),
    ("rocm-smi", ("--showid", "--showproductname", "--showbus", "--json"), probes.parse_rocm_smi),
)
# The `amdgpu` driver stands on ROCr alone, so these do not change its numbers.
_HIP_FILTERS = {"HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES"}
_TARGETS = {sku.name: Target(sku.name, "hip", sku.arch) for sku in AMD_SKUS}
_TARGETS |= {arch: Target(arch, "hip", arch) for arch in AMD_ARCHS}
_SHORT_NAMES = {
    name[:-1]: target for name, target in _TARGETS.items() if re.fullmatch(r"mi\d+x", name)
}


class Rocm(Backend):
    name = "hip"
    platform = "rocm"
    drivers = {"hip": "hip", "rocm": "hip", "amdgpu": "amdgpu"}
    targets = _SHORT_NAMES | _TARGETS
    arch_flags = ("--iree-rocm-target", "--iree-hip-target")
    reads_tuning_spec_path = True
    kernel_flags = ("--iree-hal-dump-executable-intermediates-to=intermediates",)
    lost_device = output.LOST_DEVICE

    def detect(self, probe: Probe) -> list[Device]:
        """Apply ROCm's filter and then HIP's, and number what is left as HIP does."""
        environ = probe.environ
        found = probes.read_kfd(probe.root) or []
        tools = f"{rocm_path(environ)}/bin"
        for tool, arguments, parse in _TOOLS:
            found = found or parse(probe.output_of(tool, *arguments, also_in=tools))
        found = [replace(gpu, key=gpu.key or f"amd-{index}") for index, gpu in enumerate(found)]
        if found and found[0].found_by != "rocminfo":  # which has applied this one already
            found = probes.visible_to_rocr(found, environ)
        found = [probes.as_overridden(gpu, environ) for gpu in found]
        by_hip = by_rocr = _numbers(found, probe)
        if environ.keys() & _HIP_FILTERS:
            unfiltered = {name: environ[name] for name in environ.keys() - _HIP_FILTERS}
            by_rocr = _numbers(found, dataclasses.replace(probe, environ=unfiltered))
        devices = []
        for gpu, number in by_hip.items():
            in_rocr = by_rocr.get(gpu, found.index(gpu))
            amdgpu_uri = "" if in_rocr == number else f"amdgpu://{in_rocr}"
            devices.append(replace(gpu, uri=f"hip://{number}", amdgpu_uri=amdgpu_uri))
        return devices

    def can_target(self, device: Device) -> bool:
        return device.arch in AMD_ARCHS

    def code_runs_on(self, arch: str, target: Target) -> bool:
        """Say whether the code fits the target.

        A name that only IREE knows, such as `cdna3`, gets the benefit of the doubt.
        """
        plain = arch.lower().partition(":")[0]
        named = self.targets[plain].arch if plain in self.targets else plain
        return named == target.arch or not named.startswith("gfx") or named.endswith("generic")

    def fault_in(self, log: str) -> DeviceFault | None:
        return output.fault_in(log)

    def kernels_in(self, folder: Path) -> list[Kernel]:
        paths = sorted(folder.glob("intermediates/*.rocmasm"))
        return [
            kernel for path in paths for kernel in read_kernels(path.read_text(errors="replace"))
        ]


def _numbers(gpus: list[Device], probe: Probe) -> dict[Device, int]:
    """Return HIP's number for each of ROCr's GPUs that it sees."""
    runtime = probe.runtime_tool() if len(gpus) > 1 else None  # one cannot be misnumbered
    listing = probe.output_of(str(runtime), "--list_devices=hip") if runtime else ""
    numbered = probes.numbered(gpus, probe.environ, probes.parse_listing(listing))
    return {gpu: number for number, gpu in numbered.items()}
