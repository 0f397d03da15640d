"""The line-graph classifier as one module that takes nodes and edges, and finds its own layers, triplets and inputs."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from gnnpipe.event import SHAPE_COLUMNS, Array
from gnnpipe.kernels.edges.layers import LOCATING_COLUMNS
from gnnpipe.models.export.direction import Measure, Outward
from gnnpipe.models.export.edges import edge_inputs, packed_shapes, time_inputs
from gnnpipe.models.export.program import Program
from gnnpipe.models.export.trajectory import IntoFrame, bearings, trajectory_name
from gnnpipe.models.export.triplets import best_triplets, kinks, occurrences
from gnnpipe.models.line_graph.file import ClassifierModel
from gnnpipe.models.line_graph.network import Round, Side
from gnnpipe.models.outside.formats import Carried


def line_graph_program(
    model: ClassifierModel, outward: Sequence[Measure], layer_places: tuple[Array, Array] | None
) -> Program:
    """With layer keys and their [L,4] extents, the program takes only positions and puts hits on the nearest layer."""
    locator: nn.Module
    if layer_places is None:
        locator = _LayersById(model.gate.layers)
        time = ("t",) if model.gate.trajectory.is_timed else ()
        carried = Carried(features=(*LOCATING_COLUMNS, *SHAPE_COLUMNS, *time), zero_if_missing=SHAPE_COLUMNS)
    else:
        locator, carried = _LayersByPlace(model.gate.layers, *layer_places), Carried(features=LOCATING_COLUMNS[:4])
    return Program(_Classifier(model, locator, Outward(outward)), carried)


class _LayersById(nn.Module):
    """Returns each hit's index among the known layers (their count if it is unknown), and the [8,N] cluster shapes."""

    def __init__(self, known: Array) -> None:
        super().__init__()
        # A last row, which no hit has, stands for all unknown layers.
        ids = np.append(np.column_stack(np.divmod(known, 2**32)), [[np.nan, np.nan]], axis=0)
        self.ids = nn.Buffer(torch.tensor(ids.T.copy(), dtype=torch.float32))
        self.bonus = nn.Buffer(0.5 * (torch.arange(len(ids)) == len(known)))

    def forward(self, columns: Tensor, points: Tensor) -> tuple[Tensor, Tensor]:
        matches = (columns[4].unsqueeze(1) == self.ids[0]) & (columns[5].unsqueeze(1) == self.ids[1])
        return (matches.float() + self.bonus).argmax(1), columns[6:14]


class _LayersByPlace(nn.Module):
    def __init__(self, known: Array, keys: Array, extents: Array) -> None:
        super().__init__()
        self.extents = nn.Buffer(torch.tensor(extents.T.copy(), dtype=torch.float32))
        self.layer = nn.Buffer(torch.tensor(np.where(np.isin(keys, known), np.searchsorted(known, keys), len(known))))

    def forward(self, columns: Tensor, points: Tensor) -> tuple[Tensor, Tensor]:
        r, z = points[3].unsqueeze(1), points[2].unsqueeze(1)
        outside = torch.max(
            torch.max(self.extents[0] - r, r - self.extents[1]), torch.max(self.extents[2] - z, z - self.extents[3])
        )
        return self.layer.index_select(0, outside.argmin(1)), torch.zeros_like(columns[:1]).repeat(8, 1)


def _attend(messages: Tensor, rows: Tensor, row_count: int, focus: Tensor) -> Tensor:
    """The same as `network.attend`, for messages that are listed with the rows that receive them."""
    attention = messages @ focus
    base = 0.5 * (attention + (attention * attention + 4.0).sqrt())
    weights = (base * base) * (base * base)
    terms = torch.cat([messages * weights, weights], dim=1)
    sums = torch.zeros([row_count, terms.size(1)], dtype=torch.float32, device=terms.device)
    sums = sums.scatter_add(0, rows.unsqueeze(1).expand_as(terms), terms)
    return sums[:, :-1] / (1.0 + sums[:, -1:])


class _Side(nn.Module):
    def __init__(self, side: Side) -> None:
        super().__init__()
        self.own, self.own_bias, self.partner, self.kinks = side.own, side.own_bias, side.partner, side.kinks
        self.from_triplets, self.from_rivals = side.from_triplets, side.from_rivals
        self.triplet_focus = nn.Buffer(side.triplet_focus.detach()[:, None])
        self.rival_focus = nn.Buffer(side.rival_focus.detach()[:, None])

    def forward(self, state: Tensor, hit: Tensor, hit_count: int, found: tuple[Tensor, Tensor, Tensor]) -> Tensor:
        owners, partners, kink = found
        messages = (state @ self.own + self.own_bias).index_select(0, owners)
        messages = messages + (state @ self.partner).index_select(0, partners)
        messages = messages + torch.cat([kink, kink.abs()], dim=1) @ self.kinks
        triplets = _attend(messages.relu(), owners, state.size(0), self.triplet_focus)
        rivals = _attend(state.relu(), hit, hit_count, self.rival_focus) @ self.from_rivals
        return rivals.index_select(0, hit) + triplets @ self.from_triplets


class _Round(nn.Module):
    def __init__(self, step: Round) -> None:
        super().__init__()
        self.source, self.target = _Side(step.source), _Side(step.target)
        self.hidden, self.hidden_bias, self.update = step.hidden, step.hidden_bias, step.update

    def forward(
        self,
        state: Tensor,
        edge_index: Tensor,
        hit_count: int,
        inward: tuple[Tensor, Tensor, Tensor],
        outward: tuple[Tensor, Tensor, Tensor],
    ) -> Tensor:
        heard = self.source(state, edge_index[0], hit_count, inward)
        heard = heard + self.target(state, edge_index[1], hit_count, outward)
        change: Tensor = (heard + self.hidden_bias + state @ self.hidden).relu() @ self.update
        return state + change


class _Classifier(nn.Module):
    __constants__ = ("max_chi2", "max_triplets", "layer_count", "name", "time_scale", "is_planar")

    def __init__(self, model: ClassifierModel, locator: nn.Module, outward: Outward) -> None:
        super().__init__()
        network, gate = model.network, model.gate
        self.outward, self.into_frame, self.is_planar = outward, IntoFrame(gate.frame), gate.frame.is_planar
        self.name, self.time_scale = trajectory_name(gate.trajectory), gate.trajectory.time_scale
        self.locator, self.layer_count = locator, len(gate.layers) + 1
        self.max_chi2, self.max_triplets = gate.max_chi2, model.max_triplets
        self.pair_of = nn.Buffer(torch.tensor(gate.pair_table().ravel(), dtype=torch.int64))
        self.variances = nn.Buffer(torch.tensor(gate.variances.reshape(-1, 8).T.copy()))
        self.response = nn.Buffer(torch.tensor(gate.response.T.copy()))
        self.input_mean, self.input_scale = nn.Buffer(network.input_mean), nn.Buffer(network.input_scale)
        self.encode, self.pair_bias, self.embed = network.encode, network.pair_bias, network.embed
        self.rounds = nn.ModuleList(_Round(step) for step in network.rounds if isinstance(step, Round))
        self.decode, self.decode_bias = network.decode, network.decode_bias
        self.logit, self.logit_bias = nn.Buffer(network.logit.detach()[:, None]), network.logit_bias

    def forward(self, nodes: Tensor, edge_index: Tensor) -> Tensor:
        columns, hit_count = nodes.transpose(0, 1).contiguous(), nodes.size(0)
        points = self.into_frame(columns[:4])
        edge_index = self.outward(points[3], points[2], edge_index)
        sources, targets = edge_index[0], edge_index[1]
        # A barrel's layers stay where they are when the beam moves.
        layer, shape_columns = self.locator(columns, points if self.is_planar else columns)
        pairs = self.pair_of.index_select(
            0, layer.index_select(0, sources) * self.layer_count + layer.index_select(0, targets)
        )
        source, target = points.index_select(1, sources), points.index_select(1, targets)
        terms = self.variances.index_select(1, pairs)
        leaving = bearings(self.name, source, target, source, terms[:4])
        arriving = bearings(self.name, source, target, target, terms[4:])
        inward = self._triplets(sources, leaving, targets, arriving, source, target, hit_count)
        outward = self._triplets(targets, arriving, sources, leaving, target, source, hit_count)

        counts = [
            occurrences(inward[0], sources.size(0)),
            occurrences(outward[0], sources.size(0)),
            occurrences(sources, hit_count).index_select(0, sources),
            occurrences(targets, hit_count).index_select(0, targets),
        ]
        shapes = packed_shapes(shape_columns, self.response.index_select(1, layer))
        ends = shapes.index_select(1, sources), shapes.index_select(1, targets)
        if self.time_scale > 0:
            dt = columns[14].index_select(0, targets) - columns[14].index_select(0, sources)
            last = time_inputs(self.name, source, target, dt, self.time_scale)
        else:
            last = (torch.stack([ends[0][6], ends[1][6]]) > 0.0).float()
        inputs = edge_inputs(self.name, source, target, ends, torch.stack(counts).float(), last)
        state = self.pair_bias.index_select(0, pairs) + ((inputs - self.input_mean) / self.input_scale) @ self.encode
        state = state.relu() @ self.embed
        for step in self.rounds:
            state = step(state, edge_index, hit_count, inward, outward)
        return ((state @ self.decode + self.decode_bias).relu() @ self.logit + self.logit_bias).flatten()

    def _triplets(
        self, own_hit: Tensor, own: Tensor, other_hit: Tensor, other: Tensor, here: Tensor, far: Tensor, hit_count: int
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Returns both edges and the kinks of the triplets at one end. `here` holds each edge's point at that end."""
        owners, partners = best_triplets(own_hit, own, other_hit, other, hit_count, self.max_chi2, self.max_triplets)
        mine, theirs = own.index_select(1, owners), other.index_select(1, partners)
        first, middle, last = far.index_select(1, owners), here.index_select(1, owners), here.index_select(1, partners)
        return owners, partners, kinks(self.name, mine, theirs, first, middle, last)
