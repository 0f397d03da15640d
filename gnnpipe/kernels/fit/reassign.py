"""Move hits between tracks as the network's logits say, and number the tracks that are kept."""

import numpy as np

from gnnpipe.event import Array
from gnnpipe.kernels.fit.algebra import clip, layer_bit
from gnnpipe.kernels.fit.kalman import fittable
from gnnpipe.kernels.runtime.atomics import atomic_max
from gnnpipe.kernels.runtime.gathers import fetch
from gnnpipe.kernels.runtime.launch import kernel, prange, signed

UNCERTAIN = 2.0  # A track that has a logit closer to 0 than this is fitted again in the next round.


@kernel
def release_unfittable(n: int, starts: Array, track_id: Array, released: Array) -> None:
    for hit in prange(n):
        track = track_id[hit]
        released[hit] = track if fittable(starts[track + 1] - starts[track]) else 0


@kernel
def make_claims(
    n: int, chosen: Array, offsets: Array, starts: Array, hits: Array, logits: Array, layer: Array, module: Array,
    claims: Array, dropped: Array, again: Array,
) -> None:  # fmt: skip
    """A track claims its best candidate in each layer, unless it has a better hit on that module."""
    for item in prange(n):
        track = chosen[item]
        first, last = offsets[item], offsets[item + 1]
        middle = min(first + starts[track + 1] - starts[track], last)
        for later in hits[last : offsets[min(signed(item) + 2, n)]]:
            fetch(layer, later)
            fetch(module, later)
        present, doubled = 0, 0
        for row in range(first, last):
            doubled |= present & layer_bit(layer, hits[row]) if logits[row] > 0 else 0
            present |= layer_bit(layer, hits[row]) if logits[row] > 0 else 0
        for row in range(first, last):
            hit, logit = hits[row], logits[row]
            if abs(logit) < UNCERTAIN:
                again[track] = True
            beaten = not logit > 0
            for other in range(first, last if doubled & layer_bit(layer, hit) and not beaten else first):
                better = logits[other] > logit or (logits[other] == logit and other < row)
                if better and layer[hits[other]] == layer[hit]:
                    beaten |= module[hits[other]] == module[hit] or (row >= middle and other >= middle)
            if row < middle:
                dropped[hit] = beaten
            elif not beaten:
                strength = np.int64(clip(np.float64(logit), 0.0, 1e3) * 65536.0)
                atomic_max(claims, hit, (strength << 32) + track)


@kernel
def settle_claims(n: int, claims: Array, dropped: Array, track_id: Array, moved: Array, again: Array) -> None:
    """The strongest claim wins. It also beats the hit's own track, since the network knew of that track."""
    for hit in prange(n):
        before = track_id[hit]
        after = claims[hit] & 0xFFFFFFFF if claims[hit] != 0 else 0 if dropped[hit] else before
        moved[hit] = after
        if after != before:
            again[before], again[after] = True, True


@kernel
def accept_tracks(n: int, starts: Array, logits: Array, min_hits: int, min_logit: float, accepted: Array) -> None:
    for track in prange(n):
        count = starts[track + 1] - starts[track]
        accepted[track] = track > 0 and fittable(count) and count >= min_hits and logits[track] >= min_logit


@kernel
def renumber_tracks(n: int, track_id: Array, before: Array, labels: Array) -> None:
    for hit in prange(n):
        track = track_id[hit]
        labels[hit] = before[track + 1] if before[track + 1] > before[track] else 0
