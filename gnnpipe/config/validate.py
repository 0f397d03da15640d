"""Turn plain values into typed settings, and describe a mistake in the config's own terms."""

import json
import re
from collections.abc import Iterable, Iterator
from typing import Any, TypeVar, get_args

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from gnnpipe.config.paths import Location
from gnnpipe.config.stage_types import suggest
from gnnpipe.errors import ConfigError

Model = TypeVar("Model", bound=BaseModel)


def validate(model: type[Model], data: dict[str, Any], where: Location = (), also_known: Iterable[str] = ()) -> Model:
    """Raises ConfigError for the first mistake. `also_known` are keys that the caller has taken out of `data`."""
    try:
        # Strict JSON has YAML's types: text makes a path and a list a tuple, but neither text nor true makes a number.
        return model.model_validate_json(json.dumps(_whole_numbers(data)), strict=True)
    except ValidationError as error:
        # A misspelt key also leaves the right one missing: the spelling is the cause.
        mistakes = sorted(error.errors(), key=lambda mistake: mistake["type"] != "extra_forbidden")
        raise ConfigError(_describe(mistakes, model, data, where, also_known)) from error


def _whole_numbers(value: Any) -> Any:
    """`1e6` can stand for an integer; a float field turns it back."""
    if isinstance(value, dict):
        return {key: _whole_numbers(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_whole_numbers(item) for item in value]
    return int(value) if isinstance(value, float) and value.is_integer() and abs(value) < 2**63 else value


def _describe(
    mistakes: list[ErrorDetails], model: type[BaseModel], data: Any, where: Location, also_known: Iterable[str]
) -> str:
    first = mistakes[0]
    location = _in_data(first["loc"], data)
    if first["type"] == "extra_forbidden":
        known = [*_keys_at(model, location[:-1]), *(also_known if len(location) == 1 else ())]
        key = str(location[-1])
        return _at((*where, *location[:-1]), f"unknown key '{key}'; {suggest(key, known)}")
    if first["type"] == "missing" and isinstance(first["loc"][-1], str):
        return _at((*where, *location), f"the key '{first['loc'][-1]}' is missing; add it")
    if first["type"] in ("value_error", "assertion_error"):
        return _at((*where, *location), first["msg"].partition(", ")[2])
    # A union reports one mistake for each of its members.
    wanted = dict.fromkeys(_wanted(mistake) for mistake in mistakes if _in_data(mistake["loc"], data) == location)
    given = "empty" if first["input"] is None else json.dumps(first["input"], ensure_ascii=False, default=str)[:80]
    quoted_number = first["type"] in ("int_type", "float_type") and re.fullmatch(r'"[-+]?[\d.]+([eE][-+]?\d+)?"', given)
    remedy = "; remove the quotes" if quoted_number else ""
    return _at((*where, *location), f"{' or '.join(wanted)}, but is {given}{remedy}")


def _wanted(mistake: ErrorDetails) -> str:
    plain = {
        "missing": "should be a longer list",
        "too_long": "should be a shorter list",
        "tuple_type": "should be a list",
        "model_type": "should be a block of keys",
        "string_type": "should be text (a number needs quotes)",
        "bool_type": "should be true or false",
        "int_type": "should be a whole number",
        "float_type": "should be a number, such as 0.5 or 1e-3",
    }
    return plain.get(mistake["type"], mistake["msg"].removeprefix("Input "))


def _at(location: Location, message: str) -> str:
    return f"{'.'.join(map(str, location))}: {message}" if location else message


def _in_data(location: Location, data: Any) -> Location:
    """Leave out the names that pydantic gives to the members of a union."""
    found: Location = ()
    for step in location:
        if step in (data if isinstance(data, dict) else range(len(data)) if isinstance(data, list) else ()):
            data, found = data[step], (*found, step)
    return found


def _keys_at(model: type[BaseModel], location: Location) -> list[str]:
    models = [model]
    for step in location:
        fields = [each.model_fields[str(step)] for each in models if step in each.model_fields]
        if fields:
            models = [inner for field in fields for inner in _models_in(field.annotation)]
    return [field.alias or key for each in models for key, field in each.model_fields.items()]


def _models_in(annotation: Any) -> Iterator[type[BaseModel]]:
    if arguments := get_args(annotation):
        for argument in arguments:
            yield from _models_in(argument)
    elif isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
