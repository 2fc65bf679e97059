"""Turns the paths, URLs and flags that a suite spells out into a case's files and modules."""

import os
from collections.abc import Sequence
from pathlib import Path

from ci_tools.foundations.model.case import File, LocalFile, Module, RemoteFile, SpecRequest
from ci_tools.foundations.system.files import absolute
from ci_tools.services.specs.prove import SPEC_FLAGS
from ci_tools.services.store.artifacts import is_url
from ci_tools.services.toolchain.flags import name_of, without


def file_at(name: str, base: Path, sha256: str | None = None) -> LocalFile | RemoteFile:
    """A URL, or a path that is relative to `base`."""
    return (
        RemoteFile(name, sha256) if is_url(name) else LocalFile(str(absolute(name, base)), sha256)
    )


def module_of(
    source: File, flags: Sequence[str], base: Path, spec: SpecRequest | None = None
) -> Module:
    """Files that the flags name, relative to `base`, become inputs of the compile.

    A spec among them is lifted out, so that it is proven like any other.
    """
    flag_files: dict[str, File] = {}
    for flag in flags:
        name, value = name_of(flag), flag.rpartition("=")[2] if "=" in flag else ""
        if name in SPEC_FLAGS:
            spec = SpecRequest(file=str(absolute(flag.partition("=")[2], base)), flag=name)
        elif value and not _is_written(name):
            path = absolute(value, base)
            if os.path.isfile(path):  # noqa: PTH113 (Path raises on a long value)
                flag_files[value] = LocalFile(str(path))
    return Module(source, without(flags, *SPEC_FLAGS), flag_files, spec)


def _is_written(flag_name: str) -> bool:
    return any(word in flag_name for word in ("dump", "splat", "export", "output"))
