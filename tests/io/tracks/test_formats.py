"""Each output format, read back by the program that it is meant for."""

import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow.parquet as parquet
import pytest
import torch
import uproot
from torch_geometric.data import Batch

from gnnpipe.errors import ConfigError, EventError
from gnnpipe.event import Event
from gnnpipe.io.acts_ids import track_hits, track_measurements
from gnnpipe.io.snapshot import Snapshot
from gnnpipe.io.tracks.formats import FORMATS, check_formats, event_files, format_names, write_run_files
from gnnpipe.io.tracks.graph import joined_passes
from gnnpipe.io.tracks.result import EventResult
from gnnpipe.io.tracks.tables import write_tracks
from gnnpipe.tracks import PARAMETER_COLUMNS, Tracks, parameter_table

BIG = 2**60 + 1
IDS = np.array([BIG + 2, 5, BIG, 9, 7])
HITS = {
    "hit_id": IDS,
    **{name: np.arange(5, dtype=np.float32) + shift for name, shift in (("x", 0), ("y", 10), ("z", 20))},
}
NODES = np.array([4, 2, 0, 3, 1])


def graph(edges, scores=None, kind="probabilities", **fields):
    """Its nodes are the input's rows NODES."""
    return Snapshot(
        {name: column[NODES] for name, column in HITS.items()},
        ("x", "y", "z"),
        np.array(edges, np.int64).reshape(-1, 2).T,
        scores=None if scores is None else np.array(scores, np.float32).reshape(-1, 1),
        score_kind=None if scores is None else kind,
        **{"track_id": np.array([1, 1, 1, 0, 2])} | fields,
    )


FITS = parameter_table(np.arange(32, dtype=np.float32).reshape(2, 16))
TRACKS = Tracks(np.sort(IDS), np.array([2, 1, 0, 1, 1]), np.array([0, 2, 0, 0, 1]), FITS)
RESULT = EventResult(12, Event(12, HITS), TRACKS, [graph([(1, 2), (2, 0)], [0.25, 0.75])])
TABLE = {"event_id": [12] * 5, "hit_id": sorted(IDS), "track_id": [2, 1, 0, 1, 1], "order": [0, 2, 0, 0, 1]}


def write(folder, *formats, result=RESULT):
    files = event_files(formats, result.number, parameters=result.tracks.parameters is not None)
    for name, file in files.items():
        file.write(folder / name, result)
    assert sorted(path.relative_to(folder).as_posix() for path in folder.rglob("*.*")) == sorted(files)
    return [folder / name for name in files]


def rows(path):
    return [tuple(row) for row in pd.read_csv(path).itertuples(index=False)]


@pytest.mark.parametrize(
    ("asked", "names"),
    [
        (None, ()),
        ("parquet", ("parquet",)),
        ("ROOT, parquet,csv", ("parquet", "root")),
        (["trackml", "graph-csv", "acts_prototracks", "PyG", ".pt"], ("prototracks", "graph", "submission", "pyg")),
    ],
)
def test_spellings(asked, names):
    assert format_names(asked) == ("csv", *names)


@pytest.mark.parametrize("asked", [["hdf5"], [3], 3, {"root": True}, [["root"]]])
def test_unknown_formats(asked):
    with pytest.raises(ValueError, match="parquet, root"):
        format_names(asked)


def test_what_cannot_be_written_is_known_beforehand(monkeypatch):
    check_formats(["csv", "graph", "pyg"], tracks=False)
    with pytest.raises(ConfigError, match="submission holds tracks"):
        check_formats(["submission"], tracks=False)
    with pytest.raises(ConfigError, match="analysis holds fitted tracks"):
        check_formats(["parquet", "analysis"], tracks=True, parameters=False)
    monkeypatch.setitem(sys.modules, "uproot", None)
    with pytest.raises(ConfigError, match=r"\.\[root\]"):
        check_formats(["root"], tracks=True)


def test_parquet(tmp_path):
    tracks, parameters = map(parquet.read_table, write(tmp_path, "parquet"))
    assert tracks.to_pydict() == TABLE
    assert tracks.schema.metadata[b"gnnpipe_format_version"] == b"1"
    assert parameters.column_names == ["event_id", "track_id", *PARAMETER_COLUMNS]
    assert parameters["pt"].to_pylist() == [2, 18]


def test_root(tmp_path):
    with uproot.open(*write(tmp_path, "root")) as file:
        assert file.classnames() == {
            "gnnpipe_format_version;1": "TObjString",
            "tracks;1": "TTree",
            "parameters;1": "TTree",
        }
        assert {name: column.tolist() for name, column in file["tracks"].arrays(library="np").items()} == TABLE
        assert file["parameters/pt"].array(library="np").tolist() == [2, 18]


def test_pyg(tmp_path):
    data = torch.load(*write(tmp_path, "pyg"), weights_only=False)
    assert data.validate()
    assert data.hit_id[data.edge_index].T.tolist() == [[BIG, BIG + 2], [BIG + 2, 7]]
    assert data.x[0].tolist() == [4, 14, 24]
    assert (data.edge_scores[:, 0].tolist(), data.track_id.tolist()) == ([0.25, 0.75], [1, 1, 1, 0, 2])
    assert (data.event_id, data.gnnpipe_format_version) == (12, 1)
    assert Batch.from_data_list([data, data]).edge_index[:, 2].tolist() == [6, 7]


def test_prototracks_count_from_0_and_go_along_the_track(tmp_path):
    (path,) = write(tmp_path, "prototracks")
    assert path.read_text().startswith("trackId,measurementId,x,y,z\n")
    assert rows(path) == [(0, BIG, 2, 12, 22), (0, BIG + 2, 0, 10, 20), (0, 7, 4, 14, 24), (1, 5, 1, 11, 21)]


def test_a_strip_spacepoint_gives_both_its_measurements_and_a_shared_strip_comes_once(tmp_path):
    links = {"measurement_id": np.array([30, 40, 0, 50, 30]), "second_measurement_id": np.array([31, 41, -1, 51, 32])}
    (path,) = write(tmp_path, "prototracks", result=replace(RESULT, source=Event(12, HITS | links)))
    assert [row[:3] for row in rows(path)] == [(0, 0, 2), (0, 30, 0), (0, 31, 0), (0, 32, 4), (1, 40, 1), (1, 41, 1)]


def test_a_track_has_a_strip_spacepoint_only_with_both_its_measurements():
    hits = {
        "hit_id": np.arange(4),
        "measurement_id": np.array([1, 1, 4, 0]),
        "second_measurement_id": np.array([2, 3, 5, -1]),
    }
    track, measurement = np.array([(0, 0), (0, 3), (0, 1), (0, 4), (1, 5), (1, 1), (1, 2), (1, 99)]).T
    entry, row = track_hits(hits, track, measurement)
    assert list(zip(track[entry], row, strict=True)) == [(0, 3), (0, 1), (1, 0)]


def test_prototracks_need_positions(tmp_path):
    source = replace(graph([]), hits={"hit_id": IDS, "feature_0": HITS["x"]})
    with pytest.raises(EventError, match="x, y and z"):
        write(tmp_path, "prototracks", result=replace(RESULT, source=source))
    assert track_measurements(source.hits, TRACKS)[1].tolist() == [BIG, BIG + 2, 7, 5]


@pytest.mark.parametrize(
    ("scores", "kind", "weights"),
    [([0.25, 0.75], "probabilities", [0.25, 0.75]), ([0, -1e4], "logits", [0.5, 0]), (None, None, [1, 1])],
)
def test_graph_nodes_are_the_inputs_rows(tmp_path, scores, kind, weights):
    (path,) = write(tmp_path, "graph", result=replace(RESULT, graphs=[graph([(1, 2), (2, 0)], scores, kind)]))
    assert path.name == "event000000012-gnn-graph.csv"
    assert rows(path) == [(2, 0, weights[0]), (0, 4, weights[1])]


def test_a_dump_remembers_the_spacepoint_indices(tmp_path):
    dump = RESULT.graphs[0]
    source = replace(dump, hits=dump.hits | {"spacepoint_index": NODES})
    assert rows(*write(tmp_path, "graph", result=replace(RESULT, source=source))) == [(2, 0, 0.25), (0, 4, 0.75)]


def test_the_passes_that_built_tracks_are_joined():
    def with_features(edges, scores, kind="probabilities"):
        return graph(
            edges, scores, kind, edge_features=np.array(scores, np.float32)[:, None], edge_feature_names=("a",)
        )

    unused, first = graph([(4, 4)], track_id=None), with_features([(0, 1), (1, 2)], [1, 0.25])
    both = joined_passes([unused, first, with_features([(3, 4), (0, 1)], [0.5, 0.75])])
    assert both.edge_index.T.tolist() == [[1, 2], [3, 4], [0, 1]]
    assert both.scores[:, 0].tolist() == both.edge_features[:, 0].tolist() == [0.25, 0.5, 0.75]
    mixed = joined_passes([first, graph([(3, 4)], [0], "logits")])
    assert (mixed.scores[:, 0].tolist(), mixed.score_kind, mixed.edge_features) == (
        [1, 0.25, 0.5],
        "probabilities",
        None,
    )


def test_acts_reads_the_graph(tmp_path):
    import acts.examples

    (path,) = write(tmp_path, "graph")
    level, again = acts.logging.FATAL, tmp_path / "again"
    again.mkdir()
    sequencer = acts.examples.Sequencer(numThreads=1, logLevel=level, trackFpes=False, outputDir=str(again))
    sequencer.addReader(
        acts.examples.CsvGnnGraphReader(level=level, inputDir=str(tmp_path), inputStem="gnn-graph", outputGraph="graph")
    )
    sequencer.addWriter(acts.examples.CsvGnnGraphWriter(level=level, inputGraph="graph", outputDir=str(again)))
    sequencer.run()
    assert rows(again / path.name) == [(2, 0, 0.25), (0, 4, 0.75)]


def test_a_submission_has_every_hit_of_every_event_in_order(tmp_path):
    files = {12: tmp_path / "a.csv", 3: tmp_path / "b.csv"}
    write_tracks(files[12], TRACKS)
    write_tracks(files[3], Tracks(np.array([4]), np.array([0]), np.array([0])))
    write_run_files(["csv", "submission"], tmp_path, files)
    submission = pd.read_csv(tmp_path / "submission.csv")
    assert submission.to_dict("list") == {
        "event_id": [3, *TABLE["event_id"]], "hit_id": [4, *TABLE["hit_id"]], "track_id": [0, *TABLE["track_id"]],
    }  # fmt: skip


def test_an_event_without_hits(tmp_path):
    none = {name: column[:0] for name, column in HITS.items()}
    tracks = Tracks(IDS[:0], IDS[:0], IDS[:0], parameter_table(np.zeros((0, 15), np.float32)))
    result = EventResult(0, Event(0, none), tracks, [Snapshot(none, ("x",), np.zeros((2, 0), np.int64))])
    table, _, root, prototracks, edges, data, *_ = write(tmp_path, *FORMATS, result=result)
    with uproot.open(root) as file:
        assert file["tracks"].num_entries == parquet.read_table(table).num_rows == 0
    assert rows(prototracks) == rows(edges) == []
    assert torch.load(data, weights_only=False).x.shape == (0, 1)


def test_equal_results_give_equal_bytes(tmp_path):
    first, second = (write(tmp_path / name, *FORMATS) for name in ("first", "second"))
    for one, other in zip(first, second, strict=True):
        if one.suffix != ".root":
            assert one.read_bytes() == other.read_bytes(), one.name
            continue
        with uproot.open(one) as a, uproot.open(other) as b:
            assert (a.file.uuid, a.file.fEND) == (b.file.uuid, b.file.fEND)
        assert b"partial" not in one.read_bytes()
