"""The stages that turn logits into probabilities, and that select edges."""

from dataclasses import replace
from typing import ClassVar, Literal, Self

from pydantic import Field, model_validator

from gnnpipe.errors import note
from gnnpipe.graph import Graph
from gnnpipe.io.snapshot import ScoreKind
from gnnpipe.kernels.edges.outward import OUTWARD_COLUMNS, pointed_outward, squared_reach
from gnnpipe.kernels.edges.select import at_least, best_edges, first_edges, junction_winners, sigmoid
from gnnpipe.stages.base import Gives, Needs, Settings, Stage
from gnnpipe.tensor import ExecutionContext


class Sigmoid(Stage):
    """Turns logits into probabilities, in place, without overflow at any logit."""

    type = "sigmoid"
    takes_groups = True
    needs: ClassVar[Needs] = Needs(scores="logits")
    gives: ClassVar[Gives] = Gives(scores="probabilities", drops_edges=False)

    def __call__(self, graph: Graph, context: ExecutionContext) -> Graph:
        assert graph.scores is not None
        sigmoid(context, graph.scores)
        return replace(graph, score_kind="probabilities")


class CutTraining(Settings):
    efficiency: float | None = Field(default=None, gt=0, le=1)
    """The share of true edges to keep. Without it, training picks the cut that gives the best tracks."""
    max_ghosts: float | None = Field(default=None, ge=0, le=1)
    """Without `efficiency`: the greatest share of ghosts among the tracks so far, by LHCb's rule. If no cut gives so
    few, the one with the fewest is picked."""


class ScoreCut(Stage):
    """Keeps the edges whose score is at least `cut`, in order, with their scores and features."""

    type = "score_cut"
    takes_groups = True
    gives: ClassVar[Gives] = Gives(threshold="cut")

    cut: float = 0.5
    """Edges with a score of at least this stay."""
    scores: ScoreKind = "probabilities"
    """The kind of score that `cut` is meant for."""
    train: CutTraining | None = None
    """How `gnnpipe train` picks the cut."""

    @model_validator(mode="after")
    def _cut_is_a_probability(self) -> Self:
        if self.scores == "probabilities" and not 0 <= self.cut <= 1:
            raise ValueError(f"cut {self.cut} is not a probability: choose 0 to 1, or cut logits with `scores: logits`")
        return self

    @property
    def needs(self) -> Needs:
        return Needs(scores=self.scores)

    def __call__(self, graph: Graph, context: ExecutionContext) -> Graph:
        assert graph.scores is not None
        return graph.select_edges(at_least(context, graph.scores, self.cut), context)


class EdgeLimit(Stage):
    """Keeps at most `max_edges` edges, the first or the best by score, in order, with their scores and features."""

    type = "edge_limit"
    gives: ClassVar[Gives] = Gives(loss="limit", threshold="max_edges")

    max_edges: int = Field(ge=0)
    """The most edges to keep. A warning says how many were dropped."""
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


_FEW = 0.2  # If more than this share of the edges point inward, and as many outward, their directions are arbitrary.


class JunctionRemoval(Stage):
    """Keeps only the best-scored of each hit's incoming edges, and of its outgoing ones.

    Both ends are judged on the graph as it came, as in ACTS, and ties go to the earlier edge. What is left are
    unbranched chains, for `connected_components`.
    """

    type = "junction_removal"
    gives: ClassVar[Gives] = Gives(loss="junction")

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
