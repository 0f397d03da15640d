"""`gnnpipe scan`: one setting varied, with each event going on from its dump. The run's folder is only read.

Which setting a scan varies, and over which values, from the words on the command line.
"""

import math
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from gnnpipe.config import Config, load_config
from gnnpipe.errors import ConfigError, EventError
from gnnpipe.evaluation.graphs import edge_figures
from gnnpipe.evaluation.rates import Figures, ratio
from gnnpipe.event import event_name
from gnnpipe.inspection.labels import EventTruth, Labels, TrackOutcomes, track_rates
from gnnpipe.inspection.rerun import as_in_the_run, pipeline_from, recorded_config
from gnnpipe.inspection.run_input import first_stage, given_graph
from gnnpipe.inspection.text import PARTLY_LABELLED, counted, number, percent, stage_label, table
from gnnpipe.io.readers.source import Source
from gnnpipe.io.run.dump import omitted_arrays
from gnnpipe.io.run.finished import RunFolder, StageInfo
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


_USUAL_KEYS = {"score_cut": "cut", "edge_limit": "max_edges"}
_POINTS, _MOST_POINTS = 9, 200
_PROBABILITIES = (0.01, 0.03, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.97)
_SHARES_OF_THE_EDGES = (0.1, 0.25, 0.5, 0.75, 0.9, 1)


def split_words(setting: str | None, words: list[str], lists: list[str]) -> tuple[str | None, list[str]]:
    """The setting and the values. The first word names the setting, unless it can only be values."""
    if setting is None and words and not re.fullmatch(r"[-+]?\d*\.\d[\d.e+-]*|[^=]*[,:].*|-.*", words[0]):
        setting, *words = words
    if setting is not None and "=" in setting:
        setting, _, attached = setting.partition("=")
        lists = [attached, *lists]
    return setting, [*lists, *words]


def find_setting(run: RunFolder, setting: str | None) -> tuple[StageInfo, str]:
    """From `stages.STAGE.KEY`, `STAGE.KEY` or `STAGE`. By default, the last cut, or else the last limit."""
    if setting is None:
        usual = [stage for kind in reversed(_USUAL_KEYS) for stage in run.stages if stage.type == kind]
        if not usual:
            raise ConfigError(f"{run.path} has no cut or limit; name the setting to scan, as in best_first.min_hits")
        return usual[-1], _USUAL_KEYS[usual[-1].type]
    name, _, key = setting.removeprefix("stages.").partition(".")
    stage = run.find_stage(name)
    if not (key := key or _USUAL_KEYS.get(stage.type, "")):
        example = f", as in {name}.{next(iter(stage.settings))}" if stage.settings else ""
        raise ConfigError(f"{stage.label} is no cut or limit; name one of its settings{example}")
    return stage, key


def parse_values(words: Sequence[str], is_whole: bool, logarithmic: bool) -> list[str]:
    """Values as `--set` takes them, from lists such as 0.1,0.5 and ranges LOW:HIGH[:COUNT] or LOW:HIGH:STEP."""
    values: list[str] = []
    for word in filter(None, re.split(r"[\s,]+", " ".join(words))):
        values += _range(word, is_whole, logarithmic) if ":" in word else [word]
    return list(dict.fromkeys(values))


def usual_values(stage: StageInfo, key: str, edges: Callable[[], int]) -> list[str]:
    """Around and including the run's own value. `edges` gives the number that reach the stage."""
    values: Sequence[float]
    if stage.cut is not None and key == "cut":
        values = range(-4, 5) if stage.settings.get("scores") == "logits" else _PROBABILITIES
    elif key == "max_edges":
        most = edges()
        values = [math.ceil(share * most) for share in _SHARES_OF_THE_EDGES]
    else:
        raise ConfigError(f"give the values of {key} to try, as in --values 3,4,5 or --range 0.1:0.9:5")
    return [str(value) for value in sorted({*values, *([stage.settings[key]] if key in stage.settings else [])})]


def _range(word: str, is_whole: bool, logarithmic: bool) -> list[str]:
    fault = ConfigError(f"{word!r} is not a range; write LOW:HIGH:COUNT, with up to {_MOST_POINTS:,} values")
    try:
        low, high, *third = map(float, word.split(":"))
    except ValueError:
        raise fault from None
    count = third[0] if third else _POINTS
    if len(third) > 1 or not all(map(math.isfinite, (low, high, count))) or count <= 0:
        raise fault
    span = abs(high - low)
    is_step = not float(count).is_integer() or _MOST_POINTS < count <= span  # Since it can be no count.
    if is_step and span / count < _MOST_POINTS:
        steps = math.floor(span / count + 1e-9)
        high, count = low + math.copysign(steps * count, high - low), steps + 1
    elif is_step or count > _MOST_POINTS:
        raise fault
    if logarithmic and min(low, high) <= 0:
        raise ConfigError(f"--log needs a range above 0, not {word}")
    values = (np.geomspace if logarithmic else np.linspace)(low, high, int(count))
    return [str(round(value)) if is_whole else f"{value:.6g}" for value in values]
