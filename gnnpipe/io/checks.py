"""The checks that every array, event and graph passes, whether it comes from a file or from memory.

Conversions never lose a value silently. Their argument `what` names the array in errors.
"""

import logging
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import TypeVar, get_args

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from gnnpipe.errors import EventError
from gnnpipe.event import GEOMETRY_COLUMNS, POSITION_COLUMNS, TIME_COLUMN, Array, Cells, Event, event_name
from gnnpipe.io.snapshot import ScoreKind, Snapshot
from gnnpipe.limits import check_edges, check_hits
from gnnpipe.tracks import PARAMETER_COLUMNS, current_parameters

_T = TypeVar("_T")
# Up to here, float32 resolves a picosecond.
_FAR_NS = 1e4
_FIRST_LOOK = 200
_WHY_IDS_REPEAT = (
    "each hit needs one row, with an id of its own. If these are several events, name their column in "
    "`table.columns.event_id`"
)
_MOST_FEATURES = 1 << 16


@contextmanager
def blaming(source: Path | str) -> Iterator[None]:
    """Put the name of a file or an event in front of the block's errors."""
    try:
        yield
    except EventError as error:
        raise EventError(f"{source}: {error}") from error
    except OSError as error:
        raise EventError(f"{source}: cannot be read: {error.strerror or error}") from error


@lru_cache(maxsize=4096)
def warn_once(message: str) -> None:
    """For what holds for every event of a file or a folder."""
    _log.warning("%s", message)


def file_version(path: Path) -> tuple[int, ...]:
    """A value that changes whenever the file does. It has no inode number, which may differ between machines."""
    status = stored_in(path).stat()
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns


def stored_in(path: Path) -> Path:
    """The file itself, or the zip archive if the path leads into one."""
    if ".zip/" not in str(path).lower():
        return path
    return next((above for above in path.parents if above.suffix.lower() == ".zip" and above.is_file()), path)


def cached_by_file(size: int) -> Callable[[Callable[[Path], _T]], Callable[[Path], _T]]:
    """Keep the results of a function of a path, each for as long as its file stays the same."""

    def decorate(read: Callable[[Path], _T]) -> Callable[[Path], _T]:
        cached = lru_cache(size)(lambda path, version: read(path))

        def current(path: Path) -> _T:
            with blaming(path):
                version = file_version(path)
            return cached(path.absolute(), version)

        return current

    return decorate


def as_numbers(values: ArrayLike, what: str) -> Array:
    try:
        array = np.asarray(values)
        if hasattr(values, "filled") and np.ma.is_masked(values):
            array = np.where(np.ma.getmaskarray(np.asanyarray(values)), np.nan, array)
    except (ValueError, TypeError) as error:
        raise EventError(f"{what} is not an array of numbers: {error}") from error
    if array.size == 0 and array.dtype.kind not in "biuf":
        return array.astype(np.int64)
    if array.dtype.kind not in "biuf":
        raise EventError(f"{what} must hold numbers, not {array.dtype}")
    return array


def as_integers(values: ArrayLike, dtype: DTypeLike, what: str) -> Array:
    array = as_numbers(values, what)
    if array.dtype.kind == "f":
        _refuse(array, ~np.isfinite(array) | (array != np.floor(array)), what, "must be a whole number")
        exact_below = 2.0 ** (np.finfo(array.dtype).nmant + 1)
        _refuse(array, np.abs(array) >= exact_below, what, f"is too large to be exact in {array.dtype}; use integers")
        array = array.astype(np.int64)
    if not np.can_cast(array.dtype, dtype):
        limits = np.iinfo(np.dtype(dtype).name)
        _refuse(array, (array < limits.min) | (array > limits.max), what, f"is out of range for {limits.dtype}")
    return np.asarray(array, dtype, order="C")


def as_floats(values: ArrayLike, dtype: DTypeLike, what: str) -> Array:
    array = as_numbers(values, what)
    with np.errstate(over="ignore", invalid="ignore"):
        converted = np.asarray(array, dtype, order="C")
    _refuse(array, ~np.isfinite(converted), what, f"must be a finite {converted.dtype} number")
    return converted


def as_times(values: ArrayLike, ns_per_unit: float, what: str) -> Array:
    """One event's times in ns. If they are far from 0, they count from the earliest, so that float32 resolves them."""
    times = as_numbers(values, what)
    known = times[np.isfinite(times)]
    if known.size and abs(float(known.min())) * ns_per_unit > _FAR_NS:
        times = times - known.min()
    with np.errstate(over="ignore"):
        return (times.astype(np.float64) * ns_per_unit).astype(np.float32)


def as_parameters(values: ArrayLike, tracks: int | str, what: str) -> Array:
    """A stored table of track parameters, with today's columns. NaN stands for what could not be measured."""
    array = as_numbers(values, what)
    as_floats(np.where(np.isnan(array), 0, array), np.float32, what)
    require_shape(array, (tracks, "P"), what)
    require_shape(array := current_parameters(array.astype(np.float32)), (tracks, len(PARAMETER_COLUMNS)), what)
    return array


def as_dtype(values: ArrayLike, dtype: DTypeLike, what: str) -> Array:
    return (as_floats if np.dtype(dtype).kind == "f" else as_integers)(values, dtype, what)


def require_shape(array: Array, shape: tuple[int | str, ...], what: str) -> None:
    """A letter in `shape` stands for any length."""
    if array.ndim != len(shape) or any(
        isinstance(want, int) and want != got for want, got in zip(shape, array.shape, strict=True)
    ):
        expected, found = (",".join(map(str, lengths)) for lengths in (shape, array.shape))
        raise EventError(f"{what} has shape [{found}], but [{expected}] is needed")


def require_unique(ids: Array, what: str, remedy: str = "each row needs an id of its own") -> None:
    if (ids[1:] > ids[:-1]).all():
        return
    ordered = np.sort(ids)
    repeated = ordered[1:][ordered[1:] == ordered[:-1]]
    if len(repeated):
        raise EventError(f"{what} {repeated[0]} is repeated; {remedy}")


def rows_of(wanted: Array, ids: Array) -> NDArray[np.int64]:
    """The row of each wanted id among the unique `ids`, or -1."""
    if not len(ids):
        return np.full(len(wanted), -1, np.int64)
    order = np.argsort(ids)
    rows = order[np.searchsorted(ids[order], wanted).clip(max=len(ids) - 1)]
    return np.where(ids[rows] == wanted, rows, -1)


def _refuse(array: Array, bad: Array, what: str, rule: str) -> None:
    if bad.any():
        index = np.unravel_index(np.argmax(bad), bad.shape)
        place = f"in row {index[0] + 1}" if len(index) == 1 else f"at {[int(i) for i in index]}"
        value = "NaN" if array[index] != array[index] else array[index]
        raise EventError(f"{what} {rule}: found {value} {place}")


HIT_DTYPES: dict[str, DTypeLike] = {
    "hit_id": np.int64,
    **dict.fromkeys(POSITION_COLUMNS, np.float32),
    **dict.fromkeys(GEOMETRY_COLUMNS, np.int32),
}
NODE_DTYPES: dict[str, DTypeLike] = HIT_DTYPES | {"r": np.float32, "phi": np.float32}
CELL_DTYPES: dict[str, DTypeLike] = {"hit_id": np.int64, "ch0": np.int32, "ch1": np.int32, "value": np.float32}

_log = logging.getLogger(__name__)


def checked_event(event: Event) -> Event:
    """The event with the dtypes that `Event` promises; hit ids default to row numbers. Raises EventError."""
    missing = [name for name in POSITION_COLUMNS if name not in event.hits]
    if missing:
        raise EventError(f"the hits have no column {', '.join(missing)}; x, y and z are always needed")
    hits = dict(event.hits)
    if "event_id" in hits and len(numbers := np.unique(hits["event_id"])) > 1:
        raise EventError(f"the hits are of several events ({numbers[0]}, {numbers[1]}); make an Event of each")
    if TIME_COLUMN in hits:
        hits[TIME_COLUMN] = as_times(hits[TIME_COLUMN], 1.0, f"column {TIME_COLUMN}")
    hits = _checked_hits(hits, HIT_DTYPES)
    cells = None if event.cells is None else _checked_cells(event.cells, hits, event.number)
    return Event(event.number, hits, cells, event.geometry)


def without_idle_modules(event: Event) -> Event:
    """The event without its `module_id` if each layer has only one.

    Such a column says nothing, but would keep a track from taking both hits where two modules overlap.
    """
    hits = event.hits
    if "module_id" not in hits or event.geometry is not None:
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
