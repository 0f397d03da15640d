"""Send a run to a batch system, with a task for each shard that is not finished, or send a training as one task."""

import math
import shutil
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from gnnpipe.batch.closing import close_shard, mark_shard
from gnnpipe.batch.cluster import batch_system
from gnnpipe.batch.cluster.request import Request, cpus_of_job, python_command, shell_words, workers_in_job
from gnnpipe.batch.cluster.shards import Shard
from gnnpipe.batch.jobs import find_sources
from gnnpipe.batch.placement import trial_pipeline
from gnnpipe.batch.prepare import prepared
from gnnpipe.batch.setup import Batch, blaming_folder, output_folder, set_up
from gnnpipe.config import Config
from gnnpipe.config.blocks import Cluster
from gnnpipe.errors import ConfigError
from gnnpipe.io.run.folder import OutputFolder
from gnnpipe.io.run.records import read_stored, write_text

EVENTS_A_SHARD = 1000
MOST_SHARDS = 1000  # This many fit in one array under Slurm's default MaxArraySize.


class _Sent(BaseModel):
    """jobs/sent.json: the jobs that may still be in the queue.

    Attributes:
        arrays: For each job, the number of shards that the run was divided into.
        offsets: What must be added to the numbers of a job's tasks to give their shards.
    """

    version: Literal[1] = 1
    arrays: dict[str, int] = {}
    offsets: dict[str, int] = {}
    system: Literal["slurm", "htcondor"] = "slurm"


@dataclass(frozen=True)
class Submission:
    """`sent` lists the shards to send, and `queued` those left out because an earlier job has them.

    A dry run has the `script` that would be sent, and a real one the ids of its `jobs`.
    """

    folder: OutputFolder
    shards: int
    sent: list[int]
    queued: list[int]
    events: int
    script: str | None = None
    jobs: list[str] = field(default_factory=list)


def submit(config: Config, arguments: list[str], *, overwrite: bool, dry_run: bool, at_once: int | None) -> Submission:
    """`arguments` make `gnnpipe run` load this config. What a run would refuse is refused before the queue."""
    cluster, folder = config.cluster or Cluster(), output_folder(config)
    trial_pipeline(config)
    active = queued_shards(folder)  # The queue is asked first, so that a task that ends in between is not sent twice.
    batch = set_up(config, Shard(), overwrite)
    shards, before = _count_shards(batch, cluster), _sent(folder)
    if overwrite:
        _check_nothing_queued(folder, active, "--overwrite")
    elif before.system != cluster.type or any(before.arrays[job] != shards for job in active):
        _check_nothing_queued(folder, active, "another number of shards or another batch system")

    queued = set[int]().union(*active.values())
    shard_of = {job.source.number: position % shards for position, job in enumerate(batch.jobs)}
    todo = [shard for job in batch.found.todo if (shard := shard_of[job.source.number]) not in queued]
    sent = sorted(set(todo))
    command, cpus = _command(config, "run", arguments, config.workers)
    # The shard is written out: Slurm's own count is wrong for an array of the unfinished shards only.
    request = Request(
        cluster, cpus, folder.jobs_path, "shard", lambda task: f'exec {command} --shard "{task}/{shards}"', at_once
    )
    counts = folder, shards, sent, sorted(queued), len(todo)
    if dry_run:
        return Submission(*counts, script=batch_system(cluster.type).preview(request, sent) if sent else None)
    if sent:
        return Submission(*counts, jobs=_send_shards(batch, request, shards, sent, active))
    if not (batch.found.todo or active):  # The last task may have been killed before it wrote the summary.
        with prepared(batch, shards) as (batch, plan):
            close_shard(batch, plan)
    return Submission(*counts)


def submit_training(
    config: Config, arguments: list[str], workers: int | None, *, overwrite: bool, dry_run: bool
) -> Submission:
    """`arguments` make `gnnpipe train` load this config. A training that is requeued goes on from its checkpoint."""
    cluster, folder = config.cluster or Cluster(), output_folder(config)
    events, active = len(find_sources(config)), queued_shards(folder)
    if overwrite:
        _check_nothing_queued(folder, active, "--overwrite")
    if active:
        return Submission(folder, 1, [], [0], events)
    command, cpus = _command(config, "train", arguments, workers)
    # Only the job's first start finds this file, so that a requeued job does not start afresh.
    afresh = folder.jobs_path / "overwrite"
    if overwrite:
        command += f" $(rm {shell_words(afresh)} 2>/dev/null && echo --overwrite)"
    lines = f"{command}\ntouch {shell_words(trained_mark(folder))}"
    request = Request(cluster, cpus, folder.jobs_path, "train", lambda task: lines)
    if dry_run:
        return Submission(folder, 1, [0], [], events, script=batch_system(cluster.type).preview(request, [0]))
    _require_program(cluster)
    with blaming_folder(folder):
        trained_mark(folder).unlink(missing_ok=True)
        if overwrite:
            write_text(afresh, "")
        return Submission(folder, 1, [0], [], events, jobs=_send(folder, request, 1, [0], {}))


def trained_mark(folder: OutputFolder) -> Path:
    """A training's job makes this file once the training has ended well."""
    return folder.jobs_path / "trained"


def queued_shards(folder: OutputFolder) -> dict[str, set[int]]:
    """The folder's jobs that still wait or run, with the shards of each. Raises ConfigError if the queue cannot say."""
    sent = _sent(folder)
    queued = batch_system(sent.system).queued(sent.arrays)
    return {job: {sent.offsets.get(job, 0) + task for task in tasks} for job, tasks in queued.items()}


def _send_shards(
    batch: Batch, request: Request, shards: int, sent: list[int], active: dict[str, set[int]]
) -> list[str]:
    _require_program(request.cluster)
    batch_system(request.cluster.type).preview(request, sent)  # A bad option is refused before the folder changes.
    earlier, folder = None if batch.overwrite else batch.folder.plan(), batch.folder
    batch.found.leftovers.clear()  # Each task clears its own: a task that is running may be about to commit them.
    with prepared(batch, shards) as (_, plan):
        for number in set(range(shards)).difference(*active.values()):
            mark_shard(folder, Shard(number, shards), is_busy=number in sent)
    before = _sent(folder)
    try:
        return _send(folder, request, shards, sent, active)
    except ConfigError:
        if _sent(folder) == before:  # Nothing was accepted, so the next submission must not inherit this division.
            for number in sent:
                mark_shard(folder, Shard(number, shards), is_busy=False)
            folder.write_plan(plan.model_copy(update={"shards": earlier.shards if earlier else 1}))
        raise


def _send(
    folder: OutputFolder, request: Request, shards: int, tasks: list[int], active: dict[str, set[int]]
) -> list[str]:
    """Each job is recorded as soon as it is accepted, since a later one may be refused."""
    offsets = {job: offset for job, offset in _sent(folder).offsets.items() if job in active}
    record, jobs = _Sent(arrays=dict.fromkeys(active, shards), offsets=offsets, system=request.cluster.type), []
    for job, offset in batch_system(request.cluster.type).send(request, tasks):
        record.arrays[job], record.offsets[job] = shards, offset
        write_text(folder.jobs_path / "sent.json", record.model_dump_json() + "\n")
        jobs.append(job)
    return jobs


def _sent(folder: OutputFolder) -> _Sent:
    return read_stored(_Sent, folder.jobs_path / "sent.json") or _Sent()


def _check_nothing_queued(folder: OutputFolder, active: dict[str, set[int]], change: str) -> None:
    if active:
        commands = "; ".join(map(" ".join, batch_system(_sent(folder).system).cancel_commands(active)))
        raise ConfigError(f"jobs for {folder.path} are still queued; before {change}: {commands}")


def _require_program(cluster: Cluster) -> None:
    if shutil.which(program := batch_system(cluster.type).SUBMIT) is None:
        other = "htcondor" if cluster.type == "slurm" else "slurm"
        remedy = f"pass --system {other}" if shutil.which(batch_system(other).SUBMIT) else "run this on a login node"
        raise ConfigError(f"{program} was not found; {remedy}, or pass --dry-run")


def _count_shards(batch: Batch, cluster: Cluster) -> int:
    plan = None if batch.overwrite else batch.folder.plan()
    earlier = plan.shards if plan and plan.shards > 1 else None
    return cluster.jobs or earlier or min(MOST_SHARDS, math.ceil(len(batch.jobs) / EVENTS_A_SHARD))


def _command(config: Config, name: str, arguments: list[str], workers: int | None) -> tuple[str, int]:
    """A task's gnnpipe command, and the cores that it needs. By default it has a worker for each GPU."""
    cluster = config.cluster or Cluster()
    count = workers_in_job(cluster, workers)
    more = ["--workers", count] if count > 1 and workers is None else []
    command = f"{python_command(cluster)} -m gnnpipe.cli {name} {shell_words(*arguments, *more)}"
    return command, cpus_of_job(cluster, config.threads, count)
