"""Tracks from other programs, and damaged files of tracks."""

import runpy
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as parquet
import pytest
import uproot

from gnnpipe.batch.garbage import collecting_no_garbage
from gnnpipe.errors import EventError
from gnnpipe.evaluation.evaluate import Options, evaluate
from gnnpipe.event import Event, EventRanges
from gnnpipe.io.snapshot import Snapshot
from gnnpipe.io.tracks.find import find_tracks
from gnnpipe.io.tracks.formats import FORMATS, event_files
from gnnpipe.io.tracks.result import EventResult
from gnnpipe.tracks import Tracks, parameter_table
from tests.toy import members

X = np.arange(6, dtype=np.float32) * 10
EVENT = Event(4, {"hit_id": np.arange(6), "x": X, "y": X, "z": X})
SHARING = {frozenset({0, 1, 2}), frozenset({2, 3, 5})}
PROTOTRACKS = "trackId,measurementId,x,y,z\n" + "".join(
    f"{track},{hit},{10 * hit},{10 * hit},{10 * hit}\n"
    for track, hit in [(0, 0), (0, 1), (0, 2), (1, 2), (1, 3), (1, 5)]
)
SUMMARIES = 'track_id,chi2/ndf,Measurements_ID\n7,1.5,"[0,1,2,]"\n0,0.5,"[5,3,2,]"\n'
LISTS = {"event_id": [9, 4], "hit_ids": [[], [[0, 1, 2], [], [2, 3, 5]]], "track_id": [[], [0, 1, 2]]}


def read(path, event=EVENT):
    return find_tracks(path, {event.number}).read(event)


def write_all(folder):
    fits = parameter_table(np.ones((2, 15), np.float32))
    tracks = Tracks(np.arange(6), np.array([1, 1, 1, 2, 2, 0]), np.array([0, 1, 2, 0, 1, 0]), fits)
    edges = np.zeros((2, 0), np.int64)
    graph = Snapshot(EVENT.hits, ("x",), edges, track_id=tracks.track_id, track_parameters=np.ones((2, 15), np.float32))
    for name, file in event_files([name for name in FORMATS if name != "analysis"], 4, parameters=True).items():
        file.write(folder / name, EventResult(4, EVENT, tracks, [graph]))
    return tracks


@pytest.mark.parametrize("text", [PROTOTRACKS, SUMMARIES, "\ufeff" + SUMMARIES.replace("\n", "\r\n\r\n")])
def test_acts_tracks_are_told_by_their_contents_and_track_0_is_a_track(tmp_path, text):
    (tmp_path / "anything.csv").write_text(text)
    assert members(read(tmp_path / "anything.csv")) == SHARING


def test_a_table_of_tracks_is_found_below_a_data_sets_folder(tmp_path):
    (tmp_path / "reco/tracks").mkdir(parents=True)
    parquet.write_table(pa.table(LISTS), tmp_path / "reco/tracks/event0-9.parquet")
    for path in (tmp_path, tmp_path / "reco", tmp_path / "reco/tracks"):
        assert members(read(path)) == SHARING
    assert len(read(tmp_path, replace(EVENT, number=9))) == 0
    with pytest.raises(EventError, match="missing"):
        find_tracks(tmp_path, {4, 5}).read(replace(EVENT, number=5))


def test_spacepoints_are_found_by_measurement_never_by_position_in_a_list(tmp_path):
    spacepoints = replace(EVENT, hits=EVENT.hits | {"measurement_id": np.arange(6)[::-1] + 10})
    parquet.write_table(pa.table(LISTS), path := tmp_path / "tracks.parquet")
    with pytest.raises(EventError, match="missing column measurement_ids"):
        read(path, spacepoints)
    parquet.write_table(pa.table(LISTS | {"measurement_ids": [[], [[10, 11, 12, 99]]]}), path := tmp_path / "b.parquet")
    assert members(read(path, spacepoints)) == {frozenset({5, 4, 3})}


@pytest.mark.parametrize(("shift", "cause"), [(1, "17 mm from those of the same ids"), (100, "none of its")])
def test_prototracks_of_hits_that_were_numbered_otherwise_are_refused(tmp_path, shift, cause):
    (tmp_path / "prototracks.csv").write_text(PROTOTRACKS)
    with pytest.raises(EventError, match=cause):
        read(tmp_path, replace(EVENT, hits=EVENT.hits | {"hit_id": np.arange(6) + shift}))


@pytest.mark.parametrize("part", ["tracks.parquet", "tracks.root", "graph.pyg"])
def test_parameters_come_with_the_tracks(tmp_path, part):
    tracks = write_all(tmp_path)
    again = read(tmp_path / f"event000000004-{part}")
    assert members(again) == members(tracks)
    np.testing.assert_equal({name: again.parameters[name] for name in tracks.parameters}, tracks.parameters)


def test_later_versions_are_refused(tmp_path):
    columns = {"hit_id": np.arange(3), "track_id": np.ones(3, np.int64)}
    parquet.write_table(pa.table(columns, metadata={"gnnpipe_format_version": "2"}), tmp_path / "a.parquet")
    with uproot.recreate(tmp_path / "a.root") as file:
        file["gnnpipe_format_version"], file["tracks"] = "2", columns
    for name in ("a.parquet", "a.root"):
        with pytest.raises(EventError, match="version 2"):
            read(tmp_path / name)


def test_two_files_of_one_event_are_refused(tmp_path):
    for name in ("event4-tracks.csv", "event004-tracks.csv"):
        (tmp_path / name).write_text("hit_id,track_id\n1,1\n")
    with pytest.raises(EventError, match="both hold"):
        read(tmp_path)


def test_one_finders_files_are_never_mixed_with_anothers(tmp_path, caplog):
    for hit, name in enumerate(("event4-tracks.csv", "ckf-tracks.csv", "event4-other-tracks.parquet")):
        (tmp_path / name).write_text(f"hit_id,track_id\n{hit},1\n")
    assert members(read(tmp_path)) == {frozenset({0})}
    assert "ckf-tracks.csv" in caplog.text


def test_damage_gives_an_error_that_names_the_file_or_tracks(tmp_path):
    write_all(tmp_path / "whole")
    (tmp_path / "whole/event000000004-tracks_ambi.csv").write_text(SUMMARIES)
    parquet.write_table(pa.table(LISTS), tmp_path / "whole/lists.parquet")
    random = np.random.default_rng(3)
    for whole in sorted(tmp_path.glob("whole/*")):
        if whole.name.endswith(("parameters.parquet", "gnn-graph.csv")):
            continue
        data, causes = np.frombuffer(whole.read_bytes(), np.uint8), []
        for attempt in range(20):
            damaged = data[: random.integers(len(data))].copy() if attempt < 5 else data.copy()
            damaged[random.integers(max(len(damaged), 1), size=min(3, len(damaged)))] ^= np.uint8(1 << attempt % 8)
            (path := tmp_path / f"{attempt}-{whole.name}").write_bytes(damaged.tobytes())
            try:
                # Damage can take uproot to the recursion limit, where other tests' finalizers would fail.
                with collecting_no_garbage():
                    read(path)
            except EventError as error:
                causes.append(path.name in str(error))
        assert causes, whole.name
        assert all(causes), whole.name


def test_the_samples_prototracks_are_seeds_that_share_measurements(shared, caplog):
    folder = shared / "data/acts/current"
    seeds, final = evaluate(folder, folder), evaluate(folder, folder / "*tracks_ambi.csv")
    assert (seeds["tracks"], seeds["fake"], seeds["eff_0"]) == (423, 0, 0)
    assert "tracks_ambi.csv" in caplog.text
    assert (final["tracks"], final["eff_1"], final["hit_purity"]) == (8, 1, 1)


@pytest.mark.parametrize(
    ("name", "events", "efficiency"), [("colliderml", "8-9", 96 / 138), ("acts/parquet", "0-2", 1)]
)
def test_the_reference_scorer_agrees_on_the_samples_tables(shared, tmp_path, name, events, efficiency):
    folder, chosen = shared / "data" / name, EventRanges.parse(events)
    hits, particles, tracks = (
        pd.read_parquet(next(folder.glob(f"**/*{table}/*.parquet"))).set_index("event_id")
        for table in ("hits", "particles", "tracks")
    )
    for number in filter(chosen.__contains__, hits.index):

        def save(table, part, number=number):
            table.to_csv(tmp_path / f"event{number:09d}-{part}.csv", index=False)

        own = pd.DataFrame(hits.loc[number].to_dict()).rename_axis("hit_id").reset_index()
        save(own[["hit_id", "x", "y", "z", "volume_id", "layer_id"]], "hits")
        save(own[["hit_id"]].assign(particle_id=own.particle_id.astype(np.int64) + 1, tz=own.true_z), "truth")
        listed = pd.DataFrame(particles.loc[number, ["particle_id", "px", "py", "pz", "vz"]].to_dict())
        save(listed.assign(particle_id=listed.particle_id + 1), "particles")
        rows = [(hit, track) for track, ids in enumerate(tracks.hit_ids[number], 1) for hit in ids]
        save(pd.DataFrame(rows, columns=["hit_id", "track_id"]), "tracks")

    ours = evaluate(folder, folder, Options(events=chosen))
    reference = runpy.run_path(str(shared / "tools/score.py"))["score"](tmp_path, tmp_path)
    assert {key: ours[key] for key in reference} == pytest.approx(reference, abs=1e-4)
    assert ours["eff_1"] == pytest.approx(efficiency, abs=1e-6)
    central = ours["parameters"][0]
    assert (central["right_charge"], central["pull_width"]["pt"]) == (1, None)
    assert max(central["resolution"][name] for name in ("pt", "eta", "phi")) < 0.01
    assert max(central["resolution"][name] for name in ("d0", "z0")) < 0.05
