"""Scores a folder of tracks, and its dumps, against events with truth."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from gnnpipe.errors import ConfigError, EventError
from gnnpipe.evaluation.budget import BudgetSums, EventBudget
from gnnpipe.evaluation.criteria import Matching, Selection
from gnnpipe.evaluation.figures import region_figures
from gnnpipe.evaluation.graphs import EdgeCounts, EdgeJudge
from gnnpipe.evaluation.json_form import json_form
from gnnpipe.evaluation.matching import Match
from gnnpipe.evaluation.outcomes import Outcomes, match_event
from gnnpipe.evaluation.particles import LabelCensus, only_volumes
from gnnpipe.evaluation.resolution import Residuals, parameter_residuals, resolutions
from gnnpipe.evaluation.results import Evaluation, Region, StageEdges
from gnnpipe.evaluation.steps import Replay, StepReader
from gnnpipe.event import EventRanges
from gnnpipe.io.readers.labelled import LabelledSource, find_labelled
from gnnpipe.io.tables.columns import TableLayout
from gnnpipe.io.tracks.find import FoundTracks, find_tracks

Events = Path | str | Sequence[LabelledSource]


@dataclass(frozen=True)
class Options:
    """Says how to read and score a run.

    Attributes:
        volumes: The fully labelled region. Like `field_tesla`, it is found from the data if it is not given.
        events: Only these events are scored.
        expected: Events outside these are scored only if they have tracks.
    """

    selection: Selection = field(default_factory=Selection)
    matching: Matching = field(default_factory=Matching)
    volumes: tuple[int, ...] = ()
    field_tesla: float | None = None
    dumps: bool = True
    replay: Replay | None = None
    table: TableLayout | None = None
    detector: Path | None = None
    events: EventRanges | None = None
    expected: EventRanges | None = None


def evaluate(events: Events, tracks: Path | str, options: Options | None = None) -> dict[str, Any]:
    """Return the JSON object that `gnnpipe evaluate --json` prints."""
    return dict(json_form(score_run(events, tracks, options)))


def score_run(events: Events, tracks: Path | str, options: Options | None = None) -> Evaluation:
    """Events that cannot be scored are left out, and listed under `failed`."""
    options = options or Options()
    sources = _chosen(events, options)
    run = find_tracks(tracks, {source.number for source in sources})
    scorer, failed = _Scorer(run, options), {}
    if not run.exists and not (options.dumps and any(scorer.reader.dumps(source.number) for source in sources)):
        raise ConfigError(
            f"{run.path}: no tracks of the events {EventRanges.of(source.number for source in sources)}; expected "
            f"files such as {sources[0].name}-tracks.csv, a submission, or ACTS's prototracks or table of tracks"
        )
    if run.files and not run.faults and options.events is None:
        # Files that are named one by one are scored against their own events alone.
        expected = options.expected if run.path.is_dir() else EventRanges(())
        sources = [each for each in sources if expected is None or each.number in expected or each.number in run.files]
    for source in sources:
        try:
            scorer.add(source)
        except EventError as error:
            failed[source.name] = str(error)
    if len(failed) == len(sources):
        others = f" ({len(failed) - 1} more events failed)" if len(failed) > 1 else ""
        raise EventError(next(iter(failed.values())) + others)
    return scorer.result(failed)


def _chosen(events: Events, options: Options) -> list[LabelledSource]:
    sources = find_labelled(events, options.detector, options.table) if isinstance(events, Path | str) else events
    chosen = [source for source in sources if options.events is None or source.number in options.events]
    if not chosen:
        raise ConfigError(
            f"--events {options.events}: there is none of these; "
            f"the events are {EventRanges.of(source.number for source in sources)}"
        )
    return chosen


class _Scorer:
    """Adds a run's events up.

    The labelled volumes are known only once all events have been seen, and those may not fit in memory. So the
    events are read again for the figures of these volumes, and for the loss budget.
    """

    def __init__(self, run: FoundTracks, options: Options) -> None:
        self.reader, self._run, self._options = StepReader(run.path, options.replay), run, options
        self._sources: list[LabelledSource] = []
        self._outcomes: list[Outcomes] = []
        self._residuals: list[Residuals] = []
        self._edges: dict[tuple[int, str], EdgeCounts] = defaultdict(EdgeCounts)
        self._census = LabelCensus()

    def add(self, source: LabelledSource) -> None:
        """Add nothing unless all of the event can be read."""
        options, (event, truth) = self._options, source.read(with_cells=False)
        if options.volumes and "volume_id" not in event.hits:
            raise EventError(f"{source.path}: missing column volume_id, which --volumes needs")
        edges = {}
        if options.dumps and self.reader.dumps(source.number):
            judge, graphs = EdgeJudge(event, truth, options.selection), self.reader.graphs(source.number)
            edges = {(stage.position, stage.type): judge.count_next(graph) for stage, graph in graphs}
        if self._run.exists:
            tracks = self._run.read(event)
            if (fitted := tracks.parameters) is not None:
                match = Match(event, truth, tracks, options.matching)
                self._residuals.append(parameter_residuals(match, truth.particles, fitted, options.selection))
            self._outcomes.append(match_event(event, truth, tracks, options.selection, options.matching))
        for key, counts in edges.items():
            self._edges[key] += counts
        self._sources.append(source)
        self._census.add(event, truth)

    def result(self, failed: dict[str, str]) -> Evaluation:
        options, unlabelled = self._options, self._census.unlabelled
        whole, labelled = Region({}, {}), None
        if self._run.exists:
            whole = region_figures(self._outcomes, options.field_tesla, hard_only=unlabelled > 0)
            labelled = self._labelled_region() if unlabelled or options.volumes else None
        if self._edges:
            self._add_budgets(whole, labelled)
        stages = [StageEdges(*key, self._edges[key]) for key in sorted(self._edges)]
        events, fits = (
            [each.number for each in self._sources],
            resolutions(self._residuals) if self._residuals else None,
        )
        return Evaluation(
            events, failed, unlabelled, options.selection, options.matching, whole, labelled, stages, fits
        )

    def _labelled_region(self) -> Region | None:
        options, present = self._options, sorted(self._census.hits_by_volume)
        if absent := set(options.volumes) - set(present):
            raise ConfigError(f"--volumes: no hits in {sorted(absent)}; the events have {present}")
        if not (volumes := sorted(set(options.volumes)) or self._census.labelled_volumes):
            return None
        outcomes = []
        for source in self._sources:
            event, truth = source.read(with_cells=False)
            inside, tracks = only_volumes(event, truth, volumes), self._run.read(event)
            outcomes.append(match_event(*inside, tracks, options.selection, options.matching))
        return replace(region_figures(outcomes, options.field_tesla), volumes=volumes)

    def _add_budgets(self, whole: Region, labelled: Region | None) -> None:
        options = self._options
        sums = [BudgetSums(options.selection, hard_only) for hard_only in (self._census.unlabelled > 0, False)]
        for source in filter(lambda source: self.reader.dumps(source.number), self._sources):
            event, truth = source.read(with_cells=False)
            views = [EventBudget(event, truth, options.matching)]
            if labelled and labelled.volumes:
                views.append(EventBudget(*only_volumes(event, truth, labelled.volumes), options.matching))
            for step in self.reader.steps(source.number, self._run.read(event) if self._run.exists else None):
                for view in views:
                    view.add(step)
            for each, view in zip(sums, views, strict=False):
                each.add(view)
        whole.budget = sums[0].result(list(self.reader.notes))
        if labelled:
            labelled.budget = sums[1].result()
