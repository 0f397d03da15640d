"""What became of each target, and what each track is.

A track's pT and η from its hits alone, since a fake has no true ones. Good enough for binning, no more.
"""

from collections.abc import Sequence
from dataclasses import dataclass, fields

import numpy as np
from numpy.typing import NDArray

from gnnpipe.evaluation.criteria import Matching, Selection
from gnnpipe.evaluation.matching import Members, find_overlaps, track_members, trackml_score
from gnnpipe.evaluation.particles import seen_particles
from gnnpipe.event import Array, Event
from gnnpipe.tracks import Tracks
from gnnpipe.truth import Truth

GEV_PER_TESLA_MM = 0.299792458e-3


def bending_radius_and_eta(event: Event, members: Members) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Of the helix through each track's innermost, middle and outermost hit; NaN where these do not define one."""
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


def calibrated_field(bending_radius: Array, true_pt: Array) -> float | None:
    """The field in tesla at which the median matched track gets its true pT."""
    usable = np.isfinite(bending_radius) & (bending_radius > 0) & (true_pt > 0)
    return float(np.median(true_pt[usable] / bending_radius[usable]) / GEV_PER_TESLA_MM) if usable.any() else None


@dataclass(frozen=True)
class Outcomes:
    """Of one event or several. `target_*` have a row a target, `track_*` a row a track; NaN is "not matched"."""

    target_pt: NDArray[np.float64]
    target_eta: NDArray[np.float64]
    target_radius: NDArray[np.float64]
    target_found: NDArray[np.bool_]
    target_perfect: NDArray[np.bool_]
    target_hit_efficiency: NDArray[np.float64]
    target_hit_purity: NDArray[np.float64]
    track_fake: NDArray[np.bool_]
    track_unmatched: NDArray[np.bool_]
    track_duplicate: NDArray[np.bool_]
    track_bending_radius: NDArray[np.float64]
    track_eta: NDArray[np.float64]
    track_true_pt: NDArray[np.float64]
    event_scores: NDArray[np.float64]


def pooled(events: Sequence[Outcomes]) -> Outcomes:
    return Outcomes(*(np.concatenate([getattr(event, field.name) for event in events]) for field in fields(Outcomes)))


def match_event(event: Event, truth: Truth, tracks: Tracks, selection: Selection, matching: Matching) -> Outcomes:
    particles = seen_particles(event, truth)
    members = track_members(event, tracks, matching.min_track_hits)
    pairs = find_overlaps(members, particles)
    particle_count, track_count = len(particles.hits), len(members.sizes)
    targets = particles.are_targets(selection)

    matched = pairs.matched(matching)
    perfect = pairs.matched(Matching("perfect"))
    pure = matching.is_majority(pairs.shared, pairs.track_hits)
    best_first = np.lexsort((pairs.track_hits, -pairs.shared))

    def best_pair_of_each(owner: Array, eligible: Array) -> Array:
        candidates = best_first[eligible[best_first]]
        return candidates[np.unique(owner[candidates], return_index=True)[1]]

    best = best_pair_of_each(pairs.particle, matched)
    hit_efficiency = _spread(pairs.shared[best] / pairs.particle_hits[best], pairs.particle[best], particle_count)
    hit_purity = _spread(pairs.shared[best] / pairs.track_hits[best], pairs.particle[best], particle_count)
    source = best_pair_of_each(pairs.track, matched)
    has_majority = _flags(pairs.track[pure], track_count)
    is_original = _flags(pairs.track[best_pair_of_each(pairs.particle, pure)], track_count)
    bending_radius, eta = bending_radius_and_eta(event, members)
    score = trackml_score(event, truth, particles, tracks)
    return Outcomes(
        target_pt=particles.pt[targets],
        target_eta=particles.eta[targets],
        target_radius=particles.radius[targets],
        target_found=_flags(pairs.particle[matched], particle_count)[targets],
        target_perfect=_flags(pairs.particle[perfect], particle_count)[targets],
        target_hit_efficiency=hit_efficiency[targets],
        target_hit_purity=hit_purity[targets],
        track_fake=~has_majority,
        track_unmatched=~_flags(pairs.track[matched], track_count),
        track_duplicate=has_majority & ~is_original,
        track_bending_radius=bending_radius,
        track_eta=eta,
        track_true_pt=_spread(particles.pt[pairs.particle[source]], pairs.track[source], track_count),
        event_scores=np.array([] if score is None else [score]),
    )


def _flags(rows: Array, count: int) -> NDArray[np.bool_]:
    return np.bincount(rows, minlength=count) > 0


def _spread(values: Array, rows: Array, count: int) -> NDArray[np.float64]:
    spread = np.full(count, np.nan)
    spread[rows] = values
    return spread
