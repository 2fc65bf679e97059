"""Fills in the options that were not typed: from a command's group, iree-ci.toml and a preset.

The keys are the options that are declared as a `Setting`, so a new one of `run` is a new key.
"""

import contextlib
import functools
import importlib
import os
from collections.abc import Iterable, Mapping
from typing import Any

import click
from click.core import ParameterSource

from ci_tools.cli import base
from ci_tools.cli.settings_file import (
    NAME,
    Assignment,
    check,
    keys_of,
    read_settings,
    settings_path,
    takes_many,
    value_of,
)
from ci_tools.model.changes import BaselineOptions
from ci_tools.model.options import Selection, SuiteOptions
from ci_tools.util.errors import BadFileError, UsageError, suggest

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
    click.Option(["--preset"], metavar="NAME", help=f"Take options from [preset.NAME] of {NAME}."),
    click.Option(["--no-settings"], is_flag=True, help=f"Do not read {NAME}."),
)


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
    """As many of the options as can be made out, even of a command line or file that is wrong."""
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
    """The options typed before the subcommand's name, which count as typed after it."""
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
    """For each key, its option in each of the commands that have it."""
    found: dict[str, list[click.Parameter]] = {}
    for owner in _OWNERS:
        for option in importlib.import_module(f"ci_tools.cli.commands.{owner}").command.params:
            if _is_setting(option):
                for key in dict.fromkeys(keys_of(option)):
                    found.setdefault(key, []).append(option)
    return found


def _is_setting(option: click.Parameter) -> bool:
    return isinstance(option, base.Setting) or option.name == "suites"


def _settable(command: click.Command) -> dict[str, click.Parameter]:
    """Return the command's options that the file can set, by key."""
    allowed = command.settings if isinstance(command, base.Command) else ()
    options = {keys_of(option)[0]: option for option in command.params if _is_setting(option)}
    return {key: options[key] for key in options if allowed is None or key in allowed}


def _from_file(options: Mapping[str, click.Parameter], given: Mapping[str, Any]) -> dict[str, Any]:
    context, path, preset = click.get_current_context(), settings_path(), given["preset"]
    if not os.path.lexists(path):
        if preset:
            raise UsageError(f"--preset needs {path}, which does not exist. Add it.")
        return {}
    file = read_settings(path)
    layers = [_checked(file.top_level, context)]
    presets = {name: _checked(settings, context) for name, settings in file.presets.items()}
    if preset and preset not in presets:
        fix = suggest(preset, presets) if presets else "Add it."
        raise BadFileError(path, None, f"there is no [preset.{preset}]. {fix}")
    if preset:
        layers.insert(0, presets[preset])
    typed = {
        name
        for name, value in given.items()
        if value != () and context.get_parameter_source(name) is not ParameterSource.DEFAULT
    }
    values: dict[str, Any] = {"settings": str(path)}
    for option, setting in _in_force(options, layers, typed):
        values[str(option.name)] = value_of(setting, option, context)
        context.set_parameter_source(str(option.name), ParameterSource.DEFAULT_MAP)
    return values


def _checked(settings: list[Assignment], context: click.Context) -> dict[str, Assignment]:
    """One table's settings, each under the first name of its option."""
    known = _declarations()
    found: dict[str, Assignment] = {}
    for setting in settings:
        if setting.key not in known:
            fix = suggest(setting.key, [*known, "preset"], most_listed=0)
            if not fix.startswith("Did"):
                fix = "The keys are `suites` and the long options in `iree-ci run --help`."
            raise setting.error(f"no such setting. {fix}")
        options = known[setting.key]
        option = next(filter(takes_many, options), options[0])  # `matrix` takes several SKUs
        check(setting, option, context)
        if (first := found.setdefault(keys_of(option)[0], setting)) is not setting:
            raise setting.error(f"this is another name for {first.key}. Give one.")
    return found


def _in_force(
    options: Mapping[str, click.Parameter], layers: Iterable[dict[str, Assignment]], typed: set[str]
) -> list[tuple[click.Parameter, Assignment]]:
    """The settings that nothing above them has replaced. `layers` are strongest first."""

    def displaced_by(names: Iterable[str]) -> set[str]:
        return {other for name in names for other in _DISPLACES.get(name, ())}

    taken = typed | displaced_by(typed)
    chosen: dict[str, tuple[click.Parameter, Assignment]] = {}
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
    if can_compare and "baseline" not in chosen and not typed & comparing:
        return [pair for name, pair in chosen.items() if name not in comparing]
    return list(chosen.values())
