"""What we compile for, and what we run on."""

from collections.abc import Iterable

from msgspec import Struct


class Target(Struct, frozen=True, omit_defaults=True):
    """A kind of device. `sku` is as exact as we know: `mi300x`, or only `gfx942`."""

    sku: str
    backend: str  # cpu, hip, cuda, vulkan, or the IREE device that a suite's own flags name
    arch: str  # what SKUs that run the same code share: gfx942, sm_80, vulkan-ampere, cpu
    is_generic: bool = False  # whether the architecture was asked for, and this SKU was found

    @property
    def compiled_as(self) -> str:
        """Return the value of --sku that gives this target's code."""
        return self.arch if self.is_generic else self.sku

    @property
    def names(self) -> list[str]:
        """Return the names by which a suite can mean this target, the most specific first."""
        sku = self.arch if self.sku == self.backend else self.sku
        return list(dict.fromkeys((sku, self.arch, self.backend, "all")))

    def is_one_of(self, names: tuple[str, ...]) -> bool:
        """Say whether a canonical SKU, architecture or backend in `names` means this target."""
        return any(name in names for name in self.names)

    def is_covered_by(self, names: tuple[str, ...]) -> bool:
        """Say whether `names` means this target, where an empty list means every target."""
        return not names or self.is_one_of(names)

    @property
    def is_gpu(self) -> bool:
        return self.backend != "cpu"


CPU = Target("cpu", "cpu", "cpu")


class Device(Struct, frozen=True, omit_defaults=True, kw_only=True):
    """One GPU, or one partition of one, as this process may use it."""

    backend: str
    arch: str
    sku: str | None  # None when the PCI id is not in our table
    name: str = ""
    uri: str = ""  # the value for IREE's --device
    amdgpu_uri: str = ""  # that of the `amdgpu` driver, where it numbers the GPU otherwise
    key: str = ""  # the same in every job on the host, whatever its visible devices
    uuid: str = ""
    pci_id: int | None = None
    compute_units: int | None = None
    partition: str = ""  # empty for a whole card
    found_by: str = ""
    simulated: bool = False  # then it is this process's own, and `key` means nothing to others
    subgroup_size: int | None = None  # where Vulkan reports it

    @property
    def target(self) -> Target:
        return Target(self.sku or self.arch, self.backend, self.arch)


def largest_of(gpus: Iterable[Device]) -> Device | None:
    """Return the GPU with the most compute units, taking a whole card before any partition."""
    return min(gpus, key=lambda gpu: (bool(gpu.partition), -(gpu.compute_units or 0)), default=None)
