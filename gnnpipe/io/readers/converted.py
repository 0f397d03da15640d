"""The files of `gnnpipe convert`: Parquet that holds an event as the stages take it, and so loads quickly.

`EVENT.parquet` has the hits with their cluster shapes. The truth is in `truth/hits/`, `truth/particles/` and, if a hit
can have several particles, `truth/links/`, each with a file of the same name.
"""

import json
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as parquet

from gnnpipe.errors import EventError
from gnnpipe.event import SHAPE_COLUMNS, Array, Event, event_name
from gnnpipe.io.atomic import atomic_file
from gnnpipe.io.checks import as_integers, blaming
from gnnpipe.io.event_checks import checked_event
from gnnpipe.io.readers.particles import MOMENTUM, VERTEX
from gnnpipe.io.readers.source import Reader, Source
from gnnpipe.io.tables.columns import TableLayout
from gnnpipe.io.tables.csv import arrow_table
from gnnpipe.io.tables.files import PARQUET_MAGIC
from gnnpipe.io.tables.parquet import parquet_metadata, read_whole
from gnnpipe.truth import Particles, Truth

VERSION = 1
_KEY = "gnnpipe_converted"
_TRUTH_TABLES = ("hits", "particles", "links")
_OTHER = "other_"  # This starts the names of the particles' further columns.


class Converted(Reader):
    name = "converted"
    truth_needs = "the events had none when they were converted, or the folder truth/ was not copied with them"

    def recognises(self, path: Path, head: bytes, layout: TableLayout) -> bool:
        try:
            return head.startswith(PARQUET_MAGIC) and _KEY in parquet_metadata(path)
        except EventError:
            return False  # The reader of tables will say what is wrong.

    def event(self, source: Source, with_cells: bool) -> Event:
        """The shapes stand for the cells. Whatever looked wrong was warned of during the conversion."""
        columns, about = _read(source.path, lambda name: with_cells or name not in SHAPE_COLUMNS)
        with blaming(source.path):
            flags = {name: columns[name].astype(bool) for name in columns if name in about.get("flags", ())}
            return checked_event(Event(source.number, columns | flags))

    def hits(self, source: Source) -> Event:
        return self.event(source, with_cells=False)

    def truth(self, source: Source, event: Event) -> Truth:
        paths = truth_paths(source.path)
        if not paths["hits"].exists():
            raise EventError(f"{paths['hits']}: the file is missing, so the event has no truth")
        (hits, about), (listed, _) = (_read(paths[table]) for table in ("hits", "particles"))
        links = _read(paths["links"])[0] if about.get("has_links") else {}
        with blaming(paths["hits"]):
            try:
                if not np.array_equal(hits["hit_id"], event.hits["hit_id"]):
                    raise EventError("these are another event's hits; convert the event again")
                vertex, momentum = (np.column_stack([listed[name] for name in names]) for names in (VERTEX, MOMENTUM))
                others = {name.removeprefix(_OTHER): each for name, each in listed.items() if name.startswith(_OTHER)}
                particles = Particles(
                    listed["particle_id"],
                    vertex,
                    momentum,
                    listed["charge"],
                    listed["pdg_id"],
                    listed.get("nhits"),
                    others,
                )
                return Truth(
                    event.hits["hit_id"], as_integers(hits["particle_id"], np.int64, "column particle_id"), particles,
                    hits.get("weight"), hits.get("true_z"), int(about["id_shift"]), links.get("hit_id"),
                    links.get("particle_id"),
                )  # fmt: skip
            except KeyError as error:
                raise EventError(f"its truth lacks {error.args[0]}; convert the event again") from error

    def has_truth(self, source: Source) -> bool:
        return truth_paths(source.path)["hits"].exists()

    def truth_files(self, source: Source) -> list[Path]:
        return [path for path in truth_paths(source.path).values() if path.exists()]


def converted_path(folder: Path, number: int) -> Path:
    return folder / f"{event_name(number)}.parquet"


def truth_paths(hits: Path) -> dict[str, Path]:
    return {table: hits.parent / "truth" / table / hits.name for table in _TRUTH_TABLES}


def origin_of(path: Path) -> str | None:
    """What a converted event was made from, or None if the file is not one."""
    try:
        return str(_about(path, parquet_metadata(path)).get("origin"))
    except EventError:
        return None


def write_converted(path: Path, hits: Mapping[str, Array], truth: Truth | None, origin: str) -> None:
    """The hits are written last, since their file is what makes the event visible."""
    paths = truth_paths(path)
    for stale in (path, *paths.values()):
        stale.unlink(missing_ok=True)
    if truth is not None:
        particles = truth.particles
        listed = {"particle_id": particles.particle_id, "charge": particles.charge, "pdg_id": particles.pdg_id}
        listed |= dict(zip(VERTEX + MOMENTUM, (*particles.vertex.T, *particles.momentum.T), strict=True))
        others = {_OTHER + name: column for name, column in particles.columns.items()}
        _write(paths["particles"], {**listed, "nhits": particles.nhits, **others})
        if has_links := truth.link_hit_id is not None:
            _write(paths["links"], {"hit_id": truth.link_hit_id, "particle_id": truth.link_particle_id})
        by_hit = {name: getattr(truth, name) for name in ("hit_id", "particle_id", "weight", "true_z")}
        _write(paths["hits"], by_hit, id_shift=int(truth.id_shift), has_links=has_links)
    _write(path, hits, origin=origin, flags=[name for name, column in hits.items() if column.dtype == bool])


def _write(path: Path, columns: Mapping[str, Array | None], **about: object) -> None:
    given = {name: column for name, column in columns.items() if column is not None}
    table = arrow_table({name: each.astype(np.int8) if each.dtype == bool else each for name, each in given.items()})
    table = table.replace_schema_metadata({_KEY: json.dumps({"version": VERSION, **about})})
    # Without nulls to look for, a column is read in one copy.
    table = table.cast(pa.schema([field.with_nullable(False) for field in table.schema], table.schema.metadata))
    with atomic_file(path) as temporary, temporary.open("wb") as file:
        parquet.write_table(table, file, compression="lz4", use_dictionary=False, write_page_checksum=True)


def _read(path: Path, is_wanted: Callable[[str], bool] = bool) -> tuple[dict[str, Array], dict[str, Any]]:
    columns, metadata = read_whole(path, is_wanted)
    return columns, _about(path, metadata)


def _about(path: Path, metadata: Mapping[str, str]) -> dict[str, Any]:
    try:
        about = dict(json.loads(metadata[_KEY]))
    except (KeyError, ValueError, TypeError) as error:
        raise EventError(f"{path}: unlike the files beside it, it is not from gnnpipe convert") from error
    if about.get("version") != VERSION:
        raise EventError(
            f"{path}: it has version {about.get('version')}, but this gnnpipe reads {VERSION}; convert again"
        )
    return about
