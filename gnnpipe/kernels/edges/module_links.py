"""The graph of a module map, in which a *link* is a pair or triple of modules that particles cross in turn."""

from dataclasses import dataclass

import numpy as np

from gnnpipe.event import Array
from gnnpipe.kernels.edges.work import check_graph_triplets
from gnnpipe.kernels.runtime.arrays import group_by, lower_bound, offsets
from gnnpipe.kernels.runtime.atomics import atomic_add
from gnnpipe.kernels.runtime.launch import inline, kernel, prange, serial, signed
from gnnpipe.limits import check_combinations, check_edges, most_combinations
from gnnpipe.tensor import ExecutionContext, Tensor, boolean, int32, int64

HIT_COLUMNS = ("r", "phi", "z", "eta", "x", "y")
R, PHI, Z, ETA, X, Y = range(len(HIT_COLUMNS))
DOUBLET_CUTS = ("z0", "dphi", "phislope", "deta")
TRIPLET_CUTS = ("turn_xy", "turn_rz")
PI, TURN, ZERO, TINY = np.float32(np.pi), np.float32(2 * np.pi), np.float32(0), np.float32(1e-12)


@dataclass(frozen=True)
class Links:
    """Item i leads to `partners[starts[i]:starts[i+1]]`, which ascend. `bounds` is [link,cut,2]: lowest and highest.

    Doublets lead from a module to modules, and triplets from a doublet to doublets.
    """

    starts: Tensor
    partners: Tensor
    bounds: Tensor


@inline
def doublet_values(hits: Array, a: int, b: int) -> tuple[float, float, float, float]:
    """DOUBLET_CUTS. Between equal radii, z0 and the slope are 0."""
    dr, dphi, deta = hits[b, R] - hits[a, R], hits[b, PHI] - hits[a, PHI], hits[b, ETA] - hits[a, ETA]
    dphi = dphi - TURN if dphi > PI else dphi + TURN if dphi < -PI else dphi
    if dr == 0:
        return ZERO, dphi, ZERO, deta  # type: ignore[return-value]
    return hits[a, Z] - hits[a, R] * (hits[b, Z] - hits[a, Z]) / dr, dphi, dphi / dr, deta


@inline
def turn(hits: Array, a: int, b: int, c: int, u: int, v: int) -> float:
    """The sine of the angle by which a → b → c turns in the plane of two columns. Unlike a slope, it has no pole."""
    u1, v1, u2, v2 = hits[b, u] - hits[a, u], hits[b, v] - hits[a, v], hits[c, u] - hits[b, u], hits[c, v] - hits[b, v]
    sine: float = (u1 * v2 - v1 * u2) / np.sqrt((u1 * u1 + v1 * v1) * (u2 * u2 + v2 * v2) + TINY)
    return sine


@inline
def within(bounds: Array, link: int, cut: int, value: float) -> bool:
    return bool(bounds[link, cut, 0] <= value <= bounds[link, cut, 1])


@serial
def measure_doublets(hits: Array, edges: Array) -> Array:
    """On the host, for training: the DOUBLET_CUTS values of [2,E] hits."""
    values = np.empty((edges.shape[1], 4), np.float32)
    for e in range(len(values)):
        values[e, 0], values[e, 1], values[e, 2], values[e, 3] = doublet_values(hits, edges[0, e], edges[1, e])
    return values


@serial
def measure_triplets(hits: Array, triplets: Array) -> Array:
    """On the host, for training: the TRIPLET_CUTS values of [3,T] hits."""
    values = np.empty((triplets.shape[1], 2), np.float32)
    for t in range(len(values)):
        a, b, c = triplets[0, t], triplets[1, t], triplets[2, t]
        values[t, 0], values[t, 1] = turn(hits, a, b, c, X, Y), turn(hits, a, b, c, R, Z)
    return values


@kernel
def find_modules(
    n: int, layer: Array, module_id: Array, track_id: Array, known: Array, count: int, module: Array, unknown: Array
) -> None:
    for hit in prange(n):
        key = (signed(layer[hit]) << 32) + module_id[hit]
        place = lower_bound(known, 0, count, key)
        if place == count or known[place] != key:
            place = count
            atomic_add(unknown, 0, 1)
        module[hit] = place if track_id[hit] == 0 else count


def locate_modules(
    context: ExecutionContext, layer: Tensor, module_id: Tensor, track_id: Tensor, known: Tensor
) -> tuple[Tensor, Tensor]:
    """Each hit's place among the `known` keys, and the number of hits on unknown modules.

    Those hits, and the ones that have a track, get the place `len(known)`.
    A key is the layer's number above the 32 bits of `module_id`.
    """
    module, unknown = context.empty((len(layer),), int32), context.zeros((1,), int32)
    find_modules(context, len(layer), layer, module_id.to(context, int32), track_id, known, len(known), module, unknown)
    return module, unknown


@kernel
def pair_hits(
    n: int, hits: Array, module: Array, hit_starts: Array, members: Array, starts: Array, partners: Array,
    bounds: Array, fills: bool, places: Array, sources: Array, targets: Array, edge_link: Array,
) -> None:  # fmt: skip
    """Count each hit's edges into `places`. With `fills`, write the edges instead, starting at the hit's place."""
    for item in prange(n):
        a = signed(item)
        edge = places[a] if fills else 0
        for link in range(starts[module[a]], starts[module[a] + 1]):
            for slot in range(hit_starts[partners[link]], hit_starts[partners[link] + 1]):
                b = signed(members[slot])
                z0, dphi, slope, deta = doublet_values(hits, a, b)
                fits = within(bounds, link, 0, z0) and within(bounds, link, 1, dphi)
                if fits and within(bounds, link, 2, slope) and within(bounds, link, 3, deta):
                    if fills:
                        sources[edge], targets[edge], edge_link[edge] = a, b, link
                    edge += 1
        if not fills:
            places[a] = edge


@kernel
def mark_triplets(
    n: int, hits: Array, edge_starts: Array, sources: Array, targets: Array, edge_link: Array,
    starts: Array, partners: Array, bounds: Array, keep: Array,
) -> None:  # fmt: skip
    for item in prange(n):
        edge = signed(item)
        a, b = sources[edge], targets[edge]
        link, end = starts[edge_link[edge]], starts[edge_link[edge] + 1]
        # A hit's edges ascend in their links, as a doublet's partners do.
        for onward in range(edge_starts[b], edge_starts[b + 1]):
            while link < end and partners[link] < edge_link[onward]:
                link += 1
            if link == end:
                break
            c = targets[onward]
            fits = partners[link] == edge_link[onward] and within(bounds, link, 1, turn(hits, a, b, c, R, Z))
            if fits and within(bounds, link, 0, turn(hits, a, b, c, X, Y)):
                keep[edge] = True
                keep[onward] = True


def linked_edges(
    context: ExecutionContext, hits: Tensor, module: Tensor, doublets: Links, triplets: Links | None
) -> Tensor:
    """[2,E], by source. `hits` is [N,6] in HIT_COLUMNS. The doublets' last module has no link, and takes no part."""
    n = len(module)
    hit_starts, members = group_by(context, module, len(doublets.starts) - 1)
    if n * n > most_combinations(n):
        with context:
            sizes = hit_starts.torch(read_only=True).diff()
            reached = offsets(context, Tensor(sizes[doublets.partners.torch(read_only=True)])).torch()
            check_combinations(int((sizes * reached[doublets.starts.torch(read_only=True)].diff()).sum()), n, "pairs")
    search = (hits, module, hit_starts, members, *vars(doublets).values())
    counts, unused = context.empty((n,), int64), context.empty((0,), int64)
    pair_hits(context, n, *search, False, counts, unused, unused, context.empty((0,), int32))
    edge_starts = offsets(context, counts)
    with context:
        check_edges(total := int(edge_starts[-1].item()), "the graph of doublets")
    edge_index, edge_link = context.empty((2, total), int64), context.empty((total,), int32)
    pair_hits(context, n, *search, True, edge_starts, *edge_index, edge_link)
    if triplets is None:
        return edge_index
    check_graph_triplets(context, edge_index, n)
    keep = context.zeros((total,), boolean)
    mark_triplets(context, total, hits, edge_starts, *edge_index, edge_link, *vars(triplets).values(), keep)
    return edge_index.select(context, keep, axis=1)
