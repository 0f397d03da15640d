"""Flat tables, and Parquet with a row for each event."""

import bz2
import gzip
import json
import pickle

import numpy as np
import pyarrow as pa
import pyarrow.parquet as parquet
import pytest
from pydantic import ValidationError

import gnnpipe
from gnnpipe.errors import ConfigError, EventError
from gnnpipe.io.readers.find import find_inputs
from gnnpipe.io.readers.labelled import find_labelled
from gnnpipe.io.tables import parquet as parquet_table
from gnnpipe.io.tables.columns import TableLayout
from gnnpipe.io.tracks.find import find_tracks
from tests.io.small_files import FLAT, SURFACES, lists, put_lists, put_table

EVENT_5 = {"hit_id": [2**53 + 1, 2, 4], "x": [30, 70, 0], "y": [0, 0, 110], "z": [30, 70, 5.5]}
ONE_HIT = {"x": [1], "y": [2], "z": [3]}


@pytest.fixture(params=["all.csv", "hits.csv", "all.parquet"])
def path(request, tmp_path):
    return tmp_path / request.param


def read_one(path, columns, /, **layout):
    return lists(find_inputs(put_table(path, columns), table=TableLayout(**layout))[0].read())


def test_interleaved_events_with_truth_that_never_reaches_them(path):
    sources = pickle.loads(pickle.dumps(find_labelled(put_table(path, FLAT, row_group_size=2).parent)))
    assert [(source.number, source.files()) for source in sources] == [(2, [path]), (5, [path])]
    event, truth = sources[1].read()
    assert lists(event) == EVENT_5
    assert (truth.particle_id.tolist(), truth.particles.momentum.tolist()) == ([9, 9, 0], [[2, 0, 2]])
    assert lists(sources[0].read()[0])["hit_id"] == [1, 3]


def test_a_mapping_and_units(path):
    columns = {
        "N": [7],
        "a": [0.1],
        "b": [0.2],
        "c": [-1],
        "x": [99],
        "L": [4],
        "who": [0],
        "mom": [1500],
        "adc": [2.5],
    }
    mapping = {"event": "N", "x": "a", "y": "B", "z": "c", "layer": "L", "volume": 1, "particle": "who", "pt": "mom"}
    layout = TableLayout(columns=mapping, units={"length": "CM", "momentum": "mev"}, keep=["adc"], noise=-1)
    event, truth = find_labelled(put_table(path, columns), table=layout)[0].read()
    expected = {"hit_id": [0], "x": [1], "y": [2], "z": [-10], "volume_id": [1], "layer_id": [4], "adc": [2.5]}
    assert (event.number, lists(event)) == (7, expected)
    assert (truth.particle_id.tolist(), truth.particles.pt.tolist()) == ([1], [pytest.approx(1.5)])


def test_a_mapping_in_python(tmp_path):
    path = put_table(tmp_path / "a.csv", {"a": [1], "y": [2], "z": [3]})
    (event,) = gnnpipe.read_events(path, table={"columns": {"x": "a"}, "units": "cm"})
    assert lists(event) == {"hit_id": [0], "x": [10], "y": [20], "z": [30]}


def test_obvious_names_need_no_mapping(path):
    columns = {"ID": [4], "r [cm]": [2], "phi_deg": [0], "Z/m": [1], "GeometryId": [SURFACES[1]]}
    expected = {"hit_id": 4, "x": 20, "y": 0, "z": 1000, "volume_id": 16, "layer_id": 4, "module_id": 1}
    assert read_one(path, columns) == {name: [value] for name, value in expected.items()}


@pytest.mark.parametrize(
    ("columns", "layout", "cause"),
    [
        ({"a": [1], "y": [2], "z": [3]}, {}, r"missing column x.*table: \{columns: \{x: NAME"),
        (ONE_HIT, {"columns": {"layer_id": "L"}}, r"missing column L, which table\.columns\.layer_id"),
        ({"x_cm": [1], "y": [2], "z": [3]}, {"units": "m"}, r"is in cm, but table\.units says m"),
        (ONE_HIT | {"true_x": [1]}, {"keep": ["true_x"]}, "true_x is truth"),
        (ONE_HIT | {"event": [-1]}, {}, "event -1 is negative"),
        (ONE_HIT | {"event": ["../up"]}, {}, "column event must hold"),
        (ONE_HIT | {"hit_id": [1e17]}, {}, "hit_id (may have lost digits|is too large to be exact)"),
    ],
)
def test_what_is_unclear_is_refused_with_its_cause(path, columns, layout, cause):
    with pytest.raises((ConfigError, EventError), match=cause):
        read_one(path, columns, **layout)


@pytest.mark.parametrize("columns", [{"pos_x": "x"}, {"z": 0}, {"layer": "a", "layer_id": "b"}])
def test_a_faulty_mapping(columns):
    with pytest.raises(ValidationError, match=r"OURS: YOURS|must name a column|given twice"):
        TableLayout(columns=columns)


def test_a_bad_value_fails_only_its_own_event(path):
    bad, good = find_inputs(put_table(path, FLAT | {"x": [30, float("nan"), 70, 2, 0]}))
    with pytest.raises(EventError, match=r"event 2: column x .*NaN"):
        bad.read()
    assert lists(good.read()) == EVENT_5


def test_a_missing_pt_is_estimated_and_said_to_be(tmp_path, caplog):
    turn = np.array([0.03, 0.1, 0.3])
    columns = {"x": 1000 * np.sin(turn), "y": 1000 * (1 - np.cos(turn)), "z": [0] * 3, "particle_id": [1] * 3}
    _, truth = find_labelled(put_table(tmp_path / "a.csv", columns))[0].read()
    assert truth.particles.pt.tolist() == [pytest.approx(0.5996, abs=1e-3)]
    assert "estimated" in caplog.text


def test_a_particle_0_that_looks_real_is_pointed_out(tmp_path, caplog):
    find_labelled(put_table(tmp_path / "a.csv", ONE_HIT | {"particle_id": [0], "pt": [1.5]}))[0].read()
    assert "table.noise" in caplog.text


def test_a_file_unlike_its_family_is_found_out_when_read(tmp_path):
    put_table(tmp_path / "event1.csv", ONE_HIT)
    put_table(tmp_path / "event2.csv", FLAT)
    with pytest.raises(EventError, match=r"event2\.csv: it holds several events"):
        find_inputs(tmp_path)[1].read()


def test_a_damaged_file_fails_as_one_event_and_stops_no_other(tmp_path):
    data = put_table(tmp_path / "part-1.parquet", FLAT | {"event_id": [0, 1, 0, 1, 0]}).read_bytes()
    (tmp_path / "part-0.parquet").write_bytes(data[:-20])
    *whole, damaged = find_inputs(tmp_path)
    assert [len(source.read()) for source in whole] == [3, 2]
    with pytest.raises(EventError, match=r"part-0\.parquet: the Parquet file is truncated"):
        damaged.read()


def test_a_table_that_is_passed_over_is_named(tmp_path, caplog):
    put_table(tmp_path / "a.csv", ONE_HIT)
    put_table(tmp_path / "b.csv", {"x": [1], "y": [2], "zz": [3]})
    assert len(find_inputs(tmp_path)) == 1
    assert "b.csv: missing column z" in caplog.text


@pytest.mark.parametrize("where", ["", "simhits", "simhits/*.parquet", "*"])
def test_lists_of_hits(tmp_path, where):
    put_lists(tmp_path)
    sources = find_labelled(tmp_path / where)
    assert [(source.number, len(source.read()[0])) for source in sources] == [(3, 3), (4, 0), (8, 1)]
    event, truth = sources[0].read()
    assert lists(event) == {"hit_id": [0, 2, 3], **{axis: [1.5, 2.5, 3.5] for axis in "xyz"}, "module_id": [2, 4, 5]}
    assert (truth.particle_id.tolist(), truth.particles.particle_id.tolist()) == ([1, 2, 0], [1, 2])
    assert (truth.particles.vertex[:, 0].tolist(), truth.true_z.tolist()) == ([1, 2], [1.25, 2.25, 3.5])
    assert [file.parent.name for file in sources[0].files()] == ["simhits", "particles"]


def test_lists_without_their_particles(tmp_path):
    hits = put_lists(tmp_path / "set").rename(tmp_path / "hits.parquet")
    assert len(find_inputs(hits)[0].read()) == 3
    with pytest.raises(EventError, match="no table of particles with event 3"):
        find_labelled(hits)[0].read()


def test_events_come_right_in_any_order_from_batches_and_row_groups(tmp_path, monkeypatch):
    monkeypatch.setattr(parquet_table, "_BATCH_VALUES", 6)
    columns = {"event_id": list(range(20)), **{axis: [[float(n)] * (n % 4) for n in range(20)] for axis in "xyz"}}
    sources = find_inputs(put_table(tmp_path / "a.parquet", columns, row_group_size=9))
    for number in np.random.default_rng(0).integers(20, size=60):
        assert lists(sources[number].read())["z"] == columns["z"][number]


@pytest.mark.parametrize(
    ("path", "shift", "counts"), [("acts/parquet", 1, (3, 3732, 303, 0)), ("colliderml", 0, (10, 34950, 4730, 12017))]
)
def test_the_samples_of_lists(shared, path, shift, counts):
    sources = find_labelled(shared / "data" / path)
    events, truths = zip(*(source.read() for source in sources), strict=True)
    unlisted = sum((~np.isin(truth.particle_id, truth.particles.particle_id)).sum() for truth in truths)
    assert (len(events), sum(map(len, events)), sum(len(truth.particles.pt) for truth in truths), unlisted) == counts
    stored = parquet.read_table(sources[2].path).slice(2, 1).to_pylist()[0]
    assert list(events[2].hits) == ["hit_id", "x", "y", "z", "volume_id", "layer_id", "module_id"]
    assert np.array_equal(events[2].hits["y"], np.float32(stored["y"]))
    assert (truths[2].particle_id - shift).tolist() == stored["particle_id"]


def test_the_flat_sample(shared):
    sources = find_labelled(shared / "data/trackml/above-1gev")
    assert [source.number for source in sources] == list(range(21002, 21080))
    event, truth = sources[0].read()
    assert (len(event), len(truth.particles.pt), truth.particles.pt.min() >= 1) == (15258, 1401, True)
    assert not {"pt", "particle_id"} & event.hits.keys()


def test_ids_that_pandas_keeps_in_its_metadata(tmp_path):
    def indexed(name, columns, stop):
        note = {"index_columns": [{"kind": "range", "name": name, "start": 4, "stop": stop, "step": 2}]}
        table = pa.table(columns).replace_schema_metadata({"pandas": json.dumps(note)})
        parquet.write_table(table, tmp_path / "a.parquet")
        return {source.number: lists(source.read())["hit_id"] for source in find_inputs(tmp_path)}

    flat = {"event_id": [1, 2, 2], **{axis: [1, 2, 3] for axis in "xyz"}}
    assert indexed("hit_id", flat, 10) == {1: [4], 2: [6, 8]}
    assert indexed("hit_id", flat, 20) == {1: [0], 2: [0, 1]}
    assert indexed("event_id", {axis: [[1.0], [2.0, 3.0]] for axis in "xyz"}, 8) == {4: [0], 6: [0, 1]}


def test_a_data_set_partitioned_by_event(tmp_path):
    for number in (7, 10):
        put_table(tmp_path / f"event_id={number}/part-0.parquet", ONE_HIT | {"hit_id": [number]})
    assert [(each.number, lists(each.read())["hit_id"]) for each in find_inputs(tmp_path)] == [(7, [7]), (10, [10])]


def test_an_empty_table_beside_events(tmp_path):
    put_table(tmp_path / "event3-hits.csv", ONE_HIT)
    put_table(tmp_path / "other.csv", {name: [] for name in FLAT})
    assert [source.number for source in find_inputs(tmp_path)] == [3]


def test_spacepoints_with_an_extra_column_keep_their_ids(path):
    hits = read_one(path, ONE_HIT | {"measurement_id_1": [8], "geometry_id_1": SURFACES[:1], "particle_id": [1]})
    assert (hits["hit_id"], hits["layer_id"]) == ([8], [2])


@pytest.mark.parametrize("extension", ["csv", "tsv", "TXT"])
def test_an_events_parts_share_its_extension_units_and_noise(tmp_path, extension):
    parts = {
        "hits": {"hit_id": [1, 2], **{axis: [1, 2] for axis in "xyz"}},
        "cells": {name: [2] for name in ("hit_id", "ch0", "ch1", "value")},
        "truth": {"hit_id": [1, 2], "particle_id": [0, -1], "tz": [1, 2]},
        "particles": {"particle_id": [0], "vx": [0], "vy": [0], "vz": [3], "px": [2000], "py": [0], "pz": [0]},
    }
    paths = [put_table(tmp_path / f"event5-{part}.{extension}", columns) for part, columns in parts.items()]
    for given in (tmp_path, paths[2]):
        (source,) = find_labelled(given, table=TableLayout(units={"length": "cm", "momentum": "MeV"}, noise=-1))
        event, truth = source.read()
        assert (source.files(), event.cells.hit_id.tolist()) == (paths, [2])
        assert (truth.particle_id.tolist(), truth.true_z.tolist()) == ([1, 0], [10, 20])
        assert (truth.particles.particle_id[0], truth.particles.vertex[0, 2], truth.particles.pt[0]) == (1, 30, 2)


def test_listed_particles_have_the_units_of_their_hits(tmp_path):
    layout = TableLayout(units={"length": "cm", "momentum": "TeV"})
    particles = find_labelled(put_lists(tmp_path), table=layout)[-1].read()[1].particles
    assert (particles.vertex.tolist(), particles.momentum.tolist()) == ([[30] * 3], [[3000] * 3])


@pytest.mark.parametrize(
    ("data", "remedy"),
    [(bz2.compress(b"x,y,z\n"), "only gzip"), (gzip.compress(b"PAR1"), "gzipped Parquet"), (b"\x89HDF", "HDF5")],
    ids=["bzip2", "Parquet", "HDF5"],
)
def test_other_formats_are_named(tmp_path, data, remedy):
    (tmp_path / "a").write_bytes(data)
    with pytest.raises(ConfigError, match=remedy):
        find_inputs(tmp_path / "a")


@pytest.mark.parametrize("where", ["", "set", "set/tt_tracker_hits", "set/tt_tracker_hits/data/tt_tracker_hits"])
def test_colliderml_as_it_is_downloaded(tmp_path, where):
    put_lists(tmp_path / "made")
    for own, name in (("simhits", "tt_tracker_hits"), ("particles", "tt_particles")):
        (folder := tmp_path / "cache/set" / name / "data" / name).mkdir(parents=True)
        next((tmp_path / "made" / own).iterdir()).rename(folder / "train-00000-of-01000.parquet")
    put_table(tmp_path / "cache/set/tt_tracks/data/tt_tracks/train-0.parquet", {"event_id": [3], "hit_ids": [[[0, 2]]]})
    event, truth = find_labelled(tmp_path / "cache" / where)[0].read()
    assert (truth.particle_id.tolist(), truth.particles.vertex[:, 0].tolist()) == ([1, 2, 0], [1, 2])
    for tracks in ("", "set/tt_tracks", "set/tt_tracks/data/tt_tracks"):
        assert find_tracks(tmp_path / "cache" / tracks, [3]).read(event).hit_id.tolist() == [0, 2]
