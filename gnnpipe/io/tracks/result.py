"""What the output formats' writers are given, and the version of gnnpipe's own layouts."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gnnpipe.errors import EventError
from gnnpipe.event import Array, Event
from gnnpipe.io.snapshot import Snapshot
from gnnpipe.tracks import PARAMETER_DTYPES, TRACK_DTYPES, Tracks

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

    def _numbered(self, columns: dict[str, Array]) -> dict[str, Array]:
        return {"event_id": np.full(len(columns["track_id"]), self.number, np.int64), **columns}


def check_version(stored: object) -> None:
    """Raise EventError for an unknown version. Other programs' files have None, which passes."""
    if stored is not None and str(stored) != str(FORMAT_VERSION):
        raise EventError(f"its format has version {stored}, but this gnnpipe reads {FORMAT_VERSION}; upgrade gnnpipe")
