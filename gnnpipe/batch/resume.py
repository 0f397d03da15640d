"""Find what an output folder still lacks of a run, or why the run must be refused. Nothing is written here."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import islice

from gnnpipe.batch.identity import first_difference, is_same_input
from gnnpipe.batch.jobs import Job
from gnnpipe.batch.summary import Tally
from gnnpipe.errors import ConfigError
from gnnpipe.event import EventRanges
from gnnpipe.io.run.dump import STAGE_FOLDER
from gnnpipe.io.run.folder import Listing, OutputFolder, tracks_in
from gnnpipe.io.run.groups import group_of
from gnnpipe.io.run.records import Identity, Record
from gnnpipe.io.tracks.formats import run_files

CONFIG_HEADER = "# The resolved config of the run in this folder. gnnpipe run rewrites it.\n"
_REMEDY = "choose another --output, or pass --overwrite"
OTHERS_CHECKED = 2
_AT_A_TIME = 64  # Taking each step for this many events in a row keeps its code in the processor's cache.

log = logging.getLogger("gnnpipe")


@dataclass
class Backlog:
    """What is left to do in an output folder.

    Attributes:
        inputs: The dumps in the folder that the run reads, which must stay.
        leftovers: The records of events to do, whose files must go first.
        unsound: The files of groups that must go first. The events in them are to do.
        groups_seen: The state of the records of the groups that hold events to do.
        finished: The records of the events that need nothing more.
    """

    listing: Listing
    inputs: set[str]
    todo: list[Job] = field(default_factory=list)
    leftovers: list[Record] = field(default_factory=list)
    unsound: set[str] = field(default_factory=set)
    groups_seen: object = None
    finished: Tally = field(default_factory=Tally)


def find_backlog(
    folder: OutputFolder, identity: Identity, jobs: list[Job], mine: list[Job], overwrite: bool
) -> Backlog:
    """Reads the records of `mine`, this shard's share of `jobs`, and of a few others. Raises ConfigError."""
    found = Backlog(folder.listing(), _dumps_read(folder, jobs))
    if overwrite:
        found.todo = mine
        return found
    check_same_run(folder, identity, found.listing)
    config_hash, recorded, plan = identity.config_hash, found.listing.recorded, folder.plan()
    # The other shards' events are checked too, so that any later file of a planned event is known to be ours.
    planned = plan.expected() if plan else set()
    for job in jobs:
        if job.source.number not in planned:
            _check_nothing_foreign(folder, found.listing, job)
    found.unsound = folder.unsound(found.listing, (job.source.number for job in mine))
    for job, record in _unfinished(folder, mine, config_hash, found):
        number = job.source.number
        if record is None and number in planned and (number in recorded or job.tracks in found.listing.names):
            record = Record(event=number, status="started", files=job.files)  # Its record was lost.
        else:
            _check_nothing_foreign(folder, found.listing, job)
        if record and not job.finished:
            found.leftovers.append(record)
            job = replace(job, tries=record.tries)
        found.todo.append(replace(job, after=record.began) if record and record.began else job)
    found.groups_seen = folder.groups.holding(job.source.number for job in found.todo)
    # The shards of one folder must have one input. A sample of the others' events shows if they do not.
    others = recorded.difference(job.source.number for job in mine)
    sample = islice((job for job in jobs if job.source.number in others), OTHERS_CHECKED)
    check_same_inputs(folder, config_hash, list(sample) if others else [])
    _warn_of_damage(folder, found, mine)
    # An event that takes its process down each time must not keep the others from their turn.
    found.todo.sort(key=lambda job: max(job.tries, 1))
    return found


def check_same_run(folder: OutputFolder, identity: Identity, listing: Listing) -> None:
    """Raises ConfigError. Make the listing first, since a shard that starts meanwhile writes the identity first."""
    had_identity, old = folder.identity_path.exists(), folder.identity()
    if old is None and (listing.recorded or had_identity):
        raise ConfigError(f"{folder.identity_path} is missing, damaged or of another version; {_REMEDY}")
    if old is not None and old.config_hash != identity.config_hash:
        resuming = f". To go on with that run, use `gnnpipe run {folder.config_path}`" * folder.config_path.exists()
        raise ConfigError(f"{folder.path} holds another run: {first_difference(old, identity)}; {_REMEDY}{resuming}")
    if old is not None and old.grouped != identity.grouped:
        raise ConfigError(f"another run has just begun in {folder.path}, with another `group`; run again")
    for name in (folder.summary_path.name, *run_files(identity.formats), *listing.of_groups[:1]):
        if old is None and (name in listing.names or name in listing.of_groups):
            raise ConfigError(f"{folder.path / name} is not from a run recorded here; {_REMEDY}")
    if has_foreign_config(folder):
        raise ConfigError(f"{folder.config_path} is not from a run recorded here, and would be replaced; {_REMEDY}")


def check_same_inputs(folder: OutputFolder, config_hash: str, jobs: list[Job]) -> None:
    """Raises ConfigError if the folder holds results of one of these events that were made from another input."""
    recorded = folder.recorded() if jobs else frozenset()
    for job in jobs:
        record = folder.record(job.source.number) if job.source.number in recorded else None
        if record and record.is_done_for(config_hash) and not is_same_input(record.input, job):
            _check_replaceable(folder, job, record)


def has_foreign_config(folder: OutputFolder) -> bool:
    if not folder.config_path.exists():
        return False
    start = folder.config_path.read_bytes()[: len(CONFIG_HEADER)]  # A run's own may have been cut short.
    return not (folder.identity_path.exists() and CONFIG_HEADER.encode().startswith(start))


def foreign_tracks(listing: Listing, jobs: list[Job]) -> list[str]:
    """The tracks files that no recorded run made, and that this one will not replace."""
    unrecorded = [
        name
        for name in listing.names
        if name.endswith("-tracks.csv")
        and (number := name[5:-11]).isdecimal()
        and int(number) not in listing.recorded
        and name.startswith("event")
    ]
    return sorted(set(unrecorded).difference(job.tracks for job in jobs)) if unrecorded else []


def _unfinished(
    folder: OutputFolder, jobs: list[Job], config_hash: str, found: Backlog
) -> Iterator[tuple[Job, Record | None]]:
    """Yield what is left of each job, with its record. The records of finished events go to `found`."""
    recorded, unsound = found.listing.recorded, found.unsound
    for start in range(0, len(jobs), _AT_A_TIME):
        some = jobs[start : start + _AT_A_TIME]
        records = [folder.record(job.source.number) if job.source.number in recorded else None for job in some]
        left = [
            _left_to_do(folder, job, record, unsound) if record and record.is_done_for(config_hash) else job
            for job, record in zip(some, records, strict=True)
        ]
        for job, record in zip(left, records, strict=True):
            if job:
                yield job, record
            elif record:
                found.finished.add(record)


def _left_to_do(folder: OutputFolder, job: Job, record: Record, unsound: set[str]) -> Job | None:
    """Returns None if the event is finished. One that only lacks a wanted file keeps the files that it has."""
    shared = list(filter(group_of, record.files)) if job.work.grouped else []
    if shared and not (unsound.isdisjoint(shared) and folder.intact(record, shared) == shared):
        return job
    if not is_same_input(record.input, job):
        _check_replaceable(folder, job, record)
        return job
    wanted = job.files
    # Dumps take a while to check, so those that this run does not ask for are left alone.
    present = folder.intact(record, [name for name in record.files if name in wanted])
    if wanted == present and not record.chosen_arrays:  # This is the usual case.
        return None
    if record.tracks is None:
        wanted = [*job.dumps, *(name for name, file in job.other_formats.items() if file.needs_graph)]
    if record.chosen_arrays:
        job, too_few = _with_earlier_arrays(job, record)
        present = [name for name in present if name not in too_few]
    return None if set(present).issuperset(wanted) else replace(job, existing=(*present, *shared), finished=record)


def _check_replaceable(folder: OutputFolder, job: Job, record: Record) -> None:
    """An event that was made from another input is made again only if its main result has been deleted."""
    present = folder.intact(record, record.files)
    result = tracks_in(record) if record.tracks is not None else (present or [job.tracks])[-1]
    if result not in present:
        return
    was = record.input.path if record.input else "another input"
    change = "which has changed since" if was == str(job.source.path) else f"which differs from {job.source.path}"
    if not job.source.is_graph:
        change += " (in its hits, cells or detectors file)"
    if record.input and was == str(job.source.path) and record.input.first_stage != job.first:
        change = f"starting at stage {record.input.first_stage}"
    raise ConfigError(
        f"{folder.path} holds {job.source.name} made from {was}, {change}; "
        f"{_REMEDY}, or delete {result} to make only {'that group' if group_of(result) else 'this event'} again"
    )


def _warn_of_damage(folder: OutputFolder, found: Backlog, mine: list[Job]) -> None:
    lost = (
        name
        for job in found.todo
        if job.finished
        for name in job.files
        if name in job.finished.files and name not in job.existing and folder.holds(name)
        if not folder.intact(job.finished, [name])
    )
    cut_short = {
        name
        for record in found.leftovers
        for name in found.unsound.intersection(record.sizes)
        if not folder.intact(record, [name])
    }
    if damaged := [*lost, *sorted(cut_short)]:
        message = "%s holds results that are cut short or changed (%d in all, such as %s); a run makes them again"
        log.warning(message, folder.path, len(damaged), damaged[0])
    in_unsound = {event for name in found.unsound for event in folder.groups.events_of(group_of(name) or "") or ()}
    if others := in_unsound.difference(job.source.number for job in mine):
        message = "A group in %s is damaged, and a run removes all of it; the events %s need another run"
        log.warning(message, folder.path, EventRanges.of(others))


def _with_earlier_arrays(job: Job, record: Record) -> tuple[Job, set[str]]:
    """A dump with too few arrays is made again, with those that it had as well. Also returns those dumps' names."""
    dumps, too_few = job.dumps, set()
    for name in dumps.keys() & record.chosen_arrays.keys():
        had, wanted = frozenset(record.chosen_arrays[name]), dumps[name].arrays
        if wanted is None or not wanted <= had:
            too_few.add(name)
            dumps[name] = replace(dumps[name], arrays=wanted and wanted | had)
    return replace(job, work=replace(job.work, dumps=tuple(dumps.values()))), too_few


def _check_nothing_foreign(folder: OutputFolder, listing: Listing, job: Job) -> None:
    for name in job.files if listing.names else ():
        if name.partition("/")[0] in listing.names and folder.holds(name):
            # Another run may be at work here. It writes the record first, so that is read after the file was seen.
            record = folder.record(job.source.number)
            if (record is None or name not in record.files) and folder.holds(name):
                raise ConfigError(f"{folder.path / name} is not from a run recorded here; move it, or {_REMEDY}")


def _dumps_read(folder: OutputFolder, jobs: list[Job]) -> set[str]:
    """The dumps in this folder that are the run's input, and those of the stages that led to them."""
    root = (folder.path / "dump").resolve()
    names = set()
    for job in jobs if root.is_dir() else ():
        if not job.source.is_graph or (path := job.source.path.resolve()).parent.parent != root:
            continue
        earlier = [
            dump
            for dump in path.parent.iterdir()
            if (match := STAGE_FOLDER.fullmatch(dump.name)) and int(match["stage"]) < job.first
        ]
        names |= {f"dump/{dump.relative_to(root).as_posix()}" for dump in (path, *earlier)}
    for job in jobs if names else ():
        for name in names.intersection(job.files):
            raise ConfigError(
                f"{folder.path / name} is this run's input, and would be replaced; choose another --output"
            )
    return names
