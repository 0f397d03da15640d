"""`--set KEY=VALUE`: change one value of a config before it is validated."""

from typing import Any

from pydantic import AliasChoices, BaseModel

from gnnpipe.config.blocks import Cluster, LimitSettings
from gnnpipe.config.paths import Location
from gnnpipe.config.stage_types import find_stage
from gnnpipe.config.yaml_text import parse_yaml
from gnnpipe.errors import ConfigError
from gnnpipe.stages import STAGE_TYPES

_BLOCKS: dict[Location, type[BaseModel]] = {("cluster",): Cluster, ("limits",): LimitSettings}


def apply_override(data: dict[str, Any], override: str) -> Location:
    """Change `data` in place, and return the location of the changed value."""
    key, equals, text = override.partition("=")
    *parents, last = parts = key.strip().split(".")
    if not equals or not all(parts):
        raise ConfigError("write KEY=VALUE, as in stages.filter_cut.cut=0.1")
    if not text.strip():
        raise ConfigError("the value is missing; write null to unset a key")
    block: Any = data
    location: Location = ()
    for part in parents:
        step = _step(block, part, location)
        if isinstance(block, dict) and block.get(step) is None:
            block[step] = {}
        block, location = block[step], (*location, step)
    step = _step(block, last, location)
    if isinstance(block, dict):
        step, *others = _spellings(block, last, location)
        for other in others:
            block.pop(other, None)
    block[step] = parse_yaml(text)
    return (*location, step)


def _spellings(block: dict[str, Any], key: str, location: Location) -> list[str]:
    """All the names of a key, its own first. The file may use one of them, and `--set` another."""
    is_stage = len(location) == 2 and location[0] == "stages"
    settings = STAGE_TYPES.get(str(block.get("type"))) if is_stage else _BLOCKS.get(location)
    for name, field in settings.model_fields.items() if settings else ():
        if isinstance(field.validation_alias, AliasChoices) and key in field.validation_alias.choices:
            return sorted(map(str, field.validation_alias.choices), key=lambda spelling: spelling != name)
    return [key]


def _step(block: Any, part: str, location: Location) -> str | int:
    if isinstance(block, dict):
        return part
    where = ".".join(map(str, location))
    if not isinstance(block, list):
        raise ConfigError(f"{where} is a single value, with no '{part}' inside it")
    if location == ("stages",):
        stages = [entry if isinstance(entry, dict) else {} for entry in block]
        return find_stage(part, [(str(entry.get("name") or ""), str(entry.get("type"))) for entry in stages])
    if not part.isdecimal() or int(part) >= len(block):
        raise ConfigError(f"{where} is a list of {len(block)}: '{part}' must be a position in it, counted from 0")
    return int(part)
