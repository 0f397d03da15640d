"""Examples and batches in files, and sequences that read them back one at a time."""

import os
import pickle
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import is_dataclass
from pathlib import Path
from typing import Any, Generic, TypeVar, overload

import torch

from gnnpipe.errors import GnnpipeError
from gnnpipe.tensor import Columns, ExecutionContext, Tensor

Item = TypeVar("Item")

MEMORY_BYTES = 200_000_000
"""How much of one sequence stays in memory. A small sample is then read only once."""

_NUMPY_BUILDERS = ("dtype", "ndarray", "scalar", "_frombuffer", "_reconstruct")


class Lazy(Sequence[Item], Generic[Item]):
    """The items that `load` gives for these keys."""

    def __init__(self, load: Callable[[Any], Item], keys: Iterable[Any]) -> None:
        self._load, self._keys = load, list(keys)

    def __len__(self) -> int:
        return len(self._keys)

    def __iter__(self) -> Iterator[Item]:
        return map(self._load, self._keys)

    @overload
    def __getitem__(self, index: int) -> Item: ...

    @overload
    def __getitem__(self, index: slice) -> "Lazy[Item]": ...

    def __getitem__(self, index: int | slice) -> "Item | Lazy[Item]":
        return Lazy(self._load, self._keys[index]) if isinstance(index, slice) else self._load(self._keys[index])


def filtered(items: Sequence[Item], keep: Callable[[Item], bool]) -> Sequence[Item]:
    return Lazy(items.__getitem__, [index for index, item in enumerate(items) if keep(item)])


def remembering(load: Callable[[Any], Item], size: Callable[[Any], int]) -> Callable[[Any], Item]:
    """Keep the first items that fit in MEMORY_BYTES. Epochs visit all items in turn, so evicting would gain nothing."""
    kept: dict[Any, Item] = {}
    room = MEMORY_BYTES

    def loaded(key: Any) -> Item:
        nonlocal room
        if key in kept:
            return kept[key]
        item = load(key)
        if (needed := size(key)) <= room:
            kept[key], room = item, room - needed
        return item

    return loaded


def write(path: Path, item: object, context: ExecutionContext) -> None:
    """The item may hold plain values, arrays, tensors, and gnnpipe's dataclasses and named tuples."""

    class Writer(pickle.Pickler):
        def persistent_id(self, value: Any) -> Any:
            if isinstance(value, Columns):
                return "columns", value.download(context)
            if isinstance(value, Tensor):
                return "tensor", context.download(value)
            return ("torch", value.cpu().numpy()) if isinstance(value, torch.Tensor) else None

    # The file is renamed but not flushed: there are very many, and they can be built again.
    temporary = path.with_name(f"{path.name}.{os.getpid()}")
    try:
        with temporary.open("wb") as file:
            Writer(file, protocol=5).dump(item)
        temporary.replace(path)
    except OSError as error:
        remedy = "choose an --output with more room, or lower train.max_events"
        raise GnnpipeError(f"cannot write the training's cache {path.parent} ({error.strerror}); {remedy}") from error


def read(path: Path, context: ExecutionContext) -> Any:
    class Reader(pickle.Unpickler):
        def find_class(self, module: str, name: str) -> Any:
            """Allow only the classes that hold data, since a folder that is resumed may come from someone else."""
            if (module == "numpy" or module.startswith("numpy._core.")) and name in _NUMPY_BUILDERS:
                return super().find_class(module, name)
            if module.startswith("gnnpipe.") and "." not in name and "__main__" not in module:
                found = super().find_class(module, name)
                if isinstance(found, type) and (is_dataclass(found) or issubclass(found, tuple)):
                    return found
            raise pickle.UnpicklingError(f"it names {module}.{name}")

        def persistent_load(self, stored: Any) -> Any:
            kind, value = stored
            if kind == "columns":
                return Columns.upload(context, value)
            return context.upload(value) if kind == "tensor" else context.upload(value).torch()

    try:
        with path.open("rb") as file:
            return Reader(file).load()
    except (OSError, EOFError, ValueError, TypeError, AttributeError, ImportError, pickle.UnpicklingError) as error:
        raise GnnpipeError(
            f"the training's cache is damaged ({path.name}: {error}); delete {path.parents[1]}, and run this again"
        ) from error
