"""Identifies a compiler or a runtime by the content of all that runs when it is started."""

import os
import shutil
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from ci_tools.toolchain.cache.artifacts import Artifact
from ci_tools.toolchain.cache.store import Cache
from ci_tools.toolchain.cache.watch import watched
from ci_tools.toolchain.programs import follow, is_binary, observe
from ci_tools.util.files import key_of

_COMPILER_PARTS = (
    "iree-lld",
    "libIREECompiler.*",
    "../lib/libIREECompiler.*",
    "../lib64/libIREECompiler.*",
)
_LIBRARY = "libIREECompiler"
_LINKERS = ("iree-lld", "lld", "ld.lld")


@dataclass(frozen=True)
class ToolIdentity:
    digest: str  # unlike any other, when what runs is not known, so that nothing is reused
    files: tuple[Artifact, ...]
    is_known: bool
    about: str | None = None  # what --version printed, if it worked


def identify_compiler(
    shim: Path, environment: Mapping[str, str], seconds: float, cache: Cache
) -> ToolIdentity:
    """iree-compile is a shim, so the library and the linker beside it count too."""
    own = [watched(path, cache) for path in (shim, *_parts_beside(shim))]
    seen = observe([shim, "--version"], environment, seconds, cache)
    behind = follow([shim, *seen.files], environment)
    natives = _natives(behind)
    behind += [part for path in natives for part in _parts_beside(path)]
    if not any(path.name in _LINKERS for path in behind):
        folders = [
            str(it.resolve().parent / to) for it in natives for to in ("", "../llvm-project/bin")
        ]
        search = os.pathsep.join([*folders, environment["PATH"]])
        behind += [Path(it) for name in _LINKERS if (it := shutil.which(name, path=search))]
    about = seen.finished.stdout if seen.finished.ok else None
    # A program that does not start has not loaded the library that lies beside it.
    said = [] if is_binary(shim) and about is not None else [about]
    libraries = {path.resolve() for path in behind if path.name.startswith(_LIBRARY)}
    if len(libraries) > 1:  # then a search path chooses among them
        said += [cache.digest(path) for path in seen.files if path.resolve() in libraries]
    return _identity(own, behind, said, bool(natives), about, cache)


def identify_runtime(
    tools: Sequence[Path], environment: Mapping[str, str], seconds: float, cache: Cache
) -> ToolIdentity:
    own = [watched(tool, cache) for tool in tools]
    behind: list[Path] = []
    said: list[str] = []
    is_known = True
    for tool in tools:
        found = follow([tool], environment)
        # A wrapper may take a GPU, so it is started only if its text does not say what it runs.
        for program in _natives(found) or [tool]:
            seen = observe([program, "--help"], environment, seconds, cache)
            found = follow([*found, *seen.files], environment)
            if is_binary(program) and not seen.finished.ok:
                said.append(f"{program.name} does not start")
        behind += found
        is_known &= bool(_natives(found))
    return _identity(own, behind, said, is_known, None, cache)


def _identity(
    own: Sequence[Artifact],
    behind: Iterable[Path],
    said: Sequence[str | None],
    is_known: bool,
    about: str | None,
    cache: Cache,
) -> ToolIdentity:
    others = [watched(path, cache) for path in set(behind) - {file.path for file in own}]
    hashes = [file.sha256 for file in own]
    extra = sorted({file.sha256 for file in others} - set(hashes))
    digest = key_of(hashes, *extra, *said) if is_known else os.urandom(32).hex()
    return ToolIdentity(digest, (*own, *others), is_known, about)


def _natives(paths: Iterable[Path]) -> list[Path]:
    """IREE's own programs and libraries."""
    named = (it for it in paths if "iree" in f"{it.name} {it.resolve().name}".lower())
    return list(filter(is_binary, named))


def _parts_beside(program: Path) -> list[Path]:
    folder = program.resolve().parent
    parts = {path.resolve() for name in _COMPILER_PARTS for path in folder.glob(name)}
    return sorted(filter(Path.is_file, parts))
