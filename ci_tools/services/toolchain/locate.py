"""Finds IREE's native tools. pip's launchers are slow, and orphan the tool when killed."""

import importlib.util
import re
import sys
from dataclasses import dataclass
from pathlib import Path

from ci_tools.foundations.errors import InfrastructureError, UsageError
from ci_tools.foundations.system.environment import helper_environment
from ci_tools.foundations.system.files import absolute, key_of
from ci_tools.foundations.system.process import run_process, shorten
from ci_tools.services.store.cache import Cache

RELEASE = re.compile(r"v?(\d+\.\d+)(\.\d+)?(rc\d{8})?")
_NIGHTLIES = "https://iree.dev/pip-release-links.html"
_INSTALL_SECONDS = 1800
_IN_WHEELS = ("iree/compiler/_mlir_libs", "iree/_runtime_libs")


@dataclass(frozen=True)
class Installation:
    origin: str  # as --toolchain names it, or "installed"
    tool_folders: tuple[Path, ...]
    python_paths: tuple[Path, ...] = ()  # where its `iree` packages are, for the ONNX importer
    python: str = sys.executable


def locate(choice: str | None, cache: Cache, *, offline: bool = False) -> Installation:
    if choice is None:
        spec = importlib.util.find_spec("iree")
        found = spec.submodule_search_locations if spec else None
        return from_packages("installed", *(Path(folder).parent for folder in found or ()))
    if release := RELEASE.fullmatch(choice):
        return _release(f"{release[1]}{release[2] or '.0'}{release[3] or ''}", cache, offline)
    if Path(choice).is_dir():
        return _folder(absolute(choice))
    problem = f"--toolchain {choice} is neither a folder nor a release number"
    raise UsageError(f"{problem}. Give a build tree, an environment, or a number like 3.9.0.")


def from_packages(origin: str, *sites: Path, python: str = sys.executable) -> Installation:
    """The toolchain in folders that wheels were installed into."""
    folders = tuple(site / inner for site in sites for inner in _IN_WHEELS)
    return Installation(origin, folders, sites, python)


def pip_install(arguments: list[str], folder: Path, what: str) -> None:
    command = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--no-compile"]
    command += ["--only-binary=:all:", "--target", str(folder), *arguments]
    finished = run_process(command, timeout=_INSTALL_SECONDS, env=helper_environment())
    if not finished.ok:
        problem = f"could not install {what}. Check that it exists for this Python, and the network"
        raise InfrastructureError(f"{problem}.\n{shorten(finished.output, 1500)}")


def _folder(folder: Path) -> Installation:
    for site in (folder, *sorted(folder.glob("lib/python*/site-packages"))):
        if any((site / inner).is_dir() for inner in _IN_WHEELS):
            python = folder / "bin/python"
            return from_packages(
                str(folder), site, python=str(python) if python.exists() else sys.executable
            )
    folders = (folder / "tools", folder / "bin", folder)
    if not any(any(inner.glob("iree-*")) for inner in folders):
        problem = f"--toolchain {folder} holds none of IREE's tools, in itself, tools/ or bin/"
        raise InfrastructureError(f"{problem}. Build them, or name another folder.")
    return Installation(str(folder), folders, (folder / "compiler/bindings/python",))


def _release(version: str, cache: Cache, offline: bool) -> Installation:
    def install(folder: Path) -> None:
        if offline:
            problem = f"IREE {version} is not in the cache, and --offline is set"
            raise InfrastructureError(f"{problem}. Run once with a network.")
        wheels = [f"iree-base-{part}=={version}" for part in ("compiler", "runtime")]
        links = ["--find-links", _NIGHTLIES] if "rc" in version else []
        pip_install([*links, *wheels], folder, f"IREE {version}")

    key = key_of("release", version, sys.implementation.cache_tag, sys.platform)
    return from_packages(version, cache.ensure("toolchains", key, install).folder)
