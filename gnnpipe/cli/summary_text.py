"""A run's summary, for the terminal."""

from typing import Any

from rich import box
from rich.table import Column, Table

from gnnpipe.cli.terminal import plain_console


def print_stages(summary: dict[str, Any]) -> None:
    stages = [stage for stage in summary["stages"] if stage["seconds"] is not None]
    has_notes = any(stage["notes"] for stage in stages)
    table = Table(
        Column("", justify="right"),
        Column("stage", overflow="fold"),
        Column("edges", justify="right", no_wrap=True),
        Column("seconds", justify="right", no_wrap=True),
        *([Column("notes (all events)", overflow="fold")] if has_notes else []),
        box=box.SIMPLE_HEAD,
        show_edge=False,
    )
    for stage in stages:
        name = f"{stage['name']} ({stage['type']})" if stage["name"] else stage["type"]
        notes = [", ".join(f"{key} {count:,}" for key, count in stage["notes"].items())] if has_notes else []
        table.add_row(str(stage["position"]), name, f"{stage['edges']:,}", f"{stage['seconds']:.3f}", *notes)
    if stages:
        plain_console().print(table)


def holdings(summary: dict[str, Any]) -> str:
    """Of a summary with events in it."""
    has_tracks = any(event["tracks"] is not None for event in summary["per_event"])
    results = f"{summary['tracks']:,} tracks" if has_tracks else "graphs (no stage makes tracks)"
    events = f"{summary['events']:,} event{'s' if summary['events'] > 1 else ''}"
    return f"{results} of {events}; {summary['seconds_per_event']:.3g} s an event on {summary['device']}"
