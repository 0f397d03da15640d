"""The efficiency and purity of a graph's edges."""

from collections import Counter
from collections.abc import Iterable, Iterator

import numpy as np
from numpy.typing import NDArray

from gnnpipe.evaluation.criteria import Selection
from gnnpipe.evaluation.edges import true_edges
from gnnpipe.evaluation.figures import HARD_PT
from gnnpipe.evaluation.particles import seen_particles
from gnnpipe.evaluation.rates import Figures, ratio
from gnnpipe.event import Array, Event
from gnnpipe.io.checks import rows_of
from gnnpipe.io.snapshot import Snapshot
from gnnpipe.truth import NOISE, UNLABELLED, Truth


class EdgeJudge:
    """Counts the right and wrong edges of any graph on one event's hits. An edge's direction does not matter."""

    def __init__(self, event: Event, truth: Truth, selection: Selection) -> None:
        particles = seen_particles(event, truth)
        edges = true_edges(event, truth)
        self._truth = truth
        self._wanted = edges[:, particles.are_targets(selection)[particles.of_hit[edges[0]]]]
        self._is_hard = particles.pt[particles.of_hit[self._wanted[0]]] > HARD_PT
        self._last: tuple[Array, Counter[str]] | None = None
        self.last_labels: tuple[Array, ...] = ()
        """For each edge of the graph counted last: whether it is true, and whether truth can tell."""

    def count_in_turn(self, graphs: Iterable[Snapshot]) -> Iterator[Counter[str]]:
        self._last = None
        return map(self.count_next, graphs)

    def count_next(self, graph: Snapshot) -> Counter[str]:
        """One run's dumps in order. Edges that a stage left alone keep their counts, however it moved the tracks."""
        # Two passes may both find no edge, on different hits.
        if self._last is None or not graph.edge_index.size or not np.array_equal(self._last[0], graph.edge_index):
            self._last = graph.edge_index, self.count(graph)
        return self._last[1]

    def count(self, graph: Snapshot) -> Counter[str]:
        """Counts that add up over events."""
        rows = rows_of(graph.hits["hit_id"], self._truth.hit_id)
        label = np.append(self._truth.particle_id, UNLABELLED)[rows]
        source, target = label[graph.edge_index]
        judged = (source != UNLABELLED) & (target != UNLABELLED)
        pure = (source == target) & (source > NOISE) & (graph.edge_index[0] != graph.edge_index[1])
        self.last_labels = pure, judged

        in_play = np.zeros(len(self._truth.hit_id), bool)
        in_play[rows[(rows >= 0) & ~_taken_earlier(graph)]] = True
        wanted = in_play[self._wanted].all(axis=0)
        found = wanted & np.isin(self._keys(self._wanted), self._keys(rows[graph.edge_index[:, pure]]))
        masks = {
            "hits": in_play,
            "judged_edges": judged,
            "pure_edges": pure,
            "true_edges": wanted,
            "found_edges": found,
            "true_edges_1": wanted & self._is_hard,
            "found_edges_1": found & self._is_hard,
        }
        return Counter(events=1, edges=len(source), **{name: int(mask.sum()) for name, mask in masks.items()})

    def _keys(self, edges: Array) -> Array:
        keys: Array = np.minimum(*edges) * len(self._truth.hit_id) + np.maximum(*edges)
        return keys


def edge_figures(counts: Counter[str]) -> Figures:
    return {
        **{name: counts[name] for name in ("events", "hits", "edges", "judged_edges", "true_edges")},
        "efficiency": ratio(counts["found_edges"], counts["true_edges"]),
        "efficiency_1": ratio(counts["found_edges_1"], counts["true_edges_1"]),
        "purity": ratio(counts["pure_edges"], counts["judged_edges"]),
    }


def _taken_earlier(graph: Snapshot) -> NDArray[np.bool_]:
    """The hits of tracks that no edge touches: an earlier pass made those, and this one was not offered them."""
    if graph.track_id is None:
        return np.zeros(len(graph.hits["hit_id"]), bool)
    return np.logical_and(graph.track_id > 0, ~np.isin(graph.track_id, graph.track_id[graph.edge_index]))
