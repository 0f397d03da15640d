"""Follows chosen edges through the stages, to give their scores and their fate in each pass."""

from collections.abc import Iterator, Sequence

import numpy as np

from gnnpipe.event import Array
from gnnpipe.inspection.explain.history import History, Pass, State
from gnnpipe.inspection.explain.hits import Edge, HitFacts
from gnnpipe.inspection.explain.lookup import StageReasons
from gnnpipe.inspection.explain.results import EdgeStory, Fate, Reason, Sighting


class EdgeFates:
    """Follows the edges at the hits in `rows`. Only of a particle's `true` edges is it asked why a pass lacks them."""

    def __init__(self, history: History, hits: HitFacts, rows: Array, true: Sequence[Edge] = ()) -> None:
        self._history, self._hits, self._true = history, hits, true
        chosen = np.isin(np.arange(len(hits.ids)), rows)
        self._places = {state.stage.position: _places(state, chosen) for state in history.states}
        self._reasons: dict[int, StageReasons] = {}

    def seen(self) -> dict[Edge, float]:
        """Rank every edge that any stage had by how far it came in a pass, and then by its last score there."""
        ranks: dict[frozenset[int], tuple[Edge, float]] = {}
        for each in self._history.passes:
            for depth, state in enumerate(each.states):
                for key, at in self._places[state.stage.position].items():
                    source, target = state.graph.edge_index[:, at].tolist()
                    rank = (depth + 1) / len(each.states) * 1000 + float(np.tanh(state.score(at) or 0))
                    if key not in ranks or rank > ranks[key][1]:
                        ranks[key] = (source, target), rank
        return dict(ranks.values())

    def degree(self, state: State) -> int:
        return len(self._places[state.stage.position])

    def follow(self, edge: Edge) -> EdgeStory:
        hits, sightings = self._hits, []
        for state in (state for each in self._history.passes for state in each.states):
            at = self._place(state, edge)
            score = None if at is None else state.score(at)
            sightings.append(Sighting(state.stage, at is not None, score, state.graph.score_kind))
        owners, fates = list(map(hits.owner, edge)), list(self._fates(edge))
        return EdgeStory(hits.ids[list(edge)].tolist(), owners, hits.is_true(*edge), sightings, fates)

    def _place(self, state: State, edge: Edge) -> int | None:
        return self._places[state.stage.position].get(frozenset(edge))

    def _reasons_of(self, within: Pass, state: State) -> StageReasons:
        if state.stage.position not in self._reasons:
            self._reasons[state.stage.position] = StageReasons(self._history, within, state, self._hits, self._true)
        return self._reasons[state.stage.position]

    def _fates(self, edge: Edge) -> Iterator[Fate]:
        for number, each in enumerate(self._history.passes):
            places = [(depth, self._place(state, edge)) for depth, state in enumerate(each.states)]
            having = [(depth, at) for depth, at in places if at is not None]
            first, second = each.taken[list(edge)]
            if (first and first == second) or not (having or edge in self._true):
                continue
            if not having:
                state = next((s for s in reversed(each.states) if s.stage.role.kind == "graph"), each.states[0])
                why = self._taken(each, edge) or self._never_built(each, state, edge)
            elif (depth := having[-1][0]) + 1 < len(each.states):
                before, state = each.states[depth : depth + 2]
                why = self._unseen(state) or self._reasons_of(each, state).dropped(before, having[-1][1])
            else:
                state, why = each.states[-1], self._delivered(each, edge, having[-1][1])
            yield Fate(number, state.stage, why.cause not in ("kept", "track"), why)

    def _taken(self, each: Pass, edge: Edge) -> Reason | None:
        texts = (f"hit {self._hits.ids[at]} is on track {each.taken[at]} already" for at in edge if each.taken[at])
        return next((Reason("taken", text) for text in texts), None)

    def _unseen(self, state: State) -> Reason | None:
        if not (unseen := self._history.unseen_before(state)):
            return None
        return Reason("not dumped", f"it was lost here, or in the stages from {unseen[0].label}, which have no dump")

    def _never_built(self, each: Pass, state: State, edge: Edge) -> Reason:
        if state.stage.position < 0:
            return Reason("input", "it is not in the input graph")
        if state.stage.role.kind == "graph":
            return self._reasons_of(each, state).never_built(edge)
        return self._unseen(state) or Reason("graph", "it is not in this stage's graph")

    def _delivered(self, each: Pass, edge: Edge, at: int) -> Reason:
        if each.builder is None:
            return Reason("kept", "it is in the last graph")
        first, second = (set(self._hits.tracks_at(each.builder.tracks, row)) for row in edge)
        if first & second:
            return Reason("track", f"on track {min(first & second)}")
        return self._taken(each, edge) or self._reasons_of(each, each.builder).unused(at)


def _places(state: State, chosen: Array) -> dict[frozenset[int], int]:
    """Find the edges at the chosen hits in the graph. If an edge is repeated, the first one counts."""
    edge_index = state.graph.edge_index
    places = np.flatnonzero(chosen[edge_index[0]] | chosen[edge_index[1]])[::-1]
    return dict(zip(map(frozenset, edge_index[:, places].T.tolist()), places.tolist(), strict=True))
