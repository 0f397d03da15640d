"""An event, or a ready graph, in a PyG file, as Exa.TrkX, acorn or gnnpipe itself writes one."""

import re
from collections.abc import Callable
from dataclasses import replace
from math import pi
from pathlib import Path
from typing import Any

import numpy as np

from gnnpipe.errors import EventError
from gnnpipe.event import GEOMETRY_COLUMNS, POSITION_COLUMNS, Array, Event
from gnnpipe.io.checks import as_floats, as_integers, checked_snapshot, ready_graph, require_shape
from gnnpipe.io.readers.modules import is_acts_geometry, read_geometry
from gnnpipe.io.readers.particles import truth_beside_hits
from gnnpipe.io.readers.parts import number_in_name
from gnnpipe.io.readers.source import UNNUMBERED, NoEventError, Options, Reader, Source
from gnnpipe.io.readers.table import event_from_columns
from gnnpipe.io.snapshot import Snapshot
from gnnpipe.io.tables import columns as naming
from gnnpipe.io.tables.columns import CLUSTER_FEATURES, HIT_ROLES, TRUTH_ROLES, TableLayout
from gnnpipe.io.tables.files import ZIP_MAGIC
from gnnpipe.io.tables.flat import in_our_units
from gnnpipe.io.tables.torch_file import TorchArchive, open_archive, text_of
from gnnpipe.limits import check_edges, check_hits
from gnnpipe.truth import Truth

_NODE_FIELDS = ("z", "hit_z", "x", "pos")
_ID_FIELDS = ("hit_id", "hid")
_SCORE_FIELDS = ("edge_scores", "scores", "edge_score")
_SCALES = {"r": 1000.0, "phi": pi, "z": 1000.0}
_MOST_MM_FROM_MODULE = 5.0
_LEADING_NUMBER = re.compile(r"(\d+)(?:[-.]|$)")


class PyG(Reader):
    name, suffixes, rank, has_graphs, needs_geometry = "pyg", (".pyg", ".pyg.gz", ".pt", ".pt.gz"), 4, True, True

    def recognises(self, path: Path, head: bytes, layout: TableLayout) -> bool:
        if not head.startswith(ZIP_MAGIC):
            return False
        with open_archive(path) as archive:
            if any(archive.shape(archive.fields.get(name)) for name in _NODE_FIELDS):
                return True
        raise NoEventError(
            f"{path}: this archive holds no single PyG Data with tensors of hits; "
            "unpack a zip file, and save a spreadsheet as CSV"
        )

    def source(self, folder: str, name: str, number: int, options: Options, exists: Callable[[str], bool]) -> Source:
        if number == UNNUMBERED and (match := _LEADING_NUMBER.match(name)):
            number = int(match[1])
        return Source(number, folder + name, self, options, is_graph=bool(options.graphs))

    def events(self, source: Source) -> list[Source]:
        with open_archive(source.path) as archive:
            number = _event_number(archive) if source.number == UNNUMBERED else source.number
            has_edges, wanted = archive.shape(archive.fields.get("edge_index")) is not None, source.options.graphs
        return [replace(source, number=number, is_graph=has_edges if wanted is None else wanted)]

    def hits(self, source: Source) -> Event:
        with open_archive(source.path) as archive:
            values = _hit_values(archive, _features(archive), source.options.layout)
            if not _has_positions(values):
                raise EventError(
                    "its hits have no positions: give x as [r/1000, phi/π, z/1000], pos in mm, "
                    "or fields x, y, z or r, phi, z"
                )
            return _with_modules(archive, event_from_columns(source.number, values), source)

    def graph(self, source: Source) -> Snapshot:
        with open_archive(source.path) as archive:
            values = _hit_values(archive, features := _features(archive), source.options.layout)
            if not _has_positions(values):
                return _graph(archive, {name: values[name] for name in values.keys() & {"hit_id"}}, features)
            event = event_from_columns(source.number, values)
            if source.geometry.file_for(source.path):
                event = _with_modules(archive, event, source)
            return _graph(archive, dict(event.hits), features)

    def truth(self, source: Source, event: Event) -> Truth:
        with open_archive(source.path) as archive:
            count, fields = node_fields(archive)
            columns = naming.assign_roles(list(fields), source.options.layout, TRUTH_ROLES)
            if "particle_id" not in columns:
                raise EventError("it has no field pid, particle_id or hit_particle_id with a value for each hit")
            raw = {role: archive.array(fields[name := str(column.source)], name) for role, column in columns.items()}
            # Exa.TrkX stores ids as float64. Their lost digits cannot be recovered, so the rest is taken as it is.
            if raw["particle_id"].dtype == np.float64 and (np.abs(raw["particle_id"]) < 2.0**63).all():
                raw["particle_id"] = raw["particle_id"].astype(np.int64)
            return truth_beside_hits(in_our_units(raw, columns, count), event, source.options.layout, source.path)


def _has_positions(values: dict[str, Array]) -> bool:
    return set(naming.position_roles(values)) <= values.keys()


def _event_number(archive: TorchArchive) -> int:
    value = archive.fields.get("event_id")
    if isinstance(value, list) and len(value) == 1:
        value = value[0]
    if archive.shape(value) in ((), (1,)):
        value = archive.array(value, "event_id").item()
    if text_of(value).isdecimal():
        value = int(text_of(value))
    if type(value) is not int:
        value = number_in_name(text_of(archive.fields.get("event_file")).rpartition("/")[2], UNNUMBERED)
    return max(value, UNNUMBERED)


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
    columns = naming.assign_roles([*(fields | features)], layout, [role for role in HIT_ROLES if role != "event_id"])
    if "hit_id" not in columns and (unfit := [name for name in _ID_FIELDS if archive.fields.get(name) is not None]):
        raise EventError(f"the field {unfit[0]} must be a tensor of shape [{count}], with an id for each hit")
    needless = naming.needless_roles(columns)
    columns = {role: column for role, column in columns.items() if role not in needless}
    raw = {
        role: features[name] if name in features else archive.array(fields[name], name)
        for role, column in columns.items()
        if isinstance(name := column.source, str)
    }
    values = in_our_units(raw, columns, count)
    if not _has_positions(values):
        values = {role: column for role, column in values.items() if role not in POSITION_COLUMNS}
        values |= _packed_positions(archive, features, count)
    own = archive.fields.get("hits")
    for name in (*(own if isinstance(own, dict) else ()), *CLUSTER_FEATURES, *layout.keep):
        if name in fields and name not in HIT_ROLES and not naming.is_truth_name(name):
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


def _with_modules(archive: TorchArchive, event: Event, source: Source) -> Event:
    """Add the layers that `modules` gives, as rows of the detectors file. Exa.TrkX sorts only that field by hit id."""
    if "layer_id" in event.hits or archive.shape(archive.fields.get("modules")) != (len(event),) or not len(event):
        return event
    if (detectors := source.geometry.file_for(source.path)) is None or is_acts_geometry(detectors):
        source.geometry.warn_once(
            "modules", event, "has no layers: they need `detector`, the detectors.csv of its `modules`"
        )
        return event
    geometry = read_geometry(detectors)
    rows = as_integers(archive.array(archive.fields["modules"], "modules"), np.int64, "modules")
    position = np.column_stack([event.hits[axis] for axis in POSITION_COLUMNS])
    if rows.min() >= 0 and rows.max() < len(geometry):
        for module in (rows[np.argsort(np.argsort(event.hits["hit_id"]))], rows):
            if np.quantile(geometry.distance(module, position), 0.95) < _MOST_MM_FROM_MODULE:
                ids = {name: getattr(geometry, name)[module] for name in GEOMETRY_COLUMNS}
                return replace(event, hits={**event.hits, **ids})
    fault = f"its hits are not on the modules that `modules` names in {detectors}"
    if source.geometry.named:
        raise EventError(f"{fault}; set `detector` to these events' own file")
    source.geometry.warn_once(("modules", detectors), event, f"has no layers: {fault}")
    return event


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
