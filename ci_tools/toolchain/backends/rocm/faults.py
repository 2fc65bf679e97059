"""Recognises what ROCm says when a run goes wrong, so that the reason can quote it."""

import os
import re
import site
from pathlib import Path

from ci_tools.toolchain.backends.protocol import DeviceFault
from ci_tools.util.environment import rocm_path

# The GPU itself is at fault, whatever a trivial program then shows.
LOST_DEVICE = (
    r"hipError(NoDevice|InvalidDevice\b|NotInitialized|ECCNotCorrectable)"
    r"|HW Exception by GPU.*reason ?: ?ECC"
)
# ROCm 7 no longer aborts a process whose kernel faults, and IREE then waits for it for ever.
ABORT_ON_FAULT = {"HIP_SKIP_ABORT_ON_GPU_ERROR": "0"}
_ABORT = re.compile(
    r"(HW Exception by GPU|Memory access fault by GPU|Memory critical error by"
    r"|aborting with error ?:)[^\n]*"
)
_HANDLE = re.compile(r" \(Agent handle: \w+\)")  # differs in each process
_ERROR = re.compile(r"(hipError\w+)(?:' \(\d+\): ([^;\n]*))?")
_OF_A_KERNEL = ("LaunchFailure", "PriorLaunchFailure", "IllegalAddress", "LaunchTimeOut", "Assert")
_OF_THE_TARGET = ("NoBinaryForGpu", "InvalidImage", "InvalidKernelFile", "InvalidDeviceFunction")
_LIBRARY = "libamdhip64.so"


def fault_in(log: str) -> DeviceFault | None:
    if found := _ABORT.search(log):
        said = _HANDLE.sub("", found[0])[:300]
        # HIP's own error follows the line only where the process outlived it.
        return DeviceFault(
            "crash", f"was aborted by ROCm: {said}", hangs_tools=bool(_ERROR.search(log))
        )
    if re.search(r"HIP runtime library .* not available", log):
        return DeviceFault("setup", f"cannot load {_LIBRARY}. {_how_to_load_hip(log)}")
    if not (found := _ERROR.search(log)):
        return None
    said = f"{found[1]} ({found[2][:200]})" if found[2] else found[1]
    if (name := found[1].removeprefix("hipError")) in _OF_A_KERNEL:
        return DeviceFault("crash", f"had a kernel fail on the GPU: {said}", hangs_tools=True)
    if name in _OF_THE_TARGET:
        fix = "Check the SKU, the target in the case's flags, and HSA_OVERRIDE_GFX_VERSION"
        return DeviceFault("setup", f"has no code that this GPU can load: {said}. {fix}")
    return None


def _how_to_load_hip(log: str) -> str:
    """IREE looks for the unversioned name alone, which AMD's wheels do not have."""
    unopened = re.findall(r"(\S+): cannot open shared object", log)
    if re.search(r"version `[^']+' not found", log) or any(_LIBRARY not in it for it in unopened):
        return "It needs a library that was not found. Put ROCm's lib folder on LD_LIBRARY_PATH"
    folders = [
        *filter(None, os.environ.get("LD_LIBRARY_PATH", "").split(":")),
        *filter(None, os.environ.get("IREE_HIP_DYLIB_PATH", "").split(";")),
        f"{rocm_path()}/lib",
        *(f"{packages}/_rocm_sdk_core/lib" for packages in site.getsitepackages()),
    ]
    for folder in folders:
        if found := min(Path(folder).glob(f"{_LIBRARY}*"), default=None):
            return f"Set IREE_HIP_DYLIB_PATH=file:{found}"
    return f"Install ROCm, or set IREE_HIP_DYLIB_PATH=file:PATH to a {_LIBRARY}.N"
