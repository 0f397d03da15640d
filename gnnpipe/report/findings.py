"""The contents of a report, gathered from a run's folder and from its truth, if it has any."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from gnnpipe.errors import ConfigError, EventError, GnnpipeError
from gnnpipe.evaluation.evaluate import Options, score_run
from gnnpipe.evaluation.losses.budget import Budget
from gnnpipe.evaluation.losses.steps import Replay
from gnnpipe.evaluation.results import Evaluation, Region
from gnnpipe.event import Array, EventRanges, event_name
from gnnpipe.inspection.describe.funnel import FunnelRow, stage_rows
from gnnpipe.inspection.labels import Labels, find_truth
from gnnpipe.io.readers.labelled import LabelledSource
from gnnpipe.io.run.finished import RunFolder, holds_a_run
from gnnpipe.report.display import Display, make_display

MOST_EVENTS = 100


@dataclass(frozen=True)
class Request:
    """Without `events`, the first MOST_EVENTS are read; without `event`, the first of them with dumps is shown."""

    max_edges: int
    truth: str | None = None
    without_truth: bool = False
    events: EventRanges | None = None
    event: str | None = None
    replay: Replay | None = None
    output: Path | None = None


@dataclass
class Findings:
    """`stages` are the funnel's rows, `evaluation` is what `gnnpipe evaluate` gives, and `notes` are warnings."""

    run: RunFolder
    events: list[int]
    request: Request
    stages: list[FunnelRow] = field(default_factory=list)
    evaluation: Evaluation | None = None
    tracks: dict[str, Array] = field(default_factory=dict)
    display: Display | None = None
    notes: list[str] = field(default_factory=list)

    @property
    def has_dumps(self) -> bool:
        return any(row.dumps for row in self.stages)

    @property
    def is_planar(self) -> bool:
        if self.evaluation:
            return self.evaluation.selection.frame.is_planar
        return self.display is not None and self.display.views.is_planar

    @cached_property
    def has_unused_truth(self) -> bool:
        return self.request.without_truth and bool(find_truth(self.run))

    @property
    def budget(self) -> Budget | None:
        return self.evaluation.whole.budget if self.evaluation else None

    @property
    def regions(self) -> list[Region]:
        return self.evaluation.regions if self.evaluation else []


def gather(path: Path, request: Request) -> Findings:
    """Leaves out what cannot be read, with a note. Raises ConfigError if the request cannot be met."""
    if not holds_a_run(path):
        fault = "holds no run" if path.is_dir() else "is not a folder"
        raise ConfigError(f"{path} {fault}; pass the output folder of gnnpipe run")
    run = RunFolder(path)
    findings = Findings(run, _chosen_events(run, request.events), request)
    if request.event is not None:
        shown: int | None = run.find_event(request.event)
    else:
        shown = next(filter(run.dump_folders, findings.events), findings.events[0] if findings.events else None)
    truth = Labels() if request.without_truth else _evaluate(findings, request)
    findings.stages = stage_rows(run, truth, findings.events, problems=findings.notes)
    findings.tracks = _track_columns(findings)
    if shown is not None:
        try:
            labelled = truth[shown].read(with_cells=False) if shown in truth else None
            if labelled and (record := run.records.get(shown)) and record.hits not in (None, len(labelled[0])):
                counts = f"{record.hits:,} hits in the run, but {len(labelled[0]):,} in {truth[shown].path}"
                findings.notes.append(f"{event_name(shown)} has {counts}; is that its truth?")
            scored = _scored_alone(findings, truth, shown) if labelled else None
            findings.display = make_display(run, shown, labelled, request.max_edges, _field_in_tesla(findings), scored)
            findings.notes += findings.display.notes
        except GnnpipeError as error:
            findings.notes.append(f"There is no event display: {error}")
    findings.notes = list(dict.fromkeys(findings.notes))
    return findings


def _chosen_events(run: RunFolder, ranges: EventRanges | None) -> list[int]:
    if ranges is None:
        return run.events[:MOST_EVENTS]
    if not (events := [number for number in run.events if number in ranges]):
        raise ConfigError(f"--events {ranges}: {run.path} has only {str(EventRanges.of(run.events)) or 'no event'}")
    return events


def _evaluate(findings: Findings, request: Request) -> Labels:
    """Scores the run and returns the usable truth. Unusable truth is an error only if --truth named it."""
    run = findings.run
    truth = find_truth(run, request.truth)
    numbers = [number for number in findings.events if number in truth]
    if not numbers:
        if request.truth is not None and findings.events:
            wanted, given = EventRanges.of(findings.events), EventRanges.of(truth)
            raise ConfigError(f"--truth {request.truth} has the events {given}, but the run has {wanted}")
        return Labels()
    try:
        findings.evaluation = _scored([truth[number] for number in numbers], run, Options(replay=request.replay))
    except GnnpipeError as error:
        if request.truth is not None:
            raise
        findings.notes.append(f"The run could not be compared with the truth of its input: {error}")
        return Labels()
    failed = findings.evaluation.failed
    findings.notes += findings.evaluation.warnings
    findings.notes += [f"{name} could not be scored: {cause}" for name, cause in failed.items()]
    if lacking := set(findings.events) - set(numbers):
        findings.notes.append(f"There is no truth for the events {EventRanges.of(lacking)}.")
    return Labels((number, source) for number, source in truth.items() if event_name(number) not in failed)


def _scored(sources: list[LabelledSource], run: RunFolder, options: Options) -> Evaluation:
    try:
        return score_run(sources, run.path, options)
    except EventError:  # If only dumps are damaged, the tracks can still be scored.
        if not any(run.tracks_path(source.number) for source in sources):
            raise
        return score_run(sources, run.path, replace(options, dumps=False))


def _scored_alone(findings: Findings, truth: Labels, number: int) -> Evaluation | None:
    """Scores one event, with tables. All the events that were read choose its targets, as they did for the charts."""
    options = Options(replay=findings.request.replay, events=EventRanges.of([number]), tables=True)
    sources = [truth[each] for each in dict.fromkeys([*findings.events, number]) if each in truth]
    try:
        return _scored(sources, findings.run, options)
    except GnnpipeError as error:
        findings.notes.append(f"The displayed event could not be scored: {error}")
        return None


def _track_columns(findings: Findings) -> dict[str, Array]:
    """The number of `hits` on every track of every event, and the fitted values of `p`, `pt` and `eta`."""
    parts: dict[str, list[Array]] = {"hits": [], "p": [], "pt": [], "eta": []}
    for number in findings.events:
        try:
            tracks = findings.run.tracks(number)
        except EventError as error:
            findings.notes.append(str(error))
            continue
        if tracks is not None:
            parts["hits"].append(np.unique(tracks.track_id[tracks.track_id > 0], return_counts=True)[1])
            for name, values in (tracks.parameters or {}).items():
                if name in parts and name != "hits":
                    parts[name].append(values[np.isfinite(values)])
    return {name: np.concatenate(each) for name, each in parts.items() if sum(map(len, each))}


def _field_in_tesla(findings: Findings) -> float | None:
    """The field that a stage was given, or else the one that the matched tracks imply."""
    fields = [stage.settings.get("field") for stage in findings.run.stages]
    fields += [region.field.tesla for region in findings.regions if region.field]
    return next((float(each) for each in fields if isinstance(each, int | float)), None)
