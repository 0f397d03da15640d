"""Users' own code, named in a config: by import path, by entry point, or by its file."""

import hashlib
import importlib
import importlib.util
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import reduce
from importlib.metadata import EntryPoints
from pathlib import Path
from pkgutil import resolve_name
from types import ModuleType

from gnnpipe.errors import ConfigError

_config_folder: ContextVar[Path | None] = ContextVar("config_folder", default=None)
_imported_files: dict[str, Path] = {}


@contextmanager
def plugins_beside(folder: Path) -> Iterator[None]:
    """Prefer a module in the config's folder to an installed one, as Python does for a script."""
    token = _config_folder.set(folder)
    try:
        yield
    finally:
        _config_folder.reset(token)


def locate(spelling: str) -> tuple[Path | None, str]:
    """Split `FILE.py:NAME`, or a module beside the config, into a file and a name. Any other gives (None, spelling)."""
    where, _, name = spelling.rpartition(":")
    folder = _config_folder.get()
    if where.endswith(".py"):
        # A file given by --set is relative to the working directory.
        given = os.path.expanduser(where)  # noqa: PTH111 (Path.expanduser raises on a name such as ~backup)
        candidates = [Path(os.path.normpath(base / given)) for base in (folder or Path.cwd(), Path.cwd())]
        return next(filter(os.path.isfile, candidates), candidates[0]), name
    if folder is not None and all(part.isidentifier() for part in where.split(".")):
        stem = folder.joinpath(*where.split("."))
        for file in (stem / "__init__.py", stem.with_suffix(".py")):
            if file.is_file() and where.partition(".")[0] != "gnnpipe":
                return file, name
    return None, spelling


def import_plugin(file: Path | None, name: str, offered: EntryPoints) -> object:
    """Import what `locate` found. A bare name is one of the entry points `offered`. Raises ConfigError."""
    spelling = name if file is None else f"{file}:{name}"
    if file is not None and not file.is_file():
        raise ConfigError(f"cannot import '{spelling}': the file does not exist; correct the path")
    try:
        if file is not None:
            return reduce(getattr, name.split("."), _import_file(file))
        return resolve_name(name) if ":" in name else offered[name].load()
    except ModuleNotFoundError as error:
        remedy = "install it, put it beside the config, or add its folder to PYTHONPATH"
        raise ConfigError(f"cannot import '{spelling}': {error}; {remedy}") from error
    except Exception as error:
        raise ConfigError(f"cannot import '{spelling}': {type(error).__name__}: {error}") from error


def source_file(module_name: str) -> Path | None:
    """The file from which a plugin module was imported. Another process needs it to find the module."""
    return _imported_files.get(module_name)


def _import_file(file: Path) -> ModuleType:
    """Import a file as part of its package, if it has one. The files beside it become importable too."""
    top = file
    while (top.parent / "__init__.py").is_file() and top.parent != top:
        top = top.parent
    if str(top.parent) not in sys.path:
        sys.path.append(str(top.parent))
    importlib.invalidate_caches()
    parts = [part for part in file.relative_to(top.parent).with_suffix("").parts if part != "__init__"]
    module = importlib.import_module(".".join([_free_name(top), *parts[1:]]))
    _imported_files[module.__name__] = file
    return module


def _free_name(top: Path) -> str:
    """A name that imports this file or package: its own, unless another module has that."""
    source = top / "__init__.py" if top.is_dir() else top
    found = importlib.util.find_spec(top.stem) if top.stem.isidentifier() else None
    if found and found.origin and Path(found.origin).resolve() == source.resolve():
        return top.stem
    name = f"gnnpipe_plugin_{hashlib.sha256(os.fsencode(source)).hexdigest()[:12]}"
    if name not in sys.modules:
        spec = importlib.util.spec_from_file_location(name, source)
        assert spec is not None
        assert spec.loader is not None
        sys.modules[name] = importlib.util.module_from_spec(spec)
        try:
            spec.loader.exec_module(sys.modules[name])
        except BaseException:
            del sys.modules[name]
            raise
    return name
