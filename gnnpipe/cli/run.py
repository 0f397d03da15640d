"""`gnnpipe run`."""

import atexit
import gc
import logging
import sys
from typing import TYPE_CHECKING, Any

import click

from gnnpipe.batch.cluster.shards import parse_shard
from gnnpipe.batch.garbage import collecting_no_garbage
from gnnpipe.batch.stopping import Stopped, stopping_on_signals
from gnnpipe.cli import terminal
from gnnpipe.cli.run_options import configured, run_options, wants_json
from gnnpipe.cli.summary_text import all_stages_option, holdings, print_passes, print_stages
from gnnpipe.errors import GnnpipeError

if TYPE_CHECKING:
    from gnnpipe.batch.run import Outcome

_INTERRUPTED = "Interrupted. Finished events are kept, and the same command goes on from here."


@click.command("run", short_help="Reconstruct tracks.")
@run_options
@click.option(
    "--shard", metavar="I/N|auto", default="0/1", help="Every Nth event from the Ith (from 0); auto asks Slurm."
)
@click.option("--scheduler", metavar="ADDRESS", help="Use the workers of this Dask scheduler, or scheduler file.")
@click.option("--cluster", is_flag=True, help="Start workers as batch jobs, as the config's `cluster` says.")
@all_stages_option
def command(**flags: Any) -> None:
    """Reconstruct tracks. CONFIG is a YAML file, or the name of a shipped config such as demo or trackml.

    Running the same command again does only what is missing or failed. The exit status is 0 if all is done, 1 if
    some event failed, and 2 if nothing could run.
    """
    as_json, leave = wants_json(flags), click.get_current_context().exit

    def say_interrupted() -> None:
        click.echo(terminal.json_line("warning", _INTERRUPTED) if as_json else _INTERRUPTED, err=True)

    try:
        with stopping_on_signals(say_interrupted):
            outcome = _run(flags, as_json)
    except Stopped as stopped:
        say_interrupted()
        leave(stopped.status)
    except GnnpipeError as error:
        if not as_json:
            raise
        click.echo(terminal.json_line("error", str(error)), err=True)
        leave(error.exit_status)
    if as_json:
        _print_json(outcome)
    else:
        (print_stages if flags["all_stages"] else print_passes)(outcome.summary["stages"])
        _print_outcome(outcome)
    if outcome.failed:
        leave(1)


def _run(flags: dict[str, Any], as_json: bool) -> "Outcome":
    shard = parse_shard(flags["shard"])

    is_first_import = "torch" not in sys.modules
    with collecting_no_garbage():
        from gnnpipe.batch.run import run_batch
        from gnnpipe.batch.setup import check_auto_shard, output_folder
        from gnnpipe.tensor.heap import keep_freed_memory

        if is_first_import:  # These objects stay for good, and no collection need look at them again.
            gc.freeze()

    keep_freed_memory()
    atexit.register(gc.freeze)  # Python's last collections would spend most of a second on torch's and Numba's objects.
    console = terminal.plain_console(stderr=True)
    with (
        terminal.showing_json_log() if as_json else terminal.showing_log(console),
        terminal.json_progress() if as_json else terminal.progress_bar(console, "events") as progress,
    ):
        config = configured(flags)
        if flags["cluster"] and config.cluster and flags["workers"]:
            config = config.model_copy(update={"cluster": config.cluster.model_copy(update={"jobs": flags["workers"]})})
        if flags["shard"] == "auto":
            if not flags["overwrite"]:
                check_auto_shard(shard, output_folder(config))
            logging.getLogger("gnnpipe").info("Shard: %s (from Slurm).", shard)
        where = {"scheduler": flags["scheduler"], "on_cluster": flags["cluster"]}
        return run_batch(config, overwrite=flags["overwrite"], shard=shard, progress=progress, **where)


def _print_json(outcome: "Outcome") -> None:
    counts = {key: getattr(outcome, key) for key in ("done", "skipped", "failed")}
    seconds = outcome.summary["seconds_per_event"]
    click.echo(terminal.json_line("info", "finished", output=str(outcome.output), seconds_per_event=seconds, **counts))


def _print_outcome(outcome: "Outcome") -> None:
    counts = {"done": outcome.done, "skipped (finished before)": outcome.skipped, "failed": outcome.failed}
    click.echo("Events: " + (", ".join(f"{count:,} {what}" for what, count in counts.items() if count) or "none") + ".")
    if outcome.summary["events"]:
        holder = f"This shard of {outcome.output}" if outcome.is_partial else outcome.output
        click.echo(f"{holder} holds {holdings(outcome.summary)}.")
