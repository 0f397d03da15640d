"""Choosing events, dumps, formats and limits."""

import numpy as np
import pyarrow.parquet
import pytest

from gnnpipe import EventError, load_config
from gnnpipe.graph import Graph
from gnnpipe.io.tracks.formats import EventFile
from tests.toy import toy_stages


def arrays(project, stage="02-sigmoid"):
    return sorted(path.stem for path in (project.out / "dump/event000000001" / stage).glob("*.npy"))


def test_shards_share_out_the_chosen_events(project):
    project.run("--events", "2-", "--shard", "1/2")
    assert list(project.tracks_bytes()) == ["event000000003-tracks.csv"]
    assert "from 1 to 3" in project.run("--events", "7", status=2).stderr
    assert "0-7,12" in project.run("--events", "x", status=2).stderr


@pytest.mark.parametrize(
    ("arguments", "stages", "events"),
    [
        ("--dump-stages the_cut,0", [0, 3], [1, 2, 3]),
        ("--dump-events 2 --dump-events 3", [0, 1, 2, 3, 4], [2, 3]),
        ("--set stages.1.dump=true --dump-events 2", [1], [2]),
        ("--set stages.1.dump=true --dump-stages sigmoid", [1, 2], [1, 2, 3]),
        ("--set stages.1.dump=true --dump --dump-events 2", [0, 1, 2, 3, 4], [2]),
        ("--set dump.stages=sigmoid --set dump.events=1 --dump-events 3", [2], [3]),
        ("--set dump.stages=sigmoid --set dump.events=1 --dump", [0, 1, 2, 3, 4], [1, 2, 3]),
    ],
)
def test_chosen_stages_and_events_are_dumped(project, arguments, stages, events):
    project.run(*arguments.split())
    found = {number: [int(name[:2]) for name in project.dumps(number)] for number in (1, 2, 3)}
    assert found == {number: stages if number in events else [] for number in (1, 2, 3)}
    assert "3 skipped" in project.run(config=project.out / "config.yaml").stdout


def test_later_runs_add_arrays_to_a_dump_and_take_none_away(project):
    project.run("--dump-arrays", "scores")
    tracks = project.stamps("*-tracks.csv")
    assert arrays(project) == ["scores"]
    project.run("--dump-arrays", "edge_index.npy")
    assert arrays(project) == ["edge_index", "scores"]
    assert "3 skipped" in project.run("--dump-arrays", "scores").stdout
    project.run("--dump")
    assert ("node_features" in arrays(project), project.stamps("*-tracks.csv")) == (True, tracks)
    assert "3 skipped" in project.run("--dump-arrays", "scores").stdout


def test_the_last_graph_of_a_run_without_tracks_stays_whole(project):
    project.write_config(toy_stages()[:3])
    project.run("--dump-arrays", "scores", "--dump-events", "2")
    assert (project.dumps(1), "hit_id" in arrays(project)) == (["02-sigmoid"], True)


def test_misspelt_choices_are_told(project):
    assert "did you mean 'the_cut'" in project.run("--dump-stages", "thecut", status=2).stderr
    assert "did you mean 'scores'" in project.run("--dump-arrays", "score").stderr


def test_what_is_not_dumped_is_not_copied(project, monkeypatch):
    taken, snapshot = [], Graph.snapshot
    monkeypatch.setattr(Graph, "snapshot", lambda *arguments: taken.append(1) or snapshot(*arguments))
    project.run()
    by_the_toy_stages = len(taken)
    project.run("--overwrite", "--dump-stages", "the_cut", "--dump-events", "1")
    assert (by_the_toy_stages, len(taken)) == (6, 6 + 6 + 1)


def test_formats_are_part_of_the_identity_and_a_lost_file_is_made_again(project):
    project.run("--format", "parquet,graph")
    assert "formats were csv, parquet, graph, not csv" in project.run(status=2).stderr
    tracks, lost = project.stamps("*-tracks.csv"), project.out / "event000000002-tracks.parquet"
    lost.unlink()
    assert "1 done, 2 skipped" in project.run("--format", "graph", "--format", "parquet").stdout
    assert (pyarrow.parquet.read_table(lost).num_rows, project.stamps("*-tracks.csv")) == (8, tracks)
    project.run("--overwrite")
    assert sorted(path.name for path in project.out.glob("event*")) == sorted(project.tracks_bytes())


def test_the_graph_of_every_pass_reaches_the_formats(project):
    project.write_config([*toy_stages(), {"type": "tests.toy:Pairs"}, {"type": "edge_limit", "max_edges": 0}])
    project.run("--format", "graph")
    assert len(np.loadtxt(project.out / "event000000001-gnn-graph.csv", delimiter=",", skiprows=1)) == 4


def test_an_event_that_a_format_cannot_hold_fails_alone(project, monkeypatch):
    def refuse_event_2(self, path, result):
        if result.number == 2:
            raise EventError("it does not fit")

    monkeypatch.setattr(EventFile, "write", refuse_event_2)
    assert "event000000002 failed: it does not fit" in project.run("--format", "parquet", status=1).stderr
    assert len(project.tracks_bytes()) == 2


def test_the_table_is_read_as_told_and_is_part_of_the_identity(project):
    (table := project.folder / "table.csv").write_text("hit_id,a,y,z,layer_id\n1,1,0,0,1\n2,2,0,0,2\n3,3,0,0,3\n")
    options = ("--input", table, "--set", "table.columns.x=a")
    project.run(*options)
    assert project.tracks(0) == {frozenset({1, 2, 3})}
    assert "its table was" in project.run(*options, "--set", "table.units=cm", status=2).stderr


@pytest.mark.parametrize(("limit", "failures"), [("max_hits=8", 1), ("max_edges=7", 3), ("max_file_bytes=10", 3)])
def test_an_event_past_a_limit_is_refused_by_name_until_that_is_raised(project, limit, failures):
    project.run("--set", f"limits.{limit}", status=1)
    causes = [failure["cause"] for failure in project.summary()["failed"]]
    assert [f"limits.{limit.partition('=')[0]}" in cause for cause in causes] == [True] * failures
    assert f"{failures} done" in project.run().stdout


def test_set_replaces_a_key_that_the_file_spells_otherwise(project):
    stage = {"type": "metric_learning", "model": "embedding.pt", "rVal": 1}
    project.write_config([stage], cluster={"queue": "short"})
    config = load_config(project.config, ["stages.0.radius=2", "cluster.partition=long"])
    assert (config.stages[0].radius, config.cluster.partition) == (2, "long")
