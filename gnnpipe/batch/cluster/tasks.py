"""What runs on a Dask worker. The scheduler imports this module too, so torch comes in only when a task runs."""

import logging
import os
import pickle
import socket
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from time import perf_counter
from typing import TYPE_CHECKING

from gnnpipe.errors import ConfigError

if TYPE_CHECKING:
    from gnnpipe.batch.worker import Worker
    from gnnpipe.io.run.records import Record


@dataclass(frozen=True)
class Assignment:
    """What a worker needs to join a run. The stages come from the output folder's config.yaml.

    Attributes:
        token: Tells this run from others on the same workers.
        overrides: As for `--set`: what shards that share that file may each have their own of.
        threads: None for as many as Dask gave the worker.
        owns_process: Whether the worker was started for this run alone.
    """

    token: str
    output: Path
    config_hash: str
    overrides: tuple[str, ...]
    device: str
    threads: int | None
    owns_process: bool
    log_level: int


@dataclass
class Reply:
    """`log` holds each line's level and text, for the command to show."""

    records: list["Record"] = field(default_factory=list)
    log: list[tuple[int, str]] = field(default_factory=list)
    seconds: float = 0.0


_loaded: dict[tuple[str, str], "Worker"] = {}


def whereabouts() -> tuple[str, str | None]:
    """Workers that answer alike must share their GPUs out."""
    return socket.gethostname(), os.environ.get("CUDA_VISIBLE_DEVICES")


def work(assignment: Assignment, rank: int, pickled_jobs: bytes) -> Reply:
    """Loads the pipeline the first time. The jobs hold paths, and the reply records: no event travels."""
    from distributed import get_worker

    host, reply = get_worker(), Reply()
    key = assignment.token, host.address
    with _logging_into(reply, assignment.log_level):
        if key not in _loaded:
            _loaded[key] = _load(assignment, rank, assignment.threads or host.state.nthreads)
        began = perf_counter()
        with closing(_loaded[key].work_through(pickle.loads(pickled_jobs))) as records:
            for record in records:
                reply.records.append(record)
                if key not in _loaded:
                    break
    reply.seconds = perf_counter() - began
    return reply


def release(token: str) -> None:
    """Frees the run's models, and ends its task after the current event."""
    for key in [key for key in _loaded if key[0] == token]:
        del _loaded[key]


def _load(assignment: Assignment, rank: int, threads: int) -> "Worker":
    from gnnpipe.batch.identity import identity_hash, run_identity
    from gnnpipe.batch.placement import device_for, warn_of_idle_gpus
    from gnnpipe.batch.worker import Worker
    from gnnpipe.config import load_config
    from gnnpipe.io.run.folder import OutputFolder
    from gnnpipe.pipeline import Pipeline
    from gnnpipe.tensor.heap import keep_freed_memory

    if assignment.owns_process:
        keep_freed_memory()
    folder = OutputFolder(assignment.output)
    if not folder.config_path.exists():
        raise ConfigError(f"it cannot see {folder.path}; put the input, output and models on a shared file system")
    config = load_config(folder.config_path, assignment.overrides)
    pipeline = Pipeline(config.model_copy(update={"device": device_for(assignment.device, rank), "threads": threads}))
    if identity_hash(run_identity(config)) != assignment.config_hash:
        raise ConfigError(f"its stages or model files are not those of the run in {folder.path}; install the same")
    if assignment.device == "auto":
        warn_of_idle_gpus(pipeline)
    return Worker(pipeline, folder, assignment.config_hash)


class _Collector(logging.Handler):
    def __init__(self, reply: Reply) -> None:
        super().__init__()
        self._reply = reply

    def emit(self, record: logging.LogRecord) -> None:
        self._reply.log.append((record.levelno, self.format(record)))


@contextmanager
def _logging_into(reply: Reply, level: int) -> Iterator[None]:
    log, collector = logging.getLogger("gnnpipe"), _Collector(reply)
    with ExitStack() as undo:
        undo.callback(log.setLevel, log.level)
        undo.callback(log.removeHandler, collector)
        log.setLevel(level)
        log.addHandler(collector)
        yield
