"""The checks that files and arrays pass, and errors that name the file.

Conversions never lose a value silently. Their argument `what` names the array in errors.
"""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import TypeVar

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from gnnpipe.errors import EventError
from gnnpipe.event import Array
from gnnpipe.tracks import PARAMETER_COLUMNS, current_parameters

_T = TypeVar("_T")
# Up to here, float32 resolves a picosecond.
_FAR_NS = 1e4

_log = logging.getLogger(__name__)


@contextmanager
def blaming(source: Path | str) -> Iterator[None]:
    """Put the name of a file or an event in front of the block's errors."""
    try:
        yield
    except EventError as error:
        raise EventError(f"{source}: {error}") from error
    except OSError as error:
        raise EventError(f"{source}: cannot be read: {error.strerror or error}") from error


@lru_cache(maxsize=4096)
def warn_once(message: str) -> None:
    """For what holds for every event of a file or a folder."""
    _log.warning("%s", message)


def file_version(path: Path) -> tuple[int, ...]:
    """A value that changes whenever the file does. It has no inode number, which may differ between machines."""
    status = stored_in(path).stat()
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns


def stored_in(path: Path) -> Path:
    """The file itself, or the zip archive if the path leads into one."""
    if ".zip/" not in str(path).lower():
        return path
    return next((above for above in path.parents if above.suffix.lower() == ".zip" and above.is_file()), path)


def cached_by_file(size: int) -> Callable[[Callable[[Path], _T]], Callable[[Path], _T]]:
    """Keep the results of a function of a path, each for as long as its file stays the same."""

    def decorate(read: Callable[[Path], _T]) -> Callable[[Path], _T]:
        cached = lru_cache(size)(lambda path, version: read(path))

        def current(path: Path) -> _T:
            with blaming(path):
                version = file_version(path)
            return cached(path.absolute(), version)

        return current

    return decorate


def as_numbers(values: ArrayLike, what: str) -> Array:
    try:
        array = np.asarray(values)
        if hasattr(values, "filled") and np.ma.is_masked(values):
            array = np.where(np.ma.getmaskarray(np.asanyarray(values)), np.nan, array)
    except (ValueError, TypeError) as error:
        raise EventError(f"{what} is not an array of numbers: {error}") from error
    if array.size == 0 and array.dtype.kind not in "biuf":
        return array.astype(np.int64)
    if array.dtype.kind not in "biuf":
        raise EventError(f"{what} must hold numbers, not {array.dtype}")
    return array


def as_integers(values: ArrayLike, dtype: DTypeLike, what: str) -> Array:
    array = as_numbers(values, what)
    if array.dtype.kind == "f":
        _refuse(array, ~np.isfinite(array) | (array != np.floor(array)), what, "must be a whole number")
        exact_below = 2.0 ** (np.finfo(array.dtype).nmant + 1)
        _refuse(array, np.abs(array) >= exact_below, what, f"is too large to be exact in {array.dtype}; use integers")
        array = array.astype(np.int64)
    if not np.can_cast(array.dtype, dtype):
        limits = np.iinfo(np.dtype(dtype).name)
        _refuse(array, (array < limits.min) | (array > limits.max), what, f"is out of range for {limits.dtype}")
    return np.asarray(array, dtype, order="C")


def as_floats(values: ArrayLike, dtype: DTypeLike, what: str) -> Array:
    array = as_numbers(values, what)
    with np.errstate(over="ignore", invalid="ignore"):
        converted = np.asarray(array, dtype, order="C")
    _refuse(array, ~np.isfinite(converted), what, f"must be a finite {converted.dtype} number")
    return converted


def as_times(values: ArrayLike, ns_per_unit: float, what: str) -> Array:
    """One event's times in ns. If they are far from 0, they count from the earliest, so that float32 resolves them."""
    times = as_numbers(values, what)
    known = times[np.isfinite(times)]
    if known.size and abs(float(known.min())) * ns_per_unit > _FAR_NS:
        times = times - known.min()
    with np.errstate(over="ignore"):
        return (times.astype(np.float64) * ns_per_unit).astype(np.float32)


def as_parameters(values: ArrayLike, tracks: int | str, what: str) -> Array:
    """A stored table of track parameters, with today's columns. NaN stands for what could not be measured."""
    array = as_numbers(values, what)
    as_floats(np.where(np.isnan(array), 0, array), np.float32, what)
    require_shape(array, (tracks, "P"), what)
    require_shape(array := current_parameters(array.astype(np.float32)), (tracks, len(PARAMETER_COLUMNS)), what)
    return array


def as_dtype(values: ArrayLike, dtype: DTypeLike, what: str) -> Array:
    return (as_floats if np.dtype(dtype).kind == "f" else as_integers)(values, dtype, what)


def require_shape(array: Array, shape: tuple[int | str, ...], what: str) -> None:
    """A letter in `shape` stands for any length."""
    if array.ndim != len(shape) or any(
        isinstance(want, int) and want != got for want, got in zip(shape, array.shape, strict=True)
    ):
        expected, found = (",".join(map(str, lengths)) for lengths in (shape, array.shape))
        raise EventError(f"{what} has shape [{found}], but [{expected}] is needed")


def require_unique(ids: Array, what: str, remedy: str = "each row needs an id of its own") -> None:
    if (ids[1:] > ids[:-1]).all():
        return
    ordered = np.sort(ids)
    repeated = ordered[1:][ordered[1:] == ordered[:-1]]
    if len(repeated):
        raise EventError(f"{what} {repeated[0]} is repeated; {remedy}")


def rows_of(wanted: Array, ids: Array) -> NDArray[np.int64]:
    """The row of each wanted id among the unique `ids`, or -1."""
    if not len(ids):
        return np.full(len(wanted), -1, np.int64)
    order = np.argsort(ids)
    rows = order[np.searchsorted(ids[order], wanted).clip(max=len(ids) - 1)]
    return np.where(ids[rows] == wanted, rows, -1)


def _refuse(array: Array, bad: Array, what: str, rule: str) -> None:
    if bad.any():
        index = np.unravel_index(np.argmax(bad), bad.shape)
        place = f"in row {index[0] + 1}" if len(index) == 1 else f"at {[int(i) for i in index]}"
        value = "NaN" if array[index] != array[index] else array[index]
        raise EventError(f"{what} {rule}: found {value} {place}")
