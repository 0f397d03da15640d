"""`gnnpipe inspect`."""

import gc
from contextlib import nullcontext

import click

from gnnpipe.batch.garbage import collecting_no_garbage
from gnnpipe.errors import EventError


@click.command("inspect")
@click.argument("path")
@click.option("--truth", metavar="EVENTS", help="Events with truth, for efficiency and purity.")
@click.option("--event", metavar="N", help="One event of a run, or of the truth.")
@click.option("--stage", metavar="STAGE", help="One stage's dump of that event, or of the first, by name or position.")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object instead of tables.")
def command(path: str, truth: str | None, event: str | None, stage: str | None, as_json: bool) -> None:
    """Show what an array, a dump or a run holds.

    PATH is a .npy file (gnnpipe's or ACTS's), a stage's dump, an event's dumps, a run's output folder, a tracks
    file, or input events. The status is 1 if some of it is damaged; the rest is still shown.
    """
    # Without truth, few events are read, and collections during the imports would be a tenth of the time.
    with collecting_no_garbage() if truth is None else nullcontext():
        from gnnpipe.inspection.describe.run import describe
        from gnnpipe.inspection.describe.text import description_lines
        from gnnpipe.inspection.target import find_target
        from gnnpipe.inspection.text import json_text, page

        report = describe(find_target(path, event, stage, first_event=True), truth, event)
        gc.freeze()  # This spares the collection at exit from going through the modules.
    click.echo(json_text(report) if as_json else page(description_lines(report)))
    if report.problems:
        raise EventError(page(report.problems))
