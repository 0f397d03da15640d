"""Check, from what each stage needs and gives, that they can run in this order."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

from gnnpipe.config.stage_types import stage_label
from gnnpipe.errors import ConfigError
from gnnpipe.io.snapshot import ScoreKind
from gnnpipe.stages.base import Needs, Stage


@dataclass(frozen=True)
class Contents:
    """What a graph holds. Scores of "any" kind become the kind that the first stage to care needs."""

    edges: bool
    scores: ScoreKind | Literal["any"] | None
    tracks: bool

    def lack(self, needs: Needs) -> str | None:
        """Say what the graph lacks and how to supply it. The text is meant to follow the stage's label."""
        if needs.edges and not self.edges:
            return "needs edges, and there are none: put a stage such as layer_graph before it, or give ready graphs"
        if needs.scores and self.scores is None:
            return "needs scores, and the edges have none: put an edge_classifier before it"
        if needs.scores == "probabilities" and self.scores == "logits":
            return "needs probabilities, but the scores are logits: put a sigmoid before it"
        if needs.scores == "logits" and self.scores == "probabilities":
            return "needs logits, but the scores are already probabilities: remove it, or the sigmoid before it"
        if needs.tracks and not self.tracks:
            return "needs tracks, and there are none: put a stage such as connected_components before it"
        return None

    def after(self, stage: Stage) -> "Contents":
        contents = self
        if self.scores == "any" and stage.needs.scores:
            contents = replace(contents, scores=stage.needs.scores)
        if stage.gives.edges:
            contents = replace(contents, edges=True, scores=None)
        return replace(contents, scores=stage.gives.scores or contents.scores, tracks=self.tracks or stage.gives.tracks)


HITS_ONLY = Contents(edges=False, scores=None, tracks=False)
ANY_GRAPH = Contents(edges=True, scores="any", tracks=True)


def check_chain(stages: Sequence[Stage], given: Contents = ANY_GRAPH, first: int = 0) -> None:
    """Raise ConfigError unless the stages from `first` on can run on `given`, which by default is any input."""
    for position in range(first, len(stages)):
        stage = stages[position]
        if lack := given.lack(stage.needs):
            raise ConfigError(f"{stage_label(position, stage)} {lack}")
        given = given.after(stage)
