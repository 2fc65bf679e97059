"""Compiler flags that iree-ci sets itself, and how each release spells a flag."""

from collections.abc import Sequence

from ci_tools.util.flags import name_of

REPEAT_FLAG = "--iree-hal-benchmark-dispatch-repeat-count"  # launches of each dispatch in a call
STAGES_FLAG = "--iree-llvmgpu-prefetch-num-stages"

# (old, new): a name, or the start of a family of names.
_RENAMED = (
    ("--iree-hip-", "--iree-rocm-"),
    ("--iree-hal-cuda-llvm-target-arch", "--iree-cuda-target"),
    ("--iree-flow-split-matmul-reduction", "--iree-dispatch-creation-split-matmul-reduction"),
    ("--iree-dispatch-creation-experimental-data-tiling", "--iree-dispatch-creation-data-tiling"),
    ("--iree-opt-splat-parameters", "--iree-parameter-splat"),
    ("--iree-opt-export-parameters", "--iree-parameter-export"),
    ("--iree-opt-import-parameters", "--iree-parameter-import"),
    ("--iree-opt-export-parameter-", "--iree-parameter-export-"),
    ("--iree-opt-import-parameter-", "--iree-parameter-import-"),
)
_PREFETCH_SWITCH = "--iree-llvmgpu-enable-prefetch"
# Tuning switches that only some releases have. A release without one compiles without it.
_OPTIONAL = (
    "--iree-opt-level",
    "--iree-codegen-gpu-native-math-precision",
    "--iree-codegen-llvmgpu-use-reduction-vector-distribution",
)


def adapt(flags: Sequence[str], known: frozenset[str]) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The flags as this compiler spells them, and those left out because it lacks them."""
    adapted, dropped = [], []
    for flag in flags:
        name = name_of(flag)
        if not known or name in known:
            adapted.append(flag)
        elif name in _OPTIONAL:
            dropped.append(flag)
        else:
            spelt = (other for other in _other_spellings(flag) if name_of(other) in known)
            adapted.append(next(spelt, flag))
    return tuple(adapted), tuple(dropped)


def _other_spellings(flag: str) -> list[str]:
    name, value = name_of(flag), flag.partition("=")[2]
    if name == _PREFETCH_SWITCH:
        return [f"{STAGES_FLAG}={0 if value.lower() in ('false', '0') else 2}"]
    if name == STAGES_FLAG:
        return [f"{_PREFETCH_SWITCH}={'false' if value in ('0', '1') else 'true'}"]
    pairs = (*_RENAMED, *((new, old) for old, new in _RENAMED))
    rest = f"={value}" if "=" in flag else ""
    return [
        to + name.removeprefix(source) + rest for source, to in pairs if name.startswith(source)
    ]
