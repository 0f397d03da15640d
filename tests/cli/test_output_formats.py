"""From `gnnpipe run` through each output format to `gnnpipe evaluate`."""

import json
import sys

import numpy as np
import pandas as pd
import pytest
import torch
from click.testing import CliRunner

from gnnpipe.cli import main
from gnnpipe.io.readers.trackml import write_truth
from gnnpipe.io.tracks.formats import FORMATS
from gnnpipe.truth import Particles, Truth
from tests.toy import BIG, Project, toy_event, toy_stages

FILES = ["*-tracks.csv", "*-tracks.parquet", "*-tracks.root", "submission.csv", "*-prototracks.csv", "*-graph.pyg"]


def evaluate(*arguments, status=0):
    result = CliRunner().invoke(main, ["evaluate", "--json", *map(str, arguments)])
    assert result.exit_code == status, result.output
    return json.loads(result.stdout) if status == 0 else result.stderr


@pytest.fixture
def project(tmp_path):
    """The second particle also made the lone hits, so only the first is found exactly."""
    project, ones = Project(tmp_path), np.ones(2)
    particles = Particles(np.array([1, 2]), np.zeros((2, 3)), np.array([[2.0, 0, 0]] * 2), ones, np.array([13, 13]))
    for number in (1, 2, 3):
        labels = np.array([1, 2, 1, 2, 2, 1] + [2] * number)
        write_truth(project.events, number, Truth(toy_event(number, number).hits["hit_id"], labels, particles))
    project.write_config(toy_stages(), formats=[name for name in FORMATS if name != "analysis"])
    return project


def test_every_format_scores_the_same(project):
    project.run()
    expected = evaluate(project.events, project.out)
    assert [expected[key] for key in ("events", "tracks", "perfect_1", "targets_1")] == [3, 6, 0.5, 6]
    for pattern in FILES:
        assert evaluate(project.events, project.out / pattern) == expected, pattern
    for pattern in FILES:
        assert evaluate(project.events, project.out) == expected, pattern
        for path in project.out.glob(pattern):
            path.unlink()
    assert "no tracks of the events 1-3" in evaluate(project.events, project.out, status=2)


def test_the_graph_has_the_inputs_rows_and_every_pass(project):
    stages = toy_stages()
    project.write_config([*stages, stages[0], stages[1], {"type": "edge_limit", "max_edges": 0}], formats="graph,pyg")
    project.run()
    edges = pd.read_csv(project.out / "event000000001-gnn-graph.csv")
    assert sorted(zip(edges.edge0, edges.edge1, strict=True)) == [(0, 5), (1, 4), (2, 0), (4, 3)]
    assert edges.weight.tolist() == pytest.approx([1 / (1 + np.exp(-4))] * 4)
    data = torch.load(project.out / "event000000001-graph.pyg", weights_only=False)
    assert sorted(data.hit_id[data.edge_index].T.tolist()) == [[5, BIG], [11, 12], [12, 3], [70, 5]]


def test_graphs_without_tracks_are_written_scored_and_taken_back(project):
    project.write_config(toy_stages()[:-1], formats=["pyg"])
    project.run()
    assert [stage["purity"] for stage in evaluate(project.events, project.out)["stages"]] == [1]
    project.write_config(toy_stages()[-1:])
    project.run("--input", project.out / "*.pyg", "--output", project.folder / "again")
    assert project.tracks(2, project.folder / "again") == {frozenset({70, 5, BIG}), frozenset({11, 12, 3})}


def test_the_submission_is_whole_after_shards_and_resumes(project):
    project.run("--output", project.folder / "serial")
    whole, submission = (project.folder / "serial/submission.csv").read_bytes(), project.out / "submission.csv"
    project.run("--shard", "1/2")
    assert set(pd.read_csv(submission).event_id) == {2}
    project.run("--shard", "0/2")
    assert submission.read_bytes() == whole
    assert pd.read_csv(submission).groupby("event_id").size().to_dict() == {1: 7, 2: 8, 3: 9}
    for lost in (submission, project.out / "event000000002-tracks.csv", project.out / "event000000003-tracks.root"):
        lost.unlink()
        project.run()
        assert lost.exists()
        assert submission.read_bytes() == whole
    project.run("--overwrite", "--set", "formats=[csv]")
    assert {path.name.partition("-")[2] for path in project.out.glob("*.*")} == {"tracks.csv", ""}
    assert not submission.exists()


def test_a_missing_extra_is_found_before_any_event(project, monkeypatch):
    project.run()
    monkeypatch.setitem(sys.modules, "uproot", None)
    assert ".[root]" in project.run("--output", project.folder / "other", status=2).stderr
    assert not (project.folder / "other").exists()
    assert ".[root]" in evaluate(project.events, project.out / "*.root", status=2)


def test_choosing_events(project):
    project.run("--events", "2-3")
    assert evaluate(project.events, project.out)["events"] == 2
    assert evaluate(project.events, project.out, "--events", "3")["events"] == 1
    assert "event000000001-tracks.csv: the file is missing" in evaluate(
        project.events, project.out, "--events", "1-2", status=1
    )
    assert "the events are 1-3" in evaluate(project.events, project.out, "--events", "8-9", status=2)


def test_truth_in_a_flat_table_is_read_by_the_runs_mapping_or_by_anothers(project):
    hits = pd.DataFrame(toy_event().hits).rename(columns={"x": "first", "y": "second", "z": "third"})
    table = project.folder / "table.csv"
    hits.assign(made_by=[1, 2, 1, 2, 2, 1, 0], pt=2.0).to_csv(table, index=False)
    columns = {"x": "first", "y": "second", "z": "third"}
    project.write_config(toy_stages(), input="table.csv", table={"columns": columns})
    project.run()
    assert "particle_id" in evaluate(table, project.out, status=2)
    assert evaluate(table, project.out, "--set", "table.columns.particle_id=made_by")["perfect_1"] == 1

    config = project.folder / "table.yaml"
    config.write_text(json.dumps({"table": {"columns": columns | {"particle_id": "made_by"}}}))
    tracks = (project.out / "event000000000-tracks.csv").rename(project.folder / "mine.csv")
    assert evaluate(table, tracks, "--config", config)["perfect_1"] == 1
    assert "max_hits" in evaluate(table, tracks, "--config", config, "--set", "limits.max_hits=3", status=1)
    assert "unknown key" in evaluate(table, tracks, "--set", "table.colums.x=first", status=2)
    assert "only the keys" in evaluate(table, tracks, "--set", "device=cpu", status=2)


def test_older_acts_events_get_their_geometry_from_a_config(shared, tmp_path):
    for path in (shared / "data/acts/older").iterdir():
        (tmp_path / path.name.replace("detectors", "surfaces")).write_bytes(path.read_bytes())
    tracks, config = tmp_path / "found.csv", tmp_path / "reading.yaml"
    tracks.write_text("trackId,measurementId\n0,0\n0,1\n0,2\n")
    assert "set `detector`" in evaluate(tmp_path, tracks, status=1)
    config.write_text("detector: surfaces.csv.gz")
    assert evaluate(tmp_path, tracks, "--config", config)["tracks"] == 1
