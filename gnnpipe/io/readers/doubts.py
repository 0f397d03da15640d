"""Warnings about input that can be read, but is probably not what it seems. Each names the key that settles it."""

import re
from pathlib import Path

import numpy as np

from gnnpipe.errors import EventError
from gnnpipe.event import POSITION_COLUMNS, Array, Event
from gnnpipe.io.checks import warn_once
from gnnpipe.io.tables.columns import Column, TableLayout
from gnnpipe.io.tables.flat import FlatTable, Span
from gnnpipe.truth import NOISE, Truth

# Names of columns that often tell events apart, and those of pandas's index.
_EVENT_LIKE = re.compile(r"ev[e]?nt|evt|^i?ev(_|$|n|id)|entry|trigger|spill|frame|bunch|^bx|^bcid|^run|collision")
_NOT_A_NUMBER = re.compile(r"weight|time|sub_?entry")
_INDEX = ("", "unnamed: 0", "__index_level_0__")
# With fewer hits or particles than these, a sample says too little.
_FEWEST_HITS, _FEWEST_PARTICLES = 50, 3
_MOST_REPEATS, _LEAST_SIZE_MM, _MOST_USUAL_PT, _MOST_HITS = 0.2, 5.0, 100.0, 100


def doubt_events(table: FlatTable, columns: dict[str, Column], span: Span | None) -> None:
    """Warn if a column that is not read looks as if it told events apart, and varies within this one."""
    taken = {column.source for column in columns.values()}
    event_id = {role: column for role, column in columns.items() if role == "event_id"}
    for name in table.names:
        is_event_like = _EVENT_LIKE.search(name.lower()) and not _NOT_A_NUMBER.search(name.lower())
        if name in taken or not (is_event_like or (name.lower() in _INDEX and not event_id)):
            continue
        try:
            values = table.read(event_id | {"other": Column(name)}, span)["other"]
        except EventError:
            continue  # It holds no numbers.
        distinct = len(np.unique(values := values[np.isfinite(values)]))
        if is_event_like and 1 < distinct <= len(values) / 2:
            warn_once(
                f"In {table.path.parent}, hits with different values of the column {name} are read as one event. "
                f"If it tells events apart, set `table.columns.event_id` to {name}"
            )
        elif not is_event_like and distinct < len(values):
            warn_once(
                f"In {table.path.parent}, a table's index repeats, as if events had been joined, but it is read "
                "as one event. If there are several, add a column event_id, or set `table.columns.event_id`"
            )


def doubt_hits(event: Event, layout: TableLayout, path: Path) -> None:
    if len(event) < _FEWEST_HITS:
        return
    x, y, z = (event.hits[axis].view(np.uint32).astype(np.uint64) for axis in POSITION_COLUMNS)
    keys = np.sort((x << np.uint64(32) | y) ^ (z << np.uint64(16)))
    if (keys[1:] == keys[:-1]).mean() > _MOST_REPEATS:
        warn_once(
            f"In {path.parent}, many hits are given twice: over {_MOST_REPEATS:.0%} of them are at the position of "
            "another. Keep one row for each hit, and put a hit's several particles in a table of links (`table.links`)"
        )
    if layout.units.length is None and max(np.ptp(event.hits[axis]) for axis in POSITION_COLUMNS) < _LEAST_SIZE_MM:
        warn_once(
            f"In {path.parent}, all hits of an event lie within {_LEAST_SIZE_MM:g} mm. If they are not in mm, "
            "set `table.units.length`"
        )


def looks_like_mev(pt: Array) -> bool:
    """Whether these pT are too high for GeV. A test beam's may be, but they hardly differ."""
    pt = pt[np.isfinite(pt)]
    return len(pt) >= _FEWEST_PARTICLES and bool(np.median(pt) > _MOST_USUAL_PT and np.std(pt) > 0.2 * np.median(pt))


def doubt_truth(event: Event, truth: Truth, layout: TableLayout, path: Path) -> None:
    if layout.units.momentum is None and looks_like_mev(truth.particles.pt):
        warn_once(
            f"In {path.parent}, most particles have a pT above {_MOST_USUAL_PT:g} GeV. If the momenta are in MeV, set "
            "`table.units.momentum` to MeV; setting it to GeV ends this warning"
        )
    ids, counts = np.unique(truth.particle_id[truth.particle_id > NOISE], return_counts=True)
    if counts.max(initial=0) > max(_MOST_HITS, len(event) / 20):
        warn_once(
            f"In {path.parent}, particle {ids[counts.argmax()] - truth.id_shift} has over {_MOST_HITS} hits. If that "
            "means noise, set `table.noise` to it; if it is a PDG code, set another `table.columns.particle_id`"
        )
    noise = truth.particle_id == NOISE
    is_as_long = 4 <= noise.sum() <= counts.max(initial=0)
    if is_as_long and "noise" not in layout.model_fields_set and not truth.id_shift and truth.link_hit_id is None:
        points = np.column_stack([event.hits[axis][noise] for axis in POSITION_COLUMNS])
        along, across, _ = np.linalg.svd(points - points.mean(axis=0), compute_uv=False)
        if across < 0.1 * along:
            warn_once(
                f"In {path.parent}, particle_id 0 is taken for noise, but its hits lie on a track. If it is a real "
                "particle, set `table.noise` to the id of noise, such as -1"
            )
