"""Bounds on the CPU's thread pools."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import cache

import numba
import pyarrow
import threadpoolctl
import torch

from gnnpipe.errors import ConfigError

_process_limit: int | None = None
_borrowers: set[int] = set()
_workqueue_lock = threading.RLock()
_first_owner: int | None = None  # The process that started the pools. A forked child inherits them without threads.
_owner: int | None = None


def usable_threads(wanted: int | None = None) -> int:
    """`wanted`, else the process's limit, else OMP_NUM_THREADS; never more than the cores we may run on."""
    cores = int(numba.config.NUMBA_NUM_THREADS)
    if wanted is None:
        setting = os.environ.get("OMP_NUM_THREADS", "").split(",")[0].strip()
        wanted = _process_limit or (int(setting) if setting.isdecimal() else 0) or cores
    if wanted < 1:
        raise ConfigError(f"threads: {wanted} is too few. Use 1 or more.")
    return 1 if _is_forked() else min(wanted, cores)


def limit_threads(threads: int) -> int:
    """Bound the pools of Numba, torch, BLAS, OpenMP and Arrow, and set the default of later contexts.

    Returns the bound, which is at most the number of cores.
    """
    global _process_limit
    _process_limit = threads = usable_threads(threads)
    _start_numba()
    threadpoolctl.threadpool_limits(threads)
    # For libraries that load later, such as SciPy's own BLAS, which Numba brings in.
    os.environ.update(dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), str(threads)))
    numba.set_num_threads(threads)
    torch.set_num_threads(threads)
    pyarrow.set_cpu_count(threads)
    pyarrow.set_io_thread_count(threads)
    return threads


@contextmanager
def bounded_threads(threads: int) -> Iterator[None]:
    """Bound the work that this thread gives Numba and torch, both of which keep a count for each caller."""
    _start_numba()
    before = numba.get_num_threads(), torch.get_num_threads()
    _set_counts(*[1 if _is_forked() else threads] * 2)
    try:
        yield
    finally:
        _set_counts(*before)


@contextmanager
def borrowed_thread() -> Iterator[None]:
    """Hold this around work on a thread of its own: kernels that start meanwhile make do with one thread fewer."""
    _borrowers.add(threading.get_ident())
    try:
        yield
    finally:
        _borrowers.discard(threading.get_ident())


@contextmanager
def numba_turn() -> Iterator[None]:
    """Hold this around a parallel Numba call: without OpenMP or TBB, two at once abort the process."""
    if _start_numba() == "omp" and _owner != os.getpid():
        raise ConfigError(
            "this process was forked from one that had used gnnpipe, and cannot use its threads; "
            'make the pool with multiprocessing.get_context("spawn"), and the Pipeline inside each worker'
        )
    with _workqueue_lock if _start_numba() == "workqueue" else nullcontext():
        if not _borrowers:
            yield
            return
        with bounded_threads(max(1, numba.get_num_threads() - len(_borrowers))):
            yield


def own_inherited_pool() -> None:
    """Call it in a forked child that Numba will let use OpenMP."""
    global _owner
    _owner = os.getpid()


def _is_forked() -> bool:
    return _first_owner not in (None, os.getpid())


def _set_counts(for_numba: int, for_torch: int) -> None:
    numba.set_num_threads(for_numba)
    if torch.get_num_threads() != for_torch:
        torch.set_num_threads(for_torch)


@cache
def _start_numba() -> str:
    """Start Numba's pool and name its layer. Starting it resets OpenMP's count, which torch may share."""
    global _first_owner, _owner
    _first_owner = _owner = os.getpid()
    for_torch = torch.get_num_threads()
    _set_counts(numba.get_num_threads(), for_torch)
    return str(numba.threading_layer())


def _after_fork() -> None:
    global _workqueue_lock
    _workqueue_lock = threading.RLock()  # A thread that held it is gone.
    _borrowers.clear()
    if _is_forked():
        _set_counts(1, 1)  # With more, torch and Numba would wait forever for the parent's threads.


os.register_at_fork(after_in_child=_after_fork)
