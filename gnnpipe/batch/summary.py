"""The figures of summary.json, derived from the records of every run and shard. Imports no torch."""

import gc
import math
from array import array
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from gnnpipe.event import Array, event_name
from gnnpipe.io.output_records import Plan, Record
from gnnpipe.notes import FALLBACK

VERSION = 1


@contextmanager
def collecting_no_garbage() -> Iterator[None]:
    """Making a few objects for each of 100,000 events would set off collections that take longer than the work."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


class _StageFigures:
    """Rows of figures for the events that ran the same stages. A million records would not fit in memory."""

    def __init__(self) -> None:
        self.events, self.seconds, self.nodes, self.edges = array("q"), array("d"), array("q"), array("q")


class Tally:
    """Takes records in any order, each event's once, so that those read for a resume need not be read again."""

    def __init__(self, records: Iterable[Record] = ()) -> None:
        self.done: dict[int, tuple[float | None, int | None, int | None]] = {}
        self.failed: dict[int, str | None] = {}
        self._stages: defaultdict[tuple[int, int], _StageFigures] = defaultdict(_StageFigures)
        self._notes: defaultdict[int | None, Counter[str]] = defaultdict(Counter)
        self._peaks: dict[str, int] = {}
        self._settings: set[tuple[str | None, int | None, int | None]] = set()
        self._runs: defaultdict[str | None, list[tuple[float, int, float]]] = defaultdict(list)
        for record in records:
            self.add(record)

    def add(self, record: Record) -> None:
        if record.status == "failed":
            self.failed[record.event] = record.cause
        if record.status != "done":
            return
        self.done[record.event] = record.seconds, record.hits, record.tracks
        self._runs[record.run].append((record.began or 0.0, record.event, record.ended or 0.0))
        self._settings.add((record.device, record.threads, record.streams))
        if len(record.stage_seconds) == len(record.stage_nodes) == len(record.stage_edges):
            figures = self._stages[record.first_stage, len(record.stage_seconds)]
            figures.events.append(len(self.done) - 1)
            figures.seconds.fromlist(record.stage_seconds)
            figures.nodes.fromlist(record.stage_nodes)
            figures.edges.fromlist(record.stage_edges)
        for position, notes in (*record.stage_notes.items(), (None, record.notes)):
            for key, count in notes.items():
                self._notes[position][key] += count
        for place, size in record.peak_memory_bytes.items():
            self._peaks[place] = max(size, self._peaks.get(place, 0))

    def spans(self) -> list[tuple[float, float]]:
        """When each process began its first finished event, and ended its last."""
        timed = (events for events in self._runs.values() if min(events)[0])
        return sorted((min(events)[0], max(ended for *_, ended in events)) for events in timed)

    def busy_seconds(self) -> float:
        """The time during which any process was at work: queues and pauses between runs are left out."""
        seconds, reached = 0.0, -math.inf
        for began, ended in self.spans():
            seconds += max(0.0, ended - max(began, reached))
            reached = max(reached, ended)
        return seconds

    def summary(self, plan: Plan) -> dict[str, Any]:
        warm = self._warm()
        seconds = np.array([seconds or 0.0 for seconds, _, _ in self.done.values()])
        devices, threads, streams = zip(*self._settings, strict=True) if self._settings else ((), (), ())
        noted = {key for notes in self._notes.values() for key in notes}
        return {
            "version": VERSION,
            "events": len(self.done),
            "seconds_per_event": _median(seconds[warm]),
            "tracks": sum(tracks or 0 for _, _, tracks in self.done.values()),
            "failed": [{"event": event_name(event), "cause": cause} for event, cause in sorted(self.failed.items())],
            "stages": [{"position": at, **stage, **self._stage(at, warm)} for at, stage in enumerate(plan.stages)],
            "fallbacks": sorted(key.removeprefix(FALLBACK) for key in noted if key.startswith(FALLBACK)),
            "peak_memory_bytes": dict(sorted(self._peaks.items(), reverse=True)),
            "device": ", ".join(sorted(set(map(str, devices)))) or None,
            "threads": max(filter(None, threads), default=None),
            "streams": max(filter(None, streams), default=None),
            "versions": plan.versions,
            "config_hash": plan.config_hash,
            "weight_hashes": plan.weight_hashes,
            "per_event": [
                {"event": event_name(event), "seconds": seconds, "hits": hits, "tracks": tracks}
                for event, (seconds, hits, tracks) in sorted(self.done.items())
            ],
        }

    def _warm(self) -> Array:
        """Without each process's first event, which pays for loading and compiling, as long as others remain."""
        cold = {min(events)[1] for events in self._runs.values()}
        if len(cold) == len(self.done):
            cold = {min(cold)} if len(cold) > 1 else set()
        return np.array([event not in cold for event in self.done], bool)

    def _stage(self, position: int, warm: Array) -> dict[str, Any]:
        groups = [(figures, at) for at, figures in self._stages.items() if 0 <= position - at[0] < at[1]]
        if not groups:
            return {"seconds": None, "nodes": None, "edges": None, "notes": {}}
        seconds, nodes, edges = (
            np.concatenate(
                [np.asarray(getattr(rows, key))[position - first :: width] for rows, (first, width) in groups]
            )
            for key in ("seconds", "nodes", "edges")
        )
        is_warm = warm[np.concatenate([rows.events for rows, _ in groups])]
        return {
            "seconds": _median(seconds[is_warm] if is_warm.any() else seconds),
            "nodes": _low_median(nodes),
            "edges": _low_median(edges),
            "notes": dict(self._notes.get(position, {})),
        }


def _median(values: Array) -> float | None:
    middle = (len(values) - 1) // 2, len(values) // 2
    return float(np.partition(values, middle)[list(middle)].mean()) if len(values) else None


def _low_median(values: Array) -> int:
    middle = (len(values) - 1) // 2
    return int(np.partition(values, middle)[middle])
