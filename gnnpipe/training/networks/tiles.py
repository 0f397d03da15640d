"""Cut a graph into training batches for a network of nodes and edges.

A tile's own edges lie together in phi and eta, and make the loss. The other edges at their hits are context.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch

from gnnpipe.event import Array
from gnnpipe.models.outside.inputs import ModelInput, hit_column
from gnnpipe.training.examples import Example

_MOST_WEDGES = 6  # Narrower ones would cut most tracks.


@dataclass(frozen=True)
class Tile:
    """`truth` and `weight` are those of the input's first edges. The context follows them."""

    input: ModelInput
    truth: torch.Tensor
    weight: torch.Tensor


def tile_count(example: Example, batch_edges: int) -> int:
    return math.ceil(example.graph.num_edges / batch_edges)


def tiles(
    example: Example, whole: ModelInput, truth: Array, weight: Array, batch_edges: int, random: np.random.Generator,
    with_context: bool = True, hide_unused_nodes: bool = True,
) -> Iterator[Tile]:  # fmt: skip
    """The labelled edges in tiles of equal size, in random order. Without context, a tile is a random sample."""
    edge_index = whole.edge_index.cpu().numpy()
    edges = random.permutation(np.flatnonzero(weight > 0))
    if (count := math.ceil(len(edges) / batch_edges)) == 0:
        return
    parts = _compact(example, edges, edge_index, count, random) if with_context else np.array_split(edges, count)
    for own in (parts[each] for each in random.permutation(len(parts))):
        if len(own) == 0:
            continue
        rows = own
        if with_context:
            is_touched = np.zeros(len(whole.nodes), bool)
            is_touched[edge_index[:, own]] = True
            is_near = is_touched[edge_index].any(axis=0) | (count == 1)
            is_near[own] = False
            rows = np.append(own, np.flatnonzero(is_near))
        part = whole.of_edges(torch.as_tensor(rows, device=whole.nodes.device))
        labels = (whole.nodes.new_tensor(values[own]) for values in (truth, weight))
        yield Tile(part.without_unused_nodes() if hide_unused_nodes or count > 1 else part, *labels)


def _compact(example: Example, edges: Array, edge_index: Array, count: int, random: np.random.Generator) -> list[Array]:
    phi, eta = (hit_column(example.graph, name).cpu().numpy() for name in ("phi", "eta"))
    wedges = min(math.ceil(math.sqrt(count)), _MOST_WEDGES)
    by_phi = np.roll(edges[np.argsort(phi[edge_index[0, edges]], kind="stable")], random.integers(len(edges)))
    return [
        tile
        for wedge in np.array_split(by_phi, wedges)
        for tile in np.array_split(wedge[np.argsort(eta[edge_index[1, wedge]], kind="stable")], max(count // wedges, 1))
    ]
