"""Finds or installs the toolchain that --toolchain names: a folder, a release or a run's wheels.

It gives the native tools, since pip's launchers are slow, and orphan the tool when killed.
"""

import importlib.util
import os
import platform
import re
import shutil
import sys
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from ci_tools.toolchain.cache.store import Cache
from ci_tools.toolchain.github_api.artifacts import NoArtifactError, artifacts_of, unpack_artifact
from ci_tools.toolchain.github_api.client import GitHub, RefusedError
from ci_tools.toolchain.github_api.environment import RunArtifact, WorkflowRun, run_url, server_url
from ci_tools.toolchain.github_api.runs import MERGE_BASE, RunName, find_runs, parse_run_name
from ci_tools.util import http
from ci_tools.util.archive import TAR_SUFFIXES, unpack_tar
from ci_tools.util.environment import helper_environment
from ci_tools.util.errors import InfrastructureError, UsageError
from ci_tools.util.files import absolute, key_of
from ci_tools.util.process import run_process
from ci_tools.util.text import shorten

RELEASE = re.compile(r"v?(\d+\.\d+)(\.\d+)?(rc\d{8})?")
_NIGHTLY = re.compile(r"nightly(?::(\d{4})-?(\d\d)-?(\d\d))?")
_INSTALL_SECONDS = 1800
_TREE = "tree"  # where a cache entry holds what was in a tar file
_IN_WHEELS = ("iree/compiler/_mlir_libs", "iree/_runtime_libs")
_SITES = ("lib*/python*/site-packages", "lib*/python*/dist-packages")
_FOR_THE_BINDINGS = ("numpy>=2", "ml-dtypes>=0.5,!=0.7.0")  # what iree.runtime imports
_FORMS = (
    "a build tree, an environment, a release like 3.9.0, nightly[:DATE], commit:SHA, "
    "latest:BRANCH, run:ID or a workflow run's URL"
)

_PAGE_BYTES = 64 << 20
_WHEEL = re.compile(r"iree_base_(compiler|runtime)-(\d+\.\d+\.\d+rc\d{8})-")

REPOSITORY = "iree-org/iree"
_MOST_BYTES = 8 << 30
_WORKFLOW = "pkgci.yml"
_ARTIFACT = "linux_x86_64_release_packages"


@dataclass(frozen=True)
class Installation:
    """Where a toolchain's tools and Python packages are."""

    origin: str  # as --toolchain names it, or "installed"
    tool_folders: tuple[Path, ...]
    python_paths: tuple[Path, ...] = ()  # where its `iree` packages are, for the ONNX importer
    python: str = sys.executable


def locate(choice: str | None, cache: Cache, *, offline: bool = False) -> Installation:
    if choice is None:
        spec = importlib.util.find_spec("iree")
        found = spec.submodule_search_locations if spec else None
        return _from_packages("installed", *(Path(folder).parent for folder in found or ()))
    if release := RELEASE.fullmatch(choice):
        return _release(f"{release[1]}{release[2] or '.0'}{release[3] or ''}", cache, offline)
    if absolute(choice).is_dir():
        return _folder(absolute(choice))
    if nightly := _NIGHTLY.fullmatch(choice):
        return _release(_nightly("".join(nightly.groups("")), cache, offline), cache, offline)
    if (name := parse_run_name(choice)) and name.kind != MERGE_BASE:
        return _from_run(choice, name, cache, offline)
    if absolute(choice).is_file():
        if choice.endswith(TAR_SUFFIXES):
            return _from_tar(absolute(choice), cache)
        raise UsageError(f"--toolchain {choice} is a file. Name the folder that holds the tools.")
    raise UsageError(f"--toolchain {choice} is neither a folder nor a release. Give {_FORMS}.")


def python_for(
    bindings: Path, installation: Installation, cache: Cache, *, offline: bool
) -> tuple[str, tuple[Path, ...]]:
    """Return a Python that can import these bindings, and the folders that it needs on its path.

    IREE's wheels of a commit are built for one Python, which need not be the one that runs us.
    """
    minor = built_for(bindings)
    if minor == sys.version_info.minor or installation.python != sys.executable:
        return installation.python, ()
    if (python := _find_python(f"3.{minor}")) is None:
        problem = f"the device worker, which finds unwritten output, needs Python 3.{minor}"
        raise InfrastructureError(
            f"{problem}, as the toolchain's runtime was built for that. Put python3.{minor} on the "
            f'PATH, or in a workflow set python-version: "3.{minor}". --no-worker runs without it.'
        )

    def install(folder: Path) -> None:
        what = f"NumPy for Python 3.{minor}"
        if offline:
            raise _not_cached(what)
        _pip_install(["--python-version", f"3.{minor}", *_FOR_THE_BINDINGS], folder, what)

    key = key_of("for the bindings", _FOR_THE_BINDINGS, minor, sys.platform, platform.machine())
    return python, (cache.ensure("toolchains", key, install).folder,)


def built_for(extension: Path) -> int:
    """Return the minor version of the Python 3 that an extension needs: ours, if it names none."""
    tag = re.search(r"\.cpython-3(\d+)", extension.name)
    return int(tag[1]) if tag else sys.version_info.minor


def nightlies_url() -> str:
    return os.environ.get("IREE_CI_NIGHTLIES_URL") or "https://iree.dev/pip-release-links.html"


def nightly_versions() -> list[str]:
    """List the nightlies for which both wheels were built, oldest first."""
    with http.request("GET", nightlies_url()) as answer:
        if answer.status != 200:
            problem = f"{nightlies_url()} answered {answer.status}"
            raise InfrastructureError(f"{problem}. Try again, or name a release.")
        found = set(_WHEEL.findall(answer.read(_PAGE_BYTES).decode(errors="replace")))
    whole = {
        version for _, version in found if {("compiler", version), ("runtime", version)} <= found
    }
    return sorted(whole, key=lambda version: (version[-8:], *map(int, re.findall(r"\d+", version))))


def _find_python(version: str) -> str | None:
    """Return that Python from the PATH or a GitHub runner's tool cache, if it starts."""
    tool_cache = Path(os.environ.get("RUNNER_TOOL_CACHE", "/opt/hostedtoolcache"))
    cached = sorted(map(str, tool_cache.glob(f"Python/{version}.*/*/bin")))
    for folder in os.get_exec_path() + cached:
        if found := shutil.which(f"python{version}", path=folder):
            # A version manager's shim may stand for no Python, or for another in another folder.
            asked = [found, "-I", "-c", "import sys; print(sys.executable)"]
            if (finished := run_process(asked, timeout=60, env=helper_environment())).ok:
                return finished.stdout.strip()
    return None


def _from_packages(origin: str, *sites: Path, python: str = sys.executable) -> Installation:
    """Return the toolchain in folders that wheels were installed into."""
    folders = tuple(site / inner for site in sites for inner in _IN_WHEELS)
    return Installation(origin, folders, sites, python)


def _pip_install(arguments: list[str], folder: Path, what: str) -> None:
    command = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--no-compile"]
    command += ["--only-binary=:all:", "--target", str(folder), *arguments]
    finished = run_process(command, timeout=_INSTALL_SECONDS, env=helper_environment())
    if not finished.ok:
        problem = f"could not install {what}. Check that it exists for this Python, and the network"
        raise InfrastructureError(f"{problem}.\n{shorten(finished.output, 1500)}")


def _folder(folder: Path) -> Installation:
    # An environment's bin/ holds only launchers, so its packages are looked for beside it.
    root = folder.parent if folder.name == "bin" else folder
    for site in (folder, *(path for sites in _SITES for path in sorted(root.glob(sites)))):
        if any((site / inner).is_dir() for inner in _IN_WHEELS):
            python = root / "bin/python"
            return _from_packages(
                str(folder), site, python=str(python) if python.exists() else sys.executable
            )
    folders = (folder / "tools", folder / "bin", folder)
    if not any(path.is_file() for inner in folders for path in inner.glob("iree-*")):
        if (root / "pyvenv.cfg").exists():
            problem = f"--toolchain {folder} is an environment without IREE"
            fix = "Install iree-base-compiler and iree-base-runtime into it."
        else:
            problem = f"--toolchain {folder} holds none of IREE's tools, in itself, tools/ or bin/"
            fix = "Build them, or name another folder."
        raise InfrastructureError(f"{problem}. {fix}")
    tree = folder.parent if folder.name in ("tools", "bin") else folder
    packages = (tree / "compiler/bindings/python", tree / "python_packages/iree_compiler")
    return Installation(str(folder), folders, tuple(filter(Path.is_dir, packages)) or packages[:1])


def _not_cached(what: str) -> InfrastructureError:
    problem = f"{what} is not in the cache, and --offline is set"
    return InfrastructureError(f"{problem}. Run once with a network.")


def _nightly(day: str, cache: Cache, offline: bool) -> str:
    """Return the version of that day's nightly, or of the newest."""
    note = key_of("nightly", day)
    if (day or offline) and (known := cache.recall(note, str)):
        return known
    if offline:
        raise _not_cached(f"the nightly {day}".strip())
    versions = nightly_versions()
    if not (fitting := [version for version in versions if version.endswith(day)]):
        earlier = [version for version in versions if version[-8:] < day] or versions[:1]
        fix = f"A near one is {earlier[-1]}." if earlier else "Name a release."
        raise InfrastructureError(f"IREE has no nightly{f' of {day}' if day else ''}. {fix}")
    cache.note(note, fitting[-1])
    return fitting[-1]


def _from_run(choice: str, name: RunName, cache: Cache, offline: bool) -> Installation:
    asked = name.repository or REPOSITORY
    note = key_of("wheels", server_url(), asked, name.kind, name.value, name.artifact)
    known = cache.recall(note, str) if name.is_fixed or offline else None
    if not (entry := cache.find("toolchains", known) if known else None):
        if offline:
            raise _not_cached(f"the toolchain of {choice}")
        github = GitHub.from_environment(_repository_of(name))
        run, artifact = _find_wheels(github, name)
        origin = run_url(github.repository, run.id)
        origin += f"#{name.artifact}" if name.artifact else ""

        def install(folder: Path) -> str:
            with cache.scratch() as unpacked:
                unpack_artifact(github, artifact, unpacked, cache, _MOST_BYTES)
                if packed := _tar_in(unpacked):
                    unpack_tar(packed, folder / _TREE, _MOST_BYTES)
                    return origin
                wheels = _wheels_in(unpacked, origin)
                # They are built for one Python only, but the tools in them need none.
                tag = re.search(r"-cp3(\d+)-", wheels[0].name)
                python = ["--python-version", f"3.{tag[1]}"] if tag else []
                _pip_install(["--no-index", *python, *map(str, wheels)], folder, origin)
            return origin

        key = key_of("wheels", origin, artifact.id)
        entry = cache.ensure("toolchains", key, install)
        cache.note(note, key)
    if (entry.folder / _TREE).is_dir():
        return _unpacked(entry.folder / _TREE, entry.facts(str))
    return _from_packages(entry.facts(str), entry.folder)


def _from_tar(path: Path, cache: Cache) -> Installation:
    def unpack(folder: Path) -> None:
        unpack_tar(path, folder / _TREE, _MOST_BYTES)

    entry = cache.ensure("toolchains", key_of("tar", cache.digest(path)), unpack)
    return _unpacked(entry.folder / _TREE, str(path))


def _unpacked(tree: Path, origin: str) -> Installation:
    """Return the toolchain from a tar file, which holds a tree or only the tree's contents."""
    inner = list(tree.glob("*"))
    is_wrapped = len(inner) == 1 and inner[0].is_dir() and inner[0].name != "iree"
    try:
        return replace(_folder(inner[0] if is_wrapped else tree), origin=origin)
    except InfrastructureError as error:
        problem = f"{origin} holds none of IREE's tools, in tools/ or bin/"
        raise InfrastructureError(f"{problem}. Pack the build tree's own folder.") from error


def _release(version: str, cache: Cache, offline: bool) -> Installation:
    def install(folder: Path) -> None:
        if offline:
            raise _not_cached(f"IREE {version}")
        wheels = [f"iree-base-{part}=={version}" for part in ("compiler", "runtime")]
        links = ["--find-links", nightlies_url()] if "rc" in version else []
        _pip_install([*links, *wheels], folder, f"IREE {version}")

    key = key_of("release", version, sys.implementation.cache_tag, sys.platform)
    return _from_packages(version, cache.ensure("toolchains", key, install).folder)


def _repository_of(name: RunName) -> str:
    """Return IREE's repository, unless the run is of the workflow's own.

    No two repositories share a run's id.
    """
    own = os.environ.get("GITHUB_REPOSITORY")
    if name.repository or name.kind != "run" or own in (None, "", REPOSITORY):
        return name.repository or REPOSITORY
    github = GitHub.from_environment()
    with suppress(RefusedError):
        github.get(f"actions/runs/{name.value}", WorkflowRun)
        return github.repository
    return REPOSITORY


def _tar_in(folder: Path) -> Path | None:
    """Return the packed tree, where that is what the artifact holds."""
    packed = (path for path in sorted(folder.rglob("*")) if path.name.endswith(TAR_SUFFIXES))
    return None if any(folder.rglob("iree_*.whl")) else next(packed, None)


def _find_wheels(github: GitHub, name: RunName) -> tuple[WorkflowRun, RunArtifact]:
    """Find the run and the artifact that hold the wheels.

    A run whose tests failed still serves, since its wheels are uploaded first.
    """
    wanted = name.artifact or _ARTIFACT
    state = f"has no artifact {wanted!r}"
    # A team that names its own artifact has its own workflow too.
    for run in find_runs(github, name, None if name.artifact else _WORKFLOW):
        for artifact in artifacts_of(github, run.id):
            if artifact.name == wanted and not artifact.expired:
                return run, artifact
            if artifact.name == wanted:
                state = "has wheels that have expired"
    problem = f"{name.kind} {name.value} in {github.repository} {state}"
    raise NoArtifactError(f"{problem}. Take a commit near it, or a nightly.")


def _wheels_in(folder: Path, origin: str) -> list[Path]:
    """Return the compiler's and the runtime's wheels. Until late 2024 their names lacked `base`."""
    wheels = []
    for part in ("compiler", "runtime"):
        if not (found := sorted(folder.rglob(f"iree_*{part}-*.whl"))):
            problem = f"the artifact of {origin} holds no wheel of IREE's {part}, and no tar file"
            raise InfrastructureError(f"{problem}. Name the right one, as in run:ID#ARTIFACT.")
        wheels.append(found[0])
    return wheels
