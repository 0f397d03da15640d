"""Says why a stage dropped an edge. Graph builders and track builders have their reasons in modules of their own."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from gnnpipe.event import Array
from gnnpipe.inspection.explain.history import Pass, State
from gnnpipe.inspection.explain.hits import Edge, HitFacts
from gnnpipe.inspection.explain.results import Reason, Rival


@dataclass
class Reasons:
    """Explains what can be said of any stage from the `state` that it left. Subclasses know a built-in's algorithm."""

    state: State
    hits: HitFacts
    within: Pass

    def never_built(self, stage: Any, edges: Sequence[Edge]) -> Mapping[Edge, Reason]:
        """Explain one particle's true edges, supposing that each is absent from this stage's graph."""
        return {}

    def dropped(self, before: State, edge: int) -> Reason:
        """Explain why an edge of the graph `before` is gone."""
        # A classifier or a sigmoid without a dump may lie between the two states.
        score = before.score(edge) if before.stage.position == self.state.stage.position - 1 else None
        rival = self._winner(before, before.graph.edge_index[:, edge])
        reason = self._why_dropped(before, edge, score) + (f"; the rival that won is {rival.text}" if rival else "")
        return Reason(self.state.stage.role.loss, reason, rival)

    def unused(self, edge: int) -> Reason:
        """Explain why a track builder that was given this edge did not put its two hits on one track."""
        return self._rival_on_a_track(edge) or Reason("unused", "the track builder did not use it")

    def _why_dropped(self, before: State, edge: int, score: np.float32 | None) -> str:
        return "this stage dropped it"

    def _winner(self, before: State, ends: Array) -> Rival | None:
        rivals = np.append(*competing(self.state, self.hits, ends))
        return best_rival(self.state, self.hits, self._false_among(rivals), ends[0])

    def _rival_on_a_track(self, edge: int) -> Reason | None:
        state, own = self.state, self.state.graph.edge_index[:, edge]
        rivals = np.append(*competing(state, self.hits, own))
        ends = state.track_id[state.graph.edge_index[:, rivals]]
        used = rivals[(ends[0] == ends[1]) & (ends[0] > 0)]
        rival = best_rival(state, self.hits, false if len(false := self._false_among(used)) else used, own[0])
        return Reason("rival", f"a rival won: {rival.text}", rival) if rival else None

    def _false_among(self, edges: Array) -> Array:
        """Return the false edges or, if there are none, those that truth cannot judge."""
        truths = [self.hits.is_true(*ends) for ends in self.state.graph.edge_index[:, edges].T]
        false, unjudged = (edges[np.array([each is kind for each in truths], bool)] for kind in (False, None))
        return np.asarray(false if len(false) else unjudged)


class CutReasons(Reasons):
    def _why_dropped(self, before: State, edge: int, score: np.float32 | None) -> str:
        cut = self.state.stage.cut
        if cut is None or (score is not None and score >= cut):  # A subclass may have a further test.
            return super()._why_dropped(before, edge, score)
        if score is None:
            return f"its score is below the cut, {cut}"
        return f"score {f'{score:.4g}' if float(f'{score:.4g}') < cut else str(score)} is below the cut, {cut}"


class LimitReasons(Reasons):
    def _why_dropped(self, before: State, edge: int, score: np.float32 | None) -> str:
        total, kept = before.graph.edge_index.shape[1], self.state.graph.edge_index.shape[1]
        if self.state.stage.settings.get("keep") != "best":
            return f"the limit keeps the first {kept:,} edges, and this is number {edge + 1:,} of {total:,}"
        if score is None or before.graph.scores is None:
            return f"the limit keeps the best {kept:,} of {total:,} edges"
        scores = before.graph.scores[:, 0]
        rank = (scores > score).sum() + (scores[:edge] == score).sum() + 1
        return f"the limit keeps the best {kept:,} edges, and score {score:.4g} ranks {rank:,} of {total:,}"


class JunctionReasons(Reasons):
    def _winner(self, before: State, ends: Array) -> Rival | None:
        """Look among the edges before this stage, since the winner may have lost a junction at its other end."""
        rivals = competing(before, self.hits, ends, outward=self.state.stage.settings.get("direction") == "outward")
        return best_rival(before, self.hits, np.append(*rivals), ends[0])


def best_rival(state: State, hits: HitFacts, edges: Array, own: int) -> Rival | None:
    """Describe the best of these edges, as the rival of an edge at the hit `own`."""
    if not len(edges):
        return None
    edge = int(edges[0] if state.graph.scores is None else edges[np.argmax(state.graph.scores[edges, 0])])
    (source, target), score = state.graph.edge_index[:, edge], state.score(edge)
    text = f"{hits.name(source, own)} -> {hits.name(target, own)}" + ("" if score is None else f", score {score:.4g}")
    return Rival(hits.ids[[source, target]].tolist(), [hits.owner(source), hits.owner(target)], score, text)


def competing(state: State, hits: HitFacts, ends: Array, outward: bool = True) -> tuple[Array, Array]:
    """Return the other edges that leave the same hit, and those that arrive at the same hit.

    With `outward`, each edge is taken to point along the particles' flight, provided that the hits have positions.
    """
    edges = np.column_stack([state.graph.edge_index, ends])
    if outward and "r" in hits.columns and "z" in hits.columns:
        reach = hits.reach[edges]
        is_inward = (reach[0] > reach[1]) | ((reach[0] == reach[1]) & (edges[0] > edges[1]))
        edges = np.where(is_inward, edges[::-1], edges)
    leaves, arrives = edges[:, :-1] == edges[:, -1:]
    return np.flatnonzero(leaves & ~arrives), np.flatnonzero(arrives & ~leaves)
