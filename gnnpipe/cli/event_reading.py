"""How `gnnpipe evaluate` and `convert` read events: as a run did, or as a config and `--set` say."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import click

from gnnpipe.errors import ConfigError
from gnnpipe.event import EventRanges
from gnnpipe.io.run.finished import RunFolder
from gnnpipe.io.tables.columns import TableLayout
from gnnpipe.limits import Limits

_KEYS = ("table", "detector", "limits")
_LIMITS = ("max_hits", "max_edges", "max_file_bytes")


@dataclass(frozen=True)
class Reading:
    """`events` are those that the run was asked for."""

    table: TableLayout | None
    detector: Path | None
    limits: Limits
    events: EventRanges | None


def event_reading(tracks: Path | None, config: str | None, overrides: Sequence[str]) -> Reading:
    """Raises ConfigError. A run's own config is not checked again, because checking one imports torch."""
    run = RunFolder(Path(os.devnull) if tracks is None else tracks if tracks.is_dir() else tracks.parent)
    settings = {key: run.config[key] for key in _KEYS if run.config.get(key)}
    detector = run.setting_path("detector")
    settings["detector"] = str(detector.absolute()) if detector and detector.exists() else None
    if config or overrides:
        settings = _checked(settings, config, overrides)
    try:
        table = TableLayout.model_validate(settings["table"]) if settings.get("table") else None
        limits = Limits(**{key: int(value) for key, value in settings.get("limits", {}).items() if key in _LIMITS})
        events = EventRanges.parse(run.config["events"]) if run.config.get("events") is not None else None
    except (ValueError, TypeError, AttributeError, ConfigError) as error:
        raise ConfigError(
            f"{run.path / 'config.yaml'}: `table`, `limits` or `events` is damaged; gnnpipe check says how"
        ) from error
    if table and not config and run.config.get("table"):
        click.echo(f"Reading the events by `table` in {run.path / 'config.yaml'}; --set table=null does not.", err=True)
    return Reading(table, Path(settings["detector"]) if settings["detector"] else None, limits, events)


def _checked(data: dict[str, Any], config: str | None, overrides: Sequence[str]) -> dict[str, Any]:
    """The config needs no stages, and nothing that it names is imported."""
    from gnnpipe.config.overrides import apply_override
    from gnnpipe.config.paths import absolute, find_config
    from gnnpipe.config.schema import RunSettings
    from gnnpipe.config.validate import validate
    from gnnpipe.config.yaml_text import read_yaml

    path = find_config(config) if config else None
    try:
        data = read_yaml(path) if path else data
        if not isinstance(data, dict):
            raise ConfigError("a config is a block of keys, such as `table:`")
        data.pop("stages", None)
        if path and isinstance(data.get("detector"), str):
            data["detector"] = str(absolute(Path(data["detector"]), path.absolute().parent))
        for override in overrides:
            if override.partition("=")[0].partition(".")[0].strip() not in _KEYS:
                raise ConfigError(f"{override}: only the keys {', '.join(_KEYS)} matter here")
            apply_override(data, override)
        return validate(RunSettings, data).model_dump(include=set(_KEYS))
    except ConfigError as error:
        where = " with ".join(filter(None, [config, "--set" if overrides else None]))
        raise ConfigError(f"{where}: {error}") from error
