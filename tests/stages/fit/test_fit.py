from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from gnnpipe import ConfigError, Graph
from gnnpipe.kernels.fit.propagation import BEND, KINK, SHAPE, SIGMA_RPHI, SIGMA_Z
from gnnpipe.limits import Limits, applying_limits
from gnnpipe.models.track_model import TrackModel
from gnnpipe.stages.track_fit import FitTracks, RefineTracks
from gnnpipe.tensor import ExecutionContext
from gnnpipe.tracks import parameter_table
from tests.stages.fit import toy_tracker as toy
from tests.stages.fit.toy_tracker import FIELD, applied, event_of, exact_model, toy_event

CPU = ExecutionContext("cpu")


@pytest.fixture
def fit(folder):
    def fit(event, track_id, context=CPU, field=FIELD, model=folder / "exact.npz"):
        with applying_limits(Limits(max_misfit=1)):  # Some hits are put where the toy has no layer.
            graph = applied(FitTracks(model=model, field=field), event, track_id, context)
        return parameter_table(context.download(graph.track_parameters))

    return fit


def helix(turns, d0):
    """Clockwise on a circle of 1 m, from (0, d0, 7) along +x, rising by 3 in 4."""
    turns = np.array(turns)
    return np.column_stack([1000 * np.sin(turns), d0 - 1000 * (1 - np.cos(turns)), 7 + 750 * turns])


@pytest.mark.parametrize(
    ("turns", "layers", "d0"),
    [
        ([0.04, 0.08, 0.13, 0.19, 0.26], [0, 1, 2, 3, 4], 0),
        ([0.19, 0.04, 0.08], [3, 0, 1], 0),
        ([0.04, 0.043, 0.08, 0.13, 0.133], [0, 0, 1, 2, 2], -2),
        ([0.3, 0.7, 1.2, 1.8], [3, 4, 5, 6], 80),
    ],
    ids=["prompt", "three hits", "overlaps", "displaced"],
)
def test_an_exact_helix_gives_its_parameters(fit, context, turns, layers, d0):
    found = fit(event_of(helix(turns, d0), layers), np.ones(len(turns)), context)
    # pT = 0.2998 B R, and η = asinh(3/4) = ln 2.
    expected = {"charge": 1, "pt": 0.29979 * FIELD, "eta": np.log(2), "phi": 0, "chi2": 0, "quality": 0.5}
    expected["p"] = 1.25 * expected["pt"]
    assert {name: found[name][0] for name in expected} == pytest.approx(expected, abs=2e-4)
    assert (found["d0"][0], found["z0"][0]) == pytest.approx((d0, 7), abs=5e-3)
    assert (found["track_id"][0], found["hits"][0], found["ndf"][0]) == (1, len(turns), 2 * len(turns) - 5)


def test_the_field_sets_the_momentum_and_its_sign_the_charge(fit):
    found = fit(event_of(helix([0.04, 0.13, 0.26], 0), [0, 2, 4]), np.ones(3), field=-1.0)
    assert (found["charge"][0], found["pt"][0]) == pytest.approx((-1, 0.29979), abs=1e-4)


def test_three_hits_give_the_error_of_a_sagitta(fit):
    found = fit(event_of([[40, 0, 0], [140, 0.05, 0], [240, 0, 0]], [0, 2, 4]), np.ones(3))
    # The sagitta is 0.05 mm, known to sqrt(3/2) σ. At 90 GeV, scattering adds little.
    assert found["pt"][0] == pytest.approx(0.29979e-3 * FIELD * 200**2 / (8 * 0.05), rel=0.01)
    assert found["sigma_pt"][0] / found["pt"][0] == pytest.approx(np.sqrt(1.5) * toy.SIGMA_RPHI / 0.05, rel=0.01)


def test_a_wild_hit_does_not_derail_the_fit(fit, context):
    points = helix([0.04, 0.08, 0.13, 0.19, 0.26, 0.34, 0.43], 0)
    points[2] += (0, 60, -200)
    found = fit(event_of(points, range(7)), np.ones(7), context)
    assert (found["pt"][0], found["chi2"][0]) == pytest.approx((0.29979 * FIELD, 200), rel=0.01)


def pulls(found, particles):
    (px, py, _), z0 = particles.momentum.T, particles.vertex[:, 2]
    true = {"pt": particles.pt, "eta": particles.eta, "phi": np.arctan2(py, px), "d0": 0, "z0": z0}
    errors = {name: found[name] - value for name, value in true.items()}
    errors["phi"] = np.angle(np.exp(1j * errors["phi"]))
    return np.array([error / found[f"sigma_{name}"] for name, error in errors.items()])


def test_pulls_are_normal_with_scattering(fit):
    event, truth = toy_event(7, count=2000, noise=0)
    found = fit(event, truth.particle_id)
    assert (found["charge"] == truth.particles.charge).all()
    assert pulls(found, truth.particles).mean(axis=1) == pytest.approx(np.zeros(5), abs=0.08)
    assert pulls(found, truth.particles).std(axis=1) == pytest.approx(np.ones(5), abs=0.06)
    assert found["chi2"].sum() / found["ndf"].sum() == pytest.approx(1, abs=0.03)


def test_training_finds_the_resolutions_and_the_scattering(fit, refiner):
    detector = TrackModel.load(refiner.model, for_refining=True).detector
    assert (len(detector.physics), detector.physics[0, SHAPE : SHAPE + 6].any()) == (1, False)
    assert np.median(detector.layers[0, :-1, SIGMA_Z]) == pytest.approx(toy.SIGMA_Z, rel=0.15)
    assert np.median(detector.layers[0, :-1, SIGMA_RPHI]) == pytest.approx(toy.SIGMA_RPHI, rel=0.15)
    assert np.median(detector.layers[0, :-1, KINK]) == pytest.approx(toy.SCATTERING, rel=0.15)
    event, truth = toy_event(8)
    widths = pulls(fit(event, truth.particle_id, model=refiner.model), truth.particles).std(axis=1)
    assert widths == pytest.approx(np.ones(5), abs=0.2)


def in_a_weakening_field(pt, slope):
    """Seven points of a positive particle's path where Bz = FIELD (1 - 0.3 z²), z in metres, by small steps."""
    point, momentum, points = np.zeros(3), pt * np.array([1, 0, slope]), []
    for step in range(1, 2801):
        middle = (point + 0.25 * momentum / np.linalg.norm(momentum)) / 1000
        field = FIELD * np.array([*(0.3 * middle[2] * middle[:2]), 1 - 0.3 * middle[2] ** 2])
        turned = momentum + 0.5 * 0.29979e-3 * np.cross(momentum / np.linalg.norm(momentum), field)
        point = point + 0.5 * (momentum + turned) / np.linalg.norm(momentum + turned)
        momentum = turned
        points += [point] * (step % 400 == 0)
    return np.array(points)


def test_each_event_is_fitted_in_the_field_that_suits_it(fit, context, tmp_path):
    model = exact_model()
    physics = np.repeat(model.detector.physics, 2, axis=0)
    physics[1, SHAPE] = -0.3
    both = replace(model.detector, layers=np.repeat(model.detector.layers, 2, axis=0), physics=physics)
    replace(model, detector=both).save(tmp_path / "both.npz")
    assert not physics[:, BEND].any()  # The strength is the stage's setting.

    curved = event_of(in_a_weakening_field(1.0, 3.0), range(7))
    assert fit(curved, np.ones(7), context)["pt"][0] > 1.1
    found = fit(curved, np.ones(7), context, model=tmp_path / "both.npz")
    assert (found["pt"][0], found["eta"][0]) == pytest.approx((1, np.arcsinh(3)), abs=0.01)
    assert found["chi2"][0] < 0.5
    uniform = event_of(helix([0.2, 0.5, 0.8, 1.1, 1.4], 0), range(5))
    assert fit(uniform, np.ones(5), context, model=tmp_path / "both.npz")["pt"][0] == pytest.approx(0.8994, abs=1e-3)


def test_tracks_that_cannot_be_fitted_have_no_row_and_odd_ones_a_finite_one(fit, context):
    groups = [helix([0.04, 0.08], 0), helix(np.linspace(0.04, 0.4, 65), 0), helix([0.04, 0.08, 0.13], 0)]
    groups += [
        np.zeros((3, 3)),
        np.ones((4, 3)),
        [[50, 0, 0], [90, 0, 0], [130, 0, 0]],
        [[9, 0, 1], [9, 0, 2], [9, 0, 3]],
    ]
    track_id = np.repeat(np.arange(len(groups)) + 1, [len(group) for group in groups])
    found = fit(event_of(np.concatenate(groups), np.arange(len(track_id)) % 9), track_id, context)
    assert found["track_id"][0] == 3
    assert 6 in found["track_id"]
    assert all(np.isfinite(column).all() for column in found.values())


@pytest.mark.parametrize("hits", [0, 4])
def test_no_tracks_give_an_empty_table(fit, context, hits):
    assert len(fit(event_of(np.ones((hits, 3)), np.zeros(hits)), np.zeros(hits), context)["pt"]) == 0


def test_parameters_survive_pytorch_geometric(folder):
    event, truth = toy_event(1, count=5, noise=2)
    graph = applied(FitTracks(model=folder / "exact.npz", field=FIELD), event, truth.particle_id, CPU)
    again = Graph.from_data(graph.to_data(), CPU)
    assert again.track_parameters.shape == (5, 16)
    assert np.array_equal(CPU.download(again.track_parameters), CPU.download(graph.track_parameters))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"version": 2}, "newer"),
        ({"keys": np.zeros(7, np.int64)}, "out of order"),
        ({"layers": np.ones((1, 7, 9))}, "layers is not"),
        ({"layers": np.zeros((1, 8, 9))}, "not positive"),
        ({"physics": np.full((1, 13), np.nan)}, "physics is not"),
        ({"track_weights": np.zeros((3, 32), np.float32)}, "track_weights is not"),
        (None, "cannot be read"),
    ],
)
def test_a_damaged_model_is_refused(folder, tmp_path, change, message):
    if change is None:
        (tmp_path / "bad.npz").write_bytes((folder / "exact.npz").read_bytes()[:-40])
    else:
        with np.load(folder / "exact.npz") as arrays:
            np.savez(tmp_path / "bad.npz", **dict(arrays) | change)
    with pytest.raises(ConfigError, match=f"bad.npz.*{message}"):
        FitTracks(model=tmp_path / "bad.npz", field=FIELD).load(CPU)


def test_a_fitters_model_does_not_serve_a_refiner(folder):
    with pytest.raises(ConfigError, match=r"model of refine_tracks \(it has no 'link_weights'\)"):
        RefineTracks(model=folder / "exact.npz", field=FIELD).load(CPU)


@pytest.mark.parametrize(
    ("field", "message"), [(0, "needs a field"), ((0, 1, 0), "along z"), (Path("map.csv"), "no map")]
)
def test_a_field_that_gives_no_helix_is_refused(folder, field, message):
    with pytest.raises(ValueError, match=message):
        FitTracks(model=folder / "exact.npz", field=field)
    assert FitTracks(model=folder / "exact.npz", field=[0, 0.01, -2]).field == -2
