"""The entry point. Every error ends here, as a message and an exit code."""

import importlib
import os
import pkgutil
import sys
import traceback

import click

from ci_tools import __version__
from ci_tools.cli import commands
from ci_tools.reports.streams import guarded_streams
from ci_tools.reports.workflow_commands import in_actions
from ci_tools.util import cancel
from ci_tools.util.errors import CancelledError, CiError, ExitCode, describe_os_error, suggest

_WRITE_FOR_LATER_STEPS = ("run", "report", "repro", "coverage", "bundle")


class _Commands(click.Group):
    """Each module in `commands` holds one `command`, and is imported when that is wanted."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted(module.name for module in pkgutil.iter_modules(commands.__path__))

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        names = self.list_commands(ctx)
        if cmd_name in names:
            from ci_tools.cli.presets import add_presets

            found = _declared(cmd_name)
            add_presets(found, cmd_name)
            return found
        if ctx.resilient_parsing:
            return None
        raise click.UsageError(f"no command {cmd_name!r}. {suggest(cmd_name, names)}", ctx)

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        name, command, words = super().resolve_command(ctx, args)
        is_job = in_actions() and not ctx.resilient_parsing and {"-h", "--help"}.isdisjoint(words)
        if command and name in _WRITE_FOR_LATER_STEPS and is_job:
            from ci_tools.app.earlier_job import disown
            from ci_tools.cli.presets import lenient_options

            disown(name, lenient_options(command, name, words))
        return name, command, words

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        """Wraps each first sentence, where Click would cut it short."""
        names = self.list_commands(ctx)
        with formatter.section("Commands"):
            formatter.write_dl(
                [(it, _declared(it).get_short_help_str(sys.maxsize)) for it in names]
            )


def _declared(name: str) -> click.Command:
    """The command without --preset, which is slow to import."""
    command: click.Command = importlib.import_module(f"{commands.__name__}.{name}").command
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
    """Runs a command line and returns its exit code."""
    with guarded_streams():
        try:
            return int(cli.main(arguments, "iree-ci", standalone_mode=False) or ExitCode.OK)
        except click.ClickException as error:
            return _report(error, error.format_message(), ExitCode.USAGE)
        except (CancelledError, click.Abort) as error:
            return _report(error, "interrupted", ExitCode.INTERRUPTED)
        except CiError as error:
            return _report(error, f"error: {error}", error.exit_code)
        except OSError as error:
            return _report(error, f"error: {describe_os_error(error)}", ExitCode.INFRASTRUCTURE)
        except UnicodeEncodeError as error:
            from ci_tools.util.encoding import describe_encoding_error

            return _report(error, f"error: {describe_encoding_error(error)}", ExitCode.USAGE)
        except Exception as error:
            message = f"{traceback.format_exc()}This is a bug in iree-ci. Please report it."
            return _report(error, message, ExitCode.BUG)


def main() -> None:
    cancel.install_signal_handlers()
    code = invoke()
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
