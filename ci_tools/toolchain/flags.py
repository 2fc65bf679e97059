"""Compiler flags: those that iree-ci sets, each release's spelling, and the files they name."""

import mmap
import os
import re
from collections.abc import Callable, Sequence
from itertools import islice
from pathlib import Path

from ci_tools.model.case import File, LocalFile
from ci_tools.toolchain.cache.artifacts import Artifact
from ci_tools.toolchain.cache.store import Cache
from ci_tools.util import limits
from ci_tools.util.errors import UsageError
from ci_tools.util.files import absolute, key_of
from ci_tools.util.flags import name_of

REPEAT_FLAG = "--iree-hal-benchmark-dispatch-repeat-count"  # launches of each dispatch in a call
DEMOTE_F64 = "--iree-input-demote-f64-to-f32"  # on by default, so a function would refuse f64
STAGES_FLAG = "--iree-llvmgpu-prefetch-num-stages"

# (old, new): a name, or the start of a family of names.
_RENAMED = (
    ("--iree-hip-", "--iree-rocm-"),
    ("--iree-hal-cuda-llvm-target-arch", "--iree-cuda-target"),
    ("--iree-flow-split-matmul-reduction", "--iree-dispatch-creation-split-matmul-reduction"),
    ("--iree-dispatch-creation-experimental-data-tiling", "--iree-dispatch-creation-data-tiling"),
    ("--iree-opt-splat-parameters", "--iree-parameter-splat"),
    ("--iree-opt-export-parameters", "--iree-parameter-export"),
    ("--iree-opt-import-parameters", "--iree-parameter-import"),
    ("--iree-opt-export-parameter-", "--iree-parameter-export-"),
    ("--iree-opt-import-parameter-", "--iree-parameter-import-"),
)
_PREFETCH_SWITCH = "--iree-llvmgpu-enable-prefetch"
# Tuning switches that only some releases have. A release without one compiles without it.
_OPTIONAL = (
    "--iree-opt-level",
    "--iree-codegen-gpu-native-math-precision",
    "--iree-codegen-llvmgpu-use-reduction-vector-distribution",
)

_WRITING_WORDS = (
    "dump", "splat", "export", "output", "print", "reproducer", "cache", "actions-to",
)  # fmt: skip
# A word inside a value, such as the path in `builtin.module(pass{spec-path=a.mlir})`.
_WORD = re.compile(r"""(?<=")[^"=]+(?=")|(?<=')[^'=]+(?=')|[^\s"'=,;:@(){}\[\]]+""")
_OPTION_BEFORE = re.compile(r"""[\w-]+(?==["']?\Z)""")
_FLAG_FILE_BYTES = 1 << 20
_SCAN_EACH_TIME_BYTES = 1 << 18
_OBJECT_PATH = re.compile(rb'path *= *"(/[^"\n\0]{1,4096})"')


def adapt(flags: Sequence[str], known: frozenset[str]) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Return the flags as this compiler spells them, and those left out because it lacks them."""
    adapted, dropped = [], []
    for flag in flags:
        name = name_of(flag)
        if not known or name in known:
            adapted.append(flag)
        elif name in _OPTIONAL:
            dropped.append(flag)
        else:
            spelt = (other for other in _other_spellings(flag) if name_of(other) in known)
            adapted.append(next(spelt, flag))
    return tuple(adapted), tuple(dropped)


def is_writing(flag: str) -> bool:
    return any(word in name_of(flag) for word in _WRITING_WORDS)


def files_read_by(flags: Sequence[str], base: Path) -> dict[str, File]:
    """Return the files that the flags read.

    A file that is a flag's whole value goes by that value, and any other by its path.
    """
    files: dict[str, File] = {}
    for flag in flags:
        for text, path in _paths_read_by(flag, base).items():
            if path.is_file() and flag.endswith(f"={text}"):
                files[text] = LocalFile(str(path))
            else:
                files |= {str(file): LocalFile(str(file)) for file in _files_at(path)}
    return files


def named_by_flags(flags: Sequence[str], *, folders: bool = False) -> list[Path]:
    """Return the files that a tool can read through these flags, wherever it runs."""
    found: dict[Path, None] = {}
    pending = list(flags)
    for flag in pending:  # which grows by the lines of each file of flags
        named = _paths_read_by(flag, Path("/")) if "/" in flag else {}
        for text, path in named.items():
            if text.startswith("/") and path not in found and (folders or path.is_file()):
                found |= dict.fromkeys(_files_at(path))
                has_flags = flag.startswith(("@", "--flagfile")) and path.is_file()
                if has_flags and path.stat().st_size < _FLAG_FILE_BYTES:
                    pending += os.fsdecode(path.read_bytes()).split()
    return list(found)


def named_by_source(source: Artifact, cache: Cache) -> list[Path]:
    """List the objects, such as hand-written kernels, that a program links by absolute paths."""
    with source.path.open("rb") as stream:
        if os.fstat(stream.fileno()).st_size < _SCAN_EACH_TIME_BYTES:
            names = list(map(os.fsdecode, _OBJECT_PATH.findall(stream.read())))
        elif (known := cache.recall(note := key_of("objects", source.sha256), list[str])) is None:
            with mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as text:
                names = [name.decode(errors="replace") for name in _OBJECT_PATH.findall(text)]
            cache.note(note, names)
        else:
            names = known
    return [Path(name) for name in dict.fromkeys(names) if os.path.isfile(name)]  # noqa: PTH113


def anchored(flag: str, base: Path) -> str:
    """Make the paths that a flag reads absolute, since the compiler runs in a folder of its own."""
    paths = _paths_read_by(flag, base)
    return renamed(flag, lambda text: str(paths[text]) if text in paths else None)


def renamed(flag: str, new_name: Callable[[str], str | None]) -> str:
    """Return the flag with each file that it names renamed.

    A file is named by a flag's whole value, by what follows a scope, or by a word inside.
    """
    for value in (flag.partition("=")[2], flag.rpartition("=")[2]):
        if value and (name := new_name(value)):
            return flag.removesuffix(value) + name

    def rename(word: re.Match[str]) -> str:
        name = new_name(word[0]) if "/" in word[0] or "." in word[0] else None
        is_bare = flag[word.start() - 1 : word.start()] not in ('"', "'", "@")
        return f'"{name}"' if name and " " in name and is_bare else name or word[0]

    return _WORD.sub(rename, flag) if "/" in flag or "." in flag else flag


def _other_spellings(flag: str) -> list[str]:
    name, value = name_of(flag), flag.partition("=")[2]
    if name == _PREFETCH_SWITCH:
        return [f"{STAGES_FLAG}={0 if value.lower() in ('false', '0') else 2}"]
    if name == STAGES_FLAG:
        return [f"{_PREFETCH_SWITCH}={'false' if value in ('0', '1') else 'true'}"]
    pairs = (*_RENAMED, *((new, old) for old, new in _RENAMED))
    rest = f"={value}" if "=" in flag else ""
    return [
        to + name.removeprefix(source) + rest for source, to in pairs if name.startswith(source)
    ]


def _paths_read_by(flag: str, base: Path) -> dict[str, Path]:
    """Map each part of a flag that names an existing file or folder to read to its path."""
    if flag.startswith("-") and is_writing(flag):
        return {}
    value = flag.rpartition("=")[2] if "=" in flag else ""
    if value and (path := _existing(value, base)):
        return {value: path}
    found = {}
    for word in _WORD.finditer(flag) if "/" in flag or "." in flag else ():
        option = _OPTION_BEFORE.search(flag[max(0, word.start() - 100) : word.start()])
        if re.search("[/.]", word[0]) and not (option and is_writing(option[0])):
            found[word[0]] = _existing(word[0], base)
    return {text: path for text, path in found.items() if path}


def _existing(text: str, base: Path) -> Path | None:
    path = absolute(text, base)
    # os.path, since Path raises on a long value. A bare word such as `local` is no folder.
    is_folder = "/" in text and text != "/" and os.path.isdir(path)  # noqa: PTH112
    return path if is_folder or os.path.isfile(path) else None  # noqa: PTH113


def _files_at(path: Path) -> list[Path]:
    if path.is_file():
        return [path]
    inside = list(islice(filter(Path.is_file, path.rglob("*")), limits.FLAG_FOLDER_FILES + 1))
    if len(inside) > limits.FLAG_FOLDER_FILES:
        problem = (
            f"a flag names {path}, which holds over {limits.FLAG_FOLDER_FILES:,} files to hash"
        )
        raise UsageError(f"{problem}. Name a smaller folder.")
    return sorted(inside)
