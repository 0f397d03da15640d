"""Measures the efficiency and purity of a graph's edges."""

from dataclasses import astuple, dataclass

import numpy as np
from numpy.typing import NDArray

from gnnpipe.evaluation.criteria import HARD_PT, Selection
from gnnpipe.evaluation.edges import owned_edges
from gnnpipe.evaluation.json_form import Hidden
from gnnpipe.evaluation.particles import seen_particles
from gnnpipe.evaluation.rates import ratio
from gnnpipe.event import Array, Event
from gnnpipe.io.checks import rows_of
from gnnpipe.io.snapshot import Snapshot
from gnnpipe.truth import UNLABELLED, Truth


@dataclass(frozen=True)
class EdgeRates:
    efficiency: float | None
    efficiency_1: float | None
    purity: float | None


@dataclass(frozen=True)
class EdgeCounts:
    """These counts add up over events. Those that end in `_1` are of the targets above 1 GeV."""

    events: int = 0
    hits: int = 0
    edges: int = 0
    judged_edges: int = 0
    true_edges: int = 0
    pure_edges: Hidden[int] = 0
    found_edges: Hidden[int] = 0
    true_edges_1: Hidden[int] = 0
    found_edges_1: Hidden[int] = 0

    def __add__(self, other: "EdgeCounts") -> "EdgeCounts":
        return EdgeCounts(*map(sum, zip(astuple(self), astuple(other), strict=True)))

    @property
    def rates(self) -> EdgeRates:
        efficiency, hard = ratio(self.found_edges, self.true_edges), ratio(self.found_edges_1, self.true_edges_1)
        return EdgeRates(efficiency, hard, ratio(self.pure_edges, self.judged_edges))

    def json_keys(self) -> EdgeRates:
        return self.rates


class EdgeJudge:
    """Counts the right and wrong edges of any graph on one event's hits. An edge's direction does not matter."""

    def __init__(self, event: Event, truth: Truth, selection: Selection) -> None:
        particles = seen_particles(event, truth, selection.frame)
        edges, owner = owned_edges(event, truth, selection.frame)
        owner = rows_of(owner, particles.ids)
        self._truth, self._particles = truth, particles
        wanted = particles.are_targets(selection)[owner]
        self._wanted = edges[:, wanted][:, np.unique(self._keys(edges[:, wanted]), return_index=True)[1]]
        hard = edges[:, wanted & (particles.pt[owner] > HARD_PT)]
        self._is_hard = np.isin(self._keys(self._wanted), self._keys(hard))
        self._last: tuple[Array, EdgeCounts] | None = None
        self.last_labels: tuple[Array, ...] = ()
        """Says of each edge of the graph counted last whether it is true, and whether both its hits are labelled."""

    def count_next(self, graph: Snapshot) -> EdgeCounts:
        """Count a run's dumps in order. Edges that a stage left alone keep their counts, even if the tracks changed."""
        # Two passes may both find no edge, on different hits.
        if self._last is None or not graph.edge_index.size or not np.array_equal(self._last[0], graph.edge_index):
            self._last = graph.edge_index, self.count(graph)
        return self._last[1]

    def count(self, graph: Snapshot) -> EdgeCounts:
        rows = rows_of(graph.hits["hit_id"], self._truth.hit_id)
        edges = rows[graph.edge_index]
        judged = np.logical_and(*np.append(self._truth.particle_id != UNLABELLED, False)[edges])
        pure = self._particles.are_true(edges)
        self.last_labels = pure, judged

        in_play = np.zeros(len(self._truth.hit_id), bool)
        in_play[rows[(rows >= 0) & ~_taken_earlier(graph)]] = True
        wanted = in_play[self._wanted].all(axis=0)
        found = wanted & np.isin(self._keys(self._wanted), self._keys(edges[:, pure]))
        masks = (judged, wanted, pure, found, wanted & self._is_hard, found & self._is_hard)
        return EdgeCounts(1, int(in_play.sum()), len(pure), *(int(mask.sum()) for mask in masks))

    def _keys(self, edges: Array) -> Array:
        keys: Array = np.minimum(*edges) * len(self._truth.hit_id) + np.maximum(*edges)
        return keys


def _taken_earlier(graph: Snapshot) -> NDArray[np.bool_]:
    """Mark the hits of tracks that no edge touches. An earlier pass made those, so this one was not offered them."""
    if graph.track_id is None:
        return np.zeros(len(graph.hits["hit_id"]), bool)
    return np.logical_and(graph.track_id > 0, ~np.isin(graph.track_id, graph.track_id[graph.edge_index]))
