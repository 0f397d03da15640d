"""What `gnnpipe diff` prints."""

import math
from collections.abc import Iterator

from gnnpipe.event import EventRanges, event_name
from gnnpipe.inspection.diff import results
from gnnpipe.inspection.text import counted, number, stage_label, stage_name, table

_MOST_EVENTS = 20


def difference_lines(report: results.Difference) -> Iterator[str]:
    content = report.content
    yield from (f"A: {report.a}", f"B: {report.b}")
    yield from ["", *_parts(content)] if isinstance(content, results.Parts) else _runs(content)
    yield ""
    if content.same:
        yield f"The same, within the tolerances (--atol {report.tolerances.absolute:g})."
    elif isinstance(content, results.RunDifference) and content.first_difference:
        yield f"Different, first at {stage_label(content.first_difference)}."
    else:
        yield "Different."


def _runs(runs: results.RunDifference) -> Iterator[str]:
    for setting in runs.settings:
        stage, change = stage_label(setting.stage), setting.change
        if "only_in" in change:
            yield f"Only {change['only_in']} has {stage}."
        elif str(change["a"]).startswith("sha256:"):
            yield f"In {stage}, {change['key']} is another file."
        else:
            yield f"In {stage}, {change['key']} is {change['a']} in A and {change['b']} in B."
    for side, only in (("A", runs.events_only_a), ("B", runs.events_only_b)):
        if only:
            yield f"Only {side} has events {EventRanges.of(only)}."
    differing = [event for event in runs.events if not event.same]
    if len(runs.events) > 1:
        yield from ("", f"{len(differing):,} of {counted(len(runs.events), 'event')} differ.")
        header = ("event", "first difference", "tracks only in A", "only in B")
        yield from table(header, map(_event_row, differing[:_MOST_EVENTS]), (0, 1))
    if events := differing or runs.events:
        yield from _event(min(events, key=lambda event: event.first.stage.position if event.first else math.inf))


def _event_row(event: results.EventDifference) -> list[str]:
    where = stage_label(event.first.stage) if event.first else "the tracks"
    return [event_name(event.event), where, *_cells(event.final.tracks if event.final else None, "only_a", "only_b")]


def _cells(part: object, *fields: str) -> list[str]:
    return [number(getattr(part, name, None), 3) for name in fields]


def _event(event: results.EventDifference) -> Iterator[str]:
    yield from ("", event_name(event.event))
    edges = ("edges A", "edges B", "only A", "only B")
    header = ("stage", "", *edges, "score difference", "crossed cut", "tracks changed")
    yield from table(header, map(_stage_row, event.stages), left=(0, 1))
    if any(stage.parts.edge_counts for stage in event.stages):
        yield "  Where either run has no dump, only the numbers of edges are compared; run both with --dump."
    if event.first:
        yield from ("", f"At {stage_label(event.first.stage)}:", *_parts(event.first.parts))
    if event.final:
        yield from ("", "In the end:", *_parts(event.final))


def _stage_row(stage: results.StageDifference) -> list[str]:
    parts = stage.parts
    return [
        stage_name(stage.stage),
        "DIFFERS" if not parts.same else "same count" if parts.edge_counts else "same",
        *_cells(parts.edges or parts.edge_counts, "a", "b", "only_a", "only_b"),
        *_cells(parts.scores, "max_difference"),
        *_cells(parts.crossed, "count"),
        number(parts.tracks and max(parts.tracks.only_a or 0, parts.tracks.only_b or 0)),
    ]


def _parts(parts: results.Parts) -> Iterator[str]:
    if parts.hits and not parts.hits.same:
        yield f"  Hits: {_sizes(parts.hits)}"
    if counts := parts.edge_counts:
        yield f"  Edges: {counts.a:,} in A, {counts.b:,} in B."
    if edges := parts.edges:
        yield f"  Edges: {_sizes(edges)}"
        if edges.reversed:
            yield f"    {edges.reversed:,} are in the other graph, reversed; --undirected ignores direction."
        for side, examples in (("A", edges.examples_a), ("B", edges.examples_b)):
            for edge in examples or ():
                score = "" if edge.score is None else f", score {number(edge.score, 6)}"
                yield f"    only in {side}: {_place(edge)}{score}"
    if parts.scores:
        yield f"  Scores: {_values(parts.scores)}"
    if (crossed := parts.crossed) and crossed.count:
        cuts = " in A, ".join(dict.fromkeys(f"{cut:g}" for cut in crossed.cuts))
        yield (
            f"  Crossed the cut ({cuts}{' in B' if ',' in cuts else ''}): {counted(crossed.count, 'edge')}; "
            f"{crossed.pass_only_a:,} pass only in A, {crossed.pass_only_b:,} only in B."
        )
        yield from (f"    {_both(edge)}" for edge in crossed.examples)
    for name, values in (arrays := parts.arrays or {}).items():
        if not values.same or getattr(values, "max_difference", None) or len(arrays) == 1:
            yield f"  {name}: {f'edges: {_sizes(values)}' if isinstance(values, results.Sets) else _values(values)}"
    if parts.tracks:
        yield f"  Tracks: {_sizes(parts.tracks)}"
        yield from (f"    {_track(track)}" for track in parts.tracks.examples or ())


def _sizes(sets: results.Sets) -> str:
    if not sets.only_a and not sets.only_b:
        return f"the same {sets.a:,} in both."
    return f"{sets.a:,} in A, {sets.b:,} in B; {sets.only_a:,} only in A, {sets.only_b:,} only in B."


def _values(values: results.Values) -> str:
    if values.only_in:
        return f"only in {values.only_in}."
    for a, b in values.unlike.values():
        if a != b:
            return f"{a} in A, {b} in B."
    if (largest := values.largest) is None:
        return "not equal." if not values.same else "none to compare." if values.values == 0 else "equal."
    text = f"{values.differing:,} of {values.values:,} are beyond the tolerance"
    if values.not_finite:
        text += f", {values.not_finite:,} with NaN or infinity on one side"
    is_finite = math.isfinite(largest.a or 0) and math.isfinite(largest.b or 0)
    which = f"the largest difference is {values.max_difference:.3g}," if is_finite else "the first is"
    return f"{text}; {which} at {_both(largest)}."


def _place(example: results.Example) -> str:
    return "{} -> {}".format(*example.hits) if example.hits else str(example.index)


def _both(example: results.Example) -> str:
    return f"{_place(example)}: {example.a!s} in A, {example.b!s} in B"


def _track(track: results.TrackChange) -> str:
    lost, gained = (" ".join(map(str, hits)) for hits in (track.lost, track.gained))
    if track.a is None:
        return f"B's track {track.b} has hits {gained}"
    if track.b is None:
        return f"A's track {track.a} is gone: hits {lost}"
    changes = [f"{verb} hits {hits}" for verb, hits in (("without", lost), ("with", gained)) if hits]
    return f"A's track {track.a} is B's {track.b}, {' and '.join(changes)}"
