"""`gnnpipe explain`."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

if TYPE_CHECKING:
    from gnnpipe.evaluation.criteria import MatchRule


@click.command("explain")
@click.argument("run")
@click.option("--event", metavar="N", help="The event's number or name. A run of one event needs none.")
@click.option("--particle", metavar="ID", type=int, help="A particle, by its id in the truth.")
@click.option("--track", metavar="ID", type=int, help="A track, by its number in the tracks file.")
@click.option("--hit", metavar="ID", type=int, help="A hit, by its id in the input.")
@click.option("--truth", metavar="EVENTS", help="Events with truth. By default, the run's input.")
@click.option(
    "--match",
    "--matching",
    "matching",
    type=click.Choice(["double", "track", "particle", "perfect", "lhcb"]),
    default="double",
    help="When a particle counts as found, as in gnnpipe evaluate.",
)
@click.option("--replay/--no-replay", default=True, help="Run stages again, in memory, where dumps are missing.")
@click.option("--threads", type=click.IntRange(1), help="Bounds a replay's threads.")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object instead of tables.")
def command(
    run: str,
    event: str | None,
    particle: int | None,
    track: int | None,
    hit: int | None,
    truth: str | None,
    matching: "MatchRule",
    replay: bool,
    threads: int | None,
    as_json: bool,
) -> None:
    """Tell what became of a particle, a track or a hit.

    It shows the hits, each edge's score at every stage, the stage that lost it and why, and the rival that won.
    RUN is the output folder of gnnpipe run, and is only read.
    """
    from gnnpipe.errors import ConfigError, EventError
    from gnnpipe.inspection.explain.history import read_history
    from gnnpipe.inspection.explain.story import Explainer
    from gnnpipe.inspection.explain.text import explanation_lines
    from gnnpipe.inspection.labels import find_truth
    from gnnpipe.inspection.target import find_run
    from gnnpipe.inspection.text import json_text, page

    asked = {
        kind: value for kind, value in {"particle": particle, "track": track, "hit": hit}.items() if value is not None
    }
    if len(asked) != 1:
        raise click.UsageError("Pass one of --particle, --track and --hit.")
    folder, inside = find_run(run)
    number = folder.find_event(inside if event is None else event)
    sources = find_truth(folder, truth)
    if number not in sources and (truth is not None or particle is not None):
        raise ConfigError(f"{truth or f'the input of {run}'} has no truth for event {number}; pass --truth EVENTS")
    labels, notes = None, []
    try:
        labels = sources.read(number, matching) if number in sources else None
    except EventError as error:
        if truth is not None or particle is not None:
            raise
        notes.append(f"The input's truth is left out: {error}.")
    history = read_history(folder, number, replay, threads, Path(truth) if truth else None)
    history.notes += notes
    ((kind, value),) = asked.items()
    story = getattr(Explainer(history, labels), kind)(value)
    click.echo(json_text(story) if as_json else page(explanation_lines(story)))
