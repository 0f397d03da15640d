"""All the state that passes between stages."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from gnnpipe.event import Array, Event
from gnnpipe.graph.hits import FEATURE_NAMES
from gnnpipe.graph.pyg import data_from_tensors, snapshot_from_data
from gnnpipe.graph.upload import upload_hits
from gnnpipe.io.snapshot import ScoreKind, Snapshot
from gnnpipe.kernels.runtime.arrays import take, true_rows
from gnnpipe.tensor import Columns, ExecutionContext, Tensor, int64

if TYPE_CHECKING:
    from torch_geometric.data import Data


@dataclass(frozen=True)
class Graph:
    """An event's hits, the edges between them, and the tracks so far. Node numbers never change.

    Attributes:
        hits: Named columns of N rows. An event gives `hit_id` (int64); `r`, `phi`, `z`, `x`, `y` (float32, mm and
            rad); and, where the input has them, `volume_id`, `layer_id` and `module_id` (int32). With cells and
            geometry it also gives `gnnpipe.event.SHAPE_COLUMNS` (float32).
        feature_names: The adjacent float32 columns that make up `node_features`.
        edge_index: [2,E] int64, contiguous.
        edge_features: [E,G] float32, contiguous.
        scores: [E,1] float32, contiguous.
        track_id: [N] int64, 0 for none. Tracks are numbered from 1 without gaps.
        track_parameters: [T,15] float32, in `gnnpipe.tracks.PARAMETER_COLUMNS`. Row 0 is track 1's, and a track that
            could not be fitted has zeros.
        triplets_checked: Whether the edges are known to keep within `limits.max_combinations`.
    """

    hits: Columns
    feature_names: tuple[str, ...]
    edge_index: Tensor
    edge_features: Tensor | None = None
    edge_feature_names: tuple[str, ...] = ()
    scores: Tensor | None = None
    score_kind: ScoreKind | None = None
    track_id: Tensor | None = None
    track_parameters: Tensor | None = None
    triplets_checked: bool = False

    @property
    def num_nodes(self) -> int:
        return self.hits.rows

    @property
    def num_edges(self) -> int:
        return self.edge_index.shape[1]

    @property
    def num_events(self) -> int:
        """More than one only in a group, which a user's stage is never given."""
        return len(self.hits.event_starts) - 1

    @property
    def node_features(self) -> Tensor:
        """[N,F], a strided view of the hit columns."""
        return self.hits.matrix(self.feature_names)

    @classmethod
    def from_event(cls, event: Event, context: ExecutionContext) -> Graph:
        """The event's hits in canonical order, with no edges."""
        with context:
            return cls(upload_hits([event], context), FEATURE_NAMES, context.empty((2, 0), int64))

    @classmethod
    def from_snapshot(cls, snapshot: Snapshot, context: ExecutionContext) -> Graph:
        """A copy on the context's device, in the snapshot's own order."""

        def upload(array: Array | None, dtype: type[np.generic]) -> Tensor | None:
            return None if array is None else context.upload(np.asarray(array, dtype))

        features = {name: np.asarray(snapshot.hits[name], np.float32) for name in snapshot.feature_names}
        others = {name: column for name, column in snapshot.hits.items() if name not in features}
        return cls(
            hits=Columns.upload(context, features | others),
            feature_names=tuple(snapshot.feature_names),
            edge_index=context.upload(np.asarray(snapshot.edge_index, np.int64)),
            edge_features=upload(snapshot.edge_features, np.float32),
            edge_feature_names=tuple(snapshot.edge_feature_names),
            scores=upload(None if snapshot.scores is None else snapshot.scores.reshape(-1, 1), np.float32),
            score_kind=snapshot.score_kind,
            track_id=upload(snapshot.track_id, np.int64),
            track_parameters=upload(snapshot.track_parameters, np.float32),
        )

    def snapshot(self, context: ExecutionContext) -> Snapshot:
        """A copy on the host, which later stages never change."""
        fields = {
            name: tensor
            for name in ("edge_index", "edge_features", "scores", "track_id", "track_parameters")
            if (tensor := getattr(self, name)) is not None
        }
        arrays = iter(context.download_all([*(self.hits[name] for name in self.hits), *fields.values()]))
        return Snapshot(
            hits={name: next(arrays) for name in self.hits},
            feature_names=self.feature_names,
            edge_feature_names=self.edge_feature_names,
            score_kind=self.score_kind,
            **dict(zip(fields, arrays, strict=True)),
        )

    def select_edges(self, keep: Tensor, context: ExecutionContext) -> Graph:
        """Only the edges where the bool [E] mask is true, in order, with their features and scores."""
        if keep.shape != (self.num_edges,):
            raise ValueError(f"The mask is {keep!r}, but the graph has {self.num_edges} edges.")
        with context:
            rows = true_rows(context, keep)
            if len(rows) == self.num_edges:
                return self
            return replace(
                self,
                edge_index=take(context, self.edge_index, rows, axis=1),
                edge_features=None if self.edge_features is None else take(context, self.edge_features, rows),
                scores=None if self.scores is None else take(context, self.scores, rows),
            )

    def to_data(self) -> Data:
        """A copy as a PyTorch Geometric `Data`, on the graph's device.

        It has `x`, `edge_index`, where present `edge_attr`, `edge_scores`, `track_id` and `track_parameters`, and the
        other hit columns in the dict `hits`. `feature_names`, `edge_feature_names` and `score_kind` come along.
        """
        return data_from_tensors(
            {
                "x": self.hits.shielded(ExecutionContext(self.hits.device), self.feature_names),
                "edge_index": self.edge_index,
                "edge_attr": self.edge_features,
                "edge_scores": self.scores,
                "track_id": self.track_id,
                "track_parameters": self.track_parameters,
            },
            {name: self.hits[name] for name in self.hits if name not in self.feature_names},
            feature_names=self.feature_names,
            edge_feature_names=self.edge_feature_names,
            score_kind=self.score_kind,
        )

    @classmethod
    def from_data(cls, data: Data, context: ExecutionContext) -> Graph:
        """The reverse of `to_data`, checked. Only `x` is required; hit ids default to row numbers."""
        return cls.from_snapshot(snapshot_from_data(data), context)
