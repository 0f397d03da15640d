"""NumPy columns as an Arrow table, without a copy."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa

from gnnpipe.event import Array


def arrow_table(columns: Mapping[str, Array]) -> pa.Table:
    # From buffers, because pa.array() would import pandas wherever that is installed.
    arrays = [
        pa.Array.from_buffers(
            pa.from_numpy_dtype(column.dtype), len(column), [None, pa.py_buffer(np.ascontiguousarray(column))]
        )
        for column in columns.values()
    ]
    return pa.Table.from_arrays(arrays, names=list(columns))
