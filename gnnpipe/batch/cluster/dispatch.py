"""Hand the events out to Dask workers, and again when a worker dies.

Each worker has one task at a time, sent to it by name. Dask's own placement and retries will not do: they blame every
task that a dead worker held, so an event that kills its worker would not fail alone.
"""

import concurrent.futures
import json
import logging
import pickle
import re
import uuid
from collections import Counter, deque
from collections.abc import Generator, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from itertools import count
from time import monotonic
from typing import Any

from distributed import KilledWorker

from gnnpipe.batch.cluster.pools import Pool, open_pool
from gnnpipe.batch.cluster.tasks import Assignment, whereabouts, work
from gnnpipe.batch.commit import begins, names_of, writing
from gnnpipe.batch.jobs import Job, next_group
from gnnpipe.batch.placement import Placement
from gnnpipe.batch.setup import Batch
from gnnpipe.errors import ConfigError, GnnpipeError
from gnnpipe.io.run.groups import group_of
from gnnpipe.io.run.records import Record
from gnnpipe.pipeline.notices import SHOWN_OF_A_KIND

MOST_DEATHS = 3
SECONDS_A_TASK = 5.0
MOST_GROUPS_A_TASK = 64
SECONDS_BETWEEN_POLLS = 0.25
SECONDS_OF_PATIENCE = 30.0

log = logging.getLogger("gnnpipe")


def work_through(jobs: list[Job], batch: Batch, placement: Placement) -> Generator[Record, None, None]:
    """Yield each event's record once all its files are written."""
    if not jobs:
        return
    config, folder, token = batch.config, batch.folder, uuid.uuid4().hex
    settings = config.model_dump(mode="json", include={"streams", "group", "readers", "limits"})
    overrides = tuple(f"{key}={json.dumps(value)}" for key, value in settings.items())
    with ExitStack() as undo:
        pool = open_pool(placement, batch, token, len(jobs), undo)
        own, level = placement.scheduler is None, log.getEffectiveLevel()
        assignment = Assignment(token, folder, batch.config_hash, overrides, config.device, pool.threads, own, level)
        yield from _Dispatcher(pool, assignment, jobs, config.streams, config.group).run()


@dataclass
class _Seat:
    """One worker. Its first task has no jobs, and only loads the pipeline."""

    address: str
    place: object = None
    rank: int = 0
    is_ready: bool = False
    refusal: str | None = None
    jobs: list[Job] = field(default_factory=list)
    reply: concurrent.futures.Future[Any] | None = None


class _Dispatcher:
    def __init__(self, pool: Pool, assignment: Assignment, jobs: list[Job], streams: int, group: int = 1) -> None:
        self._pool, self._assignment, self._streams, self._group = pool, assignment, streams, group
        self._waiting, self._left = deque(jobs), len(jobs)
        self._seats: dict[str, _Seat] = {}
        self._deaths: Counter[int] = Counter()
        self._said: Counter[str] = Counter()
        self._seconds_an_event, self._last_seen = SECONDS_A_TASK, monotonic()
        self._demand: Any = None

    def run(self) -> Iterator[Record]:
        next_poll = 0.0
        while self._left:
            if monotonic() >= next_poll:
                yield from self._update_seats()
                next_poll = monotonic() + SECONDS_BETWEEN_POLLS
            for seat in self._seats.values():
                if seat.is_ready and not seat.reply and self._waiting:
                    self._send(seat, self._next_jobs())
            asked = {seat.reply: seat for seat in self._seats.values() if seat.reply}
            replies = [*asked, concurrent.futures.Future()]  # The blank future makes it wait even if no task is out.
            for reply in concurrent.futures.wait(replies, SECONDS_BETWEEN_POLLS, "FIRST_COMPLETED").done:
                yield from self._receive(asked[reply], reply)
        if self._deaths:  # A dead worker may have left a group's files, whose events are now in other groups.
            folder = self._assignment.folder
            with folder.under_lease():
                for name in folder.unsound(folder.listing(), self._deaths):
                    folder.delete(name)

    def _update_seats(self) -> Iterator[Record]:
        present, client = self._pool.addresses(), self._pool.client
        for address in self._seats.keys() - present:
            yield from self._handle_death(self._seats[address])
        new = sorted(present - self._seats.keys())
        for address, place in client.run(whereabouts, workers=new, on_error="return").items() if new else ():
            taken = {seat.rank for seat in self._seats.values() if seat.place == place}
            self._seats[address] = _Seat(address, place, next(rank for rank in count() if rank not in taken))
            self._send(self._seats[address], [])
        refused = sum(seat.refusal is not None for seat in self._seats.values())
        self._pool.tend(self._left + refused)  # A worker that cannot join does not count for the events that are left.
        if len(self._seats) > refused:
            self._last_seen, self._demand = monotonic(), None
        elif self._demand is None:  # An adaptive cluster starts workers only for a task that any of them could take.
            self._demand = client.submit(whereabouts, pure=False)
        elif monotonic() - self._last_seen > SECONDS_OF_PATIENCE:
            self._log_once(logging.INFO, "Waiting for workers.")

    def _send(self, seat: _Seat, jobs: list[Job]) -> None:
        # The executor fetches results in the background. Fetching one whose worker has just died would block for ever.
        executor = self._pool.client.get_executor(workers=[seat.address], pure=False)
        seat.jobs, seat.reply = jobs, executor.submit(work, self._assignment, seat.rank, pickle.dumps(jobs))

    def _next_jobs(self) -> list[Job]:
        """A task has several events, to hide the trip to the scheduler, but fewer near the end, to finish evenly."""
        share = len(self._waiting) // (2 * max(len(self._seats), self._pool.size))
        most = min(share, MOST_GROUPS_A_TASK * self._group, int(SECONDS_A_TASK / self._seconds_an_event))
        size, jobs = max(self._streams * self._group, most), next_group(self._waiting, self._group)
        # A group from a dead worker's task goes alone, so that the next death is surely its own.
        while self._waiting and len(jobs) < size:
            if any(job.source.number in self._deaths for job in (jobs[0], self._waiting[0])):
                break
            jobs += next_group(self._waiting, self._group)
        return jobs

    def _receive(self, seat: _Seat, reply: concurrent.futures.Future[Any]) -> Iterator[Record]:
        seat.reply = None
        try:
            records, lines, seconds = reply.result()
        except (KilledWorker, concurrent.futures.CancelledError):
            yield from self._handle_death(seat)
        except Exception as error:
            if seat.is_ready:
                raise
            cause = str(error) if isinstance(error, GnnpipeError) else f"{type(error).__name__}: {error}"
            seat.refusal = f"the worker at {seat.address} cannot join the run: {cause}"
            if all(other.refusal for other in self._seats.values()):
                raise ConfigError(seat.refusal) from error
            self._log_once(logging.WARNING, seat.refusal)  # One node with a broken GPU need not stop the others.
        else:
            seat.is_ready, seat.jobs, self._pool.false_starts = True, [], 0
            for level, text in lines:
                self._log_once(level, text)
            if records:
                self._seconds_an_event = max(1e-3, seconds / len(records))
            self._left -= len(records)
            yield from records

    def _handle_death(self, seat: _Seat) -> Iterator[Record]:
        del self._seats[seat.address]
        if seat.reply:
            seat.reply.cancel()
        how, again, folder = self._pool.cause_of_death(seat.address), [], self._assignment.folder
        folder.groups.refresh()
        for job in seat.jobs:
            record = folder.record(number := job.source.number)
            if job.finished or not (record and folder.is_finished(record, self._assignment.config_hash)):
                self._deaths[number] += 1
                job = replace(job, after=record.began) if record and record.began else job
                if self._deaths[number] < MOST_DEATHS:
                    again.append(replace(job, tries=job.tries + 1))
                    continue
                cause = (
                    f"its worker died each of {MOST_DEATHS} times ({how}): it runs out of memory, or crashes a stage"
                )
                files = [name for name in (record.files if record else ()) if folder.holds(name) and not group_of(name)]
                now = begins([job])
                record = Record(event=number, status="failed", files=files, cause=cause, began=now, ended=now)
                if not job.finished:
                    with writing([job], folder):
                        folder.write_records([record], grouped=job.work.grouped)
            self._left -= 1
            yield record
        self._waiting.extendleft(reversed(again))
        if again:
            log.warning("A worker died (%s); trying %s again.", how, names_of(again))

    def _log_once(self, level: int, text: str) -> None:
        """A hundred workers must not each repeat a warning. Lines that differ only in their numbers are of one kind."""
        kind = re.sub(r"[0-9][0-9,.]*", "", text)
        self._said.update({kind, text})
        if level == logging.DEBUG or (self._said[kind] <= SHOWN_OF_A_KIND and self._said[text] == 1):
            log.log(level, "%s", text)
