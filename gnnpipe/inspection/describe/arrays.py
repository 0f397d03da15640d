"""What one array holds, as JSON values. Mapped files are read a block at a time.

Scores' distributions, as JSON values. Each kind of score has fixed bins, so that events add up.
"""

import re
from collections.abc import Iterator, Sequence
from typing import Literal

import numpy as np

from gnnpipe.evaluation.rates import Figures
from gnnpipe.event import Array
from gnnpipe.io.run.dump import DUMP_ARRAYS, as_vector
from gnnpipe.limits import check_edges

_BINS = {"probabilities": np.linspace(0, 1, 21), "logits": np.linspace(-12, 12, 25)}
_FARTHEST = 1e300  # The span between the ends must not overflow.
_COUNTS = ("counts", "true", "false")


def score_histogram(
    scores: Array, kind: str | None, is_true: Array | None = None, judged: Array | None = None
) -> Figures:
    """The outer bins take what lies beyond them. Edges that are not `judged` are neither true nor false."""
    scores = scores.reshape(-1)
    edges = _BINS[kind] if kind in _BINS else _bins_for(scores)
    open_ended = np.array([-np.inf, *edges[1:-1], np.inf], scores.dtype if scores.dtype.kind == "f" else float)

    def count(values: Array) -> list[int]:
        return [int(each) for each in np.histogram(values, open_ended)[0]]

    histogram: Figures = {"kind": kind, "bin_edges": [float(f"{edge:.6g}") for edge in edges], "counts": count(scores)}
    histogram["nan"] = len(scores) - sum(histogram["counts"])
    if is_true is not None:
        histogram["true"] = count(scores[is_true])
        histogram["false"] = count(scores[~is_true if judged is None else ~is_true & judged])
    return histogram


def add_histograms(total: Figures | None, more: Figures) -> Figures:
    """Scores of unknown kind have bins of their own; of those, only the first event's are kept."""
    if total is None or total["bin_edges"] != more["bin_edges"]:
        return total or more | {"events": 1}
    sums = {key: np.add(total.get(key, 0), more[key]).tolist() for key in _COUNTS if key in more}
    return total | sums | {"nan": total["nan"] + more["nan"], "events": total["events"] + 1}


def _bins_for(scores: Array) -> Array:
    finite = np.isfinite(scores)
    if not finite.any():
        return _BINS["probabilities"]
    first = scores[np.argmax(finite)]
    low, high = float(scores.min(where=finite, initial=first)), float(scores.max(where=finite, initial=first))
    if low >= 0 and high <= 1:
        return _BINS["probabilities"]
    low, high = np.clip([np.floor(low), max(np.ceil(high), np.floor(low) + 1)], -_FARTHEST, _FARTHEST)
    return np.linspace(low, high, 21)


Role = Literal["edge_index", "scores", "track_id"]

_BLOCK_VALUES = 1 << 21
_MOST_COLUMNS = 64
_DENSE_NODES = 1 << 26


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


def describe_array(array: Array, names: Sequence[str] | None = None) -> Figures:
    """Ranges and means are of the finite values. A matrix's columns are described too."""
    figures: Figures = {"shape": list(array.shape), "dtype": array.dtype.name, "bytes": array.nbytes}
    if array.dtype.kind not in "biuf":
        return figures
    is_wide = array.ndim != 2 or array.shape[1] > _MOST_COLUMNS or (len(array) == 2 and array.dtype.kind != "f")
    if is_wide or array.shape[1] == 0 or (array.shape[1] == 1 and not names):
        return figures | _ranges(array.reshape(-1, order="A"))
    if names is None or len(names) != array.shape[1]:
        names = [f"column_{at}" for at in range(array.shape[1])]
    columns = [{"name": name, **_ranges(column)} for name, column in zip(names, array.T, strict=True)]
    return figures | _ranges(array.reshape(-1, order="A")) | {"columns": columns}


def describe_role(role: Role | None, array: Array, nodes: int | None = None, kind: str | None = None) -> Figures:
    if role == "edge_index":
        return {"graph": describe_edges(array, nodes)}
    if role == "scores":
        return {"scores": score_histogram(array, kind)}
    return {"tracks": describe_tracks(as_vector(array))} if role == "track_id" else {}


def describe_edges(edge_index: Array, nodes: int | None) -> Figures:
    """`duplicate_edges` repeat an earlier edge; `reversed_edges` are the pairs that are there in both directions.

    Without `nodes`, the highest number is taken for the last node. Edges to no node are only counted.
    """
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
    return {
        "nodes": nodes,
        "edges": edges,
        "undirected_edges": len(keys) - duplicates - reversals,
        "self_loops": int((source == target).sum()),
        "duplicate_edges": duplicates,
        "reversed_edges": reversals,
        "out_of_range_edges": edges - len(keys),
        "isolated_nodes": nodes - int(np.count_nonzero(degree)),
        "degree": {
            "min": int(degree.min()) if nodes and span == nodes else 0,
            "mean": 2 * len(keys) / nodes if nodes else 0.0,
            "max": int(degree.max(initial=0)),
            "max_in": int(arriving.max(initial=0)),
            "max_out": int(leaving.max(initial=0)),
        },
    }


def describe_tracks(track_id: Array) -> Figures:
    sizes = np.unique(track_id[track_id > 0], return_counts=True)[1]
    lengths = _ranges(sizes)
    return {
        "tracks": len(sizes),
        "hits": len(track_id),
        "hits_on_tracks": int(sizes.sum()),
        "hits_per_track": {key: lengths[key] for key in ("min", "mean", "max")},
    }


def _ranges(values: Array) -> Figures:
    lows, highs, total, nan, finite = [], [], 0.0, 0, 0
    for block in _blocks(values):
        if block.dtype.kind == "f" and not (is_finite := np.isfinite(block)).all():
            nan += int(np.isnan(block).sum())
            block = block[is_finite]
        if len(block):
            lows.append(block.min())
            highs.append(block.max())
            with np.errstate(over="ignore", invalid="ignore"):
                total += float(block.sum(dtype=np.float64))
            finite += len(block)
    return {
        "min": min(lows, default=None),
        "max": max(highs, default=None),
        "mean": total / finite if finite else None,
        "nan": nan,
        "inf": len(values) - finite - nan,
    }


def _blocks(values: Array) -> Iterator[Array]:
    return (values[start : start + _BLOCK_VALUES] for start in range(0, len(values), _BLOCK_VALUES))
