"""The result of an evaluation."""

import dataclasses
from dataclasses import dataclass
from typing import Literal

from gnnpipe.evaluation.criteria import HARD_PT, Matching, Selection
from gnnpipe.evaluation.graphs import EdgeCounts
from gnnpipe.evaluation.json_form import Hidden, Inline
from gnnpipe.evaluation.losses.budget import Budget
from gnnpipe.evaluation.rates import Bin, Rate
from gnnpipe.evaluation.resolution import Resolution
from gnnpipe.evaluation.tables import Tables
from gnnpipe.event import Array


@dataclass(frozen=True)
class Field:
    tesla: float
    source: Literal["given", "matched tracks"]


@dataclass
class Region:
    """Holds the figures of the whole detector, or of some `volumes`. A run without tracks has only a budget.

    A comparison pairs runs by the `samples`, which are each event's values of each rate, and by the `targets`' columns.
    """

    rates: Hidden[dict[str, Rate]]
    curves: Inline[dict[str, list[Bin]]]
    field: Field | None = None
    hard_only: Hidden[bool] = False
    planar: Hidden[bool] = False
    volumes: list[int] | None = None
    budget: Budget | None = None
    samples: Hidden[dict[str, list[Array]]] = dataclasses.field(default_factory=dict)
    targets: Hidden[dict[str, Array]] = dataclasses.field(default_factory=dict)

    @property
    def name(self) -> str:
        if self.volumes:
            return f"volumes {', '.join(map(str, self.volumes))}"
        return f"whole detector, pT > {HARD_PT} GeV" if self.hard_only else "whole detector"

    def json_keys(self) -> dict[str, object]:
        keys: dict[str, object] = {key: rate.value for key, rate in self.rates.items()}
        keys |= {f"targets_{key[4:]}": rate.total for key, rate in self.rates.items() if key.startswith("eff_")}
        if "all" in self.rates:
            keys["targets"] = self.rates["all"].total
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
    """`labelled` covers the fully labelled or the chosen volumes. `failed` says why events could not be scored.

    `cut_flow` counts the particles with hits, and those that are left after each of the selection's cuts.
    """

    events: list[int]
    failed: dict[str, str]
    unlabelled_hits: int
    selection: Selection
    matching: Matching
    whole: Inline[Region]
    labelled: Hidden[Region | None]
    stages: Hidden[list[StageEdges]]
    cut_flow: dict[str, int]
    warnings: list[str]
    parameters: list[Resolution] | None = None
    tables: Hidden[Tables | None] = None

    @property
    def regions(self) -> list[Region]:
        """The regions whose tracks were scored."""
        return [region for region in (self.whole, self.labelled) if region and region.rates]

    def json_keys(self) -> dict[str, object]:
        keys: dict[str, object] = {"events": len(self.events)}
        if self.labelled or self.whole.hard_only:
            keys["pixels"] = self.labelled
        return keys | ({"stages": self.stages} if self.stages else {})
