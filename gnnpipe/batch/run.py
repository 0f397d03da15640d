"""Run a config over its events, in this process or on Dask workers."""

import logging
from collections import Counter
from collections.abc import Callable
from contextlib import closing, nullcontext, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from gnnpipe.batch.closing import close_shard, mark_shard, summarize_in_haste
from gnnpipe.batch.cluster.shards import Shard
from gnnpipe.batch.identity import check_models_unchanged, model_states
from gnnpipe.batch.jobs import Job, ends_with_a_fit
from gnnpipe.batch.placement import Placement, local_pipeline, warn_of_idle_gpus
from gnnpipe.batch.prepare import prepared
from gnnpipe.batch.setup import Batch, set_up
from gnnpipe.batch.stopping import before_forced_exit
from gnnpipe.batch.worker import Worker
from gnnpipe.config import Config
from gnnpipe.errors import GnnpipeError
from gnnpipe.event import event_name
from gnnpipe.io.run.records import Plan, Record
from gnnpipe.io.tracks.formats import check_formats
from gnnpipe.pipeline import Pipeline
from gnnpipe.pipeline.head_start import head_start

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
    placement, models = Placement.of(config, scheduler, on_cluster), model_states(config)
    pipeline = local_pipeline(config, placement)
    batch = set_up(config, Shard(*shard), overwrite)
    check_models_unchanged(config, models)
    with prepared(batch) as (batch, plan), head_start(pipeline) if placement.is_here else nullcontext():
        failed = _work_through(batch, plan, pipeline, placement, progress)
        summary, is_whole = close_shard(batch, plan)
    tried = len(batch.found.todo)
    return Outcome(batch.folder.path, tried - failed, len(batch.mine) - tried, failed, summary, not is_whole)


def _work_through(
    batch: Batch, plan: Plan, pipeline: Pipeline, placement: Placement, progress: Callable[[int, int], None]
) -> int:
    """Return the number of events that failed."""
    if todo := batch.found.todo:
        mark_shard(batch.folder, batch.shard, is_busy=True)
    if placement.is_here:
        if batch.config.device == "auto":
            log.info("Device: %s (chosen by auto).", pipeline.context.device)
            warn_of_idle_gpus(pipeline)
        records = Worker(pipeline, batch.folder, plan.config_hash).work_through(todo)
    else:
        from gnnpipe.batch.cluster.dispatch import work_through

        records = work_through(todo, batch, placement)

    failures: Counter[bool] = Counter()  # By whether the event did not fit the model.
    summarize = partial(summarize_in_haste, batch.folder, plan)
    with before_forced_exit(summarize):
        try:
            progress(0, len(todo))
            with closing(records):
                for finished, record in enumerate(records, 1):
                    _log_event(record, failures)
                    progress(finished, len(todo))
        except BaseException:
            with suppress(OSError, GnnpipeError):  # A full disk or a lost lease must not hide the first error.
                summarize()
            raise
    if failures[True] > 1:
        log.info("%d more of the events failed for the same reason; gnnpipe status lists them.", failures[True] - 1)
    return failures.total()


def _log_event(record: Record, failures: Counter[bool]) -> None:
    name = event_name(record.event)
    keys = ("status", "cause") if record.status == "failed" else ("status", "seconds", "hits", "tracks")
    extra = {"fields": {"event": name, **{key: getattr(record, key) for key in keys}}}
    if record.status != "failed":
        log.log(EACH_EVENT, "%s is done", name, extra=extra)
        return
    failures[is_misfit := bool(record.is_misfit)] += 1
    more = " (gnnpipe status lists further failures)" if failures[is_misfit] == FAILURES_SHOWN else ""
    level = logging.ERROR if failures[is_misfit] <= (1 if is_misfit else FAILURES_SHOWN) else EACH_EVENT
    log.log(level, "%s failed: %s%s", name, record.cause, more, extra=extra)


def check_batch(config: Config, overwrite: bool = False) -> tuple[list[Job], list[Job]]:
    """Return all the jobs, and those left to do. Raises ConfigError where a run would, and writes nothing."""
    Pipeline(config)
    if config.input is None:
        check_formats(config.formats, tracks=True, parameters=ends_with_a_fit(config))
        return [], []
    batch = set_up(config, Shard(), overwrite)
    return batch.jobs, batch.found.todo
