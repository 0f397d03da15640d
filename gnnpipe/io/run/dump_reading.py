"""Read dumps, and any other folder of .npy files that holds a graph."""

import logging
import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from tokenize import TokenError
from typing import Self

import numpy as np

from gnnpipe.errors import EventError
from gnnpipe.event import Array, Event
from gnnpipe.io.checks import as_floats, blaming, require_shape
from gnnpipe.io.event_checks import NODE_DTYPES, checked_snapshot
from gnnpipe.io.run.dump import (
    GRAPH_ARRAYS,
    REQUIRED_ARRAYS,
    STAGE_FOLDER,
    TOPOLOGY,
    DumpMeta,
    read_meta,
    snapshot_arrays,
)
from gnnpipe.io.snapshot import Snapshot
from gnnpipe.limits import check_edges, check_file_bytes, check_hits

# Without its ids or its earlier tracks, a restart would succeed with wrong results.
_FOR_A_RESTART = ("node_features", *TOPOLOGY)
MOST_COLUMNS = 10_000
"""No table of features is this wide. Without a bound, a header with no rows could promise any number."""

_log = logging.getLogger(__name__)


def is_whole_dump(folder: Path) -> bool:
    """Whether a dump that a run wrote still has its meta.json, and every array at the length that its header gives."""
    try:
        meta = read_meta(folder)
        for name in meta.arrays:
            _mapped(folder / f"{name}.npy")
    except EventError:
        return False
    return meta.stage is not None


def as_vector(array: Array) -> Array:
    """ACTS's tensors always have two dimensions, so it writes a column with the shape [N,1]."""
    return array[:, 0] if array.ndim == 2 and array.shape[1] == 1 else array


def map_array(path: Path) -> Array:
    """A read-only view of a .npy file, which costs no memory until it is read. Raises EventError.

    The header is checked here, before anything is sized by it.
    """
    array, name = _mapped(path), path.stem
    if name == "edge_index":
        check_edges(max(array.shape, default=0), path)
    elif name in ("node_features", "hit_id", "track_id") and array.ndim:
        check_hits(len(array), path)
    # The size of the file bounds the shape of an array that holds something, but not that of an empty one.
    width = math.prod(filter(None, array.shape[1:]))
    is_table = name in ("node_features", "edge_features", "track_parameters")
    if not array.itemsize or (width > MOST_COLUMNS and (is_table or not array.size)):
        raise EventError(
            f"{path}: its header gives the shape {array.shape} of {array.dtype}, "
            f"but a graph's arrays hold numbers in at most {MOST_COLUMNS:,} columns"
        )
    return array


def _mapped(path: Path) -> Array:
    with blaming(path):
        if path.is_fifo():  # Opening one would wait for ever.
            raise EventError("is a pipe, not a .npy file")
        try:
            # Mapping never unpickles, and refuses a header that promises more than the file holds.
            return np.asarray(np.lib.format.open_memmap(path, mode="r"))
        except FileNotFoundError as error:
            raise EventError("the file is missing") from error
        except (ValueError, TypeError, SyntaxError, OverflowError, TokenError) as error:
            if "Python objects" in str(error):
                raise EventError("holds pickled objects, which are never loaded; save plain numbers") from error
            raise EventError(f"truncated or not a .npy file ({str(error)[:100]!r})") from error


class Dump(Mapping[str, Array]):
    """A dump's arrays by name, each mapped into memory when it is used. A feature's name gives its column.

    Only what is asked for is checked, so a damaged dump can be inspected. A property is None if its array is absent,
    and raises EventError if the array does not fit the others.
    """

    def __init__(self, path: Path, meta: DumpMeta, arrays: Mapping[str, Array | Path]) -> None:
        self.path, self.meta, self._arrays = path, meta, arrays

    @classmethod
    def open(cls, folder: Path, meta: DumpMeta | None = None) -> Self:
        meta = meta or read_meta(folder)
        if meta.stage is None and (named := STAGE_FOLDER.fullmatch(folder.absolute().name)):
            meta = replace(meta, stage=int(named["stage"]), stage_type=meta.stage_type or named["type"])
        with blaming(folder):
            found = sorted(file.stem for file in folder.iterdir() if file.suffix == ".npy" and file.name[0] != ".")
        return cls(folder, meta, {name: folder / f"{name}.npy" for name in (*meta.arrays, *found)})

    @classmethod
    def of(cls, path: Path, content: Event | Snapshot) -> Self:
        """The same view of an input that was read from `path`."""
        if isinstance(content, Event):
            return cls(path, DumpMeta(), content.hits)
        meta = DumpMeta(
            feature_names=content.feature_names,
            edge_feature_names=content.edge_feature_names,
            score_kind=content.score_kind,
        )
        return cls(path, meta, snapshot_arrays(content))

    def __getitem__(self, name: str) -> Array:
        if (array := self._arrays.get(name)) is not None:
            return map_array(array) if isinstance(array, Path) else array
        if name not in self:
            raise KeyError(name)
        features, names = self["node_features"], self.meta.feature_names or ()
        require_shape(features, ("N", len(names)), str(self.path / "node_features.npy"))
        return features[:, names.index(name)]

    def __contains__(self, name: object) -> bool:
        return name in self._arrays or ("node_features" in self._arrays and name in (self.meta.feature_names or ()))

    def __iter__(self) -> Iterator[str]:
        return iter(self._arrays)

    def __len__(self) -> int:
        return len(self._arrays)

    def __repr__(self) -> str:
        return f"Dump({str(self.path)!r}: {', '.join(self)})"

    @cached_property
    def nodes(self) -> int | None:
        for name in ("node_features", "hit_id"):
            if name in self and (array := self[name]).ndim:
                return len(array)
        return self.meta.nodes

    @cached_property
    def edges(self) -> int | None:
        if "edge_index" in self and (edges := self["edge_index"]).ndim == 2:
            return int(edges.shape[1])
        return self.meta.edges

    @property
    def has_topology(self) -> bool:
        return "edge_index" in self and not set(self.meta.omitted) & set(TOPOLOGY)

    @property
    def hit_id(self) -> Array | None:
        """In a folder that never had ids, the row numbers stand for them."""
        if "hit_id" not in self and "hit_id" not in self.meta.omitted and self.nodes is not None:
            check_hits(self.nodes, self.path)
            return np.arange(self.nodes)
        return self._vector("hit_id", self.nodes, "iu")

    @property
    def track_id(self) -> Array | None:
        return self._vector("track_id", self.nodes, "iu")

    @property
    def scores(self) -> Array | None:
        return self._vector("scores", self.edges, "biuf")

    @property
    def edge_index(self) -> Array | None:
        if "edge_index" not in self:
            return None
        edges, what = self["edge_index"], str(self.path / "edge_index.npy")
        require_shape(edges, (2, "E"), what)
        if edges.size and edges.dtype.kind not in "iu":
            raise EventError(f"{what} holds {edges.dtype}, but node numbers are integers")
        if self._points_outside:
            raise EventError(f"{what} names nodes outside 0 to {(self.nodes or 0) - 1}")
        return edges.astype(np.int64, copy=False)

    def topology(self, default_ids: Array | None = None) -> Snapshot:
        """Only the ids, edges and tracks. `default_ids` name the rows of a folder that has no ids."""
        hit_id = default_ids if "hit_id" not in self and default_ids is not None else self.hit_id
        edges = self.edge_index
        if not self.has_topology or hit_id is None or edges is None:
            raise EventError(f"{self.path}: lacks {', '.join(name for name in TOPOLOGY if name not in self)}")
        if edges.size and (edges.min() < 0 or edges.max() >= len(hit_id)):
            raise EventError(f"{self.path}: its edges name nodes outside the event's {len(hit_id):,} hits")
        return Snapshot({"hit_id": hit_id}, (), edges, track_id=self.track_id)

    @cached_property
    def _points_outside(self) -> bool:
        edges = self["edge_index"]
        return bool(self.nodes is not None and edges.size and (edges.min() < 0 or edges.max() >= self.nodes))

    def _vector(self, name: str, length: int | None, kinds: str) -> Array | None:
        if name not in self:
            return None
        array, what = as_vector(self[name]), str(self.path / f"{name}.npy")
        require_shape(array, ("N" if length is None else length,), what)
        if array.size and array.dtype.kind not in kinds:
            raise EventError(f"{what} holds {array.dtype}, but needs {'numbers' if 'f' in kinds else 'integers'}")
        return array if "f" in kinds else array.astype(np.int64, copy=False)


def read_dump(folder: Path | str, *, topology_suffices: bool = False) -> Snapshot:
    """Load and check a dump, or any folder with node_features.npy and edge_index.npy. Raises EventError.

    A partial dump must have the arrays that a restart needs or, if `topology_suffices`, only those in TOPOLOGY.
    """
    dump = Dump.open(folder := Path(folder))
    meta, omitted = dump.meta, [name for name in dump.meta.omitted if name not in list(dump)]
    if lacking := [name for name in (TOPOLOGY if topology_suffices else _FOR_A_RESTART) if name in omitted]:
        raise EventError(
            f"{folder}: this dump of chosen arrays lacks {', '.join(lacking)}; dump all arrays to go on from it"
        )
    if omitted and not topology_suffices:
        _log.warning("%s: this dump of chosen arrays lacks %s, so the tracks may differ", folder, ", ".join(omitted))
    required = [name for name in REQUIRED_ARRAYS if name not in omitted]
    arrays = {name: _load(folder / f"{name}.npy") for name in dict.fromkeys((*required, *dump))}
    if "node_features" in omitted:
        arrays["node_features"] = np.empty((*arrays.get("hit_id", np.empty(0)).shape[:1], 0))
        meta = replace(meta, feature_names=())
    with blaming(folder / "node_features.npy"):
        features = as_floats(arrays["node_features"], np.float32, "node_features")
        require_shape(features, ("N", "F" if meta.feature_names is None else len(meta.feature_names)), "node_features")
    names = meta.feature_names or tuple(f"feature_{i}" for i in range(features.shape[1]))
    hits: dict[str, Array] = {"hit_id": np.arange(len(features)), **dict(zip(names, features.T, strict=True))}
    for name, array in arrays.items():
        is_declared = name in NODE_DTYPES or name in meta.arrays
        array = as_vector(array) if is_declared else array
        if name in GRAPH_ARRAYS or not (
            is_declared or (array.shape == (len(features),) and array.dtype.kind in "biuf")
        ):
            continue
        with blaming(folder / f"{name}.npy"):
            if name in names:
                raise EventError(f"{name} is also a column of node_features.npy; remove one")
            require_shape(array, (len(features),), name)
        hits[name] = array
    optional = {name: arrays.get(name) for name in ("edge_features", "scores", "track_parameters")}
    optional["track_id"] = as_vector(arrays["track_id"]) if "track_id" in arrays else None
    described = {"edge_feature_names": meta.edge_feature_names, "score_kind": meta.score_kind}
    with blaming(folder):
        return checked_snapshot(Snapshot(hits, names, arrays["edge_index"], **optional, **described))  # type: ignore[arg-type]


def _load(path: Path) -> Array:
    check_file_bytes(map_array(path).nbytes, path)
    with blaming(path):
        try:  # Copying from the mapping would crash the process if the file were cut short meanwhile.
            return np.asarray(np.load(path, allow_pickle=False))
        except (ValueError, EOFError) as error:
            raise EventError("changed while it was read") from error
