"""The files that cover the whole folder, written at the end of a run.

Making them means reading every record. In a large folder only the shard that finishes last does so, since N shards
would otherwise read them all N times. `gnnpipe status` is up to date at any time.
"""

import hashlib
from collections.abc import Iterable
from typing import Any, Literal

from pydantic import BaseModel
from pydantic_core import to_json

from gnnpipe.batch.cluster.shards import Shard
from gnnpipe.batch.garbage import collecting_no_garbage
from gnnpipe.batch.setup import Batch
from gnnpipe.batch.summary import Tally
from gnnpipe.errors import GnnpipeError
from gnnpipe.event import event_name
from gnnpipe.io.run.folder import OutputFolder, names_in, tracks_in
from gnnpipe.io.run.records import Plan, read_stored, update_text
from gnnpipe.io.tracks.formats import run_files, write_run_files

FEW_RECORDS = 2000
FEW_TRACKS_FILES = 20
_RUN_FILES = "run-files.json"


class _Coverage(BaseModel):
    """The part of summary.json that says how many events it covers."""

    events: int
    failed: list[dict[str, str | None]]


class _RunFiles(BaseModel):
    """What the files that cover all events, such as submission.csv, were made from, and their sizes in bytes."""

    version: Literal[1] = 1
    results_hash: str
    sizes: dict[str, int | None]


def mark_shard(folder: OutputFolder, shard: Shard, *, is_busy: bool) -> None:
    """An empty file says that a shard has events to go through, so that the others leave the summary to it."""
    mark = folder.shards_path / f"{shard.number}-of-{shard.total}.busy"
    if is_busy:
        folder.shards_path.mkdir(exist_ok=True)
        mark.touch()
    else:
        mark.unlink(missing_ok=True)


def close_shard(batch: Batch, plan: Plan) -> tuple[dict[str, Any], bool]:
    """Return the summary, and whether it covers the whole folder rather than only this shard."""
    folder, tally = batch.folder, batch.found.finished
    try:
        with collecting_no_garbage(), folder.under_lease():
            mark_shard(folder, batch.shard, is_busy=False)  # This comes first, so that one shard is surely the last.
            is_last, is_left_to_another = _whose_turn(batch)
            if is_left_to_another:
                _add_unread(folder, tally, plan, (job.source.number for job in batch.mine))
                return tally.summary(plan), False
            with folder.locked("summary"):  # So that the last shard to finish has the last word.
                _add_unread(folder, tally, plan, folder.recorded())
                if is_last or len(tally.done) <= FEW_TRACKS_FILES:
                    _write_run_files(batch, tally)
                return _write_summary(folder, tally, plan), True
    except OSError as error:
        raise GnnpipeError(
            f"cannot write the summary to {folder.path}: {error.strerror or error}; "
            "the events are kept, and the same command writes it"
        ) from error


def summarize_in_haste(folder: OutputFolder, plan: Plan) -> None:
    """Write the summary of a run that is being stopped, unless that would take long."""
    if len(folder.recorded()) <= FEW_RECORDS:
        with folder.under_lease(), folder.locked("summary"):
            _add_unread(folder, tally := Tally(), plan, folder.recorded())
            _write_summary(folder, tally, plan)


def _whose_turn(batch: Batch) -> tuple[bool, bool]:
    """Whether every event has had its turn, in whichever shards; and whether to leave the summary to another."""
    if batch.shard.total == 1:
        return True, False
    is_awaited = any(name.endswith(f"-of-{batch.shard.total}.busy") for name in names_in(batch.folder.shards_path))
    recorded = batch.folder.recorded()
    is_last = not is_awaited and recorded.issuperset(job.source.number for job in batch.jobs)
    return is_last, len(recorded) > FEW_RECORDS and (not is_last or _is_up_to_date(batch, len(recorded)))


def _is_up_to_date(batch: Batch, recorded: int) -> bool:
    """A shard with nothing to do may yet have been killed before it wrote the summary."""
    if batch.found.todo or (run_files(batch.identity.formats) and not _intact_run_files(batch)):
        return False
    covered = read_stored(_Coverage, batch.folder.summary_path)
    if covered is None or covered.events + len(covered.failed) != recorded:
        return False
    return {failure["event"] for failure in covered.failed}.isdisjoint(map(event_name, batch.found.finished.done))


def _add_unread(folder: OutputFolder, tally: Tally, plan: Plan, events: Iterable[int]) -> None:
    for record in folder.records_of(sorted(set(events).difference(tally.done))):
        if record.status == "failed" or folder.is_finished(record, plan.config_hash):
            tally.add(record)


def _run_file_sizes(batch: Batch) -> dict[str, int | None]:
    return {name: batch.folder.size(name) for name in run_files(batch.identity.formats)}


def _intact_run_files(batch: Batch) -> _RunFiles | None:
    stored = read_stored(_RunFiles, batch.folder.records_path / _RUN_FILES)
    return stored if stored and stored.sizes == _run_file_sizes(batch) else None


def _write_run_files(batch: Batch, tally: Tally) -> None:
    folder, formats = batch.folder, batch.identity.formats
    if not run_files(formats):
        return
    # Each event's seconds stand for its record: they are different whenever it is made again.
    results_hash = hashlib.sha256(to_json(sorted(tally.done.items()))).hexdigest()
    if not (stored := _intact_run_files(batch)) or stored.results_hash != results_hash:
        records = folder.records_of(event for event, (_, _, tracks) in tally.done.items() if tracks is not None)
        write_run_files(formats, folder.path, {record.event: folder.path / tracks_in(record) for record in records})
        stored = _RunFiles(results_hash=results_hash, sizes=_run_file_sizes(batch))
        update_text(folder.records_path / _RUN_FILES, stored.model_dump_json() + "\n")


def _write_summary(folder: OutputFolder, tally: Tally, plan: Plan) -> dict[str, Any]:
    summary = tally.summary(plan)
    update_text(folder.summary_path, to_json(summary, indent=2).decode() + "\n")
    return summary
