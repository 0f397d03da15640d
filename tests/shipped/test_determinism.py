"""What must never change a shipped pipeline's tracks."""

import shutil
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

import gnnpipe
from gnnpipe.event import Cells
from tests.shipped.conftest import TRACKML_CONFIGS
from tests.toy import members

HITS = "event000000000-hits.csv.gz"


@pytest.fixture(scope="module", params=sorted(set(TRACKML_CONFIGS) - {"trackml"}))
def config(request):
    """`trackml-displaced` has all the stages of `trackml`, which test_files.py checks."""
    return request.param


@pytest.fixture(scope="module")
def dumped(config, run, checkout, tmp_path_factory):
    output = tmp_path_factory.mktemp("dumped")
    results = run(config, checkout / "data/demo" / HITS, output, "--dump")
    assert len({line.split(b",")[1] for line in results["event000000000-tracks.csv"].splitlines()}) > 500
    return output, results


@pytest.fixture(scope="module")
def pipeline(config):
    return gnnpipe.Pipeline(gnnpipe.load_config(config, ["device=cpu"]))


@pytest.fixture(scope="module")
def event(checkout):
    return next(iter(gnnpipe.read_events(checkout / "data/demo" / HITS)))


def test_a_restart_from_every_dump(config, dumped, run, tmp_path):
    output, results = dumped
    dumps = sorted(output.glob("dump/*/*"))
    assert len(dumps) == len(gnnpipe.load_config(config).stages)
    for position, dump in enumerate(dumps[:-1]):
        assert run(config, dump, tmp_path / dump.name, "--from", position + 1) == results, dump.name
    assert run(config, dumps[-1], tmp_path / "last") == results


def test_one_thread(config, dumped, checkout, tmp_path):
    arguments = ["--input", checkout / "data/demo" / HITS, "--output", tmp_path, "--device=cpu", "--threads=1"]
    subprocess.run([sys.executable, "-m", "gnnpipe.cli", "run", config, *arguments], check=True)
    assert {path.name: path.read_bytes() for path in tmp_path.glob("*.csv")} == dumped[1]


def test_the_absence_of_truth(config, dumped, run, checkout, tmp_path):
    truth = shutil.ignore_patterns("*-truth.*", "*-particles.*", "*.json")
    events = shutil.copytree(checkout / "data/demo", tmp_path / "events", ignore=truth)
    assert run(config, events / HITS, tmp_path / "out") == dumped[1]


def test_row_order_and_the_values_of_ids(pipeline, event):
    random = np.random.default_rng(0)
    new_id = 2**53 + 7 * random.permutation(event.hits["hit_id"].max() + 1)
    rows, cell_rows = random.permutation(len(event)), random.permutation(len(event.cells.hit_id))
    hits = {name: column[rows] for name, column in event.hits.items()}
    cells = {name: column[cell_rows] for name, column in vars(event.cells).items()}
    for table in (hits, cells):
        table["hit_id"] = new_id[table["hit_id"]]
    before, after = pipeline.run(event), pipeline.run(replace(event, hits=hits, cells=Cells(**cells)))
    order = np.argsort(new_id[before.hit_id])
    assert np.array_equal(after.hit_id, new_id[before.hit_id][order])
    assert np.array_equal(after.track_id, before.track_id[order])
    assert np.array_equal(after.order, before.order[order])


def test_the_events_before(pipeline, event):
    first = members(pipeline.run(event))
    pipeline.run(gnnpipe.Event(1, {name: column[::3] for name, column in event.hits.items()}))
    assert members(pipeline.run(event)) == first


@pytest.mark.parametrize("count", [0, 1, 2])
def test_few_hits_are_no_error(pipeline, event, count):
    tracks = pipeline.run(gnnpipe.Event(0, {name: column[:count] for name, column in event.hits.items()}))
    assert tracks.track_id.tolist() == [0] * count


def test_hits_at_one_point_or_on_the_beam_line_are_no_error(config, event):
    pipeline = gnnpipe.Pipeline(gnnpipe.load_config(config, ["device=cpu", "limits.max_misfit=1"]))
    hits = {name: column[::200].copy() for name, column in event.hits.items()}
    for name in "xyz":
        hits[name][::2], hits[name][1::2] = 0, 40
    assert len(pipeline.run(gnnpipe.Event(0, hits)).hit_id) == len(hits["x"])
