"""What the output formats' writers are given, and the version of gnnpipe's own layouts."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import DTypeLike

from gnnpipe.errors import EventError
from gnnpipe.event import Array, Event
from gnnpipe.io.checks import as_dtype, as_numbers, rows_of
from gnnpipe.io.snapshot import Snapshot
from gnnpipe.tracks import PARAMETER_DTYPES, TRACK_DTYPES, Tracks, hit_columns, track_columns

# The Parquet, ROOT and PyG files store this version under this key.
FORMAT_VERSION, VERSION_KEY = 1, "gnnpipe_format_version"
TRACKS_OF_GROUP, PARAMETERS_OF_GROUP = "tracks/{}.parquet", "parameters/{}.parquet"
GROUP_NAME = r"group\d+-\d+-\d+"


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

    @property
    def is_fitted(self) -> bool:
        return self.tracks is not None and self.tracks.parameters is not None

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
        columns, given = self._numbered(hit_columns(self.tracks)), self.source.hits
        if "module_id" in given and "module_id" not in columns:  # The stages do not get it if each layer has only one.
            columns["module_id"] = given["module_id"][rows_of(self.tracks.hit_id, given["hit_id"])]
        return {name: column.astype(np.int8) if column.dtype == bool else column for name, column in columns.items()}

    def analysis_tracks(self) -> tuple[dict[str, Array], Array, Array]:
        """The columns of its table of tracks; the ids of all these tracks' hits, in order; and how many each has."""
        assert self.tracks is not None
        columns, along, counts = track_columns(self.tracks)
        return self._numbered(columns), self.tracks.hit_id[along], counts

    def _numbered(self, columns: dict[str, Array]) -> dict[str, Array]:
        return {"event_id": np.full(len(columns["track_id"]), self.number, np.int64), **columns}


@dataclass(frozen=True)
class GroupResult(EventResult):
    """The events of a group, for the formats that can hold several. Its tables are theirs, end to end."""

    events: Sequence[EventResult] = ()

    @classmethod
    def of(cls, events: Sequence[EventResult]) -> "GroupResult":
        """There must be at least one, and each must have tracks."""
        first = next((each for each in events if each.is_fitted), events[0])
        return cls(first.number, first.source, first.tracks, (), events)

    def hit_table(self) -> dict[str, Array]:
        return _joined([event.hit_table() for event in self.events])

    def parameter_table(self) -> dict[str, Array] | None:
        return _joined([table for event in self.events if (table := event.parameter_table())]) or None

    def analysis_hits(self) -> dict[str, Array]:
        return _joined([event.analysis_hits() for event in self.events])

    def analysis_tracks(self) -> tuple[dict[str, Array], Array, Array]:
        columns, hit_ids, counts = zip(*(event.analysis_tracks() for event in self.events), strict=True)
        return _joined(columns), np.concatenate(hit_ids), np.concatenate(counts)


def _joined(tables: Sequence[Mapping[str, Array]]) -> dict[str, Array]:
    """An event that lacks a column of the others gets NaN in it."""
    return {
        name: np.concatenate(
            [each[name] if name in each else np.full(len(each["event_id"]), np.nan) for each in tables]
        )
        for name in dict.fromkeys(name for table in tables for name in table)
    }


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
