"""The `analysis` format: a Parquet data set of tracks with their covariances, and one of hits with their residuals."""

import json
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pyarrow as pa

from gnnpipe.event import Array
from gnnpipe.io.tables.csv import arrow_table
from gnnpipe.io.tracks.parquet import write_parquet
from gnnpipe.io.tracks.result import EventResult, with_nulls

_UNITS = {
    "mm": "d0 z0 sigma_d0 sigma_z0 u v w",
    "rad": "phi theta sigma_phi",
    "GeV": "pt p sigma_pt",
    "1/GeV": "qop",
    "e": "charge",
}
_HIT_UNITS = {"mm": "x y z residual_u residual_v sigma_residual_u sigma_residual_v", "ns": "t"}


def write_tracks(path: Path, result: EventResult) -> None:
    columns, hit_ids, counts = result.analysis_tracks()
    flat = arrow_table(with_nulls({name: column.ravel() for name, column in columns.items() if column.ndim == 1}))
    lists = {name: (column.ravel(), np.full(len(counts), column.shape[1])) for name, column in columns.items()
             if column.ndim > 1}  # fmt: skip
    for name, (values, sizes) in (lists | {"hit_ids": (hit_ids, counts)}).items():
        offsets = np.append(0, np.cumsum(sizes)).astype(np.int32)
        flat = flat.append_column(name, pa.ListArray.from_arrays(_array(offsets), _array(values)))
    _write(path, flat, _UNITS, result)


def write_hits(path: Path, result: EventResult) -> None:
    _write(path, arrow_table(with_nulls(result.analysis_hits(), integers=())), _HIT_UNITS, result)


def _array(values: Array) -> pa.Array:
    return (
        arrow_table({"values": values})[0].chunk(0) if len(values) else pa.nulls(0, pa.from_numpy_dtype(values.dtype))
    )


def _write(path: Path, table: pa.Table, by_unit: Mapping[str, str], result: EventResult) -> None:
    """The units stand both with each column and, as one JSON object, with the table."""
    assert result.tracks is not None
    conventions = dict(result.tracks.analysis.conventions if result.tracks.analysis else {})
    known = {name: unit for unit, names in by_unit.items() for name in names.split()}
    units = {name: known[name] for name in table.column_names if name in known}
    if "cov" in table.column_names:
        units["cov"] = ", ".join(known.get(name, "1") for name in conventions["cov"].split(", "))
    fields = [each.with_metadata({"unit": units[each.name]}) if each.name in units else each for each in table.schema]
    table = pa.Table.from_arrays(table.columns, schema=pa.schema(fields))
    write_parquet(path, table, {"units": json.dumps(units), **conventions})
