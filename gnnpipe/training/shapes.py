"""Learn what size of cluster a true edge predicts in each layer, and how far from that it may be."""

from collections.abc import Sequence
from itertools import product

import numpy as np

from gnnpipe.event import Array
from gnnpipe.kernels.edges.layers import locate_hits
from gnnpipe.kernels.edges.shapes import SIZE_U, has_shapes, packed_shapes, shape_residuals
from gnnpipe.models.line_graph.file import GateModel
from gnnpipe.tensor import ExecutionContext
from gnnpipe.training.examples import Example

_NO_LIMIT = 1e30
_FEWEST_OUTSIDE = 3  # A layer with fewer hits in its tails has too few to place a limit.
_NARROWEST = 1.2  # Where a track enters within a cell moves the size by up to one, either way.

_IDEAL_RESPONSE = (1.0, 0.0)
_THINNEST = 0.1
_RESPONSE_EVENTS = 2
_RESPONSE_EDGES = 25_000
_SEARCH_STEPS = (0.3, 0.15, 0.05, 0.02)


class _Probe:
    """One example's true edges, to try responses on."""

    def __init__(self, example: Example, edges: Array, layers: Array, context: ExecutionContext) -> None:
        self._context, self._columns, self._edges = context, example.graph.hits, context.upload(edges)
        self._hits = locate_hits(context, self._columns, context.upload(layers))
        ends = edges.T.ravel()
        shapes = packed_shapes(context, self._columns, self._hits.layer, context.upload(_ideal(layers)))
        self._has_shape = context.download(shapes)[ends, SIZE_U] > 0
        self.layer: Array = context.download(self._hits.layer)[ends[self._has_shape]]

    def residuals(self, response: Array) -> Array:
        """[ends with a shape, axis]"""
        shapes = packed_shapes(self._context, self._columns, self._hits.layer, self._context.upload(response))
        residuals = self._context.download(shape_residuals(self._context, self._hits, shapes, self._edges))
        return residuals.reshape(-1, 2).compress(self._has_shape, axis=0)


def fit_response(examples: Sequence[Example], layers: Array, context: ExecutionContext) -> Array:
    """[L+1,2]: each layer's depleted share and drift, by a grid search that narrows."""
    shaped = [example for example in examples if has_shapes(example.graph.hits)][:_RESPONSE_EVENTS]
    probes = [_Probe(example, _straightest_edges(example), layers, context) for example in shaped]
    best = _ideal(layers)
    # The centre comes first, so that a layer without shapes keeps the ideal response.
    moves = np.array(list(product((0, -1, 1, -2, 2), repeat=2)), np.float32)
    for step in _SEARCH_STEPS if probes else ():
        tried = best + step * moves[:, None]
        tried[..., 0] = tried[..., 0].clip(min=_THINNEST)
        misfit = np.array([sum(_misfit(probe, response) for probe in probes) for response in tried])
        best = tried[np.argmin(misfit, axis=0), np.arange(len(best))]
    return best


def shape_limits(
    examples: Sequence[Example], edges: Sequence[Array], gate: GateModel, coverage: float, context: ExecutionContext
) -> Array:
    """[L+1,axis,2]: the lowest and highest residual in each layer. `edges` holds each example's true edges."""
    probes = [_Probe(example, own, gate.layers, context) for example, own in zip(examples, edges, strict=True)]
    layer = np.concatenate([probe.layer for probe in probes])
    residuals = np.concatenate([probe.residuals(gate.response) for probe in probes])

    limits = np.full((len(gate.layers) + 1, 2, 2), (-_NO_LIMIT, _NO_LIMIT), np.float32)
    tail = (1 - coverage) / 2
    for each in np.flatnonzero(np.bincount(layer) * tail >= _FEWEST_OUTSIDE):
        low, high = np.quantile(residuals[layer == each], [tail, 1 - tail], axis=0)
        limits[each] = np.column_stack([low.clip(max=-_NARROWEST), high.clip(min=_NARROWEST)])
    return limits


def _ideal(layers: Array) -> Array:
    return np.full((len(layers) + 1, 2), _IDEAL_RESPONSE, np.float32)


def _straightest_edges(example: Example) -> Array:
    """Those of the particles that start nearest the beam line, where an edge tells the direction best."""
    source = example.true_edges[0]
    nearest = example.radius[source] <= np.nanmedian(np.append(example.radius[source], 0)) + 1
    edges = example.true_edges[:, nearest]
    return np.ascontiguousarray(edges[:, :: 1 + edges.shape[1] // _RESPONSE_EDGES])


def _misfit(probe: _Probe, response: Array) -> Array:
    """For each layer. Clusters cut off at a module's edge count as no more than one cell wrong."""
    return np.bincount(probe.layer, np.square(probe.residuals(response)).clip(max=1).sum(axis=1), len(response))
