"""What the stages that fit tracks share."""

from pathlib import Path

from pydantic import Field, PrivateAttr, field_validator

from gnnpipe.graph import Graph
from gnnpipe.kernels.layers import LOCATING_COLUMNS
from gnnpipe.kernels.propagation import R_LOW
from gnnpipe.kernels.refinement import Refinement, Tracker
from gnnpipe.models.track_model import DetectorModel, TrackModel
from gnnpipe.stages.base import Gives, Needs, Settings, Stage
from gnnpipe.stages.layer_extents import note_misplaced_hits
from gnnpipe.stages.unknown_layers import note_unknown_layers
from gnnpipe.tensor import ExecutionContext, Tensor

_WEAKEST_FIELD = 1e-3


class TrackTraining(Settings):
    steps: int = Field(default=3000, ge=1)
    """Of gradient descent, for the network that judges links. The one that judges tracks takes a third as many."""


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
