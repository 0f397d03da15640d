"""A magnetic field on a regular grid, from a CSV table with the columns x, y, z in mm and bx, by, bz in tesla."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from gnnpipe.errors import ConfigError, EventError
from gnnpipe.event import POSITION_COLUMNS, Array
from gnnpipe.io.tables.csv import read_table

_COMPONENTS = ("bx", "by", "bz")
_UNEVEN = 0.01  # Of the spacing. Printed positions may be rounded by this much.
_STRONGEST = 100.0  # T. A map with larger numbers is in another unit.


@dataclass(frozen=True)
class FieldMap:
    """`values` is [nx,ny,nz,3]. `low` and `high` are the grid's corners."""

    low: Array
    high: Array
    values: Array

    @classmethod
    def read(cls, path: Path) -> Self:
        """The rows may be in any order. Raises ConfigError."""
        try:
            table = read_table(path, dict.fromkeys((*POSITION_COLUMNS, *_COMPONENTS), np.float64))
        except EventError as error:
            raise ConfigError(f"{error}; a field map has x, y, z in mm and bx, by, bz in tesla") from error
        ticks, places = zip(*(np.unique(table[name], return_inverse=True) for name in POSITION_COLUMNS), strict=True)
        for name, own in zip(POSITION_COLUMNS, ticks, strict=True):
            if len(own) < 2 or np.ptp(np.diff(own)) > 2 * _UNEVEN * np.diff(own).mean():
                raise ConfigError(f"{path}: a field map needs two or more evenly spaced values of {name}")
        (nx, ny, nz), rows = map(len, ticks), len(table["x"])
        if nx * ny * nz != rows or len(np.unique(np.ravel_multi_index(places, (nx, ny, nz)))) != rows:
            raise ConfigError(
                f"{path}: its {rows:,} rows do not give each point of a grid of {nx} × {ny} × {nz} exactly once"
            )
        values = np.empty((nx, ny, nz, 3))
        values[places] = np.column_stack([table[name] for name in _COMPONENTS])
        if abs(values).max() > _STRONGEST:
            raise ConfigError(f"{path}: the field reaches {abs(values).max():g}; give it in tesla, not in gauss or mT")
        return cls(np.array([own[0] for own in ticks]), np.array([own[-1] for own in ticks]), values)
