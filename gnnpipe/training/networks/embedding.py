"""Learn `metric_learning`: an embedding in which true edges are shorter than 1 and few others are, and its radius."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch.nn.functional import softplus

from gnnpipe.event import Array
from gnnpipe.models.outside.inputs import NodeFeatures
from gnnpipe.models.standard import DEFAULT_FEATURES, Design, Embedding
from gnnpipe.stages.metric_learning import EmbeddingTraining, MetricLearning
from gnnpipe.stages.plugins import CodeName
from gnnpipe.training.examples import Example
from gnnpipe.training.job import Job, first_examples
from gnnpipe.training.networks.batches import Batches, held_out_batches, stored
from gnnpipe.training.networks.descent import Descent
from gnnpipe.training.networks.modules import TrainedModule
from gnnpipe.training.networks.objective import Prediction
from gnnpipe.training.standard import earlier_network, extent_of, groups_of, require_edges, wanted_edges
from gnnpipe.training.warm_start import slowed
from gnnpipe.truth import NOISE

_SOFTNESS = 0.1  # The width over which the hinge at distance 1 is rounded.
_REACH = 1 + 5 * _SOFTNESS  # Longer false edges add next to nothing to the loss.
_FALSE_WEIGHT = 20.0  # Joining 1 in 1,000 more of all pairs is as bad as losing 2% of the true edges.
_FEWEST_STEPS = 500  # However few the edges, the layers need this many to find the detector's shape.
_POOLED_HITS = 500_000  # Hits of different events make false edges as well as those of one, so events are pooled.
_CALIBRATING_BATCHES = 200


@dataclass(frozen=True)
class _Hits:
    """The first third of the rows are the sources of true edges, the second their targets, and the last random hits."""

    nodes: torch.Tensor
    particle: torch.Tensor


def train_embedding(stage: MetricLearning, job: Job) -> MetricLearning:
    settings = stage.train or EmbeddingTraining()
    if isinstance(stage.model, CodeName):
        module = TrainedModule(stage, job)
        batches, settings = _batches(stage, stage.node_features, settings, job)
        module.materialise(lambda: module.points(batches.training[0].nodes))
        _descend(module.network, module.points, batches, settings, job, str(stage.model))
        module.save()
    else:
        design = Design(
            features=stage.features or (job.training[0].graph.feature_names if stage.scales else DEFAULT_FEATURES),
            scales=stage.node_features.scales,  # type: ignore[arg-type]
            width=settings.width,
            depth=settings.layers,
            outputs=settings.dimensions,
            extent=extent_of(job),
        )
        batches, settings = _batches(stage, design.node_features, settings, job)
        earlier = earlier_network(Embedding, design, job)
        network = (earlier or Embedding.seeded(design, job.seed)).to(job.context.device.torch)
        if earlier is None:
            sample = batches.training[:: 1 + len(batches.training) // _CALIBRATING_BATCHES]
            network.standardise.calibrate(torch.cat([batch.nodes[-settings.batch_edges :] for batch in sample]))
        _descend(network, network, batches, slowed(settings) if earlier else settings, job, "the embedding")
        if job.team.leads:
            network.save(stage.model)
    return _with_radius(stage, settings.efficiency, job) if settings.efficiency and job.team.leads else stage


def pair_distances(points: torch.Tensor, particle: torch.Tensor) -> Prediction:
    """The lengths of a batch's true edges, and of the short false ones from their sources to any of its hits."""
    count = len(points) // 3
    with torch.no_grad():
        first, second = (torch.cdist(points[:count], points) < _REACH).nonzero().unbind(1)
        is_false = particle[first] != particle[second]
    true = _distances(points[:count], points[count : 2 * count])
    false = _distances(points.index_select(0, first[is_false]), points.index_select(0, second[is_false]))
    truth = torch.cat([torch.ones_like(true), torch.zeros_like(false)])
    weight = torch.where(truth > 0, 1 / count, _FALSE_WEIGHT / (count * len(points)))
    return Prediction(torch.cat([true, false]), truth, weight, count * len(points) - len(first))


def hinge_loss(distances: torch.Tensor, truth: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
    return (weight * softplus((2 * truth - 1) * (distances - 1) / _SOFTNESS)).sum()


def _descend(
    network: torch.nn.Module, points: Callable[[torch.Tensor], torch.Tensor], batches: Batches[_Hits],
    settings: EmbeddingTraining, job: Job, name: str,
) -> None:  # fmt: skip
    def predict(batch: _Hits) -> Prediction:
        return pair_distances(points(batch.nodes), batch.particle)

    Descent(network, batches, predict, settings, job, name, hinge_loss, gives_distances=True).run()


def _batches(
    stage: MetricLearning, features: NodeFeatures, settings: EmbeddingTraining, job: Job
) -> tuple[Batches[_Hits], EmbeddingTraining]:
    """Batches for every step, and the settings that take that many steps."""

    def sizes(examples: Sequence[Example]) -> Array:
        def of(example: Example) -> tuple[int, int]:
            return len(example.particle), wanted_edges(example, stage, job.context).shape[1]

        return np.array(job.team.map(of, examples, lambda done: None))

    def drawn(examples: Sequence[Example], counts: Array, wanted: int, name: str) -> Sequence[_Hits]:
        hits, edges = counts.T.tolist()
        pools = groups_of(hits, _POOLED_HITS)
        ends = np.cumsum([0, *(sum(edges[pool]) for pool in pools)]) * wanted // max(sum(edges), 1)

        def draw(pool: int, random: np.random.Generator) -> Iterator[_Hits]:
            nodes, particle, true_edges = _pooled(examples[pools[pool]], stage, features, job)
            for _ in range(ends[pool], ends[pool + 1]):
                chosen = true_edges[:, random.integers(true_edges.shape[1], size=settings.batch_edges)]
                rows = np.append(chosen, random.integers(len(nodes), size=settings.batch_edges))
                yield _Hits(*(each[torch.as_tensor(rows, device=nodes.device)] for each in (nodes, particle)))

        return stored(draw, np.flatnonzero(np.diff(ends)).tolist(), name, job)

    counts = sizes(job.training)
    require_edges(edges := int(counts[:, 1].sum()), job)
    steps = math.ceil(settings.epochs * edges / (settings.batch_edges * job.batches_per_step))
    steps = min(max(steps, _FEWEST_STEPS), settings.max_steps)
    batches = Batches(
        drawn(job.training, counts, steps * job.batches_per_step, "training"),
        drawn(job.held_out, sizes(job.held_out), held_out_batches(steps), "held-out"),
    )
    return batches, settings.model_copy(update={"epochs": 1, "max_steps": steps})


def _pooled(
    examples: Sequence[Example], stage: MetricLearning, features: NodeFeatures, job: Job
) -> tuple[torch.Tensor, torch.Tensor, Array]:
    """The examples' nodes, particle numbers and wanted edges, as those of one event."""
    nodes, particles, edges, first = [], [], [], 0
    for example in examples:
        nodes.append(features.matrix(example.graph))
        particles.append(np.where(example.particle > NOISE, example.particle + 2 * first, NOISE))
        edges.append(wanted_edges(example, stage, job.context) + first)
        first += len(example.particle)
    particle = torch.as_tensor(np.concatenate(particles), device=job.context.device.torch)
    return torch.cat(nodes), particle, np.concatenate(edges, axis=1)


def _distances(first: torch.Tensor, second: torch.Tensor) -> torch.Tensor:
    return ((first - second).square().sum(dim=1) + 1e-12).sqrt()


def _with_radius(stage: MetricLearning, efficiency: float, job: Job) -> MetricLearning:
    loaded, lengths = stage.model_copy(), []
    loaded.load(job.context)
    for example in first_examples(job.held_out, job.settings.max_fit_hits):
        ends = loaded.embedded(example.graph, job.context).cpu().numpy()[wanted_edges(example, stage, job.context)]
        lengths.append(np.linalg.norm(ends[0] - ends[1], axis=1))
    found = np.concatenate(lengths)
    radius = math.floor(1000 * np.quantile(found, efficiency, method="higher") + 1) / 1000 if len(found) else 1.0
    job.reporter.say(f"{job.label}: radius {radius:g}")
    return stage.model_copy(update={"radius": radius})
