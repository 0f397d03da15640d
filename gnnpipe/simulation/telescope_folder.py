"""A folder of simulated telescope events: three Parquet tables that hold all the events, and one record."""

from collections.abc import Sequence
from contextlib import ExitStack
from itertools import chain
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet

from gnnpipe.errors import ConfigError
from gnnpipe.event import Event
from gnnpipe.io.atomic import atomic_file
from gnnpipe.simulation.particles import select
from gnnpipe.simulation.record import difference, load_record, new_record, record_text
from gnnpipe.simulation.settings import TelescopeSettings
from gnnpipe.simulation.telescope import simulate_telescope
from gnnpipe.truth import NOISE, Truth

HITS, RECORD = "hits.parquet", "simulation.json"
TABLES = (HITS, "truth/links.parquet", "truth/particles.parquet")
# Particles with fewer hits cannot be reconstructed, and are left out of the table of particles.
LISTED_HITS = 4
EVENTS_PER_ROW_GROUP = 50


def finished_events(folder: Path, settings: TelescopeSettings) -> set[int]:
    """The numbers of the events in the folder. Raises ConfigError if they were made in another way."""
    files = [folder / name for name in (*TABLES, RECORD) if (folder / name).exists()]
    if files and (record := load_record(folder / RECORD)) != new_record(settings):
        remedy = "Choose another folder, or replace its events with --overwrite"
        raise ConfigError(f"{files[0]} exists, but {difference(record, new_record(settings))}. {remedy}")
    if len(files) <= len(TABLES):
        return set()
    try:
        return set(pyarrow.parquet.read_table(folder / HITS, columns=["event_id"])["event_id"].unique().to_pylist())
    except pa.ArrowException as error:
        raise ConfigError(f"{folder / HITS} is damaged ({error}). Replace it with --overwrite") from error


def write_events(folder: Path, settings: TelescopeSettings, numbers: Sequence[int]) -> None:
    """Simulate the events, and replace the folder's files once all the new ones are complete."""
    with ExitStack() as files:
        # The stack replaces them in reverse order. With the old hits deleted, hits never lie beside stale truth.
        *paths, record = (files.enter_context(atomic_file(folder / name)) for name in (*TABLES, RECORD))
        record.write_text(record_text(new_record(settings)))
        writers: list[pyarrow.parquet.ParquetWriter] = []
        for start in range(0, len(numbers), EVENTS_PER_ROW_GROUP):
            events = (simulate_telescope(settings, number) for number in numbers[start : start + EVENTS_PER_ROW_GROUP])
            parts = (_tables(event, truth, min(LISTED_HITS, settings.planes)) for event, truth in events)
            tables = [pa.concat_tables(part) for part in zip(*parts, strict=True)]
            writers = writers or [
                files.enter_context(pyarrow.parquet.ParquetWriter(path, table.schema))
                for path, table in zip(paths, tables, strict=True)
            ]
            for writer, table in zip(writers, tables, strict=True):
                writer.write_table(table)
        for name in TABLES:
            (folder / name).unlink(missing_ok=True)


def _tables(event: Event, truth: Truth, listed_hits: int) -> list[pa.Table]:
    real = truth.particle_id != NOISE
    hit_count = np.bincount(truth.particle_id, minlength=len(truth.particles.charge) + 1)
    listed = select(truth.particles, hit_count[truth.particles.particle_id] >= listed_hits)
    vectors = zip(("px", "py", "pz", "vx", "vy", "vz"), chain(listed.momentum.T, listed.vertex.T), strict=True)
    tables = (
        {**event.hits, "particle_id": truth.particle_id},
        {"hit_id": truth.hit_id[real], "particle_id": truth.particle_id[real]},
        {"particle_id": listed.particle_id, "pdg_id": listed.pdg_id, "charge": listed.charge, **dict(vectors)},
    )
    return [pa.table({"event_id": np.full(len(table["particle_id"]), event.number), **table}) for table in tables]
