"""TrackML's CSV layout: `PREFIX-hits.csv[.gz]`, with its cells, truth and particles beside it."""

from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import DTypeLike

from gnnpipe.errors import EventError
from gnnpipe.event import Array, Cells, Event, event_name
from gnnpipe.io.checks import blaming, require_unique, rows_of
from gnnpipe.io.event_checks import CELL_DTYPES, HIT_DTYPES, checked_event
from gnnpipe.io.readers.particles import (
    MOMENTUM,
    VERTEX,
    check_weights,
    our_particle_ids,
    particles_from,
    warn_of_particle_0,
)
from gnnpipe.io.readers.parts import find_part, part_files, required_part
from gnnpipe.io.readers.source import Source
from gnnpipe.io.readers.table import HitTable, hits_are_lists, table_of
from gnnpipe.io.tables.columns import TableLayout, with_unit
from gnnpipe.io.tables.csv import read_table, write_table
from gnnpipe.io.tables.flat import FlatTable, Span
from gnnpipe.truth import NOISE, UNLABELLED, Truth

_TRUTH_DTYPES: dict[str, DTypeLike] = {"hit_id": np.int64, "particle_id": np.int64, "tz": float, "weight": float}
PARTICLE_DTYPES: dict[str, DTypeLike] = {
    **dict.fromkeys(("particle_id", "particle_type"), np.int64),
    **dict.fromkeys((*VERTEX, *MOMENTUM, "q"), np.float64),
}


class TrackML(HitTable):
    """Any CSV table of hits. If it has one event, the other parts of that event may lie beside it."""

    name, suffixes, parts, beside = "trackml", (), ("hits",), ("cells",)
    truth_needs = "each EVENT-hits.csv needs EVENT-truth.csv and EVENT-particles.csv, or a column particle_id"

    def recognises(self, path: Path, head: bytes, layout: TableLayout) -> bool:
        return not hits_are_lists(FlatTable(path, layout))

    def split(self, source: Source, spans: list[Span]) -> list[Source]:
        events = super().split(replace(source, reader=HitTable(), beside=()), spans)
        return [replace(source, number=events[0].number)] if len(events) == 1 else events

    def with_cells(self, source: Source, event: Event) -> Event:
        """An event with cells also gets the modules' geometry."""
        if (path := find_part(source.path, "cells")) is None:
            return event
        if not table_of(source).roles(["hit_id"]):
            raise EventError(f"{source.path}: missing column hit_id, which {path.name} refers to")
        cells = Cells(**read_table(path, CELL_DTYPES))
        with blaming(source.path):
            event = checked_event(replace(event, cells=cells))
        return source.geometry.attach(event, source.geometry.file_for(source.path))

    def truth(self, source: Source, event: Event) -> Truth:
        if not part_files(source.path, "truth") and super().has_truth(source):
            return super().truth(source, event)
        return _read_truth(source.path, event, source.options.layout)

    def has_truth(self, source: Source) -> bool:
        return bool(part_files(source.path, "truth")) or super().has_truth(source)

    def truth_files(self, source: Source) -> list[Path]:
        parts = part_files(source.path, "truth") + part_files(source.path, "particles")
        return list(dict.fromkeys([*parts, *([] if part_files(source.path, "truth") else super().truth_files(source))]))


def _read_truth(hits_path: Path, event: Event, layout: TableLayout) -> Truth:
    path = required_part(hits_path, "truth")
    table = read_table(path, _TRUTH_DTYPES, optional=("tz", "weight"))
    hit_id = event.hits["hit_id"]
    with blaming(path):
        require_unique(table["hit_id"], "hit_id")
        rows = rows_of(hit_id, table["hit_id"])
        if (rows < 0).any():
            raise EventError(
                f"no row for {(rows < 0).sum()} of the hits, such as hit_id {hit_id[rows < 0][0]}; the file is "
                f"truncated or another event's (a hit of unknown origin takes particle_id {UNLABELLED})"
            )
        table = {name: column[rows] for name, column in table.items()}
        ids, shift = our_particle_ids(table["particle_id"], layout)
        check_weights(table.get("weight"))
    dtypes = PARTICLE_DTYPES | {"nhits": np.float64}
    listed = read_table(
        path := required_part(hits_path, "particles"), dtypes, ("particle_type", "q", "nhits"), ["nhits"]
    )
    listed |= {name: listed[name] * with_unit(name, layout).scale for name in VERTEX + MOMENTUM}
    if "noise" not in layout.model_fields_set and NOISE in listed["particle_id"]:
        warn_of_particle_0(path.parent)
    with blaming(path):
        particles = particles_from(listed, listed["particle_id"] + shift, "q", "particle_type")
    true_z = table["tz"] * with_unit("true_z", layout).scale if "tz" in table else None
    return Truth(hit_id, ids, particles, table.get("weight"), true_z, shift)


def part_path(folder: Path | str, number: int, part: str, compress: bool) -> Path:
    return Path(folder) / f"{event_name(number)}-{part}.csv{'.gz' if compress else ''}"


def write_event(folder: Path | str, event: Event, compress: bool = False) -> None:
    """The hits are written last, since their file is what makes the event visible."""
    if event.cells is not None:
        cells = {name: getattr(event.cells, name) for name in CELL_DTYPES}
        write_table(part_path(folder, event.number, "cells", compress), cells)
    hits = {name: event.hits[name] for name in HIT_DTYPES if name in event.hits}
    write_table(part_path(folder, event.number, "hits", compress), hits)


def write_truth(folder: Path | str, number: int, truth: Truth, compress: bool = False) -> None:
    columns: dict[str, Array | None] = {
        "hit_id": truth.hit_id,
        "particle_id": truth.particle_id,
        "tz": truth.true_z,
        "weight": truth.weight,
    }
    present = {name: column for name, column in columns.items() if column is not None}
    write_table(part_path(folder, number, "truth", compress), present)
    particles = truth.particles
    rows = rows_of(truth.particle_id, particles.particle_id)
    table: dict[str, Array] = {
        "particle_id": particles.particle_id,
        "particle_type": particles.pdg_id,
        **dict(zip(VERTEX, particles.vertex.T, strict=True)),
        **dict(zip(MOMENTUM, particles.momentum.T, strict=True)),
        "q": particles.charge,
        "nhits": np.bincount(rows[rows >= 0], minlength=len(particles.particle_id)),
    }
    write_table(part_path(folder, number, "particles", compress), table)
