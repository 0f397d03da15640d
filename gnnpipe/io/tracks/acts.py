"""Tracks in ACTS's formats: `prototracks.csv`, which is also written, and its CSV and Parquet tables of tracks.

ACTS's tracks may share hits. Every function raises EventError.
"""

import csv
import logging
import re
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pyarrow as pa

from gnnpipe.errors import EventError
from gnnpipe.event import POSITION_COLUMNS, Array, Event
from gnnpipe.io.acts_ids import FIRST_MEASUREMENT, measurement_ids, track_hits, track_measurements
from gnnpipe.io.checks import as_integers, blaming
from gnnpipe.io.readers.acts_parquet import read_event_row
from gnnpipe.io.tables.csv import column_key, find_column, find_header, read_table, read_utf8, write_table
from gnnpipe.io.tables.parquet import column_values, parquet_columns
from gnnpipe.io.tracks.result import EventResult
from gnnpipe.tracks import PARAMETER_COLUMNS, Tracks

MEASUREMENT_LIST = "Measurements_ID"

_PERIGEE = ("d0", "z0", "phi", "theta", "qop")
_ID_LIST = re.compile(r"\[\s*(?:\d{1,18}\s*,\s*)*(?:\d{1,18}\s*)?\]", re.ASCII)
# If the tracks are this event's, at least its pixel hits lie where the file says.
_SAME_PLACE_MM, _LEAST_IN_PLACE = 1.0, 0.1

_log = logging.getLogger(__name__)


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


def read_prototracks(path: Path, event: Event) -> Tracks:
    """Read `trackId,measurementId,x,y,z`, which has a row for each measurement of each track."""
    dtypes = {"trackId": np.int64, "measurementId": np.int64, **dict.fromkeys(POSITION_COLUMNS, np.float64)}
    table = read_table(path, dtypes, optional=POSITION_COLUMNS)
    track = np.where(table["trackId"] < 0, 0, np.unique(table["trackId"], return_inverse=True)[1] + 1)
    entry, row = _hits_of(path, event, track, table["measurementId"])
    if len(row) and all(axis in table for axis in POSITION_COLUMNS):
        distance = np.linalg.norm([table[axis][entry] - event.hits[axis][row] for axis in POSITION_COLUMNS], axis=0)
        if (distance < _SAME_PLACE_MM).mean() < _LEAST_IN_PLACE:
            raise EventError(
                f"{path}: its measurements are {np.median(distance):,.0f} mm from those of the same ids in event "
                f"{event.number}; pass the events that these tracks were found in, with ACTS's own ids"
            )
    return _tracks(event, track[entry], row)


def read_track_summaries(path: Path, event: Event) -> Tracks:
    """Read a row for each track, as `CsvTrackWriter` writes `tracks_ckf.csv` and `tracks_ambi.csv`."""
    with blaming(path):
        text = read_utf8(path)
        header = find_header(text, lambda name: column_key(name) == column_key(MEASUREMENT_LIST), 1)
        place = header.names.index(find_column(MEASUREMENT_LIST, header.names) or "")
        lines = text[header.end :].decode(errors="replace").splitlines()
        try:
            rows = [row for row in csv.reader(lines, delimiter=header.separator, skipinitialspace=True) if any(row)]
        except csv.Error as error:
            raise EventError(f"this is not a CSV table ({error})") from error
        for number, row in enumerate(rows, 1):
            if len(row) != len(header.names) or not _ID_LIST.fullmatch(row[place].strip()):
                raise EventError(f'row {number} is damaged: its {MEASUREMENT_LIST} must be a list such as "[4,7,9]"')
    lists = [re.findall(r"\d+", row[place]) for row in rows]
    track = np.repeat(np.arange(1, len(lists) + 1), list(map(len, lists)))
    entry, hit = _hits_of(path, event, track, np.array([int(each) for ids in lists for each in ids], np.int64))
    return _tracks(event, track[entry], hit)


def read_listed_tracks(path: Path, event: Event) -> Tracks:
    """Read ACTS's and ColliderML's Parquet, in which an event is one row with a list of hits for each track."""
    names = [name for name, _ in parquet_columns(path)]
    # `hit_ids` are positions in the Parquet table of hits, which spacepoints know nothing of.
    of_measurements = "hit_ids" not in names or FIRST_MEASUREMENT in event.hits
    column = "measurement_ids" if of_measurements else "hit_ids"
    if column not in names:
        raise EventError(f"{path}: missing column {column}; pass the Parquet table of hits that these tracks refer to")
    perigee = _PERIGEE if set(_PERIGEE) <= set(names) else ()
    table = read_event_row(path, event.number, [column, *perigee])
    with blaming(f"{path}, event {event.number}"):
        sizes = _list_sizes(table, column)
        ids = as_integers(column_values(table, column), np.int64, f"column {column}")
        parameters = _parameters({name: column_values(table, name) for name in perigee}, sizes) if perigee else None
    track = np.repeat(np.arange(1, len(sizes) + 1), sizes)
    if of_measurements:
        entry, row = _hits_of(path, event, track, ids)
        track, ids = track[entry], event.hits["hit_id"][row]
    return Tracks.from_columns({"hit_id": ids, "track_id": track}, parameters)


def _list_sizes(table: pa.Table, name: str) -> Array:
    tracks = table[name][0].as_py()
    if not isinstance(tracks, list) or not all(isinstance(hits, list) for hits in tracks):
        raise EventError(f"column {name} must hold a list of ids for each track, but is empty or {table[name].type}")
    return np.array([len(hits) for hits in tracks], np.int64)


def _parameters(perigee: dict[str, Array], sizes: Array) -> dict[str, Array]:
    """Convert ACTS's perigee parameters to gnnpipe's columns. The tables give no uncertainties."""
    for name, values in perigee.items():
        if len(values) != len(sizes):
            raise EventError(f"{name} has {len(values)} values for {len(sizes)} tracks")
    d0, z0, phi, theta, qop = (perigee[name].astype(np.float64) for name in _PERIGEE)
    with np.errstate(all="ignore"):
        known = {"pt": np.sin(theta) / np.abs(qop), "eta": -np.log(np.tan(theta / 2)), "phi": phi, "d0": d0, "z0": z0}
        known["p"] = 1 / np.abs(qop)
    fitted = np.isfinite(list(known.values())).all(axis=0)
    columns = {name: np.full(len(sizes), np.nan) for name in PARAMETER_COLUMNS} | known
    columns |= {"track_id": np.arange(1, len(sizes) + 1), "hits": sizes, "charge": np.sign(qop)}
    return {name: column[fitted] for name, column in columns.items()}


def _hits_of(path: Path, event: Event, track: Array, measurement: Array) -> tuple[Array, Array]:
    """Like `track_hits`. Some measurements may be in no hit, since ACTS often makes spacepoints of the pixels alone."""
    entry, row = track_hits(event.hits, track, measurement)
    unknown = ~np.isin(measurement, measurement_ids(event.hits))
    if unknown.any() and unknown.all():
        raise EventError(f"{path}: none of its measurements is in event {event.number}; are these another event's?")
    if unknown.any():
        _log.warning("%s: ignoring %d measurements on tracks that are in no hit of the event", path, unknown.sum())
    return entry, row


def _tracks(event: Event, track: Array, row: Array) -> Tracks:
    return Tracks.from_columns({"hit_id": event.hits["hit_id"][row], "track_id": track})
