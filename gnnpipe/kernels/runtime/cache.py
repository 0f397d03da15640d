"""Where compiled kernels are kept, and the hash of the sources that they were compiled from."""

import ast
import hashlib
import os
import re
import sys
import tempfile
from contextlib import suppress
from functools import cache
from importlib.util import resolve_name
from pathlib import Path

import numba

_PACKAGE = Path(__file__).parents[2]
_COMPILED = ("kernels", "models")
# These leave no trace in machine code, so an edit to them need not recompile every kernel.
_NOT_COMPILED = tuple(f"{__package__}.{name}" for name in ("cache", "cuda", "internals"))
_IMPORT = re.compile(rb"^(?:import .*|from \S+ import (?:\([^)]*\)|.*))", re.MULTILINE)

NO_CACHE = "no folder for compiled kernels can be written; set NUMBA_CACHE_DIR to one that can"


def cache_folders(source: Path) -> list[Path]:
    """The folders for a source file's kernels. All are searched, and the first that can be written gets new ones."""
    own = f"{source.parent.name}_{hashlib.sha256(os.fsencode(source.parent)).hexdigest()[:16]}"
    folders = [Path(numba.config.CACHE_DIR, own)] if numba.config.CACHE_DIR else []
    folders.append(source.parent / "__pycache__")
    with suppress(RuntimeError):  # A container's user may have no home folder.
        folders.append(Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "numba", own))
    return folders


def writable_folder() -> Path | None:
    """The folder under which the package's new kernels are kept."""
    for folder in cache_folders(Path(__file__)):
        with suppress(OSError):
            folder.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=folder).close()
            return _PACKAGE if folder.name == "__pycache__" else folder.parent
    return None


def is_cached(module: str, kernel: str) -> bool:
    """Whether the cache has this kernel from the present sources, for any type of CPU."""
    pattern = f"{file_of(module).stem}.{kernel}.{hash_sources(module)}.*.nbc"
    return any(any(folder.glob(pattern)) for folder in cache_folders(file_of(module)))


def compiling_message() -> str:
    kept = "They are cached for later runs." if writable_folder() else f"Every run will do so, since {NO_CACHE}."
    return f"Compiling kernels, which can take minutes. {kept}"


@cache
def hash_sources(module: str) -> str:
    """Hash the module and all that it imports, however indirectly, from its folder, kernels/ or models/."""
    folder = file_of(module).parent
    digest, names = hashlib.sha256(), [module]
    for name in names:
        with suppress(OSError, SyntaxError):
            source = file_of(name).read_bytes()
            digest.update(source)
            for imported in _imports(source, sys.modules[name].__package__):
                file = file_of(imported)
                is_near = file.parent == folder or any(file.is_relative_to(_PACKAGE / top) for top in _COMPILED)
                if file.suffix == ".py" and is_near and imported not in names and imported not in _NOT_COMPILED:
                    names.append(imported)
    return digest.hexdigest()[:16]


def file_of(module: str) -> Path:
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
