"""The table of AMD SKUs, and how PCI ids tell them apart."""

from dataclasses import dataclass


@dataclass(frozen=True)
class AmdSku:
    name: str
    arch: str
    compute_units: int  # of one unpartitioned device
    pci_ids: tuple[int, ...] = ()  # virtual functions included
    revision: int | None = None  # where other products share the id


AMD_SKUS = (
    AmdSku("mi100", "gfx908", 120, (0x738C, 0x738E)),
    AmdSku("mi210", "gfx90a", 104, (0x740F, 0x7410)),
    AmdSku("mi250", "gfx90a", 104, (0x740C,)),
    AmdSku("mi250x", "gfx90a", 110, (0x7408, 0x740C)),
    AmdSku("mi300a", "gfx942", 228, (0x74A0, 0x74B4)),
    AmdSku("mi300x", "gfx942", 304, (0x74A1, 0x74A9, 0x74B5, 0x74BD)),
    AmdSku("mi308x", "gfx942", 80, (0x74A2, 0x74A8, 0x74B6, 0x74BC)),
    AmdSku("mi325x", "gfx942", 304, (0x74A5, 0x74B9)),
    AmdSku("mi350x", "gfx950", 256, (0x75A0, 0x75B0)),
    AmdSku("mi355x", "gfx950", 256, (0x75A3, 0x75B3)),
    AmdSku("w7900", "gfx1100", 96, (0x7448, 0x744A, 0x744B)),
    AmdSku("rx7900xtx", "gfx1100", 96, (0x744C,), 0xC8),
    AmdSku("rx7900xt", "gfx1100", 84, (0x744C,), 0xCC),
    AmdSku("rx9070xt", "gfx1201", 64, (0x7550,), 0xC0),
    AmdSku("rx9070", "gfx1201", 56, (0x7550,), 0xC3),
    AmdSku("r9700", "gfx1201", 64, (0x7551,), 0xC0),
)
AMD_ARCHS = frozenset(
    {sku.arch for sku in AMD_SKUS}
    | {"gfx1101", "gfx1103", "gfx1150", "gfx1151", "gfx1200", "gfx1250"}
)


def gfx_name(version: int) -> str:
    """Name the target that KFD's `gfx_target_version` means: 90010 is gfx90a."""
    return f"gfx{version // 10000}{version // 100 % 100:x}{version % 100:x}"


def identify_amd(pci_id: int | None, revision: int | None, units: int | None) -> AmdSku | None:
    """Find a SKU by PCI id, and where products share one, by revision or compute units."""
    fitting = [sku for sku in AMD_SKUS if pci_id in sku.pci_ids]
    if len(fitting) == 1 and fitting[0].revision is None:
        return fitting[0]
    if revision is not None and any(sku.revision is not None for sku in fitting):
        fitting = [sku for sku in fitting if sku.revision == revision]
    else:
        fitting = [sku for sku in fitting if sku.compute_units == units]
    return fitting[0] if len(fitting) == 1 else None
