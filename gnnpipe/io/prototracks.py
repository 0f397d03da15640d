"""ACTS's `prototracks.csv`: `trackId,measurementId,x,y,z`, a row for each measurement of each track."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from gnnpipe.errors import EventError
from gnnpipe.event import POSITION_COLUMNS, Array
from gnnpipe.io.csv_table import write_table
from gnnpipe.io.event_result import EventResult
from gnnpipe.io.spacepoints import track_measurements


def write_prototracks(path: Path, result: EventResult) -> None:
    """Tracks count from 0, as in ACTS. Both measurements of a strip spacepoint get its position."""
    assert result.tracks is not None
    hits = result.source.hits
    track, measurement, rows = track_measurements(hits, result.tracks)
    positions = {name: column[rows] for name, column in _positions(hits).items()}
    write_table(path, {"trackId": track, "measurementId": measurement, **positions})


def _positions(hits: Mapping[str, Array]) -> dict[str, Array]:
    if all(name in hits for name in POSITION_COLUMNS):
        return {name: hits[name] for name in POSITION_COLUMNS}
    if all(name in hits for name in ("r", "phi", "z")):
        return {"x": hits["r"] * np.cos(hits["phi"]), "y": hits["r"] * np.sin(hits["phi"]), "z": hits["z"]}
    raise EventError("prototracks need the hits' x, y and z, which this graph lacks; add them, or drop that format")
