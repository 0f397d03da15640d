"""Compares two dumps, array by array."""

from collections.abc import Collection
from dataclasses import replace
from functools import cached_property

import numpy as np

from gnnpipe.evaluation.losses.steps import tracks_in
from gnnpipe.event import SHARED_TRACK_COLUMN, Array
from gnnpipe.inspection.describe.arrays import array_role
from gnnpipe.inspection.diff.edges import Edges, Pairing, compare_tracks, pair_edges
from gnnpipe.inspection.diff.results import Crossings, Example, Parts, Sets, Tolerances, Values
from gnnpipe.io.checks import require_shape, rows_of
from gnnpipe.io.run.dump import DumpMeta
from gnnpipe.io.run.dump_reading import Dump, as_vector
from gnnpipe.tracks import PARAMETER_COLUMNS, Tracks, current_parameters, parameter_table

_BY_EDGE = ("scores", "edge_features")


def compare_values(a: Array, b: Array, within: Tolerances) -> Values:
    """Compare element by element. NaN equals NaN, and integers must be equal."""
    a, b = np.atleast_1d(as_vector(a)), np.atleast_1d(as_vector(b))
    if a.shape != b.shape:
        return Values(False, unlike={"shapes": [list(a.shape), list(b.shape)]})
    kinds = {a.dtype.kind, b.dtype.kind}
    if not kinds <= set("biuf"):
        return Values(
            a.dtype == b.dtype and a.tobytes() == b.tobytes(), unlike={"dtypes": [a.dtype.name, b.dtype.name]}
        )
    unequal = np.flatnonzero((a != b) & ((a == a) | (b == b)))
    first, second = (each.flat[unequal].astype(np.float64) for each in (a, b))
    with np.errstate(invalid="ignore", over="ignore"):
        gap = np.abs(first - second)
        allowed = within.absolute + within.relative * np.maximum(np.abs(first), np.abs(second))
    finite = np.isfinite(gap)
    differing = int((~(finite & (gap <= allowed))).sum()) if "f" in kinds else len(unequal)
    result = Values(not differing, a.size, differing, int((~finite).sum()), float(gap[finite].max(initial=0)))
    if len(unequal):
        worst = int(unequal[np.argmax(np.where(finite, gap, -1))])
        result.largest = Example(list(map(int, np.unravel_index(worst, a.shape))), a=a.flat[worst], b=b.flat[worst])
    return result


def track_differences(a: Tracks, b: Tracks, within: Tolerances) -> Parts:
    tracks, same = compare_tracks(a, b, within)
    parts = Parts(hits=hit_differences(a.hit_id, b.hit_id), tracks=tracks)
    if a.parameters is not None and b.parameters is not None:
        rows = np.array([rows_of(same[0], a.parameters["track_id"]), rows_of(same[1], b.parameters["track_id"])])
        rows = rows[:, (rows >= 0).all(axis=0)]
        parts.arrays = {
            f"tracks' {name}": compare_values(a.parameters[name][rows[0]], b.parameters[name][rows[1]], within)
            for name in a.parameters
            if name != "track_id" and name in b.parameters
        }
    return parts


def hit_differences(a: Array, b: Array) -> Sets:
    a, b = np.unique(a), np.unique(b)  # A shared hit has a row for each of its tracks.
    only_a, only_b = (int((~np.isin(own, other)).sum()) for own, other in ((a, b), (b, a)))
    return Sets(not only_a and not only_b, len(a), len(b), only_a, only_b)


class DumpPair:
    """Where ids or edges were not dumped, rows are compared in their order."""

    def __init__(self, a: Dump, b: Dump, within: Tolerances) -> None:
        self.a, self.b, self._within = a, b, within

    def differences(self, only: Collection[str] | None = None) -> Parts:
        """An array that one dump left out by choice is not compared."""
        a, b, parts = self.a, self.b, Parts()
        names = [name for name in dict.fromkeys((*a, *b)) if name not in a.meta.omitted + b.meta.omitted]
        if only is None and "track_id" in a and "track_id" in b:
            names = [
                name for name in names if name not in (SHARED_TRACK_COLUMN, "track_parameters")
            ]  # These go with the tracks.
        parts.arrays = {}
        for name in names if only is None else only:
            if name == "hit_id" and a.hit_id is not None and b.hit_id is not None:
                parts.hits = hit_differences(a.hit_id, b.hit_id)
            elif name not in a or name not in b:
                parts.arrays[name] = Values(False, only_in="A" if name in a else "B")
            elif name == "edge_index":
                parts.edges = self._edge_differences()
            elif name == "scores":
                parts.scores = self._score_differences()
            elif name == "track_id":
                tracks = track_differences(self._tracks(a), self._tracks(b), self._within)
                parts.tracks, parts.arrays = tracks.tracks, parts.arrays | (tracks.arrays or {})
            elif array_role(name, a[name]) == array_role(name, b[name]) == "edge_index":
                first, second = (Dump(each.path, DumpMeta(), {"edge_index": each[name]}) for each in (a, b))
                parts.arrays[name] = DumpPair(first, second, self._within)._edge_differences()
            else:
                parts.arrays[name] = compare_values(*self._aligned(name), self._within)
        if only is not None and not parts.edges and set(only) & set(_BY_EDGE) and self._edges:
            parts.edges = self._edge_differences()
        return parts

    def crossings(self, cuts: tuple[float, float]) -> Crossings | None:
        if "scores" not in self.a or "scores" not in self.b:
            return None
        a, b = (as_vector(scores) for scores in self._aligned("scores"))
        if a.shape != b.shape or a.ndim != 1:
            return None
        in_a, in_b = a >= cuts[0], b >= cuts[1]
        crossed = np.flatnonzero(in_a != in_b)
        examples = [self._named(Example([at], a=a[at], b=b[at])) for at in crossed[: self._within.shown].tolist()]
        return Crossings(cuts, len(crossed), len(a), int(in_a[crossed].sum()), int(in_b[crossed].sum()), examples)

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
        """Return the rows of the shared edges, or of the shared hits."""
        a, b = self.a[name], self.b[name]
        lengths = (a.shape[:1], b.shape[:1])
        by_hit = self._ids is not None and lengths == ((self.a.nodes,), (self.b.nodes,))
        if self._edges and lengths == ((self.a.edges,), (self.b.edges,)) and (name in _BY_EDGE or not by_hit):
            return a[self._pairing.in_a], b[self._pairing.in_b]
        if by_hit and name not in _BY_EDGE and "hit_id" in self.a and "hit_id" in self.b:
            return a[self._shared_hits[0]], b[self._shared_hits[1]]
        return a, b

    def _edge_differences(self) -> Sets:
        assert self._edges is not None
        (a, b), pairing, shown = self._edges, self._pairing, self._within.shown
        sizes, only = (a.index.shape[1], b.index.shape[1]), (len(pairing.only_a), len(pairing.only_b))
        examples = list(map(a.example, pairing.only_a[:shown])), list(map(b.example, pairing.only_b[:shown]))
        return Sets(sum(only) <= self._within.edges * max(sizes), *sizes, *only, pairing.reversed, *examples)

    def _score_differences(self) -> Values:
        result = compare_values(*self._aligned("scores"), self._within)
        result.largest = result.largest and self._named(result.largest)
        kinds: list[object] = [self.a.meta.score_kind, self.b.meta.score_kind]
        if all(kinds) and kinds[0] != kinds[1]:
            result.same, result.unlike = False, {"kinds": kinds} | result.unlike
        return result

    def _named(self, shared: Example) -> Example:
        """Name one of the shared edges by its place in A and by its hits."""
        assert shared.index
        if self._edges is None:
            return replace(shared, index=shared.index[:1])
        edge = int(self._pairing.in_a[shared.index[0]])
        return replace(shared, index=[edge], hits=self._edges[0].example(edge).hits)

    def _tracks(self, dump: Dump) -> Tracks:
        track_id, parameters = dump.track_id, None
        assert track_id is not None
        hit_id = dump.hit_id if self._ids else None
        if "track_parameters" in dump:
            fitted = current_parameters(dump["track_parameters"])
            require_shape(fitted, ("T", len(PARAMETER_COLUMNS)), str(dump.path / "track_parameters.npy"))
            parameters = parameter_table(fitted)
        tracks = tracks_in(np.arange(len(track_id)) if hit_id is None else hit_id, track_id, dump)
        return replace(tracks, parameters=parameters)
