"""A graph's arrays as a PyTorch Geometric `Data`, and back."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, get_args

import numpy as np
import torch
from numpy.typing import DTypeLike

from gnnpipe.errors import EventError
from gnnpipe.event import Array
from gnnpipe.io.checks import as_parameters
from gnnpipe.io.event_checks import NODE_DTYPES
from gnnpipe.io.snapshot import ScoreKind, Snapshot
from gnnpipe.tensor import Tensor

if TYPE_CHECKING:
    from torch_geometric.data import Data


def data_from_tensors(fields: Mapping[str, Tensor | None], hits: Mapping[str, Tensor], **labels: Any) -> Data:
    """The tensors are copied, because stages overwrite a graph and models may overwrite their input."""
    from torch_geometric.data import Data

    def copy(tensor: Tensor) -> torch.Tensor:
        return tensor.torch(read_only=True).clone(memory_format=torch.contiguous_format)

    arrays = {name: copy(tensor) for name, tensor in fields.items() if tensor is not None}
    return Data(**arrays, hits={name: copy(column) for name, column in hits.items()}, **labels)


def snapshot_from_data(data: Data) -> Snapshot:
    """Raises EventError for any value that is unsafe for the kernels, which check no bounds."""
    fields = data.to_dict()
    x = _read(fields, "x", np.float32, ("N", "F"))
    if x is None:
        raise EventError("Data.x is missing. Give the node features as [N,F].")
    nodes = len(x)
    names = _names(fields, "feature_names", x.shape[1], "feature")
    edge_index = _read(fields, "edge_index", np.int64, (2, "E"))
    if edge_index is None:
        edge_index = np.empty((2, 0), np.int64)
    if len(outside := edge_index[(edge_index < 0) | (edge_index >= nodes)]):
        raise EventError(f"Data.edge_index names node {outside[0]}, but Data.x has {nodes} nodes.")
    edges = edge_index.shape[1]

    edge_features = _read(fields, "edge_attr", np.float32, (edges, "G"))
    edge_width = 0 if edge_features is None else edge_features.shape[1]
    scores = _read(fields, "edge_scores", np.float32, (edges, 1))
    kind = None if scores is None else fields.get("score_kind")
    if kind not in (None, *get_args(ScoreKind)):
        raise EventError(f"Data.score_kind is {kind!r}. Use 'logits' or 'probabilities'.")
    track_id = _track_id(fields, nodes)
    tracks = 0 if track_id is None else int(track_id.max(initial=0))
    fits = _read(fields, "track_parameters", np.float32, (tracks, "P"))
    return Snapshot(
        hits=_other_columns(fields, nodes, names) | dict(zip(names, x.T, strict=True)),
        feature_names=names,
        edge_index=edge_index,
        edge_features=edge_features,
        edge_feature_names=_names(fields, "edge_feature_names", edge_width, "edge_feature") if edge_width else (),
        scores=scores,
        score_kind=kind,
        track_id=track_id,
        track_parameters=None if fits is None else as_parameters(fits, tracks, "Data.track_parameters"),
    )


def _other_columns(fields: Mapping[str, Any], nodes: int, feature_names: tuple[str, ...]) -> dict[str, Array]:
    given = {name: fields[name] for name in ("hit_id",) if name in fields} | dict(fields.get("hits", {}))
    columns = {
        name: column
        for name in given
        if name not in feature_names and (column := _read(given, name, NODE_DTYPES.get(name), (nodes,))) is not None
    }
    ids, counts = np.unique(columns.setdefault("hit_id", np.arange(nodes, dtype=np.int64)), return_counts=True)
    if len(ids) != nodes:
        raise EventError(f"Data.hit_id repeats {ids[counts > 1][0]}. Give every hit its own id.")
    return columns


def _track_id(fields: Mapping[str, Any], nodes: int) -> Array | None:
    """The track numbers, from 1 and with their gaps closed."""
    labels = _read(fields, "track_id", np.int64, (nodes,))
    if labels is None:
        return None
    if (labels < 0).any():
        raise EventError(f"Data.track_id holds {labels.min()}. Number tracks from 1, and use 0 for none.")
    return np.searchsorted(np.union1d(labels, [0]), labels)


def _names(fields: Mapping[str, Any], key: str, count: int, prefix: str) -> tuple[str, ...]:
    names = tuple(fields.get(key) or (f"{prefix}_{place}" for place in range(count)))
    if len(names) != count or len(set(names)) != count:
        raise EventError(f"Data.{key} is {list(names)}, but {count} different names are needed, one a column.")
    return names


def _read(fields: Mapping[str, Any], key: str, dtype: DTypeLike | None, shape: tuple[int | str, ...]) -> Array | None:
    """A field on the host. A letter in `shape` is any length; a vector serves as a matrix of one column."""
    if fields.get(key) is None:
        return None
    value = torch.as_tensor(fields[key]).detach().cpu()
    array: Array = (value.float() if value.dtype == torch.bfloat16 else value).numpy()
    found = list(array.shape)
    if array.ndim == 1 and len(shape) == 2:
        array = array[:, None]
    if array.ndim != len(shape) or any(
        isinstance(wanted, int) and wanted != size for wanted, size in zip(shape, array.shape, strict=True)
    ):
        raise EventError(f"Data.{key} has shape {found}, but must be [{', '.join(map(str, shape))}].")
    integral = dtype is not None and np.issubdtype(dtype, np.integer)
    if integral and (array.dtype.kind not in "iu" or not np.array_equal(array, array.astype(dtype))):
        raise EventError(f"Data.{key} is {array.dtype}, but must hold integers that fit {np.dtype(dtype)}.")
    with np.errstate(over="ignore"):
        array = array.astype(dtype or array.dtype, copy=False)
    # A logit may be infinite, and a track's parameter unknown.
    if key != "track_parameters" and (np.isnan(array) if key == "edge_scores" else ~np.isfinite(array)).any():
        raise EventError(f"Data.{key} holds values that are not finite. Remove or repair those rows.")
    return array
