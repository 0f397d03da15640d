import math
from dataclasses import replace

from pydantic import Field, PrivateAttr

from gnnpipe.graph import Graph
from gnnpipe.kernels.kalman import FEWEST_HITS
from gnnpipe.kernels.perceptron import perceptron
from gnnpipe.models.track_model import TrackModel
from gnnpipe.notes import note
from gnnpipe.stages.track_stage import TrackStage
from gnnpipe.tensor import ExecutionContext, Tensor


class RefineTracks(TrackStage):
    """Fits the tracks, moves hits to the track that they fit, and then rejects the poor tracks."""

    type = "refine_tracks"

    rounds: int = Field(default=3, ge=0, le=100)
    """How often hits are moved. With 0, tracks are only rejected."""
    min_hits: int = Field(default=FEWEST_HITS, ge=FEWEST_HITS, lt=2**31)
    """Shorter tracks are rejected."""
    min_quality: float = Field(default=0.3, ge=0, lt=1)
    """Tracks that are less likely than this to match a particle are rejected. Raise it for fewer fakes."""

    _link_weights: Tensor = PrivateAttr()

    def load(self, context: ExecutionContext) -> None:
        model = TrackModel.load(self.model, with_links=True)
        assert model.link_weights is not None
        self._upload(model, context)
        self._link_weights = context.upload(model.link_weights)

    def __call__(self, graph: Graph, context: ExecutionContext) -> Graph:
        refinement = self._begin(graph, context)
        for _ in range(self.rounds):
            links = refinement.links()
            refinement.apply(links, perceptron(context, links.inputs, self._link_weights))
        logits = perceptron(context, refinement.summaries(), self._track_weights)
        min_logit = math.log(self.min_quality / (1 - self.min_quality)) if self.min_quality else -math.inf
        track_id = refinement.kept(logits, self.min_hits, min_logit)
        if (given := len(refinement.tracks)) and not track_id.torch(read_only=True).any():
            note("no_tracks", 1, f"rejected every track (there were {given:,}); see min_hits, min_quality and field")
        return replace(graph, track_id=track_id)
