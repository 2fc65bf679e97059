"""Reads iree-ci.toml, and fills in the options that were not typed from it and from a preset.

The keys are the options that are declared as a `Setting`, so a new one of `run` is a new key.
"""

import contextlib
import functools
import importlib
import os
import re
import tomllib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from ci_tools.cli.base import Command, Setting
from ci_tools.cli.options import is_version, paths_start
from ci_tools.model.changes import BaselineOptions
from ci_tools.model.options import Selection, SuiteOptions
from ci_tools.util.documents.text import read_text
from ci_tools.util.errors import BadFileError, UsageError, suggest
from ci_tools.util.files import absolute
from ci_tools.util.shipped import built_in_suites

_NAME = "iree-ci.toml"
_FORMAT = 1
_MOST_BYTES = 1 << 20
# The commands whose options are keys. A key that several have means what it means to the first.
_OWNERS = ("run", "matrix", "report", "triage")
_SELECTION = {"suites", *Selection.__struct_fields__}
_COMPILING = {"sku", "spec", "spec_dir", "no_spec", "compile_flag"}
# What an option displaces from the layers below it, since the two could not both hold.
_DISPLACES = {
    "spec": {"no_spec"},
    "no_spec": {"spec"},
    "only": {"keywords", "markers", "shard"},
    "suites": {"bundle"},
    "test_file_directory": {"suites"},
    "bundle": {*_SELECTION, *_COMPILING, *SuiteOptions.__struct_fields__},
    "good": {"toolchain"},
}
_OPTIONS = (
    click.Option(["--preset"], metavar="NAME", help=f"Take options from [preset.NAME] of {_NAME}."),
    click.Option(["--no-settings"], is_flag=True, help=f"Do not read {_NAME}."),
)


@dataclass(frozen=True)
class _Assignment:
    """A `key = value` of the file, and where it stands."""

    key: str
    value: Any
    file: Path
    line: int | None

    def error(self, problem: str) -> BadFileError:
        return BadFileError(self.file, self.line, f"{self.key}: {problem}")


@dataclass(frozen=True)
class _SettingsFile:
    top_level: list[_Assignment]
    presets: dict[str, list[_Assignment]]


def add_presets(command: click.Command) -> None:
    """Give --preset to a command and its subcommands, where the file can set their options."""
    if isinstance(command, click.Group):
        for inner in command.commands.values():
            add_presets(inner)
    if _OPTIONS[0] in command.params or not (inner_callback := command.callback):
        return
    if not (options := _settable(command)):
        return

    @functools.wraps(inner_callback)
    def callback(**given: Any) -> Any:
        context = click.get_current_context()
        if context.invoked_subcommand:
            return inner_callback(**given)
        given |= _from_group(context)
        no_settings = given["no_settings"]
        if no_settings and given["preset"]:
            raise UsageError("--preset and --no-settings contradict each other. Give one.")
        return inner_callback(**given | ({} if no_settings else _from_file(options, given)))

    command.params += _OPTIONS
    command.callback = callback


def lenient_options(command: click.Command, name: str, words: list[str]) -> dict[str, Any]:
    """Return the options that can be made out, even of a command line or file that is wrong."""
    with command.make_context(
        name, list(words), resilient_parsing=True, ignore_unknown_options=True
    ) as context:
        given = context.params
        if given.get("no_settings", True):
            return given
        for preset in (given["preset"], None):
            with contextlib.suppress(UsageError, click.ClickException, OSError):
                return given | _from_file(_settable(command), given | {"preset": preset})
        return given


def _from_group(context: click.Context) -> dict[str, Any]:
    """Return the options typed before the subcommand's name, which count as typed after it."""
    group, typed = context.parent or context, ParameterSource.COMMANDLINE
    values = {}
    for option in group.command.params:
        if group.get_parameter_source(name := str(option.name)) is not typed:
            continue
        if name not in context.params:
            raise UsageError(f"{context.info_name} does not take {option.opts[0]}. Drop it.")
        if context.get_parameter_source(name) is not typed:
            values[name] = group.params[name]
            context.set_parameter_source(name, typed)
    return values


@functools.cache
def _declarations() -> dict[str, list[click.Parameter]]:
    """Return each key's option in each of the commands that have it."""
    found: dict[str, list[click.Parameter]] = {}
    for owner in _OWNERS:
        for option in importlib.import_module(f"ci_tools.cli.commands.{owner}").command.params:
            if _is_setting(option):
                for key in dict.fromkeys(keys_of(option)):
                    found.setdefault(key, []).append(option)
    return found


def _is_setting(option: click.Parameter) -> bool:
    return isinstance(option, Setting) or option.name == "suites"


def _settable(command: click.Command) -> dict[str, click.Parameter]:
    """Return the command's options that the file can set, by key."""
    allowed = command.settings if isinstance(command, Command) else ()
    options = {keys_of(option)[0]: option for option in command.params if _is_setting(option)}
    return {key: options[key] for key in options if allowed is None or key in allowed}


def _from_file(options: Mapping[str, click.Parameter], given: Mapping[str, Any]) -> dict[str, Any]:
    context, path, preset = click.get_current_context(), _settings_path(), given["preset"]
    if not os.path.lexists(path):
        if preset:
            raise UsageError(f"--preset needs {path}, which does not exist. Add it.")
        return {}
    file = _read_settings(path)
    layers = [_checked(file.top_level, context)]
    presets = {name: _checked(settings, context) for name, settings in file.presets.items()}
    if preset and preset not in presets:
        fix = suggest(preset, presets) if presets else "Add it."
        raise BadFileError(path, None, f"there is no [preset.{preset}]. {fix}")
    if preset:
        layers.insert(0, presets[preset])
    typed = {
        name: value
        for name, value in given.items()
        if value != () and context.get_parameter_source(name) is not ParameterSource.DEFAULT
    }
    values: dict[str, Any] = {"settings": str(path)}
    for option, setting in _in_force(options, layers, typed):
        values[str(option.name)] = _value_of(setting, option, context)
        context.set_parameter_source(str(option.name), ParameterSource.DEFAULT_MAP)
    return values


def _checked(settings: list[_Assignment], context: click.Context) -> dict[str, _Assignment]:
    """Check one table's settings, and return each under the first name of its option."""
    known = _declarations()
    found: dict[str, _Assignment] = {}
    for setting in settings:
        if setting.key not in known:
            fix = suggest(setting.key, [*known, "preset"], most_listed=0)
            if not fix.startswith("Did"):
                fix = "The keys are `suites` and the long options in `iree-ci run --help`."
            raise setting.error(f"no such setting. {fix}")
        options = known[setting.key]
        option = next(filter(takes_many, options), options[0])  # `matrix` takes several SKUs
        _check(setting, option, context)
        if (first := found.setdefault(keys_of(option)[0], setting)) is not setting:
            raise setting.error(f"this is another name for {first.key}. Give one.")
    return found


def _in_force(
    options: Mapping[str, click.Parameter],
    layers: Iterable[dict[str, _Assignment]],
    typed: Mapping[str, Any],
) -> list[tuple[click.Parameter, _Assignment]]:
    """Return the settings that nothing above them has replaced. `layers` are strongest first."""

    def displaced_by(names: Iterable[str]) -> set[str]:
        return {other for name in names for other in _DISPLACES.get(name, ())}

    turned_on = {name for name, value in typed.items() if value is not False}
    taken = typed.keys() | displaced_by(turned_on)
    chosen: dict[str, tuple[click.Parameter, _Assignment]] = {}
    for layer in layers:
        own = {
            str(options[key].name): (options[key], setting)
            for key, setting in layer.items()
            if key in options and options[key].name not in taken
        }
        chosen |= own
        taken |= own.keys() | displaced_by(
            name for name, (_, setting) in own.items() if setting.value
        )
    # A workflow supplies the baseline. A local run has none, so it ignores how to compare.
    can_compare = any(option.name == "baseline" for option in options.values())
    comparing = set(BaselineOptions.__struct_fields__)
    if can_compare and "baseline" not in chosen and not turned_on & comparing:
        return [pair for name, pair in chosen.items() if name not in comparing]
    return list(chosen.values())


def _settings_path() -> Path:
    """Return the file's path: at the repository's root, or else in the working directory."""
    here = Path.cwd()
    roots = (folder for folder in (here, *here.parents) if (folder / ".git").exists())
    return next(roots, here) / _NAME


def _read_settings(path: Path) -> _SettingsFile:
    text = read_text(path, _MOST_BYTES)
    top_level = _parse(text, path)
    lines = _lines_of_keys(text)

    def setting(value: Any, *keys: str) -> _Assignment:
        # A key of an inline table has no line of its own, so it gets the table's.
        known = (lines[keys[:n]] for n in range(len(keys), 0, -1) if keys[:n] in lines)
        return _Assignment(keys[-1], value, path, next(known, None))

    version = top_level.pop("format", _FORMAT)
    if type(version) is not int or version != _FORMAT:
        problem = f"this release reads format {_FORMAT}, not {version!r}. Upgrade iree-ci."
        raise setting(version, "format").error(problem)
    presets = top_level.pop("preset", {})
    if not isinstance(presets, dict):
        raise setting(presets, "preset").error("start each preset with a line [preset.NAME].")
    for name, table in presets.items():
        if not isinstance(table, dict):
            raise setting(table, "preset", name).error("put it below a line [preset.NAME].")
    return _SettingsFile(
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
    """Return where each table and key first stands. `tomllib` keeps no positions."""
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
    """Return an option's long names. Those of -k and -m are `keywords`, `markers`, `k` and `m`."""
    long_names = [name.removeprefix("--") for name in option.opts if name.startswith("--")]
    return long_names or [str(option.name), *(name.lstrip("-") for name in option.opts)]


def takes_many(option: click.Parameter) -> bool:
    return option.multiple or option.nargs == -1


def takes_numbers(option: click.Parameter) -> bool:
    return _is_numeric(option) or (isinstance(option, Setting) and option.takes_number)


def _is_numeric(option: click.Parameter) -> bool:
    return isinstance(option.type, click.types.IntParamType | click.types.FloatParamType)


def _check(setting: _Assignment, option: click.Parameter, context: click.Context) -> None:
    """Raise on a wrong value. A path need not exist: it may be for another job or machine."""
    words = _words(setting, option)
    if not isinstance(option.type, click.Path):
        try:
            for word in words:
                option.type.convert(word, option, context)
        except click.BadParameter as error:
            raise setting.error(error.message) from None


def _value_of(setting: _Assignment, option: click.Parameter, context: click.Context) -> Any:
    """Return what the option would hold, had the setting been typed in the file's own folder."""
    words = [_anchored(word, setting, option, context) for word in _words(setting, option)]
    earlier = paths_start.set(setting.file.parent)
    try:
        return option.process_value(context, words if takes_many(option) else words[0])
    except click.BadParameter as error:
        raise setting.error(f"{error.message} Paths start at this file's folder.") from None
    finally:
        paths_start.reset(earlier)


def _words(setting: _Assignment, option: click.Parameter) -> list[Any]:
    """Return the setting as the option's values on a command line."""
    value = setting.value
    if isinstance(option, click.Option) and option.is_flag:
        if not isinstance(value, bool):
            raise setting.error(f"write true or false, with no quotes, and not {value!r}.")
        return [value]
    if isinstance(option, Setting) and option.takes_table and isinstance(value, dict):
        value = [f"{name}={_right_side(labels, setting)}" for name, labels in value.items()]
    items = value if isinstance(value, list) else [value]
    if isinstance(value, list) and not takes_many(option) and len(items) != 1:
        raise setting.error(f"this takes one value here. Choose one, or give {option.opts[-1]}.")
    is_numeric = _is_numeric(option)
    for item in items:
        is_text = isinstance(item, str) and "\0" not in item and not is_numeric
        if not (is_text or (type(item) in (int, float) and takes_numbers(option))):
            wanted = "a number, with no quotes" if is_numeric else "text in quotes"
            raise setting.error(f"write {wanted}, and not {item!r}.")
    return [str(item) for item in items]


def _right_side(value: Any, setting: _Assignment) -> str:
    items = value if isinstance(value, list) else [value]
    if any(type(item) not in (str, int) for item in items):
        raise setting.error(f"write text in quotes, and not {value!r}.")
    return ",".join(map(str, items))


def _anchored(
    word: Any, setting: _Assignment, option: click.Parameter, context: click.Context
) -> Any:
    """Start a path at the file's folder. A name, such as `merge-base` or `3.9.0`, is kept."""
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
