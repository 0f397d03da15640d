"""The modules' geometry in `detectors.csv`, as TrackML and ACTS write it, and which file fits an event."""

import logging
import os
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import DTypeLike

from gnnpipe.detector import Geometry
from gnnpipe.errors import ConfigError, EventError
from gnnpipe.event import GEOMETRY_COLUMNS, POSITION_COLUMNS, Array, Cells, Event, event_name
from gnnpipe.io.acts_ids import EXTRA_BITS
from gnnpipe.io.checks import blaming, cached_by_file, rows_of
from gnnpipe.io.readers.parts import exists_in, table_names
from gnnpipe.io.tables.csv import column_key, column_names, read_table, write_table
from gnnpipe.io.tables.files import ZIPPED_DETECTORS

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
    return [folder / name for name in table_names("detectors", exists_in(folder))]


def detectors_near(folder: Path) -> Path | None:
    """The nearest detectors file in the folder or the few above it."""
    folder = folder.resolve()
    files = (
        file
        for place in (folder, *folder.parents[:LEVELS_ABOVE])
        for file in (*detectors_in(place), place / ZIPPED_DETECTORS)
    )
    return next((file for file in files if file.is_file()), None)


def is_acts_geometry(path: Path) -> bool:
    """Whether the file is ACTS's list of surfaces, which gives no cell sizes. Raises EventError."""
    keys = set(map(column_key, column_names(path, _CENTRE.__contains__, enough=len(_CENTRE))))
    return "geometryid" in keys and "modulehv" not in keys


def place_on_surfaces(path: Path, geometry_id: Array, local: Array) -> Array:
    """Global positions [N,3] from local ones [N,2]. `path` must be ACTS's file: others number modules differently."""
    table = read_surfaces(path)
    rows = rows_of(geometry_id, table["geometry_id"])
    rows = np.where(rows < 0, rows_of(geometry_id & ~EXTRA_BITS, table["geometry_id"]), rows)
    if (rows < 0).any():
        raise EventError(f"geometry_id {geometry_id[rows < 0][0]} is not in {path}; is that another detector's?")
    return np.asarray(_stacked(table, _CENTRE)[rows] + np.einsum("nij,ni->nj", _axes(table)[rows, :2], local))


def _stacked(table: dict[str, Array], names: tuple[str, ...]) -> Array:
    return np.column_stack([table[name] for name in names])


def _axes(table: dict[str, Array]) -> Array:
    return _stacked(table, _ROTATION).reshape(-1, 3, 3).transpose(0, 2, 1).copy()


@cached_by_file(4)
def read_surfaces(path: Path) -> dict[str, Array]:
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


@cached_by_file(4)
def read_geometry(path: Path) -> Geometry:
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
        "has a rot_xu ... rot_zw that is no rotation matrix": np.abs(products - np.eye(3)).max(axis=(1, 2)) > _ROUNDING,
        # A triangle has one width of 0.
        **{f"needs a positive {name}": table[name] < 0 if name in _HALF_U else table[name] <= 0 for name in _LENGTHS},
    }
    for fault, rows in faults.items():
        if rows.any():
            raise EventError(f"row {np.argmax(rows) + 1} {fault}")


# A hit may lie this far outside its cluster, along each of the module's axes: in mm, plus so many cells.
_SLACK_MM, _SLACK_CELLS = 1.0, 2.0
# With more than this share of the hits elsewhere, the file is another detector's, and even the rest cannot be trusted.
_MOST_STRAYS = 0.05
_REMEDY = "Going on without cluster shapes, which loses some tracks; set `detector` to these events' detectors.csv"

_log = logging.getLogger(__name__)


class GeometrySource:
    """Gives a run's events their geometry. A `named` file must fit them, but one that was only found may be ignored.

    Raises:
        ConfigError: If the named file cannot be read.
    """

    def __init__(self, named: Path | None = None) -> None:
        self.named = named
        self._warned: dict[object, object] = {}
        self._near: dict[str, Path | None] = {}
        if named is not None:
            try:
                (read_surfaces if is_acts_geometry(named) else read_geometry)(named)
            except EventError as error:
                raise ConfigError(f"detector: {error}") from error

    def __getstate__(self) -> dict[str, object]:
        return {**vars(self), "_near": {}}

    def file_for(self, hits_path: Path | str) -> Path | None:
        """The named file, or the nearest to the event; else the nearest to a link's target."""
        name = str(hits_path)
        if found := self.named or self._nearest(name[: name.rfind(os.sep) + 1]):
            return found
        return self._nearest(str(Path(name).resolve().parent)) if os.path.islink(name) else None  # noqa: PTH114

    def _nearest(self, folder: str) -> Path | None:
        if folder not in self._near:
            self._near[folder] = detectors_near(Path(folder))
        return self._near[folder]

    def attach(self, event: Event, path: Path | None) -> Event:
        """The event with the geometry in `path`, if it has cells to use that for. Raises EventError."""
        if event.cells is None:
            return event
        if bare := len(event) - np.isin(event.hits["hit_id"], event.cells.hit_id).sum():
            self.warn_once("bare", event, f"has no cells for {bare:,} of its {len(event):,} hits, which get no shape")
        if not len(event.cells.hit_id):
            return event
        if missing := [name for name in GEOMETRY_COLUMNS if name not in event.hits]:
            self.warn_once("columns", event, f"has cells, but no {missing[0]}. Going on without cluster shapes")
        elif path is None:
            self.warn_once("none", event, f"has cells, but no detectors.csv[.gz] beside or above it. {_REMEDY}")
        else:
            try:
                if not is_acts_geometry(path):
                    return self._fitted(event, event.cells, path)
                self.warn_once(path, event, f"has cells, but {path} gives no sizes. Going on without cluster shapes")
            except EventError as error:
                if self.named is not None:
                    raise EventError(f"{error}; set `detector` to these events' own file") from error
                self.warn_once(path, event, f"cannot use {error}. {_REMEDY}")
        return event

    def _fitted(self, event: Event, cells: Cells, path: Path) -> Event:
        geometry = read_geometry(path)
        owner = rows_of(cells.hit_id, event.hits["hit_id"])
        module = geometry.rows_of(*(event.hits[name] for name in GEOMETRY_COLUMNS))
        shaped = np.bincount(owner, minlength=len(event)) > 0
        stray = shaped & ~_at_their_cells(event, cells, owner, module, geometry)
        if stray.any():
            fault = _described(event, stray, module, int(shaped.sum()))
            if stray.sum() > _MOST_STRAYS * shaped.sum():
                with blaming(path):
                    raise EventError(f"it does not match the hits: {fault}")
            self.warn_once(("strays", path), event, f"partly disagrees with {path}: {fault}. These hits get no shape")
            cells = Cells(**{name: column[~stray[owner]] for name, column in vars(cells).items()})
        return replace(event, cells=cells, geometry=geometry)

    def warn_once(self, kind: object, event: Event, message: str) -> None:
        # setdefault is atomic, and streams read at once.
        if self._warned.setdefault(kind, token := object()) is token:
            _log.warning("%s %s. This is not repeated for other events.", event_name(event.number), message)


def _at_their_cells(event: Event, cells: Cells, owner: Array, module: Array, geometry: Geometry) -> Array:
    """Whether each hit lies at its cells. This tests its module's number, place, axes and pitch all at once."""
    count = np.bincount(owner, minlength=len(event)).clip(min=1)
    middle = np.column_stack([np.bincount(owner, channel, len(event)) / count for channel in (cells.ch0, cells.ch1)])
    corner = -np.column_stack([geometry.half_u.max(axis=1), geometry.half_v])
    pitch = geometry.pitch[module]
    local = geometry.to_local(module, np.column_stack([event.hits[name] for name in POSITION_COLUMNS]))
    slack = _SLACK_MM + (_SLACK_CELLS + count[:, None] / 2) * pitch
    in_plane = np.abs(local[:, :2] - corner[module] - (middle + 0.5) * pitch) <= slack
    return np.asarray((module >= 0) & in_plane.all(axis=1) & (np.abs(local[:, 2]) <= _SLACK_MM))


def _described(event: Event, stray: Array, module: Array, total: int) -> str:
    row = np.argmax(stray)
    volume, layer, number = (event.hits[name][row] for name in GEOMETRY_COLUMNS)
    cause = "is not in the file" if module[row] < 0 else "has those cells elsewhere"
    return (
        f"{stray.sum():,} of {total:,} hits lie far from their cells, such as hit_id {event.hits['hit_id'][row]}, "
        f"whose module {number} of volume {volume}, layer {layer} {cause}"
    )
