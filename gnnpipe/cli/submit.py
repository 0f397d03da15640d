"""`gnnpipe submit`."""

import shlex
import time
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from gnnpipe.cli.run_options import configured, run_options, wants_json
from gnnpipe.cli.status import COUNTS
from gnnpipe.cli.terminal import plain_console, showing_log
from gnnpipe.errors import ConfigError

if TYPE_CHECKING:
    from gnnpipe.batch.submit import Submission
    from gnnpipe.config import Config

LONGEST_PAUSE_SECONDS = 30.0
SECONDS_OF_PATIENCE = 900.0
"""How long --wait bears with a batch system that does not answer."""
_COUNT = click.IntRange(min=1)
_CLUSTER_KEYS = ("type", "jobs", "gpus", "cpus", "memory", "time", "partition", "account", "python")
_PASSED_ON = ("events", "formats", "device", "threads", "workers", "group", "dump_stages", "dump_arrays", "dump_events")
_NOT_FOR_TRAINING = {
    "--shards": "jobs", "--max-running": "max_running", "--format": "formats", "--from": "from_stage", "--dump": "dump",
    "--dump-stages": "dump_stages", "--dump-arrays": "dump_arrays", "--dump-events": "dump_events",
    "--log-format": "log_format", "--log-json": "log_json", "--group": "group",
}  # fmt: skip


@click.command("submit", short_help="Send a run or a training to Slurm or HTCondor.")
@run_options
@click.option("--train", is_flag=True, help="Send `gnnpipe train` as one job, with a worker for each GPU.")
@click.option("--start-from", metavar="CONFIG", help="With --train: start from this config's or training's weights.")
@click.option("--system", "type", type=click.Choice(["slurm", "htcondor"]), help="[default: the config's, or slurm]")
@click.option("--shards", "--jobs", "jobs", metavar="N", type=_COUNT, help="How many tasks.  [one for 1000 events]")
@click.option("--gpus", metavar="[TYPE:]N", help="GPUs for each task, which runs one worker a GPU.")
@click.option("--cpus", "--cpus-per-task", "cpus", metavar="N", type=_COUNT, help="Cores for each task.")
@click.option("--memory", "--mem", "memory", metavar="8G", help="Memory for each task.")
@click.option("--time", metavar="HH:MM:SS", help="The time limit of each task.")
@click.option("--partition", metavar="NAME", help="Slurm's partition.")
@click.option("--account", metavar="NAME", help="The account to charge.")
@click.option("--setup", metavar="LINE", multiple=True, help="A shell line to run first: 'module load cuda'")
@click.option(
    "--option", "--sbatch", "options", metavar="OPTION", multiple=True, help="One more directive, such as qos=long"
)
@click.option("--python", metavar="COMMAND", help="What starts Python in a task.  [default: this Python]")
@click.option("--max-running", metavar="N", type=_COUNT, help="The most tasks that may run at once.")
@click.option("--dry-run", is_flag=True, help="Print the job script. Nothing is written or sent.")
@click.option("--wait", is_flag=True, help="Return when the tasks have ended: with status 1 if events are left.")
def command(dry_run: bool, wait: bool, train: bool, **flags: Any) -> None:
    """Do `gnnpipe run CONFIG`, or with --train `gnnpipe train CONFIG`, in batch jobs.

    The defaults of the jobs' options are the config's `cluster`. Submitting again sends only what is neither finished
    nor still in the queue.
    """
    from gnnpipe.batch.submit import submit, submit_training

    _check_flags(train, flags)
    config = _with_cluster_flags(_training_config(flags) if train else configured(flags), flags)
    with showing_log(plain_console(stderr=True)):
        arguments, how = _task_arguments(config, flags), {"overwrite": flags["overwrite"], "dry_run": dry_run}
        if train:
            submission = submit_training(config, arguments, flags["workers"], **how)
        else:
            submission = submit(config, arguments, at_once=flags["max_running"], **how)
        if submission.script:
            click.echo(submission.script, nl=False)
        click.echo(_outcome(submission, train), err=dry_run)
        if wait and not dry_run:
            _wait(submission)
            click.get_current_context().exit(0 if _report_end(submission, train) else 1)


def _training_config(flags: dict[str, Any]) -> "Config":
    from gnnpipe.training.auto import given_settings

    return configured(flags, given_settings)


def _check_flags(train: bool, flags: dict[str, Any]) -> None:
    if not train and flags["start_from"]:
        raise click.UsageError("--start-from needs --train.")
    if train and not flags["output"]:
        raise click.UsageError("--train needs --output, the folder for the models.")
    if train and (unused := [flag for flag, key in _NOT_FOR_TRAINING.items() if flags[key]]):
        raise click.UsageError(f"{unused[0]} is for runs, and does not go with --train.")


def _with_cluster_flags(config: "Config", flags: dict[str, Any]) -> "Config":
    """Flags replace the config's `cluster` keys, but add to its set-up lines and options."""
    from gnnpipe.config.blocks import Cluster
    from gnnpipe.config.validate import validate

    keys = (config.cluster or Cluster()).model_dump(mode="json")
    keys |= {key: flags[key] for key in _CLUSTER_KEYS if flags[key] is not None}
    keys |= {key: [*keys[key], *flags[key]] for key in ("setup", "options")}
    cluster = validate(Cluster, keys, ("cluster",))
    if cluster.type == "htcondor" and flags["partition"]:
        raise click.UsageError("HTCondor has no partitions; choose machines with --option 'requirements = ...'.")
    return config.model_copy(update={"cluster": cluster})


def _task_arguments(config: "Config", flags: dict[str, Any]) -> list[str]:
    """The tasks never get --overwrite. The folder is cleared once, here, so that a requeued task keeps its work."""
    from gnnpipe.batch.setup import output_folder

    file = Path(flags["config_file"]).expanduser()
    arguments = [str(file.absolute()) if file.is_file() else flags["config_file"]]
    arguments += ["--input", str(config.input), "--output", str(output_folder(config).path)]
    given = {f"--{key.replace('_', '-')}": flags[key] for key in _PASSED_ON}
    given |= {
        "--from": flags["from_stage"],
        "--start-from": flags["start_from"],
        "--log-format": "json" if wants_json(flags) else None,
    }
    pairs = [*given.items(), *(("--set", override) for override in flags["overrides"])]
    arguments += [word for option, value in pairs if value is not None for word in (option, str(value))]
    return [*arguments, "--dump"] if flags["dump"] else arguments


def _outcome(submission: "Submission", train: bool) -> str:
    from gnnpipe.event import EventRanges

    waiting = "The training is" if train else f"Shards {EventRanges.of(submission.queued)} are"
    queued = f" {waiting} still in the queue." if submission.queued else ""
    if not submission.sent:
        return f"Nothing to submit.{queued or ' Every event is done.'}"
    shards = f"shards {EventRanges.of(submission.sent)} of {submission.shards}, with {submission.events:,} events to do"
    what = "the training" if train else shards
    if not submission.jobs:
        return f"This would submit {what}.{queued}"
    jobs = ", ".join(job.replace(";", " on cluster ") for job in submission.jobs)
    follow = "" if train else f"\nProgress: gnnpipe status {shlex.quote(str(submission.folder.path))}"
    noun = "jobs" if len(submission.jobs) > 1 else "job"
    return f"Submitted {noun} {jobs}: {what}.{queued}\nLogs: {submission.folder.jobs_path}{follow}"


def _wait(submission: "Submission") -> None:
    from gnnpipe.batch.submit import queued_shards

    began = answered = time.monotonic()
    while True:
        try:
            if not queued_shards(submission.folder):
                return
            answered = time.monotonic()
        except ConfigError:  # A busy or restarting batch system fails now and then.
            if time.monotonic() - answered > SECONDS_OF_PATIENCE:
                raise
        time.sleep(min(LONGEST_PAUSE_SECONDS, 0.5 + (time.monotonic() - began) / 20))


def _report_end(submission: "Submission", train: bool) -> bool:
    """Say how the jobs have ended, and return whether all is done."""
    from gnnpipe.batch.status import status
    from gnnpipe.batch.submit import trained_mark

    folder = submission.folder
    if train:
        is_done = trained_mark(folder).exists()
        click.echo(
            f"Wrote {folder.config_path}" if is_done else f"The training did not finish; see {folder.jobs_path}."
        )
        return is_done
    report = status(folder)
    click.echo(COUNTS.format(**report))
    return bool(report["complete"])
