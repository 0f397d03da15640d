"""A detector that is nothing like TrackML's: six bare cylinders in a uniform field, lit around phi = pi."""

import numpy as np

from gnnpipe import Event
from gnnpipe.io.readers.trackml import write_event, write_truth
from gnnpipe.truth import NOISE, Particles, Truth

RADII = np.array([50.0, 90, 140, 200, 270, 350])
MM_PER_GEV = 1668.0


def barrel_event(number, count=150, noise=100):
    random = np.random.default_rng(number)
    pt, charge = 0.5 + random.exponential(1, count), random.choice([-1.0, 1.0], count)
    phi, slope, z0 = random.normal(np.pi, 0.4, count), random.normal(0, 0.3, count), random.normal(0, 20, count)
    radius = MM_PER_GEV * pt[:, None]
    half_turn = np.arcsin(RADII / (2 * radius))
    angle = np.append(phi[:, None] - charge[:, None] * half_turn, random.normal(np.pi, 0.4, noise))
    z = np.append(z0[:, None] + slope[:, None] * 2 * radius * half_turn, random.normal(0, 60, noise))
    layer = np.append(np.tile(np.arange(len(RADII)), count), random.integers(len(RADII), size=noise))
    x, y, z = random.normal([RADII[layer] * np.cos(angle), RADII[layer] * np.sin(angle), z], 0.05).astype(np.float32)
    hit_id, ids = np.arange(1, len(z) + 1), np.arange(1, count + 1)
    hits = {"hit_id": hit_id, "x": x, "y": y, "z": z, "volume_id": np.full_like(layer, 41), "layer_id": layer}
    vertex = np.column_stack([0 * z0, 0 * z0, z0])
    momentum = pt[:, None] * np.column_stack([np.cos(phi), np.sin(phi), slope])
    particles = Particles(ids, vertex, momentum, charge, np.full(count, 211))
    return Event(number, hits), Truth(hit_id, np.append(ids.repeat(len(RADII)), np.full(noise, NOISE)), particles)


def write_barrel(folder, numbers, change=lambda event, truth: (event, truth)):
    for number in numbers:
        event, truth = change(*barrel_event(number))
        write_truth(folder, number, truth)
        write_event(folder, event)
    return folder
