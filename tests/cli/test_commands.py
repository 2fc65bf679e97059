"""Commands name their function as text, so no static check sees that the two fit."""

import inspect
import pkgutil

import click
import pytest

from ci_tools.cli.arguments import arguments_for
from ci_tools.cli.main import cli
from ci_tools.model.case import STAGES


def declared(group):
    """Each command under `group` that uses `calls`."""
    context = click.Context(group)
    for name in group.list_commands(context):
        command = group.get_command(context, name)
        if isinstance(command, click.Group):
            yield from declared(command)
        elif hasattr(command.callback, "target"):
            yield command


@pytest.mark.parametrize("command", list(declared(cli)), ids=lambda it: it.callback.target)
def test_a_command_declares_every_option_that_its_function_takes(command):
    function = pkgutil.resolve_name(command.callback.target)
    given = command.make_context(command.name, [], resilient_parsing=True).params
    given["suites"] = ()
    inspect.signature(function).bind(**arguments_for(function, given))


def test_bisect_offers_every_stage():
    options = cli.get_command(click.Context(cli), "bisect").params
    assert tuple(next(it for it in options if it.name == "stage").type.choices) == STAGES
