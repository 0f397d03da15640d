"""The text files of one event, `PREFIX-PART.csv[.gz]`, as TrackML and ACTS name them."""

import re
from collections.abc import Callable, Iterable
from pathlib import Path

from gnnpipe.errors import EventError
from gnnpipe.io.tables import files

_SPELLINGS = {
    kind: ((f".{kind}", f".{kind.upper()}"), (f".{kind}.gz", f".{kind.upper()}.gz", f".{kind.upper()}.GZ"))
    for kind in ("csv", "tsv", "txt", "dat")
}
TEXT_SUFFIX = re.compile(rf"\.(?P<extension>{'|'.join(_SPELLINGS)})(\.gz)?$", re.IGNORECASE | re.ASCII)
EVENT_NUMBER = re.compile(r"event[-_]?(\d+)", re.IGNORECASE)
PART_NAME = re.compile(
    r"(?P<prefix>|.*?[-_.])"
    r"(?P<part>hits|simhits|cells|truth|links|particles(?:_[a-z_]+)?|tracks(?:_[a-z_]+)?|prototracks|parameters|seeds?"
    r"|measurements|measurement-simhit-map|spacepoints?|(?:gnn-|exatrkx-)?graph|detectors)"
    rf"(?ai:{TEXT_SUFFIX.pattern})"
)

_NUMBERED_PREFIX = re.compile(r".*?event[-_]?\d+[-_.]", re.IGNORECASE)


def event_prefix(name: str) -> str:
    """What the names of all of an event's parts start with."""
    return _prefix_and_extension(name)[0]


def _prefix_and_extension(name: str) -> tuple[str, str]:
    if match := PART_NAME.fullmatch(name):
        return match["prefix"], match["extension"].lower()
    extension = match["extension"].lower() if (match := TEXT_SUFFIX.search(name)) else "csv"
    stem = TEXT_SUFFIX.sub("", name) + "-"
    return match[0] if (match := _NUMBERED_PREFIX.match(stem)) else stem, extension


def table_names(stem: str, exists: Callable[[str], bool], extension: str = "csv") -> list[str]:
    """The existing names `stem.EXTENSION[.gz]`, in small or capital letters, or else those of `stem.csv[.gz]`."""
    names = []
    for spellings in _SPELLINGS[extension]:
        for suffix in spellings:
            if exists(stem + suffix):
                names.append(stem + suffix)
                break  # On a file system that ignores case, every spelling exists.
    return names if names or extension == "csv" else table_names(stem, exists)


def exists_in(folder: Path) -> Callable[[str], bool]:
    """A test for the names of files in the folder."""
    return lambda name: files.exists(folder / name)


def part_names(name: str, parts: Iterable[str], exists: Callable[[str], bool]) -> list[str]:
    """The existing files of these parts of the event that the file `name` belongs to."""
    prefix, extension = _prefix_and_extension(name)
    return [found for part in parts for found in table_names(prefix + part, exists, extension)]


def part_files(path: Path, part: str) -> list[Path]:
    """The existing files of one part of the event that `path` belongs to."""
    return [path.parent / name for name in part_names(path.name, [part], exists_in(path.parent))]


def find_part(path: Path, *parts: str) -> Path | None:
    """The file of the first of `parts` that the event has."""
    for part in parts:
        found = part_files(path, part)
        if len(found) > 1:
            raise EventError(f"{found[0]} and {found[1].name} both hold the event's {part}; remove one")
        if found:
            return found[0]
    return None


def required_part(path: Path, *parts: str) -> Path:
    """Like `find_part`, for a file that the truth cannot do without."""
    if (found := find_part(path, *parts)) is None:
        raise EventError(f"{path}: there is no -{' or -'.join(parts[:2])}.csv[.gz] beside it, which the truth needs")
    return found


def number_in_name(name: str, default: int) -> int:
    match = EVENT_NUMBER.search(name)
    return int(match[1]) if match else default
