"""A ROOT file of TTrees: `tracks` and `parameters` as in the CSV files, and the analysis format's two tables."""

import hashlib
import io
import uuid
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from gnnpipe.errors import ConfigError, EventError, install_remedy
from gnnpipe.event import Array
from gnnpipe.io.atomic import atomic_file
from gnnpipe.io.checks import blaming
from gnnpipe.io.tracks.result import FORMAT_VERSION, VERSION_KEY, EventResult, check_version, typed_column
from gnnpipe.limits import check_hits


class _Memory(io.BytesIO):
    """ROOT files hold their own name, which must not be the temporary one. uproot closes what it is given."""

    def close(self) -> None:
        pass


def write_root(path: Path, result: EventResult) -> None:
    """Equal results give equal bytes, but for the time of writing, which is in every key of a ROOT file."""
    uproot, memory, hits = _uproot(), _Memory(), result.hit_table()
    identity = uuid.UUID(bytes=hashlib.sha256(b"".join(column.tobytes() for column in hits.values())).digest()[:16])
    with uproot.recreate(memory, uuid_function=lambda: identity) as file:
        file[VERSION_KEY] = str(FORMAT_VERSION)
        for name, columns in _trees(result).items():
            # Assigning the columns would make an RNTuple, which only the newest ROOT reads.
            tree = file.mktree(name, {branch: _branch_type(column) for branch, column in columns.items()})
            if len(columns["track_id"]):
                tree.extend(columns)
    with atomic_file(path) as temporary:
        temporary.write_bytes(memory.getvalue())


def _trees(result: EventResult) -> dict[str, dict[str, Any]]:
    trees = {"tracks": result.hit_table()}
    if parameters := result.parameter_table():
        trees["parameters"] = parameters
    if result.tracks is not None and result.tracks.analysis:
        import awkward  # It comes with uproot.

        columns, hit_ids, counts = result.analysis_tracks()
        trees["analysis_tracks"] = columns | {"hit_ids": awkward.unflatten(hit_ids, counts)}
        trees["analysis_hits"] = result.analysis_hits()
    return trees


def _branch_type(column: Any) -> Any:
    return np.dtype((column.dtype, column.shape[1:])) if isinstance(column, np.ndarray) else column.type.content


def read_tree(
    path: Path,
    name: str,
    dtypes: Mapping[str, DTypeLike],
    optional: Collection[str] = (),
    may_be_nan: Collection[str] = (),
) -> dict[str, Array] | None:
    """Read these branches of a tree, or return None if there is no such tree. Raises EventError."""
    uproot = _uproot()
    # Opened here, since uproot takes a colon in a path for the start of an object's name.
    with blaming(path), path.open("rb") as stream:
        try:
            with uproot.open(stream, use_threads=False) as file:
                check_version(file.get(VERSION_KEY))
                if name not in file:
                    return None
                tree = file[name]
                present = [branch for branch in dtypes if branch in tree]
                if missing := [branch for branch in dtypes if branch not in (*present, *optional)]:
                    raise EventError(f"the tree {name} has no branch {', '.join(missing)}")
                check_hits(tree.num_entries, f"the tree {name}")
                columns = {branch: tree[branch].array(library="np") for branch in present}
        except EventError:
            raise
        except Exception as error:  # uproot has no error of its own for a damaged file.
            cause = str(error).strip().partition("\n")[0][:100]
            raise EventError(f"this is not a whole ROOT file ({cause!r}); copy or write it again") from error
        if len({len(column) for column in columns.values()}) > 1:
            raise EventError(f"the branches of {name} differ in length; copy or write the file again")
        return {key: typed_column(columns[key], dtypes[key], key in may_be_nan, f"branch {key}") for key in columns}


def _uproot() -> Any:
    try:
        import uproot
    except ImportError as error:
        raise ConfigError(f"ROOT files need uproot ({error}); {install_remedy('root')}") from error
    return uproot
