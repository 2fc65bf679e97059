"""Reads what each AMD dispatch uses from the assembly that the compiler dumps."""

import re

from ci_tools.model.results import Kernel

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
    "lds-and-barriers": re.compile(r"^\s+s_barrier", re.MULTILINE),
    "matrix-instructions": _MATRIX_INSTRUCTION,
}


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
