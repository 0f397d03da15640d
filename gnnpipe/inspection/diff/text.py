"""What `gnnpipe diff` prints."""

import math
from collections.abc import Iterator

from gnnpipe.evaluation.rates import Figures
from gnnpipe.event import EventRanges, event_name
from gnnpipe.inspection.text import counted, number, stage_label, stage_name, table

_MOST_EVENTS = 20


def difference_lines(report: Figures) -> Iterator[str]:
    yield f"A: {report['a']}"
    yield f"B: {report['b']}"
    yield from _runs(report) if "events" in report else ["", *_parts(report)]
    yield ""
    if report["same"]:
        yield f"The same, within the tolerances (--atol {report['tolerances']['absolute']:g})."
    elif first := report.get("first_difference"):
        yield f"Different, first at {stage_label(first)}."
    else:
        yield "Different."


def _runs(report: Figures) -> Iterator[str]:
    for change in report["settings"]:
        if "only_in" in change:
            yield f"Only {change['only_in']} has {stage_label(change)}."
        elif str(change["a"]).startswith("sha256:"):
            yield f"In {stage_label(change)}, {change['key']} is another file."
        else:
            yield f"In {stage_label(change)}, {change['key']} is {change['a']} in A and {change['b']} in B."
    for side in "ab":
        if only := report[f"events_only_{side}"]:
            yield f"Only {side.upper()} has events {EventRanges.of(only)}."
    events = report["events"]
    differing = [event for event in events if not event["same"]]
    if len(events) > 1:
        yield ""
        yield f"{len(differing):,} of {counted(len(events), 'event')} differ."
        yield from table(
            ("event", "first difference", "tracks only in A", "only in B"),
            map(_event_row, differing[:_MOST_EVENTS]),
            (0, 1),
        )
    if events:
        yield from _event(min(differing or events, key=lambda event: _first(event).get("position", 10**6)))


def _first(event: Figures) -> Figures:
    return next((stage for stage in event["stages"] if not stage["same"]), {})


def _event_row(event: Figures) -> list[str]:
    first, tracks = _first(event), (event["final"] or {}).get("tracks", {})
    where = stage_label(first) if first else "the tracks"
    return [event_name(event["event"]), where, number(tracks.get("only_a")), number(tracks.get("only_b"))]


def _event(event: Figures) -> Iterator[str]:
    yield ""
    yield event_name(event["event"])
    header = (
        "stage",
        "",
        "edges A",
        "edges B",
        "only A",
        "only B",
        "score difference",
        "crossed cut",
        "tracks changed",
    )
    yield from table(header, map(_stage_row, event["stages"]), left=(0, 1))
    if any("edge_counts" in stage for stage in event["stages"]):
        yield "  Where either run has no dump, only the numbers of edges are compared; run both with --dump."
    if first := _first(event):
        yield ""
        yield f"At {stage_label(first)}:"
        yield from _parts(first)
    if event["final"]:
        yield ""
        yield "In the end:"
        yield from _parts(event["final"])


def _stage_row(stage: Figures) -> list[str]:
    edges, tracks = stage.get("edges") or stage.get("edge_counts", {}), stage.get("tracks")
    return [
        stage_name(stage),
        "DIFFERS" if not stage["same"] else "same count" if "edge_counts" in stage else "same",
        *(number(edges.get(key)) for key in ("a", "b", "only_a", "only_b")),
        number(stage.get("scores", {}).get("max_difference"), 3),
        number((stage.get("crossed") or {}).get("count")),
        number(tracks and max(tracks["only_a"], tracks["only_b"])),
    ]


def _parts(parts: Figures) -> Iterator[str]:
    if (hits := parts.get("hits")) and not hits["same"]:
        yield f"  Hits: {_sizes(hits)}"
    if counts := parts.get("edge_counts"):
        yield f"  Edges: {counts['a']:,} in A, {counts['b']:,} in B."
    if edges := parts.get("edges"):
        yield f"  Edges: {_sizes(edges)}"
        if edges["reversed"]:
            yield f"    {edges['reversed']:,} are in the other graph, reversed; --undirected ignores direction."
        for side in "ab":
            for edge in edges[f"examples_{side}"]:
                score = f", score {number(edge['score'], 6)}" if "score" in edge else ""
                yield f"    only in {side.upper()}: {_place(edge)}{score}"
    if scores := parts.get("scores"):
        yield f"  Scores: {_values(scores)}"
    if (crossed := parts.get("crossed")) and crossed["count"]:
        cuts = " in A, ".join(dict.fromkeys(f"{cut:g}" for cut in crossed["cuts"]))
        yield (
            f"  Crossed the cut ({cuts}{' in B' if ',' in cuts else ''}): {counted(crossed['count'], 'edge')}; "
            f"{crossed['pass_only_a']:,} pass only in A, {crossed['pass_only_b']:,} only in B."
        )
        yield from (f"    {_place(edge)}: {_both(edge)}" for edge in crossed["examples"])
    for name, values in parts.get("arrays", {}).items():
        if not values["same"] or values.get("max_difference") or len(parts["arrays"]) == 1:
            yield f"  {name}: {_values(values)}"
    if tracks := parts.get("tracks"):
        yield f"  Tracks: {_sizes(tracks)}"
        yield from (f"    {_track(track)}" for track in tracks["examples"])


def _sizes(part: Figures) -> str:
    if not part["only_a"] and not part["only_b"]:
        return f"the same {part['a']:,} in both."
    return f"{part['a']:,} in A, {part['b']:,} in B; {part['only_a']:,} only in A, {part['only_b']:,} only in B."


def _values(values: Figures) -> str:
    if "only_in" in values:
        return f"only in {values['only_in']}."
    if "only_a" in values:
        return f"edges: {_sizes(values)}"
    for key in ("kinds", "shapes", "dtypes"):
        if key in values and values[key][0] != values[key][1]:
            return f"{values[key][0]} in A, {values[key][1]} in B."
    if "largest" not in values:
        return "not equal." if not values["same"] else "none to compare." if values.get("values") == 0 else "equal."
    text = f"{values['differing']:,} of {values['values']:,} are beyond the tolerance"
    if values["not_finite"]:
        text += f", {values['not_finite']:,} with NaN or infinity on one side"
    largest = values["largest"]
    is_finite = math.isfinite(largest["a"]) and math.isfinite(largest["b"])
    which = f"the largest difference is {values['max_difference']:.3g}," if is_finite else "the first is"
    return f"{text}; {which} at {_place(largest)}: {_both(largest)}."


def _place(where: Figures) -> str:
    return "{} -> {}".format(*where["hits"]) if "hits" in where else str(where["index"])


def _both(values: Figures) -> str:
    return f"{values['a']!s} in A, {values['b']!s} in B"


def _track(track: Figures) -> str:
    lost, gained = (" ".join(map(str, track[key])) for key in ("lost", "gained"))
    if track["a"] is None:
        return f"B's track {track['b']} has hits {gained}"
    if track["b"] is None:
        return f"A's track {track['a']} is gone: hits {lost}"
    changes = [f"{verb} hits {hits}" for verb, hits in (("without", lost), ("with", gained)) if hits]
    return f"A's track {track['a']} is B's {track['b']}, {' and '.join(changes)}"
