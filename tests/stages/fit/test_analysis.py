"""The barrel fit's covariances and residuals, its beam and field offsets, and hits that two tracks share."""

from dataclasses import replace

import numpy as np
import pytest
import yaml

from gnnpipe.errors import collect_notes
from gnnpipe.event import SHARED_TRACK_COLUMN
from gnnpipe.frame import Frame
from gnnpipe.io.readers.labelled import find_labelled
from gnnpipe.kernels.fit.propagation import BEAM
from gnnpipe.models.track_model import TrackModel
from gnnpipe.pipeline.result import download_tracks
from gnnpipe.stages.planar_fit import FitPlanar
from gnnpipe.stages.track_fit import FitTracks
from gnnpipe.tensor import ExecutionContext
from gnnpipe.training.examples import Example
from gnnpipe.training.fits.tracks import train_fitter
from gnnpipe.training.job import Job
from tests.stages.fit import toy_planes
from tests.stages.fit.conftest import Silent
from tests.stages.fit.toy_tracker import FIELD, event_of, graph_of, toy_event

CPU = ExecutionContext("cpu")
PERIGEE = ["d0", "z0", "phi", "theta", "qop"]


def fitted(stage, graph, context=CPU):
    with context:
        stage.load(context)
        return download_tracks(stage(graph, context), context, [stage], analyse=True)


@pytest.fixture
def fit(folder):
    def fit(event, track_id, context=CPU, **keys):
        stage = FitTracks(**{"model": folder / "exact.npz", "field": FIELD} | keys)
        return fitted(stage, graph_of(event, track_id, context), context)

    return fit


def transformed(event, change):
    points = change(np.column_stack([event.hits[name] for name in "xyz"]))
    return event_of(points, event.hits["layer_id"], event.hits["module_id"])


def median_chi2(table, particles, beam=(0, 0)):
    """Of fit minus truth, at the perigee about `beam`, for particles from the z axis."""
    (px, py, pz), pt = particles.momentum.T, particles.pt
    phi, curvature = np.arctan2(py, px), -particles.charge * FIELD * 0.299792458e-3 / pt
    towards = 1 + 1j * curvature * complex(*beam) * np.exp(-1j * phi)
    turn = np.angle(towards)
    true = [(abs(towards) - 1) / curvature, particles.vertex[:, 2] + turn / curvature * pz / pt, phi + turn]
    errors = table[PERIGEE].to_numpy() - np.column_stack(
        [*true, np.arctan2(pt, pz), particles.charge / np.hypot(pt, pz)]
    )
    errors[:, 2] = np.angle(np.exp(1j * errors[:, 2]))
    cov = np.stack(table["cov"]).reshape(-1, 5, 5)
    return np.median(np.einsum("ni,ni->n", errors, np.linalg.solve(cov, errors[..., None])[..., 0]))


@pytest.mark.parametrize("beam", [(0, 0), (-25, 15)], ids=["prompt", "displaced"])
def test_the_covariance_and_the_residuals_errors_are_the_true_ones(fit, beam):
    event, truth = toy_event(3, count=1500, noise=0)
    tracks = fit(event, truth.particle_id, beam=beam)
    table, hits = tracks.to_pandas("tracks"), tracks.to_pandas()
    assert median_chi2(table, truth.particles, beam) == pytest.approx(4.35, abs=0.3)
    variances = np.stack(table["cov"])[:, [0, 6, 12]]
    np.testing.assert_allclose(np.sqrt(variances), table[["sigma_d0", "sigma_z0", "sigma_phi"]], rtol=1e-5)
    widths = [(hits[f"residual_{axis}"] / hits[f"sigma_residual_{axis}"]).std() for axis in "uv"]
    assert widths == pytest.approx([1, 1], abs=0.04)


def test_a_moved_hit_has_its_shift_as_its_residual_and_a_lost_one_is_a_hole(fit, context):
    event, truth = toy_event(5, count=3, noise=0)
    layer, first = event.hits["layer_id"], truth.particle_id == 1
    track_id = np.where(first & (layer == 4) | (truth.particle_id == 3) & (layer % 3 > 0), 0, truth.particle_id)
    track_id[event.hits["module_id"] == 1] = 0
    hit = np.flatnonzero(first & (layer == 2))[0]

    def move(points):
        x, y, _ = points[hit] / np.hypot(*points[hit, :2])
        points[hit] += [-0.2 * y, 0.2 * x, -0.5]
        return points

    before, after = fit(event, track_id), fit(transformed(event, move), track_id, context)
    change = (after.to_pandas() - before.to_pandas()).loc[hit, ["residual_u", "residual_v"]]
    assert change.tolist() == pytest.approx([0.2, -0.5], abs=0.005)
    assert after.analysis.tracks["holes"].tolist() == [1, 0, 4]
    assert np.isnan(after.analysis.hits["residual_u"]).tolist() == np.isin(track_id, [0, 3]).tolist()
    np.testing.assert_equal(vars(after.analysis), vars(fit(transformed(event, move), track_id).analysis))


def test_a_beam_off_the_axis_is_noticed_and_can_be_set(fit, context):
    event, truth = toy_event(4, noise=0)
    moved = transformed(event, lambda points: points + np.array([-2, 1.2, 0]))
    with collect_notes() as notes:
        table = fit(moved, truth.particle_id, context, beam=(-2, 1.2)).to_pandas("tracks")
        assert "displaced_beam" not in {note.key for note in notes}
        fit(moved, truth.particle_id, context)
    assert (table.d0 / table.sigma_d0).std() == pytest.approx(1, abs=0.15)
    (message,) = [note.message for note in notes if note.key == "displaced_beam"]
    assert yaml.safe_load(message.split("`")[1])["beam"] == pytest.approx([-2, 1.2], abs=0.03)


def test_training_takes_the_beam_from_the_frame(folder, tmp_path):
    frame, examples = Frame(beam=(-2.0, 1.2)), []
    for source in find_labelled(folder / "events")[:2]:
        example = Example.read(source, None, False, CPU)
        hits = example.graph.hits.download(CPU)
        moved = event_of(np.column_stack([hits["x"] - 2, hits["y"] + 1.2, hits["z"]]), hits["layer_id"])
        graph = graph_of(moved, np.unique(example.particle, return_inverse=True)[1], CPU)
        rows = CPU.download(graph.hits["hit_id"]) - 1
        by_hit = {name: getattr(example, name)[rows] for name in ("particle", "pt", "radius")}
        examples.append(replace(example, graph=graph, frame=frame, **by_hit))
    stage = FitTracks(model=tmp_path / "fit.npz", field=FIELD, train={"steps": 3})
    with CPU:
        stage = train_fitter(stage, Job("fit", examples, examples, (), 0, tmp_path / "unused", CPU, Silent()))
    assert stage.beam == frame.beam
    assert TrackModel.load(stage.model, for_refining=False).detector.physics[0, BEAM] < 0.05


def test_a_tilted_field_is_measured_from_the_tracks(fit, context):
    """Turning the whole event tilts its field. Only forward tracks' momenta depend on that."""
    event, truth = toy_event(6, count=500, noise=0, dip=2.0)
    cosine, sine = np.cos(0.01), np.sin(0.01)
    turned = transformed(event, lambda points: points @ [[cosine, 0, -sine], [0, 1, 0], [sine, 0, cosine]])
    table = fit(turned, truth.particle_id, context).to_pandas("tracks")
    pulls = (abs(table.qop) - 1 / np.linalg.norm(truth.particles.momentum, axis=1)) / np.sqrt(
        np.stack(table["cov"])[:, 24]
    )
    assert np.median(abs(pulls[abs(table.eta) > 1])) == pytest.approx(0.6745, abs=0.15)


def sharing(graph, hit_id, track, context):
    column = np.where(context.download(graph.hits["hit_id"]) == hit_id, track, 0).astype(np.int32)
    return replace(graph, hits=graph.hits.with_columns({SHARED_TRACK_COLUMN: context.upload(column)}))


@pytest.mark.parametrize("layout", ["barrel", "planes"])
def test_a_shared_hit_is_in_both_fits_and_has_two_rows(folder, tmp_path, context, layout):
    if layout == "barrel":
        stage, places = FitTracks(model=folder / "exact.npz", field=FIELD), [40, 80, 130, 190]
        points = [[r, sign * (r - 40) ** 2 / 4000, 0] for sign in (1, -1) for r in places]
        event = event_of(np.delete(points, 4, axis=0), [0, 1, 2, 3, 1, 2, 3])
    else:
        toy_planes.exact_model(toy_planes.BEAM).save(tmp_path / "planes.npz")
        stage, places = FitPlanar(model=tmp_path / "planes.npz"), toy_planes.PLANES[:4]
        points = [[9 + slope * (w - 100), 0, w] for slope in (0.1, 0.2) for w in places]
        event = toy_planes.event_of(np.delete(points, 4, axis=0))
    tracks = fitted(stage, sharing(graph_of(event, [1] * 4 + [2] * 3, context), 1, 2, context), context)
    assert [each.tolist() for each in tracks.to_pandas("tracks").hit_ids] == [[1, 2, 3, 4], [1, 5, 6, 7]]
    assert (tracks.hit_id[:2].tolist(), tracks.track_id[:2].tolist()) == ([1, 1], [1, 2])
    assert tracks.parameters["hits"].tolist() == [4, 4]
    assert np.isfinite(tracks.analysis.hits["residual_u"]).all()


def test_refining_renumbers_the_second_track_of_a_shared_hit(refiner, context):
    event, truth = toy_event(21, count=3, noise=2)
    track_id = truth.particle_id + 1  # The noise is track 1, which is rejected.
    stage, hit_id = refiner.model_copy(update={"rounds": 0}), event.hits["hit_id"][track_id == 2][0]
    with context:
        stage.load(context)
        for second, renumbered in ((4, 3), (1, 0)):
            graph = stage(sharing(graph_of(event, track_id, context), hit_id, second, context), context)
            assert context.download(graph.hits[SHARED_TRACK_COLUMN]).sum() == renumbered
