"""`gnnpipe report`."""

from functools import partial
from pathlib import Path

import click

from gnnpipe.cli.run_options import parse_path
from gnnpipe.errors import ConfigError

PAGE_NAME, COMPARISON_NAME = "report.html", "comparison.html"


@click.command("report", short_help="Write a report of runs or of a training, as one HTML file.")
@click.argument("run", callback=parse_path)
@click.argument("others", metavar="[RUN]...", nargs=-1)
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
    others: tuple[str, ...],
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

    With several RUNs, it compares them in comparison.html; any of them may be other tracks that `gnnpipe evaluate`
    reads, such as ACTS's. For the output folder of `gnnpipe train`, it draws the training's curves.
    """
    from gnnpipe.evaluation.text import printable
    from gnnpipe.event import EventRanges
    from gnnpipe.inspection.scoring import replay_graph
    from gnnpipe.report import require_matplotlib, written
    from gnnpipe.report.comparison_page import compared, comparison_page
    from gnnpipe.report.findings import Request, gather
    from gnnpipe.report.run_page import run_page
    from gnnpipe.report.training_page import holds_a_training, training_page

    if truth is not None and no_truth:
        raise click.UsageError("--truth and --no-truth exclude each other; pass one of them.")
    if figures or formats:
        require_matplotlib("--figures")
    runs, ranges = (
        [run, *map(Path, others)],
        None if events is None else EventRanges.parse(events),
    )
    home = next((each for each in runs if (each / "config.yaml").is_file()), Path()) if others else run
    path = _page_path(output or home, COMPARISON_NAME if others else PAGE_NAME)
    if others:
        _refuse({"--no-truth": no_truth, "--event": event}, "a comparison")
        page = comparison_page(compared(runs, truth, ranges))
    elif holds_a_training(run):
        _refuse({"--truth": truth, "--event": event, "--events": events}, "a training's report")
        page = training_page(run)
    else:
        replayer = partial(replay_graph, run) if replay else None
        page = run_page(gather(run, Request(max_edges, truth, no_truth, ranges, event, replayer, output and path)))
    for warning in page.warnings:
        click.echo(f"Warning: {printable(warning)}", err=True)
    with written(path, "--output") as temporary:
        temporary.write_text(page.html(), encoding="utf-8", errors="replace")
    click.echo(f"Wrote {path}")
    if figures or formats:
        from gnnpipe.report.pictures import write_pictures

        folder = figures or home / ("comparison-figures" if others else "figures")
        count = write_pictures(page.charts, page.display, folder, sorted({*formats}) or ["png"])
        click.echo(f"Wrote {count} figures into {folder}")
    for hint in page.hints:
        click.echo(hint, err=True)


def _refuse(options: dict[str, object], kind: str) -> None:
    if given := [flag for flag, value in options.items() if value]:
        raise click.UsageError(f"{given[0]} does not apply to {kind}; leave it out.")


def _page_path(given: Path, name: str) -> Path:
    """Only an HTML file is ever replaced, so a mistyped path cannot overwrite a config or a result."""
    if given.suffix.lower() in (".html", ".htm") and not given.is_dir():
        return given
    if given.suffix.lower() in (".pdf", ".png") and not given.is_dir():
        raise ConfigError(
            f"{given}: the report is an HTML page; for its figures, pass --figures DIR --format pdf or png"
        )
    return given / name
