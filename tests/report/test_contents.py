"""What the charts and the event display hold."""

from dataclasses import replace

import numpy as np
import pytest

from gnnpipe.evaluation.criteria import Matching, Selection
from gnnpipe.evaluation.outcomes import match_event
from gnnpipe.report.charts import BLUE, Axis, Plot, Point, Series
from gnnpipe.report.display import make_display
from gnnpipe.report.findings import Request, gather
from gnnpipe.report.layers import LayerMaker
from gnnpipe.report.paths import along_paths
from gnnpipe.report.pictures import draw_chart
from gnnpipe.report.run_page import run_page
from gnnpipe.report.svg import as_svg
from gnnpipe.tracks import Tracks
from tests.evaluation.toy import toy_event, tracks_of
from tests.report.paper_run import HOSTILE, paper_event


@pytest.fixture(scope="module")
def findings(dumped):
    return gather(dumped.out, Request(max_edges=1000))


@pytest.fixture(scope="module")
def charts(findings):
    return {chart.name: chart for chart in run_page(findings).charts}


def totals(layers):
    return {layer.label: layer.total for layer in layers}


def test_the_funnel_splits_each_stages_edges_into_true_and_false(charts):
    spans = [[(pytest.approx(end, 1e-4), kind) for _, end, kind in bar.spans] for bar in charts["funnel"].bars]
    assert spans == [[(6, "true"), (32, "false")]] * 3 + [[(4, "true"), (6, "false")]] * 2


def test_the_timing_is_the_summarys(charts, dumped):
    expected = [1000 * stage["seconds"] for stage in dumped.summary()["stages"]]
    assert [bar.spans[0][1] for bar in charts["timing"].bars] == expected


def test_each_network_has_one_chart_of_scores_with_its_cut(charts):
    (chart,) = (chart for name, chart in charts.items() if name.startswith("scores"))
    assert (chart.title, chart.cut) == (f"Scores of 1 {HOSTILE}", 0.5)
    ends = {series.label: (series.points[0].value, series.points[-1].value) for series in chart.series}
    assert ends == {"true edges": (3 * 2, 3 * 4), "false edges": (3 * 24, 3 * 2)}


def test_efficiencies_have_wilson_intervals_in_their_bins(charts):
    points = [
        (point.left, point.right, point.value, point.interval) for point in charts["efficiency-pt"].series[0].points
    ]
    assert points == [(0.25, 0.5, 1, (0.75, 1)), (0.5, 0.75, 0, (0, 0.25)), (2, 3, 1, (0.75, 1))]


def test_the_budget_names_the_stage_that_lost_the_particle(charts):
    assert [(bar.label, bar.spans) for bar in charts["losses-0gev"].bars] == [("cut, at 3 the_cut", [(0, 3, "short")])]
    assert [(bar.label, bar.text) for bar in charts["losses-0gev-stages"].bars] == [("3 the_cut", "3 (33.33%)")]
    assert charts["losses-0gev"].x.label == "lost targets in events 1-3"
    assert "3 of 9 targets" in charts["losses-0gev"].title
    assert "0 of 3 targets" in charts["losses-1gev"].title


def test_the_display_names_particles_by_the_inputs_own_ids(findings):
    event, truth = paper_event(1)
    display = make_display(findings.run, 1, (event, replace(truth, id_shift=2)), 1, None, None)
    assert display.particles.id.tolist()[:2] == [0, 1]


def test_the_display_follows_the_edges_to_the_tracks(findings):
    def scored(*counts):
        labels = ["false, score < 0.5", "true, score ≥ 0.5", "false, score ≥ 0.5", "true, score < 0.5"]
        return dict(zip(labels, counts, strict=True))

    assert [totals(scene.layers) for scene in findings.display.scenes] == [
        {},
        {"false edges": 26, "true edges": 6},
        scored(24, 4, 2, 2),
        scored(24, 4, 2, 2),
        scored(0, 4, 2, 0) | {"true edges just dropped": 2},
        {"found tracks": 2, "fragments": 0, "lost particles": 1, "fake tracks": 1},
    ]
    paths = {layer.role: layer.nodes.tolist() for layer in findings.display.scenes[-1].layers}
    assert (paths["lost"], paths["fake"]) == ([3, 4, 5], [9, 10, 11])


@pytest.mark.parametrize("seed", range(5))
def test_found_lost_and_fake_are_those_of_evaluate(seed):
    random = np.random.default_rng(seed)
    labels = np.repeat(np.arange(30), 7)
    event, truth = toy_event(labels)
    track_id = np.where(random.random(len(labels)) < 0.4, random.integers(0, 45, len(labels)), labels)
    tracks = Tracks(event.hits["hit_id"], track_id, np.zeros_like(track_id))
    counts = totals(LayerMaker(event, truth, 1, 2.0, Selection()).track_layers(tracks, is_final=True))
    outcomes = match_event(event, truth, tracks, Selection(), Matching())
    assert counts["found tracks"] == (~outcomes.track_unmatched).sum() > 0
    assert counts["lost particles"] == (~outcomes.target_found).sum() > 0
    assert counts["fake tracks"] == outcomes.track_fake.sum() > 0
    assert counts["fragments"] == (outcomes.track_unmatched & ~outcomes.track_fake).sum()


def test_unlabelled_hits_make_no_fake_and_no_soft_particle_lost():
    event, truth = toy_event([1, 1, 1, 2, 2, 2, -1, -1, -1, -1, 0, 0, 0, 3, 3, 3], pt=[2, 0.3, 2])
    tracks = tracks_of([0, 1, 2], [3, 6, 7, 8], [9, 10, 11, 12])
    assert totals(LayerMaker(event, truth, 1, None, Selection()).track_layers(tracks, is_final=True)) == {
        "tracks with unlabelled hits": 1,
        "found tracks": 1,
        "fragments": 0,
        "lost particles": 1,
        "fake tracks": 1,
    }


def test_a_sample_is_bounded_counted_and_keeps_its_survivors():
    event, truth = toy_event(np.repeat(np.arange(1, 41), 5), pt=np.arange(1, 41))
    edges, maker = np.array(np.triu_indices(200, 1)), LayerMaker(event, truth, 100, None, Selection())
    false, true = maker.edge_layers(edges, None)
    assert (false.total, true.total, len(false.nodes), len(true.nodes)) == (19_500, 400, 200, 200)
    assert true.pt.min() == 31

    def pairs(layer):
        return set(map(tuple, layer.nodes.reshape(-1, 2).tolist()))

    survivors = pairs(maker.edge_layers(edges[:, edges[0] % 2 == 0], None)[0])
    assert {pair for pair in pairs(false) if pair[0] % 2 == 0} < survivors
    assert np.histogram(false.nodes, 4, (0, 200))[0].min() > 30


@pytest.mark.parametrize(("low", "high"), [(0, 0), (0, 1e-4), (0.87, 1), (-12, 12), (0, 3_456_789)])
def test_an_axis_holds_its_range_between_a_few_ticks(low, high):
    axis = Axis.linear("", low, high)
    assert axis.low <= low <= high <= axis.high
    assert 3 <= len(axis.ticks) <= 8
    assert (axis.share(axis.low - 1), axis.share(axis.high)) == (0, 1)


def test_an_error_bar_that_leaves_the_axis_ends_in_an_arrowhead():
    intervals = [(0.2, 0.97), (0.9, 1), (0.95, 1.2)]
    points = [Point(at, at, at, 0.96, interval) for at, interval in enumerate(intervals)]
    chart = Plot("", "", Axis.linear("", 0, 2), Axis.linear("", 0.9, 1), [Series("", BLUE, points)], "points")
    assert [each[0].text[-16:] for each in as_svg(chart).findall(".//*[@class='overflow']")] == [
        "0.2000 to 0.9700",
        "0.9500 to 1.2000",
    ]
    heads = [line for line in draw_chart(chart).axes[0].lines if line.get_marker() not in ("o", "None")]
    assert [line.get_xydata().tolist() for line in heads] == [[[0, 0.9]], [[2, 1]]]


def test_lines_follow_particles_that_fly_inwards_or_loop():
    step = np.linspace(0, 1, 12)
    outwards = np.outer(30 + 500 * step, [1, 0.3, 2])
    past_the_beam = np.linspace([400, 400, 50], [-300, -400, -40], 12)
    turn = 9 * step
    looper = np.column_stack([100 * np.sin(turn), 100 - 100 * np.cos(turn), 400 * step - 150])
    points, group = np.concatenate([outwards, past_the_beam, looper]), np.repeat([7, 8, 20], 12)
    shuffled = np.random.default_rng(0).permutation(36)
    order = shuffled[along_paths(points[shuffled], group[shuffled])].reshape(3, 12)
    assert order[0].tolist() == list(range(12))
    assert (abs(np.diff(order)) == 1).all()
