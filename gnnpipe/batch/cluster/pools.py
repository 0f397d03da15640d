"""Where Dask workers come from: a LocalCluster, batch jobs through dask-jobqueue, or somebody else's scheduler."""

import logging
import os
import shlex
import shutil
import signal
import socket
from contextlib import ExitStack, suppress
from importlib.util import find_spec
from pathlib import Path
from time import monotonic, sleep
from typing import Any

import dask
from distributed import Client, LocalCluster, Security

from gnnpipe.batch.cluster import batch_system, htcondor, slurm, tasks
from gnnpipe.batch.cluster.request import call, cpus_of_job, python_command, workers_in_job
from gnnpipe.batch.placement import Placement, gpu_environment, granted_threads
from gnnpipe.batch.setup import Batch
from gnnpipe.batch.stopping import before_forced_exit
from gnnpipe.config.blocks import Cluster
from gnnpipe.errors import ConfigError, GnnpipeError, install_remedy

SECONDS_TO_CONNECT = 10
SECONDS_TO_CLOSE = 2
SECONDS_BETWEEN_QUERIES = 15.0
SECONDS_TO_FIND_THE_SCHEDULER = 120
FALSE_STARTS_A_WORKER = 3
_LOOPBACK = "127.0.0.1"
_NO_DASHBOARD = {"dashboard": False, "dashboard_address": f"{_LOOPBACK}:0"}
_DASK_SETTINGS = {
    # Dask would retry all the events of a dead worker's task together, so the dispatcher does the retrying.
    "distributed.scheduler.allowed-failures": 0,
    "distributed.scheduler.http.routes": [],
    "distributed.worker.http.routes": [],
    "distributed.worker.daemon": False,  # A plugin stage may start processes of its own.
    "distributed.nanny.pre-spawn-environ": {},
    # Sampling the stack and the clock a hundred times a second would take the interpreter away from the stages.
    "distributed.worker.profile.enabled": False,
    "distributed.admin.tick": {"interval": "1s", "limit": "1h", "cycle": "10s"},
    "distributed.admin.system-monitor.interval": "10s",
}

log = logging.getLogger("gnnpipe")


class Pool:
    """The workers of somebody else's scheduler. If `threads` is None, each uses as many as Dask gave it."""

    def __init__(self, client: Any, size: int, threads: int | None) -> None:
        self.client, self.size, self.threads = client, size, threads
        self.false_starts = 0

    def addresses(self) -> set[str]:
        try:
            return set(self.client.nthreads())
        except (OSError, RuntimeError, AttributeError) as error:  # A client that has given up raises the last.
            raise GnnpipeError("the Dask scheduler has gone; the same command goes on from here") from error

    def tend(self, events_left: int) -> None:
        """Replace the workers that have ended."""

    def cause_of_death(self, address: str) -> str:
        return "it left the scheduler"

    def _count_false_start(self, advice: str) -> None:
        self.false_starts += 1
        if self.false_starts >= FALSE_STARTS_A_WORKER * self.size:
            raise GnnpipeError(f"{self.false_starts} workers in a row ended before they did any work; {advice}")


class _LocalPool(Pool):
    def __init__(self, batch: Batch, size: int, undo: ExitStack) -> None:
        threads = batch.config.threads or max(1, granted_threads() // size)
        # Libraries size their thread pools on import, so a worker must inherit these.
        inherited = {f"{library}_NUM_THREADS": str(threads) for library in ("OMP", "OPENBLAS", "MKL")}
        undo.callback(_set_environment, dict(os.environ))
        os.environ.update(inherited, PYTHONSAFEPATH="1")
        # With a memory limit, Dask would pause a worker that keeps its memory for the next event.
        options = {"threads_per_worker": 1, "memory_limit": 0, "preload": tasks.__name__, "host": _LOOPBACK}
        options |= {"worker_dashboard_address": f"{_LOOPBACK}:0", "silence_logs": logging.CRITICAL}
        self._cluster = cluster = LocalCluster(n_workers=0, scheduler_kwargs=_NO_DASHBOARD, **options)
        super().__init__(_client_of(cluster, undo), size, threads)
        self._processes: dict[str, Any] = {}
        undo.callback(self._kill)
        for slot in range(size):
            environment = {"env": gpu_environment(batch.config.device, size, slot)}
            cluster.worker_spec[slot] = cluster.new_spec | {"options": cluster.new_spec["options"] | environment}
        log.info("Workers: %d, with %d thread%s each.", size, threads, "" if threads == 1 else "s")

    def tend(self, events_left: int) -> None:
        try:
            _start_missing(self._cluster)
        except RuntimeError as error:
            raise GnnpipeError(f"the workers ended before they did any work: {error}") from error
        for nanny in list(self._cluster.workers.values()):
            if (worker := nanny.process) and worker.worker_address and (process := worker.process):
                self._processes.setdefault(worker.worker_address, process)

    def cause_of_death(self, address: str) -> str:
        process, deadline = self._processes.pop(address, None), monotonic() + SECONDS_TO_CLOSE
        while process and process.exitcode is None and monotonic() < deadline:
            sleep(0.01)
        causes = {-number: f"it was killed by {number.name}" for number in signal.Signals}
        causes[tasks.DEVICE_LOST] = "its GPU became unusable"
        status = process and process.exitcode
        how = (
            super().cause_of_death(address) if status is None else causes.get(status, f"it ended with status {status}")
        )
        self._count_false_start(f"of the last, {how}")
        return how

    def _kill(self) -> None:
        """A nanny would wait for a busy worker. Killing it loses nothing, since only whole files count."""
        for nanny in list(self._cluster.workers.values()):
            nanny.close_gracefully()
            if pid := nanny.pid:
                with suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)


class _JobPool(Pool):
    """Watches the queue, since dask-jobqueue would wait for ever on a job that ended before it connected."""

    def __init__(self, batch: Batch, size: int, block: Cluster, undo: ExitStack) -> None:
        from dask_jobqueue import HTCondorCluster, SLURMCluster

        kind = SLURMCluster if block.type == "slurm" else HTCondorCluster
        if shutil.which(program := kind.job_cls.submit_command) is None:
            raise ConfigError(f"--cluster: {program} was not found; run this on a login node, or leave --cluster out")
        self._system, self._logs, self._next_query = batch_system(block.type), batch.folder.jobs_path, 0.0
        self._logs.mkdir(exist_ok=True)
        # Whoever can connect to a scheduler can run code as its owner, and this one is open to the compute nodes.
        if not (is_secure := find_spec("cryptography") is not None):
            log.warning("Anybody on the network can use these workers; to prevent it, %s", install_remedy("cluster"))
        where = {"interface": block.interface} if block.interface else {"host": socket.gethostname()}
        keys = {"security": Security.temporary(), "shared_temp_directory": str(self._logs)} if is_secure else {}
        options = job_options(block, batch.config.threads, self._logs)
        if block.type == "slurm":  # dask-jobqueue would take a banner's first number for the job, on this cluster.
            options["job_cls"] = type("Job", (kind.job_cls,), {"job_id_regexp": slurm.JOB_ID})
        try:
            self._cluster = kind(scheduler_options=_NO_DASHBOARD | where, silence_logs=False, **keys, **options)
        except RuntimeError as error:
            raise ConfigError(f"cluster.interface: {error}; name the one that the compute nodes reach") from error
        super().__init__(_client_of(self._cluster, undo), size, batch.config.threads)
        options = self._cluster.new_spec["options"]
        if security := options.pop("security"):  # dask-jobqueue would put these paths into the script unquoted.
            files = {"ca-file": security.tls_ca_file, "cert": security.tls_worker_cert, "key": security.tls_worker_key}
            options["worker_extra_args"] += [f"--tls-{name}={shlex.quote(path)}" for name, path in files.items()]
        undo.callback(self._cancel)
        undo.enter_context(before_forced_exit(self._cancel))
        log.info("Sending %d jobs to %s. Their logs go to %s.", size, block.type, self._logs)

    def tend(self, events_left: int) -> None:
        if monotonic() < self._next_query:
            return
        jobs, cluster = self._jobs(), self._cluster
        with suppress(ConfigError):  # The batch system may not answer just now.
            for job in sorted(jobs.keys() - self._system.queued(jobs).keys()):
                cluster.worker_spec.pop(jobs[job]), cluster.workers.pop(jobs[job], None)
                self._count_false_start(f"see the log of job {job} in {self._logs}")
        while len(cluster.worker_spec) < min(self.size, events_left):
            cluster.worker_spec.update(cluster.new_worker_spec())
        try:
            _start_missing(cluster)
        except (RuntimeError, ValueError) as error:
            cause = " ".join(str(error).rpartition("stderr:")[2].split())
            raise ConfigError(f"cluster: the job was refused: {cause}") from error
        self._next_query = monotonic() + SECONDS_BETWEEN_QUERIES

    def cause_of_death(self, address: str) -> str:
        return "it crashed, or its job was ended"

    def _jobs(self) -> dict[str, str]:
        """Dask's name for each job, by the job's id."""
        return {job.job_id: name for name, job in list(self._cluster.workers.items()) if job.job_id}

    def _cancel(self) -> None:
        """Closing the cluster would first wait for busy workers."""
        if jobs := self._jobs():
            for command in self._system.cancel_commands(jobs):
                _quietly(call, *command)


def job_options(block: Cluster, threads: int | None, logs: Path) -> dict[str, Any]:
    """The arguments of dask-jobqueue's jobs. It puts them into the script as they are, so they are quoted here."""
    workers = workers_in_job(block)
    cpus = cpus_of_job(block, threads, workers)
    arguments = ["--memory-limit", "0", "--no-dashboard", "--dashboard-address", f"{_LOOPBACK}:0"]
    common = {
        "cores": max(cpus, workers),
        "processes": workers,
        "memory": f"{block.memory or '1G'}iB",
        "python": python_command(block),
        "death_timeout": SECONDS_TO_FIND_THE_SCHEDULER,
        "worker_extra_args": arguments + (["--interface", shlex.quote(block.interface)] if block.interface else []),
        "job_script_prologue": list(block.setup),
    }
    if block.type == "slurm":
        header = slurm.directives(block, cpus, logs, "worker-%j.log")
        return common | {"job_directives_skip": ["#SBATCH"], "job_extra_directives": header}
    if not str(logs).isprintable():
        raise ConfigError(f"HTCondor cannot write its logs to {str(logs)!r}; choose another --output")
    return common | {
        "disk": f"{block.disk}iB",
        "log_directory": str(logs),
        "job_directives_skip": [] if block.memory else ["RequestMemory"],
        "job_extra_directives": {"LogDirectory": str(logs).replace("$", "$(DOLLAR)"), **htcondor.block_keys(block)},
    }


def open_pool(placement: Placement, batch: Batch, token: str, events: int, undo: ExitStack) -> Pool:
    """Everything that is started here ends when `undo` closes."""
    undo.enter_context(dask.config.set(_DASK_SETTINGS))
    for logger in map(logging.getLogger, ("distributed", "tornado")):
        undo.callback(logger.setLevel, logger.level)
        logger.setLevel(logging.INFO if log.isEnabledFor(logging.DEBUG) else logging.CRITICAL)
    size = min(placement.workers or 1, events)
    if not (scheduler := placement.scheduler):
        return _JobPool(batch, size, placement.cluster, undo) if placement.cluster else _LocalPool(batch, size, undo)
    where = {"scheduler_file" if Path(scheduler).is_file() else "address": scheduler}
    try:
        client = Client(**where, timeout=SECONDS_TO_CONNECT, set_as_default=False)
    except (OSError, ValueError, TypeError, KeyError) as error:
        remedy = "pass the address that `dask scheduler` prints, such as tcp://HOST:8786"
        raise ConfigError(f"--scheduler: cannot connect to {scheduler} ({error}); {remedy}") from error
    undo.callback(_quietly, client.close, timeout=SECONDS_TO_CLOSE)
    undo.callback(_quietly, client.run, tasks.release, token, on_error="ignore", callback_timeout=SECONDS_TO_CLOSE)
    return Pool(client, size, batch.config.threads)


def _client_of(cluster: Any, undo: ExitStack) -> Any:
    undo.callback(_quietly, cluster.close, timeout=SECONDS_TO_CLOSE)
    client = Client(cluster, set_as_default=False)
    undo.callback(_quietly, client.close, timeout=SECONDS_TO_CLOSE)
    return client


def _start_missing(cluster: Any) -> None:
    """Start the workers that the cluster's specification lists and it lacks. `scale` would only log a failure."""

    async def start() -> None:
        await cluster

    if cluster.worker_spec.keys() - cluster.workers.keys():
        cluster.sync(start)


def _quietly(clean_up: Any, *arguments: object, **options: object) -> None:
    with suppress(Exception):  # The scheduler may be what failed, and that error must not be hidden.
        clean_up(*arguments, **options)


def _set_environment(variables: dict[str, str]) -> None:
    os.environ.clear()
    os.environ.update(variables)
