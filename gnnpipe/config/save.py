"""From a `Config` back to YAML."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from pydantic_core import to_jsonable_python

from gnnpipe.config.paths import absolute, map_paths, shipped_spelling
from gnnpipe.config.schema import Config
from gnnpipe.config.stage_types import type_spelling
from gnnpipe.config.yaml_text import format_yaml
from gnnpipe.io.atomic import atomic_file
from gnnpipe.stages import STAGE_TYPES
from gnnpipe.stages.base import Settings, Stage, role_of

# The keys with defaults that each built-in stage had in the first release. Any later key is written only when it is
# not at its default, so that the runs that were stored before it existed keep their identity. This table is frozen.
_RELEASED_DEFAULTS = {
    "layer_graph": "hits shapes gate",
    "metric_learning": "radius neighbours direction hits",
    "module_map": "triplets scales hits",
    "edge_classifier": "undirected chunks hide_unused_nodes all_threads output precision",
    "interaction_network": "hide_unused_nodes",
    "score_cut": "cut scores",
    "edge_limit": "keep",
    "junction_removal": "direction",
    "connected_components": "min_hits",
    "best_first": "min_hits overlap",
    "walkthrough": "min_hits cut follow branch",
    "refine_tracks": "field rounds min_hits min_quality",
    "fit_tracks": "field",
}


def save_config(config: Config, path: Path | str) -> None:
    """Write a file that loads as this config. Paths inside its folder are relative, so the folder can be moved."""
    save_config_with_moves(config, Path(path), {})


def save_config_with_moves(config: Config, path: Path, moved: Mapping[Path, Path]) -> None:
    """`moved` gives the new places of files that have been copied."""
    with atomic_file(path) as temporary:
        temporary.write_text(config_text(config, path.parent, portable=True, moved=moved), encoding="utf-8")


def config_text(config: Config, folder: Path, portable: bool = False, moved: Mapping[Path, Path] | None = None) -> str:
    """The YAML of a config that is to lie in `folder`. Defaults are written out, since they may change.

    A portable config names shipped files as `shipped:NAME`. A run's own config has plain paths, since the tools that
    read it do not load it.
    """
    folder = folder.resolve()

    def spell(path: Path) -> str:
        path = absolute((moved or {}).get(path, path), Path.cwd())
        if portable and (shipped := shipped_spelling(path)):
            return shipped
        if path.resolve() == folder:
            return "."
        if not path.is_relative_to(folder):
            return str(path)
        relative = path.relative_to(folder).as_posix()
        return f"./{relative}" if relative.startswith("~") else relative

    data = _plain(config, spell, exclude={"stages"})
    data["limits"] = config.limits.model_dump(exclude_none=True)
    return format_yaml(data | {"stages": [stage_data(stage, spell) for stage in config.stages]})


def stage_data(stage: Stage, spell: Callable[[Path], str], exclude: set[str] | None = None) -> dict[str, Any]:
    """A stage's entry in a config, with `spell` deciding what stands for each path."""
    return {"type": type_spelling(stage, spell)} | _plain(stage, spell, _later_defaults(stage) | (exclude or set()))


def _later_defaults(stage: Stage) -> set[str]:
    if (built_in := role_of(stage).built_in) is None:
        return set()
    released = {*Stage.model_fields, *_RELEASED_DEFAULTS.get(built_in, "").split()}
    fields = STAGE_TYPES[built_in].model_fields
    return {key for key in fields.keys() - released if getattr(stage, key) == fields[key].default}


def _plain(settings: Settings, spell: Callable[[Path], str], exclude: set[str] | None) -> dict[str, Any]:
    fields = type(settings).model_fields
    unset = {key for key, field in fields.items() if field.default is None and getattr(settings, key) is None}
    data = settings.model_dump(by_alias=True, exclude=unset | (exclude or set()))
    plain: dict[str, Any] = to_jsonable_python(map_paths(data, lambda path, _: spell(path)))
    return plain
