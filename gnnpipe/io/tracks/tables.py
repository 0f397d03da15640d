"""Tracks as CSV: an event's tracks file and parameters file, and a TrackML submission for all events."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow.csv as arrow_csv

from gnnpipe.event import Array
from gnnpipe.io.atomic import atomic_file
from gnnpipe.io.tables.csv import arrow_table, read_table, write_table
from gnnpipe.io.tracks.result import with_nulls
from gnnpipe.tracks import MAY_BE_UNMEASURED, PARAMETER_DTYPES, TRACK_DTYPES, Tracks, typed_parameters


def write_tracks(path: Path | str, tracks: Tracks) -> None:
    write_table(Path(path), {name: getattr(tracks, name) for name in TRACK_DTYPES})


def read_tracks(path: Path | str) -> Tracks:
    """Read a tracks file, also another finder's that has no `order`. Raises EventError."""
    return Tracks.from_columns(read_table(Path(path), TRACK_DTYPES, optional=("order",)))


def write_parameters(path: Path | str, parameters: Mapping[str, Array]) -> None:
    write_table(Path(path), with_nulls({name: parameters[name] for name in PARAMETER_DTYPES}))


def read_parameters(path: Path | str) -> dict[str, Array]:
    return typed_parameters(read_table(Path(path), PARAMETER_DTYPES | MAY_BE_UNMEASURED, ("p",), MAY_BE_UNMEASURED))


def read_own_tracks(path: Path, number: int) -> Tracks:
    """An event's tracks from its CSV file or its group's file, with their parameters if the run fitted them."""
    if path.suffix == ".parquet":
        from gnnpipe.io.tracks.data_set import read_event  # Parquet is slow to import.

        return read_event(path, number)
    tracks, beside = read_tracks(path), path.with_name(path.name.replace("-tracks.", "-parameters."))
    return replace(tracks, parameters=read_parameters(beside)) if beside.exists() else tracks


def write_submission(path: Path, tracks_files: Mapping[int, Path]) -> None:
    """Join the events' tracks, with one event in memory at a time. Raises EventError if one of them is damaged."""
    with atomic_file(path) as temporary, temporary.open("wb") as file:
        file.write(b"event_id,hit_id,track_id\n")
        for number, tracks_file in sorted(tracks_files.items()):
            tracks = read_tracks(tracks_file) if tracks_file.suffix == ".csv" else read_own_tracks(tracks_file, number)
            event_id = np.full_like(tracks.hit_id, number)
            table = arrow_table({"event_id": event_id, "hit_id": tracks.hit_id, "track_id": tracks.track_id})
            arrow_csv.write_csv(table, file, arrow_csv.WriteOptions(include_header=False))
