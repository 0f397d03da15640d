"""Says why a track builder was given an edge, and yet did not put its two hits on one track."""

from functools import cached_property
from itertools import product

import numpy as np

from gnnpipe.evaluation.losses.reach import lowest_connected
from gnnpipe.event import Array
from gnnpipe.inspection.explain.reasons import Reasons, best_rival, competing
from gnnpipe.inspection.explain.results import Reason
from gnnpipe.kernels.tracks.best_first import best_first
from gnnpipe.tensor import Columns, ExecutionContext

_BEST_FIRST_COLUMNS = ("x", "y", "z", "volume_id", "layer_id")


class ClusterReasons(Reasons):
    def unused(self, edge: int) -> Reason:
        return self._too_small(edge) or super().unused(edge)

    def _too_small(self, edge: int) -> Reason | None:
        first, second = self._clusters[self.state.graph.edge_index[:, edge]]
        size, least = int((self._clusters == first).sum()), self.state.stage.settings.get("min_hits", 0)
        reason = f"too few hits: it joined a cluster of {size}, and min_hits is {least}"
        return Reason("too few hits", reason) if first == second and size < least else None

    @cached_property
    def _clusters(self) -> Array:
        """The clusters as the builder had them, before it dropped the small ones."""
        return self._cluster((self.within.taken[self.state.graph.edge_index] == 0).all(axis=0))

    def _cluster(self, chosen: Array) -> Array:
        return lowest_connected(len(self.hits.ids), self.state.graph.edge_index[:, chosen])


class WalkReasons(ClusterReasons):
    def unused(self, edge: int) -> Reason:
        if self.state.graph.scores is None:
            return super().unused(edge)
        stop = self._below("cut", edge) or self._too_small(edge) or self._below("follow", edge)
        return stop or self._rival_on_a_track(edge) or self._dead_end(edge)

    def _cluster(self, chosen: Array) -> Array:
        scores, cut = self.state.graph.scores, self.state.stage.settings.get("cut", 0)
        return super()._cluster(chosen if scores is None else chosen & (scores[:, 0] > cut))

    def _below(self, key: str, edge: int) -> Reason | None:
        score, bound = self.state.score(edge), self.state.stage.settings.get(key)
        if bound is None or score is None or score > bound:
            return None
        return Reason("cut", f"score {score:.4g} is not above the walk's {key}, {bound}")

    def _dead_end(self, edge: int) -> Reason:
        """No track took a rival, so the walk came to nothing, either along this edge or along a better one."""
        state, ends = self.state, self.state.graph.edge_index[:, edge]
        leaving = np.sort(np.append(competing(state, self.hits, ends)[0], edge))
        best = best_rival(state, self.hits, leaving, ends[0])
        if best and best.hits != self.hits.ids[ends].tolist() and (stop := self._below("branch", edge)):
            return Reason("rival", f"{stop.reason}, and the better edge gave no track: {best.text}", best)
        least = state.stage.settings.get("min_hits", 0)
        return Reason("too few hits", f"too few hits: the walk through it found no path of min_hits, {least}")


class BestFirstReasons(ClusterReasons):
    def unused(self, edge: int) -> Reason:
        has_inputs = all(name in self.hits.columns for name in _BEST_FIRST_COLUMNS)
        if not has_inputs or self.state.graph.scores is None or "overlap" not in self.state.stage.settings:
            return ClusterReasons(self.state, self.hits, self.within).unused(edge)
        return self._too_small(edge) or self._refusal(edge) or super().unused(edge)

    def _cluster(self, chosen: Array) -> Array:
        graph, names = self.state.graph, (*_BEST_FIRST_COLUMNS, "module_id")
        assert graph.scores is not None
        with ExecutionContext("cpu") as context:
            hits = Columns.upload(context, {name: graph.hits[name] for name in names if name in graph.hits})
            arrays = (graph.edge_index[:, chosen], graph.scores[chosen].astype(np.float32), self.within.taken)
            edge_index, scores, taken = (context.upload(np.array(array, order="C")) for array in arrays)
            overlap = self.state.stage.settings["overlap"]
            return context.download(best_first(context, hits, edge_index, scores, taken, overlap))

    def _refusal(self, edge: int) -> Reason | None:
        """Rebuild the clusters that the better edges had made, and find two of their hits that share a layer."""
        state, hits = self.state, self.hits
        assert state.graph.scores is not None
        scores, (a, b) = state.graph.scores[:, 0], state.graph.edge_index[:, edge]
        better = (scores > scores[edge]) | ((scores == scores[edge]) & (np.arange(len(scores)) < edge))
        clusters = self._cluster(better)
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
        rival = best_rival(state, hits, direct if len(direct) else joined, a)
        return Reason("conflict", reason + (f"; the rival that won is {rival.text}" if rival else ""), rival)

    def _conflict_strength(self, pair: tuple[int, ...]) -> tuple[bool, float]:
        """Two hits on one module always conflict. Others are likelier to, the farther apart they are."""
        columns, rows = self.hits.columns, list(pair)
        points = np.column_stack([columns[name][rows] for name in "xyz"]).astype(float)
        same_module = "module_id" in columns and len(set(columns["module_id"][rows])) == 1
        return same_module, float(np.linalg.norm(points[0] - points[1]) / (np.linalg.norm(points, axis=1).max() or 1))
