"""Finding, reading and checking the modules' geometry."""

import shutil
from dataclasses import fields, replace
from pathlib import Path

import numpy as np
import pytest

import gnnpipe
from gnnpipe.detector import Geometry
from gnnpipe.event import GEOMETRY_COLUMNS, SHAPE_COLUMNS, Cells, Event
from gnnpipe.graph.hits import shape_columns
from gnnpipe.io.readers.modules import read_geometry, write_geometry
from gnnpipe.io.readers.trackml import write_event
from tests.toy import Project

DEMO = Path(__file__).parents[3] / "data/demo"
COUNT = 40

# Modules 20 mm by 40 mm in the plane x = 30, side by side along z, with u along y and v along z.
GEOMETRY = Geometry(
    volume_id=np.full(COUNT, 8, np.int32),
    layer_id=np.full(COUNT, 2, np.int32),
    module_id=np.arange(1, COUNT + 1, dtype=np.int32),
    centre=np.array([[30.0, 0, 40 * row] for row in range(COUNT)]),
    axes=np.tile([[0.0, 1, 0], [0, 0, 1], [1, 0, 0]], (COUNT, 1, 1)),
    half_u=np.full((COUNT, 2), 10.0),
    half_v=np.full(COUNT, 20.0),
    thickness=np.full(COUNT, 0.5),
    pitch=np.tile([0.1, 0.25], (COUNT, 1)),
)
WRONG = {
    "numbered otherwise": replace(GEOMETRY, module_id=GEOMETRY.module_id[::-1]),
    "other layers": replace(GEOMETRY, layer_id=GEOMETRY.layer_id + 1),
    "in cm": replace(GEOMETRY, centre=GEOMETRY.centre / 10),
    "transposed": replace(GEOMETRY, axes=GEOMETRY.axes.transpose(0, 2, 1)),
    "flipped": replace(GEOMETRY, axes=GEOMETRY.axes * [[-1], [1], [-1]]),
    "other pitch": replace(GEOMETRY, pitch=GEOMETRY.pitch * 1.2),
}


def lit_event(number=1):
    """On each module, a cluster two cells long at u = 5, v = -10."""
    hit_id = np.arange(COUNT) + 100
    hits = dict(zip("xyz", np.float32(GEOMETRY.centre + np.array([0, 5, -10])).T, strict=True))
    hits |= {"hit_id": hit_id, **{name: getattr(GEOMETRY, name).copy() for name in GEOMETRY_COLUMNS}}
    return Event(
        number, hits, Cells(hit_id.repeat(2), np.full(2 * COUNT, 150), np.tile([39, 40], COUNT), np.ones(2 * COUNT))
    )


@pytest.fixture
def project(tmp_path, monkeypatch):
    """Deep enough that the search for a detectors file stays within the test's own folder."""
    folder = tmp_path / "a/b/project"
    folder.mkdir(parents=True)
    monkeypatch.chdir(folder)
    project = Project(folder)
    for number in (1, 2, 3):
        write_event(project.events, lit_event(number))
    return project


def has_shapes(project, number=1, out="out"):
    return any(project.folder.glob(f"{out}/dump/event{number:09d}/00-*/size_u.npy"))


def first_event(project, **keys):
    return next(gnnpipe.read_events(project.events, **keys))


def test_a_file_reads_back_and_gives_shapes(project):
    write_geometry(project.events / "detectors.csv", GEOMETRY)
    event = first_event(project)
    for field in fields(Geometry):
        np.testing.assert_array_equal(getattr(event.geometry, field.name), getattr(GEOMETRY, field.name))
    assert [shape_columns(event)[name][7] for name in SHAPE_COLUMNS] == [0, 5, 0, 0, 0, 2, 1, 2]


@pytest.mark.parametrize("place", ["events/detectors.csv", "detectors.csv.gz", "../../detectors.csv"])
def test_the_nearest_file_beside_or_above_is_used(project, place):
    write_geometry(project.folder / "../../detectors.csv.gz", WRONG["flipped"])
    write_geometry(project.folder / place, GEOMETRY)
    assert "shape" not in project.run("--dump").stderr
    assert has_shapes(project)


def test_a_linked_event_finds_the_file_beside_its_target(project):
    write_geometry(project.events / "detectors.csv", GEOMETRY)
    Path("links").mkdir()
    for file in project.events.glob("event000000001-*"):
        Path("links", file.name).symlink_to(file)
    assert next(gnnpipe.read_events("links")).geometry is not None


def test_the_detector_key_wins_and_is_relative_to_the_config(project, monkeypatch):
    (project.events / "detectors.csv").write_text("never read")
    write_geometry(project.folder / "modules.csv", GEOMETRY)
    project.config.write_text("detector: modules.csv\n" + project.config.read_text())
    monkeypatch.chdir(project.folder.parent)
    assert "shape" not in project.run("--dump").stderr
    project.run("--output", project.folder / "again", config=project.out / "config.yaml")
    assert has_shapes(project)
    assert has_shapes(project, out="again")


def test_the_detector_key_in_python(project):
    write_geometry(project.folder / "modules.csv", GEOMETRY)
    assert first_event(project, detector="modules.csv").geometry is not None
    pipeline = gnnpipe.Pipeline(gnnpipe.load_config(project.config, ["detector=modules.csv", "device=cpu"]))
    assert "size_u" in pipeline.graph(lit_event()).hits


def test_without_geometry_a_run_says_so_once_and_goes_on(project):
    assert project.run("--dump", "--set", "streams=2").stderr.count("without cluster shapes") == 1
    assert (project.summary()["events"], has_shapes(project)) == (3, False)


def test_events_without_cells_need_no_geometry(project):
    (project.events / "detectors.csv").write_text("never read")
    for file in project.events.glob("*-cells.csv"):
        file.unlink()
    assert "shape" not in project.run().stderr


def test_cells_without_module_numbers(project, caplog):
    write_geometry(project.events / "detectors.csv", GEOMETRY)
    event = lit_event()
    del event.hits["module_id"]
    write_event(project.events, event)
    assert first_event(project).geometry is None
    assert "no module_id" in caplog.text


@pytest.mark.parametrize("fault", WRONG)
def test_another_geometry_is_passed_over_if_found_and_refused_if_named(project, fault):
    write_geometry(project.events / "detectors.csv", WRONG[fault])
    assert project.run("--dump").stderr.count("detectors.csv: it does not match the hits") == 1
    assert not has_shapes(project)
    project.run("--overwrite", "--set", "detector=events/detectors.csv", status=1)
    assert ["does not match" in each["cause"] for each in project.summary()["failed"]] == [True] * 3


def test_a_few_stray_hits_lose_only_their_own_shapes(project, caplog):
    write_geometry(project.events / "detectors.csv", GEOMETRY)
    event = lit_event()
    event.hits["module_id"][[3, 5]] = 999, 1
    write_event(project.events, event)
    assert np.flatnonzero(shape_columns(first_event(project))["size_u"] == 0).tolist() == [3, 5]
    assert "2 of 40 hits lie far from their cells, such as hit_id 103, whose module 999" in caplog.text


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"module_id": GEOMETRY.module_id.clip(max=4)}, "row 5 repeats"),
        ({"axes": GEOMETRY.axes * 2}, "row 1 has a rot_xu ... rot_zw that is no rotation"),
        ({"pitch": GEOMETRY.pitch * [1, 0]}, "row 1 needs a positive pitch_v"),
        ({"thickness": -GEOMETRY.thickness}, "row 1 needs a positive module_t"),
        ({name: column[:0] for name, column in vars(GEOMETRY).items()}, "it lists no modules"),
    ],
)
def test_a_faulty_file(project, change, message):
    write_geometry(project.events / "detectors.csv", replace(GEOMETRY, **change))
    assert message in project.run("--set", "detector=events/detectors.csv", status=2).stderr
    assert not project.out.exists()
    assert project.run().stderr.count(message) == 1


def test_a_named_file_that_is_missing(project):
    assert "nowhere.csv: cannot be read" in project.run("--set", "detector=nowhere.csv", status=2).stderr


def test_a_rerun_notices_another_geometry_but_not_a_moved_one(project):
    project.run()
    write_geometry(project.events / "detectors.csv", GEOMETRY)
    assert "detectors file" in project.run(status=2).stderr
    project.run("--overwrite")
    shutil.move(project.events / "detectors.csv", "modules.csv")
    assert "3 skipped" in project.run("--set", "detector=modules.csv").stdout


def test_trackml_fits_its_own_geometry_and_not_the_simulations(shared, caplog):
    events = shared / "data/trackml/full"
    assert shape_columns(next(gnnpipe.read_events(events)))["size_u"].min() == 1
    assert not caplog.records
    assert len(read_geometry(DEMO / "detectors.csv.gz")) == 18728
    with pytest.raises(gnnpipe.EventError, match="does not match the hits"):
        next(gnnpipe.read_events(events, DEMO / "detectors.csv.gz"))


def test_extensions_in_capitals(project):
    write_geometry(project.events / "detectors.csv", GEOMETRY)
    for file in project.events.glob("*.csv"):
        file.rename(file.with_suffix(".CSV"))
    assert set(shape_columns(first_event(project))["size_v"]) == {2}


@pytest.mark.parametrize(("lines", "count"), [(1, 40), (21, 30)])
def test_a_cells_file_that_ends_early_is_noticed(project, lines, count):
    write_geometry(project.events / "detectors.csv", GEOMETRY)
    for file in project.events.glob("*-cells.csv"):
        file.write_text("".join(file.read_text().splitlines(keepends=True)[:lines]))
    assert project.run().stderr.count(f"no cells for {count} of its 40 hits") == 1
