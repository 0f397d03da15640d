"""Learn a detector from true tracks: its layers' extents, resolutions and scattering, and the shape of its field.

The values maximise the Kalman filter's likelihood. Events may come from two conditions, a uniform field and one that
is not; each then gets all its own values.
"""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gnnpipe.errors import ConfigError
from gnnpipe.event import Array
from gnnpipe.kernels.edges.layers import LocatedHits, locate_hits
from gnnpipe.kernels.fit import propagation
from gnnpipe.kernels.fit.kalman import CORE, MOST_HITS
from gnnpipe.kernels.fit.parameters import deviances, innovations, track_hits
from gnnpipe.kernels.fit.propagation import BEAM, IS_BARREL, KINK, LENGTH, LOSS, OVERLAP, PIPE, R_LOW, SHAPE, SLANT
from gnnpipe.models.track_model import Beam, DetectorModel, upload_conditions
from gnnpipe.tensor import ExecutionContext
from gnnpipe.training.examples import Example
from gnnpipe.training.fits.likelihood import Likelihood
from gnnpipe.training.gate import known_extents, known_layers
from gnnpipe.training.shapes import fit_response
from gnnpipe.truth import NOISE

_TRACKS = 3500  # For each of the conditions.
_FEWEST_TRACKS = 20
_FEWEST_HITS = 4
_PROMPT_RADIUS = 1.0
_PER_LAYER = KINK + 1
# What is expected before any track is seen. Widths are searched as logarithms.
_LAYER_START = (0.05, 0.1, 0.1, 2e-3)
_COARSE = (0.3, 2.0, 2.0, 2e-3)
_WIDTH_START = {SLANT: 0.5, OVERLAP: 0.3, BEAM: 0.03, PIPE: 0.02}
_LOSS_UNIT = 1e-3
_PRIOR_WIDTH = 2.0
_KEPT = 0.9
_GAIN = 0.1  # An event's field counts as uniform unless a shaped one lowers the deviance by this much a track.

# Every stage that fits tracks in one pipeline asks for the same fit.
_LAST_FIT: dict[tuple[bytes, float, Beam], tuple[Array, Array]] = {}


@dataclass(frozen=True)
class _Sample:
    """Tracks of several events, pooled. `event` has an entry for each track, and `track_id` one for each hit."""

    points: Array
    layer: Array
    track_id: Array
    event: Array

    def only(self, events: Array, most: int) -> "_Sample":
        tracks = np.flatnonzero(events[self.event])
        tracks = tracks[np.linspace(0, len(tracks), min(most, len(tracks)), endpoint=False).astype(int)]
        hits = np.isin(self.track_id, tracks + 1)
        track_id = np.searchsorted(tracks, self.track_id[hits] - 1) + 1
        return _Sample(self.points[hits], self.layer[hits], track_id, self.event[tracks])


class _Likelihood(Likelihood):
    """The vector holds each layer's log widths, and then `physics` up to LENGTH."""

    def __init__(self, sample: _Sample, extents: Array, field: float, beam: Beam, context: ExecutionContext) -> None:
        self._extents, self._field, self._beam, self._context = extents, field, beam, context
        self._hits = LocatedHits(*map(context.upload, (sample.points, sample.layer)))
        self._tracks = track_hits(context, self._hits, context.upload(sample.track_id), len(sample.event))
        self._sizes = np.bincount(sample.track_id)[1:]
        self._all = np.ones(len(self._sizes), bool)
        self._crossing = np.zeros((len(extents), len(self._sizes)), bool)
        self._crossing[sample.layer, sample.track_id - 1] = True

    def innovations(self, values: Array) -> Array:
        return self._innovations(values, self._all)

    def deviances(self, values: Array) -> Array:
        return deviances(self.innovations(values), self._sizes[self._all] + 1)

    def moved_innovations(self, values: Array, place: int) -> tuple[Array, Array]:
        tracks = self._all & self._crossing[place // _PER_LAYER] if place < len(values) - LENGTH else self._all
        rows = np.flatnonzero(np.repeat(tracks[self._all], self._sizes[self._all] + 1))
        return rows, self._innovations(values, tracks)

    def trim(self, values: Array) -> None:
        """Leave out the tracks that fit worst: slow heavy particles and electrons would widen every value."""
        rows = self.innovations(values)
        chi2 = np.nan_to_num(rows[:, :2] ** 2 / rows[:, 2:], nan=np.inf).clip(max=4 * CORE).sum(axis=1)
        reduced = np.add.reduceat(chi2, np.cumsum(self._sizes + 1) - self._sizes - 1) / (2 * self._sizes - 4)
        self._all = reduced <= np.quantile(reduced, _KEPT)

    def maximised(self, values: Array, steps: int, *, uniform: bool, kinks: bool = True) -> Array:
        """Improve the values by Fisher scoring. If `kinks` is false, the layers' scattering is held fixed."""
        start, free = _start(len(self._extents)), len(values) - (LENGTH - SHAPE if uniform else 0)
        held = None if kinks else np.arange(KINK, len(values) - LENGTH, _PER_LAYER)
        for _ in range(steps):
            values = self.improved(values, start, _PRIOR_WIDTH, len(values) - LENGTH + LOSS, free, held)
        return values

    def _innovations(self, values: Array, tracks: Array) -> Array:
        conditions = upload_conditions(*_tables(values, self._extents), self._field, self._beam, self._context)
        chosen = np.flatnonzero(tracks) + 1
        return innovations(self._context, self._hits, self._tracks, chosen, self._sizes[tracks], conditions)


def fit_detector(
    examples: Sequence[Example], field: float, beam: Beam, label: str, context: ExecutionContext
) -> DetectorModel:
    keys = known_layers(examples, context)
    located = [locate_hits(context, example.graph.hits, context.upload(keys)) for example in examples]
    hits = [context.download_all([each.points, each.layer]) for each in located]
    extents, sample = known_extents(examples, keys, context), _sample(examples, hits)
    if len(sample.event) < _FEWEST_TRACKS:
        raise ConfigError(
            f"{label}: the events have {len(sample.event)} particles from the beam line with {_FEWEST_HITS} hits or "
            f"more, but {_FEWEST_TRACKS} are needed; train on more events"
        )

    key = (
        hashlib.sha256(b"".join(array.tobytes() for array in (*vars(sample).values(), extents))).digest(),
        abs(field),
        beam,
    )
    if key not in _LAST_FIT:
        _LAST_FIT.clear()
        _LAST_FIT[key] = _fit_conditions(sample, extents, len(examples), field, beam, context)
    return DetectorModel(keys, fit_response(examples, keys, context), *_LAST_FIT[key])


def _fit_conditions(
    sample: _Sample, extents: Array, event_count: int, field: float, beam: Beam, context: ExecutionContext
) -> tuple[Array, Array]:
    def likelihood(events: Array, most: int = _TRACKS) -> _Likelihood:
        return _Likelihood(sample.only(events, most), extents, field, beam, context)

    everywhere = np.ones(event_count, bool)
    # A resolution that starts far too fine stays so, since its hits pass for outliers. So all start coarse.
    coarse, pooled = _start(len(extents), _COARSE), likelihood(everywhere, _TRACKS // 3)
    shaped = pooled.maximised(pooled.maximised(coarse, 5, uniform=False, kinks=False), 3, uniform=False)
    flat = np.where(np.arange(len(shaped)) < len(shaped) - (LENGTH - SHAPE), shaped, 0)
    judge = likelihood(everywhere, len(sample.event))
    gain = np.bincount(sample.event, (judge.deviances(flat) - judge.deviances(shaped)).clip(-5, 5) - _GAIN, event_count)
    tables = []
    for events, start in ((gain <= 0, flat), (gain > 0, shaped)):
        if events[sample.event].any():
            own = likelihood(events)
            rough = own.maximised(start, 3, uniform=start is flat)
            own.trim(rough)
            tables.append(_tables(own.maximised(rough, 3, uniform=start is flat), extents))
    layers, physics = map(np.stack, zip(*tables, strict=True))
    return layers, physics


def _start(layers: int, widths: tuple[float, ...] = _LAYER_START) -> Array:
    physics = np.zeros(LENGTH)
    physics[LOSS] = 0.3
    physics[list(_WIDTH_START)] = np.log(list(_WIDTH_START.values()))
    return np.concatenate([np.tile(np.log(widths), layers), physics])


def _tables(values: Array, extents: Array) -> tuple[Array, Array]:
    """Unpack the vector into `layers` and `physics`. An unknown layer is as coarse as the coarsest known."""
    layers, physics = np.zeros((len(extents) + 1, propagation.LAYER_WIDTH)), np.zeros(propagation.PHYSICS_WIDTH)
    layers[:-1, :_PER_LAYER] = np.exp(values[:-LENGTH]).reshape(-1, _PER_LAYER)
    layers[-1, :_PER_LAYER] = layers[:-1, :_PER_LAYER].max(axis=0)
    layers[:-1, R_LOW:] = extents
    layers[:-1, IS_BARREL] = extents[:, 1] - extents[:, 0] < extents[:, 3] - extents[:, 2]
    physics[:LENGTH] = values[-LENGTH:]
    physics[:LOSS], physics[LOSS] = np.exp(physics[:LOSS]), physics[LOSS] * _LOSS_UNIT
    physics[LENGTH] = max(np.abs(extents).max(), 1)
    return layers, physics


def _sample(examples: Sequence[Example], hits: Sequence[Sequence[Array]]) -> _Sample:
    """Choose particles from the beam line. High-pT ones are favoured, since only they show the resolutions."""
    random, parts, count = np.random.default_rng(0), [], 0
    for number, (example, (points, layer)) in enumerate(zip(examples, hits, strict=True)):
        prompt = (example.particle > NOISE) & (example.radius <= _PROMPT_RADIUS)
        ids, rows, sizes = np.unique(np.where(prompt, example.particle, NOISE), return_index=True, return_counts=True)
        usable = (ids > NOISE) & (sizes >= _FEWEST_HITS) & (sizes <= MOST_HITS)
        waits = random.exponential(size=usable.sum()) / np.square(example.importance[rows[usable]])
        chosen = np.sort(ids[usable][np.argsort(waits)[: -(-3 * _TRACKS // len(examples))]])
        on = np.isin(example.particle, chosen)
        track_id = count + 1 + np.searchsorted(chosen, example.particle[on])
        parts.append((points[on], layer[on], track_id, np.full(len(chosen), number)))
        count += len(chosen)
    return _Sample(*(np.concatenate(part) for part in zip(*parts, strict=True)))
