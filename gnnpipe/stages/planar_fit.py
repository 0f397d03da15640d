"""The stage that fits tracks through planes: `fit_planar`."""

from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import numpy as np
from pydantic import PrivateAttr

from gnnpipe.errors import ConfigError
from gnnpipe.event import POSITION_COLUMNS, Array
from gnnpipe.frame import Vector
from gnnpipe.graph import Graph
from gnnpipe.graph.shared_hits import hits_on_tracks
from gnnpipe.kernels.fit.mlp import perceptron
from gnnpipe.kernels.planar.kalman import CENTRE
from gnnpipe.kernels.planar.tracks import PlanarFit, Planes
from gnnpipe.kernels.runtime.arrays import take
from gnnpipe.limits import check_fit
from gnnpipe.models.field_map import FieldMap
from gnnpipe.models.planar_model import PlanarModel
from gnnpipe.stages.base import Needs
from gnnpipe.stages.fitter import Fitter, TrackTraining, residual_columns
from gnnpipe.tensor import ExecutionContext, Tensor
from gnnpipe.tracks import Analysis

_SAMPLE = 256  # About this many hits of an event are compared with the model's planes.
_MISALIGNMENT, _LENGTH_SHARE = 1.0, 0.005  # How far a hit may be from its plane: in mm, plus a share of the length.
_MOST_ASTRAY, _FEWEST_TO_FAIL = 0.2, 20


class FitPlanar(Fitter):
    """Fits tracks through planes: straight with no field, and curved in a uniform field or a field map."""

    type = "fit_planar"
    always_finds_charge = False
    takes_groups = True

    model: Path
    """The .npz file that `gnnpipe train` wrote: the axis, the planes' resolutions and scattering, and the field."""
    field: float | Vector | Path | None = None
    """[Bx, By, Bz] in tesla, Bz alone, or a field map's file; 0 is none. By default, the field found in training."""
    beam: tuple[float, float] | None = None
    """Where a collider's beam line is, as [x, y] in mm. By default, where it was in training."""
    target: float | None = None
    """In a beam, the place along the axis, in mm, at which the parameters are given. By default, at the first hit."""
    train: TrackTraining | None = None
    """How `gnnpipe train` fits the model."""

    _model: PlanarModel = PrivateAttr()
    _planes: Planes = PrivateAttr()
    _track_weights: Tensor = PrivateAttr()

    @property
    def needs(self) -> Needs:
        return Needs(columns=POSITION_COLUMNS, edges=False, tracks=True)

    @property
    def beam_line(self) -> tuple[float, float]:
        return self._model.frame.beam

    def given_field(self) -> Vector | FieldMap | None:
        """The field that the config gives, if any. Raises ConfigError for a bad map."""
        if isinstance(self.field, Path):
            return FieldMap.read(self.field)
        return (0.0, 0.0, self.field) if isinstance(self.field, float | int) else self.field

    def load(self, context: ExecutionContext) -> None:
        model = PlanarModel.load(self.model)
        if self.target is not None and model.frame.flight != "forward":
            raise ConfigError("target: these tracks come from a beam line, and are given there; remove this key")
        self._model = replace(model, frame=replace(model.frame, beam=self.beam or model.frame.beam))
        self._planes = self._model.upload(self.given_field() or model.frame.field, context, self.target)
        self._track_weights = context.upload(model.track_weights)

    def __call__(self, graph: Graph, context: ExecutionContext) -> Graph:
        samples = [
            range(start, stop, 1 + (stop - start) // _SAMPLE) for start, stop in pairwise(graph.hits.event_starts)
        ]
        rows = context.upload(np.concatenate([np.arange(each.start, each.stop, each.step) for each in samples]))
        arrival = context.download_later([take(context, graph.hits[name], rows) for name in POSITION_COLUMNS])
        fit = PlanarFit.of(context, *hits_on_tracks(graph, context), self._planes, smooth=False)
        self._note_misplaced_hits(samples, arrival())
        logits = perceptron(context, fit.summaries, self._track_weights)
        return replace(graph, track_parameters=fit.parameters(context, self._planes, logits))

    def analyse(self, graph: Graph, context: ExecutionContext) -> Analysis:
        tracks, residuals = PlanarFit.of(context, *hits_on_tracks(graph, context), self._planes, True).analysed(context)
        frame = self._model.frame
        place = "the track's first hit" + ("" if self.target is None else f", or w = {self.target:g} if that is before")
        place = place if frame.flight == "forward" else "the track's closest approach to the beam line"
        conventions = {
            "reference": f"the plane of constant w through {place}",
            "cov": "u, v, tu, tv, qop",
            "residuals": "the hit minus the fit to the track's other hits, along u and v",
            "axes": "; ".join(f"{name} = {axis.tolist()}" for name, axis in zip("uvw", frame.axes, strict=True)),
            "beam": str(list(frame.beam)),
        }
        return Analysis(tracks, residual_columns(residuals), conventions)

    def _note_misplaced_hits(self, samples: list[range], positions: list[Array]) -> None:
        """`samples` has each event's sampled rows, and `positions` the x, y and z of all of them."""
        centres = self._model.planes[:, CENTRE]
        w = sum(weight * column for weight, column in zip(self._model.frame.axis, positions, strict=True))
        slack = self._model.thickness / 2 + _MISALIGNMENT + _LENGTH_SHARE * np.ptp(centres)
        # A hit is on no plane if as many have ended before it as have begun.
        is_astray = np.sort(centres - slack).searchsorted(w, side="right") == np.sort(centres + slack).searchsorted(w)
        events = np.repeat(np.arange(len(samples)), list(map(len, samples)))
        for event, astray in enumerate(np.bincount(events[is_astray]).tolist()):
            if astray > _MOST_ASTRAY * (size := len(samples[event])):
                finding = (
                    f"{astray / size:.0%} of the hits are on none of the planes of {self.model.name}. Give the hits "
                    "in mm, or make a model for this detector with `gnnpipe train`"
                )
                share = astray / size if astray >= _FEWEST_TO_FAIL else 0
                check_fit("misplaced_hits", samples[event].step * astray, share, finding, event)
