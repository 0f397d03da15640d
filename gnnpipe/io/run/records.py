"""The small files that say what an output folder holds: two for the run, and one for each event."""

import os
from itertools import count
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, TypeVar

from pydantic import BaseModel, Field, ValidationError

from gnnpipe.event import EventRanges
from gnnpipe.io.atomic import atomic_file
from gnnpipe.io.tracks.formats import FORMAT_FILE

TRACKS_FILE = r"event\d+-tracks\.csv"
PARAMETERS_FILE = r"event\d+-parameters\.csv"
DUMP_FOLDER = r"dump/event\d+/\d+-\w+"
_READ_AT_ONCE = 1 << 14


class Identity(BaseModel):
    """What decides a run's results: the stages' settings, with a hash for each model file, and the formats."""

    version: Literal[1] = 1
    stages: list[dict[str, Any]]
    formats: list[str]
    table: dict[str, Any] | None = None


class Plan(BaseModel):
    """What the folder is meant to hold, and what a summary says of the run, so that neither needs the config.

    Attributes:
        stages: Each one's `type` and `name`.
        inputs: The events that were asked for, as ranges, by the input that they come from.
        events: Those that the latest run shared out between its `shards`.
    """

    version: Literal[1] = 1
    config_hash: str
    weight_hashes: dict[str, str]
    versions: dict[str, str]
    stages: list[dict[str, str | None]]
    inputs: dict[str, str]
    events: str
    shards: int

    def expected(self) -> set[int]:
        return {event for events in self.inputs.values() for event in EventRanges.parse(events).numbers()}


class InputRecord(BaseModel):
    """What an event was made from. While `stamp` (names, sizes, times) is the same, nothing need be hashed again."""

    path: str
    stamp: str
    sha256: str
    first_stage: int


class StageRecord(NamedTuple):
    position: int
    seconds: float
    nodes: int
    edges: int
    notes: dict[str, int]


class Record(BaseModel):
    """One event's state.

    It is written as "started" before any of the event's files, to claim them, and again after the last, to commit
    them. So a killed run's files are known for ours, and files with no record are somebody else's.

    Attributes:
        sizes: In bytes, of the files that are not dumps. One of another size is damaged.
        chosen_arrays: For each dump that is not whole, the arrays that were asked for.
        tries: How often the event has been started since it was last done or failed.
        began: Like `ended`, in seconds since 1970.
        stage_seconds: Like the other `stage_` lists, from the input's first stage on. Lists parse much faster than
            blocks, and a resume reads every record.
    """

    version: Literal[1, 2] = 2
    event: int
    status: Literal["started", "done", "failed"]
    # These are deleted by --overwrite, so nothing but a result's name is accepted.
    files: list[Annotated[str, Field(pattern=f"^({TRACKS_FILE}|{PARAMETERS_FILE}|{DUMP_FOLDER}|{FORMAT_FILE})$")]]
    sizes: dict[str, int] = Field(default_factory=dict)
    chosen_arrays: dict[str, list[str]] = Field(default_factory=dict)
    input: InputRecord | None = None
    config_hash: str | None = None
    cause: str | None = None
    tries: int = 0
    run: str | None = None
    host: str | None = None
    began: float | None = None
    ended: float | None = None
    device: str | None = None
    threads: int | None = None
    streams: int | None = None
    seconds: float | None = None
    hits: int | None = None
    tracks: int | None = None
    stage_seconds: list[float] = Field(default_factory=list)
    stage_nodes: list[int] = Field(default_factory=list)
    stage_edges: list[int] = Field(default_factory=list)
    stage_notes: dict[int, dict[str, int]] = Field(default_factory=dict)
    notes: dict[str, int] = Field(default_factory=dict)
    peak_memory_bytes: dict[str, int] = Field(default_factory=dict)

    @property
    def first_stage(self) -> int:
        return self.input.first_stage if self.input else 0

    def is_done_for(self, config_hash: str) -> bool:
        """A job that outlives an --overwrite leaves records of the earlier run."""
        return self.status == "done" and self.config_hash in (config_hash, None)

    @property
    def stages(self) -> list[StageRecord]:
        rows = zip(count(self.first_stage), self.stage_seconds, self.stage_nodes, self.stage_edges, strict=False)
        return [StageRecord(*row, self.stage_notes.get(row[0], {})) for row in rows]


Stored = TypeVar("Stored", bound=BaseModel)


def read_stored(kind: type[Stored], path: Path | str) -> Stored | None:
    """None if the file is absent, damaged or of another version: it then vouches for nothing."""
    try:
        return kind.model_validate_json(_read_small_file(path))
    except (FileNotFoundError, NotADirectoryError, ValidationError):
        return None


def write_text(path: Path, text: str, *, lasting: bool = True) -> None:
    with atomic_file(path, lasting=lasting) as temporary:
        temporary.write_text(text, encoding="utf-8")


def update_text(path: Path, text: str) -> None:
    """Leaves a file that has this text already untouched."""
    if not path.is_file() or path.read_bytes() != text.encode():
        write_text(path, text)


def _read_small_file(path: Path | str) -> bytes:
    """With a third of the system calls of `open`."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        parts = [os.read(descriptor, _READ_AT_ONCE)]
        while len(parts[-1]) == _READ_AT_ONCE:
            parts.append(os.read(descriptor, _READ_AT_ONCE))
        return b"".join(parts)
    finally:
        os.close(descriptor)
