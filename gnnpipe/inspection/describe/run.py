"""Describes an array, a dump, an event or a run for `gnnpipe inspect`.

The readers and the truth are imported only on use, so that looking at one array is quick.
"""

from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from gnnpipe.errors import ConfigError
from gnnpipe.evaluation.graphs import EdgeCounts
from gnnpipe.evaluation.json_form import Inline
from gnnpipe.event import Array, Event, EventRanges, event_name
from gnnpipe.inspection.describe.arrays import ArrayFacts, Details, array_role, describe_array, describe_tracks
from gnnpipe.inspection.describe.funnel import FunnelRow, noting, stage_rows
from gnnpipe.inspection.describe.histogram import score_histogram
from gnnpipe.inspection.target import Target
from gnnpipe.io.run.dump import DumpMeta, read_meta
from gnnpipe.io.run.dump_reading import Dump, map_array
from gnnpipe.io.snapshot import Snapshot
from gnnpipe.tracks import PARAMETER_COLUMNS

if TYPE_CHECKING:
    from gnnpipe.inspection.labels import EventTruth, Labels, TrackOutcomes, TrackRates

_EVENTS_AT_A_GLANCE = 3


@dataclass
class DumpFacts:
    """Describes a dump, or one of an input's `events`."""

    event: int | None
    stage: int | None
    type: str | None
    name: str | None
    nodes: int | None
    edges: int | None
    omitted: tuple[str, ...]
    arrays: dict[str, ArrayFacts] = field(default_factory=dict)
    events: list[int] | None = None
    cells: int | None = None

    def json_keys(self) -> dict[str, object]:
        return {"cells": self.cells} if self.events else {}


@dataclass(frozen=True)
class RunFacts:
    events: list[int]
    dumped_events: list[int]
    failed: dict[str, str]
    total_tracks: int | None
    stages: list[FunnelRow]


@dataclass
class TruthFacts:
    census: Inline[dict[str, int] | None] = None
    edges: Inline[EdgeCounts | None] = None
    tracks: Inline["TrackRates | None"] = None
    events: int | None = None


@dataclass
class Description(Details):
    """`problems` lists what could not be read. Everything else is still described."""

    kind: str
    path: Path
    problems: list[str] = field(default_factory=list)
    content: Inline[ArrayFacts | DumpFacts | RunFacts | None] = None
    truth: TruthFacts | None = None


def describe(target: Target, truth: str | None = None, event: str | None = None) -> Description:
    """`event` chooses among the input's events, or among those of the truth."""
    report, labels = Description(target.kind, target.path), None
    if truth is not None:
        from gnnpipe.inspection.labels import find_truth

        labels = find_truth(target.run, truth)
    describers = {"input": _input, "run": _run, "event": _run, "tracks": _tracks_file}
    describers.get(target.kind, _arrays)(report, target, labels, event)
    return report


def _arrays(report: Description, target: Target, labels: "Labels | None", event: str | None) -> None:
    path, meta = target.path, DumpMeta()
    folder = path if target.kind == "dump" else path.parent
    with noting(report.problems):
        meta = read_meta(folder)
    dump = Dump.open(folder, meta)
    if target.kind == "dump":
        facts = _add_dump(report, dump)
        if target.run is not None and facts.stage is not None:
            facts.name = target.run.stage_at(facts.stage).name
    else:
        array, nodes = map_array(path), None
        with noting([]):  # A damaged neighbour is not this file's problem.
            nodes = dump.nodes
        role = array_role(path.stem, array)
        is_scores = role is None and array.ndim == 1 and array.dtype.kind == "f" and not meta.arrays
        report.content = describe_array(array, _column_names(path.stem, meta, array))
        report.add("scores" if is_scores else role, array, nodes, meta.score_kind if path.stem == "scores" else None)
        if "edge_index" not in dump or path.stem not in ("edge_index", "scores"):
            dump = Dump(path, DumpMeta(), {role or path.stem: path})
    if labels is not None:
        number = dump.meta.event if target.event is None else target.event
        _add_truth(report, target, dump, _truth_of(labels, event, number))


def _column_names(name: str, meta: DumpMeta, array: Array) -> tuple[str, ...] | None:
    names = {"node_features": meta.feature_names, "edge_features": meta.edge_feature_names}
    if name == "track_parameters" and array.ndim == 2:
        return PARAMETER_COLUMNS[: array.shape[1]]  # Older dumps lack the last columns.
    return names.get(name) or None


def _add_dump(report: Description, dump: Dump) -> DumpFacts:
    meta = dump.meta
    facts = DumpFacts(meta.event, meta.stage, meta.stage_type, None, meta.nodes, meta.edges, meta.omitted)
    for key in ("nodes", "edges"):
        with noting(report.problems):
            setattr(facts, key, getattr(dump, key))
    for name in dump:
        with noting(report.problems):
            array = dump[name]
            facts.arrays[name], role = describe_array(array, _column_names(name, meta, array)), array_role(name, array)
            # The graph's own arrays describe the dump, and any others describe only themselves.
            owner = report if name == role else facts.arrays[name]
            owner.add(role, array, facts.nodes, meta.score_kind if name == "scores" else None)
    for part in ("edge_index", "scores", "hit_id", "track_id"):
        with noting(report.problems):
            getattr(dump, part)
    report.content = facts
    return facts


def _truth_of(labels: "Labels", asked: str | None, own: int | None) -> "EventTruth":
    chosen = [number for number in labels if (number in EventRanges.parse(asked) if asked else own in (None, number))]
    if len(chosen) != 1:
        fault = "" if chosen else f", not {own if asked is None else asked}"
        raise ConfigError(f"--truth has events {EventRanges.of(labels)}{fault}; choose one with --event")
    return labels.read(chosen[0])


def _rates(*outcomes: "TrackOutcomes") -> "TrackRates":
    from gnnpipe.inspection.labels import track_rates

    return track_rates(outcomes)


def _as_made(graph: Snapshot, target: Target, position: int | None) -> Snapshot:
    """Go back to the dump that first had these edges, so that they are judged on the hits that were free then."""
    folders = target.run.dump_folders(target.event) if target.run and target.event is not None else {}
    earlier = (Dump.open(folders[at]) for at in reversed(folders) if at < (position or 0))
    for dump in earlier if graph.edge_index.size and graph.track_id is not None else ():
        if not dump.has_topology or not np.array_equal(dump["edge_index"], graph.edge_index):
            break
        graph = dump.topology()
    return graph


def _add_truth(report: Description, target: Target, dump: Dump, truth: "EventTruth") -> None:
    from gnnpipe.evaluation.losses.steps import tracks_in

    if "edge_index" not in dump:
        raise ConfigError(f"--truth judges edges and tracks, and {dump.path} has no edges")
    with noting(report.problems):
        graph = dump.topology(default_ids=truth.truth.hit_id)
        truth.require_hits(hit_id := graph.hits["hit_id"])
        report.truth = TruthFacts(truth.census(), truth.judge.count(_as_made(graph, target, dump.meta.stage)))
        if report.scores and (scores := dump.scores) is not None:
            report.scores = score_histogram(scores, dump.meta.score_kind, *truth.judge.last_labels)
        if graph.track_id is not None:
            report.truth.tracks = _rates(truth.outcomes(tracks_in(hit_id, graph.track_id, dump)))


def _run(report: Description, target: Target, labels: "Labels | None", event: str | None) -> None:
    run = target.run
    assert run is not None
    events = run.events if target.event is None else [target.event]
    if labels is not None and not labels.keys() & set(events):
        raise ConfigError(f"--truth has none of the events of {target.path}")
    rows = stage_rows(run, labels, events, report.problems, None if labels else _EVENTS_AT_A_GLANCE)
    records = {number: record for number, record in run.records.items() if target.event in (None, number)}
    counts = [record.tracks for record in records.values() if record.tracks is not None]
    failed = {event_name(number): record.cause for number, record in records.items() if record.cause}
    dumped = list(filter(run.dump_folders, events))
    report.content = RunFacts(events, dumped, failed, sum(counts) if counts else None, rows)
    for folder in run.dump_folders(events[0]).values() if len(events) == 1 else ():
        for file in sorted(folder.glob("[!.]*.npy")):
            with noting(report.problems):
                map_array(file)  # Mapping a file checks that it is whole.
    outcomes = []
    for number in events:
        with noting(report.problems):
            if target.event is not None and (tracks := run.tracks(number)) is not None:
                report.tracks = describe_tracks(tracks.track_id, tracks.hit_id)
            if labels and number in labels and (tracks := run.tracks(number)) is not None:
                outcomes.append(_truth_of(labels, None, number).outcomes(tracks))
    if outcomes:
        report.truth = TruthFacts(tracks=_rates(*outcomes), events=len(outcomes))


def _tracks_file(report: Description, target: Target, labels: "Labels | None", event: str | None) -> None:
    from gnnpipe.io.readers.parts import number_in_name
    from gnnpipe.io.tracks.tables import read_tracks

    tracks, number = read_tracks(target.path), number_in_name(target.path.name, -1)
    report.tracks = describe_tracks(tracks.track_id, tracks.hit_id)
    if labels is not None:
        truth = _truth_of(labels, event, None if number < 0 else number)
        report.truth = TruthFacts(tracks=_rates(truth.outcomes(tracks)))


def _input(report: Description, target: Target, labels: "Labels | None", event: str | None) -> None:
    """Describe the first chosen event of anything that `gnnpipe run` takes."""
    from gnnpipe.io.readers.find import find_inputs

    sources = find_inputs(target.path)
    numbers = [source.number for source in sources]
    source = next((each for each in sources if event is None or each.number in EventRanges.parse(event)), None)
    if source is None:
        raise ConfigError(f"{target.path} has no event {event}; it has {EventRanges.of(numbers)}")
    content = source.read()
    facts = _add_dump(report, dump := Dump.of(target.path, content))
    facts.event, facts.events = source.number, numbers
    facts.cells = len(content.cells.hit_id) if isinstance(content, Event) and content.cells else None
    if labels is not None:
        truth = _truth_of(labels, None, source.number)
        report.truth = TruthFacts(truth.census())
        if "edge_index" in dump:
            _add_truth(report, target, dump, truth)
