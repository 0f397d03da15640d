"""Particles that cross planes in any field, followed in small steps of time, with known resolutions and scattering."""

from dataclasses import dataclass, replace

import numpy as np

from gnnpipe import Event
from gnnpipe.frame import Frame
from gnnpipe.kernels.fit.mlp import HIDDEN, weight_rows
from gnnpipe.kernels.planar.kalman import CELLS, SUMMARY_WIDTH
from gnnpipe.models.planar_model import PlanarModel
from gnnpipe.training.examples import Example
from tests.stages.fit.toy_tracker import graph_of

PLANES = np.array([100.0, 180, 300, 400, 480, 600])
SIGMA_U, SIGMA_V, SCATTERING = 0.01, 0.03, 4e-4
BEAM = Frame("planes", flight="forward")
COLLIDER = Frame("planes", beam=(1.0, -0.5))


@dataclass
class Toy:
    """`start` is the true (u, v, tu, tv, q/p) at w = 0, and `momentum` is in x, y and z."""

    event: Event
    track_id: np.ndarray
    plane: np.ndarray
    start: np.ndarray
    momentum: np.ndarray


def planes_of(frame):
    return PLANES if frame.flight == "forward" else np.concatenate([-PLANES[::-1], PLANES])


def exact_model(frame):
    centres = planes_of(frame)
    planes = np.array([[w, SIGMA_U, SIGMA_V, SCATTERING, -2400, -2400, 0.01, 0.01] for w in centres])
    weights = np.zeros((weight_rows(SUMMARY_WIDTH), HIDDEN), np.float32)
    active = np.ones((len(centres), CELLS**2), bool)
    return PlanarModel(frame, planes, active, 0 * centres, np.array([0.5, 0]), weights)


def toy(frame, field=None, count=600, seed=0, momenta=(1, 10), sigma_u=SIGMA_U):
    """`field` gives tesla at [N,3] positions, and is by default the frame's. 3% of the hits are lost."""
    random, axes = np.random.default_rng(seed), frame.axes
    field = field or (lambda points: np.broadcast_to(frame.field or (0.0, 0.0, 0.0), points.shape))
    heading = np.ones(count) if frame.flight == "forward" else random.choice([-1.0, 1.0], count)
    p, charge = np.exp(random.uniform(*np.log(momenta), count)), random.choice([-1.0, 1.0], count)
    slope = random.uniform(0.05, 0.3, count) * np.exp(2j * np.pi * random.random(count))
    across = frame.beam + random.normal(0, 5.0 * (frame.flight == "forward"), (count, 2))
    start = np.column_stack([across, slope.real, slope.imag, charge / p])
    point = np.column_stack([across, 0 * p]) @ axes
    direction = unit(heading[:, None] * np.column_stack([slope.real, slope.imag, 1 + 0 * p]) @ axes)
    momentum, rows = direction * p[:, None], []
    for plane, w in enumerate(PLANES):
        for left in (*range(40, 0, -1), 1):
            step = ((heading * w - point @ axes[2]) / (direction @ axes[2]) / left)[:, None]
            turn = step * 0.299792458e-3 * start[:, 4:] * field(point + step * direction / 2)
            middle = unit(direction + np.cross(direction, turn) / 2)
            point, direction = point + step * middle, unit(direction + np.cross(middle, turn))
        errors = random.normal(size=(count, 2)) * [np.broadcast_to(sigma_u, len(PLANES))[plane], SIGMA_V]
        seen = np.column_stack([point + errors @ axes[:2], 1 + np.arange(count), 0 * p + plane])
        rows.append(seen[random.random(count) > 0.03])
        angle = SCATTERING * np.hypot(p, 0.13957) / p**2 / np.sqrt(abs(direction @ axes[2]))
        direction = unit(direction + np.cross(direction, random.normal(size=(count, 3)) * angle[:, None]))
    table = random.permutation(np.concatenate(rows))
    return Toy(event_of(table[:, :3]), np.int64(table[:, 3]), np.int64(table[:, 4]), start, momentum)


def unit(vectors):
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def event_of(points):
    x, y, z = np.float32(points).reshape(-1, 3).T
    return Event(0, {"hit_id": np.arange(1, len(x) + 1), "x": x, "y": y, "z": z})


def example_of(toy, frame, context, *, with_momenta=True):
    """Its tracks are the true ones, but for ten whose hits are shuffled."""
    track_id = toy.track_id.copy()
    for plane in range(len(PLANES)):
        spoiled = (track_id <= 10) & (toy.plane == plane)
        track_id[spoiled] = np.random.default_rng(plane).permutation(track_id[spoiled])
    graph = graph_of(toy.event, track_id, context)
    particle = toy.track_id[context.download(graph.hits["hit_id"]) - 1]
    qop = toy.start[particle - 1, 4] * (1 if with_momenta else np.nan)
    example = Example("toy", graph, particle, 1 / abs(qop), 0 * qop, np.zeros((2, 0), int), 0 * qop, np.empty(0))
    return replace(example, frame=frame, p=1 / abs(qop), charge=np.sign(qop))
