"""`LineGraphNetwork` with its gathers, MLPs and sums fused: over blocks of edges, or on CUDA a thread an edge.

Each CPU thread has a part of `scratch`, and claims stretches of blocks until none is left.
States are padded to whole blocks.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from gnnpipe.event import Array
from gnnpipe.kernels.edges.triplets import Links
from gnnpipe.kernels.network.blocks import LINKS, ROWS, add_gathered, attend_block, clear, linked_rows, product
from gnnpipe.kernels.network.features import INPUT_COUNT
from gnnpipe.kernels.runtime.arrays import take, true_rows
from gnnpipe.kernels.runtime.atomics import atomic_add
from gnnpipe.kernels.runtime.launch import kernel, prange, signed
from gnnpipe.kernels.runtime.simd import LANES, fma, load, splat, store, tile, total
from gnnpipe.kernels.runtime.uncounted import inline
from gnnpipe.models.line_graph.network import LineGraph, LineGraphNetwork, Round
from gnnpipe.tensor import ExecutionContext, Tensor, float32, int64

WIDEST_TWIN = 128  # A CUDA thread holds its rows in arrays of this length.
STRETCH = 16 * ROWS
HIDDEN, OWN, HEARD, MESSAGES = SCRATCH_BLOCKS = range(4)


@inline
def next_block(at: int, cursor: Array) -> Any:
    """The first row of the block that follows in this stretch, or else of the first stretch that no thread has."""
    return at + ROWS if (at + ROWS) % STRETCH else atomic_add(cursor, 0, STRETCH)


@inline
def embed_block(
    inputs: Array, pairs: Array, mean: Array, scale: Array, encode: Array, pair_bias: Array, embed: Array, zero: Array,
    hidden: Array, state: Array,
) -> None:  # fmt: skip
    scaled = tile(ROWS, INPUT_COUNT, np.float32)
    for row in range(ROWS):
        for column in range(0, INPUT_COUNT, LANES):
            centred = load(inputs, min(row, len(pairs) - 1), column) - load(mean, 0, column)
            store(scaled, row, column, centred / load(scale, 0, column))
    clear(hidden)
    add_gathered(hidden, pair_bias, pairs)
    product(hidden, hidden, scaled, encode, True)
    product(state, zero, hidden, embed, False)


@kernel
def embed_edges(
    n: int, width: int, scratch: Array, cursor: Array, zero: Array, inputs: Array, pairs: Array, mean: Array,
    scale: Array, encode: Array, pair_bias: Array, embed: Array, state: Array,
) -> None:  # fmt: skip
    for thread in prange(len(scratch)):
        hidden = scratch[thread, HIDDEN]
        at = signed(thread) * STRETCH
        while at < n:
            embed_block(inputs[at:], pairs[at:], mean, scale, encode, pair_bias, embed, zero, hidden, state[at:])
            at = next_block(at, cursor)


@kernel
def project_edges(
    n: int, width: int, zero: Array, state: Array, weights_0: Array, partner_0: Array, weights_1: Array,
    partner_1: Array,
) -> None:  # fmt: skip
    for block in prange((n + ROWS - 1) // ROWS):
        at = signed(block) * ROWS
        product(partner_0[at:], zero, state[at:], weights_0, False)
        product(partner_1[at:], zero, state[at:], weights_1, False)


@kernel
def pool_rivals(
    n: int, width: int, scratch: Array, cursor: Array, zero: Array, state: Array, hits: Array, starts: Array,
    edges: Array, no_kinks: Array, focus: Array, weights: Array, pooled: Array,
) -> None:  # fmt: skip
    """Pool the edges at each of the `hits`. Only hits that have edges are listed, here and in `starts`."""
    for thread in prange(len(scratch)):
        hidden, heard, messages = scratch[thread, HIDDEN], scratch[thread, HEARD], scratch[thread, MESSAGES]
        at = signed(thread) * STRETCH
        while at < n:
            attend_block(zero, state, starts[at:], edges, no_kinks, zero, focus, False, messages, heard)
            product(hidden, zero, heard, weights, False, linked_rows(state, starts, edges, at + ROWS))
            for column in range(0, width, LANES):
                for row in range(min(ROWS, n - at)):
                    store(pooled, hits[at + row], column, load(hidden, row, column))
            at = next_block(at, cursor)


@inline
def update_block(
    at: int, scratch: Array, state: Array, hidden_weights: Array, hidden_bias: Array, update: Array, source: Any,
    target: Any,
) -> None:  # fmt: skip
    """A side's `weights` stack: own, from_triplets, own_bias, focus, kinks."""
    width, own, heard, hidden = state.shape[1], scratch[OWN], scratch[HEARD], scratch[HIDDEN]
    for end in range(2):
        hits, rivals, partner, starts, partners, kinks, weights = target if end else source
        own_bias, focus = weights[2 * width : 2 * width + 1], weights[2 * width + 1 :]
        product(own, own_bias, state[at:], weights[:width], False, (rivals, hits[at : at + ROWS]))
        attend_block(own, partner, starts[at:], partners, kinks, focus[1:], focus, True, scratch[MESSAGES], heard)
        _, _, partner, starts, partners, _, _ = source if end else target
        heard_next = linked_rows(partner, starts, partners, at + end * ROWS)
        product(hidden, hidden if end else hidden_bias, heard, weights[width : 2 * width], False, heard_next)
        add_gathered(hidden, rivals, hits[at:])
    product(hidden, hidden, state[at:], hidden_weights, True)
    product(state[at:], state[at:], hidden, update, False)


@kernel
def update_edges(
    n: int, width: int, scratch: Array, cursor: Array, state: Array, hidden_weights: Array, hidden_bias: Array,
    update: Array,
    sources: Array, rivals_0: Array, partner_0: Array, starts_0: Array, links_0: Array, kinks_0: Array, side_0: Array,
    targets: Array, rivals_1: Array, partner_1: Array, starts_1: Array, links_1: Array, kinks_1: Array, side_1: Array,
) -> None:  # fmt: skip
    for thread in prange(len(scratch)):
        at = signed(thread) * STRETCH
        while at < n:
            update_block(
                at, scratch[thread], state, hidden_weights, hidden_bias, update,
                (sources, rivals_0, partner_0, starts_0, links_0, kinks_0, side_0),
                (targets, rivals_1, partner_1, starts_1, links_1, kinks_1, side_1),
            )  # fmt: skip
            at = next_block(at, cursor)


@kernel
def read_logits(
    n: int, width: int, scratch: Array, cursor: Array, state: Array, decode: Array, bias: Array, logit: Array,
    offset: Array, out: Array,
) -> None:  # fmt: skip
    for thread in prange(len(scratch)):
        hidden = scratch[thread, HIDDEN]
        at = signed(thread) * STRETCH
        while at < n:
            product(hidden, bias, state[at:], decode, True)
            for row in range(min(ROWS, n - at)):
                terms = splat(0.0)
                for column in range(0, width, LANES):
                    terms = fma(load(hidden, row, column), load(logit, 0, column), terms)
                out[at + row, 0] = total(terms) + offset[0, 0]
            at = next_block(at, cursor)


def padded(rows: int) -> int:
    return -(-rows // ROWS) * ROWS


def _matrices(*parameters: torch.Tensor) -> list[Tensor]:
    return [Tensor(torch.atleast_2d(parameter.detach())) for parameter in parameters]


class FusedNetwork:
    """A network's three steps. A `state` is [padded(E),W] float32. Use it inside its context."""

    def __init__(self, network: LineGraphNetwork, context: ExecutionContext) -> None:
        self.width = len(network.embed)
        self.rounds = [step for step in network.rounds if isinstance(step, Round)]
        self._network, self._context = network, context
        self._scratch = context.empty((context.threads, len(SCRATCH_BLOCKS), max(ROWS, LINKS), self.width), float32)
        self._zero = context.zeros((1, self.width))

    def embed(self, inputs: Tensor, pairs: Tensor, state: Tensor) -> None:
        network, shared = self._network, (*self._shared(), self._zero)
        encoder = _matrices(network.input_mean, network.input_scale, network.encode, network.pair_bias, network.embed)
        embed_edges(self._context, len(pairs), *shared, inputs, pairs, *encoder, state)

    def advance(
        self, steps: Sequence[Round], edge_index: Tensor, triplets: list[Links], rivals: list[Links], state: Tensor
    ) -> None:
        context, edges, width = self._context, edge_index.shape[1], self.width
        busy = [_busy_hits(context, links.starts) for links in rivals]
        per_edge, per_hit = (state.shape, float32), ((len(rivals[0].starts) - 1, width), float32)
        with context.arena.borrow(per_edge, per_edge, per_hit, per_hit) as workspaces:
            partner, pooled = workspaces[:2], workspaces[2:]
            for step in steps:
                to_source, to_target = _matrices(step.source.partner, step.target.partner)
                project_edges(context, edges, width, self._zero, state, to_source, partner[0], to_target, partner[1])
                sides = []
                for end, side in enumerate((step.source, step.target)):
                    pool_rivals(
                        context, len(busy[end][0]), *self._shared(), self._zero, state, *busy[end],
                        rivals[end].partners, rivals[end].kinks, *_matrices(side.rival_focus, side.from_rivals),
                        pooled[end],
                    )  # fmt: skip
                    stacked = torch.vstack(
                        [side.own, side.from_triplets, side.own_bias, side.triplet_focus, side.kinks]
                    )
                    links = triplets[end]
                    sides += [edge_index[end], pooled[end], partner[end], links.starts, links.partners, links.kinks]
                    sides += _matrices(stacked)
                weights = _matrices(step.hidden, step.hidden_bias, step.update)
                update_edges(context, edges, *self._shared(), state, *weights, *sides)

    def logits(self, state: Tensor, edges: int) -> Tensor:
        """[E,1] float32."""
        network, logits = self._network, self._context.empty((edges, 1), float32)
        decoder = _matrices(network.decode, network.decode_bias, network.logit, network.logit_bias)
        read_logits(self._context, edges, *self._shared(), state, *decoder, logits)
        return logits

    def _shared(self) -> tuple[int, Tensor, Tensor]:
        """The width, the scratch memory, and a cursor that starts behind the threads' first stretches."""
        return self.width, self._scratch, self._context.full((1,), len(self._scratch) * STRETCH, int64)


def _busy_hits(context: ExecutionContext, starts: Tensor) -> tuple[Tensor, Tensor]:
    """The hits that have edges, and `starts` for them alone. In a later pass they are few."""
    values = starts.torch(read_only=True)
    rows = true_rows(context, Tensor(values.diff(append=values[-1:] + 1) > 0))
    return rows[:-1], take(context, starts, rows)


def fused_logits(network: LineGraphNetwork, graph: LineGraph, context: ExecutionContext) -> Tensor:
    """[E,1] float32."""
    edges, fused = len(graph.pairs), FusedNetwork(network, context)
    with context, context.arena.borrow(((padded(edges), fused.width), float32)) as (state,):
        fused.embed(graph.inputs, graph.pairs, state)
        fused.advance(fused.rounds, graph.edge_index, graph.triplets, graph.rivals, state)
        return fused.logits(state, edges)
