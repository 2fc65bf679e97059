"""Finds the files that really run when a tool is started, behind wrappers and library paths."""

import os
import re
import shutil
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from ci_tools.toolchain.cache.store import Cache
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


@dataclass(frozen=True)
class Observed:
    finished: Finished
    files: tuple[Path, ...]


def is_binary(path: Path) -> bool:
    with path.open("rb") as stream:
        return b"\0" in stream.read(512)


def observe(
    command: Sequence[str | Path], environment: Mapping[str, str], seconds: float, cache: Cache
) -> Observed:
    """Runs a harmless command, while the loader and bash log each file that they start or load."""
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
    found = (it if "/" in it else shutil.which(it, path=environment["PATH"]) for it in names)
    return Observed(finished, tuple(_of_interest(Path(it) for it in found if it)))


def follow(programs: Iterable[Path], environment: Mapping[str, str]) -> list[Path]:
    """The programs, and for each script among them what it starts or reads, in turn."""
    found = list(dict.fromkeys(programs))
    for path in found:  # which grows
        if len(found) < _MOST_FOLLOWED and not is_binary(path):
            named = _of_interest(_named_in(path, environment))
            found += [it for it in dict.fromkeys(named) if it not in found]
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
    """Leaves out the system's shell and C library, which do not affect what is compiled."""
    for path in paths:
        is_system = _SYSTEM_FOLDERS.match(str(path)) and not _OF_A_COMPILER.search(str(path))
        is_virtual = str(path).startswith(("/proc/", "/sys/"))
        is_readable = os.path.isfile(path) and os.access(path, os.R_OK)  # noqa: PTH113
        if path.is_absolute() and is_readable and not (is_system or is_virtual):
            yield path
