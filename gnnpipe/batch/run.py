"""Run a config over its events, in this process or on Dask workers."""

import logging
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from gnnpipe.batch.closing import close_shard, mark_shard, summarize_in_haste
from gnnpipe.batch.cluster.shards import Shard
from gnnpipe.batch.jobs import Job
from gnnpipe.batch.placement import Placement, local_pipeline, warn_of_idle_gpus
from gnnpipe.batch.prepare import prepare, set_up
from gnnpipe.batch.stopping import before_forced_exit
from gnnpipe.batch.worker import Worker
from gnnpipe.config import Config
from gnnpipe.event import event_name
from gnnpipe.io.run.records import Record
from gnnpipe.io.tracks.formats import check_formats
from gnnpipe.pipeline import Pipeline

FAILURES_SHOWN = 20
EACH_EVENT = logging.INFO - 5
"""The level of the log's line for each event, which is meant for programs."""

log = logging.getLogger("gnnpipe")


@dataclass(frozen=True)
class Outcome:
    """The counts are of this run. The summary covers the whole folder or, if it `is_partial`, only this shard."""

    output: Path
    done: int
    skipped: int
    failed: int
    summary: dict[str, Any]
    is_partial: bool


def run_batch(
    config: Config,
    *,
    overwrite: bool = False,
    shard: tuple[int, int] = (0, 1),
    scheduler: str | None = None,
    on_cluster: bool = False,
    progress: Callable[[int, int], None] = lambda finished, total: None,
) -> Outcome:
    """Do the events of shard I of N that the folder lacks. Any ConfigError comes before the first event is read.

    The work is done here, or by the config's `workers`, by those of a Dask `scheduler`, or `on_cluster` in batch jobs.
    """
    placement = Placement.of(config, scheduler, on_cluster)
    pipeline = local_pipeline(config, placement)
    batch = set_up(config, Shard(*shard), overwrite)
    plan, todo = prepare(batch)
    if todo:
        mark_shard(batch.folder, batch.shard, is_busy=True)
    if placement.is_here:
        if config.device == "auto":
            log.info("Device: %s (chosen by auto).", pipeline.context.device)
            warn_of_idle_gpus(pipeline)
        records = Worker(pipeline, batch.folder, plan.config_hash).work_through(todo)
    else:
        from gnnpipe.batch.cluster.dispatch import work_through

        records = work_through(todo, batch, placement)

    failed, summarize = 0, partial(summarize_in_haste, batch.folder, plan)
    with before_forced_exit(summarize):
        try:
            progress(0, len(todo))
            with closing(records):
                for finished, record in enumerate(records, 1):
                    failed += record.status == "failed"
                    _log_event(record, failed)
                    progress(finished, len(todo))
        except BaseException:
            with suppress(OSError):  # A full disk must not hide the first error.
                summarize()
            raise
    summary, is_whole = close_shard(batch, plan)
    return Outcome(batch.folder.path, len(todo) - failed, len(batch.mine) - len(todo), failed, summary, not is_whole)


def _log_event(record: Record, failed: int) -> None:
    name = event_name(record.event)
    keys = ("status", "cause") if record.status == "failed" else ("status", "seconds", "hits", "tracks")
    extra = {"fields": {"event": name, **{key: getattr(record, key) for key in keys}}}
    if record.status != "failed":
        log.log(EACH_EVENT, "%s is done", name, extra=extra)
    else:
        more = " (gnnpipe status lists further failures)" if failed == FAILURES_SHOWN else ""
        level = logging.ERROR if failed <= FAILURES_SHOWN else EACH_EVENT
        log.log(level, "%s failed: %s%s", name, record.cause, more, extra=extra)


def check_batch(config: Config, overwrite: bool = False) -> tuple[list[Job], list[Job]]:
    """Return all the jobs, and those left to do. Raises ConfigError where a run would, and writes nothing."""
    Pipeline(config)
    if config.input is None:
        check_formats(config.formats, tracks=True)
        return [], []
    batch = set_up(config, Shard(), overwrite)
    return batch.jobs, batch.found.todo
