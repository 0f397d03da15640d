import json
from dataclasses import asdict, replace

import numpy as np
import pytest

from gnnpipe.errors import EventError
from gnnpipe.event import Event
from gnnpipe.io.event_checks import checked_event, checked_snapshot
from gnnpipe.io.run.dump import is_graph_folder, write_dump
from gnnpipe.io.run.dump_reading import read_dump
from gnnpipe.io.snapshot import Snapshot
from gnnpipe.limits import Limits, applying_limits

GRAPH = Snapshot(
    hits={
        "hit_id": np.array([2**60 + 1, 5, 9]),
        "r": np.float32([1, 2, 3]),
        "z": np.float32([4, 5, 6]),
        "x": np.float32([7, 8, 9]),
        "layer_id": np.int32([2, 4, 6]),
    },
    feature_names=("r", "z"),
    edge_index=np.array([[0, 1], [1, 2]]),
    edge_features=np.float32([[10], [20]]),
    edge_feature_names=("dr",),
    scores=np.float32([[0.25], [0.75]]),
    score_kind="probabilities",
    track_id=np.array([1, 1, 0]),
)
NO_EDGES = Snapshot(GRAPH.hits, GRAPH.feature_names, np.zeros((2, 0), np.int64))
NO_HITS = replace(NO_EDGES, hits={name: column[:0] for name, column in GRAPH.hits.items()})


def dumped(folder, graph=GRAPH, arrays=None):
    write_dump(folder / "03-sigmoid", graph, event=7, stage=3, stage_type="sigmoid", arrays=arrays)
    return folder / "03-sigmoid"


@pytest.mark.parametrize("graph", [GRAPH, NO_EDGES, NO_HITS])
def test_a_dump_reads_back_unchanged(tmp_path, graph):
    again = read_dump(dumped(tmp_path, graph))
    np.testing.assert_equal(asdict(again), asdict(graph))
    assert [(name, a.dtype) for name, a in again.hits.items()] == [(name, a.dtype) for name, a in graph.hits.items()]


def test_plain_numpy_reads_a_dump(tmp_path):
    folder = dumped(tmp_path)
    assert {file.stem: (np.load(file).shape, np.load(file).dtype) for file in folder.glob("*.npy")} == {
        "node_features": ((3, 2), np.float32),
        "edge_index": ((2, 2), np.int64),
        "hit_id": ((3,), np.int64),
        "x": ((3,), np.float32),
        "layer_id": ((3,), np.int32),
        "edge_features": ((2, 1), np.float32),
        "scores": ((2, 1), np.float32),
        "track_id": ((3,), np.int64),
    }
    meta = json.loads((folder / "meta.json").read_text())
    assert [meta[key] for key in ("version", "event", "stage", "stage_type")] == [1, 7, 3, "sigmoid"]
    assert (meta["feature_names"], meta["score_kind"]) == (["r", "z"], "probabilities")


def test_a_bare_folder_is_converted(tmp_path):
    np.save(tmp_path / "node_features", np.asfortranarray([[1.0, 2], [3, 4], [5, 6]]))
    np.save(tmp_path / "edge_index", np.array([[0, 1], [1, 2]], ">i2"))
    np.save(tmp_path / "scores", [-4.0, 4.0])
    np.save(tmp_path / "charge", np.uint8([1, 2, 3]))
    np.save(tmp_path / "edge_labels", [True, False])
    graph = read_dump(tmp_path)
    assert {name: column.tolist() for name, column in graph.hits.items()} == {
        "hit_id": [0, 1, 2],
        "feature_0": [1, 3, 5],
        "feature_1": [2, 4, 6],
        "charge": [1, 2, 3],
    }
    assert (graph.edge_index.tolist(), graph.edge_index.dtype) == ([[0, 1], [1, 2]], np.int64)
    assert (graph.scores.tolist(), graph.scores.dtype, graph.score_kind) == ([[-4], [4]], np.float32, None)


@pytest.mark.parametrize(
    ("name", "values", "cause"),
    [
        ("edge_index", [[0, 1], [1, 3]], r"edge 1 of edge_index, \(1, 3\), points past the 3 nodes"),
        ("edge_index", [[0, -1], [1, 2]], "negative node"),
        ("edge_index", [[0, 0.5], [1, 2]], "edge_index must be a whole number"),
        ("edge_index", [[0, 1], [1, 2], [0, 2]], r"edge_index has shape \[3,2\], but \[2,E\]"),
        ("node_features", [[1, 2], [3, np.nan], [5, 6]], r"node_features.npy: .*NaN at \[1, 1\]"),
        ("node_features", [[1], [2], [3]], r"node_features.npy: .*\[N,2\]"),
        ("node_features", 1.0, r"node_features.npy: .*\[N,2\]"),
        ("hit_id", [1, 2], r"hit_id.npy: .*\[3\]"),
        ("hit_id", [1, 2, 1], "hit_id 1 is repeated"),
        ("hit_id", [1, 2, 2.0**53], "too large to be exact"),
        ("hit_id", np.uint64([1, 2, 2**63]), "out of range"),
        ("hit_id", ["a", "b", "c"], "must hold numbers"),
        ("x", [1, np.inf, 3], "column x must be a finite"),
        ("z", [1, 2, 3], "z.npy: z is also a column of node_features"),
        ("scores", [0.5], r"scores has shape \[1\], but \[2\]"),
        ("scores", [0.5, 7], "said to be probabilities"),
        ("edge_features", [[1.0]], "edge_features has shape"),
        ("track_id", [1, -1, 0], "track_id holds -1"),
        ("x", np.array([{}, 1, 2], object), "x.npy: holds pickled objects"),
    ],
)
def test_a_broken_array_is_named(tmp_path, name, values, cause):
    folder = dumped(tmp_path)
    np.save(folder / name, values)
    with pytest.raises(EventError, match=f"03-sigmoid.*{cause}"):
        read_dump(folder)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"version": 2}, "version 2 is newer"),
        ({"event": "7"}, "event: .* integer"),
        ({"arrays": ["../outside"]}, "arrays: .* pattern"),
        ({"feature_names": "rz"}, "feature_names: .* tuple"),
        ({"feature_names": ["r", "r"]}, "'r' is taken"),
        ({"score_kind": "odds"}, "'logits' or 'probabilities'"),
    ],
)
def test_broken_meta_is_named(tmp_path, change, cause):
    path = dumped(tmp_path) / "meta.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    with pytest.raises(EventError, match=cause):
        read_dump(path.parent)


@pytest.mark.parametrize("name", ["edge_index", "hit_id", "scores"])
def test_a_lost_file_is_noticed(tmp_path, name):
    folder = dumped(tmp_path)
    (folder / f"{name}.npy").unlink()
    with pytest.raises(EventError, match=f"{name}.npy: the file is missing"):
        read_dump(folder)


@pytest.mark.parametrize("name", ["../outside", "scores"])
def test_a_column_cannot_overwrite_another_file(tmp_path, name):
    with pytest.raises(EventError, match="cannot be dumped"):
        dumped(tmp_path, replace(GRAPH, hits={**GRAPH.hits, name: np.zeros(3)}))
    assert not list(tmp_path.iterdir())


def test_only_the_chosen_arrays_are_written(tmp_path):
    folder = dumped(tmp_path, arrays=["scores.npy", "track_parameters"])
    assert sorted(file.name for file in folder.iterdir()) == ["meta.json", "scores.npy"]
    assert is_graph_folder(folder)
    with pytest.raises(EventError, match="lacks node_features, edge_index, hit_id, track_id; dump all"):
        read_dump(folder)


def test_a_restart_is_warned_of_the_columns_left_out(tmp_path, caplog):
    graph = read_dump(dumped(tmp_path, arrays=["r", "edge_index", "hit_id", "track_id", "scores", "edge_features"]))
    assert list(graph.hits) == ["hit_id", "r", "z"]
    assert "lacks x, layer_id" in caplog.text


def test_edges_can_be_judged_without_the_features(tmp_path):
    graph = read_dump(dumped(tmp_path, arrays=["edge_index", "hit_id", "track_id"]), topology_suffices=True)
    assert (graph.hits["hit_id"].tolist(), graph.edge_index.tolist()) == ([2**60 + 1, 5, 9], [[0, 1], [1, 2]])


def test_columns_may_have_two_dimensions(tmp_path):
    folder = dumped(tmp_path)
    for name in ("hit_id", "track_id"):
        np.save(folder / name, np.load(folder / f"{name}.npy")[:, None])
    np.testing.assert_equal(asdict(read_dump(folder)), asdict(GRAPH))


@pytest.mark.parametrize(("key", "enough"), [("max_hits", 3), ("max_edges", 2), ("max_file_bytes", 32)])
def test_limits_bound_a_dump(tmp_path, key, enough):
    folder = dumped(tmp_path)
    with applying_limits(Limits(**{key: enough})):
        assert len(read_dump(folder).scores) == 2
    with applying_limits(Limits(**{key: enough - 1})), pytest.raises(EventError, match=f"limits.{key}"):
        read_dump(folder)


def test_gaps_in_track_numbers_are_closed():
    assert checked_snapshot(replace(GRAPH, track_id=[70, 0, 5])).track_id.tolist() == [2, 0, 1]


def test_events_in_memory_are_converted():
    hits = checked_event(Event(0, {"x": [1, 2], "y": [3.0, 4], "z": np.zeros(2), "layer_id": [2.0, 4.0]})).hits
    assert [hits[name].dtype for name in ("hit_id", "x", "z", "layer_id")] == ["int64", "float32", "float32", "int32"]
    assert hits["hit_id"].tolist() == [0, 1]


@pytest.mark.parametrize(
    ("z", "cause"),
    [({}, "no column z"), ({"z": [1]}, "z has 1 rows, but x has 2"), ({"z": [[1], [2]]}, "z has shape")],
)
def test_events_in_memory_are_checked(z, cause):
    with pytest.raises(EventError, match=cause):
        checked_event(Event(0, {"x": [1, 2], "y": [3, 4], **z}))


@pytest.mark.parametrize(
    ("name", "dtype", "shape", "cause"),
    [
        ("node_features", "<f4", (0, 10**12), "at most 10,000 columns"),
        ("node_features", "<f4", (10**12, 0), "max_hits"),
        ("node_features", "|S0", (3, 2), "hold numbers"),
        ("edge_features", "<f4", (0, 10**12), "at most 10,000 columns"),
        ("edge_index", "<i8", (10**12, 0), "max_edges"),
        ("edge_index", "<i8", (0, 10**8), "at most 10,000 columns"),
        ("charge", "<f4", (0, 10**6, 10**6), "at most 10,000 columns"),
    ],
)
def test_a_header_with_no_data_behind_it_sizes_nothing(tmp_path, name, dtype, shape, cause):
    np.save(tmp_path / "node_features", np.zeros((3, 2), np.float32))
    np.save(tmp_path / "edge_index", [[0], [1]])
    with (tmp_path / f"{name}.npy").open("wb") as file:
        np.lib.format.write_array_header_1_0(file, {"descr": dtype, "fortran_order": False, "shape": shape})
    with pytest.raises(EventError, match=f"{name}.npy.*{cause}"):
        read_dump(tmp_path)
