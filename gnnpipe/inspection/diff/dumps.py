"""Two dumps, compared array by array. Each part of the result says whether it is `same`, within the tolerances."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gnnpipe.evaluation.rates import Figures
from gnnpipe.event import Array
from gnnpipe.inspection.describe.arrays import array_role
from gnnpipe.inspection.diff.edges import Edges, Pairing, compare_tracks, pair_edges
from gnnpipe.io.checks import require_shape, rows_of
from gnnpipe.io.run.dump import DumpMeta, as_vector
from gnnpipe.io.run.dump_view import Dump
from gnnpipe.tracks import PARAMETER_COLUMNS, Tracks, parameter_table

_BY_EDGE = ("scores", "edge_features")


@dataclass(frozen=True)
class Tolerances:
    """Floats agree within `absolute` + `relative` × the larger; `edges` and `tracks` are shares that may differ."""

    absolute: float = 1e-4
    relative: float = 0.0
    edges: float = 0.0
    tracks: float = 0.0
    undirected: bool = False
    shown: int = 5


def compare_values(a: Array, b: Array, within: Tolerances) -> Figures:
    """Element by element. NaN equals NaN, and integers must be equal."""
    a, b = np.atleast_1d(as_vector(a)), np.atleast_1d(as_vector(b))
    if a.shape != b.shape:
        return {"same": False, "shapes": [list(a.shape), list(b.shape)]}
    kinds = {a.dtype.kind, b.dtype.kind}
    if not kinds <= set("biuf"):
        same = a.dtype == b.dtype and a.tobytes() == b.tobytes()
        return {"same": same, "dtypes": [a.dtype.name, b.dtype.name]}
    unequal = np.flatnonzero((a != b) & ((a == a) | (b == b)))
    first, second = (each.flat[unequal].astype(np.float64) for each in (a, b))
    with np.errstate(invalid="ignore", over="ignore"):
        gap = np.abs(first - second)
        allowed = within.absolute + within.relative * np.maximum(np.abs(first), np.abs(second))
    finite = np.isfinite(gap)
    differing = int((~(finite & (gap <= allowed))).sum()) if "f" in kinds else len(unequal)
    figures: Figures = {"same": not differing, "values": a.size, "differing": differing}
    figures |= {"not_finite": int((~finite).sum()), "max_difference": float(gap[finite].max(initial=0))}
    if len(unequal):
        worst = np.unravel_index(unequal[np.argmax(np.where(finite, gap, -1))], a.shape)
        figures["largest"] = {"index": [int(at) for at in worst], "a": a[worst], "b": b[worst]}
    return figures


def track_differences(a: Tracks, b: Tracks, within: Tolerances) -> Figures:
    figures, same = compare_tracks(a, b, within.shown)
    changed = max(figures["only_a"], figures["only_b"])
    parts: Figures = {"tracks": {"same": changed <= within.tracks * max(figures["a"], figures["b"])} | figures}
    if a.parameters is not None and b.parameters is not None:
        rows = np.array([rows_of(same[0], a.parameters["track_id"]), rows_of(same[1], b.parameters["track_id"])])
        rows = rows[:, (rows >= 0).all(axis=0)]
        names = [name for name in a.parameters if name != "track_id" and name in b.parameters]
        parts["arrays"] = {
            f"tracks' {name}": compare_values(a.parameters[name][rows[0]], b.parameters[name][rows[1]], within)
            for name in names
        }
    return parts


def hit_differences(a: Array, b: Array) -> Figures:
    only_a, only_b = (int((~np.isin(own, other)).sum()) for own, other in ((a, b), (b, a)))
    return {"same": not only_a and not only_b, "a": len(a), "b": len(b), "only_a": only_a, "only_b": only_b}


def with_verdict(parts: Figures) -> Figures:
    judged = [part for key, part in parts.items() if key != "arrays"] + list(parts.get("arrays", {}).values())
    return {"same": all(part["same"] for part in judged if isinstance(part, Mapping) and "same" in part)} | parts


class DumpPair:
    """Where ids or edges were not dumped, rows are compared as they come."""

    def __init__(self, a: Dump, b: Dump, within: Tolerances) -> None:
        self.a, self.b, self._within = a, b, within

    def differences(self, only: Collection[str] | None = None) -> Figures:
        """An array that one dump left out by choice is not compared."""
        a, b = self.a, self.b
        names = [
            name for name in {**dict.fromkeys(a), **dict.fromkeys(b)} if name not in a.meta.omitted + b.meta.omitted
        ]
        parts: Figures = {"arrays": {}}
        for name in names if only is None else only:
            if name == "hit_id" and a.hit_id is not None and b.hit_id is not None:
                parts["hits"] = hit_differences(a.hit_id, b.hit_id)
            elif name not in a or name not in b:
                parts["arrays"][name] = {"same": False, "only_in": "A" if name in a else "B"}
            elif name == "edge_index":
                parts["edges"] = self._edge_differences()
            elif name == "scores":
                parts["scores"] = self._score_differences()
            elif name == "track_id":
                tracks = track_differences(self._tracks(a), self._tracks(b), self._within)
                parts["tracks"], parts["arrays"] = tracks["tracks"], parts["arrays"] | tracks.get("arrays", {})
            elif array_role(name, a[name]) == array_role(name, b[name]) == "edge_index":
                first, second = (Dump(each.path, DumpMeta(), {"edge_index": each[name]}) for each in (a, b))
                parts["arrays"][name] = DumpPair(first, second, self._within)._edge_differences()
            elif name != "track_parameters" or only is not None or "track_id" not in names:
                parts["arrays"][name] = compare_values(*self._aligned(name), self._within)
        if only is not None and "edges" not in parts and set(only) & set(_BY_EDGE) and self._edges:
            parts["edges"] = self._edge_differences()
        return with_verdict(parts)

    def crossings(self, cuts: tuple[float, float]) -> Figures | None:
        """The shared edges that pass one dump's cut and not the other's."""
        if "scores" not in self.a or "scores" not in self.b:
            return None
        a, b = (as_vector(scores) for scores in self._aligned("scores"))
        if a.shape != b.shape or a.ndim != 1:
            return None
        in_a, in_b = a >= cuts[0], b >= cuts[1]
        crossed = np.flatnonzero(in_a != in_b)
        return {
            "cuts": list(cuts),
            "count": len(crossed),
            "edges": len(a),
            "pass_only_a": int(in_a[crossed].sum()),
            "pass_only_b": int(in_b[crossed].sum()),
            "examples": [self._shared_edge(at) | {"a": a[at], "b": b[at]} for at in crossed[: self._within.shown]],
        }

    @cached_property
    def _ids(self) -> tuple[Array, Array] | None:
        a, b = self.a.hit_id, self.b.hit_id
        if a is None or b is None:
            return None
        # A bare folder's row numbers must not be matched with the other's ids.
        return (a, b) if "hit_id" in self.a and "hit_id" in self.b else (np.arange(len(a)), np.arange(len(b)))

    @cached_property
    def _edges(self) -> tuple[Edges, Edges] | None:
        def edges(side: int, dump: Dump) -> Edges:
            index = dump.edge_index
            assert index is not None
            if self._ids:
                return Edges(index, self._ids[side], dump.scores)
            nodes, rows = np.unique(index, return_inverse=True)
            return Edges(rows.reshape(2, -1), nodes, dump.scores)

        return (edges(0, self.a), edges(1, self.b)) if "edge_index" in self.a and "edge_index" in self.b else None

    @cached_property
    def _pairing(self) -> Pairing:
        assert self._edges is not None
        return pair_edges(*self._edges, self._within.undirected)

    @cached_property
    def _shared_hits(self) -> tuple[Array, Array]:
        assert self._ids is not None
        rows = rows_of(*self._ids)
        return np.flatnonzero(rows >= 0), rows[rows >= 0]

    def _aligned(self, name: str) -> tuple[Array, Array]:
        """The rows of the shared edges, or of the shared hits."""
        a, b = self.a[name], self.b[name]
        lengths = (a.shape[:1], b.shape[:1])
        by_hit = self._ids is not None and lengths == ((self.a.nodes,), (self.b.nodes,))
        if self._edges and lengths == ((self.a.edges,), (self.b.edges,)) and (name in _BY_EDGE or not by_hit):
            return a[self._pairing.in_a], b[self._pairing.in_b]
        if by_hit and name not in _BY_EDGE and "hit_id" in self.a and "hit_id" in self.b:
            return a[self._shared_hits[0]], b[self._shared_hits[1]]
        return a, b

    def _edge_differences(self) -> Figures:
        assert self._edges is not None
        (a, b), pairing, shown = self._edges, self._pairing, self._within.shown
        sizes = {"a": a.index.shape[1], "b": b.index.shape[1]}
        return {
            "same": len(pairing.only_a) + len(pairing.only_b) <= self._within.edges * max(sizes.values()),
            **sizes,
            "only_a": len(pairing.only_a),
            "only_b": len(pairing.only_b),
            "reversed": pairing.reversed,
            "examples_a": [a.example(edge) for edge in pairing.only_a[:shown]],
            "examples_b": [b.example(edge) for edge in pairing.only_b[:shown]],
        }

    def _score_differences(self) -> Figures:
        figures = compare_values(*self._aligned("scores"), self._within)
        if "largest" in figures:
            figures["largest"] |= self._shared_edge(figures["largest"]["index"][0])
        kinds = [self.a.meta.score_kind, self.b.meta.score_kind]
        return figures | {"same": False, "kinds": kinds} if all(kinds) and kinds[0] != kinds[1] else figures

    def _shared_edge(self, at: int) -> Figures:
        if self._edges is None:
            return {"index": [int(at)]}
        edge = self._pairing.in_a[at]
        return {"index": [int(edge)], "hits": self._edges[0].example(edge)["hits"]}

    def _tracks(self, dump: Dump) -> Tracks:
        track_id, parameters = dump.track_id, None
        assert track_id is not None
        hit_id = dump.hit_id if self._ids else None
        if "track_parameters" in dump:
            fitted = dump["track_parameters"]
            require_shape(fitted, ("T", len(PARAMETER_COLUMNS)), str(dump.path / "track_parameters.npy"))
            parameters = parameter_table(fitted)
        return Tracks(np.arange(len(track_id)) if hit_id is None else hit_id, track_id, track_id, parameters)
