"""The hits that the detector recorded in one event, without any truth, and choices of events by number."""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from gnnpipe.detector import Geometry
from gnnpipe.errors import ConfigError, EventError

Array = NDArray[Any]

POSITION_COLUMNS = ("x", "y", "z")
TIME_COLUMN = "t"
# The second track of a hit that two tracks share, or 0.
SHARED_TRACK_COLUMN = "shared_track_id"
GEOMETRY_COLUMNS = ("volume_id", "layer_id", "module_id")
# The module's u and v axes, each times thickness / pitch, and the cluster's extent in cells. A track of direction d
# has size_u - 1 = |d.U| / |d.w| on average, w being the unit normal. All are 0 for a hit of unknown shape.
SHAPE_COLUMNS = ("u_x", "u_y", "u_z", "v_x", "v_y", "v_z", "size_u", "size_v")


def event_name(number: int) -> str:
    return f"event{number:09d}"


@dataclass(frozen=True)
class Cells:
    """The read-out channels behind the hits, one row a cell."""

    hit_id: NDArray[np.int64]
    ch0: NDArray[np.int32]
    ch1: NDArray[np.int32]
    value: NDArray[np.float32]


@dataclass(frozen=True)
class Event:
    """Hits as named columns of equal length, in any row order.

    `hit_id` (int64, unique) and `x`, `y`, `z` (float32, mm) are always there. `volume_id`, `layer_id` and
    `module_id` (int32) are there if the input has them. With those, `cells` and `geometry`, hits have shapes.
    `t` (float32, ns) is there if the hits have a measured time.

    `hits` may also be given as a pandas DataFrame, a NumPy record array or an Arrow table. A DataFrame's named index
    counts as a column, and further columns that hold no numbers are left out.
    """

    number: int
    hits: Mapping[str, Array]
    cells: Cells | None = None
    geometry: Geometry | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.hits, Mapping):
            object.__setattr__(self, "hits", _columns_of(self.hits))

    def __len__(self) -> int:
        return len(self.hits["hit_id" if "hit_id" in self.hits else "x"])


def _columns_of(table: Any) -> dict[str, Array]:
    """The columns of a table of any library, found without importing one."""
    if hasattr(table, "reset_index"):
        index = [name for name in table.index.names if name is not None and name not in table.columns]
        table = table.reset_index(index) if index else table
    names = getattr(getattr(table, "dtype", None), "names", None)
    for attribute in ("column_names", "columns", "fields"):
        names = getattr(table, attribute, None) if names is None else names
    if names is None:
        raise EventError(f"the hits must be a dictionary of columns or a table, not {type(table).__name__}")
    if len(set(names)) < len(names):
        raise EventError("two of the hits' columns have the same name; remove or rename one")
    columns = {str(name): np.asanyarray(table[name]) for name in names}
    known = ("hit_id", "event_id", *POSITION_COLUMNS, *GEOMETRY_COLUMNS)
    return {name: column for name, column in columns.items() if name in known or column.dtype.kind in "biuf"}


_NUMBER = r"(?:event)?([0-9]{1,19})"
_PART = re.compile(rf"{_NUMBER}(-(?:{_NUMBER})?)?")
_OPEN_END = 10**19


@dataclass(frozen=True)
class EventRanges:
    """`number in ranges` says whether an event is chosen. Each span is (first, last), both included."""

    spans: tuple[tuple[int, int], ...]

    @classmethod
    def parse(cls, choice: str | int | Iterable[str | int]) -> Self:
        """From `0-7,12`, `100-` (from there on), `event000000012`, a number, or a list of these. Raises ConfigError."""
        text = str(choice) if isinstance(choice, str | int) else ",".join(map(str, choice))
        spans = []
        for part in re.split(r"\s*,\s*|\s+", re.sub(r"\s*-\s*", "-", text.strip())):
            if not (match := _PART.fullmatch(part)):
                raise ConfigError(f"{text!r} is not a choice of events; write their numbers or ranges, as in 0-7,12")
            first = int(match[1])
            last = int(match[3]) if match[3] else _OPEN_END if match[2] else first
            if last < first:
                raise ConfigError(f"the range of events {part} is empty; write {last}-{first}")
            spans.append((first, last))
        return cls(tuple(spans))

    @classmethod
    def of(cls, numbers: Iterable[int]) -> Self:
        """Exactly these, in as few spans as can be."""
        spans: list[tuple[int, int]] = []
        first = last = None
        for number in sorted(set(numbers)):
            if first is None or last is None:
                first = number
            elif number > last + 1:
                spans.append((first, last))
                first = number
            last = number
        return cls(() if first is None or last is None else (*spans, (first, last)))

    def numbers(self) -> Iterator[int]:
        """For ranges that all have an end."""
        return (number for first, last in self.spans for number in range(first, last + 1))

    def __contains__(self, number: int) -> bool:
        return any(first <= number <= last for first, last in self.spans)

    def __str__(self) -> str:
        return ",".join(
            str(first) if first == last else f"{first}-{'' if last == _OPEN_END else last}"
            for first, last in self.spans
        )
