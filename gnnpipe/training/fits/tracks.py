"""Train `refine_tracks` and `fit_tracks` on the tracks that reach them."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np

from gnnpipe.event import Array
from gnnpipe.kernels.fit.candidates import SIZE
from gnnpipe.kernels.fit.mlp import perceptron
from gnnpipe.kernels.fit.refinement import CandidateHits, Refinement, Tracker
from gnnpipe.models.track_model import DetectorModel, TrackModel
from gnnpipe.stages.fitter import TrackTraining
from gnnpipe.stages.track_fit import FitTracks, RefineTracks, TrackStage
from gnnpipe.tensor import ExecutionContext
from gnnpipe.training.cuts import track_merit
from gnnpipe.training.examples import Example, measured_field
from gnnpipe.training.fits.detector import fit_detector
from gnnpipe.training.fits.perceptron import Cases, fit_perceptron
from gnnpipe.training.job import Job
from gnnpipe.truth import NOISE, UNLABELLED

_EASY_SHARE = 0.04  # This share of the hits that are already judged rightly is kept for training.
_UNREFINED_WEIGHT = 0.1  # The rounds leave few bad tracks to learn from, so the tracks before them count a little.
_FIRST_EVENTS = 6  # Enough for a first network, which only has to show which hits are hard to judge.
_FIELD_DOUBT = 0.1  # The tracks measure the field along their paths, not at the origin.
_BEAM_DOUBT = 0.2  # mm

FittingStage = TypeVar("FittingStage", bound=TrackStage)


@dataclass(frozen=True)
class _Majorities:
    """For each track: the particle with the most hits on it (or NOISE), their number, and the track's labelled hits."""

    particle: Array
    shared: Array
    labelled: Array

    @classmethod
    def of(cls, example: Example, track_id: Array, tracks: int) -> "_Majorities":
        on, stride = (track_id > 0) & (example.particle > NOISE), len(track_id) + 2
        pairs, counts = np.unique(track_id[on] * stride + example.particle[on], return_counts=True)
        ascending = np.lexsort((counts, pairs // stride))
        track, particle = np.divmod(pairs[ascending], stride)
        last = np.diff(track, append=-1) != 0
        best = np.zeros((2, tracks + 1), np.int64)
        best[:, track[last]] = particle[last], counts[ascending][last]
        return cls(best[0], best[1], np.bincount(track_id[example.particle != UNLABELLED], minlength=tracks + 1))


def train_refiner(stage: RefineTracks, job: Job) -> RefineTracks:
    """The hits' network is trained twice, the second time on the candidates that the first one's rounds lead to."""
    context, steps, random = job.context, (stage.train or TrackTraining()).steps, np.random.default_rng(job.seed)
    stage = _about_true_beam(_in_true_field(stage, job), job)
    detector, (track_start, hit_start) = _detector(stage, job), _earlier_weights(job)
    tracker = detector.upload(stage.field, context, stage.beam)
    cases = [
        _hit_cases(example, each, each.candidates(), None, random, context)
        for example, each in _begun(job.training[:_FIRST_EVENTS], tracker, "candidate hits, first look", job)
    ]
    first = context.upload(fit_perceptron(cases, 1 + steps // 3, job.seed, job.label, hit_start))

    cases = []
    for example, each in _begun(job.training, tracker, "candidate hits", job):
        for _ in range(max(stage.rounds, 1)):
            candidates = each.candidates()
            logits = perceptron(context, candidates.inputs, first)
            cases.append(_hit_cases(example, each, candidates, context.download(logits), random, context))
            each.apply(candidates, logits)
    hit_weights = fit_perceptron(cases, steps, job.seed, job.label, hit_start)

    cases, final = [], context.upload(hit_weights)
    for example, each in _begun(job.training, tracker, "track quality", job):
        for done in range(stage.rounds):
            candidates = each.candidates()
            if done == 0:
                unrefined = _track_cases(example, each, context, by_importance=True)
                cases.append(replace(unrefined, weights=_UNREFINED_WEIGHT * unrefined.weights))
            each.apply(candidates, perceptron(context, candidates.inputs, final))
        cases.append(_track_cases(example, each, context, by_importance=True))
    track_weights = fit_perceptron(cases, 1 + steps // 3, job.seed, job.label, track_start)
    TrackModel(detector, track_weights, hit_weights).save(stage.model)
    _report_gain(stage.model_copy(), job)
    return stage


def train_fitter(stage: FitTracks, job: Job) -> FitTracks:
    stage = _about_true_beam(_in_true_field(stage, job), job)
    detector, steps = _detector(stage, job), (stage.train or TrackTraining()).steps
    begun = _begun(job.training, detector.upload(stage.field, job.context, stage.beam), "track quality", job)
    cases = [_track_cases(example, each, job.context, by_importance=False) for example, each in begun]
    track_weights = fit_perceptron(cases, 1 + steps // 3, job.seed, job.label, _earlier_weights(job)[0])
    TrackModel(detector, track_weights).save(stage.model)
    return stage


def _in_true_field(stage: FittingStage, job: Job) -> FittingStage:
    """Replace the config's field if the true momenta contradict it, as when it was written for another detector."""
    field = measured_field(np.concatenate([example.fields for example in (*job.training, *job.held_out)]))
    if field is None or abs(field - stage.field) < _FIELD_DOUBT * abs(field):
        return stage
    field = float(f"{field:.3g}")
    job.reporter.say(f"{job.label}: the true momenta show a field of {field:g} T, which replaces {stage.field:g} T")
    return stage.model_copy(update={"field": field})


def _about_true_beam(stage: FittingStage, job: Job) -> FittingStage:
    frame = job.training[0].frame
    if frame.flight == "forward" or math.dist(frame.beam, stage.beam) < _BEAM_DOUBT:
        return stage
    found, was = (f"[{x:g}, {y:g}] mm" for x, y in (frame.beam, stage.beam))
    job.reporter.say(f"{job.label}: the particles come from a beam at {found}, which replaces {was}")
    return stage.model_copy(update={"beam": frame.beam})


def _earlier_weights(job: Job) -> tuple[Array | None, Array | None]:
    """The weights to start from: those that judge tracks, and those that judge hits."""
    if not isinstance(job.start, TrackStage):
        return None, None
    job.reporter.say(f"{job.label}: starting from {job.start.model.name}")
    model = TrackModel.load(job.start.model, for_refining=isinstance(job.start, RefineTracks))
    return model.track_weights, model.hit_weights


def _detector(stage: TrackStage, job: Job) -> DetectorModel:
    job.reporter.advance(f"{job.label}: resolutions, scattering and field", 0, 1)
    return fit_detector(job.distinct, stage.field, stage.beam, job.label, job.context)


def _begun(
    examples: Sequence[Example], tracker: Tracker, activity: str, job: Job
) -> Iterator[tuple[Example, Refinement]]:
    for done, example in enumerate(examples):
        assert example.graph.track_id is not None
        yield example, Refinement(job.context, example.graph.hits, example.graph.track_id, tracker)
        job.reporter.advance(f"{job.label}: {activity}", done + 1, len(examples))


def _hit_cases(
    example: Example, refinement: Refinement, found: CandidateHits, logits: Array | None, random: np.random.Generator,
    context: ExecutionContext,
) -> Cases:  # fmt: skip
    """A hit belongs to a track if it is of the track's particle, and not on a longer track of that particle."""
    track_id, chosen, offsets, hit, inputs = context.download_all(
        [refinement.track_id, found.chosen, found.offsets, found.hits, found.inputs]
    )
    track, owner = np.repeat(chosen, np.diff(offsets)), track_id[hit]
    majority = _Majorities.of(example, track_id, len(refinement.tracks))
    sizes, particle = np.bincount(track_id, minlength=len(majority.particle)), majority.particle[track]
    outranked = (sizes[owner] > sizes[track]) | ((sizes[owner] == sizes[track]) & (owner < track))
    is_own = (example.particle[hit] == particle) & (majority.shared[track] > 1)
    labels = is_own & ~((majority.particle[owner] == particle) & outranked)

    importance = np.ones(example.particle.max(initial=NOISE) + 1)
    importance[example.particle.clip(NOISE)] = example.importance
    weights = np.maximum(importance[particle], example.importance[hit]) * (example.particle[hit] != UNLABELLED)
    if logits is None:
        share = np.where(labels == (owner == track), 3 * _EASY_SHARE, 1.0)
    else:
        error = 0.5 - 0.5 * np.tanh(np.where(labels, logits, -logits) / 2)
        share = np.nan_to_num(20 * error).clip(_EASY_SHARE, 1)
    kept = random.random(len(share)) < share
    return Cases(inputs[kept], labels[kept], (weights / share)[kept])


def _track_cases(example: Example, refinement: Refinement, context: ExecutionContext, *, by_importance: bool) -> Cases:
    summaries, track_id = context.download_all([refinement.summaries(), refinement.track_id])
    return track_cases(example, summaries, track_id, by_importance=by_importance)


def track_cases(example: Example, summaries: Array, track_id: Array, *, by_importance: bool) -> Cases:
    """A track is true if it and a particle each hold most of the other's hits. `summaries` are by track number."""
    majority = _Majorities.of(example, track_id, len(summaries) - 1)
    larger = np.maximum(majority.labelled, np.bincount(example.particle.clip(NOISE), minlength=1)[majority.particle])
    labels = (majority.particle > NOISE) & (2 * majority.shared > larger)
    sizes = np.bincount(track_id, minlength=len(labels))
    weights = np.ones(len(labels))
    if by_importance:
        weights[labels] = np.bincount(track_id, example.importance, len(labels))[labels] / sizes[labels]
    judged = (summaries[:, SIZE] > 0) & (2 * majority.labelled > sizes)
    return Cases(summaries[judged], labels[judged], weights[judged])


def _report_gain(stage: RefineTracks, job: Job) -> None:
    stage.load(job.context)
    merits = np.zeros(2)
    for example in job.held_out:
        for place, graph in enumerate((example.graph, stage(example.graph, job.context))):
            assert graph.track_id is not None
            merits[place] += track_merit(example, job.context.download(graph.track_id))
    best = sum(float(example.importance[example.particle > NOISE].sum()) for example in job.held_out)
    before, after = merits / max(best, 1)
    score = "the held-out score (1 if every hit is on its particle's track)"
    job.reporter.say(f"{job.label}: refining takes {score} from {before:.4f} to {after:.4f}")
