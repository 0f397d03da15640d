"""Compares edges and tracks by their hit ids, so that rows, order and numbering do not matter."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from gnnpipe.event import Array
from gnnpipe.inspection.diff.results import Example, Sets, Tolerances, TrackChange
from gnnpipe.tracks import Tracks


@dataclass(frozen=True)
class Edges:
    """`index` [2,E] holds rows of `hit_id`."""

    index: Array
    hit_id: Array
    scores: Array | None

    def example(self, edge: int) -> Example:
        score = None if self.scores is None else self.scores[edge]
        return Example(hits=self.hit_id[self.index[:, edge]].tolist(), score=score)


@dataclass(frozen=True)
class Pairing:
    """Edge `in_a[i]` of one graph is edge `in_b[i]` of the other. A repeated edge pairs as often as both have it."""

    in_a: Array
    in_b: Array
    only_a: Array
    only_b: Array
    reversed: int = 0


def pair_edges(a: Edges, b: Edges, undirected: bool) -> Pairing:
    if np.array_equal(a.hit_id, b.hit_id) and np.array_equal(a.index, b.index):
        every = np.arange(a.index.shape[1])
        if a.scores is None or b.scores is None or np.array_equal(a.scores, b.scores):
            return Pairing(every, every, every[:0], every[:0])
    ids = np.union1d(a.hit_id, b.hit_id)
    ends_a, ends_b = (np.searchsorted(ids, each.hit_id)[each.index] for each in (a, b))

    def keys(ends: Array, either_way: bool = undirected) -> Array:
        source, target = (ends.min(axis=0), ends.max(axis=0)) if either_way else ends
        key: Array = source * len(ids) + target
        return key

    keys_a, keys_b = keys(ends_a), keys(ends_b)
    order_a, order_b = _sorted(keys_a, a.scores), _sorted(keys_b, b.scores)
    keys_a, keys_b = keys_a[order_a], keys_b[order_b]
    repeat = np.arange(len(keys_a)) - np.searchsorted(keys_a, keys_a)
    partner = np.searchsorted(keys_b, keys_a) + repeat
    paired = np.append(keys_b, -1)[partner.clip(max=len(keys_b))] == keys_a
    only_a, only_b = np.sort(order_a[~paired]), np.sort(np.delete(order_b, partner[paired]))
    turned = np.isin(keys(ends_a[::-1, only_a]), keys(ends_b[:, only_b]))
    return Pairing(order_a[paired], order_b[partner[paired]], only_a, only_b, int(turned.sum()))


def _sorted(keys: Array, scores: Array | None) -> Array:
    """Sort the repeats of an edge by score, so that their order does not matter either."""
    order = np.argsort(keys, kind="stable")
    if scores is not None and (np.diff(keys[order]) == 0).any():
        return np.lexsort((scores, keys))
    return order


def compare_tracks(a: Tracks, b: Tracks, within: Tolerances) -> tuple[Sets, Array]:
    """Also return the [2,T] numbers of the tracks that have the same hits in both."""
    in_a, in_b = _by_hits(a), _by_hits(b)
    same = np.array([(track, in_b[hits]) for hits, track in in_a.items() if hits in in_b], np.int64).reshape(-1, 2)
    only_a, only_b = ([hits for hits in own if hits not in other] for own, other in ((in_a, in_b), (in_b, in_a)))
    examples = [_change(in_a[hits], np.frombuffer(hits, np.int64), b) for hits in only_a[: within.shown]]
    named = {example.b for example in examples}
    new = [hits for hits in only_b if in_b[hits] not in named][: within.shown - len(examples)]
    examples += [TrackChange(None, in_b[hits], [], np.frombuffer(hits, np.int64).tolist()) for hits in new]
    sizes, changed = (len(in_a), len(in_b)), (len(only_a), len(only_b))
    is_same = max(changed) <= within.tracks * max(sizes)
    return Sets(is_same, *sizes, *changed, identical=len(same), examples=examples), same.T


def _change(number: int, hits: Array, other: Tracks) -> TrackChange:
    """Compare a track with the other run's track that has the most of its hits."""
    heirs, shares = np.unique(other.track_id[np.isin(other.hit_id, hits) & (other.track_id > 0)], return_counts=True)
    heir = int(heirs[np.argmax(shares)]) if len(heirs) else None
    now = other.hit_id[other.track_id == heir] if heir else hits[:0]
    return TrackChange(number, heir, np.setdiff1d(hits, now).tolist(), np.setdiff1d(now, hits).tolist())


def _by_hits(tracks: Tracks) -> dict[bytes, int]:
    """Map the bytes of each track's sorted hit ids to its number."""
    rows = np.flatnonzero(tracks.track_id > 0)
    rows = rows[np.lexsort((tracks.hit_id[rows], tracks.track_id[rows]))]
    numbers, starts = np.unique(tracks.track_id[rows], return_index=True)
    ids = tracks.hit_id[rows].astype(np.int64)
    packed, spans = ids.tobytes(), pairwise((np.append(starts, len(ids)) * ids.itemsize).tolist())
    return {packed[start:stop]: number for (start, stop), number in zip(spans, numbers.tolist(), strict=True)}
