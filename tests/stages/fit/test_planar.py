"""`fit_planar` and its trainer, on particles whose true paths are known."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from gnnpipe import ConfigError
from gnnpipe.errors import collect_notes
from gnnpipe.frame import Frame
from gnnpipe.kernels.planar.kalman import CENTRE, KINK, SIGMA_U, SIGMA_V
from gnnpipe.models.planar_model import PlanarModel
from gnnpipe.pipeline.result import download_tracks
from gnnpipe.stages.planar_fit import FitPlanar
from gnnpipe.tensor import ExecutionContext
from gnnpipe.training.fits.planar import train_planar
from gnnpipe.training.job import Job
from tests.stages.fit import toy_planes
from tests.stages.fit.toy_planes import BEAM, COLLIDER, PLANES, event_of, exact_model, example_of, toy
from tests.stages.fit.toy_tracker import graph_of

CPU = ExecutionContext("cpu")
DIPOLE = replace(BEAM, field=(0.0, 1.0, 0.0))
STATE = ["u", "v", "tu", "tv", "qop"]
NO_MOMENTUM = ["charge", "pt", "p", "sigma_pt", "qop"]
NO_PERIGEE = ["d0", "z0", "sigma_d0", "sigma_z0"]


@pytest.fixture
def fit(tmp_path):
    def fit(frame, event, track_id, context=CPU, **keys):
        if "model" not in keys:
            exact_model(frame).save(tmp_path / "exact.npz")
        stage = FitPlanar(**{"model": tmp_path / "exact.npz"} | keys)
        with context:
            stage.load(context)
            return download_tracks(stage(graph_of(event, track_id, context), context), context, [stage], analyse=True)

    return fit


def median_chi2(table, true):
    """Of fit minus truth, in the first so many of the five parameters."""
    size = true.shape[1]
    errors, cov = table[STATE[:size]].to_numpy() - true, np.stack(table["cov"]).reshape(-1, 5, 5)[:, :size, :size]
    return np.median(np.einsum("ni,ni->n", errors, np.linalg.solve(cov, errors[..., None])[..., 0]))


def residual_widths(tracks):
    hits = tracks.to_pandas()
    return [(hits[f"residual_{axis}"] / hits[f"sigma_residual_{axis}"]).std() for axis in "uv"]


@pytest.mark.parametrize(
    "frame",
    [
        DIPOLE,
        replace(BEAM, axis=(-1.0, 0.0, 0.0), field=(1.5, 0.4, -0.7)),
        replace(BEAM, axis=(0.0, 0.6, 0.8), field=(-0.8, 0.0, 0.0)),
    ],
    ids=["dipole", "against x, in a skew field", "skew axis"],
)
def test_curved_tracks_have_the_errors_that_they_claim(fit, frame):
    made = toy(frame, count=1500)
    tracks = fit(frame, made.event, made.track_id, target=0)
    table = tracks.to_pandas("tracks")
    true, (px, py, pz) = made.start[table.track_id - 1], made.momentum[table.track_id - 1].T
    assert len(table) > 1495
    assert (table.charge == np.sign(true[:, 4])).all()
    assert np.median(abs(table.p * abs(true[:, 4]) - 1)) < 0.015
    assert median_chi2(table, true) == pytest.approx(4.35, abs=0.3)
    assert table.chi2.sum() / table.ndf.sum() == pytest.approx(1, abs=0.04)
    assert residual_widths(tracks) == pytest.approx([1, 1], abs=0.04)
    pulls = [
        (table.pt - np.hypot(px, py)) / table.sigma_pt,
        (table.eta - np.arcsinh(pz / np.hypot(px, py))) / table.sigma_eta,
        np.angle(np.exp(1j * (table.phi - np.arctan2(py, px)))) / table.sigma_phi,
    ]
    assert np.std(pulls, axis=1) == pytest.approx([1, 1, 1], abs=0.08)
    assert table[NO_PERIGEE].isna().all(axis=None)


def test_tracks_that_turn_by_half_a_radian_are_followed(fit):
    made = toy(DIPOLE, momenta=(0.35, 0.5))
    table = fit(DIPOLE, made.event, made.track_id, target=0).to_pandas("tracks")
    assert median_chi2(table, made.start[table.track_id - 1]) == pytest.approx(4.35, abs=0.5)


def test_with_no_field_nothing_is_invented(fit):
    made = toy(BEAM, momenta=(2, 2))
    tracks = fit(BEAM, made.event, made.track_id)
    table = tracks.to_pandas("tracks")
    assert table[NO_MOMENTUM + NO_PERIGEE].isna().all(axis=None)
    assert (table.ndf == 2 * table.hits - 4).all()
    first = pd.Series(PLANES[made.plane]).groupby(made.track_id).min()[table.track_id].to_numpy()
    assert table.w.tolist() == first.tolist()
    u, v, tu, tv, _ = made.start[table.track_id - 1].T
    true = np.column_stack([u + tu * first, v + tv * first, tu, tv])
    assert median_chi2(table, true) == pytest.approx(3.36, abs=0.35)
    assert np.isnan(np.stack(table["cov"])).sum(axis=1).tolist() == [9] * len(table)
    assert residual_widths(tracks) == pytest.approx([1, 1], abs=0.05)
    spans = pd.Series(made.plane).groupby(made.track_id).agg(lambda planes: np.ptp(planes) + 1 - len(planes))
    assert table.holes.tolist() == spans[table.track_id].tolist()


@pytest.mark.parametrize("field", [None, (0.0, 0.0, 3.0)], ids=["straight", "solenoid"])
def test_tracks_that_run_both_ways_are_given_at_the_beam_line(fit, field):
    frame = replace(COLLIDER, field=field)
    made = toy(frame, momenta=(2, 2))
    table = fit(frame, made.event, made.track_id).to_pandas("tracks")
    px, py, pz = made.momentum[table.track_id - 1].T
    assert (table.heading == np.sign(pz)).all()
    pulls = [table.d0 / table.sigma_d0, table.z0 / table.sigma_z0]
    pulls.append(np.angle(np.exp(1j * (table.phi - np.arctan2(py, px)))) / table.sigma_phi)
    assert np.std(pulls, axis=1) == pytest.approx([1, 1, 1], abs=0.12)
    assert (table.charge == np.sign(made.start[table.track_id - 1, 4])).mean() == pytest.approx(
        1 if field else 0, abs=0.02
    )


def test_a_beam_that_has_moved_is_noticed(fit):
    made = toy(COLLIDER)
    with collect_notes() as notes:
        fit(COLLIDER, made.event, made.track_id)
        assert not notes
        fit(COLLIDER, made.event, made.track_id, beam=(0, 0))
    assert "set `beam: [1, -0.5]`" in notes[0].message
    with pytest.raises(ConfigError, match="target"):
        fit(COLLIDER, made.event, made.track_id, target=0)


def magnet(points):
    """It peaks between the planes at 300 and 400 mm along x, and varies across the beam."""
    along = 2 * np.exp(-(((points[:, 0] - 350) / 90) ** 2))
    return np.column_stack([0 * along, 0.2 * along, along * (1 + points[:, 1] / 1000)])


@pytest.fixture(scope="module")
def field_map(tmp_path_factory):
    ticks = np.arange(0, 701, 5.0), np.linspace(-400, 400, 3), np.linspace(-400, 400, 2)
    points = np.random.default_rng(0).permutation(np.stack(np.meshgrid(*ticks), axis=-1).reshape(-1, 3))
    path = tmp_path_factory.mktemp("map") / "map.csv"
    pd.DataFrame(np.hstack([points, magnet(points)]), columns=["x", "y", "z", "Bx", "By", "Bz"]).to_csv(
        path, index=False
    )
    return path


def test_a_field_map_gives_the_momenta_alike_on_every_back_end(fit, field_map, context):
    frame = replace(BEAM, axis=(1.0, 0.0, 0.0))
    made = toy(frame, magnet)
    made.track_id[:40] = made.track_id[40:0:-1]  # Wrong hits must get the same treatment, too.
    found, expected = (
        fit(frame, made.event, made.track_id, each, field=field_map, target=0) for each in (context, CPU)
    )
    table = found.to_pandas("tracks")
    good = table[table.chi2 < 40]
    assert len(good) > 500
    assert median_chi2(good, made.start[good.track_id - 1]) == pytest.approx(4.35, abs=0.5)
    np.testing.assert_equal(vars(found.analysis), vars(expected.analysis))
    for name, column in expected.parameters.items():
        np.testing.assert_allclose(found.parameters[name], column, rtol=1e-6)


def test_the_twins_agree_on_tracks_that_run_both_ways(fit, twins):
    frame = replace(COLLIDER, field=(0.2, 0.0, 1.0))
    made = toy(frame, count=100)
    found, expected = (fit(frame, made.event, made.track_id, each) for each in (twins, CPU))
    np.testing.assert_equal(vars(found.analysis), vars(expected.analysis))
    for name, column in expected.parameters.items():
        np.testing.assert_allclose(found.parameters[name], column, rtol=1e-6)


def test_a_track_that_stays_outside_the_map_has_no_momentum(fit, field_map):
    points = [[w, 900, 0.01 * w] for w in PLANES]
    table = fit(replace(BEAM, axis=(1.0, 0.0, 0.0)), event_of(points), np.ones(6), field=field_map).to_pandas("tracks")
    assert table[NO_MOMENTUM].isna().all(axis=None)
    assert (table.ndf[0], table.tv[0]) == pytest.approx((8, 0.01))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda table: table[1:], "each point of a grid of 141 × 3 × 2"),
        (lambda table: pd.concat([table[1:], table[-1:]]), "exactly once"),
        (lambda table: table[table.x != 5], "evenly spaced values of x"),
        (lambda table: table[table.z > 0], "values of z"),
        (lambda table: table.assign(Bz=1e4 * table.Bz), "give it in tesla"),
        (lambda table: table.drop(columns="By"), "bx, by, bz in tesla"),
    ],
)
def test_a_bad_field_map_is_refused(fit, field_map, tmp_path, change, message):
    change(pd.read_csv(field_map)).to_csv(tmp_path / "bad.csv", index=False)
    with pytest.raises(ConfigError, match=f"bad.csv.*{message}"):
        fit(BEAM, event_of([]), [], field=tmp_path / "bad.csv")


def test_tracks_that_cannot_be_fitted_have_no_row(fit, context):
    line = [[0, 0, w] for w in PLANES]
    groups = [line[:2], [[1, 2, 100], [3, 4, 100], [5, 6, 100]], line, line[:3]]
    track_id = np.repeat([1, 2, 3, 4], [len(group) for group in groups])
    tracks = fit(DIPOLE, event_of(np.concatenate(groups)), track_id, context)
    assert tracks.parameters["track_id"].tolist() == [3, 4]
    assert not any(np.isinf(column).any() for column in tracks.parameters.values())
    assert np.isfinite(tracks.analysis.hits["residual_u"]).tolist() == (track_id == 3).tolist()
    assert len(fit(DIPOLE, event_of([]), [], context).to_pandas("tracks")) == 0


def test_hits_off_the_planes_are_noticed(fit):
    with collect_notes() as notes:
        fit(BEAM, event_of([[0, 0, w / 10] for w in PLANES]), np.ones(6))
    assert [note.key for note in notes] == ["misplaced_hits"]


@pytest.mark.parametrize(
    ("change", "message"),
    [({"version": 2}, "newer"), ({"planes": np.ones((6, 8))}, "out of order"), ({"active": [True]}, "active is not")],
)
def test_a_damaged_model_is_refused(tmp_path, change, message):
    exact_model(BEAM).save(tmp_path / "good.npz")
    with np.load(tmp_path / "good.npz") as arrays:
        np.savez(tmp_path / "bad.npz", **dict(arrays) | change)
    with pytest.raises(ConfigError, match=f"bad.npz.*{message}"):
        PlanarModel.load(tmp_path / "bad.npz")


class Messages(list):
    say = list.append

    def advance(self, activity, done, total):
        pass


def trained(folder, made, frame, *, with_momenta=True, **keys):
    examples, messages = [example_of(made, frame, CPU, with_momenta=with_momenta)], Messages()
    stage = FitPlanar(model=folder / "fit.npz", train={"steps": 300}, **keys)
    with CPU:
        stage = train_planar(stage, Job("fit", examples, examples, (), 0, folder / "unused", CPU, messages))
    return stage, PlanarModel.load(stage.model), "\n".join(messages)


def test_training_finds_each_planes_resolution_the_scattering_and_the_fakes(fit, tmp_path):
    sigma_u = [0.01, 0.01, 0.2, 0.01, 0.01, 0.01]
    made = toy(DIPOLE, count=1200, sigma_u=sigma_u)
    stage, model, said = trained(tmp_path, made, DIPOLE)
    assert model.planes[:, CENTRE] == pytest.approx(PLANES, abs=1e-3)
    assert model.planes[:-1, SIGMA_U] == pytest.approx(sigma_u[:-1], rel=0.3)  # The last looks like scattering.
    assert np.median(model.planes[:, [SIGMA_V, KINK]], axis=0) == pytest.approx(
        [toy_planes.SIGMA_V, toy_planes.SCATTERING], rel=0.15
    )
    assert (stage.field, model.frame) == (None, DIPOLE)
    assert "100.0% the right charge" in said
    made.track_id[np.flatnonzero(made.track_id <= 2)] = 1 + made.plane[made.track_id <= 2] % 2
    quality = fit(DIPOLE, made.event, made.track_id, model=stage.model).parameters["quality"]
    assert quality[:2].max() < 0.5 < np.quantile(quality, 0.01)


def test_a_beam_off_the_axis_stands_in_the_trained_config_where_evaluate_finds_it(tmp_path):
    assert trained(tmp_path, toy(COLLIDER, count=300), COLLIDER)[0].beam == COLLIDER.beam


def test_without_true_momenta_only_a_given_field_is_used(fit, tmp_path):
    made = toy(DIPOLE, count=300)
    stage, model, said = trained(tmp_path, made, BEAM, with_momenta=False)
    assert "no momenta, and `field` is not set" in said
    assert np.isnan(fit(BEAM, made.event, made.track_id, model=stage.model).parameters["p"]).all()

    stage, model, _ = trained(tmp_path, made, BEAM, with_momenta=False, field=(0, 1, 0))
    assert model.momenta[0] == pytest.approx(np.median(abs(made.start[:, 4])), rel=0.05)
    found = fit(BEAM, made.event, made.track_id, model=stage.model).parameters
    assert np.median(abs(found["p"] * abs(made.start[found["track_id"] - 1, 4]) - 1)) < 0.015


def test_training_replaces_a_wrong_field_and_refuses_what_it_cannot_serve(tmp_path):
    stage, _, said = trained(tmp_path, toy(DIPOLE, count=100), DIPOLE, field=3.0)
    assert stage.field == DIPOLE.field
    assert "replaces [0, 0, 3] T" in said
    with pytest.raises(ConfigError, match="train on more events"):
        trained(tmp_path, toy(BEAM, count=15), BEAM)
    with pytest.raises(ConfigError, match="for a barrel use fit_tracks"):
        trained(tmp_path, toy(BEAM, count=30), Frame())
