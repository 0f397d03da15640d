"""`gnnpipe diff`."""

import math

import click


def _finite(context: click.Context, parameter: click.Parameter, value: float | None) -> float | None:
    if value is not None and not math.isfinite(value):
        raise click.BadParameter(f"{value} is not a finite number.")
    return value


_SIZE, _SHARE = click.FloatRange(0), click.FloatRange(0, 1)


@click.command("diff", context_settings={"show_default": True})
@click.argument("a")
@click.argument("b")
@click.option(
    "--atol",
    "--tolerance",
    "--score-tolerance",
    type=_SIZE,
    default=1e-4,
    callback=_finite,
    help="Scores and other floats may differ by this much; 0 demands equality.",
)
@click.option("--rtol", type=_SIZE, default=0.0, callback=_finite, help="The relative tolerance, added to --atol.")
@click.option(
    "--edge-tolerance", type=_SHARE, default=0.0, callback=_finite, help="The share of edges that may differ."
)
@click.option(
    "--track-tolerance", type=_SHARE, default=0.0, callback=_finite, help="The share of tracks that may differ."
)
@click.option("--undirected", is_flag=True, help="Take an edge and its reverse for the same.")
@click.option("--cut", type=float, callback=_finite, help="In two arrays or dumps, no edge may cross this score.")
@click.option("--event", metavar="N", help="One event of both runs.")
@click.option("--stage", metavar="STAGE", help="One stage's dumps of that event, by name or position.")
@click.option("--show", type=click.IntRange(0), default=5, help="How many edges and tracks to list.")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object instead of tables.")
def command(
    a: str,
    b: str,
    atol: float,
    rtol: float,
    edge_tolerance: float,
    track_tolerance: float,
    undirected: bool,
    cut: float | None,
    event: str | None,
    stage: str | None,
    show: int,
    as_json: bool,
) -> None:
    """Show where two arrays, dumps or runs differ.

    Edges are compared by their hits' ids, whatever their order, and tracks by their hits, whatever their numbers.
    The status is 0 if A and B are the same, 1 if they differ, and 2 if they cannot be compared.
    """
    from gnnpipe.errors import ConfigError, EventError
    from gnnpipe.inspection.diff.results import Tolerances
    from gnnpipe.inspection.diff.runs import diff
    from gnnpipe.inspection.diff.text import difference_lines
    from gnnpipe.inspection.target import find_target
    from gnnpipe.inspection.text import json_text, page

    within = Tolerances(atol, rtol, edge_tolerance, track_tolerance, undirected, show)
    try:
        report = diff(find_target(a, event, stage), find_target(b, event, stage), within, cut)
    except (EventError, OSError) as error:
        # Status 1 would say that they differ.
        raise ConfigError(str(error)) from error
    click.echo(json_text(report) if as_json else page(difference_lines(report)))
    click.get_current_context().exit(0 if report.content.same else 1)
