"""Find a stage's class from its `type`, and a stage from what the user calls it."""

import re
from collections.abc import Callable, Iterable, Sequence
from difflib import get_close_matches
from importlib.metadata import entry_points
from inspect import isabstract
from pathlib import Path

from gnnpipe.errors import ConfigError
from gnnpipe.stages import STAGE_TYPES
from gnnpipe.stages.base import Stage
from gnnpipe.stages.plugins import import_plugin, locate, source_file

ENTRY_POINT_GROUP = "gnnpipe.stages"


def suggest(wrong: str, known: Iterable[str]) -> str:
    """The nearest known name, or else all of them."""
    names = list(dict.fromkeys(known))
    nearest = get_close_matches(wrong.lower(), names, n=1)
    return f"did you mean '{nearest[0]}'?" if nearest else f"choose from {', '.join(names)}"


def stage_label(position: int, stage: Stage) -> str:
    return f"stage {position} ({stage.name or stage.type})"


def find_stage(wanted: int | str, stages: Sequence[tuple[str | None, str]]) -> int:
    """The position of a stage among (name, type) pairs. It goes by name, position, dump folder or type."""
    wanted = str(wanted)
    if re.fullmatch(r"[0-9]+", wanted):
        if int(wanted) >= len(stages):
            raise ConfigError(f"there is no stage {wanted}: positions go from 0 to {len(stages) - 1}")
        return int(wanted)
    for position, (name, stage_type) in enumerate(stages):
        if wanted in (name, f"{position:02d}-{stage_type}"):
            return position
    of_type = [position for position, (_, stage_type) in enumerate(stages) if stage_type == wanted]
    if len(of_type) == 1:
        return of_type[0]
    if of_type:
        choices = ", ".join(str(stages[position][0] or position) for position in of_type)
        raise ConfigError(f"{len(of_type)} stages are of type {wanted}: give a name or a position ({choices})")
    known = [name for name, _ in stages if name] + [stage_type for _, stage_type in stages]
    raise ConfigError(f"there is no stage '{wanted}'; {suggest(wanted, known)}")


def check_names(stages: Sequence[Stage]) -> None:
    """Names must tell stages apart, in `--from` and in the dotted keys of `--set`."""
    seen: dict[str, int] = {}
    for position, stage in enumerate(stages):
        # The type becomes part of a folder's name.
        if not re.fullmatch(r"\w+", str(getattr(stage, "type", "")), re.ASCII):
            raise ConfigError(
                f"stages.{position}: give the class {type(stage).__name__} a name made of letters, digits and "
                'underscores, as in type = "my_stage"'
            )
        if stage.name is None:
            continue
        if not stage.name.strip() or stage.name.isdigit() or "." in stage.name or "=" in stage.name:
            raise ConfigError(
                f"stages.{position}.name: '{stage.name}' cannot be used in --set; "
                "choose a name that is not a number and has no '.' or '='"
            )
        if stage.name in seen:
            raise ConfigError(f"stages {seen[stage.name]} and {position} are both named '{stage.name}'; rename one")
        seen[stage.name] = position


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
