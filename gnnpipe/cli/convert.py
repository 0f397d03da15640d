"""`gnnpipe convert`."""

from collections import Counter
from pathlib import Path
from typing import Any

import click

from gnnpipe.cli.run_options import parse_path


@click.command("convert", short_help="Write events as Parquet that loads quickly.")
@click.argument("places", metavar="EVENTS DIR", nargs=-1, type=click.Path(path_type=Path))
@click.option("--input", metavar="PATH", callback=parse_path, help="The events, in place of EVENTS.")
@click.option("--output", metavar="DIR", callback=parse_path, help="Where they go, in place of DIR.")
@click.option("--events", metavar="0-7,12", help="Only the events of these numbers.")
@click.option("--config", metavar="CONFIG", help="Read the events by this config's table, detector and limits.")
@click.option(
    "--set", "overrides", metavar="KEY=VALUE", multiple=True, help="Change one of those: table.units.length=cm"
)
@click.option("--no-truth", is_flag=True, help="Leave the truth out.")
@click.option(
    "--cluster-features", is_flag=True, help="Also store Exa.TrkX's features of the cells, for outside models."
)
@click.option("--threads", metavar="N", type=click.IntRange(min=1), help="Convert so many events at once.")
@click.option("--overwrite", is_flag=True, help="Replace the events that are in DIR already.")
def command(places: tuple[Path, ...], **flags: Any) -> None:
    """Write EVENTS, in any format, into DIR as Parquet, with their cluster shapes and their truth.

    Every command reads DIR as it would read EVENTS, and gives the same results. Running this again does only what is
    missing. The exit status is 1 if some event failed.
    """
    given = list(places)
    source, output = (flags[key] or (given.pop(0) if given else None) for key in ("input", "output"))
    if given or not source or not output:
        raise click.UsageError("Give the events and a folder to write to, as in: gnnpipe convert events converted")

    from gnnpipe.cli import terminal
    from gnnpipe.cli.event_reading import event_reading
    from gnnpipe.convert import Conversion
    from gnnpipe.errors import EventError, GnnpipeError
    from gnnpipe.event import EventRanges
    from gnnpipe.tensor.threads import limit_threads, usable_threads

    reading, threads = event_reading(None, flags["config"], flags["overrides"]), usable_threads(flags["threads"])
    limit_threads(threads)
    settings = reading.detector, reading.table, reading.limits, not flags["no_truth"], flags["cluster_features"]
    conversion, console = Conversion(output.expanduser(), *settings), terminal.plain_console(stderr=True)
    counts: Counter[str] = Counter()
    with terminal.showing_log(console), terminal.progress_bar(console, "events") as progress:
        sources = conversion.find(source, None if flags["events"] is None else EventRanges.parse(flags["events"]))
        try:
            for outcome in conversion.run(sources, threads, flags["overwrite"]):
                if isinstance(outcome, EventError):
                    console.print(f"Error: {outcome}", soft_wrap=True)
                counts["failed" if isinstance(outcome, EventError) else outcome] += 1
                progress(counts.total(), len(sources))
        except OSError as error:
            remedy = "fix that, and repeat the command to resume"
            raise GnnpipeError(f"cannot write to {output}: {error.strerror or error}; {remedy}") from error
    click.echo(f"Events: {', '.join(f'{count:,} {what}' for what, count in sorted(counts.items()))}.")
    if counts["failed"]:
        click.get_current_context().exit(1)
