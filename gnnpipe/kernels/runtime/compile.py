"""Compiling with Numba, and keeping the result on disk."""

import ast
import hashlib
import re
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from importlib.util import resolve_name
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.core.runtime import rtsys

Function = TypeVar("Function", bound=Callable[..., Any])

_PACKAGE = Path(__file__).parents[2]
_COMPILED = ("kernels", "models")
_IMPORT = re.compile(rb"^(?:import .*|from \S+ import (?:\([^)]*\)|.*))", re.MULTILINE)


def inline(function: Function) -> Function:
    """A helper for kernels to call. It is compiled into each of them."""
    # LLVM inlines it, rather than Numba, whose own pass compiles slowly and takes locals for prange reductions.
    return cast(Function, numba.njit(function, nogil=True, error_model="numpy", forceinline=True))


def serial(function: Function) -> Function:
    """A compiled function for one thread, called directly with NumPy arrays."""
    return compile_cached(function, parallel=False)


def compile_cached(function: Function, *, parallel: bool) -> Function:
    """Compile on first call, without fastmath. Where no folder can be written, each process compiles anew."""
    compiled = numba.njit(function, parallel=parallel, nogil=True, error_model="numpy")
    if not numba.config.DISABLE_JIT:
        with suppress(RuntimeError):  # Numba's "no locator available"
            compiled._cache = _DiskCache(function)
        # Other packages' Numba extensions are imported when something is compiled, and need not be to load it.
        compiled._compilation_chain_init_hook = lambda: None
    return cast(Function, compiled)


class _DiskCache(numba.core.caching.FunctionCache):  # type: ignore[misc]
    """Numba's cache, but stale after a change to the files that hold its helpers, and never the cause of a failure."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self._version = _hash_sources(function.__module__)[:16]
        # The version goes in the file names. Numba writes its index before its data, so with one name for all
        # versions, another job could find the new index and load the old code.
        self._cache_file = numba.core.caching.IndexDataCacheFile(
            cache_path=self.cache_path,
            filename_base=f"{self._impl.filename_base}.{self._version}",
            source_stamp=self._version,  # not the time of the file, which copying changes
        )

    def load_overload(self, signature: Any, target_context: Any) -> Any:
        # Compiled code needs only the runtime. Numba would first import its whole compiler, which takes half a second.
        rtsys.initialize(target_context)
        with suppress(OSError):  # another user's files
            return self._load_overload(signature, target_context)
        return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with suppress(OSError):  # a full disk or quota
            super().save_overload(signature, compiled)
            for path in Path(self.cache_path).glob(f"{self._impl.filename_base}.*.nb[ic]"):
                if self._version not in path.name:
                    path.unlink(missing_ok=True)


@cache
def _hash_sources(module: str) -> str:
    """Hash the module and all that it imports, however indirectly, from its folder, kernels/ or models/."""
    folder = _file_of(module).parent
    digest, names = hashlib.sha256(), [module]
    for name in names:
        with suppress(OSError, SyntaxError):
            source = _file_of(name).read_bytes()
            digest.update(source)
            for imported in _imports(source, sys.modules[name].__package__):
                file = _file_of(imported)
                is_near = file.parent == folder or any(file.is_relative_to(_PACKAGE / top) for top in _COMPILED)
                if file.suffix == ".py" and is_near and imported not in names:
                    names.append(imported)
    return digest.hexdigest()


def _file_of(module: str) -> Path:
    return Path(getattr(sys.modules.get(module), "__file__", None) or "")


@cache
def _imports(source: bytes, package: str | None) -> tuple[str, ...]:
    """The top-level imports' names. `from a import b` gives both `a` and `a.b`, which may be a module."""
    names: list[str] = []
    try:
        tree = ast.parse(b"\n".join(_IMPORT.findall(source)))  # Whole files are slow to parse.
    except SyntaxError:
        tree = ast.parse(source)
    for statement in tree.body:
        if isinstance(statement, ast.Import):
            names += [alias.name for alias in statement.names]
        elif isinstance(statement, ast.ImportFrom):
            parent = resolve_name("." * statement.level + (statement.module or ""), package)
            names += [parent, *(f"{parent}.{alias.name}" for alias in statement.names)]
    return tuple(names)
