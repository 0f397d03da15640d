"""Find the files that a config names, and the configs that come with gnnpipe."""

import logging
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from gnnpipe.config.stage_types import suggest
from gnnpipe.errors import ConfigError

Location = tuple[str | int, ...]

AUTO = "auto"  # In place of a config, this has `gnnpipe train` choose one.
_PACKAGE = Path(__file__).resolve().parents[1]
_SHIPPED = "shipped:"
_RECIPE_MARK = "# A recipe"  # How the first line of a config that comes without weights starts.


def absolute(path: Path, base: Path) -> Path:
    """Follow symbolic links to folders, but not to a file, whose own name may hold its event's number."""
    path = base / os.path.expanduser(path)  # noqa: PTH111 (Path.expanduser raises on a name such as ~backup)
    try:
        real = Path(os.path.realpath(path))
    except ValueError as error:  # A null character, or one that the locale lacks.
        raise ConfigError(f"{str(path)!a} cannot be a file's name here: {error}") from error
    return real if path.name == ".." else Path(os.path.realpath(path.parent), path.name)


def map_paths(value: Any, change: Callable[[Path, Location], Any], location: Location = ()) -> Any:
    """A copy of settings or plain data, with every path replaced."""
    if isinstance(value, Path):
        return change(value, location)
    if isinstance(value, BaseModel):
        changed = {key: new for key, old in value if (new := map_paths(old, change, (*location, key))) != old}
        return value.model_copy(update=changed)
    if isinstance(value, dict):
        return {key: map_paths(item, change, (*location, key)) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map_paths(item, change, (*location, index)) for index, item in enumerate(value))
    return value


def _shipped_root() -> Path:
    """A wheel carries the configs and the demo events inside the package, and a checkout has them beside it."""
    return _PACKAGE / "_shipped" if (_PACKAGE / "_shipped").is_dir() else _PACKAGE.parent


def _all_shipped() -> dict[str, Path]:
    return {path.stem: path for path in sorted((_shipped_root() / "configs").glob("*.yaml"))}


def resolved(path: Path, base: Path) -> Path:
    """The absolute form of a path in a config, which may name one of the files that come with gnnpipe."""
    text = path.as_posix()
    if text.startswith(_SHIPPED) and not (base / path).exists():
        name = text.removeprefix(_SHIPPED)
        if not (file := _shipped_file(name)).parent.exists() and Path(name).parent.name not in _all_shipped():
            raise ConfigError(f"{text} does not come with gnnpipe; write it as shipped:trackml/hard.npz")
        return file
    # Configs used to name shipped files by where they were installed, which differs on another machine.
    installed = re.fullmatch(r"/.*/(?:configs/([^/]+/[^/]+)|(data/demo.*))", text)
    if installed and not os.path.lexists(path) and (file := _shipped_file(installed[1] or installed[2])).exists():
        logging.getLogger("gnnpipe").warning("%s does not exist; using %s", path, shipped_spelling(file))
        return file
    return absolute(path, base)


def shipped_spelling(path: Path) -> str | None:
    """How a config on any machine names this absolute path, if it is a shipped model or a demo event."""
    root = _shipped_root()
    if path.parent.parent == root / "configs" and path.parent.name in _all_shipped():
        return _SHIPPED + path.relative_to(root / "configs").as_posix()
    return _SHIPPED + path.relative_to(root).as_posix() if path.is_relative_to(root / "data") else None


def _shipped_file(name: str) -> Path:
    return absolute(Path(name), _shipped_root() if name.startswith("data/") else _shipped_root() / "configs")


def shipped_recipes() -> dict[str, Path]:
    """The shipped configs that must be trained before they run."""
    return {name: path for name, path in _all_shipped().items() if path.read_text("utf-8").startswith(_RECIPE_MARK)}


def shipped_configs() -> dict[str, Path]:
    """The shipped configs that come with their weights."""
    recipes = shipped_recipes()
    return {name: path for name, path in _all_shipped().items() if name not in recipes}


def missing_model_remedy(model: Path) -> str:
    """Say what to do about a missing model. One in a folder named after a recipe has yet to be trained."""
    for name, recipe in shipped_recipes().items():
        if model.parent == recipe.with_suffix(""):
            return (
                f"{name} is a recipe without weights: train it with `gnnpipe train {name} --input EVENTS "
                "--output DIR`, and run DIR/config.yaml"
            )
    return "correct the path, or run gnnpipe train"


def find_config(path_or_name: Path | str) -> Path:
    """Find a config file. An existing file is preferred to a shipped config of the same name."""
    path = Path(path_or_name)
    shipped = _all_shipped()
    if str(path) in shipped and not path.is_file():
        return shipped[str(path)]
    if path.parts[:1] == ("~",):
        path = path.expanduser()
    if path.is_dir():
        raise ConfigError(f"{path} is a folder; give a config file, such as {path / 'config.yaml'}")
    if not path.exists():
        if str(path) == AUTO:
            raise ConfigError("auto is for `gnnpipe train`, which writes the config that suits your events; run that")
        hint = f"; {suggest(path.stem, shipped)}" if shipped and len(path.parts) == 1 else ""
        raise ConfigError(f"{path} is neither a file nor a shipped config{hint}")
    return path
