"""The charged particles of one bunch crossing: pile-up, the jets of one hard collision, and decays in flight.

The numbers are tuned to TrackML (top-quark pairs under about 200 soft collisions). Units are mm and GeV.
"""

from dataclasses import dataclass, replace

import numpy as np

from gnnpipe.event import Array
from gnnpipe.simulation.particles import (
    ELECTRON,
    KAON,
    MASS,
    MIN_PT,
    MUON,
    PION,
    PROTON,
    charged,
    isotropic,
    joined,
    log_uniform,
    momentum_from,
    select,
)
from gnnpipe.truth import Particles

MAX_ETA = 4.0
BEAM_SIGMA_XY = 0.015
PARTICLES_PER_COLLISION = 50
SPECIES_SHARE = {PION: 0.835, KAON: 0.095, PROTON: 0.062, ELECTRON: 0.006, MUON: 0.002}

# dN/dpT ~ pT (1 + pT / scale)^-power, with the scale falling from the centre to |eta| = 4.
SPECTRUM_POWER = 7.5
SPECTRUM_SCALE = (1.27, 1.04)

JET_SHARE = 0.007
PARTICLES_PER_JET = 10
JET_MEDIAN_PT = 3.0
# The width of a particle's momentum transverse to its jet's axis, in each of the two directions.
JET_SPREAD = 0.3
# The share of soft particles that fly close to another particle from the same collision.
COMPANION_SHARE = 0.12

# Added displaced particles: the ranges of their vertices' radius and eta, and of their pT, which is log-uniform.
DISPLACED_RADIUS, DISPLACED_ETA, DISPLACED_PT = (10.0, 400.0), (-1.5, 1.5), (1.0, 20.0)
# The width of their direction about the line from the collision to their vertex, in eta and in phi.
DISPLACED_SPREAD = 0.3

# Added boosted jets: the ranges of their eta and of their numbers of pions, and those of their width in eta and phi
# and of the pions' pT, which are log-uniform.
BOOSTED_ETA, BOOSTED_PIONS, BOOSTED_WIDTH, BOOSTED_PT = (-2.5, 2.5), (40, 140), (0.012, 0.04), (1.5, 100.0)


@dataclass(frozen=True)
class Decay:
    """A neutral particle that decays to two charged ones."""

    per_primary: float
    mass: float
    decay_length: float
    daughters: tuple[int, int]
    pt_scale: float


DECAYS = (
    Decay(per_primary=0.050, mass=0.4976, decay_length=26.8, daughters=(PION, PION), pt_scale=1.25),  # K-short
    Decay(per_primary=0.016, mass=1.1157, decay_length=78.9, daughters=(PROTON, PION), pt_scale=1.85),  # Lambda
    Decay(per_primary=0.006, mass=1.8648, decay_length=0.45, daughters=(KAON, PION), pt_scale=4.0),  # charm, beauty
)


def collide(random: np.random.Generator, count: int, sigma_z: float, *, decays: bool) -> Particles:
    """Generate `count` charged particles on the beam line and, with `decays`, the daughters of neutral ones."""
    collisions = max(1, count // PARTICLES_PER_COLLISION)
    vertices = random.normal(size=(collisions, 3)) * [BEAM_SIGMA_XY, BEAM_SIGMA_XY, sigma_z]
    activity = random.dirichlet(np.full(collisions, 1.3))

    in_jets = round(JET_SHARE * count)
    soft_vertex, soft_momentum = _pile_up(random, random.choice(vertices, count - in_jets, p=activity))
    vertex = np.concatenate([np.tile(vertices[0], (in_jets, 1)), soft_vertex])
    momentum = np.concatenate([_jets(random, in_jets), soft_momentum])
    species = random.choice(list(SPECIES_SHARE), count, p=list(SPECIES_SHARE.values()))
    parts = [charged(species, random.choice([-1, 1], count), vertex, momentum)]
    for decay in DECAYS if decays else ():
        origins = random.choice(vertices, random.poisson(decay.per_primary * count), p=activity)
        parts.append(_daughters(random, decay, origins))
    return joined(parts)


def displaced_pions(random: np.random.Generator, count: int, sigma_z: float) -> Particles:
    """Generate pions that start far from the beam line, like the daughters of heavy, long-lived particles."""
    eta, phi = random.uniform(*DISPLACED_ETA, count), random.uniform(-np.pi, np.pi, count)
    vertex = momentum_from(random.uniform(*DISPLACED_RADIUS, count), eta, phi)
    vertex[:, 2] += random.normal(0, sigma_z, count)
    pt = log_uniform(random, *DISPLACED_PT, count)
    momentum = momentum_from(pt, *random.normal([eta, phi], DISPLACED_SPREAD))
    return charged(np.full(count, PION), random.choice([-1, 1], count), vertex, momentum)


def boosted_jets(random: np.random.Generator, count: int, sigma_z: float) -> Particles:
    """Generate narrow jets of hard pions, each from a vertex of its own."""
    jet = np.repeat(np.arange(count), random.integers(*BOOSTED_PIONS, count))
    axis = np.array([random.uniform(*BOOSTED_ETA, count), random.uniform(-np.pi, np.pi, count)])
    eta, phi = random.normal(axis[:, jet], log_uniform(random, *BOOSTED_WIDTH, count)[jet])
    vertex = random.normal(size=(count, 3)) * [BEAM_SIGMA_XY, BEAM_SIGMA_XY, sigma_z]
    momentum = momentum_from(log_uniform(random, *BOOSTED_PT, len(jet)), eta, phi)
    return charged(np.full(len(jet), PION), random.choice([-1, 1], len(jet)), vertex[jet], momentum)


def squeezed(particles: Particles, share: float) -> Particles:
    """Turn each particle about the beam, so that together they fly into this share of the azimuth."""
    px, py, _ = particles.momentum.T
    turn = np.exp(1j * (share - 1) * np.arctan2(py, px))

    def turned(vectors: Array) -> Array:
        across = (vectors[:, 0] + 1j * vectors[:, 1]) * turn
        return np.column_stack([across.real, across.imag, vectors[:, 2]])

    return replace(particles, vertex=turned(particles.vertex), momentum=turned(particles.momentum))


def _soft_pt(random: np.random.Generator, eta: Array) -> Array:
    scale = np.interp(np.abs(eta), [1, MAX_ETA], SPECTRUM_SCALE)
    pt = np.zeros(len(eta))
    while (low := np.flatnonzero(pt < MIN_PT)).size:
        pt[low] = scale[low] * random.gamma(2, size=low.size) / random.gamma(SPECTRUM_POWER - 2, size=low.size)
    return pt


def _pile_up(random: np.random.Generator, vertex: Array) -> tuple[Array, Array]:
    count = len(vertex)
    eta, phi = random.uniform(-MAX_ETA, MAX_ETA, count), random.uniform(-np.pi, np.pi, count)
    pt = _soft_pt(random, eta)

    # Neighbours in pT are paired, so that hard particles have hard companions, as in small jets.
    by_pt = np.argsort(pt * random.lognormal(0, 0.3, count))
    pairs = by_pt[: count // 2 * 2].reshape(-1, 2)
    companion, leader = pairs[random.random(len(pairs)) < 2 * COMPANION_SHARE].T
    offset = random.normal(size=(2, len(leader))) * JET_SPREAD / pt[companion]
    near = eta[leader] + offset[0]
    eta[companion] = np.where(np.abs(near) < MAX_ETA, near, eta[companion])
    phi[companion] = phi[leader] + offset[1]
    vertex[companion] = vertex[leader]
    return vertex, momentum_from(pt, eta, phi)


def _jets(random: np.random.Generator, count: int) -> Array:
    jets = max(1, count // PARTICLES_PER_JET)
    jet = random.integers(jets, size=count)
    pt = MIN_PT + JET_MEDIAN_PT * random.lognormal(0, 0.5, jets)[jet] * random.lognormal(0, 1.1, count)
    offset = random.normal(size=(2, count)) * np.minimum(JET_SPREAD / pt, 0.3)
    eta = np.clip(random.normal(0, 1.4, jets)[jet] + offset[0], -MAX_ETA, MAX_ETA)
    return momentum_from(pt, eta, random.uniform(-np.pi, np.pi, jets)[jet] + offset[1])


def _daughters(random: np.random.Generator, decay: Decay, origins: Array) -> Particles:
    count = len(origins)
    eta = random.uniform(-MAX_ETA, MAX_ETA, count)
    pt = decay.pt_scale * _soft_pt(random, eta)
    boost = momentum_from(pt, eta, random.uniform(-np.pi, np.pi, count)) / decay.mass
    gamma = np.sqrt(1 + (boost**2).sum(axis=1, keepdims=True))
    vertex = origins + boost * random.exponential(decay.decay_length, (count, 1))

    first, second = (MASS[species] for species in decay.daughters)
    energy = (decay.mass**2 + first**2 - second**2) / (2 * decay.mass)
    at_rest = np.sqrt(energy**2 - first**2) * isotropic(random, count)
    momentum = at_rest + boost * (energy + (boost * at_rest).sum(axis=1, keepdims=True) / (gamma + 1))
    charge = random.choice([-1, 1], count)
    daughters = charged(
        np.repeat(decay.daughters, count),
        np.concatenate([charge, -charge]),
        np.concatenate([vertex, vertex]),
        np.concatenate([momentum, boost * decay.mass - momentum]),
    )
    return select(daughters, (daughters.pt >= MIN_PT) & (np.abs(daughters.eta) < MAX_ETA))
