"""Why a track builder was given an edge, and yet did not put its two hits on one track."""

from functools import cached_property
from itertools import product

import numpy as np

from gnnpipe.evaluation.rates import Figures
from gnnpipe.evaluation.steps import lowest_connected
from gnnpipe.event import Array
from gnnpipe.inspection.explain.history import State
from gnnpipe.inspection.explain.hits import HitFacts

_BEST_FIRST_COLUMNS = ("x", "y", "z", "volume_id", "layer_id")


def rival_edge(state: State, hits: HitFacts, edge: int, own: int) -> Figures:
    """An edge as the rival of one at the hit `own`."""
    source, target = state.graph.edge_index[:, edge]
    score = state.score(edge)
    text = f"{hits.name(source, own)} -> {hits.name(target, own)}" + ("" if score is None else f", score {score:.4g}")
    return {
        "hits": hits.ids[[source, target]].tolist(),
        "particles": [hits.owner(source), hits.owner(target)],
        "score": score,
        "text": text,
    }


def best_of(state: State, edges: Array) -> int | None:
    if not len(edges):
        return None
    return int(edges[0] if state.graph.scores is None else edges[np.argmax(state.graph.scores[edges, 0])])


def competing(state: State, hits: HitFacts, ends: Array, outward: bool = True) -> tuple[Array, Array]:
    """The other edges that leave the same hit, and those that arrive at the same hit.

    With `outward`, each edge is taken to point away from the origin, as far as the hits have positions.
    """
    edges = np.column_stack([state.graph.edge_index, ends])
    if outward and "r" in hits.columns and "z" in hits.columns:
        reach = (hits.columns["r"] ** 2 + hits.columns["z"] ** 2)[edges]
        is_inward = (reach[0] > reach[1]) | ((reach[0] == reach[1]) & (edges[0] > edges[1]))
        edges = np.where(is_inward, edges[::-1], edges)
    leaves, arrives = edges[:, :-1] == edges[:, -1:]
    return np.flatnonzero(leaves & ~arrives), np.flatnonzero(arrives & ~leaves)


def best_false(state: State, hits: HitFacts, edges: Array) -> int | None:
    """Or the best of those that truth cannot judge."""
    truths = [hits.is_true(*ends) for ends in state.graph.edge_index[:, edges].T]
    false, unjudged = (edges[np.array([each is kind for each in truths], bool)] for kind in (False, None))
    return best_of(state, false if len(false) else unjudged)


class Merges:
    """One track builder's decisions. `taken` holds the tracks that there were before it."""

    def __init__(self, state: State, taken: Array, hits: HitFacts) -> None:
        self._state, self._taken, self._hits = state, taken, hits
        self._min_hits = state.stage.settings.get("min_hits", 0)

    def reason(self, edge: int) -> Figures:
        state, hits = self._state, self._hits
        a, b = state.graph.edge_index[:, edge]
        if stop := self._below("cut", edge):
            return stop
        clusters = self._clusters
        size = int((clusters == clusters[a]).sum())
        if clusters[a] == clusters[b] and size < self._min_hits:
            reason = f"too few hits: it joined a cluster of {size}, and min_hits is {self._min_hits}"
            return {"cause": "too few hits", "reason": reason}
        if stop := (self._refusal(edge) if self._is_best_first else self._below("follow", edge)):
            return stop
        leaving, arriving = competing(state, hits, np.array([a, b]))
        rivals = np.append(leaving, arriving)
        ends = state.track_id[state.graph.edge_index[:, rivals]]
        used = rivals[(ends[0] == ends[1]) & (ends[0] > 0)]
        winner = best_false(state, hits, used)
        if winner is not None or (winner := best_of(state, used)) is not None:
            rival = rival_edge(state, hits, winner, a)
            return {"cause": "rival", "reason": f"a rival won: {rival['text']}", "rival": rival}
        if not self._is_walk:
            return {"cause": "unused", "reason": "the track builder did not use it"}
        return self._dead_end(edge, leaving)

    @property
    def _is_walk(self) -> bool:
        return self._state.stage.type == "walkthrough" and self._state.graph.scores is not None

    def _below(self, key: str, edge: int) -> Figures | None:
        score, bound = self._state.score(edge), self._state.stage.settings.get(key)
        if not self._is_walk or bound is None or score is None or score > bound:
            return None
        return {"cause": "cut", "reason": f"score {score:.4g} is not above the walk's {key}, {bound}"}

    def _dead_end(self, edge: int, leaving: Array) -> Figures:
        """No track took a rival: the walk went another way and came to nothing, or it went this way and did."""
        state, a = self._state, self._state.graph.edge_index[0, edge]
        best = best_of(state, np.sort(np.append(leaving, edge)))
        if best is not None and best != edge and (stop := self._below("branch", edge)):
            rival = rival_edge(state, self._hits, best, a)
            reason = f"{stop['reason']}, and the better edge gave no track: {rival['text']}"
            return {"cause": "rival", "reason": reason, "rival": rival}
        reason = f"too few hits: the walk through it found no path of min_hits, {self._min_hits}"
        return {"cause": "too few hits", "reason": reason}

    @cached_property
    def _is_best_first(self) -> bool:
        has_inputs = all(name in self._hits.columns for name in _BEST_FIRST_COLUMNS)
        has_inputs &= self._state.graph.scores is not None and "overlap" in self._state.stage.settings
        return has_inputs and self._state.stage.type == "best_first"

    @cached_property
    def _clusters(self) -> Array:
        """As the builder had them before it dropped the small ones."""
        edges = self._state.graph.edge_index
        if self._is_best_first:
            return self._best_first(np.ones(edges.shape[1], bool))
        offered = (self._taken[edges] == 0).all(axis=0)
        if self._is_walk and (scores := self._state.graph.scores) is not None:
            offered &= scores[:, 0] > self._state.stage.settings.get("cut", 0)
        return lowest_connected(len(self._taken), edges[:, offered])

    def _best_first(self, chosen: Array) -> Array:
        from gnnpipe.kernels.tracks.best_first import best_first
        from gnnpipe.tensor import Columns, ExecutionContext

        graph, names = self._state.graph, (*_BEST_FIRST_COLUMNS, "module_id")
        assert graph.scores is not None
        with ExecutionContext("cpu") as context:
            hits = Columns.upload(context, {name: graph.hits[name] for name in names if name in graph.hits})
            arrays = (graph.edge_index[:, chosen], graph.scores[chosen].astype(np.float32), self._taken)
            edge_index, scores, taken = (context.upload(np.array(array, order="C")) for array in arrays)
            overlap = self._state.stage.settings["overlap"]
            return context.download(best_first(context, hits, edge_index, scores, taken, overlap))

    def _refusal(self, edge: int) -> Figures | None:
        """The clusters that the better edges had made, and the two of their hits that share a layer."""
        state, hits = self._state, self._hits
        assert state.graph.scores is not None
        scores, (a, b) = state.graph.scores[:, 0], state.graph.edge_index[:, edge]
        better = (scores > scores[edge]) | ((scores == scores[edge]) & (np.arange(len(scores)) < edge))
        clusters = self._best_first(better)
        members = (np.flatnonzero(clusters == clusters[end]).tolist() for end in (a, b))
        pairs = [pair for pair in product(*members) if hits.layer(pair[0]) == hits.layer(pair[1])]
        if clusters[a] == clusters[b] or not pairs:
            return None
        first, second = max(pairs, key=self._conflict_strength)
        reason = f"refused, as {hits.name(first, a)} and {hits.name(second, a)} are both on layer {hits.layer(first)}"
        # The rival is the edge that brought in the hit which does not belong.
        intruder = max((first, second), key=lambda row: (row not in (a, b), not hits.is_true(row, a)))
        ends = state.graph.edge_index
        joined = np.flatnonzero(better & (ends == intruder).any(axis=0) & (clusters[ends[0]] == clusters[ends[1]]))
        direct = joined[np.isin(ends[:, joined], [a, b]).any(axis=0)]
        if (winner := best_of(state, direct if len(direct) else joined)) is None:
            return {"cause": "conflict", "reason": reason}
        rival = rival_edge(state, hits, winner, a)
        return {"cause": "conflict", "reason": f"{reason}; the rival that won is {rival['text']}", "rival": rival}

    def _conflict_strength(self, pair: tuple[int, ...]) -> tuple[bool, float]:
        """If any two hits conflict, those do that share a module, or else are the farthest apart for their radius."""
        columns, rows = self._hits.columns, list(pair)
        points = np.column_stack([columns[name][rows] for name in "xyz"]).astype(float)
        same_module = "module_id" in columns and len(set(columns["module_id"][rows])) == 1
        return same_module, float(np.linalg.norm(points[0] - points[1]) / (np.linalg.norm(points, axis=1).max() or 1))
