"""`gnnpipe report`."""

from functools import partial
from pathlib import Path

import click

from gnnpipe.cli.run_options import parse_path
from gnnpipe.errors import ConfigError

PAGE_NAME = "report.html"


@click.command("report", short_help="Write a run's report, as one HTML file.")
@click.argument("run", callback=parse_path)
@click.option(
    "--truth", metavar="EVENTS", help="The events with their truth.  [default: the run's input, if it has any]"
)
@click.option("--no-truth", is_flag=True, help="Use no truth, even if the input has it.")
@click.option("--event", metavar="NUMBER", help="The event to display.  [default: the first with dumps]")
@click.option("--events", metavar="RANGES", help="The events to read, such as 0-7,12.  [default: the first 100]")
@click.option("--output", "-o", metavar="FILE", callback=parse_path, help=f"The page.  [default: RUN/{PAGE_NAME}]")
@click.option(
    "--figures", "--plots", metavar="DIR", callback=parse_path, help="Also save each figure as a file in DIR."
)
@click.option(
    "--format",
    "formats",
    type=click.Choice(["png", "pdf", "svg"], case_sensitive=False),
    multiple=True,
    help="The figures' format; may be repeated. Without --figures, they go in RUN/figures.  [default: png]",
)
@click.option(
    "--max-edges",
    metavar="N",
    type=click.IntRange(min=1),
    default=50_000,
    show_default=True,
    help="The event display keeps at most N edges of each kind at each stage.",
)
@click.option("--replay/--no-replay", default=True, help="Rebuild the graphs to split their losses by cause.")
def command(
    run: Path,
    truth: str | None,
    no_truth: bool,
    event: str | None,
    events: str | None,
    output: Path | None,
    figures: Path | None,
    formats: tuple[str, ...],
    max_edges: int,
    replay: bool,
) -> None:
    """Write RUN/report.html: one file that works offline, with an event display, the funnel and timing.

    RUN is the output folder of `gnnpipe run`. With truth, the report adds efficiency and fakes. With dumps
    (`gnnpipe run --dump`), it adds the scores' distributions and the loss budget, and steps through the stages.
    """
    from gnnpipe.cli.evaluate import replay_graph
    from gnnpipe.event import EventRanges
    from gnnpipe.report import require_matplotlib, written
    from gnnpipe.report.findings import Request, gather
    from gnnpipe.report.page import page
    from gnnpipe.report.sections import all_charts

    if truth is not None and no_truth:
        raise click.UsageError("--truth and --no-truth exclude each other; pass one of them.")
    if figures or formats:
        require_matplotlib("--figures")
    path = _page_path(output or run)
    ranges = None if events is None else EventRanges.parse(events)
    findings = gather(
        run, Request(max_edges, truth, no_truth, ranges, event, partial(replay_graph, run) if replay else None)
    )
    for note in findings.notes:
        click.echo(f"Warning: {note}", err=True)
    with written(path, "--output") as temporary:
        temporary.write_text(page(findings), encoding="utf-8", errors="replace")
    click.echo(f"Wrote {path}")
    if figures or formats:
        from gnnpipe.report.pictures import write_pictures

        folder = figures or run / "figures"
        count = write_pictures(all_charts(findings), findings.display, folder, sorted({*formats}) or ["png"])
        click.echo(f"Wrote {count} figures into {folder}")
    if not findings.evaluation and not no_truth:
        click.echo("The report has no efficiencies: --truth EVENTS adds them.", err=True)
    if not findings.has_dumps:
        click.echo("The run has no dumps: with gnnpipe run --dump, the report shows each stage's edges.", err=True)


def _page_path(given: Path) -> Path:
    """Only an HTML file is ever replaced, so a mistyped path cannot overwrite a config or a result."""
    if given.suffix.lower() in (".html", ".htm") and not given.is_dir():
        return given
    if given.suffix.lower() in (".pdf", ".png") and not given.is_dir():
        raise ConfigError(
            f"{given}: the report is an HTML page; for its figures, pass --figures DIR --format pdf or png"
        )
    return given / PAGE_NAME
