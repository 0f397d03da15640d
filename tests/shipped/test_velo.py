"""The configs for LHCb's vertex detector, on events that they were not trained on."""

import runpy
from dataclasses import replace
from itertools import islice

import numpy as np
import pytest

from gnnpipe import Pipeline, load_config, read_events
from tests.support.agreement import compare

PUBLISHED = {
    "velo": {"long": 0.9959, "all": 0.9718, "electrons": 0.9723, "ghosts": 0.0083, "clones": 0.0127},
    "velo-timed": {"all": 0.9767, "ghosts": 0.0078, "clones": 0.0033},
}
SAMPLES = {"velo": "data/velo/test", "velo-timed": "data/velo/timed-test"}


@pytest.fixture(params=PUBLISHED)
def config(request):
    return request.param


@pytest.fixture
def event(config, shared):
    """Half of an event, for speed."""
    event = next(islice(read_events(shared / SAMPLES[config]), 1, None))
    return replace(event, hits={name: column[event.hits["y"] > 0] for name, column in event.hits.items()})


def test_the_published_figures_by_the_reference_scorer(config, run, shared, tmp_path):
    run(config, shared / SAMPLES[config], tmp_path)
    result = runpy.run_path(shared / "tools/lhcb_score.py")["score"](shared / SAMPLES[config], tmp_path)
    assert {name: result[name] for name in PUBLISHED[config]} == pytest.approx(PUBLISHED[config], abs=0.003)


def test_a_restart_from_every_dump(run, shared, tmp_path):
    results = run("velo", shared / SAMPLES["velo"], tmp_path / "whole", "--events", 400, "--dump")
    rows = [line.split(b",")[0] for line in results["event000000400-tracks.csv"].splitlines()]
    assert len(rows) > len(set(rows)), "no hit is shared"
    for dump in sorted(tmp_path.glob("whole/dump/*/*")):
        assert run("velo", dump, tmp_path / dump.name) == results, dump.name


def test_the_order_of_the_rows_changes_nothing(config, event):
    pipeline, rows = Pipeline(load_config(config, ["device=cpu"])), np.random.default_rng(0).permutation(len(event))
    shuffled = replace(event, hits={name: column[rows] for name, column in event.hits.items()})
    np.testing.assert_array_equal(pipeline.run(shuffled).track_id, pipeline.run(event).track_id)


def test_the_twins_give_the_cpus_tracks(config, event, twins):
    agreements = list(compare(load_config(config), event, twins))
    assert [each for each in agreements if not each.holds] == []
    assert agreements[-1].tracks > 20
