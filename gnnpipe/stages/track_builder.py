"""What track builders share: they cluster the hits that have no track yet, and number the large enough clusters."""

from abc import abstractmethod
from dataclasses import replace

from pydantic import Field

from gnnpipe.graph import Graph
from gnnpipe.kernels.track_labels import label_tracks
from gnnpipe.stages.base import Gives, Stage
from gnnpipe.tensor import ExecutionContext, Tensor, int64


class TrackBuilder(Stage):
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
        roots = self.clusters(graph, track_id, context)
        return replace(graph, track_id=label_tracks(context, roots, track_id, self.min_hits))
