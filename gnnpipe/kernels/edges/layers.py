"""Hits as the geometric kernels read them: in a model's frame, and on layers numbered as the model knows them."""

from dataclasses import KW_ONLY, dataclass, replace
from typing import Any

import numpy as np

from gnnpipe.errors import EventError
from gnnpipe.event import Array
from gnnpipe.kernels.edges.helix import ONE, THREE, TINY
from gnnpipe.kernels.edges.trajectory import Trajectory
from gnnpipe.kernels.runtime.arrays import lower_bound
from gnnpipe.kernels.runtime.launch import inline, kernel, prange
from gnnpipe.kernels.runtime.simd import sqrt
from gnnpipe.tensor import Columns, ExecutionContext, Tensor, float32, int32

LOCATING_COLUMNS = ("x", "y", "z", "r", "volume_id", "layer_id")
HALF_TURN, FIVE, EIGHT = np.float32(np.pi), np.float32(5), np.float32(8)
PLANE_REACH = np.float32(1024)  # mm. On a plane, hits are sorted by x as far out as this.
ALONG_Z = Trajectory()


@dataclass(frozen=True)
class LocatedHits:
    """Hits in the frame of `trajectory`, whose z axis is the beam line.

    Attributes:
        points: [N,4]: x, y, z and r.
        layer: A position among the known layers, or their count for an unknown one.
        t: The times in ns, if the trajectory reads them.
        across: The coordinate by which a layer's hits are sorted for a search: phi, or on a plane a multiple of x.
            It is None where the graph's own `phi` serves.
    """

    points: Tensor
    layer: Tensor
    _: KW_ONLY
    trajectory: Trajectory = ALONG_Z
    t: Tensor | None = None
    across: Tensor | None = None

    @property
    def time(self) -> Tensor:
        """The times as a kernel's argument, which is empty where there are none."""
        return self.points.reshape(-1)[:0] if self.t is None else self.t


@kernel
def locate(
    n: int, x: Array, y: Array, z: Array, r: Array, volume_id: Array, layer_id: Array,
    known: Array, known_count: int, points: Array, layer: Array,
) -> None:  # fmt: skip
    for hit in prange(n):
        points[hit, 0], points[hit, 1], points[hit, 2], points[hit, 3] = x[hit], y[hit], z[hit], r[hit]
        key = (np.int64(volume_id[hit]) << 32) + layer_id[hit]
        position = lower_bound(known, 0, known_count, key)
        layer[hit] = known_count if position == known_count or known[position] != key else position


@inline
def azimuth(x: Any, y: Any, r: Any) -> Any:
    """arctan2(y, x) to 2e-5, by halving the angle three times. The library's own differs between devices."""
    tangent = y / (r + abs(x) + TINY)
    for _ in range(2):
        tangent = tangent / (ONE + sqrt(ONE + tangent * tangent))
    square = tangent * tangent
    angle = EIGHT * tangent * (ONE - square * (ONE / THREE - square / FIVE))
    return angle if x >= 0 else (HALF_TURN if y >= 0 else -HALF_TURN) - angle


@kernel
def move_to_frame(
    n: int, axes: Array, beam_x: float, beam_y: float, is_planar: bool, points: Array, across: Array
) -> None:
    for hit in prange(n):
        a, b, c = points[hit, 0], points[hit, 1], points[hit, 2]
        x = axes[0, 0] * a + axes[0, 1] * b + axes[0, 2] * c - beam_x
        y = axes[1, 0] * a + axes[1, 1] * b + axes[1, 2] * c - beam_y
        z = axes[2, 0] * a + axes[2, 1] * b + axes[2, 2] * c
        r = sqrt(x * x + y * y)
        points[hit, 0], points[hit, 1], points[hit, 2], points[hit, 3] = x, y, z, r
        across[hit] = max(-ONE, min(x / PLANE_REACH, ONE)) if is_planar else azimuth(x, y, r)


def locate_hits(
    context: ExecutionContext, hits: Columns, known: Tensor, trajectory: Trajectory = ALONG_Z
) -> LocatedHits:
    """`known` holds ascending `layer_keys`. Raises EventError if the trajectory needs times that the hits lack."""
    n, frame = hits.rows, trajectory.frame
    if trajectory.is_timed and "t" not in hits:
        raise EventError("the model was trained with the hits' times, but this input has no column t")
    time = hits["t"].to(context, float32) if trajectory.is_timed else None
    points, layer = context.empty((n, 4), float32), context.empty((n,), int32)
    located = LocatedHits(points, layer, trajectory=trajectory, t=time)
    coordinates = [hits[name].to(context, float32) for name in ("x", "y", "z", "r")]
    ids = [hits[name].to(context, int32) for name in ("volume_id", "layer_id")]
    locate(context, n, *coordinates, *ids, known, len(known), points, layer)
    if "masked_module" in hits:  # Such hits are on no layer.
        with context:
            layer.torch().masked_fill_(hits["masked_module"].torch(read_only=True) != 0, len(known))
    if not frame.is_planar and not any(frame.beam):
        return located
    axes, across = context.upload(frame.axes.astype(np.float32)), context.empty((n,), float32)
    move_to_frame(context, n, axes, *map(float, frame.beam), frame.is_planar, points, across)
    return replace(located, across=across)
