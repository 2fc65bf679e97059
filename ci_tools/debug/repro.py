"""Says how this machine, its tools and its options differ from those of a recorded run."""

import os
from collections.abc import Iterable

from msgspec.structs import asdict

from ci_tools import __version__
from ci_tools.model.results import RunRecord
from ci_tools.model.target import Device
from ci_tools.run.config import Config
from ci_tools.run.identity import LOCAL_OPTIONS
from ci_tools.run.recorded import NOT_REPLAYED
from ci_tools.toolchain.backends.cpu import describe_host
from ci_tools.util.environment import passed_by_name, recorded_environment


def machine_differences(run: RunRecord, config: Config) -> list[str]:
    tools = config.toolchain.record()
    only_compiles = config.options.compile_only and config.options.wants_simulator
    has_gpus = config.target.is_gpu and not only_compiles
    gpus = config.machine.devices_for(config.target) if has_gpus else []
    facts = {
        "SKU": (run.sku, config.target.sku),
        "compiler": (
            f"{run.toolchain.compiler} ({run.toolchain.compiler_sha256[:12]})",
            f"{tools.compiler} ({tools.compiler_sha256[:12]})",
        ),
        "runtime": (
            f"{run.toolchain.runtime} ({run.toolchain.runtime_sha256[:12]})",
            f"{tools.runtime} ({tools.runtime_sha256[:12]})",
        ),
        "iree-ci": (run.version, __version__),
        "processor": (run.host.cpu, describe_host().cpu),
        "simulator": (_simulators(run.devices), _simulators(gpus)),
        "GPU partition": (_partitions(run.devices), _partitions(gpus)),
    }
    then, here = asdict(run.options), asdict(config.options)
    for name in sorted(then.keys() - LOCAL_OPTIONS - NOT_REPLAYED - {"sku", "toolchain", "env"}):
        facts[name.replace("_", " ")] = (_shown(then[name]), _shown(here[name]))
    environment = recorded_environment(config.options.env)
    for name in sorted({*run.environment, *environment} - {"PATH"}):
        facts[name] = (run.environment.get(name, ""), environment.get(name, ""))
    found = [
        f"{name}: was {was or 'none'}, is {now or 'none'}"
        for name, (was, now) in facts.items()
        if was != now
    ]
    unset = (name for name in passed_by_name(config.options.env) if name not in os.environ)
    found += [f"{name}: was passed by name, and is not set here" for name in unset]
    if run.toolchain.release and run.toolchain.release != tools.release:
        found.append(f"for the recorded release, add --toolchain {run.toolchain.release}")
    return found


def _simulators(gpus: Iterable[Device]) -> str:
    return " ".join(sorted({gpu.name for gpu in gpus if gpu.simulated}))


def _partitions(gpus: Iterable[Device]) -> str:
    return " ".join(sorted({gpu.partition for gpu in gpus}))


def _shown(value: object) -> str:
    return " ".join(value) if isinstance(value, tuple) else str(value or "")
