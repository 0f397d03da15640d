"""The three sources of Dask workers: processes on this machine, a scheduler that runs already, and batch jobs.

Dask workers in Slurm or HTCondor jobs, through dask-jobqueue.
"""

import asyncio
import logging
import os
import shlex
import shutil
import signal
import socket
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from time import monotonic
from typing import Any

import dask
from dask_jobqueue.htcondor import HTCondorJob
from dask_jobqueue.slurm import SLURMJob
from distributed import Client, Scheduler, Security, SpecCluster

from gnnpipe.batch.cluster import slurm
from gnnpipe.batch.cluster.local_worker import LOOPBACK, QUIET_DASK
from gnnpipe.batch.cluster.shards import rank_on_node
from gnnpipe.batch.cluster.tasks import release
from gnnpipe.batch.placement import Placement, gpu_environment, granted_threads
from gnnpipe.batch.prepare import output_folder
from gnnpipe.batch.stopping import before_forced_exit
from gnnpipe.config import Config
from gnnpipe.config.blocks import Cluster
from gnnpipe.errors import ConfigError, GnnpipeError, install_remedy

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
        command = [sys.executable, "-P", "-m", "gnnpipe.batch.cluster.local_worker", self.client.scheduler.address]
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
            from gnnpipe.batch.cluster.pools import job_pool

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


SECONDS_BETWEEN_QUERIES = 15.0
SECONDS_TO_FIND_THE_SCHEDULER = 120
_JOB_TYPES = {"slurm": SLURMJob, "htcondor": HTCondorJob}


def job_pool(cluster: Cluster, size: int, config: Config, undo: ExitStack) -> Pool:
    program = _JOB_TYPES[cluster.type].submit_command
    if shutil.which(program) is None:
        raise ConfigError(f"--cluster: {program} was not found; run this on a login node, or leave --cluster out")
    logs = output_folder(config).jobs_path
    logs.mkdir(exist_ok=True)
    security = _temporary_security(logs, undo)
    where = {"interface": cluster.interface} if cluster.interface else {"host": socket.gethostname()}
    try:
        client = start_scheduler(undo, security, protocol="tls" if security else "tcp", **where)
    except RuntimeError as error:
        raise ConfigError(f"cluster.interface: {error}; name the one that the compute nodes reach") from error
    pool = _JobPool(client, size, cluster, config, security)
    undo.callback(pool.cancel)
    undo.enter_context(before_forced_exit(pool.cancel))
    log.info("Sending %d jobs to %s. Their logs go to %s.", size, cluster.type, logs)
    return pool


def worker_job(cluster: Cluster, config: Config, scheduler: str, name: str, security: Any = None) -> Any:
    """dask-jobqueue puts its arguments into the script as they are, so they are quoted here."""
    workers, logs = slurm.workers_in_job(cluster), output_folder(config).jobs_path
    cpus = slurm.cpus_of_job(cluster, config, workers)
    # With a memory limit, Dask would pause a worker that keeps its memory for the next event.
    arguments = ["--memory-limit", "0", "--no-dashboard", "--dashboard-address", f"{LOOPBACK}:0"]
    if security:
        arguments += ["--protocol", "tls", "--tls-ca-file", security.tls_ca_file]
        arguments += ["--tls-cert", security.tls_worker_cert, "--tls-key", security.tls_worker_key]
    common = {
        "name": name,
        "cores": max(cpus, workers),
        "processes": workers,
        "memory": f"{cluster.memory or '1G'}iB",
        "python": slurm.python_command(cluster),
        "interface": cluster.interface and shlex.quote(cluster.interface),
        "death_timeout": SECONDS_TO_FIND_THE_SCHEDULER,
        "worker_extra_args": list(map(shlex.quote, arguments)),
        "job_script_prologue": list(cluster.setup),
    }
    if cluster.type == "slurm":
        header = slurm.directives(cluster, cpus, logs, "worker-%j.log")
        return SLURMJob(scheduler, job_directives_skip=["#SBATCH"], job_extra_directives=header, **common)
    if not str(logs).isprintable():
        raise ConfigError(f"HTCondor cannot write its logs to {str(logs)!r}; choose another --output")
    keys = {
        "LogDirectory": str(logs).replace("$", "$(DOLLAR)"),
        "request_gpus": cluster.gpu_count,
        "accounting_group": cluster.account,
        **{key.strip(): value.strip() for key, _, value in (option.partition("=") for option in cluster.options)},
    }
    return HTCondorJob(
        scheduler,
        disk=f"{cluster.disk}iB",
        log_directory=str(logs),
        job_directives_skip=[] if cluster.memory else ["RequestMemory"],
        job_extra_directives={key: value for key, value in keys.items() if value},
        **common,
    )


class _JobPool(Pool):
    """Keeps so many jobs in the queue. Dask alone would wait for ever on one that ended before it connected."""

    def __init__(self, client: Any, size: int, cluster: Cluster, config: Config, security: Any) -> None:
        super().__init__(client, size, config.threads)
        self._cluster, self._config, self._security = cluster, config, security
        self._jobs: set[str] = set()
        self._sent, self._next_query = 0, 0.0

    def tend(self, events_left: int) -> None:
        if monotonic() < self._next_query:
            return
        for job in sorted(self._jobs - self._still_queued()):
            self._jobs.remove(job)
            self._count_end(f"see the log of job {job} in {output_folder(self._config).jobs_path}")
        while len(self._jobs) < min(self.size, events_left):
            self._jobs.add(self._send())
        self._next_query = monotonic() + SECONDS_BETWEEN_QUERIES

    def cause_of_death(self, address: str) -> str:
        return "it crashed, or its job was ended"

    def cancel(self) -> None:
        if self._jobs:
            command = [_JOB_TYPES[self._cluster.type].cancel_command, *sorted(self._jobs)]
            subprocess.run(command, capture_output=True, check=False)

    def _send(self) -> str:
        self._sent += 1
        job = worker_job(
            self._cluster, self._config, self.client.scheduler.address, f"gnnpipe-{self._sent}", self._security
        )
        try:
            asyncio.run(job.start())
        except (RuntimeError, ValueError) as error:
            cause = " ".join(str(error).rpartition("stderr:")[2].split())
            raise ConfigError(f"cluster: the job was refused: {cause}") from error
        return str(job.job_id)

    def _still_queued(self) -> set[str]:
        """All of them, if the batch system does not answer just now."""
        with suppress(ConfigError, OSError, subprocess.CalledProcessError):
            if self._cluster.type == "slurm" or not self._jobs:
                return slurm.queued(self._jobs)
            command = ["condor_q", *self._jobs, "-autoformat", "ClusterId"]
            return {
                f"{job}.0" for job in subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()
            }
        return self._jobs


def _temporary_security(shared: Path, undo: ExitStack) -> Any:
    """Whoever can connect to a Dask scheduler can run code as its owner, and this one is open to the compute nodes."""
    if find_spec("cryptography") is None:
        log.warning(
            "Anybody on the cluster's network can use these workers; to prevent it, %s", install_remedy("cluster")
        )
        return None
    made = Security.temporary()
    private = Path(undo.enter_context(TemporaryDirectory(prefix=".keys-", dir=shared)))
    certificate, key = private / "certificate.pem", private / "key.pem"
    certificate.write_text(made.tls_ca_file)
    key.write_text(made.tls_worker_key)
    files = {
        f"tls_{role}_{part}": str(path)
        for role in ("client", "scheduler", "worker")
        for part, path in (("cert", certificate), ("key", key))
    }
    return Security(require_encryption=True, tls_ca_file=str(certificate), **files)
