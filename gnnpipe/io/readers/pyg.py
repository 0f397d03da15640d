"""An event, or a ready graph, in a PyG file, as Exa.TrkX, acorn or gnnpipe itself writes one."""

import re
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from gnnpipe.errors import EventError
from gnnpipe.event import GEOMETRY_COLUMNS, POSITION_COLUMNS, TIME_COLUMN, Array, Event
from gnnpipe.io.checks import as_floats, as_integers, require_shape, warn_once
from gnnpipe.io.event_checks import checked_snapshot, ready_graph
from gnnpipe.io.readers.doubts import looks_like_mev
from gnnpipe.io.readers.modules import is_acts_geometry, read_geometry
from gnnpipe.io.readers.particles import estimated_particles, our_particle_ids, truth_beside_hits, truth_from_pairs
from gnnpipe.io.readers.parts import number_in_name
from gnnpipe.io.readers.pyg_fields import (
    NODE_FIELDS,
    acorn_hit_fields,
    acorn_truth,
    is_acorn,
    is_point_cloud,
    node_fields,
    packed_columns,
)
from gnnpipe.io.readers.source import UNNUMBERED, NoEventError, Options, Reader, Source
from gnnpipe.io.readers.table import event_from_columns
from gnnpipe.io.snapshot import Snapshot
from gnnpipe.io.tables import columns as naming
from gnnpipe.io.tables.columns import CLUSTER_FEATURES, HIT_ROLES, TRUTH_ROLES, TableLayout
from gnnpipe.io.tables.files import ZIP_MAGIC
from gnnpipe.io.tables.flat import in_our_units
from gnnpipe.io.tables.torch_file import TorchArchive, open_archive, text_of
from gnnpipe.limits import check_edges
from gnnpipe.truth import Truth

_ID_FIELDS = ("hit_id", "hid")
_MODULE_FIELDS = ("modules", "module_index", "hit_module_index")
_SCORE_FIELDS = ("edge_scores", "scores", "edge_score")
_MOST_MM_FROM_MODULE = 5.0
# How gnn_tracking names an event that it has not cut into sectors.
_ONE_SECTOR = re.compile(r"data(\d+)_s0\.pt")
_LEADING_NUMBER = re.compile(r"(\d+)(?:[-.]|$)")


class PyG(Reader):
    name, suffixes, rank, has_graphs, needs_geometry = "pyg", (".pyg", ".pyg.gz", ".pt", ".pt.gz"), 4, True, True
    settings = ("columns", "units", "keep", "noise", "field_tesla")

    def recognises(self, path: Path, head: bytes, layout: TableLayout) -> bool:
        if not head.startswith(ZIP_MAGIC):
            return False
        with open_archive(path) as archive:
            if any(archive.shape(archive.fields.get(name)) for name in NODE_FIELDS):
                return True
        raise NoEventError(
            f"{path}: this archive holds no single PyG Data with tensors of hits; "
            "pass a zip archive of CSV files by a name that ends in .zip, and save a spreadsheet as CSV"
        )

    def source(self, folder: str, name: str, number: int, options: Options, exists: Callable[[str], bool]) -> Source:
        if (number == UNNUMBERED and (match := _LEADING_NUMBER.match(name))) or (
            (match := _ONE_SECTOR.fullmatch(name)) and not exists(name.replace("_s0", "_s1"))
        ):
            number = int(match[1])
        return Source(number, folder + name, self, options, is_graph=bool(options.graphs))

    def events(self, source: Source) -> list[Source]:
        with open_archive(source.path) as archive:
            number = _event_number(archive) if source.number == UNNUMBERED else source.number
            has_edges = archive.shape(archive.fields.get("edge_index")) is not None and not is_point_cloud(archive)
        wanted = source.options.graphs
        return [replace(source, number=number, is_graph=has_edges if wanted is None else wanted)]

    def hits(self, source: Source) -> Event:
        with open_archive(source.path) as archive:
            values = _hit_values(archive, _features(archive), source.options.layout)
            if not _has_positions(values):
                raise EventError(
                    "its hits have no positions: give x as [r/1000, phi/π, z/1000], pos in mm, "
                    "or fields x, y, z or r, phi, z; or name the fields, or the columns of x, as in "
                    "`table: {columns: {r: feature_0, phi: feature_1, z: feature_2}}`"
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
            layout = source.options.layout
            rows, raw = acorn_truth(archive, count) or (None, {})
            columns = {role: naming.with_unit(role, layout) for role in raw}
            if rows is None or {"hit_particle_id", "hit_particle_pt"} <= fields.keys() or layout.columns.keys() & raw:
                rows, columns = None, naming.assign_roles(list(fields), layout, TRUTH_ROLES)
                raw = {role: archive.array(fields[name := str(each.source)], name) for role, each in columns.items()}
                if "hit_particle_radius" in fields:
                    raw["radius"] = archive.array(fields["hit_particle_radius"], "hit_particle_radius")
            if "particle_id" not in columns:
                raise EventError(
                    "it has no field pid, particle_id or hit_particle_id with a value for each hit or each of its "
                    "track_edges; `table.columns.particle_id` can give another name"
                )
            # Exa.TrkX stores ids as float64. Their lost digits cannot be recovered, so the rest is taken as it is.
            if raw["particle_id"].dtype == np.float64 and (np.abs(raw["particle_id"]) < 2.0**63).all():
                raw["particle_id"] = raw["particle_id"].astype(np.int64)
            values = in_our_units(raw, columns, len(raw["particle_id"]))
            if is_acorn(archive):
                values |= _in_gev(values, source)
            hits = {axis: event.hits[axis][slice(None) if rows is None else rows] for axis in POSITION_COLUMNS}
            if "radius" in raw and "vx" not in values:  # acorn keeps only the vertex's distance from the beam.
                phi = np.arctan2(hits["y"], hits["x"])
                values |= {"vx": raw["radius"] * np.cos(phi), "vy": raw["radius"] * np.sin(phi)}
            if rows is None:
                return truth_beside_hits(values, event, layout, source.path)
            ids, shift = our_particle_ids(values["particle_id"], layout)
            return truth_from_pairs(
                event, rows, ids, estimated_particles(values, ids, hits, layout, source.path), shift
            )


def _in_gev(values: dict[str, Array], source: Source) -> dict[str, Array]:
    """acorn keeps the unit of its input, which is MeV for ATLAS's events, and does not record it."""
    if source.options.layout.units.momentum or "pt" not in values:
        return {}
    if not looks_like_mev(values["pt"][values["particle_id"] > 0]):
        return {}
    warn_once(f"The momenta in {source.path.parent} are taken as MeV, by their size; `table.units.momentum` settles it")
    return {role: values[role] / 1000 for role in ("p", "pt", "px", "py", "pz") if role in values}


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
    marked = acorn_hit_fields(archive, fields)
    # With its prefix, a field such as hit_cell_count also goes by the name that it has in other files.
    bare = {name.removeprefix("hit_"): fields[name] for name in marked if name != "hit_id"}
    fields = bare | fields
    roles = [*(role for role in HIT_ROLES if role != "event_id"), *({TIME_COLUMN} & layout.columns.keys())]
    columns = naming.assign_roles([*(fields | features)], layout, roles)
    if "hit_id" not in columns and (unfit := [name for name in _ID_FIELDS if archive.fields.get(name) is not None]):
        raise EventError(f"the field {unfit[0]} must be a tensor of shape [{count}], with an id for each hit")
    needless = naming.needless_roles(columns)
    columns = {role: column for role, column in columns.items() if role not in needless}
    raw = {
        role: features[name] if name in features else archive.array(fields[name], name)
        for role, column in columns.items()
        if isinstance(name := column.source, str)
    }
    if "module_id" in raw and raw["module_id"].dtype == np.int64:
        # ATLAS's ids have 64 bits, most of them zero.
        ids = raw["module_id"]
        raw["module_id"] = np.where(ids == ids.astype(np.int32), ids, (ids >> 33 ^ ids >> 2 ^ ids) & (2**31 - 1))
    values = in_our_units(raw, columns, count)
    if not _has_positions(values):
        values = {role: column for role, column in values.items() if role not in POSITION_COLUMNS}
        values |= packed_columns(archive, features, count)
    own = archive.fields.get("hits")
    for name in layout.keep:
        if name not in (*fields, *features) or naming.is_truth_name(name):
            cause = (
                "is truth, which the stages must not see" if name in fields else "is no field with a value for each hit"
            )
            raise EventError(f"{name} {cause}; remove it from table.keep")
    for name in (*(own if isinstance(own, dict) else ()), *CLUSTER_FEATURES, *layout.keep, *marked, *bare):
        if name in fields and name not in HIT_ROLES and not naming.is_truth_name(name):
            values[name] = archive.array(fields[name], name)
        elif name in features and name in layout.keep and name not in HIT_ROLES:
            values[name] = features[name]
    if archive.shape(archive.fields.get("cell_data")) == (count, len(CLUSTER_FEATURES)):
        values |= dict(zip(CLUSTER_FEATURES, archive.array(archive.fields["cell_data"], "cell_data").T, strict=True))
    return values


def _with_modules(archive: TorchArchive, event: Event, source: Source) -> Event:
    """Add the layers that `modules` gives, as rows of the detectors file. Exa.TrkX sorts only that field by hit id."""
    field = next((name for name in _MODULE_FIELDS if archive.shape(archive.fields.get(name)) == (len(event),)), None)
    if "layer_id" in event.hits or field is None or not len(event):
        return event
    if (detectors := source.geometry.file_for(source.path)) is None or is_acts_geometry(detectors):
        lack = f"has no layers: they need `detector`, the detectors.csv of its `{field}`"
        source.geometry.warn_once("modules", event, lack)
        return event
    geometry = read_geometry(detectors)
    rows = as_integers(archive.array(archive.fields[field], field), np.int64, field)
    position = np.column_stack([event.hits[axis] for axis in POSITION_COLUMNS])
    if rows.min() >= 0 and rows.max() < len(geometry):
        for module in (rows[np.argsort(np.argsort(event.hits["hit_id"]))], rows):
            if np.quantile(geometry.distance(module, position), 0.95) < _MOST_MM_FROM_MODULE:
                ids = {name: getattr(geometry, name)[module] for name in GEOMETRY_COLUMNS}
                return replace(event, hits={**event.hits, **ids})
    fault = f"its hits are not on the modules that `{field}` names in {detectors}"
    if source.geometry.named:
        raise EventError(f"{fault}; set `detector` to these events' own file")
    source.geometry.warn_once(("modules", detectors), event, f"has no layers: {fault}")
    return event


def _graph(archive: TorchArchive, hits: dict[str, Array], features: dict[str, Array]) -> Snapshot:
    fields = archive.fields
    if (shape := archive.shape(fields.get("edge_index"))) is None or is_point_cloud(archive):
        raise EventError(
            "it has no edge_index, or only a point cloud's true edges, so it is no ready graph; "
            "start with a stage that builds one"
        )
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
