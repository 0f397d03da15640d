"""Cut an event's line graph into training batches.

A sector is a wedge in phi on one side in z. Its own edges make the loss. The other edges at their hits are
included as context, so that each of its own edges has all its triplets and competitors.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch

from gnnpipe.event import Array
from gnnpipe.kernels.edges.triplets import Links
from gnnpipe.models.line_graph.network import LineGraph
from gnnpipe.tensor import ExecutionContext, Tensor
from gnnpipe.training.examples import Example

_MOST_WEDGES = 8  # Narrower ones would cut most tracks.


@dataclass(frozen=True)
class Sector:
    graph: LineGraph
    pure: torch.Tensor
    weight: torch.Tensor


def sector_count(edges: int, batch_edges: int, *, in_bands: bool = False) -> int:
    if in_bands:
        return max(-(-edges // batch_edges), 1)
    return 1 if edges <= batch_edges else 2 * min(-(-edges // (2 * batch_edges)), _MOST_WEDGES)


def sectors(
    example: Example, graph: LineGraph, count: int, rng: np.random.Generator, context: ExecutionContext,
    most_edges: float = np.inf, *, in_bands: bool = False,
) -> Iterator[Sector]:  # fmt: skip
    """The example's `count` sectors, in random order. Those with nothing to learn from, or too large, are left out."""
    edge_index, inputs, pairs = context.download_all([graph.edge_index, graph.inputs, graph.pairs])
    triplets, rivals = (
        [context.download_all([each.starts, each.partners, each.kinks]) for each in links]
        for links in (graph.triplets, graph.rivals)
    )
    pure, weight = example.targets(edge_index)
    owner = (
        _bands(example, edge_index, count, context) if in_bands else _owners(example, edge_index, count, rng, context)
    )

    for sector in rng.permutation(count):
        own = (owner == sector) & (weight > 0)
        if not own.any():
            continue
        edges = _hits_of(edge_index[:, own], example)[edge_index].any(axis=0)
        if edges.sum() > most_edges:
            continue
        hits = _hits_of(edge_index[:, edges], example)
        part = LineGraph(
            edge_index=context.upload((np.cumsum(hits) - 1)[edge_index[:, edges]]),
            inputs=context.upload(inputs[edges]),
            pairs=context.upload(pairs[edges]),
            triplets=[_restricted(links, edges, edges, context) for links in triplets],
            rivals=[_restricted(links, hits, edges, context) for links in rivals],
        )
        labels: list[Tensor] = [context.upload(values[edges].astype(np.float32)) for values in (pure, weight * own)]
        yield Sector(part, *(label.torch() for label in labels))


def _owners(
    example: Example, edge_index: Array, count: int, rng: np.random.Generator, context: ExecutionContext
) -> Array:
    if count == 1:
        return np.zeros(edge_index.shape[1], np.int64)
    phi, z = (context.download(example.graph.hits[name])[edge_index] for name in ("phi", "z"))
    middle = phi[0] + ((phi[1] - phi[0] + np.pi) % (2 * np.pi) - np.pi) / 2
    wedge = np.floor((middle / (2 * np.pi) + rng.random()) * (count // 2)).astype(np.int64) % (count // 2)
    # Between planes every edge follows the axis, and the backward tracks are those that approach the beam.
    along = example.r[edge_index] if example.frame.is_planar else z
    owner: Array = 2 * wedge + (along[1] > along[0])
    return owner


def _bands(example: Example, edge_index: Array, count: int, context: ExecutionContext) -> Array:
    """A few wedges with equal numbers of edges, each cut by dip, which stays the same along a track."""
    phi, z = (context.download(example.graph.hits[name])[edge_index] for name in ("phi", "z"))
    dip, edges = np.arctan2(z[1] - z[0], np.diff(example.r[edge_index], axis=0)[0]), edge_index.shape[1]
    wedge = phi[0].argsort(kind="stable").argsort() * math.isqrt(count // 2 + 1) // max(edges, 1)
    owner: Array = np.lexsort((dip, wedge)).argsort() * count // max(edges, 1)
    return owner


def _hits_of(edge_index: Array, example: Example) -> Array:
    touched = np.zeros(len(example.particle), bool)
    touched[edge_index] = True
    return touched


def _restricted(links: list[Array], rows: Array, edges: Array, context: ExecutionContext) -> Links:
    """The links from the masked rows to the masked edges, renumbered."""
    starts, partners, kinks = links
    first, counts = starts[:-1][rows], np.diff(starts)[rows]
    bounds = np.append(0, np.cumsum(counts))
    candidates = np.arange(bounds[-1]) + np.repeat(first - bounds[:-1], counts)
    kept = edges[partners[candidates]]
    chosen = candidates[kept]
    arrays = (
        np.append(0, np.cumsum(kept))[bounds],
        (np.cumsum(edges, dtype=np.int32) - 1)[partners[chosen]],
        kinks[chosen],
    )
    return Links(*map(context.upload, arrays))
