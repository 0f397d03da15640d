"""The JSON Schema of a config, made from the settings and the docstrings under their fields."""

import ast
import inspect
import json
import textwrap
from collections.abc import Mapping
from functools import cache
from itertools import pairwise
from pathlib import Path
from typing import Any

from pydantic import AliasChoices, BaseModel
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue, models_json_schema
from pydantic_core import core_schema

from gnnpipe.config.schema import RunSettings
from gnnpipe.stages.base import Stage

SCHEMA_FILE = Path(__file__).with_name("config.schema.json")
"""The schema of the built-in stages, for editors to read. scripts/write_reference.py keeps it current."""

ALIAS = "doNotSuggest"
"""Marks another spelling of a key, which editors then accept but do not offer."""

Schema = dict[str, Any]

# The newest draft that every common editor understands in full.
_DRAFT = "http://json-schema.org/draft-07/schema#"
_REFERENCE = "#/definitions/{model}"


def schema_text(stages: Mapping[str, type[Stage]]) -> str:
    return json.dumps(config_schema(stages), indent=2, ensure_ascii=False) + "\n"


def config_schema(stages: Mapping[str, type[Stage]]) -> Schema:
    """For configs with these stages, by `type`. A stage given by its import path may have any keys."""
    (run, *references), definitions = settings_schemas([RunSettings, *stages.values()])
    root = definitions.pop(run["$ref"].rpartition("/")[2])
    choices, branches = [], []
    for spelling, reference in zip(stages, references, strict=True):
        stage = resolved(reference, definitions)
        stage["properties"]["type"] = {"type": "string"}
        choices.append({"const": spelling, "description": stage.get("description", "").partition("\n\n")[0]})
        # With if and then, a mistake is reported against the stage meant, and not against every other one too.
        branches.append({"if": {"properties": {"type": {"const": spelling}}, "required": ["type"]}, "then": reference})
    own = {"type": "string", "pattern": ":", "description": "Your own stage, as module:Class."}
    root["properties"]["stages"] = {
        "description": "The stages, in the order in which they run.",
        "type": "array",
        "minItems": 1,
        "items": {
            "type": "object",
            "required": ["type"],
            "properties": {"type": {"description": "Which stage this is.", "anyOf": [*choices, own]}},
            "allOf": branches,
        },
    }
    about = {"title": "gnnpipe config", "description": "A pipeline's stages, and where and how to run them."}
    return {"$schema": _DRAFT, **root, **about, "required": ["stages"], "definitions": definitions}


def settings_schemas(models: list[type[BaseModel]]) -> tuple[list[Schema], Schema]:
    """A reference to each model's schema, and the definitions that they refer to."""
    references, shared = models_json_schema(
        [(model, "validation") for model in models], ref_template=_REFERENCE, schema_generator=_Documented
    )
    return [references[model, "validation"] for model in models], shared["$defs"]


def resolved(schema: Schema, definitions: Schema) -> Schema:
    found: Schema = definitions[schema["$ref"].rpartition("/")[2]] if "$ref" in schema else schema
    return found


class _Documented(GenerateJsonSchema):
    """Reads the docstrings only now: pydantic's `use_attribute_docstrings` would parse the sources at every start."""

    ignored_warning_kinds = {"skipped-choice", "non-serializable-default"}  # noqa: RUF012

    def model_schema(self, schema: core_schema.ModelSchema) -> JsonSchemaValue:
        found = _documented(super().model_schema(schema), schema["cls"])
        for name, field in schema["cls"].model_fields.items():
            if isinstance(field.validation_alias, AliasChoices) and name in (keys := found.get("properties", {})):
                for spelling in field.validation_alias.choices:
                    keys.setdefault(str(spelling), {**keys[name], "description": f"The same as {name}.", ALIAS: True})
        return found

    def dataclass_schema(self, schema: core_schema.DataclassSchema) -> JsonSchemaValue:
        return _documented(super().dataclass_schema(schema), schema["cls"])

    def tuple_schema(self, schema: core_schema.TupleSchema) -> JsonSchemaValue:
        found = super().tuple_schema(schema)
        if "prefixItems" in found:
            found["items"] = found.pop("prefixItems")
        return found

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def handle_invalid_for_json_schema(self, schema: Any, error_info: str) -> JsonSchemaValue:
        """A plugin's field of some class of its own takes any value, as far as an editor can tell."""
        return {}


def _documented(schema: JsonSchemaValue, cls: type) -> JsonSchemaValue:
    keys = {name: field.alias or name for name, field in getattr(cls, "model_fields", {}).items()}
    for owner in cls.__mro__[: cls.__mro__.index(BaseModel if issubclass(cls, BaseModel) else object)]:
        for name, text in _field_docstrings(owner).items():
            schema.get("properties", {}).get(keys.get(name, name), {}).setdefault("description", text)
    return schema


@cache
def _field_docstrings(cls: type) -> dict[str, str]:
    try:
        definition = ast.parse(textwrap.dedent(inspect.getsource(cls))).body[0]
    except (OSError, TypeError, SyntaxError):  # A class with no source, such as one made in a notebook.
        return {}
    found = {}
    for pair in pairwise(getattr(definition, "body", [])):
        match pair:
            case ast.AnnAssign(target=ast.Name(id=name)), ast.Expr(value=ast.Constant(value=str(text))):
                found[name] = " ".join(text.split())
    return found
