"""Facts about the host's processor."""

import os
import platform
import re
from functools import cache
from pathlib import Path

from ci_tools.model.results import Host


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@cache
def cpu_identity() -> dict[str, str]:
    """All that `target-cpu=host` can depend on."""
    try:
        with Path("/proc/cpuinfo").open() as stream:
            first = stream.read(16384).partition("\n\n")[0]
    except OSError:
        first = ""
    names = "model name|cpu family|model|flags|Features|CPU implementer|CPU part"
    facts = dict(re.findall(rf"^({names})\s*: (.*)$", first, re.MULTILINE))
    return facts | {"machine": platform.machine()} if facts else {"host": platform.node()}


def cpu_features() -> set[str]:
    identity = cpu_identity()
    return set((identity.get("flags") or identity.get("Features", "")).split())


def describe_host() -> Host:
    cpu = cpu_identity().get("model name", platform.machine())
    system = f"{platform.system()} {platform.release()} {platform.machine()}"
    return Host(platform.node(), cpu, usable_cores(), system)
