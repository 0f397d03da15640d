"""A dump as it is, damaged or partial: unlike `read_dump`, this checks only what is asked for."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np

from gnnpipe.errors import EventError
from gnnpipe.event import Array, Event
from gnnpipe.io.checks import require_shape
from gnnpipe.io.run.dump import (
    STAGE_FOLDER,
    TOPOLOGY,
    DumpMeta,
    array_names,
    as_vector,
    map_array,
    read_meta,
    snapshot_arrays,
)
from gnnpipe.io.snapshot import Snapshot
from gnnpipe.limits import check_edges


class Dump(Mapping[str, Array]):
    """Arrays by their files' names, each mapped when it is used. A feature's name gives its column.

    The properties are None where the array is absent, and raise EventError where it does not fit the others.
    """

    def __init__(self, path: Path, meta: DumpMeta, arrays: Mapping[str, Array | Path]) -> None:
        self.path, self.meta, self._arrays = path, meta, arrays

    @classmethod
    def open(cls, folder: Path, meta: DumpMeta | None = None) -> Self:
        meta = meta or read_meta(folder)
        if meta.stage is None and (named := STAGE_FOLDER.fullmatch(folder.absolute().name)):
            meta = replace(meta, stage=int(named["stage"]), stage_type=meta.stage_type or named["type"])
        return cls(folder, meta, {name: folder / f"{name}.npy" for name in array_names(folder, meta)})

    @classmethod
    def of(cls, path: Path, content: Event | Snapshot) -> Self:
        """Of an input that was read from `path`."""
        if isinstance(content, Event):
            return cls(path, DumpMeta(), content.hits)
        meta = DumpMeta(
            feature_names=content.feature_names,
            edge_feature_names=content.edge_feature_names,
            score_kind=content.score_kind,
        )
        return cls(path, meta, snapshot_arrays(content))

    def __getitem__(self, name: str) -> Array:
        if name in self._arrays:
            array = self._arrays[name]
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
        """Row numbers in a bare folder, as in a restart."""
        if "hit_id" not in self and "hit_id" not in self.meta.omitted and self.nodes is not None:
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
        check_edges(edges.shape[1], what)
        if edges.size and edges.dtype.kind not in "iu":
            raise EventError(f"{what} holds {edges.dtype}, but node numbers are integers")
        if self._points_outside:
            raise EventError(f"{what} names nodes outside 0 to {(self.nodes or 0) - 1}")
        return edges.astype(np.int64, copy=False)

    def topology(self, default_ids: Array | None = None) -> Snapshot:
        """Ids, edges and tracks alone. `default_ids` stand for the rows of a folder that has no ids."""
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
