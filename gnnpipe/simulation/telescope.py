"""Simulates muons in a telescope of parallel silicon planes, with or without a dipole field. It needs only NumPy."""

import numpy as np

from gnnpipe.detector import GEV_PER_TESLA_MM
from gnnpipe.event import Array, Event
from gnnpipe.simulation.particles import MASS, MUON, charged, log_uniform, unit
from gnnpipe.simulation.settings import TelescopeSettings, random_stream
from gnnpipe.truth import NOISE, Particles, Truth

# For each beam axis, the coordinates along the Lorentz force, the field and the beam.
AXES = {"x": (2, 1, 0), "y": (0, 2, 1), "z": (0, 1, 2)}
MOMENTUM_RANGE = (2.0, 20.0)
# The Gaussian widths of the starting point (mm) and of the slope: of a test beam, and of particles from a target.
TEST_BEAM, TARGET = (10.0, 0.002), (0.5, 0.05)
# In mm.
PLANE_HALF_WIDTH, SILICON_RADIATION_LENGTH, NOISE_SPREAD = 300.0, 93.7, 3.0


def simulate_telescope(settings: TelescopeSettings, number: int) -> tuple[Event, Truth]:
    random = random_stream(settings.seed, number, "particles")
    particles = _muons(random, settings)
    plane, particle, position = _transport(random, particles, settings)

    random = random_stream(settings.seed, number, "readout")
    seen = np.flatnonzero(random.random(len(plane)) >= settings.inefficiency)
    # Noise lies where the real hits do, so that no cut on position can remove it.
    noise = random.choice(seen, round(len(seen) * settings.noise / (1 - settings.noise)))
    rows, counts = np.concatenate([seen, noise]), [len(seen), len(noise)]
    error = np.repeat([settings.resolution, NOISE_SPREAD], counts)[:, None] * random.normal(size=(len(rows), 2))
    plane, position = plane[rows], position[rows] + error
    particle_id = np.concatenate([particles.particle_id[particle[seen]], np.full(len(noise), NOISE)])

    order = np.lexsort((*position.T, plane))  # Neither the ids nor the order of the rows may reveal the truth.
    points = _to_global(np.column_stack([position, settings.spacing * (plane + 1)])[order], settings.axis)
    hit_id = np.arange(len(order))
    hits = {"hit_id": hit_id, **dict(zip("xyz", points.T.astype(np.float32), strict=True))}
    hits["layer_id"] = plane[order].astype(np.int32)
    return Event(number, hits), Truth(hit_id, particle_id[order], particles)


def _muons(random: np.random.Generator, settings: TelescopeSettings) -> Particles:
    count, (width, divergence) = settings.particles, TARGET if settings.dipole else TEST_BEAM
    vertex = np.column_stack([random.normal(0, width, (count, 2)), np.zeros(count)])
    direction = unit(np.column_stack([random.normal(0, divergence, (count, 2)), np.ones(count)]))
    momentum = direction * log_uniform(random, *MOMENTUM_RANGE, count)[:, None]
    vertex, momentum = _to_global(vertex, settings.axis), _to_global(momentum, settings.axis)
    return charged(np.full(count, MUON), random.choice([-1, 1], count), vertex, momentum)


def _transport(
    random: np.random.Generator, particles: Particles, settings: TelescopeSettings
) -> tuple[Array, Array, Array]:
    """Follow exact helices from plane to plane. Returns each crossing's plane, particle and position [N,2] in it."""
    axes = list(AXES[settings.axis])
    force, field, beam = np.eye(3)[axes]
    p = np.linalg.norm(particles.momentum, axis=1)
    curvature = particles.charge * GEV_PER_TESLA_MM * settings.dipole * (np.cross(beam, field) @ force) / p
    # `angle` is measured from the beam in the bending plane, and `dip` out of that plane.
    direction, position = unit(particles.momentum)[:, axes], particles.vertex[:, axes[:2]]
    angle, dip = np.arctan2(direction[:, 0], direction[:, 2]), np.arcsin(direction[:, 1])

    crossings, flying = [], np.ones(len(p), bool)
    for plane in range(settings.planes):
        sine = np.sin(angle) + settings.spacing * curvature / np.cos(dip)
        flying &= (np.abs(sine) < 1) & (np.cos(angle) > 0) & (np.cos(dip) > 0)  # The others have turned back.
        before, angle, dip = angle * flying, np.arcsin(sine * flying), dip * flying
        chord_angle = (before + angle) / 2
        arc = settings.spacing / np.cos(chord_angle) / np.sinc((angle - before) / (2 * np.pi))
        position = position + np.column_stack([settings.spacing * np.tan(chord_angle), arc * np.tan(dip)])

        inside = flying & (np.abs(position) < PLANE_HALF_WIDTH).all(axis=1)
        crossings.append((np.full(inside.sum(), plane), np.flatnonzero(inside), position[inside]))
        path = settings.thickness / (np.cos(angle) * np.cos(dip))
        kink = random.normal(size=(2, len(p))) * scattering_angle(p, path / SILICON_RADIATION_LENGTH) * inside
        angle, dip = angle + kink[0] / np.cos(dip), dip + kink[1]
    planes, rows, positions = map(np.concatenate, zip(*crossings, strict=True))
    return planes, rows, positions


def scattering_angle(p: Array, radiation_lengths: Array) -> Array:
    """Highland's formula for the width of a muon's projected scattering angle, in rad."""
    beta = p / np.hypot(p, MASS[MUON])
    logarithm = np.log(np.maximum(radiation_lengths, 1e-10) / beta**2)
    return np.asarray(13.6e-3 / (beta * p) * np.sqrt(radiation_lengths) * (1 + 0.038 * logarithm))


def _to_global(vectors: Array, axis: str) -> Array:
    return np.asarray(vectors[:, np.argsort(AXES[axis])])
