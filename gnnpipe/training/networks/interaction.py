"""Learn `interaction_network`: whether an edge belongs to a particle."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np
import torch

from gnnpipe.event import Array
from gnnpipe.graph import Graph
from gnnpipe.kernels.edges.outward import squared_reach
from gnnpipe.kernels.tracks.walkthrough import walkthrough
from gnnpipe.models.outside.inputs import ModelInput, acts_edge_features
from gnnpipe.models.standard import Design
from gnnpipe.stages.interaction_network import CYLINDRICAL, InteractionNetwork, InteractionTraining
from gnnpipe.tensor import ExecutionContext
from gnnpipe.training.examples import Example
from gnnpipe.training.job import Job
from gnnpipe.training.networks.batches import edge_batches
from gnnpipe.training.networks.descent import Descent
from gnnpipe.training.networks.objective import Prediction
from gnnpipe.training.networks.tiles import Tile, tile_count, tiles
from gnnpipe.training.standard import earlier_network, extent_of, require_batches
from gnnpipe.training.warm_start import slowed

if TYPE_CHECKING:
    from gnnpipe.models.interaction import InteractionNet

_CALIBRATING_TILES = 64


def train_interaction(stage: InteractionNetwork, job: Job) -> InteractionNetwork:
    from gnnpipe.models.interaction import InteractionNet

    settings = stage.train or InteractionTraining()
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

    def cut(example: Example, _: int, random: np.random.Generator) -> Iterator[Tile]:
        whole = ModelInput(design.node_features.matrix(example.graph), example.graph.edge_index.torch(read_only=True))
        edge_index = whole.edge_index.cpu().numpy()
        truth, weight = example.targets(edge_index)
        if settings.true_edges == "successive":
            truth[truth.copy()] = on_longest_paths(example.graph, edge_index[:, truth], job.context)
        return tiles(example, whole, truth, weight, settings.batch_edges, random, network.design.depth > 0)

    def predict(tile: Tile) -> Prediction:
        logits = network(*_inputs(tile.input.nodes, tile.input.edge_index))
        return Prediction(logits[: len(tile.truth)], tile.truth, tile.weight)

    batches = edge_batches(lambda example: tile_count(example, settings.batch_edges), cut, settings, job)
    require_batches(len(batches.training))
    if earlier is None:
        _calibrate(network, batches.training)
    Descent(network, batches, predict, slowed(settings) if earlier else settings, job).run()
    if job.team.leads:
        network.save(stage.model)
    return stage


def on_longest_paths(graph: Graph, edges: Array, context: ExecutionContext) -> Array:
    """Mark the edges that join successive hits of the longest outward paths through these edges."""
    reach, scores = squared_reach(context, graph.hits), context.full((edges.shape[1], 1), 1.0)
    path = context.download(walkthrough(context, reach, context.upload(edges), scores, 0.0, 0.0, 2))
    place = np.argsort(np.lexsort((context.download(reach), path)))
    are_steps: Array = (path[edges[0]] == path[edges[1]]) & (abs(place[edges[0]] - place[edges[1]]) == 1)
    return are_steps


def _inputs(nodes: torch.Tensor, edge_index: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    return nodes, edge_index, acts_edge_features(nodes[:, : len(CYLINDRICAL)], edge_index)


def _calibrate(network: "InteractionNet", batches: Sequence[Tile]) -> None:
    """Scale the inputs by those of the true edges, since it is their values that must be told apart."""
    nodes, edges, first = [], [], 0
    for tile in batches[:: 1 + len(batches) // _CALIBRATING_TILES]:
        own = tile.input.edge_index[:, : len(tile.truth)]
        edges.append((own[:, tile.truth > 0] if tile.truth.any() else own[:, :1]) + first)
        nodes.append(tile.input.nodes)
        first += len(nodes[-1])
    network.calibrate(*_inputs(torch.cat(nodes), torch.cat(edges, dim=1)))
