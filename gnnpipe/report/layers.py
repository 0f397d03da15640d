"""Edges and tracks as layers of lines for the event display, grouped by how they compare with the truth."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from gnnpipe.detector import GEV_PER_TESLA_MM
from gnnpipe.evaluation.criteria import Matching, Selection
from gnnpipe.evaluation.kinematics import bending_radius_and_eta
from gnnpipe.evaluation.matching import Match, Members, picked, track_members
from gnnpipe.evaluation.particles import seen_particles
from gnnpipe.event import Array, Event
from gnnpipe.frame import positions
from gnnpipe.report.charts import GREY, SKY, VERMILION, YELLOW
from gnnpipe.report.paths import along_paths
from gnnpipe.tracks import Tracks
from gnnpipe.truth import UNLABELLED, Truth

# 2^64 over the golden ratio: multiplying by it scatters neighbouring numbers evenly.
_SCATTER = np.uint64(0x9E3779B97F4A7C15)


@dataclass(frozen=True)
class Style:
    """How lines look on the dark background. The important styles differ in brightness or pattern as well as hue.

    A click picks an `urgent` line before a slightly nearer one that is not.
    """

    colour: str
    width: float = 1.0
    opacity: float = 1.0
    dashed: bool = False
    hidden: bool = False
    urgent: bool = False


STYLES = {
    "unjudged": Style("#7e8ba0", opacity=0.6, hidden=True),
    "faint": Style("#7e8ba0", opacity=0.6),
    "partial": Style(GREY),
    "found": Style(SKY),
    "lost": Style(YELLOW, dashed=True, urgent=True),
    "fake": Style(VERMILION, 1.8, urgent=True),
    "mistaken": Style(VERMILION, urgent=True),
    "doubted": Style(YELLOW, urgent=True),
    "dropped": Style(YELLOW, 1.2, dashed=True, urgent=True),
}


@dataclass(frozen=True)
class Layer:
    """Lines through hits. `nodes` are rows of the event, cut into paths at `starts`, or into pairs without it.

    `role` is a key of STYLES. `total` counts the lines before sampling. `pt`, `track_id` and `particle` have one value
    for each line. `particle` is the row of the particle that a path stands for, or -1.
    """

    role: str
    label: str
    total: int
    nodes: NDArray[np.int32]
    starts: NDArray[np.int32] | None = None
    pt: NDArray[np.float32] | None = None
    track_id: NDArray[np.int64] | None = None
    particle: NDArray[np.int32] | None = None


class LayerMaker:
    """Makes one event's layers, with at most `max_edges` edges each. `field`, in tesla, gives tracks their pT."""

    def __init__(
        self, event: Event, truth: Truth | None, max_edges: int, field: float | None, selection: Selection
    ) -> None:
        self._selection = selection
        self.particles = None if truth is None else seen_particles(event, truth, selection.frame)
        self._unlabelled = np.zeros(len(event), bool) if truth is None else truth.particle_id == UNLABELLED
        self._event, self._truth, self._max_edges, self._field = event, truth, max_edges, field
        self._points = positions(event.hits)

    def are_true(self, edges: Array) -> NDArray[np.bool_]:
        return np.zeros(edges.shape[1], bool) if self.particles is None else self.particles.are_true(edges)

    def edge_layers(self, edges: Array, passing: Array | None) -> list[Layer]:
        """`passing` says which edges score at least 0.5."""
        low, high = ", score < 0.5", ", score ≥ 0.5"
        if self.particles is None:
            if passing is None:
                return [self.edge_layer("found", "edges", edges)]
            groups = [("faint", "edges" + low, ~passing), ("found", "edges" + high, passing)]
        else:
            true, unjudged = self.are_true(edges), self._unlabelled[edges[0]] | self._unlabelled[edges[1]]
            false = ~true & ~unjudged
            groups = [("unjudged", "edges at unlabelled hits", unjudged)] if unjudged.any() else []
            if passing is None:
                groups += [("faint", "false edges", false), ("found", "true edges", true)]
            else:
                groups += [
                    ("faint", "false" + low, false & ~passing),
                    ("found", "true" + high, true & passing),
                    ("mistaken", "false" + high, false & passing),
                    ("doubted", "true" + low, true & ~passing),
                ]
        return [self.edge_layer(role, label, edges[:, chosen]) for role, label, chosen in groups]

    def edge_layer(self, role: str, label: str, edges: Array) -> Layer:
        """If there are too many true edges, keeps those of the particles with the highest pT.

        Other edges are sampled by a hash of their hits, so a sampled edge that survives a stage stays in the sample.
        """
        total, pt = edges.shape[1], None
        if self.particles is not None and total and self.are_true(edges).all():
            pt = self.particles.pt[self.particles.of_hit[edges[0]]].astype(np.float32)
        if total > self._max_edges:
            by_hash = pt is None or np.isnan(pt).all()
            rank = self.edge_keys(edges).astype(np.uint64) * _SCATTER if pt is None or by_hash else -pt
            kept = np.sort(np.argpartition(rank, self._max_edges)[: self._max_edges])
            edges, pt = edges[:, kept], None if pt is None else pt[kept]
        return Layer(role, label, total, edges.T.astype(np.int32).ravel(), pt=pt)

    def edge_keys(self, edges: Array) -> Array:
        keys: Array = np.minimum(*edges) * len(self._event) + np.maximum(*edges)
        return keys

    def track_layers(self, tracks: Tracks, is_final: bool) -> list[Layer]:
        """Groups the tracks by the default matching rule of `gnnpipe evaluate`."""
        match = (
            None if self._truth is None else Match(self._event, self._truth, tracks, Matching(), self._selection.frame)
        )
        members = match.members if match else track_members(self._event, tracks, 1)
        pt = np.full(len(members.ids), np.nan)
        if self._field and len(pt) and not self._selection.frame.is_planar:
            pt = GEV_PER_TESLA_MM * abs(self._field) * bending_radius_and_eta(self._event, members)[0]

        def layer(role: str, label: str, chosen: Array) -> Layer:
            owners = None if match is None else _owners(match)[chosen].astype(np.int32)
            return replace(self._paths(role, label, members, chosen, pt), track_id=members.ids[chosen], particle=owners)

        if match is None:
            return [layer("found", "tracks", np.ones(len(pt), bool))]
        particles, verdicts = match.particles, match.verdicts
        pt = np.where(match.particle_of_track >= 0, picked(particles.pt, match.particle_of_track, np.nan), pt)
        lost = particles.are_targets(self._selection) & match.known & ~match.found
        unjudged = verdicts == "unlabelled"
        lost_label = "lost particles" if is_final else "particles not found yet"
        return [
            *([layer("faint", "tracks with unlabelled hits", unjudged)] if unjudged.any() else []),
            layer("found", "found tracks", verdicts == "matched"),
            layer("partial", "fragments", verdicts == "fragment"),
            self.particle_layer("lost", lost_label, lost),
            layer("fake", "fake tracks", verdicts == "fake"),
        ]

    def particle_layer(self, role: str, label: str, chosen: Array) -> Layer:
        assert self.particles is not None
        layer = self._paths(role, label, Members(*self.particles.hits_of()), chosen, self.particles.pt)
        return replace(layer, particle=np.flatnonzero(chosen).astype(np.int32))

    def _paths(self, role: str, label: str, members: Members, chosen: Array, pt: Array) -> Layer:
        rows, group = members.row[chosen[members.track]], members.track[chosen[members.track]]
        nodes = rows[along_paths(self._points[rows], group)].astype(np.int32)
        starts = np.append(0, np.cumsum(members.sizes[chosen])).astype(np.int32)
        return Layer(role, label, len(starts) - 1, nodes, starts, pt[chosen].astype(np.float32))


def _owners(match: Match) -> Array:
    """Each track's majority particle, or -1."""
    pairs = match.pairs
    is_majority = Matching().is_majority(pairs.shared, pairs.track_hits)
    return picked(pairs.particle, pairs.best(pairs.track, len(match.members.ids), is_majority), -1)
