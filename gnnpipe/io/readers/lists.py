"""A table with a row for each event, and a list of values in each column: ACTS's Parquet, or a jagged ROOT tree."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np

from gnnpipe.errors import EventError
from gnnpipe.event import POSITION_COLUMNS, Array, Event
from gnnpipe.io.checks import blaming
from gnnpipe.io.readers.acts_parquet import PARTICLE_COLUMNS, event_numbers, event_rows, particles_file
from gnnpipe.io.readers.particles import NO_PARTICLE_COLUMN, particles_from, truth_beside_hits
from gnnpipe.io.readers.source import UNNUMBERED, Source
from gnnpipe.io.readers.table import HitTable, event_from_columns, hits_are_lists, split_events, table_of, with_times
from gnnpipe.io.readers.truth_tables import PARTICLE_ROLES, particles_of_rows, truth_from_links, truth_table
from gnnpipe.io.tables.columns import TRUTH_ROLES, Column, TableLayout, with_unit
from gnnpipe.io.tables.files import PARQUET_MAGIC, ROOT_MAGIC
from gnnpipe.io.tables.flat import FlatTable, Span, in_our_units
from gnnpipe.io.tables.parquet import column_values
from gnnpipe.limits import check_hits
from gnnpipe.truth import NOISE, Particles, Truth


class EventLists(HitTable):
    """A hit's id defaults to its place in the lists, and an event's number to its place among the rows."""

    name, suffixes = "lists", ()

    def recognises(self, path: Path, head: bytes, layout: TableLayout) -> bool:
        return head.startswith((PARQUET_MAGIC, ROOT_MAGIC)) and hits_are_lists(FlatTable(path, layout))

    def events(self, source: Source) -> list[Source]:
        table = table_of(source)
        try:
            spans = event_rows(table)
        except EventError:
            if not table.layout.renumber:
                raise
            spans = None
        if spans is not None:
            return split_events(source, spans)
        number = source.number if table.count == 1 else UNNUMBERED
        return [replace(source, number=number, span=Span(row, row, row + 1)) for row in range(table.count or 0)]

    def hits(self, source: Source) -> Event:
        values, places = _listed_hits(source)
        with blaming(f"{source.path}, event {source.number}"):
            hits = {"hit_id": places} | {role: column[places] for role, column in values.items()}
            return event_from_columns(source.number, hits)

    def truth(self, source: Source, event: Event) -> Truth:
        if links := truth_table(source, "links"):
            return truth_from_links(source, event, links)
        table, places = table_of(source), _listed_hits(source)[1]
        columns = table.roles(TRUTH_ROLES)
        if "particle_id" not in columns:
            raise EventError(f"{table.path}: {NO_PARTICLE_COLUMN}")
        if path := self._particles_file(source):
            return _truth_with_file(source, event, places, path)
        if source.path.suffix != ".root" and "true_z" in columns:
            raise EventError(
                f"{table.path}: no table of particles with event {event.number}, which the truth needs; "
                "keep it beside the hits, or in a folder named particles beside theirs"
            )
        particles = _particles_in_row(table, columns, source)
        values, _ = _read_lists(table, table.roles(["z"]) | columns, source)
        with blaming(f"{source.path}, event {source.number}"):
            values = {role: column[places] for role, column in values.items()}
            return truth_beside_hits(values, event, table.layout, source.path, particles)

    def truth_files(self, source: Source) -> list[Path]:
        return [path] if (path := self._particles_file(source)) else super().truth_files(source)

    def _particles_file(self, source: Source) -> Path | None:
        if source.path.suffix == ".root":
            return None
        if named := source.options.layout.particles:
            return source.path.parent / Path(named).expanduser()
        return particles_file(source.path, _span(source).event_id)


def _span(source: Source) -> Span:
    assert source.span is not None
    return source.span


def _read_lists(
    table: FlatTable, columns: Mapping[str, Column], source: Source, row: int | None = None
) -> tuple[dict[str, Array], bool]:
    """One event's lists by role, and whether the file has unsigned particle ids."""
    row = _span(source).start if row is None else row
    named = {role: column.source for role, column in columns.items() if isinstance(column.source, str)}
    lists = table.rows(list(named.values()), row, row + 1)
    with blaming(f"{table.path}, row {row + 1}"):
        raw = {role: column_values(lists, name) for role, name in named.items()}
        first = next(iter(raw))
        check_hits(len(raw[first]), "the event")
        for role, values in raw.items():
            if len(values) != len(raw[first]):
                remedy = f"if it is not the {role}, name the right column in `table.columns.{role}`"
                raise EventError(
                    f"{named[role]} has {len(values)} values, but {named[first]} has {len(raw[first])}; "
                    + ("remove it from `table.keep`" if role in table.layout.keep else remedy)
                )
        is_unsigned = "particle_id" in raw and raw["particle_id"].dtype.kind == "u"
        return in_our_units(raw, columns, len(raw[first])), is_unsigned


def _listed_hits(source: Source) -> tuple[dict[str, Array], Array]:
    """The lists, and the places in them that are hits. ACTS also lists simulated hits without a cluster, at NaN."""
    table = table_of(source)
    columns = {role: column for role, column in table.hit_columns().items() if role != "event_id"}
    values = with_times(table, columns, lambda columns: _read_lists(table, columns, source)[0])
    unseen = np.logical_and.reduce([np.isnan(values[axis]) for axis in POSITION_COLUMNS if axis in values])
    if len(unseen) and unseen.all():
        raise EventError(
            f"{source.path}, event {source.number}: none of its {len(unseen):,} entries has a position: x, y and z are "
            "NaN. ACTS takes them from the clusters, so give its writer the digitisation's clusters"
        )
    return values, np.flatnonzero(~unseen)


def _particles_in_row(table: FlatTable, columns: dict[str, Column], source: Source) -> Particles | None:
    """The particles, if the row lists them: it then has both `hit_particle_id` and `particle_id`.

    What describes them is taken out of `columns`, which is left with the truth of the hits.
    """
    of_hits = table.layout.columns.get("particle_id", "hit_particle_id")
    if of_hits == "particle_id" or not {of_hits, "particle_id"} <= set(table.list_names):
        return None
    own = {role: columns.pop(role) for role in PARTICLE_ROLES if role in columns}
    columns["particle_id"] = Column(of_hits)
    values, _ = _read_lists(table, own | {"particle_id": Column("particle_id")}, source)
    return particles_of_rows(table.path, values, {}, table.layout)


def _truth_with_file(source: Source, event: Event, places: Array, path: Path) -> Truth:
    """Where 0 is a real particle, as in ACTS's files, all ids gain 1."""
    table, particles, number = table_of(source), FlatTable(path), _span(source).event_id
    hits, is_unsigned = _read_lists(table, table.roles(("z", "particle_id", "true_z")), source)
    if number not in event_numbers(path) or not set(PARTICLE_COLUMNS) <= set(particles.list_names):
        raise EventError(f"{path}: it needs a row for event {number}, with the lists {', '.join(PARTICLE_COLUMNS)}")
    names = [name for name in (*PARTICLE_COLUMNS, "charge", "pdg_id") if name in particles.names]
    wanted = {name: with_unit(name, table.layout) for name in names}
    listed, _ = _read_lists(particles, wanted, source, event_numbers(path).index(number))
    shift = int(is_unsigned or (listed["particle_id"] == 0).any())
    ids = hits["particle_id"][places]
    if "noise" in table.layout.model_fields_set:
        ids = np.where(ids == table.layout.noise, -1, ids)
    if (wrong := (ids < -1) | (ids == np.iinfo(np.int64).max)).any():
        raise EventError(f"{table.path}: particle_id {ids[wrong][0]} of event {event.number} is out of range")
    with blaming(f"{path}, event {event.number}"):
        known = particles_from(listed, listed["particle_id"] + shift, "charge", "pdg_id")
    true_z = hits["true_z"][places].astype(np.float64) if "true_z" in hits else None
    if true_z is not None:
        true_z = np.where(np.isfinite(true_z), true_z, event.hits["z"])
    return Truth(event.hits["hit_id"], np.where(ids < 0, NOISE, ids + shift), known, true_z=true_z, id_shift=shift)
