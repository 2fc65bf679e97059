"""Hands a command's options to its function in `ci_tools.app`."""

import functools
import pkgutil
from collections.abc import Callable
from typing import Any

import click


def calls(target: str, **fixed: object) -> Callable[[Callable[[], None]], Callable[..., int]]:
    """Makes a command call `target`, written `module:function`, and exit with what it returns.

    The decorated function supplies only the name and the help text. The target is imported when
    the command runs, which keeps --help fast. `fixed` sets options that the command does not offer.
    """

    def decorate(documented: Callable[[], None]) -> Callable[..., int]:
        @functools.wraps(documented)
        def callback(**given: Any) -> int:
            if click.get_current_context().invoked_subcommand:
                return 0  # a group's own function is for when no subcommand is named
            from ci_tools.cli.arguments import arguments_for

            function = pkgutil.resolve_name(target)
            return function(**arguments_for(function, given | fixed)) or 0

        vars(callback)["target"] = target  # lets a test check every command against its function
        return callback

    return decorate
