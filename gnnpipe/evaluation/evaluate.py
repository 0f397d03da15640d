"""Score a folder of tracks, and its dumps, against events with truth."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from math import inf
from pathlib import Path

import numpy as np

from gnnpipe.errors import ConfigError, EventError
from gnnpipe.evaluation.budget import Budget, EventBudget
from gnnpipe.evaluation.criteria import Matching, Selection
from gnnpipe.evaluation.figures import HARD_PT, target_figures, track_figures
from gnnpipe.evaluation.graphs import EdgeJudge, edge_figures
from gnnpipe.evaluation.outcomes import Outcomes, match_event, pooled
from gnnpipe.evaluation.particles import only_hits
from gnnpipe.evaluation.rates import Figures
from gnnpipe.evaluation.resolution import Residuals, parameter_residuals, resolution_figures
from gnnpipe.evaluation.steps import Replay, StepReader, judged_dumps
from gnnpipe.event import Event, EventRanges
from gnnpipe.io.readers.labelled import LabelledSource, find_labelled
from gnnpipe.io.run.dump import read_dump
from gnnpipe.io.tables.columns import TableLayout
from gnnpipe.io.tracks.find import FoundTracks, find_tracks
from gnnpipe.truth import UNLABELLED, Truth

# A volume counts as fully labelled despite a few stray hits.
_MOST_UNLABELLED = 0.001


@dataclass(frozen=True)
class Options:
    """
    Attributes:
        volumes: The fully labelled region. Like `field_tesla`, it is otherwise found from the data.
        events: Only these are scored.
        expected: Events outside it are scored only if they have tracks.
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


@dataclass
class _Totals:
    sources: list[LabelledSource] = field(default_factory=list)
    outcomes: list[Outcomes] = field(default_factory=list)
    residuals: list[Residuals] = field(default_factory=list)
    stages: dict[tuple[int | None, str | None], Counter[str]] = field(default_factory=lambda: defaultdict(Counter))
    hits_by_volume: Counter[int] = field(default_factory=Counter)
    unlabelled_by_volume: Counter[int] = field(default_factory=Counter)
    unlabelled: int = 0


def evaluate(
    events: Path | str | Sequence[LabelledSource], tracks: Path | str, options: Options | None = None
) -> Figures:
    """The report that `--json` prints. Events that cannot be scored are left out, and listed under `failed`."""
    options = options or Options()
    sources = _chosen(events, options)
    run = find_tracks(tracks, {source.number for source in sources})
    if not run.exists and not (options.dumps and any(judged_dumps(run.path, source.number) for source in sources)):
        raise ConfigError(
            f"{run.path}: no tracks of the events {EventRanges.of(source.number for source in sources)}; expected "
            f"files such as {sources[0].name}-tracks.csv, a submission, or ACTS's prototracks or table of tracks"
        )
    if run.files and not run.faults and options.events is None:
        # Files that are named one by one are scored against their own events alone.
        expected = options.expected if run.path.is_dir() else EventRanges(())
        sources = [each for each in sources if expected is None or each.number in expected or each.number in run.files]

    totals, failed = _Totals(), {}
    for source in sources:
        try:
            _add_event(totals, source, run, options)
        except EventError as error:
            failed[source.name] = str(error)
    if not totals.sources:
        others = f" ({len(failed) - 1} more events failed)" if len(failed) > 1 else ""
        raise EventError(next(iter(failed.values())) + others)

    report = _track_report(totals, run, options) if run.exists else {}
    if totals.residuals:
        report["parameters"] = resolution_figures(totals.residuals)
    if totals.stages:
        report["stages"] = [
            {"stage": stage, "type": stage_type, **edge_figures(counts)}
            for (stage, stage_type), counts in sorted(totals.stages.items())
        ]
        _add_budgets(report, totals, run, options)
    return report | {
        "events": len(totals.sources),
        "failed": failed,
        "unlabelled_hits": totals.unlabelled,
        "selection": {key: None if value == inf else value for key, value in asdict(options.selection).items()},
        "matching": asdict(options.matching),
    }


def _chosen(events: Path | str | Sequence[LabelledSource], options: Options) -> list[LabelledSource]:
    sources = find_labelled(events, options.detector, options.table) if isinstance(events, Path | str) else events
    chosen = [source for source in sources if options.events is None or source.number in options.events]
    if not chosen:
        raise ConfigError(
            f"--events {options.events}: there is none of these; "
            f"the events are {EventRanges.of(source.number for source in sources)}"
        )
    return chosen


def _add_event(totals: _Totals, source: LabelledSource, run: FoundTracks, options: Options) -> None:
    """Adds nothing unless all of the event can be read."""
    event, truth = source.read(with_cells=False)
    if options.volumes and "volume_id" not in event.hits:
        raise EventError(f"{source.path}: missing column volume_id, which --volumes needs")
    stages = {}
    if options.dumps and (dumps := judged_dumps(run.path, source.number)):
        judge = EdgeJudge(event, truth, options.selection)
        counts = judge.count_in_turn(read_dump(dump.path, topology_suffices=True) for dump in dumps)
        stages = {(dump.stage, dump.stage_type): each for dump, each in zip(dumps, counts, strict=True)}
    if run.exists:
        tracks = run.read(event)
        if (fitted := tracks.parameters) is not None:
            totals.residuals.append(
                parameter_residuals(event, truth, tracks, fitted, options.selection, options.matching)
            )
        totals.outcomes.append(match_event(event, truth, tracks, options.selection, options.matching))
    for key, each in stages.items():
        totals.stages[key].update(each)
    totals.sources.append(source)
    _count_labels(totals, event, truth)


def _count_labels(totals: _Totals, event: Event, truth: Truth) -> None:
    unlabelled = truth.particle_id == UNLABELLED
    totals.unlabelled += int(unlabelled.sum())
    if (volume := event.hits.get("volume_id")) is not None:
        totals.hits_by_volume.update(volume.tolist())
        totals.unlabelled_by_volume.update(volume[unlabelled].tolist())


def _track_report(totals: _Totals, run: FoundTracks, options: Options) -> Figures:
    everywhere = pooled(totals.outcomes)
    if totals.unlabelled:
        report = target_figures(everywhere, above_pt=HARD_PT)
    else:
        report = target_figures(everywhere) | track_figures(everywhere, options.field_tesla)
    if totals.unlabelled or options.volumes:
        if absent := set(options.volumes) - set(totals.hits_by_volume):
            raise ConfigError(
                f"--volumes: no hits in {sorted(absent)}; the events have {sorted(totals.hits_by_volume)}"
            )
        volumes = sorted(set(options.volumes)) or [
            volume
            for volume, hits in sorted(totals.hits_by_volume.items())
            if totals.unlabelled_by_volume[volume] <= _MOST_UNLABELLED * hits
        ]
        report["pixels"] = _region_report(totals.sources, run, volumes, options) if volumes else None
    return report


def _region_report(
    sources: Sequence[LabelledSource], run: FoundTracks, volumes: list[int], options: Options
) -> Figures:
    """Reads the events again: the region is known only once all have been seen, and they may not fit in memory."""
    outcomes = []
    for source in sources:
        event, truth = source.read(with_cells=False)
        tracks = run.read(event)
        outcomes.append(match_event(*_inside(event, truth, volumes), tracks, options.selection, options.matching))
    region = pooled(outcomes)
    return target_figures(region) | track_figures(region, options.field_tesla) | {"volumes": volumes}


def _add_budgets(report: Figures, totals: _Totals, run: FoundTracks, options: Options) -> None:
    """Reads the events again, for the reason that `_region_report` does."""
    reader, region = StepReader(run.path, options.replay), report.get("pixels")
    budgets = [(report, Budget(options.selection, hard_only=totals.unlabelled > 0))]
    if region:
        budgets.append((region, Budget(options.selection, hard_only=False)))
    for source in totals.sources:
        if not judged_dumps(run.path, source.number):
            continue
        event, truth = source.read(with_cells=False)
        views = [EventBudget(event, truth, options.matching)]
        if region:
            views.append(EventBudget(*_inside(event, truth, region["volumes"]), options.matching))
        for step in reader.steps(source.number, run.read(event) if run.exists else None):
            for view in views:
                view.add(step)
        for (_, budget), view in zip(budgets, views, strict=True):
            budget.add(view)
    for figures, budget in budgets:
        figures["budget"] = budget.figures()
    report["budget"]["notes"] = list(reader.notes)


def _inside(event: Event, truth: Truth, volumes: list[int]) -> tuple[Event, Truth]:
    keep = np.isin(event.hits["volume_id"], volumes) if "volume_id" in event.hits else np.zeros(len(event), bool)
    return only_hits(event, truth, keep)
