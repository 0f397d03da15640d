"""What the trainers of the standard stages share."""

from collections.abc import Sequence
from itertools import pairwise
from typing import TypeVar

import numpy as np

from gnnpipe.errors import ConfigError
from gnnpipe.event import Array
from gnnpipe.models.standard import Design, StandardNetwork
from gnnpipe.stages.metric_learning import MetricLearning
from gnnpipe.stages.module_map import ModuleMap
from gnnpipe.stages.settings import ParticleChoice
from gnnpipe.tensor import ExecutionContext
from gnnpipe.training.examples import Example
from gnnpipe.training.job import Job

Network = TypeVar("Network", bound=StandardNetwork)


def wanted_hits(example: Example, stage: MetricLearning | ModuleMap, context: ExecutionContext) -> Array:
    """Mark the hits of the particles that the stage is fitted to. One with an unknown vertex counts as prompt."""
    choice = stage.train or ParticleChoice()
    wanted: Array = (example.pt >= choice.min_pt) & ~(example.radius > choice.max_production_radius)
    return wanted & example.unused(context) if stage.hits == "unused" else wanted


def wanted_edges(example: Example, stage: MetricLearning | ModuleMap, context: ExecutionContext) -> Array:
    """[2,T]: the true edges that the stage's graph is meant to hold."""
    return example.true_edges[:, wanted_hits(example, stage, context)[example.true_edges].all(axis=0)]


def require_edges(count: int, job: Job) -> None:
    if count == 0:
        raise ConfigError(
            f"{job.label}: the events have no true edge to learn from; check their truth, "
            "train.min_pt and train.max_production_radius"
        )


def require_batches(count: int) -> None:
    if count == 0:
        raise ConfigError("the earlier stages leave it no labelled edges; loosen them, or give more events")


def groups_of(hits: Sequence[int], most: int) -> list[slice]:
    """Divide events of these sizes into runs of about `most` hits."""
    group = (np.cumsum(hits) - hits) // max(most, 1)
    bounds = [0, *(np.flatnonzero(np.diff(group)) + 1).tolist(), len(hits)]
    return [slice(*each) for each in pairwise(bounds)]


def extent_of(job: Job) -> tuple[float, float, float]:
    """The least r, the greatest r and the greatest |z| of the training's hits."""

    def extent(example: Example) -> list[float]:
        z = job.context.download(example.graph.hits["z"])
        return [example.r.min(initial=np.inf), example.r.max(initial=0), np.abs(z).max(initial=0)]

    least, greatest, length = np.transpose(job.team.map(extent, job.training, lambda done: None))
    return float(least.min()), float(greatest.max()), float(length.max())


def earlier_network(kind: type[Network], design: Design, job: Job) -> Network | None:
    """The network to start from, if the user named one. It keeps its own sizes."""
    if job.start is None:
        return None
    path = job.start.files["model"]
    network = kind.load(path)
    if network.design.node_features != design.node_features:
        raise ConfigError(f"{job.label}: cannot start from {path}, which has other features; use the same, or neither")
    network.design = network.design.model_copy(update={"extent": design.extent})
    job.reporter.say(f"{job.label}: starting from {path.name}, whose sizes are kept")
    return network
