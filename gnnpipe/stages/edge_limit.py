from typing import Literal

from pydantic import Field

from gnnpipe.graph import Graph
from gnnpipe.kernels.edge_limit import best_edges, first_edges
from gnnpipe.notes import note
from gnnpipe.stages.base import Needs, Stage
from gnnpipe.tensor import ExecutionContext


class EdgeLimit(Stage):
    """Keeps at most `max_edges` edges, the first or the best by score, in order, with their scores and features."""

    type = "edge_limit"

    max_edges: int = Field(ge=0)
    """The stage warns of how many edges it dropped."""
    keep: Literal["first", "best"] = "first"
    """`first` needs no scores. `best` goes by score, and ties go to the earlier edge."""

    @property
    def needs(self) -> Needs:
        return Needs(scores="any" if self.keep == "best" else None)

    def __call__(self, graph: Graph, context: ExecutionContext) -> Graph:
        dropped = graph.num_edges - self.max_edges
        if dropped <= 0:
            return graph
        note("dropped_edges", dropped, f"dropped {dropped} of {graph.num_edges} edges; raise max_edges to keep them")
        if self.keep == "first":
            return graph.select_edges(first_edges(context, graph.num_edges, self.max_edges), context)
        assert graph.scores is not None
        return graph.select_edges(best_edges(context, graph.scores, self.max_edges), context)
