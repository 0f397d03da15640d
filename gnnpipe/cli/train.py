"""`gnnpipe train`."""

import json
import sys
from pathlib import Path
from time import monotonic
from typing import TYPE_CHECKING

import click

if TYPE_CHECKING:
    from rich.progress import Progress

_OWN = "CONFIG"


class _Reporter:
    """Show the current activity as a progress bar or, without a terminal, as an occasional line."""

    def __init__(self, bar: "Progress", seconds_between_lines: float) -> None:
        self._bar, self._task = bar, bar.add_task("", total=None)
        self._seconds_between_lines, self._last_line = seconds_between_lines, monotonic()

    def advance(self, activity: str, done: int, total: int) -> None:
        if done == 1:
            self._bar.reset(self._task)
        self._bar.update(self._task, description=activity, completed=done, total=total)
        if self._bar.disable and (done == total or monotonic() - self._last_line > self._seconds_between_lines):
            self.say(f"{activity} ({done}/{total})")

    def say(self, message: str) -> None:
        self._bar.console.print(message, soft_wrap=True)
        self._last_line = monotonic()


@click.command("train", short_help="Learn a config's models and cuts.")
@click.argument("config_file", metavar="CONFIG")
@click.option("--input", "path", metavar="PATH", help="Events with truth.  [default: the config's]")
@click.option("--events", metavar="0-7,12", help="Only the events of these numbers.  [default: all]")
@click.option("--output", metavar="DIR", required=True, help="Where the models and their config.yaml go.")
@click.option(
    "--start-from", "--init", "--init-from", "start_from", metavar="CONFIG", is_flag=False, flag_value=_OWN,
    help="Start from the weights of a shipped config, a config file or a training's folder; alone, from CONFIG's own.",
)  # fmt: skip
@click.option("--device", metavar="auto|cpu|cuda[:N]", help="Where to compute.  [default: the config's, or auto]")
@click.option("--threads", metavar="N", type=click.IntRange(min=1), help="Bound every thread pool.")
@click.option("--workers", metavar="N", type=click.IntRange(min=1), help="Train in N processes, one for each GPU.")
@click.option("--set", "overrides", metavar="KEY=VALUE", multiple=True, help="Change a value: train.seed=1")
@click.option("--overwrite", is_flag=True, help="Start afresh, replacing an earlier training in DIR.")
def command(
    config_file: str,
    path: str | None,
    events: str | None,
    output: str,
    start_from: str | None,
    device: str | None,
    threads: int | None,
    workers: int | None,
    overrides: tuple[str, ...],
    overwrite: bool,
) -> None:
    """Learn the models and cuts of CONFIG's stages, following their `train:` blocks.

    With `auto` for CONFIG, the stages are chosen to suit the events.

    DIR/config.yaml then runs as it is. Running the same command again goes on from the last checkpoint.
    Several processes share a training with --workers, or under torchrun.
    """
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

    from gnnpipe.batch.placement import device_for, granted_threads
    from gnnpipe.cli.terminal import SECONDS_BETWEEN_LINES, plain_console, showing_log
    from gnnpipe.config.load import build_config
    from gnnpipe.config.paths import AUTO
    from gnnpipe.tensor import ExecutionContext, limit_threads
    from gnnpipe.tensor.heap import keep_freed_memory
    from gnnpipe.training.auto import auto_config, given_settings
    from gnnpipe.training.driver import train
    from gnnpipe.training.job import Silent
    from gnnpipe.training.team import Team

    chosen = {"events": events, "train.start_from": config_file if start_from == _OWN else start_from}
    quoted = [f"{key}={json.dumps(value, ensure_ascii=False)}" for key, value in chosen.items() if value is not None]
    changes = [*overrides, *quoted]
    config = given_settings(config_file, changes)
    source = config.input if path is None else path
    if not source or not output:
        raise click.UsageError("Give the events with --input, and a folder with --output.")
    team = Team.of(workers, _same_command())
    if (
        threads := threads
        or config.threads
        or (max(granted_threads() // team.local_size, 1) if team.size > 1 else None)
    ):
        limit_threads(threads)
    context = ExecutionContext(device_for(device or config.device, team.local_rank), threads)
    keep_freed_memory()

    console = plain_console(stderr=True)
    columns = (TextColumn("{task.description}", markup=False), BarColumn(), MofNCompleteColumn(), TimeRemainingColumn())
    bar = Progress(*columns, console=console, transient=True, disable=not (console.is_interactive and team.leads))
    with bar, showing_log(console):
        reporter = _Reporter(bar, SECONDS_BETWEEN_LINES)
        if team.leads:
            reporter.say(f"Training on {context.device}{f', in {team.size} processes' if team.size > 1 else ''}.")
        if config_file == AUTO:
            # The processes have not met yet, but each comes to the same config.
            config = build_config(
                auto_config(source, config, reporter if team.leads else Silent()), Path(AUTO), changes
            )
        trained = train(config, source, Path(output).expanduser(), context, reporter, overwrite, team)
    if team.leads:
        click.echo(f"Wrote {trained}")


def _same_command() -> list[str]:
    """The command line that starts another process of this training."""
    context, words = click.get_current_context(), [sys.executable, "-P", "-m", "gnnpipe.cli", "train"]
    for option in context.command.params:
        value = context.params.get(str(option.name))
        if isinstance(option, click.Option):
            values = value if isinstance(value, tuple) else [value]
            words += [option.opts[0] + ("" if each is True else f"={each}") for each in values if each]
    return [*words, "--", context.params["config_file"]]
