"""What the output formats' writers are given, and the version of gnnpipe's own layouts."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import DTypeLike

from gnnpipe.errors import EventError
from gnnpipe.event import Array, Event
from gnnpipe.io.checks import as_dtype, as_numbers
from gnnpipe.io.snapshot import Snapshot
from gnnpipe.tracks import PARAMETER_DTYPES, TRACK_DTYPES, Tracks, hit_columns, track_columns

# The Parquet, ROOT and PyG files store this version under this key.
FORMAT_VERSION, VERSION_KEY = 1, "gnnpipe_format_version"


@dataclass(frozen=True)
class EventResult:
    """One reconstructed event.

    Attributes:
        source: The event as it was read, in the input's own row order.
        tracks: None if no stage makes tracks.
        graphs: The graph at the end of each pass, the last stage's last. Only formats that ask for them get any.
    """

    number: int
    source: Event | Snapshot
    tracks: Tracks | None
    graphs: Sequence[Snapshot] = ()

    def hit_table(self) -> dict[str, Array]:
        """The tracks file's columns, with the event's number so that files can be chained."""
        assert self.tracks is not None
        return self._numbered({name: getattr(self.tracks, name) for name in TRACK_DTYPES})

    def parameter_table(self) -> dict[str, Array] | None:
        """The parameters file's columns with the event's number, or None if the tracks are not fitted."""
        parameters = None if self.tracks is None else self.tracks.parameters
        return None if parameters is None else self._numbered({name: parameters[name] for name in PARAMETER_DTYPES})

    def analysis_hits(self) -> dict[str, Array]:
        """The columns of the analysis format's table of hits."""
        assert self.tracks is not None
        columns = self._numbered(hit_columns(self.tracks))
        return {name: column.astype(np.int8) if column.dtype == bool else column for name, column in columns.items()}

    def analysis_tracks(self) -> tuple[dict[str, Array], Array, Array]:
        """The columns of its table of tracks; the ids of all these tracks' hits, in order; and how many each has."""
        assert self.tracks is not None
        columns, along, counts = track_columns(self.tracks)
        return self._numbered(columns), self.tracks.hit_id[along], counts

    def _numbered(self, columns: dict[str, Array]) -> dict[str, Array]:
        return {"event_id": np.full(len(columns["track_id"]), self.number, np.int64), **columns}


def with_nulls(columns: Mapping[str, Array], integers: Collection[str] = ("charge",)) -> dict[str, Array]:
    """Mask each NaN, so that it is written as a null or an empty cell. The `integers` were floats only to hold NaN."""
    result = dict(columns)
    for name, column in columns.items():
        if column.dtype.kind == "f" and ((missing := np.isnan(column)).any() or name in integers):
            values = np.where(missing, 0, column).astype(np.int64 if name in integers else column.dtype)
            result[name] = np.ma.MaskedArray(values, missing)
    return result


def typed_column(values: Array, dtype: DTypeLike, may_be_nan: bool, what: str) -> Array:
    """A column that was read back, checked. One that may hold NaN comes as float64, as it does from CSV."""
    return as_numbers(values, what).astype(np.float64) if may_be_nan else as_dtype(values, dtype, what)


def check_version(stored: object) -> None:
    """Raise EventError for an unknown version. Other programs' files have None, which passes."""
    if stored is not None and str(stored) != str(FORMAT_VERSION):
        raise EventError(f"its format has version {stored}, but this gnnpipe reads {FORMAT_VERSION}; upgrade gnnpipe")
