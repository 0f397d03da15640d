"""ACTS's `prototracks.csv`: `trackId,measurementId,x,y,z`, a row for each measurement of each track.

ACTS's own tracks as tracks of an event's hits. They may share hits. Every function raises EventError.

The graph that a run's tracks were built from, and ACTS's `gnn-graph.csv`: `edge0,edge1,weight`.
"""

import csv
import logging
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from gnnpipe.errors import EventError
from gnnpipe.event import POSITION_COLUMNS, Array, Event
from gnnpipe.io.acts_ids import FIRST_MEASUREMENT, input_rows, measurement_ids, track_hits, track_measurements
from gnnpipe.io.checks import as_integers, blaming, rows_of
from gnnpipe.io.readers.acts_parquet import read_event_row
from gnnpipe.io.snapshot import Snapshot
from gnnpipe.io.tables.csv import column_key, find_column, find_header, read_table, read_text, write_table
from gnnpipe.io.tables.parquet import column_values, parquet_columns
from gnnpipe.io.tracks.result import EventResult
from gnnpipe.tracks import PARAMETER_COLUMNS, Tracks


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


MEASUREMENT_LIST = "Measurements_ID"

_PERIGEE = ("d0", "z0", "phi", "theta", "qop")
_ID_LIST = re.compile(r"\[\s*(?:\d{1,18}\s*,\s*)*(?:\d{1,18}\s*)?\]", re.ASCII)
# Of the right event's measurements, at least the pixels are where the file has them.
_SAME_PLACE_MM, _LEAST_IN_PLACE = 1.0, 0.1

_log = logging.getLogger(__name__)


def read_prototracks(path: Path, event: Event) -> Tracks:
    """`trackId,measurementId,x,y,z`."""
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
    """A row a track, as `CsvTrackWriter` writes `tracks_ckf.csv` and `tracks_ambi.csv`."""
    with blaming(path):
        text, _ = read_text(path)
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
    """ACTS's and ColliderML's Parquet: a row an event, with a list of hits for each track."""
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
    """In our columns. The tables give no uncertainties."""
    for name, values in perigee.items():
        if len(values) != len(sizes):
            raise EventError(f"{name} has {len(values)} values for {len(sizes)} tracks")
    d0, z0, phi, theta, qop = (perigee[name].astype(np.float64) for name in _PERIGEE)
    with np.errstate(all="ignore"):
        known = {"pt": np.sin(theta) / np.abs(qop), "eta": -np.log(np.tan(theta / 2)), "phi": phi, "d0": d0, "z0": z0}
    fitted = np.isfinite(list(known.values())).all(axis=0)
    columns = {name: np.full(len(sizes), np.nan) for name in PARAMETER_COLUMNS} | known
    columns |= {"track_id": np.arange(1, len(sizes) + 1), "hits": sizes, "charge": np.sign(qop)}
    return {name: column[fitted] for name, column in columns.items()}


def _hits_of(path: Path, event: Event, track: Array, measurement: Array) -> tuple[Array, Array]:
    """As `track_hits`. Measurements on no hit are fair, since ACTS often makes spacepoints of the pixels alone."""
    entry, row = track_hits(event.hits, track, measurement)
    unknown = ~np.isin(measurement, measurement_ids(event.hits))
    if unknown.any() and unknown.all():
        raise EventError(f"{path}: none of its measurements is in event {event.number}; are these another's tracks?")
    if unknown.any():
        _log.warning("%s: ignoring %d measurements on tracks that are in no hit of the event", path, unknown.sum())
    return entry, row


def _tracks(event: Event, track: Array, row: Array) -> Tracks:
    return Tracks.from_columns({"hit_id": event.hits["hit_id"][row], "track_id": track})


def write_graph_csv(path: Path, result: EventResult) -> None:
    """Nodes are the input's rows, which is what ACTS's spacepoint indices are."""
    graph, hits = joined_passes(result.graphs), result.source.hits
    index = input_rows(hits)[rows_of(graph.hits["hit_id"], hits["hit_id"])]
    source, target = index[graph.edge_index]
    write_table(path, {"edge0": source, "edge1": target, "weight": _weights(graph)[:, 0]})


def joined_passes(graphs: Sequence[Snapshot]) -> Snapshot:
    """The last graph, with the edges of the earlier passes that built tracks put before its own.

    An edge that several passes have is the latest one's. Scores of different kinds become probabilities.
    """
    last = graphs[-1]
    passes = [*(graph for graph in graphs[:-1] if graph.track_id is not None), last]
    if len(passes) == 1:
        return last
    edge_index = np.concatenate([graph.edge_index for graph in passes], axis=1)
    pair = edge_index[0] * len(last.hits["hit_id"]) + edge_index[1]
    keep = np.sort(len(pair) - 1 - np.unique(pair[::-1], return_index=True)[1])

    def joined(arrays: list[Array | None]) -> Array | None:
        present = [array for array in arrays if array is not None]
        return np.concatenate(present)[keep] if len(present) == len(passes) else None

    same_scores = len({(graph.score_kind, graph.scores is None) for graph in passes}) == 1
    same_features = len({graph.edge_feature_names for graph in passes}) == 1
    return replace(
        last,
        edge_index=edge_index[:, keep],
        scores=joined([graph.scores if same_scores else _weights(graph) for graph in passes]),
        score_kind=last.score_kind if same_scores else "probabilities",
        edge_features=joined([graph.edge_features for graph in passes]) if same_features else None,
        edge_feature_names=last.edge_feature_names if same_features else (),
    )


def _weights(graph: Snapshot) -> Array:
    """[E,1]. As in ACTS: the score after the sigmoid, or else 1."""
    if graph.scores is None:
        return np.ones((graph.edge_index.shape[1], 1), np.float32)
    if graph.score_kind != "logits":
        return graph.scores
    return np.asarray(np.exp(-np.logaddexp(0, -graph.scores.astype(np.float64))), np.float32)
