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
from importlib.metadata import EntryPoints, entry_points
from pathlib import Path
from pkgutil import resolve_name
from types import ModuleType
from typing import TYPE_CHECKING, Annotated, Self

from pydantic import AfterValidator

from gnnpipe.errors import ConfigError
from gnnpipe.stages.base import Settings

_config_folder: ContextVar[Path | None] = ContextVar("config_folder", default=None)
_imported_files: dict[str, Path] = {}


class CodeName(Settings):
    """The parsed form of `package.module:Name` or `FILE.py:Name`, in which a saved config stores it."""

    name: str
    """The name in `file`, or else the import path."""
    file: Path | None = None
    """The Python source."""

    def __str__(self) -> str:
        return self.name if self.file is None else f"{self.file}:{self.name}"

    @classmethod
    def parse(cls, text: str) -> Self:
        """A dotted path without a colon, such as torch.optim.AdamW, is understood too."""
        if ":" not in text and "." not in text:
            raise ValueError(f"'{text}' is not an import path; write it as module:name, such as torch.optim:AdamW")
        file, name = locate(text if ":" in text else ":".join(text.rsplit(".", 1)))
        return cls(name=name, file=file)

    def load(self, group: str | None = None) -> object:
        """Import it. A bare name is an entry point of the group. Raises ConfigError."""
        return import_plugin(self.file, self.name, entry_points(group=group) if group else EntryPoints())


def _parsed(given: str | CodeName) -> CodeName:
    return CodeName.parse(given) if isinstance(given, str) else given


if TYPE_CHECKING:
    ImportPath = CodeName
else:
    ImportPath = Annotated[str | CodeName, AfterValidator(_parsed)]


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
        # The working directory comes last, for a module that `--set` puts into a config that lies elsewhere.
        package = where.partition(".")[0]
        is_installed = where not in _imported_files and (package in sys.modules or importlib.util.find_spec(package))
        for stem in (base.joinpath(*where.split(".")) for base in (folder, *([] if is_installed else [Path.cwd()]))):
            for file in (stem / "__init__.py", stem.with_suffix(".py")):
                if file.is_file() and package != "gnnpipe":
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


def import_root(file: Path) -> Path:
    """The folder from which a file is imported: its own, or that of its outermost package."""
    return _top_package(file).parent


def _top_package(file: Path) -> Path:
    while (file.parent / "__init__.py").is_file() and file.parent != file:
        file = file.parent
    return file


def _import_file(file: Path) -> ModuleType:
    """Import a file as part of its package, if it has one. The files beside it become importable too."""
    top = _top_package(file)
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
