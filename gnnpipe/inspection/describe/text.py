"""What `gnnpipe inspect` prints."""

import math
from collections.abc import Iterator
from dataclasses import astuple
from itertools import pairwise

from gnnpipe.event import EventRanges, event_name
from gnnpipe.inspection.describe.arrays import ArrayFacts, Details, Ranges
from gnnpipe.inspection.describe.funnel import FunnelRow
from gnnpipe.inspection.describe.histogram import Histogram
from gnnpipe.inspection.describe.run import Description, DumpFacts, RunFacts, TruthFacts
from gnnpipe.inspection.text import PARTLY_LABELLED, counted, number, percent, stage_label, stage_name, table
from gnnpipe.io.run.finished import StageInfo

_BAR = 40
_LEVELS = " ▁▂▃▄▅▆▇█"
_TRACK_RATES = {"eff_1": "efficiency above 1 GeV", "eff_0.9": "above 0.9 GeV", "eff_0": "at any pT", "fake": "fakes"}


def description_lines(report: Description) -> Iterator[str]:
    if isinstance(report.content, RunFacts):
        yield from _run(report, report.content)
    elif isinstance(report.content, DumpFacts):
        yield from _dump(report, report.content)
    else:
        yield str(report.path)
        yield from _arrays({report.path.name: report.content} if report.content else {})
    yield from _details(report)
    yield from _truth(report.truth or TruthFacts())


def _truth(truth: TruthFacts) -> Iterator[str]:
    if truth.census:
        particles, noise, unlabelled = map(counted, truth.census.values(), ("particle", "noise hit", "unlabelled hit"))
        yield from ("", f"Truth: {particles} with hits, {noise}, {unlabelled}.")
    if edges := truth.edges:
        efficiency, hard, purity = (percent(rate) or "undefined" for rate in astuple(edges.rates))
        true = counted(edges.true_edges, "true edge")
        yield f"Edges against truth: efficiency {efficiency} of {true} ({hard} above 1 GeV), purity {purity}."
    if tracks := truth.tracks:
        parts = [f"{label} {percent(tracks.values[key]) or 'undefined'}" for key, label in _TRACK_RATES.items()]
        yield f"Tracks against truth: {', '.join(parts)}."
        if tracks.partly_labelled:
            yield PARTLY_LABELLED


def _dump(report: Description, dump: DumpFacts) -> Iterator[str]:
    facts = [] if dump.event is None else [event_name(dump.event)]
    if dump.stage is not None:
        facts.append(f"after {stage_label(StageInfo(dump.stage, dump.type or '', dump.name))}")
    sizes = {"node": dump.nodes, "edge": dump.edges, "cell": dump.cells}
    facts += [counted(size, noun) for noun, size in sizes.items() if size is not None]
    yield f"{report.path}: {', '.join(facts) or counted(len(dump.arrays), 'array')}"
    if dump.events and len(dump.events) > 1:
        yield f"It has events {EventRanges.of(dump.events)}; --event chooses another."
    yield from ("", *_arrays(dump.arrays))
    if dump.omitted:
        yield f"  Not dumped: {', '.join(dump.omitted)}"
    for name, array in dump.arrays.items():
        yield from _details(array, f"{name}: ")


def _arrays(arrays: dict[str, ArrayFacts]) -> Iterator[str]:
    def cells(ranges: Ranges | None) -> list[str]:
        return [number(getattr(ranges, key, None)) for key in ("min", "max", "mean", "nan", "inf")]

    rows = []
    for name, facts in arrays.items():
        shape = f"[{','.join(map(str, facts.shape))}]"
        rows.append([name, shape, facts.dtype, *cells(None if facts.columns else facts.ranges)])
        rows += [[f"  {column.name}", "", "", *cells(column)] for column in facts.columns or ()]
    return table(("array", "shape", "dtype", "min", "max", "mean", "NaN", "inf"), rows, left=(0, 1, 2))


def _details(facts: Details, owner: str = "") -> Iterator[str]:
    if graph := facts.graph:
        yield ""
        yield (
            f"{owner}Graph: {counted(graph.edges, 'edge')} on {counted(graph.nodes, 'node')}; "
            f"{counted(graph.self_loops, 'self-loop')}, {counted(graph.duplicate_edges, 'duplicate edge')}, "
            f"{counted(graph.reversed_edges, 'pair')} in both directions."
        )
        degree = "{min:,} to {max:,}, mean {mean:.2f} (at most {max_in:,} in, {max_out:,} out)".format(**graph.degree)
        yield f"Degree: {degree}; {counted(graph.isolated_nodes, 'isolated node')}."
        if graph.out_of_range_edges:
            yield f"Out of range: {counted(graph.out_of_range_edges, 'edge')}, to nodes that do not exist."
    if facts.scores:
        yield from ("", *_histogram(f"{owner}Scores", facts.scores))
    if tracks := facts.tracks:
        low, mean, high = (number(value, 3) for value in tracks.hits_per_track.values())
        lengths = f"; {low} to {high} hits each, mean {mean}" if tracks.tracks else ""
        yield ""
        yield f"{owner}Tracks: {tracks.tracks:,}, on {tracks.hits_on_tracks:,} of {tracks.hits:,} hits{lengths}."


def _histogram(title: str, scores: Histogram) -> Iterator[str]:
    counts, edges = scores.counts, scores.bin_edges
    if not any(counts):
        yield f"{title}: {'all NaN' if scores.nan else 'none'}."
        return
    left_out = f", without {scores.nan:,} NaN" if scores.nan else ""
    yield f"{title} ({scores.kind or 'kind unknown'}{left_out}; the bars are logarithmic)"
    bins = [f"{low:g} to {high:g}" for low, high in pairwise(edges)]
    if scores.kind == "logits":
        bins[0], bins[-1] = f"below {edges[1]:g}", f"from {edges[-2]:g}"
    parts = [list(map(number, each)) if each else [""] * len(bins) for each in (counts, scores.true, scores.false)]
    bars = ["█" * height for height in _heights(counts, _BAR)]
    yield from table(("score", "edges", "true", "false", ""), zip(bins, *parts, bars, strict=True), left=(4,))


def _heights(counts: list[int], most: int) -> list[int]:
    top = math.log1p(max(counts)) or 1
    return [math.ceil(most * (math.log1p(count) / top)) for count in counts]


def _run(report: Description, run: RunFacts) -> Iterator[str]:
    events, dumped, rows = run.events, run.dumped_events, run.stages
    facts = [event_name(events[0]) if len(events) == 1 else counted(len(events), "event")]
    if len(events) > 1:
        facts.append(f"{len(dumped):,} with dumps")
    if run.total_tracks is not None:
        facts.append(counted(run.total_tracks, "track"))
    yield f"{report.path}: {', '.join(facts)}"
    yield from (f"{name} failed: {cause}" for name, cause in run.failed.items())
    header = ("stage", "type", "cut", "edges", "kept", "tracks", "efficiency", ">1 GeV", "purity", "scores")
    yield from ("", *table(header, map(_funnel_row, rows, [None, *rows]), left=(0, 1, 9)))
    if len(events) > 1:
        yield "Edges and tracks are medians over events. The percentages are of all events together."
    if sum(row.stage.role.kind == "graph" for row in rows if row.rates) > 1:
        yield "A later pass's efficiency counts the true edges among the hits left to it."
    if 0 < (read := max((row.dumps for row in rows), default=0)) < len(events):
        yield f"The columns that need dumps are from {counted(read, 'event')}; --event chooses one."
    if any(row.scores for row in rows):
        yield "Scores run from 0 to 1, or as logits from -12 to 12; --stage shows one in full."
    if dumped and report.truth and not any(row.rates for row in rows):
        yield "Each stage's efficiency and purity need dumps with edge_index, hit_id and track_id."
    if not dumped:
        yield "There are no dumps: run with --dump for scores, and for each stage's efficiency and purity."


def _funnel_row(row: FunnelRow, before: FunnelRow | None) -> list[str]:
    kept = None
    if before and before.events == row.events and row.total_edges < before.total_edges:
        kept = None if row.stage.role.kind == "graph" else row.total_edges / before.total_edges
    heights = _heights(row.scores.counts if row.scores else [0], len(_LEVELS) - 1)
    return [
        stage_name(row.stage),
        row.stage.type if row.stage.name else "",
        *(number(row.cut), number(row.edges), percent(kept), number(row.tracks)),
        *map(percent, astuple(row.rates) if row.rates else [None] * 3),
        "".join(_LEVELS[height] for height in heights).rstrip(),
    ]
