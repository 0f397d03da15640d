"""Modules and losses as researchers write them."""

import torch
from torch import nn
from torch_geometric.nn import Linear


class Net(nn.Module):
    def __init__(self, width=8):
        super().__init__()
        self.layers = nn.Sequential(Linear(-1, width), nn.Tanh(), nn.Dropout(0.1), nn.Linear(width, 1))
        self.unused = nn.Parameter(torch.ones(1))

    def forward(self, nodes, edge_index):
        start, end = nodes[edge_index]
        return self.layers(torch.cat([start, end - start], dim=1))


class Acorn(nn.Module):
    def __init__(self, hparams):
        super().__init__()
        self.hparams = hparams
        self.layer = nn.Linear(len(hparams["node_features"]) + len(hparams["edge_features"]), hparams.hidden)

    def forward(self, batch):
        nodes = torch.stack([batch[name] for name in self.hparams["node_features"]], dim=-1)
        edges = torch.stack([batch[name] for name in self.hparams["edge_features"]], dim=-1)
        return self.layer(torch.cat([nodes[batch.edge_index[0]], edges], dim=1)).sum(dim=1)


class Points(nn.Sequential):
    def __init__(self):
        super().__init__(nn.Linear(3, 16), nn.Tanh(), nn.Linear(16, 4))


class BatchPoints(Points):
    def forward(self, batch):
        return super().forward(torch.stack([batch.r, batch.hit_phi, batch.x[:, 2]], dim=1))


class WrongShape(Net):
    def forward(self, nodes, edge_index):
        return super().forward(nodes, edge_index).repeat(1, 2)


class NotANumber(Net):
    def forward(self, nodes, edge_index):
        return super().forward(nodes, edge_index) * torch.nan


class Detached(Net):
    def forward(self, nodes, edge_index):
        return super().forward(nodes, edge_index).detach()


class Flat(Net):
    def forward(self, nodes, edge_index):
        return 0 * super().forward(nodes, edge_index)


class Raising(Net):
    def forward(self, nodes, edge_index):
        raise KeyError("pt")


def shifted_loss(logits, truth, shift=0.0):
    return (logits - truth).square().mean() + shift


def unreduced_loss(logits, truth, weight):
    return weight * logits
