"""The interaction network without PyTorch Geometric. It derives its edge features, so any graph builder will do."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from gnnpipe.models.export.direction import Measure, Outward
from gnnpipe.models.export.program import Program
from gnnpipe.models.interaction import Interaction, InteractionNet, _with_helix, _without_phi
from gnnpipe.models.outside.formats import Carried
from gnnpipe.models.outside.inputs import acts_edge_features


def interaction_program(network: InteractionNet, outward: Sequence[Measure]) -> Program:
    design = network.design
    return Program(_Network(network, Outward(outward)), Carried(features=design.features, scales=design.scales))


class _Round(nn.Module):
    def __init__(self, step: Interaction) -> None:
        super().__init__()
        self.node_update, self.edge_change = step.node_update, step.edge_change

    def forward(self, nodes: Tensor, sources: Tensor, targets: Tensor, edges: Tensor) -> tuple[Tensor, Tensor]:
        incoming = torch.zeros_like(nodes).scatter_add(0, targets.unsqueeze(1).expand_as(edges), edges)
        outgoing = torch.zeros_like(nodes).scatter_add(0, sources.unsqueeze(1).expand_as(edges), edges)
        nodes = nodes + self.node_update(torch.cat([nodes, incoming, outgoing], dim=1))
        return nodes, edges + self.edge_change(torch.cat([nodes[sources], nodes[targets], edges], dim=1))


class _Network(nn.Module):
    def __init__(self, network: InteractionNet, outward: Outward) -> None:
        super().__init__()
        self.outward = outward
        self.standardise_nodes, self.standardise_edges = network.standardise_nodes, network.standardise_edges
        self.encode_nodes, self.encode_edges, self.decode = network.encode_nodes, network.encode_edges, network.decode
        self.rounds = nn.ModuleList(_Round(step) for step in network.rounds if isinstance(step, Interaction))

    def forward(self, nodes: Tensor, edge_index: Tensor) -> Tensor:
        edge_index = self.outward(nodes[:, 0], nodes[:, 2], edge_index)
        sources, targets = edge_index[0], edge_index[1]
        scaled = self.standardise_nodes(_without_phi(nodes))
        own = self.standardise_edges(_with_helix(nodes, edge_index, acts_edge_features(nodes[:, :4], edge_index)))
        edges = self.encode_edges(torch.cat([scaled[sources], scaled[targets], own], dim=1))
        states = self.encode_nodes(scaled)
        for step in self.rounds:
            states, edges = step(states, sources, targets, edges)
        logits: Tensor = self.decode(edges)
        return logits.flatten()
