"""Multiple scattering as TrackML has it: one Gaussian kink a layer, whatever the angle of incidence.

Fatras's own kinks grow with the path in each module and have long tails. So Fatras transports the particles without
scattering, and this module bends their paths afterwards: a kink turns all the later steps, as in a uniform field.
"""

import numpy as np

from gnnpipe.detector import Geometry
from gnnpipe.event import Array
from gnnpipe.simulation.detector import CENTRAL_FIELD_TESLA, GEV_PER_TESLA_MM, Crossings, solenoid_field
from gnnpipe.simulation.nuclear import in_beam_pipe, in_support_tube
from gnnpipe.simulation.particles import deflected, mass_of, unit
from gnnpipe.simulation.sensors import sensor_values
from gnnpipe.truth import Particles

# The width of a kink times beta p, in rad GeV, like `Sensor.kink`.
BEAM_PIPE_KINK = 0.3e-3
SUPPORT_TUBE_KINK = 1.1e-3
# The kink is this much wider in the first disc that a particle meets in each volume.
FIRST_DISC_FACTOR = 1.3
# In mm. All the modules that a particle crosses on one passage of a layer are within this path of the first.
LAYER_DEPTH = 60.0


def scatter(random: np.random.Generator, particles: Particles, unscattered: Crossings, geometry: Geometry) -> Crossings:
    """The crossings of the bent paths, which may be on other modules of the same layers."""
    layer = _layers(geometry)[unscattered.module]
    gap = np.linalg.norm(np.diff(unscattered.position, axis=0), axis=1)
    first = np.ones(len(layer), bool)
    first[1:] = (np.diff(unscattered.particle) != 0) | (np.diff(layer) != 0) | (gap > LAYER_DEPTH)
    bent = _bent(random, particles, unscattered.select(first), geometry)

    # Over the short path through a layer, the field on the axis is a good approximation.
    z = np.linspace(0, np.abs(geometry.centre[:, 2]).max())
    field = CENTRAL_FIELD_TESLA * np.interp(np.abs(bent.position[:, 2]), z, solenoid_field(0 * z, z)[1])
    turning = (particles.charge / np.linalg.norm(particles.momentum, axis=1))[bent.particle] * field * GEV_PER_TESLA_MM
    flown = np.linalg.norm(bent.position - particles.vertex[bent.particle], axis=1)
    return _on_modules(bent, turning[:, None] * np.cross(bent.direction, [0, 0, 1]), flown, geometry)


def _bent(random: np.random.Generator, particles: Particles, visits: Crossings, geometry: Geometry) -> Crossings:
    """Apply the kinks to `visits`, which has one row for each passage of a layer."""
    pipe, tube = in_beam_pipe(particles), in_support_tube(visits)
    particle = np.concatenate([visits.particle, pipe.particle, tube.particle])
    order = np.lexsort((np.concatenate([np.arange(len(visits.particle)), pipe.step, tube.step]), particle))
    particle, point = particle[order], np.concatenate([visits.position, pipe.position, tube.position])[order]
    in_tubes = np.repeat([BEAM_PIPE_KINK, SUPPORT_TUBE_KINK], [len(pipe.particle), len(tube.particle)])
    width = np.concatenate([_layer_kinks(visits, geometry), in_tubes])[order]

    momentum = np.linalg.norm(particles.momentum, axis=1)
    inverse = np.hypot(momentum, mass_of(particles)) / momentum**2
    per_width = np.column_stack([inverse, inverse * momentum / particles.pt])
    turn = _sum_of_earlier(random.normal(size=(len(width), 2)) * width[:, None] * per_width[particle], particle)

    step = np.diff(point, axis=0, prepend=point[:1]) * (np.diff(particle, prepend=-1) == 0)[:, None]
    shift = deflected(step, turn) * np.linalg.norm(step, axis=1, keepdims=True) - step
    rows = order < len(visits.particle)
    position = point + shift + _sum_of_earlier(shift, particle)
    return Crossings(visits.particle, visits.module, position[rows], deflected(visits.direction, turn[rows]))


def _layer_kinks(visits: Crossings, geometry: Geometry) -> Array:
    in_disc = np.abs(geometry.axes[visits.module, 2, 2]) > 0.5
    enters = (np.diff(visits.particle, prepend=-1) != 0) | (np.diff(geometry.volume_id[visits.module], prepend=-1) != 0)
    kink = sensor_values(geometry.volume_id[visits.module], "kink")
    return np.where(in_disc & enters, kink * FIRST_DISC_FACTOR, kink)


def _sum_of_earlier(values: Array, particle: Array) -> Array:
    total = np.cumsum(values, axis=0) - values
    return np.asarray(total - total[np.searchsorted(particle, particle)])


def _on_modules(visits: Crossings, bending: Array, flown: Array, geometry: Geometry) -> Crossings:
    """Intersect the modules with the parabolas position + s direction + s^2 bending / 2, which begin at s = -flown."""
    visit, module = _nearby_modules(visits, geometry)
    start, direction, bending = visits.position[visit], visits.direction[visit], bending[visit]
    normal = geometry.axes[module, 2]
    height, rise, bend = ((normal * each).sum(axis=1) for each in (start - geometry.centre[module], direction, bending))
    with np.errstate(invalid="ignore", divide="ignore"):  # A path that never meets the plane gets NaN.
        path = -2 * height / (rise + np.copysign(np.sqrt(rise**2 - 2 * bend * height), rise))
        direction = direction + path[:, None] * bending
        position = start + path[:, None] * (direction - path[:, None] * bending / 2)
        u, v, _ = geometry.to_local(module, position).T
    inside = (np.abs(v) <= geometry.half_v[module]) & (np.abs(u) <= geometry.half_width(module, v))
    rows = np.flatnonzero(inside & (path < LAYER_DEPTH) & (-path < np.minimum(flown[visit], LAYER_DEPTH)))
    rows = rows[np.lexsort((path[rows], visit[rows]))]
    return Crossings(visits.particle[visit[rows]], module[rows], position[rows], unit(direction[rows]))


def _nearby_modules(visits: Crossings, geometry: Geometry) -> tuple[Array, Array]:
    """Pairs of a visit and a module of its layer."""
    layers = _layers(geometry)
    reach = np.hypot(geometry.half_u.max(axis=1), geometry.half_v) + LAYER_DEPTH / 3
    pairs = [np.zeros((2, 0), np.int64)]
    for layer in np.unique(layers[visits.module]):
        visit, module = np.flatnonzero(layers[visits.module] == layer), np.flatnonzero(layers == layer)
        position, centre = visits.position[visit], geometry.centre[module]
        room = 2 * position @ centre.T + (reach[module] ** 2 - (centre**2).sum(axis=1))
        row, column = np.nonzero(room > (position**2).sum(axis=1, keepdims=True))
        pairs.append(np.stack([visit[row], module[column]]))
    visit, module = np.concatenate(pairs, axis=1)
    return visit, module


def _layers(geometry: Geometry) -> Array:
    return (geometry.volume_id.astype(np.int64) << 32) + geometry.layer_id
