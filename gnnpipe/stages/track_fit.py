"""The stages that fit helices in a solenoid: `refine_tracks` and `fit_tracks`."""

import math
from dataclasses import replace
from pathlib import Path

from pydantic import Field, PrivateAttr, field_validator

from gnnpipe.errors import note
from gnnpipe.graph import Graph
from gnnpipe.kernels.edges.layers import LOCATING_COLUMNS
from gnnpipe.kernels.fit.kalman import FEWEST_HITS
from gnnpipe.kernels.fit.mlp import perceptron
from gnnpipe.kernels.fit.parameters import perigee_parameters
from gnnpipe.kernels.fit.propagation import R_LOW
from gnnpipe.kernels.fit.refinement import Refinement, Tracker
from gnnpipe.models.track_model import DetectorModel, TrackModel
from gnnpipe.stages.base import Gives, Needs, Settings, Stage
from gnnpipe.stages.misfit import note_misplaced_hits, note_unknown_layers
from gnnpipe.tensor import ExecutionContext, Tensor

_WEAKEST_FIELD = 1e-3


class TrackTraining(Settings):
    steps: int = Field(default=3000, ge=1)
    """Steps of gradient descent for the network that judges hits. The one that judges tracks takes a third as many."""


class TrackStage(Stage):
    model: Path
    """The .npz file that `gnnpipe train` wrote: the detector as the fit sees it, and the small networks."""
    field: float
    """Bz at the origin, in tesla. Training replaces it if the particles' true momenta show another."""
    train: TrackTraining | None = None
    """How `gnnpipe train` fits the model."""

    _detector: DetectorModel = PrivateAttr()
    _tracker: Tracker = PrivateAttr()
    _track_weights: Tensor = PrivateAttr()

    @field_validator("field")
    @classmethod
    def _field_bends(cls, field: float) -> float:
        if abs(field) < _WEAKEST_FIELD:
            raise ValueError("a helix fit needs a field: give Bz at the origin, in tesla")
        return field

    @property
    def needs(self) -> Needs:
        return Needs(columns=LOCATING_COLUMNS, edges=False, tracks=True)

    @property
    def gives(self) -> Gives:
        return Gives(tracks=True)

    def _upload(self, model: TrackModel, context: ExecutionContext) -> None:
        self._detector, self._tracker = model.detector, model.detector.upload(self.field, context)
        self._track_weights = context.upload(model.track_weights)

    def _begin(self, graph: Graph, context: ExecutionContext) -> Refinement:
        assert graph.track_id is not None
        refinement = Refinement(context, graph.hits, graph.track_id, self._tracker)
        note_unknown_layers(refinement.hits, self.model)
        extents = self._detector.layers[0, :-1, R_LOW:]
        note_misplaced_hits(refinement.hits, self._detector.keys, extents, self.model, context)
        return refinement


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
        refinement = self._begin(graph, context)
        for _ in range(self.rounds):
            candidates = refinement.candidates()
            refinement.apply(candidates, perceptron(context, candidates.inputs, self._hit_weights))
        logits = perceptron(context, refinement.summaries(), self._track_weights)
        min_logit = math.log(self.min_quality / (1 - self.min_quality)) if self.min_quality else -math.inf
        track_id = refinement.kept(logits, self.min_hits, min_logit)
        if (given := len(refinement.tracks)) and not track_id.torch(read_only=True).any():
            note("no_tracks", 1, f"rejected every track (there were {given:,}); see min_hits, min_quality and field")
        return replace(graph, track_id=track_id)


class FitTracks(TrackStage):
    """Gives each track its parameters at the perigee, and a quality. The tracks stay as they are."""

    type = "fit_tracks"

    @property
    def gives(self) -> Gives:
        return Gives(tracks=True, parameters=True)

    def load(self, context: ExecutionContext) -> None:
        self._upload(TrackModel.load(self.model, for_refining=False), context)

    def __call__(self, graph: Graph, context: ExecutionContext) -> Graph:
        fitted = self._begin(graph, context)
        logits = perceptron(context, fitted.summaries(), self._track_weights)
        parameters = perigee_parameters(context, fitted.hits, fitted.tracks, fitted.conditions, self.field, logits)
        return replace(graph, track_parameters=parameters)
