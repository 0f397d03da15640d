"""`LineGraphNetwork` with its gathers, MLPs and sums fused: over blocks of edges, or on CUDA a thread an edge.

States are padded to whole blocks. A round takes two launches.
"""

from collections.abc import Sequence
from copy import copy
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
import torch

from gnnpipe.event import Array
from gnnpipe.kernels.edges.triplets import Links
from gnnpipe.kernels.network.blocks import (
    ROWS,
    add_gathered,
    attend_block,
    clear,
    linked_rows,
    new_block,
    product,
    totals,
)
from gnnpipe.kernels.network.features import INPUT_COUNT
from gnnpipe.kernels.runtime.launch import Kernel, inline, kernel, prange, signed, unsigned
from gnnpipe.kernels.runtime.simd import LANES, fma, load, splat, store, tile
from gnnpipe.models.line_graph.network import KINK_INPUTS, LineGraph, LineGraphNetwork, Round
from gnnpipe.tensor import ExecutionContext, Tensor, float32

WIDEST_TWIN = 128  # A CUDA thread holds a few rows, and a CPU thread has a few blocks on its stack.
WIDEST_ON_CPU = 1024
# A round's weights are a stack of matrices and one of single rows. Those of a side come in twos, the
# source's first. A side's kinks take KINK_ROWS rows.
PARTNER, FROM_RIVALS, OWN, FROM_TRIPLETS, HIDDEN, UPDATE = 0, 2, 4, 6, 8, 9
RIVAL_FOCUS, OWN_BIAS, TRIPLET_FOCUS, HIDDEN_BIAS, ZERO, KINKS = 0, 2, 4, 6, 7, 8
KINK_ROWS = KINK_INPUTS
_HITS_AT_ONCE, _BOUNDS = 16 * ROWS, ROWS + 1


@kernel
def embed_edges(
    n: int, zero: Array, inputs: Array, pairs: Array, mean: Array, scale: Array, encode: Array, pair_bias: Array,
    embed: Array, state: Array,
) -> None:  # fmt: skip
    scaled, hidden = tile(ROWS, INPUT_COUNT, np.float32), new_block(len(embed))
    for block in prange((n + ROWS - 1) // ROWS):
        at = signed(block) * ROWS
        for column in range(0, INPUT_COUNT, LANES):
            centre, spread = load(mean, 0, column), load(scale, 0, column)
            for row in range(ROWS):
                store(scaled, row, column, (load(inputs, min(at + row, n - 1), column) - centre) / spread)
        clear(hidden)
        add_gathered(hidden, pair_bias, pairs[at:])
        product(hidden, hidden, scaled, encode, True)
        product(state[at:], zero, hidden, embed, False)


@inline
def pool_rivals(
    first: int, stop: int, state: Array, starts: Array, edges: Array, focus: Array, weights: Array, zero: Array,
    blocks: Any, pooled: Array,
) -> None:  # fmt: skip
    """Pool the edges at these hits. Only those with edges take a row of a block, since in a later pass they are few."""
    hits, bounds, (messages, heard) = tile(1, ROWS, np.int64)[0], tile(1, _BOUNDS, np.int64)[0], blocks
    hit = first
    while hit < stop and starts[hit] < starts[stop]:
        count = 0
        while hit < stop and count < ROWS:
            hits[unsigned(count)], bounds[unsigned(count)] = hit, starts[unsigned(hit)]
            count, hit = count + (starts[unsigned(hit)] < starts[unsigned(hit + 1)]), hit + 1
        bounds[count] = starts[hit]
        attend_block(zero, state, bounds[: count + 1], edges, None, zero, focus, messages, heard)
        product(messages, zero, heard, weights, False, linked_rows(state, starts, edges, hit))
        for column in range(0, pooled.shape[1], LANES):
            for row in range(unsigned(count)):
                store(pooled, hits[row], column, load(messages, row, column))


@kernel
def prepare_round(
    n: int, edge_count: int, hit_count: int, state: Array, matrices: Array, vectors: Array,
    starts_0: Array, edges_0: Array, partner_0: Array, pooled_0: Array,
    starts_1: Array, edges_1: Array, partner_1: Array, pooled_1: Array,
) -> None:  # fmt: skip
    """At either end: each edge's message to its partners, and the pooled rivals at each hit that has any."""
    blocks, zero = (new_block(state.shape[1]), new_block(state.shape[1])), vectors[ZERO]
    for block in prange((edge_count + ROWS - 1) // ROWS):
        at = signed(block) * ROWS
        for end in range(2):
            product((partner_1 if end else partner_0)[at:], zero, state[at:], matrices[PARTNER + end], False)
    for run in prange((hit_count + _HITS_AT_ONCE - 1) // _HITS_AT_ONCE):
        first = signed(run) * _HITS_AT_ONCE
        for end in range(2):
            starts, edges, pooled = (starts_1, edges_1, pooled_1) if end else (starts_0, edges_0, pooled_0)
            focus, weights = vectors[RIVAL_FOCUS + end], matrices[FROM_RIVALS + end]
            stop = min(first + _HITS_AT_ONCE, hit_count)
            pool_rivals(first, stop, state, starts, edges, focus, weights, zero, blocks, pooled)


@kernel
def update_edges(
    n: int, state: Array, matrices: Array, vectors: Array,
    sources: Array, rivals_0: Array, partner_0: Array, starts_0: Array, links_0: Array, kinks_0: Array,
    targets: Array, rivals_1: Array, partner_1: Array, starts_1: Array, links_1: Array, kinks_1: Array,
) -> None:  # fmt: skip
    width = state.shape[1]
    own, heard, hidden, messages = new_block(width), new_block(width), new_block(width), new_block(width)
    source = sources, rivals_0, partner_0, starts_0, links_0, kinks_0
    target = targets, rivals_1, partner_1, starts_1, links_1, kinks_1
    for block in prange((n + ROWS - 1) // ROWS):
        at = signed(block) * ROWS
        for end in range(2):
            hits, rivals, partner, starts, partners, kinks = target if end else source
            own_bias, focus = vectors[OWN_BIAS + end], vectors[TRIPLET_FOCUS + end]
            product(own, own_bias, state[at:], matrices[OWN + end], False, (rivals, hits[at : at + ROWS]))
            kink_weights = vectors[KINKS + end * KINK_ROWS]  # Its further rows follow it.
            attend_block(own, partner, starts[at:], partners, kinks, kink_weights, focus, messages, heard)
            _, _, partner, starts, partners, _ = source if end else target
            base, heard_next = hidden if end else vectors[HIDDEN_BIAS], at + end * ROWS
            wanted = linked_rows(partner, starts, partners, heard_next)
            product(hidden, base, heard, matrices[FROM_TRIPLETS + end], False, wanted)
            add_gathered(hidden, rivals, hits[at:])
        product(hidden, hidden, state[at:], matrices[HIDDEN], True)
        product(state[at:], state[at:], hidden, matrices[UPDATE], False)


@kernel
def read_logits(n: int, state: Array, decode: Array, bias: Array, logit: Array, offset: Array, out: Array) -> None:
    hidden, terms, sums = new_block(len(decode)), tile(ROWS, LANES, np.float32), tile(1, ROWS, np.float32)
    for block in prange((n + ROWS - 1) // ROWS):
        at = signed(block) * ROWS
        product(hidden, bias, state[at:], decode, True)
        for row in range(ROWS):
            term = splat(0.0)
            for column in range(0, len(decode), LANES):
                term = fma(load(hidden, row, column), load(logit, 0, column), term)
            store(terms, row, 0, term)
        for row in range(0, ROWS, LANES):
            store(sums, 0, row, totals(terms, row) + offset[0, 0])
        for row in range(min(ROWS, n - at)):
            out[at + row, 0] = sums[0, row]


def padded(rows: int) -> int:
    return -(-rows // ROWS) * ROWS


@cache
def _for_width(general: Kernel, width: int) -> Kernel:
    """The kernel with a twin that is compiled for this width, so that its rows stay in registers."""
    special, twin = copy(general), general.twin
    assert twin is not None
    special.twin = replace(twin, source=f"#define WIDTH {width}\n{twin.source}")
    return special


def _matrices(*parameters: torch.Tensor) -> list[Tensor]:
    return [Tensor(torch.atleast_2d(parameter.detach())) for parameter in parameters]


def _packed(step: Round) -> list[Tensor]:
    def of_sides(*names: str) -> list[torch.Tensor]:
        return [getattr(side, name) for name in names for side in (step.source, step.target)]

    matrices = [*of_sides("partner", "from_rivals", "own", "from_triplets"), step.hidden, step.update]
    vectors = [*of_sides("rival_focus", "own_bias", "triplet_focus"), step.hidden_bias]
    return _matrices(
        torch.stack(matrices), torch.vstack([*vectors, torch.zeros_like(vectors[0]), *of_sides("kinks")])[:, None]
    )


class FusedNetwork:
    """A network's weights as the kernels read them, and its three steps. A `state` is [padded(E),W] float32."""

    def __init__(self, network: LineGraphNetwork, context: ExecutionContext) -> None:
        self.width, self._zero = len(network.embed), context.zeros((1, len(network.embed)))
        with context:
            self.rounds = [_packed(step) for step in network.rounds if isinstance(step, Round)]
        self._encoder = _matrices(
            network.input_mean, network.input_scale, network.encode, network.pair_bias, network.embed
        )
        self._decoder = _matrices(network.decode, network.decode_bias, network.logit, network.logit_bias)

    def embed(self, context: ExecutionContext, inputs: Tensor, pairs: Tensor, state: Tensor) -> None:
        self._launch(embed_edges, context, len(pairs), self._zero, inputs, pairs, *self._encoder, state)

    def advance(
        self, context: ExecutionContext, steps: Sequence[list[Tensor]], edge_index: Tensor, triplets: list[Links],
        rivals: list[Links], state: Tensor,
    ) -> None:  # fmt: skip
        edges, hits = edge_index.shape[1], len(rivals[0].starts) - 1
        per_edge, per_hit = (state.shape, float32), ((hits, self.width), float32)
        with context.arena.borrow(per_edge, per_edge, per_hit, per_hit) as workspaces:
            around, sides = [], []
            for end, (links, partner, pooled) in enumerate(zip(triplets, workspaces[:2], workspaces[2:], strict=True)):
                around += [rivals[end].starts, rivals[end].partners, partner, pooled]
                sides += [edge_index[end], pooled, partner, links.starts, links.partners, links.kinks]
            for weights in steps:
                self._launch(prepare_round, context, edges + 2 * hits, edges, hits, state, *weights, *around)
                self._launch(update_edges, context, edges, state, *weights, *sides)

    def logits(self, context: ExecutionContext, state: Tensor, edges: int) -> Tensor:
        """[E,1] float32."""
        logits = context.empty((edges, 1), float32)
        self._launch(read_logits, context, edges, state, *self._decoder, logits)
        return logits

    def _launch(self, general: Kernel, context: ExecutionContext, items: int, *arguments: Tensor | int) -> None:
        (_for_width(general, self.width) if context.uses_twins else general)(context, items, *arguments)


def fused_logits(network: FusedNetwork, graph: LineGraph, context: ExecutionContext) -> Tensor:
    """[E,1] float32."""
    edges = len(graph.pairs)
    with context, context.arena.borrow(((padded(edges), network.width), float32)) as (state,):
        network.embed(context, graph.inputs, graph.pairs, state)
        network.advance(context, network.rounds, graph.edge_index, graph.triplets, graph.rivals, state)
        return network.logits(context, state, edges)
