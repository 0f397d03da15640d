"""Pick a `score_cut` on the held-out events."""

import decimal
import math

import numpy as np

from gnnpipe.errors import ConfigError
from gnnpipe.event import Array
from gnnpipe.graph import Graph
from gnnpipe.graph.shared_hits import hits_on_tracks
from gnnpipe.io.checks import rows_of
from gnnpipe.stages.base import Stage, role_of
from gnnpipe.stages.select import ScoreCut
from gnnpipe.tensor import ExecutionContext
from gnnpipe.training.examples import Example
from gnnpipe.training.job import Job
from gnnpipe.truth import NOISE, UNLABELLED

_CANDIDATES = (0.5, 0.4, 0.6, 0.3, 0.7, 0.2, 0.8, 0.1, 0.9)  # Ties go to the earlier.
_HIGH_CANDIDATES = (0.75, 0.85, 0.95)  # Ghosts fall fastest there.
_READABLE = decimal.Context(prec=3, rounding=decimal.ROUND_FLOOR)  # Rounding down loses no edge.


def train_cut(stage: ScoreCut, job: Job) -> ScoreCut:
    assert stage.train is not None
    if stage.train.efficiency is None:
        cut = _best_for_tracks(stage, job)
    else:
        cut = _keeping(stage.train.efficiency, stage.cut, job)
    job.reporter.say(f"{job.label}: cut {cut:.4g}")
    return stage.model_copy(update={"cut": cut})


def plan_cut(stage: ScoreCut, following: tuple[Stage, ...]) -> ScoreCut:
    if stage.train is not None and stage.train.efficiency is None:
        _builder_chain(following)
    return stage


def _builder_chain(following: tuple[Stage, ...]) -> tuple[Stage, ...]:
    """The stages from just after a cut to its track builder. They must need no model and no training."""
    for position, stage in enumerate(following):
        role = role_of(stage)
        if stage.files or getattr(stage, "train", None) is not None or role.kind not in ("select", "tracks"):
            break
        if role.kind == "tracks":
            return following[: position + 1]
    raise ConfigError("no track builder follows this cut, so its `train:` block needs an `efficiency`")


def _keeping(efficiency: float, fallback: float, job: Job) -> float:
    """The highest cut that keeps this share of the held-out true edges."""
    parts = []
    for example in job.held_out:
        assert example.graph.scores is not None
        edge_index, scores = job.context.download_all([example.graph.edge_index, example.graph.scores])
        parts.append(scores[example.are_true(edge_index), 0])
    true_scores = np.concatenate(parts)
    if len(true_scores) == 0:
        return fallback
    return float(_READABLE.create_decimal(float(np.quantile(true_scores, 1 - efficiency, method="lower"))))


def _best_for_tracks(stage: ScoreCut, job: Job) -> float:
    chain = [step.model_copy() for step in _builder_chain(job.following)]
    for step in chain:
        step.load(job.context)

    def figures(cut: float) -> tuple[float, float]:
        """By what share the ghosts exceed their limit, and how good the tracks are."""
        total = 0.0
        are_ghosts: list[bool] = []
        for example in job.held_out:
            graph = example.graph
            for step in (stage.model_copy(update={"cut": cut}), *chain):
                graph = step(graph, job.context)
            assert graph.track_id is not None
            total += track_merit(example, job.context.download(graph.track_id))
            are_ghosts += [] if limit is None else ghosts(example, graph, job.context).tolist()
        if limit is None:
            return 0, total
        excess = sum(are_ghosts) - math.ceil(limit * len(are_ghosts))
        return max(excess / len(are_ghosts), 0) if are_ghosts else 1, total

    limit = stage.train.max_ghosts if stage.train else None
    shares = _CANDIDATES if limit is None else _CANDIDATES + _HIGH_CANDIDATES
    tried = {
        cut: figures(cut) for cut in (p if stage.scores == "probabilities" else math.log(p / (1 - p)) for p in shares)
    }
    best = min(tried, key=lambda cut: (tried[cut][0], -tried[cut][1]))
    if tried[best][0]:
        job.reporter.say(f"{job.label}: warning: no cut meets train.max_ghosts, so the one with the fewest is taken")
    return best


def ghosts(example: Example, graph: Graph, context: ExecutionContext) -> Array:
    """For each track, whether no particle made 70% of its labelled hits."""
    hits, track_id = hits_on_tracks(graph, context)
    hit_id, track = context.download_all([hits["hit_id"], track_id])
    node = rows_of(hit_id, hit_id[: graph.num_nodes])
    used = (track > 0) & (example.particle[node] != UNLABELLED)
    node, track = node[used], track[used]
    particles = [each[node] for each in (example.particle, example.second_particle) if each is not None]
    pairs = np.stack([np.tile(track, len(particles)), np.concatenate(particles)])
    (owner, _), shared = np.unique(pairs[:, pairs[1] > NOISE], axis=1, return_counts=True)
    sizes = np.bincount(track)
    return ~np.isin(np.flatnonzero(sizes), owner[10 * shared >= 7 * sizes[owner]])


def track_merit(example: Example, track_id: Array) -> float:
    """Score an event's tracks: a hit adds its weight if its track matches its particle, and else subtracts half.

    A track matches a particle by double majority: each holds more than half of the other's labelled hits.
    """
    used = (track_id > 0) & (example.particle != UNLABELLED)
    track, particle, importance = track_id[used], example.particle[used], example.importance[used]
    _, pair, shared = np.unique(track * (len(track_id) + 2) + particle, return_inverse=True, return_counts=True)
    larger = np.maximum(np.bincount(track)[track], np.bincount(example.particle.clip(NOISE))[particle])
    right = (particle > NOISE) & (2 * shared[pair] > larger)
    return float(importance[right].sum() - importance[~right].sum() / 2)
