"""A table with a row for each hit, of one event or many."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

import numpy as np

from gnnpipe.errors import EventError
from gnnpipe.event import POSITION_COLUMNS, TIME_COLUMN, Array, Event
from gnnpipe.io.acts_ids import decode_geometry_id
from gnnpipe.io.checks import as_floats, blaming, warn_once
from gnnpipe.io.event_checks import HIT_DTYPES, checked_event
from gnnpipe.io.readers.doubts import doubt_events
from gnnpipe.io.readers.particles import NO_PARTICLE_COLUMN, truth_beside_hits
from gnnpipe.io.readers.source import UNNUMBERED, NoEventError, Reader, Source
from gnnpipe.io.readers.truth_tables import listed_particles, truth_from_links, truth_table
from gnnpipe.io.tables.columns import TRUTH_ROLES, Column, TableLayout
from gnnpipe.io.tables.files import PARQUET_MAGIC, ROOT_MAGIC
from gnnpipe.io.tables.flat import FlatTable, Span
from gnnpipe.truth import Truth

_CALORIMETER_COLUMNS = {"total_energy", "contrib_particle_ids"}


class HitTable(Reader):
    """It recognises Parquet and ROOT files. The TrackML reader hands it the CSV files that have several events."""

    name = "table"
    suffixes: tuple[str, ...] = (".parquet", ".pq", ".root")
    settings = ("columns", "units", "keep", "noise", "field_tesla", "links", "particles", "tree", "renumber")

    def recognises(self, path: Path, head: bytes, layout: TableLayout) -> bool:
        return head.startswith((PARQUET_MAGIC, ROOT_MAGIC)) and not hits_are_lists(FlatTable(path, layout))

    def events(self, source: Source) -> list[Source]:
        spans = table_of(source).spans()
        if spans is None or (len(spans) < 2 and source.number != UNNUMBERED):
            return [source]
        return self.split(source, spans)

    def split(self, source: Source, spans: list[Span]) -> list[Source]:
        return split_events(source, spans)

    def hits(self, source: Source) -> Event:
        table = table_of(source)
        values = with_times(table, wanted := table.hit_columns(), lambda columns: table.read(columns, source.span))
        with blaming(f"{source.path}, event {source.number}" if source.span else source.path):
            if "event_id" in values and len(found := np.unique(values["event_id"])) > 1:
                raise EventError(
                    f"it holds several events ({found[0]}, {found[1]}), unlike the files named like it; "
                    "pass it on its own"
                )
            event = event_from_columns(source.number, values)
        doubt_events(table, wanted, source.span, event)
        return event

    def truth(self, source: Source, event: Event) -> Truth:
        if links := truth_table(source, "links"):
            return truth_from_links(source, event, links)
        table, particles = table_of(source), listed_particles(source)
        roles = ("particle_id", "weight", "true_z") if particles else TRUTH_ROLES
        if "particle_id" not in (columns := table.roles(("event_id", *roles))):
            raise EventError(f"{source.path}: {NO_PARTICLE_COLUMN}")
        values = table.read(columns, source.span)
        with blaming(source.path):
            return truth_beside_hits(values, event, table.layout, source.path, particles)

    def has_truth(self, source: Source) -> bool:
        return bool(truth_table(source, "links") or table_of(source).roles(["particle_id"]))

    def truth_files(self, source: Source) -> list[Path]:
        return [table.path for kind in ("links", "particles") if (table := truth_table(source, kind))]


def split_events(source: Source, spans: list[Span]) -> list[Source]:
    if wrong := [span.event_id for span in spans if span.event_id < 0]:
        raise EventError(f"{source.path}: event {wrong[0]} is negative; number the events from 0")
    return [replace(source, number=span.event_id, span=span) for span in spans]


def table_of(source: Source) -> FlatTable:
    """A file of many events is opened once. `Source.unchanged` makes sure that it stays as it was listed."""
    if source.span is None or source.version is None:
        return FlatTable(source.path, source.options.layout)
    return _shared_table(
        source.path.absolute(), source.path, source.version, source.options.layout.model_dump_json(exclude_unset=True)
    )


@lru_cache(maxsize=8)
def _shared_table(_place: Path, path: Path, _version: object, layout: str) -> FlatTable:
    return FlatTable(path, TableLayout.model_validate_json(layout))


def with_times(
    table: FlatTable, columns: dict[str, Column], read: Callable[[dict[str, Column]], dict[str, Array]]
) -> dict[str, Array]:
    """The result of `read` for these columns and the hits' times. Times that were not asked for never fail an event."""
    try:
        values = read(columns | (time := table.time_column()))
        with blaming(table.path):
            for column in time.values():
                as_floats(values[TIME_COLUMN], np.float32, f"column {column.source}")
        return values
    except EventError as error:
        if TIME_COLUMN in table.layout.columns:
            raise
        values = read(columns)
        cause = str(error).partition(": found")[0].rpartition(": ")[2]
        warn_once(f"The times in {table.path.parent} are not used: {cause}")
        return values


def hits_are_lists(table: FlatTable) -> bool:
    """Whether a row holds a list of hits, and not one hit. Raises NoEventError if the table has no tracker hits."""
    if _CALORIMETER_COLUMNS & set(table.list_names):
        raise NoEventError(f"{table.path}: these are a calorimeter's hits, not a tracker's")
    try:
        return table.hit_columns()["z"].source in table.list_names
    except EventError as error:
        raise NoEventError(str(error)) from error


def event_from_columns(number: int, values: Mapping[str, Array]) -> Event:
    """A checked event, from the values of the columns that `FlatTable.hit_columns` names."""
    hits = {role: column for role, column in values.items() if role not in ("event_id", "geometry_id", "r", "phi")}
    if "r" in values:
        r, phi = (as_floats(values[role], np.float64, f"column {role}") for role in ("r", "phi"))
        if np.abs(phi).max(initial=0) > 2.001 * np.pi:
            raise EventError(f"phi reaches {np.abs(phi).max():g}, so it is not in rad; set `table.units.angle` to deg")
        hits |= dict(zip(POSITION_COLUMNS, (r * np.cos(phi), r * np.sin(phi)), strict=False))
    if "geometry_id" in values:
        hits = decode_geometry_id(values["geometry_id"]) | hits
    return checked_event(Event(number, {name: hits[name] for name in HIT_DTYPES if name in hits} | hits))
