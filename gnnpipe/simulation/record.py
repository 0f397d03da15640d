"""The record that says how simulated events were made, so that a run can be resumed and two samples are never mixed."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

from gnnpipe.simulation.settings import Settings, TelescopeSettings

RECORD_VERSION = 4
_LATER_SETTINGS = {"displaced": 0, "jets": 0, "wedge": 1.0}  # What a record without these keys means.

Record = dict[str, Any]


def new_record(settings: Settings | TelescopeSettings, **drawn: str) -> Record:
    return {"version": RECORD_VERSION, "detector": settings.detector, "settings": asdict(settings), **drawn}


def load_record(path: Path) -> Record | None:
    """The record in the present version's form, or None if there is no readable one."""
    try:
        record = json.loads(path.read_bytes())
    except (FileNotFoundError, ValueError):
        return None
    if not isinstance(record, dict) or not isinstance(record.get("settings"), dict):
        return None
    if record.get("version") == 3:  # It knew one detector.
        record |= {"version": 4, "detector": "trackml"}
    if record.get("detector") == "trackml":
        record["settings"] |= {key: value for key, value in _LATER_SETTINGS.items() if key not in record["settings"]}
    return record


def record_text(record: Record) -> str:
    return json.dumps(record, indent=2) + "\n"


def difference(found: Record | None, wanted: Record) -> str:
    """Complete the sentence "This file exists, but ..." with the first thing in which the records differ."""
    if found is not None:
        if found.get("version") != RECORD_VERSION:
            return "was simulated by another version of gnnpipe"
        for key, value in wanted["settings"].items():
            if found["settings"].get(key) != value:
                return f"was simulated with {key} {found['settings'].get(key)}, not {value}"
    return "has no record of being simulated with these settings"
