"""The truth that belongs to a run, and graphs and tracks judged by it."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

import numpy as np

from gnnpipe.errors import EventError, GnnpipeError
from gnnpipe.evaluation.criteria import Matching, Selection
from gnnpipe.evaluation.figures import HARD_PT, target_figures, track_figures
from gnnpipe.evaluation.graphs import EdgeJudge
from gnnpipe.evaluation.outcomes import Outcomes, match_event, pooled
from gnnpipe.evaluation.particles import only_hits
from gnnpipe.evaluation.rates import Figures
from gnnpipe.event import Array
from gnnpipe.inspection.run_input import reading_options
from gnnpipe.io.readers.labelled import LabelledSource, find_labelled
from gnnpipe.io.run.finished import RunFolder, holds_a_run
from gnnpipe.tracks import Tracks
from gnnpipe.truth import NOISE, UNLABELLED

Labels = dict[int, LabelledSource]
TrackOutcomes = tuple[Outcomes, Outcomes | None]
"""Of a whole event and, if some hits are unlabelled, of its fully labelled volumes."""

_MOST_UNLABELLED = 0.001


def find_truth(run: RunFolder | None, given: Path | str | None = None) -> Labels:
    """The events at `given`; or else the run's own input, and nothing if that is gone or has no truth."""
    if given is not None:
        return _labelled(given, run)
    seen = set()
    while run is not None and run.path.resolve() not in seen and (source := run.setting_path("input")):
        seen.add(run.path.resolve())
        try:
            return _labelled(source, run)
        except GnnpipeError:
            # A restart's input is another run's dumps.
            run = next((RunFolder(path) for path in (source, *source.parents[:3]) if holds_a_run(path)), None)
    return {}


def _labelled(path: Path | str, run: RunFolder | None) -> Labels:
    return {source.number: source for source in find_labelled(path, **reading_options(run))}


class EventTruth:
    """One event's truth, with the targets and the matching that `gnnpipe evaluate` has by default."""

    def __init__(self, source: LabelledSource) -> None:
        self.path = source.path
        self.event, self.truth = source.read(with_cells=False)

    @cached_property
    def judge(self) -> EdgeJudge:
        return EdgeJudge(self.event, self.truth, Selection())

    def census(self) -> Figures:
        labels = self.truth.particle_id
        hits = {"noise_hits": int((labels == NOISE).sum()), "unlabelled_hits": int((labels == UNLABELLED).sum())}
        return {"particles": len(np.unique(labels[labels > NOISE])), **hits}

    def require_hits(self, hit_id: Array) -> None:
        """Some unknown hits are fair, as truth may cover a part of the detector."""
        if len(hit_id) and not np.isin(hit_id, self.truth.hit_id).any():
            raise EventError(f"{self.path} has none of these hit ids; is it another event's truth?")

    def outcomes(self, tracks: Tracks) -> TrackOutcomes:
        self.require_hits(tracks.hit_id)
        whole = match_event(self.event, self.truth, tracks, Selection(), Matching())
        unlabelled = self.truth.particle_id == UNLABELLED
        if not unlabelled.any():
            return whole, None
        volume = np.unique(self.event.hits.get("volume_id", np.zeros(len(self.event))), return_inverse=True)[1]
        is_labelled = np.bincount(volume, unlabelled) <= _MOST_UNLABELLED * np.bincount(volume)
        return whole, match_event(
            *only_hits(self.event, self.truth, is_labelled[volume]), tracks, Selection(), Matching()
        )


def track_rates(events: Sequence[TrackOutcomes]) -> Figures:
    """Where hits are unlabelled, only `eff_1` holds everywhere; the rest is then of the fully labelled volumes."""
    region = pooled([whole if part is None else part for whole, part in events])
    figures = target_figures(region) | track_figures(region)
    figures["eff_1"] = target_figures(pooled([whole for whole, _ in events]), above_pt=HARD_PT)["eff_1"]
    rates = {key: figures[key] for key in ("eff_1", "eff_0.9", "eff_0", "fake", "duplicate", "score")}
    return rates | {"partly_labelled": any(part is not None for _, part in events)}
