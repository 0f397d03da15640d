"""The TrackML challenge's score, which is the weight of the hits that are on their own particle's track."""

import numpy as np
from numpy.typing import NDArray

from gnnpipe.evaluation.criteria import Matching
from gnnpipe.evaluation.matching import find_overlaps, track_members
from gnnpipe.evaluation.particles import SeenParticles
from gnnpipe.event import Array, Event
from gnnpipe.tracks import Tracks
from gnnpipe.truth import Truth

# In the challenge's accuracy phase, weights are largest at a particle's two ends, and rise with pT.
_WEIGHT_ALONG_PARTICLE = (10, 8, 6, 5, 3, 3, 3, 5, 6)
_PT_KNOTS, _WEIGHT_AT_PT = (0.05, 0.5, 3.0), (0.2, 0.2, 1.0)
_FEWEST_HITS, _MOST_HITS = 4, 20


def trackml_score(event: Event, truth: Truth, particles: SeenParticles, tracks: Tracks) -> float | None:
    """Score by the challenge's matching rule, whatever the other figures use. Returns None if no hit has weight."""
    weight = hit_weights(event, truth, particles)
    if weight.sum() == 0:
        return None
    rule = Matching()
    overlaps = find_overlaps(track_members(event, tracks, rule.min_track_hits, exclusive=True), particles, weight)
    return float(overlaps.weight[overlaps.matched(rule)].sum() / weight.sum())


def hit_weights(event: Event, truth: Truth, particles: SeenParticles) -> NDArray[np.float64]:
    """Return the truth's own weights, or else compute the challenge's. They are not normalised."""
    if truth.weight is not None:
        return truth.weight
    weighed = (particles.hits >= _FEWEST_HITS) & np.isfinite(particles.pt)
    rows = np.flatnonzero(np.append(weighed, False)[particles.of_hit])
    particle = particles.of_hit[rows]
    z = event.hits["z"] if truth.true_z is None else truth.true_z
    rank = _rank_within(particle, np.abs(z[rows] - np.nan_to_num(particles.vertex_z)[particle]))

    progress = rank / (np.minimum(particles.hits[particle], _MOST_HITS) - 1)
    along = np.interp(progress, np.linspace(0, 1, len(_WEIGHT_ALONG_PARTICLE)), _WEIGHT_ALONG_PARTICLE)
    along[rank >= _MOST_HITS] = 0
    total = np.bincount(particle, along)[particle]
    share = np.divide(along, total, out=np.zeros(len(rows)), where=total > 0)

    weight = np.zeros(len(event))
    weight[rows] = share * np.interp(particles.pt[particle], _PT_KNOTS, _WEIGHT_AT_PT, left=0)
    return weight


def _rank_within(group: Array, value: Array) -> NDArray[np.int64]:
    """Rank from 0. Equal values all get their mean rank, rounded down, so that row order does not matter."""
    order = np.lexsort((value, group))
    group, value = group[order], value[order]
    starts_tie = np.ones(len(order), bool)
    starts_tie[1:] = (group[1:] != group[:-1]) | (value[1:] != value[:-1])
    start = np.flatnonzero(starts_tie)
    size = np.diff(start, append=len(order))
    rank = np.empty(len(order), np.int64)
    rank[order] = np.repeat(start + (size - 1) // 2, size) - np.searchsorted(group, group)
    return rank
