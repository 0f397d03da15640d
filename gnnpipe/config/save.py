"""From a `Config` back to YAML."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from pydantic_core import to_jsonable_python

from gnnpipe.config.paths import absolute, map_paths
from gnnpipe.config.schema import Config
from gnnpipe.config.stage_types import type_spelling
from gnnpipe.config.yaml_text import format_yaml
from gnnpipe.io.atomic import atomic_file
from gnnpipe.stages.base import Settings, Stage


def save_config(config: Config, path: Path | str) -> None:
    """Write a file that loads as this config. Paths inside its folder are relative, so the folder can be moved."""
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    with atomic_file(path) as temporary:
        temporary.write_text(config_text(config, path.parent), encoding="utf-8")


def config_text(config: Config, folder: Path) -> str:
    """The YAML of a config that is to lie in `folder`. Defaults are written out, since they may change."""
    folder = folder.resolve()

    def spell(path: Path) -> str:
        path = absolute(path, Path.cwd())
        if path.resolve() == folder:
            return "."
        if not path.is_relative_to(folder):
            return str(path)
        relative = path.relative_to(folder).as_posix()
        return f"./{relative}" if relative.startswith("~") else relative

    data = _plain(config, spell, exclude={"stages"})
    return format_yaml(data | {"stages": [stage_data(stage, spell) for stage in config.stages]})


def stage_data(stage: Stage, spell: Callable[[Path], str], exclude: set[str] | None = None) -> dict[str, Any]:
    """A stage's entry in a config, with `spell` deciding what stands for each path."""
    return {"type": type_spelling(stage, spell)} | _plain(stage, spell, exclude)


def _plain(settings: Settings, spell: Callable[[Path], str], exclude: set[str] | None) -> dict[str, Any]:
    fields = type(settings).model_fields
    unset = {key for key, field in fields.items() if field.default is None and getattr(settings, key) is None}
    data = settings.model_dump(by_alias=True, exclude=unset | (exclude or set()))
    plain: dict[str, Any] = to_jsonable_python(map_paths(data, lambda path, _: spell(path)))
    return plain
