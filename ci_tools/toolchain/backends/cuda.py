"""NVIDIA GPUs through CUDA, found with nvidia-smi."""

import re

from ci_tools.model.target import Device, Target
from ci_tools.toolchain.backends.protocol import Backend, Probe

# IREE cannot compile for sm_90, and its sm_80 modules run on every later card.
ARCH = "sm_80"
SKUS = ("a10", "a100", "b200", "h100", "h200", "l4", "l40", "l40s")
_QUERY = ("--query-gpu=uuid,compute_cap,name", "--format=csv,noheader")


class Cuda(Backend):
    name = platform = "cuda"
    drivers = {"cuda": "cuda"}
    targets = {
        **{sku: Target(sku, "cuda", ARCH) for sku in SKUS},
        **{arch: Target(arch, "cuda", arch) for arch in ("sm_60", "sm_70", "sm_75", ARCH)},
        "cuda": Target(ARCH, "cuda", ARCH),
    }
    arch_flags = ("--iree-cuda-target", "--iree-hal-cuda-llvm-target-arch")
    compiles_on_load = True  # from PTX
    lost_device = r"CUDA_ERROR_(NO_DEVICE|DEVICE_UNAVAILABLE|NOT_INITIALIZED|ECC_UNCORRECTABLE)"

    def detect(self, probe: Probe) -> list[Device]:
        cards = parse_nvidia_smi(probe.output_of("nvidia-smi", *_QUERY))
        return _visible(cards, probe.environ.get("CUDA_VISIBLE_DEVICES"))

    def compiler_target(self, target: Target) -> str:
        """Return the architecture, except for the one of these cards that IREE knows by name."""
        return target.compiled_as if target.sku == "a100" else target.arch


def parse_nvidia_smi(text: str) -> list[Device]:
    devices = []
    for uuid, major, minor, name in re.findall(
        r"^(GPU-[0-9a-f-]+), *([0-9]{1,2})\.([0-9]), *(.*?)\s*$", text, re.MULTILINE
    ):
        words = re.split(r"[^a-z0-9]+", name.lower())
        device = Device(
            backend="cuda",
            arch=ARCH if int(major) >= 8 else f"sm_{major}{minor}",
            sku=next((word for word in words if word in SKUS), None),
            name=name,
            # By UUID, since CUDA numbers the fastest card first and nvidia-smi does not.
            uri=f"cuda://{uuid}",
            key=uuid,
            uuid=uuid,
            found_by="nvidia-smi",
        )
        devices.append(device)
    return devices


def _visible(devices: list[Device], wanted: str | None) -> list[Device]:
    """Apply CUDA_VISIBLE_DEVICES: indices or UUID prefixes. A bad item ends the list."""
    if wanted is None:
        return devices
    chosen: list[Device] = []
    for item in (item.strip().lower() for item in wanted.split(",")):
        if item.isdecimal():
            fitting = devices[int(item) : int(item) + 1]
        else:
            fitting = [gpu for gpu in devices if item and gpu.uuid.lower().startswith(item)]
        if len({gpu.uuid for gpu in fitting}) != 1:
            break
        if fitting[0] not in chosen:
            chosen.append(fitting[0])
    return chosen
