"""Running a trained network. The fused kernels are the default; a reduced precision or a very wide network uses torch.

With torch, a round first computes from the old states all that the edges need from one another. It can then update
any batch of edges in place, so only three arrays of states are held whole.
"""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import torch

from gnnpipe.errors import ConfigError
from gnnpipe.graph import Graph
from gnnpipe.kernels.edges.triplets import Gate, Links
from gnnpipe.kernels.edges.work import check_graph_triplets
from gnnpipe.kernels.network.attention import mean_messages
from gnnpipe.models.line_graph.fused import WIDEST_ON_CPU, WIDEST_TWIN, FusedNetwork, fused_logits
from gnnpipe.models.line_graph.network import LineGraph, LineGraphNetwork, Round, Side
from gnnpipe.models.line_graph.pieces import PiecewiseRun, edge_size, piece_count
from gnnpipe.tensor import Columns, ExecutionContext, Tensor, float32

_ENDS = ("source", "target")


@dataclass(frozen=True)
class _Batch:
    rows: slice
    edges: Columns


@dataclass(frozen=True)
class _Surroundings:
    """At one end of the edges: each edge's message to its partners, and the pooled rivals at each hit."""

    side: Side
    triplets: Links
    partner: Tensor
    rivals: torch.Tensor


def batched_logits(network: LineGraphNetwork, graph: LineGraph, context: ExecutionContext) -> Tensor:
    """[E,1] float32, `context.batch_rows` edges at a time."""
    edges = Columns({**dict(zip(_ENDS, graph.edge_index, strict=True)), "pair": graph.pairs})
    size = context.batch_rows or max(edges.rows, 1)
    batches = [_Batch(slice(at * size, at * size + part.rows), part) for at, part in enumerate(edges.batches(size))]
    logits, shape = context.empty((edges.rows, 1), float32), (edges.rows, len(network.embed))
    if context.stream is not None:
        # They were loaded on another stream, which could otherwise reuse their memory as soon as they are freed.
        for weights in (*network.parameters(), *network.buffers()):
            weights.record_stream(context.stream)
    with context, torch.no_grad(), context.arena.borrow((shape, network.embed.dtype)) as (state,):
        for batch in batches:
            _embed(network, graph.inputs[batch.rows], batch, state[batch.rows], context)
        for step in network.rounds:
            assert isinstance(step, Round)
            _run_round(step, graph, state, batches, context)
        for batch in batches:
            hidden = torch.addmm(network.decode_bias, state[batch.rows].torch(read_only=True), network.decode).relu_()
            logits[batch.rows, 0].copy_from(context, Tensor(hidden @ network.logit + network.logit_bias))
    return logits


def _embed(network: LineGraphNetwork, inputs: Tensor, batch: _Batch, state: Tensor, context: ExecutionContext) -> None:
    scaled = inputs.clone(context).map(context, lambda rows: rows.sub_(network.input_mean).div_(network.input_scale))
    hidden = network.pair_bias.index_select(0, batch.edges["pair"].torch(read_only=True))
    hidden.addmm_(scaled.to(context, state.dtype).torch(read_only=True), network.encode).relu_()
    torch.mm(hidden, network.embed, out=state.torch())


def _run_round(step: Round, graph: LineGraph, state: Tensor, batches: list[_Batch], context: ExecutionContext) -> None:
    with context.arena.borrow((state.shape, float32), (state.shape, float32)) as partners:
        around = []
        for end, side in enumerate((step.source, step.target)):
            for batch in batches:
                _store_product(partners[end][batch.rows], state[batch.rows], side.partner)
            rivals = _pool_rivals(side, state, graph.rivals[end], context)
            around.append(_Surroundings(side, graph.triplets[end], partners[end], rivals))
        for batch in batches:
            rows = state[batch.rows].torch()
            hidden = torch.addmm(step.hidden_bias, rows, step.hidden)
            for name, surroundings in zip(_ENDS, around, strict=True):
                hidden.add_(surroundings.rivals.index_select(0, batch.edges[name].torch(read_only=True)))
                hidden.addmm_(_from_triplets(surroundings, rows, batch, context), surroundings.side.from_triplets)
            rows.addmm_(hidden.relu_(), step.update)


def _store_product(out: Tensor, rows: Tensor, weights: torch.Tensor) -> None:
    if out.dtype == weights.dtype:
        torch.mm(rows.torch(read_only=True), weights, out=out.torch())
    else:
        out.torch().copy_(rows.torch(read_only=True) @ weights)


def _pool_rivals(side: Side, state: Tensor, rivals: Links, context: ExecutionContext) -> torch.Tensor:
    blank = context.zeros((1, state.shape[1])).broadcast((len(rivals.starts) - 1, state.shape[1]))
    weights = _as_float32(side.kinks, side.rival_focus)
    heard = mean_messages(context, blank, state.to(context, float32), rivals, *weights)
    return heard.torch().to(state.dtype) @ side.from_rivals


def _from_triplets(around: _Surroundings, rows: torch.Tensor, batch: _Batch, context: ExecutionContext) -> torch.Tensor:
    side = around.side
    links = replace(around.triplets, starts=around.triplets.starts[batch.rows.start : batch.rows.stop + 1])
    own, kinks, focus = _as_float32(torch.addmm(side.own_bias, rows, side.own), side.kinks, side.triplet_focus)
    return mean_messages(context, own, around.partner, links, kinks, focus).torch().to(rows.dtype)


def _as_float32(*values: torch.Tensor) -> list[Tensor]:
    """Attention weights grow as a fourth power, which float16 cannot hold."""
    return [Tensor(value.float()) for value in values]


Inference = Literal["fused", "torch"] | None


def prepared(network: LineGraphNetwork, precision: str, context: ExecutionContext) -> LineGraphNetwork:
    """Move the network to the context's device. The inputs' means and scales stay in float32."""
    for parameter in network.to(context.device.torch).parameters():
        parameter.data = parameter.data.to(getattr(torch, precision))
    return network


def runs_fused(network: LineGraphNetwork, inference: Inference, context: ExecutionContext) -> bool:
    """Raises ConfigError if `fused` is asked for where it cannot be."""
    is_float32, width = network.embed.dtype == torch.float32, len(network.embed)
    widest, device = (WIDEST_TWIN, "CUDA") if context.uses_twins else (WIDEST_ON_CPU, "the CPU")
    if inference != "fused":
        return inference is None and is_float32 and width <= widest
    if not is_float32:
        raise ConfigError("inference: fused computes in float32 only; remove `inference` or `precision`")
    if width > widest:
        raise ConfigError(f"inference: fused takes widths up to {widest} on {device}, not {width}; choose torch")
    return True


def graph_logits(
    network: LineGraphNetwork | FusedNetwork, gate: Gate, max_triplets: int, graph: Graph, context: ExecutionContext
) -> Tensor:
    """[E,1] float32."""
    if not graph.triplets_checked:
        check_graph_triplets(context, graph.edge_index, *np.diff(graph.hits.event_starts).tolist())
    if isinstance(network, LineGraphNetwork):
        return batched_logits(network, LineGraph.of(graph, gate, max_triplets, context), context)
    if (pieces := piece_count(graph.num_edges, context, edge_size(network.width, max_triplets))) > 1:
        return PiecewiseRun(network, gate, max_triplets, graph, context).logits(pieces)
    return fused_logits(network, LineGraph.of(graph, gate, max_triplets, context, may_reserve=True), context)
