"""The list of input formats, and which of them a file has."""

from pathlib import Path

from gnnpipe.errors import EventError
from gnnpipe.io.checks import blaming
from gnnpipe.io.readers.acts_csv import Measurements, Spacepoints
from gnnpipe.io.readers.acts_graph import ActsGraph
from gnnpipe.io.readers.acts_root import RootMeasurements, RootSpacepoints
from gnnpipe.io.readers.converted import Converted
from gnnpipe.io.readers.edm4hep import Edm4hep
from gnnpipe.io.readers.lists import EventLists
from gnnpipe.io.readers.pyg import PyG
from gnnpipe.io.readers.source import Reader
from gnnpipe.io.readers.table import HitTable
from gnnpipe.io.readers.trackml import TrackML
from gnnpipe.io.tables.columns import TableLayout
from gnnpipe.io.tables.files import read_head

# They are asked in this order. TrackML takes any CSV file, so a new format goes above it.
READERS: list[Reader] = [
    PyG(),
    RootSpacepoints(),
    RootMeasurements(),
    Edm4hep(),
    Converted(),
    EventLists(),
    HitTable(),
    ActsGraph(),
    Spacepoints(),
    Measurements(),
    TrackML(),
]

_TAR_MAGIC_AT = 257
_OTHER_FORMATS = {
    **dict.fromkeys(
        (b"BZh", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd"), "of compressed files, only gzip and zip are read; unpack it"
    ),
    b"\x89HDF": "HDF5 files are not read; save the hits as Parquet or CSV",
}


def reader_of(path: Path, layout: TableLayout, may_be_csv: bool) -> Reader:
    """Raises NoEventError if the file holds something else, or EventError if its format cannot be told."""
    with blaming(path):
        head = read_head(path)
    remedy = next((remedy for magic, remedy in _OTHER_FORMATS.items() if head.startswith(magic)), None)
    if head.startswith(b"ustar", _TAR_MAGIC_AT):
        remedy = "of archives, only zip is read; unpack it"
    for reader in READERS:
        if (not reader.parts or (may_be_csv and not remedy)) and reader.recognises(path, head, layout):
            return reader
    raise EventError(f"{path}: {remedy or 'its format is unknown, or its start is damaged'}")
