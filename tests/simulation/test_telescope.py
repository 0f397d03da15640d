from dataclasses import replace

import numpy as np
import pytest
from scipy.integrate import solve_ivp

from gnnpipe.simulation.settings import TelescopeSettings
from gnnpipe.simulation.telescope import simulate_telescope

IDEAL = TelescopeSettings(resolution=0, thickness=0, noise=0, inefficiency=0)


def tracks_of(settings):
    """Positions [particle, plane, 3], which are NaN where there is no hit; and the particles."""
    event, truth = simulate_telescope(settings, 0)
    tracks = np.full((settings.particles, settings.planes, 3), np.nan)
    tracks[truth.particle_id - 1, event.hits["layer_id"]] = np.column_stack([event.hits[name] for name in "xyz"])
    return tracks, truth.particles


@pytest.mark.parametrize(("axis", "field"), [("z", [0, 0, 0]), ("z", [0, 2, 0]), ("x", [0, -1, 0]), ("y", [0, 0, 1])])
def test_hits_follow_the_lorentz_force(axis, field):
    tracks, particles = tracks_of(replace(IDEAL, particles=5, axis=axis, dipole=sum(field), planes=5, spacing=150))
    along = "xyz".index(axis)

    def change(_, state, charge):
        momentum = state[3:]
        return np.concatenate([momentum, 0.299792458e-3 * charge * np.cross(momentum, field)]) / momentum[along]

    starts = np.hstack([particles.vertex, particles.momentum])
    for track, start, charge in zip(tracks, starts, particles.charge, strict=True):
        path = solve_ivp(change, (0, 750), start, t_eval=150 * np.arange(1, 6), args=(charge,), rtol=1e-10, atol=1e-10)
        np.testing.assert_allclose(track, path.y[:3].T, atol=1e-4)


def test_a_plane_scatters_by_highlands_formula():
    tracks, particles = tracks_of(replace(IDEAL, particles=3000, planes=3, thickness=0.937))
    kinks = np.diff(tracks[:, :, :2], 2, axis=1)[:, 0] / IDEAL.spacing
    # One per cent of a radiation length gives 1.122 mrad GeV.
    assert (kinks.T * np.linalg.norm(particles.momentum, axis=1)).std(axis=1) == pytest.approx(1.122e-3, rel=0.04)


def test_resolution_noise_and_inefficiency():
    ideal = replace(IDEAL, particles=1000)
    errors = tracks_of(replace(ideal, resolution=0.05, inefficiency=0.2))[0] - tracks_of(ideal)[0]
    assert np.nanstd(errors, axis=(0, 1)) == pytest.approx([0.05, 0.05, 0], rel=0.04)
    assert np.isnan(errors).mean() == pytest.approx(0.2, abs=0.015)

    event, truth = simulate_telescope(replace(ideal, noise=0.3), 0)
    noise = truth.particle_id == 0
    assert noise.mean() == pytest.approx(0.3, abs=0.001)
    assert event.hits["x"][noise].std() == pytest.approx(event.hits["x"][~noise].std(), rel=0.1)
    assert truth.hit_id[noise].mean() / len(noise) == pytest.approx(0.5, abs=0.03)


@pytest.mark.filterwarnings("error")
def test_muons_that_leave_the_planes_or_turn_back_leave_no_more_hits():
    tracks, _ = tracks_of(replace(IDEAL, dipole=30, thickness=1))
    crossed = ~np.isnan(tracks[:, :, 0])
    assert crossed[:, 0].all()
    assert 0 < crossed[:, -1].mean() < 0.5
    assert (np.diff(crossed.astype(int)) <= 0).all()
    assert np.nanmax(np.abs(tracks[:, :, :2])) < 300


def test_an_event_without_hits():
    assert len(simulate_telescope(TelescopeSettings(inefficiency=1), 0)[0]) == 0
