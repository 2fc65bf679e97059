"""Checks that a bundle fits the SKU, the options, the runtime and the processor of a run."""

import re
from pathlib import PurePath

from msgspec.structs import asdict, replace

from ci_tools.model.case import Skip
from ci_tools.model.options import RunOptions, SuiteOptions
from ci_tools.model.target import Target
from ci_tools.run.bundle_format import Bundle
from ci_tools.toolchain.backends.cpu import cpu_features
from ci_tools.toolchain.backends.machine import Machine
from ci_tools.toolchain.backends.registry import target_named
from ci_tools.toolchain.toolchain import Toolchain
from ci_tools.util.errors import InfrastructureError, UsageError

# The x86 and Arm features that code generation uses; the kernel lists many others.
_INSTRUCTION_SETS = re.compile("avx|amx|sse|fma|f16c|bmi|sve|sme|asimd|i8mm|bf16")


def bundle_target(bundle: Bundle, options: RunOptions, machine: Machine) -> Target:
    """Return the target to run on. A bundle for an architecture serves the SKUs that are alike."""
    made_for = bundle.index.target
    if options.spec or options.no_spec or options.compile_flag:
        raise UsageError("a bundle is compiled already. Give specs and flags to `iree-ci bundle`.")
    sku = made_for.sku if options.sku.lower() == "auto" else options.sku
    asked = target_named(sku)
    if not asked.is_one_of((made_for.sku,)) and not made_for.is_one_of((asked.sku,)):
        problem = f"{bundle.path} was made for {made_for.sku}, not {sku}"
        raise UsageError(f"{problem}. Make one with `iree-ci bundle --sku {sku}`.")
    target = machine.target(sku if made_for.sku == made_for.arch else made_for.sku)
    if made_for.compiled_as == made_for.arch and target.sku not in (target.arch, target.backend):
        target = replace(target, is_generic=True)
    if difference := _difference_on(target, bundle):
        problem = f"{bundle.path} was made for {made_for.sku}, and does not serve {target.sku}"
        fix = f"Make one with `iree-ci bundle --sku {target.sku}`."
        raise UsageError(f"{problem}: {difference}. {fix}")
    if target.is_gpu and not options.compile_only and not machine.devices_for(target):
        problem = f"{bundle.path} was made for {made_for.sku}, and none is visible here"
        fix = "Run it on that GPU, or make a bundle for this machine."
        raise InfrastructureError(f"{problem} (GPUs: {machine.describe()}). {fix}")
    return target


def shaping_options(suite_options: SuiteOptions, options: RunOptions) -> dict[str, str]:
    """Return the options that act when a bundle is made, with only the name of each path."""
    shaping = {}
    for name, value in (asdict(suite_options) | {"spec_dir": options.spec_dir}).items():
        if value and not isinstance(value, bool):  # the switches act on a loaded case
            values = value if isinstance(value, tuple) else (value,)
            shaping[f"--{name.replace('_', '-')}"] = " ".join(
                PurePath(path).name for path in values
            )
    return shaping


def check_options_fit(bundle: Bundle, suite_options: SuiteOptions, options: RunOptions) -> None:
    """Refuse an option that can no longer have its effect, so that none is silently dropped."""
    for flag, value in shaping_options(suite_options, options).items():
        if bundle.index.made_with.get(flag) != value:
            problem = f"{bundle.path} was not made with {flag} {value}, and is compiled already"
            raise UsageError(f"{problem}. Give {flag} to `iree-ci bundle`.")


def _difference_on(target: Target, bundle: Bundle) -> str | None:
    if target == bundle.index.target:
        return None
    if bundle.index.unlike_skus is None:
        # All that such an early bundle shows of other SKUs is the cases that it left to them.
        left = (case.id for case in bundle.cases for skip in case.skips if _leaves_to(skip, target))
        return next((f"{case_id} is only for that SKU" for case_id in left), None)
    return bundle.index.unlike_skus.get(target.sku)


def _leaves_to(skip: Skip, target: Target) -> bool:
    return skip.reason.startswith("only for ") and target.sku in re.split("[, ]+", skip.reason)


def check_bundle_runs_here(bundle: Bundle, toolchain: Toolchain) -> None:
    toolchain.tool("iree-run-module")
    made_with, runtime = bundle.index.toolchain, toolchain.runtime_version
    fitting = {made_with.runtime, made_with.compiler_version} - {""}
    # A build tree has no version to go by; there a module that does not load says so itself.
    if runtime and fitting and runtime not in fitting:
        release = made_with.release
        raise InfrastructureError(
            f"{bundle.path} was compiled by IREE {release}, and the runtime here is {runtime}. "
            f"Install iree-base-runtime=={release}, or pass --toolchain {release}."
        )
    lacking = set(bundle.index.cpu_features) - cpu_features()
    if needed := sorted(name for name in lacking if _INSTRUCTION_SETS.match(name)):
        problem = (
            f"{bundle.path} was compiled for a processor with {', '.join(needed)}, which this lacks"
        )
        fix = "Bundle with --compile-flag=--iree-llvmcpu-target-cpu=generic."
        raise InfrastructureError(f"{problem}. {fix}")
