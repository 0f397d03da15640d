"""Take events from their inputs to their committed files, in this process."""

import logging
import socket
import uuid
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import replace
from functools import partial

import torch

from gnnpipe.batch.clerk import BackgroundClerk, Clerk, Loaded
from gnnpipe.batch.commit import Task, claim, commit, names_of, writing
from gnnpipe.batch.jobs import Job, next_group
from gnnpipe.batch.machine import peak_memory
from gnnpipe.batch.streams import RetryAlone, in_streams
from gnnpipe.errors import GnnpipeError, MisfitError
from gnnpipe.event import Event
from gnnpipe.io.run.dump import write_dump
from gnnpipe.io.run.folder import OutputFolder
from gnnpipe.io.run.records import Record
from gnnpipe.io.snapshot import Snapshot
from gnnpipe.io.tracks.result import EventResult
from gnnpipe.pipeline import Pipeline
from gnnpipe.pipeline.memory import free_caches, is_out_of_memory
from gnnpipe.pipeline.result import Result
from gnnpipe.tensor import ExecutionContext

HITS_OF_A_LARGE_EVENT = 130_000
MOST_EVENTS_A_GRAPH = 256  # Each has tables of its own, however few its hits.
MOST_READERS = 16

log = logging.getLogger("gnnpipe")

Part = list[tuple[Job, Loaded]]


class DeviceLostError(GnnpipeError):
    """An illegal address or a device assert has poisoned the CUDA context, which only a new process can replace."""


class Worker:
    """All streams share one worker. A fault in an event fails that event; a fault in writing stops the run.

    A group is computed in *parts*: as many of its events in one graph as the device has room for.
    """

    def __init__(self, pipeline: Pipeline, folder: OutputFolder, config_hash: str) -> None:
        self.pipeline = pipeline
        self.folder = folder
        self._origin = {"config_hash": config_hash, "run": uuid.uuid4().hex, "host": socket.gethostname()}
        self._streams, self._group = 1, 1
        self._most_hits = HITS_OF_A_LARGE_EVENT * pipeline.context.room
        self._clerk = Clerk([], pipeline.receive)
        self._committed: deque[Record] = deque()

    def work_through(self, jobs: Sequence[Job]) -> Generator[Record, None, None]:
        """Yield each event's record once all its files are written. Only one call may be under way."""
        self._group = self.pipeline.config.group if jobs and jobs[0].work.grouped else 1
        waiting, tasks = deque(jobs), deque[Task]()
        while waiting:
            tasks.append(Task(next_group(waiting, self._group)))
        self._streams, threads = self._share_threads(len(tasks))
        receive, readers = self.pipeline.receive, self._count_readers()
        self._clerk = BackgroundClerk(jobs, receive, readers, self._at_once) if readers else Clerk(jobs, receive)
        new_context = partial(ExecutionContext, self.pipeline.context.device, threads)
        with self._clerk:
            for _ in in_streams(tasks, self._attempt, new_context, self._streams):
                while self._committed:
                    yield self._committed.popleft()
        while self._committed:
            yield self._committed.popleft()

    def _share_threads(self, tasks: int) -> tuple[int, int]:
        """Choose the number of streams and the threads of each, so that together they keep within the run's."""
        config, context = self.pipeline.config, self.pipeline.context
        streams = max(1, min(config.streams, tasks))
        # On a GPU, a stream's host thread mostly waits.
        if config.threads is not None and streams > context.threads and not context.device.is_cuda:
            log.info("Streams: %d, not %d, since each takes one of the threads.", context.threads, config.streams)
            streams = context.threads
        return streams, max(1, context.threads // streams)

    def _count_readers(self) -> int:
        """One thread is left for computing. On a CPU, several streams overlap reading and computing anyway."""
        asked, context = self.pipeline.config.readers, self.pipeline.context
        usual = MOST_READERS if context.device.is_cuda else 0 if self._streams > 1 else max(1, context.threads // 3)
        return min(asked or usual, context.threads - 1)

    def _at_once(self, hits: int) -> int:
        return events_a_graph(hits, self._group, self._most_hits / self._streams / HITS_OF_A_LARGE_EVENT)

    def _attempt(self, task: Task, context: ExecutionContext, last_try: bool) -> RetryAlone | None:
        """An event that runs out of memory alone stays pending, unless this is the last try."""
        with writing(task.jobs, self.folder):
            if not task.records:
                claim(task, self.folder, self._origin)
            for part in self._parts(task, context, last_try):
                self._reconstruct(task, part, context, last_try)
        if task.pending:
            return RetryAlone()
        self._clerk.write(partial(self._commit, task))
        return None

    def _commit(self, task: Task) -> None:
        with writing(task.jobs, self.folder):
            self._committed += commit(task, self.folder)
        task.records, task.results = {}, {}

    def _parts(self, task: Task, context: ExecutionContext, last_try: bool) -> Iterator[Part]:
        part: Part = []
        hits = 0
        for job in task.pending:
            try:
                loaded = self._clerk.read(job)
            except Exception as error:
                self._fail(task, job, error, context, last_try)
                continue
            if part and (
                hits + loaded.arrival.hits > self._most_hits // self._streams or len(part) == MOST_EVENTS_A_GRAPH
            ):
                yield part
                part, hits = [], 0
            part.append((job, loaded))
            hits += loaded.arrival.hits
        if part:
            yield part

    def _reconstruct(self, task: Task, part: Part, context: ExecutionContext, last_try: bool) -> None:
        """A part that fails is halved until the event at fault is alone."""
        try:
            self._process(task, part, context)
            return
        except OSError:
            raise
        except Exception as error:
            if problem := _device_problem(context):
                names = names_of([job for job, _ in part])
                raise DeviceLostError(
                    f"{names} left {context.device} unusable for this process ({problem}); "
                    "the same command goes on from here, and --workers 1 would get past such an event"
                ) from error
            if len(part) == 1:
                self._fail(task, part[0][0], error, context, last_try)
                return
            is_too_large = is_out_of_memory(error)
        # The error's traceback held the tensors until here.
        if is_too_large:
            hits = sum(loaded.arrival.hits for _, loaded in part)
            self._most_hits = min(self._most_hits, self._streams * (hits + 1) // 2)
            log.info("%d events do not fit on %s together; going on with fewer.", len(part), context.device)
            context.arena.release()
            free_caches()
        for half in (part[: len(part) // 2], part[len(part) // 2 :]):
            self._reconstruct(task, half, context, last_try)

    def _fail(self, task: Task, job: Job, error: Exception, context: ExecutionContext, last_try: bool) -> None:
        if last_try or not is_out_of_memory(error):
            log.debug("%s failed here:", job.source.name, exc_info=error)
            record = task.records[job.source.number]
            record.status, record.cause = "failed", _cause(error, context)
            record.is_misfit = isinstance(error, MisfitError) or None

    def _process(self, task: Task, part: Part, context: ExecutionContext) -> None:
        graphs: dict[int, list[Snapshot]] = {}
        arrivals = []
        for job, loaded in part:
            if any(file.needs_graph and name not in job.existing for name, file in job.other_formats.items()):
                graphs[job.source.number] = []
            at_end_of_pass = graphs[job.source.number].append if job.source.number in graphs else None
            arrivals.append(replace(loaded.arrival, dumps=self._snapshot_takers(job, at_end_of_pass)))
        results = self.pipeline.process_group(arrivals, part[0][0].first, context)
        for (job, _), result in zip(part, results, strict=True):
            if job.source.number in graphs:
                graphs[job.source.number].append(result.graph.snapshot(context))
        machine = {
            "device": str(context.device),
            "threads": self.pipeline.context.threads,
            "streams": self._streams,
            "group": self._group if part[0][0].work.grouped else None,
            "peak_memory_bytes": peak_memory(context.device),
        }
        for (job, loaded), result in zip(part, results, strict=True):
            number = job.source.number
            if result.tracks is None and not result.stages and number not in graphs:
                log.warning(
                    "%s: no stage is left to run, and the dump has no tracks: nothing is written", job.source.name
                )
            figures = {"input": loaded.described, **_figures(job, result), **machine}
            task.records[number] = task.records[number].model_copy(update=figures)
            # A group's results wait for one another, so the input is kept only if some format may need it.
            source = (
                Event(number, {}) if {"csv", "parquet", "submission"}.issuperset(job.work.formats) else loaded.event
            )
            task.results[number] = EventResult(number, source, result.tracks, graphs.get(number, ()))

    def _snapshot_takers(
        self, job: Job, at_end_of_pass: Callable[[Snapshot], None] | None
    ) -> dict[int, Callable[[Snapshot], None]]:
        """What to do with the graph after each stage, by position. The other stages cost no snapshot."""
        dumps = {dump.position: (name, dump) for name, dump in job.dumps.items() if name not in job.existing}
        stages = self.pipeline.stages
        ends = [at for at in range(job.first, len(stages) - 1) if at_end_of_pass and stages[at + 1].gives.edges]

        def take(position: int, snapshot: Snapshot) -> None:
            if position in dumps:
                name, dump = dumps[position]
                path, number = self.folder.path / name, job.source.number
                write_dump(
                    path,
                    snapshot,
                    event=number,
                    stage=position,
                    stage_type=dump.stage_type,
                    stage_name=stages[position].name,
                    arrays=dump.arrays,
                )
            if at_end_of_pass and position in ends:
                at_end_of_pass(snapshot)

        return {position: partial(take, position) for position in (*dumps, *ends)}


def events_a_graph(hits: int, group: int, room: float) -> int:
    """How many events of so many hits are put together, on a device with `room` for that many large ones."""
    return max(1, min(group, MOST_EVENTS_A_GRAPH, int(room * HITS_OF_A_LARGE_EVENT / max(hits, 1))))


def _figures(job: Job, result: Result) -> dict[str, object]:
    """The fields of a finished event's record."""
    chosen = job.finished.chosen_arrays if job.finished else {}
    written = {name: dump.arrays for name, dump in job.dumps.items() if name not in job.existing}
    return {
        "status": "done",
        "chosen_arrays": {name: sorted(arrays) for name, arrays in (chosen | written).items() if arrays is not None},
        "seconds": result.seconds,
        "hits": result.hits,
        # The stages number tracks without gaps.
        "tracks": None if result.tracks is None else int(result.tracks.track_id.max(initial=0)),
        "stage_seconds": [round(stage.seconds, 7) for stage in result.stages],
        "stage_nodes": [stage.nodes for stage in result.stages],
        "stage_edges": [stage.edges for stage in result.stages],
        "stage_notes": {stage.position: stage.notes for stage in result.stages if stage.notes},
        "notes": result.notes,
    }


def _device_problem(context: ExecutionContext) -> str | None:
    """An error that poisons a CUDA context is raised again by every later call, unlike any other."""
    try:
        if context.device.is_cuda:
            torch.cuda.synchronize(context.device.index)
    except RuntimeError as error:
        return str(error).partition("\n")[0]
    return None


def _cause(error: Exception, context: ExecutionContext) -> str:
    if isinstance(error, GnnpipeError):
        return str(error)
    if not is_out_of_memory(error):
        return f"unexpected {type(error).__name__}: {error}"
    where = " ".join(["out of memory on", str(context.device), *getattr(error, "__notes__", ())])
    return f"{where}, even with no other event in flight; raise the cuts, add an edge_limit or use a larger device"
