"""Send tasks to Slurm as job arrays, and ask what has become of them. A job on another cluster is named ID;CLUSTER."""

import os
import re
import shlex
from collections import defaultdict
from collections.abc import Collection, Iterator
from pathlib import Path

from gnnpipe.batch.cluster.request import Request, call, complaint, queue_listing
from gnnpipe.config.blocks import Cluster
from gnnpipe.errors import ConfigError
from gnnpipe.event import EventRanges
from gnnpipe.io.run.records import write_text

SUBMIT = "sbatch"
# A site's wrapper may print a banner before or after this line, and may drop --parsable.
JOB_ID = r"(?m)(?:^\s*|Submitted batch job )(?P<job_id>\d+(?:;[\w.-]+| on cluster [\w.-]+)?)\s*$"
_NOT_ENDED = "PENDING,CONFIGURING,RUNNING,SUSPENDED,STOPPED,REQUEUED"
# What sbatch says of a task number past MaxArraySize, and of a list of tasks that is too long.
_ARRAY_TOO_LARGE = re.compile(r"Invalid job array specification|parameter too long")
# Sent from inside a job, the new one would inherit that job's cores and rank. The last two would undo the script.
_NOT_PASSED_ON = (
    "SLURM_CPUS_PER_TASK", "SLURM_LOCALID", "SLURM_MEM_PER_CPU", "SLURM_MEM_PER_NODE", "SBATCH_ARRAY_INX", "SBATCH_WAIT"
)  # fmt: skip


def preview(request: Request, tasks: list[int], offset: int = 0, after: str | None = None) -> str:
    """The script of one array, whose task numbers are `offset` less than `tasks`."""
    if any(re.match(r"--array\b|-a", _option(option)) for option in request.cluster.options):
        raise ConfigError("cluster.options: submit makes the array itself; use --shards and --max-running")
    array = f"{EventRanges.of(task - offset for task in tasks)}{f'%{request.at_once}' if request.at_once else ''}"
    log_name = f"{request.name}-{offset}+%a.log" if offset else f"{request.name}-%a.log"
    header = [f"--array={array}", "--requeue", *directives(request.cluster, request.cpus, request.folder, log_name)]
    if after and request.at_once:  # The limit counts for each array, so they must take turns.
        header.append(f"--dependency=afterany:{_split(after)[0]}")
    number = f"$((SLURM_ARRAY_TASK_ID + {offset}))" if offset else "$SLURM_ARRAY_TASK_ID"
    return request.script(number, *(f"#SBATCH {directive}" for directive in header))


def send(request: Request, tasks: list[int]) -> Iterator[tuple[str, int]]:
    """Yield each array's id and offset. An array that is too large for the site is halved until it is accepted."""
    block, size, job = request.cluster, tasks[-1] + 1, None
    # Slurm lets these variables, which sites and login scripts set, win over the script.
    asked = {"PARTITION": block.partition, "ACCOUNT": block.account, "TIMELIMIT": block.time, "GRES": block.gpu_count}
    without = [
        *_NOT_PASSED_ON,
        *(f"SBATCH_{key}" for key, value in (asked | {"MEM_PER_NODE": block.memory}).items() if value),
    ]
    while tasks:
        offset = 0 if tasks[0] < size else tasks[0]
        some = [task for task in tasks if task - offset < size]
        path = request.folder / (f"array-{offset}.sh" if offset else "array.sh")
        write_text(path, preview(request, some, offset, job))
        answer = call(SUBMIT, "--parsable", str(path), without=without)
        if answer.returncode == 0:
            if not (ids := _job_ids(answer.stdout) or _job_ids(answer.stderr)):
                said = f"{answer.stdout}{answer.stderr}".strip()[:200]
                raise ConfigError(
                    f"sbatch gave no job id for {path}, but said {said!r}; see squeue before trying again"
                )
            yield from ((each, offset) for each in ids)
            job, tasks = ids[-1], tasks[len(some) :]
        elif size > 1 and _ARRAY_TOO_LARGE.search(complaint(answer)):
            size = (size + 1) // 2
        else:
            raise ConfigError(f"sbatch refused {path}: {complaint(answer)}{_advice(complaint(answer))}")


def queued(jobs: Collection[str]) -> dict[str, set[int]]:
    """The jobs among these that wait or run, with their tasks that do. Raises ConfigError if Slurm cannot say."""
    found: dict[str, set[int]] = {}
    filters = [name for name in os.environ if name.startswith("SQUEUE_")]  # They would hide jobs, or change the format.
    for where, ids in _by_cluster(jobs).items():
        # Slurm is asked by user, since squeue fails on the id of a job that it has forgotten.
        options = ["--noheader", "--all", "--array", f"--user={os.getuid()}", f"--states={_NOT_ENDED}", "--format=%i"]
        listing = queue_listing("squeue", *options, *where, without=filters)
        for number, tasks in re.findall(r"(?m)^\s*(\d+)(?:_\[?([\d,-]*\d)\S*)?(?!\S)", listing):
            if number in ids:
                found.setdefault(ids[number], set()).update(EventRanges.parse(tasks).numbers() if tasks else ())
    return found


def cancel_commands(jobs: Collection[str]) -> list[list[str]]:
    return [["scancel", *where, *ids] for where, ids in _by_cluster(jobs).items()]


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


def _job_ids(text: str) -> list[str]:
    """A banner may have a line that is only a number. Keeping all such is safe, since squeue is asked for each."""
    found = list(re.finditer(JOB_ID, text))
    certain = [match for match in found if not match[0].strip().isdecimal()]
    return [match["job_id"].replace(" on cluster ", ";") for match in certain or found]


def _split(job: str) -> tuple[str, str]:
    number, _, cluster = job.replace(" on cluster ", ";").partition(";")
    return number, cluster


def _by_cluster(jobs: Collection[str]) -> dict[tuple[str, ...], dict[str, str]]:
    """The jobs by their numbers, grouped by the option that names their cluster."""
    groups: defaultdict[tuple[str, ...], dict[str, str]] = defaultdict(dict)
    for job in sorted(jobs):
        number, cluster = _split(job)
        groups[(f"--clusters={cluster}",) if cluster else ()][number] = job
    return groups


def _advice(refusal: str) -> str:
    if _ARRAY_TOO_LARGE.search(refusal):
        return "; this site's MaxArraySize allows no arrays, so send gnnpipe run --shard I/N in jobs of your own"
    is_count = re.search(r"MaxSubmitJob|MaxJobCount|job submit limit|temporarily unavailable", refusal)
    return "; if you may not have so many jobs in the queue, ask for fewer with --shards" if is_count else ""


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
