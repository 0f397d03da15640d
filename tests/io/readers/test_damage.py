"""Damaged files give a one-line error or a valid result, never another exception."""

import gzip
import io
import zipfile

import numpy as np
import pytest
import torch

from gnnpipe.errors import EventError, GnnpipeError
from gnnpipe.io.readers.find import find_inputs
from gnnpipe.io.readers.labelled import find_labelled
from gnnpipe.io.readers.source import Source
from gnnpipe.io.readers.trackml import TrackML
from gnnpipe.io.run.dump import write_dump
from gnnpipe.io.run.dump_reading import read_dump
from gnnpipe.io.snapshot import Snapshot
from gnnpipe.io.tables import parquet as parquet_table
from tests.io.root_files import edm4hep_events, put_acts, put_edm4hep, put_root
from tests.io.small_files import ACTS, FLAT, lists, put, put_lists, put_table

TRIES = 30
ROWS = [[row + 10, row + 0.5, -row, 100.25, 8, 2, row + 20] for row in range(4)]
HITS = (
    "hit_id,x,y,z,volume_id,layer_id,module_id\n" + "".join(",".join(map(str, row)) + "\n" for row in ROWS)
).encode()


def damaged(data, random):
    start = random.integers(len(data))
    junk = [b"", random.bytes(1), random.bytes(8), b",", b'"', b"\n", b"\r", b"-", b"e", b"9" * 25, data[:start]]
    return data[:start] + junk[random.integers(len(junk))] + data[start + random.integers(4) :]


def attempt(read, path, *arguments):
    """The result, or None after a proper error."""
    try:
        return read(path, *arguments)
    except EventError as error:
        message = str(error)
    assert message.startswith(str(path))
    assert "\n" not in message
    return None


def rows_read(path, data):
    path.write_bytes(data)
    event = attempt(lambda path: Source(0, path, TrackML()).read(), path)
    return None if event is None else np.column_stack(list(event.hits.values())).tolist()


def test_a_file_cut_inside_a_row_before_its_last_value_is_refused(tmp_path):
    for length in range(HITS.index(b"\n11,"), len(HITS)):
        whole_rows = HITS[: length + 1].count(b"\n") - 1
        at_a_line_end = b"\n" in HITS[length - 1 : length + 1]
        if HITS[length + 1 : length + 2] != b"\n" or at_a_line_end:
            assert rows_read(tmp_path / "hits.csv", HITS[:length]) == (ROWS[:whole_rows] if at_a_line_end else None)


def test_gzip_is_never_misread(tmp_path):
    data, random = gzip.compress(HITS, mtime=0), np.random.default_rng(1)
    for length in range(len(data)):
        assert rows_read(tmp_path / "hits.csv.gz", data[:length]) is None
    for _ in range(300):
        assert rows_read(tmp_path / "hits.csv.gz", damaged(data, random)) in (None, ROWS)


def test_damaged_text(tmp_path):
    random = np.random.default_rng(2)
    results = [rows_read(tmp_path / "hits.csv", damaged(HITS, random)) for _ in range(1000)]
    assert None in results
    for rows in filter(None, results):
        assert np.isfinite(rows).all()
        assert len(rows) == len(ROWS)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", ["node_features.npy", "edge_index.npy", "hit_id.npy", "scores.npy", "meta.json"])
def test_damaged_dumps(tmp_path, name):
    hits = {"hit_id": np.arange(3), "r": np.float32([1, 2, 3])}
    graph = Snapshot(hits, ("r",), np.array([[0, 1], [1, 2]]), scores=np.float32([[1], [2]]), score_kind="logits")
    folder, random = tmp_path / "dump", np.random.default_rng(3)
    write_dump(folder, graph, event=0, stage=0, stage_type="layer_graph")
    data = (folder / name).read_bytes()
    for length in range(0, len(data) - 1, 7):
        (folder / name).write_bytes(data[:length])
        assert attempt(read_dump, folder) is None
    for _ in range(200):
        (folder / name).write_bytes(damaged(data, random))
        if result := attempt(read_dump, folder):
            assert set(result.edge_index.flat) <= set(range(len(result.hits["hit_id"])))
            assert result.scores.shape == (result.edge_index.shape[1], 1)


def everything_in(folder):
    """All events' hits, or None after a proper error. Whatever is read must be fit for the stages."""
    try:
        events = [source.read() for source in find_inputs(folder)]
        for source in () if hasattr(events[0], "edge_index") else find_labelled(folder):
            event, truth = source.read()
            assert len(truth.particle_id) == len(event)
            assert np.isfinite(truth.particles.momentum).all()
    except GnnpipeError as error:
        message = str(error)
    else:
        for event in events:
            assert len(set(event.hits["hit_id"])) == len(event.hits["x"])
            assert np.isfinite([event.hits[axis] for axis in "xyz"]).all()
            assert set(np.ravel(getattr(event, "edge_index", []))) <= set(range(len(event.hits["x"])))
        return [lists(event) for event in events]
    assert message.startswith(str(folder))
    assert "\n" not in message
    return None


def acts(part, **changes):
    return lambda folder: next(put(folder, **ACTS | changes).glob(f"*{part}.csv"))


def graph(folder):
    return put(folder, spacepoint=ACTS["spacepoint"], graph="edge0,edge1,weight\n0,1,0.5\n1,2,1\n") / "*graph.csv"


def pyg(folder):
    ids = torch.tensor([1, 2, 3])
    torch.save({"x": torch.eye(3), "hid": ids, "pid": ids, "pt": torch.ones(3), "event_id": 4}, folder / "event.pyg")
    return folder / "event.pyg"


def links(folder):
    put_table(folder / "hits.parquet", FLAT)
    put_table(
        folder / "truth/particles.parquet",
        {"event_id": [2, 5], **{name: [4, 9] for name in ("particle_id", "px", "py", "pz")}},
    )
    return put_table(
        folder / "truth/links.parquet", {name: FLAT[name] for name in ("event_id", "hit_id", "particle_id")}
    )


def zipped(folder):
    with zipfile.ZipFile(folder / "a.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("train/event1-hits.csv", "x,y,z,particle_id,pt\n1,2,3,4,5\n")
    return folder / "a.zip"


JAGGED = {name: [[1.0, 2], [3.0]] for name in ("x", "y", "z", "particle_id", "pt")}
FILES = {
    **{part: acts(part) for part in ("spacepoint", "hits", "map", "particles_initial")},
    **{part: acts(part, spacepoint=None) for part in ("measurements", "detectors")},
    "flat CSV": lambda folder: put_table(folder / "a.csv", FLAT),
    "flat Parquet": lambda folder: put_table(folder / "a.parquet", FLAT),
    "lists": put_lists,
    "particles": lambda folder: next(put_lists(folder).parent.parent.glob("particles/*")),
    "PyG": pyg,
    "flat tree": lambda folder: put_root(folder / "a.root", hits=FLAT),
    "jagged RNTuple": lambda folder: put_root(folder / "a.root", True, t=JAGGED),
    "ACTS's measurements in ROOT": put_acts,
    "ACTS's spacepoints in ROOT": lambda folder: put_acts(folder, spacepoints=True),
    "ACTS's particles in ROOT": lambda folder: put_acts(folder).with_name("particles_simulation.root"),
    "EDM4hep": lambda folder: put_edm4hep(folder, events=edm4hep_events(digitised=False)),
    "links": links,
    "zip": zipped,
}


def results_of_damage(path, read, spoil, seed, tries=TRIES):
    data, random = path.read_bytes(), np.random.default_rng(seed)
    for _ in range(tries):
        # A new file each time, so that no cache can take it for the last.
        (new := path.with_name(".new")).write_bytes(spoil(data, random))
        new.replace(path)
        yield everything_in(read)


def cut_or_damaged(data, random):
    if (choice := random.integers(4)) == 0:
        return data[: random.integers(len(data))]
    at = random.integers(len(data))
    return damaged(data, random) if choice == 1 else data[:at] + random.bytes(1) + data[at + 1 :]


@pytest.mark.parametrize("kind", FILES)
def test_every_format_damaged(tmp_path, kind):
    path = FILES[kind](tmp_path)
    whole = everything_in(tmp_path)
    results = list(
        results_of_damage(path, tmp_path, cut_or_damaged, seed=4, tries=12 if path.suffix == ".root" else TRIES)
    )
    assert whole is not None
    assert None in results
    # Only these have a checksum, or leave the hits alone.
    if kind in ("PyG", "zip", "links", "hits", "map", "particles_initial", "particles"):
        assert all(result in (None, whole) for result in results)


def test_a_damaged_graph(tmp_path):
    path = next(tmp_path.glob(graph(tmp_path).name))
    assert None in list(results_of_damage(path, path, cut_or_damaged, seed=5))


def test_a_damaged_pickle_in_a_sound_archive(tmp_path):
    with zipfile.ZipFile(pyg(tmp_path)) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}

    def repacked(_, random):
        with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
            for name, data in members.items():
                archive.writestr(name, cut_or_damaged(data, random) if name.endswith(".pkl") else data)
        return buffer.getvalue()

    assert None in list(results_of_damage(tmp_path / "event.pyg", tmp_path, repacked, seed=6, tries=4 * TRIES))


@pytest.mark.parametrize("small_below", [0, 2**20])
def test_a_parquet_footer_at_odds_with_its_columns(tmp_path, monkeypatch, small_below):
    monkeypatch.setattr(parquet_table, "_SMALL_FILE_BYTES", small_below)
    data = (path := put_table(tmp_path / "a.parquet", FLAT)).read_bytes()
    # The schema now calls x required, while its statistics are those of an optional column.
    assert data.count(b"\x25\x02\x18\x01x") == 1
    path.write_bytes(data.replace(b"\x25\x02\x18\x01x", b"\x25\x00\x18\x01x"))
    assert everything_in(tmp_path) is None
