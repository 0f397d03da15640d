"""From a stage's `type` to its class and back: built in, an entry point, an import path, or a file."""

from collections.abc import Callable
from importlib.metadata import entry_points
from inspect import isabstract
from pathlib import Path

from gnnpipe.config.names import suggest
from gnnpipe.errors import ConfigError
from gnnpipe.stages import STAGE_TYPES
from gnnpipe.stages.base import Stage
from gnnpipe.stages.plugins import import_plugin, locate, source_file

ENTRY_POINT_GROUP = "gnnpipe.stages"


def stage_class(spelling: str) -> type[Stage]:
    if spelling in STAGE_TYPES:
        return STAGE_TYPES[spelling]
    plugins = entry_points(group=ENTRY_POINT_GROUP)
    if ":" not in spelling and spelling not in plugins.names:
        raise ConfigError(f"unknown stage '{spelling}'; {suggest(spelling, [*STAGE_TYPES, *sorted(plugins.names)])}")
    found = import_plugin(*locate(spelling), plugins)
    if not (isinstance(found, type) and issubclass(found, Stage)) or isabstract(found):
        is_module = hasattr(found, "forward")
        remedy = f"; a torch module goes in {{type: edge_classifier, model: '{spelling}'}}" if is_module else ""
        raise ConfigError(
            f"'{spelling}' is not a stage: it must be a subclass of gnnpipe.Stage that defines __call__{remedy}"
        )
    return found


def type_spelling(stage: Stage, spell: Callable[[Path], str] = str) -> str:
    """The `type` that makes this stage again. `spell` decides what stands for the path of a source file."""
    cls = type(stage)
    if STAGE_TYPES.get(stage.type) is cls:
        return stage.type
    file = source_file(cls.__module__)
    return f"{cls.__module__ if file is None else spell(file)}:{cls.__qualname__}"
