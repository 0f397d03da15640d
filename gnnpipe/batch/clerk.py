"""Read the next events and write the last ones while the current ones are computed."""

import os
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from itertools import pairwise
from threading import Lock
from typing import NamedTuple, Self, TypeAlias, TypeVar

from gnnpipe.batch.identity import describe_input, input_stamp
from gnnpipe.batch.jobs import Job
from gnnpipe.errors import EventError
from gnnpipe.event import Event
from gnnpipe.io.run.records import InputRecord
from gnnpipe.io.snapshot import Snapshot
from gnnpipe.limits import applying_limits
from gnnpipe.pipeline.passage import Arrival
from gnnpipe.tensor.threads import borrowed_thread

Receive: TypeAlias = Callable[[Event | Snapshot, str], Arrival]
Result = TypeVar("Result")

_MOST_WRITING = 2


class Loaded(NamedTuple):
    """An event as it was read, and as it goes to the device."""

    described: InputRecord
    event: Event | Snapshot
    arrival: Arrival


class Clerk:
    """Reads and writes on the caller's thread. It asks the system to read ahead, which takes no core."""

    def __init__(self, jobs: Sequence[Job], receive: Receive) -> None:
        self._after = {job.source.number: following for job, following in pairwise(jobs)}
        self._receive = receive

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: type[BaseException] | None, *rest: object) -> None:
        pass

    def read(self, job: Job) -> Loaded:
        """Raises EventError."""
        following = self._after.get(job.source.number)
        if following and following.source.file != job.source.file and hasattr(os, "posix_fadvise"):
            with suppress(OSError, EventError):  # The error is reported at that event's own turn.
                shared = job.source.files()  # Such a file may hold all events.
                for path in (path for path in following.source.files() if path not in shared and path.is_file()):
                    with path.open("rb") as file:
                        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_WILLNEED)
        return self._prepare(job)

    def write(self, commit: Callable[[], None]) -> None:
        commit()

    def _prepare(self, job: Job) -> Loaded:
        described, event = _load(job)
        return Loaded(described, event, self._receive(event, job.source.name))


class BackgroundClerk(Clerk):
    """Reads ahead and writes behind, on threads that the kernels give up meanwhile. Parsing releases the GIL.

    `at_once` says how many events of so many hits are computed together. That many are kept ready, and one more for
    each further thread. A fault in writing is raised by a later `write`, or on leaving.
    """

    def __init__(self, jobs: Sequence[Job], receive: Receive, threads: int, at_once: Callable[[int], int]) -> None:
        super().__init__([], receive)
        self._pool = ThreadPoolExecutor(threads, thread_name_prefix="gnnpipe-clerk")
        self._threads, self._at_once, self._wanted = threads, at_once, 1
        self._unread = deque(jobs)
        self._taken: set[int] = set()
        self._ahead: dict[int, Future[Loaded]] = {}
        self._writing: deque[Future[None]] = deque()
        self._reading_lock, self._writing_lock = Lock(), Lock()

    def __exit__(self, error_type: type[BaseException] | None, *rest: object) -> None:
        for reading in self._ahead.values():
            reading.cancel()
        self._pool.shutdown()
        for writing in self._writing if error_type is None else ():
            writing.result()

    def read(self, job: Job) -> Loaded:
        """The first event is read alone, since the others may share a file or a geometry that is parsed only once."""
        with self._reading_lock:
            reading = self._ahead.pop(job.source.number, None)
            self._taken.add(job.source.number)
        try:
            loaded = reading.result() if reading else self._prepare(job)
            self._wanted = self._at_once(loaded.arrival.hits) + self._threads - 1
            return loaded
        finally:
            self._read_ahead()

    def write(self, commit: Callable[[], None]) -> None:
        with self._writing_lock:
            while len(self._writing) >= min(self._threads, _MOST_WRITING):
                self._writing.popleft().result()
            self._writing.append(self._submit(commit))

    def _read_ahead(self) -> None:
        with self._reading_lock:
            while self._unread and len(self._ahead) < self._wanted:
                if (job := self._unread.popleft()).source.number not in self._taken:
                    self._ahead[job.source.number] = self._submit(partial(self._prepare, job))

    def _submit(self, work: Callable[[], Result]) -> Future[Result]:
        return self._pool.submit(borrowed_thread()(work))


def _load(job: Job) -> tuple[InputRecord, Event | Snapshot]:
    try:
        stamp = input_stamp(job)
        with applying_limits(job.work.limits):
            event = job.source.read()
        described = describe_input(job)  # After reading, so that a file past the limits is not hashed first.
    except OSError as error:
        raise EventError(f"{error.filename or job.source.path}: cannot be read: {error.strerror}") from error
    if described.stamp != stamp:
        raise EventError(f"{job.source.path}: changed while it was read; run again once it is complete")
    return described, event
