"""The list of backends, and how SKU names and compiler flags refer to them."""

from collections.abc import Iterable, Sequence

from ci_tools.model.target import Device, Target
from ci_tools.toolchain.backends.cpu import Cpu
from ci_tools.toolchain.backends.cuda import Cuda
from ci_tools.toolchain.backends.protocol import Backend, Probe
from ci_tools.toolchain.backends.rocm import Rocm
from ci_tools.toolchain.backends.vulkan import Vulkan
from ci_tools.util.errors import UsageError, suggest
from ci_tools.util.flags import flag_value, name_of

BACKENDS: dict[str, Backend] = {
    backend.name: backend for backend in (Cpu(), Rocm(), Cuda(), Vulkan())
}
TARGETS = {
    name: target for backend in BACKENDS.values() for name, target in backend.targets.items()
}


class _Unlisted(Backend):
    """A backend that only a suite's own flags name, such as Metal. It has one default device."""

    is_automatic = False

    def __init__(self, name: str) -> None:
        self.name = self.platform = name
        self.drivers, self.targets = {name: name}, {}

    def detect(self, probe: Probe) -> list[Device]:
        return [
            Device(backend=self.name, arch=self.name, sku=self.name, uri=self.name, key=self.name)
        ]


def backend_of(target: Target) -> Backend:
    return BACKENDS.get(target.backend) or _Unlisted(target.backend)


def backend_named_by(flags: Sequence[str]) -> Backend | None:
    if (device := _device_in(flags)) is None:
        return None
    named = (backend for backend in BACKENDS.values() if device in backend.drivers)
    return next(named, _Unlisted(device))


def driver_for(flags: Sequence[str], target: Target) -> str:
    """Return the runtime driver that a module compiled with these flags needs."""
    drivers = backend_of(target).drivers
    return drivers.get(_device_in(flags) or "") or next(iter(drivers.values()))


def with_target(flags: Sequence[str], target: Target) -> tuple[str, ...]:
    """Add the flags of the plain iree-compile line for the target, where none chooses those."""
    backend = backend_of(target)
    added = [] if _device_in(flags) else backend.target_flags(flags)
    names, name = target_flag_names(backend), backend.compiler_target(target)
    if names and name and not flag_value(flags, *names):
        added.append(f"{names[0]}={name}")
    return (*added, *flags)


def target_flag_names(backend: Backend) -> tuple[str, ...]:
    """Return the spellings of the flag that names the compiler's target, the current one first."""
    return (backend.family_flag,) if backend.family_flag else backend.arch_flags


def target_flags_in(commands: Iterable[str]) -> tuple[str, ...]:
    """Return the flags that named the compiler's target in recorded commands, as spelt today."""
    words = [word for command in commands for word in command.split() if "-target" in word]
    return tuple(
        f"{names[0]}={value}"
        for names in map(target_flag_names, BACKENDS.values())
        if (value := flag_value(words, *names))
    )


def generic_flags(flag: str) -> list[str] | None:
    """Return what stands for a flag that names a card, on a compiler that does not know the card.

    That is its architecture, or for Vulkan IREE's default. Any other flag gives None.
    """
    name, value = name_of(flag), flag.partition("=")[2]
    if name == Vulkan.family_flag:
        return [] if f"vulkan-{value}" in TARGETS else None
    target = find_target(value)
    if target and target.sku != target.arch and name in backend_of(target).arch_flags:
        return [f"{name}={target.arch}"]
    return None


def find_target(name: str) -> Target | None:
    """Return the target of that name, in upper or lower case. `mi300` means `mi300x`."""
    return TARGETS.get(name.strip().lower())


def target_named(name: str) -> Target:
    if target := find_target(name):
        return target
    raise UsageError(f"unknown SKU {name!r}. {suggest(name, target_names(), most_listed=60)}")


def sku_to_repeat(asked: str, sku: str) -> str:
    """Return the --sku that gives the code of a run which was given `asked`, and ran on `sku`."""
    named, found = find_target(asked), find_target(sku)
    return named.sku if named and found and named.sku == found.arch else sku


def target_names() -> list[str]:
    return sorted({target.sku for target in TARGETS.values()})


def canonical_name(name: str) -> str:
    """Return the usual spelling of a name in a suite's list of SKUs, which may be a backend's."""
    plain = name.strip().lower()
    whole = (key for key, backend in BACKENDS.items() if plain in (key, backend.platform))
    return "all" if plain == "all" else next(whole, None) or target_named(name).sku


def spellings(sku: str) -> list[str]:
    """Return the names that a SKU can have in a file name."""
    short = TARGETS.get(sku[:-1])
    return [sku, sku[:-1]] if short and short.sku == sku else [sku]


def _device_in(flags: Sequence[str]) -> str | None:
    named = flag_value(flags, "--iree-hal-target-device") or flag_value(
        flags, "--iree-hal-target-backends"
    )
    return named.rpartition("=")[2].partition("[")[0].removesuffix("-spirv") if named else None
