"""The network of `interaction_network`, on PyTorch Geometric. That takes seconds to import, so import this late."""

import math

import torch
from torch import Tensor, nn
from torch_geometric.nn import MessagePassing

from gnnpipe.models.outside.inputs import EDGE_FEATURE_NAMES
from gnnpipe.models.standard import Design, Standardise, StandardNetwork, perceptron

_HELIX_INPUTS = 3
_BLOCK_EDGES = 16_384  # Their temporaries stay in the cache.


class Interaction(MessagePassing):  # type: ignore[misc]
    """One round: a node is updated from the sums of its incoming and outgoing edges, and an edge from its two nodes."""

    def __init__(self, width: int) -> None:
        super().__init__(aggr="sum")
        self.node_update = perceptron(3 * width, width, width)
        self.edge_change = perceptron(3 * width, width, width)

    def forward(self, nodes: Tensor, edge_index: Tensor, edges: Tensor) -> tuple[Tensor, Tensor]:
        size = (len(nodes), len(nodes))
        sums = [self.propagate(index, edges=edges, size=size) for index in (edge_index, edge_index.flip(0))]
        nodes = nodes + self.node_update(torch.cat([nodes, *sums], dim=1))
        blocks = zip(edge_index.split(_BLOCK_EDGES, dim=1), edges.split(_BLOCK_EDGES), strict=True)
        return nodes, torch.cat([self.edge_updater(index, nodes=nodes, edges=block) for index, block in blocks])

    def message(self, edges: Tensor) -> Tensor:
        return edges

    def aggregate(self, inputs: Tensor, index: Tensor, dim_size: int) -> Tensor:
        if inputs.is_cuda:  # PyG would sum with atomics there, in no fixed order.
            return inputs.new_zeros((dim_size, inputs.shape[1])).index_put((index,), inputs, accumulate=True)
        sums: Tensor = super().aggregate(inputs, index, dim_size=dim_size)
        return sums

    def edge_update(self, nodes_j: Tensor, nodes_i: Tensor, edges: Tensor) -> Tensor:
        change: Tensor = self.edge_change(torch.cat([nodes_j, nodes_i, edges], dim=1))
        return edges + change


class InteractionNet(StandardNetwork):
    """Nodes [N,F], edge_index [2,E] and ACTS's edge features [E,6] to [E] logits, in `depth` rounds.

    The nodes start with r, phi, z and eta at ACTS's scales. Phi is not used, so a turned event gets the same scores.
    """

    kind = "interaction_network"

    def __init__(self, design: Design) -> None:
        super().__init__(design)
        width, node_inputs = design.width, len(design.features) - 1
        edge_inputs = len(EDGE_FEATURE_NAMES) + _HELIX_INPUTS
        self.standardise_nodes, self.standardise_edges = Standardise(node_inputs), Standardise(edge_inputs)
        self.encode_nodes = perceptron(node_inputs, width, width) if design.depth else nn.Identity()
        self.encode_edges = perceptron(2 * node_inputs + edge_inputs, width, width, hidden_layers=2)
        self.rounds = nn.ModuleList(Interaction(width) for _ in range(design.depth))
        self.decode = perceptron(width, width, 1)

    def calibrate(self, nodes: Tensor, edge_index: Tensor, edge_features: Tensor) -> None:
        self.standardise_nodes.calibrate(_without_phi(nodes))
        self.standardise_edges.calibrate(_with_helix(nodes, edge_index, edge_features))

    def forward(self, nodes: Tensor, edge_index: Tensor, edge_features: Tensor) -> Tensor:
        scaled, blocks = self.standardise_nodes(_without_phi(nodes)), []
        for index, features in zip(edge_index.split(_BLOCK_EDGES, 1), edge_features.split(_BLOCK_EDGES), strict=True):
            own = self.standardise_edges(_with_helix(nodes, index, features))
            blocks.append(self.encode_edges(torch.cat([scaled[index[0]], scaled[index[1]], own], dim=1)))
        states, edges = self.encode_nodes(scaled), torch.cat(blocks)
        del blocks
        for interaction in self.rounds:
            states, edges = interaction(states, edge_index, edges)
        return torch.cat([self.decode(block) for block in edges.split(_BLOCK_EDGES)])[:, 0]


def _without_phi(nodes: Tensor) -> Tensor:
    return torch.cat([nodes[:, :1], nodes[:, 2:]], dim=1)


def _with_helix(nodes: Tensor, edge_index: Tensor, edge_features: Tensor) -> Tensor:
    """Append the curvature, z0 and dip of a track from the beam line, which a small network is slow to derive."""
    r, z = nodes[edge_index[0], 0], nodes[edge_index[0], 2]
    dr, dphi, dz = edge_features[:, 0], math.pi * edge_features[:, 1], edge_features[:, 2]
    chord = (dr.square() + 4 * r * (r + dr) * (dphi / 2).sin().square() + 1e-12).sqrt()
    helix = [dphi.sin() / chord, z - r * dz * dr / (dr.square() + 1e-12), dz / (chord.square() + dz.square()).sqrt()]
    return torch.cat([edge_features, torch.stack(helix, dim=1)], dim=1)
