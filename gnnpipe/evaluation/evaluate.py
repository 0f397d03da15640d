"""Scores a folder of tracks, and its dumps, against events with truth."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from gnnpipe.errors import ConfigError, EventError
from gnnpipe.evaluation.criteria import Matching, Selection
from gnnpipe.evaluation.figures import region_figures
from gnnpipe.evaluation.graphs import EdgeCounts, EdgeJudge
from gnnpipe.evaluation.json_form import json_form
from gnnpipe.evaluation.losses.budget import BudgetSums
from gnnpipe.evaluation.losses.fates import Fates, fair_views
from gnnpipe.evaluation.losses.steps import Replay, StepReader, tracks_in
from gnnpipe.evaluation.matching import Match
from gnnpipe.evaluation.outcomes import Outcomes, match_event, outcomes_of
from gnnpipe.evaluation.particles import LabelCensus, only_volumes
from gnnpipe.evaluation.resolution import Residuals, parameter_residuals, resolutions
from gnnpipe.evaluation.results import Evaluation, Region, StageEdges
from gnnpipe.evaluation.tables import Tables, particle_table, track_table
from gnnpipe.evaluation.targets import Choices, choose_criteria
from gnnpipe.evaluation.warnings import Caveats, field_warnings, option_warnings
from gnnpipe.event import Event, EventRanges
from gnnpipe.io.readers.labelled import LabelledSource, find_labelled
from gnnpipe.io.run.finished import RunFolder
from gnnpipe.io.tables.columns import TableLayout
from gnnpipe.io.tracks.find import FoundTracks, find_tracks
from gnnpipe.tracks import Tracks

Events = Path | str | Sequence[LabelledSource]


@dataclass(frozen=True)
class Options:
    """Says how to read and score a run.

    Attributes:
        volumes: The fully labelled region. Like `field_tesla`, it is found from the data if it is not given.
        events: Only these events are scored.
        expected: Events outside these are scored only if they have tracks.
        tables: Also make a table of the tracks and one of the particles.
    """

    choices: Choices = field(default_factory=Choices)
    volumes: tuple[int, ...] = ()
    field_tesla: float | None = None
    dumps: bool = True
    replay: Replay | None = None
    table: TableLayout | None = None
    detector: Path | None = None
    events: EventRanges | None = None
    expected: EventRanges | None = None
    tables: bool = False


def evaluate(events: Events, tracks: Path | str, options: Options | None = None) -> dict[str, Any]:
    """Return the JSON object that `gnnpipe evaluate --json` prints."""
    return dict(json_form(score_run(events, tracks, options)))


def score_run(events: Events, tracks: Path | str, options: Options | None = None) -> Evaluation:
    """Events that cannot be scored are left out, and listed under `failed`."""
    options = options or Options()
    available = find_labelled(events, options.detector, options.table) if isinstance(events, Path | str) else events
    sources = _chosen(available, options)
    run = find_tracks(tracks, {source.number for source in sources})
    scorer, failed = _Scorer(run, options, *choose_criteria(available, options.choices)), {}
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


def _chosen(sources: Sequence[LabelledSource], options: Options) -> list[LabelledSource]:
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

    def __init__(self, run: FoundTracks, options: Options, selection: Selection, matching: Matching) -> None:
        self._folder = RunFolder(run.path if run.path.is_dir() else run.path.parent)
        self.reader, self._run, self._options = StepReader(run.path, options.replay), run, options
        self._selection, self._matching = selection, matching
        self._sources: list[LabelledSource] = []
        self._outcomes: list[Outcomes] = []
        self._residuals: list[Residuals] = []
        self._edges: dict[tuple[int, str], EdgeCounts] = defaultdict(EdgeCounts)
        self._census, self._caveats = LabelCensus(), Caveats(selection)

    def add(self, source: LabelledSource) -> None:
        """Add nothing unless all of the event can be read."""
        options, selection, (event, truth) = self._options, self._selection, source.read(with_cells=False)
        if options.volumes and "volume_id" not in event.hits:
            raise EventError(f"{source.path}: missing column volume_id, which --volumes needs")
        edges = {}
        if options.dumps and self.reader.dumps(source.number):
            judge, graphs = EdgeJudge(event, truth, selection), self.reader.graphs(source.number)
            edges = {(stage.position, stage.type): judge.count_next(graph) for stage, graph in graphs}
        match = Match(event, truth, self._tracks(event), self._matching, selection.frame)
        if self._run.exists:
            self._outcomes.append(outcomes_of(match, selection))
        if (fitted := match.tracks.parameters) is not None:
            beam = self._setting("beam") or (0, 0)
            self._residuals.append(parameter_residuals(match, truth.particles, fitted, selection, beam))
        for key, counts in edges.items():
            self._edges[key] += counts
        self._sources.append(source)
        self._census.add(event, truth)
        self._caveats.add(match)

    def result(self, failed: dict[str, str]) -> Evaluation:
        options, selection, unlabelled = self._options, self._selection, self._census.unlabelled
        whole, labelled = Region({}, {}), None
        if self._run.exists:
            whole = self._figures(self._outcomes, hard_only=unlabelled > 0)
            labelled = self._labelled_region() if unlabelled or options.volumes else None
        tables = self._follow_particles(whole, labelled) if self._edges or options.tables else None
        warnings = [
            *self._caveats.warnings(),
            *field_warnings(self._residuals, self._setting("field"), selection),
            *option_warnings(options.field_tesla, selection),
        ]
        return Evaluation(
            events=[source.number for source in self._sources],
            failed=failed,
            unlabelled_hits=unlabelled,
            selection=selection,
            matching=self._matching,
            whole=whole,
            labelled=labelled,
            stages=[StageEdges(*key, self._edges[key]) for key in sorted(self._edges)],
            cut_flow=dict(self._caveats.cut_flow),
            warnings=warnings,
            parameters=resolutions(self._residuals) if self._residuals else None,
            tables=tables,
        )

    def _tracks(self, event: Event) -> Tracks:
        return self._run.read(event) if self._run.exists else tracks_in(event.hits["hit_id"], None, {})

    def _setting(self, key: str) -> Any:
        """Return the value that the run's last stage with this key had, or else the config's own."""
        values = (stage.settings.get(key) for stage in reversed(self._folder.stages))
        return next((value for value in values if value is not None), self._folder.config.get(key))

    def _figures(self, outcomes: list[Outcomes], hard_only: bool = False) -> Region:
        planar = self._selection.frame.is_planar
        return region_figures(outcomes, self._options.field_tesla, hard_only=hard_only, planar=planar)

    def _labelled_region(self) -> Region | None:
        asked, present = set(self._options.volumes), sorted(self._census.hits_by_volume)
        if absent := asked - set(present):
            raise ConfigError(f"--volumes: no hits in {sorted(absent)}; the events have {present}")
        if not (volumes := sorted(asked) or self._census.labelled_volumes):
            return None
        outcomes = []
        for source in self._sources:
            event, truth = source.read(with_cells=False)
            inside = only_volumes(event, truth, volumes)
            outcomes.append(match_event(*inside, self._run.read(event), self._selection, self._matching))
        return replace(self._figures(outcomes), volumes=volumes)

    def _follow_particles(self, whole: Region, labelled: Region | None) -> Tables | None:
        """Give the regions their loss budgets, and make the tables if they are wanted."""
        selection, matching, tables = self._selection, self._matching, []
        sums = [BudgetSums(selection, hard_only) for hard_only in (self._census.unlabelled > 0, False)]
        for source in self._sources:
            is_dumped = self._options.dumps and self.reader.dumps(source.number)
            if not is_dumped and not self._options.tables:
                continue
            event, truth = source.read(with_cells=False)
            tracks, views = self._tracks(event), fair_views(event, truth, matching, selection.frame)
            if is_dumped:
                budgeted = [views[0][0]]
                if labelled and labelled.volumes:
                    budgeted.append(Fates(*only_volumes(event, truth, labelled.volumes), matching, selection.frame))
                for step in self.reader.steps(source.number, tracks if self._run.exists else None, from_input=True):
                    for fates in budgeted + [fates for fates, _ in views[1:] if self._options.tables]:
                        fates.add(step)
                for each, fates in zip(sums, budgeted, strict=False):
                    each.add(fates)
            if self._options.tables:
                match = Match(event, truth, tracks, matching, selection.frame)
                tables.append(Tables(track_table(match), particle_table(match, views, selection, self._stage_name)))
        if self._edges:
            whole.budget = sums[0].result(list(self.reader.notes))
        if self._edges and labelled:
            labelled.budget = sums[1].result()
        return Tables.joined(tables) if tables else None

    def _stage_name(self, position: int) -> str:
        stage = self._folder.stage_at(position, "input" if position < 0 else None)
        return stage.name or stage.type
