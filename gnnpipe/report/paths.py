"""Puts the hits of tracks and of particles in the order in which a line should join them."""

import numpy as np

from gnnpipe.event import Array


def along_paths(points: Array, group: Array) -> Array:
    """Returns the order of [N,3] points by group, and within each group along its path.

    No single coordinate rises along every path: secondaries fly inwards, and loopers come back. So each group takes
    whichever of a few orders gives it the shortest line.
    """
    if not len(group):
        return np.zeros(0, np.int64)
    _, group, sizes = np.unique(group, return_inverse=True, return_counts=True)
    centres = np.column_stack([np.bincount(group, column) for column in points.T]) / sizes[:, None]
    ends = points[np.lexsort((np.linalg.norm(points - centres[group], axis=1), group))[np.cumsum(sizes) - 1]]
    keys = (np.linalg.norm(points, axis=1), np.linalg.norm(points - ends[group], axis=1), *points.T)
    orders = np.array([np.lexsort((key, group)) for key in keys])

    owner = np.sort(group)
    steps = np.linalg.norm(np.diff(points[orders], axis=1), axis=2) * (owner[1:] == owner[:-1])
    lengths = np.array([np.bincount(owner[1:], each, len(sizes)) for each in steps])
    # Of orders that are as short but for rounding, the first wins, so most lines run outwards.
    best = np.argmax(lengths <= (1 + 1e-9) * lengths.min(axis=0), axis=0)
    order: Array = orders[best[owner], np.arange(len(group))]
    return order
