"""Varies one setting for `gnnpipe scan`. Each event goes on from its dump, and the run's folder is only read."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from gnnpipe.config import Config, load_config
from gnnpipe.errors import ConfigError, EventError
from gnnpipe.evaluation.graphs import EdgeCounts
from gnnpipe.evaluation.json_form import Inline
from gnnpipe.evaluation.rates import ratio
from gnnpipe.event import event_name
from gnnpipe.inspection.labels import EventTruth, Labels, TrackOutcomes, TrackRates, track_rates
from gnnpipe.inspection.rerun import as_in_the_run, pipeline_from, recorded_config
from gnnpipe.inspection.text import PARTLY_LABELLED, counted, number, percent, stage_label, table
from gnnpipe.io.readers.find import Source, dump_source
from gnnpipe.io.run.dump import omitted_arrays
from gnnpipe.io.run.finished import RunFolder, StageInfo
from gnnpipe.io.run.inputs import first_stage, given_graph
from gnnpipe.io.snapshot import Snapshot
from gnnpipe.pipeline import Pipeline


@dataclass(frozen=True)
class Start:
    """A graph, and the position of the first stage to run on it."""

    source: Source
    first: int

    def read(self) -> Snapshot:
        graph = self.source.read()
        assert isinstance(graph, Snapshot)
        return graph


@dataclass(frozen=True)
class Point:
    """The result for one value. `edges` and `tracks` are means over events."""

    value: object
    is_run_value: bool
    edges: float | None
    tracks: float | None
    edge_rates: Inline[dict[str, float | None]]
    track_rates: Inline[TrackRates | None]


@dataclass(frozen=True)
class ScanResult:
    stage: StageInfo
    key: str
    first_stage: int
    events: list[int]
    events_with_truth: list[int]
    failed: dict[str, str]
    points: list[Point]


@dataclass(frozen=True)
class _Trial:
    """The result for one value on one event."""

    edges: int
    judged: list[EdgeCounts]
    tracks: int | None
    outcomes: TrackOutcomes | None


def find_starts(run: RunFolder, stage: StageInfo, events: Sequence[int]) -> dict[int, Start]:
    """Find each event's last dump before the stage, or else the graph that the run was given."""
    starts = {}
    for event in events:
        before = {at: folder for at, folder in run.dump_folders(event).items() if at < stage.position}
        whole, first = [at for at in before if not omitted_arrays(before[at])], first_stage(run, event)
        if not whole and first <= stage.position and (given := given_graph(run, event)):
            starts[event] = Start(given, first)
        elif before:  # A dump of chosen arrays serves only if there is no whole one, and then says what it lacks.
            last = max(whole or before)
            starts[event] = Start(dump_source(before[last], event), last + 1)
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
        configs = [load_config(run.path / "config.yaml", [override]) for override in overrides]
        self._pipelines = [pipeline_from(config, position, device, threads) for config in configs]
        self._lead_in = None
        if self._first < position:
            earlier = self._config.model_copy(update={"stages": self._config.stages[:position]})
            self._lead_in = pipeline_from(earlier, self._first, device, threads)

    def run(self, labels: Labels, progress: Callable[[int, int], None]) -> ScanResult:
        """An event that fails for any value is left out for all, and listed under `failed`."""
        trials, failed = {}, {}
        for done, (event, start) in enumerate(self._starts.items(), 1):
            try:
                with as_in_the_run(self._config):
                    trials[event] = self._trials(start, labels.read(event) if event in labels else None)
            except EventError as error:
                failed[event_name(event)] = str(error)
            progress(done, len(self._starts))
        if not trials:
            raise EventError(next(iter(failed.values())))
        points = list(map(self._point, self._pipelines, zip(*trials.values(), strict=True)))
        with_truth = [event for event in trials if event in labels]
        return ScanResult(self._stage, self._key, self._first, list(trials), with_truth, failed, points)

    def _trials(self, start: Start, truth: EventTruth | None) -> list[_Trial]:
        graph = start.read()
        if truth is not None:
            truth.require_hits(graph.hits["hit_id"])
        if self._lead_in is not None and start.first < self._stage.position:
            graph = self._lead_in.process(graph, start.first).graph.snapshot(self._lead_in.context)
        return [self._try(pipeline, graph, truth) for pipeline in self._pipelines]

    def _try(self, pipeline: Pipeline, graph: Snapshot, truth: EventTruth | None) -> _Trial:
        judged, position = list[EdgeCounts](), self._stage.position
        dumps = {} if truth is None else {position: lambda left: judged.append(truth.judge.count(left))}
        result = pipeline.process(graph, position, dumps=dumps)
        if (tracks := result.tracks) is None:
            return _Trial(result.stages[0].edges, judged, None, None)
        return _Trial(result.stages[0].edges, judged, len(tracks), truth.outcomes(tracks) if truth else None)

    def _point(self, pipeline: Pipeline, trials: Sequence[_Trial]) -> Point:
        value, own = self._value(pipeline.config), self._value(self._config)
        edges, tracks = (
            sum(trial.edges for trial in trials),
            [each.tracks for each in trials if each.tracks is not None],
        )
        judged = sum((counts for trial in trials for counts in trial.judged), EdgeCounts())
        rates = {f"edge_{key}": rate for key, rate in vars(judged.rates).items() if judged.events}
        outcomes = [trial.outcomes for trial in trials if trial.outcomes]
        means = ratio(edges, len(trials)), ratio(sum(tracks), len(tracks))
        return Point(value, value == own, *means, rates, track_rates(outcomes) if outcomes else None)

    def _value(self, config: Config) -> object:
        value: object = config.stages[self._stage.position].model_dump(mode="json", by_alias=True)
        for key in self._key.split("."):
            value = value.get(key) if isinstance(value, dict) else value
        return value


def scan_lines(scan: ScanResult) -> Iterator[str]:
    yield from (f"{scan.key} of {stage_label(scan.stage)}, on {counted(len(scan.events), 'event')}", "")
    header = ("edges", "edge efficiency", "purity", "tracks", "eff >1 GeV", "eff, any pT", "fakes", "TrackML score")
    yield from table((scan.key, *header, ""), map(_row, scan.points), left=())
    yield "Edges are those that leave this stage, and tracks the last stage's; both are means over events."
    if scan.first_stage < scan.stage.position:
        yield f"The stage before it has no dump, so the stages from {scan.first_stage} ran once for each event."
    if any(point.track_rates and point.track_rates.partly_labelled for point in scan.points):
        yield PARTLY_LABELLED
    if not scan.events_with_truth:
        yield "There is no truth, and so no efficiency or fakes; --truth EVENTS gives some."
    elif len(scan.events_with_truth) < len(scan.events):
        yield f"The rates are from the {counted(len(scan.events_with_truth), 'event')} with truth."


def _row(point: Point) -> list[object]:
    rates = point.edge_rates | (point.track_rates.values if point.track_rates else {})
    return [
        point.value,
        f"{point.edges:,.0f}",
        *(percent(rates.get(key)) for key in ("edge_efficiency", "edge_purity")),
        "" if point.tracks is None else f"{point.tracks:,.0f}",
        *(percent(rates.get(key)) for key in ("eff_1", "eff_0", "fake")),
        number(rates.get("score")),
        "<- the run's" if point.is_run_value else "",
    ]
