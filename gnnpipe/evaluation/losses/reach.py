"""Finds the particles that are within reach at a step: on a track already, or connected by the graph's true edges."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from gnnpipe.evaluation.criteria import Matching
from gnnpipe.evaluation.losses.steps import Step
from gnnpipe.evaluation.matching import Members, find_overlaps, picked, track_members
from gnnpipe.evaluation.particles import seen_particles
from gnnpipe.evaluation.score import hit_weights
from gnnpipe.event import Array, Event
from gnnpipe.frame import Frame
from gnnpipe.io.checks import rows_of
from gnnpipe.truth import Truth


@dataclass(frozen=True)
class Reach:
    """Has a row for each particle with hits.

    Attributes:
        weight: What it adds to the TrackML score, as a share of the event's whole weight.
        has_track: It has a track of its own, if only a fragment.
        robbed: So many of its hits are on tracks not its own that the rest could not match it.
    """

    found: NDArray[np.bool_]
    perfect: NDArray[np.bool_]
    weight: NDArray[np.float64]
    has_track: NDArray[np.bool_]
    robbed: NDArray[np.bool_]


class ReachJudge:
    """Judges the steps of one event. If the event holds only some of a step's hits, the others are ignored."""

    def __init__(self, event: Event, truth: Truth, matching: Matching, frame: Frame) -> None:
        self.particles = seen_particles(event, truth, frame)
        weight = hit_weights(event, truth, self.particles)
        self.has_weights = bool(weight.sum() > 0)
        self._weight = weight / weight.sum() if self.has_weights else weight
        self._event, self._matching = event, matching

    def reach(self, step: Step) -> Reach:
        matching, particles = self._matching, self.particles
        tracks = track_members(self._event, step.tracks, 1)
        candidates = tracks if step.edges is None else self._with_pieces(tracks, step.hit_id, step.edges)
        pairs = find_overlaps(candidates, particles, self._weight)
        counts = pairs.track_hits >= matching.min_track_hits
        scores = pairs.matched(Matching()) & (pairs.track_hits >= Matching().min_track_hits)

        def has(chosen: Array) -> NDArray[np.bool_]:
            return np.bincount(pairs.particle[chosen], minlength=len(particles.ids)) > 0

        is_track = pairs.track < len(tracks.sizes)
        is_own = matching.is_majority(pairs.shared, pairs.track_hits)
        if matching.rule == "perfect":
            is_own = pairs.shared == pairs.track_hits
        # A hit that is also on the particle's own track is not lost to it.
        lost = np.setdiff1d(pairs.link[(is_track & ~is_own)[pairs.pair]], pairs.link[(is_track & is_own)[pairs.pair]])
        stolen = np.bincount(particles.link_particle[lost], minlength=len(particles.hits))
        left = particles.hits - stolen
        enough_left = (left >= matching.min_track_hits) & matching.matches(left, left.clip(1), particles.hits)
        return Reach(
            found=has(counts & pairs.matched(matching)),
            perfect=has(counts & pairs.matched(Matching("perfect"))),
            weight=picked(pairs.weight, pairs.best(pairs.particle, len(particles.ids), scores), 0),
            has_track=has(is_track & is_own & counts),
            robbed=(stolen > 0) & ~enough_left,
        )

    def _with_pieces(self, tracks: Members, hit_id: Array, edges: Array) -> Members:
        """Return the tracks, followed by each set of one particle's free hits that its own edges connect."""
        links = self.particles.linked_edges(rows_of(hit_id, self._event.hits["hit_id"])[edges])[1]
        row = self.particles.link_hit
        is_free = ~np.isin(row, tracks.row)
        root = lowest_connected(len(row), links[:, is_free[links].all(axis=0)])
        return Members(np.append(tracks.row, row[is_free]), np.append(tracks.track, len(tracks.sizes) + root[is_free]))


def lowest_connected(nodes: int, edges: Array) -> Array:
    """Label each node by the lowest node of its connected component."""
    root = np.arange(nodes)
    while (edges := edges[:, edges[0] != edges[1]]).size:
        np.minimum.at(root, edges.max(axis=0), edges.min(axis=0))
        while not np.array_equal(above := root[root], root):
            root = above
        edges = root[edges]
    return root
