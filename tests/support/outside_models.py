"""Small models as users bring them, in each format."""

import warnings

import numpy as np
import torch
from torch import nn

from gnnpipe.graph import Graph
from gnnpipe.io.snapshot import Snapshot

FORMATS = ["torchscript", "export", "onnx"]


class Passing(nn.Module):
    """Depends on the edges' direction, on the features' order, and on each edge's neighbours."""

    def __init__(self, features=3):
        super().__init__()
        self.weight = nn.Parameter(torch.linspace(-1, 2, features)[:, None])
        self.drop = nn.Dropout(0.5)

    def forward(self, nodes, edge_index):
        value = self.drop(nodes @ self.weight)
        heard = torch.zeros_like(value).scatter_add(0, edge_index[1][:, None], value[edge_index[0]])
        return value[edge_index[0]] - 2 * value[edge_index[1]] + heard[edge_index[0]]


class WithEdgeFeatures(nn.Module):
    def forward(self, nodes, edge_index, features):
        return features[:, 1] + nodes[edge_index[0], 0]


def passing_scores(nodes, edges):
    value, heard = nodes @ np.linspace(-1, 2, nodes.shape[1]), np.zeros(len(nodes))
    np.add.at(heard, edges[1], value[edges[0]])
    return value[edges[0]] - 2 * value[edges[1]] + heard[edges[0]]


def save_model(module, kind, path, widths=(3,), dynamic=True, dtypes=(torch.float32, torch.int64)):
    """`widths` are those of the node features and, if it takes them, of the edge features."""
    inputs = (torch.ones(6, widths[0], dtype=dtypes[0]), torch.zeros(2, 9, dtype=dtypes[1]))
    inputs += tuple(torch.ones(9, width) for width in widths[1:])
    axes = dict(list({"x": {0: "N"}, "edges": {1: "E"}, "e": {0: "E"}}.items())[: len(inputs)])
    with warnings.catch_warnings(action="ignore"), path.open("wb") as file:
        if kind == "torchscript":
            torch.jit.save(torch.jit.script(module), file)
        elif kind == "export":
            shapes = [dict.fromkeys(axis, torch.export.Dim.DYNAMIC) for axis in axes.values()] if dynamic else None
            torch.export.save(torch.export.export(module.eval(), inputs, dynamic_shapes=shapes), file)
        else:
            torch.onnx.export(
                module, inputs, file, input_names=list(axes), dynamic_axes=(dynamic and axes) or None, dynamo=False
            )
    return path


def random_graph(nodes=20, edges=50, features=3):
    random = np.random.default_rng(edges)
    return np.float32(random.normal(size=(nodes, features))), random.integers(nodes, size=(2, edges))


def bare_graph(context, nodes, edges, names=None, **fields):
    """As a folder of two arrays is read, unless the features are given names."""
    names = tuple(names or (f"feature_{place}" for place in range(np.shape(nodes)[1])))
    hits = {"hit_id": np.arange(len(nodes)), **dict(zip(names, np.float32(nodes).T, strict=True))}
    return Graph.from_snapshot(Snapshot(hits, names, np.array(edges, np.int64), **fields), context)


def write_graph(folder, nodes, edges):
    folder.mkdir(parents=True)
    np.save(folder / "node_features.npy", nodes)
    np.save(folder / "edge_index.npy", edges)
    return folder
