"""What runs on a Dask worker. The scheduler imports this module too, so torch is imported only by a task."""

import ctypes
import logging
import os
import pickle
import signal
import socket
import sys
from contextlib import ExitStack, closing
from dataclasses import dataclass
from logging.handlers import BufferingHandler
from time import perf_counter
from typing import TYPE_CHECKING

from gnnpipe.errors import ConfigError

if TYPE_CHECKING:
    from gnnpipe.batch.worker import Worker
    from gnnpipe.io.run.folder import OutputFolder
    from gnnpipe.io.run.records import Record

DEVICE_LOST = 86
"""The exit status of a worker whose GPU has become unusable."""
_PR_SET_PDEATHSIG = 1


@dataclass(frozen=True)
class Assignment:
    """What a worker needs to join a run. The stages come from the output folder's config.yaml.

    Attributes:
        token: Tells this run from others on the same workers.
        overrides: The settings that may differ between the shards that share that file, as for `--set`.
        threads: If None, the worker uses as many as Dask gave it.
        owns_process: Whether the worker was started for this run alone.
    """

    token: str
    folder: "OutputFolder"
    config_hash: str
    overrides: tuple[str, ...]
    device: str
    threads: int | None
    owns_process: bool
    log_level: int


_loaded: dict[tuple[str, str], "Worker"] = {}


def dask_setup(worker: object) -> None:
    """Dask calls this in each local worker, which is to end with its parent and not before."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if sys.platform == "linux":  # Dask's own watcher cannot act while a stage holds the interpreter.
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, int(signal.SIGKILL))


def whereabouts() -> tuple[str, str | None]:
    """Workers that give the same answer see the same GPUs, and must share them out."""
    return socket.gethostname(), os.environ.get("CUDA_VISIBLE_DEVICES")


def work(assignment: Assignment, rank: int, pickled_jobs: bytes) -> tuple[list["Record"], list[tuple[int, str]], float]:
    """Return the jobs' records, the log's lines with their levels, and the seconds taken. No event's data travels."""
    from distributed import get_worker

    from gnnpipe.batch.worker import DeviceLostError

    host, log, kept, records = get_worker(), logging.getLogger("gnnpipe"), BufferingHandler(sys.maxsize), []
    with ExitStack() as undo:
        undo.callback(log.setLevel, log.level)
        undo.callback(log.removeHandler, kept)
        log.setLevel(assignment.log_level)
        log.addHandler(kept)
        if (key := (assignment.token, host.address)) not in _loaded:
            _loaded[key] = _load(assignment, rank, assignment.threads or host.state.nthreads)
        began = perf_counter()
        try:
            for record in undo.enter_context(closing(_loaded[key].work_through(pickle.loads(pickled_jobs)))):
                records.append(record)
                if key not in _loaded:
                    break
        except DeviceLostError:
            if assignment.owns_process:  # It is replaced like any dead worker, and its events are tried again.
                os._exit(DEVICE_LOST)
            raise
    return records, [(line.levelno, kept.format(line)) for line in kept.buffer], perf_counter() - began


def release(token: str) -> None:
    """Free the run's models, and end its task after the current event."""
    for key in [key for key in _loaded if key[0] == token]:
        del _loaded[key]


def _load(assignment: Assignment, rank: int, threads: int) -> "Worker":
    from gnnpipe.batch.identity import check_models_unchanged, model_states, run_identity
    from gnnpipe.batch.placement import device_for, warn_of_idle_gpus
    from gnnpipe.batch.worker import Worker
    from gnnpipe.config import load_config
    from gnnpipe.pipeline import Pipeline
    from gnnpipe.tensor.heap import keep_freed_memory

    if assignment.owns_process:
        keep_freed_memory()
    folder = assignment.folder
    if not folder.config_path.exists():
        raise ConfigError(f"it cannot see {folder.path}; put the input, output and models on a shared file system")
    config = load_config(folder.config_path, assignment.overrides)
    models = model_states(config)
    pipeline = Pipeline(config.model_copy(update={"device": device_for(assignment.device, rank), "threads": threads}))
    if run_identity(config).config_hash != assignment.config_hash:
        raise ConfigError(f"it differs from the run in {folder.path}; give the workers the same gnnpipe and models")
    check_models_unchanged(config, models)
    if assignment.device == "auto":
        warn_of_idle_gpus(pipeline)
    return Worker(pipeline, folder, assignment.config_hash)
