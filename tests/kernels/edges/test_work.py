"""A search's work is estimated before it is done, and too much is refused."""

import re
from pathlib import Path

import numpy as np
import pytest

from gnnpipe import Event, EventError, Graph, Pipeline, load_config, read_events
from gnnpipe.kernels.edges import work
from gnnpipe.kernels.edges.radius_graph import radius_graph
from gnnpipe.limits import Limits, applying_limits, most_combinations

STORED = Path(__file__).parents[2] / "release/0.1.0"


@pytest.fixture(scope="module")
def demo():
    return Event(0, dict(next(read_events(load_config("demo").input)).hits))


def estimate(run, **limits):
    """The figure in the refusal."""
    with applying_limits(Limits(**limits)), pytest.raises(EventError, match=f"limits.{next(iter(limits))}") as refusal:
        run()
    return float(re.search(r"(?:about|would have) (\S+)", str(refusal.value))[1].replace(",", ""))


def builder(context, event, config="trackml-fast", *changes):
    stage = load_config(config, changes).stages[0]
    stage.load(context)
    return lambda: context.download(stage(Graph.from_event(event, context), context).edge_index)


def triplets_in(edges):
    return np.bincount(edges[0], minlength=edges.max() + 1)[edges[1]].sum()


def test_the_estimates_of_triplets_are_near_their_number(context, demo):
    doublets = builder(context, demo, "trackml-fast", "stages.0.gate=false")()
    expected = triplets_in(doublets)
    assert estimate(builder(context, demo), max_combinations=1000) == pytest.approx(expected, rel=0.4)
    found = estimate(
        lambda: work.check_graph_triplets(context, context.upload(doublets), len(demo)), max_combinations=9
    )
    assert found == pytest.approx(expected, rel=0.2)
    with applying_limits(Limits(max_combinations=2 * int(expected))):
        assert builder(context, demo)().size


def test_a_large_events_doublets_are_estimated_before_they_are_counted(context, demo, monkeypatch):
    expected = builder(context, demo, "trackml-fast", "stages.0.gate=false")().shape[1]
    monkeypatch.setattr(work, "QUICKLY_COUNTED_HITS", 1000)
    found = estimate(builder(context, demo), max_edges=1000)
    assert expected != found == pytest.approx(expected, rel=0.4)


def test_a_whole_event_in_a_thin_wedge_is_refused_by_default(demo):
    hits = {name: np.tile(column, 8) for name, column in demo.hits.items()}
    r, phi = np.hypot(hits["x"], hits["y"]), np.random.default_rng(0).uniform(0, 0.05, len(hits["x"]))
    hits |= {"x": r * np.cos(phi), "y": r * np.sin(phi), "hit_id": np.arange(len(r))}
    with pytest.raises(EventError, match=r"limits.max_combinations = 1e\+10"):
        Pipeline(load_config("trackml-fast", ["device=cpu"])).run(Event(0, hits))


def test_the_default_lets_ten_times_the_pile_up_through():
    """Ten overlaid TrackML events without cells have 6.3e10 triplets in the first pass of `trackml`."""
    assert most_combinations(1_250_000) > 10 * 6.3e10
    assert most_combinations(50_000_000) == 10**12


def test_a_star_is_refused(context):
    leaves, hub = np.arange(1, 300_001), np.zeros(150_000, np.int64)
    edges = np.stack([np.append(leaves[::2], hub), np.append(hub, leaves[1::2])])
    found = estimate(lambda: work.check_graph_triplets(context, context.upload(edges), 1000), max_combinations=10**10)
    assert found == pytest.approx(150_000**2, rel=0.05)


def test_a_module_maps_pairs_are_counted_before_they_are_tried(context):
    event = next(read_events(STORED / "barrel.csv.gz"))
    run = builder(context, event, STORED / "modules/config.yaml")
    pairs = estimate(run, max_combinations=1)
    assert run().shape[1] <= pairs < len(event) ** 2 / 4


def test_neighbours_in_many_dimensions_are_refused_and_in_few_are_found(context):
    def search(dimensions):
        points = np.random.default_rng(0).random((2000, dimensions), np.float32)
        return radius_graph(context, context.upload(points), 10.0, 3)

    assert estimate(lambda: search(64), max_combinations=10**6) == pytest.approx(2000**2, rel=0.1)
    with applying_limits(Limits(max_combinations=10**6)):
        assert search(2).shape[1] >= 3000
