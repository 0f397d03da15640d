"""Flat and jagged trees, ACTS's ROOT files, and EDM4hep."""

import awkward as ak
import numpy as np
import pytest
import uproot

from gnnpipe.errors import ConfigError, EventError
from gnnpipe.io.readers.find import find_inputs
from gnnpipe.io.readers.labelled import find_labelled
from gnnpipe.io.tables import root
from gnnpipe.io.tables.columns import TableLayout
from gnnpipe.io.tables.podio import name_hash
from gnnpipe.limits import Limits, applying_limits
from tests.io.root_files import ENCODING, MEASUREMENTS, NAN, PARTS, edm4hep_events, put_acts, put_edm4hep, put_root
from tests.io.small_files import ACTS, FLAT, lists, put

both_kinds = pytest.mark.parametrize("as_rntuple", [False, True], ids=["TTree", "RNTuple"])
JAGGED = {f"hit_{axis}": [[1.0, 2, 3], [], [4.0]] for axis in "xyz"}


def events_in(path, **layout):
    return {source.number: lists(source.read()) for source in find_inputs(path, table=TableLayout(**layout))}


@both_kinds
def test_a_flat_tree_among_others(tmp_path, as_rntuple):
    put_root(tmp_path / "a:b.root", as_rntuple, runs={"run": [1]}, **{"tracker/hits": FLAT})
    event, truth = find_labelled(tmp_path)[1].read()
    assert (event.number, lists(event)["hit_id"], truth.particle_id.tolist()) == (5, [2**53 + 1, 2, 4], [9, 9, 0])


@both_kinds
def test_a_jagged_tree_with_other_names(tmp_path, as_rntuple):
    tree = {
        "N": [8, 3, 5],
        **dict.fromkeys(("a", "b", "c", "time", "mom"), JAGGED["hit_x"]),
        "mc": [[2, 2, 0], [], [1]],
    }
    columns = {"event": "N", "x": "a", "y": "b", "z": "c", "particle": "mc", "pt": "mom"}
    sources = find_labelled(
        put_root(tmp_path / "a.root", as_rntuple, t=tree), table=TableLayout(columns=columns, units="cm")
    )
    event, truth = sources[2].read()
    assert [(source.number, len(source.read()[0])) for source in sources] == [(3, 0), (5, 1), (8, 3)]
    assert lists(event) == {"hit_id": [0, 1, 2], **{axis: [10, 20, 30] for axis in "xyz"}, "t": [1, 2, 3]}
    assert (truth.particle_id.tolist(), truth.particles.pt.tolist()) == ([2, 2, 0], [pytest.approx(1)])


def test_particles_listed_in_the_same_entry(tmp_path):
    tree = JAGGED | {
        "hit_particle_id": [[7, 7, 0], [], [1]],
        "particle_id": [[7], [], [1]],
        "particle_pt": [[2.5], [], [1.0]],
    }
    truth = find_labelled(put_root(tmp_path / "a.root", t=tree))[0].read()[1]
    assert (truth.particle_id.tolist(), truth.particles.pt.tolist()) == ([7, 7, 0], [2.5])


def test_links_and_particles_in_trees_of_their_own(tmp_path):
    links, particles = {"event": [5], "hit_id": [4], "particle_id": [3]}, {"event": [5], "particle_id": [3], "p": [2.0]}
    truth = find_labelled(put_root(tmp_path / "a.root", hits=FLAT, links=links, particles=particles))[1].read()[1]
    assert (truth.particle_id.tolist(), truth.particles.p.tolist()) == ([0, 0, 3], [2])


def test_entries_without_numbers_are_counted_through_the_files(tmp_path):
    for name in ("part1.root", "part2.root"):
        put_root(tmp_path / name, t=JAGGED)
    assert {number: hits["x"] for number, hits in events_in(tmp_path).items()} == dict(enumerate(JAGGED["hit_x"] * 2))
    for name in ("part1.root", "part2.root"):
        put_root(tmp_path / name, t=JAGGED | {"event": [0, 1, 2]})
    with pytest.raises(ConfigError, match=r"both event 0; set `table\.renumber`"):
        find_inputs(tmp_path)
    assert list(events_in(tmp_path, renumber=True)) == list(range(6))


def test_a_layout_that_cannot_be_known_names_the_keys(tmp_path):
    path = put_root(tmp_path / "a.root", first=JAGGED, second={axis: [9.0] for axis in "xyz"})
    with pytest.raises(ConfigError, match=r"several trees .*'first, second' in `table\.tree`"):
        find_inputs(path)
    assert events_in(path, tree="second")[0]["x"] == [9]
    with pytest.raises(ConfigError, match=r"'a,b'.*table: \{columns: \{x: NAME"):
        find_inputs(put_root(path, t={"a": [1], "b": [2]}))


def test_a_large_tree_is_read_in_pieces(tmp_path, monkeypatch):
    monkeypatch.setattr(root, "_AHEAD_BYTES", 5000)
    with uproot.recreate(tmp_path / "a.root") as file:
        tree = file.mktree("t", dict.fromkeys("xyz", "var * float64"))
        for first in range(0, 60, 10):
            tree.extend(dict.fromkeys("xyz", ak.Array([[float(n)] * 50 for n in range(first, first + 10)])))
    sources = find_inputs(tmp_path)
    with applying_limits(Limits(max_file_bytes=30_000)):  # Two baskets of each branch, of the six.
        for number in [*range(20), 59, 3, 41]:
            assert set(lists(sources[number].read())["z"]) == {number}
    with applying_limits(Limits(max_file_bytes=5000)), pytest.raises(EventError, match="max_file_bytes"):
        sources[30].read()


def test_root_files_give_way_to_other_events_beside_them(tmp_path):
    put_acts(put(tmp_path, **ACTS))
    assert [source.kind for source in find_inputs(tmp_path)] == ["spacepoints"]


SPLIT = [f"particles_{part}" for part in PARTS]
PACKED = [[2**52 + (number << 24) for number in numbers] for numbers in MEASUREMENTS["particles_particle"]]


@pytest.mark.parametrize("is_older", [False, True])
def test_acts_measurements(tmp_path, is_older):
    tree = MEASUREMENTS
    if is_older:
        tree = {name: tree[name] for name in tree if name not in SPLIT} | {"particles": PACKED}
    put_acts(tmp_path, measurements=tree)
    first, second = find_labelled(tmp_path)
    event, truth = second.read()
    assert (first.number, event.number, [file.stem for file in second.files()]) == (
        2,
        4,
        ["measurements", "particles_simulation"],
    )
    assert lists(event) == {
        **{"hit_id": [0, 1, 2], "x": [30, 70, 0], "y": [1, 2, 110], "z": [5, 10, 15]},
        **{"volume_id": [16] * 3, "layer_id": [2, 4, 6], "module_id": [1] * 3},
    }
    assert truth.particle_id.tolist() == [2**52 + 2**24, 2**52 + 2**25, 0]
    assert (truth.particles.pt.tolist(), truth.true_z.tolist()) == ([5, 1], [5.5, 10.5, 15])


def test_acts_measurements_without_global_positions_and_with_cells(tmp_path):
    cells = {
        "channel_loc0": [[3, 4], [], [5], []],
        "channel_loc1": [[1, 1], [], [2], []],
        "channel_value": [[0.5, 1], [], [2.0], []],
    }
    put_acts(tmp_path, measurements=MEASUREMENTS | cells | {"rec_gx": [30, NAN, 0, 1]})
    with pytest.raises(EventError, match=r"detectors\.csv is needed"):
        find_inputs(tmp_path)[1].read()
    event = find_inputs(put(tmp_path, detectors=ACTS["detectors"]))[1].read()
    assert (lists(event)["x"], event.cells.hit_id.tolist(), event.cells.ch0.tolist()) == (
        [30, 70, 0],
        [0, 0, 2],
        [3, 4, 5],
    )


def test_acts_spacepoints_are_preferred_and_take_their_truth_from_the_measurements(tmp_path):
    put_acts(tmp_path, spacepoints=True)
    untimed, timed = (source.read() for source in find_labelled(tmp_path))
    hits = lists(timed[0])
    assert (hits["hit_id"], hits["second_measurement_id"], hits["layer_id"], hits["t"]) == (
        [1, 0],
        [-1, 2],
        [4, 2],
        [1, 0],
    )
    assert (timed[1].particle_id.tolist(), "t" in untimed[0].hits) == ([2**52 + 2**25, 0], False)


def test_acts_simulated_hits_are_truth(tmp_path):
    with pytest.raises(ConfigError, match="simulated hits"):
        find_inputs(put_acts(tmp_path).with_name("hits.root"))


def test_podio_s_hash():
    assert (name_hash("MCParticles"), name_hash("test")) == (0xA1CBA250, 0xBA6BD213)


@both_kinds
@pytest.mark.parametrize("names", [{}, {"particle": "MCParticle", "ends": ("rec", "sim")}], ids=["now", "older"])
def test_edm4hep_s_digitised_hits(tmp_path, as_rntuple, names):
    first, second = find_labelled(put_edm4hep(tmp_path, as_rntuple, edm4hep_events(**names)))
    event, truth = second.read()
    assert (first.number, event.number, first.read()[1].particle_id.tolist()) == (5, 7, [1])
    assert lists(event) == {
        **{"hit_id": [0, 1, 2], **{name: [1.5, 2.5, 8] for name in "xyzt"}},
        **{"volume_id": [10, 10, 29], "layer_id": [2, 3, 0], "module_id": [5 << 8, 6 << 8, 9 << 8]},
    }
    assert (truth.particle_id.tolist(), np.transpose(truth.links).tolist()) == ([2, 2, 0], [[0, 1], [0, 2], [1, 2]])
    assert (truth.particles.pdg_id.tolist(), truth.particles.vertex[:, 2].tolist()) == ([211, 13], [1, 2])


def test_edm4hep_s_simulated_hits_come_with_a_warning_and_without_their_true_times(tmp_path, caplog):
    event, truth = find_labelled(put_edm4hep(tmp_path, events=edm4hep_events(digitised=False)))[1].read()
    assert (lists(event)["x"], "t" in event.hits, truth.particle_id.tolist()) == ([1, 2, 3], False, [1, 2, 2])
    assert "positions are the true ones" in caplog.text


def test_edm4hep_s_keys(tmp_path, caplog):
    path = put_edm4hep(tmp_path, events=edm4hep_events() | {"EventHeader.eventNumber": [[0], [0]]}, encoding=None)
    assert "layer_id" not in events_in(path)[0]
    assert "table.cell_id" in caplog.text
    events = events_in(path, cell_id=ENCODING, collections=["Endcap"], keep=["eDep"])
    assert (list(events), events[0]["volume_id"], events[0]["eDep"], events[1]["x"]) == ([0, 1], [29], [8], [])
    with pytest.raises(ConfigError, match="no tracker hits named Other, but Barrel, Endcap, SimBarrel"):
        events_in(path, collections=["Other"])
    with pytest.raises(EventError, match="'layer' is no field"):
        events_in(path, cell_id="layer")


def test_a_relation_past_the_end_of_its_collection(tmp_path):
    path = put_edm4hep(tmp_path, events=edm4hep_events() | {"_SimBarrel_particle.index": [[0, 1, 2], [0]]})
    good, bad = find_labelled(path)
    assert good.read()[1].particle_id.tolist() == [1]
    with pytest.raises(EventError, match="points past the end"):
        bad.read()
