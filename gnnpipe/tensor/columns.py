"""A table stored as a structure of arrays."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from gnnpipe.tensor.arena import byte_offsets, carve
from gnnpipe.tensor.dtypes import DType, dtype_name, float32, from_numpy_dtype, uint8
from gnnpipe.tensor.tensor import Scalar, Tensor

if TYPE_CHECKING:
    from gnnpipe.tensor.context import ExecutionContext


class Columns:
    """Named [N] tensors of any types on one device.

    `Columns(tensors)` gathers existing ones. `upload` and `empty` lay them side by side in one block, each padded to
    64 bytes, which is what lets `matrix` see several as one.

    Attributes:
        event_starts: The row at which each event begins, and then where the last one ends. Only a group has several.
    """

    def __init__(self, columns: Mapping[str, Tensor], event_starts: tuple[int, ...] | None = None) -> None:
        self.rows = _common_rows({name: column.shape for name, column in columns.items()})
        self.event_starts = event_starts or (0, self.rows)
        self._columns = dict(columns)
        self.names = tuple(columns)
        self.device = self[self.names[0]].device
        for name, column in columns.items():
            if column.device != self.device:
                raise ValueError(f"Column {name!r} is on {column.device}, but {self.names[0]!r} is on {self.device}.")

    @classmethod
    def empty(cls, context: ExecutionContext, rows: int, dtypes: Mapping[str, DType]) -> Columns:
        requests = [(rows, dtype) for dtype in dtypes.values()]
        block = context.empty(byte_offsets(requests)[-1], uint8)
        return cls(dict(zip(dtypes, carve(block, requests), strict=True)))

    @classmethod
    def upload(cls, context: ExecutionContext, arrays: Mapping[str, NDArray[Any]]) -> Columns:
        """Copy the arrays to the device in one transfer."""
        rows = _common_rows({name: array.shape for name, array in arrays.items()})
        requests = [(rows, from_numpy_dtype(array.dtype)) for array in arrays.values()]
        staged = context.staging(byte_offsets(requests)[-1], uint8)
        for column, array in zip(carve(Tensor(staged), requests), arrays.values(), strict=True):
            np.copyto(column.numpy(), array)
        return cls(dict(zip(arrays, carve(context.send(staged), requests), strict=True)))

    def download(self, context: ExecutionContext) -> dict[str, NDArray[Any]]:
        return dict(zip(self.names, context.download_all(list(self._columns.values())), strict=True))

    def __getitem__(self, name: str) -> Tensor:
        if name not in self._columns:
            raise KeyError(f"There is no column {name!r}; the columns are {', '.join(self.names)}.")
        return self._columns[name]

    def __contains__(self, name: object) -> bool:
        return name in self._columns

    def __iter__(self) -> Iterator[str]:
        return iter(self.names)

    def __repr__(self) -> str:
        columns = ", ".join(f"{name}: {dtype_name(self[name].dtype)}" for name in self.names)
        return f"Columns({self.rows} rows, {self.device}, {{{columns}}})"

    def matrix(self, names: Sequence[str]) -> Tensor:
        """Adjacent columns of one type as one [N,F] column-major tensor, without a copy."""
        if not names:
            return self[self.names[0]][:, None][:, :0]
        first = self[names[0]]
        start = first._data.storage_offset()
        pitch = self[names[1]]._data.storage_offset() - start if len(names) > 1 else max(self.rows, 1)
        for place, name in enumerate(names[1:], start=1):
            data = self[name]._data
            if data.dtype != first.dtype:
                problem = f"{names[0]!r} is {dtype_name(first.dtype)} and {name!r} is {dtype_name(data.dtype)}"
            elif (
                data.untyped_storage().data_ptr() != first._data.untyped_storage().data_ptr()
                or data.stride() != first.strides
                or pitch <= 0
                or data.storage_offset() != start + place * pitch
            ):
                problem = f"{name!r} does not follow {names[place - 1]!r} in memory"
            else:
                continue
            raise ValueError(f"Columns {', '.join(names)} have no view as one matrix: {problem}. Use `shielded`.")
        return first.strided((self.rows, len(names)), (first.strides[0], int(pitch)))

    def shielded(self, context: ExecutionContext, names: Sequence[str], dtype: DType = float32) -> Tensor:
        """Any columns as a new row-major [N,F] tensor, which a model may overwrite without harm to them."""
        with context:
            matrix = context.empty((self.rows, len(names)), dtype)
            for place, name in enumerate(names):
                matrix[:, place].copy_from(context, self[name])
        return matrix

    def batch(self, start: int, stop: int) -> Columns:
        """A view of the rows from `start` up to `stop`."""
        if not 0 <= start <= stop <= self.rows:
            raise ValueError(f"Rows {start} to {stop} are not within the {self.rows} rows of these columns.")
        return Columns({name: column[start:stop] for name, column in self._columns.items()})

    def batches(self, size: int) -> Iterator[Columns]:
        """Views of `size` rows each; the last may be shorter."""
        if size < 1:
            raise ValueError(f"A batch needs at least 1 row, not {size}.")
        return (self.batch(start, min(start + size, self.rows)) for start in range(0, self.rows, size))

    def with_columns(self, columns: Mapping[str, Tensor]) -> Columns:
        """These columns, with others added or replaced. Nothing is copied."""
        return Columns({**self._columns, **columns}, self.event_starts)

    def with_scalar(self, context: ExecutionContext, name: str, value: Scalar, dtype: DType = float32) -> Columns:
        """These columns, and one more that shows a single stored value in every row, with stride 0."""
        return self.with_columns({name: context.full((), value, dtype).broadcast(self.rows)})


def _common_rows(shapes: Mapping[str, tuple[int, ...]]) -> int:
    if not shapes:
        raise ValueError("Columns need at least one column.")
    first = next(iter(shapes))
    for name, shape in shapes.items():
        if len(shape) != 1:
            raise ValueError(f"Column {name!r} has shape {list(shape)}, but a column has one axis.")
        if shape != shapes[first]:
            raise ValueError(f"Column {name!r} has {shape[0]} rows, but {first!r} has {shapes[first][0]}.")
    return shapes[first][0]
