"""Learn `interaction_network`: whether an edge belongs to a particle."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch

from gnnpipe.errors import ConfigError
from gnnpipe.event import Array
from gnnpipe.graph import Graph
from gnnpipe.kernels.edges.outward import squared_reach
from gnnpipe.kernels.tracks.walkthrough import walkthrough
from gnnpipe.models.outside.inputs import acts_edge_features, without_unused_nodes
from gnnpipe.models.standard import Design
from gnnpipe.stages.interaction_network import CYLINDRICAL, InteractionNetwork, InteractionTraining
from gnnpipe.tensor import ExecutionContext
from gnnpipe.training.descent import batch_order, edge_loss, minimise
from gnnpipe.training.examples import Example
from gnnpipe.training.job import Job
from gnnpipe.training.standard import earlier_network, extent_of
from gnnpipe.training.warm_start import RATE_SHARE

_MOST_WEDGES = 6  # Narrower ones would cut most tracks.
_CALIBRATING_EVENTS = 8


@dataclass(frozen=True)
class _Tiles:
    """An event's labelled edges, in tiles of equal size."""

    example: Example
    nodes: torch.Tensor
    edge_index: Array
    is_true: Array
    tiles: list[Array]

    @classmethod
    def of(
        cls, example: Example, design: Design, settings: InteractionTraining, random: np.random.Generator,
        context: ExecutionContext,
    ) -> Self:  # fmt: skip
        """Tiles are compact in phi and eta, unless the network judges each edge by itself."""
        nodes = design.node_features.matrix(example.graph)
        edge_index = example.graph.edge_index.torch(read_only=True).cpu().numpy()
        is_true, weight = example.targets(edge_index)
        if settings.true_edges == "successive":
            is_true[is_true.copy()] = on_longest_paths(example.graph, edge_index[:, is_true], context)
        edges = random.permutation(np.flatnonzero(weight > 0).astype(np.int32))
        count = math.ceil(len(edges) / settings.batch_edges)
        if count == 0 or design.depth == 0:
            return cls(example, nodes, edge_index, is_true, np.array_split(edges, count) if count else [])
        phi, eta = nodes[:, 1].cpu().numpy()[edge_index[0]], nodes[:, 3].cpu().numpy()[edge_index[1]]
        wedges = min(math.ceil(math.sqrt(count)), _MOST_WEDGES)
        by_phi = np.roll(edges[np.argsort(phi[edges], kind="stable")], random.integers(len(edges)))
        slices = [
            np.array_split(wedge[np.argsort(eta[wedge], kind="stable")], max(count // wedges, 1))
            for wedge in np.array_split(by_phi, wedges)
        ]
        return cls(example, nodes, edge_index, is_true, [tile for tiles in slices for tile in tiles])

    def batch(self, tile: int, with_neighbours: bool) -> tuple[list[torch.Tensor], torch.Tensor, torch.Tensor]:
        """The network's inputs, which start with the tile's own edges, and those edges' truth and weights."""
        edges = self.tiles[tile]
        is_true, weight = self.is_true[edges], self.example.targets(self.edge_index[:, edges])[1]
        if with_neighbours:
            is_touched = np.zeros(len(self.nodes), bool)
            is_touched[self.edge_index[:, edges]] = True
            is_near = is_touched[self.edge_index[0]] | is_touched[self.edge_index[1]]
            is_near[edges] = False
            edges = np.append(edges, np.flatnonzero(is_near))
        chosen = torch.as_tensor(self.edge_index[:, edges], device=self.nodes.device)
        nodes, edge_index = without_unused_nodes(self.nodes, chosen)
        inputs = [nodes, edge_index, acts_edge_features(nodes[:, : len(CYLINDRICAL)], edge_index)]
        return inputs, nodes.new_tensor(is_true), nodes.new_tensor(weight)


def train_interaction(stage: InteractionNetwork, job: Job) -> InteractionNetwork:
    from gnnpipe.models.interaction import InteractionNet

    settings, random = stage.train or InteractionTraining(), np.random.default_rng(job.seed)
    design = Design(
        features=(*CYLINDRICAL, *settings.extra_features),
        scales=(*CYLINDRICAL.values(), *[1.0] * len(settings.extra_features)),
        width=settings.width,
        depth=settings.rounds,
        outputs=1,
        extent=extent_of(job),
    )
    earlier = earlier_network(InteractionNet, design, job)
    network = (earlier or InteractionNet.seeded(design, job.seed)).to(job.context.device.torch)
    events = [_Tiles.of(example, network.design, settings, random, job.context) for example in job.training]
    batches = [(event, tile) for event in events for tile in range(len(event.tiles))]
    if not batches:
        raise ConfigError(f"{job.label}: no labelled edges reach it; loosen the stages before it, or give more events")
    if earlier is None:
        network.calibrate(*_sample([event for event in events if event.tiles][:_CALIBRATING_EVENTS]))

    order = batch_order(len(batches), settings, random)

    def loss_at(step: int) -> torch.Tensor:
        event, tile = batches[order[step]]
        inputs, is_true, weight = event.batch(tile, with_neighbours=network.design.depth > 0)
        return edge_loss(network(*inputs)[: len(is_true)], is_true, weight)

    minimise(network, loss_at, len(order), settings.learning_rate * (RATE_SHARE if earlier else 1), job)
    network.save(stage.model)
    return stage


def on_longest_paths(graph: Graph, edges: Array, context: ExecutionContext) -> Array:
    """Mark the edges that join successive hits of the longest outward paths through these edges."""
    reach, scores = squared_reach(context, graph.hits), context.full((edges.shape[1], 1), 1.0)
    path = context.download(walkthrough(context, reach, context.upload(edges), scores, 0.0, 0.0, 2))
    place = np.argsort(np.lexsort((context.download(reach), path)))
    are_steps: Array = (path[edges[0]] == path[edges[1]]) & (abs(place[edges[0]] - place[edges[1]]) == 1)
    return are_steps


def _sample(events: list[_Tiles]) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """The sample that sets the inputs' scaling. It holds the true edges, since their values must be told apart."""
    parts, first = [], 0
    for event in events:
        parts.append(event.edge_index[:, event.is_true if event.is_true.any() else event.tiles[0]] + first)
        first += len(event.nodes)
    nodes = torch.cat([event.nodes for event in events])
    edge_index = torch.as_tensor(np.concatenate(parts, axis=1), device=nodes.device)
    return nodes, edge_index, acts_edge_features(nodes[:, : len(CYLINDRICAL)], edge_index)
