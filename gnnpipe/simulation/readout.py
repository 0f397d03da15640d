"""Digitisation: turns the true crossings of modules into clusters of cells, and adds noise clusters."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace

import numpy as np

from gnnpipe.detector import Geometry
from gnnpipe.event import Array
from gnnpipe.simulation.detector import Crossings
from gnnpipe.simulation.particles import deflected
from gnnpipe.simulation.sensors import sensor_values

# TrackML has no hits where the cosine of the angle to the module's normal is below this.
MIN_INCIDENCE = 0.1
# The relative spread of a cell's charge.
CHARGE_SPREAD = 0.1
# A noise cluster's direction is within this angle, in theta and in phi, of the line from the origin.
NOISE_ANGLE = np.pi / 4
# This margin, in cells, keeps a segment that ends on a module's edge out of the cell beyond.
_INSIDE = 1e-3


@dataclass(frozen=True)
class Clusters:
    """`module` and `position` have a row for each hit; `hit`, `channel` [C,2] and `value` one for each cell."""

    module: Array
    position: Array
    hit: Array
    channel: Array
    value: Array

    def __len__(self) -> int:
        return len(self.module)


def joined_clusters(parts: Sequence[Clusters]) -> Clusters:
    earlier = np.cumsum([0, *map(len, parts[:-1])])
    parts = [replace(part, hit=part.hit + count) for part, count in zip(parts, earlier, strict=True)]
    return Clusters(*(np.concatenate([getattr(part, field.name) for part in parts]) for field in fields(Clusters)))


def cells_crossed(start: Array, end: Array) -> tuple[Array, Array, Array]:
    """Cut segments [N,2] on a grid of unit cells. Returns each piece's segment, cell and share of the length."""
    segments, entries = [np.arange(len(start))], [np.zeros(len(start))]
    for first, last in zip(start.T, end.T, strict=True):
        count = np.abs(np.floor(last) - np.floor(first)).astype(np.int64)
        segment = np.repeat(np.arange(len(start)), count)
        step = np.arange(len(segment)) - (np.cumsum(count) - count)[segment]
        boundary = np.floor(np.minimum(first, last))[segment] + 1 + step
        segments.append(segment)
        entries.append((boundary - first[segment]) / (last - first)[segment])
    segment, entry = np.concatenate(segments), np.concatenate(entries)
    order = np.lexsort((entry, segment))
    segment, entry = segment[order], entry[order]
    leaving = np.where(np.diff(segment, append=-1) == 0, np.roll(entry, -1), 1)
    middle = start[segment] + (end - start)[segment] * ((entry + leaving) / 2)[:, None]
    crossed = leaving > entry
    return segment[crossed], np.floor(middle[crossed]).astype(np.int32), (leaving - entry)[crossed]


class Readout:
    """Makes a cluster of the cells that a particle crosses.

    With `channels`, the hit lies at the cluster's centre of charge, as in TrackML. Otherwise it is the true position
    with a Gaussian error of pitch / sqrt(12), as in ACTS's smearing.
    """

    def __init__(self, geometry: Geometry, *, channels: bool) -> None:
        self._geometry = geometry
        self._channels = channels
        self._depth = geometry.thickness * sensor_values(geometry.volume_id, "depleted")
        self._drift = sensor_values(geometry.volume_id, "drift")[:, None] * [1, 0]
        self._analogue = sensor_values(geometry.volume_id, "analogue")
        self._half_size = np.column_stack([geometry.half_u.max(axis=1), geometry.half_v])
        self._cell_count = np.round(2 * self._half_size / geometry.pitch)

    def responds(self, crossings: Crossings) -> Array:
        incidence = np.abs(self._geometry.local_direction(crossings.module, crossings.direction)[:, 2])
        return np.asarray(incidence >= (MIN_INCIDENCE if self._channels else 0))

    def measure(self, random: np.random.Generator, crossings: Crossings) -> Clusters:
        rows = crossings.module
        uv = self._geometry.to_local(rows, crossings.position)[:, :2]
        return self._digitise(random, rows, uv, self._geometry.local_direction(rows, crossings.direction))

    def noise(self, random: np.random.Generator, count: int) -> Clusters:
        """Noise is equally likely on every module, whatever its size. Grazing clusters are drawn again."""
        geometry = self._geometry
        parts: list[Clusters] = []
        while (missing := count - sum(map(len, parts))) or not parts:
            rows = random.integers(len(geometry), size=missing)
            v = random.uniform(-1, 1, missing) * geometry.half_v[rows]
            uv = np.column_stack([random.uniform(-1, 1, missing) * geometry.half_width(rows, v), v])
            angles = random.uniform(-NOISE_ANGLE, NOISE_ANGLE, (2, missing)).T
            direction = geometry.local_direction(rows, deflected(geometry.to_global(rows, uv), angles))
            seen = np.abs(direction[:, 2]) >= MIN_INCIDENCE
            parts.append(self._digitise(random, rows[seen], uv[seen], direction[seen]))
        return joined_clusters(parts)

    def of_sizes(self, random: np.random.Generator, rows: Array, position: Array, size: Array) -> Clusters:
        """Make up cells for real hits whose clusters are known only by their sizes [N,2] in cells."""
        middle = self._in_cells(rows, self._geometry.to_local(rows, position)[:, :2])
        low = np.clip(np.round(middle - size / 2), 0, self._cell_count[rows] - size)
        inside = random.uniform(_INSIDE, 1 - _INSIDE, (2, *size.shape))
        start, end = low + inside[0], low + size - 1 + inside[1]
        outwards = self._geometry.local_direction(rows, position)
        falling = outwards[:, :2] / outwards[:, 2:] < self._drift[rows]
        hit, channel, share = cells_crossed(np.where(falling, end, start), np.where(falling, start, end))
        path = np.hypot(np.linalg.norm((size - 1) * self._geometry.pitch[rows], axis=1), self._depth[rows])
        return Clusters(rows, position, hit, channel, self._values(random, rows[hit], share * path[hit]))

    def _digitise(self, random: np.random.Generator, rows: Array, uv: Array, direction: Array) -> Clusters:
        """`direction` is in the modules' own frames."""
        pitch, depth, count = self._geometry.pitch[rows], self._depth[rows], self._cell_count[rows]
        normal = np.copysign(np.maximum(np.abs(direction[:, 2]), MIN_INCIDENCE), direction[:, 2])
        span = (direction[:, :2] / normal[:, None] - self._drift[rows]) * depth[:, None] / pitch
        middle = np.clip(self._in_cells(rows, uv), _INSIDE, count - _INSIDE)

        # The shares of the span, before and after its middle, that lie in the module.
        room = np.stack([middle - _INSIDE, count - _INSIDE - middle])
        before, after = (np.where(span > 0, room, room[::-1]) / np.maximum(np.abs(span), 1e-9)).min(axis=2).clip(0, 0.5)
        hit, channel, share = cells_crossed(middle - span * before[:, None], middle + span * after[:, None])
        value = self._values(random, rows[hit], share * ((before + after) * depth / np.abs(normal))[hit])

        if self._channels:
            weighted = [np.bincount(hit, value * (column + 0.5), len(rows)) for column in channel.T]
            centre = np.column_stack(weighted) / np.bincount(hit, value, len(rows))[:, None]
            uv = centre * pitch - self._half_size[rows]
        else:
            uv = uv + pitch / np.sqrt(12) * random.normal(size=uv.shape)
        return Clusters(rows, self._geometry.to_global(rows, uv), hit, channel, value)

    def _in_cells(self, rows: Array, uv: Array) -> Array:
        return np.asarray((uv + self._half_size[rows]) / self._geometry.pitch[rows])

    def _values(self, random: np.random.Generator, rows: Array, path: Array) -> Array:
        """An analogue cell reports its path length in mm, with an error. A digital cell reports 1."""
        charge = np.round(path * random.normal(1, CHARGE_SPREAD, len(path)), 3)
        return np.where(self._analogue[rows], np.maximum(charge, 1e-3), 1)
