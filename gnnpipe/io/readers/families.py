"""Which of a folder's files hold events, and the number of each event.

Files whose names differ only in their digits form a family. Only its first members are opened, so that listing very
many events costs little more than listing the folder. A member that is unlike the first fails when it is read.
"""

import logging
import os
import re
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path

from gnnpipe.errors import EventError
from gnnpipe.io.checks import blaming, file_version
from gnnpipe.io.readers.formats import READERS, reader_of
from gnnpipe.io.readers.parts import PART_NAME, TEXT_SUFFIX, event_prefix, exists_in, number_in_name, part_names
from gnnpipe.io.readers.pyg import PyG
from gnnpipe.io.readers.source import UNNUMBERED, NoEventError, Options, Reader, Source
from gnnpipe.io.readers.trackml import TrackML
from gnnpipe.io.readers.truth_tables import TRUTH_TABLE
from gnnpipe.io.tables.columns import TableLayout
from gnnpipe.io.tables.files import zip_folders

_WITHOUT_DIGITS = str.maketrans("", "", "0123456789")
_MEMBERS_TRIED, _MOST_WARNINGS = 3, 3
# Ranks, on the scale of `Reader.rank`.
_NAMED_HITS, _LAST_RESORT = 0, 6
# A partitioned Parquet data set keeps the column in its folders' names alone.
_PARTITION = re.compile(r"(?:event|evt)_?(?:id|number|nr|no)?=(\d+)", re.IGNORECASE)

_log = logging.getLogger(__name__)


def hit_parts() -> list[str]:
    """The names of the parts that hold hits."""
    return [part for reader in READERS if not reader.has_graphs for part in reader.parts]


@dataclass
class Family:
    """`exists` tests a name in the folder. A family is doubtful if only its names suggest that it holds events."""

    folder: Path
    names: list[str]
    reader: Reader
    rank: int
    exists: Callable[[str], bool]
    is_doubtful: bool = False

    @property
    def is_part(self) -> bool:
        """Whether the files are named as TrackML and ACTS name an event's hits."""
        return self.rank < Reader.rank

    def sources(self, options: Options) -> list[Source]:
        """Once a member shows that each file is one event, numbered by its name, the others are not opened."""
        folder, partition = str(self.folder / "_")[:-1], _PARTITION.fullmatch(self.folder.name)
        default = int(partition[1]) if partition else UNNUMBERED
        sources: list[Source] = []
        example = None
        for name in self.names:
            named = self.reader.source(folder, name, number_in_name(name, default), options, self.exists)
            if example:
                sources.append(named if named.is_graph == example.is_graph else replace(named, is_graph=True))
                continue
            try:
                with blaming(named.path):
                    version = file_version(named.path)
                found = self.reader.events(named)
                sources += [replace(each, version=version) if each.span else each for each in found]
            except EventError as error:
                sources.append(replace(named, fault=str(error)))
                continue
            if len(found) == 1 and found[0].span is None and found[0].number == named.number:
                example = found[0]
        return sources


@dataclass
class Scanner:
    """Sorts files into families. `passed_over` collects the reasons why tables were not taken for events."""

    options: Options
    passed_over: list[str] = field(default_factory=list)

    def folder(self, folder: Path, suffixes: tuple[str, ...] = ()) -> list[Family]:
        names = os.listdir(folder)  # noqa: PTH208 (a Path for each name takes longer than all the rest)
        wanted = [name for name in names if name[0] != "." and (not suffixes or name.endswith(suffixes))]
        return self._best(self._families(folder, wanted, set(names).__contains__, named=False))

    def archive(self, path: Path) -> list[Family]:
        """The events among the text files of a zip archive."""
        families = []
        for folder, names in sorted(zip_folders(path).items()):
            texts = [name for name in names if TEXT_SUFFIX.search(name)]
            families += self._best(self._families(folder, texts, set(names).__contains__, named=False))
        return families

    def files(self, folder: Path, names: list[str]) -> list[Family]:
        """Files that the user named. Another part of an event, such as its truth, stands for the event."""
        exists = set(os.listdir(folder)).__contains__ if len(names) > 100 else exists_in(folder)  # noqa: PTH208
        families = self._families(folder, names, exists, named=len(names) == 1)
        taken = {name for family in families if family.rank != _LAST_RESORT for name in family.names}
        if others := [name for name in names if name not in taken and PART_NAME.fullmatch(name)]:
            covered = set(map(event_prefix, taken))
            uncovered = (name for name in others if event_prefix(name) not in covered)
            parts = {part for name in uncovered for part in part_names(name, hit_parts(), exists)}
            if found := self._families(folder, sorted(parts - set(names)), exists, named=False):
                families = [family for family in families if not family.is_doubtful] + found
        return self._best(families)

    def _families(self, folder: Path, names: list[str], exists: Callable[[str], bool], named: bool) -> list[Family]:
        groups: dict[str, list[str]] = defaultdict(list)
        # One translation of them all is many times faster than one of each.
        for key, name in zip("/".join(names).translate(_WITHOUT_DIGITS).split("/"), names, strict=False):
            groups[key].append(name)
        # ROOT files count only where there are no other events: ACTS writes them beside its CSV files, as we do.
        families: list[Family] = []
        for is_root in (False, True):
            keys = sorted(key for key in groups if key.endswith(".root") == is_root and not families)
            families += filter(None, [self._family(folder, sorted(groups[key]), exists, named) for key in keys])
        return families

    def _family(self, folder: Path, names: list[str], exists: Callable[[str], bool], named: bool) -> Family | None:
        match, lowered = PART_NAME.fullmatch(names[0]), names[0].lower()
        by_name = next((reader for reader in READERS if match and match["part"] in reader.parts), None)
        by_suffix = next((reader for reader in READERS if lowered.endswith(reader.suffixes)), None)
        is_text = bool(TEXT_SUFFIX.search(lowered))
        if not named and TRUTH_TABLE.fullmatch(lowered):
            return None
        if match and not by_name and (not named or part_names(names[0], hit_parts(), exists)):
            return None  # Truth is never opened.
        errors: list[EventError] = []
        for path in (folder / name for name in names[:_MEMBERS_TRIED]):
            if path.exists() and not path.is_file():
                continue
            try:
                reader = reader_of(path, self.options.layout, is_text or (named and not by_suffix))
            except EventError as error:
                errors.append(error)
            else:
                rank = _NAMED_HITS if by_name and reader.rank == Reader.rank else reader.rank
                return Family(folder, names, reader, rank, exists)
        if not errors:
            return None
        if by_name:
            # Reading the files will say what is wrong. ACTS's simulated hits give way to its measurements.
            return Family(folder, names, by_name, _LAST_RESORT if by_name.rank == Reader.rank else by_name.rank, exists)
        is_damaged = not any(isinstance(error, NoEventError) for error in errors)
        is_numbered = names[0].isdecimal() or (lowered.startswith("event") and lowered.endswith((".csv", ".csv.gz")))
        if (is_damaged and (is_numbered or by_suffix)) or (named and ".csv" in lowered):
            reader = by_suffix or (TrackML() if is_text else PyG())
            return Family(folder, names, reader, _LAST_RESORT, exists, is_doubtful=True)
        if named or by_suffix or lowered.endswith((".csv", ".csv.gz", ".tsv", ".parquet.gz")):
            self.passed_over.append(str(errors[0]))
        return None

    def _best(self, families: list[Family]) -> list[Family]:
        """Keep each event's files of the best rank. If there are several, they are later refused as duplicates."""
        if len({family.rank for family in families}) < 2:
            return families

        def rank(family: Family) -> int:
            is_graph = family.reader.has_graphs and not family.is_doubtful
            return -family.rank if self.options.graphs and is_graph else family.rank

        best: dict[str, int] = {}
        for family in sorted(families, key=rank):
            own = rank(family)
            # A folder's ROOT files hold the same events, in the way that the parts with one prefix do.
            prefix = (lambda _: "") if family.names[0].endswith(".root") and not family.is_doubtful else event_prefix
            family.names = [name for name in family.names if best.setdefault(prefix(name), own) == own]
        kept = [family for family in families if family.names and family.is_part]
        for family in families:
            if kept and family.is_part and not family.names:
                message = "The folder has both %s and %s. Reading the former; pass a glob to read the latter."
                _log.info(message, kept[0].reader.name, family.reader.name)
        return [family for family in families if family.names]

    def sources(self, families: list[Family]) -> list[Source]:
        """The events in these families. One with no number of its own takes its file's position in sorted order."""
        has_parts = any(family.is_part for family in families)
        if families and not has_parts:  # Here a faulty file may well have been meant as one more event.
            for cause in self.passed_over[:_MOST_WARNINGS]:
                _log.warning("Skipping %s", cause)
            if (more := len(self.passed_over) - _MOST_WARNINGS) > 0:
                _log.warning("Skipping %d more", more)
        sources = []
        for family in families:
            found = family.sources(self.options)
            if has_parts and not family.is_part and all(s.number == UNNUMBERED and not s.fault for s in found):
                first = family.folder / family.names[0]
                _log.warning("%s is skipped, since it is not named like the events beside it", first)
            else:
                sources += found
        _warn_of_idle_settings(self.options.layout, families)
        if self.options.layout.renumber:
            sources = [replace(source, number=UNNUMBERED) for source in sources]
        return _numbered(sources) if any(source.number == UNNUMBERED for source in sources) else sources


def _warn_of_idle_settings(layout: TableLayout, families: list[Family]) -> None:
    used = {"renumber", *(key for family in families for key in family.reader.settings)}
    if all(TEXT_SUFFIX.search(family.names[0]) or family.names[0].endswith((".parquet", ".pq")) for family in families):
        used.discard("tree")
    for key in layout.model_dump(exclude_defaults=True) if families else ():
        if key not in used:
            _log.warning("`table.%s` is ignored: it does not apply to files like %s", key, families[0].names[0])


def _numbered(sources: list[Source]) -> list[Source]:
    """A file whose events could not be listed stands as one failing event, after all the others."""

    def place(source: Source) -> tuple[tuple[str, ...], int]:
        return source.path.parts, source.span.start if source.span and source.number == UNNUMBERED else 0

    position = {key: number for number, key in enumerate(sorted(set(map(place, sources))))}
    unlisted = [source for source in sources if source.number == UNNUMBERED and source.fault]
    numbered = [
        replace(source, number=position[place(source)]) if source.number == UNNUMBERED else source
        for source in sources
        if source.number != UNNUMBERED or not source.fault
    ]
    taken = {source.number for source in numbered}
    for source in unlisted:
        number = position[place(source)] if position[place(source)] not in taken else max(taken) + 1
        taken.add(number)
        numbered.append(replace(source, number=number))
    return numbered
