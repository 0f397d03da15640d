import shutil
import struct
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from gnnpipe.errors import ConfigError
from gnnpipe.inspection.describe.histogram import add_histograms, score_histogram
from gnnpipe.inspection.target import load_dump
from gnnpipe.io.run.dump import write_dump
from gnnpipe.io.run.dump_reading import read_dump
from tests.inspection.small_run import BIG, SCORES, dump, gnnpipe, report


def save_as_acts(path, array):
    """Always two dimensions, and a header that leaves the data unaligned."""
    header = f"{{'descr': '{array.dtype.str}', 'fortran_order': False, 'shape': {array.shape}, }}"
    header += " " * (16 - (10 + len(header)) % 16) + "\n"
    path.write_bytes(b"\x93NUMPY\x01\x00" + struct.pack("<H", len(header)) + header.encode() + array.tobytes())
    return path


def test_edges_of_any_name_are_recognised_and_counted(tmp_path):
    edges = np.array([(0, 1), (2, 1), (2, 1), (2, 3), (3, 2), (5, 5)]).T
    graph = report("inspect", save_as_acts(tmp_path / "after_filter.npy", edges))["graph"]
    counts = ("edges", "undirected_edges", "self_loops", "duplicate_edges", "reversed_edges", "isolated_nodes")
    assert [graph[key] for key in counts] == [6, 4, 1, 1, 1, 1]
    assert graph["degree"] == {"min": 0, "mean": 2, "max": 4, "max_in": 3, "max_out": 3}


def test_scores_and_features_with_nans(tmp_path):
    scores = report("inspect", save_as_acts(tmp_path / "a.npy", np.float32([[0], [0.5], [1], [np.nan]])))
    assert (scores["nan"], scores["max"], scores["scores"]["nan"]) == (1, 1, 1)
    assert np.flatnonzero(scores["scores"]["counts"]).tolist() == [0, 10, 19]
    features = report("inspect", save_as_acts(tmp_path / "b.npy", np.float32([[1, np.nan], [3, np.inf], [2, 7]])))
    assert [[each[key] for key in ("min", "max", "nan", "inf")] for each in features["columns"]] == [
        [1, 3, 0, 0],
        [7, 7, 1, 1],
    ]


@pytest.mark.parametrize(
    "values",
    [
        np.zeros((2, 0), np.int64), np.zeros((0, 1), np.float32), np.zeros((0, 3)), np.float32(3), np.ones((2, 2, 2)),
        np.full((3, 1), np.nan), np.array(["a"]), np.array([True]), np.array([[-1], [2**62]]), np.float16([[3], [9]]),
        np.array([[1, 2], [2**63, 0]], ">u8"), np.array([-1e308, 1e308]), np.full((2, 1), 1e30, np.float32),
    ],
)  # fmt: skip
def test_any_array_is_described_and_equals_itself(save, values):
    path = save("odd", values)
    assert report("inspect", path)["shape"] == list(values.shape)
    assert report("diff", path, path)["same"]


def test_a_dump_has_named_features_and_with_truth_rates(runs):
    found = report("inspect", dump(runs, 1), "--truth", runs / "events")
    assert [column["name"] for column in found["arrays"]["node_features"]["columns"]] == ["r", "phi", "z"]
    assert (found["name"], found["edges"], found["arrays"]["hit_id"]["max"]) == ("cut[b]", 12, BIG + 16)
    assert [found["truth"][key] for key in ("efficiency", "purity")] == pytest.approx([11 / 12] * 2, abs=1e-6)
    assert (sum(found["scores"]["true"]), sum(found["scores"]["false"])) == (11, 1)
    assert report("inspect", runs / "dumped", "--stage", "cut[b]")["path"] == str(dump(runs, 1))


def test_bare_edges_are_rows_of_the_event(runs, save):
    found = report("inspect", save("edges", [[0, 1, 3], [1, 2, 4]]), "--truth", runs / "events")["truth"]
    assert [found["efficiency"], found["purity"]] == pytest.approx([2 / 12, 2 / 3], abs=1e-6)


@pytest.mark.parametrize("path", ["dumped", "plain", "dumped/dump", "dumped/dump/event000000007"])
def test_the_funnel_needs_no_dumps(runs, path):
    assert [stage["edges"] for stage in report("inspect", runs / path)["stages"]] == [13, 12, 11, 11]
    assert "cut[b]" in gnnpipe("inspect", runs / path).stdout


def test_a_runs_rates_are_those_of_evaluate(runs):
    found = report("inspect", runs / "dumped", "--truth", runs / "events")
    expected = report("evaluate", runs / "events", runs / "dumped")
    assert (found["truth"]["eff_0"], found["truth"]["fake"]) == (expected["eff_0"], expected["fake"]) == (0.5, 0)
    for key in ("efficiency", "purity"):
        assert [stage[key] for stage in found["stages"]] == [stage[key] for stage in expected["stages"]]


def test_dumps_moved_out_of_their_run(runs, tmp_path):
    shutil.copytree(dump(runs, 0).parent, tmp_path / "kept", ignore=shutil.ignore_patterns("01-*"))
    assert [(each["position"], each["edges"]) for each in report("inspect", tmp_path / "kept")["stages"]] == [
        (0, 13),
        (2, 11),
        (3, 11),
    ]


def test_input_events_and_tracks_files(runs):
    found = report("inspect", runs / "events", "--truth", runs / "events")
    assert (found["nodes"], found["truth"]["particles"], found["truth"]["noise_hits"]) == (17, 4, 1)
    assert report("inspect", runs / "plain/event000000007-tracks.csv")["tracks"]["tracks"] == 2


def test_a_dump_of_chosen_arrays(runs, tmp_path):
    write_dump(tmp_path / "few", read_dump(dump(runs, 0)), event=7, stage=0, stage_type="sigmoid", arrays=["scores"])
    found = report("inspect", tmp_path / "few")
    assert (found["nodes"], found["edges"], sum(found["scores"]["counts"])) == (17, 13, 13)
    assert "edge_index" in found["omitted"]
    assert report("diff", tmp_path / "few", dump(runs, 0))["same"]


@pytest.mark.parametrize(
    ("name", "damage", "cause"),
    [
        ("scores.npy", lambda path: path.write_bytes(path.read_bytes()[:-4]), "truncated"),
        ("scores.npy", lambda path: np.save(path, np.array([{}], object)), "pickled"),
        ("scores.npy", lambda path: np.save(path, [0.5]), "[13] is needed"),
        ("hit_id.npy", lambda path: path.unlink(), "missing"),
        ("edge_index.npy", lambda path: np.save(path, np.load(path) + 9), "outside 0 to 16"),
        ("meta.json", lambda path: path.write_text("{"), "not JSON"),
    ],
)
def test_damage_is_named_and_the_rest_is_shown(runs, tmp_path, name, damage, cause):
    folder = shutil.copytree(dump(runs, 0), tmp_path / "copy")
    damage(folder / name)
    found = report("inspect", folder, status=1)
    (problem,) = found["problems"]
    assert name in problem
    assert cause in problem
    assert found["arrays"]["node_features"]["shape"] == [17, 3]
    assert name in gnnpipe("diff", folder, dump(runs, 0), status=2).stderr


@pytest.mark.parametrize("words", [["nowhere"], ["nowhere.npy"], ["plain", "--event", "8"], ["plain", "--stage", "0"]])
def test_bad_usage(runs, words):
    assert words[0] in gnnpipe("inspect", runs / words[0], *words[1:], status=2).stderr


def test_an_archive_is_refused_with_a_remedy(tmp_path):
    np.savez(tmp_path / "graph.npz", scores=[0.5])
    assert "unzip" in gnnpipe("inspect", tmp_path / "graph.npz", status=2).stderr


def test_a_stage_alone_shows_the_first_event_that_has_its_dump(runs, tmp_path):
    more = shutil.copytree(runs / "dumped", tmp_path / "more")
    shutil.copy(more / "event000000007-tracks.csv", more / "event000000006-tracks.csv")
    assert [report("inspect", more, "--stage", "limit")[key] for key in ("event", "stage")] == [7, 2]


def test_a_dumps_edges_are_judged_as_in_the_funnel_however_the_tracks_moved(runs, tmp_path):
    out = shutil.copytree(runs / "dumped", tmp_path / "out")
    edges, folders = np.array([[0], [1]]), [out / dump(runs, at).relative_to(runs / "dumped") for at in (2, 3)]
    for folder, at in zip(folders, (2, 3), strict=True):
        graph = replace(read_dump(folder), edge_index=edges, scores=None, score_kind=None)
        shutil.rmtree(folder)
        write_dump(folder, graph, event=7, stage=at, stage_type=folder.name[3:])
    alone = report("inspect", folders[1], "--truth", runs / "events")["truth"]["efficiency"]
    assert alone == report("inspect", out, "--truth", runs / "events")["stages"][3]["efficiency"]
    assert alone == pytest.approx(1 / 12, abs=1e-6)


def test_names_cannot_steer_the_terminal(save):
    assert "[red]\\x1b[2J" in gnnpipe("inspect", save("[red]\x1b[2J", [1])).stdout


def test_histograms_add_up_and_leave_unlabelled_edges_unjudged():
    one = score_histogram(
        np.float32([-99, 0, np.inf]), "logits", np.array([False, False, True]), np.array([True, False, True])
    )
    both = add_histograms(add_histograms(None, one), one)
    assert [np.flatnonzero(getattr(both, key)).tolist() for key in ("counts", "true", "false")] == [
        [0, 12, 23],
        [23],
        [0],
    ]
    assert (sum(both.counts), both.events) == (6, 2)


def test_a_dump_loads_as_arrays_or_as_data(runs):
    arrays = load_dump(runs / "dumped", 7, "sigmoid")
    np.testing.assert_allclose(arrays["scores"][:, 0], list(SCORES.values()), atol=1e-6)
    np.testing.assert_array_equal(arrays["phi"], arrays["node_features"][:, 1])
    data = load_dump(runs / "dumped", as_data=True)
    assert (data.num_nodes, data.num_edges, int(data.track_id.max())) == (17, 11, 2)
    with pytest.raises(ConfigError, match="run with --dump"):
        load_dump(runs / "plain")


def test_inspect_and_diff_import_nothing_heavy(runs):
    script = """
import sys
from gnnpipe.cli import main
one, run, events = sys.argv[1:]
main(["inspect", one], standalone_mode=False)
assert "pyarrow" not in sys.modules
main(["inspect", run, "--truth", events], standalone_mode=False)
main(["diff", run, run], standalone_mode=False)
assert not {"torch", "numba"} & set(sys.modules)
"""
    words = [sys.executable, "-c", script, dump(runs, 3) / "scores.npy", runs / "dumped", runs / "events"]
    result = subprocess.run(words, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stderr
