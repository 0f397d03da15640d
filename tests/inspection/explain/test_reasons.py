"""What `explain` says of the stages other than cuts and `best_first`, and of dumps and truth that are incomplete."""

from dataclasses import replace

import numpy as np
import pytest

from gnnpipe.io.readers.labelled import LabelledSource
from gnnpipe.io.readers.trackml import write_event, write_truth
from gnnpipe.models.module_map import ModuleMapModel
from gnnpipe.models.standard import DEFAULT_FEATURES, Design, Embedding
from gnnpipe.truth import UNLABELLED
from tests.inspection.small_run import BIG, SCORES, STAGES, gnnpipe, report, small_event


def run(folder, config, events, *options):
    (folder / "config.yaml").write_text(config)
    gnnpipe("run", folder / "config.yaml", "--input", events, "--output", folder / "out", "--device", "cpu", *options)
    return folder / "out"


def fates(out, truth, particle, *options):
    edges = report("explain", out, "--particle", particle, "--truth", truth, *options)["edges"]
    return [edge["fates"][0] for edge in edges]


def test_a_module_map_says_what_it_lacks(tmp_path):
    event, truth = small_event()
    modules = np.int32([0, 0, 0, 0, 1, 0, 0, 9, *[0] * 9])
    write_event(tmp_path / "events", replace(event, hits={**event.hits, "module_id": modules}))
    write_truth(tmp_path / "events", 7, truth)
    bounds = np.tile(np.float32([-1000, 1000]), (3, 4, 1))
    bounds[1, 0] = 50, 60
    ModuleMapModel(
        layers=(1 << 32) + np.arange(1, 5),
        extents=np.tile([0.0, 1000, -1000, 1000], (4, 1)),
        modules=np.array([0, 1, 1 << 32, 2 << 32, 3 << 32]),
        doublets=np.int32([[0, 2], [2, 3], [3, 4]]),
        doublet_bounds=bounds,
        triplets=np.zeros((0, 2), np.int32),
        triplet_bounds=np.zeros((0, 2, 2), np.float32),
    ).save(tmp_path / "map.npz")
    out = run(tmp_path, "stages: [{type: module_map, model: map.npz}]", tmp_path / "events")
    found = fates(out, tmp_path / "events", 2)
    assert [fate["cause"] for fate in found] == ["link", "windows", "module"]
    assert "outside the doublet's cut, 50 to 60" in found[1]["reason"]
    assert fates(out, tmp_path / "events", 1)[0]["cause"] == "triplet"


@pytest.mark.parametrize(
    ("settings", "cause"), [("radius: 1e-9", "radius"), ("radius: 1e9, neighbours: 1", "neighbours")]
)
def test_an_embedding_gives_the_distance(runs, tmp_path, settings, cause):
    design = Design(features=DEFAULT_FEATURES, scales=None, width=8, depth=1, outputs=4, extent=(30, 400, 500))
    Embedding.seeded(design, 0).save(tmp_path / "net.safetensors")
    out = run(tmp_path, f"stages: [{{type: metric_learning, model: net.safetensors, {settings}}}]", runs / "events")
    lost = [fate for particle in (1, 2, 3) for fate in fates(out, runs / "events", particle) if fate["lost"]]
    assert {fate["cause"] for fate in lost} == {cause}


def test_a_junction_names_its_winner_and_a_first_limit_the_edges_place(runs, tmp_path):
    stages = "stages: [{type: junction_removal}, {type: edge_limit, max_edges: 10}]"
    found = fates(run(tmp_path, stages, runs / "graph", "--dump"), runs / "events", 4)
    assert [fate["cause"] for fate in found] == ["kept", "limit", "junction"]
    assert "the first 10 edges, and this is number 11 of 12" in found[1]["reason"]
    assert found[2]["rival"]["hits"] == [BIG + 14, BIG + 16]


def write_acts_graph(folder, scores):
    """ACTS's graph of the small event, whose nodes are the rows of the hits beside it."""
    write_event(folder, small_event()[0])
    rows = (f"{source},{target},{score}\n" for (source, target), score in scores.items())
    (folder / "event000000007-gnn-graph.csv").write_text("edge0,edge1,weight\n" + "".join(rows))
    return folder


@pytest.mark.parametrize("options", [[], ["--dump"]])
def test_a_graph_that_came_as_a_file_is_part_of_the_story_and_can_be_scanned(runs, tmp_path, options):
    graph = write_acts_graph(tmp_path / "graph", {edge: score for edge, score in SCORES.items() if edge != (9, 10)})
    out = run(tmp_path, "stages: [{type: score_cut, cut: 0.5}, {type: connected_components}]", graph, *options)
    cut, absent = (report("explain", out, "--particle", each, "--truth", runs / "events")["lost_at"] for each in (2, 3))
    assert cut["reason"].endswith("score 0.2 is below the cut, 0.5")
    assert (absent["cause"], absent["stage"]["type"]) == ("input", "input")
    points = report("scan", out, "0.1,0.5", "--device", "cpu")["points"]
    assert [point["edges"] for point in points] == [12, 11]


@pytest.mark.parametrize(
    ("scores", "cause", "reason", "rival"),
    [
        ({(0, 1): 0.005}, "cut", "score 0.005 is not above the walk's cut, 0.01", None),
        ({(0, 1): 0.9, (1, 2): 0.005}, "too few hits", "a cluster of 2, and min_hits is 3", None),
        ({(0, 1): 0.05, (0, 5): 0.9}, "cut", "score 0.05 is not above the walk's follow, 0.1", None),
        ({(0, 1): 0.9, (0, 5): 0.8}, "too few hits", "no path of min_hits, 3", None),
        ({(0, 1): 0.5, (1, 2): 0.9, (5, 0): 0.8}, "rival", "not above the walk's branch, 0.6", [5, 0]),
        ({(1, 0): 0.9, (0, 5): 0.7, (5, 6): 0.9}, "rival", "a rival won", [0, 5]),
        ({(0, 1): 0.9, (0, 2): 0.8, (2, 3): 0.9, (0, 5): 0.7}, "rival", "a rival won", [0, 2]),
    ],
)
def test_why_a_walk_left_an_edge_out(runs, tmp_path, scores, cause, reason, rival):
    out = run(tmp_path, "stages: [{type: walkthrough}]", write_acts_graph(tmp_path / "graph", scores), "--dump")
    fate = fates(out, runs / "events", 1)[0]
    assert (fate["cause"], fate["rival"] and [hit - BIG for hit in fate["rival"]["hits"]]) == (cause, rival)
    assert reason in fate["reason"]


def test_an_outward_junction_names_a_winner_that_points_inward(runs, tmp_path):
    graph = write_acts_graph(tmp_path / "graph", {(0, 1): 0.6, (5, 0): 0.9})
    out = run(tmp_path, "stages: [{type: junction_removal, direction: outward}]", graph)
    assert fates(out, runs / "events", 1)[0]["rival"]["hits"] == [BIG + 5, BIG]


def test_a_particle_on_one_layer_is_not_blamed_on_the_graph(runs, tmp_path):
    event, truth = small_event()
    write_event(tmp_path, event)
    write_truth(tmp_path, 7, replace(truth, particle_id=np.isin(np.arange(17), [0, 4, 8]).astype(np.int64)))
    loss = report("explain", runs / "dumped", "--particle", 1, "--truth", tmp_path)["lost_at"]
    assert (loss["stage"], loss["reason"]) == (None, "all its hits are on one layer, so it has no true edge")


def test_a_gap_in_the_dumps_is_not_blamed_on_the_next_stage(runs, tmp_path):
    out = run(tmp_path, STAGES, runs / "graph", "--dump-stages", "limit")
    assert fates(out, runs / "events", 2, "--no-replay")[1]["cause"] == "not dumped"
    assert fates(out, runs / "events", 2)[1]["cause"] == "cut"


def test_unlabelled_hits_may_be_a_soft_particles_own(runs, tmp_path):
    event, truth = small_event()
    labels = np.where(np.isin(np.arange(17), [3, 16]), UNLABELLED, truth.particle_id)
    write_event(tmp_path, event)
    soft = replace(truth.particles, momentum=truth.particles.momentum / 10)
    write_truth(tmp_path, 7, replace(truth, particle_id=labels, particles=soft))
    found = report("explain", runs / "dumped", "--particle", 1, "--truth", tmp_path)
    assert (found["outcome"], found["perfect"]) == ("found", True)
    assert report("inspect", runs / "dumped", "--truth", tmp_path)["truth"]["partly_labelled"]


def test_a_run_that_cuts_every_edge(runs, tmp_path):
    out = run(tmp_path, STAGES.replace("cut: 0.5", "cut: 1"), runs / "graph", "--dump")
    assert [fate["cause"] for fate in fates(out, runs / "events", 1)] == ["cut"] * 3
    assert report("inspect", out, "--stage", 3, "--truth", runs / "events")["truth"]["purity"] is None
    assert report("inspect", out, "--truth", runs / "events")["truth"]["fake"] is None
    assert report("diff", out, runs / "dumped", status=1)["events"][0]["final"]["tracks"]["only_b"] == 2


def test_particles_go_by_the_inputs_own_ids_where_those_start_at_zero(runs, monkeypatch):
    event, truth = small_event()
    monkeypatch.setattr(LabelledSource, "read", lambda *_, **__: (event, replace(truth, id_shift=1)))
    words = ["explain", runs / "dumped", "--truth", runs / "events"]
    assert [(hit["hit_id"] - BIG, hit["particle"]) for hit in report(*words, "--particle", 0)["hits"]] == [
        (at, 0) for at in range(4)
    ]
    assert "It matches particle 0" in gnnpipe(*words, "--track", 1).stdout
    assert "It is from particle 0" in gnnpipe(*words, "--hit", BIG).stdout
    assert "It is noise" in gnnpipe(*words, "--hit", BIG + 16).stdout
