"""Read back the Parquet data sets `tracks/` and `parameters/` that a run with groups writes."""

import re
from pathlib import Path

from gnnpipe.errors import EventError
from gnnpipe.io.tracks.parquet import read_columns, rows_by_event
from gnnpipe.io.tracks.result import GROUP_NAME, PARAMETERS_OF_GROUP, TRACKS_OF_GROUP
from gnnpipe.tracks import MAY_BE_UNMEASURED, PARAMETER_DTYPES, TRACK_DTYPES, Tracks, typed_parameters


def tracks_of_groups(folder: Path) -> list[Path]:
    """The files of the data set of tracks in a run's folder."""
    return sorted(file for file in folder.glob(TRACKS_OF_GROUP.format("group*")) if re.fullmatch(GROUP_NAME, file.stem))


def read_event(path: Path, number: int) -> Tracks:
    """One event's tracks from a group's file, with their parameters if there are any. Raises EventError."""
    if (rows := (rows_by_event(path) or {}).get(number)) is None:
        raise EventError(f"{path}: it does not list event {number}")
    hits, fits = (
        read_columns(path, TRACK_DTYPES, rows=rows),
        path.absolute().parents[1] / PARAMETERS_OF_GROUP.format(path.stem),
    )
    if not fits.exists() or (rows := (rows_by_event(fits) or {}).get(number)) is None:
        return Tracks.from_columns(hits)
    parameters = read_columns(fits, PARAMETER_DTYPES | MAY_BE_UNMEASURED, (), MAY_BE_UNMEASURED, rows)
    return Tracks.from_columns(hits, typed_parameters(parameters))
