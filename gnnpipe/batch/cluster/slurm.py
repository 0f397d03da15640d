"""Slurm's directives and commands. Whatever a user wrote stays text."""

import os
import shlex
import subprocess
import sys
from collections.abc import Iterable
from pathlib import Path

from gnnpipe.config.blocks import Cluster
from gnnpipe.errors import ConfigError

_NOT_ENDED = "PENDING,CONFIGURING,RUNNING,SUSPENDED,STOPPED,REQUEUED"


def workers_in_job(cluster: Cluster, asked: int | None = None) -> int:
    return asked or max(1, cluster.gpu_count)


def cpus_of_job(cluster: Cluster, threads: int | None, workers: int) -> int:
    return cluster.cpus or workers * (threads or 1)


def python_command(cluster: Cluster) -> str:
    words = shlex.split(cluster.python[0]) if len(cluster.python) == 1 else cluster.python
    return shlex.join(words or [sys.executable])


def directives(cluster: Cluster, cpus: int, logs: Path, log_name: str) -> list[str]:
    """The options of the #SBATCH lines. `log_name` may hold Slurm's patterns, such as %j."""
    # In a log's path, Slurm has no way to write a line break, and takes a backslash to switch its patterns off.
    is_spellable = str(logs).isprintable() and "\\" not in str(logs)
    values = {
        "job-name": "gnnpipe",
        "output": f"{str(logs).replace('%', '%%')}/{log_name}" if is_spellable else None,
        "open-mode": "append",
        "ntasks": 1,
        "cpus-per-task": cpus,
        "gres": f"gpu:{cluster.gpus}" if cluster.gpu_count else None,
        "mem": cluster.memory,
        "time": cluster.time,
        "partition": cluster.partition,
        "account": cluster.account,
    }
    own = [f"--{key}={_quoted(str(value))}" for key, value in values.items() if value is not None]
    return own + [_option(text) for text in cluster.options]


def submit_script(script: Path) -> subprocess.CompletedProcess[str]:
    # Sent from inside a job, the new one would inherit that job's cores, rank and array.
    inherited = ("SLURM_CPUS_PER_TASK", "SLURM_LOCALID", "SLURM_MEM_PER_CPU", "SLURM_MEM_PER_NODE")
    environment = {name: value for name, value in os.environ.items() if name not in inherited}
    return call(["sbatch", "--parsable", str(script)], environment)


def queued(jobs: Iterable[str], system: str = "slurm") -> set[str]:
    """The jobs among these that wait or run, with an array's tasks as JOB_TASK. Raises ConfigError if none can say."""
    if not (jobs := set(jobs)):
        return set()
    # Slurm is asked by user, since squeue fails on the id of a job that it has forgotten.
    squeue = ["squeue", "-h", "--all", "--array", f"--user={os.getuid()}", f"--states={_NOT_ENDED}", "--format=%i"]
    answer = call(squeue if system == "slurm" else ["condor_q", *jobs, "-autoformat:j", "JobStatus"])
    if answer.returncode:
        raise ConfigError(f"{answer.args[0]} cannot say which jobs are still queued: {complaint(answer)}")
    return {task for task in answer.stdout.split() if task.partition("_")[0] in jobs}


def complaint(answer: subprocess.CompletedProcess[str]) -> str:
    lines = (line.partition("error: ")[2] or line for line in answer.stderr.strip().splitlines())
    return "; ".join(lines) or f"status {answer.returncode}"


def call(command: list[str], environment: dict[str, str] | None = None) -> subprocess.CompletedProcess[str]:
    try:
        return subprocess.run(command, capture_output=True, text=True, errors="replace", env=environment, check=False)
    except FileNotFoundError as error:
        raise ConfigError(f"{command[0]} was not found; run this on a login node of a Slurm cluster") from error


def _option(text: str) -> str:
    """Accepts `--qos=long`, `qos=long`, `--qos long` or `-q long`. The value is one word, whatever is in it."""
    text = text.strip().removeprefix("#SBATCH").strip()
    cut = min((at for mark in "= " if (at := text.find(mark)) >= 0), default=len(text))
    name, value = text[:cut], text[cut + 1 :].strip()
    if len(value) > 1 and value[0] == value[-1] and value[0] in "'\"":
        value = value[1:-1]
    name = name if name.startswith("-") else f"--{name}"
    return _quoted(name) + (f"{'=' if name.startswith('--') else ' '}{_quoted(value)}" if value else "")


def _quoted(text: str) -> str:
    """sbatch reads quotes as a shell does, but takes a backslash for an escape even between them."""
    return shlex.quote(text).replace("\\", "\\\\")
