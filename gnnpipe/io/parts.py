"""The CSV files of one event, `PREFIX-PART.csv[.gz]`, as TrackML and ACTS name them."""

import re
from pathlib import Path

from gnnpipe.errors import EventError
from gnnpipe.io.csv_table import table_files

EVENT_NUMBER = re.compile(r"event[-_]?(\d+)", re.IGNORECASE)
PART_NAME = re.compile(
    r"(?P<prefix>|.*?[-_.])"
    r"(?P<part>hits|simhits|cells|truth|particles(?:_[a-z_]+)?|tracks(?:_[a-z_]+)?|prototracks|parameters|seeds?"
    r"|measurements|measurement-simhit-map|spacepoints?|(?:gnn-|exatrkx-)?graph|detectors)"
    r"(?i:\.csv(\.gz)?)"
)

_CSV_SUFFIX = re.compile(r"\.csv(\.gz)?$", re.IGNORECASE)
_NUMBERED_PREFIX = re.compile(r".*?event[-_]?\d+[-_.]", re.IGNORECASE)


def event_prefix(name: str) -> str:
    """What the names of all of an event's parts start with."""
    if match := PART_NAME.fullmatch(name):
        return match["prefix"]
    stem = _CSV_SUFFIX.sub("", name) + "-"
    return match[0] if (match := _NUMBERED_PREFIX.match(stem)) else stem


def part_files(path: Path, part: str) -> list[Path]:
    """The existing files of one part of the event that `path` belongs to."""
    return table_files(path.parent, event_prefix(path.name) + part)


def find_part(path: Path, *parts: str) -> Path | None:
    """The file of the first of `parts` that the event has."""
    for part in parts:
        files = part_files(path, part)
        if len(files) > 1:
            raise EventError(f"{files[0]} and {files[1].name} both hold the event's {part}; remove one")
        if files:
            return files[0]
    return None


def number_in_name(name: str, default: int) -> int:
    match = EVENT_NUMBER.search(name)
    return int(match[1]) if match else default
