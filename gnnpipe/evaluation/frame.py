"""Measuring a detector's frame from events with truth: the particles' own hits show the axis, beam and field."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from gnnpipe.detector import GEV_PER_TESLA_MM
from gnnpipe.event import Array, Event
from gnnpipe.frame import Frame, count_planes, positions, vector
from gnnpipe.io.checks import rows_of
from gnnpipe.truth import NOISE, Truth

_ENOUGH_HITS = 100_000
FEWEST_PARTICLES = 20
SHORTEST_STEP = 10.0  # mm. Closer hits in a barrel are on overlapping modules, and measure no curvature.
FIELD_PT = (0.3, 5.0)  # GeV. Softer particles scatter too much in a barrel, and harder ones bend too little.
_BEAM_ON_AXIS = 0.2  # mm. A beam that is closer to the axis than this counts as on it.
_SIGNIFICANT = 5.0  # Standard errors.
_WEAKEST_FIELD = 0.03  # T. A weaker field, such as the fringe of a magnet, measures no momentum.
_POINTING = 0.1  # Tracks come from the beam line if they typically miss it by less than this share of their radius.
_NARROWING = 0.5
_ROBUST_ROUNDS = 8


@dataclass(frozen=True)
class _Paths:
    """The hits of particles with three or more, by particle. The other arrays have a row for each particle."""

    points: Array
    time: Array
    particle: Array
    momentum: Array
    charge: Array

    @classmethod
    def of(cls, labelled: Iterable[tuple[Event, Truth]]) -> Self:
        parts = [(np.empty((0, 3)), np.empty(0), np.empty(0, np.int64), np.empty((0, 3)), np.empty(0))]
        hits = particles = 0
        for event, truth in labelled:
            ids, counts = np.unique(truth.particle_id, return_counts=True)
            ids = ids[(ids > NOISE) & (counts >= 3)]
            particle, listed = rows_of(truth.particle_id, ids), rows_of(ids, truth.particles.particle_id)
            rows = np.flatnonzero(particle >= 0)
            momentum = np.vstack([truth.particles.momentum, np.full(3, np.nan)])[listed]
            charge = np.append(truth.particles.charge_for_field, np.nan)[listed]
            time = event.hits["t"][rows] if "t" in event.hits else np.zeros(len(rows))
            parts.append((positions(event.hits)[rows], time, particle[rows] + particles, momentum, charge))
            hits, particles = hits + len(rows), particles + len(ids)
            if hits >= _ENOUGH_HITS:
                break
        return cls(*(np.concatenate(part) for part in zip(*parts, strict=True)))

    def along(self, coordinate: Array) -> tuple[Array, Array, Array]:
        """The rows in order of particle and coordinate, and the places of each particle's first and last among them."""
        order = np.lexsort((coordinate, self.particle))
        sizes = np.bincount(self.particle)
        return order, np.cumsum(sizes) - sizes, np.cumsum(sizes) - 1


def measure_frame(labelled: Iterable[tuple[Event, Truth]]) -> Frame:
    """The frame of one or more events. Only as many are read as are needed."""
    paths = _Paths.of(labelled)
    if len(paths.charge) == 0:
        return Frame()
    for axis in _candidate_axes(paths):
        if count_planes(paths.points @ axis):
            frame = _planar_frame(paths, Frame("planes", vector(axis)))
            return replace(frame, field=_planar_field(paths, frame))
    return _barrel_frame(paths)


def _candidate_axes(paths: _Paths) -> list[Array]:
    """The coordinate axis along which particles travel furthest, then the normal of planes that are turned from it."""
    centres = np.column_stack([np.bincount(paths.particle, column) for column in paths.points.T])
    offsets = paths.points - (centres / np.bincount(paths.particle)[:, None])[paths.particle]
    main = np.linalg.eigh(offsets.T @ offsets)[1][:, -1]
    main *= np.sign(main[np.argmax(abs(main))])
    order, first, _ = paths.along(paths.points @ main)
    axes = Frame(axis=vector(main)).axes
    u, v, w = axes @ paths.points[order[first]].T
    (_, *slopes), _ = _robust_fit(np.column_stack([np.ones_like(u), u, v]), w)  # The plane that most cross first.
    normal = main - slopes @ axes[:2]
    return [np.eye(3)[np.argmax(main)], normal / np.linalg.norm(normal)]


def _planar_frame(paths: _Paths, frame: Frame) -> Frame:
    local = paths.points @ frame.axes.T
    order, first, last = paths.along(local[:, 2])
    start, step = local[order[first]], local[order[last]] - local[order[first]]
    sideways = np.hypot(step[:, 0], step[:, 1]).clip(min=1e-9)
    normal = np.column_stack([-step[:, 1], step[:, 0]]) / sideways[:, None]
    distance = (normal * start[:, :2]).sum(axis=1)
    beam, error = _robust_fit(normal, distance)

    radial = start[:, :2] - beam
    origin = start[:, 2] - step[:, 2] * (radial * step[:, :2]).sum(axis=1) / sideways**2
    points_to_beam = np.median(abs(distance - normal @ beam)) < _POINTING * np.median(np.hypot(*radial.T))
    if points_to_beam and local[:, 2].min() < np.median(origin) < local[:, 2].max():
        return replace(frame, beam=_beam(beam, error))

    # The best evidence decides which way the beam goes: momenta, else times, else the side where it is wider.
    widening = np.var((start + step)[:, :2], axis=0).sum() / (np.var(start[:, :2], axis=0).sum() + 1e-9)
    evidence = (
        np.nansum(np.sign(paths.momentum @ frame.axis)),
        np.sign(paths.time[order[last]] - paths.time[order[first]]).sum(),
        -1 if widening < _NARROWING else 1,
    )
    sign = np.sign(next(each for each in evidence if each))
    frame = replace(frame, axis=vector(sign * np.array(frame.axis)), flight="forward")
    entries = paths.points[order[first if sign > 0 else last]] @ frame.axes[:2].T
    return replace(frame, beam=_beam(np.median(entries, axis=0), entries.std(axis=0) / np.sqrt(len(entries))))


def _planar_field(paths: _Paths, frame: Frame) -> tuple[float, float, float] | None:
    """The uniform field that best explains how the particles turn between the two halves of their paths."""
    along_axis = paths.momentum @ frame.axis
    order, first, last = paths.along((paths.points @ frame.axis) * np.where(along_axis < 0, -1, 1)[paths.particle])
    a, b, c = (paths.points[order[place]] for place in (first, (first + last) // 2, last))
    before, after = np.linalg.norm(b - a, axis=1), np.linalg.norm(c - b, axis=1)
    with np.errstate(divide="ignore", invalid="ignore"):
        # Scaled by momentum over charge, every particle turns, and scatters, by about the same amount.
        rigidity = np.linalg.norm(paths.momentum, axis=1) / (paths.charge * GEV_PER_TESLA_MM)
        turn = (c - b) / after[:, None] - (b - a) / before[:, None]
        force = turn * (2 * rigidity / (before + after))[:, None]
    usable = np.isfinite(force).all(axis=1) & (rigidity != 0)
    if usable.sum() < FEWEST_PARTICLES:
        return None
    heading = (c - a)[usable] / np.linalg.norm((c - a)[usable], axis=1, keepdims=True)
    field, error = _robust_fit(np.cross(np.eye(3), heading[:, None]).reshape(-1, 3), force[usable].ravel())
    field[abs(field) < np.maximum(_SIGNIFICANT * error, _WEAKEST_FIELD)] = 0
    return vector(field.round(3))


def _barrel_frame(paths: _Paths) -> Frame:
    """From the circle through each particle's three innermost hits that are well apart."""
    place = paths.points[:, 0] + 1j * paths.points[:, 1]
    order, first, last = paths.along(abs(place))
    is_new = np.ones(len(order), bool)
    is_new[1:] = abs(np.diff(place[order])) >= SHORTEST_STEP
    is_new[first] = True
    spaced = np.append(np.flatnonzero(is_new), [len(order)] * 2)
    trios = spaced[np.searchsorted(spaced, first)[:, None] + np.arange(3)]
    whole = trios[:, 2] <= last
    if whole.sum() < FEWEST_PARTICLES:
        return Frame()
    curvature, d0, heading = circles_through(*place[order[trios[whole].T]])
    beam, error = _robust_fit(np.column_stack([-heading.imag, heading.real]), d0)

    signed_pt = (paths.charge * np.hypot(*paths.momentum.T[:2]))[whole]
    shows_field = (abs(signed_pt) > FIELD_PT[0]) & (abs(signed_pt) < FIELD_PT[1])
    fields = (-curvature * signed_pt)[shows_field] / GEV_PER_TESLA_MM
    if len(fields) < FEWEST_PARTICLES:
        return Frame(beam=_beam(beam, error))
    field = float(np.nanmedian(fields))
    is_seen = abs(field) > max(_SIGNIFICANT * np.nanmedian(abs(fields - field)) / len(fields) ** 0.5, _WEAKEST_FIELD)
    return Frame(beam=_beam(beam, error), field=(0.0, 0.0, round(field, 2) if is_seen else 0.0))


def circles_through(a: Array, b: Array, c: Array) -> tuple[Array, Array, Array]:
    """The circles through three points each, which are given as complex numbers.

    Returns the curvature, which is positive for a left turn; the signed distance d0 by which the circle passes to the
    left of the origin; and the direction there, as a complex number of length 1.
    """
    with np.errstate(divide="ignore", invalid="ignore"):
        curvature = 2 * np.sin(np.angle((c - b) / (b - a))) / abs(c - a)
        heading = (b - a) / abs(b - a) * np.exp(-1j * np.arcsin((curvature * abs(b - a) / 2).clip(-1, 1)))
        # These forms stay exact for a straight line.
        power = curvature * abs(a) ** 2 + 2 * (a / heading).imag
        at_perigee = heading - 1j * curvature * a
        return curvature, power / (1 + np.sqrt(abs(1 + curvature * power))), at_perigee / abs(at_perigee)


def _beam(position: Array, error: Array) -> tuple[float, float]:
    if np.hypot(*position) < max(_BEAM_ON_AXIS, _SIGNIFICANT * np.hypot(*error)):
        return 0.0, 0.0
    return round(float(position[0]), 2) + 0.0, round(float(position[1]), 2) + 0.0


def _robust_fit(design: Array, values: Array) -> tuple[Array, Array]:
    """Linear least squares with Cauchy's weights, so that outliers count little: the coefficients and their errors."""
    usable = np.isfinite(design).all(axis=1) & np.isfinite(values)
    design, values = design[usable], values[usable]
    weights = np.ones(len(values))
    for _ in range(_ROBUST_ROUNDS):
        inverse = np.linalg.pinv(design.T @ (design * weights[:, None]))
        coefficients = inverse @ (design.T @ (weights * values))
        residuals = values - design @ coefficients
        scale = 2 * np.median(abs(residuals)) + 1e-9
        weights = 1 / (1 + (residuals / scale) ** 2)
    return coefficients, scale * np.sqrt(abs(inverse.diagonal()))
