"""The track builders. Each clusters the hits that have no track yet, and numbers the large enough clusters."""

from abc import abstractmethod
from dataclasses import replace

from pydantic import Field

from gnnpipe.event import SHARED_TRACK_COLUMN
from gnnpipe.graph import Graph
from gnnpipe.kernels.edges.outward import OUTWARD_COLUMNS, squared_reach
from gnnpipe.kernels.edges.select import at_least
from gnnpipe.kernels.tracks.best_first import best_first, ends_by_rank
from gnnpipe.kernels.tracks.components import components, label_shared, label_tracks
from gnnpipe.kernels.tracks.sharing import borrowers_of_hits
from gnnpipe.kernels.tracks.walkthrough import walkable, walkthrough
from gnnpipe.stages.base import Gives, Needs, Stage
from gnnpipe.tensor import ExecutionContext, Tensor, int32, int64


class TrackBuilder(Stage):
    takes_groups = True

    min_hits: int = Field(default=3, ge=1, lt=2**31)
    """The hits of a smaller cluster stay unused."""

    @property
    def gives(self) -> Gives:
        return Gives(tracks=True)

    @abstractmethod
    def clusters(self, graph: Graph, track_id: Tensor, context: ExecutionContext) -> Tensor:
        """[N] int32: the lowest hit of each hit's cluster. A hit with a `track_id` stays alone."""

    def __call__(self, graph: Graph, context: ExecutionContext) -> Graph:
        track_id = context.zeros((graph.num_nodes,), int64) if graph.track_id is None else graph.track_id
        return self._labelled(graph, self.clusters(graph, track_id, context), track_id, context)

    def _labelled(self, graph: Graph, roots: Tensor, track_id: Tensor, context: ExecutionContext) -> Graph:
        return replace(graph, track_id=label_tracks(context, roots, track_id, self.min_hits))


class ConnectedComponents(TrackBuilder):
    """Makes a track of each connected component, whatever the edges' directions and scores."""

    type = "connected_components"

    def clusters(self, graph: Graph, track_id: Tensor, context: ExecutionContext) -> Tensor:
        return components(context, graph.edge_index, track_id)


class BestFirst(TrackBuilder):
    """Merges edges into tracks from the best score down, refusing merges whose hits conflict on a layer."""

    type = "best_first"

    overlap: float = Field(default=0.15, ge=0)
    """Two hits of a layer may share a track if they are on different modules, and closer together than this share
    of their distance from the origin."""
    share_cut: float | None = None
    """Lets two tracks share a hit, which then has two rows in the output. A track takes another's hit on a layer that
    it lacks, if an edge with at least this score joins them. By default no hit is shared."""

    @property
    def needs(self) -> Needs:
        return Needs(columns=("x", "y", "z", "volume_id", "layer_id"), scores="any")

    @property
    def gives(self) -> Gives:
        return Gives(tracks=True, columns=() if self.share_cut is None else (SHARED_TRACK_COLUMN,))

    def clusters(self, graph: Graph, track_id: Tensor, context: ExecutionContext) -> Tensor:
        assert graph.scores is not None
        return best_first(context, graph.hits, graph.edge_index, graph.scores, track_id, self.overlap)

    def _labelled(self, graph: Graph, roots: Tensor, track_id: Tensor, context: ExecutionContext) -> Graph:
        if self.share_cut is None:
            return super()._labelled(graph, roots, track_id, context)
        assert graph.scores is not None
        sure = graph.select_edges(at_least(context, graph.scores, float(self.share_cut)), context)
        assert sure.scores is not None
        ends, hits = ends_by_rank(context, sure.edge_index, sure.scores), graph.hits
        borrowers = borrowers_of_hits(context, hits, ends, roots, max(self.min_hits, 2))
        labels = label_tracks(context, roots, track_id, self.min_hits, borrowers)
        earlier = (
            hits[SHARED_TRACK_COLUMN].to(context, int32)
            if SHARED_TRACK_COLUMN in hits
            else context.zeros((hits.rows,), int32)
        )
        shared = label_shared(context, borrowers, labels, earlier)
        return replace(graph, hits=hits.with_columns({SHARED_TRACK_COLUMN: shared}), track_id=labels)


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
