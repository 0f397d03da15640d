"""What became of each particle of the displayed event, in words. The facts are those of the loss budget."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from gnnpipe.evaluation.losses.fates import CAUSES, INCOMPLETE
from gnnpipe.event import Array
from gnnpipe.io.run.finished import RunFolder


@dataclass(frozen=True)
class Verdict:
    """`brief` is a few words for the list of the lost particles."""

    text: str
    brief: str = ""


def place_name(run: RunFolder, position: int | None) -> str:
    """Names the stage at which the loss budget puts a loss."""
    if position is None:
        return "the result"
    return "the input" if position < 0 else run.stage_at(position).label


def particle_verdicts(run: RunFolder, event: int, ids: Array, table: pa.Table | None) -> tuple[Array, list[Verdict]]:
    """Returns each particle's place among the distinct verdicts, and those. `table` is the event's particles."""
    rows = {} if table is None else {row["particle_id"]: row for row in table.to_pylist()}
    has_tracks, places = run.tracks_path(event) is not None, dict[Verdict, int]()
    verdicts = (_verdict(run, rows.get(particle), has_tracks) for particle in ids.tolist())
    return np.array([places.setdefault(verdict, len(places)) for verdict in verdicts], np.int32), list(places)


def _verdict(run: RunFolder, row: dict[str, Any] | None, has_tracks: bool) -> Verdict:
    if row is None:
        return Verdict("It has no verdict, because this event could not be scored.")
    cause, aside = row["lost_cause"], "" if row["is_target"] else " It is not a target, so no efficiency counts it."
    if row["found"]:
        return Verdict(f"Found{', with all of its hits and no others' if row['perfect'] else ''}.{aside}")
    if cause == INCOMPLETE:
        return Verdict(f"Not judged: {CAUSES[cause]}.{aside}")
    if cause is not None:
        place = place_name(run, row["lost_stage"])
        return Verdict(f"Lost at {place}: {CAUSES.get(cause, cause)}.{aside}", f"{cause} at {place}")
    if has_tracks:
        return Verdict(f"Lost. With dumps, the report would say where.{aside}", "lost")
    return Verdict(f"Still within reach after the last stage.{aside}")
