"""`gnnpipe scan`: one setting varied, with each event going on from its dump. The run's folder is only read."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

from gnnpipe.config import Config, load_config
from gnnpipe.errors import ConfigError, EventError
from gnnpipe.evaluation.graphs import edge_figures
from gnnpipe.evaluation.rates import Figures, ratio
from gnnpipe.event import event_name
from gnnpipe.inspection.labels import EventTruth, Labels, TrackOutcomes, track_rates
from gnnpipe.inspection.rerun import as_in_the_run, pipeline_from, recorded_config
from gnnpipe.inspection.run_folder import RunFolder, StageInfo
from gnnpipe.inspection.run_input import first_stage, given_graph
from gnnpipe.inspection.text import PARTLY_LABELLED, counted, number, percent, stage_label, table
from gnnpipe.io.dump import omitted_arrays
from gnnpipe.io.source import Source
from gnnpipe.pipeline import Pipeline
from gnnpipe.snapshot import Snapshot


@dataclass(frozen=True)
class Start:
    """A graph, and the position of the first stage to run on it."""

    source: Source
    first: int

    def read(self) -> Snapshot:
        graph = self.source.read()
        assert isinstance(graph, Snapshot)
        return graph


@dataclass
class _Point:
    """One value's sums over events."""

    config: Config
    counts: Counter[str] = field(default_factory=Counter)
    judged: Counter[str] = field(default_factory=Counter)
    outcomes: list[TrackOutcomes] = field(default_factory=list)


def find_starts(run: RunFolder, stage: StageInfo, events: Sequence[int]) -> dict[int, Start]:
    """For each event that has any: the last dump before the stage, or the graph that the run was given."""
    starts = {}
    for event in events:
        before = {at: folder for at, folder in run.dump_folders(event).items() if at < stage.position}
        whole, first = [at for at in before if not omitted_arrays(before[at])], first_stage(run, event)
        if not whole and first <= stage.position and (given := given_graph(run, event)):
            starts[event] = Start(given, first)
        elif before:  # A dump of chosen arrays serves only if there is no whole one, and then says what it lacks.
            last = max(whole or before)
            starts[event] = Start(Source(event, before[last], is_graph=True, kind="dump"), last + 1)
    if not starts:
        if stage.position == 0:
            raise ConfigError(f"{stage.label} is the first, so there is no dump to start from; use gnnpipe run --set")
        remedy = f"gnnpipe run {run.path / 'config.yaml'} --dump adds them"
        raise ConfigError(f"{run.path} has no dump from before {stage.label}; {remedy}")
    return starts


def most_edges(starts: dict[int, Start]) -> int:
    return max(len(start.read().edge_index.T) for start in starts.values())


class Scan:
    """Every value is checked, and the models are loaded, before any event is read."""

    def __init__(
        self, run: RunFolder, stage: StageInfo, key: str, values: Sequence[str], starts: dict[int, Start],
        device: str, threads: int | None,
    ) -> None:  # fmt: skip
        self._stage, self._key, self._starts = stage, key, starts
        position, self._first = stage.position, min(start.first for start in starts.values())
        self._config = recorded_config(run, self._first)
        overrides = (f"stages.{position}.{key}={value}" for value in values)
        self._points = [_Point(load_config(run.path / "config.yaml", [override])) for override in overrides]
        self._pipelines = [pipeline_from(point.config, position, device, threads) for point in self._points]
        self._lead_in = None
        if self._first < position:
            earlier = self._config.model_copy(update={"stages": self._config.stages[:position]})
            self._lead_in = pipeline_from(earlier, self._first, device, threads)

    def run(self, labels: Labels, progress: Callable[[int, int], None]) -> Figures:
        """An event that fails for any value is left out of all, and listed under `failed`."""
        failed = {}
        for done, (event, start) in enumerate(self._starts.items(), 1):
            try:
                with as_in_the_run(self._config):
                    self._add_event(start, EventTruth(labels[event]) if event in labels else None)
            except EventError as error:
                failed[event] = str(error)
            progress(done, len(self._starts))
        if not (events := [event for event in self._starts if event not in failed]):
            raise EventError(next(iter(failed.values())))
        return {
            "stage": self._stage.heading,
            "key": self._key,
            "first_stage": self._first,
            "events": events,
            "events_with_truth": [event for event in events if event in labels],
            "failed": {event_name(event): cause for event, cause in failed.items()},
            "points": [self._figures(point, len(events)) for point in self._points],
        }

    def _add_event(self, start: Start, truth: EventTruth | None) -> None:
        graph = start.read()
        if truth is not None:
            truth.require_hits(graph.hits["hit_id"])
        if self._lead_in is not None and start.first < self._stage.position:
            graph = self._lead_in.process(graph, start.first).graph.snapshot(self._lead_in.context)
        results = [self._try(pipeline, graph, truth) for pipeline in self._pipelines]
        for point, result in zip(self._points, results, strict=True):
            point.counts.update(result.counts)
            point.judged.update(result.judged)
            point.outcomes += result.outcomes

    def _try(self, pipeline: Pipeline, graph: Snapshot, truth: EventTruth | None) -> _Point:
        point, position = _Point(pipeline.config), self._stage.position
        dumps = {} if truth is None else {position: lambda left: point.judged.update(truth.judge.count(left))}
        result = pipeline.process(graph, position, dumps=dumps)
        point.counts["edges"] = result.stages[0].edges
        if result.tracks is not None:
            point.counts["tracks"] = len(result.tracks)
            point.outcomes = [] if truth is None else [truth.outcomes(result.tracks)]
        return point

    def _figures(self, point: _Point, events: int) -> Figures:
        value, own = (self._value(config) for config in (point.config, self._config))
        figures: Figures = {"value": value, "is_run_value": value == own}
        figures |= {
            key: ratio(point.counts[key], events) if key in point.counts else None for key in ("edges", "tracks")
        }
        if point.judged:
            rates = edge_figures(point.judged)
            figures |= {f"edge_{key}": rates[key] for key in ("efficiency", "efficiency_1", "purity")}
        return figures | (track_rates(point.outcomes) if point.outcomes else {})

    def _value(self, config: Config) -> object:
        value: object = config.stages[self._stage.position].model_dump(mode="json", by_alias=True)
        for key in self._key.split("."):
            value = value.get(key) if isinstance(value, dict) else value
        return value


def scan_lines(report: Figures) -> Iterator[str]:
    stage, points = report["stage"], report["points"]
    yield f"{report['key']} of {stage_label(stage)}, on {counted(len(report['events']), 'event')}"
    yield ""
    rates = {"edge efficiency": "edge_efficiency", "purity": "edge_purity"}
    results = {"eff >1 GeV": "eff_1", "eff, any pT": "eff_0", "fakes": "fake"}
    rows = (
        [
            point["value"],
            f"{point['edges']:,.0f}",
            *(percent(point.get(key)) for key in rates.values()),
            "" if point["tracks"] is None else f"{point['tracks']:,.0f}",
            *(percent(point.get(key)) for key in results.values()),
            number(point.get("score")),
            "<- the run's" if point["is_run_value"] else "",
        ]
        for point in points
    )
    yield from table((report["key"], "edges", *rates, "tracks", *results, "TrackML score", ""), rows, left=())
    yield "Edges are those that leave this stage, and tracks the last stage's; both are means over events."
    if report["first_stage"] < stage["position"]:
        yield f"The stage before it has no dump, so the stages from {report['first_stage']} ran once for each event."
    if any(point.get("partly_labelled") for point in points):
        yield PARTLY_LABELLED
    if not report["events_with_truth"]:
        yield "There is no truth, and so no efficiency or fakes; --truth EVENTS gives some."
    elif len(report["events_with_truth"]) < len(report["events"]):
        yield f"The rates are of the {counted(len(report['events_with_truth']), 'event')} with truth."
