"""What child processes may see of our environment."""

import os
import re
from collections.abc import Mapping, Sequence

from ci_tools.util.errors import readable
from ci_tools.util.secrets import SECRET_WORDS, conceal_variable, is_secret

# Enough to find libraries and the allotted devices. Nothing else can sway a verdict unrecorded.
_FOR_TOOLS = (
    "PATH",
    "LD_LIBRARY_PATH",
    "ROCM_PATH",
    "IREE_HIP_DYLIB_PATH",
    "HSA_OVERRIDE_GFX_VERSION",
    "ROCR_VISIBLE_DEVICES",
    "HIP_VISIBLE_DEVICES",
    "CUDA_VISIBLE_DEVICES",
    "CUDA_DEVICE_ORDER",
    "VK_ICD_FILENAMES",
    "VK_DRIVER_FILES",
)
# Passed on, yet of no interest in results. A GitHub runner sweeps leftovers by the last one.
_HOUSEKEEPING = ("HOME", "TMPDIR", "RUNNER_TRACKING_ID")
_SECRET = re.compile(SECRET_WORDS, re.IGNORECASE)
# Settings of GPU runtimes and simulators, which must not cost a compile.
_OF_DEVICES = re.compile(
    r"(HSA|HSAKMT|HIP|IREE_HIP|ROC|ROCR|GPU|AMD_LOG|AMD_SERIALIZE|RJ|CUDA|VK)_"
)
VARIABLE_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")


def variables_of(settings: Sequence[str]) -> dict[str, str]:
    """Return what --env gives. A bare name has the value that it has here, which is concealed."""
    variables = {}
    for name, sign, value in (setting.partition("=") for setting in settings):
        if sign:
            variables[name] = value
        elif name in os.environ:
            variables[name] = os.environ[name]
            conceal_variable(name, variables[name])
    return variables


def passed_by_name(settings: Sequence[str]) -> tuple[str, ...]:
    """Return the variables whose values --env takes from here. Those values are stored nowhere."""
    return tuple(setting for setting in settings if "=" not in setting)


def variables_for_key(settings: Sequence[str]) -> dict[str, str]:
    """Return what a hash must cover. A token changes from job to job, and sways no result."""
    return {name: value for name, value in variables_of(settings).items() if not is_secret(name)}


def for_the_compiler(variables: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in variables.items() if not _OF_DEVICES.match(name)}


def recorded_environment(settings: Sequence[str] = ()) -> dict[str, str]:
    """Return what the tools see, given these values of --env, short of those passed by name."""
    seen = {name: os.environ[name] for name in _FOR_TOOLS if name in os.environ}
    seen |= variables_of(settings) | {name: f"${{{name}}}" for name in passed_by_name(settings)}
    return {name: readable(value) for name, value in seen.items()}


def tool_environment(environ: Mapping[str, str] = os.environ) -> dict[str, str]:
    """Return the environment for the tools under test, which is an allow-list."""
    names = _FOR_TOOLS + _HOUSEKEEPING
    return {"PATH": os.defpath} | {name: environ[name] for name in names if name in environ}


def rocm_path(environ: Mapping[str, str] = os.environ) -> str:
    return environ.get("ROCM_PATH") or "/opt/rocm"


def helper_environment() -> dict[str, str]:
    """Return everything but secrets, for pip and git, which need the user's settings."""
    return {name: value for name, value in os.environ.items() if not _SECRET.search(name)}
