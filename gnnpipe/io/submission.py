"""A TrackML submission: `event_id,hit_id,track_id`, for every hit of every event, in one file."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pyarrow.csv as arrow_csv

from gnnpipe.io.arrow_table import arrow_table
from gnnpipe.io.atomic import atomic_file
from gnnpipe.io.tracks_csv import read_tracks


def write_submission(path: Path, tracks_files: Mapping[int, Path]) -> None:
    """From each event's CSV tracks, one event in memory at a time. Raises EventError if one of them is damaged."""
    with atomic_file(path) as temporary, temporary.open("wb") as file:
        file.write(b"event_id,hit_id,track_id\n")
        for number, tracks_file in sorted(tracks_files.items()):
            tracks = read_tracks(tracks_file)
            event_id = np.full_like(tracks.hit_id, number)
            table = arrow_table({"event_id": event_id, "hit_id": tracks.hit_id, "track_id": tracks.track_id})
            arrow_csv.write_csv(table, file, arrow_csv.WriteOptions(include_header=False))
