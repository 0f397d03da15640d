from dataclasses import replace

from gnnpipe.graph import Graph
from gnnpipe.kernels.sigmoid import sigmoid
from gnnpipe.stages.base import Gives, Needs, Stage
from gnnpipe.tensor import ExecutionContext


class Sigmoid(Stage):
    """Turns logits into probabilities, in place, without overflow at any logit."""

    type = "sigmoid"

    @property
    def needs(self) -> Needs:
        return Needs(scores="logits")

    @property
    def gives(self) -> Gives:
        return Gives(scores="probabilities")

    def __call__(self, graph: Graph, context: ExecutionContext) -> Graph:
        assert graph.scores is not None
        sigmoid(context, graph.scores)
        return replace(graph, score_kind="probabilities")
