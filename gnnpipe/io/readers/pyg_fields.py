"""What the fields of a PyG file mean in the files of Exa.TrkX, acorn and gnn_tracking."""

from math import pi
from typing import Any

import numpy as np

from gnnpipe.errors import EventError
from gnnpipe.event import POSITION_COLUMNS, Array
from gnnpipe.io.tables.columns import CLUSTER_FEATURES, is_truth_name
from gnnpipe.io.tables.torch_file import TorchArchive
from gnnpipe.limits import check_edges, check_hits

NODE_FIELDS = ("z", "hit_z", "x", "pos")
_SCALES = {"r": 1000.0, "phi": pi, "z": 1000.0}
# acorn's and gnn_tracking's names for what they know of a particle, by our role.
_ACORN_TRUTH = {"particle_id": "id", "pt": "pt", "eta": "eta", "pdg_id": "pdgId", "nhits": "nhits", "radius": "radius"}
_OLD_ACORN_TRUTH = _ACORN_TRUTH | {"particle_id": "particle_id", "eta": "eta_particle"}
_GNN_TRACKING_TRUTH = {"eta": "particle_eta"}
# gnn_tracking numbers TrackML's layers from 0, in this order of (volume, number of layers).
_TRACKML_LAYERS = np.array(
    [
        (volume, 2 * layer + 2)
        for volume, layers in {7: 7, 8: 4, 9: 7, 12: 6, 13: 4, 14: 6, 16: 6, 17: 2, 18: 6}.items()
        for layer in range(layers)
    ]
)


def node_fields(archive: TorchArchive) -> tuple[int, dict[str, Any]]:
    """How many nodes there are, and the fields with one value for each."""
    shapes = (archive.shape(archive.fields.get(name)) for name in NODE_FIELDS)
    if (count := next((shape[0] for shape in shapes if shape), None)) is None:
        raise EventError("it holds no PyG Data with hits: there is no tensor x, pos, z or hit_z")
    check_hits(count, "the event")
    if (shape := archive.shape(archive.fields.get("ptr"))) and shape[0] > 2:
        raise EventError(f"it is a Batch of {shape[0] - 1} events; save each of its to_data_list() in a file")
    own = archive.fields.get("hits")
    fields = archive.fields | (own if isinstance(own, dict) else {})
    fields = {name: value for name, value in fields.items() if archive.shape(value) == (count,)}
    if "batch" in fields and len(events := np.unique(archive.array(fields["batch"], "batch"))) > 1:
        raise EventError(f"its field batch says that it holds {len(events)} events; save each of them in a file")
    if "y" in fields and archive.array(fields["y"], "y").dtype == bool:  # These are labels of as many edges.
        del fields["y"]
    if _is_gnn_tracking(archive):
        fields = {_GNN_TRACKING_TRUTH.get(name, name): value for name, value in fields.items()}
    return count, fields


def is_acorn(archive: TorchArchive) -> bool:
    return archive.shape(archive.fields.get("track_edges")) is not None


def acorn_hit_fields(archive: TorchArchive, fields: dict[str, Any]) -> list[str]:
    """The fields that acorn marks as a hit's own: by the prefix hit_, or in the settings saved with an event."""
    match archive.fields.get("config"):
        case [{"feature_sets": {"hit_features": list(listed)}}, *_]:
            pass
        case _:
            listed = []
    marked = [name for name in fields if is_acorn(archive) and (name.startswith("hit_") or name in listed)]
    bare = {name: name.removeprefix("hit_") for name in marked}
    return [name for name in marked if not (is_truth_name(bare[name]) or bare[name].startswith("particle"))]


def acorn_truth(archive: TorchArchive, count: int) -> tuple[Array, dict[str, Array]] | None:
    """The hit at each end of each true edge, and what the edge says of its particle; None if no edge has one."""
    if not is_acorn(archive):
        return None
    shape = archive.shape(archive.fields["track_edges"]) or ()
    check_edges(max(shape, default=0), "track_edges")
    edges = archive.array(archive.fields["track_edges"], "track_edges")
    if len(shape) != 2 or shape[0] != 2 or edges.dtype.kind != "i" or ((edges < 0) | (edges >= count)).any():
        raise EventError(f"track_edges must be [2,E], and name rows of the {count} hits")
    values = {}
    for role, name in _ACORN_TRUTH.items():
        for field in (f"track_particle_{name}", _OLD_ACORN_TRUTH[role]):
            if archive.shape(archive.fields.get(field)) == (shape[1],):
                values[role] = archive.array(archive.fields[field], field)
    if (ids := values.get("particle_id")) is None:
        return None
    if len(ids) == count and "track_particle_id" not in archive.fields and (ids[edges[0]] == ids[edges[1]]).all():
        return None  # There are as many hits as edges, and these ids are the hits'.
    return edges.ravel().astype(np.int64), {role: np.tile(column, 2) for role, column in values.items()}


def _is_gnn_tracking(archive: TorchArchive) -> bool:
    return {"reconstructable", "sector", "layer"} <= archive.fields.keys()


def is_point_cloud(archive: TorchArchive) -> bool:
    """gnn_tracking's point clouds have no labels of edges. If they have edges, those are the true ones."""
    return _is_gnn_tracking(archive) and not any(archive.shape(archive.fields.get("y")) or ())


def packed_columns(archive: TorchArchive, features: dict[str, Array], count: int) -> dict[str, Array]:
    """The positions in `pos` or in the first columns of `x`, with what else a point cloud says of its hits."""
    if archive.shape(archive.fields.get("pos")) == (count, 3):
        return dict(zip(POSITION_COLUMNS, archive.array(archive.fields["pos"], "pos").T, strict=True))
    if "feature_2" not in features:
        return {}
    r, phi, z = (features[f"feature_{place}"].astype(np.float64) for place in range(3))
    # No tracker is 20 m long, so larger values are in other units, or are no positions at all.
    if ((r >= 0) & (r <= 20) & (np.abs(z) <= 20) & (np.abs(phi) <= 1.001)).all():
        return {name: column * scale for (name, scale), column in zip(_SCALES.items(), (r, phi, z), strict=True)}
    eta = features.get("feature_3", np.full(count, np.nan))
    if not is_point_cloud(archive) or not np.allclose(np.sinh(eta) * r, z, rtol=1e-3, atol=1e-2):
        return {}
    columns = {"r": r, "phi": phi, "z": z}
    layer = archive.array(archive.fields["layer"], "layer")
    if layer.shape == (count,) and layer.dtype.kind == "i" and ((layer >= 0) & (layer < len(_TRACKML_LAYERS))).all():
        columns["volume_id"], columns["layer_id"] = _TRACKML_LAYERS[layer].T
    if len(features) == 14:  # Its default features end with Exa.TrkX's cluster shapes.
        columns |= dict(zip(CLUSTER_FEATURES[2:], list(features.values())[7:], strict=True))
    return columns
