"""Learn `layer_graph`: which pairs of layers particles cross in succession, and inside what windows."""

from collections.abc import Sequence

import numpy as np

from gnnpipe.errors import ConfigError
from gnnpipe.event import Array
from gnnpipe.kernels.edges.doublets import MAX_Z, MAX_Z0, MIN_Z, MIN_Z0, WINDOW_COLUMNS, doublets
from gnnpipe.kernels.edges.helix import helices
from gnnpipe.kernels.edges.layers import locate_hits
from gnnpipe.models.windows import WindowsModel, upload_windows
from gnnpipe.stages.layer_graph import LayerGraph, WindowsTraining
from gnnpipe.tensor import ExecutionContext
from gnnpipe.training.examples import Example
from gnnpipe.training.gate import fit_gate, known_extents, known_layers, layer_pairs, widest_gate
from gnnpipe.training.job import Job
from gnnpipe.training.shapes import shape_limits

_MARGIN = 0.02
_SLACK = 0.1  # How far one pair's curvature and z0 may reach beyond those of all pairs together.
_COSTING_EVENTS, _COSTING_HITS = 2, 50_000
_FENCE = 3.0
_FEWEST_FOR_FENCES = 10
_PROMPT_RADIUS = 1.0
_VERTEX_SIGMAS = 3.5


def train_windows(stage: LayerGraph, job: Job) -> LayerGraph:
    settings, context, examples = stage.train or WindowsTraining(), job.context, job.distinct
    layers = known_layers(examples, context)
    edges = [_wanted_edges(example, stage, settings, context) for example in examples]
    measured = [_measure(example, own, context) for example, own in zip(examples, edges, strict=True)]
    values = np.concatenate(measured)
    if len(values) == 0 and stage.hits == "all":
        raise ConfigError(
            f"{job.label}: the events have no true edge to learn from; check their truth, "
            "train.min_pt and train.max_production_radius"
        )

    crossed = [layer_pairs(example, own, layers, context) for example, own in zip(examples, edges, strict=True)]
    pairs, pair_of_edge, true_counts = np.unique(
        np.concatenate(crossed), axis=0, return_inverse=True, return_counts=True
    )
    bounds = np.empty((len(pairs), len(WINDOW_COLUMNS)), np.float32)
    if len(pairs):
        if fit_gate(examples, edges, layers, pairs, settings, context).max_chi2 < widest_gate(settings):
            overall = typical = _ranges(values, settings.coverage)
        else:
            # Many paths are broken, as in a full simulation. Their edges would set every quantile far out.
            usual = _usual(values, pair_of_edge)
            left, pair_of_edge, true_counts = np.unique(pair_of_edge[usual], return_inverse=True, return_counts=True)
            values, pairs, bounds = values[usual], pairs[left], bounds[left]
            overall = _ranges(values, settings.coverage)
            typical = overall.clip(*_fences(values))
        for pair in range(len(pairs)):
            bounds[pair] = _window(values[pair_of_edge == pair], overall, typical, settings.coverage)
        bounds = _for_any_vertex(bounds, _unseen_vertices(examples, context))
        costing = examples[: max(_COSTING_EVENTS, _COSTING_HITS // max(len(each.r) for each in examples))]
        cost = sum(_candidates(example, stage, layers, pairs, bounds, context) for example in costing)
        keep = _worthwhile(true_counts, np.asarray(cost), settings.pair_efficiency)
        pairs, bounds = pairs[keep], bounds[keep]

    gate = fit_gate(examples, edges, layers, pairs, settings, context)
    limits = shape_limits(examples, edges, gate, settings.shape_coverage, context)
    model = WindowsModel(bounds, limits, gate, known_extents(examples, layers, context))
    job.reporter.say(f"{job.label}: {len(pairs)} pairs of {len(layers)} layers, from {len(values):,} true edges")
    if isinstance(job.start, LayerGraph):
        _keep_the_better(stage, WindowsModel.load(job.start.windows), model, settings, job)
    else:
        model.save(stage.windows)
    return stage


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


def _wanted_edges(example: Example, stage: LayerGraph, settings: WindowsTraining, context: ExecutionContext) -> Array:
    wanted = example.chosen(settings)
    if stage.hits == "unused":
        wanted &= example.unused(context)
    source, target = example.true_edges
    edges: Array = example.true_edges[:, wanted[source] & wanted[target] & (example.r[target] > example.r[source])]
    return np.ascontiguousarray(edges)


def _measure(example: Example, edges: Array, context: ExecutionContext) -> Array:
    """[E,5]: |dphi|, |curvature|, z0, and the inner hit's r and z."""
    x, y, z, r, phi = (context.download(example.graph.hits[name])[edges] for name in ("x", "y", "z", "r", "phi"))
    curvature, z0 = helices(x, y, z, r)
    dphi = (phi[1] - phi[0] + np.pi) % (2 * np.pi) - np.pi
    return np.column_stack([np.abs(dphi), np.abs(curvature), z0, r[0], z[0]])


def _ranges(values: Array, coverage: float) -> Array:
    """[2,5] lower and upper bounds. The first two quantities are magnitudes, and have one tail only."""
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


def _unseen_vertices(examples: Sequence[Example], context: ExecutionContext) -> tuple[float, float]:
    """How far along z, down and up, a new event's collision may lie beyond those of the examples.

    Without pile-up an event shows one z, however many tracks it has. With it, each shows the whole luminous region.
    """
    centres, widths = [], []
    for example in examples:
        prompt = example.true_edges[:, example.radius[example.true_edges[0]] < _PROMPT_RADIUS]
        if prompt.size:
            low, middle, high = np.quantile(_measure(example, prompt, context)[:, 2], [0.25, 0.5, 0.75])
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


def _candidates(
    example: Example, stage: LayerGraph, layers: Array, pairs: Array, bounds: Array, context: ExecutionContext
) -> Array:
    """How many edges each pair's window gives. One inner layer at a time, since unpruned windows can be wide."""
    hits = locate_hits(context, example.graph.hits, context.upload(layers))
    layer, counts = context.download(hits.layer), np.zeros(len(pairs), np.int64)
    taken = example.graph.track_id if stage.hits == "unused" else None
    for inner in np.unique(pairs[:, 0]):
        own = pairs[:, 0] == inner
        windows = upload_windows(len(layers), pairs[own], bounds[own], context)
        targets = context.download(doublets(context, hits, example.graph.hits["phi"], windows, taken)[1])
        counts[own] = np.bincount(layer[targets], minlength=len(layers))[pairs[own, 1]]
    return counts


def _worthwhile(true_counts: Array, candidates: Array, efficiency: float) -> Array:
    worst_first = np.argsort(true_counts / (candidates + 1), kind="stable")
    keep = np.empty(len(true_counts), bool)
    keep[worst_first] = np.cumsum(true_counts[worst_first]) > (1 - efficiency) * true_counts.sum()
    return keep
