from pydantic import Field

from gnnpipe.graph import Graph
from gnnpipe.kernels.outward import OUTWARD_COLUMNS, squared_reach
from gnnpipe.kernels.walkthrough import walkable, walkthrough
from gnnpipe.stages.base import Needs
from gnnpipe.stages.track_builder import TrackBuilder
from gnnpipe.tensor import ExecutionContext, Tensor


class Walkthrough(TrackBuilder):
    """Makes a track of each unbranched component, and of the longest paths outward through the others.

    Edges point outward by r² + z², whatever their direction. Walks start at each unused hit, innermost first. A path of
    fewer than `min_hits` is no track, and leaves its hits to later walks.
    """

    type = "walkthrough"

    cut: float = Field(default=0.01, ge=0, le=1)
    """Edges at or below this score are dropped first (acorn's `score_cut_cc`)."""
    follow: float = Field(default=0.1, ge=0, le=1)
    """A walk follows a hit's best edge to an unused hit if it scores above this (acorn's `min`)."""
    branch: float = Field(default=0.6, ge=0, le=1)
    """It also tries the hit's other edges that score above this (acorn's `add`)."""

    @property
    def needs(self) -> Needs:
        return Needs(columns=OUTWARD_COLUMNS, scores="probabilities")

    def clusters(self, graph: Graph, track_id: Tensor, context: ExecutionContext) -> Tensor:
        assert graph.scores is not None
        kept = graph.select_edges(walkable(context, graph.edge_index, graph.scores, float(self.cut), track_id), context)
        assert kept.scores is not None
        reach = squared_reach(context, graph.hits)
        return walkthrough(
            context, reach, kept.edge_index, kept.scores, float(self.follow), float(self.branch), self.min_hits
        )
