"""Where ACTS keeps each hit. Spacepoints carry this in hit columns, so that it also survives in a graph or a dump."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from gnnpipe.event import Array

FIRST_MEASUREMENT, SECOND_MEASUREMENT, SPACEPOINT_INDEX = "measurement_id", "second_measurement_id", "spacepoint_index"
NO_MEASUREMENT = -1


def measurement_ids(hits: Mapping[str, Array]) -> NDArray[np.int64]:
    """[N,2]. Only a strip spacepoint has a second; a hit that is no spacepoint is the measurement of its own id."""
    first = hits.get(FIRST_MEASUREMENT, hits["hit_id"])
    return np.column_stack([first, hits.get(SECOND_MEASUREMENT, np.full(len(first), NO_MEASUREMENT))]).astype(np.int64)


def input_rows(hits: Mapping[str, Array]) -> NDArray[np.int64]:
    """Each hit's row in its input, given the hits as they were read: readers keep the input's order."""
    return np.asarray(hits.get(SPACEPOINT_INDEX, np.arange(len(hits["hit_id"]))), np.int64)
