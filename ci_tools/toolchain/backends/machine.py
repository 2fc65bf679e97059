"""The real or simulated devices that this process may use, what --sku means there, and leases."""

import dataclasses
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from msgspec.structs import replace

from ci_tools.model.options import RunOptions
from ci_tools.model.target import CPU, Device, Target
from ci_tools.toolchain.backends.protocol import Backend, Probe
from ci_tools.toolchain.backends.registry import BACKENDS, backend_of, target_named
from ci_tools.toolchain.backends.rocm import Rocm
from ci_tools.toolchain.backends.rocm.simulator import (
    Simulator,
    find_simulator,
    simulator_for,
    with_race_detector,
)
from ci_tools.toolchain.cache.store import Cache
from ci_tools.util import cancel
from ci_tools.util.errors import InfrastructureError, UsageError
from ci_tools.util.files import key_of, safe_name
from ci_tools.util.locks import try_lock

WRAPPER = "--run-wrapper"
_LARGEST_INTEGRATED = 16  # compute units. Nobody means to test on the GPU in their processor

_POLL_SECONDS = 0.02
_MENTION_AFTER_POLLS = 250

_DEFAULT_SKU = "mi300x"


class Machine:
    """The devices of this host. Each backend is probed once, and only when it is asked about."""

    def __init__(
        self,
        root: Path = Path("/"),
        environ: Mapping[str, str] = os.environ,
        runtime_tool: Callable[[], Path | None] = lambda: None,
        is_wrapped: bool = False,
    ) -> None:
        self._is_wrapped = is_wrapped
        self._probe = Probe(root, environ, runtime_tool)
        self._found: dict[str, list[Device]] = {}
        self.problems = self._probe.problems

    @property
    def devices(self) -> list[Device]:
        """Return the devices that `--sku auto` considers."""
        return [
            gpu
            for backend in BACKENDS.values()
            if backend.is_automatic
            for gpu in self._devices_of(backend)
        ]

    def describe(self) -> str:
        return ", ".join(sorted({gpu.sku or gpu.arch for gpu in self.devices})) or "none"

    def devices_for(self, target: Target) -> list[Device]:
        found = self._devices_of(backend_of(target))
        if self._is_wrapped and target.is_gpu and not found:
            return [_behind_wrapper(target)]
        if target.sku == target.backend != target.arch:  # Vulkan's one SKU has many families
            return [gpu for gpu in found if gpu.arch == target.arch]
        return [gpu for gpu in found if target.sku in (gpu.sku, gpu.arch)]

    def simulator_for(self, target: Target) -> Simulator | None:
        return None

    def is_still_listed(self, device: Device) -> bool:
        if device.simulated or device.found_by == WRAPPER:
            return True
        return device.key in {gpu.key for gpu in backend_of(device.target).detect(self._probe)}

    def target(self, sku: str) -> Target:
        """Return what --sku means here.

        An architecture takes the name of the one SKU of it that is present, and keeps its own code.
        `vulkan` takes the architecture of the device that is present.
        """
        if sku.lower() != "auto":
            named = target_named(sku)
            if named.sku != named.arch:
                return named
            present = list(dict.fromkeys(gpu.target for gpu in self.devices_for(named)))
            if named.arch == named.backend:
                return present[0] if present else named
            if len(present) != 1 or present[0].sku in (named.arch, named.backend):
                return named
            return replace(present[0], is_generic=True)
        if usable := [gpu for gpu in self.devices if backend_of(gpu.target).can_target(gpu)]:
            return max(usable, key=lambda gpu: gpu.compute_units or 0).target
        if self.problems:  # falling back to the CPU would turn a wedged GPU runner green
            raise InfrastructureError(f"{self.problems[0]} Or name the SKU with --sku.")
        for gpu in self.devices:
            if (gpu.compute_units or _LARGEST_INTEGRATED + 1) > _LARGEST_INTEGRATED:
                problem = f"the GPU here is a {gpu.arch}, which IREE cannot compile for"
                fix = "Give --sku cpu to run without it, or --sku vulkan to run on it that way."
                raise InfrastructureError(f"{problem}. {fix}")
        return CPU

    def _devices_of(self, backend: Backend) -> list[Device]:
        if backend.name not in self._found:
            self._found[backend.name] = backend.detect(self._probe)
        return self._found[backend.name]


class SimulatedMachine(Machine):
    """The machine of --simulate: `count` simulated GPUs of any AMD SKU, in place of real ones."""

    def __init__(
        self, options: RunOptions, environ: Mapping[str, str], cache: Cache, count: int
    ) -> None:
        super().__init__(environ=environ)
        self._options, self._environ, self._cache, self._count = options, environ, cache, count
        self._simulators: dict[Target, Simulator] = {}

    @property
    def devices(self) -> list[Device]:
        return self.devices_for(self.target(self._options.sku))

    def target(self, sku: str) -> Target:
        target = target_named(_DEFAULT_SKU if sku.lower() == "auto" else sku)
        if target.backend != Rocm.name:
            fix = f"Give one such as --sku {_DEFAULT_SKU}, or leave out --simulate."
            raise UsageError(f"only AMD GPUs can be simulated, and {target.sku} is none. {fix}")
        return target

    def devices_for(self, target: Target) -> list[Device]:
        if not (simulator := self.simulator_for(target)):
            return super().devices_for(target)
        return [
            Device(
                backend=target.backend,
                arch=target.arch,
                sku=None if target.sku == target.arch else target.sku,
                name=simulator.name,
                uri="hip://0",  # each is alone in its process
                key=f"simulated-{index}",
                found_by="--simulate",
                simulated=True,
            )
            for index in range(self._count)
        ]

    def simulator_for(self, target: Target) -> Simulator | None:
        if target.backend != Rocm.name or target.arch == target.backend:
            return None
        if target not in self._simulators:
            program = find_simulator(self._options.simulator, self._environ)
            found = simulator_for(target, program, self._environ)
            digest = key_of([self._cache.digest(path) for path in found.files])
            found = dataclasses.replace(
                found, digest=digest, checks_races=self._options.check_races
            )
            if found.checks_races and found.has_config:
                found = dataclasses.replace(found, gpu=str(self._race_config(Path(found.gpu))))
            self._simulators[target] = found
        return self._simulators[target]

    def _race_config(self, config: Path) -> Path:
        text = with_race_detector(config.read_text(errors="replace"))

        def write(folder: Path) -> None:
            (folder / config.name).write_text(text)

        entry = self._cache.ensure("generated", key_of("race config", config.name, text), write)
        return entry.folder / config.name


def lease_folder() -> Path:
    # Not under the cache or TMPDIR: jobs that share a GPU often differ in both.
    folder = Path(os.environ.get("IREE_CI_LEASE_DIR") or "/tmp/iree-ci-leases")
    with suppress(FileExistsError):
        folder.mkdir(parents=True)
        folder.chmod(0o1777)
    return folder


class DevicePool:
    """Leases each device to one case at a time, across all jobs on the host."""

    def __init__(
        self, on_wait: Callable[[str], None] = lambda _: None, own_folder: Path | None = None
    ) -> None:
        """Keep the locks of simulated devices in `own_folder`, where no other job waits."""
        self._own_folder = own_folder
        self._on_wait = on_wait
        self._lost: dict[str, str] = {}
        self._ours: set[str] = set()

    def mark_lost(self, device: Device, reason: str) -> None:
        self._lost.setdefault(device.key, reason)

    @contextmanager
    def lease(self, devices: Sequence[Device]) -> Iterator[Device]:
        """Hold whichever of the devices is free first."""
        descriptor, device = self._acquire(devices)
        self._ours.add(device.key)
        try:
            yield device
        finally:
            self._ours.discard(device.key)
            os.close(descriptor)

    def _acquire(self, devices: Sequence[Device]) -> tuple[int, Device]:
        folder = (self._own_folder if devices[0].simulated else None) or lease_folder()
        polls, pause = 0, _POLL_SECONDS / 32  # a small case soon lets go
        while working := [device for device in devices if device.key not in self._lost]:
            for device in working:
                if (descriptor := try_lock(folder / safe_name(device.key))) is not None:
                    if device.key not in self._lost:  # its last holder may have just found it so
                        return descriptor, device
                    os.close(descriptor)
            # A wait for this job's own cases is no news.
            if self._ours.isdisjoint(device.key for device in working):
                polls += 1
                if polls == _MENTION_AFTER_POLLS:
                    self._on_wait(f"waiting for a GPU that is leased (locks are in {folder})")
            cancel.sleep(pause)
            pause = min(2 * pause, _POLL_SECONDS)
        raise InfrastructureError(self._lost[devices[0].key])


def _behind_wrapper(target: Target) -> Device:
    """Return a placeholder for the GPU that a wrapper may provide, where none is visible to us."""
    return Device(
        backend=target.backend,
        arch=target.arch,
        sku=None if target.sku == target.arch else target.sku,
        uri=target.backend,
        key=f"wrapped-{target.sku}",
        found_by=WRAPPER,
    )
