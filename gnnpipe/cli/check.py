"""`gnnpipe check`."""

from typing import Any

import click

from gnnpipe.cli.run_options import configured, run_options, wants_json
from gnnpipe.cli.terminal import json_line, plain_console, showing_json_log, showing_log
from gnnpipe.errors import GnnpipeError


@click.command("check", short_help="Check a config without running it.")
@run_options
def command(**flags: Any) -> None:
    """Check all that `gnnpipe run` checks before it reads an event, with the same options, and write nothing.

    That is the keys and their values, the order of the stages, the models, the device, and, where there is an input,
    its files and the output folder. The exit status is 0 if the run could start, and 2 if not.
    """
    from gnnpipe.batch.run import check_batch

    as_json = wants_json(flags)
    try:
        with showing_json_log() if as_json else showing_log(plain_console(stderr=True)):
            config = configured(flags)
            jobs, todo = check_batch(config, flags["overwrite"])
    except GnnpipeError as error:
        if not as_json:
            raise
        click.echo(json_line("error", str(error), valid=False))
        click.get_current_context().exit(error.exit_status)
    if as_json:
        click.echo(json_line("info", "valid", valid=True, stages=len(config.stages), events=len(jobs), to_do=len(todo)))
        return
    models = {path for stage in config.stages for path in stage.files.values()}
    click.echo(f"{flags['config_file']} is valid. Stages: {len(config.stages)}. Model files: {len(models)}.")
    if config.input is None:
        click.echo("It names no input: pass --input PATH to check that too, and to run it.")
    else:
        click.echo(f"Events to do: {len(todo):,} of {len(jobs):,}, from {config.input}.")
