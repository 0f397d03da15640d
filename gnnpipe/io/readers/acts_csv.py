"""ACTS's CSV files of measurements, spacepoints and cells, in its current and older layouts."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import DTypeLike

from gnnpipe.errors import EventError
from gnnpipe.event import GEOMETRY_COLUMNS, POSITION_COLUMNS, TIME_COLUMN, Array, Cells, Event
from gnnpipe.io import acts_ids
from gnnpipe.io.acts_ids import NO_MEASUREMENT, decode_geometry_id, measurement_ids
from gnnpipe.io.checks import blaming, require_unique, rows_of
from gnnpipe.io.event_checks import checked_event
from gnnpipe.io.readers.acts_truth import TRUTH_PARTS, read_acts_truth
from gnnpipe.io.readers.modules import is_acts_geometry, place_on_surfaces
from gnnpipe.io.readers.parts import find_part, part_files
from gnnpipe.io.readers.source import NoEventError, Reader, Source
from gnnpipe.io.tables.columns import TableLayout, is_known_name
from gnnpipe.io.tables.csv import column_key, column_names, read_table
from gnnpipe.io.tables.flat import FlatTable
from gnnpipe.truth import Truth

_GLOBAL = ("global_x", "global_y", "global_z")
_LOCAL = ("local0", "local1")
_SP = ("sp_x", "sp_y", "sp_z")
_MEASUREMENT_DTYPES: dict[str, DTypeLike] = {
    "measurement_id": np.int64,
    "geometry_id": np.uint64,
    **dict.fromkeys(_GLOBAL + _LOCAL, np.float64),
}
_SPACEPOINT_DTYPES: dict[str, DTypeLike] = {
    **dict.fromkeys(("measurement_id", "measurement_id_1"), np.int64),
    **dict.fromkeys(("measurement_id_2", "geometry_id", "geometry_id_1"), np.uint64),
    **dict.fromkeys(POSITION_COLUMNS + _SP, np.float32),
    **dict.fromkeys(GEOMETRY_COLUMNS, np.int32),
    "t": np.float64,
}
_CELL_DTYPES: dict[str, DTypeLike] = {
    **dict.fromkeys(("measurement_id", "hit_id"), np.int64),
    **dict.fromkeys(("channel0", "channel1"), np.int32),
    "value": np.float32,
}
_KEYS = {"edge0", "edge1", "measurementid", "measurementid1", "local0", "local1", "spx", "spy", "spz", "tx", "ty"}


def header_keys(path: Path, layout: TableLayout) -> set[str]:
    """The `column_key` of each column of a CSV file that may be one of ACTS's."""
    names = column_names(path, lambda name: column_key(name) in _KEYS or is_known_name(name, layout), enough=3)
    return set(map(column_key, names))


def _measurement_keys(path: Path, layout: TableLayout) -> set[str]:
    """`header_keys` if the rows refer to ACTS's measurements, and an empty set for an ordinary table of hits."""
    keys = header_keys(path, layout)
    own_columns = {"hitid", "eventid", "event", "particleid", column_key(str(layout.columns.get("z", "hitid")))}
    if keys & own_columns or not keys & {"measurementid", "measurementid1"}:
        return set()
    if "trackid" in keys:
        raise NoEventError(f"{path}: these are tracks, not an event's hits")
    return keys


class _ActsHits(Reader):
    settings = ("keep",)
    truth_needs = "ACTS's events need EVENT-measurement-simhit-map.csv, EVENT-hits.csv and their particles beside them"

    def with_cells(self, source: Source, event: Event) -> Event:
        """A strip spacepoint is made of two clusters, so it gets no cells."""
        if (cells_path := find_part(source.path, "cells")) is None:
            return event
        table = read_table(cells_path, _CELL_DTYPES, optional=("measurement_id", "hit_id"))
        # In older files, the column named hit_id holds measurement ids.
        measurement = _either(table, cells_path, "measurement_id", "hit_id")
        first, second = measurement_ids(event.hits).T
        single = np.flatnonzero(second == NO_MEASUREMENT)
        rows = rows_of(measurement, first[single])
        if not (used := rows >= 0).any():
            return event
        hit_id = event.hits["hit_id"][single[rows[used]]]
        cells = Cells(hit_id, table["channel0"][used], table["channel1"][used], table["value"][used])
        return source.geometry.attach(replace(event, cells=cells), source.geometry.file_for(source.path))

    def truth(self, source: Source, event: Event) -> Truth:
        return read_acts_truth(source.path, event)

    def has_truth(self, source: Source) -> bool:
        return bool(part_files(source.path, TRUTH_PARTS[0][0]))

    def truth_files(self, source: Source) -> list[Path]:
        return [file for parts in TRUTH_PARTS for part in parts for file in part_files(source.path, part)]


class Measurements(_ActsHits):
    """Each measurement is a hit, with the measurement's id."""

    name, parts, beside, rank, needs_geometry = "measurements", ("measurements",), ("cells",), 2, True

    def recognises(self, path: Path, head: bytes, layout: TableLayout) -> bool:
        keys = _measurement_keys(path, layout)
        return "geometryid" in keys and bool(keys & {"local0", "globalx"})

    def hits(self, source: Source) -> Event:
        path, places = source.path, _GLOBAL + _LOCAL
        table = read_table(path, _MEASUREMENT_DTYPES, optional=places, may_be_nan=places, rows_are_hits=True)
        with blaming(path):
            require_unique(table["measurement_id"], "measurement_id")
            hits = measurement_positions(table, source) | decode_geometry_id(table["geometry_id"])
        hits |= _kept(source)
        with blaming(path):
            return checked_event(Event(source.number, hits))


class Spacepoints(_ActsHits):
    """A hit has the id of its first measurement. If strips share those, the ids are the spacepoints' rows."""

    name, parts, beside, rank = "spacepoints", ("spacepoint", "spacepoints"), ("cells", "measurements"), 1

    def recognises(self, path: Path, head: bytes, layout: TableLayout) -> bool:
        return bool(_measurement_keys(path, layout) & {"x", "spx"})

    def hits(self, source: Source) -> Event:
        path = source.path
        table = read_table(
            path, _SPACEPOINT_DTYPES, optional=_SPACEPOINT_DTYPES, may_be_nan=["t"], enough=4, rows_are_hits=True
        )
        first = _either(table, path, "measurement_id_1", "measurement_id")
        position = {axis: _either(table, path, axis, f"sp_{axis}") for axis in POSITION_COLUMNS}
        second = table.get("measurement_id_2", np.full(len(first), NO_MEASUREMENT)).view(np.int64)
        columns = position | _modules(table, path, first)
        if "t" in table and np.isfinite(table["t"]).all() and table["t"].any():
            columns[TIME_COLUMN] = table["t"]
        columns |= _kept(source)
        with blaming(path):
            if "measurement_id_2" in table:
                require_unique(first[second == NO_MEASUREMENT], "measurement_id_1")
            return spacepoint_event(source.number, first, second, columns)


def spacepoint_event(number: int, first: Array, second: Array, columns: Mapping[str, Array]) -> Event:
    """A checked event, from the ids of each spacepoint's two measurements and its other columns."""
    if (negative := (first < 0) | (second < NO_MEASUREMENT)).any():
        raise EventError(f"the measurement id in row {np.argmax(negative) + 1} is out of range")
    index = np.arange(len(first))
    origin = dict(zip(acts_ids.SPACEPOINT_COLUMNS, (first, second, index), strict=True))
    hit_id = first if len(np.unique(first)) == len(first) else index
    return checked_event(Event(number, {"hit_id": hit_id, **columns, **origin}))


def _kept(source: Source) -> dict[str, Array]:
    """The columns that `table.keep` names, as the file has them."""
    if not (names := source.options.layout.keep):
        return {}
    table = FlatTable(source.path)
    with blaming(source.path):
        columns = {name: table.kept_column(name) for name in names}
    values = read_table(source.path, dict.fromkeys(columns.values(), np.float64), may_be_nan=columns.values())
    return {name: values[column] for name, column in columns.items()}


def measurement_positions(table: Mapping[str, Array], source: Source) -> dict[str, Array]:
    """The ids and positions of measurements. One with no global position is placed on its surface."""
    count = len(table["measurement_id"])
    position = np.column_stack([table.get(name, np.full(count, np.nan)) for name in _GLOBAL])
    if (unplaced := np.isnan(position).any(axis=1)).any():
        position[unplaced] = _from_local(table, unplaced, source.geometry.file_for(source.path))
    return {"hit_id": table["measurement_id"], **dict(zip(POSITION_COLUMNS, position.T, strict=True))}


def _from_local(table: Mapping[str, Array], rows: Array, detectors: Path | None) -> Array:
    lack = f"measurement {table['measurement_id'][rows][0]} has no global_x, global_y and global_z"
    if missing := [name for name in _LOCAL if name not in table]:
        raise EventError(f"missing column {', '.join(missing)}, and {lack}")
    if detectors is None or not is_acts_geometry(detectors):
        raise EventError(f"{lack}, so ACTS's detectors.csv is needed; put it beside the events, or set `detector`")
    local = np.column_stack([table[name][rows] for name in _LOCAL])
    if not np.isfinite(local).all():
        raise EventError(f"measurement {table['measurement_id'][rows][~np.isfinite(local).all(1)][0]} has no position")
    return place_on_surfaces(detectors, table["geometry_id"][rows], local)


def _either(table: Mapping[str, Array], path: Path, name: str, other: str) -> Array:
    if name not in table and other not in table:
        raise EventError(f"{path}: missing column {name} (or {other})")
    return table[name] if name in table else table[other]


def _modules(table: Mapping[str, Array], path: Path, first: Array) -> dict[str, Array]:
    for name in ("geometry_id_1", "geometry_id"):
        if name in table:
            return decode_geometry_id(table[name])
    given = {name: table[name] for name in GEOMETRY_COLUMNS if name in table}
    if given or (beside := find_part(path, "measurements")) is None:
        return given
    measurements = read_table(beside, {"measurement_id": np.int64, "geometry_id": np.uint64})
    rows = rows_of(first, measurements["measurement_id"])
    if (rows < 0).any():
        raise EventError(f"{beside}: it lacks measurement {first[rows < 0][0]}, which {path.name} refers to")
    return decode_geometry_id(measurements["geometry_id"][rows])
