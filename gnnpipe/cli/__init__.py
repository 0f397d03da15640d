"""The command line: thin commands that import what they need only when they run. Private to gnnpipe."""

from importlib import import_module
from typing import Any

import click

from gnnpipe import __version__
from gnnpipe.cli.escaping import escaping_output
from gnnpipe.errors import GnnpipeError

COMMANDS = (
    "run", "init", "check", "stages", "schema", "evaluate", "inspect", "diff", "explain", "scan", "report", "submit",
    "status", "simulate", "convert", "train", "dataset", "export", "benchmark", "compile", "doctor",
)  # fmt: skip
INTERRUPTED = 130
_DEBUG = "gnnpipe.debug"


def debugging() -> bool:
    """Whether `--debug` was given, before or after the command's name."""
    return bool(click.get_current_context().meta.get(_DEBUG))


def _debug_option() -> click.Option:
    def remember(context: click.Context, _: click.Parameter, given: bool) -> None:
        if given:
            context.meta[_DEBUG] = True

    return click.Option(
        ["--debug"], is_flag=True, expose_value=False, callback=remember, help="Show a traceback with each error."
    )


class _Commands(click.Group):
    def main(self, *args: Any, **kwargs: Any) -> Any:
        with escaping_output():
            return super().main(*args, **kwargs)

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        command: click.Command = import_module(f"gnnpipe.cli.{cmd_name}").command
        if not any(parameter.name == "debug" for parameter in command.params):
            command.params.append(_debug_option())
        return command

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except (click.ClickException, click.Abort, click.exceptions.Exit, BrokenPipeError):
            raise
        except (Exception, KeyboardInterrupt) as error:
            message, status = _explain(error)
            if debugging():
                import traceback

                traceback.print_exc()
            click.echo(message, err=True)
            ctx.exit(status)


def _explain(error: BaseException) -> tuple[str, int]:
    if isinstance(error, GnnpipeError):
        return f"Error: {error}", error.exit_status
    if isinstance(error, KeyboardInterrupt):
        return "Interrupted.", INTERRUPTED
    if isinstance(error, OSError):
        return f"Error: {error}", 1
    return f"Error: unexpected {type(error).__name__}: {error} (--debug shows where)", 1


@click.group(cls=_Commands, params=[_debug_option()], context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="gnnpipe")
def main() -> None:
    """Find particle tracks with graph neural networks. Start with: gnnpipe run demo"""
