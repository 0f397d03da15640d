"""The hits that tracks and particles have in common.

The TrackML challenge's score: the weight of the hits that are on their own particle's track.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from gnnpipe.evaluation.criteria import Matching
from gnnpipe.evaluation.particles import SeenParticles
from gnnpipe.event import Array, Event
from gnnpipe.io.checks import rows_of
from gnnpipe.tracks import Tracks
from gnnpipe.truth import Truth


@dataclass(frozen=True)
class Members:
    """One entry for each hit of each track, in the file's order: the event's row, and the track, from 0."""

    row: NDArray[np.int64]
    track: NDArray[np.int64]

    @property
    def sizes(self) -> NDArray[np.int64]:
        return np.bincount(self.track)


@dataclass(frozen=True)
class Overlaps:
    """One row for each track and particle with a hit in common."""

    track: NDArray[np.int64]
    particle: NDArray[np.int64]
    shared: NDArray[np.int64]
    track_hits: NDArray[np.int64]
    particle_hits: NDArray[np.int64]
    weight: NDArray[np.float64]

    def matched(self, matching: Matching) -> NDArray[np.bool_]:
        return matching.matches(self.shared, self.track_hits, self.particle_hits)


def track_members(event: Event, tracks: Tracks, min_hits: int, *, exclusive: bool = False) -> Members:
    """The tracks with `min_hits` of the event's hits. If `exclusive`, a shared hit goes to the first that lists it."""
    row = rows_of(tracks.hit_id, event.hits["hit_id"])
    keep = (tracks.track_id > 0) & (row >= 0)
    row, track = row[keep], _renumbered(tracks.track_id[keep])
    first = np.sort(np.unique(row if exclusive else track * len(event) + row, return_index=True)[1])
    row, track = row[first], track[first]
    long_enough = np.bincount(track)[track] >= min_hits
    return Members(row[long_enough], _renumbered(track[long_enough]))


def find_overlaps(members: Members, particles: SeenParticles, hit_weight: Array | None = None) -> Overlaps:
    particle = particles.of_hit[members.row]
    known = particle >= 0
    stride = max(len(particles.hits), 1)
    keys = members.track[known] * stride + particle[known]
    pairs, pair, shared = np.unique(keys, return_inverse=True, return_counts=True)
    track, particle = np.divmod(pairs, stride)
    weight = np.bincount(pair, None if hit_weight is None else hit_weight[members.row[known]]).astype(np.float64)
    return Overlaps(track, particle, shared, members.sizes[track], particles.hits[particle], weight)


def _renumbered(labels: Array) -> NDArray[np.int64]:
    return np.unique(labels, return_inverse=True)[1]


# The weights of the challenge's accuracy phase: most at a particle's two ends, and rising with pT.
_WEIGHT_ALONG_PARTICLE = (10, 8, 6, 5, 3, 3, 3, 5, 6)
_PT_KNOTS, _WEIGHT_AT_PT = (0.05, 0.5, 3.0), (0.2, 0.2, 1.0)
_FEWEST_HITS, _MOST_HITS = 4, 20


def trackml_score(event: Event, truth: Truth, particles: SeenParticles, tracks: Tracks) -> float | None:
    """None if no hit has any weight. The rule is the challenge's, whatever the other figures use."""
    weight = hit_weights(event, truth, particles) if truth.weight is None else truth.weight
    if weight.sum() == 0:
        return None
    rule = Matching()
    overlaps = find_overlaps(track_members(event, tracks, rule.min_track_hits, exclusive=True), particles, weight)
    return float(overlaps.weight[overlaps.matched(rule)].sum() / weight.sum())


def hit_weights(event: Event, truth: Truth, particles: SeenParticles) -> NDArray[np.float64]:
    """For truth that has none. They are not normalised."""
    weighed = (particles.hits >= _FEWEST_HITS) & np.isfinite(particles.pt)
    rows = np.flatnonzero(np.append(weighed, False)[particles.of_hit])
    particle = particles.of_hit[rows]
    z = event.hits["z"] if truth.true_z is None else truth.true_z
    rank = _rank_within(particle, np.abs(z[rows] - particles.vertex_z[particle]))

    progress = rank / (np.minimum(particles.hits[particle], _MOST_HITS) - 1)
    along = np.interp(progress, np.linspace(0, 1, len(_WEIGHT_ALONG_PARTICLE)), _WEIGHT_ALONG_PARTICLE)
    along[rank >= _MOST_HITS] = 0
    total = np.bincount(particle, along)[particle]
    share = np.divide(along, total, out=np.zeros(len(rows)), where=total > 0)

    weight = np.zeros(len(event))
    weight[rows] = share * np.interp(particles.pt[particle], _PT_KNOTS, _WEIGHT_AT_PT, left=0)
    return weight


def _rank_within(group: Array, value: Array) -> NDArray[np.int64]:
    """From 0. Equal values all get their mean rank, rounded down, so that row order does not matter."""
    order = np.lexsort((value, group))
    group, value = group[order], value[order]
    starts_tie = np.ones(len(order), bool)
    starts_tie[1:] = (group[1:] != group[:-1]) | (value[1:] != value[:-1])
    start = np.flatnonzero(starts_tie)
    size = np.diff(start, append=len(order))
    rank = np.empty(len(order), np.int64)
    rank[order] = np.repeat(start + (size - 1) // 2, size) - np.searchsorted(group, group)
    return rank
