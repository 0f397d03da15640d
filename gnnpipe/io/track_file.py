"""One file of tracks, in any format that gnnpipe or ACTS writes. Its format is told by its contents."""

from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Literal

import numpy as np
from numpy.typing import DTypeLike

from gnnpipe.errors import EventError
from gnnpipe.event import Array, Event
from gnnpipe.io.acts_tracks import MEASUREMENT_LIST, read_listed_tracks, read_prototracks, read_track_summaries
from gnnpipe.io.arrays import as_floats, as_integers, blaming, require_shape
from gnnpipe.io.csv_table import column_names, read_table
from gnnpipe.io.csv_text import column_key
from gnnpipe.io.event_result import VERSION_KEY, check_version
from gnnpipe.io.parquet_events import event_numbers
from gnnpipe.io.parquet_table import parquet_columns
from gnnpipe.io.torch_archive import open_archive
from gnnpipe.io.tracks_parquet import read_columns
from gnnpipe.io.tracks_root import read_tree
from gnnpipe.tracks import PARAMETER_COLUMNS, PARAMETER_DTYPES, TRACK_DTYPES, Tracks, parameter_table

Kind = Literal["csv", "parquet", "root", "pyg", "prototracks", "summaries", "lists"]
Columns = Mapping[str, Array]

_EVENT: dict[str, DTypeLike] = {"event_id": np.int64}
_KNOWN = {column_key(name) for name in (*TRACK_DTYPES, *_EVENT, "measurementId", MEASUREMENT_LIST)}


class TrackFile:
    """Everything raises EventError. A table of several events is read once, and kept."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._shared: tuple[Columns, Columns | None] | None = None

    @cached_property
    def kind(self) -> Kind:
        with blaming(self.path), self.path.open("rb") as file:
            start = file.read(4)
        if start == b"PAR1":
            names = dict(parquet_columns(self.path))
            return "lists" if names.keys() & {"hit_ids", "measurement_ids"} else "parquet"
        if start in (b"root", b"PK\x03\x04"):
            return "root" if start == b"root" else "pyg"
        keys = set(map(column_key, column_names(self.path, lambda name: column_key(name) in _KNOWN, 2)))
        if column_key(MEASUREMENT_LIST) in keys:
            return "summaries"
        return "prototracks" if "measurementid" in keys and "hitid" not in keys else "csv"

    def events(self) -> list[int] | None:
        """None if the file does not say."""
        if self.kind == "lists":
            return event_numbers(self.path)
        if self.kind in ("prototracks", "summaries"):
            return None
        hits, _ = self._tables()
        return np.unique(hits["event_id"]).tolist() if "event_id" in hits else None

    def read(self, event: Event) -> Tracks:
        """With their parameters, where the file or its companion has them."""
        readers = {"prototracks": read_prototracks, "summaries": read_track_summaries, "lists": read_listed_tracks}
        if self.kind in readers:
            return readers[self.kind](self.path, event)
        hits, parameters = self._tables()
        if self._shared:
            hits, parameters = _rows_of(hits, event.number), parameters and _rows_of(parameters, event.number)
        return Tracks.from_columns(hits, parameters)

    def _tables(self) -> tuple[Columns, Columns | None]:
        if self._shared:
            return self._shared
        hits, parameters = _read_pyg(self.path) if self.kind == "pyg" else self._read_flat()
        if len(np.unique(hits.get("event_id", ()))) > 1:
            self._shared = hits, parameters
        return hits, parameters

    def _read_flat(self) -> tuple[Columns, Columns | None]:
        hits, fits, optional = _EVENT | TRACK_DTYPES, _EVENT | PARAMETER_DTYPES, ("event_id", "order")
        if self.kind == "root":
            if (table := read_tree(self.path, "tracks", hits, optional)) is None:
                raise EventError(f"{self.path}: it has no tree named tracks, with the branches hit_id and track_id")
            return table, read_tree(self.path, "parameters", fits, optional)
        read = read_columns if self.kind == "parquet" else read_table
        beside = self.path.with_name(self.path.name.replace("-tracks.", "-parameters."))
        table = read(self.path, hits, optional)
        return table, read(beside, fits, optional) if beside != self.path and beside.exists() else None


def _rows_of(table: Columns, number: int) -> Columns:
    own = table["event_id"] == number if "event_id" in table else slice(0)
    return {name: column[own] for name, column in table.items()}


def _read_pyg(path: Path) -> tuple[Columns, Columns | None]:
    with open_archive(path) as archive:
        fields = archive.fields
        check_version(fields.get(VERSION_KEY))
        hits = {}
        for name in ("hit_id", "track_id"):
            if fields.get(name) is None:
                raise EventError(f"it has no {name}, so it holds no tracks")
            hits[name] = as_integers(archive.array(fields[name], name), np.int64, name)
            require_shape(hits[name], (hits["hit_id"].size,), name)
        if fields.get("track_parameters") is None:
            return hits, None
        fits = as_floats(archive.array(fields["track_parameters"], "track_parameters"), np.float32, "track_parameters")
        require_shape(fits, ("T", len(PARAMETER_COLUMNS)), "track_parameters")
        return hits, parameter_table(fits)
