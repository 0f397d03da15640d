from typing import Literal

from gnnpipe.graph import Graph
from gnnpipe.kernels.junctions import junction_winners
from gnnpipe.kernels.outward import OUTWARD_COLUMNS, pointed_outward, squared_reach
from gnnpipe.notes import note
from gnnpipe.stages.base import Needs, Stage
from gnnpipe.tensor import ExecutionContext

_FEW = 0.2  # With more than this share of the edges pointing either way, their directions mean nothing.


class JunctionRemoval(Stage):
    """Keeps only the best-scored of each hit's incoming edges, and of its outgoing ones.

    Both ends are judged on the graph as it came, as in ACTS, and ties go to the earlier edge. What is left are
    unbranched chains, for `connected_components`.
    """

    type = "junction_removal"

    direction: Literal["given", "outward"] = "given"
    """`given` takes the edges' own directions, as ACTS does. `outward` judges each as pointing away from the origin,
    for graphs whose directions mean nothing; it needs r and z, and turns no edge round."""

    @property
    def needs(self) -> Needs:
        return Needs(columns=OUTWARD_COLUMNS if self.direction == "outward" else (), scores="any")

    def __call__(self, graph: Graph, context: ExecutionContext) -> Graph:
        assert graph.scores is not None
        judged = graph.edge_index
        if all(name in graph.hits for name in OUTWARD_COLUMNS):
            outward, turned = pointed_outward(context, squared_reach(context, graph.hits), judged)
            if self.direction == "outward":
                judged = outward
            elif _FEW * graph.num_edges < (inward := turned.item()) < (1 - _FEW) * graph.num_edges:
                finding = f"{inward:,} of {graph.num_edges:,} edges point inward, so tracks will be cut apart"
                note("inward_edges", inward, f"{finding}; set `direction: outward`")
        return graph.select_edges(junction_winners(context, graph.num_nodes, judged, graph.scores), context)
