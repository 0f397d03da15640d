"""The result of reconstruction."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

TRACK_DTYPES = dict.fromkeys(("hit_id", "track_id", "order"), np.int64)
PARAMETER_COLUMNS = (
    "hits", "charge", "pt", "eta", "phi", "d0", "z0", "sigma_pt", "sigma_eta", "sigma_phi", "sigma_d0", "sigma_z0",
    "chi2", "ndf", "quality",
)  # fmt: skip
PARAMETER_DTYPES = {
    name: np.int64 if name in ("track_id", "hits", "charge", "ndf") else np.float32
    for name in ("track_id", *PARAMETER_COLUMNS)
}


def current_parameters(parameters: NDArray[np.float32]) -> NDArray[np.float32]:
    """Add `p` to a stored table that has only the first release's columns. Any other array is returned as it is."""
    if "p" not in PARAMETER_COLUMNS or parameters.shape[1:] != (PARAMETER_COLUMNS.index("p"),):
        return parameters
    pt, eta = (parameters[:, PARAMETER_COLUMNS.index(name)] for name in ("pt", "eta"))
    return np.column_stack([parameters, pt * np.cosh(eta)])


def parameter_table(parameters: NDArray[np.float32]) -> dict[str, NDArray[Any]]:
    """Named columns from [T,PARAMETER_COLUMNS], whose first row is track 1. Tracks without a fit are left out."""
    fitted = np.flatnonzero(parameters[:, PARAMETER_COLUMNS.index("ndf")] > 0)
    columns = {"track_id": fitted + 1, **dict(zip(PARAMETER_COLUMNS, parameters[fitted].T, strict=True))}
    return {name: columns[name].astype(dtype) for name, dtype in PARAMETER_DTYPES.items()}


@dataclass(frozen=True)
class Tracks:
    """An event's tracks, with a row for each hit. Track 0 means no track, and `order` counts along a track from 0.

    After `fit_tracks`, `parameters` has a row for each fitted track, in the columns `track_id` and `PARAMETER_COLUMNS`.
    """

    hit_id: NDArray[np.int64]
    track_id: NDArray[np.int64]
    order: NDArray[np.int64]
    parameters: Mapping[str, NDArray[Any]] | None = None

    @classmethod
    def from_columns(
        cls, columns: Mapping[str, NDArray[Any]], parameters: Mapping[str, NDArray[Any]] | None = None
    ) -> Self:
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
