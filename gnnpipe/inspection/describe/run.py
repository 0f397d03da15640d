"""`gnnpipe inspect`: what an array, a dump, an event or a run holds, as JSON values."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from gnnpipe.errors import ConfigError, EventError
from gnnpipe.evaluation.rates import Figures
from gnnpipe.event import Event, event_name
from gnnpipe.inspection.describe.arrays import (
    array_role,
    describe_array,
    describe_role,
    describe_tracks,
    score_histogram,
)
from gnnpipe.inspection.target import Target
from gnnpipe.io.run.dump import DumpMeta, map_array, read_meta
from gnnpipe.io.run.dump_view import Dump
from gnnpipe.io.snapshot import Snapshot
from gnnpipe.tracks import PARAMETER_COLUMNS, Tracks

if TYPE_CHECKING:
    from gnnpipe.inspection.labels import EventTruth, Labels

_EVENTS_AT_A_GLANCE = 3


def describe(target: Target, truth: str | None = None, event: str | None = None) -> Figures:
    """`problems` lists what could not be read; all else is still described. `event` chooses among events or truth."""
    report: Figures = {"kind": target.kind, "path": str(target.path), "problems": []}
    labels = None
    if truth is not None:
        from gnnpipe.inspection.labels import find_truth

        labels = find_truth(target.run, truth)
    if target.kind == "input":
        return report | _describe_input(target.path, labels, event)
    if target.kind in ("run", "event"):
        return report | _describe_run(target, labels, report["problems"])
    if target.kind == "tracks":
        return report | _describe_tracks_file(target, labels, event)
    dump = _open(target.path if target.kind == "dump" else target.path.parent, report["problems"])
    if target.kind == "array":
        report |= _describe_file(target.path, dump)
        dump = dump if "edge_index" in dump and target.path.stem in ("edge_index", "scores") else _alone(target.path)
    else:
        report |= _describe_dump(dump, report["problems"])
        if target.run is not None and dump.meta.stage is not None:
            report["name"] = target.run.stage_at(dump.meta.stage).name
    if labels is not None:
        number = dump.meta.event if target.event is None else target.event
        _add_truth(report, dump, _truth_of(labels, event, number), _earlier_dumps(target, dump))
    return report


@contextmanager
def _noting(problems: list[str]) -> Iterator[None]:
    try:
        yield
    except EventError as error:
        if str(error) not in problems:
            problems.append(str(error))


def _open(folder: Path, problems: list[str]) -> Dump:
    meta = DumpMeta()
    with _noting(problems):
        meta = read_meta(folder)
    return Dump.open(folder, meta)


def _alone(path: Path) -> Dump:
    return Dump(path, DumpMeta(), {array_role(path.stem, map_array(path)) or path.stem: path})


def _describe_file(path: Path, dump: Dump) -> Figures:
    array, nodes = map_array(path), None
    with _noting([]):  # A damaged neighbour is not this file's problem.
        nodes = dump.nodes
    role = array_role(path.stem, array)
    if role is None and array.ndim == 1 and array.dtype.kind == "f" and not dump.meta.arrays:
        role = "scores"
    kind = dump.meta.score_kind if path.stem == "scores" else None
    return describe_array(array, _column_names(path.stem, dump.meta)) | describe_role(role, array, nodes, kind)


def _column_names(name: str, meta: DumpMeta) -> tuple[str, ...] | None:
    names = {"node_features": meta.feature_names, "edge_features": meta.edge_feature_names}
    return PARAMETER_COLUMNS if name == "track_parameters" else names.get(name) or None


def _describe_dump(dump: Dump, problems: list[str]) -> Figures:
    meta = dump.meta
    report: Figures = {"event": meta.event, "stage": meta.stage, "type": meta.stage_type, "name": None}
    report |= {"nodes": meta.nodes, "edges": meta.edges, "omitted": list(meta.omitted), "arrays": {}}
    for key in ("nodes", "edges"):
        with _noting(problems):
            report[key] = getattr(dump, key)
    for name in dump:
        with _noting(problems):
            array = dump[name]
            report["arrays"][name] = describe_array(array, _column_names(name, meta))
            role = array_role(name, array)
            details = describe_role(role, array, report["nodes"], meta.score_kind if name == "scores" else None)
            # The graph's own arrays describe the dump; any others, only themselves.
            (report if name == role else report["arrays"][name]).update(details)
    for part in ("edge_index", "scores", "hit_id", "track_id"):
        with _noting(problems):
            getattr(dump, part)
    return report


def _truth_of(labels: "Labels", asked: str | None, own: int | None) -> "EventTruth":
    from gnnpipe.event import EventRanges
    from gnnpipe.inspection.labels import EventTruth

    chosen = list(labels) if own is None else [number for number in labels if number == own]
    if asked is not None:
        chosen = [number for number in labels if number in EventRanges.parse(asked)]
    if len(chosen) != 1:
        fault = "" if chosen else f", not {own if asked is None else asked}"
        raise ConfigError(f"--truth has events {EventRanges.of(labels)}{fault}; choose one with --event")
    return EventTruth(labels[chosen[0]])


def _earlier_dumps(target: Target, dump: Dump) -> Iterator[Dump]:
    """Of the same event, the latest first."""
    if target.run is not None and target.event is not None and dump.meta.stage is not None:
        folders = target.run.dump_folders(target.event)
        yield from (Dump.open(folders[at]) for at in reversed(folders) if at < dump.meta.stage)


def _as_made(graph: Snapshot, earlier: Iterable[Dump]) -> Snapshot:
    """Edges are judged on the hits that were free when they were made, wherever a later stage moved the tracks."""
    for dump in earlier if graph.edge_index.size and graph.track_id is not None else ():
        if not dump.has_topology or not np.array_equal(dump["edge_index"], graph.edge_index):
            break
        graph = dump.topology()
    return graph


def _add_truth(report: Figures, dump: Dump, truth: "EventTruth", earlier: Iterable[Dump] = ()) -> None:
    from gnnpipe.evaluation.graphs import edge_figures
    from gnnpipe.inspection.labels import track_rates

    if "edge_index" not in dump:
        raise ConfigError(f"--truth judges edges and tracks, and {dump.path} has no edges")
    with _noting(report["problems"]):
        graph = dump.topology(default_ids=truth.truth.hit_id)
        hit_id = graph.hits["hit_id"]
        truth.require_hits(hit_id)
        report["truth"] = truth.census() | edge_figures(truth.judge.count(_as_made(graph, earlier)))
        if "scores" in report and (scores := dump.scores) is not None:
            report["scores"] = score_histogram(scores, dump.meta.score_kind, *truth.judge.last_labels)
        if graph.track_id is not None:
            report["truth"] |= track_rates([truth.outcomes(Tracks(hit_id, graph.track_id, 0 * hit_id))])


def _describe_run(target: Target, labels: "Labels | None", problems: list[str]) -> Figures:
    from gnnpipe.inspection.describe.funnel import funnel

    run = target.run
    assert run is not None
    events = run.events if target.event is None else [target.event]
    if labels is not None and not labels.keys() & set(events):
        raise ConfigError(f"--truth has none of the events of {target.path}")
    rows = funnel(run, labels, events, most_dumped=None if labels else _EVENTS_AT_A_GLANCE, problems=problems)
    problems[:] = dict.fromkeys(problems)
    records = {number: record for number, record in run.records.items() if target.event in (None, number)}
    counts = [record.tracks for record in records.values() if record.tracks is not None]
    report: Figures = {
        "events": events,
        "dumped_events": [number for number in events if run.dump_folders(number)],
        "failed": {event_name(number): record.cause for number, record in records.items() if record.cause},
        "total_tracks": sum(counts) if counts else None,
        "stages": rows,
    }
    for folder in run.dump_folders(events[0]).values() if len(events) == 1 else ():
        for file in sorted(folder.glob("[!.]*.npy")):
            with _noting(problems):
                map_array(file)  # Mapping a file checks that it is whole.
    outcomes = []
    for number in events:
        with _noting(problems):
            if target.event is not None and (tracks := run.tracks(number)) is not None:
                report["tracks"] = describe_tracks(tracks.track_id)
            if labels and number in labels and (tracks := run.tracks(number)) is not None:
                outcomes.append(_truth_of(labels, None, number).outcomes(tracks))
    if outcomes:
        from gnnpipe.inspection.labels import track_rates

        report["truth"] = {"events": len(outcomes)} | track_rates(outcomes)
    return report


def _describe_tracks_file(target: Target, labels: "Labels | None", event: str | None) -> Figures:
    from gnnpipe.inspection.labels import track_rates
    from gnnpipe.io.readers.parts import number_in_name
    from gnnpipe.io.tracks.tables import read_tracks

    tracks, number = read_tracks(target.path), number_in_name(target.path.name, -1)
    report = {"tracks": describe_tracks(tracks.track_id)}
    if labels is not None:
        report["truth"] = track_rates([_truth_of(labels, event, None if number < 0 else number).outcomes(tracks)])
    return report


def _describe_input(path: Path, labels: "Labels | None", event: str | None) -> Figures:
    """The first event of whatever `gnnpipe run` takes."""
    from gnnpipe.event import EventRanges
    from gnnpipe.io.readers.find import find_inputs

    sources = find_inputs(path)
    numbers = [source.number for source in sources]
    chosen = [source for source in sources if event is None or source.number in EventRanges.parse(event)]
    if not chosen:
        raise ConfigError(f"{path} has no event {event}; it has {EventRanges.of(numbers)}")
    content, problems = chosen[0].read(), list[str]()
    dump = Dump.of(path, content)
    report = _describe_dump(dump, problems) | {"event": chosen[0].number, "events": numbers, "problems": problems}
    if labels is not None:
        truth = _truth_of(labels, None, chosen[0].number)
        report["truth"] = truth.census()
        if "edge_index" in dump:
            _add_truth(report, dump, truth)
    return report | {"cells": len(content.cells.hit_id) if isinstance(content, Event) and content.cells else None}
