"""The machine of --simulate, whose GPUs are processes of AMD's simulator."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from ci_tools.model.options import RunOptions
from ci_tools.model.target import Device, Target
from ci_tools.toolchain.backends.machine import Machine
from ci_tools.toolchain.backends.registry import target_named
from ci_tools.toolchain.backends.rocm import Rocm
from ci_tools.toolchain.backends.rocm.simulator import (
    Simulator,
    find_simulator,
    simulator_for,
    with_race_detector,
)
from ci_tools.toolchain.cache.store import Cache
from ci_tools.util.errors import UsageError
from ci_tools.util.files import key_of

_DEFAULT_SKU = "mi300x"


class SimulatedMachine(Machine):
    """It has `count` devices of whichever AMD SKU is asked for. Real AMD GPUs are not used."""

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
            found = replace(found, digest=digest, checks_races=self._options.check_races)
            if found.checks_races and found.has_config:
                found = replace(found, gpu=str(self._race_config(Path(found.gpu))))
            self._simulators[target] = found
        return self._simulators[target]

    def _race_config(self, config: Path) -> Path:
        text = with_race_detector(config.read_text(errors="replace"))

        def write(folder: Path) -> None:
            (folder / config.name).write_text(text)

        entry = self._cache.ensure("generated", key_of("race config", config.name, text), write)
        return entry.folder / config.name
