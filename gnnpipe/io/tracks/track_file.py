"""One file of tracks, in any format that gnnpipe or ACTS writes. The format is told by its contents."""

from collections.abc import Callable, Mapping
from functools import cached_property
from pathlib import Path

import numpy as np
from numpy.typing import DTypeLike

from gnnpipe.errors import EventError
from gnnpipe.event import Array, Event
from gnnpipe.io.checks import as_integers, as_parameters, blaming, require_shape
from gnnpipe.io.readers.acts_parquet import event_numbers
from gnnpipe.io.tables.csv import column_key, column_names, read_table
from gnnpipe.io.tables.files import PARQUET_MAGIC, ROOT_MAGIC, ZIP_MAGIC, read_head
from gnnpipe.io.tables.parquet import parquet_columns
from gnnpipe.io.tables.torch_file import open_archive
from gnnpipe.io.tracks.acts import MEASUREMENT_LIST, read_listed_tracks, read_prototracks, read_track_summaries
from gnnpipe.io.tracks.data_set import read_event
from gnnpipe.io.tracks.parquet import read_columns, rows_by_event
from gnnpipe.io.tracks.result import VERSION_KEY, check_version
from gnnpipe.io.tracks.root import read_tree
from gnnpipe.tracks import (
    MAY_BE_UNMEASURED,
    PARAMETER_DTYPES,
    TRACK_DTYPES,
    Tracks,
    parameter_table,
    typed_parameters,
)

Columns = Mapping[str, Array]
Tables = tuple[Columns, Columns | None]
"""The hits of the tracks, and their parameters if there are any."""

_EVENT: dict[str, DTypeLike] = {"event_id": np.int64}
_KNOWN = {column_key(name) for name in (*TRACK_DTYPES, *_EVENT, "measurementId", MEASUREMENT_LIST)}
_HITS, _FITS = _EVENT | TRACK_DTYPES, _EVENT | PARAMETER_DTYPES | MAY_BE_UNMEASURED
_OPTIONAL = ("event_id", "order", "p")


class TrackFile:
    """Every method may raise EventError. A table of several events is read only once."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._shared: Tables | None = None

    def events(self) -> list[int] | None:
        """The events that the file says it holds, or None if it does not say."""
        if self._is_of_a_group:
            return list(rows_by_event(self.path) or ())
        if self._acts_reader:
            return event_numbers(self.path) if self._acts_reader is read_listed_tracks else None
        hits, _ = self._tables()
        return np.unique(hits["event_id"]).tolist() if "event_id" in hits else None

    def read(self, event: Event) -> Tracks:
        """The event's tracks, with their parameters if this file or the one beside it has them."""
        if self._is_of_a_group:
            return read_event(self.path, event.number)
        if self._acts_reader:
            return self._acts_reader(self.path, event)
        hits, parameters = self._tables()
        if self._shared:
            hits, parameters = _rows_of(hits, event.number), parameters and _rows_of(parameters, event.number)
        return Tracks.from_columns(hits, parameters)

    @cached_property
    def _magic(self) -> bytes | None:
        with blaming(self.path):
            return next(filter(read_head(self.path).startswith, (PARQUET_MAGIC, ROOT_MAGIC, ZIP_MAGIC)), None)

    @cached_property
    def _is_of_a_group(self) -> bool:
        return self._magic == PARQUET_MAGIC and rows_by_event(self.path) is not None

    @cached_property
    def _acts_reader(self) -> Callable[[Path, Event], Tracks] | None:
        """The function that reads the file, if it has one of ACTS's layouts."""
        if self._magic:
            names = dict(parquet_columns(self.path)) if self._magic == PARQUET_MAGIC else {}
            return read_listed_tracks if names.keys() & {"hit_ids", "measurement_ids"} else None
        keys = set(map(column_key, column_names(self.path, lambda name: column_key(name) in _KNOWN, 2)))
        if column_key(MEASUREMENT_LIST) in keys:
            return read_track_summaries
        return read_prototracks if "measurementid" in keys and "hitid" not in keys else None

    def _tables(self) -> Tables:
        if self._shared:
            return self._shared
        if self._magic in (ROOT_MAGIC, ZIP_MAGIC):
            tables = (_read_root if self._magic == ROOT_MAGIC else _read_pyg)(self.path)
        else:
            tables = _read_pair(self.path, read_columns if self._magic else read_table)
        if len(np.unique(tables[0].get("event_id", ()))) > 1:
            self._shared = tables
        return tables


def _read_pair(path: Path, read: Callable[..., Columns]) -> Tables:
    beside = path.with_name(path.name.replace("-tracks.", "-parameters."))
    hits, has_fits = read(path, _HITS, _OPTIONAL), beside != path and beside.exists()
    return hits, typed_parameters(read(beside, _FITS, _OPTIONAL, MAY_BE_UNMEASURED)) if has_fits else None


def _read_root(path: Path) -> Tables:
    if (hits := read_tree(path, "tracks", _HITS, _OPTIONAL)) is None:
        raise EventError(f"{path}: it has no tree named tracks, with the branches hit_id and track_id")
    fits = read_tree(path, "parameters", _FITS, _OPTIONAL, MAY_BE_UNMEASURED)
    return hits, fits and typed_parameters(fits)


def _rows_of(table: Columns, number: int) -> Columns:
    own = table["event_id"] == number if "event_id" in table else slice(0)
    return {name: column[own] for name, column in table.items()}


def _read_pyg(path: Path) -> Tables:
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
        fits = archive.array(fields["track_parameters"], "track_parameters")
        return hits, parameter_table(as_parameters(fits, "T", "track_parameters"))
