"""Fit a triplet gate to the kinks of true triplets."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch

from gnnpipe.detector import layer_keys
from gnnpipe.errors import ConfigError
from gnnpipe.event import Array
from gnnpipe.frame import AROUND_Z, Frame
from gnnpipe.kernels.edges.layers import locate_hits
from gnnpipe.kernels.edges.trajectory import Trajectory
from gnnpipe.kernels.edges.triplets import SOURCE, TARGET, bearings_by_edge
from gnnpipe.models.line_graph.file import GateModel
from gnnpipe.models.windows import measure_edges
from gnnpipe.stages.misfit import measure_extents
from gnnpipe.stages.settings import GateTraining
from gnnpipe.tensor import ExecutionContext
from gnnpipe.training.examples import Example
from gnnpipe.training.shapes import fit_response

_TRIPLETS_PER_PAIR = 1500
_FIT_STEPS = 120
_TAIL = 4.0  # Degrees of freedom of Student's t: scattering has long tails.
_PRIOR = 0.5  # Draws a rare pair's log-variances to the common ones.
_NARROWEST_GATE = 9.0
_TAIL_ALLOWANCE = 2.0
_TIMING_EVENTS = 8
_FINEST_TIME = 1e-3  # ns
_LATER_SPREAD = 4  # How much wider than in training a test beam may be without counting as another detector.


def known_layers(examples: Sequence[Example], context: ExecutionContext) -> Array:
    return np.unique(np.concatenate([np.unique(_layer_keys(example, context)) for example in examples]))


def known_extents(
    examples: Sequence[Example], layers: Array, context: ExecutionContext, frame: Frame = AROUND_Z
) -> Array:
    """[L,4]: the lowest and highest r, then z, of each of the examples' `known_layers`. Planes are in their frame."""
    frame = frame if frame.is_planar else AROUND_Z
    local = [frame.local({name: context.download(each.graph.hits[name]) for name in "xyz"}) for each in examples]
    u, v, w = np.concatenate(local).T
    layer = np.searchsorted(layers, np.concatenate([_layer_keys(example, context) for example in examples]))
    extents = measure_extents(np.hypot(u, v).astype(np.float32), w, layer, len(layers))
    return extents * [0, _LATER_SPREAD, 1, 1] if frame.flight == "forward" else extents


def layer_pairs(example: Example, edges: Array, layers: Array, context: ExecutionContext) -> Array:
    """[E,2] int32 positions among `layers`, which must include the example's."""
    return np.searchsorted(layers, _layer_keys(example, context)).astype(np.int32)[edges.T]


def fit_trajectory(examples: Sequence[Example], settings: GateTraining, context: ExecutionContext) -> Trajectory:
    """The trajectory that the settings ask for, in the examples' frame. A helix always winds about the z axis."""
    frame = examples[0].frame
    if frame.is_planar and settings.trajectory == "helix":
        frame = AROUND_Z
    trajectory = Trajectory(settings.trajectory, frame)
    if not settings.time:
        return trajectory
    if "t" not in examples[0].graph.hits:
        raise ConfigError("train.time needs the hits' times, but these events have no column t")
    timed, delays = replace(trajectory, time_scale=1.0), []
    for example in examples[:_TIMING_EVENTS]:
        hits = locate_hits(context, example.graph.hits, context.upload(known_layers([example], context)), timed)
        delays.append(measure_edges(hits, example.graph.hits["phi"], example.true_edges, context)["delay"])
    spread = np.median(abs(np.concatenate(delays))) if sum(map(len, delays)) else 0
    return replace(trajectory, time_scale=float(np.float32(max(spread, _FINEST_TIME))))


def fit_gate(
    examples: Sequence[Example], edges: Sequence[Array], layers: Array, pairs: Array, settings: GateTraining,
    context: ExecutionContext,
) -> GateModel:  # fmt: skip
    """`edges` holds each example's true edges, of the particles that the gate is meant for."""
    response, trajectory = fit_response(examples, layers, context), fit_trajectory(examples, settings, context)
    # With these terms the kernels return the two squared scattering scales as the variances.
    probe = GateModel(layers, pairs, np.full((len(pairs) + 1, 2, 4), (0, 1, 0, 1), np.float32), 0, response, trajectory)
    parts = [_true_triplets(example, own, probe, context) for example, own in zip(examples, edges, strict=True)]
    kinks, scales, pair = (np.concatenate(part) for part in zip(*parts, strict=True))
    if len(kinks) == 0:
        return GateModel(layers, pairs, np.ones_like(probe.variances), _NARROWEST_GATE, response, trajectory)

    sample = _even_sample(pair)
    variances = _fit_variances(kinks[sample], scales[sample], pair[sample], len(pairs))
    terms = variances.reshape(-1, 2, 2, 2)[pair, [TARGET, SOURCE]]
    chi2 = (kinks**2 / (terms[..., 0] + terms[..., 1] * scales).sum(axis=1)).sum(axis=1)
    max_chi2 = max(float(np.quantile(chi2, settings.gate_efficiency)), _NARROWEST_GATE)
    return GateModel(layers, pairs, variances, min(max_chi2, widest_gate(settings)), response, trajectory)


def widest_gate(settings: GateTraining) -> float:
    """A kink beyond this is no scattering, but a broken path: a collision, or the hit of a knocked-on electron.

    Two kinks with Student's tails exceed a large chi2 with the probability 12 / chi2^2.
    """
    expected = math.sqrt(12 / (1 - settings.gate_efficiency)) if settings.gate_efficiency < 1 else math.inf
    return _TAIL_ALLOWANCE * max(expected, _NARROWEST_GATE)


def _layer_keys(example: Example, context: ExecutionContext) -> Array:
    return layer_keys(*(context.download(example.graph.hits[name]) for name in ("volume_id", "layer_id")))


def _true_triplets(example: Example, edges: Array, probe: GateModel, context: ExecutionContext) -> tuple[Array, ...]:
    """Kinks [T,bearing], scattering scales [T,edge,bearing] and layer pairs [T,edge]; the inner edge comes first."""
    gate = probe.upload(context)
    hits = gate.locate(context, example.graph.hits)
    bearings = bearings_by_edge(context, hits, context.upload(edges), gate)
    pair = probe.pair_table()[tuple(context.download(hits.layer)[edges])]
    leaving = np.full(len(example.particle), -1)
    leaving[edges[SOURCE]] = np.arange(edges.shape[1])
    inner = np.flatnonzero(leaving[edges[TARGET]] >= 0)
    outer = leaving[edges[TARGET, inner]]
    arriving, departing = bearings[TARGET][:, inner].T, bearings[SOURCE][:, outer].T
    scales = np.stack([arriving[:, 2:], departing[:, 2:]], axis=1)
    return departing[:, :2] - arriving[:, :2], scales, np.column_stack([pair[inner], pair[outer]])


def _even_sample(pair: Array) -> Array:
    """Which triplets to fit: all those of rare pairs, and an even spread of the others."""
    rarer = np.bincount(pair.ravel())[pair].min(axis=1)
    keep: Array = np.random.default_rng(0).random(len(pair)) * rarer < _TRIPLETS_PER_PAIR
    return keep


def _fit_variances(kinks: Array, scales: Array, pair: Array, pair_count: int) -> Array:
    squares = torch.from_numpy(kinks**2)
    typical = squares.median(dim=0).values + 1e-9
    start = torch.stack([typical, typical / (torch.from_numpy(scales).mean(dim=(0, 1)) + 1e-15)], dim=1) / 4
    common = start.log().requires_grad_()
    own = torch.zeros(pair_count + 1, 2, 2, 2, requires_grad=True)
    rows, scattering = (
        torch.from_numpy(pair.T * 2 + [[TARGET], [SOURCE]]).ravel(),
        torch.from_numpy(scales).transpose(0, 1),
    )

    optimizer = torch.optim.Adam([common, own], betas=(0.8, 0.95))
    for step in range(_FIT_STEPS):
        optimizer.param_groups[0]["lr"] = 0.2 * (1 - step / _FIT_STEPS)
        terms = (common + own).exp().view(-1, 4).index_select(0, rows).view(2, -1, 2, 2)
        variance = (terms[..., 0] + terms[..., 1] * scattering).sum(dim=0) + 1e-10
        loss = (variance.log() + (_TAIL + 1) * (squares / (_TAIL * variance)).log1p()).sum()
        optimizer.zero_grad()
        (loss + _PRIOR * own.square().sum()).backward()
        optimizer.step()
    # The floor keeps products of variances inside float32's range.
    return (common + own).detach().exp().clamp(min=1e-11).view(-1, 2, 4).numpy()
