"""A tile configuration, and its name. Names start as those of IREE's old dispatch profiler did."""

import re
from dataclasses import dataclass

from ci_tools.util.errors import UsageError, suggest

PREFIX = "tile_config_"
DEFAULT_NAME = f"{PREFIX}default"
SIMT = "simt_ffma"
SIMD = "simd_vector"
# Each family of matrix instructions, and how IREE's names for its intrinsics start.
MATRIX_FAMILIES = {
    "tensorcore_mmasync": ("NV_MMA_SYNC_",),
    "tensorcore_mfma": ("MFMA_",),
    "tensorcore_wmma": ("NV_WMMA_", "WMMA"),
}
FAMILIES = (*MATRIX_FAMILIES, SIMT, SIMD)
SWITCHES = ("vd", "nopad", "reorder", "direct")
_OPERANDS = "abc"
_SIZE = "[1-9][0-9]{0,4}"
_NAME = re.compile(rf"({_SIZE})x({_SIZE})_({_SIZE})(?:x([1-9][0-9]?))?((?:_[a-z0-9]+){{0,12}})")
_SIZES = re.compile(rf"(sg|v)({_SIZE})x({_SIZE})|(i)({_SIZE})x({_SIZE})x({_SIZE})")
_PROMOTE = re.compile(r"p(none|abc|ab|ac|bc|a|b|c)")
_WAVES = re.compile(r"waves([1-9][0-9]?)")
_EXAMPLE = "Write it like 128x256_64x2, or 128x256_64x2_tensorcore_mmasync_sg2x4."


class UnfitError(Exception):
    """The target or the operation cannot take a configuration. The message says why."""


@dataclass(frozen=True)
class TileConfig:
    """A workgroup's M x N tile, the K that it sums at a time, and how it does so."""

    m: int
    n: int
    k: int
    stages: int = 1
    family: str | None = None  # None: the target's best for the operation's types
    subgroups: tuple[int, ...] | None = None  # along M and N
    vector: tuple[int, ...] | None = None  # what one thread, or one CPU register tile, computes
    intrinsic: tuple[int, ...] | None = None  # M, N and K
    promote: tuple[int, ...] = (0, 1)  # the operands that pass through shared memory
    switches: frozenset[str] = frozenset()
    waves: int | None = None  # the fewest that an AMD GPU must be able to hold on each EU

    @property
    def tile(self) -> str:
        return f"{self.m}x{self.n}_{self.k}x{self.stages}"

    @property
    def details(self) -> list[str]:
        """The parts of the name after the tile and the family, such as `sg2x4`."""
        sized = (("sg", self.subgroups), ("v", self.vector), ("i", self.intrinsic))
        words = [word + "x".join(map(str, sizes)) for word, sizes in sized if sizes]
        if self.promote != (0, 1):
            words.append(f"p{''.join(_OPERANDS[index] for index in self.promote) or 'none'}")
        words += [switch for switch in SWITCHES if switch in self.switches]
        return [*words, f"waves{self.waves}"] if self.waves else words

    @property
    def name(self) -> str:
        return PREFIX + "_".join(filter(None, (self.tile, self.family, *self.details)))


def usual_subgroups(m: int, n: int) -> tuple[int, int]:
    """The subgroups along M and N when a name gives none, as in the old profiler."""
    return {(256, 128): (4, 2), (128, 256): (2, 4)}.get((m, n), (2, 2))


def parse_config(name: str) -> TileConfig:
    found = _NAME.fullmatch(name.strip().lower().removeprefix(PREFIX))
    if not found:
        raise UsageError(f"{name[:100]!r} is not a tile configuration. {_EXAMPLE}")
    words = found[5].split("_")[1:]
    family = "_".join(words[:2]) if "_".join(words[:2]) in FAMILIES else None
    sizes: dict[str, tuple[int, ...]] = {}
    promote: tuple[int, ...] = (0, 1)
    waves = None
    for word in words[2 if family else 0 :]:
        if sized := _SIZES.fullmatch(word):
            kind, *numbers = filter(None, sized.groups())
            sizes[kind] = tuple(map(int, numbers))
        elif _PROMOTE.fullmatch(word):
            promote = tuple(index for index, letter in enumerate(_OPERANDS) if letter in word)
        elif counted := _WAVES.fullmatch(word):
            waves = int(counted[1])
        elif word not in SWITCHES:
            examples = ("sg2x2", "v4x4", "i32x32x8", "pabc", "waves2")
            hint = suggest(word, (*FAMILIES, *SWITCHES, *examples))
            raise UsageError(
                f"the tile configuration {name!r} has an unknown part {word!r}. {hint}"
            )
    m, n, k, stages = (int(number or 1) for number in found.groups()[:4])
    switches = frozenset(words) & frozenset(SWITCHES)
    layout = (sizes.get("sg"), sizes.get("v"), sizes.get("i"))
    return TileConfig(m, n, k, stages, family, *layout, promote, switches, waves)
