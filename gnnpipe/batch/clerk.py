"""Read the next event and write the last one while the current one is computed."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from itertools import pairwise
from typing import Self, TypeAlias, TypeVar

from gnnpipe.batch.identity import describe_input, input_stamp
from gnnpipe.batch.jobs import Job
from gnnpipe.errors import EventError
from gnnpipe.event import Event
from gnnpipe.io.run.records import InputRecord
from gnnpipe.io.snapshot import Snapshot
from gnnpipe.limits import applying_limits
from gnnpipe.tensor.threads import borrowed_thread

Loaded: TypeAlias = tuple[InputRecord, Event | Snapshot]
Result = TypeVar("Result")


class Clerk:
    """Reads and writes on the caller's thread. It asks the system to read ahead, which takes no core."""

    def __init__(self, jobs: Sequence[Job]) -> None:
        self._after = {job.source.number: following for job, following in pairwise(jobs)}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: type[BaseException] | None, *rest: object) -> None:
        pass

    def read(self, job: Job) -> Loaded:
        """Raises EventError."""
        if (following := self._after.get(job.source.number)) and hasattr(os, "posix_fadvise"):
            with suppress(OSError, EventError):  # The error is reported at that event's own turn.
                shared = job.source.files()  # Such a file may hold all events.
                for path in (path for path in following.source.files() if path not in shared and path.is_file()):
                    with path.open("rb") as file:
                        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_WILLNEED)
        return _load(job)

    def write(self, commit: Callable[[], None]) -> None:
        commit()


class BackgroundClerk(Clerk):
    """Reads one event ahead and writes one behind, on a thread that the kernels give up meanwhile.

    A fault in writing is raised by the next `write`, or on leaving.
    """

    def __init__(self, jobs: Sequence[Job]) -> None:
        super().__init__(jobs)
        self._pool = ThreadPoolExecutor(1, thread_name_prefix="gnnpipe-clerk")
        self._ahead: dict[int, Future[Loaded]] = {}
        self._writing: Future[None] | None = None

    def __exit__(self, error_type: type[BaseException] | None, *rest: object) -> None:
        for reading in self._ahead.values():
            reading.cancel()
        self._pool.shutdown()
        if error_type is None and self._writing:
            self._writing.result()

    def read(self, job: Job) -> Loaded:
        reading = self._ahead.pop(job.source.number, None)
        try:
            return reading.result() if reading else _load(job)
        finally:
            if following := self._after.pop(job.source.number, None):
                self._ahead[following.source.number] = self._submit(lambda: _load(following))

    def write(self, commit: Callable[[], None]) -> None:
        if self._writing:
            self._writing.result()
        self._writing = self._submit(commit)

    def _submit(self, work: Callable[[], Result]) -> Future[Result]:
        return self._pool.submit(borrowed_thread()(work))


def _load(job: Job) -> Loaded:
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
