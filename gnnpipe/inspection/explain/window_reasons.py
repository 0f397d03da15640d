"""Says why a `layer_graph` did not make an edge. No other part of `explain` calls the window and gate kernels."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from gnnpipe.detector import layer_keys
from gnnpipe.event import Array
from gnnpipe.inspection.explain.hits import Edge, HitFacts
from gnnpipe.inspection.explain.reasons import Reasons
from gnnpipe.inspection.explain.results import Reason
from gnnpipe.kernels.edges.doublets import MAX_CURVATURE, MAX_DPHI, MAX_R, MAX_Z, MAX_Z0, MIN_R, MIN_Z, MIN_Z0
from gnnpipe.kernels.edges.helix import helices
from gnnpipe.kernels.edges.layers import locate_hits
from gnnpipe.kernels.edges.shapes import has_shapes, packed_shapes, shape_residuals
from gnnpipe.kernels.edges.triplets import SOURCE, TARGET, bearings_by_edge
from gnnpipe.models.windows import WIDEST_DPHI, WindowsModel
from gnnpipe.stages.layer_graph import LayerGraph
from gnnpipe.tensor import Columns, ExecutionContext


class WindowReasons(Reasons):
    def never_built(self, stage: LayerGraph, edges: Sequence[Edge]) -> Mapping[Edge, Reason]:
        hits = self.hits
        model, radius = WindowsModel.load(stage.windows), hits.columns["r"]
        outward = np.array([sorted(edge, key=lambda row: radius[row]) for edge in edges], np.int64).T
        curvature, z0 = helices(*(np.ascontiguousarray(hits.columns[name][outward], np.float32) for name in "xyzr"))
        keys = layer_keys(hits.columns["volume_id"][outward], hits.columns["layer_id"][outward])
        known = len(model.gate.layers)
        layers = np.where(np.isin(keys, model.gate.layers), np.searchsorted(model.gate.layers, keys), known)
        residuals, bearings = _measure(model, hits, outward, stage.shapes)

        reasons: dict[int, Reason] = {}
        for at, edge in enumerate(outward.T):
            if faults := list(_window_faults(model, hits, edge, layers[:, at], curvature[at], z0[at])):
                reasons[at] = Reason("windows", "; ".join(faults))
            elif faults := list(_shape_faults(model, hits, edge, layers[:, at], residuals[at])):
                reasons[at] = Reason("shapes", "; ".join(faults))
        candidates = [at for at in range(len(edges)) if at not in reasons]
        for at in candidates:
            gate = Reason("gate", _gate_fault(at, candidates, outward, bearings, model.gate.max_chi2))
            reasons[at] = gate if stage.gate else Reason("windows", "it is on the very border of its window")
        return {edge: reasons[at] for at, edge in enumerate(edges)}


def _measure(model: WindowsModel, hits: HitFacts, edges: Array, with_shapes: bool) -> tuple[Array, Array]:
    """Return the cluster shapes' residuals [E,4], which are zero if they are not used, and the bearings [end,4,E]."""
    rows, local = np.unique(edges, return_inverse=True)
    with ExecutionContext("cpu") as context:
        columns = Columns.upload(context, {name: column[rows] for name, column in hits.columns.items()})
        gate, edge_index = model.gate.upload(context), context.upload(local.reshape(2, -1).astype(np.int64))
        located, residuals = locate_hits(context, columns, gate.layers), np.zeros((edges.shape[1], 4))
        if with_shapes and has_shapes(columns):
            shapes = packed_shapes(context, columns, located.layer, gate.response)
            residuals = context.download(shape_residuals(context, located, shapes, edge_index))
        return residuals, bearings_by_edge(context, located, edge_index, gate)


def _window_faults(
    model: WindowsModel, hits: HitFacts, edge: Array, layers: Array, curvature: float, z0: float
) -> Iterator[str]:
    (inner, outer), pair = edge, model.gate.pair_table()[layers[0], layers[1]]
    between = f"layers {hits.layer(inner)} -> {hits.layer(outer)}"
    if len(unknown := edge[layers == len(model.gate.layers)]):
        yield f"the model does not know layer {hits.layer(unknown[0])}"
        return
    if pair == len(model.gate.pairs):
        yield f"there is no window for {between}"
        return
    r, phi, z = (hits.columns[name][edge].astype(float) for name in ("r", "phi", "z"))
    if r[0] == r[1]:
        yield "both hits have the same radius, and edges go outwards"
    bounds, dphi = model.bounds[pair], (phi[1] - phi[0] + np.pi) % (2 * np.pi) - np.pi
    for name, value, low, high, unit in (
        ("|Δφ|", abs(dphi), 0, min(bounds[MAX_DPHI], WIDEST_DPHI), "rad"),
        ("|curvature|", 1000 * abs(curvature), 0, 1000 * bounds[MAX_CURVATURE], "/m"),
        ("z0", z0, bounds[MIN_Z0], bounds[MAX_Z0], "mm"),
        ("the inner hit's r", r[0], bounds[MIN_R], bounds[MAX_R], "mm"),
        ("the inner hit's z", z[0], bounds[MIN_Z], bounds[MAX_Z], "mm"),
    ):
        if not low <= value <= high:
            yield f"{name} = {value:.4g} {unit} is outside the window, {low:.4g} to {high:.4g}"


def _shape_faults(model: WindowsModel, hits: HitFacts, edge: Array, layers: Array, residuals: Array) -> Iterator[str]:
    for row, layer, at_hit in zip(edge, layers, residuals.reshape(2, 2), strict=True):
        for axis, residual, (low, high) in zip("uv", at_hit, model.shape_limits[layer], strict=True):
            if residual and not low <= residual <= high:
                yield (
                    f"hit {hits.ids[row]}'s cluster is too {'long' if residual > high else 'short'} in {axis} for "
                    f"this direction: residual {residual:.3g}, allowed {low:.3g} to {high:.3g}"
                )


def _gate_fault(at: int, candidates: list[int], edges: Array, bearings: Array, max_chi2: float) -> str:
    def chi2(arriving: int, leaving: int) -> float:
        first, second = bearings[TARGET, :, arriving], bearings[SOURCE, :, leaving]
        return float(((first[:2] - second[:2]) ** 2 / (first[2:] + second[2:])).sum())

    kinks = [chi2(other, at) for other in candidates if edges[1, other] == edges[0, at]]
    kinks += [chi2(at, other) for other in candidates if edges[0, other] == edges[1, at]]
    # A smaller kink would have passed, so that neighbour's hit was on a track already.
    if too_large := [kink for kink in kinks if kink > max_chi2]:
        size = f"chi2 {min(too_large):.3g}, above {max_chi2:.3g}"
        return f"failed the triplet gate: its smallest kink with a true edge has {size}"
    return "failed the triplet gate: no neighbouring true edge was a candidate, and no other edge continues it"
