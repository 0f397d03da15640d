"""Lays a comparison of runs out for a terminal or a page."""

import textwrap
from collections.abc import Iterator
from string import ascii_uppercase

from rich.console import RenderableType
from rich.text import Text

from gnnpipe.evaluation.compare import FEWEST_PAIRED_EVENTS, Comparison, Difference
from gnnpipe.evaluation.rates import rate_digits
from gnnpipe.evaluation.text import definitions, headline_rates, new_table, printable, rate_text

COMPARISON_LEGEND = (
    "The errors of the efficiencies' differences are paired: they come from the particles that only one of the two "
    f"runs found. The other differences are paired by event, given {FEWEST_PAIRED_EVENTS} or more events. Otherwise "
    "they are marked *, and have the two runs' errors in quadrature."
)
_LISTED = 5


def letter(run: int) -> str:
    return ascii_uppercase[run] if run < len(ascii_uppercase) else f"#{run + 1}"


def comparison_rows(comparison: Comparison, region: int) -> tuple[list[str], list[list[str]]]:
    """Return the header and the rows for one of the evaluations' regions. The runs are called A, B and so on."""
    runs = comparison.runs
    header = ["figure", *map(letter, range(len(runs))), *(f"{letter(at)} − A" for at in range(1, len(runs)))]
    rows = []
    for key in headline_rates(runs[0].evaluation.regions[region]):
        values = (rate_text(run.evaluation.regions[region].rates[key].value) for run in runs)
        rows.append([key, *values, *(_difference_text(run.differences[region].get(key)) for run in runs[1:])])
    return header, rows


def _difference_text(difference: Difference | None) -> str:
    if difference is None:
        return "-"
    if not difference.value and not difference.error:
        return "same"
    digits = rate_digits(difference.error or abs(difference.value))
    error = f" ± {difference.error:.{digits}f}{'' if difference.paired_by else '*'}" if difference.error else ""
    return f"{difference.value:+.{digits}f}{error}"


def render_comparison(comparison: Comparison) -> Iterator[RenderableType]:
    runs, first = comparison.runs, comparison.runs[0].evaluation
    yield Text("".join(f"{letter(at)}: {printable(run.name)}\n" for at, run in enumerate(runs)))
    for at, region in enumerate(first.regions):
        header, rows = comparison_rows(comparison, at)
        table = new_table(f"Tracks: {region.name}", header[:1], header[1:])
        for row in rows:
            table.add_row(*row)
        yield table
    yield from (Text(f"Warning: {printable(warning)}\n") for warning in comparison.warnings)
    yield Text("\n".join([*definitions(first), textwrap.fill(COMPARISON_LEGEND, 80), ""]))
    caption = "These are the hardest ones. --json lists all, and gnnpipe explain tells why a run lost one."
    table = new_table(
        "Targets that only one run found", ("run",), ("in all", "event", "particle", "pT, GeV", "η"), caption
    )
    for at, run in enumerate(runs):
        heading = [letter(at), f"{len(run.only_found):,}"]
        for target in run.only_found[:_LISTED]:
            motion = (f"{value:.2f}".replace("nan", "-") for value in (target.pt, target.eta))
            table.add_row(*heading, str(target.event), str(target.particle), *motion)
            heading = ["", ""]
        if not run.only_found:
            table.add_row(*heading)
    yield table
