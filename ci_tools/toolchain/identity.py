"""Identifies a compiler or a runtime by the content of all that runs when it is started."""

import os
import re
import shutil
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from ci_tools.toolchain.cache.artifacts import Artifact, watched
from ci_tools.toolchain.cache.store import Cache
from ci_tools.util.files import key_of
from ci_tools.util.process import Finished, run_process

_SCRIPT_BYTES = 1 << 16
_MOST_FOLLOWED = 200
_SYSTEM_FOLDERS = re.compile(r"(/usr)?/(lib(32|64|exec)?|s?bin)/|/etc/")
_OF_A_COMPILER = re.compile(r"iree|mlir|llvm|lld", re.IGNORECASE)
_LOADED_LATE = re.compile(r"lib(amdhip64|hsa-runtime64|cuda|vulkan|iree\w*)\.so")
_LOADED = re.compile(r"(?:calling init|initialize program): (.+)$|^\++<(.+?)> ", re.MULTILINE)
# A word of a script, with the command or redirection before it.
_WORD = re.compile(r"""(\bsource\s|\bcat\s|(?<!\S)\.\s|[<>])?\s*("[^"\n]*"|[^\s"'<>;|&()=`]+)""")
_AFTER_VARIABLE = re.compile(r"^(?:.*[)}]|\$\w+)?/")

_COMPILER_PARTS = (
    "iree-lld",
    "libIREECompiler.*",
    "../lib/libIREECompiler.*",
    "../lib64/libIREECompiler.*",
)
_LIBRARY = "libIREECompiler"
_LINKERS = ("iree-lld", "lld", "ld.lld")


@dataclass(frozen=True)
class _Observed:
    finished: Finished
    files: tuple[Path, ...]


def follow(programs: Iterable[Path], environment: Mapping[str, str]) -> list[Path]:
    """Return the programs, and for each script among them what it starts or reads, in turn."""
    found = list(dict.fromkeys(programs))
    for path in found:  # which grows
        if len(found) < _MOST_FOLLOWED and not _is_binary(path):
            named = _of_interest(_named_in(path, environment))
            found += [other for other in dict.fromkeys(named) if other not in found]
    return found


def libraries_chosen_by(environment: Mapping[str, str]) -> list[Path]:
    """Find the libraries of IREE and of GPU drivers in the places that variables name.

    A driver is loaded only once a device is opened, so `observe` does not see it.
    """
    places = (environment.get(name, "") for name in ("LD_LIBRARY_PATH", "IREE_HIP_DYLIB_PATH"))
    found = []
    for place in map(Path, re.findall(r"(?<![^:;])/[^:;]*", ":".join(places))):
        with suppress(OSError):
            beside = sorted(place.iterdir()) if place.is_dir() else [place]
            found += [path.resolve() for path in beside if _LOADED_LATE.match(path.name)]
    return [path for path in dict.fromkeys(found) if path.is_file() and os.access(path, os.R_OK)]


@dataclass(frozen=True)
class ToolIdentity:
    """The files that run when a tool is started, and one hash of them all."""

    digest: str  # unlike any other, when what runs is not known, so that nothing is reused
    files: tuple[Artifact, ...]
    is_known: bool
    about: str | None = None  # what --version printed, if it worked


def identify_compiler(
    shim: Path, environment: Mapping[str, str], seconds: float, cache: Cache
) -> ToolIdentity:
    """Identify the compiler.

    iree-compile is a shim, so the library and the linker beside it count too.
    """
    own = [watched(path, cache) for path in (shim, *_parts_beside(shim))]
    seen = _observe([shim, "--version"], environment, seconds, cache)
    behind = follow([shim, *seen.files], environment)
    natives = _natives(behind)
    behind += [part for path in natives for part in _parts_beside(path)]
    if not any(path.name in _LINKERS for path in behind):
        folders = [
            str(native.resolve().parent / to)
            for native in natives
            for to in ("", "../llvm-project/bin")
        ]
        search = os.pathsep.join([*folders, environment["PATH"]])
        behind += [Path(found) for name in _LINKERS if (found := shutil.which(name, path=search))]
    about = seen.finished.stdout if seen.finished.ok else None
    # A program that does not start has not loaded the library that lies beside it.
    said = [] if _is_binary(shim) and about is not None else [about]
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
            seen = _observe([program, "--help"], environment, seconds, cache)
            found = follow([*found, *seen.files], environment)
            if _is_binary(program) and not seen.finished.ok:
                said.append(f"{program.name} does not start")
        behind += found
        is_known &= bool(_natives(found))
    return _identity(own, behind, said, is_known, None, cache)


def _is_binary(path: Path) -> bool:
    with path.open("rb") as stream:
        return b"\0" in stream.read(512)


def _observe(
    command: Sequence[str | Path], environment: Mapping[str, str], seconds: float, cache: Cache
) -> _Observed:
    """Run a harmless command, while the loader and bash log each file that they start or load."""
    with cache.scratch() as folder:
        (folder / "start.sh").write_text(
            'exec 97>>"$LD_DEBUG_OUTPUT.bash"; BASH_XTRACEFD=97; '
            "PS4='+<${BASH_SOURCE-}> '; set -x\n"
        )
        logging = {"LD_DEBUG": "libs", "LD_DEBUG_OUTPUT": str(folder / "log")}
        logging["BASH_ENV"] = str(folder / "start.sh")
        finished = run_process(command, timeout=seconds, cwd=folder, env={**logging, **environment})
        log = "\n".join(os.fsdecode(path.read_bytes()) for path in folder.glob("log.*"))
    names = sorted({"".join(groups) for groups in _LOADED.findall(log)})
    found = (
        name if "/" in name else shutil.which(name, path=environment["PATH"]) for name in names
    )
    return _Observed(finished, tuple(_of_interest(Path(path) for path in found if path)))


def _named_in(script: Path, environment: Mapping[str, str]) -> Iterator[Path]:
    with script.open("rb") as stream:
        text = os.fsdecode(stream.read(_SCRIPT_BYTES))
    words = [(before.strip(), word.strip('"')) for before, word in _WORD.findall(text)]
    written = {word for before, word in words if before == ">"}
    for before, word in words:
        for path in () if word in written else _meanings(word, script, environment):
            if before or path.suffix in (".sh", ".py") or os.access(path, os.X_OK):
                yield path


def _meanings(word: str, script: Path, environment: Mapping[str, str]) -> Iterator[Path]:
    word = re.sub(r"^(~|\$HOME|\$\{HOME\})(?=/)", lambda _: environment.get("HOME", ""), word)
    if "\0" in word:
        return
    if word.startswith("/"):
        yield Path(word)
    if (below := _AFTER_VARIABLE.sub("", word)) != word:  # such as "$(dirname "$0")/real"
        yield script.resolve().parent / below
    elif word.startswith("iree-") and (found := shutil.which(word, path=environment["PATH"])):
        yield Path(found)


def _of_interest(paths: Iterable[Path]) -> Iterator[Path]:
    """Leave out the system's shell and C library, which do not affect what is compiled."""
    for path in paths:
        is_system = _SYSTEM_FOLDERS.match(str(path)) and not _OF_A_COMPILER.search(str(path))
        is_virtual = str(path).startswith(("/proc/", "/sys/"))
        is_readable = os.path.isfile(path) and os.access(path, os.R_OK)  # noqa: PTH113
        if path.is_absolute() and is_readable and not (is_system or is_virtual):
            yield path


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
    """Return IREE's own programs and libraries."""
    named = (path for path in paths if "iree" in f"{path.name} {path.resolve().name}".lower())
    return list(filter(_is_binary, named))


def _parts_beside(program: Path) -> list[Path]:
    folder = program.resolve().parent
    parts = {path.resolve() for name in _COMPILER_PARTS for path in folder.glob(name)}
    return sorted(filter(Path.is_file, parts))
