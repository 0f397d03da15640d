"""Matches tracks to particles by the hits that they have in common."""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from gnnpipe.evaluation.criteria import HARD_PT, Matching
from gnnpipe.evaluation.particles import SeenParticles, seen_particles
from gnnpipe.event import Array, Event
from gnnpipe.frame import AROUND_Z, Frame
from gnnpipe.io.checks import rows_of
from gnnpipe.tracks import Tracks
from gnnpipe.truth import UNLABELLED, Truth


@dataclass(frozen=True)
class Members:
    """Has an entry for each hit of each track: its `row` in the event, and its `track`, which indexes the `ids`."""

    row: NDArray[np.int64]
    track: NDArray[np.int64]
    ids: NDArray[np.int64] = field(default_factory=lambda: np.empty(0, np.int64))

    @property
    def sizes(self) -> NDArray[np.int64]:
        return np.bincount(self.track)


@dataclass(frozen=True)
class Overlaps:
    """Has a row for each pair of a track and a particle with a hit in common.

    Each hit that a pair has in common is also listed, by its `link` among the particles' and by its `pair`.
    """

    track: NDArray[np.int64]
    particle: NDArray[np.int64]
    shared: NDArray[np.int64]
    track_hits: NDArray[np.int64]
    particle_hits: NDArray[np.int64]
    weight: NDArray[np.float64]
    link: NDArray[np.int64]
    pair: NDArray[np.int64]

    def matched(self, matching: Matching) -> NDArray[np.bool_]:
        return matching.matches(self.shared, self.track_hits, self.particle_hits)

    def best(self, owner: Array, count: int, eligible: Array) -> NDArray[np.int64]:
        """Give each of `count` owners its eligible pair with the most shared hits and the shortest track, or -1."""
        order = np.lexsort((self.track_hits, -self.shared))
        order = order[eligible[order]]
        owners, first = np.unique(owner[order], return_index=True)
        best = np.full(count, -1)
        best[owners] = order[first]
        return best


class Match:
    """Matches one event's tracks to its particles. Arrays by track follow `members.ids`, and by particle `particles`.

    Attributes:
        pair_of_particle: Each particle's best match, as a row of `pairs`, or -1.
        particle_of_track: The particle that each track matches, or -1.
        incomplete: Whether a particle has fewer labelled hits than the truth says it left.
        known: Whether a particle's labels can be trusted. If any hit is unlabelled, only hard particles' can.
        verdicts: Each track is "matched", a "fragment" of a particle, "fake", or too "unlabelled" to be judged.
    """

    def __init__(self, event: Event, truth: Truth, tracks: Tracks, matching: Matching, frame: Frame = AROUND_Z) -> None:
        self.event, self.truth, self.tracks, self.matching = event, truth, tracks, matching
        particles = self.particles = seen_particles(event, truth, frame)
        members = self.members = track_members(event, tracks, matching.min_track_hits)
        pairs = self.pairs = find_overlaps(members, particles)
        matched, pure = pairs.matched(matching), matching.is_majority(pairs.shared, pairs.track_hits)
        particle_count, track_count = len(particles.ids), len(members.ids)

        self.pair_of_particle = pairs.best(pairs.particle, particle_count, matched)
        self.found = self.pair_of_particle >= 0
        self.perfect = np.isin(np.arange(particle_count), pairs.particle[pairs.matched(Matching("perfect"))])
        self.particle_of_track = picked(pairs.particle, pairs.best(pairs.track, track_count, matched), -1)
        self.has_majority = np.isin(np.arange(track_count), pairs.track[pure])
        originals = picked(pairs.track, pairs.best(pairs.particle, particle_count, pure), -1)
        self.duplicate = self.has_majority & ~np.isin(np.arange(track_count), originals)

        is_unlabelled = truth.particle_id == UNLABELLED
        # With no unlabelled hits, the missing ones may just be absent, unless a track shows that they pass for noise.
        ownerless = np.bincount(members.track, particles.of_hit[members.row] < 0, track_count)
        spare = np.minimum(ownerless[pairs.track], particles.missing[pairs.particle])
        completed = (spare > 0) & matching.matches(pairs.shared + spare, pairs.track_hits, pairs.particle_hits + spare)
        is_shown = np.isin(np.arange(particle_count), pairs.particle[completed])
        self.incomplete = (particles.missing > 0) & (is_unlabelled.any() | is_shown)
        self.known = ((particles.pt > HARD_PT) | ~is_unlabelled.any()) & ~self.incomplete
        unlabelled = np.bincount(members.track, is_unlabelled[members.row], track_count)
        most_shared = picked(pairs.shared, pairs.best(pairs.track, track_count, pairs.shared > 0), 0)
        tests = {
            "matched": (self.particle_of_track >= 0)
            & (picked(self.known, self.particle_of_track, False) | (unlabelled == 0)),
            "unlabelled": np.isin(np.arange(track_count), pairs.track[completed & ~matched]),
            "fake": ~matching.is_majority(most_shared + unlabelled, members.sizes),
            "fragment": unlabelled == 0,
        }
        self.verdicts = np.select(list(tests.values()), list(tests), "unlabelled")


def picked(values: Array, rows: Array, absent: float) -> Array:
    """Return the values in these rows, and `absent` for a row of -1."""
    chosen: Array = np.append(values, absent)[rows]
    return chosen


def track_members(event: Event, tracks: Tracks, min_hits: int, *, exclusive: bool = False) -> Members:
    """Keep the tracks with `min_hits` of the event's hits. With `exclusive`, a shared hit goes to its first track."""
    row = rows_of(tracks.hit_id, event.hits["hit_id"])
    keep = (tracks.track_id > 0) & (row >= 0)
    row, (ids, track) = row[keep], np.unique(tracks.track_id[keep], return_inverse=True)
    first = np.sort(np.unique(row if exclusive else track * len(event) + row, return_index=True)[1])
    row, track = row[first], track[first]
    long_enough = np.bincount(track)[track] >= min_hits
    kept, track = np.unique(track[long_enough], return_inverse=True)
    return Members(row[long_enough], track, ids[kept])


def find_overlaps(members: Members, particles: SeenParticles, hit_weight: Array | None = None) -> Overlaps:
    member, link = particles.links_at(members.row)
    stride = max(len(particles.hits), 1)
    keys = members.track[member] * stride + particles.link_particle[link]
    pairs, pair, shared = np.unique(keys, return_inverse=True, return_counts=True)
    track, particle = np.divmod(pairs, stride)
    # A hit's weight goes only to its main particle, so that no weight counts twice.
    row = members.row[member]
    weights = None if hit_weight is None else hit_weight[row] * (particles.of_hit[row] == particle[pair])
    weight = np.bincount(pair, weights).astype(np.float64)
    return Overlaps(track, particle, shared, members.sizes[track], particles.hits[particle], weight, link, pair)
