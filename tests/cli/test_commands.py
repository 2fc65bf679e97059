"""How the commands are declared."""

import click

from ci_tools.cli.main import cli
from ci_tools.model.case import STAGES


def test_bisect_offers_every_stage():
    options = cli.get_command(click.Context(cli), "bisect").params
    assert tuple(next(it for it in options if it.name == "stage").type.choices) == STAGES
