"""`gnnpipe check`."""

from pathlib import Path
from typing import Any

import click

from gnnpipe.cli.run import parse_path


@click.command("check", short_help="Check a config without running it.")
@click.argument("config_file", metavar="CONFIG")
@click.option("--input", metavar="PATH", callback=parse_path, help="Check these events, not the config's.")
@click.option("--output", metavar="DIR", callback=parse_path, help="Check this folder, not the config's.")
@click.option("--device", metavar="auto|cpu|cuda[:N]", help="Check this device, not the config's.")
@click.option("--threads", metavar="N", type=click.IntRange(min=1), help="Bound every thread pool.")
@click.option("--set", "overrides", metavar="KEY=VALUE", multiple=True, help="Change a value: stages.2.cut=0.1")
@click.option("--from", "from_stage", metavar="STAGE", help="The first stage to run, on the dump of the one before.")
def command(config_file: str, overrides: tuple[str, ...], **flags: Any) -> None:
    """Check all that `gnnpipe run` checks before it reads an event, and write nothing.

    That is the keys and their values, the order of the stages, the models, the device, and, where there is an input,
    its files and the output folder. The exit status is 0 if the run could start, and 2 if not.
    """
    from gnnpipe.batch.jobs import find_jobs
    from gnnpipe.cli.terminal import plain_console, showing_log
    from gnnpipe.config import load_config
    from gnnpipe.config.paths import absolute, map_paths
    from gnnpipe.pipeline import Pipeline

    given = {key: value for key, value in flags.items() if value is not None}
    config = load_config(config_file, overrides)
    config = config.model_copy(update=map_paths(given, lambda path, _: absolute(path, Path.cwd())))
    with showing_log(plain_console(stderr=True)):
        Pipeline(config)
        jobs = find_jobs(config) if config.input else []
    models = {path for stage in config.stages for path in stage.files.values()}
    click.echo(f"{config_file} is valid. Stages: {len(config.stages)}. Model files: {len(models)}.")
    if config.input is None:
        click.echo("It names no input: pass --input PATH to check that too, and to run it.")
    else:
        click.echo(f"Events in {config.input}: {len(jobs):,}.")
