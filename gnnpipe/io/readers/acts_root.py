"""The ROOT files that ACTS writes: measurements or spacepoints, with their particles beside them."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from gnnpipe.errors import EventError
from gnnpipe.event import POSITION_COLUMNS, TIME_COLUMN, Array, Cells, Event
from gnnpipe.io.acts_ids import NO_MEASUREMENT, decode_geometry_id, encode_geometry_id, measurement_ids
from gnnpipe.io.checks import as_integers, as_times, blaming
from gnnpipe.io.event_checks import checked_event
from gnnpipe.io.readers.acts_csv import measurement_positions, spacepoint_event
from gnnpipe.io.readers.acts_truth import particles_of_measurements, single_ids, unpacked_ids
from gnnpipe.io.readers.particles import MOMENTUM, VERTEX, particles_from
from gnnpipe.io.readers.source import Reader, Source
from gnnpipe.io.readers.table import split_events
from gnnpipe.io.tables.columns import UNITS, Column, TableLayout
from gnnpipe.io.tables.files import ROOT_MAGIC
from gnnpipe.io.tables.flat import FlatTable, Span, spans_by_number
from gnnpipe.io.tables.parquet import column_values
from gnnpipe.io.tables.root import trees_in
from gnnpipe.truth import Truth

_ID_PARTS = ("vertex_primary", "vertex_secondary", "particle", "generation", "sub_particle")
_MODULE = {"volume_id": "volume_id", "layer_id": "layer_id", "module_id": "surface_id"}
_CELLS = ("channel_loc0", "channel_loc1", "channel_value")
# The branches that tell each kind of tree.
_MEASUREMENTS = {"event_nr", *_MODULE.values(), "true_x"}
_SPACEPOINTS = {"event_id", "measurement_id", "geometry_id", *POSITION_COLUMNS, "var_r"}
_PARTICLES = {"event_id", *VERTEX, *MOMENTUM, "q", "particle_type", *_ID_PARTS}
# `particles.root` comes last, since it lacks the particles that the simulation made.
_PARTICLE_FILES = ("particles_simulation.root", "particles_initial.root", "particles.root")


def _tree(path: Path, branches: set[str]) -> FlatTable | None:
    names = [name for name, tree in trees_in(path).items() if branches <= tree.columns.keys()]
    return FlatTable(path, TableLayout(tree=names[0])) if names else None


def _event_entries(table: FlatTable, event_column: str, number: int, names: list[str]) -> pa.Table:
    """The event's entries. ACTS's threads write the events in any order, but each in one piece."""
    span = spans_by_number(table, Column(event_column)).get(number)
    if span is None:
        raise EventError(f"{table.path}: it has no event {number}; is it from another run of ACTS?")
    entries = table.rows([event_column, *names], span.start, span.stop)
    if (column_values(entries, event_column) != number).any():
        raise EventError(f"{table.path}: event {number} is there twice; read the files of each run on their own")
    return entries


class _ActsTree(Reader):
    branches: set[str]
    event_column: str
    settings = ("keep", "particles", "renumber")
    truth_needs = "ACTS's ROOT files need measurements.root and particles_simulation.root (or `table.particles`)"

    def recognises(self, path: Path, head: bytes, layout: TableLayout) -> bool:
        return head.startswith(ROOT_MAGIC) and _tree(path, self.branches) is not None

    def events(self, source: Source) -> list[Source]:
        return split_events(source, list(spans_by_number(self._table(source), Column(self.event_column)).values()))

    def truth(self, source: Source, event: Event) -> Truth:
        """A merged cluster or a strip spacepoint gets its particle as in ACTS's CSV files."""
        number, (measurements, particles) = _span(source).event_id, self._truth_trees(source)
        if measurements is None or particles is None:
            raise EventError(f"{source.path}: {self.truth_needs}")
        measurement, parts, true_z = _simulated_hits(measurements, number)
        entry = _event_entries(particles, "event_id", number, sorted(_PARTICLES))
        with blaming(f"{particles.path}, event {number}"):
            listed = {name: column_values(entry, name) for name in _PARTICLES - {"event_id"}}
            if len(set(map(len, listed.values()))) > 1:
                raise EventError("its branches differ in length")
            listed_parts = np.column_stack([as_integers(listed[name], np.uint64, name) for name in _ID_PARTS])
            ids = single_ids(np.concatenate([parts, listed_parts]))
            table = particles_from(listed, ids[len(parts) :], "q", "particle_type")
        own = measurement_ids(event.hits)
        if own.max(initial=-1) >= len(true_z):
            raise EventError(f"{measurements.path}: event {number} lacks measurement {own.max()} of the spacepoints")
        links = {"measurement_id": measurement, "hit_id": np.arange(len(measurement))}
        particle_id, _ = particles_of_measurements(own, links, ids[: len(parts)])
        true_z = np.where(np.isfinite(true_z[own[:, 0]]), true_z[own[:, 0]], event.hits["z"]).astype(np.float64)
        return Truth(event.hits["hit_id"], particle_id, table, true_z=true_z)

    def has_truth(self, source: Source) -> bool:
        return None not in self._truth_trees(source)

    def truth_files(self, source: Source) -> list[Path]:
        return [table.path for table in self._truth_trees(source) if table and table.path != source.path]

    def _truth_trees(self, source: Source) -> tuple[FlatTable | None, FlatTable | None]:
        def first(branches: set[str], *names: str) -> FlatTable | None:
            paths = (source.path.parent / name for name in (*names, source.path.name))
            return next(filter(None, (_tree(path, branches) for path in paths if path.exists())), None)

        named = source.options.layout.particles
        measurements = _tree(source.path, _MEASUREMENTS) or first(_MEASUREMENTS, "measurements.root")
        return measurements, first(_PARTICLES, *([named] if named else _PARTICLE_FILES))

    def _table(self, source: Source) -> FlatTable:
        if (table := _tree(source.path, self.branches)) is None:
            raise EventError(f"{source.path}: it is unlike the files named like it; pass it on its own")
        return table

    def _values(self, source: Source, names: list[str], time: str) -> tuple[dict[str, Array], dict[str, Array]]:
        """Those of the branches that the tree has; and the further hit columns: the time, and the kept ones."""
        table = self._table(source)
        with blaming(source.path):
            kept = {name: table.kept_column(name) for name in source.options.layout.keep}
        present = [name for name in (*names, time, *kept.values()) if name in table.names]
        entries = _event_entries(table, self.event_column, _span(source).event_id, present)
        with blaming(source.path):
            values = {name: column_values(entries, name) for name in present}
        is_timed = time in values and np.isfinite(values[time]).all() and values[time].any()
        times = {TIME_COLUMN: as_times(values[time], UNITS["time"]["mm"], time)} if is_timed else {}
        return values, times | {name: values[branch] for name, branch in kept.items()}


class RootMeasurements(_ActsTree):
    """A hit's id is its place among its event's entries, which is its index in ACTS."""

    name, rank, needs_geometry, branches, event_column = "root_measurements", 2, True, _MEASUREMENTS, "event_nr"

    def hits(self, source: Source) -> Event:
        names = {f"global_{axis}": f"rec_g{axis}" for axis in "xyz"} | {"local0": "rec_loc0", "local1": "rec_loc1"}
        values, others = self._values(source, [*_MODULE.values(), *names.values()], "rec_time")
        modules = {name: values[branch] for name, branch in _MODULE.items()}
        table = {name: values[branch] for name, branch in names.items() if branch in values}
        if "local0" in table:  # A strip measures one coordinate, and the other is NaN.
            table["local1"] = np.nan_to_num(table.get("local1", np.zeros(len(table["local0"]))))
        table |= {"measurement_id": np.arange(len(values["layer_id"])), "geometry_id": encode_geometry_id(modules)}
        with blaming(f"{source.path}, event {source.number}"):
            return checked_event(Event(source.number, measurement_positions(table, source) | modules | others))

    def with_cells(self, source: Source, event: Event) -> Event:
        table = self._table(source)
        if not set(_CELLS) <= set(table.names):
            return event
        entries = _event_entries(table, self.event_column, _span(source).event_id, list(_CELLS))
        with blaming(f"{source.path}, event {source.number}"):
            if not len(hit_id := _owners(entries, _CELLS[0])):
                return event
            cells = Cells(hit_id, *(column_values(entries, name) for name in _CELLS))
            event = checked_event(replace(event, cells=cells))
        return source.geometry.attach(event, source.geometry.file_for(source.path))


class RootSpacepoints(_ActsTree):
    name, rank, branches, event_column = "root_spacepoints", 1, _SPACEPOINTS, "event_id"

    def hits(self, source: Source) -> Event:
        names = ["measurement_id", "geometry_id", "measurement_id_2", "geometry_id_2", *POSITION_COLUMNS]
        values, others = self._values(source, names, "t")
        with blaming(f"{source.path}, event {source.number}"):
            first = as_integers(values["measurement_id"], np.int64, "measurement_id")
            second = as_integers(values.get("measurement_id_2", first), np.int64, "measurement_id_2")
            # Unlike the CSV file, this marks a pixel by a second surface of 0.
            second = np.where(values.get("geometry_id_2", 0) == 0, NO_MEASUREMENT, second)
            columns = {axis: values[axis] for axis in POSITION_COLUMNS}
            modules = decode_geometry_id(values["geometry_id"].astype(np.uint64))
            return spacepoint_event(source.number, first, second, columns | modules | others)


def _span(source: Source) -> Span:
    assert source.span is not None
    return source.span


def _owners(entries: pa.Table, name: str) -> Array:
    """The entry of each value in a column of lists."""
    lists = entries[name].combine_chunks()
    if not hasattr(lists, "value_parent_indices"):
        raise EventError(f"the branch {name} must hold a list in each entry")
    return np.array(np.from_dlpack(lists.value_parent_indices()), np.int64)


def _simulated_hits(table: FlatTable, number: int) -> tuple[Array, Array, Array]:
    """The measurement and the particle id [S,5] of each simulated hit, and each measurement's true z."""
    split = [f"particles_{part}" for part in _ID_PARTS]
    names = split if set(split) <= set(table.names) else ["particles"]
    if names[0] not in table.names:
        raise EventError(f"{table.path}: it has no branch particles, which older versions of ACTS did not write")
    entries = _event_entries(table, "event_nr", number, [*names, "true_z"])
    with blaming(f"{table.path}, event {number}"):
        measurement = _owners(entries, names[0])
        values = [as_integers(column_values(entries, name), np.uint64, name) for name in names]
        sizes = {len(column) for column in values}
        if sizes == {len(measurement)}:
            parts = np.column_stack(values) if names is split else unpacked_ids(values[0])
        elif names is not split and sizes == {len(_ID_PARTS) * len(measurement)}:  # A list of five for each.
            parts = values[0].reshape(-1, len(_ID_PARTS))
        else:
            raise EventError("the branches of its particles differ in length")
        return measurement, parts, column_values(entries, "true_z")
