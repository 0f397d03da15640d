"""A graph as a folder of .npy files, described by meta.json."""

import json
import logging
import re
from collections.abc import Collection
from dataclasses import asdict, dataclass, fields, replace
from pathlib import Path
from tokenize import TokenError

import numpy as np

from gnnpipe.errors import EventError
from gnnpipe.event import SHAPE_COLUMNS, Array, event_name
from gnnpipe.io.atomic import atomic_folder
from gnnpipe.io.checks import NODE_DTYPES, as_floats, blaming, checked_snapshot, require_shape
from gnnpipe.io.snapshot import ScoreKind, Snapshot
from gnnpipe.limits import check_edges, check_file_bytes, check_hits

VERSION = 1
STAGE_FOLDER = re.compile(r"(?P<stage>\d{2,4})-(?P<type>.+)")

_REQUIRED_ARRAYS = ("node_features", "edge_index")
_OPTIONAL_ARRAYS = ("edge_features", "scores", "track_id", "track_parameters")
GRAPH_ARRAYS = _REQUIRED_ARRAYS + _OPTIONAL_ARRAYS
DUMP_ARRAYS = (*GRAPH_ARRAYS, *NODE_DTYPES, *SHAPE_COLUMNS)
"""The names that `write_dump` can be asked for, besides the input's own extra columns."""
TOPOLOGY = ("edge_index", "hit_id", "track_id")
# Without its ids or its earlier tracks, a restart would succeed with wrong results.
_FOR_A_RESTART = ("node_features", *TOPOLOGY)
_PLAIN_NAME = re.compile(r"[^./\\:\0][^/\\:\0]*")

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class DumpMeta:
    """meta.json. Every key may be absent. `arrays` lists the .npy files, so that a lost one is noticed.

    `omitted` lists those that the graph had, but that were not asked for.
    """

    version: int = VERSION
    event: int | None = None
    stage: int | None = None
    stage_type: str | None = None
    feature_names: tuple[str, ...] | None = None
    edge_feature_names: tuple[str, ...] = ()
    score_kind: ScoreKind | None = None
    arrays: tuple[str, ...] = ()
    omitted: tuple[str, ...] = ()
    nodes: int | None = None
    edges: int | None = None


def dump_folder(output: Path, event: int, stage: int, stage_type: str) -> Path:
    """OUT/dump/EVENT/NN-TYPE."""
    plain_type = re.sub(r"[^\w.-]", "_", stage_type)
    return output / "dump" / event_name(event) / f"{stage:02d}-{plain_type}"


def is_graph_folder(folder: Path) -> bool:
    """One of the two files is enough: the lack of the other is then reported, not passed over."""
    return any((folder / f"{name}.npy").exists() for name in _REQUIRED_ARRAYS) or bool(omitted_arrays(folder))


def omitted_arrays(folder: Path) -> tuple[str, ...]:
    """What a dump of chosen arrays leaves out. A damaged meta.json is left for the reader to report."""
    try:
        return read_meta(folder).omitted
    except EventError:
        return ()


def snapshot_arrays(snapshot: Snapshot) -> dict[str, Array]:
    """A dump's files, by name."""
    features = np.empty((len(snapshot.hits["hit_id"]), len(snapshot.feature_names)), np.float32)
    for i, name in enumerate(snapshot.feature_names):
        features[:, i] = snapshot.hits[name]
    arrays: dict[str, Array] = {"node_features": features, "edge_index": snapshot.edge_index}
    for name, column in snapshot.hits.items():
        if name not in snapshot.feature_names:
            if name in GRAPH_ARRAYS or not _PLAIN_NAME.fullmatch(name):
                raise EventError(f"a hit column named {name!r} cannot be dumped; rename it")
            arrays[name] = column
    return arrays | {name: getattr(snapshot, name) for name in _OPTIONAL_ARRAYS if getattr(snapshot, name) is not None}


def write_dump(
    folder: Path | str,
    snapshot: Snapshot,
    *,
    event: int,
    stage: int,
    stage_type: str,
    arrays: Collection[str] | None = None,
) -> None:
    """Write the stage's own folder (see `dump_folder`), whole or not at all, replacing any that is there.

    `arrays` chooses the files, by default all. A feature's name stands for `node_features`, and a name that this
    graph lacks is passed over: scores, say, exist at some stages only.
    """
    with blaming(folder):
        available = snapshot_arrays(snapshot)
    asked = set(available) if arrays is None else {name.removesuffix(".npy") for name in arrays}
    if asked.intersection(snapshot.feature_names):
        asked.add("node_features")
    meta = DumpMeta(
        event=event,
        stage=stage,
        stage_type=stage_type,
        feature_names=snapshot.feature_names,
        edge_feature_names=snapshot.edge_feature_names,
        score_kind=snapshot.score_kind,
        arrays=tuple(name for name in available if name in asked),
        omitted=tuple(name for name in available if name not in asked),
        nodes=len(available["node_features"]),
        edges=snapshot.edge_index.shape[1],
    )
    with atomic_folder(folder) as temporary:
        for name in meta.arrays:
            np.save(temporary / f"{name}.npy", np.ascontiguousarray(available[name]), allow_pickle=False)
        (temporary / "meta.json").write_text(json.dumps(asdict(meta), indent=2) + "\n")


def read_meta(folder: Path) -> DumpMeta:
    path = folder / "meta.json"
    if not path.exists():
        return DumpMeta()
    with blaming(path):
        try:
            content = json.loads(path.read_bytes())
        except (ValueError, RecursionError) as error:
            raise EventError(f"truncated or not JSON ({error})") from error
        if not isinstance(content, dict):
            raise EventError("must hold a JSON object")
        present = [field.name for field in fields(DumpMeta) if content.get(field.name) is not None]
        for key in present:
            _check_meta_value(key, content[key])
        values = {key: tuple(value) if isinstance(value := content[key], list) else value for key in present}
        return DumpMeta(**values)  # type: ignore[arg-type]


def array_names(folder: Path, meta: DumpMeta) -> list[str]:
    """Those that meta.json promises, and any others that are there."""
    with blaming(folder):
        found = sorted(file.stem for file in folder.iterdir() if file.suffix == ".npy" and file.name[0] != ".")
    return list(dict.fromkeys((*meta.arrays, *found)))


def read_dump(folder: Path | str, *, topology_suffices: bool = False) -> Snapshot:
    """A dump, or any folder with node_features.npy and edge_index.npy. Raises EventError.

    A dump of chosen arrays must have what a restart needs or, if `topology_suffices`, only its TOPOLOGY.
    """
    folder = Path(folder)
    meta = read_meta(folder)
    present = array_names(folder, meta)
    omitted = [name for name in meta.omitted if name not in present]
    if lacking := [name for name in (TOPOLOGY if topology_suffices else _FOR_A_RESTART) if name in omitted]:
        raise EventError(
            f"{folder}: this dump of chosen arrays lacks {', '.join(lacking)}; dump all arrays to go on from it"
        )
    if omitted and not topology_suffices:
        _log.warning("%s: this dump of chosen arrays lacks %s, so the tracks may differ", folder, ", ".join(omitted))
    required = [name for name in _REQUIRED_ARRAYS if name not in omitted]
    arrays = {name: _load(folder / f"{name}.npy") for name in dict.fromkeys((*required, *present))}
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
    with blaming(folder):
        return checked_snapshot(
            Snapshot(
                hits=hits,
                feature_names=names,
                edge_index=arrays["edge_index"],
                edge_features=arrays.get("edge_features"),
                edge_feature_names=meta.edge_feature_names,
                scores=arrays.get("scores"),
                score_kind=meta.score_kind,
                track_id=as_vector(arrays["track_id"]) if "track_id" in arrays else None,
                track_parameters=arrays.get("track_parameters"),
            )
        )


def _check_meta_value(key: str, value: object) -> None:
    if key in ("version", "event", "stage", "nodes", "edges"):
        if type(value) is not int or value < 0:
            raise EventError(f"{key} must be a whole number from 0, not {value!r}")
        if key == "version" and value > VERSION:
            raise EventError(f"format version {value} is newer than {VERSION}, the last known here; upgrade gnnpipe")
    elif key in ("stage_type", "score_kind"):
        if not isinstance(value, str):
            raise EventError(f"{key} must be text, not {value!r}")
    elif not isinstance(value, list) or not all(isinstance(name, str) for name in value):
        raise EventError(f"{key} must be a list of names, not {value!r}")
    elif key == "arrays":
        for name in value:
            if not _PLAIN_NAME.fullmatch(name):
                raise EventError(f"arrays must name files inside the folder, not {name!r}")


def as_vector(array: Array) -> Array:
    """ACTS's tensors always have two dimensions, so its columns are [N,1]."""
    return array[:, 0] if array.ndim == 2 and array.shape[1] == 1 else array


def map_array(path: Path) -> Array:
    """A read-only view of a .npy file, which costs no memory until it is read. Raises EventError."""
    with blaming(path):
        try:
            # Mapping never unpickles, and refuses a header that promises more than the file holds.
            return np.asarray(np.lib.format.open_memmap(path, mode="r"))
        except FileNotFoundError as error:
            raise EventError("the file is missing") from error
        except (ValueError, TypeError, SyntaxError, OverflowError, TokenError) as error:
            if "Python objects" in str(error):
                raise EventError("holds pickled objects, which are never loaded; save plain numbers") from error
            raise EventError(f"truncated or not a .npy file ({str(error)[:100]!r})") from error


def _load(path: Path) -> Array:
    mapped = map_array(path)
    check_file_bytes(mapped.nbytes, path)
    if path.stem == "node_features" and mapped.ndim:
        check_hits(len(mapped), path)
    elif path.stem == "edge_index" and mapped.ndim:
        check_edges(mapped.shape[-1], path)
    return np.array(mapped)
