"""`gnnpipe evaluate`."""

import json
import math
import os
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

if TYPE_CHECKING:
    from gnnpipe.evaluation.compare import Comparison
    from gnnpipe.evaluation.results import Evaluation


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


@click.command("evaluate", context_settings={"show_default": True})
@click.argument("events")
@click.argument("tracks", nargs=-1, required=True, type=click.Path(path_type=Path))
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object instead of tables.")
@click.option("--events", "chosen", metavar="RANGES", help="Only the events of these numbers, such as 8-9 or 0-3,7.")
@click.option(
    "--config",
    metavar="CONFIG",
    help="Read EVENTS by this config's `table`, `detector` and `limits`. Default: those of the run in TRACKS.",
)
@click.option("--set", "overrides", metavar="KEY=VALUE", multiple=True, help="Such as table.columns.particle_id=pid.")
@click.option("--min-pt", type=_Number(0, math.inf, max_open=True), help="A target's pT must be above this, in GeV.")
@click.option(
    "--max-eta", type=_Number(0, min_open=True), help="A target's |eta| must be below this. Default: 4 in a barrel."
)
@click.option("--min-layers", type=click.IntRange(1), help="A target must have hits in this many layers. Default: 3.")
@click.option("--min-hits", type=click.IntRange(1), help="A target must have this many hits.")
@click.option("--max-radius", type=_Number(0), help="A target must be produced within this many mm of the beam.")
@click.option("--primaries", is_flag=True, help="The same as --max-radius 1.")
@click.option(
    "--match",
    "--matching",
    "matching",
    type=click.Choice(["double", "track", "particle", "perfect", "lhcb"]),
    default="double",
    help="track: most of the track's hits are the particle's. particle: most of the particle's hits are on the track. "
    "double: both. perfect: they have the same hits. lhcb: LHCb's rule, targets and figures.",
)
@click.option("--match-fraction", type=_Number(0.5, 1, max_open=True), help="The share to exceed. Default: 0.5.")
@click.option("--min-track-hits", type=click.IntRange(1), help="Shorter tracks are ignored. Default: 3.")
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
@click.option(
    "--replay/--no-replay",
    default=True,
    help="Build the graphs again, to tell losses to their windows, shape cut and gate apart.",
)
@click.option(
    "--plots",
    metavar="DIR",
    type=click.Path(file_okay=False, path_type=Path),
    help="Draw efficiency and fakes into DIR/efficiency.png.",
)
@click.option(
    "--tables",
    metavar="DIR",
    type=click.Path(file_okay=False, path_type=Path),
    help="Write tracks.parquet and particles.parquet into DIR, which say which particle each track is.",
)
def command(
    events: str,
    tracks: tuple[Path, ...],
    as_json: bool,
    chosen: str | None,
    config: str | None,
    overrides: tuple[str, ...],
    primaries: bool,
    volumes: tuple[int, ...],
    field: float | None,
    dumps: bool,
    replay: bool,
    plots: Path | None,
    tables: Path | None,
    **choices: Any,
) -> None:
    """Score tracks against truth, or compare several runs.

    EVENTS is a folder, file or glob of events with truth, in any input format. TRACKS is a run's output folder, or a
    folder, file or glob of tracks in any output format or in one of ACTS's own. Several TRACKS are compared with the
    first, on the events that all of them have. Put a glob in quotes.
    """
    from gnnpipe.cli.event_reading import event_reading
    from gnnpipe.evaluation.compare import compare_runs
    from gnnpipe.evaluation.criteria import PRIMARY_RADIUS
    from gnnpipe.evaluation.evaluate import Options, score_run
    from gnnpipe.evaluation.targets import Choices
    from gnnpipe.event import EventRanges
    from gnnpipe.inspection.scoring import replay_graph
    from gnnpipe.limits import applying_limits
    from gnnpipe.report import require_matplotlib

    if primaries and choices["max_radius"] is not None:
        raise click.UsageError("--primaries sets --max-radius; pass one of them.")
    if plots:
        require_matplotlib()
    wanted = replace(Choices(**choices), max_radius=PRIMARY_RADIUS) if primaries else Choices(**choices)
    paths = [Path(os.path.expanduser(path)) for path in tracks]  # noqa: PTH111 (Path's raises on an unknown user)
    readings = {path: event_reading(path, config, overrides) for path in paths}

    def options(path: Path) -> Options:
        # ACTS's tracks have no config, so the events are then read as the other runs read them.
        reading = next((each for each in (readings[path], *readings.values()) if each.table), readings[path])
        return Options(
            wanted,
            volumes,
            field,
            # A comparison prints no budget, so its dumps are read only for the outputs that hold one.
            dumps=dumps and (len(paths) == 1 or as_json or tables is not None),
            replay=partial(replay_graph, path) if replay else None,
            table=reading.table,
            detector=reading.detector,
            events=None if chosen is None else EventRanges.parse(chosen),
            expected=readings[path].events,
            tables=tables is not None,
        )

    with applying_limits(readings[paths[0]].limits):
        result = compare_runs(events, paths, options) if paths[1:] else score_run(events, paths[0], options(paths[0]))
    _deliver(result, as_json, plots, tables)


def _deliver(result: "Evaluation | Comparison", as_json: bool, plots: Path | None, tables: Path | None) -> None:
    from gnnpipe.cli.terminal import plain_console
    from gnnpipe.errors import EventError
    from gnnpipe.evaluation.compare_text import render_comparison
    from gnnpipe.evaluation.json_form import json_form
    from gnnpipe.evaluation.results import Evaluation
    from gnnpipe.evaluation.tables import Tables
    from gnnpipe.evaluation.text import render

    names = [] if isinstance(result, Evaluation) else [run.name for run in result.runs]
    evaluations = [result] if isinstance(result, Evaluation) else [run.evaluation for run in result.runs]
    try:  # The files come first, since printing ends the command if its reader has gone, as after `| head`.
        if tables:
            written = Tables.joined([each.tables for each in evaluations if each.tables], names).write(tables)
            click.echo(f"Wrote {' and '.join(map(str, written))}", err=True)
        if plots:
            from gnnpipe.report.pictures import write_plots

            click.echo(f"Wrote {write_plots(result, plots)}", err=True)
    finally:
        if as_json:
            click.echo(json.dumps(json_form(result), allow_nan=False))
            for warning in result.warnings:
                click.echo(f"Warning: {warning}", err=True)
        else:
            console = plain_console()
            for part in render(result) if isinstance(result, Evaluation) else render_comparison(result):
                console.print(part)
    failed = {name: cause for each in evaluations for name, cause in each.failed.items()}
    for name, cause in failed.items():
        click.echo(f"{name}: {cause}", err=True)
    if failed:
        raise EventError(f"the figures leave out {len(failed)} of {len(failed) + len(evaluations[0].events)} events")
