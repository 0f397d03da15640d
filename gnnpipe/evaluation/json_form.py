"""Turns typed results into the JSON that the commands print.

A dataclass becomes an object with a key for each field. A field whose default is None is left out while it is None.
"""

import math
from dataclasses import fields, is_dataclass
from pathlib import Path
from typing import Annotated, Any, TypeVar, get_args

import numpy as np

from gnnpipe.io.run.finished import StageInfo

T = TypeVar("T")
Inline = Annotated[T, "inline"]
"""Marks a field whose keys go into its owner's object."""
Hidden = Annotated[T, "hidden"]
"""Marks a field that is left out."""


def json_form(value: Any) -> Any:
    """Return plain values, with None for NaN and infinities. A result's `json_keys()` adds or replaces keys."""
    if isinstance(value, StageInfo):
        return value.heading
    if is_dataclass(value):
        return _object(value) | (json_form(value.json_keys()) if hasattr(value, "json_keys") else {})
    if isinstance(value, dict):
        return {str(key): json_form(item) for key, item in value.items()}
    if isinstance(value, list | tuple | np.ndarray):
        return [json_form(item) for item in value]
    if isinstance(value, float | np.floating):
        # Going through text keeps a float32's 0.1 as 0.1.
        return float(str(value)) if math.isfinite(value) else None
    return value.item() if isinstance(value, np.generic) else str(value) if isinstance(value, Path) else value


def _object(result: Any) -> dict[str, Any]:
    keys: dict[str, Any] = {}
    for field in fields(result):
        value, marks = getattr(result, field.name), get_args(field.type)
        if "inline" in marks:
            keys |= json_form(value) or {}
        elif "hidden" not in marks and (value is not None or field.default is not None):
            keys[field.name.rstrip("_")] = json_form(value)
    return keys
