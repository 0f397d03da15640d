import shutil
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest

from gnnpipe.inspection.diff.edges import Edges, pair_edges
from gnnpipe.io.run.dump import write_dump
from gnnpipe.io.run.dump_reading import read_dump
from tests.inspection.small_run import BIG, STAGES, dump, gnnpipe, report


def changed_copy(runs, folder, position, **changes):
    write_dump(folder, replace(read_dump(dump(runs, position)), **changes), event=7, stage=position, stage_type="any")
    return folder


def test_rows_order_and_numbering_do_not_matter(runs, tmp_path):
    graph, rng = read_dump(dump(runs, 3)), np.random.default_rng(0)
    rows, edges = rng.permutation(17), rng.permutation(11)
    shuffled = changed_copy(
        runs, tmp_path / "shuffled", 3,
        hits={name: column[rows] for name, column in graph.hits.items()},
        edge_index=np.argsort(rows)[graph.edge_index[:, edges]],
        scores=graph.scores[edges],
        track_id=np.array([0, 2, 1])[graph.track_id[rows]],
    )  # fmt: skip
    assert report("diff", dump(runs, 3), shuffled, "--atol", 0)["same"]
    for name in ("scores.npy", "edge_index.npy", "track_id.npy", "node_features.npy"):
        assert report("diff", dump(runs, 3) / name, shuffled / name)["same"]


def test_a_bare_folders_rows_are_not_taken_for_ids(runs, tmp_path):
    for name in ("node_features.npy", "edge_index.npy"):
        shutil.copy(dump(runs, 0) / name, tmp_path)
    assert report("diff", dump(runs, 0) / "edge_index.npy", tmp_path / "edge_index.npy")["same"]


def test_a_nan_is_not_called_a_difference_of_zero(save):
    text = gnnpipe("diff", save("a", [0.5, 0.9]), save("b", [0.5, np.nan]), status=1).stdout
    assert "on one side; the first is at [1]: 0.9 in A, nan in B" in text


def test_edges_pair_as_multisets():
    rng = np.random.default_rng(1)
    for _ in range(100):
        a, b = (Edges(rng.integers(4, size=(2, rng.integers(8))), rng.permutation(6)[:4], None) for _ in range(2))
        ours, theirs = (Counter(map(tuple, each.hit_id[each.index].T.tolist())) for each in (a, b))
        pairing = pair_edges(a, b, undirected=False)
        assert (len(pairing.only_a), len(pairing.only_b)) == ((ours - theirs).total(), (theirs - ours).total())
        np.testing.assert_array_equal(a.hit_id[a.index[:, pairing.in_a]], b.hit_id[b.index[:, pairing.in_b]])


def test_the_first_stage_that_differs_and_what_follows(runs):
    found = report("diff", runs / "dumped", runs / "tight", status=1)
    assert found["first_difference"] == {"position": 1, "name": "cut[b]", "type": "score_cut"}
    assert [(each["key"], each["a"], each["b"]) for each in found["settings"]] == [("cut", 0.5, 0.85)]
    (event,) = found["events"]
    cut = event["stages"][1]
    assert (cut["edges"]["only_a"], cut["edges"]["only_b"], cut["crossed"]["pass_only_a"]) == (3, 0, 3)
    assert cut["edges"]["examples_a"][0]["hits"] == [BIG + 9, BIG + 10]
    assert [(track["lost"], track["gained"]) for track in event["final"]["tracks"]["examples"]] == [([BIG + 16], [])]
    assert report("diff", runs / "dumped", runs / "tight", "--edge-tolerance", 0.25, "--track-tolerance", 0.5)["same"]


def test_runs_without_dumps_are_compared_by_counts_and_tracks(runs):
    assert report("diff", runs / "plain", runs / "dumped")["same"]
    assert report("diff", runs / "plain", runs / "tight", status=1)["first_difference"]["position"] == 1
    files = [runs / name / "event000000007-tracks.csv" for name in ("plain", "tight")]
    assert report("diff", *files, status=1)["tracks"]["only_a"] == 1


def test_an_added_stage_shifts_nothing(runs, tmp_path):
    (tmp_path / "more.yaml").write_text(STAGES.replace("stages:", "stages:\n  - {type: edge_limit, max_edges: 99}"))
    gnnpipe(
        "run",
        tmp_path / "more.yaml",
        "--input",
        runs / "graph",
        "--output",
        tmp_path / "out",
        "--dump",
        "--device",
        "cpu",
    )
    found = report("diff", runs / "dumped", tmp_path / "out")
    assert [(each["position"], each["only_in"]) for each in found["settings"]] == [(0, "B")]
    assert len(found["events"][0]["stages"]) == 4


def test_an_event_in_only_one_run_is_a_difference(runs, tmp_path):
    more = shutil.copytree(runs / "plain", tmp_path / "more")
    shutil.copy(more / "event000000007-tracks.csv", more / "event000000008-tracks.csv")
    assert report("diff", runs / "plain", more, status=1)["events_only_b"] == [8]


def test_tolerances_and_cuts(save):
    a, b = save("a", np.float32([[0.1], [0.5], [0.9]])), save("b", np.float32([0.1, 0.49999, 0.9]))
    found = report("diff", a, b)
    assert (found["scores"]["max_difference"], found["crossed"]["count"]) == (pytest.approx(1e-5, rel=0.01), 1)
    assert report("diff", a, b, "--atol", 0, status=1)["scores"]["largest"]["index"] == [1]
    assert report("diff", a, b, "--atol", 0, "--rtol", 1e-4)["same"]
    assert not report("diff", a, b, "--cut", 0.5, status=1)["same"]


@pytest.mark.parametrize(
    ("a", "b"),
    [
        ([np.nan], [0.5]),
        ([np.inf], [-np.inf]),
        ([BIG], [BIG + 1]),
        ([1.0], [1.0, 2.0]),
        (["a"], ["b"]),
        ([[0], [1]], [[1], [0]]),
    ],
)
def test_differences_that_a_subtraction_would_miss(save, a, b):
    assert not report("diff", save("a", a), save("b", b), status=1)["same"]


def test_direction_can_be_ignored(save):
    a, b = save("a", [[0, 1], [1, 2]]), save("b", [[2, 0], [1, 1]])
    assert report("diff", a, b, status=1)["edges"]["reversed"] == 1
    assert report("diff", a, b, "--undirected")["same"]


def test_a_missing_array_or_another_kind_of_score_is_a_difference(runs, tmp_path):
    bare = changed_copy(runs, tmp_path / "bare", 0, scores=None, score_kind=None)
    assert report("diff", dump(runs, 0), bare, status=1)["arrays"]["scores"]["only_in"] == "A"
    relabelled = changed_copy(runs, tmp_path / "logits", 0, score_kind="logits")
    assert report("diff", dump(runs, 0), relabelled, status=1)["scores"]["kinds"] == ["probabilities", "logits"]


@pytest.mark.parametrize(
    ("other", "options", "cause"),
    [("nowhere", [], "no such"), ("graph", [], "two of a kind"), ("plain", ["--atol", "nan"], "finite")],
)
def test_bad_usage_is_not_a_difference(runs, other, options, cause):
    assert cause in gnnpipe("diff", runs / "plain", runs / other, *options, status=2).stderr


def test_edges_of_any_name_in_two_folders(save):
    a, b = save("a/after_filter", [[0, 1, 2], [1, 2, 3]]), save("b/after_filter", [[2, 0, 1], [3, 1, 2]])
    assert report("diff", a.parent, b.parent)["same"]
    save("b/after_filter", [[2, 0], [3, 1]])
    assert report("diff", a.parent, b.parent, status=1)["arrays"]["after_filter"]["only_a"] == 1
