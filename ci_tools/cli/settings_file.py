"""Reads iree-ci.toml, and checks each setting against the Click option that it names."""

import os
import re
import tomllib
from contextlib import chdir
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import click

from ci_tools.cli import base
from ci_tools.cli.options import is_version
from ci_tools.util.documents.text import read_text
from ci_tools.util.errors import BadFileError
from ci_tools.util.files import absolute
from ci_tools.util.shipped import built_in_suites

NAME = "iree-ci.toml"
FORMAT = 1
_MOST_BYTES = 1 << 20


@dataclass(frozen=True)
class Assignment:
    key: str
    value: Any
    file: Path
    line: int | None

    def error(self, problem: str) -> BadFileError:
        return BadFileError(self.file, self.line, f"{self.key}: {problem}")


@dataclass(frozen=True)
class SettingsFile:
    top_level: list[Assignment]
    presets: dict[str, list[Assignment]]


def settings_path() -> Path:
    """At the root of the repository that we are in. Outside any, in the working directory."""
    here = Path.cwd()
    return (
        next((folder for folder in (here, *here.parents) if (folder / ".git").exists()), here)
        / NAME
    )


def read_settings(path: Path) -> SettingsFile:
    text = read_text(path, _MOST_BYTES)
    top_level = _parse(text, path)
    lines = _lines_of_keys(text)

    def setting(value: Any, *keys: str) -> Assignment:
        # A key of an inline table has no line of its own, so it gets the table's.
        known = (lines[keys[:n]] for n in range(len(keys), 0, -1) if keys[:n] in lines)
        return Assignment(keys[-1], value, path, next(known, None))

    version = top_level.pop("format", FORMAT)
    if type(version) is not int or version != FORMAT:
        problem = f"this release reads format {FORMAT}, not {version!r}. Upgrade iree-ci."
        raise setting(version, "format").error(problem)
    presets = top_level.pop("preset", {})
    if not isinstance(presets, dict):
        raise setting(presets, "preset").error("start each preset with a line [preset.NAME].")
    for name, table in presets.items():
        if not isinstance(table, dict):
            raise setting(table, "preset", name).error("put it below a line [preset.NAME].")
    return SettingsFile(
        [setting(value, key) for key, value in top_level.items()],
        {
            name: [setting(value, "preset", name, key) for key, value in table.items()]
            for name, table in presets.items()
        },
    )


def _parse(text: str, path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(text)
    except RecursionError:
        raise BadFileError(path, None, "nested too deeply. Flatten it.") from None
    except ValueError as error:
        problem, _, place = str(error).partition(" (at ")
        found = re.match(r"line (\d+)", place)
        line = int(found[1]) if found else text.rstrip().count("\n") + 1
        fix = 'Give each key once, as key = "text", key = 2, key = true or key = ["a", "b"].'
        raise BadFileError(path, line, f"not valid TOML: {problem}. {fix}") from None


def _lines_of_keys(text: str) -> dict[tuple[str, ...], int]:
    """Where each table and key first stands. `tomllib` keeps no positions."""
    lines: dict[tuple[str, ...], int] = {}
    table: tuple[str, ...] = ()
    for number, line in enumerate(text.split("\n"), 1):
        if not (found := re.match(r"""\s*(\[*)([\w."' -]+)[]=]""", line)):
            continue
        parts = re.findall(r""""[^"]*"|'[^']*'|[\w-]+""", found[2])
        keys = tuple(part.strip("\"'") for part in parts)
        if found[1]:
            table, keys = keys, ()
        whole = (*table, *keys)
        for length in range(1, len(whole) + 1):
            lines.setdefault(whole[:length], number)
    return lines


def keys_of(option: click.Parameter) -> list[str]:
    """Its long names. -k and -m have none, and so are `keywords` and `markers`, or `k` and `m`."""
    long_names = [name.removeprefix("--") for name in option.opts if name.startswith("--")]
    return long_names or [str(option.name), *(name.lstrip("-") for name in option.opts)]


def takes_many(option: click.Parameter) -> bool:
    return option.multiple or option.nargs == -1


def check(setting: Assignment, option: click.Parameter, context: click.Context) -> None:
    """Raises on a wrong value. A path need not exist: it may be for another job or machine."""
    words = _words(setting, option)
    if not isinstance(option.type, click.Path):
        try:
            for word in words:
                option.type.convert(word, option, context)
        except click.BadParameter as error:
            raise setting.error(error.message) from None


def value_of(setting: Assignment, option: click.Parameter, context: click.Context) -> Any:
    """What the option would hold, had the setting been typed in the file's own folder."""
    words = [_anchored(word, setting, option, context) for word in _words(setting, option)]
    try:
        with chdir(setting.file.parent):
            return option.process_value(context, words if takes_many(option) else words[0])
    except click.BadParameter as error:
        raise setting.error(f"{error.message} Paths start at this file's folder.") from None


def _words(setting: Assignment, option: click.Parameter) -> list[Any]:
    """The setting as the option's values on a command line."""
    value = setting.value
    if isinstance(option, click.Option) and option.is_flag:
        if not isinstance(value, bool):
            raise setting.error(f"write true or false, with no quotes, and not {value!r}.")
        return [value]
    if isinstance(option, base.Setting) and option.takes_table and isinstance(value, dict):
        value = [f"{name}={_right_side(labels, setting)}" for name, labels in value.items()]
    items = value if isinstance(value, list) else [value]
    if isinstance(value, list) and not takes_many(option) and len(items) != 1:
        raise setting.error(f"this takes one value here. Choose one, or give {option.opts[-1]}.")
    is_numeric = isinstance(option.type, click.types.IntParamType | click.types.FloatParamType)
    kinds: tuple[type, ...] = (int, float) if is_numeric else (str,)
    if isinstance(option, base.Setting) and option.takes_number:
        kinds = (int, float, str)
    for item in items:
        if type(item) not in kinds or "\0" in str(item):
            wanted = "a number, with no quotes" if is_numeric else "text in quotes"
            raise setting.error(f"write {wanted}, and not {item!r}.")
    return [str(item) for item in items]


def _right_side(value: Any, setting: Assignment) -> str:
    items = value if isinstance(value, list) else [value]
    if any(type(item) not in (str, int) for item in items):
        raise setting.error(f"write text in quotes, and not {value!r}.")
    return ",".join(map(str, items))


def _anchored(
    word: Any, setting: Assignment, option: click.Parameter, context: click.Context
) -> Any:
    """Starts a path at the file's folder. A name, such as `merge-base` or `3.9.0`, is kept."""
    if not isinstance(word, str) or not word:
        return word
    path = str(absolute(word, setting.file.parent))
    if isinstance(option.type, click.Path):
        return path
    if option.name == "suites":
        return word if word in built_in_suites() else path
    takes_paths = any(item.type in ("file", "dir") for item in option.shell_complete(context, "/"))
    if not takes_paths or is_version(word):
        return word
    looks_like_path = "/" in word and ":" not in word
    return path if looks_like_path or os.path.lexists(path) or os.path.lexists(word) else word
