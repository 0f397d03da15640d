"""Finds the truth that belongs to a run, and judges graphs and tracks by it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from gnnpipe.errors import EventError, GnnpipeError
from gnnpipe.evaluation.criteria import Matching, MatchRule, Selection
from gnnpipe.evaluation.figures import region_figures
from gnnpipe.evaluation.graphs import EdgeJudge
from gnnpipe.evaluation.json_form import Inline
from gnnpipe.evaluation.outcomes import Outcomes, match_event
from gnnpipe.evaluation.particles import LabelCensus, only_volumes
from gnnpipe.evaluation.targets import Choices, choose_criteria
from gnnpipe.event import Array
from gnnpipe.io.readers.labelled import LabelledSource, find_labelled
from gnnpipe.io.run.finished import RunFolder, holds_a_run
from gnnpipe.io.run.inputs import reading_options
from gnnpipe.tracks import Tracks
from gnnpipe.truth import NOISE, UNLABELLED

TrackOutcomes = tuple[Outcomes, Outcomes | None]
"""The outcomes of a whole event and, if some hits are unlabelled, those of its fully labelled volumes."""


class Labels(dict[int, LabelledSource]):
    """Events with truth, by number."""

    @cached_property
    def selection(self) -> Selection:
        """The targets that `gnnpipe evaluate` has by default for these events."""
        return choose_criteria(self.values())[0]

    def read(self, number: int, rule: MatchRule = "double") -> "EventTruth":
        if rule == "double":
            return EventTruth(self[number], self.selection, Matching())
        return EventTruth(self[number], *choose_criteria(self.values(), Choices(matching=rule)))


def find_truth(run: RunFolder | None, given: Path | str | None = None) -> Labels:
    """Return the events at `given`, or else the run's own input. If that is gone or has no truth, return none."""
    if given is not None:
        return Labels((source.number, source) for source in find_labelled(given, **reading_options(run)))
    seen = set()
    while run is not None and run.path.resolve() not in seen and (source := run.setting_path("input")):
        seen.add(run.path.resolve())
        try:
            return find_truth(run, source)
        except GnnpipeError:
            # A restart's input is another run's dumps.
            run = next((RunFolder(path) for path in (source, *source.parents[:3]) if holds_a_run(path)), None)
    return Labels()


class EventTruth:
    """One event's truth, with the targets and the matching to judge by."""

    def __init__(self, source: LabelledSource, selection: Selection, matching: Matching) -> None:
        self.path, self.selection, self.matching = source.path, selection, matching
        self.event, self.truth = source.read(with_cells=False)

    @cached_property
    def judge(self) -> EdgeJudge:
        return EdgeJudge(self.event, self.truth, self.selection)

    def census(self) -> dict[str, int]:
        labels = self.truth.particle_id
        hits = {"noise_hits": int((labels == NOISE).sum()), "unlabelled_hits": int((labels == UNLABELLED).sum())}
        return {"particles": len(np.unique(self.truth.links[1])), **hits}

    def require_hits(self, hit_id: Array) -> None:
        """Some unknown hits are allowed, since truth may cover only a part of the detector."""
        if len(hit_id) and not np.isin(hit_id, self.truth.hit_id).any():
            raise EventError(f"{self.path} has none of these hit ids; is it another event's truth?")

    def outcomes(self, tracks: Tracks) -> TrackOutcomes:
        self.require_hits(tracks.hit_id)
        whole, census = match_event(self.event, self.truth, tracks, self.selection, self.matching), LabelCensus()
        census.add(self.event, self.truth)
        if not census.unlabelled:
            return whole, None
        inside = only_volumes(self.event, self.truth, census.labelled_volumes)
        return whole, match_event(*inside, tracks, self.selection, self.matching)


@dataclass(frozen=True)
class TrackRates:
    """If the events are `partly_labelled`, all `values` but `eff_1` are those of the fully labelled volumes."""

    values: Inline[dict[str, float | None]]
    partly_labelled: bool


def track_rates(events: Sequence[TrackOutcomes]) -> TrackRates:
    rates = region_figures([whole if part is None else part for whole, part in events]).rates
    rates["eff_1"] = region_figures([whole for whole, _ in events], hard_only=True).rates["eff_1"]
    values = {key: rates[key].value for key in ("eff_1", "eff_0.9", "eff_0", "fake", "duplicate", "score")}
    return TrackRates(values, any(part is not None for _, part in events))
