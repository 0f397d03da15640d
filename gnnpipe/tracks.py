"""The result of reconstruction."""

from collections.abc import Mapping
from dataclasses import dataclass
from importlib import import_module
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray

from gnnpipe.errors import ConfigError, install_remedy

Table = Mapping[str, NDArray[Any]]

TRACK_DTYPES = dict.fromkeys(("hit_id", "track_id", "order"), np.int64)
PARAMETER_COLUMNS = (
    "hits", "charge", "pt", "eta", "phi", "d0", "z0", "sigma_pt", "sigma_eta", "sigma_phi", "sigma_d0", "sigma_z0",
    "chi2", "ndf", "quality", "p",
)  # fmt: skip
PARAMETER_DTYPES = {
    name: np.int64 if name in ("track_id", "hits", "charge", "ndf") else np.float32
    for name in ("track_id", *PARAMETER_COLUMNS)
}
# These may be NaN, so they are read as floats.
MAY_BE_UNMEASURED = dict.fromkeys(("charge", "pt", "d0", "z0", "sigma_pt", "sigma_d0", "sigma_z0", "p"), np.float32)


def current_parameters(parameters: NDArray[np.float32]) -> NDArray[np.float32]:
    """Add `p` to a stored table that has only the first release's columns. Any other array is returned as it is."""
    if parameters.shape[1:] != (PARAMETER_COLUMNS.index("p"),):
        return parameters
    return np.column_stack([parameters, _momentum(dict(zip(PARAMETER_COLUMNS, parameters.T, strict=False)))])


def parameter_table(parameters: NDArray[np.float32]) -> dict[str, NDArray[Any]]:
    """Named columns from [T,PARAMETER_COLUMNS], whose first row is track 1. Tracks without a fit are left out."""
    fitted = np.flatnonzero(parameters[:, PARAMETER_COLUMNS.index("ndf")] > 0)
    columns = zip(PARAMETER_COLUMNS, current_parameters(parameters)[fitted].T, strict=True)
    return typed_parameters({"track_id": fitted + 1, **dict(columns)})


def typed_parameters(columns: Table) -> dict[str, NDArray[Any]]:
    """The columns in their types, with `p` if an older file lacks it. A `charge` that holds NaN stays a float."""
    columns = dict(columns) if "p" in columns else {**columns, "p": _momentum(columns)}
    dtypes = PARAMETER_DTYPES | ({"charge": np.float32} if not np.isfinite(columns["charge"]).all() else {})
    return {name: column.astype(dtypes.get(name, column.dtype)) for name, column in columns.items()}


def _momentum(columns: Table) -> NDArray[Any]:
    with np.errstate(over="ignore", invalid="ignore"):
        return np.asarray(columns["pt"] * np.cosh(columns["eta"]))


@dataclass(frozen=True)
class Analysis:
    """What the `analysis` format adds to the tracks.

    Attributes:
        tracks: Further columns for the rows of `Tracks.parameters`. `cov` has 25 numbers in a row.
        hits: Further columns for the rows of `Tracks`: the positions, the input's other columns, and the residuals.
        conventions: The reference surface and the axes, in words, for the files' metadata.
    """

    tracks: Table
    hits: Table
    conventions: Mapping[str, str]


@dataclass(frozen=True)
class Tracks:
    """An event's tracks, with a row for each hit. Track 0 means no track, and `order` counts along a track from 0.

    A hit that two tracks share has two rows. After a fit, `parameters` has a row for each fitted track, in the columns
    `track_id` and `PARAMETER_COLUMNS`, with NaN for what cannot be measured. `analysis` is there if the config's
    `formats` ask for it.
    """

    hit_id: NDArray[np.int64]
    track_id: NDArray[np.int64]
    order: NDArray[np.int64]
    parameters: Table | None = None
    analysis: Analysis | None = None

    @classmethod
    def from_columns(cls, columns: Table, parameters: Table | None = None) -> Self:
        """Make tracks from any finder's table. A hit may be absent or on several tracks; track_id <= 0 is no track.

        Without an `order` column, a track's hits are counted in the order of its rows.
        """
        track_id, order = columns["track_id"].clip(min=0), columns.get("order")
        if order is None:
            rows = np.argsort(track_id, kind="stable")
            order = np.empty_like(track_id)
            order[rows] = np.arange(len(rows)) - np.searchsorted(track_id[rows], track_id[rows])
            order[track_id == 0] = 0
        return cls(columns["hit_id"], track_id, order, parameters)

    def __len__(self) -> int:
        """The number of tracks."""
        return len(np.unique(self.track_id[self.track_id > 0]))

    def to_pandas(self, rows: Literal["hits", "tracks"] = "hits") -> Any:
        """A DataFrame with a row for each hit, or for each track with its `hit_ids` in order.

        After a fit, the table of tracks holds the fitted ones with their parameters.
        """
        if rows not in ("hits", "tracks"):
            raise ValueError(f"rows must be 'hits' or 'tracks', not {rows!r}")
        pandas = _library("pandas")
        if rows == "hits":
            return pandas.DataFrame(hit_columns(self))
        columns, along, counts = track_columns(self)
        lists = {name: list(column) for name, column in columns.items() if column.ndim > 1}
        lists["hit_ids"] = np.split(self.hit_id[along], np.cumsum(counts))[:-1]
        return pandas.DataFrame(columns | {name: pandas.Series(cells, dtype=object) for name, cells in lists.items()})

    def to_awkward(self) -> Any:
        """An Awkward Array with a record for each row of `to_pandas("tracks")`. Its field `on_track` lists the hits."""
        awkward = _library("awkward")
        columns, along, counts = track_columns(self)
        hits = awkward.zip({name: column[along] for name, column in hit_columns(self).items() if name != "track_id"})
        lists = {"hit_ids": self.hit_id[along], "on_track": hits}
        return awkward.Array(columns | {name: awkward.unflatten(flat, counts) for name, flat in lists.items()})


def hit_columns(tracks: Tracks) -> dict[str, NDArray[Any]]:
    """All that is known for each row of the tracks."""
    return {name: getattr(tracks, name) for name in TRACK_DTYPES} | dict(
        tracks.analysis.hits if tracks.analysis else {}
    )


def track_columns(tracks: Tracks) -> tuple[dict[str, NDArray[Any]], NDArray[np.intp], NDArray[np.intp]]:
    """All that is known for each track; the rows of these tracks' hits, in order; and how many each track has."""
    ids, sizes = np.unique(tracks.track_id[tracks.track_id > 0], return_counts=True)
    columns = {"track_id": ids, "hits": sizes} if tracks.parameters is None else dict(tracks.parameters)
    columns.update(tracks.analysis.tracks if tracks.analysis else {})
    along = np.lexsort((tracks.order, tracks.track_id))
    start, stop = (np.searchsorted(tracks.track_id[along], columns["track_id"], side) for side in ("left", "right"))
    counts = stop - start
    return columns, along[np.arange(counts.sum()) + np.repeat(stop - np.cumsum(counts), counts)], counts


def _library(name: str) -> Any:
    try:
        return import_module(name)
    except ImportError as error:
        raise ConfigError(f"this conversion needs {name} ({error}); {install_remedy('analysis')}") from error
