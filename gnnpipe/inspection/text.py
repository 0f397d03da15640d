"""Prints results for a terminal or a script. Plain text never takes a name for markup, and never shortens an id."""

import json
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from gnnpipe.evaluation.json_form import json_form
from gnnpipe.evaluation.rates import rate_digits
from gnnpipe.io.run.finished import StageInfo

VERSION = 1
PARTLY_LABELLED = "Some hits are unlabelled: all but the efficiency above 1 GeV are of the fully labelled volumes."


def json_text(result: object) -> str:
    return json.dumps({"version": VERSION} | json_form(result), allow_nan=False)


def page(lines: Iterable[str]) -> str:
    """Control characters in users' names are shown, not sent to the terminal."""
    return "\n".join("".join(c if c.isprintable() else ascii(c)[1:-1] for c in line).rstrip() for line in lines)


def table(header: Sequence[str], rows: Iterable[Sequence[object]], left: Sequence[int] = (0,)) -> Iterator[str]:
    """The columns in `left` are text, and the others numbers. Columns with nothing in them are left out."""
    cells = [[str(cell) for cell in row] for row in rows]
    shown = [at for at in range(len(header)) if any(row[at] for row in cells)]
    widths = [max(len(row[at]) for row in (header, *cells)) for at in range(len(header))]
    for row in (header, *cells) if cells else ():
        yield "  " + "  ".join(row[at].ljust(widths[at]) if at in left else row[at].rjust(widths[at]) for at in shown)


def number(value: Any, digits: int = 4) -> str:
    if value is None:
        return ""
    if isinstance(value, int | np.integer | np.bool_):
        return f"{int(value):,}"
    return f"{value:,.0f}" if 10**digits <= abs(value) < 1e9 else f"{value:.{digits}g}"


def percent(share: float | None) -> str:
    """Use more digits where a share would otherwise look like 0 or 100%."""
    return "" if share is None else f"{share:.{rate_digits(share) - 2}%}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def stage_name(stage: StageInfo) -> str:
    return f"{stage.position:>2} {stage.name or stage.type}"


def stage_label(stage: StageInfo) -> str:
    if stage.position < 0:
        return "the input"
    return f"stage {stage.position} ({', '.join(filter(None, (stage.name, stage.type)))})"
