"""Between tracks of hits and ACTS's tracks of measurements, of which a strip spacepoint has two."""

from collections.abc import Mapping

import numpy as np

from gnnpipe.event import Array
from gnnpipe.io.arrays import rows_of
from gnnpipe.io.origin import NO_MEASUREMENT, measurement_ids
from gnnpipe.tracks import Tracks


def track_measurements(hits: Mapping[str, Array], tracks: Tracks) -> tuple[Array, Array, Array]:
    """The track (from 0), the measurement and the hit's row, for each measurement of each track, in order along it."""
    along = np.lexsort((tracks.order, tracks.track_id))
    along = along[tracks.track_id[along] > 0]
    rows = rows_of(tracks.hit_id[along], hits["hit_id"])
    measurements = measurement_ids(hits)[rows]
    entry, side = np.nonzero((measurements != NO_MEASUREMENT) | [True, False])
    track = np.unique(tracks.track_id[along], return_inverse=True)[1][entry]
    measurement = measurements[entry, side]
    # Two spacepoints of a track may share a strip, which a fitter must be given once.
    once = _first_of_each(track, measurement)
    return track[once], measurement[once], rows[entry[once]]


def track_hits(hits: Mapping[str, Array], track: Array, measurement: Array) -> tuple[Array, Array]:
    """The reverse: the entry and the hit's row, wherever an entry's track has all of a hit's measurements."""
    first, second = measurement_ids(hits).T
    by_first = np.argsort(first, kind="stable")
    start, stop = (np.searchsorted(first[by_first], measurement, side) for side in ("left", "right"))
    count = stop - start
    entry = np.repeat(np.arange(len(measurement)), count)
    row = by_first[np.arange(len(entry)) + np.repeat(start - np.cumsum(count) + count, count)]

    pairs = np.concatenate([np.column_stack([track, measurement]), np.column_stack([track[entry], second[row]])])
    listed, needed = np.split(np.unique(pairs, axis=0, return_inverse=True)[1].ravel(), [len(track)])
    whole = (second[row] == NO_MEASUREMENT) | np.isin(needed, listed)
    return entry[whole], row[whole]


def _first_of_each(*columns: Array) -> Array:
    return np.sort(np.unique(np.column_stack(columns), axis=0, return_index=True)[1])
