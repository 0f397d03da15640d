"""Where a run's events are computed, and which cores and GPU each process takes."""

import logging
import os
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Self

import torch

from gnnpipe.batch.cluster.shards import granted_cpus, rank_on_node
from gnnpipe.config import Config
from gnnpipe.config.blocks import Cluster
from gnnpipe.errors import ConfigError, install_remedy
from gnnpipe.pipeline import Pipeline
from gnnpipe.tensor.device import Device, cuda_problem
from gnnpipe.tensor.threads import limit_threads, usable_threads


@dataclass(frozen=True)
class Placement:
    """If no field is set, this process does the work itself. With a `cluster`, `workers` counts its jobs."""

    workers: int | None = None
    scheduler: str | None = None
    cluster: Cluster | None = None

    @classmethod
    def of(cls, config: Config, scheduler: str | None, on_cluster: bool) -> Self:
        if on_cluster and scheduler:
            raise ConfigError("--cluster starts workers, and --scheduler uses those that run already; pass one")
        if not on_cluster:
            placement = cls(scheduler=scheduler) if scheduler else cls(config.workers)
        elif config.cluster:
            placement = cls(config.cluster.jobs or config.workers or 1, cluster=config.cluster)
        else:
            raise ConfigError("--cluster needs a `cluster:` block in the config, such as {jobs: 4, memory: 8G}")
        needed = [] if placement.is_here else ["distributed", *(["dask_jobqueue"] if on_cluster else [])]
        if missing := [module for module in needed if find_spec(module) is None]:
            raise ConfigError(f"workers need {missing[0]}; {install_remedy('cluster')}")
        return placement

    @property
    def is_here(self) -> bool:
        return self.workers is None and self.scheduler is None


def local_pipeline(config: Config, placement: Placement) -> Pipeline:
    """This process's pipeline. If workers do the computing, it only proves that the models load."""
    if placement.is_here:
        if config.threads is None and granted_cpus():
            limit_threads(granted_threads())
        return Pipeline(config.model_copy(update={"device": device_for(config.device, rank_on_node())}))
    if placement.cluster is None and placement.scheduler is None and config.device != "auto":
        index = Device(config.device).index
        if index is not None and (problem := cuda_problem(index, compiles=False)):  # This process takes no GPU.
            raise ConfigError(f"device {config.device}: {problem}")
    return trial_pipeline(config)


def trial_pipeline(config: Config) -> Pipeline:
    """Load the models on the CPU, for a process that only hands the work out and may have no GPU."""
    if config.device != "auto":
        Device(config.device)
    return Pipeline(config.model_copy(update={"device": "cpu", "threads": None}))


def warn_of_idle_gpus(pipeline: Pipeline) -> None:
    if pipeline.context.device.is_cuda:
        return
    if os.environ.get("SLURM_GPUS_ON_NODE", "0") != "0":
        logging.getLogger("gnnpipe").warning("This job holds a GPU, but computes on the CPU: %s", cuda_problem())
    elif not cuda_problem(compiles=False) and (problem := cuda_problem()):
        logging.getLogger("gnnpipe").warning("There is a GPU, but the run computes on the CPU: %s", problem)


def granted_threads() -> int:
    """The least of the CPU affinity, OMP_NUM_THREADS and Slurm's cores for a task."""
    usable = usable_threads()
    return min(usable, granted_cpus() or usable)


def device_for(asked: str, rank: int) -> str:
    """Processes that see the same GPUs take them in turn, unless one GPU was named."""
    if rank == 0 or asked not in ("auto", "cuda") or cuda_problem(compiles=False):
        return asked
    index = rank % torch.cuda.device_count()
    return "cpu" if asked == "auto" and cuda_problem(index) else f"cuda:{index}"


def gpu_environment(asked: str, workers: int, slot: int) -> dict[str, str]:
    """The variables that show a new worker only its own GPU, so that no library takes memory on another."""
    listed = os.environ.get("CUDA_VISIBLE_DEVICES")
    if asked not in ("auto", "cuda"):
        return {}
    gpus = list(map(str, range(torch.cuda.device_count()))) if listed is None else listed.replace(",", " ").split()
    return {"CUDA_VISIBLE_DEVICES": gpus[(rank_on_node() * workers + slot) % len(gpus)]} if gpus else {}
