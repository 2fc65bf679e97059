"""What must be the same on two machines for their times to be comparable."""

from collections.abc import Sequence

from ci_tools.model.changes import Difference
from ci_tools.model.results import Host
from ci_tools.model.target import Device

MachineFacts = tuple[tuple[str, str], ...]  # each fact's name and value


def machine_of(sku: str, host: Host, devices: Sequence[Device]) -> MachineFacts:
    if sku == "cpu":
        return ("processor", host.cpu), ("cores", str(host.cores))
    if not (gpus := [gpu for gpu in devices if sku in (gpu.sku, gpu.arch)]):
        return ()  # it only compiled
    facts = {
        "GPU": {gpu.sku or gpu.name or gpu.arch for gpu in gpus},
        "partition": {gpu.partition or "whole card" for gpu in gpus},
        "compute units": {str(gpu.compute_units or "unknown") for gpu in gpus},
        "processor": {host.cpu},  # which launches the dispatches
    }
    return tuple((name, ", ".join(sorted(values))) for name, values in facts.items())


def machine_differences(base: MachineFacts, head: MachineFacts) -> list[Difference]:
    earlier = dict(base)
    return [
        Difference(name, earlier[name] or "unknown", value or "unknown")
        for name, value in head
        if earlier.get(name, value) != value
    ]


def unlike(base: MachineFacts, head: MachineFacts) -> list[str]:
    """The differences as phrases."""
    return [f"{it.what} was {it.base}, and is {it.head}" for it in machine_differences(base, head)]
