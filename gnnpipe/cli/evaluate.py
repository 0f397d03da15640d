"""`gnnpipe evaluate`."""

import json
import math
import os
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

if TYPE_CHECKING:
    from gnnpipe.evaluation.criteria import MatchRule
    from gnnpipe.event import Array
    from gnnpipe.io.snapshot import Snapshot


class _Number(click.FloatRange):
    """FloatRange lets NaN through."""

    name = "number"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> float:
        number: float = super().convert(value, param, ctx)
        if math.isnan(number):
            self.fail(f"{value!r} is not a number.", param, ctx)
        return number


def _volumes(context: click.Context, parameter: click.Parameter, text: str | None) -> tuple[int, ...]:
    try:
        return () if text is None else tuple(int(word) for word in text.split(","))
    except ValueError:
        raise click.BadParameter(f"{text!r} is not a list of volume ids such as 7,8,9.") from None


def replay_graph(run: Path, position: int, dump: "Snapshot") -> dict[str, "Array"]:
    """Import torch only once there is a stage to replay."""
    from gnnpipe.inspection.rerun import graph_parts

    return graph_parts(run, position, dump)


@click.command("evaluate", context_settings={"show_default": True})
@click.argument("events")
@click.argument("tracks", type=click.Path(path_type=Path))
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object instead of tables.")
@click.option("--events", "chosen", metavar="RANGES", help="Only the events of these numbers, such as 8-9 or 0-3,7.")
@click.option(
    "--config",
    metavar="CONFIG",
    help="Read EVENTS by this config's `table`, `detector` and `limits`. Default: those of the run in TRACKS.",
)
@click.option("--set", "overrides", metavar="KEY=VALUE", multiple=True, help="Such as table.columns.particle_id=pid.")
@click.option("--min-pt", type=_Number(0, math.inf, max_open=True), default=0.0, help="Targets' least pT, in GeV.")
@click.option("--max-eta", type=_Number(0, min_open=True), default=4.0, help="Targets' greatest |eta|.")
@click.option("--min-layers", type=click.IntRange(1), default=3, help="Targets' fewest layers with a hit.")
@click.option("--min-hits", type=click.IntRange(1), default=1, help="Targets' fewest hits.")
@click.option("--max-radius", type=_Number(0), help="Targets' greatest production radius, in mm.")
@click.option("--primaries", is_flag=True, help="The same as --max-radius 1.")
@click.option(
    "--match",
    type=click.Choice(["double", "track", "particle", "perfect"]),
    default="double",
    help="Whose hits must be mostly in common: both's, the track's or the particle's; or all of both's.",
)
@click.option("--match-fraction", type=_Number(0.5, 1, max_open=True), default=0.5, help="The share to exceed.")
@click.option("--min-track-hits", type=click.IntRange(1), default=3, help="Shorter tracks are ignored.")
@click.option(
    "--volumes",
    metavar="ID,...",
    callback=_volumes,
    help="Also score these volumes alone. Default: the fully labelled ones, if any hits are unlabelled.",
)
@click.option(
    "--field",
    type=_Number(0, math.inf, min_open=True, max_open=True),
    help="Tesla, to estimate tracks' pT. Default: calibrated on the matched tracks.",
)
@click.option("--dumps/--no-dumps", default=True, help="Score each stage in TRACKS/dump, and give the loss budget.")
@click.option("--replay/--no-replay", default=True, help="Run layer_graph again, to tell its windows from its cuts.")
@click.option(
    "--plots",
    metavar="DIR",
    type=click.Path(file_okay=False, path_type=Path),
    help="Draw efficiency and fakes into DIR/efficiency.png.",
)
def command(
    events: str,
    tracks: Path,
    as_json: bool,
    chosen: str | None,
    config: str | None,
    overrides: tuple[str, ...],
    min_pt: float,
    max_eta: float,
    min_layers: int,
    min_hits: int,
    max_radius: float | None,
    primaries: bool,
    match: "MatchRule",
    match_fraction: float,
    min_track_hits: int,
    volumes: tuple[int, ...],
    field: float | None,
    dumps: bool,
    replay: bool,
    plots: Path | None,
) -> None:
    """Score tracks against truth.

    EVENTS is a folder, file or glob of events with truth, in any input format. TRACKS is a run's output folder, or a
    folder, file or glob of tracks in any output format or in one of ACTS's own.
    """
    from rich.console import Console

    from gnnpipe.cli.event_reading import event_reading
    from gnnpipe.errors import EventError
    from gnnpipe.evaluation.criteria import PRIMARY_RADIUS, Matching, Selection
    from gnnpipe.evaluation.evaluate import Options, score_run
    from gnnpipe.evaluation.json_form import json_form
    from gnnpipe.evaluation.text import render
    from gnnpipe.event import EventRanges
    from gnnpipe.limits import applying_limits
    from gnnpipe.report import require_matplotlib

    if primaries and max_radius is not None:
        raise click.UsageError("--primaries sets --max-radius; pass one of them.")
    if max_radius is None:
        max_radius = PRIMARY_RADIUS if primaries else math.inf
    selection = Selection(min_pt, max_eta, min_layers, min_hits, max_radius)
    matching = Matching(match, match_fraction, min_track_hits)
    if plots:
        require_matplotlib()
    tracks = Path(os.path.expanduser(tracks))  # noqa: PTH111 (Path.expanduser raises on an unknown user)
    reading = event_reading(tracks, config, overrides)
    options = Options(
        selection,
        matching,
        volumes,
        field,
        dumps,
        replay=partial(replay_graph, tracks) if replay else None,
        table=reading.table,
        detector=reading.detector,
        events=None if chosen is None else EventRanges.parse(chosen),
        expected=reading.events,
    )
    with applying_limits(reading.limits):
        evaluation = score_run(events, tracks, options)

    if as_json:
        click.echo(json.dumps(json_form(evaluation), allow_nan=False))
    else:
        Console(highlight=False).print(*render(evaluation))
    if plots:
        from gnnpipe.report.pictures import write_plots

        click.echo(f"Wrote {write_plots(evaluation, plots)}", err=True)
    for name, cause in evaluation.failed.items():
        click.echo(f"{name}: {cause}", err=True)
    if failures := len(evaluation.failed):
        raise EventError(f"the figures leave out {failures} of {failures + len(evaluation.events)} events")
