"""What a particle's own hits say of it: the circle through its first three layers, seen along the beam."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from gnnpipe.event import Array
from gnnpipe.models.track_model import GEV_PER_TESLA_MM
from gnnpipe.truth import NOISE

_PROMPT_MISS = 1.5  # mm. Scattering takes a soft particle's circle about this far from the beam line.
_SHORTEST_SIDE = 10.0  # mm. Closer hits do not measure a curvature.
_FIELD_PT = (0.3, 5.0)  # GeV. Softer particles scatter too much, and harder ones bend too little.
_FEWEST_FOR_FIELD = 20


@dataclass(frozen=True)
class Circles:
    """By particle number, NaN without three hits. `curvature` is positive for a left turn, and `miss` is |d0|."""

    curvature: Array
    miss: Array
    first_radius: Array

    @classmethod
    def of(cls, x: Array, y: Array, particle: Array, true_edges: Array) -> Self:
        """`true_edges` are in order along each particle."""
        following = np.full(len(x) + 1, -1)
        following[true_edges[0]] = true_edges[1]
        numbers, earliest = np.unique(particle[true_edges[0]], return_index=True)
        first = true_edges[0, earliest]
        second = following[first]
        place = np.append(x.astype(np.float64) + 1j * y, np.nan)
        a, b, c = place[first], place[second], place[following[second]]
        columns = np.full((3, particle.max(initial=NOISE) + 1), np.nan)
        with np.errstate(divide="ignore", invalid="ignore"):
            turn = np.angle((c - b) / (b - a))
            curvature = 2 * np.sin(turn) / abs(c - a)
            curvature[np.minimum(abs(b - a), abs(c - b)) < _SHORTEST_SIDE] = np.nan
            heading = (b - a) / abs(b - a) * np.exp(-1j * np.arcsin((curvature * abs(b - a) / 2).clip(-1, 1)))
            # The distance of the origin from the circle, in a form that stays exact for a straight line.
            power = curvature * abs(a) ** 2 + 2 * (a / heading).imag
            miss = abs(power) / (1 + np.sqrt(abs(1 + curvature * power)))
        columns[:, numbers] = curvature, miss, np.where(np.isnan(c), np.nan, abs(a))
        return cls(*columns)

    def production_radius(self) -> Array:
        """At the first hit if the circle misses the beam line. A forward track's is too short to say so."""
        return np.asarray(self.first_radius * (self.miss >= _PROMPT_MISS))

    def fields(self, particle: Array, signed_pt: Array, radius: Array) -> Array:
        """Bz in tesla, once for each particle that shows it well. The arguments are by hit."""
        hard = (abs(signed_pt) > _FIELD_PT[0]) & (abs(signed_pt) < _FIELD_PT[1]) & (radius < _PROMPT_MISS)
        numbers, rows = np.unique(particle[hard], return_index=True)
        fields: Array = -self.curvature[numbers] * signed_pt[hard][rows] / GEV_PER_TESLA_MM
        return fields[np.isfinite(fields)]


def measured_field(fields: Array) -> float | None:
    """The typical one of the particles' `fields`, unless they are too few or disagree."""
    if len(fields) < _FEWEST_FOR_FIELD:
        return None
    low, middle, high = np.quantile(fields, [0.25, 0.5, 0.75])
    return float(middle) if high - low < abs(middle) / 2 else None
