"""Tables that are not what they seem are read rightly, or with a warning that names the key."""

import gzip
import tarfile
import zipfile
from pathlib import Path

import numpy as np
import pytest

from gnnpipe.errors import ConfigError, EventError
from gnnpipe.io.readers.find import find_inputs
from gnnpipe.io.readers.labelled import find_labelled
from gnnpipe.io.tables.columns import TableLayout
from tests.io.small_files import ACTS, FLAT, lists, put, put_lists, put_table

DEMO = Path(__file__).parents[3] / "data/demo"
ROW = np.arange(240)
PARTICLE, RADIUS = ROW // 6 + 1, 30.0 * (ROW % 6 + 1)
SOUND = {"x": RADIUS * np.cos(PARTICLE), "y": RADIUS * np.sin(PARTICLE), "z": RADIUS, "particle_id": PARTICLE}
SOUND["pt"] = 0.3 + PARTICLE / 20
BY_LAYER = {name: column[np.lexsort((RADIUS, ROW // 80))] for name, column in (SOUND | {"layer_id": ROW % 6}).items()}
# Blocks of rows that are no events: appended noise, the layers, and the two halves of the detector.
APART = [
    {"is_noise": ROW // 220},
    {"layer_id": ROW % 6},
    {name: column[np.argsort(RADIUS)] for name, column in SOUND.items()} | {"station": ROW // 80},
    {"side": ROW // 120, "z": RADIUS * (2 * (ROW // 120) - 1), "layer_id": ROW % 120 // 20},
]


@pytest.fixture(params=["a.csv", "a.parquet"])
def read(request, tmp_path):
    def events(columns, /, **layout):
        sources = find_labelled(put_table(tmp_path / request.param, columns), table=TableLayout(**layout))
        return [source.read() for source in sources]

    return events


@pytest.mark.parametrize(
    "columns", [{"ievt": ROW // 80}, {"EvtNum": ROW // 80}, {"entry": ROW // 80, "subentry": ROW % 80}]
)
def test_rarer_names_tell_events_apart(read, columns, caplog):
    assert ([len(event) for event, _ in read(SOUND | columns)], caplog.text) == ([80] * 3, "")


@pytest.mark.parametrize(
    "columns", [{}, {"entry": ROW}, {"run": ROW * 0}, {"hit_weight": ROW % 3}, {"trigger": ["a"] * 240}, *APART]
)
def test_a_sound_table_gives_no_warning(read, columns, caplog):
    assert (len(read(SOUND | columns)), caplog.text) == (1, "")


@pytest.mark.parametrize(
    ("columns", "warning"),
    [
        ({"trigger_id": ROW // 80}, "`table.columns.event_id` to trigger_id"),
        ({"event": ROW % 2, "run": ROW // 120}, "column run are read as one event"),
        ({"__index_level_0__": ROW % 80}, "index repeats"),
        ({"shot": ROW // 80}, "`table.columns.event_id` to shot"),
        ({"event": ROW // 60 % 2}, "files with the same event numbers"),
        (BY_LAYER, "goes through the layers several times"),
        ({name: np.append(column, column[:20]) for name, column in SOUND.items()}, "given twice"),
        ({axis: SOUND[axis] * 1000 for axis in "xyz"}, "100 m apart"),
        ({"z": 0 * RADIUS}, "the same z"),
        ({"pt": 2000.0 + 0 * RADIUS}, "table.units.momentum"),
        ({"particle_id": np.where(ROW < 36, 9999, PARTICLE)}, "particle 9999 has very many hits"),
        ({name: np.tile(column[:120], 2) for name, column in SOUND.items()}, "given twice"),
        ({axis: SOUND[axis] / 1000 for axis in "xyz"}, "table.units.length"),
        ({"pt": SOUND["pt"] * 1000}, "table.units.momentum"),
        ({"particle_id": np.where(ROW < 120, 2**32 - 1, PARTICLE)}, "particle 4294967295 has very many hits"),
        ({"particle_id": PARTICLE - 1, "pt": ROW * 1.0}, "lie on a track"),
    ],
)
def test_what_is_doubtful_is_pointed_out(read, columns, warning, caplog):
    read(SOUND | columns)
    assert warning in caplog.text


def test_settings_end_the_warnings(read, caplog):
    read(SOUND | {"pt": SOUND["pt"] * 1000, "particle_id": PARTICLE - 1}, units={"momentum": "GeV"}, noise=-1)
    assert caplog.text == ""


def test_degrees_are_not_taken_for_radians(read):
    columns = {"r": [10.0], "phi": [90.0], "z": [0.0], "particle_id": [1], "pt": [1.0]}
    with pytest.raises(EventError, match=r"table\.units\.angle"):
        read(columns)
    assert lists(read(columns, units={"angle": "deg"})[0][0])["y"] == [10]


def test_a_mapped_column_wins_over_guessed_ones(read):
    columns = {
        "x": [1],
        "y": [1],
        "z": [0],
        "R2": [5.0],
        "phi": [0.0],
        "particle_id": [1],
        "px": [9],
        "py": [9],
        "mom": [2.0],
    }
    ((event, truth),) = read(columns, columns={"r": "R2", "pt": "mom"})
    assert (lists(event)["x"], truth.particles.pt.tolist()) == ([5], [2])


def test_a_setting_that_does_not_apply_is_pointed_out(tmp_path, caplog):
    find_inputs(put(tmp_path, **ACTS), table=TableLayout(units="cm"))
    assert "`table.units` is ignored" in caplog.text


def test_kept_columns_of_acts_s_files(tmp_path):
    path = put(tmp_path, **ACTS) / "*-measurements.csv"
    assert lists(find_inputs(path, table=TableLayout(keep=["local1"]))[0].read())["local1"] == [0, 10, 0]
    with pytest.raises(EventError, match=r"missing column time, which table\.keep names"):
        find_inputs(tmp_path, table=TableLayout(keep=["time"]))[0].read()


def test_a_listed_particle_0_in_trackml_s_layout(tmp_path, caplog):
    particles = "particle_id,vx,vy,vz,px,py,pz\n0,0,0,0,1,0,0\n"
    put(tmp_path, hits="hit_id,x,y,z\n1,30,0,0\n", truth="hit_id,particle_id\n1,0\n", particles=particles)
    find_labelled(tmp_path)[0].read()
    assert "table.noise" in caplog.text


def test_lists_without_any_position(tmp_path):
    path = put_table(tmp_path / "a.parquet", {"event_id": [0], **{axis: [[np.nan] * 2] for axis in "xyz"}})
    with pytest.raises(EventError, match="none of its 2 entries has a position"):
        find_inputs(path)[0].read()


@pytest.mark.parametrize("write", [lambda folder: put_table(folder / "a.csv", FLAT), put_lists])
def test_a_file_that_is_replaced_after_its_events_were_listed(tmp_path, write):
    first, *_, last = find_inputs(path := write(tmp_path))
    first.read()
    write(tmp_path / "new").replace(path)
    with pytest.raises(EventError, match="has changed since its events were listed"):
        last.read()


def test_cells_that_arrive_after_the_events_were_listed(tmp_path):
    (source,) = find_inputs(put(tmp_path, hits="hit_id,x,y,z\n1,30,0,0\n"))
    put(tmp_path, cells="hit_id,ch0,ch1,value\n1,0,0,1\n")
    with pytest.raises(EventError, match=r"cells\.csv has come or gone"):
        source.read()


def test_no_momenta_are_invented_for_a_telescope(read):
    columns = {"x": np.cos(PARTICLE), "y": np.sin(PARTICLE), "z": RADIUS, "particle_id": PARTICLE}
    particles = read(columns)[0][1].particles
    assert (len(particles.pt), np.isnan([particles.momentum, particles.vertex]).all()) == (40, True)


def test_every_idle_setting_is_named(read, caplog):
    read(SOUND, tree="hits", cell_id="layer:6")
    assert all(f"`table.{key}` is ignored" in caplog.text for key in ("tree", "cell_id"))


def test_a_tree_after_a_colon_and_a_tar_archive_get_their_remedies(tmp_path):
    with pytest.raises(ConfigError, match=r"table\.tree=hits"):
        find_inputs(tmp_path / "a.root:hits")
    with tarfile.open(tmp_path / "a.tar.gz", "w:gz") as archive:
        archive.add(put_table(tmp_path / "a.csv", FLAT))
    with pytest.raises(ConfigError, match="only zip is read; unpack it"):
        find_inputs(tmp_path / "a.tar.gz")


def test_trackml_s_archives_are_read_as_they_are_published(tmp_path):
    with zipfile.ZipFile(tmp_path / "train_sample.zip", "w") as events:
        for path in DEMO.glob("event000000000-*.gz"):
            events.write(path, f"train_100_events/{path.name}")
    with zipfile.ZipFile(tmp_path / "detectors.zip", "w") as geometry:
        geometry.writestr("detectors.csv", gzip.decompress((DEMO / "detectors.csv.gz").read_bytes()))
    [source] = find_inputs(tmp_path)
    assert source.files() == [tmp_path / "train_sample.zip", tmp_path / "detectors.zip"]
    assert len(source.read().geometry) == len(find_inputs(DEMO)[0].read().geometry)


def test_lhcb_s_flags_may_be_spelled_in_any_way(tmp_path):
    put_table(tmp_path / "particles.csv", {"particle_id": [1, 2], "Is Long": [True, False], "hasVelo": [1, 1]})
    _, truth = find_labelled(put_table(tmp_path / "hits.csv", SOUND))[0].read()
    assert (truth.particles.columns["is_long"].tolist(), "has_velo" in truth.particles.columns) == ([1, 0], True)


def test_a_table_of_no_rows_says_so(tmp_path):
    with pytest.raises(ConfigError, match="the table has no rows"):
        find_labelled(put_table(tmp_path / "hits.csv", dict.fromkeys(FLAT, ())))
