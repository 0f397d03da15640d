"""Edges and tracks as layers of lines for the event display, sorted by what truth says of them."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from gnnpipe.evaluation.criteria import Matching, Selection
from gnnpipe.evaluation.figures import HARD_PT
from gnnpipe.evaluation.matching import Members, find_overlaps, track_members
from gnnpipe.evaluation.outcomes import GEV_PER_TESLA_MM, bending_radius_and_eta
from gnnpipe.evaluation.particles import seen_particles
from gnnpipe.event import POSITION_COLUMNS, Array, Event
from gnnpipe.io.checks import rows_of
from gnnpipe.report.charts import GREY, SKY, VERMILION, YELLOW
from gnnpipe.tracks import Tracks
from gnnpipe.truth import UNLABELLED, Truth

# 2^64 over the golden ratio: multiplying by it scatters neighbouring numbers evenly.
_SCATTER = np.uint64(0x9E3779B97F4A7C15)


@dataclass(frozen=True)
class Style:
    """For a dark background. What matters differs in brightness or pattern too, not in hue alone."""

    colour: str
    width: float = 1.0
    opacity: float = 1.0
    dashed: bool = False
    hidden: bool = False


STYLES = {
    "unjudged": Style("#7e8ba0", opacity=0.6, hidden=True),
    "faint": Style("#7e8ba0", opacity=0.6),
    "partial": Style(GREY),
    "found": Style(SKY),
    "lost": Style(YELLOW, dashed=True),
    "fake": Style(VERMILION, 1.8),
    "mistaken": Style(VERMILION),
    "doubted": Style(YELLOW),
    "dropped": Style(YELLOW, 1.2, dashed=True),
}


@dataclass(frozen=True)
class Layer:
    """Lines through rows of the event: `nodes` cut into paths at `starts`, or else into pairs.

    `role` is a key of STYLES. `total` counts the lines before sampling. `pt` and `track_id` have one value a line.
    """

    role: str
    label: str
    total: int
    nodes: NDArray[np.int32]
    starts: NDArray[np.int32] | None = None
    pt: NDArray[np.float32] | None = None
    track_id: NDArray[np.int64] | None = None


class LayerMaker:
    """For one event. Each layer of edges has at most `max_edges`; `field` in tesla gives tracks their pT."""

    def __init__(self, event: Event, truth: Truth | None, max_edges: int, field: float | None) -> None:
        self.particles = None if truth is None else seen_particles(event, truth)
        self._unlabelled = np.zeros(len(event), bool) if truth is None else truth.particle_id == UNLABELLED
        self._event, self._max_edges, self._field = event, max_edges, field
        self._distance = np.linalg.norm([event.hits[name] for name in POSITION_COLUMNS], axis=0)

    def are_true(self, edges: Array) -> NDArray[np.bool_]:
        if self.particles is None:
            return np.zeros(edges.shape[1], bool)
        source, target = self.particles.of_hit[edges]
        true: NDArray[np.bool_] = (source == target) & (source >= 0) & (edges[0] != edges[1])
        return true

    def edge_layers(self, edges: Array, liked: Array | None) -> list[Layer]:
        """`liked` says which edges score at least 0.5."""
        low, high = ", score < 0.5", ", score ≥ 0.5"
        if self.particles is None:
            if liked is None:
                return [self.edge_layer("found", "edges", edges)]
            groups = [("faint", "edges" + low, ~liked), ("found", "edges" + high, liked)]
        else:
            true, unjudged = self.are_true(edges), self._unlabelled[edges[0]] | self._unlabelled[edges[1]]
            false = ~true & ~unjudged
            groups = [("unjudged", "edges at unlabelled hits", unjudged)] if unjudged.any() else []
            if liked is None:
                groups += [("faint", "false edges", false), ("found", "true edges", true)]
            else:
                groups += [
                    ("faint", "false" + low, false & ~liked),
                    ("found", "true" + high, true & liked),
                    ("mistaken", "false" + high, false & liked),
                    ("doubted", "true" + low, true & ~liked),
                ]
        return [self.edge_layer(role, label, edges[:, chosen]) for role, label, chosen in groups]

    def edge_layer(self, role: str, label: str, edges: Array) -> Layer:
        """Of too many true edges, the hardest particles' are kept.

        Others are sampled by their hits alone, so an edge in one stage's sample is in the next one's if it survives.
        """
        total, pt = edges.shape[1], None
        if self.particles is not None and total and self.are_true(edges).all():
            pt = self.particles.pt[self.particles.of_hit[edges[0]]].astype(np.float32)
        if total > self._max_edges:
            rank = self.edge_keys(edges).astype(np.uint64) * _SCATTER if pt is None else -pt
            kept = np.sort(np.argpartition(rank, self._max_edges)[: self._max_edges])
            edges, pt = edges[:, kept], None if pt is None else pt[kept]
        return Layer(role, label, total, edges.T.astype(np.int32).ravel(), pt=pt)

    def edge_keys(self, edges: Array) -> Array:
        keys: Array = np.minimum(*edges) * len(self._event) + np.maximum(*edges)
        return keys

    def track_layers(self, tracks: Tracks, is_final: bool) -> list[Layer]:
        """By the matching and the targets of `gnnpipe evaluate`."""
        matching, particles = Matching(), self.particles
        members = track_members(self._event, tracks, 1 if particles is None else matching.min_track_hits)
        count = len(members.sizes)
        track_id = np.zeros(count, np.int64)
        track_id[members.track] = tracks.track_id[rows_of(self._event.hits["hit_id"][members.row], tracks.hit_id)]
        pt = np.full(count, np.nan)
        if self._field and count:
            pt = GEV_PER_TESLA_MM * abs(self._field) * bending_radius_and_eta(self._event, members)[0]

        def layer(role: str, label: str, chosen: Array) -> Layer:
            return replace(self._paths(role, label, members, chosen, pt), track_id=track_id[chosen])

        if particles is None:
            return [layer("found", "tracks", np.ones(count, bool))]

        pairs = find_overlaps(members, particles)
        # Where some hits are unlabelled, only the hard particles are known in full.
        known = particles.pt > HARD_PT if self._unlabelled.any() else np.ones(len(particles.pt), bool)
        matched = pairs.matched(matching)
        unlabelled = np.bincount(members.track, self._unlabelled[members.row], count)
        found = np.zeros(count, bool)
        found[pairs.track[matched & (known[pairs.particle] | (unlabelled[pairs.track] == 0))]] = True
        pt[pairs.track[matched]] = particles.pt[pairs.particle[matched]]
        most_shared = np.zeros(count, np.int64)
        np.maximum.at(most_shared, pairs.track, pairs.shared)
        fake = ~matching.is_majority(most_shared + unlabelled, members.sizes)
        unjudged = ~found & ~fake & (unlabelled > 0)

        lost = particles.are_targets(Selection()) & known
        lost[pairs.particle[matched]] = False
        rows = np.flatnonzero(particles.of_hit >= 0)
        lost_label = "lost particles" if is_final else "particles not found yet"
        return [
            *([layer("faint", "tracks with unlabelled hits", unjudged)] if unjudged.any() else []),
            layer("found", "found tracks", found),
            layer("partial", "fragments", ~found & ~fake & ~unjudged),
            self._paths("lost", lost_label, Members(rows, particles.of_hit[rows]), lost, particles.pt),
            layer("fake", "fake tracks", fake),
        ]

    def _paths(self, role: str, label: str, members: Members, chosen: Array, pt: Array) -> Layer:
        """Each chosen group's hits, from the origin outwards."""
        rows, group = members.row[chosen[members.track]], members.track[chosen[members.track]]
        nodes = rows[np.lexsort((self._distance[rows], group))].astype(np.int32)
        starts = np.append(0, np.cumsum(members.sizes[chosen])).astype(np.int32)
        return Layer(role, label, len(starts) - 1, nodes, starts, pt[chosen].astype(np.float32))
