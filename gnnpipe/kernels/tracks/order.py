"""Each hit's position along its track."""

import numpy as np

from gnnpipe.event import Array
from gnnpipe.kernels.runtime.arrays import group_by
from gnnpipe.kernels.runtime.launch import inline, kernel, prange, signed
from gnnpipe.tensor import ExecutionContext, Tensor, float32, int64


@inline
def is_nearer(distances: Array, one: int, other: int) -> bool:
    return bool(distances[one] < distances[other] or (distances[one] == distances[other] and one < other))


@kernel
def order_along(
    n: int, starts: Array, members: Array, x: Array, y: Array, z: Array, has_positions: bool, flight: Array,
    has_flight: bool, distances: Array, order: Array,
) -> None:  # fmt: skip
    """A track's hits are sorted by Shell's method, which also copes with the vast tracks that a loose cut leaves."""
    for item in prange(n):
        start, stop = starts[signed(item) + 1], starts[signed(item) + 2]
        first, smallest = 0, np.float32(0)
        for slot in range(start, stop if has_positions else start):
            hit = members[slot]
            flown = flight[hit] if has_flight else x[hit] * x[hit] + y[hit] * y[hit]
            if slot == start or flown < smallest:
                first, smallest = hit, flown
        for slot in range(start, stop if has_positions else start):
            hit = members[slot]
            dx, dy, dz = x[hit] - x[first], y[hit] - y[first], z[hit] - z[first]
            distances[hit] = dx * dx + dy * dy + dz * dz
        gap = stop - start if has_positions else 0
        while gap > 1:
            gap = gap // 3 | 1
            for slot in range(start + gap, stop):
                hit, at = members[slot], slot
                while at - gap >= start and is_nearer(distances, hit, members[at - gap]):
                    members[at] = members[at - gap]
                    at -= gap
                members[at] = hit
        for slot in range(start, stop):
            order[members[slot]] = slot - start


def track_order(
    context: ExecutionContext,
    track_id: Tensor,
    positions: tuple[Tensor, Tensor, Tensor] | None,
    flight: Tensor | None = None,
) -> Tensor:
    """[N] int64, by distance from the track's first hit, or by node number without positions; 0 off tracks.

    The first hit has the least `flight`, which is the frame's flight coordinate, or else the least r.
    """
    n = len(track_id)
    distances, order = context.empty((n,), float32), context.zeros((n,), int64)
    x, y, z = (column.to(context, float32) for column in positions or (distances,) * 3)
    flown = (x, False) if flight is None else (flight.to(context, float32), True)
    order_along(
        context, n, *group_by(context, track_id, n + 1), x, y, z, positions is not None, *flown, distances, order
    )
    return order
