"""Checks a setting of iree-ci.toml against the Click option that it names, and converts it."""

import os
from contextlib import chdir
from typing import Any

import click

from ci_tools.cli import base
from ci_tools.cli.options import is_version
from ci_tools.cli.settings_file import Setting
from ci_tools.util.files import absolute
from ci_tools.util.shipped import built_in_suites


def keys_of(option: click.Parameter) -> list[str]:
    """Its long names. -k and -m have none, and so are `keywords` and `markers`, or `k` and `m`."""
    long_names = [name.removeprefix("--") for name in option.opts if name.startswith("--")]
    return long_names or [str(option.name), *(name.lstrip("-") for name in option.opts)]


def takes_many(option: click.Parameter) -> bool:
    return option.multiple or option.nargs == -1


def check(setting: Setting, option: click.Parameter, context: click.Context) -> None:
    """Raises on a wrong value. A path need not exist: it may be for another job or machine."""
    words = _words(setting, option)
    if not isinstance(option.type, click.Path):
        try:
            for word in words:
                option.type.convert(word, option, context)
        except click.BadParameter as error:
            raise setting.error(error.message) from None


def value_of(setting: Setting, option: click.Parameter, context: click.Context) -> Any:
    """What the option would hold, had the setting been typed in the file's own folder."""
    words = [_anchored(word, setting, option, context) for word in _words(setting, option)]
    try:
        with chdir(setting.file.parent):
            return option.process_value(context, words if takes_many(option) else words[0])
    except click.BadParameter as error:
        raise setting.error(f"{error.message} Paths start at this file's folder.") from None


def _words(setting: Setting, option: click.Parameter) -> list[Any]:
    """The setting as the option's values on a command line."""
    value = setting.value
    if isinstance(option, click.Option) and option.is_flag:
        if not isinstance(value, bool):
            raise setting.error(f"write true or false, with no quotes, and not {value!r}.")
        return [value]
    if isinstance(option, base.Setting) and option.takes_table and isinstance(value, dict):
        value = [f"{name}={_right_side(it, setting)}" for name, it in value.items()]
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


def _right_side(value: Any, setting: Setting) -> str:
    items = value if isinstance(value, list) else [value]
    if any(type(item) not in (str, int) for item in items):
        raise setting.error(f"write text in quotes, and not {value!r}.")
    return ",".join(map(str, items))


def _anchored(word: Any, setting: Setting, option: click.Parameter, context: click.Context) -> Any:
    """Starts a path at the file's folder. A name, such as `merge-base` or `3.9.0`, is kept."""
    if not isinstance(word, str) or not word:
        return word
    path = str(absolute(word, setting.file.parent))
    if isinstance(option.type, click.Path):
        return path
    if option.name == "suites":
        return word if word in built_in_suites() else path
    takes_paths = any(it.type in ("file", "dir") for it in option.shell_complete(context, "/"))
    if not takes_paths or is_version(word):
        return word
    looks_like_path = "/" in word and ":" not in word
    return path if looks_like_path or os.path.lexists(path) or os.path.lexists(word) else word
