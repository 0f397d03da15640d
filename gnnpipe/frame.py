"""The frame of a detector: its layout, its beam line, the direction in which particles fly, and its field.

Geometric kernels work in local coordinates: w runs along the beam, and u and v across it, measured from the beam line.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Vector = tuple[float, float, float]

_Z: Vector = (0.0, 0.0, 1.0)
_GAP = 0.005  # Of the detector's length. Hits that are further apart along the axis are on different planes.
_THICKEST_PLANE = 0.03  # Of the detector's length.
_FEWEST_ON_A_PLANE = 5
_SHARE_ON_PLANES = 0.95


@dataclass(frozen=True)
class Frame:
    """The default is a collider's barrel around the z axis.

    Attributes:
        layout: A `barrel` has cylinders, and perhaps discs, around the z axis. `planes` stand across the axis.
        axis: The direction of the beam, as a unit vector.
        flight: Particles fly `outward` from the beam line, or all `forward` along the axis, as in a test beam.
        beam: Where the beam line crosses the plane w = 0, in mm along u and v. For the z axis these are x and y.
        field: The magnetic field in tesla, or None if it is not known.
    """

    layout: Literal["barrel", "planes"] = "barrel"
    axis: Vector = _Z
    flight: Literal["outward", "forward"] = "outward"
    beam: tuple[float, float] = (0.0, 0.0)
    field: Vector | None = None

    @classmethod
    def of_hits(cls, hits: Mapping[str, Array]) -> Self:
        """The layout and the axis, as far as positions alone show them."""
        points = positions(hits)
        for axis in np.eye(3)[[2, 0, 1]]:
            if count_planes(points @ axis):
                return cls("planes", vector(axis))
        return cls()

    @property
    def is_planar(self) -> bool:
        return self.layout == "planes"

    @property
    def axes(self) -> Array:
        """[3,3], with the directions u, v and w as its rows. They are x, y, z for the z axis, and y, z, x for x."""
        w = np.array(self.axis)
        u = np.eye(3)[(np.argmax(abs(w)) + 1) % 3]
        u -= (u @ w) * w
        u /= np.linalg.norm(u)
        return np.array([u, np.cross(w, u), w])

    def local(self, hits: Mapping[str, Array]) -> Array:
        """[N,3] float64: u, v and w."""
        return np.asarray(positions(hits) @ self.axes.T - [*self.beam, 0.0])

    def flight_coordinate(self, hits: Mapping[str, Array]) -> Array:
        """A coordinate that is least where a track starts."""
        u, v, w = self.local(hits).T
        return np.asarray(w if self.flight == "forward" else np.hypot(u, v))

    def edge_coordinate(self, hits: Mapping[str, Array]) -> Array:
        """A coordinate that rises along every edge. Between planes, edges follow the axis whichever way tracks fly."""
        u, v, w = self.local(hits).T
        return np.asarray(w if self.is_planar else np.hypot(u, v))

    def arrays(self) -> dict[str, Array]:
        """The frame as it is stored in a model file."""
        kind = np.array([self.is_planar, self.flight == "forward"], np.int32)
        vectors = {"frame_axis": self.axis, "frame_beam": self.beam, "frame_field": self.field or ()}
        return {"frame_kind": kind} | {name: np.array(values, np.float64) for name, values in vectors.items()}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Array]) -> Self:
        """A file without a frame has the default one. Raises ValueError for a damaged frame."""
        if "frame_kind" not in arrays:
            return cls()
        (is_planar, is_forward), (u, v) = arrays["frame_kind"], map(float, arrays["frame_beam"])
        axis = vector(arrays["frame_axis"])
        field = vector(arrays["frame_field"]) if len(arrays["frame_field"]) else None
        if not (np.isfinite([u, v, *(field or ())]).all() and np.isclose(np.linalg.norm(axis), 1)):
            raise ValueError("its frame is impossible")
        return cls("planes" if is_planar else "barrel", axis, "forward" if is_forward else "outward", (u, v), field)


AROUND_Z = Frame()


def positions(hits: Mapping[str, Array]) -> Array:
    """[N,3] float64: x, y and z."""
    return np.column_stack([hits[name] for name in "xyz"]).astype(np.float64)


def vector(values: Array) -> Vector:
    x, y, z = (float(value) + 0.0 for value in values)
    return x, y, z


def count_planes(w: Array) -> int:
    """The number of thin slabs that these coordinates gather in, or 0 unless nearly all do so, in three or more."""
    w = np.sort(w)
    if len(w) == 0 or w[0] == w[-1]:
        return 0
    length = w[-1] - w[0]
    starts = np.flatnonzero(np.diff(w, prepend=-np.inf) > _GAP * length)
    sizes = np.diff(starts, append=len(w))
    is_plane = (w[starts + sizes - 1] - w[starts] < _THICKEST_PLANE * length) & (sizes >= _FEWEST_ON_A_PLANE)
    return int(is_plane.sum()) if is_plane.sum() >= 3 and sizes[is_plane].sum() > _SHARE_ON_PLANES * len(w) else 0
