"""All that an output format may want to know of one reconstructed event."""

from collections.abc import Sequence
from dataclasses import dataclass

from gnnpipe.event import Event
from gnnpipe.snapshot import Snapshot
from gnnpipe.tracks import Tracks


@dataclass(frozen=True)
class EventResult:
    """
    Attributes:
        source: The event as it was read, in the input's own row order.
        tracks: None if no stage makes tracks.
        graphs: The graph at the end of each pass, the last stage's last. Only formats that ask for them get any.
    """

    number: int
    source: Event | Snapshot
    tracks: Tracks | None
    graphs: Sequence[Snapshot] = ()
