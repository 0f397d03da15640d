import functools
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

from gnnpipe.cli import main
from gnnpipe.io.readers.labelled import find_labelled
from gnnpipe.simulation import detector, folder, telescope_folder

DEMO = Path(__file__).parents[2] / "data/demo"
Detector = detector.Detector
built_once = functools.cache(Detector)


@pytest.fixture(autouse=True)
def _reuse_detector(monkeypatch):
    monkeypatch.setattr(detector, "Detector", built_once)


def simulate(path, *options):
    return CliRunner().invoke(main, ["simulate", str(path), "--particles", "40", *map(str, options)])


def contents(path):
    return {file.name: file.read_bytes() for file in path.rglob("*") if file.is_file()}


def test_writes_labelled_events(tmp_path):
    result = simulate(tmp_path / "new/events", "--events", 2, "--first-event", 7)
    assert result.exit_code == 0, result.output
    assert "[2/2] event000000008" in result.stderr
    assert result.stdout.endswith("2 simulated, 0 already there\n")
    sources = find_labelled(tmp_path / "new/events")
    assert [source.number for source in sources] == [7, 8]
    event, truth = sources[0].read()
    assert len(event) > 300
    assert (len(event.geometry), set(event.cells.hit_id)) == (18728, set(event.hits["hit_id"]))
    assert set(truth.particle_id) - set(truth.particles.particle_id) == {0}


def test_a_split_run_gives_the_same_files(tmp_path):
    simulate(tmp_path / "whole", "--events", 3, "--compress")
    options = ["--particles", "40", "--first-event", "2", "--compress"]
    subprocess.run([sys.executable, "-m", "gnnpipe.cli", "simulate", tmp_path / "split", *options], check=True)
    assert "2 simulated, 1 already there" in simulate(tmp_path / "split", "--events", 3, "--compress").stdout
    assert contents(tmp_path / "split") == contents(tmp_path / "whole")


def test_other_settings_need_overwrite(tmp_path):
    simulate(tmp_path)
    before = contents(tmp_path)
    result = simulate(tmp_path, "--seed", 5, "--events", 2)
    assert result.exit_code == 2
    assert "seed 0, not 5" in result.stderr
    assert "--overwrite" in result.stderr
    assert contents(tmp_path) == before
    assert simulate(tmp_path, "--seed", 5, "--overwrite").exit_code == 0
    assert contents(tmp_path)["event000000000-hits.csv"] != before["event000000000-hits.csv"]


@pytest.mark.parametrize("name", ["hits.csv", "truth.csv.gz", "cells.csv"])
def test_foreign_files_are_kept_unless_overwritten(tmp_path, name):
    foreign = tmp_path / f"event000000000-{name}"
    foreign.write_text("mine")
    assert simulate(tmp_path).exit_code == 2
    assert contents(tmp_path) == {foreign.name: b"mine"}
    assert simulate(tmp_path, "--overwrite").exit_code == 0
    assert b"mine" not in contents(tmp_path).values()


@pytest.mark.parametrize("name", ["detectors.csv", "detectors.csv.gz"])
def test_another_detectors_file_is_kept_unless_overwritten(tmp_path, name):
    (tmp_path / name).write_text("mine")
    assert "is not the simulated detector's" in simulate(tmp_path).stderr
    assert contents(tmp_path) == {name: b"mine"}
    assert simulate(tmp_path, "--overwrite").exit_code == 0
    assert find_labelled(tmp_path)[0].read()[0].geometry is not None


def test_a_lost_detectors_file_is_written_again(tmp_path):
    simulate(tmp_path)
    before = contents(tmp_path)
    (tmp_path / "detectors.csv.gz").unlink()
    assert "0 simulated" in simulate(tmp_path).stdout
    assert contents(tmp_path) == before


def test_an_interrupted_overwrite_leaves_no_stale_hits_and_is_resumed(tmp_path, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    simulate(tmp_path)
    with monkeypatch.context() as patch:
        patch.setattr(folder, "write_event", interrupt)
        assert simulate(tmp_path, "--seed", 5, "--overwrite").exit_code != 0
    assert not list(tmp_path.glob("*hits*"))
    assert "1 simulated" in simulate(tmp_path, "--seed", 5).stdout


def test_an_event_without_hits(tmp_path):
    assert simulate(tmp_path, "--particles", 1, "--inefficiency", 1).exit_code == 0
    assert len(find_labelled(tmp_path)[0].read()[0]) == 0


def test_missing_acts_names_the_remedy(tmp_path, monkeypatch):
    monkeypatch.setattr(detector, "Detector", Detector)
    monkeypatch.setitem(sys.modules, "acts", None)
    result = simulate(tmp_path / "events")
    assert result.exit_code == 2
    assert ".[simulation]" in result.stderr
    assert not (tmp_path / "events").exists()


@pytest.mark.parametrize(
    "options",
    [
        ("--events", 0),
        ("--particles", 0),
        ("--seed", -1),
        ("--noise", 1),
        ("--noise", "nan"),
        ("--clean", 2),
        ("--first-event", 10**9),
        ("--dipole", 1),
        ("--field", "uniform", "--detector", "telescope"),
        ("--planes", 2, "--detector", "telescope"),
        ("--spacing", "inf", "--detector", "telescope"),
        ("--dipole", "nan", "--detector", "telescope"),
    ],
)
def test_bad_options(tmp_path, options):
    result = simulate(tmp_path, *options)
    assert result.exit_code == 2
    assert options[0] in result.stderr
    assert not contents(tmp_path)


def test_a_folder_that_cannot_be_made(tmp_path):
    (tmp_path / "file").touch()
    result = simulate(tmp_path / "file/events")
    assert result.exit_code == 2
    assert "cannot write there" in result.stderr


def test_a_record_of_version_3_is_an_event_without_displaced_particles(tmp_path):
    simulate(tmp_path)
    settings = {"seed": 0, "particles": 40, "field": "mixed", "beam": "mixed", "noise": 0.142, "inefficiency": 0.01}
    record = {"version": 3, "settings": settings | {"secondaries": True, "clean": 0.0}}
    path = tmp_path / "event000000000-simulation.json"
    drawn = {key: json.loads(path.read_text())[key] for key in ("field", "beam")}
    path.write_text(json.dumps(record | drawn))
    assert "1 simulated, 1 already there" in simulate(tmp_path, "--events", 2).stdout
    assert "displaced 0, not 5" in simulate(tmp_path, "--displaced", 5).stderr
    path.write_text(json.dumps(record | drawn | {"version": 5}))
    assert "another version of gnnpipe" in simulate(tmp_path).stderr


def telescope(path, *options):
    return simulate(path, "--detector", "telescope", *options)


def test_a_telescope_needs_no_acts_and_lists_the_particles_with_four_hits(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "acts", None)
    result = telescope(tmp_path, "--events", 60, "--first-event", 5, "--planes", 5, "--inefficiency", 0.2)
    assert result.stdout.endswith("60 simulated, 0 already there\n"), result.output
    hits, links, particles = (pd.read_parquet(tmp_path / name) for name in telescope_folder.TABLES)
    assert list(hits) == ["event_id", "hit_id", "x", "y", "z", "layer_id", "particle_id"]
    assert hits.event_id.unique().tolist() == list(range(5, 65))
    pd.testing.assert_frame_equal(links, hits.loc[hits.particle_id > 0, list(links)].reset_index(drop=True))
    counts = links.groupby(["event_id", "particle_id"]).size()
    assert counts.min() < 4
    assert counts.index[counts >= 4].equals(particles.set_index(["event_id", "particle_id"]).index)


def test_a_telescopes_events_can_be_added_later(tmp_path):
    telescope(tmp_path / "whole", "--events", 3)
    telescope(tmp_path / "split", "--first-event", 2)
    assert "2 simulated, 0 already there" in telescope(tmp_path / "split", "--events", 2).stdout
    assert "0 simulated, 3 already there" in telescope(tmp_path / "split", "--events", 3).stdout
    assert contents(tmp_path / "split") == contents(tmp_path / "whole")


def test_a_telescopes_files_survive_other_settings_and_an_interrupted_overwrite(tmp_path, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    telescope(tmp_path, "--events", 2)
    before = contents(tmp_path)
    assert "dipole 0.0, not 1.0" in telescope(tmp_path, "--dipole", 1).stderr
    with monkeypatch.context() as patch:
        patch.setattr(telescope_folder, "simulate_telescope", interrupt)
        assert telescope(tmp_path, "--dipole", 1, "--overwrite").exit_code != 0
    assert contents(tmp_path) == before
    assert telescope(tmp_path, "--dipole", 1, "--overwrite").exit_code == 0
    assert set(pd.read_parquet(tmp_path / "hits.parquet").event_id) == {0}


def test_a_telescope_does_not_replace_a_users_own_hits(tmp_path):
    (tmp_path / "hits.parquet").write_text("mine")
    assert "has no record" in telescope(tmp_path).stderr
    assert contents(tmp_path) == {"hits.parquet": b"mine"}


@pytest.mark.parametrize(("first", "second"), [(simulate, telescope), (telescope, simulate)])
def test_two_detectors_do_not_share_a_folder(tmp_path, first, second):
    first(tmp_path)
    before = contents(tmp_path)
    assert "another detector" in second(tmp_path, "--overwrite").stderr
    assert contents(tmp_path) == before


def test_demo_events_are_small_and_labelled():
    assert sum(file.stat().st_size for file in DEMO.iterdir()) < 2_000_000
    events = [source.read()[0] for source in find_labelled(DEMO)]
    assert [len(event) > 14_000 and event.geometry is not None for event in events] == [True] * 3


def test_a_seed_still_gives_the_demo_events_collisions(tmp_path):
    assert simulate(tmp_path, "--particles", 1000, "--seed", 2026).exit_code == 0
    made, shipped = (find_labelled(path)[0].read()[1].particles for path in (tmp_path, DEMO))
    # Transport rounds differently on other processors, which changes the later generations.
    np.testing.assert_allclose(made.momentum[:1000], shipped.momentum[:1000], rtol=1e-6)
