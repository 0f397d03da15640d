"""Describes what one array holds. Mapped files are read a block at a time."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from gnnpipe.evaluation.json_form import Inline
from gnnpipe.event import Array
from gnnpipe.inspection.describe.histogram import Histogram, score_histogram
from gnnpipe.io.run.dump import DUMP_ARRAYS
from gnnpipe.io.run.dump_reading import as_vector
from gnnpipe.limits import check_edges

Role = Literal["edge_index", "scores", "track_id"]

_BLOCK_VALUES = 1 << 21
_MOST_COLUMNS = 64
_DENSE_NODES = 1 << 26


@dataclass(frozen=True)
class Ranges:
    """The minimum, maximum and mean are those of the finite values. A matrix's column has a `name`."""

    min: float | None
    max: float | None
    mean: float | None
    nan: int
    inf: int
    name: str | None = None


@dataclass(frozen=True)
class GraphFacts:
    """`duplicate_edges` repeat an earlier edge, and `reversed_edges` are the pairs present in both directions."""

    nodes: int
    edges: int
    undirected_edges: int
    self_loops: int
    duplicate_edges: int
    reversed_edges: int
    out_of_range_edges: int
    isolated_nodes: int
    degree: dict[str, float]


@dataclass(frozen=True)
class TrackFacts:
    tracks: int
    hits: int
    hits_on_tracks: int
    hits_per_track: dict[str, float | None]


@dataclass(kw_only=True)
class Details:
    """What there is to say of arrays that hold edges, scores or tracks."""

    graph: GraphFacts | None = None
    scores: Histogram | None = None
    tracks: TrackFacts | None = None

    def add(self, role: Role | None, array: Array, nodes: int | None, score_kind: str | None) -> None:
        if role == "edge_index":
            self.graph = describe_edges(array, nodes)
        elif role == "scores":
            self.scores = score_histogram(array, score_kind)
        elif role == "track_id":
            self.tracks = describe_tracks(as_vector(array))


@dataclass
class ArrayFacts(Details):
    shape: tuple[int, ...]
    dtype: str
    bytes: int
    ranges: Inline[Ranges | None] = None
    columns: list[Ranges] | None = None


def array_role(name: str, array: Array) -> Role | None:
    """ACTS gives its files no fixed names and always two dimensions, so shape and dtype decide where names do not."""
    kind, is_vector = array.dtype.kind, as_vector(array).ndim == 1
    if name in DUMP_ARRAYS and name not in ("edge_index", "scores", "track_id"):
        return None
    if kind in "iu" and array.ndim == 2 and len(array) == 2 and name != "track_id":
        return "edge_index"
    if kind in "iu" and is_vector and "track" in name.lower():
        return "track_id"
    if kind == "f" and is_vector and (array.ndim == 2 or re.search("score|logit|prob|weight", name.lower())):
        return "scores"
    return None


def describe_array(array: Array, names: Sequence[str] | None = None) -> ArrayFacts:
    facts = ArrayFacts(array.shape, array.dtype.name, array.nbytes)
    if array.dtype.kind not in "biuf":
        return facts
    facts.ranges = _ranges(array.reshape(-1, order="A"))
    is_wide = array.ndim != 2 or array.shape[1] > _MOST_COLUMNS or (len(array) == 2 and array.dtype.kind != "f")
    if not is_wide and array.shape[1] > (0 if names else 1):
        if names is None or len(names) != array.shape[1]:
            names = [f"column_{at}" for at in range(array.shape[1])]
        facts.columns = [_ranges(column, name) for name, column in zip(names, array.T, strict=True)]
    return facts


def describe_edges(edge_index: Array, nodes: int | None) -> GraphFacts:
    """Without `nodes`, the highest number is taken for the last node. Edges to no node are only counted."""
    edges = edge_index.shape[1]
    check_edges(edges, "edge_index")
    if nodes is None:
        nodes = max(int(edge_index.max()) + 1, 0) if edges else 0
    if edges and (edge_index.min() < 0 or int(edge_index.max()) >= nodes):
        edge_index = edge_index[:, ((edge_index >= 0) & (edge_index < nodes)).all(axis=0)]
    span = nodes
    if nodes > _DENSE_NODES:  # Hit ids, say, in place of row numbers.
        used, ends = np.unique(edge_index, return_inverse=True)
        span, edge_index = len(used), ends.reshape(2, -1)
    source, target = edge_index.astype(np.int64, copy=False)
    leaving, arriving = np.bincount(source, minlength=span), np.bincount(target, minlength=span)
    degree = leaving + arriving

    # The lowest bit is the direction, so one sort finds both kinds of repeat.
    keys = np.sort((np.minimum(source, target) * span + np.maximum(source, target)) * 2 + (source > target))
    changes = keys[1:] ^ keys[:-1]
    duplicates, reversals = int((changes == 0).sum()), int((changes == 1).sum())
    degrees = {
        "min": int(degree.min()) if nodes and span == nodes else 0,
        "mean": 2 * len(keys) / nodes if nodes else 0.0,
        "max": int(degree.max(initial=0)),
        "max_in": int(arriving.max(initial=0)),
        "max_out": int(leaving.max(initial=0)),
    }
    loops, isolated = int((source == target).sum()), nodes - int(np.count_nonzero(degree))
    undirected, outside = len(keys) - duplicates - reversals, edges - len(keys)
    return GraphFacts(nodes, edges, undirected, loops, duplicates, reversals, outside, isolated, degrees)


def describe_tracks(track_id: Array, hit_id: Array | None = None) -> TrackFacts:
    """With `hit_id`, a hit that has a row for each of several tracks counts once."""
    sizes = np.unique(track_id[track_id > 0], return_counts=True)[1]
    lengths = {key: getattr(_ranges(sizes), key) for key in ("min", "mean", "max")}
    ids = np.arange(len(track_id)) if hit_id is None else hit_id
    return TrackFacts(len(sizes), len(np.unique(ids)), len(np.unique(ids[track_id > 0])), lengths)


def _ranges(values: Array, name: str | None = None) -> Ranges:
    lows, highs, total, nan, finite = [], [], 0.0, 0, 0
    for block in np.split(values, range(_BLOCK_VALUES, len(values), _BLOCK_VALUES)):
        if block.dtype.kind == "f" and not (is_finite := np.isfinite(block)).all():
            nan += int(np.isnan(block).sum())
            block = block[is_finite]
        if len(block):
            lows.append(block.min())
            highs.append(block.max())
            with np.errstate(over="ignore", invalid="ignore"):
                total += float(block.sum(dtype=np.float64))
            finite += len(block)
    mean = total / finite if finite else None
    return Ranges(min(lows, default=None), max(highs, default=None), mean, nan, len(values) - finite - nan, name)
