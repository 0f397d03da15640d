"""gnnpipe's own network: attention on the line graph, whose nodes are edges and whose links are triplets.

Each edge carries a state. In a round it gathers messages, at either hit, from the edges that continue it and from its
rivals there, and a small MLP updates the state from them. `fused.py` computes the same function without torch.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import torch
from torch import nn

from gnnpipe.graph import Graph
from gnnpipe.kernels.edges.shapes import packed_shapes
from gnnpipe.kernels.edges.triplets import KINK_COUNT, Gate, Links
from gnnpipe.kernels.network.features import INPUT_COUNT, edge_inputs
from gnnpipe.kernels.network.triplet_links import line_graph_links
from gnnpipe.tensor import ExecutionContext, Tensor


@dataclass(frozen=True)
class LineGraph:
    """`triplets` links each edge to others, and `rivals` each hit to its edges: first at sources, then at targets."""

    edge_index: Tensor
    inputs: Tensor
    pairs: Tensor
    triplets: list[Links]
    rivals: list[Links]

    @classmethod
    def of(
        cls, graph: Graph, gate: Gate, max_triplets: int, context: ExecutionContext, *, may_reserve: bool = False
    ) -> Self:
        hits = gate.locate(context, graph.hits)
        triplets, rivals = line_graph_links(
            context, hits, graph.edge_index, gate, max_triplets, may_reserve=may_reserve
        )
        shapes = packed_shapes(context, graph.hits, hits.layer, gate.response)
        starts = [links.starts for links in triplets + rivals]
        inputs, pairs = edge_inputs(context, hits, shapes, graph.edge_index, gate.pair_of, starts)
        return cls(graph.edge_index, inputs, pairs, triplets, rivals)


KINK_INPUTS = 2 * KINK_COUNT  # The kinks, and their absolute values.

Attend = Callable[[torch.Tensor, torch.Tensor, Links, torch.Tensor, torch.Tensor], torch.Tensor]


def attend(
    own: torch.Tensor, partner: torch.Tensor, links: Links, kink_weights: torch.Tensor, focus: torch.Tensor
) -> torch.Tensor:
    """For each row, the weighted mean of its links' messages and of an empty message of weight one."""
    starts, partners, kinks = links.starts.torch(), links.partners.torch(), links.kinks.torch().to(own.dtype)
    if len(partners) == 0:
        return torch.zeros_like(own)
    messages = own.repeat_interleave(starts.diff(), dim=0, output_size=len(partners)) + partner.index_select(
        0, partners
    )
    if kinks.shape[1]:
        messages = messages.addmm(torch.cat([kinks, kinks.abs()], dim=1), kink_weights)
    messages = messages.relu().float()
    attention = messages @ focus.float()
    # Grows like an exponential near zero, but cannot overflow and is cheap to compute.
    weights = (0.5 * (attention + (attention.square() + 4).sqrt())).square().square()
    # Unlike index_add, this sums in a fixed order on a GPU too.
    heard = torch.segment_reduce(messages * weights[:, None], "sum", offsets=starts, unsafe=True)
    return (heard / (1 + torch.segment_reduce(weights, "sum", offsets=starts, unsafe=True)[:, None])).to(own.dtype)


def _random(*shape: int, divisor: float) -> nn.Parameter:
    # A model is loaded on the meta device, where arithmetic would first import torch's compiler, for seconds.
    is_meta = torch.get_default_device().type == "meta"
    return nn.Parameter(torch.empty(shape) if is_meta else torch.randn(shape) / divisor)


def _matrix(rows: int, columns: int, fan_in: float) -> nn.Parameter:
    """Stored [in, out], the layout that the fused kernels read."""
    return _random(rows, columns, divisor=fan_in**0.5)


def _bias(width: int) -> nn.Parameter:
    return nn.Parameter(torch.zeros(1, width))


class Side(nn.Module):
    """The messages that an edge gathers at one of its hits."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.own, self.own_bias = _matrix(width, width, 3 * width), _bias(width)
        self.partner = _matrix(width, width, 3 * width)
        self.kinks = _matrix(KINK_INPUTS, width, 2 * KINK_INPUTS)
        self.triplet_focus = _random(width, divisor=width)
        self.rival_focus = _random(width, divisor=width)
        self.from_triplets = _matrix(width, width, 3 * width)
        self.from_rivals = _matrix(width, width, 6 * width)

    def forward(self, state: torch.Tensor, graph: LineGraph, end: int, attend: Attend) -> torch.Tensor:
        own = torch.addmm(self.own_bias, state, self.own)
        triplets = attend(own, state @ self.partner, graph.triplets[end], self.kinks, self.triplet_focus)
        blank = state.new_zeros(len(graph.rivals[end].starts) - 1, state.shape[1])
        rivals = attend(blank, state, graph.rivals[end], self.kinks, self.rival_focus) @ self.from_rivals
        return rivals.index_select(0, graph.edge_index.torch()[end]).addmm_(triplets, self.from_triplets)


class Round(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.source, self.target = Side(width), Side(width)
        self.hidden, self.hidden_bias = _matrix(width, width, 3 * width), _bias(width)
        self.update = _matrix(width, width, 2 * width)

    def forward(self, state: torch.Tensor, graph: LineGraph, attend: Attend) -> torch.Tensor:
        heard = self.source(state, graph, 0, attend).add_(self.target(state, graph, 1, attend))
        return state.addmm(heard.add_(self.hidden_bias).addmm_(state, self.hidden).relu_(), self.update)


class LineGraphNetwork(nn.Module):
    """Gives one logit an edge. `pair_count` counts the pairs of layers that have a bias of their own."""

    input_mean: torch.Tensor
    input_scale: torch.Tensor

    def __init__(self, width: int, rounds: int, pair_count: int) -> None:
        super().__init__()
        self.register_buffer("input_mean", torch.zeros(INPUT_COUNT))
        self.register_buffer("input_scale", torch.ones(INPUT_COUNT))
        self.encode = _matrix(INPUT_COUNT, width, INPUT_COUNT)
        self.pair_bias = nn.Parameter(torch.zeros(pair_count + 1, width))
        self.embed = _matrix(width, width, width / 2)
        self.rounds = nn.ModuleList(Round(width) for _ in range(rounds))
        self.decode, self.decode_bias = _matrix(width, width, width), _bias(width)
        self.logit, self.logit_bias = _random(width, divisor=width**0.5), nn.Parameter(torch.zeros(1))

    def forward(self, graph: LineGraph, attend: Attend = attend) -> torch.Tensor:
        inputs = ((graph.inputs.torch() - self.input_mean) / self.input_scale).to(self.encode.dtype)
        bias = self.pair_bias.index_select(0, graph.pairs.torch().long())
        state = bias.addmm_(inputs, self.encode).relu_() @ self.embed
        for step in self.rounds:
            state = step(state, graph, attend)
        return (torch.addmm(self.decode_bias, state, self.decode).relu_() @ self.logit + self.logit_bias).float()
