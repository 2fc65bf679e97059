"""Finds AMD GPUs, and the number that HIP gives each. A wrong one would use an unleased card."""

import json
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from ci_tools.model.target import Device
from ci_tools.toolchain.backends.rocm.skus import AMD_ARCHS, gfx_name, identify_amd

_AMD = 0x1002

_NO_UUID = "GPU-XX"
_LISTED = re.compile(r"^hip://GPU-([0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12})\s*$", re.MULTILINE)


def read_kfd(root: Path) -> list[Device] | None:
    """List the GPUs in ROCm's own order, or return None without a KFD tree. `root` is `/`."""
    nodes = root / "sys/class/kfd/kfd/topology/nodes"
    if not nodes.is_dir():
        return None
    devices = []
    numbered = [node for node in nodes.iterdir() if node.name.isdecimal()]
    for node in sorted(numbered, key=lambda node: int(node.name)):
        # ROCm skips the nodes that a container may not read or has no render device for.
        facts = _kfd_properties(_read(node / "properties"))
        minor = facts.get("drm_render_minor")
        if (root / f"dev/dri/renderD{minor}").exists():
            revision = _number(_read(root / f"sys/class/drm/renderD{minor}/device/revision"))
            if device := _kfd_device(facts, revision, root):
                devices.append(device)
    return devices


def parse_rocminfo(text: str) -> list[Device]:
    devices = []
    for block in re.split(r"^\s*Agent \d+\s*$", text, flags=re.MULTILINE)[1:]:
        # Reversed, so that the first `Name` wins: the later ones are instruction sets.
        facts = dict(reversed(re.findall(r"^ *([A-Za-z ]+):[ \t]*(.*?)[ \t\r]*$", block, re.M)))
        if facts.get("Device Type") == "GPU":
            location = _number(facts.get("BDFID"))
            device = _device(
                "rocminfo",
                pci_id=_number(facts.get("Chip ID", "").partition("(")[0]),
                units=_number(facts.get("Compute Unit")),
                arch=facts.get("Name", ""),
                name=facts.get("Marketing Name", ""),
                uuid=facts.get("Uuid", ""),
                key="" if location is None else _address(0, location),
            )
            devices.append(device)
    return devices


def parse_amd_smi(text: str) -> list[Device]:
    """Read `amd-smi static --json`, as a bare list or under `gpu_data`."""
    data = _json_after_warnings(text)
    listed = data.get("gpu_data") if isinstance(data, dict) else data
    devices = []
    for gpu in listed if isinstance(listed, list) else ():
        asic = gpu.get("asic") if isinstance(gpu, dict) else None
        if isinstance(asic, dict):
            bus = gpu.get("bus")
            device = _device(
                "amd-smi",
                pci_id=_number(asic.get("device_id")),
                revision=_number(asic.get("rev_id")),
                units=_number(asic.get("num_compute_units")),
                arch=str(asic.get("target_graphics_version", "")),
                name=str(asic.get("market_name", "")),
                key=str(bus.get("bdf", "")) if isinstance(bus, dict) else "",
            )
            devices.append(device)
    return devices


def parse_rocm_smi(text: str) -> list[Device]:
    """Read `rocm-smi --json`, but not its `Card model`, which can be the subsystem id."""
    data = _json_after_warnings(text)
    devices = []
    for label, card in data.items() if isinstance(data, dict) else ():
        if label.startswith("card") and isinstance(card, dict):
            facts = {key.lower(): str(value) for key, value in card.items()}
            device = _device(
                "rocm-smi",
                pci_id=_number(facts.get("device id") or facts.get("gpu id")),
                revision=_number(facts.get("device rev")),
                arch=facts.get("gfx version", ""),
                name=facts.get("card series", ""),
                key=facts.get("pci bus", ""),
            )
            devices.append(device)
    return devices


def as_overridden(gpu: Device, environ: Mapping[str, str]) -> Device:
    """Return the GPU as HSA_OVERRIDE_GFX_VERSION shows it to programs, which sysfs does not.

    One of another generation, such as the GPU in a processor, could not run that target's code.
    """
    wanted = environ.get("HSA_OVERRIDE_GFX_VERSION", "")
    if not (version := re.fullmatch(r"\s*([0-9]{1,2})\.([0-9]{1,2})\.([0-9]{1,2})", wanted)):
        return gpu
    major, minor, stepping = map(int, version.groups())
    arch = gfx_name(major * 10000 + minor * 100 + stepping)
    is_renamed = arch != gpu.arch and arch[:-2] == gpu.arch[:-2]
    return replace(gpu, arch=arch, sku=None) if is_renamed else gpu


def _kfd_properties(text: str) -> dict[str, int]:
    pairs = re.findall(r"^(\w+) +([0-9]{1,20})\s*$", text, re.MULTILINE)
    return {key: int(value) for key, value in pairs}


def _kfd_device(facts: dict[str, int], revision: int | None, root: Path) -> Device | None:
    if (
        not facts.get("simd_count")
        or not facts.get("simd_per_cu")
        or facts.get("vendor_id") != _AMD
    ):
        return None
    address = _address(facts.get("domain", 0), facts.get("location_id", 0))
    card = root / "sys/module/amdgpu/drivers/pci:amdgpu" / f"{address[:-1]}0"
    modes = [_read(card / f"current_{kind}_partition").strip() for kind in ("compute", "memory")]
    return _device(
        "kfd",
        pci_id=facts.get("device_id"),
        revision=revision,
        units=facts["simd_count"] // facts["simd_per_cu"],
        arch=gfx_name(facts.get("gfx_target_version", 0)),
        uuid=f"GPU-{facts['unique_id']:016x}" if facts.get("unique_id") else "",
        key=address,
        partition=" ".join(mode for mode in modes if mode not in ("", "SPX", "NPS1")),
    )


def _device(
    found_by: str,
    *,
    pci_id: int | None,
    arch: str,
    key: str,
    revision: int | None = None,
    units: int | None = None,
    name: str = "",
    uuid: str = "",
    partition: str = "",
) -> Device:
    sku = identify_amd(pci_id, revision, units)
    if sku and units and units < sku.compute_units and not partition:
        # A card's mode files may be hidden; its missing compute units still give it away.
        partition = f"{units} of {sku.compute_units} CUs"
    return Device(
        backend="hip",
        arch=sku.arch if sku else arch,  # some tools misprint it
        sku=sku.name if sku else None,
        name=name,
        key=key.lower(),
        uuid=uuid,
        pci_id=pci_id,
        compute_units=units,
        partition=partition,
        found_by=found_by,
    )


def _address(domain: int, location: int) -> str:
    """Return the PCI address, whose last digit numbers a card's partitions."""
    return f"{domain:04x}:{location >> 8:02x}:{location >> 3 & 31:02x}.{location & 7}"


def _read(path: Path) -> str:
    try:
        return path.read_text(errors="replace")
    except OSError:
        return ""


def _number(value: object) -> int | None:
    try:
        return int(str(value).strip(), 0)
    except ValueError:  # "N/A"
        return None


def _json_after_warnings(text: str) -> Any:
    for start in re.finditer(r"^\s*([\[{])", text, re.MULTILINE):
        with suppress(ValueError, RecursionError):
            return json.JSONDecoder().raw_decode(text, start.start(1))[0]
    return None


def visible_to_rocr(gpus: Sequence[Device], environ: Mapping[str, str]) -> list[Device]:
    """Apply ROCR_VISIBLE_DEVICES. Blanks and case do not matter.

    An item that is bad, ambiguous or repeated ends the list.
    """
    if (wanted := environ.get("ROCR_VISIBLE_DEVICES")) is None:
        return list(gpus)
    chosen: list[Device] = []
    for item in (item.strip().upper() for item in wanted.split(",")):
        if re.fullmatch(r"GPU-[0-9A-F]+", item):
            fitting = [gpu for gpu in gpus if gpu.uuid.upper().startswith(item)]
        else:
            index = _c_integer(item)
            fitting = [gpu for at, gpu in enumerate(gpus) if at == index]
        if len(fitting) != 1 or fitting[0] in chosen:
            break
        chosen += fitting
    return chosen


def visible_to_hip(gpus: Sequence[Device], environ: Mapping[str, str]) -> list[Device]:
    """Apply HIP_VISIBLE_DEVICES. Blanks and case matter.

    A bad item ends the list, and an empty list is one bad item.
    """
    if (wanted := environ.get("HIP_VISIBLE_DEVICES", environ.get("CUDA_VISIBLE_DEVICES"))) is None:
        return list(gpus)
    chosen: list[Device] = []
    for item in re.sub(r'^"(.*)"$', r"\1", wanted).split(","):
        fitting = [
            gpu
            for at, gpu in enumerate(gpus)
            if item == str(at) or ("GPU-" in item and item in _uuid_of(gpu))
        ]
        if not fitting:
            break
        chosen.append(fitting[0])
    return list(dict.fromkeys(chosen))


def parse_listing(text: str) -> list[str]:
    """Read the UUIDs of `iree-run-module --list_devices=hip`, which spells digits in ASCII."""
    digits = (bytes.fromhex(uuid.replace("-", "")).rstrip(b"\0") for uuid in _LISTED.findall(text))
    return [f"GPU-{text.decode(errors='replace') or 'XX'}" for text in digits]


def numbered(
    gpus: Sequence[Device], environ: Mapping[str, str], listed: Sequence[str]
) -> dict[int, Device]:
    """Number ROCr's GPUs as HIP does. `listed` is what HIP says, if it can.

    ROCr leaves out a GPU that it does not know, and only HIP's own list shows whether it did.
    """
    has_uuids = all(gpu.found_by in ("kfd", "rocminfo") for gpu in gpus)
    supported = [gpu for gpu in gpus if gpu.arch in AMD_ARCHS]
    guesses = [visible_to_hip(known, environ) for known in (gpus, supported)]
    for guess in guesses if listed else ():
        if [*map(_uuid_of, guess)] == listed if has_uuids else len(guess) == len(listed):
            return dict(enumerate(guess))
    if not listed or not has_uuids:
        return dict(enumerate(guesses[0]))
    found: dict[int, Device] = {}
    for uuid in dict.fromkeys(listed):
        numbers = [at for at, other in enumerate(listed) if other == uuid]
        # Partitions share a UUID, and some cards have none. Those that cannot be told are not used.
        for among in (*guesses, gpus):
            if len(same := [gpu for gpu in among if _uuid_of(gpu) == uuid]) == len(numbers):
                found |= dict(zip(numbers, same, strict=True))
                break
    return dict(sorted(found.items()))


def _uuid_of(gpu: Device) -> str:
    return gpu.uuid or _NO_UUID


def _c_integer(text: str) -> int | None:
    for pattern, base in ((r"0X[0-9A-F]{1,8}", 16), (r"0[0-7]{0,9}", 8), (r"[1-9][0-9]{0,9}", 10)):
        if re.fullmatch(rf"\+?{pattern}", text):
            return int(text, base)
    return None
