"""Write events of any format as Parquet that loads quickly, with their cluster shapes and their truth."""

import hashlib
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from gnnpipe.errors import ConfigError, EventError
from gnnpipe.event import EventRanges
from gnnpipe.graph.hits import shape_columns, with_cluster_features
from gnnpipe.io.atomic import PARTIAL, is_abandoned
from gnnpipe.io.readers.converted import converted_path, origin_of, truth_paths, write_converted
from gnnpipe.io.readers.find import find_events
from gnnpipe.io.readers.labelled import LabelledSource
from gnnpipe.io.tables.columns import CLUSTER_FEATURES, TableLayout
from gnnpipe.limits import Limits, applying_limits

Outcome = Literal["done", "skipped"] | EventError


@dataclass(frozen=True)
class Conversion:
    """How events are read, and what is written of them."""

    output: Path
    detector: Path | None
    table: TableLayout | None
    limits: Limits
    with_truth: bool = True
    with_cluster_features: bool = False

    def find(self, path: Path, events: EventRanges | None) -> list[LabelledSource]:
        """Raises ConfigError."""
        with applying_limits(self.limits):
            found = find_events(path, self.detector, self.table)
        sources = [replace(each.nodes, number=each.number) if each.nodes else each for each in found]
        if not (chosen := [source for source in sources if events is None or source.number in events]):
            raise ConfigError(f"--events: {path} has none of the events {events}")
        if self.output.resolve() in {folder.resolve() for folder in {source.path.parent for source in sources}}:
            raise ConfigError(
                f"{self.output} holds the input, which would then be there twice; choose another --output"
            )
        return list(map(LabelledSource, chosen))

    def run(self, sources: list[LabelledSource], threads: int, overwrite: bool) -> Iterator[Outcome]:
        """Yield each event's outcome, in order. Raises ConfigError first if another input's events are in the way."""
        origins = [self._origin(source) for source in sources]
        stored = [origin_of(converted_path(self.output, source.number)) for source in sources]
        for source, origin, old in zip(sources, origins, stored, strict=True):
            if old != origin and not overwrite and (path := _in_the_way(converted_path(self.output, source.number))):
                raise ConfigError(
                    f"{path} was not made from {source.path} as it is now, with these settings; "
                    "choose another --output, or pass --overwrite"
                )
        for partial in self.output.rglob(f"{PARTIAL}*"):
            if is_abandoned(partial):
                partial.unlink(missing_ok=True)

        def convert(place: int) -> Outcome:
            is_there = stored[place] == origins[place] and not overwrite
            return "skipped" if is_there else self._convert(sources[place], origins[place])

        yield convert(0)  # The others may share a file or a geometry, which is parsed only once.
        pool = ThreadPoolExecutor(threads, thread_name_prefix="gnnpipe-convert")
        try:
            yield from pool.map(convert, range(1, len(sources)))
        finally:
            pool.shutdown(cancel_futures=True)

    def _origin(self, source: LabelledSource) -> str:
        """A hash that changes with the settings, and with the names, sizes and times of the event's files."""
        try:
            files = source.files() if self.with_truth else source.hits.files()
            states = [(file.name, (state := file.stat()).st_size, state.st_mtime_ns) for file in files]
        except (OSError, EventError):
            states = []  # Reading the event will say what is wrong.
        settings = self.table and self.table.model_dump_json(), self.with_truth, self.with_cluster_features
        return hashlib.sha256(repr((states, settings)).encode()).hexdigest()

    def _convert(self, source: LabelledSource, origin: str) -> Outcome:
        try:
            with applying_limits(self.limits):
                has_truth = self.with_truth and source.may_have_truth()
                event, truth = source.read() if has_truth else (source.hits.read_hits(), None)
        except EventError as error:
            return EventError(f"{source.name} failed: {error}")
        event = with_cluster_features(event, CLUSTER_FEATURES if self.with_cluster_features else ())
        write_converted(
            converted_path(self.output, source.number), {**event.hits, **shape_columns(event)}, truth, origin
        )
        return "done"


def _in_the_way(hits: Path) -> Path | None:
    """A file that converting would replace. Truth that an interrupted conversion left behind does not count."""
    if hits.exists():
        return hits
    return next((path for path in truth_paths(hits).values() if path.exists() and origin_of(path) is None), None)
