"""The projections in which the event display shows a detector."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np

from gnnpipe.event import POSITION_COLUMNS, Array
from gnnpipe.frame import Frame, positions


@dataclass(frozen=True)
class View:
    """`across` and `up` name two coordinates. `bounds` are the least and greatest of the first, then of the second.

    The zoom button heads for the point `focus`. A `square` view has the same scale on both axes.
    """

    across: str
    up: str
    bounds: tuple[float, float, float, float]
    focus: tuple[float, float]
    square: bool = False


@dataclass(frozen=True)
class Views:
    """The first view looks along the beam. `position` names the coordinates that say where a hit is."""

    coordinates: dict[str, Array]
    views: list[View]
    position: tuple[str, ...]
    is_planar: bool

    @classmethod
    def of(cls, hits: Mapping[str, Array], frame: Frame) -> Self:
        """A barrel is shown in x-y and z-r. Planes are shown from the front and from two sides."""
        if not frame.is_planar:
            x, y, z = positions(hits).T
            r = np.hypot(x, y)
            reach = 1.04 * float(r.max(initial=0)) or 1
            front = View("x", "y", (-reach, reach, -reach, reach), frame.beam, square=True)
            side = View("z", "r", (*_span(np.append(z, 0)), 0, reach), (0, 0))
            return cls({"x": x, "y": y, "z": z, "r": r}, [front, side], ("r", "z"), is_planar=False)
        # Along one of the detector's own axes, users know the coordinates by their own names.
        nearest = abs(frame.axes).argmax(axis=1)
        is_aligned = np.allclose(abs(frame.axes).max(axis=1), 1)
        u, v, w = names = [POSITION_COLUMNS[axis] for axis in nearest] if is_aligned else [*"uvw"]
        points = positions(hits)[:, nearest] if is_aligned else frame.local(hits)
        coordinates = dict(zip(names, points.T, strict=True))

        def view(across: str, up: str, square: bool = False) -> View:
            first, second = coordinates[across], coordinates[up]
            # Collisions, or a target, are at the origin if that is inside the detector.
            has_origin = across == w and first.min() < 0 < first.max()
            focus = 0 if has_origin else float(np.median(first)), float(np.median(second))
            return View(across, up, (*_span(first), *_span(second)), focus, square)

        return cls(coordinates, [view(u, v, square=True), view(w, u), view(w, v)], tuple(sorted(names)), is_planar=True)


def _span(values: Array) -> tuple[float, float]:
    low, high = float(values.min()), float(values.max())
    room = 0.03 * (high - low) or 1
    return low - room, high + room
