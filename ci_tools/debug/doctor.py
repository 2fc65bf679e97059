"""Checks the toolchain, the devices, the cache and the disk."""

import importlib.util
import os
import shutil
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Literal

from ci_tools.model.case import Case, GeneratedFile, Module, Value
from ci_tools.run.config import Config
from ci_tools.run.outcome import result_of
from ci_tools.run.pipeline import Pipeline
from ci_tools.run.plan import plan_case
from ci_tools.run.simulator_checks import known_answers
from ci_tools.toolchain.backends.machine import lease_folder
from ci_tools.toolchain.backends.registry import backend_of, find_target
from ci_tools.util.errors import InfrastructureError, describe_os_error
from ci_tools.util.files import format_bytes
from ci_tools.util.secrets import scrub

_LOW_DISK_BYTES = 20 << 30  # about one SDXL model with its weights
_TRIAL = Case(
    "doctor",
    (Module(GeneratedFile("trial.program", "trial.mlir")),),
    inputs=(Value("4xf32=1 2 3 4"),),
    expect=(Value("4xf32=1 4 9 16"),),
    timeout=60,
)


@dataclass(frozen=True)
class Diagnosis:
    topic: str
    status: Literal["ok", "warning", "problem"]
    text: str


def examine(config: Config) -> list[Diagnosis]:
    checks: dict[str, Callable[[Config], Iterator[Diagnosis]]] = {
        "toolchain": _toolchain,
        "devices": _devices,
        "sku": _trial,
        "cache": _cache,
    }
    findings: list[Diagnosis] = []
    for topic, check in checks.items():
        try:
            findings.extend(check(config))
        except InfrastructureError as error:
            findings.append(Diagnosis(topic, "problem", str(error)))
        except OSError as error:
            findings.append(Diagnosis(topic, "problem", describe_os_error(error)))
    return list({finding.text: finding for finding in findings}.values())


def _toolchain(config: Config) -> Iterator[Diagnosis]:
    toolchain = config.toolchain
    record = toolchain.record()
    yield Diagnosis(
        "runtime", "ok", f"{record.runtime or 'no version'} at {toolchain.tool('iree-run-module')}"
    )
    for tool in ("iree-benchmark-module", "iree-dump-module"):
        toolchain.tool(tool)
    if not toolchain.find("iree-compile"):
        yield Diagnosis(
            "compiler", "warning", "none, so only bundles run. Install iree-base-compiler."
        )
        return
    yield Diagnosis(
        "compiler", "ok", f"{record.compiler or 'no version'} at {toolchain.tool('iree-compile')}"
    )
    toolchain.check_fit()
    if not all(map(importlib.util.find_spec, ("onnx", "onnxruntime"))):
        yield Diagnosis("onnx", "warning", "not installed. For ONNX models, add the [onnx] extra.")


def _devices(config: Config) -> Iterator[Diagnosis]:
    machine = config.machine
    asked = find_target(config.options.sku)
    devices = dict.fromkeys([*machine.devices, *(machine.devices_for(asked) if asked else ())])
    yield from (Diagnosis("devices", "problem", problem) for problem in machine.problems)
    if simulated := [gpu for gpu in devices if gpu.simulated]:
        sku, count = simulated[0].target.sku, len(simulated)
        yield Diagnosis("device", "ok", f"{count} simulated {sku} ({simulated[0].name})")
        return
    for gpu in devices:
        units = f"{gpu.compute_units} CUs" if gpu.compute_units else ""
        facts = ", ".join(
            filter(None, (gpu.name, gpu.arch, units, gpu.partition, f"from {gpu.found_by}"))
        )
        if gpu.sku:
            yield Diagnosis("device", "ok", f"{gpu.uri} is {gpu.sku} ({facts})")
        else:
            identity = f"PCI id {gpu.pci_id:#x}, " if gpu.pci_id else ""
            fix = (
                f"It counts as plain {gpu.arch}."
                if backend_of(gpu.target).can_target(gpu)
                else "IREE cannot target it."
            )
            yield Diagnosis(
                "device", "warning", f"{gpu.uri} is no known SKU ({identity}{facts}). {fix}"
            )
    if not devices:
        yield Diagnosis("devices", "ok", "no GPU is visible; --compile-only works for any SKU")
    elif not os.access(lease_folder(), os.W_OK):
        yield Diagnosis(
            "leases", "problem", f"{lease_folder()} cannot be written. Give it mode 1777."
        )
    if os.path.exists("/dev/kfd") and not os.access("/dev/kfd", os.R_OK | os.W_OK):  # noqa: PTH110
        group = os.stat("/dev/kfd").st_gid  # noqa: PTH116
        fix = f"Join its group, {group}; for a container, pass --group-add {group}."
        yield Diagnosis("devices", "problem", f"/dev/kfd cannot be opened. {fix}")


def _trial(config: Config) -> Iterator[Diagnosis]:
    """Compile and run a small program, since only that shows that the SKU works."""
    if not config.toolchain.find("iree-compile"):
        yield Diagnosis("sku", "ok", config.target.sku)
        return
    state = Pipeline().checked(plan_case(_TRIAL, config))
    result, failure = result_of(state), state.trace.failure
    # The reason for a fault of the machine may go on to advise this very command.
    reason = (failure and not failure.is_verdict and scrub(failure.problem)) or result.reason
    if result.outcome == "pass":
        yield Diagnosis("sku", "ok", f"{result.label}: a small program compiles, runs and is right")
        yield from _simulator(config) if config.options.is_simulated else ()
    else:
        yield Diagnosis(
            "sku",
            "problem",
            f"{result.label}: a small program fails at {result.stage}: {reason}",
        )


def _simulator(config: Config) -> Iterator[Diagnosis]:
    """Try the simulator. Its faults are warnings, since cases that avoid them can still run."""
    answers = list(known_answers(config, Pipeline().checked))
    if right := [answer.feature for answer in answers if not answer.problem]:
        yield Diagnosis("simulator", "ok", f"gets right: {', '.join(right)}")
    for feature, problem, was_tried in answers:
        if not was_tried:
            said = f"the known answer for {feature} could not be tried: {problem}"
            yield Diagnosis("simulator", "problem", said)
        elif problem:
            yield Diagnosis("simulator", "warning", f"gets {feature} wrong: {problem}")


def _cache(config: Config) -> Iterator[Diagnosis]:
    cache = config.cache
    yield (
        Diagnosis("cache", "problem", cache.warning)
        if cache.warning
        else Diagnosis("cache", "ok", str(cache.folder))
    )
    free = shutil.disk_usage(cache.root).free
    if free < _LOW_DISK_BYTES:
        fix = (
            "Large models need more: run `iree-ci cache trim`, or move the cache with --cache-dir."
        )
        yield Diagnosis("disk", "warning", f"only {format_bytes(free)} free. {fix}")
    else:
        yield Diagnosis("disk", "ok", f"{format_bytes(free)} free")
