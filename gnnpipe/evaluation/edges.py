"""The edges that a perfect graph would have."""

import numpy as np
from numpy.typing import NDArray

from gnnpipe import detector
from gnnpipe.event import Event
from gnnpipe.frame import AROUND_Z, Frame, positions
from gnnpipe.io.checks import rows_of
from gnnpipe.truth import Truth


def layer_keys(event: Event) -> NDArray[np.int64]:
    """Give each (volume, layer) one number. Without `layer_id`, every hit counts as a layer of its own."""
    if "layer_id" not in event.hits:
        return np.arange(len(event), dtype=np.int64)
    layer = event.hits["layer_id"]
    return detector.layer_keys(event.hits.get("volume_id", 0 * layer), layer)


def true_edges(event: Event, truth: Truth, frame: Frame = AROUND_Z) -> NDArray[np.int64]:
    """Join each hit of a particle to each of its hits in the next layer that it crosses. Returns [2,T] rows."""
    edges = owned_edges(event, truth, frame)[0]
    # Two particles that share both hits make the same edge.
    return edges if truth.link_hit_id is None else edges[:, np.sort(np.unique(edges, axis=1, return_index=True)[1])]


def owned_edges(event: Event, truth: Truth, frame: Frame) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Return each particle's true edges, and the id of the particle that makes each."""
    rows, particle = along_particles(event, truth, frame)
    layer = layer_keys(event)[rows]

    starts_crossing = np.ones(len(rows), bool)
    starts_crossing[1:] = (particle[1:] != particle[:-1]) | (layer[1:] != layer[:-1])
    start = np.flatnonzero(starts_crossing)
    size = np.diff(start, append=len(rows))

    inner = np.flatnonzero(particle[start[1:]] == particle[start[:-1]])
    pairs = size[inner] * size[inner + 1]
    crossing = np.repeat(inner, pairs)
    pair = np.arange(len(crossing)) - np.repeat(np.cumsum(pairs) - pairs, pairs)
    source, target = np.divmod(pair, size[crossing + 1])
    source, target = start[crossing] + source, start[crossing + 1] + target
    return np.stack([rows[source], rows[target]]), particle[source]


def along_particles(event: Event, truth: Truth, frame: Frame) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Return the rows of each particle's hits in order along its path, and the particle's id for each.

    Between planes, the order follows the frame's axis. In a barrel it is by distance from the particle's vertex or,
    if that is not known, from its innermost hit.
    """
    hit_id, particle_id = truth.links
    rows = rows_of(hit_id, truth.hit_id)
    distance = frame.edge_coordinate(event.hits)[rows]
    if not frame.is_planar:
        position, (ids, particle) = positions(event.hits)[rows], np.unique(particle_id, return_inverse=True)
        by_radius = np.lexsort((hit_id, np.abs(position[:, 2]), distance, particle))
        innermost = position[by_radius[np.searchsorted(particle[by_radius], np.arange(len(ids)))]]
        vertex = np.vstack([truth.particles.vertex, np.full(3, np.nan)])[rows_of(ids, truth.particles.particle_id)]
        origin = np.where(np.isnan(vertex).any(axis=1, keepdims=True), innermost, vertex)
        distance = np.linalg.norm(position - origin[particle], axis=1)
    order = np.lexsort((hit_id, layer_keys(event)[rows], distance, particle_id))
    return rows[order], particle_id[order]
