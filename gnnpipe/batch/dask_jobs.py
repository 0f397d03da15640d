"""Dask workers in Slurm or HTCondor jobs, through dask-jobqueue."""

import asyncio
import logging
import shlex
import shutil
import socket
import subprocess
from contextlib import ExitStack, suppress
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from time import monotonic
from typing import Any

from dask_jobqueue.htcondor import HTCondorJob
from dask_jobqueue.slurm import SLURMJob
from distributed import Security

from gnnpipe.batch import slurm
from gnnpipe.batch.dask_pools import Pool, start_scheduler
from gnnpipe.batch.local_worker import LOOPBACK
from gnnpipe.batch.prepare import output_folder
from gnnpipe.batch.stopping import before_forced_exit
from gnnpipe.config import Config
from gnnpipe.config.blocks import Cluster
from gnnpipe.errors import ConfigError, install_remedy

SECONDS_BETWEEN_QUERIES = 15.0
SECONDS_TO_FIND_THE_SCHEDULER = 120
_JOB_TYPES = {"slurm": SLURMJob, "htcondor": HTCondorJob}

log = logging.getLogger("gnnpipe")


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
