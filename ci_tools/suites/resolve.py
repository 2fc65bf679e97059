"""Turns the paths, URLs and flags that a suite names into files and modules, for every format."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from ci_tools.model.case import File, GeneratedFile, LocalFile, Module, RemoteFile, SpecRequest
from ci_tools.model.options import SuiteOptions
from ci_tools.model.target import CPU, Target
from ci_tools.model.tensors import tensor
from ci_tools.model.tensors.dtypes import TensorError
from ci_tools.toolchain.cache.artifacts import is_url, suffix_of
from ci_tools.toolchain.compiler import SPEC_FLAGS
from ci_tools.toolchain.flags import anchored, files_read_by
from ci_tools.util.errors import BadFileError, UsageError
from ci_tools.util.files import absolute
from ci_tools.util.flags import name_of, without
from ci_tools.util.http import is_well_formed


@dataclass(frozen=True)
class LoadContext:
    target: Target = CPU
    options: SuiteOptions = field(default_factory=SuiteOptions)


@contextmanager
def blaming(path: Path, line: int | None) -> Iterator[None]:
    """Add this file and line to an error that has no location yet."""
    try:
        yield
    except BadFileError:
        raise
    except (UsageError, TensorError) as error:
        raise BadFileError(path, line, str(error)) from error


def file_at(name: str, base: Path, sha256: str | None = None) -> LocalFile | RemoteFile:
    """Return the file at a URL, or at a path that is relative to `base`."""
    if is_url(name) and not is_well_formed(name):
        raise UsageError("the URL is malformed. Check its host and port.")
    if suffix_of(re.sub(r":[\w.]+$", "", name)) in tensor.PICKLE_SUFFIXES:  # less any :NAME
        raise UsageError(tensor.pickle_refusal(name))
    return (
        RemoteFile(name, sha256) if is_url(name) else LocalFile(str(absolute(name, base)), sha256)
    )


def random_weights(
    source: File, seed: int, by_role: Literal["always", "if needed"] | None = None
) -> GeneratedFile:
    """Return an archive of random values for the parameters that the source declares."""
    params = {"seed": seed, "by_role": by_role} if by_role else {"seed": seed}
    return GeneratedFile("random_data.weights", "weights.irpa", params, (source,))


def module_of(
    source: File, flags: Sequence[str], base: Path, spec: SpecRequest | None = None
) -> Module:
    """Return a module whose inputs include the files that its flags name, relative to `base`.

    A flag that names a tuning spec becomes the module's `spec`, and is checked like any other.
    """
    for flag in flags:
        if (name := name_of(flag)) in SPEC_FLAGS:
            if re.search(r"\.mlir@\w+$", flag):
                problem = f"{flag} names a sequence, and such a spec cannot be proven"
                raise UsageError(
                    f"{problem}. Call the sequence __kernel_config, and name the file."
                )
            spec = SpecRequest(file=str(absolute(flag.partition("=")[2], base)), flag=name)
    others = without(flags, *SPEC_FLAGS)
    files = files_read_by(others, base)
    # Files get their paths at compile time. Paths of folders are made absolute here.
    placed = (flag if flag.rpartition("=")[2] in files else anchored(flag, base) for flag in others)
    return Module(source, tuple(placed), files, spec)
