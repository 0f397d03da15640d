import re
import shutil

import numpy as np
import pytest

from gnnpipe.event import Event
from gnnpipe.frame import Frame
from gnnpipe.io.readers.trackml import write_event, write_truth
from gnnpipe.kernels.edges.trajectory import Trajectory
from tests.evaluation.toy import toy_event
from tests.inspection.small_run import BIG, contents, gnnpipe, report, save_windows


def story(runs, *words, run="dumped"):
    return report("explain", runs / run, "--event", 7, "--truth", runs / "events", *words)


def test_a_found_particle_has_its_hits_and_every_score(runs):
    found = story(runs, "--particle", 1)
    assert (found["outcome"], found["perfect"], found["replayed"]) == ("found", True, False)
    assert [hit["hit_id"] - BIG for hit in found["hits"]] == [0, 1, 2, 3]
    assert [stage["score"] for stage in found["edges"][0]["stages"]] == pytest.approx([4.595, *[0.99] * 4], abs=1e-3)


@pytest.mark.parametrize("run", ["dumped", "plain"])
@pytest.mark.parametrize(
    ("particle", "position", "cause", "reason"),
    [(2, 1, "cut", "score 0.2 is below the cut, 0.5"), (3, 2, "limit", "best 11 edges, and score 0.6 ranks 12 of 12")],
)
def test_the_stage_that_lost_it_with_or_without_dumps(runs, run, particle, position, cause, reason):
    before = contents(runs / run)
    found = story(runs, "--particle", particle, run=run)
    assert (found["lost_at"]["stage"]["position"], found["lost_at"]["cause"]) == (position, cause)
    assert reason in found["lost_at"]["reason"]
    assert found["edges"][0]["fates"][0]["reason"] == "too few hits: it joined a cluster of 2, and min_hits is 3"
    assert found["replayed"] == (run == "plain")
    assert contents(runs / run) == before


def test_the_rival_that_won(runs):
    found = story(runs, "--particle", 4)
    (fate,) = found["edges"][2]["fates"]
    assert (found["outcome"], found["perfect"], fate["cause"]) == ("found", False, "conflict")
    assert (fate["rival"]["hits"], fate["rival"]["particles"]) == ([BIG + 14, BIG + 16], [4, "noise"])
    assert fate["rival"]["score"] == pytest.approx(0.8)


@pytest.mark.parametrize(
    ("rule", "particle", "track"), [("double", "found", "matched"), ("perfect", "lost", "fragment")]
)
def test_the_verdicts_follow_the_matching(runs, rule, particle, track):
    assert story(runs, "--particle", 4, "--matching", rule)["outcome"] == particle
    assert story(runs, "--track", 2, "--matching", rule)["outcome"] == track


def test_lhcb_s_matching_counts_no_track_of_three_hits_without_its_flags(folder):
    loss = report("explain", folder / "out", "--particle", 1, "--matching", "lhcb")["lost_at"]
    assert loss["reason"] == "too few hits: it left 3, and a track needs 4"


def test_a_merged_particle_names_the_false_edge(runs, tmp_path):
    graph = shutil.copytree(runs / "graph", tmp_path / "graph")
    edges = np.load(graph / "edge_index.npy")
    edges[:, -1] = 14, 0
    np.save(graph / "edge_index.npy", edges)
    (tmp_path / "config.yaml").write_text("stages: [{type: connected_components}]")
    gnnpipe(
        "run", tmp_path / "config.yaml", "--input", graph, "--output", tmp_path / "out", "--dump", "--device", "cpu"
    )
    loss = story(runs, "--particle", 1, run=tmp_path / "out")["lost_at"]
    assert (loss["cause"], loss["rival"]["hits"]) == ("merged", [BIG + 14, BIG])
    assert story(runs, "--track", 1, run=tmp_path / "out")["outcome"] == "fake"


def test_tracks_and_hits_need_no_truth(runs):
    track = report("explain", runs / "dumped", "--track", 2)
    assert (sorted(hit["hit_id"] - BIG for hit in track["hits"]), track["outcome"]) == ([12, 13, 14, 16], None)
    assert story(runs, "--track", 2)["particles"][0] == {"particle": 4, "shared": 3, "hits": 4}
    hit = report("explain", runs / "dumped", "--hit", BIG + 15)
    assert hit["edges"][0]["fates"][0]["rival"]["hits"] == [BIG + 14, BIG + 16]
    assert story(runs, "--hit", BIG + 5)["edges"][1]["fates"][0]["cause"] == "cut"


def test_without_a_replay_it_does_not_guess(runs):
    found = story(runs, "--particle", 2, "--no-replay", run="plain")
    assert (found["outcome"], found["lost_at"]["cause"]) == ("lost", "not dumped")
    assert "not replayed" in found["notes"][0]


@pytest.mark.parametrize(("particle", "cause", "reason"), [(2, "gate", "smallest kink"), (3, "windows", "z0 = 500 mm")])
def test_windows_and_gate_by_the_runs_own_truth(folder, particle, cause, reason):
    loss = report("explain", folder / "out", "--particle", particle)["lost_at"]
    assert (loss["stage"]["type"], loss["cause"]) == ("layer_graph", cause)
    assert reason in loss["reason"]


def test_the_windows_and_gate_of_chords_between_planes(tmp_path):
    """One particle goes straight, one has a kink, and one is too steep."""
    event, truth = toy_event(np.repeat([1, 2, 3], 3))
    hits = {"x": [0, 1, 2, 100, 101, 109, 200, 250, 300], "y": np.repeat([10, 20, 30], 3), "z": [100, 200, 300] * 3}
    write_event(tmp_path / "events", Event(0, {**event.hits, **{key: np.float32(each) for key, each in hits.items()}}))
    write_truth(tmp_path / "events", 0, truth)
    save_windows(tmp_path, trajectory=Trajectory("chord", Frame("planes", flight="forward")))
    (tmp_path / "config.yaml").write_text(
        "stages: [{type: layer_graph, windows: windows.npz}, {type: connected_components}]"
    )
    gnnpipe("run", tmp_path / "config.yaml", "--input", tmp_path / "events", "--output", tmp_path / "out", "--dump")
    straight, kinked, steep = (report("explain", tmp_path / "out", "--particle", each)["lost_at"] for each in (1, 2, 3))
    assert (straight, kinked["cause"], steep["cause"]) == (None, "gate", "windows")
    # The kink is 0.07 rad, and each of its edges has a variance of 1e-5.
    assert float(re.search(r"chi2 (\d+), above 10", kinked["reason"])[1]) == pytest.approx(0.07**2 / 2e-5, rel=0.02)
    assert "the slope in u = 0.5 is outside the window, -0.1 to 0.1" in steep["reason"]


def test_a_particle_that_no_pass_reached_is_lost_in_the_last(folder):
    first = "{type: layer_graph, windows: windows.npz}, {type: connected_components}"
    (folder / "two.yaml").write_text(f"stages: [{first}, {first.replace('.npz', '.npz, hits: unused')}]")
    paths = ["--input", folder / "events", "--output", folder / "two"]
    gnnpipe("run", folder / "two.yaml", *paths, "--dump", "--device", "cpu")
    found = report("explain", folder / "two", "--particle", 3)
    assert (found["lost_at"]["stage"]["position"], found["lost_at"]["cause"]) == (2, "windows")
    assert [each["stage"]["position"] for each in found["setbacks"]] == [0, 2]


def test_a_changed_model_is_not_replayed(folder):
    shutil.rmtree(folder / "out/dump")
    save_windows(folder, max_z0=900)
    found = report("explain", folder / "out", "--particle", 3)
    assert (found["outcome"], found["replayed"]) == ("lost", False)
    assert "windows.npz has changed since the run" in found["notes"][0]


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ([], "Pass one of"),
        (["--hit", 1, "--track", 1], "Pass one of"),
        (["--particle", 1], "pass --truth"),
        (["--track", 3], "no track 3"),
        (["--hit", 2**70], "no hit"),
        (["--hit", BIG, "--event", 8], "no event 8; it has 7"),
    ],
)
def test_bad_usage(runs, words, cause):
    assert cause in gnnpipe("explain", runs / "dumped", *words, status=2).stderr
