"""Warnings about input that can be read, but is probably not what it seems. Each names the key that settles it."""

import re
from contextlib import suppress
from pathlib import Path

import numpy as np

from gnnpipe.errors import EventError
from gnnpipe.event import POSITION_COLUMNS, Array, Event
from gnnpipe.io.checks import warn_once
from gnnpipe.io.tables.columns import Column, TableLayout, is_known_name
from gnnpipe.io.tables.flat import FlatTable, Span
from gnnpipe.truth import NOISE, Truth

# Names of columns that often tell events apart, and those of pandas's index.
_EVENT_LIKE = re.compile(r"ev[e]?nt|evt|^i?ev(_|$|n|id)|entry|trigger|spill|frame|bunch|^bx|^bcid|^run|collision")
_NOT_A_NUMBER = re.compile(r"weight|time|sub_?entry")
_INDEX = ("", "unnamed: 0", "__index_level_0__")
# With fewer hits or particles than these, a sample says too little.
_FEWEST_HITS, _FEWEST_PARTICLES = 50, 3
_MOST_REPEATS = 0.05  # Merged clusters and wide pixels put up to 2.5% of real hits at the position of another.
_LEAST_SIZE_MM, _GREATEST_SIZE_MM = 10.0, 1e5
_MOST_USUAL_PT, _MOST_BEAM_PT = 100.0, 500.0
_MOST_HITS, _MOST_USUAL_HITS = 100, 30
_MOST_APART = 0.2  # Of a coordinate's variance. The blocks of rows that explain more are parts of one detector.
_LEAST_SHARE = 1 / 3  # Of the mean size. Smaller blocks are more likely noise that was appended to an event.
_READ_AS_ONE = (
    "but it is read as one event. If there are several, add a column event_id, or set `table.columns.event_id`"
)

_searched_for_events: set[tuple[Path, tuple[str, ...]]] = set()


def doubt_events(table: FlatTable, columns: dict[str, Column], span: Span | None, event: Event) -> None:
    """Warn if these rows look like several events, by a column's name or else by the order of the rows."""
    if message := _by_names(table, columns, span) or _by_blocks(table, columns, span, event):
        warn_once(f"In {table.path.parent}, {message}")


def _by_names(table: FlatTable, columns: dict[str, Column], span: Span | None) -> str | None:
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
            return _unread_column(name)
        if not is_event_like and distinct < len(values):
            return f"a table's index repeats, as if events had been joined, {_READ_AS_ONE}"
    return None


def _by_blocks(table: FlatTable, columns: dict[str, Column], span: Span | None, event: Event) -> str | None:
    if len(event) < 2 * _FEWEST_HITS:
        return None
    if span and span.stop - span.start > len(event):
        numbers = table.stored({"event_id": str(columns["event_id"].source)}, span.start, span.stop)["event_id"]
        if _fill_one_space(event, np.diff(np.flatnonzero(numbers == span.event_id)) > 1):
            return (
                "an event's rows come in separate blocks that each fill the detector, as if files with the same event "
                "numbers had been joined. If so, read those files with `table.renumber`, or number the events anew"
            )
    # Reading every column is slow, so that is done for only one of the tables that are alike.
    if "event_id" not in columns and (kind := (table.path.parent, tuple(table.names))) not in _searched_for_events:
        _searched_for_events.add(kind)
        known = [name for name in table.names if is_known_name(name, table.layout) or name in table.layout.keep]
        with suppress(EventError):
            for name, values in table.other_numbers(known, None).items():
                if _fill_one_space(event, values[1:] != values[:-1]):
                    return _unread_column(name)
    if "layer_id" in event.hits:
        layer = (event.hits.get("volume_id", np.int32(0)).astype(np.int64) << 32) + event.hits["layer_id"]
        if _fill_one_space(event, layer[1:] < layer[:-1]):
            return f"a table goes through the layers several times, as if events had been joined, {_READ_AS_ONE}"
    return None


def _fill_one_space(event: Event, ends: Array) -> bool:
    """Whether the blocks of rows that end at these places are large, and lie all over each other as events do."""
    if not 1 < np.count_nonzero(ends) + 1 <= len(event) / _FEWEST_HITS:
        return False
    block = np.append(0, np.cumsum(ends))
    sizes = np.bincount(block)
    x, y, z = (event.hits[axis].astype(np.float64) for axis in POSITION_COLUMNS)
    return bool(np.quantile(sizes, 0.25, method="lower") > _LEAST_SHARE * sizes.mean()) and all(
        np.var((np.bincount(block, values) / sizes)[block]) <= _MOST_APART * np.var(values)
        for values in (x, y, z, np.hypot(x, y), np.abs(z))
    )


def _unread_column(name: str) -> str:
    return (
        f"hits with different values of the column {name} are read as one event. "
        f"If it tells events apart, set `table.columns.event_id` to {name}"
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
    sizes = {axis: np.ptp(event.hits[axis].astype(np.float64)) for axis in POSITION_COLUMNS}
    if layout.units.length is None and not _LEAST_SIZE_MM < (size := max(sizes.values())) < _GREATEST_SIZE_MM:
        extent = f"within {_LEAST_SIZE_MM:g} mm" if size <= _LEAST_SIZE_MM else f"{_GREATEST_SIZE_MM / 1e3:g} m apart"
        warn_once(f"In {path.parent}, an event's hits lie {extent}. If they are not in mm, set `table.units.length`")
    if flat := [axis for axis, size in sizes.items() if size == 0 and axis not in layout.columns]:
        warn_once(
            f"In {path.parent}, all hits of an event have the same {flat[0]}. "
            f"If another column holds it, name that in `table.columns.{flat[0]}`"
        )


def looks_like_mev(pt: Array) -> bool:
    """Whether these pT are too high for GeV. A test beam's may be high, but they hardly differ."""
    pt = pt[np.isfinite(pt)]
    if len(pt) < _FEWEST_PARTICLES:
        return False
    return bool(np.median(pt) > (_MOST_USUAL_PT if np.std(pt) > 0.2 * np.median(pt) else _MOST_BEAM_PT))


def doubt_truth(event: Event, truth: Truth, layout: TableLayout, path: Path) -> None:
    if layout.units.momentum is None and looks_like_mev(truth.particles.pt):
        warn_once(
            f"In {path.parent}, most particles have a pT above {_MOST_USUAL_PT:g} GeV. If the momenta are in MeV, set "
            "`table.units.momentum` to MeV; setting it to GeV ends this warning"
        )
    ids, counts = np.unique(truth.particle_id[truth.particle_id > NOISE], return_counts=True)
    second, most = np.sort(np.append(counts, [0, 0]))[-2:]
    stands_out = second > 0 and most > max(_MOST_USUAL_HITS, 3 * second, len(event) / 50)
    if stands_out or most > max(_MOST_HITS, len(event) / 20):
        warn_once(
            f"In {path.parent}, particle {ids[counts.argmax()] - truth.id_shift} has very many hits. If that "
            "means noise, set `table.noise` to it; if it is a PDG code, set another `table.columns.particle_id`"
        )
    noise = truth.particle_id == NOISE
    is_as_long = 4 <= noise.sum() <= most
    if is_as_long and "noise" not in layout.model_fields_set and not truth.id_shift and truth.link_hit_id is None:
        points = np.column_stack([event.hits[axis][noise] for axis in POSITION_COLUMNS])
        along, across, _ = np.linalg.svd(points - points.mean(axis=0), compute_uv=False)
        if across < 0.1 * along:
            warn_once(
                f"In {path.parent}, particle_id 0 is taken for noise, but its hits lie on a track. If it is a real "
                "particle, set `table.noise` to the id of noise, such as -1"
            )
