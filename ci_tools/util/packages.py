"""Tells which optional packages are installed, without importing them."""

import importlib.util
from functools import cache

from ci_tools.util.errors import InfrastructureError


def installed_version(module: str) -> str | None:
    # That it is missing is not remembered, since a notebook may install it and try again.
    return _version_of(module) if importlib.util.find_spec(module) else None


@cache
def _version_of(module: str) -> str:
    from importlib import metadata  # slow to import

    try:
        return metadata.version(module)
    except metadata.PackageNotFoundError:  # onnxruntime is also shipped as onnxruntime-gpu
        return ",".join(map(metadata.version, metadata.packages_distributions().get(module, [])))


def require_onnx(module: str) -> str:
    """Return the version of a package from the onnx extra."""
    if (version := installed_version(module)) is None:
        fix = "Install iree-ci with its [onnx] extra, or `pip install onnx onnxruntime`."
        raise InfrastructureError(f"ONNX models need the {module} package. {fix}")
    return version
