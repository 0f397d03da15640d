"""Send a run to Slurm as a job array, with one task for each shard that is not finished."""

import math
import shlex
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from gnnpipe.batch.closing import close_shard, mark_shard
from gnnpipe.batch.cluster import slurm
from gnnpipe.batch.cluster.shards import Shard
from gnnpipe.batch.placement import trial_pipeline
from gnnpipe.batch.prepare import Batch, output_folder, prepare, set_up
from gnnpipe.config import Config
from gnnpipe.config.blocks import Cluster
from gnnpipe.errors import ConfigError
from gnnpipe.event import EventRanges
from gnnpipe.io.run.folder import OutputFolder
from gnnpipe.io.run.records import read_stored, write_text

EVENTS_A_SHARD = 1000
MOST_SHARDS = 1000  # Slurm's default MaxArraySize allows no more.


class _Sent(BaseModel):
    """The arrays that may still be in the queue, with the number of shards of each."""

    version: Literal[1] = 1
    arrays: dict[str, int] = {}


@dataclass(frozen=True)
class Submission:
    """`sent` lists the shards in the script, and `queued` those left out because an earlier job has them."""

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
    batch = set_up(config, Shard(), overwrite)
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
    if shutil.which("sbatch") is None:
        raise ConfigError("sbatch was not found; run this on a login node of a Slurm cluster, or pass --dry-run")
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
        *slurm.directives(cluster, slurm.cpus_of_job(cluster, config.threads, workers), logs, "shard-%a.log"),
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
