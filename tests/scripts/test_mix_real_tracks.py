import functools
import json
import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

from gnnpipe.cli import main
from gnnpipe.graph.hits import cluster_sizes
from gnnpipe.io.readers.labelled import find_labelled
from gnnpipe.simulation import detector

built_once = functools.cache(detector.Detector)


@pytest.fixture
def script(monkeypatch):
    monkeypatch.setattr(detector, "Detector", built_once)
    return runpy.run_path(str(Path(__file__).parents[2] / "scripts/mix_real_tracks.py"))


def helix(vertex, charge, path, phi=3.1, slope=-1.5, pt=2.0):
    bend = -charge * 0.299792e-3 * 2 / pt
    transverse = np.exp(1j * phi) * (np.exp(1j * bend * path) - 1) / (1j * bend)
    points = vertex + np.column_stack([transverse.real, transverse.imag, slope * path])
    return points, pt * np.array([np.cos(phi), np.sin(phi), slope])


@pytest.mark.parametrize("charge", [-1, 1])
def test_a_prompt_track_gets_its_vertex_and_momentum(script, charge):
    points, momentum = helix([0, 0, 80], charge, np.array([116.0, 32, 260, 33, 72]))
    estimate = script["estimate_origin"](points, 2.0)
    np.testing.assert_allclose(np.hstack(estimate), np.hstack([[0, 0, 80], momentum, charge]), atol=1e-6)


@pytest.mark.parametrize(("vertex", "start"), [([0, 10, 0], 32), ([0, 0, 0], 172)])
def test_a_track_that_misses_the_beam_or_starts_late_begins_at_its_first_hit(script, vertex, start):
    points, _ = helix(vertex, 1, start + np.array([0.0, 50, 100, 200]))
    estimate, momentum, _ = script["estimate_origin"](points, 2.0)
    assert 0 < (points[0] - estimate) @ momentum / np.linalg.norm(momentum) < 2
    assert np.linalg.norm(points[0] - estimate) < 2


def test_mixing(script, shared, tmp_path):
    simulated, out, parquet = tmp_path / "simulated", tmp_path / "out", tmp_path / "real.parquet"
    real = pd.read_parquet(next(shared.glob("data/trackml/above-1gev/*.parquet")), filters=[("event_id", "=", 21002)])
    real = real[real.particle_id <= 100]
    real.to_parquet(parquet)
    for options in ("--events 6 --field solenoid", "--first-event 6 --field uniform"):
        CliRunner().invoke(main, ["simulate", str(simulated), "--particles=60", "--beam=wide", *options.split()])
    arguments = [str(simulated), str(parquet), str(out)]
    result = CliRunner().invoke(script["main"], arguments)
    assert result.stdout.endswith("5 events mixed, 2 unchanged\n"), result.output

    for file in simulated.glob("event00000000[56]-*"):
        assert (out / file.name).read_bytes() == file.read_bytes()
    for number in (0, 1):
        (before, before_truth), (event, truth) = (find_labelled(path)[number].read() for path in (simulated, out))
        pt, before_pt = (np.append(0, each.particles.pt)[each.particle_id] for each in (truth, before_truth))
        assert sorted(zip(event.hits["x"][pt <= 1], pt[pt <= 1], strict=True)) == sorted(
            zip(before.hits["x"][before_pt <= 1], before_pt[before_pt <= 1], strict=True)
        )
        innermost_pt = real.iloc[np.argsort(np.hypot(real.x, real.y))].groupby("particle_id").pt.transform("first")
        np.testing.assert_allclose(np.sort(pt[pt > 1]), np.sort(innermost_pt), rtol=1e-6)

        assert json.loads((out / f"event{number:09d}-simulation.json").read_text())["real_event"] == 21002

        # Every hit has cells, and the real ones keep their places and their clusters' extents.
        rows = event.geometry.rows_of(*(event.hits[name] for name in ("volume_id", "layer_id", "module_id")))
        extent = cluster_sizes(event.hits["hit_id"], event.cells).T * event.geometry.pitch[rows]
        assert extent.min() > 0
        found = np.column_stack([event.hits["x"], extent])[pt > 1]
        np.testing.assert_allclose(found[np.argsort(found[:, 0])], real.sort_values("x")[["x", "lx", "ly"]], atol=1e-3)

    # Real and simulated hits share one numbering of modules, and one order.
    hits, modules = find_labelled(out)[0].read()[0].hits, built_once().geometry
    rows = modules.rows_of(hits["volume_id"], hits["layer_id"], hits["module_id"])
    u, v, w = modules.to_local(rows, np.column_stack([hits[name] for name in "xyz"])).T
    assert np.abs(w).max() < 0.01
    assert (np.abs(u) < modules.half_width(rows, v) + 1).all()
    assert (np.diff(rows[np.argsort(hits["hit_id"])]) >= 0).all()

    again = CliRunner().invoke(script["main"], arguments)
    assert again.exit_code == 2
    assert "not empty" in again.stderr
