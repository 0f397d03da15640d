"""Claim a group's files before its events are computed, and commit them afterwards. A group may be one event."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache
from time import time
from typing import Any

from gnnpipe.batch.jobs import Job
from gnnpipe.errors import EventError, GnnpipeError
from gnnpipe.io.run.folder import OutputFolder
from gnnpipe.io.run.groups import group_name, group_of
from gnnpipe.io.run.records import Record
from gnnpipe.io.tracks.formats import EventFile, group_files
from gnnpipe.io.tracks.result import EventResult, GroupResult
from gnnpipe.io.tracks.tables import write_parameters, write_tracks

_A_MOMENT = 0.001


@dataclass
class Task:
    """Jobs that are committed together. Either all of them were `finished` before, or none.

    Attributes:
        records: By event: its claim, and then its outcome.
        results: What is to be written, for the events that were reconstructed.
    """

    jobs: list[Job]
    records: dict[int, Record] = field(default_factory=dict)
    results: dict[int, EventResult] = field(default_factory=dict)

    @property
    def pending(self) -> list[Job]:
        return [job for job in self.jobs if self.records[job.source.number].status == "started"]

    @property
    def shared_files(self) -> dict[str, EventFile]:
        """The files that hold all its events. Events that were finished before stay in their earlier group's."""
        work = self.jobs[0].work
        if not work.grouped or self.jobs[0].finished:
            return {}
        return group_files(work.formats, group_name(job.source.number for job in self.jobs), parameters=work.parameters)


def begins(jobs: Sequence[Job]) -> float:
    """The time at which these jobs' records begin."""
    return max(time(), *(job.after + _A_MOMENT for job in jobs if job.work.grouped), 0)


def claim(task: Task, folder: OutputFolder, origin: dict[str, Any]) -> None:
    """Record the files that may now appear. `origin` has the fields that say which run this is."""
    began, shared, stored = begins(task.jobs), list(task.shared_files), []
    for job in task.jobs:
        files = list(dict.fromkeys((*job.existing, *(job.finished.files if job.finished else ()), *job.files, *shared)))
        record = Record(event=job.source.number, status="started", files=files, began=began, **origin)
        task.records[record.event] = record
        start = {"files": files, **({"began": began} if job.work.grouped else {})}
        stored.append(
            job.finished.model_copy(update=start)
            if job.finished
            else record.model_copy(update={"tries": job.tries + 1})
        )
    folder.write_records(stored, grouped=task.jobs[0].work.grouped, lasting=True)


def commit(task: Task, folder: OutputFolder) -> list[Record]:
    """Write the results, and then the records, which are returned."""
    for job in task.jobs:
        try:
            if result := task.results.get(job.source.number):
                _write_own_files(job, result, folder)
        except EventError as error:
            record = task.records[task.results.pop(job.source.number).number]
            record.status, record.cause = "failed", str(error)
    shared, tracked = task.shared_files, [each for _, each in sorted(task.results.items()) if each.tracks is not None]
    group = GroupResult.of(tracked) if shared and tracked else None
    for name, file in shared.items():
        if group and (group.is_fitted or not file.needs_parameters):
            file.write(folder.path / name, group)

    ended, size_of, stored = time(), cache(folder.size), []
    for job in task.jobs:
        record = task.records[job.source.number]
        is_in_group = job.finished or (record.status == "done" and record.tracks is not None)
        names = (name for name in record.files if is_in_group or not group_of(name))
        sizes = {name: size for name in names if (size := size_of(name)) is not None}
        record.files, record.ended = list(sizes), max(ended, record.began or 0)
        record.sizes = {name: size for name, size in sizes.items() if not name.startswith("dump/")}
        # Failing to add a dump does not undo the tracks that were finished before.
        if record.status == "done" or not job.finished:
            stored.append(record)
        elif job.work.grouped:
            stored.append(job.finished.model_copy(update={"files": record.files, "began": record.began}))
    folder.write_records(stored, grouped=task.jobs[0].work.grouped)
    return list(task.records.values())


def _write_own_files(job: Job, result: EventResult, folder: OutputFolder) -> None:
    path, tracks = folder.path, result.tracks
    parameters = None if tracks is None else tracks.parameters
    for name, file in job.other_formats.items():
        is_there = file.needs_graph or (parameters if file.needs_parameters else tracks) is not None
        if is_there and name not in job.existing:
            file.write(path / name, result)
    if job.work.grouped:
        return
    if parameters is not None and job.parameters and job.parameters not in job.existing:
        write_parameters(path / job.parameters, parameters)
    if tracks is not None and job.tracks not in job.existing:
        write_tracks(path / job.tracks, tracks)


def names_of(jobs: Sequence[Job]) -> str:
    return jobs[0].source.name + (f" and {len(jobs) - 1} more" if len(jobs) > 1 else "")


@contextmanager
def writing(jobs: Sequence[Job], folder: OutputFolder) -> Iterator[None]:
    """Write these events' files under the folder's lease. A failure stops the run."""
    try:
        with folder.under_lease():
            yield
    except OSError as error:
        raise GnnpipeError(
            f"cannot write {names_of(jobs)} to {folder.path}: {error.strerror or error}; "
            "fix that, and repeat the command to resume"
        ) from error
