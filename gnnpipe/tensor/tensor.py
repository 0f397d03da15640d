"""An array on a device."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from functools import cache
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

import numpy as np
import torch as _torch
from numpy.typing import NDArray

from gnnpipe.tensor.device import Device, import_cupy
from gnnpipe.tensor.dtypes import DType, bfloat16, boolean, dtype_name
from gnnpipe.tensor.ordering import StreamOrder, adopt_stream

if TYPE_CHECKING:
    from gnnpipe.tensor.context import ExecutionContext

Scalar: TypeAlias = bool | int | float
Shape: TypeAlias = int | Sequence[int]
Layout: TypeAlias = Literal["row-major", "column-major"]

_device_of = cache(Device)


def as_shape(shape: Shape) -> tuple[int, ...]:
    return tuple(map(int, shape)) if isinstance(shape, Sequence) else (int(shape),)


class Tensor:
    """A view of torch storage. Methods that take a context queue work on it; the others never copy.

    `Tensor(data)` wraps a torch tensor, whose values are taken to be ready in the order of torch's current stream.
    """

    __slots__ = ("_data", "_order")

    def __init__(self, data: _torch.Tensor) -> None:
        if not isinstance(data, _torch.Tensor):
            raise TypeError(f"Tensor wraps a torch tensor, not {type(data).__name__}; use upload or from_dlpack.")
        self._data = data.detach() if data.requires_grad else data
        self._order = StreamOrder(_torch.cuda.current_stream(data.device)) if data.is_cuda else None

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self._data.shape)

    @property
    def strides(self) -> tuple[int, ...]:
        """In elements."""
        return self._data.stride()

    @property
    def size(self) -> int:
        return self._data.numel()

    @property
    def dtype(self) -> DType:
        return self._data.dtype

    @property
    def device(self) -> Device:
        return _device_of(self._data.device)

    @property
    def is_contiguous(self) -> bool:
        """Whether it is row-major without gaps."""
        return self._data.is_contiguous()

    def __len__(self) -> int:
        return len(self._data)

    def __iter__(self) -> Iterator[Tensor]:
        return (self[row] for row in range(len(self)))

    def __bool__(self) -> bool:
        raise TypeError(f"{self!r} has no truth value; use `.item()`, `len()` or `is None`.")

    def __repr__(self) -> str:
        """Shows no values, so that it never waits for a device."""
        strides = "" if self.is_contiguous else f", strides={list(self.strides)}"
        return f"Tensor({list(self.shape)}, {dtype_name(self.dtype)}, {self.device}{strides})"

    # The same memory, for other libraries

    def torch(self, *, read_only: bool = False) -> _torch.Tensor:
        """Safe to use on torch's current stream. Streams that promise `read_only` do not wait for one another."""
        if self._order is not None:
            self._order.admit(self._data, _torch.cuda.current_stream(self._data.device), writes=not read_only)
        return self._data

    def address(self, stream: _torch.cuda.Stream | None, *, read_only: bool = False) -> int:
        """The pointer for a kernel that is about to be launched on this stream."""
        if self._order is not None and stream is not None:
            self._order.admit(self._data, stream, writes=not read_only)
        return self._data.data_ptr()

    def numpy(self) -> NDArray[Any]:
        if self._order is not None or self.dtype == bfloat16:
            raise ValueError(f"NumPy cannot view {self!r}, which is on a GPU or in bfloat16. Use context.download.")
        return self._data.numpy()

    def cupy(self) -> Any:
        """Safe to use on CuPy's current stream of this device, which is not torch's."""
        if self._order is None:
            raise ValueError(f"CuPy cannot view {self!r}: it has only CUDA devices. Use `.to(context)`.")
        cupy = import_cupy()
        with _torch.cuda.device(self.device.index), cupy.cuda.Device(self.device.index):
            self._order.admit(self._data, adopt_stream(cupy.cuda.get_current_stream(), self._data.device), writes=True)
            return cupy.from_dlpack(self._data)

    @classmethod
    def from_dlpack(cls, source: Any) -> Tensor:
        """A view of any array that speaks DLPack. On CUDA, torch's current stream waits for its producer."""
        return source[...] if isinstance(source, Tensor) else cls(_torch.utils.dlpack.from_dlpack(source))

    def __dlpack__(self, **options: Any) -> Any:
        """The consumer's stream waits for the values. As everywhere in DLPack, nothing waits for the consumer."""
        with nullcontext() if self._order is None else _torch.cuda.device(self.device.index):
            return self.torch().__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return (1, 0) if self.device.index is None else (2, self.device.index)

    # Views

    def _view(self, data: _torch.Tensor) -> Tensor:
        view = object.__new__(Tensor)
        view._data, view._order = data, self._order
        return view

    def __getitem__(self, index: Any) -> Tensor:
        """Integers, slices with a positive step, None and `...`."""
        for part in index if isinstance(index, tuple) else (index,):
            is_integer = isinstance(part, int | np.integer) and not isinstance(part, bool)
            if not (is_integer or isinstance(part, slice) or part is None or part is Ellipsis):
                raise TypeError(f"Indexing {self!r} with {type(part).__name__} needs a copy; use `select` for a mask.")
        return self._view(self._data[index])

    def reshape(self, *shape: Shape) -> Tensor:
        """`reshape(2, -1)` or `reshape((2, -1))`."""
        sizes = [size for part in shape for size in as_shape(part)]
        try:
            return self._view(self._data.view(sizes))
        except RuntimeError as error:
            remedy = " Use `.contiguous(context)` first." if math.prod(sizes) == self.size else ""
            raise ValueError(f"{self!r} cannot be viewed with shape {sizes}.{remedy}") from error

    def transpose(self) -> Tensor:
        """The axes reversed: a row-major matrix seen as a column-major one."""
        return self._view(self._data.permute(tuple(reversed(range(self._data.ndim)))))

    def broadcast(self, shape: Shape) -> Tensor:
        """Repeated along new axes and axes of length 1, with stride 0."""
        try:
            return self._view(self._data.expand(as_shape(shape)))
        except RuntimeError as error:
            raise ValueError(f"{self!r} cannot be broadcast to shape {list(as_shape(shape))}.") from error

    def strided(self, shape: Shape, strides: Sequence[int]) -> Tensor:
        """Any view of the storage that starts at this tensor's first element."""
        try:
            return self._view(self._data.as_strided(as_shape(shape), tuple(strides)))
        except RuntimeError as error:
            raise ValueError(
                f"The memory of {self!r} has no view with shape {list(as_shape(shape))} and strides {list(strides)}."
            ) from error

    def reinterpret(self, dtype: DType) -> Tensor:
        """The same bytes as another type; the last axis changes its length to fit."""
        try:
            return self._view(self._data.view(dtype))
        except RuntimeError as error:
            raise ValueError(f"The bytes of {self!r} cannot be viewed as {dtype_name(dtype)}.") from error

    # Work

    def item(self) -> Any:
        """The only element, as a Python number. On CUDA this waits for it."""
        if self.size != 1:
            raise ValueError(f"{self!r} has {self.size} elements, but `item` needs 1.")
        return self.torch(read_only=True).item()

    def fill(self, context: ExecutionContext, value: Scalar) -> Tensor:
        """In place."""
        context.check_device(self)
        with context:
            self.torch().fill_(value)
        return self

    def map(self, context: ExecutionContext, function: Callable[[_torch.Tensor], _torch.Tensor]) -> Tensor:
        """Apply an elementwise torch function in place, over the context's threads or on its stream."""
        context.check_device(self)
        with context:
            return self.copy_from(context, Tensor(function(self.torch())))

    def copy_from(self, context: ExecutionContext, source: Tensor) -> Tensor:
        """Overwrite this tensor with one of the same shape, in any layout and type and on any device."""
        context.check_device(self, "The destination")
        if source.shape != self.shape:
            raise ValueError(f"Cannot copy {source!r} into {self!r}: their shapes differ.")
        with context:
            values = source.torch(read_only=True)
            uploading = self.device.is_cuda and not source.device.is_cuda
            if uploading:
                values = context.staging(self.shape, self.dtype).copy_(values)
            elif source.device == self.device and _share_storage(values, self._data):
                values = values.clone()
            self.torch().copy_(values, non_blocking=uploading)
        return self

    def clone(self, context: ExecutionContext, dtype: DType | None = None, layout: Layout = "row-major") -> Tensor:
        """A copy without gaps on the context's device."""
        if layout not in ("row-major", "column-major"):
            raise ValueError(f"The layout {layout!r} is neither 'row-major' nor 'column-major'.")
        with context:
            if layout == "row-major":
                return context.empty(self.shape, dtype or self.dtype).copy_from(context, self)
            return self.transpose().clone(context, dtype).transpose()

    def to(self, context: ExecutionContext, dtype: DType | None = None) -> Tensor:
        """This tensor if it has that device and type already, else a copy that does."""
        return self if self.device == context.device and dtype in (None, self.dtype) else self.clone(context, dtype)

    def contiguous(self, context: ExecutionContext) -> Tensor:
        """This tensor if it is row-major without gaps, else a copy that is."""
        context.check_device(self)
        return self if self.is_contiguous else self.clone(context)

    def select(self, context: ExecutionContext, mask: Tensor, axis: int = 0) -> Tensor:
        """A copy of the entries along `axis` where `mask` is true, in order. On CUDA this waits for their count."""
        context.check_device(self)
        context.check_device(mask, "The mask")
        if mask.dtype != boolean or mask.shape != (self.shape[axis],):
            raise ValueError(f"Axis {axis} of {self!r} needs a bool mask of shape [{self.shape[axis]}], not {mask!r}.")
        with context:
            rows = mask.torch(read_only=True).nonzero().view(-1)
            return Tensor(self.torch(read_only=True).index_select(axis, rows).contiguous())

    def save(self, context: ExecutionContext, path: str | PathLike[str]) -> None:
        """Write a row-major .npy file; bfloat16 is written as float32."""
        array = context.download(self)
        with Path(path).open("wb") as file:
            np.save(file, array, allow_pickle=False)

    @classmethod
    def load(cls, context: ExecutionContext, path: str | PathLike[str]) -> Tensor:
        """Read a .npy file of any layout and byte order onto the context's device."""
        with Path(path).open("rb") as file:
            try:
                return context.upload(np.lib.format.read_array(file, allow_pickle=False))
            except (ValueError, TypeError) as error:
                raise ValueError(f"{path} is not a .npy file of numbers: {error}") from error


def _share_storage(first: _torch.Tensor, second: _torch.Tensor) -> bool:
    return first is not second and first.untyped_storage().data_ptr() == second.untyped_storage().data_ptr()
