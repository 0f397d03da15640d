from pathlib import Path

import numpy as np
import pytest

from gnnpipe import read_events
from gnnpipe.detector import layer_keys
from gnnpipe.errors import collect_notes
from gnnpipe.kernels.fit.candidate_features import INPUT_WIDTH
from gnnpipe.kernels.fit.candidates import FIT, HOLES, MISSED_AFTER, MISSED_BEFORE
from gnnpipe.kernels.fit.mlp import HIDDEN, perceptron, weight_rows
from gnnpipe.kernels.fit.propagation import IS_BARREL, LOSS, R_LOW, SHAPE, SLANT
from gnnpipe.kernels.fit.refinement import Refinement
from gnnpipe.limits import Limits, applying_limits
from gnnpipe.models.track_model import DetectorModel
from gnnpipe.tensor import ExecutionContext
from tests.stages.fit.toy_tracker import FIELD, applied, event_of, exact_model, graph_of, labels_of, spoiled, toy_event

CPU = ExecutionContext("cpu")
DEMO = Path(__file__).parents[3] / "data" / "demo"


def groups(labels):
    return {frozenset(np.flatnonzero(labels == label)) for label in np.unique(labels[labels > 0])}


@pytest.fixture
def refine(refiner):
    def refine(event, track_id, context=CPU, **settings):
        return labels_of(applied(refiner.model_copy(update=settings), event, track_id, context), context)

    return refine


@pytest.fixture(scope="module")
def few():
    """Six particles, the first with two hits in some layer, and noise. The last hit is 2 mm from one of the first's."""
    event, truth = toy_event(21, count=6, noise=12)
    assert event.hits["module_id"][truth.particle_id == 1].any()
    near = np.flatnonzero((truth.particle_id == 1) & (event.hits["layer_id"] == 2))[0]
    for name in ("x", "y", "z", "layer_id", "module_id"):
        event.hits[name][-1] = event.hits[name][near] + 2 * (name == "z")
    return event, truth.particle_id


def mistaken(fault, event, particle):
    layer, labels = event.hits["layer_id"], particle.copy()
    first, noise = particle == 1, np.flatnonzero(particle == 0)
    match fault:
        case "split":
            labels[first & (layer > 3)] = 7
        case "overlap":
            labels[first & (event.hits["module_id"] == 1)] = 0
        case "hole":
            labels[first & (layer == 3)] = 0
        case "ends":
            labels[first & ((layer == 0) | (layer > 4))] = 0
        case "outlier":
            labels[noise[0]] = 1
        case "fake":
            labels[noise[:4]] = 7
        case "swap":
            labels[first & (layer == 2)], labels[-1] = 0, 1
    return labels


@pytest.mark.parametrize("fault", ["none", "split", "overlap", "hole", "ends", "outlier", "fake", "swap"])
def test_a_fault_is_mended(refine, few, context, fault):
    event, particle = few
    labels = refine(event, mistaken(fault, event, particle), context)
    assert groups(labels) == groups(particle)
    assert set(labels) == set(range(7))


def test_min_hits_and_min_quality_decide_what_is_kept(refine, few):
    event, particle = few
    given = mistaken("fake", event, particle)
    assert groups(refine(event, given, rounds=0, min_quality=0)) == groups(given)
    assert groups(refine(event, given, rounds=0)) == groups(particle)
    assert groups(refine(event, given, min_hits=8)) == {each for each in groups(particle) if len(each) >= 8}


@pytest.mark.parametrize(("has_tracks", "min_hits", "warned"), [(True, 60, True), (True, 3, False), (False, 60, False)])
def test_rejecting_every_track_is_noted(refine, few, context, has_tracks, min_hits, warned):
    event, particle = few
    with collect_notes() as notes:
        refine(event, particle * has_tracks, context, min_hits=min_hits)
    assert ("no_tracks" in {note.key for note in notes}) == warned


def test_spoiled_tracks_become_whole_alike_on_every_back_end_and_thread_count(refine, context):
    event, truth = toy_event(30)
    given = spoiled(truth.particle_id, event.hits, np.random.default_rng(1))
    labels, true = refine(event, given, context), groups(truth.particle_id)
    assert len(groups(given) & true) < 0.5 * len(true)
    assert len(groups(labels) & true) > 0.93 * len(true)
    assert labels.max() <= len(true) + 3
    assert np.array_equal(labels, refine(event, given, ExecutionContext("cpu", 1)))


@pytest.mark.parametrize("track_id", [[], [0, 0, 0], [1, 1, 2], [1] * 70])
def test_nothing_to_fit_gives_no_tracks(refine, context, track_id):
    points = np.random.default_rng(0).normal(0, 100, (len(track_id), 3))
    with applying_limits(Limits(max_misfit=1)):
        labels = refine(event_of(points, np.arange(len(track_id)) % 9), track_id, context)
    assert labels.tolist() == [0] * len(track_id)


def test_a_members_fit_is_that_of_its_distance_from_the_other_hits():
    event, truth = toy_event(9, count=1000, noise=0)
    graph = graph_of(event, truth.particle_id, CPU)
    candidates = Refinement(CPU, graph.hits, graph.track_id, exact_model().detector.upload(FIELD, CPU)).candidates()
    track = np.repeat(candidates.chosen.numpy(), np.diff(candidates.offsets.numpy()))
    fits = candidates.inputs.numpy()[graph.track_id.numpy()[candidates.hits.numpy()] == track, FIT]
    # With two degrees of freedom, exp(-χ²/2) of the hits are beyond χ². The inputs' logarithm is exact at 2, 4 and 8.
    beyond = [(fits > np.log(1 + chi2)).mean() for chi2 in (1, 3, 7)]
    assert beyond == pytest.approx(np.exp([-0.5, -1.5, -3.5]), abs=0.02)


def test_layers_crossed_without_a_hit_are_counted(few, context):
    event, particle = few
    graph = graph_of(event, (particle == 1) & np.isin(event.hits["layer_id"], [1, 3, 4]), context)
    refinement = Refinement(context, graph.hits, graph.track_id, exact_model().detector.upload(FIELD, context))
    summary = context.download(refinement.summaries())[1, [HOLES, MISSED_BEFORE, MISSED_AFTER]]
    assert summary == pytest.approx([1, np.log(2), 1.5 * np.log(2)])


def test_the_twins_agree_exactly_with_discs_shapes_and_an_uneven_field(context):
    (event, *_), random = read_events(DEMO), np.random.default_rng(0)
    keys, layer = np.unique(layer_keys(event.hits["volume_id"], event.hits["layer_id"]), return_inverse=True)
    r, z, toy = np.hypot(event.hits["x"], event.hits["y"]), event.hits["z"], exact_model().detector
    layers, physics = np.repeat(toy.layers[0, :1], len(keys) + 1, axis=0), toy.physics.copy()
    for each, row in enumerate(layers[:-1]):
        row[R_LOW:] = [extreme(values[layer == each]) for values in (r, z) for extreme in (min, max)]
        row[IS_BARREL] = np.ptp(r[layer == each]) < np.ptp(z[layer == each])
    physics[0, [SLANT, LOSS]], physics[0, SHAPE : SHAPE + 6] = (0.5, 1e-3), (-0.04, -5e-3, 3e-4, 0.01, 0.01, -1e-3)
    detector = DetectorModel(keys, np.ones((len(layers), 2), np.float32), layers[None], physics)
    # Cones from the origin: some good tracks, and many bad ones.
    cone = np.round(np.arctan2(event.hits["y"], event.hits["x"]) * 4) * 1000 + np.round(np.arcsinh(z / r) * 8)
    weights = random.normal(0, 0.2, (weight_rows(INPUT_WIDTH), HIDDEN)).astype(np.float32)

    def refined(context):
        graph = graph_of(event, np.unique(cone, return_inverse=True)[1], context)
        refinement, results = Refinement(context, graph.hits, graph.track_id, detector.upload(2.0, context)), []
        for _ in range(2):
            candidates = refinement.candidates()
            logits = perceptron(context, candidates.inputs, context.upload(weights))
            refinement.apply(candidates, logits)
            results += [candidates.hits, candidates.inputs, logits, refinement.track_id]
        return context.download_all([*results, refinement.summaries()])

    expected = refined(CPU)
    assert len(expected[0]) > 5000
    for found, wanted in zip(refined(context), expected, strict=True):
        np.testing.assert_array_equal(found, wanted)
