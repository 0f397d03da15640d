"""Train `fit_planar`: find the planes, their resolutions and scattering, and the field, and judge the tracks."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from gnnpipe.errors import ConfigError
from gnnpipe.event import POSITION_COLUMNS, Array
from gnnpipe.frame import Frame, Vector, positions
from gnnpipe.graph.shared_hits import hits_on_tracks
from gnnpipe.kernels.fit.kalman import FEWEST_HITS, MOST_HITS
from gnnpipe.kernels.fit.parameters import deviances
from gnnpipe.kernels.planar import kalman
from gnnpipe.kernels.planar.kalman import CELLS, CENTRE, HAS_MOMENTUM, SIGMA_U, U_LOW, U_SCALE
from gnnpipe.kernels.planar.tracks import PlanarFit
from gnnpipe.models.field_map import FieldMap
from gnnpipe.models.planar_model import PlanarModel
from gnnpipe.stages.fitter import TrackTraining
from gnnpipe.stages.planar_fit import FitPlanar
from gnnpipe.tensor import Columns, ExecutionContext, Tensor
from gnnpipe.training.examples import Example
from gnnpipe.training.fits.likelihood import Likelihood
from gnnpipe.training.fits.perceptron import fit_perceptron
from gnnpipe.training.fits.tracks import track_cases
from gnnpipe.training.job import Job
from gnnpipe.truth import NOISE

_MOST_HITS, _FEWEST_TRACKS = 20_000, 20  # Of the true tracks that the likelihood is taken from.
_ENOUGH_FOR_PLANES = 300_000  # Hits.
_GAP = 0.002  # Of the detector's length. Hits that are further apart along the axis are on different planes.
_FEWEST_ON_A_PLANE = 3
_MARGIN = 0.1  # A plane's cells reach beyond its hits by this share of their spread.
# A resolution that starts far too fine stays so, since its hits pass for outliers. So all start coarse.
_COARSE = np.log([0.5, 0.5, 2e-3, 3.0])  # The resolutions, the scattering, and PER_ANGLE.
_COMMON_WIDTH, _OWN_WIDTH = 4.0, 0.5  # Of the priors on the logarithms: for all planes, and for each about that.
_COMMON_STEPS, _OWN_STEPS, _SETTLED = 15, 5, 0.03
_FIELD_DOUBT = 0.1
_QOP = kalman.STATE + 4

Field = Vector | FieldMap | None


@dataclass(frozen=True)
class _Sample:
    """True tracks of several events, pooled and sorted by track and w. `qop` is the true one by track, or NaN."""

    points: Array
    track_id: Array
    qop: Array

    def upload(self, context: ExecutionContext) -> tuple[Columns, Tensor]:
        columns = dict(zip(POSITION_COLUMNS, self.points.T.astype(np.float32), strict=True))
        return Columns.upload(context, columns), context.upload(self.track_id)


class _Likelihood(Likelihood):
    """The vector holds log σu, log σv and log scattering, once or for each plane, and then log PER_ANGLE."""

    def __init__(self, model: PlanarModel, field: Field, sample: _Sample, context: ExecutionContext) -> None:
        self._model, self._context, self._sizes = model, context, np.bincount(sample.track_id)[1:]
        (self._hits, self._track_id), self._planes = sample.upload(context), model.upload(field, context)

    def model(self, values: Array) -> PlanarModel:
        planes, momenta = self._model.planes.copy(), self._model.momenta.copy()
        planes[:, SIGMA_U:U_LOW] = np.exp(values[:-1]).reshape(-1, 3)
        momenta[1] = np.exp(values[-1]) if self._model.frame.flight == "outward" else 0
        return replace(self._model, planes=planes, momenta=momenta)

    def fit(self, values: Array) -> PlanarFit:
        planes = self.model(values).with_widths(self._planes, self._context)
        return PlanarFit.of(self._context, self._hits, self._track_id, planes, smooth=False)

    def innovations(self, values: Array) -> Array:
        return self.fit(values).innovations(self._context)

    def deviances(self, values: Array) -> Array:
        return deviances(self.innovations(values), self._sizes)

    def best_in_common(self) -> Array:
        """The likeliest values if all planes are alike."""
        values = _COARSE
        for _ in range(_COMMON_STEPS):
            before, values = values, self.improved(values, _COARSE, _COMMON_WIDTH, len(values), len(values))
            if np.sqrt(np.mean(np.square(values - before))) < _SETTLED:
                break
        return values


def train_planar(stage: FitPlanar, job: Job) -> FitPlanar:
    context, frame = job.context, job.training[0].frame
    if not frame.is_planar:
        raise ConfigError(f"{job.label}: these events' hits do not lie on parallel planes; for a barrel use fit_tracks")
    job.reporter.advance(f"{job.label}: resolutions and scattering", 0, 1)
    frame = replace(frame, beam=stage.beam or frame.beam)
    everything = _true_tracks((example for example in job.training if not example.is_copy), frame, context)
    if len(everything.qop) < _FEWEST_TRACKS:
        raise ConfigError(
            f"{job.label}: the events have {len(everything.qop)} particles with {FEWEST_HITS} hits or more, but "
            f"{_FEWEST_TRACKS} are needed; train on more events"
        )
    stage = _in_true_field(stage, frame, job)
    model, sample = _find_planes(everything, frame), _thinned(everything)
    model, field = _with_momenta(model, stage.given_field(), sample, job)

    likelihood = _Likelihood(model, field, sample, context)
    common = likelihood.best_in_common()
    values = np.append(np.tile(common[:-1], len(model.planes)), common[-1])
    for _ in range(_OWN_STEPS):  # What the tracks say little about, such as the last plane, stays near the median.
        prior = np.append(np.tile(np.median(values[:-1].reshape(-1, 3), axis=0), len(model.planes)), values[-1])
        values = likelihood.improved(values, prior, _OWN_WIDTH, len(values), len(values))
    model = likelihood.model(values)
    replace(model, track_weights=_train_quality(model, field, stage, job)).save(stage.model)

    sigma_u, sigma_v = 1000 * np.median(model.planes[:, SIGMA_U : SIGMA_U + 2], axis=0)
    job.reporter.say(f"{job.label}: {len(model.planes)} planes, which resolve {sigma_u:.3g} µm and {sigma_v:.3g} µm")
    _report_momenta(model, field, job)
    # `evaluate` reads no model, so the line that d0 refers to must stand in the config too.
    return stage.model_copy(update={"beam": frame.beam}) if frame.flight == "outward" and any(frame.beam) else stage


def _in_true_field(stage: FitPlanar, frame: Frame, job: Job) -> FitPlanar:
    """Replace a uniform field in the config if the true momenta contradict it."""
    given = stage.given_field()
    if frame.field is None or not isinstance(given, tuple):
        return stage
    if np.linalg.norm(np.subtract(given, frame.field)) <= _FIELD_DOUBT * np.linalg.norm(frame.field):
        return stage
    found, was = (", ".join(f"{part:g}" for part in field) for field in (frame.field, given))
    job.reporter.say(f"{job.label}: the true momenta show a field of [{found}] T, which replaces [{was}] T")
    return stage.model_copy(update={"field": frame.field})


def _true_tracks(examples: Iterable[Example], frame: Frame, context: ExecutionContext) -> _Sample:
    parts, count = [], 0
    for example in examples:
        points = positions(example.graph.hits.download(context))
        w = points @ frame.axis
        rows = np.lexsort((w, example.particle))
        ids, first, sizes = np.unique(example.particle[rows], return_index=True, return_counts=True)
        usable = (ids > NOISE) & (sizes >= FEWEST_HITS) & (sizes <= MOST_HITS)
        usable &= w[rows[first + sizes - 1]] > w[rows[first]]
        with np.errstate(divide="ignore", invalid="ignore"):
            qop = (example.charge / example.p)[rows[first[usable]]]
        track_id = np.repeat(count + 1 + np.arange(usable.sum()), sizes[usable])
        parts.append((points[rows[np.repeat(usable, sizes)]], track_id, np.where(np.isfinite(qop), qop, np.nan)))
        count += usable.sum()
        if sum(len(part[0]) for part in parts) > _ENOUGH_FOR_PLANES:
            break
    return _Sample(*map(np.concatenate, zip(*parts, strict=True)))


def _thinned(sample: _Sample) -> _Sample:
    step = 1 + len(sample.points) // _MOST_HITS
    rows = (sample.track_id - 1) % step == 0
    return _Sample(sample.points[rows], (sample.track_id[rows] - 1) // step + 1, sample.qop[::step])


def _find_planes(sample: _Sample, frame: Frame) -> PlanarModel:
    """A model that has the planes' places and sensors, and nothing else yet."""
    local = sample.points @ frame.axes.T
    w = np.sort(local[:, 2])
    slabs = np.split(w, 1 + np.flatnonzero(np.diff(w) > _GAP * np.ptp(w)))
    slabs = [slab for slab in slabs if len(slab) >= _FEWEST_ON_A_PLANE] or [w]
    planes = np.ones((len(slabs), kalman.PLANE_WIDTH))
    planes[:, CENTRE] = [(slab[0] + slab[-1]) / 2 for slab in slabs]
    plane = np.searchsorted((planes[1:, CENTRE] + planes[:-1, CENTRE]) / 2, local[:, 2])

    active, same_track = np.empty((len(planes), CELLS * CELLS), bool), np.diff(sample.track_id) == 0
    nearness = np.exp(-2.0 * abs(np.arange(CELLS) - np.arange(CELLS)[:, None]))
    for number, row in enumerate(planes):
        hits = local[plane == number, :2]
        spread = np.ptp(hits, axis=0).clip(min=1e-3)
        low, scale = hits.min(axis=0) - _MARGIN * spread, CELLS / ((1 + 2 * _MARGIN) * spread)
        row[U_LOW:U_SCALE], row[U_SCALE:] = low, scale
        # A cell has no sensor if more of the particles in or near it pass without a hit than with one.
        steps = np.flatnonzero(same_track & (plane[:-1] < number) & (plane[1:] > number))
        before, after = local[steps], local[steps + 1]
        passed = before + (after - before) * ((row[CENTRE] - before[:, 2]) / (after - before)[:, 2])[:, None]
        seen, missed = (
            np.histogramdd((each[:, :2] - low) * scale, [np.arange(CELLS + 1)] * 2)[0] for each in (hits, passed)
        )
        active[number] = (nearness @ (seen - missed) @ nearness >= 0).ravel()
    thickness = np.array([slab[-1] - slab[0] for slab in slabs])
    return PlanarModel(frame, planes, active, thickness, np.array([1.0, 0.0]), np.empty(0, np.float32))


def _with_momenta(model: PlanarModel, given: Field, sample: _Sample, job: Job) -> tuple[PlanarModel, Field]:
    """Set the typical 1/p, from the truth or else from a first fit. Returns the field to fit in, too."""

    def with_typical(model: PlanarModel, qop: Array) -> PlanarModel:
        known = abs(qop[np.isfinite(qop) & (qop != 0)])
        return replace(model, momenta=np.array([np.median(known), 0.0])) if len(known) else model

    model, field = with_typical(model, sample.qop), given or model.frame.field
    if field is None or field == (0, 0, 0):
        return model, None
    likelihood = _Likelihood(model, field, sample, job.context)
    fits = job.context.download(likelihood.fit(likelihood.best_in_common()).fits)
    measured = fits[fits[:, HAS_MOMENTUM] > 0, _QOP]
    if given is None and 2 * len(measured) < len(fits):  # Such as the fringe of a magnet further on.
        return replace(model, frame=replace(model.frame, field=None)), None
    if isinstance(given, tuple):
        model = replace(model, frame=replace(model.frame, field=given))
    return model if np.isfinite(sample.qop).any() else with_typical(model, measured), field


def _train_quality(model: PlanarModel, field: Field, stage: FitPlanar, job: Job) -> Array:
    context, planes, cases = job.context, model.upload(field, job.context), []
    for done, example in enumerate(job.training):
        assert example.graph.track_id is not None
        fit = PlanarFit.of(context, *hits_on_tracks(example.graph, context), planes, smooth=False)
        summaries, track_id = context.download_all([fit.summaries, example.graph.track_id])
        cases.append(track_cases(example, np.pad(summaries, ((1, 0), (0, 0))), track_id, by_importance=False))
        job.reporter.advance(f"{job.label}: track quality", done + 1, len(job.training))
    start = PlanarModel.load(job.start.model).track_weights if isinstance(job.start, FitPlanar) else None
    return fit_perceptron(cases, 1 + (stage.train or TrackTraining()).steps // 3, job.seed, job.label, start)


def _report_momenta(model: PlanarModel, field: Field, job: Job) -> None:
    if field is None:
        why = "no field that measures momenta" if job.training[0].frame.field else "no momenta, and `field` is not set"
        job.reporter.say(f"{job.label}: the truth shows {why}: tracks are straight, with no p or charge")
        return
    where = "the field map" if isinstance(field, FieldMap) else f"a field of [{', '.join(f'{b:g}' for b in field)}] T"
    sample = _thinned(_true_tracks(job.held_out or job.training, model.frame, job.context))
    fit = PlanarFit.of(job.context, *sample.upload(job.context), model.upload(field, job.context), smooth=False)
    fits = job.context.download(fit.fits)
    ratio = (sample.qop / np.where(fits[:, HAS_MOMENTUM] > 0, fits[:, _QOP], np.nan))[np.isfinite(sample.qop)]
    figures = ""
    if not fits[:, HAS_MOMENTUM].any():
        figures = ", which bends the tracks too little to measure p"
    elif np.isfinite(ratio).any():
        error = np.nanmedian(abs(abs(ratio) - 1))
        figures = (
            f"; held-out particles get p within {error:.1%} (median), and {np.mean(ratio > 0):.1%} the right charge"
        )
    job.reporter.say(f"{job.label}: fitting in {where}{figures}")
