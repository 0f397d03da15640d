"""Slurm's directives and commands. Whatever a user wrote stays text.

A run as a Slurm job array, with one task for each shard that is not finished.
"""

import math
import os
import shlex
import shutil
import subprocess
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from gnnpipe.batch.closing import close_shard, mark_shard
from gnnpipe.batch.cluster import slurm
from gnnpipe.batch.cluster.shards import Shard
from gnnpipe.batch.placement import trial_pipeline
from gnnpipe.batch.prepare import Batch, look_over, output_folder, prepare
from gnnpipe.config import Config
from gnnpipe.config.blocks import Cluster
from gnnpipe.errors import ConfigError
from gnnpipe.event import EventRanges
from gnnpipe.io.run.folder import OutputFolder
from gnnpipe.io.run.records import read_stored, write_text

_NOT_ENDED = "PENDING,CONFIGURING,RUNNING,SUSPENDED,STOPPED,REQUEUED"


def workers_in_job(cluster: Cluster, asked: int | None = None) -> int:
    return asked or max(1, cluster.gpu_count)


def cpus_of_job(cluster: Cluster, config: Config, workers: int) -> int:
    return cluster.cpus or workers * (config.threads or 1)


def python_command(cluster: Cluster) -> str:
    words = shlex.split(cluster.python[0]) if len(cluster.python) == 1 else cluster.python
    return shlex.join(words or [sys.executable])


def directives(cluster: Cluster, cpus: int, logs: Path, log_name: str) -> list[str]:
    """What follows #SBATCH. `log_name` may hold Slurm's patterns, such as %j."""
    # In a log's path, Slurm has no way to write a line break, and takes a backslash to switch its patterns off.
    is_spellable = str(logs).isprintable() and "\\" not in str(logs)
    values = {
        "job-name": "gnnpipe",
        "output": f"{str(logs).replace('%', '%%')}/{log_name}" if is_spellable else None,
        "open-mode": "append",
        "ntasks": 1,
        "cpus-per-task": cpus,
        "gres": f"gpu:{cluster.gpus}" if cluster.gpu_count else None,
        "mem": cluster.memory,
        "time": cluster.time,
        "partition": cluster.partition,
        "account": cluster.account,
    }
    own = [f"--{key}={_quoted(str(value))}" for key, value in values.items() if value is not None]
    return own + [_option(text) for text in cluster.options]


def require() -> None:
    if shutil.which("sbatch") is None:
        raise ConfigError("sbatch was not found; run this on a login node of a Slurm cluster, or pass --dry-run")


def submit_script(script: Path) -> subprocess.CompletedProcess[str]:
    # Sent from inside a job, the new one would inherit that job's cores, rank and array.
    inherited = ("SLURM_CPUS_PER_TASK", "SLURM_LOCALID", "SLURM_MEM_PER_CPU", "SLURM_MEM_PER_NODE")
    environment = {name: value for name, value in os.environ.items() if name not in inherited}
    return _call(["sbatch", "--parsable", str(script)], environment)


def queued(jobs: Iterable[str]) -> set[str]:
    """Those of these jobs that wait or run: an array's tasks as JOB_TASK. Raises ConfigError if Slurm cannot say."""
    jobs = set(jobs)
    if not jobs:
        return set()
    # By user, since squeue fails on the id of a job that it has forgotten.
    answer = _call(
        ["squeue", "--noheader", "--all", "--array", f"--user={os.getuid()}", f"--states={_NOT_ENDED}", "--format=%i"]
    )
    if answer.returncode:
        raise ConfigError(f"squeue cannot say which jobs are still queued: {complaint(answer)}")
    return {task for task in answer.stdout.split() if task.partition("_")[0] in jobs}


def complaint(answer: subprocess.CompletedProcess[str]) -> str:
    lines = (line.partition("error: ")[2] or line for line in answer.stderr.strip().splitlines())
    return "; ".join(lines) or f"status {answer.returncode}"


def _call(command: list[str], environment: dict[str, str] | None = None) -> subprocess.CompletedProcess[str]:
    try:
        return subprocess.run(command, capture_output=True, text=True, errors="replace", env=environment, check=False)
    except FileNotFoundError as error:
        raise ConfigError(f"{command[0]} was not found; run this on a login node of a Slurm cluster") from error


def _option(text: str) -> str:
    """From `--qos=long`, `qos=long`, `--qos long` or `-q long`. The value is one word, whatever is in it."""
    text = text.strip().removeprefix("#SBATCH").strip()
    cut = min((at for mark in "= " if (at := text.find(mark)) >= 0), default=len(text))
    name, value = text[:cut], text[cut + 1 :].strip()
    if len(value) > 1 and value[0] == value[-1] and value[0] in "'\"":
        value = value[1:-1]
    name = name if name.startswith("-") else f"--{name}"
    return _quoted(name) + (f"{'=' if name.startswith('--') else ' '}{_quoted(value)}" if value else "")


def _quoted(text: str) -> str:
    """sbatch reads quotes as a shell does, but takes a backslash for an escape even between them."""
    return shlex.quote(text).replace("\\", "\\\\")


EVENTS_A_SHARD = 1000
MOST_SHARDS = 1000  # Slurm's default MaxArraySize allows no more.


class _Sent(BaseModel):
    """The arrays that may still be in the queue, with the number of shards of each."""

    version: Literal[1] = 1
    arrays: dict[str, int] = {}


@dataclass(frozen=True)
class Submission:
    """`sent` and `queued` are shards: those in the script, and those left out since an earlier job has them."""

    folder: OutputFolder
    shards: int
    sent: list[int]
    queued: list[int]
    events: int
    script: str | None
    job: str | None = None


def submit(config: Config, arguments: list[str], *, overwrite: bool, dry_run: bool, at_once: int | None) -> Submission:
    """`arguments` make `gnnpipe run` load this config. What a run would refuse is refused before the queue."""
    cluster, folder = config.cluster or Cluster(), output_folder(config)
    if cluster.type != "slurm":
        raise ConfigError(f"cluster.type: submit needs Slurm; for {cluster.type}, use gnnpipe run --cluster")
    trial_pipeline(config)
    # The queue is asked first: a task that ends in between is then not sent twice.
    sent_before = _sent(folder)
    tasks = slurm.queued(sent_before.arrays)
    active = {task.partition("_")[0] for task in tasks}
    batch = look_over(config, Shard(), overwrite)
    shards = _count_shards(batch, cluster)
    if active and (overwrite or any(sent_before.arrays[job] != shards for job in active)):
        change = "--overwrite" if overwrite else "another number of shards"
        raise ConfigError(
            f"jobs for {folder.path} are still queued; before {change}: scancel {' '.join(sorted(active))}"
        )

    queued = {int(task.partition("_")[2]) for task in tasks if task.partition("_")[2].isdecimal()}
    shard_of = {job.source.number: position % shards for position, job in enumerate(batch.jobs)}
    todo = [shard for job in batch.found.todo if (shard := shard_of[job.source.number]) not in queued]
    sent = sorted(set(todo))
    script = _script(config, cluster, arguments, shards, sent, at_once) if sent else None
    if not (dry_run or batch.found.todo or active):  # The last task may have been killed before the summary.
        close_shard(batch, prepare(batch, shards)[0])
    if dry_run or script is None:
        return Submission(folder, shards, sent, sorted(queued), len(todo), script)

    path = folder.jobs_path / "array.sh"
    slurm.require()
    batch.found.leftovers.clear()  # Each task clears its own: a task that is running may be about to commit them.
    prepare(batch, shards)
    for number in set(range(shards)) - queued:
        mark_shard(folder, Shard(number, shards), is_busy=number in sent)
    write_text(path, script)
    answer = slurm.submit_script(path)
    if answer.returncode or not answer.stdout.split():
        raise ConfigError(f"sbatch refused {path}: {slurm.complaint(answer)}")
    job = answer.stdout.split()[-1].partition(";")[0]
    arrays = dict.fromkeys((*sorted(active), job), shards)
    write_text(_sent_path(folder), _Sent(arrays=arrays).model_dump_json() + "\n")
    return Submission(folder, shards, sent, sorted(queued), len(todo), script, job)


def is_queued(submission: Submission) -> bool:
    """Whether any of the folder's arrays still waits or runs."""
    return bool(slurm.queued(_sent(submission.folder).arrays))


def _sent_path(folder: OutputFolder) -> Path:
    return folder.jobs_path / "sent.json"


def _sent(folder: OutputFolder) -> _Sent:
    return read_stored(_Sent, _sent_path(folder)) or _Sent()


def _count_shards(batch: Batch, cluster: Cluster) -> int:
    plan = None if batch.overwrite else batch.folder.plan()
    earlier = plan.shards if plan and plan.shards > 1 else None
    return cluster.jobs or earlier or min(MOST_SHARDS, math.ceil(len(batch.jobs) / EVENTS_A_SHARD))


def _script(
    config: Config, cluster: Cluster, arguments: list[str], shards: int, sent: list[int], at_once: int | None
) -> str:
    workers = slurm.workers_in_job(cluster, config.workers)
    if workers > 1 and config.workers is None:
        arguments = [*arguments, "--workers", str(workers)]
    logs = output_folder(config).jobs_path
    directives = [
        f"--array={EventRanges.of(sent)}{f'%{at_once}' if at_once else ''}",
        "--requeue",
        *slurm.directives(cluster, slurm.cpus_of_job(cluster, config, workers), logs, "shard-%a.log"),
    ]
    run = f"{slurm.python_command(cluster)} -m gnnpipe.cli run {shlex.join(arguments)}"
    lines = [
        "#!/bin/bash",
        *(f"#SBATCH {directive}" for directive in directives),
        "",
        "set -e",
        f"cd {shlex.quote(str(Path.cwd()))}",
        *cluster.setup,
        # The shard is written out: Slurm's own count is wrong for an array of the unfinished shards only.
        f'exec {run} --shard "$SLURM_ARRAY_TASK_ID/{shards}"',
    ]
    return "\n".join(lines) + "\n"
