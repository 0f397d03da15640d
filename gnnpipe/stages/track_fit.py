"""The stages that fit helices in a solenoid: `refine_tracks` and `fit_tracks`."""

import math
from dataclasses import replace
from pathlib import Path

import numpy as np
from pydantic import Field, PrivateAttr, field_validator

from gnnpipe.detector import GEV_PER_TESLA_MM
from gnnpipe.errors import note
from gnnpipe.event import SHARED_TRACK_COLUMN
from gnnpipe.graph import Graph
from gnnpipe.graph.shared_hits import hits_on_tracks
from gnnpipe.kernels.edges.layers import LOCATING_COLUMNS
from gnnpipe.kernels.events.counts import mark_tracked
from gnnpipe.kernels.events.group import Group
from gnnpipe.kernels.fit.analysis import analyse_helices
from gnnpipe.kernels.fit.candidates import HOLES
from gnnpipe.kernels.fit.kalman import FEWEST_HITS
from gnnpipe.kernels.fit.mlp import perceptron
from gnnpipe.kernels.fit.parameters import perigee_parameters
from gnnpipe.kernels.fit.propagation import IS_BARREL, R_LOW
from gnnpipe.kernels.fit.refinement import Refinement, Tracker
from gnnpipe.models.track_model import DetectorModel, TrackModel
from gnnpipe.stages.base import Gives, Needs, Stage
from gnnpipe.stages.fitter import Fitter, TrackTraining, residual_columns
from gnnpipe.stages.misfit import LayerCheck
from gnnpipe.tensor import Columns, ExecutionContext, Tensor, boolean, int32
from gnnpipe.tracks import Analysis

_WEAKEST_FIELD = 1e-3
_MOST_TILT = 0.05  # The fit measures so small a tilt of the field from the tracks.


class TrackStage(Stage):
    takes_groups = True

    model: Path
    """The .npz file that `gnnpipe train` wrote: the detector as the fit sees it, and the small networks."""
    field: float
    """Bz at the origin, in tesla. Training replaces it if the particles' true momenta show another."""
    beam: tuple[float, float] = (0.0, 0.0)
    """Where the beam line is, as [x, y] in mm. The perigee is about this line. Training measures it."""
    train: TrackTraining | None = None
    """How `gnnpipe train` fits the model."""

    _detector: DetectorModel = PrivateAttr()
    _tracker: Tracker = PrivateAttr()
    _layers: LayerCheck = PrivateAttr()
    _track_weights: Tensor = PrivateAttr()

    @field_validator("field", mode="before")
    @classmethod
    def _along_z(cls, field: object) -> object:
        """The top-level key may hold a vector or a map, which are for `fit_planar`."""
        if isinstance(field, list | tuple) and len(field) == 3 and all(isinstance(b, int | float) for b in field):
            if math.hypot(field[0], field[1]) > _MOST_TILT * abs(field[2]):
                raise ValueError("a helix fit needs a field along z; for a field across the beam, use fit_planar")
            return field[2]
        if isinstance(field, Path):
            raise ValueError("a helix fit learns the field's shape and reads no map: give Bz at the origin, in tesla")
        return field

    @field_validator("field")
    @classmethod
    def _field_bends(cls, field: float) -> float:
        if abs(field) < _WEAKEST_FIELD:
            raise ValueError("a helix fit needs a field: give Bz at the origin, in tesla, or use fit_planar")
        return field

    @property
    def needs(self) -> Needs:
        return Needs(columns=LOCATING_COLUMNS, edges=False, tracks=True)

    @property
    def gives(self) -> Gives:
        return Gives(tracks=True)

    def _upload(self, model: TrackModel, context: ExecutionContext) -> None:
        self._detector, self._tracker = model.detector, model.detector.upload(self.field, context, self.beam)
        self._track_weights = context.upload(model.track_weights)
        self._layers = LayerCheck(model.detector.keys, model.detector.layers[0, :-1, R_LOW:], self.model, context)

    def _begin(self, hits: Columns, track_id: Tensor, context: ExecutionContext) -> Refinement:
        return Refinement(context, hits, track_id, self._tracker, self._layers.during)


class RefineTracks(TrackStage):
    """Fits the tracks, moves hits to the track that they fit, and then rejects the poor tracks."""

    type = "refine_tracks"

    rounds: int = Field(default=3, ge=0, le=100)
    """How often hits are moved. With 0, tracks are only rejected."""
    min_hits: int = Field(default=FEWEST_HITS, ge=FEWEST_HITS, lt=2**31)
    """Shorter tracks are rejected."""
    min_quality: float = Field(default=0.3, ge=0, lt=1)
    """Tracks that are less likely than this to match a particle are rejected. Raise it for fewer fakes."""

    _hit_weights: Tensor = PrivateAttr()

    def load(self, context: ExecutionContext) -> None:
        model = TrackModel.load(self.model, for_refining=True)
        assert model.hit_weights is not None
        self._upload(model, context)
        self._hit_weights = context.upload(model.hit_weights)

    def __call__(self, graph: Graph, context: ExecutionContext) -> Graph:
        assert graph.track_id is not None
        refinement = self._begin(graph.hits, graph.track_id, context)
        for _ in range(self.rounds):
            candidates = refinement.candidates()
            refinement.apply(candidates, perceptron(context, candidates.inputs, self._hit_weights))
        logits = perceptron(context, refinement.summaries(), self._track_weights)
        min_logit = math.log(self.min_quality / (1 - self.min_quality)) if self.min_quality else -math.inf
        numbers = refinement.kept(logits, self.min_hits, min_logit)
        track_id = refinement.renumbered(refinement.track_id, numbers)
        _note_no_tracks(graph.track_id, track_id, refinement.group, context)
        if SHARED_TRACK_COLUMN in graph.hits:
            second = graph.hits[SHARED_TRACK_COLUMN].torch(read_only=True).long()
            has_stayed = graph.track_id.torch(read_only=True) == refinement.track_id.torch(read_only=True)
            is_shared = (
                has_stayed & (track_id.torch(read_only=True) > 0) & (second > 0) & (second <= len(refinement.tracks))
            )
            shared = refinement.renumbered(Tensor(second * is_shared), numbers).to(context, int32)
            graph = replace(graph, hits=graph.hits.with_columns({SHARED_TRACK_COLUMN: shared}))
        return replace(graph, track_id=track_id)


def _note_no_tracks(before: Tensor, after: Tensor, group: Group, context: ExecutionContext) -> None:
    is_tracked = context.zeros((len(group), 2), boolean)
    mark_tracked(context, len(before), group.event, before, after, is_tracked)
    for event, (rows, (had, has)) in enumerate(zip(group.rows, context.download(is_tracked).tolist(), strict=True)):
        if had and not has:
            given = np.count_nonzero(np.unique(context.download(before[rows.start : rows.stop])))
            finding = f"rejected every track (there were {given:,})"
            note("no_tracks", 1, f"{finding}; see min_hits, min_quality and field", event)


class FitTracks(Fitter, TrackStage):
    """Gives each track its parameters at the perigee, and a quality. The tracks stay as they are."""

    type = "fit_tracks"

    @property
    def beam_line(self) -> tuple[float, float]:
        return self.beam

    def load(self, context: ExecutionContext) -> None:
        self._upload(TrackModel.load(self.model, for_refining=False), context)

    def __call__(self, graph: Graph, context: ExecutionContext) -> Graph:
        fitted = self._begin(*hits_on_tracks(graph, context), context)
        conditions, logits = fitted.measured_conditions(), perceptron(context, fitted.summaries(), self._track_weights)
        tracks = (fitted.hits, fitted.tracks, fitted.group.event)
        parameters = perigee_parameters(context, *tracks, conditions, self.field, logits)
        return replace(graph, track_parameters=parameters)

    def analyse(self, graph: Graph, context: ExecutionContext) -> Analysis:
        fitted, bend = (
            Refinement(context, *hits_on_tracks(graph, context), self._tracker),
            GEV_PER_TESLA_MM * self.field,
        )
        conditions = fitted.measured_conditions()
        tracks, residuals = analyse_helices(context, fitted.hits, fitted.tracks, fitted.group.event, conditions, bend)
        holes, layer = context.download_all([fitted.summaries()[1:, HOLES], fitted.hits.layer])
        on_disc = (self._detector.layers[0, layer, IS_BARREL] <= 0).astype(np.int8)
        conventions = {
            "reference": "the perigee: the closest approach to the beam line in the transverse plane",
            "cov": "d0, z0, phi, theta, qop",
            "residuals": "the hit minus the fit to the other hits; u is along r phi, and v along z or, on_disc, r",
            "beam": str(list(self.beam)),
        }
        hits = residual_columns(residuals) | {"on_disc": on_disc}
        return Analysis(tracks | {"holes": holes.astype(np.int64)}, hits, conventions)
