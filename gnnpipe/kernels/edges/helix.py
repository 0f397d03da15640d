"""The helix through the beam line and two hits.

Only + - * / and square roots in float32 appear, which every device rounds alike: selections are exact across them.
The formulas take scalars or SIMD lanes.
"""

from typing import Any

import numpy as np

from gnnpipe.kernels.runtime.launch import inline
from gnnpipe.kernels.runtime.simd import sqrt, where_positive

HALF, ONE, TWO, THREE = np.float32(0.5), np.float32(1), np.float32(2), np.float32(3)
TINY = np.float32(1e-9)  # Keeps coincident hits and hits on the beam line finite.


@inline
def arc_length(chord: Any, curvature: Any) -> Any:
    """The arc over a chord, by Huygens' approximation to the arcsine: 0.05% short at 60 degrees of turn."""
    sine = HALF * curvature * chord
    cosine_squared = ONE - sine * sine
    return THREE * chord / (TWO + sqrt(where_positive(cosine_squared, cosine_squared)))


@inline
def helix(x1: Any, y1: Any, z1: Any, r1: Any, x2: Any, y2: Any, z2: Any, r2: Any) -> tuple[Any, Any, Any]:
    """The signed curvature, the transverse arc from hit 1 to hit 2, and z at the beam line."""
    dx, dy = x2 - x1, y2 - y1
    chord = sqrt(dx * dx + dy * dy) + TINY
    curvature = TWO * (x1 * dy - y1 * dx) / (r1 * r2 * chord + TINY)
    arc = arc_length(chord, curvature)
    return curvature, arc, z1 - (z2 - z1) * arc_length(r1, curvature) / arc


@inline
def dip(arc: Any, dz: Any) -> tuple[Any, Any]:
    """2 tan(λ/2), which stands for the dip angle λ, and cos λ = pT / p."""
    length = sqrt(arc * arc + dz * dz)
    return TWO * dz / (length + arc), arc / length


@inline
def compressed(value: Any) -> Any:
    """Linear near zero, and a signed square root in the tails."""
    return value / sqrt(ONE + abs(value))
