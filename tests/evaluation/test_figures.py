from dataclasses import replace

import numpy as np
import pytest

from gnnpipe.evaluation.criteria import Matching, Selection
from gnnpipe.evaluation.figures import region_figures
from gnnpipe.evaluation.json_form import json_form
from gnnpipe.evaluation.outcomes import match_event
from gnnpipe.evaluation.particles import seen_particles
from gnnpipe.evaluation.rates import Rate
from gnnpipe.evaluation.score import hit_weights
from tests.evaluation.toy import FIELD, toy_event, tracks_of


def figures(labelled, *tracks, selection=None, matching=None, field=None):
    outcomes = match_event(*labelled, tracks_of(*tracks), selection or Selection(), matching or Matching())
    return json_form(region_figures([outcomes], field))


def pick(result, *keys):
    return [result[key] for key in keys]


def filled(bins):
    return [(entry["low"], entry["passed"], entry["total"]) for entry in bins if entry["total"]]


def test_each_rate_has_its_own_denominator():
    ten_particles = toy_event(np.repeat(np.arange(1, 11), 3))
    result = figures(ten_particles, [0, 1, 2], [3, 6, 9], [4, 7, 10], [5, 8, 11], [12, 13])
    assert pick(result, "eff_1", "unmatched", "fake", "tracks", "targets_1") == [0.1, 0.75, 0.75, 4, 10]


def test_rates_of_nothing_are_undefined():
    result = figures(toy_event([1, 1, 1, 1]))
    assert pick(result, "eff_1", "score", "tracks") == [0, 0, 0]
    assert pick(result, "fake", "unmatched", "duplicate", "hit_purity", "field", "fake_vs_pt") == [None] * 6
    assert pick(figures(toy_event([])), "eff_0", "perfect_1", "score") == [None] * 3


def test_noise_makes_only_fakes():
    assert pick(figures(toy_event([0, 0, 0]), [0, 1, 2]), "fake", "eff_0") == [1, None]


def test_a_particle_split_in_halves_is_lost_and_has_a_duplicate():
    result = figures(toy_event([1] * 6), [0, 1, 2], [3, 4, 5])
    assert pick(result, "eff_1", "fake", "unmatched", "duplicate") == [0, 0, 1, 0.5]


def test_hit_efficiency_and_purity_are_of_the_best_track():
    result = figures(toy_event([1] * 5 + [0]), [0, 1, 2], [0, 1, 2, 3, 5])
    assert pick(result, "eff_1", "perfect_1", "hit_efficiency", "hit_purity", "duplicate") == [1, 0, 0.8, 0.8, 0.5]


def test_a_row_listed_twice_counts_once():
    assert figures(toy_event([1, 1, 1]), [0, 1, 2, 2])["perfect_1"] == 1


@pytest.mark.parametrize(
    ("matching", "found"),
    [
        (Matching(), [1, 1, 0, 0]),
        (Matching(fraction=0.75), [1, 0, 0, 0]),
        (Matching("track"), [1, 1, 1, 0]),
        (Matching("particle"), [1, 1, 0, 1]),
        (Matching("perfect"), [1, 0, 0, 0]),
        (Matching(min_track_hits=4), [0, 1, 0, 0]),
    ],
)
def test_matching_rules(matching, found):
    labelled = toy_event([1] * 3 + [2] * 3 + [3] * 6 + [4] * 3 + [0] * 4)
    tracks = tracks_of([0, 1, 2], [3, 4, 5, 15], [6, 7, 8], [12, 13, 14, 16, 17, 18])
    assert match_event(*labelled, tracks, Selection(), matching).target_found.tolist() == found


@pytest.mark.parametrize(
    ("selection", "target_pt"),
    [
        (Selection(), [1, 2, 3]),
        (Selection(min_pt=1), [2, 3]),
        (Selection(max_eta=2), [1, 3]),
        (Selection(max_radius=1), [1, 2]),
        (Selection(min_layers=2), [1, 2, 3, 4]),
        (Selection(min_hits=4), [1]),
    ],
)
def test_selections(selection, target_pt):
    labelled = toy_event(
        [1, 1, 1, 1, 2, 2, 2, 3, 3, 3, 4, 4, 4],
        layers=[1, 2, 3, 3, 1, 2, 3, 1, 2, 3, 1, 1, 2],
        pt=[1, 2, 3, 4],
        eta=[0, -3, 0, 0],
        radius=[0, 0, 40, 0],
    )
    assert match_event(*labelled, tracks_of(), selection, Matching()).target_pt.tolist() == target_pt


def test_an_unlisted_particle_is_no_target_and_its_track_no_fake():
    event, truth = toy_event([1, 1, 1])
    result = figures((event, replace(truth, particle_id=np.full(3, 99))), [0, 1, 2])
    assert pick(result, "targets_0", "fake", "unmatched") == [0, 0, 0]


def test_the_score_gives_a_shared_hit_to_the_first_track():
    event, truth = toy_event([1, 1, 1, 2, 2, 2, 2])
    labelled = event, replace(truth, weight=np.array([1.0, 1, 1, 2, 4, 4, 7]))
    assert figures(labelled, [0, 1, 2, 3], [3, 4, 5, 6])["score"] == 18 / 20
    assert figures(labelled, [3, 4, 5, 6], [0, 1, 2, 3])["score"] == 1


def test_hit_weights():
    event, truth = toy_event([1] * 5 + [2] * 5 + [3] * 3 + [0], pt=[3, 0.3, 3])
    along = np.array([10, 6, 3, 3, 6]) / 28
    np.testing.assert_allclose(
        hit_weights(event, truth, seen_particles(event, truth)), [*along, *along / 5, 0, 0, 0, 0]
    )


def test_fakes_are_binned_by_the_helix_through_their_hits():
    event, truth = toy_event([1] * 4 + [2] * 4 + [3] * 3, pt=[0.3, 4, 1.2], eta=[-2.01, 0.5, 1.5], radius=[0, 20, 0])
    labelled = event, replace(truth, particle_id=np.where(truth.particle_id == 1, 0, truth.particle_id))
    result = figures(labelled, [3, 1, 0, 2], [4, 5, 6, 7])
    assert result["field"] == {"tesla": pytest.approx(FIELD, rel=1e-3), "source": "matched tracks"}
    assert filled(result["fake_vs_pt"]) == [(0.25, 1, 1), (3, 0, 1)]
    assert filled(result["fake_vs_eta"]) == [(-3, 1, 1), (0, 0, 1)]
    assert filled(result["efficiency_vs_pt"]) == [(1, 0, 1), (3, 1, 1)]
    assert filled(result["efficiency_vs_eta"]) == [(0, 1, 1), (1, 0, 1)]
    assert filled(result["efficiency_vs_radius"]) == [(0, 0, 1), (10, 1, 1)]
    assert filled(figures(labelled, [0, 1, 2, 3], field=2 * FIELD)["fake_vs_pt"]) == [(0.5, 1, 1)]


def test_binomial_errors():
    assert Rate(90, 100).error == 0.03
    assert Rate(3, 3).interval == (0.75, 1)
    assert Rate(0, 0).value is None
