"""Where a fitted track crosses the layers in which it has no hit."""

# Numba fails on starred tuples.
# ruff: noqa: RUF005

from math import sqrt
from typing import Any

from gnnpipe.event import Array
from gnnpipe.kernels.fit.algebra import SMALL, Floats, arctan_ratio, clip
from gnnpipe.kernels.fit.kalman import STATE, node_state
from gnnpipe.kernels.fit.propagation import IS_BARREL, R_HIGH, R_LOW, Z_HIGH, Z_LOW, bending_at
from gnnpipe.kernels.runtime.doubles import store
from gnnpipe.kernels.runtime.launch import inline, signed

# A row of `crossings`: the layer, the node to start from, the path from there, whether the point is within the layer
# rather than just beside it, and the point.
LAYER, NODE, PATH, WITHIN, POINT, CROSSING_WIDTH = 0, 1, 2, 3, 4, 7
MOST_CROSSINGS = 24
WIDEST_TURN = 1.6  # In radians, beyond which a path is not followed.
MARGIN = 0.02  # A track that misses a layer by this share of its path may yet have hit it.


@inline
def is_far_behind(layers: Array, layer: int, start: Floats) -> Any:
    """Whether the layer is a disc that the track would have crossed before its perigee."""
    x, y, z, cx, cy, t, _ = start
    return layers[layer, IS_BARREL] <= 0.0 and (layers[layer, Z_LOW] - z + t * (x * cx + y * cy)) * t < 0.0


@inline
def last_node_before(nodes: Array, count: int, layers: Array, layer: int) -> int:
    """The last node that the track passes before the layer. It is row `count` if the track starts beyond the layer."""
    radius = 0.5 * (layers[layer, R_LOW] + layers[layer, R_HIGH])
    z = 0.5 * (layers[layer, Z_LOW] + layers[layer, Z_HIGH])
    for row in range(count - 1, -1, -1):
        if layers[layer, IS_BARREL] > 0.0:
            if nodes[row, STATE] * nodes[row, STATE] + nodes[row, STATE + 1] * nodes[row, STATE + 1] < radius * radius:
                return row
        elif (z - nodes[row, STATE + 2]) * nodes[row, STATE + 5] > 0.0:
            return row
    return count


@inline
def intersect(layers: Array, physics: Array, layer: int, state: Floats) -> tuple[Any, Any, Floats]:
    """The path to the layer's middle surface (0 if it is not reached), the distance past its edge, and the point."""
    x, y, z, cx, cy, t, k = state
    outwards, none = x * cx + y * cy, (0.0, 0.0, (x, y, z))
    path = (0.5 * (layers[layer, Z_LOW] + layers[layer, Z_HIGH]) - z) / t
    is_barrel = layers[layer, IS_BARREL] > 0.0
    if not is_barrel and not -outwards < path < 2.0 * layers[layer, R_HIGH]:
        return none
    curvature = k * bending_at(physics, x, y, z, cx, cy, t)[0]
    # `tangents` is the length of the arc's two tangents up to where they meet, in which the circle is rational.
    if is_barrel:
        radius = 0.5 * (layers[layer, R_LOW] + layers[layer, R_HIGH])
        gap = radius * radius - (x * x + y * y)
        square = outwards * outwards + gap * (1.0 + curvature * (y * cx - x * cy - 0.25 * gap * curvature))
        if not square > 0.0:
            return none
        tangents = gap / (outwards + sqrt(square) + SMALL)
        path = tangents * arctan_ratio(clip(0.5 * curvature * tangents, -1.5, 1.5))
    else:
        half2 = 0.25 * curvature * path * (curvature * path)
        tangents = path * (15.0 - half2) / (15.0 - 6.0 * half2)
    if not abs(curvature * path) < WIDEST_TURN:
        return none
    ahead = tangents / (1.0 + 0.25 * curvature * tangents * (curvature * tangents))
    left = 0.5 * curvature * tangents * ahead
    point = (x + ahead * cx - left * cy, y + ahead * cy + left * cx, z + t * path)
    if is_barrel:
        return path, max(layers[layer, Z_LOW] - point[2], point[2] - layers[layer, Z_HIGH]) / sqrt(1.0 + t * t), point
    r = sqrt(point[0] * point[0] + point[1] * point[1])
    return path, max(layers[layer, R_LOW] - r, r - layers[layer, R_HIGH]), point


@inline
def find_crossings(nodes: Array, layer: Array, own: Array, layers: Array, physics: Array, crossings: Array) -> int:
    """Fill `crossings`, and return their number."""
    found, count, seen = 0, len(own), 0
    for each in range(len(layers) - 1):
        if each & 63 == 0:
            seen = 0  # A bit for each of the next 64 layers that has a hit.
            for hit in own:
                seen |= signed(layer[hit] >> 6 == each >> 6) << (layer[hit] & 63)
        if seen >> (each & 63) & 1:
            continue
        if found == MOST_CROSSINGS or is_far_behind(layers, each, node_state(nodes, count)):
            continue
        row = last_node_before(nodes, count, layers, each)
        path, beside, point = intersect(layers, physics, each, node_state(nodes, row))
        thickness = min(layers[each, R_HIGH] - layers[each, R_LOW], layers[each, Z_HIGH] - layers[each, Z_LOW])
        if (path < 0.0 if row == count else path > 0.0) and beside < MARGIN * abs(path) + 0.5 * thickness:
            store(crossings, found, LAYER, (1.0 * each, 1.0 * row, path, 1.0 if beside < 0.0 else 0.0) + point)
            found += 1
    return found


@inline
def layers_skipped(crossings: Array, found: int, which: int) -> Any:
    """How many layers the track crosses without a hit between this crossing and its node."""
    skipped, path = 0.0, abs(crossings[which, PATH])
    for other in range(found):
        if crossings[other, NODE] == crossings[which, NODE] and abs(crossings[other, PATH]) < path:
            skipped += crossings[other, WITHIN]
    return skipped
