"""The stages and their keys, described for people: the source of `gnnpipe stages`, `gnnpipe init` and the manual."""

import json
import logging
import re
from collections.abc import Iterator
from dataclasses import dataclass
from importlib.metadata import entry_points
from typing import Any

from pydantic import BaseModel

from gnnpipe.config.json_schema import ALIAS, Schema, resolved, settings_schemas
from gnnpipe.config.stage_types import ENTRY_POINT_GROUP, stage_class
from gnnpipe.errors import ConfigError
from gnnpipe.stages import STAGE_TYPES
from gnnpipe.stages.base import Gives, Needs, Stage
from gnnpipe.stages.plugins import CodeName

_TYPE_WORDS = {"integer": "whole number", "string": "text", "boolean": "true or false", "object": "block"}
_BOUNDS = {"minimum": "≥", "exclusiveMinimum": ">", "maximum": "≤", "exclusiveMaximum": "<"}
_MERELY_TECHNICAL_BOUND = 2**31 - 1

log = logging.getLogger("gnnpipe")


@dataclass(frozen=True)
class Key:
    """One key of a config. A key inside a block has a dotted name, as in `--set`."""

    name: str
    values: str
    required: bool
    default: Any
    description: str

    @property
    def outermost(self) -> str:
        return self.name.partition(".")[0]

    @property
    def default_text(self) -> str:
        if self.required:
            return "required"
        if self.default is None or self.default == [] or isinstance(self.default, dict):
            return ""
        return self.default if isinstance(self.default, str) else json.dumps(self.default)


@dataclass(frozen=True)
class StageReference:
    """`needs` and `gives` are those of the default settings. `settings` leaves out the keys that every stage has."""

    type: str
    summary: str
    details: str
    needs: str
    gives: str
    source: str
    settings: list[Key]


def available_stages() -> dict[str, type[Stage]]:
    """The built-in stages and those of installed packages. One that cannot be imported is left out, with a warning."""
    stages = dict(STAGE_TYPES)
    for spelling in sorted(entry_points(group=ENTRY_POINT_GROUP).names):
        try:
            stages[spelling] = stage_class(spelling)
        except ConfigError as error:
            log.warning("%s", error)
    return stages


def describe_stage(spelling: str, cls: type[Stage]) -> StageReference:
    (reference,), definitions = settings_schemas([cls])
    schema = resolved(reference, definitions)
    summary, _, details = schema.get("description", "").partition("\n\n")
    try:
        example = cls.model_construct()
        needs, gives = _needs_text(example.needs), _gives_text(example.gives)
    except Exception:  # They may read a required setting, which the example lacks.
        needs = gives = "as its settings say"
    source = "built in" if STAGE_TYPES.get(spelling) is cls else f"{cls.__module__}:{cls.__qualname__}"
    keys = [key for key in _keys(schema, definitions) if key.name not in Stage.model_fields]
    required = schema.get("required", ())
    keys.sort(key=lambda key: (key.outermost not in required, key.outermost == "train"))
    return StageReference(spelling, " ".join(summary.split()), details, needs, gives, source, keys)


def describe_keys(model: type[BaseModel]) -> list[Key]:
    (reference,), definitions = settings_schemas([model])
    return list(_keys(resolved(reference, definitions), definitions))


def _keys(schema: Schema, definitions: Schema, prefix: str = "", within: tuple[Schema, ...] = ()) -> Iterator[Key]:
    for name, entry in schema.get("properties", {}).items():
        if ALIAS in entry:
            continue
        blocks = [each for each in _alternatives(entry, definitions) if "properties" in each and not _is_code(each)]
        required = name in schema.get("required", ())
        description = entry.get("description", "")
        yield Key(prefix + name, _values(entry, definitions), required, entry.get("default"), description)
        for block in blocks:
            if block not in within:
                yield from _keys(block, definitions, f"{prefix}{name}.", (*within, block))


def _is_code(schema: Schema) -> bool:
    """Users write an import path as text. Only a saved config has it as a block."""
    return schema.get("title") == CodeName.__name__


def _alternatives(schema: Schema, definitions: Schema) -> list[Schema]:
    schema = resolved(schema, definitions)
    if members := schema.get("anyOf") or schema.get("oneOf"):
        return [each for member in members for each in _alternatives(member, definitions)]
    return [] if schema.get("type") == "null" else [schema]


def _values(schema: Schema, definitions: Schema) -> str:
    return ", or ".join(dict.fromkeys(_one_kind(each, definitions) for each in _alternatives(schema, definitions)))


def _one_kind(schema: Schema, definitions: Schema) -> str:
    if choices := [schema["const"]] if "const" in schema else schema.get("enum"):
        return " or ".join(f"`{choice}`" for choice in choices if choice is not None)
    kind = "import path" if _is_code(schema) else schema.get("type", "anything")
    if kind == "array":
        items = schema.get("items")
        return f"list ({_values(items, definitions)})" if items and isinstance(items, dict) else "list"
    bounds = [
        f"{sign} {schema[key]:g}"
        for key, sign in _BOUNDS.items()
        if key in schema and abs(schema[key]) < _MERELY_TECHNICAL_BOUND
    ]
    if "multipleOf" in schema:
        bounds.append(f"a multiple of {schema['multipleOf']}")
    word = "path" if schema.get("format") == "path" else _TYPE_WORDS.get(str(kind), str(kind))
    return f"{word} {', '.join(bounds)}".strip()


def _needs_text(needs: Needs) -> str:
    scores = "scores" if needs.scores == "any" else needs.scores
    parts = [scores or (needs.edges and "edges"), needs.tracks and "tracks", *(f"`{name}`" for name in needs.columns)]
    return ", ".join(part for part in parts if part) or "hits"


def _gives_text(gives: Gives) -> str:
    parts = [gives.edges and "new edges", gives.scores, gives.tracks and "tracks", gives.parameters and "parameters"]
    return ", ".join(part for part in parts if part) or "the same graph, or part of it"


def without_links(markdown: str) -> str:
    """Replace each Markdown link by its text."""
    return re.sub(r"\[([^][]*)\]\([^)]*\)", r"\1", markdown)
