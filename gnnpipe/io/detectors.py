"""Module geometry in the layout of TrackML's `detectors.csv`, and the surfaces in ACTS's, which gives no cells."""

from functools import lru_cache
from pathlib import Path

import numpy as np
from numpy.typing import DTypeLike

from gnnpipe.errors import EventError
from gnnpipe.event import GEOMETRY_COLUMNS, Array
from gnnpipe.geometry import Geometry
from gnnpipe.io.arrays import blaming, file_version, rows_of
from gnnpipe.io.csv_table import column_names, read_table, table_files, write_table
from gnnpipe.io.csv_text import column_key
from gnnpipe.io.geometry_id import EXTRA_BITS

LEVELS_ABOVE = 3
_ROUNDING = 0.02

_CENTRE = ("cx", "cy", "cz")
_ROTATION = tuple(f"rot_{to}{axis}" for to in "xyz" for axis in "uvw")
_HALF_U = ("module_minhu", "module_maxhu")
_PITCH = ("pitch_u", "pitch_v")
_LENGTHS = ("module_t", *_HALF_U, "module_hv", *_PITCH)
_DTYPES: dict[str, DTypeLike] = {
    **dict.fromkeys(GEOMETRY_COLUMNS, np.int32),
    **dict.fromkeys((*_CENTRE, *_ROTATION, *_LENGTHS), np.float64),
}


def detectors_in(folder: Path) -> list[Path]:
    return table_files(folder, "detectors")


def detectors_near(folder: Path) -> Path | None:
    """The nearest detectors file in the folder or the few above it."""
    folder = folder.resolve()
    files = (file for place in (folder, *folder.parents[:LEVELS_ABOVE]) for file in detectors_in(place))
    return next((file for file in files if file.is_file()), None)


def read_geometry(path: Path) -> Geometry:
    """Read once for as long as the file stays the same. Raises EventError."""
    return _read_geometry(path.absolute(), _version(path))


def is_acts_geometry(path: Path) -> bool:
    """Raises EventError."""
    keys = set(map(column_key, column_names(path, _CENTRE.__contains__, enough=len(_CENTRE))))
    return "geometryid" in keys and "modulehv" not in keys


def read_surfaces(path: Path) -> dict[str, Array]:
    """ACTS's file, read once for as long as it stays the same. Raises EventError."""
    return _read_surfaces(path.absolute(), _version(path))


def place_on_surfaces(path: Path, geometry_id: Array, local: Array) -> Array:
    """[N,3] from [N,2]. Only ACTS's own file will do: another's module numbers may differ unnoticed."""
    table = read_surfaces(path)
    rows = rows_of(geometry_id, table["geometry_id"])
    rows = np.where(rows < 0, rows_of(geometry_id & ~EXTRA_BITS, table["geometry_id"]), rows)
    if (rows < 0).any():
        raise EventError(f"geometry_id {geometry_id[rows < 0][0]} is not in {path}; is that another detector's?")
    return np.asarray(_stacked(table, _CENTRE)[rows] + np.einsum("nij,ni->nj", _axes(table)[rows, :2], local))


def _version(path: Path) -> tuple[int, ...]:
    with blaming(path):
        return file_version(path)


def _stacked(table: dict[str, Array], names: tuple[str, ...]) -> Array:
    return np.column_stack([table[name] for name in names])


def _axes(table: dict[str, Array]) -> Array:
    return _stacked(table, _ROTATION).reshape(-1, 3, 3).transpose(0, 2, 1).copy()


@lru_cache(maxsize=4)
def _read_surfaces(path: Path, _version: tuple[int, ...]) -> dict[str, Array]:
    return read_table(path, {"geometry_id": np.uint64, **dict.fromkeys(_CENTRE + _ROTATION, np.float64)})


def write_geometry(path: Path, geometry: Geometry) -> None:
    numbers = np.column_stack(
        [
            geometry.centre,
            geometry.axes.transpose(0, 2, 1).reshape(-1, 9),
            geometry.thickness / 2,
            geometry.half_u,
            geometry.half_v,
            geometry.pitch,
        ]
    )
    ids = (geometry.volume_id, geometry.layer_id, geometry.module_id)
    write_table(path, dict(zip(_DTYPES, [*ids, *numbers.T], strict=True)))


@lru_cache(maxsize=4)
def _read_geometry(path: Path, _version: tuple[int, ...]) -> Geometry:
    table = read_table(path, _DTYPES)
    geometry = Geometry(
        **{name: table[name] for name in GEOMETRY_COLUMNS},
        centre=_stacked(table, _CENTRE),
        axes=_axes(table),
        half_u=_stacked(table, _HALF_U),
        half_v=table["module_hv"],
        thickness=2 * table["module_t"],
        pitch=_stacked(table, _PITCH),
    )
    with blaming(path):
        _check(geometry, table)
    return geometry


def _check(geometry: Geometry, table: dict[str, Array]) -> None:
    if not len(geometry):
        raise EventError("it lists no modules")
    own_row = geometry.rows_of(geometry.volume_id, geometry.layer_id, geometry.module_id) == np.arange(len(geometry))
    products = geometry.axes @ geometry.axes.transpose(0, 2, 1)
    faults = {
        "repeats an earlier row's volume_id, layer_id and module_id": ~own_row,
        "has a rot_xu ... rot_zw that is no rotation": np.abs(products - np.eye(3)).max(axis=(1, 2)) > _ROUNDING,
        # A triangle has one width of 0.
        **{f"needs a positive {name}": table[name] < 0 if name in _HALF_U else table[name] <= 0 for name in _LENGTHS},
    }
    for fault, rows in faults.items():
        if rows.any():
            raise EventError(f"row {np.argmax(rows) + 1} {fault}")
