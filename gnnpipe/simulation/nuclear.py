"""Nuclear interactions, which Fatras lacks: they end a hadron's track and send out soft secondaries."""

from typing import NamedTuple

import numpy as np

from gnnpipe.detector import Geometry
from gnnpipe.event import Array
from gnnpipe.simulation.detector import Crossings
from gnnpipe.simulation.particles import MIN_PT, MUON, PION, PROTON, charged, isotropic, select
from gnnpipe.truth import Particles

# The two tubes that hold no sensor, in mm.
BEAM_PIPE_RADIUS, SUPPORT_TUBE_RADIUS = 19.0, 200.0
# Thicknesses, in interaction lengths at normal incidence.
MODULE_THICKNESS, BEAM_PIPE_THICKNESS, SUPPORT_TUBE_THICKNESS = 0.0098, 0.004, 0.008
# In TrackML the products of an interaction interact again far more readily than other hadrons.
CASCADE_FACTOR = 4.0
MEAN_PRODUCTS = 1.15
PRODUCT_MOMENTUM = (0.1, 0.47)
# Products start this far from the material, in mm, so that they leave no hit in it.
CLEARANCE = 0.5


class Passages(NamedTuple):
    """Where particles pass through material.

    `step` places a passage among the rows of the crossings, and `slant` is its path length over the thickness.
    """

    particle: Array
    step: Array
    position: Array
    slant: Array


def in_beam_pipe(particles: Particles) -> Passages:
    inside = np.flatnonzero(particles.production_radius < BEAM_PIPE_RADIUS)
    slope = particles.momentum[inside] / particles.pt[inside, None]
    vertex = particles.vertex[inside]
    along = (vertex[:, :2] * slope[:, :2]).sum(axis=1)
    flight = np.sqrt(along**2 + BEAM_PIPE_RADIUS**2 - particles.production_radius[inside] ** 2) - along
    return Passages(inside, np.full(len(inside), -1), vertex + slope * flight[:, None], np.linalg.norm(slope, axis=1))


def in_support_tube(crossings: Crossings) -> Passages:
    beyond = np.hypot(*crossings.position[:, :2].T) - SUPPORT_TUBE_RADIUS
    before = np.flatnonzero((np.diff(crossings.particle) == 0) & (beyond[:-1] * beyond[1:] < 0))
    chord = crossings.position[before + 1] - crossings.position[before]
    rise = beyond[before + 1] - beyond[before]
    position = crossings.position[before] - chord * (beyond[before] / rise)[:, None]
    return Passages(crossings.particle[before], before + 0.5, position, np.linalg.norm(chord, axis=1) / np.abs(rise))


def interact(
    random: np.random.Generator, particles: Particles, crossings: Crossings, geometry: Geometry, *, cascade: bool
) -> tuple[Crossings, Particles]:
    """The crossings that come before each particle's first interaction, and the products of those interactions."""
    incidence = np.abs(geometry.local_direction(crossings.module, crossings.direction)[:, 2])
    slant = 1 / np.maximum(incidence, 0.25)
    modules = Passages(crossings.particle, np.arange(len(slant)), crossings.position, slant)
    material = modules, in_beam_pipe(particles), in_support_tube(crossings)
    particle, step, position, slant = map(np.concatenate, zip(*material, strict=True))
    depths = MODULE_THICKNESS, BEAM_PIPE_THICKNESS, SUPPORT_TUBE_THICKNESS
    thickness = slant * np.repeat(depths, [len(each.step) for each in material])
    thickness = thickness * (np.abs(particles.pdg_id[particle]) > MUON) * (CASCADE_FACTOR if cascade else 1)
    struck = np.flatnonzero(random.exponential(size=len(step)) < thickness)
    struck = struck[np.argsort(step[struck], kind="stable")]
    struck = struck[np.unique(particle[struck], return_index=True)[1]]

    last_step = np.full(len(particles.charge), np.inf)
    last_step[particle[struck]] = step[struck]
    survives = np.arange(len(crossings.particle)) <= last_step[crossings.particle]
    return crossings.select(survives), _products(random, position[struck])


def _products(random: np.random.Generator, origins: Array) -> Particles:
    vertex = np.repeat(origins, random.poisson(MEAN_PRODUCTS, len(origins)), axis=0)
    count = len(vertex)
    direction = isotropic(random, count)
    momentum = direction * random.uniform(*PRODUCT_MOMENTUM, (count, 1)) * random.lognormal(0, 0.15, (count, 1))
    species = random.choice([PION, PROTON], count)
    charge = np.where(species == PROTON, 1, random.choice([-1, 1], count))
    products = charged(species, charge, vertex + CLEARANCE * direction, momentum)
    return select(products, products.pt >= MIN_PT)
