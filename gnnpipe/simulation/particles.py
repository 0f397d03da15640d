"""Making, selecting and joining tables of particles, and the vector algebra that the simulation shares."""

from collections.abc import Sequence

import numpy as np

from gnnpipe.event import Array
from gnnpipe.truth import Particles

ELECTRON, MUON, PION, KAON, PROTON = 11, 13, 211, 321, 2212
MASS = {ELECTRON: 0.000511, MUON: 0.105658, PION: 0.139570, KAON: 0.493677, PROTON: 0.938272}

# TrackML follows no particle below this transverse momentum, in GeV.
MIN_PT = 0.15
_COLUMNS = ("vertex", "momentum", "charge", "pdg_id")


def charged(species: Array, charge: Array, vertex: Array, momentum: Array) -> Particles:
    """A table of particles, numbered from 1. `species` holds PDG codes without their signs."""
    sign = np.where(species <= MUON, -charge, charge)  # Leptons with a positive code are negative.
    ids = np.arange(1, len(species) + 1, dtype=np.int64)
    return Particles(ids, vertex, momentum, charge.astype(np.float64), (species * sign).astype(np.int64))


def select(particles: Particles, rows: Array) -> Particles:
    return Particles(particles.particle_id[rows], *(getattr(particles, name)[rows] for name in _COLUMNS))


def joined(parts: Sequence[Particles]) -> Particles:
    """Concatenate the tables, and number the particles again from 1."""
    vertex, momentum, charge, pdg_id = (np.concatenate([getattr(part, name) for part in parts]) for name in _COLUMNS)
    return Particles(np.arange(1, len(charge) + 1, dtype=np.int64), vertex, momentum, charge, pdg_id)


def mass_of(particles: Particles) -> Array:
    return np.array([MASS[abs(code)] for code in particles.pdg_id.tolist()], dtype=np.float64)


def momentum_from(pt: Array, eta: Array, phi: Array) -> Array:
    return np.column_stack([pt * np.cos(phi), pt * np.sin(phi), pt * np.sinh(eta)])


def log_uniform(random: np.random.Generator, low: float, high: float, count: int) -> Array:
    return np.exp(random.uniform(np.log(low), np.log(high), count))


def isotropic(random: np.random.Generator, count: int) -> Array:
    return unit(random.normal(size=(count, 3)))


def unit(vectors: Array) -> Array:
    return np.asarray(vectors / np.linalg.norm(vectors, axis=1, keepdims=True))


def deflected(vectors: Array, angles: Array) -> Array:
    """The directions of vectors [N,3] after `angles` [N,2] are added to their polar and azimuthal angles."""
    x, y, z = vectors.T
    theta, phi = np.arctan2([np.hypot(x, y), y], [z, x]) + angles.T
    return np.column_stack([np.sin(theta) * np.cos(phi), np.sin(theta) * np.sin(phi), np.cos(theta)])
