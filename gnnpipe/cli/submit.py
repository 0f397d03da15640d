"""`gnnpipe submit`."""

import shlex
import time
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from gnnpipe.cli.run_options import configured, run_options, wants_json
from gnnpipe.cli.status import COUNTS
from gnnpipe.cli.terminal import plain_console, showing_log

if TYPE_CHECKING:
    from gnnpipe.batch.submit import Submission
    from gnnpipe.config import Config

LONGEST_PAUSE_SECONDS = 30.0
_COUNT = click.IntRange(min=1)
_CLUSTER_KEYS = ("jobs", "gpus", "cpus", "memory", "time", "partition", "account", "python")
_PASSED_ON = ("events", "formats", "device", "threads", "workers", "dump_stages", "dump_arrays", "dump_events")


@click.command("submit", short_help="Send a run to Slurm as a job array.")
@run_options
@click.option("--shards", "--jobs", "jobs", metavar="N", type=_COUNT, help="Tasks.  [default: one for 1000 events]")
@click.option("--gpus", metavar="[TYPE:]N", help="GPUs for each task, which runs one worker a GPU.")
@click.option("--cpus", "--cpus-per-task", "cpus", metavar="N", type=_COUNT, help="Cores for each task.")
@click.option("--memory", "--mem", "memory", metavar="8G", help="Memory for each task.")
@click.option("--time", metavar="HH:MM:SS", help="The time limit of each task.")
@click.option("--partition", metavar="NAME", help="Slurm's partition.")
@click.option("--account", metavar="NAME", help="The account to charge.")
@click.option("--setup", metavar="LINE", multiple=True, help="A shell line to run first: 'module load cuda'")
@click.option(
    "--option", "--sbatch", "options", metavar="OPTION", multiple=True, help="One more option for sbatch: qos=long"
)
@click.option("--python", metavar="COMMAND", help="What starts Python in a task.  [default: this Python]")
@click.option("--max-running", metavar="N", type=_COUNT, help="Let no more tasks run at once.")
@click.option("--dry-run", is_flag=True, help="Print the job script. Nothing is written or sent.")
@click.option("--wait", is_flag=True, help="Return when the tasks have ended: with status 1 if events are left.")
def command(dry_run: bool, wait: bool, max_running: int | None, **flags: Any) -> None:
    """Do `gnnpipe run CONFIG` as a Slurm job array. The defaults of the job's options are the config's `cluster`.

    Submitting again sends only the shards that are neither finished nor still in the queue.
    """
    from gnnpipe.batch.submit import submit

    config = _with_cluster_flags(configured(flags), flags)
    with showing_log(plain_console(stderr=True)):
        arguments = _run_arguments(config, flags)
        submission = submit(config, arguments, overwrite=flags["overwrite"], dry_run=dry_run, at_once=max_running)
    if dry_run and submission.script:
        click.echo(submission.script, nl=False)
    click.echo(_outcome(submission), err=dry_run)
    if wait and not dry_run:
        _wait(submission)


def _with_cluster_flags(config: "Config", flags: dict[str, Any]) -> "Config":
    """Flags replace the config's `cluster` keys, but add to its set-up lines and options."""
    from gnnpipe.config.blocks import Cluster
    from gnnpipe.config.validate import validate

    keys = (config.cluster or Cluster()).model_dump(mode="json")
    keys |= {key: flags[key] for key in _CLUSTER_KEYS if flags[key] is not None}
    keys |= {key: [*keys[key], *flags[key]] for key in ("setup", "options")}
    return config.model_copy(update={"cluster": validate(Cluster, keys, ("cluster",))})


def _run_arguments(config: "Config", flags: dict[str, Any]) -> list[str]:
    """The tasks never get --overwrite. The folder is cleared once, here, so that a requeued task keeps its work."""
    from gnnpipe.batch.prepare import output_folder

    file = Path(flags["config_file"]).expanduser()
    arguments = [str(file.absolute()) if file.is_file() else flags["config_file"]]
    arguments += ["--input", str(config.input), "--output", str(output_folder(config).path)]
    given = {f"--{key.replace('_', '-')}": flags[key] for key in _PASSED_ON}
    given |= {"--from": flags["from_stage"], "--log-format": "json" if wants_json(flags) else None}
    pairs = [*given.items(), *(("--set", override) for override in flags["overrides"])]
    arguments += [word for option, value in pairs if value is not None for word in (option, str(value))]
    return [*arguments, "--dump"] if flags["dump"] else arguments


def _outcome(submission: "Submission") -> str:
    from gnnpipe.event import EventRanges

    queued = f" Shards {EventRanges.of(submission.queued)} are still in the queue." if submission.queued else ""
    if not submission.sent:
        return f"Nothing to submit.{queued or ' Every event is done.'}"
    what = f"shards {EventRanges.of(submission.sent)} of {submission.shards}, with {submission.events:,} events to do"
    if submission.job is None:
        return f"This would submit {what}.{queued}"
    follow = f"gnnpipe status {shlex.quote(str(submission.folder.path))}"
    return f"Submitted job {submission.job}: {what}.{queued}\nLogs: {submission.folder.jobs_path}\nProgress: {follow}"


def _wait(submission: "Submission") -> None:
    from gnnpipe.batch.status import status
    from gnnpipe.batch.submit import is_queued

    began = time.monotonic()
    while is_queued(submission):
        time.sleep(min(LONGEST_PAUSE_SECONDS, 0.5 + (time.monotonic() - began) / 20))
    report = status(submission.folder)
    click.echo(COUNTS.format(**report))
    if not report["complete"]:
        click.get_current_context().exit(1)
