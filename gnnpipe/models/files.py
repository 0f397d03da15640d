"""What model files have in common: a version, checked arrays, and one kind of error."""

import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from safetensors import SafetensorError

from gnnpipe.errors import ConfigError
from gnnpipe.event import Array

_DAMAGE = (OSError, EOFError, ValueError, TypeError, RuntimeError, zipfile.BadZipFile, zlib.error, SafetensorError)


@contextmanager
def reading(path: Path, what: str) -> Iterator[None]:
    """Turn whatever a damaged or foreign file raises into a ConfigError."""
    try:
        yield
    except (KeyError, *_DAMAGE) as error:
        cause = _cause(path, error)
        raise ConfigError(f"{path}: cannot be read as {what} ({cause}); `gnnpipe train` writes one") from error


def _cause(path: Path, error: Exception) -> str:
    if path.is_dir():
        return "it is a folder"
    if isinstance(error, KeyError):  # NumPy's holds a sentence, which starts with the key.
        return f"it has no {str(error).replace(' is not a file in the archive', '')}"
    return " ".join(str(error).split())[:160]


def check_version(path: object, found: int, supported: int) -> None:
    if found > supported:
        raise ConfigError(f"{path}: format version {found} is newer than this gnnpipe reads ({supported}); upgrade it")


def checked_array(arrays: Mapping[str, Array], name: str, dtype: type, shape: tuple[int | None, ...]) -> Array:
    """Kernels index without checks, so a file's arrays are checked here. None in `shape` is any length."""
    array = np.asarray(arrays[name], order="C")
    fits = array.ndim == len(shape) and all(
        size in (None, found) for size, found in zip(shape, array.shape, strict=True)
    )
    if not fits or array.dtype != dtype or not np.isfinite(array).all():
        raise ValueError(f"{name} is not a finite {np.dtype(dtype)} array of shape {shape}")
    return array
