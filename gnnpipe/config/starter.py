"""A config to start from, with its keys explained in comments."""

import re
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml

from gnnpipe.config.json_schema import SCHEMA_FILE
from gnnpipe.config.reference import Key, describe_keys, describe_stage, without_links
from gnnpipe.config.save import config_text
from gnnpipe.config.schema import Config, RunSettings
from gnnpipe.config.yaml_text import format_yaml, parse_yaml
from gnnpipe.stages.base import Settings, Stage

_WIDTH = 116
_INTRODUCTION = """\
#
# `gnnpipe check FILE` checks this config, and `gnnpipe run FILE` runs it. Paths are relative to this file,
# and `shipped:` names a file that comes with gnnpipe.
# A key that is commented out shows its default. `gnnpipe stages` lists every stage and key.
"""


def starter_text(config: Config, folder: Path) -> str:
    """The YAML of a config that is to lie in `folder`. Keys are explained at the first stage of each type."""
    data = parse_yaml(config_text(config, folder, portable=True))
    lines = [f"# yaml-language-server: $schema={SCHEMA_FILE.as_uri()}", _INTRODUCTION]
    for key in _outermost(describe_keys(RunSettings)):
        lines += [*_key_lines(key, _given(config, data)), ""]
    lines += ["# The stages, in the order in which they run. Each also takes `name`, and `dump: true`.", "stages:"]
    explained: set[str] = set()
    for stage, entry in zip(config.stages, data["stages"], strict=True):
        lines += _stage_lines(stage, entry, explain=entry["type"] not in explained)
        explained.add(entry["type"])
    return "\n".join(lines).rstrip() + "\n"


def _stage_lines(stage: Stage, entry: dict[str, Any], explain: bool) -> Iterator[str]:
    given, keys = _given(stage, entry), []
    if stage.gives.edges or explain:
        yield ""
    if explain:
        reference = describe_stage(entry["type"], type(stage))
        keys = _outermost(reference.settings)
        yield from (f"  {line}" for line in _comment(reference.summary))
    yield f"  - {_setting('type', entry['type'])}"
    lines = [_setting(name, value) for name, value in given.items() if all(key.name != name for key in keys)]
    yield from (f"    {line}" for line in [*lines, *(line for key in keys for line in _key_lines(key, given))])


def _given(settings: Settings, data: dict[str, Any]) -> dict[str, Any]:
    """The part of a block's data that the user set, as opposed to the defaults."""
    given = {}
    for name, field in type(settings).model_fields.items():
        key, value = field.alias or name, getattr(settings, name)
        if name in settings.model_fields_set and key in data:
            given[key] = _given(value, data[key]) if isinstance(value, Settings) else data[key]
    return given


def _outermost(keys: list[Key]) -> list[Key]:
    return [key for key in keys if "." not in key.name]


def _key_lines(key: Key, given: dict[str, Any]) -> list[str]:
    line = _setting(key.name, given[key.name]) if key.name in given else f"# {_setting(key.name, key.default)}"
    choices = f" ({key.values})" if key.values.count("`") > 2 and "`" not in key.description else ""
    return [*_comment((key.description + choices).strip()), line]


def _comment(text: str) -> list[str]:
    """An explanation starts with ##, so that it differs from a key that is commented out."""
    return [f"## {line}" for line in textwrap.wrap(without_links(text), _WIDTH)]


def _setting(name: str, value: Any) -> str:
    """Write a key and its value on one line. The config's own dumper decides what needs quotes."""
    node = yaml.compose(format_yaml({name: value}), yaml.BaseLoader)
    assert node is not None
    return f"{name}: {_inline(node.value[0][1])}"


def _inline(node: yaml.Node) -> str:
    if isinstance(node, yaml.MappingNode):
        return "{" + ", ".join(f"{_inline(key)}: {_inline(value)}" for key, value in node.value) + "}"
    if isinstance(node, yaml.SequenceNode):
        return "[" + ", ".join(map(_inline, node.value)) + "]"
    assert isinstance(node, yaml.ScalarNode)
    if not node.style and re.fullmatch(r"(shipped:)?[\w./+-]+", node.value):
        return str(node.value)
    return yaml.dump(node.value, default_style='"', allow_unicode=True, width=float("inf")).strip()
