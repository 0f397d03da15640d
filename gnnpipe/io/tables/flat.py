"""A table in CSV, Parquet or ROOT, whose columns are read by their roles and in our units."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from pathlib import Path

import numpy as np
import pyarrow as pa

from gnnpipe.errors import EventError
from gnnpipe.event import GEOMETRY_COLUMNS, TIME_COLUMN, Array
from gnnpipe.io.checks import as_integers, as_times, blaming, file_version
from gnnpipe.io.tables import columns as naming
from gnnpipe.io.tables.columns import CLUSTER_FEATURES, HIT_ROLES, TRUTH_ROLES, Column, TableLayout
from gnnpipe.io.tables.csv import column_key, column_names, find_column, read_any_numbers, read_table
from gnnpipe.io.tables.files import GZIP_MAGIC, PARQUET_MAGIC, ROOT_MAGIC, read_head
from gnnpipe.io.tables.parquet import ParquetTable, column_values
from gnnpipe.io.tables.root import Tree, trees_in
from gnnpipe.limits import Limits, check_file_bytes, current_limits

_WHOLE = dict.fromkeys(("event_id", "hit_id", *GEOMETRY_COLUMNS, "particle_id", "pdg_id"), "int64") | {
    "geometry_id": "uint64"
}
_ROWS_AT_ONCE = 1 << 20


class NoEventError(EventError):
    """The file is sound, but holds something other than events."""


@dataclass(frozen=True)
class Span:
    """The rows from an event's first to its last. Other events' rows may lie between."""

    event_id: int
    start: int
    stop: int


class FlatTable:
    """Opening a table reads only the names of its columns. Every method may raise EventError."""

    def __init__(self, path: Path, layout: TableLayout | None = None) -> None:
        self.path, self.layout = path, layout or TableLayout()
        with blaming(path):
            head = read_head(path)
        self._stored: ParquetTable | Tree | None = None
        if head.startswith(PARQUET_MAGIC) and path.is_file() and not _is_gzipped(path):
            self._stored = ParquetTable(path)
        elif head.startswith(ROOT_MAGIC):
            self._stored = _hits_tree(path, self.layout)
        self.names = list(self._stored.columns) if self._stored else column_names(path, self._is_known)
        self.list_names = [name for name in self.names if self._stored and self._stored.columns[name]]
        self._roles: dict[tuple[str, ...], dict[str, Column]] = {}
        self.count = self._stored.count if self._stored else None
        self._has_true_times = bool(self.list_names) and isinstance(self._stored, ParquetTable)

    def _is_known(self, name: str) -> bool:
        return naming.is_known_name(name, self.layout)

    def roles(self, roles: Collection[str]) -> dict[str, Column]:
        if (asked := tuple(roles)) not in self._roles:
            with blaming(self.path):
                self._roles[asked] = naming.assign_roles(self.names, self.layout, roles)
        return dict(self._roles[asked])

    def hit_columns(self) -> dict[str, Column]:
        """The columns that make an Event. They include no truth, and nothing that other columns already give."""
        found = self.roles(HIT_ROLES)
        with blaming(self.path):
            if fault := naming.missing_positions(found, self.names):
                raise EventError(fault)
            needless = naming.needless_roles(found)
            if found.keys() >= set(GEOMETRY_COLUMNS):
                needless.add("geometry_id")
            features = CLUSTER_FEATURES if set(CLUSTER_FEATURES) <= set(self.names) else ()
            kept = {name: Column(self.kept_column(name)) for name in (*features, *self.layout.keep)}
        return {role: column for role, column in found.items() if role not in needless} | kept

    def time_column(self) -> dict[str, Column]:
        """The column of measured times, if there is one that `table.keep` does not already hand over as it is."""
        found = {} if TIME_COLUMN in self.layout.keep else self.roles([TIME_COLUMN])
        if self._has_true_times and found and found[TIME_COLUMN].source == "time":  # ACTS's and ColliderML's true time.
            if TIME_COLUMN not in self.layout.columns:
                return {}
            if "true_z" in self.names:
                raise EventError(
                    f"{self.path}: its time is truth, which the stages must not see; remove table.columns.t"
                )
        return found

    def kept_column(self, name: str) -> str:
        """The table's spelling of a name in `table.keep`."""
        truth = {source for role, source in self.layout.columns.items() if role in TRUTH_ROLES}
        if self._has_true_times:
            truth.add("time")  # In ACTS's files this is the true time.
        if naming.is_truth_name(name) or name in truth or name in HIT_ROLES:
            cause = "is read anyway" if name in HIT_ROLES else "is truth, which the stages must not see"
            raise EventError(f"the column {name} {cause}; remove it from table.keep")
        if (found := find_column(name, self.names)) is None:
            raise EventError(f"missing column {name}, which table.keep names")
        return found

    def spans(self, column: Column | None = None) -> list[Span] | None:
        """The events, or None if no column tells them apart. Only a CSV file's column is held whole in memory."""
        if not (column := column or self.roles(["event_id"]).get("event_id")):
            return None
        rows = self.count
        with blaming(self.path):
            check_file_bytes(8 * (rows or 0), f"the column {column.source}")
        spans: dict[int, Span] = {}
        for start in range(0, rows or 1, _ROWS_AT_ONCE):
            stop = None if rows is None else min(start + _ROWS_AT_ONCE, rows)
            raw = self.stored({"event_id": str(column.source)}, start, stop)["event_id"]
            with blaming(self.path):
                ids = as_integers(raw, np.int64, f"column {column.source}")
            numbers, first = np.unique(ids, return_index=True)
            last = len(ids) - np.unique(ids[::-1], return_index=True)[1]
            for number, begin, end in np.column_stack([numbers, start + first, start + last]).tolist():
                spans[number] = Span(number, spans[number].start if number in spans else begin, end)
        return [spans[number] for number in sorted(spans)]

    def other_numbers(self, taken: Collection[str | int], span: Span | None) -> dict[str, Array]:
        """Every column of numbers or flags that is not `taken`, in all rows of the span."""
        names = [name for name in self.names if name and name not in taken and not name.startswith("__index")]
        start, stop = (span.start, span.stop) if span else (0, None)
        if not self._stored:
            whole = _shared_numbers(self.path, tuple(names), self.layout.model_dump_json(), file_version(self.path))
            return {name: column[start:stop] for name, column in whole.items()}
        names = [name for name in self._stored.numbers if name in names]
        table = self.rows(names, start, stop) if names else None
        return {name: column_values(table, name, whole=False) for name in names}

    def read(self, columns: Mapping[str, Column], span: Span | None) -> dict[str, Array]:
        """The values by role, in our units. With a `span`, `columns` must include `event_id`."""
        named = {role: column.source for role, column in columns.items() if isinstance(column.source, str)}
        raw = self.stored(named, *((span.start, span.stop) if span else (0, None)))
        with blaming(self.path):
            if span is not None:
                own = as_integers(raw["event_id"], np.int64, f"column {named['event_id']}") == span.event_id
                raw = {role: values[own] for role, values in raw.items()}
        with blaming(self.path if span is None else f"{self.path}, event {span.event_id}"):
            return in_our_units(raw, columns, len(next(iter(raw.values()))))

    def rows(self, names: Sequence[str], start: int, stop: int | None) -> pa.Table:
        """Some rows of a Parquet file or a ROOT tree, whose columns may hold lists."""
        assert self._stored is not None
        return self._stored.rows(names, start, stop)

    def stored(self, named: Mapping[str, str], start: int, stop: int | None) -> dict[str, Array]:
        """Some rows of these columns as the file has them, by role."""
        if self._stored:
            table = self.rows(list(named.values()), start, stop)
            with blaming(self.path):
                if mixed := set(named.values()) & set(self.list_names):
                    raise EventError(f"column {mixed.pop()} holds lists, but the positions do not")
                return {role: column_values(table, name) for role, name in named.items()}
        dtypes = {name: _WHOLE.get(role, "float64") for role, name in named.items()}
        values = self._csv(dtypes, is_shared=stop is not None, of_one_event="event_id" not in named)
        if TIME_COLUMN in named and (np.abs(values[named[TIME_COLUMN]]) >= 2**53).any():  # Such as ns since 1970.
            values = self._csv(dtypes | {named[TIME_COLUMN]: "int64"}, stop is not None, "event_id" not in named)
        return {role: values[name][start:stop] for role, name in named.items()}

    def _csv(self, dtypes: dict[str, str], is_shared: bool, of_one_event: bool) -> dict[str, Array]:
        if not is_shared:
            return _csv(self.path, tuple(dtypes.items()), of_one_event)
        with blaming(self.path):
            version = file_version(self.path)
        return _shared_csv(self.path, tuple(dtypes.items()), version, current_limits())


def _is_gzipped(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(len(GZIP_MAGIC)) == GZIP_MAGIC


def _hits_tree(path: Path, layout: TableLayout) -> Tree:
    """The tree that the config names, or the only one, or else the only one with positions."""
    trees = trees_in(path)
    names = [name for name in trees if layout.tree in (None, name)]
    if len(names) > 1:
        keys = {name: set(map(column_key, trees[name].columns)) for name in names}
        names = [name for name in names if naming.may_have_positions(keys[name], layout)]
    if len(names) != 1:
        wanted = (
            f"no tree {layout.tree}" if layout.tree else f"{'several trees' if names else 'no tree'} with x, y and z"
        )
        listed = f"; name one of {', '.join(names or trees)[:200]!r} in `table.tree`" if trees else ""
        raise NoEventError(f"{path}: it has {wanted}{listed}")
    return trees[names[0]]


def spans_by_number(table: FlatTable, column: Column) -> dict[int, Span]:
    """The table's events, which are found once for as long as its file stays the same."""
    with blaming(table.path):
        version = file_version(table.path)
    return _spans(table.path.absolute(), version, table.layout.tree, column)


@lru_cache(maxsize=8)
def _spans(path: Path, _version: object, tree: str | None, column: Column) -> dict[int, Span]:
    table = FlatTable(path, TableLayout(tree=tree, columns={"event_id": column.source}))
    return {span.event_id: span for span in table.spans(column) or ()}


def _csv(path: Path, dtypes: tuple[tuple[str, str], ...], of_one_event: bool) -> dict[str, Array]:
    """NaN is let through here, so that later it fails only the event that has it."""
    floats = [name for name, dtype in dtypes if dtype == "float64"]
    return read_table(path, dict(dtypes), may_be_nan=floats, rows_are_hits=of_one_event)


@lru_cache(maxsize=6)
def _shared_csv(path: Path, dtypes: tuple[tuple[str, str], ...], _version: object, _limits: Limits) -> dict[str, Array]:
    """A file of many events is parsed only once."""
    return _csv(path, dtypes, of_one_event=False)


@lru_cache(maxsize=2)
def _shared_numbers(path: Path, names: tuple[str, ...], layout: str, _version: object) -> dict[str, Array]:
    return read_any_numbers(path, names, partial(naming.is_known_name, layout=TableLayout.model_validate_json(layout)))


def in_our_units(raw: Mapping[str, Array], columns: Mapping[str, Column], rows: int) -> dict[str, Array]:
    """Ids become integers, and lengths and momenta are scaled. The floats are not checked for NaN."""
    values: dict[str, Array] = {}
    for role, column in columns.items():
        array = raw[role] if role in raw else np.full(rows, column.source)
        if role == "particle_id" and array.dtype == np.uint64:
            values[role] = array.view(np.int64)  # 2^64 - 1 means no particle, and becomes -1.
        elif role == "geometry_id" and array.dtype == np.int64:
            values[role] = array.view(np.uint64)
        elif role in _WHOLE:
            values[role] = as_integers(array, _WHOLE[role], f"column {column.source}")
        elif role == TIME_COLUMN:
            values[role] = as_times(array, column.scale, f"column {column.source}")
        elif column.scale == 1:
            values[role] = array
        else:
            with np.errstate(all="ignore"):
                values[role] = array.astype(np.float64) * column.scale
    return values
