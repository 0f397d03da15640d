"""The tracks file: `hit_id,track_id,order`."""

from pathlib import Path

from gnnpipe.io.csv_table import read_table, write_table
from gnnpipe.tracks import TRACK_DTYPES, Tracks


def write_tracks(path: Path | str, tracks: Tracks) -> None:
    """Whole or not at all, in the order of the rows."""
    write_table(Path(path), {"hit_id": tracks.hit_id, "track_id": tracks.track_id, "order": tracks.order})


def read_tracks(path: Path | str) -> Tracks:
    """Other finders' files too, as `Tracks.from_columns` takes them. Raises EventError."""
    return Tracks.from_columns(read_table(Path(path), TRACK_DTYPES, optional=("order",)))
