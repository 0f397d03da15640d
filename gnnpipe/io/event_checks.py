"""The checks that every event and graph passes, whether it comes from a file or from memory."""

import logging
import re
from collections.abc import Mapping
from dataclasses import replace
from typing import get_args

import numpy as np
from numpy.typing import DTypeLike

from gnnpipe.errors import EventError
from gnnpipe.event import (
    GEOMETRY_COLUMNS,
    POSITION_COLUMNS,
    SHAPE_COLUMNS,
    TIME_COLUMN,
    Array,
    Cells,
    Event,
    event_name,
)
from gnnpipe.io.checks import (
    as_dtype,
    as_floats,
    as_integers,
    as_numbers,
    as_parameters,
    as_times,
    require_shape,
    require_unique,
    warn_once,
)
from gnnpipe.io.snapshot import ScoreKind, Snapshot
from gnnpipe.limits import check_edges, check_hits

HIT_DTYPES: dict[str, DTypeLike] = {
    "hit_id": np.int64,
    **dict.fromkeys(POSITION_COLUMNS, np.float32),
    **dict.fromkeys(GEOMETRY_COLUMNS, np.int32),
}
NODE_DTYPES: dict[str, DTypeLike] = HIT_DTYPES | {"r": np.float32, "phi": np.float32}
CELL_DTYPES: dict[str, DTypeLike] = {"hit_id": np.int64, "ch0": np.int32, "ch1": np.int32, "value": np.float32}

_FIRST_LOOK = 200
_WHY_IDS_REPEAT = (
    "each hit needs one row, with an id of its own. If these are several events, name their column in "
    "`table.columns.event_id`"
)
_LIKE_HIT_ID = re.compile(r"(h|hit[ _]?)?id", re.IGNORECASE)
_LIKE_EVENT_ID = re.compile(r"i?(event|evt)[ _]?(id|nr|no|num|number)?", re.IGNORECASE)
_MOST_FEATURES = 1 << 16

_log = logging.getLogger(__name__)


def checked_event(event: Event) -> Event:
    """The event with the dtypes that `Event` promises; hit ids default to row numbers. Raises EventError."""
    missing = [name for name in POSITION_COLUMNS if name not in event.hits]
    if missing:
        raise EventError(f"the hits have no column {', '.join(missing)}; x, y and z are always needed")
    hits = dict(event.hits)
    if "event_id" in hits and len(numbers := np.unique(hits["event_id"])) > 1:
        raise EventError(f"the hits are of several events ({numbers[0]}, {numbers[1]}); make an Event of each")
    _doubt_names(hits)
    if TIME_COLUMN in hits:
        hits[TIME_COLUMN] = as_times(hits[TIME_COLUMN], 1.0, f"column {TIME_COLUMN}")
    hits = _checked_hits(hits, HIT_DTYPES)
    cells = None if event.cells is None else _checked_cells(event.cells, hits, event.number)
    return Event(event.number, hits, cells, event.geometry)


def _doubt_names(hits: Mapping[str, Array]) -> None:
    """A reader knows the other names of ids and events, but hits that are made in memory must have ours."""
    for name in hits:
        if "hit_id" not in hits and _LIKE_HIT_ID.fullmatch(name):
            warn_once(f"The hits are numbered by their rows. If their column {name} has their ids, rename it to hit_id")
        elif _LIKE_EVENT_ID.fullmatch(name) and len(np.unique(hits[name])) > 1:
            warn_once(f"Hits with different values of the column {name} are taken as one event; make an Event of each")


def without_idle_modules(event: Event) -> Event:
    """The event without its `module_id` if each layer has only one.

    Such a column says nothing, but would keep a track from taking both hits where two modules overlap.
    """
    hits = event.hits
    if "module_id" not in hits or event.geometry is not None or SHAPE_COLUMNS[0] in hits:
        return event
    for rows in (slice(_FIRST_LOOK), slice(None)):
        ids = np.column_stack([hits[name][rows] for name in GEOMETRY_COLUMNS if name in hits]).astype(np.int64)
        layer = (ids[:, :-1] << np.array([0, 32])[: ids.shape[1] - 1]).sum(axis=1)
        _, first, place = np.unique(layer, return_index=True, return_inverse=True)
        if (ids[first[place], -1] != ids[:, -1]).any():
            return event
    return replace(event, hits={name: column for name, column in hits.items() if name != "module_id"})


def checked_snapshot(snapshot: Snapshot) -> Snapshot:
    """The graph with the dtypes and shapes that `Snapshot` promises. Raises EventError.

    Hit ids default to row numbers, scores may be [E], and gaps in the track numbers are closed.
    """
    names = tuple(snapshot.feature_names)
    for name in names:
        if name not in snapshot.hits:
            raise EventError(f"the feature {name!r} is not among the hit columns ({', '.join(snapshot.hits)})")
        if names.count(name) > 1 or name == "hit_id":
            raise EventError(f"the feature name {name!r} is taken; each feature needs a name of its own")
    hits = _checked_hits(snapshot.hits, NODE_DTYPES | dict.fromkeys(names, np.float32))
    nodes = len(hits["hit_id"])
    edge_index = _checked_edges(snapshot.edge_index, nodes)
    edges = edge_index.shape[1]
    edge_features, edge_feature_names = _checked_edge_features(snapshot, edges)
    scores = None if snapshot.scores is None else _checked_scores(snapshot.scores, snapshot.score_kind, edges)
    track_id = None if snapshot.track_id is None else _checked_track_id(snapshot.track_id, nodes)
    return Snapshot(
        hits=hits,
        feature_names=names,
        edge_index=edge_index,
        edge_features=edge_features,
        edge_feature_names=edge_feature_names,
        scores=scores,
        score_kind=None if scores is None else snapshot.score_kind,
        track_id=track_id,
        track_parameters=_checked_parameters(snapshot.track_parameters, track_id),
    )


def ready_graph(hits: Mapping[str, Array], edge_index: Array, scores: Array | None) -> Snapshot:
    """Another program's graph, not yet checked, with the features r, phi and z. Scores in [0, 1] are probabilities."""
    names: tuple[str, ...] = ()
    if "x" in hits:
        x, y = hits["x"].astype(np.float64), hits["y"].astype(np.float64)
        hits = {"r": np.sqrt(x * x + y * y).astype(np.float32), "phi": np.arctan2(y, x).astype(np.float32), **hits}
        names = ("r", "phi", "z")
    if scores is None:
        return Snapshot(hits, names, edge_index)
    kind: ScoreKind = "probabilities" if ((scores >= 0) & (scores <= 1)).all() else "logits"
    return Snapshot(hits, names, edge_index, scores=scores[:, None] if scores.ndim == 1 else scores, score_kind=kind)


def _checked_hits(hits: Mapping[str, Array], dtypes: Mapping[str, DTypeLike]) -> dict[str, Array]:
    columns = _checked_columns(hits, dtypes, "column")
    check_hits(rows := len(next(iter(columns.values()), ())), "the event")
    if "hit_id" not in columns:
        return {"hit_id": np.arange(rows, dtype=np.int64), **columns}
    require_unique(columns["hit_id"], "hit_id", _WHY_IDS_REPEAT)
    return columns


def _checked_cells(cells: Cells, hits: Mapping[str, Array], number: int) -> Cells:
    """Cells of unknown hits are dropped and not refused, since users remove hits but keep all the cells."""
    columns = _checked_columns({name: getattr(cells, name) for name in CELL_DTYPES}, CELL_DTYPES, "the cells' column")
    known = np.isin(columns["hit_id"], hits["hit_id"])
    if known.all():
        return Cells(**columns)
    message = "%s: ignoring %d cells of hits that it does not have; check that its hits are not truncated"
    _log.warning(message, event_name(number), (~known).sum())
    return Cells(**{name: column[known] for name, column in columns.items()})


def _checked_columns(columns: Mapping[str, Array], dtypes: Mapping[str, DTypeLike], label: str) -> dict[str, Array]:
    checked: dict[str, Array] = {}
    for name, values in columns.items():
        what = f"{label} {name}"
        column = as_dtype(values, dtypes[name], what) if name in dtypes else _extra_column(values, what)
        require_shape(column, ("N",), what)
        checked[name] = column
        first = next(iter(checked))
        if len(column) != len(checked[first]):
            raise EventError(f"{what} has {len(column)} rows, but {first} has {len(checked[first])}")
    return checked


def _extra_column(values: Array, what: str) -> Array:
    """A user's own column. It may hold NaN, since only the user knows what it means."""
    array = as_numbers(values, what)
    if array.dtype.kind == "f":
        with np.errstate(over="ignore", invalid="ignore"):
            return np.asarray(array, np.float32, order="C")
    if array.dtype in (np.bool_, np.int32):
        return np.asarray(array, order="C")
    return as_integers(array, np.int64, what)


def _checked_edges(values: Array, nodes: int) -> Array:
    edge_index = as_integers(values, np.int64, "edge_index")
    require_shape(edge_index, (2, "E"), "edge_index")
    check_edges(edge_index.shape[1])
    if edge_index.size and (edge_index.min() < 0 or edge_index.max() >= nodes):
        edge = np.argmax(((edge_index < 0) | (edge_index >= nodes)).any(axis=0))
        source, target = edge_index[:, edge]
        fault = "has a negative node" if min(source, target) < 0 else f"points past the {nodes} nodes"
        raise EventError(f"edge {edge} of edge_index, ({source}, {target}), {fault}; nodes are row numbers from 0")
    return edge_index


def _checked_edge_features(snapshot: Snapshot, edges: int) -> tuple[Array | None, tuple[str, ...]]:
    if snapshot.edge_features is None:
        return None, ()
    features = as_floats(snapshot.edge_features, np.float32, "edge_features")
    names = tuple(snapshot.edge_feature_names)
    if features.ndim == 2 and features.shape[1] > _MOST_FEATURES:
        raise EventError(f"edge_features has {features.shape[1]:,} columns; it must be [edges, features]")
    require_shape(features, (edges, len(names) or "G"), "edge_features")
    return features, names or tuple(f"edge_feature_{i}" for i in range(features.shape[1]))


def _checked_scores(values: Array, kind: ScoreKind | None, edges: int) -> Array:
    scores = as_floats(values, np.float32, "scores")
    require_shape(scores, (edges,) if scores.ndim == 1 else (edges, 1), "scores")
    if kind not in (None, *get_args(ScoreKind)):
        raise EventError(f"the scores' kind must be logits or probabilities, not {kind!r}")
    if kind == "probabilities" and edges and (scores.min() < 0 or scores.max() > 1):
        raise EventError(f"scores are said to be probabilities, but range from {scores.min()} to {scores.max()}")
    return scores.reshape(edges, 1)


def _checked_parameters(values: Array | None, track_id: Array | None) -> Array | None:
    if values is None:
        return None
    tracks = 0 if track_id is None else int(track_id.max(initial=0))
    return as_parameters(values, tracks, "track_parameters, with a row for each track,")


def _checked_track_id(values: Array, nodes: int) -> Array:
    track_id = as_integers(values, np.int64, "track_id")
    require_shape(track_id, (nodes,), "track_id")
    if nodes and track_id.min() < 0:
        raise EventError(f"track_id holds {track_id.min()}; number the tracks from 1, with 0 for none")
    return np.searchsorted(np.union1d(track_id, [0]), track_id).astype(np.int64)
