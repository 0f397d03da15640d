"""The small files that say what an output folder holds: two for the run, and a record for each event."""

import hashlib
import json
import os
from itertools import count
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, TypeVar

from pydantic import BaseModel, Field, ValidationError

from gnnpipe.event import EventRanges
from gnnpipe.io.atomic import atomic_file
from gnnpipe.io.tracks.formats import FORMAT_FILE
from gnnpipe.roles import Role

_RESULT_NAME = rf"^(event\d+-(tracks|parameters)\.csv|dump/event\d+/\d+-\w+|{FORMAT_FILE})$"
_READ_AT_ONCE = 1 << 14


class Identity(BaseModel):
    """run.json: what decides a run's results. In the stages' settings, a hash stands for each model file.

    The stages' `roles` are stored with it but do not identify the run, since older folders lack them. Nor does
    `grouped`, which says that the folder holds data sets in place of files for each event.
    """

    version: Literal[1] = 1
    stages: list[dict[str, Any]]
    formats: list[str]
    table: dict[str, Any] | None = None
    mask_modules: list[tuple[int, int, int]] | None = None
    roles: list[Role] | None = None
    grouped: bool | None = None

    @property
    def config_hash(self) -> str:
        content = {key: value for key, value in self.model_dump(exclude={"roles", "grouped"}).items() if value}
        return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()


class Plan(BaseModel):
    """plan.json: the events that the folder is meant to hold, and the facts that a summary needs from the config.

    Attributes:
        stages: Each stage's `type`, `name` and, unless the folder is older, the `kind` of its role.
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
    """An event's input. As long as `stamp` (names, sizes and times) is unchanged, it is not hashed again."""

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
    them. A killed run's files therefore have a record, and a file without one belongs to somebody else.

    Attributes:
        sizes: The size of each file that is not a dump, in bytes. A file of another size is damaged.
        chosen_arrays: For each dump that is not whole, the arrays that were asked for.
        is_misfit: Whether it failed because its hits do not fit the model.
        tries: How often the event has been started since it was last done or failed.
        began: The start, in seconds since 1970, like `ended`. Of an event's several records, the latest counts.
        stage_seconds: One value for each stage that ran, like the other `stage_` lists. Lists parse much faster
            than nested objects, which matters because a resume reads every record.
    """

    version: Literal[1, 2] = 2
    event: int
    status: Literal["started", "done", "failed"]
    # --overwrite deletes these files, so only the names of results are accepted.
    files: list[Annotated[str, Field(pattern=_RESULT_NAME)]]
    sizes: dict[str, int] = Field(default_factory=dict)
    chosen_arrays: dict[str, list[str]] = Field(default_factory=dict)
    input: InputRecord | None = None
    config_hash: str | None = None
    cause: str | None = None
    is_misfit: bool | None = None
    tries: int = 0
    run: str | None = None
    host: str | None = None
    began: float | None = None
    ended: float | None = None
    device: str | None = None
    threads: int | None = None
    streams: int | None = None
    group: int | None = None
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
        """The hash is compared because a job that outlives an --overwrite leaves records of the earlier run."""
        return self.status == "done" and self.config_hash in (config_hash, None)

    @property
    def stages(self) -> list[StageRecord]:
        rows = zip(count(self.first_stage), self.stage_seconds, self.stage_nodes, self.stage_edges, strict=False)
        return [StageRecord(*row, self.stage_notes.get(row[0], {})) for row in rows]


Stored = TypeVar("Stored", bound=BaseModel)


def read_stored(kind: type[Stored], path: Path | str) -> Stored | None:
    """Returns None if the file is absent, damaged or of another version."""
    try:
        return kind.model_validate_json(_read_small_file(path))
    except (FileNotFoundError, NotADirectoryError, ValidationError):
        return None


def write_text(path: Path, text: str, *, lasting: bool = True) -> None:
    with atomic_file(path, lasting=lasting) as temporary:
        temporary.write_text(text, encoding="utf-8")


def update_text(path: Path, text: str) -> None:
    """Write the file, unless it already has this text."""
    if not path.is_file() or path.read_bytes() != text.encode():
        write_text(path, text)


def _read_small_file(path: Path | str) -> bytes:
    """This takes a third of the system calls of `open`."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        parts = [os.read(descriptor, _READ_AT_ONCE)]
        while len(parts[-1]) == _READ_AT_ONCE:
            parts.append(os.read(descriptor, _READ_AT_ONCE))
        return b"".join(parts)
    finally:
        os.close(descriptor)
