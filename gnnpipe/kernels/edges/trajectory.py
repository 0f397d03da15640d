"""The trajectory: what two hits say about a particle's direction.

The *helix* assumes that the particle comes from the beam line. The *chord* assumes no origin and no field: an edge
points straight from one hit to the other, and curvature shows only as the kink between two edges.

Coordinates are those of the frame, with z along the beam. As in `helix`, the formulas take scalars or SIMD lanes, and
every device rounds them alike.
"""

from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from gnnpipe.event import Array
from gnnpipe.frame import Frame
from gnnpipe.kernels.edges.helix import HALF, TINY, dip, helix
from gnnpipe.kernels.runtime.launch import inline, serial
from gnnpipe.kernels.runtime.simd import sqrt

TrajectoryName = Literal["helix", "chord"]
HELIX, PLANAR_CHORD, BARREL_CHORD = range(3)
NS_PER_MM = np.float32(1 / 299.792458)  # At the speed of light.
ZERO, PER_METRE = np.float32(0), np.float32(1e-3)


@dataclass(frozen=True)
class Trajectory:
    """How a model reads hits. `time_scale` is the spread of true edges' delays in ns, or 0 if it reads no times."""

    name: TrajectoryName = "helix"
    frame: Frame = field(default_factory=Frame)
    time_scale: float = 0.0

    @property
    def kind(self) -> int:
        """The constant that kernels branch on."""
        return HELIX if self.name == "helix" else PLANAR_CHORD if self.frame.is_planar else BARREL_CHORD

    @property
    def is_timed(self) -> bool:
        return self.time_scale > 0


@inline
def step(kind: int, x1: Any, y1: Any, z1: Any, r1: Any, x2: Any, y2: Any, z2: Any, r2: Any) -> tuple[Any, Any, Any]:
    """The signed curvature, the transverse path from hit 1 to hit 2, and z at the point nearest the beam line."""
    if kind == HELIX:
        return helix(x1, y1, z1, r1, x2, y2, z2, r2)
    dx, dy = x2 - x1, y2 - y1
    chord = sqrt(dx * dx + dy * dy) + TINY
    return ZERO * chord, chord, z1 - (z2 - z1) * ((x1 * dx + y1 * dy) / chord) / chord


@inline
def edge_step(kind: int, points: Array, source: int, target: int) -> tuple[Any, Any, Any]:
    """`step` for two rows of `points`, [N,4]: x, y, z, r."""
    return step(
        kind, points[source, 0], points[source, 1], points[source, 2], points[source, 3],
        points[target, 0], points[target, 1], points[target, 2], points[target, 3],
    )  # fmt: skip


@inline
def chord_d0(x1: Any, y1: Any, x2: Any, y2: Any, chord: Any) -> Any:
    """How far the straight line through two hits passes from the beam line."""
    return abs(x1 * (y2 - y1) - y1 * (x2 - x1)) / chord


@inline
def slope(first: Any, second: Any, dz: Any) -> Any:
    """The change of one transverse coordinate for each mm along the beam."""
    return (second - first) / (abs(dz) + TINY)


@inline
def delay(kind: int, dt: Any, arc: Any, dz: Any) -> Any:
    """How much longer than light the step takes, in ns. Between planes, particles may fly either way."""
    return (abs(dt) if kind == PLANAR_CHORD else dt) - NS_PER_MM * sqrt(arc * arc + dz * dz)


@inline
def bearing(
    kind: int, at_target: bool, x1: Any, y1: Any, z1: Any, r1: Any, x2: Any, y2: Any, z2: Any, r2: Any
) -> tuple[Any, Any, Any, Any]:
    """An edge's two angles at one of its hits, and for each a scale that the kinks of true triplets grow with.

    In a barrel the angles are the dip and the direction against the radius. Between planes they are the angles to the
    beam in x and in y.
    """
    curvature, arc, _ = step(kind, x1, y1, z1, r1, x2, y2, z2, r2)
    dx, dy, dz = x2 - x1, y2 - y1, z2 - z1
    dip_angle, transverse_share = dip(arc, dz)
    if kind == HELIX:
        return dip_angle, HALF * curvature * (r2 if at_target else r1), curvature * transverse_share, curvature
    if kind == PLANAR_CHORD:
        # Steep tracks are mostly slow, and scatter more.
        return dip(abs(dz) + TINY, dx)[0], dip(abs(dz) + TINY, dy)[0], transverse_share, transverse_share
    x, y = (x2, y2) if at_target else (x1, y1)
    return dip_angle, dip(abs(x * dx + y * dy) + TINY, x * dy - y * dx)[0], transverse_share, PER_METRE * arc


CURVATURE, Z0, D0, SLOPE_X, SLOPE_Y, DELAY, STEP_COLUMNS = range(7)


@serial
def measure_steps(kind: int, points: Array, time: Array, edges: Array) -> Array:
    """[E,STEP_COLUMNS] on the host, for training and for explaining a run."""
    result = np.empty((edges.shape[1], STEP_COLUMNS), np.float32)
    for edge in range(edges.shape[1]):
        source, target = edges[0, edge], edges[1, edge]
        (x1, y1, z1, _), (x2, y2, z2, _) = points[source], points[target]
        result[edge, CURVATURE], arc, result[edge, Z0] = edge_step(kind, points, source, target)
        result[edge, D0] = chord_d0(x1, y1, x2, y2, arc)
        result[edge, SLOPE_X], result[edge, SLOPE_Y] = slope(x1, x2, z2 - z1), slope(y1, y2, z2 - z1)
        result[edge, DELAY] = delay(kind, time[target] - time[source], arc, z2 - z1)
    return result
