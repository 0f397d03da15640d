"""A run's summary, as `run`, `status` and `benchmark` print it."""

from collections import Counter
from collections.abc import Callable, Mapping
from typing import Any

import click
from rich import box
from rich.table import Column, Table

from gnnpipe.cli.terminal import plain_console
from gnnpipe.roles import released_role

Row = dict[str, Any]
Figures = Mapping[str, Callable[[Row], str]]

all_stages_option = click.option(
    "--all-stages", "--stages", "--verbose", "-v", "all_stages", is_flag=True, help="Print a row for each stage."
)


def print_stages(stages: list[Row], more: Figures | None = None) -> None:
    """Print a row for each stage that ran. `more` gives further columns, by their titles."""
    rows = [
        stage
        | {
            "number": stage["position"],
            "title": f"{stage['name']} ({stage['type']})" if stage["name"] else stage["type"],
        }
        for stage in stages
        if stage["seconds"] is not None
    ]
    _print_table(
        "", "stage", rows, {"edges": "{0[edges]:,}".format, "seconds": "{0[seconds]:.3f}".format, **(more or {})}
    )


def print_passes(stages: list[Row]) -> None:
    """Print a row for each pass that ran. A pass starts where a graph is built, and the final fit has its own row."""
    kinds = [stage.get("kind") or released_role(stage["type"]).kind for stage in stages]
    final_fit = len(stages)
    while final_fit and kinds[final_fit - 1] in ("refine", "fit"):
        final_fit -= 1
    passes: dict[int | str, list[Row]] = {}
    for position, stage in enumerate(stages):
        if stage["seconds"] is not None:
            number = "fit" if position >= final_fit else 1 + kinds[1 : position + 1].count("graph")
            passes.setdefault(number, []).append(stage)
    figures = {
        "edges built": "{0[built]}".format,
        "edges kept": "{0[kept]}".format,
        "seconds": "{0[seconds]:.3f}".format,
    }
    _print_table("pass", "stages", [_pass_row(*each) for each in passes.items()], figures)


def holdings(summary: dict[str, Any]) -> str:
    """Say what a folder holds, from a summary of at least one event."""
    has_tracks = any(event["tracks"] is not None for event in summary["per_event"])
    results = f"{summary['tracks']:,} tracks" if has_tracks else "graphs (no stage makes tracks)"
    events = f"{summary['events']:,} event{'s' if summary['events'] > 1 else ''}"
    if empty := summary["events_without_tracks"]:
        events += f" ({empty:,} without any track)"
    return f"{results} of {events}; {summary['seconds_per_event']:.3g} s an event on {summary['device']}"


def _pass_row(number: int | str, stages: list[Row]) -> Row:
    ends = {stage["position"]: stage["name"] or stage["type"] for stage in (stages[0], stages[-1])}
    edges = {"built": max(stage["edges"] for stage in stages), "kept": stages[-1]["edges"]}
    return {
        "number": number,
        "title": f"{'-'.join(map(str, ends))}: {' to '.join(ends.values())}",
        "seconds": sum(stage["seconds"] for stage in stages),
        "notes": sum((Counter(stage["notes"]) for stage in stages), Counter()),
        **{key: "" if number == "fit" else f"{count:,}" for key, count in edges.items()},
    }


def _print_table(number: str, title: str, rows: list[Row], figures: Figures) -> None:
    table = Table(Column(number, justify="right"), Column(title, overflow="fold"), box=box.SIMPLE_HEAD, show_edge=False)
    for heading in figures:
        table.add_column(heading, justify="right", no_wrap=True)
    if any(row.get("notes") for row in rows):
        table.add_column("notes (all events)", overflow="fold")
    for row in rows:
        notes = [", ".join(f"{key} {count:,}" for key, count in row["notes"].items())] if row.get("notes") else []
        table.add_row(str(row["number"]), row["title"], *(spell(row) for spell in figures.values()), *notes)
    if rows:
        plain_console().print(table)
