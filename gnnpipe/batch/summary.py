"""The figures of summary.json, derived from the records of every run and shard. Imports no torch."""

import math
from array import array
from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import Any

import numpy as np

from gnnpipe.errors import FALLBACK
from gnnpipe.event import Array, event_name
from gnnpipe.io.run.records import Plan, Record

VERSION = 1


class Tally:
    """Adds up records in any order, each event's once. It keeps only figures, since there may be a million."""

    def __init__(self, records: Iterable[Record] = ()) -> None:
        self.done: dict[int, tuple[float | None, int | None, int | None]] = {}
        self.failed: dict[int, str | None] = {}
        # By first stage and number of stages: a row for each event, with its place in `done`, seconds, nodes and edges.
        self._stages: defaultdict[tuple[int, int], array[float]] = defaultdict(lambda: array("d"))
        self._notes: defaultdict[int | None, Counter[str]] = defaultdict(Counter)
        self._peaks: dict[str, int] = {}
        self._settings: set[tuple[str | None, int | None, int | None, int]] = set()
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
        self._settings.add((record.device, record.threads, record.streams, record.group or 1))
        ran = record.first_stage, len(record.stage_seconds)
        if 0 < ran[1] == len(record.stage_nodes) == len(record.stage_edges):
            row = [len(self.done) - 1, *record.stage_seconds, *record.stage_nodes, *record.stage_edges]
            self._stages[ran].fromlist(row)
        if record.stage_notes or record.notes:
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
        devices, threads, streams, groups = zip(*self._settings, strict=True) if self._settings else ((),) * 4
        noted = {key for notes in self._notes.values() for key in notes}
        return {
            "version": VERSION,
            "events": len(self.done),
            "seconds_per_event": _median(seconds[warm]),
            "tracks": sum(tracks or 0 for _, _, tracks in self.done.values()),
            "events_without_tracks": sum(tracks == 0 for _, _, tracks in self.done.values()),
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
            "group": max(groups, default=None),
        }

    def _warm(self) -> Array:
        """Mark the events to time: all but each process's first group, which pays for loading, if others remain."""
        cold = set()
        for events in self._runs.values():
            start, first, _ = min(events)
            cold |= {first, *(event for began, event, _ in events if 0 < began == start)}
        if len(cold) == len(self.done):
            cold = {min(cold)} if len(cold) > 1 else set()
        return np.array([event not in cold for event in self.done], bool)

    def _stage(self, position: int, warm: Array) -> dict[str, Any]:
        groups = [
            np.frombuffer(rows).reshape(-1, 1 + 3 * ran)[:, [0, *range(1 + position - first, 1 + 3 * ran, ran)]]
            for (first, ran), rows in self._stages.items()
            if 0 <= position - first < ran
        ]
        if not groups:
            return {"seconds": None, "nodes": None, "edges": None, "notes": {}}
        places, seconds, nodes, edges = np.concatenate(groups).T
        is_warm = warm[places.astype(np.int64)]
        return {
            "seconds": _median(seconds[is_warm] if is_warm.any() else seconds),
            "nodes": _low_median(nodes),
            "edges": _low_median(edges),
            "notes": dict(self._notes.get(position, {})),
        }


def _median(values: Array) -> float | None:
    ordered = np.sort(values)  # np.median takes longer to import its helpers than this does to sort.
    return float(ordered[(len(values) - 1) // 2] + ordered[len(values) // 2]) / 2 if len(values) else None


def _low_median(values: Array) -> int:
    return int(np.sort(values)[(len(values) - 1) // 2])
