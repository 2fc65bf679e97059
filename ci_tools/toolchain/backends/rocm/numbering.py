"""Which GPUs HIP sees, and the number of each. A wrong number runs a case on an unleased card."""

import re
from collections.abc import Mapping, Sequence

from ci_tools.model.target import Device
from ci_tools.toolchain.backends.rocm.skus import AMD_ARCHS

_NO_UUID = "GPU-XX"
_LISTED = re.compile(r"^hip://GPU-([0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12})\s*$", re.MULTILINE)


def visible_to_rocr(gpus: Sequence[Device], environ: Mapping[str, str]) -> list[Device]:
    """Blanks and case do not matter. An item that is bad, ambiguous or repeated ends the list."""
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
    """Blanks and case matter. A bad item ends the list, and an empty list is one bad item."""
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
    """The UUIDs from `iree-run-module --list_devices=hip`, which spells each digit's ASCII code."""
    digits = (bytes.fromhex(it.replace("-", "")).rstrip(b"\0") for it in _LISTED.findall(text))
    return [f"GPU-{it.decode(errors='replace') or 'XX'}" for it in digits]


def numbered(
    gpus: Sequence[Device], environ: Mapping[str, str], listed: Sequence[str]
) -> dict[int, Device]:
    """By HIP's number. `gpus` are those visible to ROCr, and `listed` is what HIP says, if it can.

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
        numbers = [at for at, it in enumerate(listed) if it == uuid]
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
