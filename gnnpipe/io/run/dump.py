"""Write dumps. A dump is a graph stored as a folder of .npy files, which meta.json describes."""

import json
import re
from collections.abc import Collection
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import numpy as np
from pydantic import Field, TypeAdapter, ValidationError
from pydantic.dataclasses import dataclass

from gnnpipe.errors import EventError
from gnnpipe.event import SHAPE_COLUMNS, Array, event_name
from gnnpipe.io.atomic import atomic_folder
from gnnpipe.io.checks import blaming
from gnnpipe.io.event_checks import NODE_DTYPES
from gnnpipe.io.snapshot import ScoreKind, Snapshot
from gnnpipe.tracks import PARAMETER_COLUMNS

VERSION = 1
STAGE_FOLDER = re.compile(r"(?P<stage>\d{2,4})-(?P<type>.+)")

REQUIRED_ARRAYS = ("node_features", "edge_index")
_OPTIONAL_ARRAYS = ("edge_features", "scores", "track_id", "track_parameters")
GRAPH_ARRAYS = REQUIRED_ARRAYS + _OPTIONAL_ARRAYS
DUMP_ARRAYS = (*GRAPH_ARRAYS, *NODE_DTYPES, *SHAPE_COLUMNS)
"""The names that `write_dump` can be asked for, besides the input's own extra columns."""
TOPOLOGY = ("edge_index", "hit_id", "track_id")
_PLAIN_NAME = r"^[^./\\:\x00][^/\\:\x00]*$"
_Count = Annotated[int, Field(ge=0, strict=True)]


@dataclass(frozen=True)
class DumpMeta:
    """The contents of meta.json, in which every key is optional.

    `arrays` lists the .npy files, so that a lost one is noticed. `omitted` lists the arrays that were not asked for.
    `columns` gives each array's column names, and for `edge_index` the names of its two rows.
    """

    version: _Count = VERSION
    event: _Count | None = None
    stage: _Count | None = None
    stage_type: str | None = None
    feature_names: tuple[str, ...] | None = None
    edge_feature_names: tuple[str, ...] = ()
    score_kind: ScoreKind | None = None
    arrays: tuple[Annotated[str, Field(pattern=_PLAIN_NAME)], ...] = ()
    omitted: tuple[str, ...] = ()
    nodes: _Count | None = None
    edges: _Count | None = None
    stage_name: str | None = None
    columns: dict[str, tuple[str, ...]] | None = None


_META = TypeAdapter(DumpMeta)


def dump_folder(output: Path, event: int, stage: int, stage_type: str) -> Path:
    """The path OUT/dump/EVENT/NN-TYPE."""
    plain_type = re.sub(r"[^\w.-]", "_", stage_type)
    return output / "dump" / event_name(event) / f"{stage:02d}-{plain_type}"


def is_graph_folder(folder: Path) -> bool:
    """One of the two required files is enough, so that the reader can report that the other is missing."""
    return any((folder / f"{name}.npy").exists() for name in REQUIRED_ARRAYS) or bool(omitted_arrays(folder))


def omitted_arrays(folder: Path) -> tuple[str, ...]:
    """The arrays that a partial dump leaves out. A damaged meta.json is left for the reader to report."""
    try:
        return read_meta(folder).omitted
    except EventError:
        return ()


def snapshot_arrays(snapshot: Snapshot) -> dict[str, Array]:
    """The arrays of a graph's dump, by file name."""
    features = np.empty((len(snapshot.hits["hit_id"]), len(snapshot.feature_names)), np.float32)
    for i, name in enumerate(snapshot.feature_names):
        features[:, i] = snapshot.hits[name]
    arrays: dict[str, Array] = {"node_features": features, "edge_index": snapshot.edge_index}
    for name, column in snapshot.hits.items():
        if name not in snapshot.feature_names:
            if name in GRAPH_ARRAYS or not re.fullmatch(_PLAIN_NAME, name):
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
    stage_name: str | None = None,
    arrays: Collection[str] | None = None,
) -> None:
    """Write a dump atomically, replacing any that is there.

    `arrays` chooses the files, by default all. A feature's name stands for `node_features`. A name that this graph
    lacks is skipped, since some arrays, such as the scores, exist only at some stages.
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
        stage_name=stage_name,
        columns={name: _column_names(name, array, snapshot) for name, array in available.items() if name in asked},
    )
    with atomic_folder(folder) as temporary:
        for name in meta.arrays:
            np.save(temporary / f"{name}.npy", np.ascontiguousarray(available[name]), allow_pickle=False)
        (temporary / "meta.json").write_text(json.dumps(asdict(meta), indent=2) + "\n")


def _column_names(name: str, array: Array, snapshot: Snapshot) -> tuple[str, ...]:
    known = {
        "node_features": snapshot.feature_names,
        "edge_index": ("source", "target"),
        "edge_features": snapshot.edge_feature_names,
        "scores": ({"logits": "logit", "probabilities": "probability", None: "score"}[snapshot.score_kind],),
        "track_parameters": PARAMETER_COLUMNS,
    }
    return known.get(name) or ((name,) if array.ndim == 1 else tuple(f"{name}_{i}" for i in range(array.shape[1])))


def read_meta(folder: Path) -> DumpMeta:
    """Raises EventError if meta.json is damaged or too new. A missing file gives the defaults."""
    if not (path := folder / "meta.json").exists():
        return DumpMeta()
    with blaming(path):
        try:
            content = TypeAdapter(dict[str, object]).validate_python(json.loads(path.read_bytes()))
            if type(version := content.get("version")) is int and version > VERSION:
                raise EventError(f"format version {version} is newer than this gnnpipe's {VERSION}; upgrade gnnpipe")
            return _META.validate_python({key: value for key, value in content.items() if value is not None})
        except ValidationError as error:
            fault = error.errors()[0]
            raise EventError(": ".join([*map(str, fault["loc"][:1]), fault["msg"]])) from error
        except (ValueError, RecursionError) as error:
            raise EventError(f"truncated or not JSON ({error})") from error
