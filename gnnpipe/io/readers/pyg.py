"""An event, or a ready graph, in a PyG file: as Exa.TrkX, acorn or gnnpipe itself writes one.

A graph that another program built, from its hits and edges.
"""

from collections.abc import Mapping
from dataclasses import replace
from math import pi
from pathlib import Path
from typing import Any

import numpy as np

from gnnpipe.errors import EventError
from gnnpipe.event import GEOMETRY_COLUMNS, POSITION_COLUMNS, Array, Event
from gnnpipe.io.checks import as_floats, as_integers, checked_snapshot, require_shape
from gnnpipe.io.readers.modules import GeometrySource, is_acts_geometry, read_geometry
from gnnpipe.io.readers.parts import number_in_name
from gnnpipe.io.readers.table import event_from_columns, in_our_units
from gnnpipe.io.snapshot import ScoreKind, Snapshot
from gnnpipe.io.tables.columns import (
    CLUSTER_FEATURES,
    HIT_ROLES,
    TableLayout,
    assign_roles,
    is_truth_name,
    position_roles,
)
from gnnpipe.io.tables.torch_file import TorchArchive, open_archive, text_of
from gnnpipe.limits import check_edges, check_hits


def ready_graph(hits: Mapping[str, Array], edge_index: Array, scores: Array | None) -> Snapshot:
    """Unchecked. The features are r, phi and z, as an event's are. Scores within [0, 1] are probabilities."""
    names: tuple[str, ...] = ()
    if "x" in hits:
        x, y = hits["x"].astype(np.float64), hits["y"].astype(np.float64)
        hits = {"r": np.sqrt(x * x + y * y).astype(np.float32), "phi": np.arctan2(y, x).astype(np.float32), **hits}
        names = ("r", "phi", "z")
    if scores is None:
        return Snapshot(hits, names, edge_index)
    kind: ScoreKind = "probabilities" if ((scores >= 0) & (scores <= 1)).all() else "logits"
    return Snapshot(hits, names, edge_index, scores=scores[:, None] if scores.ndim == 1 else scores, score_kind=kind)


_NODE_FIELDS = ("z", "hit_z", "x", "pos")
_ID_FIELDS = ("hit_id", "hid")
_SCORE_FIELDS = ("edge_scores", "scores", "edge_score")
_SCALES = {"r": 1000.0, "phi": pi, "z": 1000.0}
_MOST_MM_FROM_MODULE = 5.0


def describe_pyg(path: Path) -> tuple[bool, int | None] | None:
    """Whether it has edges, and the event's number if it says so; None if it is no event. Raises EventError."""
    with open_archive(path) as archive:
        fields = archive.fields
        if not any(archive.shape(fields.get(name)) for name in _NODE_FIELDS):
            return None
        return archive.shape(fields.get("edge_index")) is not None, _event_number(archive)


def _event_number(archive: TorchArchive) -> int | None:
    value = archive.fields.get("event_id")
    if isinstance(value, list) and len(value) == 1:
        value = value[0]
    if archive.shape(value) in ((), (1,)):
        value = archive.array(value, "event_id").item()
    if text_of(value).isdecimal():
        value = int(text_of(value))
    if type(value) is not int:
        value = number_in_name(text_of(archive.fields.get("event_file")).rpartition("/")[2], -1)
    return value if value >= 0 else None


def node_fields(archive: TorchArchive) -> tuple[int, dict[str, Any]]:
    """How many nodes there are, and the fields with one value for each."""
    shapes = (archive.shape(archive.fields.get(name)) for name in _NODE_FIELDS)
    if (count := next((shape[0] for shape in shapes if shape), None)) is None:
        raise EventError("it holds no PyG Data with hits: there is no tensor x, pos, z or hit_z")
    check_hits(count, "the event")
    if (shape := archive.shape(archive.fields.get("ptr"))) and shape[0] > 2:
        raise EventError(f"it is a Batch of {shape[0] - 1} events; save each of its to_data_list() in a file")
    own = archive.fields.get("hits")
    fields = archive.fields | (own if isinstance(own, dict) else {})
    return count, {name: value for name, value in fields.items() if archive.shape(value) == (count,)}


def read_pyg(
    path: Path, number: int, as_graph: bool, layout: TableLayout | None, geometry: GeometrySource
) -> Event | Snapshot:
    """Reads no truth field."""
    with open_archive(path) as archive:
        features = _features(archive)
        values = _hit_values(archive, features, layout or TableLayout())
        if set(position_roles(values)) <= values.keys():
            event = event_from_columns(number, values)
            if not as_graph or geometry.file_for(path):
                event = replace(event, hits={**event.hits, **_modules(archive, event, path, geometry)})
            return _graph(archive, dict(event.hits), features) if as_graph else event
        if as_graph:
            return _graph(archive, {name: values[name] for name in values.keys() & {"hit_id"}}, features)
        raise EventError(
            "its hits have no positions: give x as [r/1000, phi/π, z/1000], pos in mm, or fields x, y, z or r, phi, z"
        )


def _features(archive: TorchArchive) -> dict[str, Array]:
    """The columns of `x`, as they are."""
    if len(archive.shape(archive.fields.get("x")) or ()) != 2:
        return {}
    count, _ = node_fields(archive)
    x = as_floats(archive.array(archive.fields["x"], "x"), np.float32, "x")
    require_shape(x, (count, "F"), "x")
    if x.shape[1] > 2**16:
        raise EventError(f"x has {x.shape[1]:,} columns; it must be [hits, features]")
    names = _names(archive.fields.get("feature_names")) or [f"feature_{place}" for place in range(x.shape[1])]
    if len(set(names)) != x.shape[1]:
        raise EventError(f"feature_names must be {x.shape[1]} different names, one for each column of x")
    return dict(zip(names, x.T, strict=True))


def _names(value: Any) -> tuple[str, ...]:
    return tuple(map(text_of, value)) if isinstance(value, list | tuple) else ()


def _hit_values(archive: TorchArchive, features: dict[str, Array], layout: TableLayout) -> dict[str, Array]:
    count, fields = node_fields(archive)
    columns = assign_roles([*(fields | features)], layout, [role for role in HIT_ROLES if role != "event_id"])
    if "hit_id" not in columns and (unfit := [name for name in _ID_FIELDS if archive.fields.get(name) is not None]):
        raise EventError(f"the field {unfit[0]} must be a tensor of shape [{count}], with an id for each hit")
    needless = {"x", "y", "r", "phi"} - set(position_roles(columns))
    columns = {role: column for role, column in columns.items() if role not in needless}
    raw = {
        role: features[name] if name in features else archive.array(fields[name], name)
        for role, column in columns.items()
        if isinstance(name := column.source, str)
    }
    values = in_our_units(raw, columns, count)
    if not set(position_roles(values)) <= values.keys():
        values = {role: column for role, column in values.items() if role not in POSITION_COLUMNS}
        values |= _packed_positions(archive, features, count)
    own = archive.fields.get("hits")
    for name in (*(own if isinstance(own, dict) else ()), *CLUSTER_FEATURES, *layout.keep):
        if name in fields and name not in HIT_ROLES and not is_truth_name(name):
            values[name] = archive.array(fields[name], name)
    if archive.shape(archive.fields.get("cell_data")) == (count, len(CLUSTER_FEATURES)):
        values |= dict(zip(CLUSTER_FEATURES, archive.array(archive.fields["cell_data"], "cell_data").T, strict=True))
    return values


def _packed_positions(archive: TorchArchive, features: dict[str, Array], count: int) -> dict[str, Array]:
    if archive.shape(archive.fields.get("pos")) == (count, 3):
        return dict(zip(POSITION_COLUMNS, archive.array(archive.fields["pos"], "pos").T, strict=True))
    if "feature_2" not in features:
        return {}
    r, phi, z = (features[f"feature_{place}"].astype(np.float64) for place in range(3))
    # No tracker is 20 m long: such values are in other units, or no positions at all.
    if (r < 0).any() or (r > 20).any() or (np.abs(z) > 20).any() or (np.abs(phi) > 1.001).any():
        return {}
    return {name: column * scale for (name, scale), column in zip(_SCALES.items(), (r, phi, z), strict=True)}


def _modules(archive: TorchArchive, event: Event, path: Path, source: GeometrySource) -> dict[str, Array]:
    """`modules` holds rows of the detectors file; Exa.TrkX leaves it in the order of the ids, unlike the rest."""
    if "layer_id" in event.hits or archive.shape(archive.fields.get("modules")) != (len(event),) or not len(event):
        return {}
    if (detectors := source.file_for(path)) is None or is_acts_geometry(detectors):
        source.warn_once("modules", event, "has no layers: they need `detector`, the detectors.csv of its `modules`")
        return {}
    geometry = read_geometry(detectors)
    rows = as_integers(archive.array(archive.fields["modules"], "modules"), np.int64, "modules")
    position = np.column_stack([event.hits[axis] for axis in POSITION_COLUMNS])
    if rows.min() >= 0 and rows.max() < len(geometry):
        for module in (rows[np.argsort(np.argsort(event.hits["hit_id"]))], rows):
            if np.quantile(geometry.distance(module, position), 0.95) < _MOST_MM_FROM_MODULE:
                return {name: getattr(geometry, name)[module] for name in GEOMETRY_COLUMNS}
    fault = f"its hits are not on the modules that `modules` names in {detectors}"
    if source.named:
        raise EventError(f"{fault}; set `detector` to these events' own file")
    source.warn_once(("modules", detectors), event, f"has no layers: {fault}")
    return {}


def _graph(archive: TorchArchive, hits: dict[str, Array], features: dict[str, Array]) -> Snapshot:
    fields = archive.fields
    if (shape := archive.shape(fields.get("edge_index"))) is None:
        raise EventError("it has no edge_index, so it is no ready graph; start with a stage that builds one")
    check_edges(max(shape, default=0))
    scores = next((archive.array(fields[name], name) for name in _SCORE_FIELDS if fields.get(name) is not None), None)
    graph = ready_graph(hits, archive.array(fields["edge_index"], "edge_index"), scores)
    if features:
        graph = replace(graph, hits={**graph.hits, **features}, feature_names=tuple(features))
    if scores is not None and "score_kind" in fields:
        kind: Any = text_of(fields["score_kind"]) or None
        graph = replace(graph, score_kind=kind)
    if fields.get("edge_attr") is not None:
        edge_features = archive.array(fields["edge_attr"], "edge_attr")
        graph = replace(
            graph,
            edge_features=edge_features[:, None] if edge_features.ndim == 1 else edge_features,
            edge_feature_names=_names(fields.get("edge_feature_names")),
        )
    return checked_snapshot(graph)
