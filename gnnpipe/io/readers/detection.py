"""What a file holds, judged by its contents."""

from pathlib import Path
from typing import Literal

from gnnpipe.errors import EventError
from gnnpipe.io.checks import blaming
from gnnpipe.io.readers.table import FlatTable
from gnnpipe.io.tables.columns import TableLayout, is_known_name
from gnnpipe.io.tables.csv import PARQUET_MAGIC, column_key, column_names, read_head

# "trackml" is a CSV table of one event, which may have parts beside it; "table" is any other with a row for each hit;
# "lists" is Parquet with a row for each event.
Kind = Literal["trackml", "table", "lists", "measurements", "spacepoints", "acts_graph", "pyg", "dump"]

_ZIP_MAGIC = b"PK\x03\x04"
_OTHER_FORMATS = {
    **dict.fromkeys((b"BZh", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd"), "of compressed files, only gzip is read; unpack it"),
    b"root\0": "ROOT files are not read; save the hits as Parquet or CSV, as with uproot",
    b"\x89HDF": "HDF5 files are not read; save the hits as Parquet or CSV",
}
_ACTS_KEYS = {"edge0", "edge1", "measurementid", "measurementid1", "local0", "local1", "spx", "spy", "spz", "tx", "ty"}
_CALORIMETER_COLUMNS = {"total_energy", "contrib_particle_ids"}


class NoEventError(EventError):
    """The file is sound, but holds something else."""


def detect(path: Path, layout: TableLayout | None, may_be_text: bool) -> Kind:
    """Raises NoEventError, or EventError if the file cannot be made out."""
    with blaming(path):
        head = read_head(path)
    if head.startswith(_ZIP_MAGIC):
        from gnnpipe.io.readers.pyg import describe_pyg

        if describe_pyg(path) is None:
            raise NoEventError(
                f"{path}: this archive holds no single PyG Data with tensors of hits; "
                "unpack a zip file, and save a spreadsheet as CSV"
            )
        return "pyg"
    if head.startswith(PARQUET_MAGIC):
        return _table_kind(FlatTable(path, layout), "table")
    for magic, remedy in _OTHER_FORMATS.items():
        if head.startswith(magic):
            raise EventError(f"{path}: {remedy}")
    if not may_be_text:
        raise EventError(f"{path}: this is no Parquet or PyG file, or its start is damaged")
    return _acts_kind(path, layout or TableLayout()) or _table_kind(FlatTable(path, layout), "trackml")


def _table_kind(table: FlatTable, flat: Kind) -> Kind:
    if _CALORIMETER_COLUMNS & set(table.list_names):
        raise NoEventError(f"{table.path}: these are a calorimeter's hits, not a tracker's")
    try:
        columns = table.hit_columns()
    except EventError as error:
        raise NoEventError(str(error)) from error
    return "lists" if columns["z"].source in table.list_names else flat


def _acts_kind(path: Path, layout: TableLayout) -> Kind | None:
    names = column_names(path, lambda name: column_key(name) in _ACTS_KEYS or is_known_name(name, layout), enough=3)
    keys = set(map(column_key, names))
    if {"edge0", "edge1"} <= keys:
        return "acts_graph"
    is_mapped = isinstance(z := layout.columns.get("z"), str) and column_key(z) in keys
    if (
        is_mapped
        or keys & {"hitid", "eventid", "event", "particleid"}
        or not keys & {"measurementid", "measurementid1"}
    ):
        return None
    if "trackid" in keys:
        raise NoEventError(f"{path}: these are tracks, not an event's hits")
    if keys & {"x", "spx"}:
        return "spacepoints"
    return "measurements" if "geometryid" in keys and keys & {"local0", "globalx"} else None
