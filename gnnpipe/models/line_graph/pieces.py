"""The fused network on a graph too large for its line graph, with the same logits to the bit.

Only the edges' states are kept whole. Each round goes through sectors in phi, and finds a sector's triplets anew among
its own edges and their *halo*: the other edges at their hits.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import torch

from gnnpipe.event import Array
from gnnpipe.graph import Graph
from gnnpipe.kernels.edges.layers import LocatedHits
from gnnpipe.kernels.edges.shapes import packed_shapes
from gnnpipe.kernels.edges.triplets import Gate, grouped_ends
from gnnpipe.kernels.network.features import edge_inputs
from gnnpipe.kernels.network.triplet_links import line_graph_links, triplet_counts
from gnnpipe.kernels.runtime.arrays import offsets, take, true_rows
from gnnpipe.kernels.runtime.launch import kernel, prange, unsigned
from gnnpipe.models.line_graph.fused import FusedNetwork, padded
from gnnpipe.tensor import ExecutionContext, Tensor, boolean, float32
from gnnpipe.tensor.heap import release_freed_memory

WHOLE_EDGES = 5_000_000  # With its line graph, an edge takes up to about 900 bytes.
PIECE_EDGES = 2_000_000
MOST_PIECES = 64  # Narrower sectors would be nearly all halo.


@kernel
def mark_touching(n: int, sources: Array, targets: Array, is_reached: Array, touches: Array) -> None:
    for edge in prange(n):
        touches[edge] = is_reached[unsigned(sources[edge])] | is_reached[unsigned(targets[edge])]


def edge_size(width: int, max_triplets: int) -> float:
    """An edge's memory, as a share of that in a network of width 32 with eight triplets. It counts as at most 1."""
    return min((190 + 12 * width + 32 * max_triplets) / (190 + 12 * 32 + 32 * 8), 1)


def piece_count(edges: int, context: ExecutionContext, size: float = 1) -> int:
    if edges <= (context.batch_rows or WHOLE_EDGES * context.room / size):
        return 1
    return min(-(-edges // (context.batch_rows or PIECE_EDGES)), MOST_PIECES)


@dataclass(frozen=True)
class _Piece:
    """The `rows` of the graph that are in a sector or its halo. `own` holds the places of the sector's among them."""

    sector: int
    rows: Tensor
    edge_index: Tensor
    own: Tensor
    own_rows: torch.Tensor
    is_own: Tensor
    sectors_read: list[int]


class _Sectors:
    """An edge belongs to its source's sector. All sectors have about as many edges."""

    def __init__(self, graph: Graph, count: int, context: ExecutionContext) -> None:
        x, y = (graph.hits[name].to(context, float32).torch(read_only=True) for name in "xy")
        edge_index, by_phi = graph.edge_index.torch(read_only=True), torch.atan2(y, x).argsort()
        leaving = edge_index[0].bincount(minlength=len(x))[by_phi]
        self._sector_of = torch.empty_like(by_phi)
        self._sector_of[by_phi] = (leaving.cumsum(0) - leaving) * count // graph.num_edges
        self._is_reached = torch.zeros((count, len(x)), dtype=boolean, device=x.device)
        for part in edge_index.split(PIECE_EDGES, dim=1):
            self._is_reached[self._sector_of[part[0]], part] = True
        self._edge_index, self._context = graph.edge_index, context

    def __iter__(self) -> Iterator[_Piece]:
        context = self._context
        touches = context.empty((self._edge_index.shape[1],), boolean)
        for sector, is_reached in enumerate(self._is_reached):
            mark_touching(context, len(touches), *self._edge_index, Tensor(is_reached), touches)
            rows = true_rows(context, touches)
            edge_index = take(context, self._edge_index, rows, axis=1)
            sectors = self._sector_of[edge_index.torch(read_only=True)[0]]
            is_own = Tensor(sectors == sector)
            own = true_rows(context, is_own)
            read = sectors.bincount().nonzero().view(-1).tolist()
            yield _Piece(sector, rows, edge_index, own, take(context, rows, own).torch(), is_own, read)


class PiecewiseRun:
    """Runs a network on one graph, sector by sector."""

    def __init__(
        self, network: FusedNetwork, gate: Gate, max_triplets: int, graph: Graph, context: ExecutionContext
    ) -> None:
        self._max_triplets = max_triplets
        self._network, self._gate, self._graph, self._context = network, gate, graph, context
        self._hits: LocatedHits = gate.locate(context, graph.hits)

    def logits(self, pieces: int) -> Tensor:
        """[E,1] float32."""
        context, network, edges = self._context, self._network, self._graph.num_edges
        with context:
            self._free_memory()
            sectors = _Sectors(self._graph, pieces, context)
            state = context.empty((padded(edges), network.width), float32)
            last_reader = self._embed(sectors, state)
            for step in network.rounds:
                self._advance(step, sectors, last_reader, state)
            self._free_memory()
            logits = network.logits(context, state, edges)
            del state
            self._free_memory()
        return logits

    def _embed(self, sectors: _Sectors, state: Tensor) -> dict[int, int]:
        """Also finds, for each sector, the last that has any of its edges in its halo."""
        context, hits, gate = self._context, self._hits, self._gate
        last_reader: dict[int, int] = {}
        shapes = packed_shapes(context, self._graph.hits, hits.layer, gate.response)
        for piece in sectors:
            last_reader |= dict.fromkeys([*piece.sectors_read, piece.sector], piece.sector)
            with grouped_ends(context, hits, piece.edge_index, gate) as ends:
                counts = [
                    triplet_counts(context, ends[at], ends[1 - at], gate, self._max_triplets, piece.is_own)
                    for at in (0, 1)
                ]
            starts = [offsets(context, take(context, each, piece.own)) for each in counts] + [e.starts for e in ends]
            own_edges = take(context, piece.edge_index, piece.own, axis=1)
            embedded = context.zeros((padded(len(piece.own)), self._network.width))
            self._network.embed(context, *edge_inputs(context, hits, shapes, own_edges, gate.pair_of, starts), embedded)
            state.torch().index_copy_(0, piece.own_rows, embedded.torch()[: len(piece.own)])
        return last_reader

    def _advance(self, step: list[Tensor], sectors: _Sectors, last_reader: dict[int, int], state: Tensor) -> None:
        """A sector's new states wait aside until its old ones are needed no more."""
        self._free_memory()
        waiting = {}
        for piece in sectors:
            waiting[piece.sector] = piece.own_rows, self._advanced(step, piece, state).torch()
            for sector in [each for each in waiting if last_reader[each] <= piece.sector]:
                state.torch().index_copy_(0, *waiting.pop(sector))

    def _advanced(self, step: list[Tensor], piece: _Piece, state: Tensor) -> Tensor:
        context, rows = self._context, piece.rows.torch(read_only=True)
        links = line_graph_links(context, self._hits, piece.edge_index, self._gate, self._max_triplets, piece.is_own)
        local = take(context, state, Tensor(torch.nn.functional.pad(rows, (0, padded(len(rows)) - len(rows)))))
        self._network.advance(context, [step], piece.edge_index, *links, local)
        return take(context, local, piece.own)

    def _free_memory(self) -> None:
        self._context.arena.release()
        release_freed_memory()
