"""Learn `metric_learning`: an embedding in which true edges are shorter than 1 and few others are, and its radius."""

import math

import numpy as np
import torch
from torch.nn.functional import softplus

from gnnpipe.models.standard import DEFAULT_FEATURES, Design, Embedding
from gnnpipe.stages.metric_learning import EmbeddingTraining, MetricLearning
from gnnpipe.training.descent import minimise
from gnnpipe.training.job import Job
from gnnpipe.training.standard import earlier_network, extent_of, require_edges, wanted_edges
from gnnpipe.training.warm_start import RATE_SHARE
from gnnpipe.truth import NOISE

_SOFTNESS = 0.1  # The width over which the hinge at distance 1 is rounded.
_REACH = 1 + 5 * _SOFTNESS  # Longer false edges add next to nothing to the loss.
_FALSE_WEIGHT = 20.0  # Joining 1 in 1,000 more of all pairs is as bad as losing 2% of the true edges.
_FEWEST_STEPS = 500  # However few the edges, the layers need so many to find the detector's shape.


def train_embedding(stage: MetricLearning, job: Job) -> MetricLearning:
    settings = stage.train or EmbeddingTraining()
    wanted = [wanted_edges(example, stage, job.context) for example in job.training]
    require_edges(sum(each.size for each in wanted), job)
    design = Design(
        features=stage.features or (job.training[0].graph.feature_names if stage.scales else DEFAULT_FEATURES),
        scales=stage.node_features.scales,  # type: ignore[arg-type]
        width=settings.width,
        depth=settings.layers,
        outputs=settings.dimensions,
        extent=extent_of(job),
    )

    # Hits of different events make false edges as well as those of one, so all are pooled.
    device = job.context.device.torch
    firsts = np.cumsum([0, *(len(example.particle) for example in job.training)])
    nodes = torch.cat([design.node_features.matrix(example.graph) for example in job.training])
    edges = np.concatenate([own + first for own, first in zip(wanted, firsts, strict=False)], axis=1)
    particles = [
        np.where(example.particle > NOISE, example.particle + first, NOISE)
        for example, first in zip(job.training, firsts, strict=False)
    ]
    particle = torch.as_tensor(np.concatenate(particles), device=device)

    earlier = earlier_network(Embedding, design, job)
    network = (earlier or Embedding.seeded(design, job.seed)).to(device)
    if earlier is None:
        network.standardise.calibrate(nodes[:: 1 + len(nodes) // 100_000])

    def loss_at(step: int) -> torch.Tensor:
        random = np.random.default_rng([job.seed, step])
        ends = edges[:, random.integers(edges.shape[1], size=settings.batch_edges)]
        hits = torch.as_tensor(np.append(ends, random.integers(len(nodes), size=settings.batch_edges)), device=device)
        return hinge_loss(network(nodes[hits]), particle[hits])

    steps = max(math.ceil(settings.epochs * edges.shape[1] / settings.batch_edges), _FEWEST_STEPS)
    rate = settings.learning_rate * (RATE_SHARE if earlier else 1)
    minimise(network, loss_at, min(steps, settings.max_steps), rate, job)
    network.save(stage.model)
    return stage if settings.efficiency is None else _with_radius(stage, settings.efficiency, job)


def hinge_loss(points: torch.Tensor, particle: torch.Tensor) -> torch.Tensor:
    """The first third of the rows are the sources of true edges, the second their targets, and the last random hits."""
    count = len(points) // 3
    with torch.no_grad():
        first, second = (torch.cdist(points[:count], points) < _REACH).nonzero().unbind(1)
        is_false = particle[first] != particle[second]
    true = _distances(points[:count], points[count : 2 * count])
    false = _distances(points.index_select(0, first[is_false]), points.index_select(0, second[is_false]))
    too_long, too_short = softplus((true - 1) / _SOFTNESS), softplus((1 - false) / _SOFTNESS)
    return too_long.mean() + _FALSE_WEIGHT * too_short.sum() / (count * len(points))


def _distances(first: torch.Tensor, second: torch.Tensor) -> torch.Tensor:
    return ((first - second).square().sum(dim=1) + 1e-12).sqrt()


def _with_radius(stage: MetricLearning, efficiency: float, job: Job) -> MetricLearning:
    loaded, lengths = stage.model_copy(), []
    loaded.load(job.context)
    for example in job.held_out:
        ends = loaded.embedded(example.graph, job.context).cpu().numpy()[wanted_edges(example, stage, job.context)]
        lengths.append(np.linalg.norm(ends[0] - ends[1], axis=1))
    found = np.concatenate(lengths)
    radius = math.floor(1000 * np.quantile(found, efficiency, method="higher") + 1) / 1000 if len(found) else 1.0
    job.reporter.say(f"{job.label}: radius {radius:g}")
    return stage.model_copy(update={"radius": radius})
