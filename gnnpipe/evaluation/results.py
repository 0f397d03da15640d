"""The result of an evaluation."""

from dataclasses import dataclass
from typing import Literal

from gnnpipe.evaluation.budget import Budget
from gnnpipe.evaluation.criteria import HARD_PT, Matching, Selection
from gnnpipe.evaluation.graphs import EdgeCounts
from gnnpipe.evaluation.json_form import Hidden, Inline
from gnnpipe.evaluation.rates import Bin, Rate
from gnnpipe.evaluation.resolution import Resolution


@dataclass(frozen=True)
class Field:
    tesla: float
    source: Literal["given", "matched tracks"]


@dataclass
class Region:
    """Holds the figures of the whole detector, or of some `volumes`. A run without tracks has only a budget."""

    rates: Hidden[dict[str, Rate]]
    curves: Inline[dict[str, list[Bin]]]
    field: Field | None = None
    hard_only: Hidden[bool] = False
    volumes: list[int] | None = None
    budget: Budget | None = None

    @property
    def name(self) -> str:
        if self.volumes:
            return f"volumes {', '.join(map(str, self.volumes))}"
        return f"whole detector, pT > {HARD_PT} GeV" if self.hard_only else "whole detector"

    def json_keys(self) -> dict[str, object]:
        keys: dict[str, object] = {key: rate.value for key, rate in self.rates.items()}
        keys |= {f"targets_{key[4:]}": rate.total for key, rate in self.rates.items() if key.startswith("eff_")}
        if fake := self.rates.get("fake"):
            keys |= {"tracks": fake.total, "field": self.field, "fake_vs_pt": self.curves.get("fake_vs_pt")}
        return keys


@dataclass(frozen=True)
class StageEdges:
    stage: int
    type: str
    counts: Inline[EdgeCounts]


@dataclass(frozen=True)
class Evaluation:
    """`labelled` covers the fully labelled or the chosen volumes. `failed` says why events could not be scored."""

    events: list[int]
    failed: dict[str, str]
    unlabelled_hits: int
    selection: Selection
    matching: Matching
    whole: Inline[Region]
    labelled: Hidden[Region | None]
    stages: Hidden[list[StageEdges]]
    parameters: list[Resolution] | None = None

    @property
    def regions(self) -> list[Region]:
        """The regions whose tracks were scored."""
        return [region for region in (self.whole, self.labelled) if region and region.rates]

    def json_keys(self) -> dict[str, object]:
        keys: dict[str, object] = {"events": len(self.events)}
        if self.labelled or self.whole.hard_only:
            keys["pixels"] = self.labelled
        return keys | ({"stages": self.stages} if self.stages else {})
