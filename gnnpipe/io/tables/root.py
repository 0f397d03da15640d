"""Chosen entries and branches of a ROOT file's TTrees and RNTuples, as Arrow tables."""

import os
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, lru_cache, partial
from pathlib import Path
from threading import Lock
from typing import Any

import numpy as np
import pyarrow as pa

from gnnpipe.errors import ConfigError, EventError, GnnpipeError, install_remedy
from gnnpipe.io.checks import blaming, cached_by_file, file_version
from gnnpipe.limits import check_file_bytes

# ROOT unpacks a whole basket to give one entry, so about this much is read ahead and kept.
_AHEAD_BYTES = 1 << 22
_KEPT_BYTES, _CHUNKS_KEPT = 1 << 27, 256
_TREES = ("TTree", "TNtuple", "TNtupleD", "ROOT::RNTuple")

_lock = Lock()
# For each choice of branches, the first entry, the entries and their bytes; the most recently used last.
_chunks: dict[object, tuple[int, pa.Table, int]] = {}


@dataclass(frozen=True)
class Tree:
    """A TTree or an RNTuple. `columns` says of each branch or field whether it holds lists."""

    path: Path
    name: str
    count: int
    columns: dict[str, bool]
    numbers: list[str]

    def rows(self, names: Sequence[str], start: int, stop: int | None) -> pa.Table:
        """Entries `start` to `stop`. Raises EventError."""
        stop = self.count if stop is None else stop
        names = tuple(dict.fromkeys(names))
        with _lock, blaming(self.path):
            key = (self.path.absolute(), file_version(self.path), self.name, names)
            first, table, size = _chunks.pop(key, (0, None, 0))
            if table is None or start < first or stop > first + len(table):
                first, table = start, self._read_ahead(names, start, stop)
                size = table.nbytes
            _chunks[key] = first, table, size
            while len(_chunks) > _CHUNKS_KEPT or sum(kept[2] for kept in _chunks.values()) > _KEPT_BYTES + size:
                del _chunks[next(iter(_chunks))]
        return table.slice(start - first, stop - start)

    def _read_ahead(self, names: Sequence[str], start: int, stop: int) -> pa.Table:
        with _reading(self.path) as opened:
            import awkward

            tree = opened.file[self.name]
            branches = [tree[name] for name in names]
            starts, sizes = np.concatenate([opened.blocks(self.name, name) for name in names], axis=1)
            stop = min(self.count, max(stop, start + int(_AHEAD_BYTES * self.count / max(sizes.sum(), 1))))
            ends = np.where(np.diff(starts, append=0) > 0, np.roll(starts, -1), self.count)
            check_file_bytes(int(sizes[(starts < stop) & (ends > start)].sum()), f"the tree {self.name}")
            arrays = [branch.array(entry_start=start, entry_stop=stop) for branch in branches]
            if any(len(array) != stop - start for array in arrays):
                raise ValueError("a branch has fewer entries than its tree")
            return pa.table([awkward.to_arrow(array, extensionarray=False) for array in arrays], names=list(names))


def _blocks(file: Any, tree_name: str, name: str) -> Any:
    """The first entry and the unpacked bytes of each basket or cluster, from their headers, as [2,B]."""
    tree, branch = file[tree_name], file[tree_name][name]
    if not hasattr(tree, "cluster_summaries"):
        baskets = range(branch.num_baskets)
        sizes = list(map(branch.basket_uncompressed_bytes, baskets))
        return np.array([branch.entry_offsets[: len(baskets)], sizes], np.int64)
    # For an RNTuple this counts the longest column of each cluster, which may be longer than the field's.
    values = [max((sum(page.num_elements for page in column.pages) for column in cluster), default=0)
              for cluster in tree.page_link_list]  # fmt: skip
    return np.array([[cluster.num_first_entry for cluster in tree.cluster_summaries], 8 * np.array(values, int)])


@cached_by_file(16)
def trees_in(path: Path) -> dict[str, Tree]:
    """The file's trees by name, in all of its directories. Raises EventError."""
    with _lock, blaming(path), _reading(path) as opened:
        file = opened.file
        return {
            name: _described(path, name, file[name])
            for name, kind in file.classnames(cycle=False).items()
            if kind in _TREES
        }


def _described(path: Path, name: str, tree: Any) -> Tree:
    if hasattr(tree, "cluster_summaries"):
        types = {key: field.typename for key, field in tree.items()}
        lists = [key for key, kind in types.items() if _is_list(kind) or not (kind or _is_record(tree[key]))]
        inside = tuple(f"{key}." for key in lists)
        parents = {key.rpartition(".")[0] for key in types}
        columns = {key: key in lists or key.startswith(inside) for key in types if key not in parents}
    else:
        types = {branch.name: branch.typename for branch in tree.itervalues() if not len(branch.branches)}
        columns = {key: _is_list(kind) for key, kind in types.items()}
    # Listing the events takes memory for each entry, so a damaged count must not get that far.
    check_file_bytes(8 * tree.num_entries, f"a branch of the tree {name}")
    numbers = [key for key, is_list in columns.items() if not is_list and _is_number(types[key])]
    return Tree(path, name, max(tree.num_entries, 0), columns, numbers)


def _is_list(kind: str) -> bool:
    return any(mark in kind for mark in ("[", "vector<", "RVec<", "array<"))


def _is_record(field: Any) -> bool:
    return bool(field.record.struct_role.name == "RECORD")


def _is_number(kind: str) -> bool:
    return kind in ("float", "double", "bool") or kind.endswith("_t")


class _Opened:
    """A file stays open, since reading the description of a tree with thousands of branches takes seconds."""

    def __init__(self, path: Path, _version: object, _process: int) -> None:
        try:
            import uproot
        except ImportError as error:
            raise ConfigError(f"ROOT files need uproot ({error}); {install_remedy('root')}") from error
        # It is opened here, since uproot takes a colon in a path for the start of an object's name.
        stream = path.open("rb")
        weakref.finalize(self, stream.close)
        self.file = uproot.open(stream, use_threads=False, array_cache=None)
        self.blocks = cache(partial(_blocks, self.file))


_opened = lru_cache(maxsize=4)(_Opened)


@contextmanager
def _reading(path: Path) -> Iterator[_Opened]:
    """Whatever goes wrong in the block becomes an EventError. A forked process opens the file anew."""
    try:
        yield _opened(path.absolute(), file_version(path), os.getpid())
    except (GnnpipeError, PermissionError, FileNotFoundError):
        raise
    except Exception as error:  # uproot has no error of its own for a damaged file.
        cause = str(error).strip().partition("\n")[0][:100]
        raise EventError(f"the ROOT file is truncated or damaged ({cause!r}); copy or write it again") from error
