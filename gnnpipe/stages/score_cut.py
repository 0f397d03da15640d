from typing import Self

from pydantic import Field, model_validator

from gnnpipe.graph import Graph
from gnnpipe.kernels.score_cut import at_least
from gnnpipe.snapshot import ScoreKind
from gnnpipe.stages.base import Needs, Settings, Stage
from gnnpipe.tensor import ExecutionContext


class CutTraining(Settings):
    efficiency: float | None = Field(default=None, gt=0, le=1)
    """The share of true edges to keep. Without it, the cut that gives the next track builder its best tracks."""


class ScoreCut(Stage):
    """Keeps the edges whose score is at least `cut`, in order, with their scores and features."""

    type = "score_cut"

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
