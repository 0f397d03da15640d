"""Hand the events out to Dask workers, and again when a worker dies.

Each worker has one task at a time, sent to it by name. Dask's own retries blame every task that a dead worker held,
and would run a pipeline on each of a worker's threads.
"""

import asyncio
import concurrent.futures
import json
import logging
import pickle
import re
import uuid
from collections import Counter, deque
from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass, field, replace
from itertools import count
from time import monotonic, time
from typing import Any

from distributed import KilledWorker

from gnnpipe.batch.cluster.pools import Pool, open_pool
from gnnpipe.batch.cluster.tasks import Assignment, Reply, whereabouts, work
from gnnpipe.batch.jobs import Job
from gnnpipe.batch.placement import Placement
from gnnpipe.batch.prepare import output_folder
from gnnpipe.batch.worker import writing
from gnnpipe.config import Config
from gnnpipe.errors import ConfigError, GnnpipeError
from gnnpipe.io.run.folder import OutputFolder
from gnnpipe.io.run.records import Record
from gnnpipe.pipeline.notices import SHOWN_OF_A_KIND

MOST_DEATHS = 3
SECONDS_A_TASK = 5.0
MOST_EVENTS_A_TASK = 64
SECONDS_BETWEEN_ROLL_CALLS = 0.25
SECONDS_OF_PATIENCE = 30.0

log = logging.getLogger("gnnpipe")


def work_through(
    jobs: list[Job], config: Config, config_hash: str, placement: Placement
) -> Generator[Record, None, None]:
    """Each event's record, once all its files are written."""
    if not jobs:
        return
    folder, token = output_folder(config), uuid.uuid4().hex
    overrides = f"streams={config.streams}", f"limits={json.dumps(config.limits.model_dump())}"
    try:
        with open_pool(placement, config, token, len(jobs)) as pool:
            own, level = placement.scheduler is None, log.getEffectiveLevel()
            assignment = Assignment(token, folder.path, config_hash, overrides, config.device, pool.threads, own, level)
            yield from _Dispatcher(pool, assignment, folder, jobs, config.streams).run()
    finally:
        if placement.scheduler is None and placement.cluster is None:
            folder.sweep(folder.listing(), (job.source.number for job in jobs))


@dataclass
class _Seat:
    """One worker. It is asked where it is, then loads the pipeline, and then gets jobs."""

    address: str
    place: object = None
    rank: int = 0
    is_ready: bool = False
    refusal: str | None = None
    jobs: list[Job] = field(default_factory=list)
    task: Any = None
    reply: concurrent.futures.Future[Any] | None = None


class _Dispatcher:
    def __init__(self, pool: Pool, assignment: Assignment, folder: OutputFolder, jobs: list[Job], streams: int) -> None:
        self._pool, self._assignment, self._folder, self._streams = pool, assignment, folder, streams
        self._waiting, self._left = deque(jobs), len(jobs)
        self._seats: dict[str, _Seat] = {}
        self._deaths: Counter[int] = Counter()
        self._said: Counter[str] = Counter()
        self._seconds_an_event = SECONDS_A_TASK
        self._demand: Any = None
        self._last_seen = monotonic()

    def run(self) -> Iterator[Record]:
        next_roll_call = 0.0
        while self._left:
            if monotonic() >= next_roll_call:
                yield from self._call_the_roll()
                next_roll_call = monotonic() + SECONDS_BETWEEN_ROLL_CALLS
            for seat in self._seats.values():
                if seat.is_ready and not seat.reply and self._waiting:
                    self._send_jobs(seat, self._next_jobs())
            asked = {seat.reply: seat for seat in self._seats.values() if seat.reply}
            # The blank one makes this wait even when nothing has been asked.
            replies = [*asked, concurrent.futures.Future()]
            for reply in concurrent.futures.wait(replies, SECONDS_BETWEEN_ROLL_CALLS, "FIRST_COMPLETED").done:
                yield from self._hear(asked[reply], reply)

    def _call_the_roll(self) -> Iterator[Record]:
        present = self._pool.addresses()
        for address in self._seats.keys() - present:
            yield from self._bury(self._seats[address])
        for address in sorted(present - self._seats.keys()):
            self._seats[address] = seat = _Seat(address)
            self._ask(seat, whereabouts)
        refused = sum(seat.refusal is not None for seat in self._seats.values())
        self._pool.tend(self._left + refused)  # Those do not count as workers for the events that are left.
        if len(self._seats) > refused:
            self._last_seen, self._demand = monotonic(), None
        elif self._demand is None:  # An adaptive cluster starts workers only for a task that any of them could take.
            self._demand = self._pool.client.submit(whereabouts, pure=False)
        elif monotonic() - self._last_seen > SECONDS_OF_PATIENCE:
            self._pass_on(logging.INFO, "Waiting for workers.")

    def _ask(self, seat: _Seat, function: Callable[..., Any], *arguments: object) -> None:
        async def result(task: Any) -> Any:
            return await task

        client = self._pool.client
        seat.task = client.submit(function, *arguments, workers=[seat.address], pure=False)
        # Not Dask's own wait: fetching a result whose worker has just died would block for ever.
        seat.reply = asyncio.run_coroutine_threadsafe(result(seat.task), client.loop.asyncio_loop)

    def _send_jobs(self, seat: _Seat, jobs: list[Job]) -> None:
        seat.jobs = jobs
        self._ask(seat, work, self._assignment, seat.rank, pickle.dumps(jobs))

    def _next_jobs(self) -> list[Job]:
        """Several events hide the trip to the scheduler. Near the end they get fewer, so that all finish together."""
        share = len(self._waiting) // (2 * max(len(self._seats), self._pool.size))
        size = max(self._streams, min(share, MOST_EVENTS_A_TASK, int(SECONDS_A_TASK / self._seconds_an_event)))
        jobs = [self._waiting.popleft()]
        # One that was in a dead worker's task goes alone, so that the next death is surely its own.
        while (
            self._waiting and len(jobs) < size and not (self._is_suspect(jobs[0]) or self._is_suspect(self._waiting[0]))
        ):
            jobs.append(self._waiting.popleft())
        return jobs

    def _is_suspect(self, job: Job) -> bool:
        return job.source.number in self._deaths

    def _hear(self, seat: _Seat, reply: concurrent.futures.Future[Any]) -> Iterator[Record]:
        seat.task = seat.reply = None
        try:
            answer = reply.result()
        except (KilledWorker, concurrent.futures.CancelledError):
            yield from self._bury(seat)
            return
        except Exception as error:
            if seat.is_ready:
                raise
            self._set_aside(seat, error)
            return
        if not isinstance(answer, Reply):
            taken = {other.rank for other in self._seats.values() if other.place == answer}
            seat.place, seat.rank = answer, next(rank for rank in count() if rank not in taken)
            self._send_jobs(seat, [])
            return
        seat.is_ready, seat.jobs = True, []
        self._pool.count_as_working()
        for level, text in answer.log:
            self._pass_on(level, text)
        if answer.records:
            self._seconds_an_event = max(1e-3, answer.seconds / len(answer.records))
        self._left -= len(answer.records)
        yield from answer.records

    def _set_aside(self, seat: _Seat, error: Exception) -> None:
        """One node with a broken GPU need not stop the others."""
        cause = str(error) if isinstance(error, GnnpipeError) else f"{type(error).__name__}: {error}"
        seat.refusal = f"the worker at {seat.address} cannot join the run: {cause}"
        if all(other.refusal for other in self._seats.values()):
            raise ConfigError(seat.refusal) from error
        self._pass_on(logging.WARNING, seat.refusal)

    def _bury(self, seat: _Seat) -> Iterator[Record]:
        del self._seats[seat.address]
        if seat.reply:
            seat.reply.cancel()
        if not seat.jobs:
            return
        how, again = self._pool.cause_of_death(seat.address), []
        for job in seat.jobs:
            record = self._folder.record(job.source.number)
            if job.finished or not (record and self._folder.is_finished(record, self._assignment.config_hash)):
                self._deaths[job.source.number] += 1
                if self._deaths[job.source.number] < MOST_DEATHS:
                    again.append(replace(job, tries=job.tries + 1))
                    continue
                record = self._give_up(job, record, how)
            self._left -= 1
            yield record
        self._waiting.extendleft(reversed(again))
        if again:
            more = f" and {len(again) - 1} more" if len(again) > 1 else ""
            log.warning("A worker died (%s); trying %s%s again.", how, again[0].source.name, more)

    def _give_up(self, job: Job, claim: Record | None, how: str) -> Record:
        cause = f"its worker died each of {MOST_DEATHS} times ({how}): it runs out of memory, or crashes a stage"
        files = [name for name in claim.files if self._folder.holds(name)] if claim else []
        record = Record(event=job.source.number, status="failed", files=files, cause=cause, ended=time())
        if not job.finished:
            with writing(job, self._folder):
                self._folder.write_record(record)
        return record

    def _pass_on(self, level: int, text: str) -> None:
        """A hundred workers must not each repeat a warning."""
        kind = re.sub(r"[0-9][0-9,.]*", "", text)
        self._said[kind] += 1
        self._said[text] += text != kind
        if level == logging.DEBUG or (self._said[kind] <= SHOWN_OF_A_KIND and self._said[text] == 1):
            log.log(level, "%s", text)
