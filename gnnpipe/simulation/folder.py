"""A folder of simulated events in TrackML's layout, with a record beside each event."""

from collections.abc import Iterable
from dataclasses import fields
from pathlib import Path

import numpy as np

from gnnpipe.detector import Geometry
from gnnpipe.errors import ConfigError, EventError
from gnnpipe.event import Event, event_name
from gnnpipe.io.atomic import atomic_file
from gnnpipe.io.readers.modules import detectors_in, read_geometry, write_geometry
from gnnpipe.io.readers.parts import part_files
from gnnpipe.io.readers.trackml import part_path, write_event, write_truth
from gnnpipe.simulation.record import Record, difference, load_record, new_record, record_text
from gnnpipe.simulation.settings import Settings
from gnnpipe.truth import Truth

# The hits are deleted first, because readers ignore the other files of an event without hits.
PARTS = ("hits", "cells", "truth", "particles")


def record_of(settings: Settings, number: int) -> Record:
    drawn = settings.applied(number)
    return new_record(settings, field=drawn.field, beam=drawn.beam)


def read_record(folder: Path, number: int) -> Record | None:
    return load_record(_record_path(folder, number))


def unfinished(folder: Path, numbers: Iterable[int], settings: Settings) -> list[int]:
    """The events still to simulate. Raises ConfigError if one is there already, but was made in another way."""
    missing = []
    for number in numbers:
        files = [file for part in PARTS for file in _files(folder, number, part)]
        if files and (record := read_record(folder, number)) != record_of(settings, number):
            remedy = "Choose another folder or --first-event, or replace it with --overwrite"
            raise ConfigError(f"{files[0]} exists, but {difference(record, record_of(settings, number))}. {remedy}")
        if not all(_files(folder, number, part) for part in PARTS):
            missing.append(number)
    return missing


def save(folder: Path, event: Event, truth: Truth, record: Record, *, compress: bool) -> None:
    """Write or replace an event. The hits are deleted first and written last, so they never lie beside stale truth."""
    for part in PARTS:
        for file in _files(folder, event.number, part):
            file.unlink()
    with atomic_file(_record_path(folder, event.number)) as path:
        path.write_text(record_text(record))
    write_truth(folder, event.number, truth, compress)
    write_event(folder, event, compress)


def save_geometry(folder: Path, geometry: Geometry, *, overwrite: bool = False) -> None:
    """Raises ConfigError rather than replace another detector's file, which other events in the folder may need."""
    for path in [path for path in detectors_in(folder) if not _holds(path, geometry)]:
        if not overwrite:
            remedy = "Choose another folder, or replace it with --overwrite"
            raise ConfigError(f"{path} is not the simulated detector's. {remedy}")
        path.unlink(missing_ok=True)
    if not detectors_in(folder):
        write_geometry(folder / "detectors.csv.gz", geometry)


def _holds(path: Path, geometry: Geometry) -> bool:
    try:
        found = read_geometry(path)
    except EventError:
        return False
    pairs = ((getattr(found, each.name), getattr(geometry, each.name)) for each in fields(Geometry))
    return len(found) == len(geometry) and all(np.allclose(*pair, atol=1e-3) for pair in pairs)


def _record_path(folder: Path, number: int) -> Path:
    return folder / f"{event_name(number)}-simulation.json"


def _files(folder: Path, number: int, part: str) -> list[Path]:
    return part_files(part_path(folder, number, "hits", compress=False), part)
