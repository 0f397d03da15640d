"""The three sources of Dask workers: processes on this machine, a scheduler that runs already, and batch jobs."""

import logging
import os
import signal
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import dask
from distributed import Client, Scheduler, SpecCluster

from gnnpipe.batch.dask_tasks import release
from gnnpipe.batch.local_worker import LOOPBACK, QUIET_DASK
from gnnpipe.batch.placement import Placement, gpu_environment, granted_threads
from gnnpipe.batch.shards import rank_on_node
from gnnpipe.config import Config
from gnnpipe.errors import ConfigError, GnnpipeError

SECONDS_TO_CONNECT = 10
SECONDS_TO_CLOSE = 2
FALSE_STARTS_A_WORKER = 3

log = logging.getLogger("gnnpipe")


class Pool:
    """The workers of somebody else's scheduler, and the base of those that gnnpipe starts and replaces.

    Attributes:
        threads: For each worker; None for as many as Dask gave it.
    """

    def __init__(self, client: Any, size: int, threads: int | None) -> None:
        self.client, self.size, self.threads = client, size, threads
        self._ends_since_work = 0

    def addresses(self) -> set[str]:
        try:
            return set(self.client.nthreads())
        except (OSError, RuntimeError, AttributeError) as error:  # The last, once the client has given up.
            raise GnnpipeError("the Dask scheduler has gone; the same command goes on from here") from error

    def tend(self, events_left: int) -> None:
        """Replace the workers that have ended."""

    def cause_of_death(self, address: str) -> str:
        return "it left the scheduler"

    def count_as_working(self) -> None:
        self._ends_since_work = 0

    def _count_end(self, advice: str) -> None:
        self._ends_since_work += 1
        if self._ends_since_work >= FALSE_STARTS_A_WORKER * self.size:
            raise GnnpipeError(f"{self._ends_since_work} workers in a row ended before they did any work; {advice}")


class _LocalPool(Pool):
    """Dask's nannies would take seconds to stop a busy worker, and could not say what killed one."""

    def __init__(self, client: Any, size: int, config: Config) -> None:
        super().__init__(client, size, config.threads or max(1, granted_threads() // size))
        self._device = config.device
        self._processes: dict[int, subprocess.Popen[bytes]] = {}
        self._at_address: dict[str, subprocess.Popen[bytes]] = {}

    def addresses(self) -> set[str]:
        present = super().addresses()
        if present - self._at_address.keys():
            by_id = {str(process.pid): process for process in self._processes.values()}
            for address, worker in self.client.scheduler_info(n_workers=-1)["workers"].items():
                if process := by_id.get(worker["name"]):
                    self._at_address[address] = process
        return present

    def tend(self, events_left: int) -> None:
        for slot, process in list(self._processes.items()):
            if process.poll() is not None:
                _end(self._processes.pop(slot))
                self._count_end(f"the last {_how_it_ended(process)}")
        free = [slot for slot in range(self.size) if slot not in self._processes]
        for slot in free[: max(0, events_left - len(self._processes))]:
            self._processes[slot] = self._spawn(slot)

    def cause_of_death(self, address: str) -> str:
        if process := self._at_address.pop(address, None):
            with suppress(subprocess.TimeoutExpired):
                process.wait(SECONDS_TO_CLOSE)
                return f"it {_how_it_ended(process)}"
            _end(process)
        return super().cause_of_death(address)

    def kill(self) -> None:
        """Nothing is lost by it, since a file counts only when it is whole."""
        for process in self._processes.values():
            process.kill()
        for process in self._processes.values():
            _end(process)

    def _spawn(self, slot: int) -> subprocess.Popen[bytes]:
        pools = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")
        environment = {
            **os.environ,
            **dict.fromkeys(pools, str(self.threads)),
            **gpu_environment(self._device, rank_on_node() * self.size + slot),
            "PYTHONPATH": os.pathsep.join(str(Path(folder).absolute()) for folder in sys.path),
        }
        command = [sys.executable, "-P", "-m", "gnnpipe.batch.local_worker", self.client.scheduler.address]
        return subprocess.Popen(command, stdin=subprocess.PIPE, env=environment)


def _end(process: subprocess.Popen[bytes]) -> None:
    with process:
        process.kill()


def _how_it_ended(process: subprocess.Popen[bytes]) -> str:
    if process.returncode >= 0:
        return f"ended with status {process.returncode}"
    names = {number.value: number.name for number in signal.Signals}
    return f"was killed by {names.get(-process.returncode, f'signal {-process.returncode}')}"


@contextmanager
def open_pool(placement: Placement, config: Config, token: str, events: int) -> Iterator[Pool]:
    """Whatever was started here is ended on leaving."""
    with ExitStack() as undo:
        undo.enter_context(dask.config.set(QUIET_DASK))
        for logger in map(logging.getLogger, ("distributed", "tornado")):
            undo.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.INFO if log.isEnabledFor(logging.DEBUG) else logging.CRITICAL)
        size = min(placement.workers or 1, events)
        if placement.scheduler:
            client = _connect(placement.scheduler, undo)
            undo.callback(_release, client, token)
            yield Pool(client, size, config.threads)
        elif placement.cluster:
            from gnnpipe.batch.dask_jobs import job_pool

            yield job_pool(placement.cluster, size, config, undo)
        else:
            pool = _LocalPool(start_scheduler(undo, host=LOOPBACK), size, config)
            undo.callback(pool.kill)
            log.info("Workers: %d, with %d thread%s each.", size, pool.threads, "" if pool.threads == 1 else "s")
            yield pool


def start_scheduler(undo: ExitStack, security: Any = None, **where: str) -> Any:
    """A client of a new scheduler in this process. It has no dashboard, and what remains of one is on loopback."""
    options = {"port": 0, "dashboard": False, "dashboard_address": f"{LOOPBACK}:0", "security": security, **where}
    with dask.config.set({"distributed.scheduler.http.routes": []}):
        cluster = SpecCluster(scheduler={"cls": Scheduler, "options": options}, security=security)
    undo.callback(_close, cluster)
    client = Client(cluster, set_as_default=False)
    undo.callback(_close, client)
    return client


def _connect(scheduler: str, undo: ExitStack) -> Any:
    where = {"scheduler_file" if Path(scheduler).is_file() else "address": scheduler}
    try:
        client = Client(**where, timeout=SECONDS_TO_CONNECT, set_as_default=False)
    except (OSError, ValueError, TypeError, KeyError) as error:
        remedy = "pass the address that `dask scheduler` prints, such as tcp://HOST:8786"
        raise ConfigError(f"--scheduler: cannot connect to {scheduler} ({error}); {remedy}") from error
    undo.callback(_close, client)
    return client


def _release(client: Any, token: str) -> None:
    with suppress(Exception):  # The scheduler may be what failed.
        client.run(release, token, on_error="ignore", callback_timeout=SECONDS_TO_CLOSE)


def _close(part: Any) -> None:
    with suppress(OSError, RuntimeError):
        part.close(timeout=SECONDS_TO_CLOSE)
