"""Reads and filters lists of command-line flags in the form `--name=value`."""

from collections.abc import Sequence


def name_of(flag: str) -> str:
    """Return a flag's name with two dashes, since LLVM's parser takes one as well."""
    name = flag.partition("=")[0]
    return f"-{name}" if name.startswith("-iree-") else name


def flag_value(flags: Sequence[str], *names: str) -> str | None:
    """Return the value of the last of these flags."""
    values = [flag.partition("=")[2] for flag in flags if name_of(flag) in names]
    return values[-1] if values else None


def without(flags: Sequence[str], *names: str) -> tuple[str, ...]:
    return tuple(flag for flag in flags if name_of(flag) not in names)
