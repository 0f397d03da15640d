"""The files that cover the whole folder, written at the end of a run.

They take every record to make. So that N shards do not read them all N times, a large folder gets them only from the
shard that finishes last. `gnnpipe status` is up to date at any time.
"""

from pathlib import Path
from typing import Any

from pydantic_core import to_json

from gnnpipe.batch.garbage import collecting_no_garbage
from gnnpipe.batch.prepare import Batch
from gnnpipe.batch.shards import Shard
from gnnpipe.batch.summary import Tally
from gnnpipe.errors import GnnpipeError
from gnnpipe.io.formats import run_files, write_run_files
from gnnpipe.io.output import OutputFolder, names_in, tracks_file
from gnnpipe.io.output_records import Plan, write_text

FEW_RECORDS = 2000
FEW_TRACKS_FILES = 20


def mark_shard(folder: OutputFolder, shard: Shard, *, is_through: bool) -> None:
    """An empty file says that a shard has been through all its events."""
    if is_through:
        folder.shards_path.mkdir(exist_ok=True)
        _mark(folder, shard).touch()
    else:
        _mark(folder, shard).unlink(missing_ok=True)


def close_shard(batch: Batch, plan: Plan) -> tuple[dict[str, Any], bool]:
    """The summary, and whether it is the whole folder's rather than this shard's."""
    folder, tally = batch.folder, batch.found.finished
    try:
        with collecting_no_garbage():
            is_last = batch.shard.total == 1 or _finishes_last(batch)
            if not is_last and len(folder.recorded()) > FEW_RECORDS:
                _add_unread(folder, tally, {job.source.number for job in batch.mine})
                return tally.summary(plan), False
            with folder.locked("summary"):  # So that the last shard to finish has the last word.
                _add_unread(folder, tally, set(folder.recorded()))
                if is_last or len(tally.done) <= FEW_TRACKS_FILES:
                    _write_run_files(batch, tally)
                return _write_summary(folder, tally, plan), True
    except OSError as error:
        raise GnnpipeError(
            f"cannot write the summary to {folder.path}: {error.strerror or error}; "
            "the events are kept, and the same command writes it"
        ) from error


def summarize_in_haste(folder: OutputFolder, plan: Plan) -> None:
    """For a run that is being stopped."""
    if len(folder.recorded()) <= FEW_RECORDS:
        with folder.locked("summary"):
            _write_summary(folder, Tally(folder.records().values()), plan)


def _mark(folder: OutputFolder, shard: Shard) -> Path:
    return folder.shards_path / f"{shard.number}-of-{shard.total}"


def _finishes_last(batch: Batch) -> bool:
    """A shard that had nothing to do counts only if the summary was not written after it first finished."""
    mark, summary = _mark(batch.folder, batch.shard), batch.folder.summary_path
    if not mark.exists():
        mark_shard(batch.folder, batch.shard, is_through=True)
    elif summary.exists() and summary.stat().st_mtime > mark.stat().st_mtime:
        return False
    return sum(name.endswith(f"-of-{batch.shard.total}") for name in names_in(mark.parent)) == batch.shard.total


def _add_unread(folder: OutputFolder, tally: Tally, events: set[int]) -> None:
    for record in folder.records_of(sorted(events.difference(tally.done))):
        tally.add(record)


def _write_run_files(batch: Batch, tally: Tally) -> None:
    folder, formats = batch.folder, batch.identity.formats
    paths = [folder.path / name for name in run_files(formats)]
    if not paths:
        return
    changed = max((ended for _, ended in tally.spans()), default=0.0)
    if batch.found.todo or not all(path.exists() and path.stat().st_mtime > changed for path in paths):
        with_tracks = (event for event, (_, _, tracks) in tally.done.items() if tracks is not None)
        present = filter(lambda event: folder.holds(tracks_file(event)), with_tracks)
        write_run_files(formats, folder.path, {event: folder.path / tracks_file(event) for event in present})


def _write_summary(folder: OutputFolder, tally: Tally, plan: Plan) -> dict[str, Any]:
    summary = tally.summary(plan)
    write_text(folder.summary_path, to_json(summary, indent=2).decode() + "\n")
    return summary
