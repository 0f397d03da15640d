"""`gnnpipe status`."""

from datetime import timedelta
from pathlib import Path
from textwrap import shorten
from typing import Any

import click

from gnnpipe.batch.garbage import collecting_no_garbage
from gnnpipe.cli.run_options import parse_path
from gnnpipe.cli.summary_text import all_stages_option, holdings, print_passes, print_stages

SHOWN = 20
COUNTS = "Events: {done:,} done, {failed:,} failed, {missing:,} missing, of {total:,}."


@click.command("status", short_help="Say how far a run has got.")
@click.argument("output", metavar="OUT", callback=parse_path, default="out")
@click.option("--json", "as_json", is_flag=True, help="Print JSON, with every event and the merged summary.")
@all_stages_option
def command(output: Path, as_json: bool, all_stages: bool) -> None:
    """Count the events in the output folder OUT that are done, failed and missing, over all shards.

    It changes nothing, and may be called while jobs are running.
    """
    from pydantic_core import to_json

    from gnnpipe.batch.status import status
    from gnnpipe.io.run.folder import OutputFolder

    with collecting_no_garbage():
        report = status(OutputFolder(output.expanduser()))
    if as_json:
        click.echo(to_json(report, indent=2).decode())
    else:
        (print_stages if all_stages else print_passes)(report["summary"]["stages"])
        _print_report(report)


def _print_report(report: dict[str, Any]) -> None:
    from gnnpipe.event import EventRanges

    click.echo(COUNTS.format(**report))
    if report["done"]:
        click.echo(f"{report['output']} holds {holdings(report['summary'])}.")
    if rate := report["throughput"]["events_per_second"]:
        busy, left = (timedelta(seconds=round(each)) for each in (report["done"] / rate, report["missing"] / rate))
        rest = f" At that rate, the missing ones take {left}." if report["missing"] else ""
        click.echo(f"Throughput: {rate:.3g} events a second, over {busy} of work.{rest}")
    _list("Failed", [f"{each['event']}: {each['cause']}" for each in report["failed_events"]])
    if report["missing"]:
        click.echo(f"Missing: {_shortened(report['missing_ranges'])}")
    started = sorted(report["started_events"], key=lambda each: -each["tries"])
    _list("Of those, running or interrupted", ["{event}: try {tries}, on {host}".format(**each) for each in started])
    if report["shards"] > 1 and (unfinished := report["unfinished_shards"]):
        click.echo(f"Unfinished shards, of {report['shards']}: {_shortened(str(EventRanges.of(unfinished)))}")


def _list(title: str, lines: list[str]) -> None:
    more = [f"and {len(lines) - SHOWN:,} more, which --json lists"] if len(lines) > SHOWN else []
    if lines:
        click.echo("\n  ".join([f"{title}:", *lines[:SHOWN], *more]))


def _shortened(ranges: str) -> str:
    return shorten(ranges[:1000].replace(",", ", "), 200, placeholder=" ...")
