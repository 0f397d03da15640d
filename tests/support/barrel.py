"""Seeded hits, edges and untrained models for five bare cylinders, and their geometry worked out in float64."""

import numpy as np
import torch

from gnnpipe.detector import layer_keys
from gnnpipe.event import SHAPE_COLUMNS
from gnnpipe.graph import Graph
from gnnpipe.io.snapshot import Snapshot
from gnnpipe.kernels.edges.layers import locate_hits
from gnnpipe.kernels.runtime.cuda import BLOCK_SIZE
from gnnpipe.models.line_graph.file import ClassifierModel, GateModel
from gnnpipe.models.line_graph.network import LineGraph, LineGraphNetwork
from gnnpipe.models.windows import WindowsModel, open_bounds

SIZES = [0, 1, BLOCK_SIZE - 1, BLOCK_SIZE, BLOCK_SIZE + 1, 1500]
RADII = np.array([50.0, 90, 140, 200, 270])
VOLUME = 8
PAIRS = np.int32([[0, 1], [0, 2], [1, 2], [2, 3], [3, 4]])


def columns_of(x, y, z, layer):
    """Each hit on a module of its own."""
    r, phi, z, x, y = np.float32([np.hypot(x, y), np.arctan2(y, x), z, x, y]).reshape(5, -1)
    ids = {"volume_id": np.full(len(x), VOLUME), "layer_id": layer, "module_id": np.arange(len(x))}
    ids = {name: np.array(column, np.int32) for name, column in ids.items()}
    return {"r": r, "phi": phi, "z": z, "x": x, "y": y, **ids, "hit_id": np.arange(len(x))}


def random_hits(count, seed=0):
    """Hits i to i + 4 are a particle's, from i = 0 on. They crowd around phi = pi, and two in three have a shape."""
    random, (particle, layer) = np.random.default_rng(seed), np.divmod(np.arange(count), len(RADII))
    curvature, phi, slope, z0 = random.normal([0, np.pi, 0, 0], [6e-4, 0.4, 0.3, 20], (count, 4))[particle].T
    half_turn = np.arcsin(curvature * RADII[layer] / 2)
    x, y = RADII[layer] * [np.cos(phi + half_turn), np.sin(phi + half_turn)]
    hits = columns_of(*random.normal([x, y, z0 + slope * 2 * half_turn / curvature], 0.05), layer)
    zero, one = np.zeros(count), np.ones(count)
    tilted = hits["phi"] + 0.1
    shapes = [-3 * np.sin(tilted), 3 * np.cos(tilted), zero, zero, zero, 2 * one, *random.integers(1, 4, (2, count))]
    return hits | dict(zip(SHAPE_COLUMNS, np.float32(shapes) * (random.random(count) < 2 / 3), strict=True))


def random_edges(count, seed=0, hits=200):
    """Among `random_hits(hits)`, to the next layer: half to the same particle's hit, with repeats."""
    random = np.random.default_rng(seed)
    own, other = random.integers(hits // len(RADII), size=(2, count))
    layer = random.integers(len(RADII) - 1, size=count)
    return np.stack([own, np.where(random.random(count) < 0.5, own, other)]) * len(RADII) + [layer, layer + 1]


def graph_of(context, hits, edges=((), ()), **fields):
    return Graph.from_snapshot(Snapshot(hits, ("r", "phi", "z"), np.array(edges, np.int64), **fields), context)


def gate_model(first_layer=0):
    random = np.random.default_rng(1)
    layers = layer_keys(np.full(len(RADII), VOLUME), first_layer + np.arange(len(RADII)))
    variances = np.float32(random.uniform(0.5, 2, (len(PAIRS) + 1, 2, 4)) * [1e-3, 1e3, 1e-3, 1e3])
    response = np.float32(random.uniform([0.7, -0.3], [1, 0.3], (len(RADII) + 1, 2)))
    return GateModel(layers, PAIRS, variances, 40.0, response)


def windows_model(first_layer=0):
    bounds = open_bounds(len(PAIRS))
    bounds[:, :8] = [0.1, 2e-3, -80, 70, 0, 1e3, -1e3, 1e3]
    bounds[1, :8] = [0.05, 4e-4, -30, 50, 49.95, 50.05, -20, 30]
    limits = np.float32(np.random.default_rng(2).uniform([-1.5, 1], [-0.5, 2], (len(RADII) + 1, 2, 2)))
    return WindowsModel(bounds, limits, gate_model(first_layer))


def located(context, hits):
    """The hits' columns, the uploaded gate, and the hits as it locates them."""
    columns, gate = graph_of(context, hits).hits, gate_model().upload(context)
    return columns, gate, locate_hits(context, columns, gate.layers)


def line_graph_of(context, hits, edges, most=4):
    return LineGraph.of(graph_of(context, hits, edges), gate_model().upload(context), most, context)


def classifier_model(width=16, rounds=2):
    """No parameter is zero, so that none can be left out unnoticed."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(width)
        network = LineGraphNetwork(width, rounds, len(PAIRS)).requires_grad_(False)
        for parameter in network.parameters():
            parameter.add_(0.05 * torch.randn_like(parameter))
        network.input_mean.uniform_(-1, 1)
        network.input_scale.uniform_(2, 4)[[2, 3]] = 50
    return ClassifierModel(network, gate_model(), 4)


def constant_model(logit):
    model = classifier_model()
    model.network.logit.zero_()
    model.network.logit_bias.fill_(logit)
    return model


def positions(hits):
    return np.column_stack([hits[name] for name in "xyz"]).astype(np.float64)


def exact_helices(hits, edges):
    """Curvature, arc and z0, from angles rather than from the kernels' approximations."""
    (r1, r2), (phi1, phi2), (z1, z2) = (hits[name].astype(np.float64)[edges] for name in ("r", "phi", "z"))
    chord = np.sqrt(r1**2 + r2**2 - 2 * r1 * r2 * np.cos(phi2 - phi1))
    curvature = 2 * np.sin(phi2 - phi1) / chord + 1e-30
    arc, from_beam = (2 * np.arcsin(np.clip(curvature * length / 2, -1, 1)) / curvature for length in (chord, r1))
    return curvature, arc, z1 - (z2 - z1) * from_beam / arc


def transformed(hits, matrix):
    """The hits and their modules, turned or mirrored."""
    moved = hits | columns_of(*(matrix @ positions(hits).T), hits["layer_id"])
    for axis in "uv":
        names = [f"{axis}_{name}" for name in "xyz"]
        moved |= dict(zip(names, np.float32(matrix @ [hits[name] for name in names]), strict=True))
    return moved
