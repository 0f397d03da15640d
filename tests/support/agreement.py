"""Compares another back end with the CPU on one event: stage by stage on equal inputs, and from hits to tracks."""

from dataclasses import dataclass

import numpy as np

from gnnpipe import Graph, Pipeline
from gnnpipe.config.stage_types import stage_label
from gnnpipe.pipeline.driver import load_models
from gnnpipe.pipeline.notices import FALLBACK
from gnnpipe.pipeline.step import apply_stage

SCORE_TOLERANCE = 1e-4
SAME_TRACKS = 0.995


@dataclass(frozen=True)
class Agreement:
    label: str
    edges: int
    same_edges: bool
    score_gap: float
    tracks: int
    same_tracks: float
    fallbacks: tuple[str, ...]

    @property
    def holds(self):
        close = self.score_gap <= SCORE_TOLERANCE and self.same_tracks >= SAME_TRACKS
        return self.same_edges and close and not self.fallbacks


def pipeline_on(config, context):
    """A stage chooses its code path when it loads, so on `host-cuda` it must load there too, and not on the CPU."""
    pipeline = Pipeline(config.model_copy(update={"device": str(context.device)}))
    pipeline.context, pipeline.stages = context, load_models(config.stages, context)
    return pipeline


def compare(config, event, context, variant=None):
    """Yield an `Agreement` for each stage, and a last one for the whole chain, whose edges may differ.

    `variant` replaces the config on the other back end, to choose another network path there.
    """
    cpu, other = Pipeline(config.model_copy(update={"device": "cpu"})), pipeline_on(variant or config, context)
    result = other.process(event, context=context)
    expected = Graph.from_event(event, cpu.context).snapshot(cpu.context)
    for position, report in enumerate(result.stages):
        before, label = expected, stage_label(position, config.stages[position])
        expected = _after(cpu.stages[position], label, before, cpu.context)
        found = _after(other.stages[position], label, before, context)
        same_edges = np.array_equal(found.edge_index, expected.edge_index)
        gap = _gap(expected, found) if same_edges else 0.0
        tracks = _tracks_and_share(expected.track_id, found.track_id)
        yield Agreement(label, expected.edge_index.shape[1], same_edges, gap, *tracks, _fallbacks(report.notes))
    tracks = _tracks_and_share(expected.track_id, result.graph.snapshot(context).track_id)
    yield Agreement("hits to tracks", result.graph.num_edges, True, 0.0, *tracks, _fallbacks(result.notes))


def _after(stage, label, snapshot, context):
    with context:
        return apply_stage(stage, label, Graph.from_snapshot(snapshot, context), context).snapshot(context)


def _gap(expected, found):
    """The largest difference in a score, or in a track parameter, where it is relative for those above 1."""
    gaps = [0.0] if expected.scores is None else (found.scores - expected.scores).ravel()
    if (parameters := expected.track_parameters) is not None:
        # A value that cannot be measured is NaN. If that is so on one side only, the gap is NaN, and fails.
        compared = ~(np.isnan(parameters) & np.isnan(found.track_parameters))
        gaps = np.append(gaps, ((found.track_parameters - parameters) / np.abs(parameters).clip(min=1))[compared])
    return float(np.abs(gaps).max(initial=0))


def _tracks_and_share(expected, found):
    if expected is None:
        return 0, 1.0
    ours, theirs = _members(expected), _members(found)
    return len(ours), len(ours & theirs) / max(len(ours), len(theirs)) if ours or theirs else 1.0


def _members(track_id):
    by_track = np.split(np.argsort(track_id, kind="stable"), np.cumsum(np.bincount(track_id)))
    return {hits.tobytes() for hits in by_track[1:] if len(hits)}


def _fallbacks(notes):
    return tuple(key.removeprefix(FALLBACK) for key in notes if key.startswith(FALLBACK))
