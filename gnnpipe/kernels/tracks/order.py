"""Each hit's position along its track."""

import numpy as np

from gnnpipe.event import Array
from gnnpipe.kernels.runtime.arrays import argsort, group_by, take
from gnnpipe.kernels.runtime.launch import kernel, prange
from gnnpipe.tensor import ExecutionContext, Tensor, float32, int64


@kernel
def distances_along(
    n: int, starts: Array, members: Array, x: Array, y: Array, z: Array, flight: Array, has_flight: bool,
    distances: Array,
) -> None:  # fmt: skip
    for item in prange(n):
        track = item + 1
        first, smallest = 0, np.float32(0)
        for slot in range(starts[track], starts[track + 1]):
            hit = members[slot]
            flown = flight[hit] if has_flight else x[hit] * x[hit] + y[hit] * y[hit]
            if slot == starts[track] or flown < smallest:
                first, smallest = hit, flown
        for slot in range(starts[track], starts[track + 1]):
            hit = members[slot]
            dx, dy, dz = x[hit] - x[first], y[hit] - y[first], z[hit] - z[first]
            distances[hit] = dx * dx + dy * dy + dz * dz


@kernel
def write_order(n: int, nearest: Array, members: Array, starts: Array, track_id: Array, order: Array) -> None:
    for slot in prange(n):
        hit = nearest[members[slot]]
        order[hit] = np.int64(slot) - starts[track_id[hit]] if track_id[hit] != 0 else 0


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
    distances, order = context.zeros((n,), float32), context.empty((n,), int64)
    if positions is not None:
        coordinates = [column.to(context, float32) for column in positions]
        flown = (coordinates[0], False) if flight is None else (flight.to(context, float32), True)
        distances_along(context, n, *group_by(context, track_id, n + 1), *coordinates, *flown, distances)
    nearest = argsort(context, distances)[1]
    starts, members = group_by(context, take(context, track_id, nearest), n + 1)
    write_order(context, n, nearest, members, starts, track_id, order)
    return order
