"""Set a run up in one pass from its config, and then make its output folder ready."""

import errno
import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path

from gnnpipe.batch.cluster.shards import Shard
from gnnpipe.batch.garbage import collecting_no_garbage
from gnnpipe.batch.identity import run_identity
from gnnpipe.batch.jobs import Job, find_sources, jobs_for
from gnnpipe.batch.machine import versions
from gnnpipe.batch.resume import (
    CONFIG_HEADER,
    Backlog,
    check_same_run,
    find_backlog,
    foreign_tracks,
    has_foreign_config,
)
from gnnpipe.config import Config
from gnnpipe.config.save import config_text
from gnnpipe.errors import ConfigError
from gnnpipe.event import EventRanges
from gnnpipe.io.run.folder import OutputFolder, parameters_file, tracks_file
from gnnpipe.io.run.records import Identity, Plan, Record, update_text
from gnnpipe.io.tracks.formats import run_files

log = logging.getLogger("gnnpipe")


@dataclass(frozen=True)
class Batch:
    """A run that is set up and checked, but has written nothing yet.

    Attributes:
        config: Its `output` is always set.
        listed: The numbers of all the input's events, chosen or not.
        jobs: The jobs of all shards, of which this shard's are `mine`.
    """

    config: Config
    folder: OutputFolder
    identity: Identity
    shard: Shard
    overwrite: bool
    listed: list[int]
    jobs: list[Job]
    found: Backlog

    @property
    def mine(self) -> list[Job]:
        return self.shard.of(self.jobs)

    @property
    def config_hash(self) -> str:
        return self.identity.config_hash


def output_folder(config: Config) -> OutputFolder:
    return OutputFolder(config.output or Path("out").absolute())


def check_auto_shard(shard: Shard, folder: OutputFolder) -> None:
    """Slurm describes `--array=2-3`, sent to repeat two tasks of eight, just as it does a whole array of two."""
    plan = folder.plan()
    if plan and plan.shards > shard.total and "SLURM_ARRAY_TASK_ID" in os.environ:
        raise ConfigError(
            f"--shard auto: {folder.path} was shared out in {plan.shards} shards, but this array makes {shard.total}; "
            f"pass --shard I/{plan.shards} to repeat a shard, or --shard I/{shard.total} to share the rest out anew"
        )


def set_up(config: Config, shard: Shard, overwrite: bool) -> Batch:
    """List the input and see what the folder lacks. Raises ConfigError if either does not suit the config."""
    folder = output_folder(config)
    with collecting_no_garbage():
        sources = find_sources(config)
        jobs, identity = jobs_for(config, sources), run_identity(config)
        with _blaming(folder):
            _check_writable(folder.path)
            found = find_backlog(folder, identity, jobs, shard.of(jobs), overwrite)
    config = config.model_copy(update={"output": folder.path})
    return Batch(config, folder, identity, shard, overwrite, [source.number for source in sources], jobs, found)


def prepare(batch: Batch, shards: int | None = None) -> tuple[Plan, list[Job]]:
    """Return the folder's plan and the jobs to do. A caller that leaves the work to others gives their number."""
    folder, found = batch.folder, batch.found
    kept: dict[int, tuple[str, ...]] = {}
    with _blaming(folder):
        with folder.locked():
            if batch.overwrite:
                kept = _start_afresh(batch)
            else:
                check_same_run(folder, batch.identity, found.listing)  # Another run may have got here first.
            if folder.identity() != batch.identity:
                folder.write_identity(batch.identity)
            plan = _update_plan(batch, shards or batch.shard.total)
            update_text(folder.config_path, CONFIG_HEADER + config_text(batch.config, folder.path))
        # An unfinished event's files go now. Its record, with the cause of a failure, stays until its turn.
        for record in found.leftovers:
            kept[record.event] = tuple(found.inputs.intersection(record.files))
            for name in set(record.files) - found.inputs:
                folder.delete(name)
        folder.sweep(found.listing, (job.source.number for job in batch.mine))
    if foreign := foreign_tracks(found.listing, batch.jobs):
        message = "%s also holds tracks that no run recorded here made (%d in all, such as %s); they are left alone"
        log.warning(message, folder.path, len(foreign), foreign[0])
    return plan, [replace(job, existing=own) if (own := kept.get(job.source.number)) else job for job in found.todo]


@contextmanager
def _blaming(folder: OutputFolder) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        cause = "it is not a folder" if folder.path.is_file() else error.strerror
        remedy = "make room, or " if error.errno in (errno.ENOSPC, errno.EDQUOT) else ""
        raise ConfigError(f"cannot write to {folder.path}: {cause}; {remedy}choose another --output") from error


def _check_writable(path: Path) -> None:
    nearest = next(place for place in (path, *path.parents) if place.exists())
    if not (nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK)):
        number = errno.EACCES if nearest.is_dir() else errno.ENOTDIR
        raise OSError(number, os.strerror(number))


def _start_afresh(batch: Batch) -> dict[int, tuple[str, ...]]:
    """Delete the recorded results, except for the dumps that the run reads, which are returned by event."""
    folder, old, listing = batch.folder, batch.folder.identity(), batch.folder.listing()
    stale, kept = set(listing.recorded), {}
    if old and old.config_hash == batch.config_hash:
        # Other shards of this same run clear their own events, and may already have made them again.
        stale -= {job.source.number for job in batch.jobs} - {job.source.number for job in batch.mine}
    for name in (folder.summary_path.name, *run_files(batch.identity.formats), *run_files(old.formats if old else ())):
        folder.delete(name)
    for event in sorted(stale):
        usual = [tracks_file(event), parameters_file(event)]
        record = folder.record(event) or Record(event=event, status="started", files=usual)  # Its own may be damaged.
        kept[record.event] = tuple(batch.found.inputs.intersection(record.files))
        folder.clear(record, kept[record.event])
    if has_foreign_config(folder):  # Unlike results, a config that somebody wrote cannot be made again.
        names = (folder.path / f"config-{number}.yaml" for number in count(1))
        aside = folder.config_path.rename(next(path for path in names if not path.exists()))
        log.warning("%s was not written by a run here; it is kept as %s", folder.config_path, aside.name)
    # If another program's results stayed, an event that fails would seem to have some.
    for job in batch.mine:
        for name in job.files:
            if name.partition("/")[0] in listing.names:
                folder.delete(name)
    return kept


def _update_plan(batch: Batch, shards: int) -> Plan:
    config, folder, old = batch.config, batch.folder, batch.folder.plan()
    source, chosen = str(config.input), [job.source.number for job in batch.jobs]
    events = str(EventRanges.of(chosen))
    inputs = dict(old.inputs) if old and not batch.overwrite else {}
    if inputs.setdefault(source, events) != events:
        # Runs on parts of one input add up, but an event that was taken out of it is no longer waited for.
        earlier = set(EventRanges.parse(inputs[source]).numbers())
        inputs[source] = str(EventRanges.of([*chosen, *earlier.intersection(batch.listed)]))
        for record in folder.records_of(earlier.difference(batch.listed) & batch.found.listing.recorded):
            if record.status != "done":
                folder.clear(record, batch.found.inputs)
    plan = new_plan(config, batch.identity, inputs, events, shards)
    if plan != old:
        if not old or (old.config_hash, old.events, old.shards) != (plan.config_hash, events, shards):
            for mark in folder.shards_path.glob("*"):
                mark.unlink(missing_ok=True)
        folder.write_plan(plan)
    return plan


def new_plan(config: Config, identity: Identity, inputs: dict[str, str], events: str, shards: int) -> Plan:
    return Plan(
        config_hash=identity.config_hash,
        weight_hashes={
            f"stages.{position}.{key}": identity.stages[position][key].removeprefix("sha256:")
            for position, stage in enumerate(config.stages)
            for key in stage.files
            if key in identity.stages[position]
        },
        versions=versions(),
        stages=[{"type": stage.type, "name": stage.name} for stage in config.stages],
        inputs=inputs,
        events=events,
        shards=shards,
    )
