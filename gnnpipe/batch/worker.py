"""Take events from their inputs to their committed files, in this process."""

import logging
import socket
import uuid
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from time import time

import torch

from gnnpipe.batch.clerk import BackgroundClerk, Clerk
from gnnpipe.batch.jobs import Job
from gnnpipe.batch.machine import peak_memory
from gnnpipe.batch.streams import RetryAlone, in_streams
from gnnpipe.errors import EventError, GnnpipeError, MisfitError
from gnnpipe.io.run.dump import write_dump
from gnnpipe.io.run.folder import OutputFolder
from gnnpipe.io.run.records import Record
from gnnpipe.io.snapshot import Snapshot
from gnnpipe.io.tracks.result import EventResult
from gnnpipe.io.tracks.tables import write_parameters, write_tracks
from gnnpipe.pipeline import Pipeline
from gnnpipe.pipeline.memory import is_out_of_memory
from gnnpipe.tensor import ExecutionContext

log = logging.getLogger("gnnpipe")


class DeviceLostError(GnnpipeError):
    """An illegal address or a device assert has poisoned the CUDA context, which only a new process can replace."""


class Worker:
    """All streams share one worker. A fault in an event fails that event; a fault in writing stops the run."""

    def __init__(self, pipeline: Pipeline, folder: OutputFolder, config_hash: str) -> None:
        self.pipeline = pipeline
        self.folder = folder
        self._origin = {"config_hash": config_hash, "run": uuid.uuid4().hex, "host": socket.gethostname()}
        self._streams = 1
        self._clerk = Clerk([])
        self._committed: deque[Record] = deque()

    def work_through(self, jobs: Sequence[Job]) -> Generator[Record, None, None]:
        """Yield each event's record once all its files are written. Only one call may be under way."""
        self._streams, threads = self._share_threads(len(jobs))
        # Several streams overlap reading and computing anyway, and a run with one thread has none to spare.
        self._clerk = (BackgroundClerk if self._streams == 1 and threads > 1 else Clerk)(jobs)
        new_context = partial(ExecutionContext, self.pipeline.context.device, threads)
        with self._clerk:
            for _ in in_streams(jobs, self._attempt, new_context, self._streams):
                while self._committed:
                    yield self._committed.popleft()
        while self._committed:
            yield self._committed.popleft()

    def _share_threads(self, events: int) -> tuple[int, int]:
        """Choose the number of streams and the threads of each, so that together they keep within the run's."""
        config, context = self.pipeline.config, self.pipeline.context
        streams = max(1, min(config.streams, events))
        # On a GPU, a stream's host thread mostly waits.
        if config.threads is not None and streams > context.threads and not context.device.is_cuda:
            log.info("Streams: %d, not %d, since each takes one of the threads.", context.threads, config.streams)
            streams = context.threads
        return streams, max(1, context.threads // streams)

    def _attempt(self, job: Job, context: ExecutionContext, last_try: bool) -> RetryAlone | None:
        files = list(dict.fromkeys((*job.existing, *(job.finished.files if job.finished else ()), *job.files)))
        claim = Record(event=job.source.number, status="started", files=files, began=time(), **self._origin)  # type: ignore[arg-type]
        with writing(job, self.folder):
            start = {"files": files} if job.finished else {"tries": job.tries + 1}
            self.folder.write_record((job.finished or claim).model_copy(update=start), lasting=True)
            try:
                record, result = self._reconstruct(job, claim, context)
            except OSError:
                raise
            except Exception as error:
                if is_out_of_memory(error) and not last_try:
                    return RetryAlone()
                log.debug("%s failed here:", job.source.name, exc_info=error)
                if problem := _device_problem(context):
                    raise DeviceLostError(
                        f"{job.source.name} left {context.device} unusable for this process ({problem}); "
                        "the same command goes on from here, and --workers 1 would get past such an event"
                    ) from error
                failure = {"cause": _cause(error, context), "is_misfit": isinstance(error, MisfitError) or None}
                record, result = claim.model_copy(update={"status": "failed", **failure}), None
        self._clerk.write(partial(self._commit, job, record, result))
        return None

    def _commit(self, job: Job, record: Record, result: EventResult | None) -> None:
        with writing(job, self.folder):
            try:
                if result:
                    self._write_results(job, result)
            except EventError as error:
                record.status, record.cause = "failed", str(error)
            sizes = {name: size for name in record.files if (size := self.folder.size(name)) is not None}
            record.files = list(sizes)
            record.sizes = {name: size for name, size in sizes.items() if not name.startswith("dump/")}
            record.ended = time()
            # Failing to add a dump does not undo the tracks that were finished before.
            if record.status == "done" or not job.finished:
                self.folder.write_record(record)
        self._committed.append(record)

    def _write_results(self, job: Job, result: EventResult) -> None:
        path, tracks = self.folder.path, result.tracks
        parameters = None if tracks is None else tracks.parameters
        for name, file in job.other_formats.items():
            is_there = file.needs_graph or (parameters if file.needs_parameters else tracks) is not None
            if is_there and name not in job.existing:
                file.write(path / name, result)
        if parameters is not None and job.parameters and job.parameters not in job.existing:
            write_parameters(path / job.parameters, parameters)
        if tracks is not None and job.tracks not in job.existing:
            write_tracks(path / job.tracks, tracks)

    def _reconstruct(self, job: Job, claim: Record, context: ExecutionContext) -> tuple[Record, EventResult]:
        described, event = self._clerk.read(job)
        wants_graphs = any(file.needs_graph and name not in job.existing for name, file in job.other_formats.items())
        graphs: list[Snapshot] = []
        takers = self._snapshot_takers(job, graphs.append if wants_graphs else None)
        result = self.pipeline.process(event, job.first, name=job.source.name, context=context, dumps=takers)
        if wants_graphs:
            graphs.append(result.graph.snapshot(context))
        if result.tracks is None and not result.stages and not wants_graphs:
            log.warning("%s: no stage is left to run, and the dump has no tracks: nothing is written", job.source.name)
        chosen = job.finished.chosen_arrays if job.finished else {}
        written = {name: dump.arrays for name, dump in job.dumps.items() if name not in job.existing}
        figures = {
            "status": "done",
            "chosen_arrays": {
                name: sorted(arrays) for name, arrays in (chosen | written).items() if arrays is not None
            },
            "input": described,
            "device": str(context.device),
            "threads": self.pipeline.context.threads,
            "streams": self._streams,
            "seconds": result.seconds,
            "hits": result.graph.num_nodes,
            "tracks": None if result.tracks is None else len(result.tracks),
            "stage_seconds": [round(stage.seconds, 7) for stage in result.stages],
            "stage_nodes": [stage.nodes for stage in result.stages],
            "stage_edges": [stage.edges for stage in result.stages],
            "stage_notes": {stage.position: stage.notes for stage in result.stages if stage.notes},
            "notes": result.notes,
            "peak_memory_bytes": peak_memory(context.device),
        }
        return claim.model_copy(update=figures), EventResult(job.source.number, event, result.tracks, graphs)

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


@contextmanager
def writing(job: Job, folder: OutputFolder) -> Iterator[None]:
    """Write an event's files under the folder's lease. A failure stops the run."""
    try:
        with folder.under_lease():
            yield
    except OSError as error:
        raise GnnpipeError(
            f"cannot write {job.source.name} to {folder.path}: {error.strerror or error}; "
            "fix that, and repeat the command to resume"
        ) from error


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
