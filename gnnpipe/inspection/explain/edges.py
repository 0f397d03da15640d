"""Chosen edges followed through the stages: their scores, and what became of them in each pass."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from gnnpipe.errors import GnnpipeError
from gnnpipe.evaluation.rates import Figures
from gnnpipe.evaluation.stage_kinds import EDGE_CAUSES, GRAPH_BUILDERS
from gnnpipe.event import Array
from gnnpipe.inspection.explain.history import History, Pass, State
from gnnpipe.inspection.explain.hits import Edge, HitFacts
from gnnpipe.inspection.explain.track_reasons import Merges, best_false, best_of, competing, rival_edge
from gnnpipe.io.run.folder import OutputFolder


class EdgeFates:
    """For the edges at the hits in `rows`."""

    def __init__(self, history: History, hits: HitFacts, rows: Array) -> None:
        self._history, self._hits = history, hits
        chosen = np.zeros(len(hits.ids), bool)
        chosen[rows] = True
        self._places = {state.stage.position: _places(state, chosen) for state in history.states}
        self._merges = {
            at: Merges(each.builder, each.taken, hits) for at, each in enumerate(history.passes) if each.builder
        }
        self._reasons: dict[int, Mapping[Edge, tuple[str, str]]] = {}
        self._true: Sequence[Edge] = ()

    def seen(self) -> dict[Edge, float]:
        """Every edge that any stage had, with a rank: how far it came in a pass, and then its last score there."""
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

    def follow(self, edges: Sequence[Edge], along: Sequence[Edge] = ()) -> list[Figures]:
        """`along` are a particle's true edges. Only of those is it asked why a pass never had them."""
        self._true = along
        return [
            {
                "hits": self._hits.ids[list(edge)].tolist(),
                "particles": [self._hits.owner(row) for row in edge],
                "true": self._hits.is_true(*edge),
                "stages": [self._at(state, edge) for each in self._history.passes for state in each.states],
                "fates": list(self._fates(edge)),
            }
            for edge in edges
        ]

    def _place(self, state: State, edge: Edge) -> int | None:
        return self._places[state.stage.position].get(frozenset(edge))

    def _at(self, state: State, edge: Edge) -> Figures:
        at = self._place(state, edge)
        score = None if at is None else state.score(at)
        return state.stage.heading | {"present": at is not None, "score": score, "score_kind": state.graph.score_kind}

    def _fates(self, edge: Edge) -> Iterator[Figures]:
        for number, each in enumerate(self._history.passes):
            having = [at for at, state in enumerate(each.states) if self._place(state, edge) is not None]
            first, second = each.taken[list(edge)]
            if (first and first == second) or not (having or edge in self._true):
                continue
            if not having:
                state = next((s for s in reversed(each.states) if s.stage.type in GRAPH_BUILDERS), each.states[0])
                fate = self._taken(each, edge) or self._never_built(state, edge)
            elif having[-1] + 1 < len(each.states):
                state = each.states[having[-1] + 1]
                fate = self._dropped(each.states[having[-1]], state, edge)
            else:
                state = each.states[-1]
                fate = self._delivered(number, each, edge)
            yield {"pass": number, "stage": state.stage.heading, "lost": True, "rival": None} | fate

    def _taken(self, each: Pass, edge: Edge) -> Figures | None:
        for row in edge:
            if each.taken[row]:
                return {"cause": "taken", "reason": f"hit {self._hits.ids[row]} is on track {each.taken[row]} already"}
        return None

    def _unseen(self, state: State) -> Figures | None:
        if not (unseen := self._history.unseen_before(state)):
            return None
        return {
            "cause": "not dumped",
            "reason": f"lost here, or in the stages from {unseen[0].label}, which have no dump",
        }

    def _never_built(self, state: State, edge: Edge) -> Figures:
        stage = state.stage
        if stage.type == "input":
            return {"cause": "input", "reason": "it is not in the input graph"}
        unexplained = {"cause": "graph", "reason": "it is not in this stage's graph"}
        if stage.type not in GRAPH_BUILDERS:
            return self._unseen(state) or unexplained
        reasons = self._builder_reasons(state)
        return dict(zip(("cause", "reason"), reasons[edge], strict=True)) if edge in reasons else unexplained

    def _builder_reasons(self, state: State) -> Mapping[Edge, tuple[str, str]]:
        position, history = state.stage.position, self._history
        if position not in self._reasons:
            self._reasons[position] = {}
            try:
                if not history.may_replay:
                    raise GnnpipeError("--no-replay was given")
                from gnnpipe.inspection.explain.graph_reasons import builder_reasons

                self._reasons[position] = builder_reasons(OutputFolder(history.run.path), state, self._hits, self._true)
            except GnnpipeError as error:
                history.notes.append(f"Why {state.stage.label} left edges out is not known: {error}.")
        return self._reasons[position]

    def _dropped(self, before: State, state: State, edge: Edge) -> Figures:
        if unseen := self._unseen(state):
            return unseen
        stage, at = state.stage, self._place(before, edge)
        assert at is not None
        # A classifier or a sigmoid without a dump may lie between the two.
        score = before.score(at) if before.stage.position == stage.position - 1 else None
        reason = "this stage dropped it"
        if stage.cut is not None:
            shown = "its score" if score is None else f"score {_beside(score, stage.cut)}"
            reason = f"{shown} is below the cut, {stage.cut}"
        elif stage.type == "edge_limit":
            reason = _past_the_limit(before, state, at, score)
        fate: Figures = {"cause": EDGE_CAUSES.get(stage.type, "cut"), "reason": reason}
        ends = before.graph.edge_index[:, at]
        if stage.type == "junction_removal":  # The edge that wins a junction may lose another at its other end.
            rivals = competing(before, self._hits, ends, outward=stage.settings.get("direction") == "outward")
            among, winner = before, best_of(before, np.append(*rivals))
        else:
            among, winner = state, best_false(state, self._hits, np.append(*competing(state, self._hits, ends)))
        if winner is not None:
            fate["rival"] = rival = rival_edge(among, self._hits, winner, ends[0])
            fate["reason"] += f"; the rival that won is {rival['text']}"
        return fate

    def _delivered(self, number: int, each: Pass, edge: Edge) -> Figures:
        if each.builder is None:
            return {"lost": False, "cause": "kept", "reason": "it is in the last graph"}
        first, second = each.builder.track_id[list(edge)]
        if first and first == second:
            return {"lost": False, "cause": "track", "reason": f"on track {first}"}
        at = self._place(each.builder, edge)
        assert at is not None
        return self._taken(each, edge) or self._merges[number].reason(at)


def _places(state: State, chosen: Array) -> dict[frozenset[int], int]:
    """Where the edges at the chosen hits are in the graph. Of an edge's repeats, the first."""
    edge_index = state.graph.edge_index
    places = np.flatnonzero(chosen[edge_index[0]] | chosen[edge_index[1]])[::-1]
    return dict(zip(map(frozenset, edge_index[:, places].T.tolist()), places.tolist(), strict=True))


def _beside(score: np.float32, cut: float) -> str:
    """With enough digits to show that it is below."""
    return f"{score:.4g}" if float(f"{score:.4g}") < cut else str(score)


def _past_the_limit(before: State, state: State, at: int, score: np.float32 | None) -> str:
    total, kept = before.graph.edge_index.shape[1], state.graph.edge_index.shape[1]
    if state.stage.settings.get("keep") != "best":
        return f"the limit keeps the first {kept:,} edges, and this is number {at + 1:,} of {total:,}"
    if score is None or before.graph.scores is None:
        return f"the limit keeps the best {kept:,} of {total:,} edges"
    scores = before.graph.scores[:, 0]
    rank = (scores > score).sum() + (scores[:at] == score).sum() + 1
    return f"the limit keeps the best {kept:,} edges, and score {score:.4g} ranks {rank:,} of {total:,}"
