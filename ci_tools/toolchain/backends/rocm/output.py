"""Reads what ROCm says when a run goes wrong, and what a dispatch's assembly says that it uses."""

import os
import re
import site
from pathlib import Path

from ci_tools.model.results import Kernel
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

_MATRIX_INSTRUCTION = re.compile(r"^\s+v_(mfma|smfmac|wmma|swmmac)", re.MULTILINE)
# The few numbers that an instruction holds inline. The last is 1 / (2 pi).
_INLINE_OPERAND = r"[^;\n]*[\s,(|]-?(0\.5|[124]\.0|0\.15915494)\b"
# Each has a known answer of the same name in the suite `simulator`.
_FEATURES = {
    "two-dimensional-workgroup": re.compile(r"reqd_workgroup_size:\s+- \d+\s+- (?!1\s+- 1\b)"),
    "inline-f16-constant": re.compile(
        rf"^\s+v_(?!pk_|fma_mix|s?mfma|s?wmma)\w+_f16(_e32|_e64|_sdwa|_dpp)*\b{_INLINE_OPERAND}",
        re.MULTILINE,
    ),
    "packed-f16-constant": re.compile(rf"^\s+v_pk_\w+_f16\b{_INLINE_OPERAND}", re.MULTILINE),
    "packed-f32-scalar-pair": re.compile(r"^\s+v_pk_\w+_f32\b.*\bs\[\d+:\d+\]", re.MULTILINE),
    "lds-and-barriers": re.compile(r"^\s+s_barrier", re.MULTILINE),
    "matrix-instructions": _MATRIX_INSTRUCTION,
    # RDNA's short encodings reach only v127, since they use the next bit to choose the half.
    "halves-of-high-registers": re.compile(r"\bv(12[89]|1[3-9]\d|2\d\d)\.[lh]\b"),
}


def fault_in(log: str) -> DeviceFault | None:
    if found := _ABORT.search(log):
        said = _HANDLE.sub("", found[0])[:300]
        # ROCm does not always abort after saying so, and the plain tool would then wait for ever.
        return DeviceFault("crash", f"was aborted by ROCm: {said}", hangs_tools=True)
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
    """Say how to load HIP. IREE looks only for the unversioned name, which AMD's wheels lack."""
    unopened = re.findall(r"(\S+): cannot open shared object", log)
    if re.search(r"version `[^']+' not found", log) or any(
        _LIBRARY not in library for library in unopened
    ):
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


def read_kernels(assembly: str) -> list[Kernel]:
    code, _, metadata = assembly.partition("amdhsa.kernels:")
    kernels = []
    for block in re.split(r"^  - ", metadata, flags=re.MULTILINE)[1:]:
        facts = dict(re.findall(r"^(?:    )?\.(\w+): +(\S+)$", block, re.MULTILINE))
        if "name" not in facts:
            continue
        name = facts["name"].strip("'\"")
        counts = {key: int(value) for key, value in facts.items() if value.isdecimal()}
        body = re.search(rf'^"?{re.escape(name)}"?:(.*?)^\.Lfunc_end', code, re.M | re.DOTALL)
        text = body[1] if body else ""
        kernel = Kernel(
            name=name,
            vgprs=counts.get("vgpr_count", 0),
            agprs=counts.get("agpr_count", 0),
            sgprs=counts.get("sgpr_count", 0),
            spills=counts.get("vgpr_spill_count", 0) + counts.get("sgpr_spill_count", 0),
            lds_bytes=counts.get("group_segment_fixed_size", 0),
            scratch_bytes=counts.get("private_segment_fixed_size", 0),
            matrix_instructions=len(_MATRIX_INSTRUCTION.findall(text)),
            features=tuple(
                feature for feature, sign in _FEATURES.items() if sign.search(text + block)
            ),
        )
        kernels.append(kernel)
    return kernels
