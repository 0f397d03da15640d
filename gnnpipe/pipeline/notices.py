"""Warnings that stay readable over thousands of events."""

import logging
from collections import Counter
from threading import Lock

from gnnpipe.errors import FALLBACK, Note

SHOWN_OF_A_KIND = 3
# These describe the detector or the device, and would be much the same for every event and stage.
_SHOWN_ONCE = (
    FALLBACK,
    "unknown_layer_hits",
    "unknown_module_hits",
    "misplaced_hits",
    "untrained_region_hits",
    "hot_module_hits",
)

log = logging.getLogger("gnnpipe")


class Notices:
    """Shows the first few notes of each kind from each stage, and those about the whole run once."""

    def __init__(self) -> None:
        self._seen: Counter[tuple[str, str]] = Counter()
        self._lock = Lock()

    def report(self, event: str, stage: str, notes: list[Note]) -> dict[str, int]:
        """Warn of one stage's notes on one event, and add up their counts."""
        counts: Counter[str] = Counter()
        for note in notes:
            if note.key not in counts:
                self._warn(event, stage, note)
            counts[note.key] += int(note.count)
        return dict(counts)

    def _warn(self, event: str, stage: str, note: Note) -> None:
        is_general = note.key.startswith(_SHOWN_ONCE)
        kind = ("" if is_general else stage, note.key)
        with self._lock:
            self._seen[kind] += 1
            times = self._seen[kind]
        if times <= (1 if is_general else SHOWN_OF_A_KIND):
            last = " (more of this kind are counted, but not shown)" if times == SHOWN_OF_A_KIND else ""
            log.warning("%s, %s: %s%s", event, stage, note.message, last)
