"""Says why a `layer_graph` did not make an edge. No other part of `explain` calls the window and gate kernels."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from gnnpipe.event import Array
from gnnpipe.inspection.explain.hits import Edge, HitFacts
from gnnpipe.inspection.explain.reasons import Reasons
from gnnpipe.inspection.explain.results import Reason
from gnnpipe.kernels.edges.shapes import has_shapes, packed_shapes, shape_residuals
from gnnpipe.kernels.edges.triplets import SOURCE, TARGET, bearings_by_edge
from gnnpipe.models.windows import WindowsModel, measure_edges, window_tests
from gnnpipe.stages.layer_graph import LayerGraph
from gnnpipe.tensor import Columns, ExecutionContext


class WindowReasons(Reasons):
    def never_built(self, stage: LayerGraph, edges: Sequence[Edge]) -> Mapping[Edge, Reason]:
        hits = self.hits
        model = WindowsModel.load(stage.windows).with_beam(stage.beam)
        progress = model.gate.frame.edge_coordinate(hits.columns)
        outward = np.array([sorted(edge, key=lambda row: progress[row]) for edge in edges], np.int64).T
        layers, measured, residuals, bearings = _measure(model, hits, outward, stage.shapes)

        reasons: dict[int, Reason] = {}
        for at, edge in enumerate(outward.T):
            if faults := list(_window_faults(model, hits, edge, layers[:, at], measured[at : at + 1])):
                reasons[at] = Reason("windows", "; ".join(faults))
            elif not model.are_searched(stage.max_rarity)[model.gate.pair_table()[tuple(layers[:, at])]]:
                reasons[at] = Reason("windows", "its window is so impure that `max_rarity` leaves it out")
            elif faults := list(_shape_faults(model, hits, edge, layers[:, at], residuals[at])):
                reasons[at] = Reason("shapes", "; ".join(faults))
        candidates = [at for at in range(len(edges)) if at not in reasons]
        for at in candidates:
            kinks, is_bounded = _true_kinks(at, candidates, outward, bearings), stage.continuations or stage.max_odds
            gate = Reason("gate", _gate_fault(kinks, model.gate.max_chi2, is_bounded=bool(is_bounded)))
            reasons[at] = gate if stage.gate else Reason("windows", "it is on the very border of its window")
            if stage.max_doublets:
                crowded = "or its inner hit had more candidates than `max_doublets`"
                reasons[at] = Reason(reasons[at].cause, f"{reasons[at].reason}; {crowded}")
        return {edge: reasons[at] for at, edge in enumerate(edges)}


def _measure(model: WindowsModel, hits: HitFacts, edges: Array, with_shapes: bool) -> tuple[Array, ...]:
    """Return the edges' layers [2,E], what windows bound, the shape residuals [E,4] and the bearings [end,4,E]."""
    rows, local = np.unique(edges, return_inverse=True)
    local = local.reshape(2, -1).astype(np.int64)
    with ExecutionContext("cpu") as context:
        columns = Columns.upload(context, {name: column[rows] for name, column in hits.columns.items()})
        gate, edge_index = model.gate.upload(context), context.upload(local)
        located, residuals = gate.locate(context, columns), np.zeros((edges.shape[1], 4))
        if with_shapes and has_shapes(columns):
            shapes = packed_shapes(context, columns, located.layer, gate.response)
            residuals = context.download(shape_residuals(context, located, shapes, edge_index))
        layers, measured = (
            context.download(located.layer)[local],
            measure_edges(located, columns["phi"], local, context),
        )
        return layers, measured, residuals, bearings_by_edge(context, located, edge_index, gate)


def _window_faults(model: WindowsModel, hits: HitFacts, edge: Array, layers: Array, measured: Array) -> Iterator[str]:
    (inner, outer), pair = edge, model.gate.pair_table()[layers[0], layers[1]]
    between = f"layers {hits.layer(inner)} -> {hits.layer(outer)}"
    if len(unknown := edge[layers == len(model.gate.layers)]):
        yield f"the model does not know layer {hits.layer(unknown[0])}"
        return
    if pair == len(model.gate.pairs):
        yield f"there is no window for {between}"
        return
    if np.ptp(model.gate.frame.edge_coordinate({name: hits.columns[name][edge] for name in "xyz"})) == 0:
        yield "neither hit is further out than the other, and edges go outwards"
    for test in window_tests(measured, model.bounds[[pair]], model.gate.trajectory):
        if not test.passes[0]:
            value = f"{test.value[0]:.4g} {test.unit}".strip()
            yield f"{test.name} = {value} is outside the window, {test.low[0]:.4g} to {test.high[0]:.4g}"


def _shape_faults(model: WindowsModel, hits: HitFacts, edge: Array, layers: Array, residuals: Array) -> Iterator[str]:
    for row, layer, at_hit in zip(edge, layers, residuals.reshape(2, 2), strict=True):
        for axis, residual, (low, high) in zip("uv", at_hit, model.shape_limits[layer], strict=True):
            if residual and not low <= residual <= high:
                yield (
                    f"hit {hits.ids[row]}'s cluster is too {'long' if residual > high else 'short'} in {axis} for "
                    f"this direction: residual {residual:.3g}, allowed {low:.3g} to {high:.3g}"
                )


def _true_kinks(at: int, candidates: list[int], edges: Array, bearings: Array) -> list[float]:
    """The chi2 of one edge with each of the candidates that continue it."""

    def chi2(arriving: int, leaving: int) -> float:
        first, second = bearings[TARGET, :, arriving], bearings[SOURCE, :, leaving]
        return float(((first[:2] - second[:2]) ** 2 / (first[2:] + second[2:])).sum())

    kinks = [chi2(other, at) for other in candidates if edges[1, other] == edges[0, at]]
    return kinks + [chi2(at, other) for other in candidates if edges[0, other] == edges[1, at]]


def _gate_fault(kinks: list[float], max_chi2: float, *, is_bounded: bool) -> str:
    if is_bounded and kinks and min(kinks) <= max_chi2:
        kink = f"its smallest kink with a true edge has chi2 {min(kinks):.3g}"
        return f"neither hit kept it among its likeliest edges (`continuations`, `max_odds`), though {kink}"
    # A smaller kink would have passed, so that neighbour's hit was on a track already.
    if too_large := [kink for kink in kinks if kink > max_chi2]:
        size = f"chi2 {min(too_large):.3g}, above {max_chi2:.3g}"
        return f"failed the triplet gate: its smallest kink with a true edge has {size}"
    return "failed the triplet gate: no neighbouring true edge was a candidate, and no other edge continues it"
