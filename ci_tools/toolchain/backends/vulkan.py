"""Any GPU through Vulkan, or Mesa's lavapipe on a CPU, and the compiler's target for each."""

import re
import struct
from typing import NamedTuple
from uuid import UUID

from ci_tools.model.target import Device, Target
from ci_tools.toolchain.backends.protocol import Backend, Probe

_DEFAULT_TARGET = "vp_android_baseline_2022"  # what IREE compiles for when it is told nothing
_LISTED = re.compile(
    r"^# --device=(vulkan://(?:GPU-)?([0-9a-f-]{32,36}))\n# +(.*)((?:\n(?!# --device=).*)*)",
    re.MULTILINE,
)


class _Family(NamedTuple):
    """GPUs that run the same code. The facts are those of IREE's KnownTargets.cpp."""

    name: str  # as --iree-vulkan-target takes it
    lanes: int  # of a subgroup. Code that assumes another number gives wrong values
    matrix: str  # whose cooperative matrices its code uses, if any
    cards: str  # a pattern for the names of its devices
    aliases: str  # a pattern for IREE's names for such a target

    @property
    def arch(self) -> str:
        return f"vulkan-{self.name}"


_NVIDIA = "NVIDIA|Tesla|Quadro|GeForce"
# A device takes the first that names it and that it can run.
_FAMILIES = (
    _Family("turing", 32, "NVIDIA", r"RTX 20[6-8]0|T4\b|Quadro RTX|TITAN RTX", "turing|sm_75"),
    _Family(
        "ampere",
        32,
        "NVIDIA",
        rf"^(?!.*(GTX|TITAN [VX]|\bG?[MPV]\d+\b))({_NVIDIA})",
        r"ampere|ada|volta|a100|rtx.*|sm_(7[02]|8\d|1\d\d)",
    ),
    # IREE has no target for Intel's GPUs. This one has their 32 lanes, and nothing of NVIDIA's.
    _Family("pascal", 32, "", f"{_NVIDIA}|Intel", r"pascal|sm_6\d"),
    _Family("rdna4", 64, "AMD", r"GFX12|RX 9\d{3}|R9\d{3}", r"rdna4|gfx12.*|rx?9\d{3}.*"),
    _Family(
        "rdna3",
        64,
        "AMD",
        r"GFX11|NAVI3|PHOENIX|STRIX|(RX |W)7\d{3}",
        r"rdna3|gfx11.*|(rx|w)7\d{3}.*|v710|phoenix|strix-.*",
    ),
    _Family("rdna2", 64, "", r"GFX10|NAVI[12]|(RX |W)[56]\d{3}", r"rdna[12]|gfx10.*"),
    _Family("valhall4", 16, "", "Mali|Immortalis", r"valhall\d?|mali-.*"),
    _Family("llvmpipe", 8, "", "llvmpipe", "llvmpipe"),
    _Family("adreno", 64, "", "Adreno", f"adreno.*|{_DEFAULT_TARGET}"),
)


class Vulkan(Backend):
    name = platform = "vulkan"
    drivers = {"vulkan": "vulkan"}
    targets = {
        name: Target(name, "vulkan", name)
        for name in ("vulkan", *(family.arch for family in _FAMILIES))
    }
    family_flag = "--iree-vulkan-target"
    is_automatic = False  # its cards have a native backend, and lavapipe is no GPU
    is_tunable = False
    lost_device = r"VK_ERROR_(INCOMPATIBLE_DRIVER|INITIALIZATION_FAILED)"

    def detect(self, probe: Probe) -> list[Device]:
        tool = probe.runtime_tool()
        return parse_dump(probe.output_of(str(tool), "--dump_devices=vulkan")) if tool else []

    def compiler_target(self, target: Target) -> str | None:
        return None if target.arch == self.name else target.arch.removeprefix("vulkan-")

    def misfit(self, compiled_for: str | None, device: Device) -> str | None:
        name = (compiled_for or _DEFAULT_TARGET).lower()
        code = next((family for family in _FAMILIES if re.fullmatch(family.aliases, name)), None)
        own = next((family for family in _FAMILIES if family.arch == device.arch), None)
        lanes = device.subgroup_size or (own and own.lanes)
        if code and lanes and code.lanes != lanes:
            needs = f"subgroups of {code.lanes} lanes, and {device.name} has {lanes}"
        elif code and own and code.matrix not in ("", own.matrix):
            needs = f"{code.matrix}'s cooperative matrices, which {device.name} lacks"
        else:
            return None
        problem = f"the Vulkan target {name} does not fit the device: it needs {needs}"
        if own is None:
            return f"{problem}. IREE has no target for this device, so use another."
        fix = f"Compile with {self.family_flag}={own.name}, as `--sku {own.arch}` does on any host"
        return f"{problem}. {fix}."


def parse_dump(text: str) -> list[Device]:
    """Return the devices that `iree-run-module --dump_devices` lists, of the best kind there is.

    A discrete GPU hides an integrated one, and both hide a software one, so cases never alternate.
    """
    by_rank: dict[int, list[Device]] = {}
    for uri, uuid, name, details in _LISTED.findall(text):
        # Older runtimes print no details, so there the name must do.
        size = re.search(r"^subgroup: size=(\d+)", details, re.MULTILINE)
        lanes = int(size[1]) if size else None
        family = _family_of(name, lanes, lacks_matrix="cooperativeMatrix=no" in details)
        device = Device(
            backend="vulkan",
            arch=family.arch if family else "vulkan",
            sku="vulkan",
            name=name,
            uri=uri,
            key=_key(UUID(uuid), name),
            found_by="IREE",
            subgroup_size=lanes,
        )
        is_software = re.search("llvmpipe|SwiftShader", name)
        rank = 2 if is_software else 1 if "\ntype: integrated" in details else 0
        by_rank.setdefault(rank, []).append(device)
    return by_rank[min(by_rank)] if by_rank else []


def _family_of(name: str, lanes: int | None, *, lacks_matrix: bool) -> _Family | None:
    """Return the family that names the device, or else a plain one with as many lanes."""
    usable = [
        family
        for family in _FAMILIES
        if lanes in (None, family.lanes) and not (family.matrix and lacks_matrix)
    ]
    named = [family for family in usable if re.search(family.cards, name)]
    plain = [family for family in usable if lanes and not family.matrix]
    return next(iter(named + plain), None)


def _key(uuid: UUID, name: str) -> str:
    """Return the card's key under its native backend, so that Vulkan jobs take turns with those."""
    domain, bus, device, function = struct.unpack("<4I", uuid.bytes)
    if re.search("AMD|Radeon", name) and bus < 256 and device < 32 and function < 8:
        return f"{domain:04x}:{bus:02x}:{device:02x}.{function}"  # Mesa's UUID is the PCI address
    return f"GPU-{uuid}"
