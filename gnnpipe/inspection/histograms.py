"""Scores' distributions, as JSON values. Each kind of score has fixed bins, so that events add up."""

import numpy as np

from gnnpipe.evaluation.rates import Figures
from gnnpipe.event import Array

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
