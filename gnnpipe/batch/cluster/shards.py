"""A process's share of the events, and how Slurm's variables decide it. Imports no torch."""

import os
import re
from collections.abc import Mapping
from typing import NamedTuple, TypeVar

from gnnpipe.errors import ConfigError

Item = TypeVar("Item")


class Shard(NamedTuple):
    """Every `total`th event in order of number, starting at position `number`."""

    number: int = 0
    total: int = 1

    def of(self, events: list[Item]) -> list[Item]:
        return events[self.number :: self.total]

    def __str__(self) -> str:
        return f"{self.number}/{self.total}"


def parse_shard(text: str, environment: Mapping[str, str] = os.environ) -> Shard:
    """Parse `I/N` or `auto`. Raises ConfigError."""
    if text == "auto":
        return _slurm_shard(environment)
    match = re.fullmatch(r"([0-9]{1,9})/([0-9]{1,9})", text)
    if not match or int(match[1]) >= int(match[2]):
        raise ConfigError(f"--shard: '{text}' is neither auto nor I/N with I from 0 to N-1, such as 0/4")
    return Shard(int(match[1]), int(match[2]))


def granted_cpus() -> int | None:
    """Slurm may grant fewer cores than the CPU affinity allows. It says so only if asked with --cpus-per-task."""
    return (int(text) or None) if (text := os.environ.get("SLURM_CPUS_PER_TASK", "")).isdecimal() else None


def rank_on_node() -> int:
    """This task's place among those that srun started on its node, which may all see the same GPUs."""
    return int(text) if (text := os.environ.get("SLURM_LOCALID", "")).isdecimal() else 0


def _slurm_shard(environment: Mapping[str, str]) -> Shard:
    """The shard of a task of an array, of srun, or of both. A plain batch script takes every event."""
    task, rank = _array_task(environment), _srun_task(environment)
    if task is None and rank is None:
        raise _refusal("this process is not in a Slurm job")
    task, rank = task or Shard(), rank or Shard()
    return Shard(task.number * rank.total + rank.number, task.total * rank.total)


def _array_task(environment: Mapping[str, str]) -> Shard | None:
    if "SLURM_ARRAY_TASK_ID" not in environment:
        return None
    number, total, first = (_number(environment, f"SLURM_ARRAY_TASK_{key}") for key in ("ID", "COUNT", "MIN"))
    step = _number(environment, "SLURM_ARRAY_TASK_STEP", default=1) or 1
    last = _number(environment, "SLURM_ARRAY_TASK_MAX", default=first + (total - 1) * step)
    if last != first + (total - 1) * step or (number - first) % step or not first <= number <= last:
        raise _refusal(f"task {number} is one of {total} from {first} to {last}, which are not a plain range")
    return Shard((number - first) // step, total)


def _srun_task(environment: Mapping[str, str]) -> Shard | None:
    # A batch script has SLURM_PROCID and SLURM_NTASKS too, though it is one process. It has no step id, and the
    # shell of salloc has one above 2**31.
    step = environment.get("SLURM_STEP_ID") or environment.get("SLURM_STEPID") or ""
    if "SLURM_PROCID" not in environment:
        return Shard() if "SLURM_JOB_ID" in environment else None
    rank = _number(environment, "SLURM_PROCID")
    tasks = _number(environment, "SLURM_STEP_NUM_TASKS", default=_number(environment, "SLURM_NTASKS", default=1))
    is_in_job = "SLURM_JOB_ID" in environment or "SLURM_ARRAY_TASK_ID" in environment  # A container may pass on less.
    if rank == 0 and is_in_job and not (step.isdecimal() and int(step) < 2**31):
        return Shard()
    if rank >= tasks:
        raise _refusal(f"SLURM_PROCID is {rank}, but SLURM_NTASKS is {tasks}")
    return Shard(rank, tasks)


def _number(environment: Mapping[str, str], name: str, default: int | None = None) -> int:
    text = environment.get(name, "")
    if text.isdecimal():
        return int(text)
    if text or default is None:
        raise _refusal(f"{name} is {text!r}" if text else f"{name} is not set")
    return default


def _refusal(cause: str) -> ConfigError:
    return ConfigError(f"--shard auto: {cause}; pass --shard I/N")
