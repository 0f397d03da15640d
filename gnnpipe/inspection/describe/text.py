"""What `gnnpipe inspect` prints."""

import math
from collections.abc import Iterator
from itertools import pairwise

from gnnpipe.evaluation.rates import Figures
from gnnpipe.evaluation.stage_kinds import GRAPH_BUILDERS
from gnnpipe.event import EventRanges, event_name
from gnnpipe.inspection.text import counted, number, percent, stage_label, stage_name, table, track_rate_lines

_BAR = 40
_LEVELS = " ▁▂▃▄▅▆▇█"


def description_lines(report: Figures) -> Iterator[str]:
    if "stages" in report:
        yield from _run(report)
    elif "arrays" in report:
        yield from _dump(report)
    else:
        yield report["path"]
        yield from _arrays({report["path"].rpartition("/")[2]: report} if "shape" in report else {})
    yield from _details(report)
    rates = report.get("truth", {})
    if "particles" in rates:
        hits = f"{counted(rates['noise_hits'], 'noise hit')}, {counted(rates['unlabelled_hits'], 'unlabelled hit')}"
        yield ""
        yield f"Truth: {counted(rates['particles'], 'particle')} with hits, {hits}."
    if "purity" in rates:
        efficiency, hard, purity = (
            percent(rates[key]) or "undefined" for key in ("efficiency", "efficiency_1", "purity")
        )
        yield (
            f"Edges against truth: efficiency {efficiency} of {counted(rates['true_edges'], 'true edge')} "
            f"({hard} above 1 GeV), purity {purity}."
        )
    if "fake" in rates:
        yield from track_rate_lines(rates)


def _dump(report: Figures) -> Iterator[str]:
    facts = [] if report["event"] is None else [event_name(report["event"])]
    if report["stage"] is not None:
        facts.append(f"after {stage_label(report | {'position': report['stage']})}")
    facts += [counted(report[key], key[:-1]) for key in ("nodes", "edges", "cells") if report.get(key) is not None]
    yield f"{report['path']}: {', '.join(facts) or counted(len(report['arrays']), 'array')}"
    if len(report.get("events", ())) > 1:
        yield f"It has events {EventRanges.of(report['events'])}; --event chooses another."
    yield ""
    yield from _arrays(report["arrays"])
    if report["omitted"]:
        yield f"  Not dumped: {', '.join(report['omitted'])}"
    for name, array in report["arrays"].items():
        yield from _details(array, f"{name}: ")


def _arrays(arrays: Figures) -> Iterator[str]:
    def ranges(facts: Figures) -> list[str]:
        return [
            *(number(facts.get(key)) for key in ("min", "max", "mean")),
            *(number(facts.get(key)) for key in ("nan", "inf")),
        ]

    rows = []
    for name, facts in arrays.items():
        columns = facts.get("columns", [])
        shape = f"[{','.join(map(str, facts['shape']))}]"
        rows.append([name, shape, facts["dtype"], *ranges({} if columns else facts)])
        rows += [[f"  {column['name']}", "", "", *ranges(column)] for column in columns]
    yield from table(("array", "shape", "dtype", "min", "max", "mean", "NaN", "inf"), rows, left=(0, 1, 2))


def _details(facts: Figures, owner: str = "") -> Iterator[str]:
    if graph := facts.get("graph"):
        degree = graph["degree"]
        yield ""
        yield (
            f"{owner}Graph: {counted(graph['edges'], 'edge')} on {counted(graph['nodes'], 'node')}; "
            f"{counted(graph['self_loops'], 'self-loop')}, {counted(graph['duplicate_edges'], 'duplicate edge')}, "
            f"{counted(graph['reversed_edges'], 'pair')} in both directions."
        )
        yield (
            f"Degree: {degree['min']:,} to {degree['max']:,}, mean {degree['mean']:.2f} "
            f"(at most {degree['max_in']:,} in, {degree['max_out']:,} out); "
            f"{counted(graph['isolated_nodes'], 'isolated node')}."
        )
        if graph["out_of_range_edges"]:
            yield f"Out of range: {counted(graph['out_of_range_edges'], 'edge')}, to nodes that do not exist."
    if scores := facts.get("scores"):
        yield from _histogram(f"{owner}Scores", scores)
    if tracks := facts.get("tracks"):
        low, mean, high = (number(value, 3) for value in tracks["hits_per_track"].values())
        lengths = f"; {low} to {high} hits each, mean {mean}" if tracks["tracks"] else ""
        yield ""
        used = f"{tracks['hits_on_tracks']:,} of {tracks['hits']:,} hits"
        yield f"{owner}Tracks: {tracks['tracks']:,}, on {used}{lengths}."


def _histogram(title: str, scores: Figures) -> Iterator[str]:
    counts, edges = scores["counts"], scores["bin_edges"]
    yield ""
    if not any(counts):
        yield f"{title}: {'all NaN' if scores['nan'] else 'none'}."
        return
    left_out = f", without {scores['nan']:,} NaN" if scores["nan"] else ""
    yield f"{title} ({scores['kind'] or 'kind unknown'}{left_out}; the bars are logarithmic)"
    bins = [f"{low:g} to {high:g}" for low, high in pairwise(edges)]
    if scores["kind"] == "logits":
        bins[0], bins[-1] = f"below {edges[1]:g}", f"from {edges[-2]:g}"
    parts = [[number(count) for count in scores.get(key, [None] * len(bins))] for key in ("counts", "true", "false")]
    bars = ["█" * height for height in _heights(counts, _BAR)]
    yield from table(("score", "edges", "true", "false", ""), zip(bins, *parts, bars, strict=True), left=(4,))


def _heights(counts: list[int], most: int) -> list[int]:
    top = math.log1p(max(counts)) or 1
    return [math.ceil(most * (math.log1p(count) / top)) for count in counts]


def _run(report: Figures) -> Iterator[str]:
    events, dumped, stages = report["events"], report["dumped_events"], report["stages"]
    facts = [event_name(events[0]) if len(events) == 1 else counted(len(events), "event")]
    if len(events) > 1:
        facts.append(f"{len(dumped):,} with dumps")
    if report["total_tracks"] is not None:
        facts.append(counted(report["total_tracks"], "track"))
    yield f"{report['path']}: {', '.join(facts)}"
    for name, cause in report["failed"].items():
        yield f"{name} failed: {cause}"
    yield ""
    header = ("stage", "type", "cut", "edges", "kept", "tracks", "efficiency", ">1 GeV", "purity", "scores")
    yield from table(header, map(_funnel_row, stages, [None, *stages]), left=(0, 1, 9))
    legend = ["Edges and tracks are medians over events; shares are of all together."] if len(events) > 1 else []
    if sum(stage["type"] in GRAPH_BUILDERS and "efficiency" in stage for stage in stages) > 1:
        legend.append("A later pass's efficiency is of the true edges among the hits left to it.")
    if 0 < (read := max((stage["dumps"] for stage in stages), default=0)) < len(events):
        legend.append(f"What needs dumps is of {counted(read, 'event')}; --event chooses one.")
    if any(stage["scores"] for stage in stages):
        legend.append("Scores run from 0 to 1, or as logits from -12 to 12; --stage shows one in full.")
    if dumped and "truth" in report and not any("efficiency" in stage for stage in stages):
        legend.append("Each stage's efficiency and purity need dumps with edge_index, hit_id and track_id.")
    if not dumped:
        legend.append("There are no dumps: run with --dump for scores, and for each stage's efficiency and purity.")
    yield from legend


def _funnel_row(stage: Figures, before: Figures | None) -> list[str]:
    kept = None
    if before and before["events"] == stage["events"] and stage["total_edges"] < before["total_edges"]:
        kept = None if stage["type"] in GRAPH_BUILDERS else stage["total_edges"] / before["total_edges"]
    counts = stage["scores"]["counts"] if stage["scores"] else [0]
    return [
        stage_name(stage),
        stage["type"] if stage["name"] else "",
        *(number(stage[key]) for key in ("cut", "edges")),
        percent(kept),
        number(stage["tracks"]),
        *(percent(stage.get(key)) for key in ("efficiency", "efficiency_1", "purity")),
        "".join(_LEVELS[height] for height in _heights(counts, len(_LEVELS) - 1)).rstrip(),
    ]
