"""The Click classes that commands and options are declared with, and their grouped help."""

from collections.abc import Collection
from typing import Any, Literal

import click

Section = Literal["Run", "Investigate", "Tune", "CI", "Maintain"]  # of `iree-ci --help`


class Setting(click.Option):
    """An option that iree-ci.toml can set. Its key means the same to every command that has it.

    A subclass gives its options a heading in --help. The headings come in the order below.
    `takes_table` lets the file give NAME=VALUE pairs as a table, and `takes_number` lets it give
    a bare number for an option that is parsed from text.
    """

    heading = "Options"

    def __init__(
        self, *names: Any, takes_table: bool = False, takes_number: bool = False, **keywords: Any
    ) -> None:
        super().__init__(*names, **keywords)
        self.takes_table, self.takes_number = takes_table, takes_number


class Choosing(Setting):
    heading = "Choosing cases"


class Building(Setting):
    heading = "Building"


class Running(Setting):
    heading = "Running"


class Simulating(Setting):
    heading = "Simulating an AMD GPU"


class Comparing(Setting):
    heading = "Comparing with a baseline"


class Fetching(Setting):
    heading = "Downloads and the cache"


class OfIreeHarnesses(Setting):
    heading = "As in IREE's own harnesses"


class Command(click.Command):
    """A command of iree-ci.

    `settings` limits the keys that it takes from iree-ci.toml. With none, the file is not read.
    `is_uploaded` says that a workflow's later steps upload or post what it writes to --out.
    """

    def __init__(
        self,
        *arguments: Any,
        section: Section | None = None,
        settings: Collection[str] | None = None,
        is_uploaded: bool = False,
        **keywords: Any,
    ) -> None:
        super().__init__(*arguments, **keywords)
        self.section, self.settings, self.is_uploaded = section, settings, is_uploaded

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        """List the command's own options first, and the shared ones under their headings."""
        kinds: list[type[Setting]] = [Setting, *Setting.__subclasses__()]
        rows: dict[str, list[tuple[str, str]]] = {kind.heading: [] for kind in kinds}
        for option in self.get_params(ctx):
            if isinstance(option, click.Option) and (row := option.get_help_record(ctx)):
                rows[option.heading if isinstance(option, Setting) else Setting.heading].append(row)
        for heading, listed in rows.items():
            if listed:
                with formatter.section(heading):
                    formatter.write_dl(listed)


class Group(Command, click.Group):
    """A command that has subcommands."""

    command_class = Command

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        super().format_options(ctx, formatter)
        self.format_commands(ctx, formatter)
