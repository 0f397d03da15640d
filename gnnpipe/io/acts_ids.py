"""ACTS's ids of surfaces and measurements, and the translation between its measurements and our hits."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from gnnpipe.event import Array
from gnnpipe.io.checks import rows_of
from gnnpipe.tracks import Tracks

EXTRA_BITS = np.uint64(0xFF)

_SHIFTS_AND_MASKS = {"volume_id": (56, 0xFF), "layer_id": (36, 0xFFF), "module_id": (8, 0xFFFFF)}


def decode_geometry_id(geometry_id: NDArray[np.uint64]) -> dict[str, Array]:
    return {
        name: ((geometry_id >> np.uint64(shift)) & np.uint64(mask)).astype(np.int32)
        for name, (shift, mask) in _SHIFTS_AND_MASKS.items()
    }


def encode_geometry_id(modules: Mapping[str, Array]) -> NDArray[np.uint64]:
    parts = [modules[name].astype(np.uint64) << np.uint64(shift) for name, (shift, _) in _SHIFTS_AND_MASKS.items()]
    return np.asarray(np.bitwise_or.reduce(parts), np.uint64)


# Spacepoints keep these as hit columns, so that they also survive in a graph or a dump.
SPACEPOINT_COLUMNS = ("measurement_id", "second_measurement_id", "spacepoint_index")
FIRST_MEASUREMENT, SECOND_MEASUREMENT, SPACEPOINT_INDEX = SPACEPOINT_COLUMNS
NO_MEASUREMENT = -1


def measurement_ids(hits: Mapping[str, Array]) -> NDArray[np.int64]:
    """Each hit's two measurements, as [N,2]. The first defaults to the hit's id, and only strips have a second."""
    first = hits.get(FIRST_MEASUREMENT, hits["hit_id"])
    return np.column_stack([first, hits.get(SECOND_MEASUREMENT, np.full(len(first), NO_MEASUREMENT))]).astype(np.int64)


def input_rows(hits: Mapping[str, Array]) -> NDArray[np.int64]:
    """Each hit's row in its input, given the hits as they were read: readers keep the input's order."""
    return np.asarray(hits.get(SPACEPOINT_INDEX, np.arange(len(hits["hit_id"]))), np.int64)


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
    """Turn tracks of measurements into tracks of hits. A track gets a hit if it has all of the hit's measurements.

    Returns the index into `track` and the hit's row, for each hit of each track.
    """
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
