"""Make an output folder ready for a run: take a lease, record what it is to hold, and clear what is in the way."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from itertools import count

from gnnpipe.batch.lease import admit, leased
from gnnpipe.batch.machine import versions
from gnnpipe.batch.resume import (
    CONFIG_HEADER,
    check_same_inputs,
    check_same_run,
    find_backlog,
    foreign_tracks,
    has_foreign_config,
)
from gnnpipe.batch.setup import Batch, blaming_folder
from gnnpipe.config import Config
from gnnpipe.config.save import config_text
from gnnpipe.event import EventRanges
from gnnpipe.io.run.folder import parameters_file, tracks_file
from gnnpipe.io.run.groups import group_of
from gnnpipe.io.run.records import Identity, Plan, Record, update_text
from gnnpipe.io.tracks.formats import event_files, run_files
from gnnpipe.stages.base import role_of

log = logging.getLogger("gnnpipe")


@contextmanager
def prepared(batch: Batch, shards: int | None = None) -> Iterator[tuple[Batch, Plan]]:
    """Yield the batch, ready to run and with a lease on its folder, and the folder's plan. Raises ConfigError.

    A caller that leaves the work to others gives the number of their `shards`.
    """
    with ExitStack() as undo:
        with blaming_folder(batch.folder):
            batch = replace(batch, folder=undo.enter_context(leased(batch, does_events=shards is None)))
            undo.enter_context(batch.folder.under_lease())
            batch, plan = _prepare(batch, shards)
        yield batch, plan


def _prepare(batch: Batch, shards: int | None) -> tuple[Batch, Plan]:
    folder, found = batch.folder, batch.found
    kept: dict[int, tuple[str, ...]] = {}
    with folder.locked():
        admit(batch)
        if batch.overwrite:
            kept = _start_afresh(batch)
        else:  # Another run may have been here since this one was set up.
            check_same_run(folder, batch.identity, found.listing)
            check_same_inputs(folder, batch.config_hash, found.todo)
            todo = (job.source.number for job in found.todo)
            if shards is None and folder.groups.holding(todo) != found.groups_seen:  # No event may be in two groups.
                batch = replace(
                    batch, found=(found := find_backlog(folder, batch.identity, batch.jobs, batch.mine, False))
                )
        if folder.identity() != batch.identity:
            folder.write_identity(batch.identity)
        plan = _update_plan(batch, shards or batch.shard.total)
        update_text(folder.config_path, CONFIG_HEADER + config_text(batch.config, folder.path))
    # An unfinished event's files go now. Its record, with the cause of a failure, stays until its turn.
    for record in found.leftovers:
        kept[record.event] = tuple(found.inputs.intersection(record.files))
        for name in set(record.files) - found.inputs:
            folder.delete(name)
    for name in found.unsound if shards is None else ():
        folder.delete(name)
    folder.sweep(found.listing, (job.source.number for job in batch.mine))
    if foreign := foreign_tracks(found.listing, batch.jobs):
        message = "%s also holds tracks that no recorded run wrote (%d in all, such as %s); they are left alone"
        log.warning(message, folder.path, len(foreign), foreign[0])
    found.todo = [replace(job, existing=own) if (own := kept.get(job.source.number)) else job for job in found.todo]
    return batch, plan


def _start_afresh(batch: Batch) -> dict[int, tuple[str, ...]]:
    """Delete the recorded results, except for the dumps that the run reads, which are returned by event."""
    folder, old, listing = batch.folder, batch.folder.identity(), batch.folder.listing()
    stale, old_formats = set(listing.recorded), old.formats if old else []
    if old and (old.config_hash, old.grouped) == (batch.config_hash, batch.identity.grouped):
        # Other shards of this same run clear their own events, and may already have made them again.
        stale -= {job.source.number for job in batch.jobs} - {job.source.number for job in batch.mine}
    for name in (folder.summary_path.name, *run_files(batch.identity.formats), *run_files(old_formats)):
        folder.delete(name)

    def record_of(event: int) -> Record:
        usual = [tracks_file(event), parameters_file(event), *event_files(old_formats, event, parameters=True)]
        return folder.record(event) or Record(event=event, status="started", files=usual)  # It may be damaged.

    held = folder.groups.holding(stale)
    for name in listing.of_groups:
        if (group := group_of(name) or "") in held or folder.groups.events_of(group) is None:
            folder.delete(name)
    kept = folder.clear(map(record_of, sorted(stale)), batch.found.inputs)
    for place in () if batch.identity.grouped else {(folder.path / name).parent for name in listing.of_groups}:
        with suppress(OSError):  # It may hold a user's files.
            place.rmdir()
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
        gone = folder.records_of(earlier.difference(batch.listed) & batch.found.listing.recorded)
        folder.clear((record for record in gone if record.status != "done"), batch.found.inputs)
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
        stages=[{"type": stage.type, "name": stage.name, "kind": role_of(stage).kind} for stage in config.stages],
        inputs=inputs,
        events=events,
        shards=shards,
    )
