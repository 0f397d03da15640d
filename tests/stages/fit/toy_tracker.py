"""Seven cylinders in a uniform field, with overlapping modules, known resolutions and known scattering."""

from dataclasses import replace

import numpy as np

from gnnpipe import Event, Graph
from gnnpipe.detector import GEV_PER_TESLA_MM, layer_keys
from gnnpipe.kernels.fit.candidates import SUMMARY_WIDTH
from gnnpipe.kernels.fit.mlp import HIDDEN, weight_rows
from gnnpipe.kernels.fit.propagation import (
    BEAM,
    IS_BARREL,
    KINK,
    LAYER_WIDTH,
    LENGTH,
    OVERLAP,
    PHYSICS_WIDTH,
    PION_MASS,
    PIPE,
    R_LOW,
    SLANT,
)  # fmt: skip
from gnnpipe.models.track_model import DetectorModel, TrackModel
from gnnpipe.truth import Particles, Truth

RADII = np.array([40.0, 80, 130, 190, 260, 340, 430])
FIELD, SIGMA_RPHI, SIGMA_Z, SCATTERING = 3.0, 0.02, 0.1, 2e-3
STAGGER = 3.0  # A second module lies this much further out.
VOLUME = 5


def exact_model():
    """The toy's true values, and a network that says 0."""
    layers, physics = np.zeros((len(RADII) + 1, LAYER_WIDTH)), np.zeros(PHYSICS_WIDTH)
    layers[:, : KINK + 1], layers[:, IS_BARREL] = (SIGMA_RPHI, 1e-6, SIGMA_Z, SCATTERING), 1
    layers[:-1, R_LOW:] = [(radius, radius + STAGGER, -1000, 1000) for radius in RADII]
    physics[[SLANT, OVERLAP, BEAM, PIPE, LENGTH]] = 1e-9, 1e-9, 1e-3, 1e-9, 1000
    keys = layer_keys(np.full(len(RADII), VOLUME), np.arange(len(RADII)))
    detector = DetectorModel(keys, np.ones((len(layers), 2), np.float32), layers[None], physics[None])
    return TrackModel(detector, np.zeros((weight_rows(SUMMARY_WIDTH), HIDDEN), np.float32))


def event_of(points, layer, module=None, number=0):
    x, y, z = np.float32(points).reshape(-1, 3).T
    hits = {"hit_id": np.arange(1, len(x) + 1), "x": x, "y": y, "z": z}
    ids = {"volume_id": np.full(len(x), VOLUME), "layer_id": layer, "module_id": module}
    return Event(number, hits | {name: np.int32(column) for name, column in ids.items() if column is not None})


def graph_of(event, track_id, context):
    """`track_id` is by row of the event."""
    graph = Graph.from_event(event, context)
    return replace(graph, track_id=context.upload(np.int64(track_id)[context.download(graph.hits["hit_id"]) - 1]))


def labels_of(graph, context):
    """By row of the event."""
    return context.download(graph.track_id)[np.argsort(context.download(graph.hits["hit_id"]))]


def _reach(point, z, phi, slope, curvature, radius):
    """Along the helix to a cylinder, by Newton's method."""
    path = radius - np.abs(point)
    for _ in range(6):
        heading = np.exp(1j * (phi + curvature * path))
        there = point + (heading - np.exp(1j * phi)) / (1j * curvature)
        path = path + (radius - np.abs(there)) * np.abs(there) / (there * heading.conj()).real
    return there, z + slope * path, phi + curvature * path


def toy_event(number, count=300, noise=300, dip=0.4):
    random = np.random.default_rng(number)
    pt, charge = 0.4 + random.exponential(1, count), random.choice([-1.0, 1.0], count)
    phi, slope, z = random.uniform(-np.pi, np.pi, count), random.normal(0, dip, count), random.normal(0, 20, count)
    momentum = pt[:, None] * np.column_stack([np.cos(phi), np.sin(phi), slope])
    ids, p = np.arange(1, count + 1), np.linalg.norm(momentum, axis=1)
    particles = Particles(ids, np.column_stack([0 * z, 0 * z, z]), momentum, charge, np.full(count, 211))

    point, rows = np.zeros(count, complex), []
    for layer, radius in enumerate(RADII):
        for module, share in enumerate((1, 0.2)):
            curvature = -charge * FIELD * GEV_PER_TESLA_MM * np.hypot(1, slope) / p
            point, z, phi = _reach(point, z, phi, slope, curvature, radius + module * STAGGER)
            seen = point * np.exp(1j * random.normal(0, SIGMA_RPHI / radius, count))
            hits = [seen.real, seen.imag, random.normal(z, SIGMA_Z), 0 * z + layer, 0 * z + module, ids]
            rows.append(np.column_stack(hits)[random.random(count) < share])
            if module == 0:
                kinks = random.normal(0, SCATTERING * np.hypot(p, PION_MASS) / p**2, (2, count))
                phi, slope = phi + kinks[0] * np.hypot(1, slope), np.tan(np.arctan(slope) + kinks[1])
    layer, module = random.integers(len(RADII), size=noise), random.integers(2, size=noise)
    stray = (RADII[layer] + module * STAGGER) * np.exp(2j * np.pi * random.random(noise))
    rows.append(np.column_stack([stray.real, stray.imag, random.normal(0, RADII[layer] / 2), layer, module, 0 * layer]))
    table = np.concatenate(rows)
    event = event_of(table[:, :3], table[:, 3], table[:, 4], number)
    return event, Truth(event.hits["hit_id"], np.int64(table[:, 5]), particles)


def spoiled(particle, hits, random):
    """True tracks as a careless builder might give them: split, with hits lost or swapped, and with fakes."""
    points, layer = np.column_stack([hits[name] for name in "xyz"]), hits["layer_id"]
    track_id = np.where((particle % 4 == 1) & (layer > 3), particle + particle.max(), particle)
    lost = random.random(len(particle)) < 0.08
    track_id[lost] = 0
    for hit in np.flatnonzero(particle == 0):
        distance = np.where(track_id > 0, np.linalg.norm(points - points[hit], axis=1), np.inf)
        if distance.min() < 2 * STAGGER:
            track_id[[hit, distance.argmin()]] = track_id[distance.argmin()], 0
    free = random.permutation(np.flatnonzero(track_id == 0))
    track_id[free[:60]] = random.integers(1, particle.max(), 60)
    track_id[free[60:180]] = 2 * particle.max() + 1 + np.arange(120) // 4
    return np.unique(np.append(track_id, 0), return_inverse=True)[1][:-1]


def applied(stage, event, track_id, context):
    stage = stage.model_copy()
    with context:
        stage.load(context)
        return stage(graph_of(event, track_id, context), context)
