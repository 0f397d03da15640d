"""Histograms of edge scores. Each kind of score has fixed bins, so that events add up."""

from dataclasses import dataclass, replace

import numpy as np

from gnnpipe.event import Array

_BINS = {"probabilities": np.linspace(0, 1, 21), "logits": np.linspace(-12, 12, 25)}
_FARTHEST = 1e300  # The span between the ends must not overflow.


@dataclass
class Histogram:
    """The outer bins include what lies beyond them. Edges at unlabelled hits are neither `true` nor `false`."""

    kind: str | None
    bin_edges: list[float]
    counts: list[int]
    nan: int
    true: list[int] | None = None
    false: list[int] | None = None
    events: int | None = None


def score_histogram(scores: Array, kind: str | None, *labels: Array) -> Histogram:
    """The `labels`, if given, say of each edge whether it is true, and whether truth can judge it."""
    scores = scores.reshape(-1)
    edges = _BINS[kind] if kind in _BINS else _bins_for(scores)
    open_ended = np.array([-np.inf, *edges[1:-1], np.inf], scores.dtype if scores.dtype.kind == "f" else float)
    groups = [scores, scores[labels[0]], scores[~labels[0] & labels[1]]] if labels else [scores]
    counts, *judged = (np.histogram(group, open_ended)[0].tolist() for group in groups)
    return Histogram(kind, [float(f"{edge:.6g}") for edge in edges], counts, len(scores) - sum(counts), *judged)


def add_histograms(total: Histogram | None, more: Histogram) -> Histogram:
    """Scores of unknown kind get their own bins in each event. Then only the first event's are kept."""
    if total is None or total.bin_edges != more.bin_edges:
        return total or replace(more, events=1)
    keys = (key for key in ("counts", "true", "false") if getattr(more, key))
    sums = {key: np.add(getattr(total, key) or 0, getattr(more, key)).tolist() for key in keys}
    return replace(total, nan=total.nan + more.nan, events=(total.events or 0) + 1, **sums)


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
