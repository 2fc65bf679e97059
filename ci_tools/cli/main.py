"""The entry point. Every error ends here, as a message and an exit code."""

import gc
import importlib
import os
import pkgutil
import sys
import traceback
from typing import get_args

import click

from ci_tools import __version__
from ci_tools.cli import commands
from ci_tools.cli.base import Command, Section
from ci_tools.reports.streams import guarded_streams, in_actions
from ci_tools.util import cancel
from ci_tools.util.errors import CancelledError, CiError, ExitCode, as_ci_errors, suggest

_OBJECTS_PER_COLLECTION = 20_000  # at Python's 700, a short run looks for cycles far too often


class _Commands(click.Group):
    """Each module in `commands` holds one `command`, and is imported when that is wanted."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted(module.name for module in pkgutil.iter_modules(commands.__path__))

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        names = self.list_commands(ctx)
        if cmd_name in names:
            from ci_tools.cli.settings_file import add_presets

            found = _declared(cmd_name)
            add_presets(found)
            return found
        if ctx.resilient_parsing:
            return None
        raise click.UsageError(f"no command {cmd_name!r}. {suggest(cmd_name, names)}", ctx)

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        name, command, words = super().resolve_command(ctx, args)
        is_job = in_actions() and not ctx.resilient_parsing and {"-h", "--help"}.isdisjoint(words)
        if name and isinstance(command, Command) and command.is_uploaded and is_job:
            from ci_tools.cli.settings_file import lenient_options
            from ci_tools.reports.folder import invalidate_output

            invalidate_output(name, lenient_options(command, name, words))
        return name, command, words

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        """List the commands by section. Each first sentence wraps, where Click would cut it."""
        declared = [_declared(name) for name in self.list_commands(ctx)]
        for section in get_args(Section):
            rows = [
                (str(command.name), command.get_short_help_str(sys.maxsize))
                for command in declared
                if command.section == section
            ]
            with formatter.section(section):
                formatter.write_dl(rows)


def _declared(name: str) -> Command:
    """Return the command without --preset, which is slow to import."""
    command: Command = importlib.import_module(f"{commands.__name__}.{name}").command
    return command


@click.group(
    cls=_Commands,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(__version__, prog_name="iree-ci")
def cli() -> None:
    """Did this change break or slow anything on our GPUs, and how do I see that at my desk?

    \b
    Examples:
      iree-ci run
      iree-ci run punet-blocks --sku mi300x --compile-only
    """


def invoke(arguments: list[str] | None = None) -> int:
    """Run a command line and return its exit code."""
    words = sys.argv[1:] if arguments is None else arguments
    is_help = words in (["--help"], ["-h"])  # which prints only our own text
    with guarded_streams(scrubs=not is_help):
        try:
            with as_ci_errors():
                return int(cli.main(arguments, "iree-ci", standalone_mode=False) or ExitCode.OK)
        except click.ClickException as error:
            return _report(error, error.format_message(), ExitCode.USAGE)
        except (CancelledError, click.Abort) as error:
            return _report(error, "interrupted", ExitCode.INTERRUPTED)
        except CiError as error:
            return _report(error, f"error: {error}", error.exit_code)
        except Exception as error:
            message = f"{traceback.format_exc()}This is a bug in iree-ci. Please report it."
            return _report(error, message, ExitCode.BUG)


def main() -> None:
    cancel.install_signal_handlers()
    gc.set_threshold(_OBJECTS_PER_COLLECTION)
    code = invoke()
    gc.freeze()  # or exiting would search every module for cycles
    if cancel.is_requested():
        # Threads may be stuck in a socket or in NumPy, and a cancelled job has seconds to go.
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(code)
    sys.exit(code)


def _report(error: BaseException, message: str, code: ExitCode) -> int:
    if isinstance(error, click.ClickException):
        error.show()
    else:
        click.echo(message, err=True)
    if in_actions():
        from ci_tools.github.step import report_error_to_step

        report_error_to_step(error, message.removeprefix("error: "), code)
    return code
