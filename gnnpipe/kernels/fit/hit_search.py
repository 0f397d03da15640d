"""The hits of one layer that lie close to where a track crosses it."""

from dataclasses import dataclass
from math import pi, sqrt
from typing import Any

import numpy as np

from gnnpipe.event import Array
from gnnpipe.kernels.edges.doublets import gather_sorted
from gnnpipe.kernels.edges.layers import LocatedHits
from gnnpipe.kernels.events.group import Group
from gnnpipe.kernels.fit.algebra import SMALL, Floats, azimuth, clip, inverse, quadratic
from gnnpipe.kernels.fit.kalman import position
from gnnpipe.kernels.fit.propagation import IS_BARREL, R_HIGH, R_LOW, Z_HIGH, Z_LOW, incidence
from gnnpipe.kernels.runtime.arrays import group_by
from gnnpipe.kernels.runtime.gathers import first_lanes
from gnnpipe.kernels.runtime.launch import inline, kernel, prange, unsigned
from gnnpipe.kernels.runtime.simd import LANES, QUAD, at_most, load, lowest_bit
from gnnpipe.tensor import ExecutionContext, Tensor, float32, int32, int64

BINS = 1024  # In φ, for each layer.
WIDEST = 0.15  # The largest half width of a search window in φ.
GATE = 32.0  # The largest χ² of a candidate.
TAKEN = 10.0  # This is added to a hit's χ² if another track has it.
NONE = -1
_ROUNDING = 1e-5  # A generous bound on float32's, relative to the coordinates.


@dataclass(frozen=True)
class BinnedHits:
    """The hits of bin b of layer l are at `starts[l * BINS + b]` in `hits`. Each event has layers of its own.

    On a CPU, `columns` has their x, y and z in the same order.
    """

    starts: Tensor
    hits: Tensor
    columns: Tensor


@inline
def bin_of(phi: Any) -> int:
    """Bins are counted from -3π, so that a window may run past ±π."""
    return int((phi + 3.0 * pi) * (BINS / (2.0 * pi)))


@kernel
def hit_bins(n: int, points: Array, layer: Array, event: Array, known: int, bins: Array) -> None:
    for hit in prange(n):
        phi = azimuth(np.float64(points[hit, 0]), np.float64(points[hit, 1]))
        bins[hit] = (event[hit] * (known + 1) + layer[hit]) * BINS + bin_of(phi) % BINS


def bin_hits(context: ExecutionContext, hits: LocatedHits, group: Group, known: int) -> BinnedHits:
    bins = context.empty((len(hits.layer),), int32)
    hit_bins(context, len(bins), hits.points, hits.layer, group.event, known, bins)
    starts, binned = group_by(context, bins, len(group) * (known + 1) * BINS)
    if context.uses_twins:
        return BinnedHits(starts, binned, hits.points)
    stride = len(bins) + LANES  # The last lanes read past the hits, and are masked.
    columns = context.empty((QUAD, stride), float32)
    gather_sorted(
        context, len(bins), binned.to(context, int64), hits.points, stride, context.empty((stride,), int32), columns
    )
    return BinnedHits(starts, binned, columns)


@inline
def offsets_from(state: Floats, point: Floats) -> Floats:
    """A nearby point's residuals in u and z, and its distance along the track."""
    x, y, z, cx, cy, t, k = state
    dx, dy = point[0] - x, point[1] - y
    ahead = dx * cx + dy * cy
    return dy * cx - dx * cy - 0.5 * k * ahead * ahead, point[2] - z - t * ahead, ahead


@inline
def widened(cov: Floats, t: Any, variance: Any) -> Floats:
    """Add the effect of scattering, given as the angle's variance times the squared transverse path."""
    secant2 = 1.0 + t * t
    return cov[0] + variance * secant2, cov[1], cov[2] + variance * secant2 * secant2


@inline
def chi2_of(state: Floats, point: Floats, cov: Floats, kink2: Any) -> tuple[Any, Any]:
    """A point's χ² in both directions, and in u alone."""
    u, w, ahead = offsets_from(state, point)
    total = widened(cov, state[5], kink2 * ahead * ahead)
    return quadratic(inverse(total), u, w), u * u / total[0]


@inline
def roughly_within(columns: Array, start: int, state: Floats, reach_u: Any, reach_w: Any) -> int:
    """A bit for each of the hits from slot `start` on that is near the track, by `offsets_from` in float32."""
    x, y, z, cx, cy, t, k = state
    dx, dy, dz = load(columns, 0, start) - x, load(columns, 1, start) - y, load(columns, 2, start) - z
    ahead = dx * cx + dy * cy
    return int(
        at_most(abs(dy * cx - dx * cy - 0.5 * k * ahead * ahead), reach_u) & at_most(abs(dz - t * ahead), reach_w)
    )


@inline
def nearest_two(
    points: Array, track_id: Array, bins: Any, layers: Array, layer: int, track: int,
    state: Floats, cov: Floats, rival_state: Floats, rival_cov: Floats, kink2: Any,
) -> tuple[int, int]:  # fmt: skip
    """The two best hits that the track lacks, by the better of two predictions. The rival must be the wider."""
    x, y, z, _, _, t, k = rival_state
    r, cosine, sine = incidence(rival_state)
    reach_u, reach_w = sqrt(GATE * rival_cov[0]), sqrt(GATE * rival_cov[2])
    cosine = clip(abs(cosine), 0.2, 1.0)
    if layers[layer, IS_BARREL] > 0.0:
        depth = max(layers[layer, R_HIGH] - r, r - layers[layer, R_LOW]) / cosine
    else:
        depth = (max(layers[layer, Z_HIGH] - z, z - layers[layer, Z_LOW]) + reach_w) / (abs(t) + SMALL)
    allowance = widened(rival_cov, t, kink2 * depth * depth)
    half = clip((reach_u / cosine + depth * (abs(sine) + 0.5 * abs(k) * depth)) / r, 0.0, WIDEST)
    phi = azimuth(x, y)

    best, second, best_chi2, second_chi2 = NONE, NONE, GATE, GATE
    (bin_starts, binned, columns), slack = bins, _ROUNDING * (r + abs(z)) * (1.0 + abs(t) + abs(k) * r)
    wide_u, wide_w = 1.01 * sqrt(GATE * allowance[0]) + slack, 1.01 * sqrt(GATE * allowance[2]) + slack
    low, end = bin_of(phi - half), bin_of(phi + half) + 1
    while low < end:
        first = low & (BINS - 1)
        width = min(end - low, BINS - first)  # The window may run past the last bin.
        stop, low = bin_starts[layer * BINS + first + width], low + width
        for start in range(bin_starts[layer * BINS + first], stop, LANES):
            bits = roughly_within(columns, start, rival_state, wide_u, wide_w) & first_lanes(stop - start)
            while bits:
                hit = binned[unsigned(start + lowest_bit(bits))]
                bits &= bits - 1
                if track_id[unsigned(hit)] == track:
                    continue
                point = position(points, hit)
                u, w, _ = offsets_from(rival_state, point)
                if not (w * w < GATE * allowance[2] and u * u < GATE * allowance[0]):
                    continue
                chi2 = min(chi2_of(state, point, cov, kink2)[0], chi2_of(rival_state, point, rival_cov, kink2)[0])
                chi2 += TAKEN if track_id[hit] != 0 else 0.0
                if chi2 < best_chi2:
                    best, second, best_chi2, second_chi2 = hit, best, chi2, best_chi2
                elif chi2 < second_chi2:
                    second, second_chi2 = hit, chi2
    return best, second
