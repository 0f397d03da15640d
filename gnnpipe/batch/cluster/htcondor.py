"""Send tasks to HTCondor as one cluster of jobs, and ask what has become of them."""

import hashlib
import logging
import re
from collections.abc import Collection, Iterator
from functools import cache

from gnnpipe.batch.cluster.request import Request, call, complaint, queue_listing
from gnnpipe.config.blocks import Cluster
from gnnpipe.errors import ConfigError
from gnnpipe.event import EventRanges
from gnnpipe.io.run.records import write_text

SUBMIT = "condor_submit"
# Many sites forbid `getenv = true`, so the variables that decide which code runs are named.
_PASSED_ON = "PATH, HOME, PYTHONPATH, LD_LIBRARY_PATH, XDG_CACHE_HOME, NUMBA_CACHE_DIR, GNNPIPE_*"
_REMOVED, _COMPLETED, _HELD = "3", "4", "5"

log = logging.getLogger("gnnpipe")


def preview(request: Request, tasks: list[int]) -> str:
    """The submit description, with the script that it runs as a comment."""
    name, script = _script(request)
    return _description(request, tasks) + "".join(f"# {line}\n" for line in ["", f"{name}:", *script.splitlines()])


def send(request: Request, tasks: list[int]) -> Iterator[tuple[str, int]]:
    """Yield the id of the one cluster, and an offset of 0. Raises ConfigError."""
    name, script = _script(request)
    write_text(request.folder / name, script)
    (request.folder / name).chmod(0o755)
    write_text(path := request.folder / "array.sub", _description(request, tasks))
    # Sent from their own folder, the files have plain names, whatever characters its path has.
    answer = call(SUBMIT, path.name, folder=request.folder)
    if answer.returncode or not (sent := re.search(r"submitted to cluster (\d+)", answer.stdout)):
        raise ConfigError(f"{SUBMIT} refused {path}: {complaint(answer)}")
    yield sent[1], 0


def queued(jobs: Collection[str]) -> dict[str, set[int]]:
    """The tasks of each of these jobs that wait or run. A held task does neither. Raises ConfigError."""
    if not jobs:
        return {}
    ids, found = {job.partition(".")[0]: job for job in jobs}, dict[str, set[int]]()
    # With --max-running, a factory holds the tasks that are not yet jobs. It is asked first, since they move on.
    factories = queue_listing(
        "condor_q", "-factory", *ids, "-af", "ClusterId", "JobMaterializeNextProcId", "GnnpipeTasks"
    )
    for cluster, made, tasks in re.findall(r"(?m)^(\d+) (\w+) ([\d,-]+)$", factories):
        if cluster in ids and (later := [*EventRanges.parse(tasks).numbers()][int(made) if made.isdecimal() else 0 :]):
            found[ids[cluster]] = set(later)
    listing = queue_listing("condor_q", *ids, "-af", "ClusterId", "JobStatus", "GnnpipeTask", "HoldReason")
    for cluster, status, task, reason in re.findall(r"(?m)^(\d+) (\d) (\w+) (.*)$", listing):
        if cluster in ids and status == _HELD:
            _warn_of_hold(cluster, reason)
        elif cluster in ids and status not in (_REMOVED, _COMPLETED):
            found.setdefault(ids[cluster], set()).update([int(task)] if task.isdecimal() else [])
    return found


def cancel_commands(jobs: Collection[str]) -> list[list[str]]:
    return [["condor_rm", *sorted(jobs)]]


def block_keys(cluster: Cluster) -> dict[str, object]:
    """The submit commands for a `cluster` block's GPUs, time, account and options."""
    model, seconds = str(cluster.gpus).rpartition(":")[0], cluster.time and _seconds(cluster.time)
    keys: dict[str, object] = {
        "request_gpus": cluster.gpu_count,
        "require_gpus": model and f'regexp("{model}", DeviceName, "i")',
        "allowed_execute_duration": seconds,
        "MY.MaxRuntime": seconds,  # CERN's pool reads this one.
        "accounting_group": cluster.account and cluster.account.replace("$", "$(DOLLAR)"),
        **{key.strip(): value.strip() for key, _, value in (option.partition("=") for option in cluster.options)},
    }
    return {key: value for key, value in keys.items() if value}


def _script(request: Request) -> tuple[str, str]:
    """HTCondor reads a script only when its job starts, so a later submission must not replace it."""
    script = request.script("$1")
    return f"task-{hashlib.sha256(script.encode()).hexdigest()[:12]}.sh", script


def _description(request: Request, tasks: list[int]) -> str:
    for option in request.cluster.options:
        if not re.fullmatch(r"\s*\+?[\w.]+\s*=.*[^\\]", option):
            raise ConfigError(f"cluster.options: write HTCondor's submit commands as KEY = VALUE, not {option!r}")
    keys = {
        "executable": _script(request)[0],
        "arguments": "$(task)",
        "batch_name": "gnnpipe",
        "output": f"{request.name}-$(task).log",
        "error": f"{request.name}-$(task).log",
        "log": "condor.log",
        "getenv": _PASSED_ON,
        "transfer_output_files": '""',
        "request_cpus": request.cpus,
        "request_memory": request.cluster.memory,
        "request_disk": request.cluster.disk,
        "max_materialize": request.at_once,
        "MY.GnnpipeTask": "$(task)",
        "MY.GnnpipeTasks": request.at_once and f'"{EventRanges.of(tasks)}"',
        **block_keys(request.cluster),
    }
    lines = [f"{key} = {value}" for key, value in keys.items() if value]
    return "\n".join([*lines, f"queue task in ({' '.join(map(str, tasks))})"]) + "\n"


def _seconds(time: str) -> int:
    """Read a time as Slurm does: M, M:S, H:M:S, D-H, D-H:M or D-H:M:S."""
    days, _, clock = time.rpartition("-")
    parts = list(map(int, clock.split(":")))
    units = (3600, 60, 1) if days or len(parts) == 3 else (60, 1)
    return int(days or 0) * 86400 + sum(part * unit for part, unit in zip(parts, units, strict=False))


@cache  # The queue is asked again and again.
def _warn_of_hold(cluster: str, reason: str) -> None:
    log.warning("HTCondor holds a job of cluster %s, which condor_release or condor_rm settles: %s", cluster, reason)
