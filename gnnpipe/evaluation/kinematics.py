"""Estimates a track's pT and η from its hits, since a fake has no true values. This is only good for binning."""

import numpy as np
from numpy.typing import NDArray

from gnnpipe.detector import GEV_PER_TESLA_MM
from gnnpipe.evaluation.matching import Members
from gnnpipe.event import Array, Event
from gnnpipe.frame import Frame, positions


def bending_radius_and_eta(event: Event, members: Members) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Use the helix through each track's innermost, middle and outermost hit. Both are NaN if there is none."""
    x, y, z = (event.hits[name][members.row].astype(np.float64) for name in "xyz")
    point, radius = x + 1j * y, np.hypot(x, y)
    track, sizes = members.track, members.sizes
    start = np.cumsum(sizes) - sizes

    outwards = np.lexsort((np.abs(z), radius, track))
    inner, outer = outwards[start], outwards[start + sizes - 1]
    off_centre = np.abs(radius - (radius[inner] + radius[outer])[track] / 2)
    off_centre[inner] = off_centre[outer] = np.inf
    middle = np.lexsort((off_centre, track))[start]

    first, second = point[middle] - point[inner], point[outer] - point[middle]
    chord = np.abs(first + second)
    # By the inscribed angle theorem, the turn between the two steps is half of the whole arc's.
    half_arc = np.abs(np.angle(second * first.conj()))
    with np.errstate(divide="ignore", invalid="ignore"):
        bending_radius = np.where(first * second == 0, np.nan, chord / (2 * np.sin(half_arc)))
        eta = np.arcsinh((z[outer] - z[inner]) * np.sinc(half_arc / np.pi) / chord)
    return bending_radius, eta


def straight_eta(event: Event, members: Members, frame: Frame) -> NDArray[np.float64]:
    """Use the straight line from each track's first hit to its last, as suits a planar detector."""
    rows = members.row[np.lexsort((frame.flight_coordinate(event.hits)[members.row], members.track))]
    points, ends = positions(event.hits)[rows], np.cumsum(members.sizes)
    dx, dy, dz = (points[ends - 1] - points[ends - members.sizes]).T
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.asarray(np.arcsinh(dz / np.hypot(dx, dy)))


def calibrated_field(bending_radius: Array, true_pt: Array) -> float | None:
    """Return the field in tesla at which the median matched track gets its true pT."""
    usable = np.isfinite(bending_radius) & (bending_radius > 0) & (true_pt > 0)
    return float(np.median(true_pt[usable] / bending_radius[usable]) / GEV_PER_TESLA_MM) if usable.any() else None
