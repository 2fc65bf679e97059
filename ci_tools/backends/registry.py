"""The list of backends, and how SKU names and compiler flags refer to them."""

from collections.abc import Sequence

from ci_tools.backends.cpu import Cpu
from ci_tools.backends.cuda import Cuda
from ci_tools.backends.protocol import Backend, Probe
from ci_tools.backends.rocm import Rocm
from ci_tools.backends.vulkan import Vulkan
from ci_tools.model.target import Device, Target
from ci_tools.util.errors import UsageError, suggest
from ci_tools.util.flags import flag_value

BACKENDS: dict[str, Backend] = {it.name: it for it in (Cpu(), Rocm(), Cuda(), Vulkan())}
TARGETS = {name: target for it in BACKENDS.values() for name, target in it.targets.items()}


class _Unlisted(Backend):
    """One that only a suite's own flags name, such as Metal. It has one default device."""

    is_automatic = False

    def __init__(self, name: str) -> None:
        self.name = self.platform = name
        self.drivers, self.targets = {name: name}, {}

    def detect(self, probe: Probe) -> list[Device]:
        return [Device(self.name, self.name, self.name, uri=self.name, key=self.name)]


def backend_of(target: Target) -> Backend:
    return BACKENDS.get(target.backend) or _Unlisted(target.backend)


def backend_named_by(flags: Sequence[str]) -> Backend | None:
    if (device := _device_in(flags)) is None:
        return None
    return next((it for it in BACKENDS.values() if device in it.drivers), _Unlisted(device))


def driver_for(flags: Sequence[str], target: Target) -> str:
    """The runtime driver that a module compiled with these flags needs."""
    drivers = backend_of(target).drivers
    return drivers.get(_device_in(flags) or "") or next(iter(drivers.values()))


def with_target(flags: Sequence[str], target: Target) -> tuple[str, ...]:
    """Adds flags for the target's device and architecture, where none chooses those."""
    backend = backend_of(target)
    added = [] if _device_in(flags) else backend.target_flags(flags)
    if backend.arch_flags and not flag_value(flags, *backend.arch_flags):
        # The architecture and not the SKU: given a SKU, IREE drops its built-in tuning spec.
        added.append(f"{backend.arch_flags[0]}={target.arch}")
    return (*added, *flags)


def find_target(name: str) -> Target | None:
    """Ignores upper and lower case, and takes `mi300` for `mi300x`."""
    return TARGETS.get(name.strip().lower())


def target_named(name: str) -> Target:
    if target := find_target(name):
        return target
    raise UsageError(f"unknown SKU {name!r}. {suggest(name, target_names(), most_listed=60)}")


def target_names() -> list[str]:
    return sorted({target.sku for target in TARGETS.values()})


def canonical_name(name: str) -> str:
    """For lists of SKUs in suites, where a whole backend may be named too."""
    plain = name.strip().lower()
    whole = (it.name for it in BACKENDS.values() if plain in (it.name, it.platform))
    return "all" if plain == "all" else next(whole, None) or target_named(name).sku


def spellings(sku: str) -> list[str]:
    """The names that a SKU can have in a file name."""
    return [sku, *(it for it, target in TARGETS.items() if target.sku == sku and it == sku[:-1])]


def _device_in(flags: Sequence[str]) -> str | None:
    named = flag_value(flags, "--iree-hal-target-device") or flag_value(
        flags, "--iree-hal-target-backends"
    )
    return named.rpartition("=")[2].partition("[")[0].removesuffix("-spirv") if named else None
