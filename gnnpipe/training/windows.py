"""Learn `layer_graph`: which pairs of layers particles cross in succession, and inside what windows."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from gnnpipe.errors import ConfigError
from gnnpipe.event import Array
from gnnpipe.kernels.edges.doublets import doublets
from gnnpipe.kernels.edges.layers import LocatedHits, locate_hits
from gnnpipe.kernels.edges.trajectory import Trajectory
from gnnpipe.kernels.edges.window import MAX_DELAY, MAX_Z, MAX_Z0, MIN_DELAY, MIN_Z, MIN_Z0
from gnnpipe.models.windows import WindowsModel, measure_edges, open_bounds, upload_windows
from gnnpipe.stages.layer_graph import LayerGraph, WindowsTraining
from gnnpipe.tensor import ExecutionContext
from gnnpipe.training.chords import chord_windows
from gnnpipe.training.examples import Example
from gnnpipe.training.gate import fit_gate, fit_trajectory, known_extents, known_layers, layer_pairs, widest_gate
from gnnpipe.training.job import Job
from gnnpipe.training.shapes import shape_limits

_MARGIN = 0.02
_SLACK = 0.1  # How far one pair's curvature and z0 may reach beyond those of all pairs together.
_COSTING_EVENTS, _COSTING_HITS = 2, 50_000
_SMALL_EVENT = 5000
_SAMPLED_DOUBLETS = 20_000
_FEWEST_FOR_DELAYS = 200
_FENCE = 3.0
_FEWEST_FOR_FENCES = 10
_PROMPT_RADIUS = 1.0
_VERTEX_SIGMAS = 3.5


def train_windows(stage: LayerGraph, job: Job) -> LayerGraph:
    settings, context, examples = stage.train or WindowsTraining(), job.context, job.distinct
    layers, trajectory = known_layers(examples, context), fit_trajectory(examples, settings, context)
    search = _Search(stage, layers, trajectory, context)
    edges = [_wanted_edges(example, stage, settings, search) for example in examples]
    measured = np.concatenate([search.measure(example, own) for example, own in zip(examples, edges, strict=True)])
    if len(measured) == 0 and stage.hits == "all":
        raise ConfigError(
            f"{job.label}: the events have no true edge to learn from; check their truth, "
            "train.min_pt and train.max_production_radius"
        )

    crossed = [layer_pairs(example, own, layers, context) for example, own in zip(examples, edges, strict=True)]
    pairs, pair_of_edge = np.unique(np.concatenate(crossed), axis=0, return_inverse=True)
    bounds, rarities = open_bounds(len(pairs)), None
    if len(pairs):
        costing = examples[: max(_COSTING_EVENTS, _COSTING_HITS // max(len(each.r) for each in examples))]
        if trajectory.name == "chord":
            sample = partial(search.sample, costing, pairs)
            shares = settings.coverage, settings.pair_efficiency
            bounds, keep = chord_windows(measured, pair_of_edge, trajectory, *shares, sample)
        else:
            # Many paths are broken in a full simulation, and their edges would set every quantile far out.
            are_broken = fit_gate(examples, edges, layers, pairs, settings, context).max_chi2 >= widest_gate(settings)
            left, bounds, true_counts = _helix_windows(measured, pair_of_edge, settings.coverage, are_broken)
            pairs, bounds = pairs[left], _for_any_vertex(bounds, _unseen_vertices(examples, search))
            candidates = search.count(costing, pairs, bounds)
            keep = _worthwhile(true_counts, candidates, settings.pair_efficiency)
            rarities = ((candidates + 1) / len(costing) / (true_counts / len(examples)))[keep].astype(np.float32)
        pairs, bounds = pairs[keep], bounds[keep]

    gate = fit_gate(examples, edges, layers, pairs, settings, context)
    limits = shape_limits(examples, edges, gate, settings.shape_coverage, context)
    model = WindowsModel(bounds, limits, gate, known_extents(examples, layers, context, trajectory.frame), rarities)
    job.reporter.say(f"{job.label}: {len(pairs)} pairs of {len(layers)} layers, from {len(measured):,} true edges")
    if isinstance(job.start, LayerGraph):
        _keep_the_better(stage, WindowsModel.load(job.start.windows), model, settings, job)
    else:
        model.save(stage.windows)
    return stage


@dataclass(frozen=True)
class _Search:
    """Measures the examples' edges, and tries windows on them."""

    stage: LayerGraph
    layers: Array
    trajectory: Trajectory
    context: ExecutionContext

    def locate(self, example: Example) -> LocatedHits:
        return locate_hits(self.context, example.graph.hits, self.context.upload(self.layers), self.trajectory)

    def measure(self, example: Example, edges: Array) -> Array:
        return measure_edges(self.locate(example), example.graph.hits["phi"], edges, self.context)

    def count(self, examples: Sequence[Example], pairs: Array, bounds: Array) -> Array:
        """How many doublets each pair's window gives."""
        counts = [np.bincount(pair, minlength=len(pairs)) for _, _, pair in self._doublets(examples, pairs, bounds)]
        return np.asarray(sum(counts))

    def sample(self, examples: Sequence[Example], pairs: Array, bounds: Array) -> Iterator[tuple[Array, Array, float]]:
        """Some of the doublets, measured, with their pairs and the number that each stands for."""
        for example, edges, pair in self._doublets(examples, pairs, bounds):
            every = 1 + len(pair) // _SAMPLED_DOUBLETS
            yield self.measure(example, edges[:, ::every]), pair[::every], every

    def _doublets(
        self, examples: Sequence[Example], pairs: Array, bounds: Array
    ) -> Iterator[tuple[Example, Array, Array]]:
        """The doublets and their pairs; in a large event one inner layer at a time, since the windows can be wide."""
        context, pair_of = self.context, np.zeros((len(self.layers),) * 2, np.int64)
        pair_of[tuple(pairs.T)] = np.arange(len(pairs))
        for example in examples:
            hits, phi = self.locate(example), example.graph.hits["phi"]
            layer, taken = context.download(hits.layer), example.graph.track_id if self.stage.hits == "unused" else None
            group = pairs[:, 0] * (len(layer) > _SMALL_EVENT)
            for own in (group == each for each in np.unique(group)):
                windows = upload_windows(len(self.layers), pairs[own], bounds[own], context)
                edges = context.download(doublets(context, hits, phi, windows, taken))
                yield example, edges, pair_of[tuple(layer[edges])]


def _helix_windows(measured: Array, pair: Array, coverage: float, are_broken: bool) -> tuple[Array, Array, Array]:
    """The pairs that get a window, their windows, and their numbers of true edges."""
    values = np.column_stack([measured["dphi"], abs(measured["curvature"]), *(measured[n] for n in ("z0", "r", "z"))])
    usual = _usual(values, pair) if are_broken else np.ones(len(pair), bool)
    values, delay = values[usual], measured["delay"][usual]
    left, pair, true_counts = np.unique(pair[usual], return_inverse=True, return_counts=True)
    overall = _ranges(values, coverage)
    typical = overall.clip(*_fences(values)) if are_broken else overall
    bounds, tails = open_bounds(len(left)), [(1 - coverage) / 2, (1 + coverage) / 2]
    for row, count in enumerate(true_counts):
        bounds[row, :MIN_DELAY] = _window(values[pair == row], overall, typical, coverage)
        low, high = np.quantile(delay[pair == row] if count >= _FEWEST_FOR_DELAYS else delay, tails)
        bounds[row, [MIN_DELAY, MAX_DELAY]] = low - _SLACK * (high - low), high + _SLACK * (high - low)
    return left, bounds, true_counts


def _keep_the_better(
    stage: LayerGraph, earlier: WindowsModel, new: WindowsModel, settings: WindowsTraining, job: Job
) -> None:
    """Earlier windows for the same detector have often seen far more tracks than the new ones."""
    found = []
    for model in (earlier, new):
        model.save(stage.windows)
        trial = stage.model_copy()
        trial.load(job.context)
        found.append(0)
        for example in job.held_out:
            edges = job.context.download(trial(example.graph, job.context).edge_index)
            found[-1] += int((example.are_true(edges) & example.chosen(settings)[edges[0]]).sum())
    if found[0] >= max(found[1], 1):
        earlier.save(stage.windows)
    kept = "earlier" if found[0] >= max(found[1], 1) else "new"
    job.reporter.say(
        f"{job.label}: the earlier windows find {found[0]:,} held-out true edges, the new ones {found[1]:,}; "
        f"keeping the {kept}"
    )


def _wanted_edges(example: Example, stage: LayerGraph, settings: WindowsTraining, search: _Search) -> Array:
    """The chosen particles' true edges that a search could find: those that lead outward to another layer."""
    wanted, hits = example.chosen(settings), search.locate(example)
    if stage.hits == "unused":
        wanted &= example.unused(search.context)
    points, layer = search.context.download_all([hits.points, hits.layer])
    progress, edges = points[:, 2 if search.trajectory.frame.is_planar else 3], example.true_edges
    if example.frame.is_planar:  # Those follow the axis, but a helix leads away from it.
        edges = np.where(progress[edges[1]] > progress[edges[0]], edges, edges[::-1])
    source, target = edges
    leads_on = (progress[target] > progress[source]) & (layer[target] != layer[source])
    return np.ascontiguousarray(edges[:, wanted[source] & wanted[target] & leads_on])


def _ranges(values: Array, coverage: float) -> Array:
    """[2,5] bounds on |dphi|, |curvature|, z0, r and z. The first two are magnitudes, and have one tail only."""
    tail = 1 - coverage
    ranges: Array = np.quantile(values, [tail / 2, 1 - tail / 2], axis=0)
    ranges[0, :2], ranges[1, :2] = 0, np.quantile(values[:, :2], coverage, axis=0)
    return ranges


def _fences(values: Array) -> Array:
    """[2,5]: Tukey's bounds on what is not an outlier."""
    low, high = np.quantile(values, [0.25, 0.75], axis=0)
    return np.stack([low - _FENCE * (high - low), high + _FENCE * (high - low)])


def _usual(values: Array, pair_of_edge: Array) -> Array:
    """Which edges have a curvature and a z0 that are usual among all, or in their own pair: coarse strips blur z0."""
    usual, (all_low, all_high) = np.empty(len(values), bool), _fences(values)
    for pair in np.unique(pair_of_edge):
        own = values[pair_of_edge == pair]
        low, high = _fences(own) if len(own) >= _FEWEST_FOR_FENCES else (all_low, all_high)
        within = (own >= np.minimum(low, all_low)) & (own <= np.maximum(high, all_high))
        usual[pair_of_edge == pair] = within[:, 1:3].all(axis=1)
    return usual


def _window(values: Array, overall: Array, typical: Array, coverage: float) -> Array:
    low, high = _ranges(values, coverage)
    low[3:], high[3:] = values[:, 3:].min(axis=0), values[:, 3:].max(axis=0)
    # A few samples understate their range. Curvature and z0 mean the same in every pair, so borrow from the whole.
    doubt = min(4 / len(values), 1)
    span = np.maximum(high - low, [0, *np.diff(typical, axis=0)[0, 1:3], *[high[3] * doubt] * 2])
    low, high = low - (_MARGIN + doubt) * span, high + (_MARGIN + doubt) * span
    slack = _SLACK * (overall[1] - overall[0])
    low[1:3], high[1:3] = np.maximum(low, overall[0] - slack)[1:3], np.minimum(high, overall[1] + slack)[1:3]
    return np.array([high[0], high[1], low[2], high[2], low[3], high[3], low[4], high[4]])


def _unseen_vertices(examples: Sequence[Example], search: _Search) -> tuple[float, float]:
    """How far along z, down and up, a new event's collision may lie beyond those of the examples.

    Without pile-up an event shows one z, however many tracks it has. With it, each shows the whole luminous region.
    """
    centres, widths = [], []
    for example in examples:
        prompt = example.true_edges[:, example.radius[example.true_edges[0]] < _PROMPT_RADIUS]
        if prompt.size:
            low, middle, high = np.quantile(search.measure(example, prompt)["z0"], [0.25, 0.5, 0.75])
            centres.append(middle)
            widths.append(high - low)
    if len(centres) < 2 or np.std(centres) <= np.median(widths):
        return 0, 0
    reach = _VERTEX_SIGMAS * np.std(centres, ddof=1) * (1 + 1 / len(centres))
    return max(reach + min(centres) - np.mean(centres), 0), max(reach + np.mean(centres) - max(centres), 0)


def _for_any_vertex(bounds: Array, unseen: tuple[float, float]) -> Array:
    widened = bounds.copy()
    widened[:, [MIN_Z0, MIN_Z]] -= unseen[0]
    widened[:, [MAX_Z0, MAX_Z]] += unseen[1]
    return widened


def _worthwhile(true_counts: Array, candidates: Array, efficiency: float) -> Array:
    worst_first = np.argsort(true_counts / (candidates + 1), kind="stable")
    keep = np.empty(len(true_counts), bool)
    keep[worst_first] = np.cumsum(true_counts[worst_first]) > (1 - efficiency) * true_counts.sum()
    return keep
