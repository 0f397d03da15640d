from dataclasses import replace

import numpy as np
import pytest

from gnnpipe.simulation import detector as detector_module
from gnnpipe.simulation.collisions import DECAYS, _daughters, collide
from gnnpipe.simulation.detector import HALF_LENGTH, RADIUS, solenoid_field
from gnnpipe.simulation.events import simulate_event
from gnnpipe.simulation.particles import MUON, PION, charged, mass_of, momentum_from
from gnnpipe.simulation.settings import Settings, random_stream

CLEAN = Settings(particles=300, field="uniform", beam="wide", noise=0, inefficiency=0, secondaries=False)


def positions(event):
    return np.column_stack([event.hits[name] for name in "xyz"]).astype(float)


def test_mixed_conditions_are_independent():
    conditions = [Settings().applied(number) for number in range(2000)]
    solenoid = np.array([each.field == "solenoid" for each in conditions])
    wide = np.array([each.beam == "wide" for each in conditions])
    assert [solenoid.mean(), wide.mean(), (solenoid & wide).mean()] == pytest.approx([0.7, 0.8, 0.56], abs=0.04)


def test_seeds_and_event_numbers_do_not_stand_in_for_each_other():
    pairs = [(0, 0), (0, 1), (1, 0), (2**32, 0), (1, 1)]
    assert len({random_stream(seed, number, "particles").random() for seed, number in pairs}) == len(pairs)


@pytest.mark.parametrize(("beam", "sigma"), [("wide", 55), ("narrow", 5.5)])
def test_luminous_region(detector, beam, sigma):
    _, truth = simulate_event(detector, replace(CLEAN, particles=1500, beam=beam), 0)
    assert np.unique(truth.particles.vertex[:, 2]).std() == pytest.approx(sigma, rel=0.35)


def test_hits_lie_on_their_particles_helices(detector):
    event, truth = simulate_event(detector, CLEAN, 0)
    particles, row = truth.particles, truth.particle_id - 1
    assert len(particles.pt) == CLEAN.particles
    radius = particles.pt / (0.2998e-3 * 2)
    heading = (particles.momentum[:, 0] + 1j * particles.momentum[:, 1]) / particles.pt
    centre = -1j * particles.charge * radius * heading
    miss = np.abs(np.abs(event.hits["x"] + 1j * event.hits["y"] - centre[row]) - radius[row])
    assert miss[(particles.pt[row] > 1) & (event.hits["volume_id"] < 10)].max() < 3


@pytest.mark.parametrize("field", ["solenoid", "uniform"])
def test_hits_lie_on_the_modules_that_they_name(detector, field):
    event, _ = simulate_event(detector, Settings(particles=200, field=field), 0)
    modules, hits = detector.geometry, event.hits
    rows = modules.rows_of(hits["volume_id"], hits["layer_id"], hits["module_id"])
    u, v, w = modules.to_local(rows, positions(event)).T
    assert np.abs(w).max() < 0.01
    assert (np.abs(u) < modules.half_width(rows, v) + 1).all()
    assert np.mean(np.abs(v) < modules.half_v[rows]) > 0.99
    assert set(event.cells.hit_id) == set(hits["hit_id"])
    assert min(event.cells.ch0.min(), event.cells.ch1.min()) >= 0
    assert event.cells.value.min() > 0


def test_clean_applies_to_a_share_of_the_uniform_events_only():
    settings = Settings(clean=0.6)
    uniform = np.array([settings.applied(number).field == "uniform" for number in range(1000)])
    applied = [settings.applied(number) for number in range(1000)]
    clean = np.array([(each.noise, each.inefficiency, each.secondaries) == (0, 0, False) for each in applied])
    assert clean[uniform].mean() == pytest.approx(0.6, abs=0.08)
    assert not clean[~uniform].any()


def test_noise_and_inefficiency_change_only_the_read_out(detector):
    clean, clean_truth = simulate_event(detector, CLEAN, 0)
    _, truth = simulate_event(detector, replace(CLEAN, noise=0.3, inefficiency=0.2), 0)
    noise = truth.particle_id == 0
    assert (clean_truth.particle_id > 0).all()
    assert noise.mean() == pytest.approx(0.3, abs=0.001)
    assert (~noise).sum() / len(clean) == pytest.approx(0.8, abs=0.03)
    np.testing.assert_array_equal(truth.particles.momentum, clean_truth.particles.momentum)
    assert truth.hit_id[noise].mean() / len(noise) == pytest.approx(0.6, abs=0.15)  # Not numbered last.


def test_displaced_pions_are_added_to_the_same_collisions_and_leave_hits_beyond_their_vertices(detector):
    plain = simulate_event(detector, CLEAN, 0)[1].particles
    event, truth = simulate_event(detector, replace(CLEAN, displaced=100), 0)
    particles, added = truth.particles, truth.particle_id > CLEAN.particles
    np.testing.assert_array_equal(particles.momentum[:-100], plain.momentum)
    radius = particles.production_radius[-100:]
    assert 10 < radius.min() < 50 < 350 < radius.max() < 400
    assert particles.pt[-100:].min() > 1
    assert added.sum() > 500
    assert (np.hypot(*positions(event).T[:2]) > particles.production_radius[truth.particle_id - 1] - 3)[added].all()


def test_particles_keep_their_rows_beyond_one_barcode_field(detector, monkeypatch):
    monkeypatch.setattr(detector_module, "BARCODE_BASE", 4)
    phi = np.linspace(-3, 3, 10)
    muons = charged(np.full(10, MUON), np.ones(10), np.zeros((10, 3)), momentum_from(np.full(10, 100), phi * 0, phi))
    crossings = detector.transport(muons, "uniform", seed=0, scattering=True)
    assert set(crossings.particle) == set(range(10))
    np.testing.assert_allclose(np.arctan2(*crossings.position.T[1::-1]), phi[crossings.particle], atol=0.01)


def test_particles_that_meet_no_module(detector):
    along_beam = charged(np.array([PION]), np.ones(1), np.zeros((1, 3)), np.array([[0.01, 0, 100]]))
    assert detector.transport(along_beam, "solenoid", seed=0, scattering=False).position.shape == (0, 3)


def test_particle_codes_carry_the_charge():
    particles = charged(np.array([MUON, PION]), np.ones(2), np.zeros((2, 3)), np.ones((2, 3)))
    assert particles.pdg_id.tolist() == [-13, 211]


@pytest.mark.parametrize("count", [1, 2, 75])
def test_few_particles(count):
    assert len(collide(np.random.default_rng(0), count, 55, decays=False).pt) == count


@pytest.mark.parametrize("decay", DECAYS)
def test_decays_conserve_mass_and_point_back(decay):
    daughters = _daughters(np.random.default_rng(0), decay, np.zeros((100, 3)))
    first, second = np.nonzero(np.triu(daughters.vertex[:, None, 0] == daughters.vertex[:, 0], 1))
    assert len(first) > 10
    energy = np.hypot(np.linalg.norm(daughters.momentum, axis=1), mass_of(daughters))
    total = daughters.momentum[first] + daughters.momentum[second]
    np.testing.assert_allclose((energy[first] + energy[second]) ** 2 - (total**2).sum(axis=1), decay.mass**2, rtol=1e-6)
    np.testing.assert_allclose(np.cross(total, daughters.vertex[first]), 0, atol=1e-6)
    assert (daughters.charge[first] == -daughters.charge[second]).all()


def test_solenoid_matches_the_formula_on_its_axis_and_has_no_divergence():
    z = np.linspace(-3000, 3000, 13)
    ends = [(z + end) / np.hypot(z + end, RADIUS) for end in (HALF_LENGTH, -HALF_LENGTH)]
    on_axis = ends[0] - ends[1]
    np.testing.assert_allclose(solenoid_field(0 * z, z)[1], on_axis / on_axis[6])

    r = np.full_like(z, 800)
    radial = ((r + 1) * solenoid_field(r + 1, z)[0] - (r - 1) * solenoid_field(r - 1, z)[0]) / r
    np.testing.assert_allclose(radial, solenoid_field(r, z - 1)[1] - solenoid_field(r, z + 1)[1], atol=1e-8)


def test_jets_are_narrow_and_hard_and_leave_the_collisions_as_they_were(detector):
    plain = simulate_event(detector, CLEAN, 0)[1].particles
    particles = simulate_event(detector, replace(CLEAN, jets=1), 0)[1].particles
    np.testing.assert_array_equal(particles.momentum[: CLEAN.particles], plain.momentum)
    eta, pt = particles.eta[CLEAN.particles :], particles.pt[CLEAN.particles :]
    assert 40 <= len(pt) < 140
    assert pt.min() >= 1.5
    assert 0.008 < eta.std() < 0.05


def test_a_wedge_turns_the_same_particles_into_a_share_of_the_azimuth(detector):
    plain, turned = (simulate_event(detector, replace(CLEAN, wedge=share), 0)[1].particles for share in (1, 0.1))
    np.testing.assert_allclose([turned.pt, turned.eta], [plain.pt, plain.eta], rtol=1e-5, atol=1e-6)
    before, after = (np.arctan2(each.momentum[:, 1], each.momentum[:, 0]) for each in (plain, turned))
    np.testing.assert_allclose(after, 0.1 * before, atol=1e-6)
