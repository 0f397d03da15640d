"""From a YAML file and overrides to a `Config`."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pydantic_core import to_jsonable_python

from gnnpipe.config.overrides import apply_override
from gnnpipe.config.paths import Location, find_config, map_paths, resolved
from gnnpipe.config.schema import Config, RunSettings, shared_keys
from gnnpipe.config.stage_types import stage_class, suggest
from gnnpipe.config.validate import validate
from gnnpipe.config.yaml_text import read_yaml
from gnnpipe.errors import ConfigError
from gnnpipe.stages import STAGE_TYPES
from gnnpipe.stages.base import Stage
from gnnpipe.stages.plugins import plugins_beside


def load_config(path_or_name: Path | str, overrides: Sequence[str] = ()) -> Config:
    """Read a config file, or the shipped config of that name. Its model files need not exist yet.

    Args:
        path_or_name: A YAML file, or a name such as "trackml". Paths in the file are relative to it.
        overrides: Texts such as "stages.filter_cut.cut=0.1". Paths in them are relative to the working directory.

    Raises:
        ConfigError: Naming the file, the key and the remedy.
    """
    path = find_config(path_or_name)
    with _blaming(str(path)):
        data = _read(path)
    return build_config(data, path, overrides)


def build_config(data: dict[str, Any], path: Path, overrides: Sequence[str] = ()) -> Config:
    """Make a config of plain data, as if it had been read from `path`. The data is used up."""
    overridden = []
    for override in [overrides] if isinstance(overrides, str) else overrides:
        with _blaming(f"--set {override}"):
            overridden.append(apply_override(data, override))

    def resolve(value: Path, location: Location) -> Path:
        from_override = any(location[: len(place)] == place for place in overridden)
        return resolved(value, Path.cwd() if from_override else path.absolute().parent)

    with _blaming(f"{path} with --set" if overridden else str(path)):
        entries = data.pop("stages", None)
        settings = map_paths(validate(RunSettings, data, also_known=["stages"]), resolve)
        if not isinstance(entries, list) or not entries:
            raise ConfigError("'stages' must be a list of at least one stage, each like - {type: sigmoid}")
        with plugins_beside(path.absolute().parent):
            stages = tuple(_stage(entry, position, settings) for position, entry in enumerate(entries))
        given = {key: getattr(settings, key) for key in settings.model_fields_set}
        return Config(**given, stages=map_paths(stages, resolve, ("stages",)))


def _read(path: Path) -> dict[str, Any]:
    try:
        data = read_yaml(path)
    except OSError as error:
        raise ConfigError(f"cannot be read: {error.strerror}") from error
    if not isinstance(data, dict):
        raise ConfigError("a config is a block of keys, with a list under 'stages:'")
    return data


def _stage(entry: Any, position: int, settings: RunSettings) -> Stage:
    with _blaming(f"stages.{position}"):
        if not isinstance(entry, dict):
            example = entry if isinstance(entry, str) else "sigmoid"
            raise ConfigError(f"a stage is a block of keys, such as {{type: {example}}}")
        spelling = entry.pop("type", None)
        if not isinstance(spelling, str):
            raise ConfigError(f"the key 'type' must name the stage; {suggest('', STAGE_TYPES)}")
        cls = stage_class(spelling)
    entry |= to_jsonable_python(shared_keys(dict(settings), cls))
    return validate(cls, entry, ("stages", position), also_known=["type"])


@contextmanager
def _blaming(source: str) -> Iterator[None]:
    try:
        yield
    except ConfigError as error:
        raise ConfigError(f"{source}: {error}") from error
