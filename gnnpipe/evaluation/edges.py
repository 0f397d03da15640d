"""The edges that a perfect graph would have."""

import numpy as np
from numpy.typing import NDArray

from gnnpipe.event import POSITION_COLUMNS, Event
from gnnpipe.io.checks import rows_of
from gnnpipe.truth import NOISE, Truth


def layer_keys(event: Event) -> NDArray[np.int64]:
    """Give each (volume, layer) one number. Without `layer_id`, every hit counts as a layer of its own."""
    if "layer_id" not in event.hits:
        return np.arange(len(event), dtype=np.int64)
    layer: NDArray[np.int64] = event.hits["layer_id"].astype(np.int64)
    if "volume_id" in event.hits:
        layer += event.hits["volume_id"].astype(np.int64) << 32
    return layer


def true_edges(event: Event, truth: Truth) -> NDArray[np.int64]:
    """Join each hit of a particle to each of its hits in the next layer that it crosses. Returns [2,T] rows."""
    layer = layer_keys(event)
    rows = _along_particles(event, truth, layer)
    particle, layer = truth.particle_id[rows], layer[rows]

    starts_crossing = np.ones(len(rows), bool)
    starts_crossing[1:] = (particle[1:] != particle[:-1]) | (layer[1:] != layer[:-1])
    start = np.flatnonzero(starts_crossing)
    size = np.diff(start, append=len(rows))

    inner = np.flatnonzero(particle[start[1:]] == particle[start[:-1]])
    pairs = size[inner] * size[inner + 1]
    crossing = np.repeat(inner, pairs)
    pair = np.arange(len(crossing)) - np.repeat(np.cumsum(pairs) - pairs, pairs)
    source, target = np.divmod(pair, size[crossing + 1])
    return np.stack([rows[start[crossing] + source], rows[start[crossing + 1] + target]])


def _along_particles(event: Event, truth: Truth, layer: NDArray[np.int64]) -> NDArray[np.int64]:
    """Sort the particles' hits by particle, and then by distance from its vertex or else its innermost hit."""
    rows = np.flatnonzero(truth.particle_id > NOISE)
    hit_id = event.hits["hit_id"][rows]
    position = np.column_stack([event.hits[name][rows] for name in POSITION_COLUMNS]).astype(np.float64)
    ids, particle = np.unique(truth.particle_id[rows], return_inverse=True)

    by_radius = np.lexsort((hit_id, np.abs(position[:, 2]), np.hypot(position[:, 0], position[:, 1]), particle))
    origin = position[by_radius[np.searchsorted(particle[by_radius], np.arange(len(ids)))]]
    listed = rows_of(ids, truth.particles.particle_id)
    origin[listed >= 0] = truth.particles.vertex[listed[listed >= 0]]

    distance = np.linalg.norm(position - origin[particle], axis=1)
    return rows[np.lexsort((hit_id, layer[rows], distance, particle))]
