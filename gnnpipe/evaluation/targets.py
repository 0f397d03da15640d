"""Chooses the targets and the matching that suit a sample's detector and truth, where the user has not."""

import math
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np

from gnnpipe.errors import ConfigError, EventError
from gnnpipe.evaluation.criteria import MATCH_RULES, Matching, MatchRule, Selection
from gnnpipe.evaluation.frame import measure_frame
from gnnpipe.io.readers.labelled import LabelledSource
from gnnpipe.truth import LHCB_FLAGS

_ENOUGH_HITS, _MOST_EVENTS = 20_000, 100
_LHCB_FRACTION = 0.7


@dataclass(frozen=True)
class Choices:
    """What the user asked for, in the terms of `Selection` and `Matching`. None leaves the choice to the sample."""

    min_pt: float | None = None
    max_eta: float | None = None
    min_layers: int | None = None
    min_hits: int | None = None
    max_radius: float | None = None
    matching: MatchRule = "double"
    match_fraction: float | None = None
    min_track_hits: int | None = None

    def __post_init__(self) -> None:
        if self.matching not in MATCH_RULES:
            raise ConfigError(f"there is no matching {self.matching!r}; choose from {', '.join(MATCH_RULES)}")
        if self.match_fraction is not None and not 0.5 <= self.match_fraction < 1:
            raise ConfigError(f"the match fraction must be at least 0.5 and below 1, not {self.match_fraction}")


def choose_criteria(sources: Iterable[LabelledSource], choices: Choices | None = None) -> tuple[Selection, Matching]:
    """Look at the first few events. The default cut on η is for a barrel, and for truth that has momenta."""
    choices, sample = choices or Choices(), []
    for source in islice(sources, _MOST_EVENTS):
        with suppress(EventError):  # Scoring the event will report it.
            sample.append(source.read(with_cells=False))
        if sum(len(event) for event, _ in sample) >= _ENOUGH_HITS:
            break
    selection, matching = Selection(), Matching(choices.matching)
    if sample:
        selection = replace(selection, frame=measure_frame(sample))
    tables = [truth.particles for _, truth in sample]
    if selection.frame.is_planar or all(np.isnan(table.eta).all() for table in tables):
        selection = replace(selection, max_eta=math.inf)
    if choices.matching == "lhcb":
        # Samples without LHCb's categories list only particles with four hits, so shorter tracks cannot be judged.
        described = any(table.columns.keys() >= set(LHCB_FLAGS) for table in tables)
        selection = replace(selection, max_eta=math.inf, min_layers=1, category="all" if described else None)
        matching = Matching("lhcb", _LHCB_FRACTION, 3 if described else 4)
    cuts = {key: value for key, value in vars(choices).items() if value is not None and key in vars(selection)}
    fraction, fewest = choices.match_fraction or matching.fraction, choices.min_track_hits or matching.min_track_hits
    return replace(selection, **cuts), Matching(matching.rule, fraction, fewest)
