"""The public interface of the installed gnnpipe, as one line for each promise."""

import hashlib
import inspect
import json
from dataclasses import fields, is_dataclass

import click
from click.testing import CliRunner

import gnnpipe
import gnnpipe.acts
import gnnpipe.tensor
from gnnpipe.cli import main

SHIPPED = ("demo", "trackml", "trackml-fast", "trackml-pixels")
RECIPES = ("colliderml", "metric-learning", "module-map")
PLAIN = (bool, int, float, str, tuple, type(None))


def promises():
    schema = json.loads(CliRunner().invoke(main, ["schema"]).stdout)
    return sorted({*python_names(), *flags(), *config_keys(schema, schema, "config"), *shipped_stages()})


def python_names():
    for module in (gnnpipe, gnnpipe.tensor, gnnpipe.acts):
        defined = (name for name, value in vars(module).items() if getattr(value, "__module__", "") == module.__name__)
        for name in getattr(module, "__all__", None) or [name for name in defined if name[0] != "_"]:
            value, path = getattr(module, name), f"{module.__name__}.{name}"
            yield path
            if inspect.isfunction(value):
                yield from arguments(path, value)
            elif inspect.isclass(value):
                yield from members(path, value)


def members(path, kind):
    """Only what gnnpipe defines, not what a class inherits from a library."""
    names = [field.name for field in fields(kind)] if is_dataclass(kind) else list(getattr(kind, "model_fields", ()))
    names += [name for base in kind.__mro__ if base.__module__.startswith("gnnpipe") for name in vars(base)]
    for name in names:
        if name in ("__init__", "__call__") or not name.startswith(("_", "model_")):
            yield f"{path}.{name}"
            if inspect.isfunction(value := getattr(kind, name, None)) or inspect.ismethod(value):
                yield from arguments(f"{path}.{name}", value)


def arguments(path, function):
    parameters = inspect.signature(function).parameters.values()
    needed = [each.name for each in parameters if each.default is each.empty and each.kind != each.VAR_KEYWORD]
    yield f"{path} needs only: {', '.join(needed) or 'nothing'}"
    for position, each in enumerate(parameters):
        if each.kind == each.POSITIONAL_OR_KEYWORD:
            yield f"{path} takes {each.name} at {position}"
        if each.kind == each.KEYWORD_ONLY or each.default is not each.empty:
            yield f"{path} takes {each.name}" + (f"={each.default!r}" if isinstance(each.default, PLAIN) else "")


def flags():
    context = click.Context(main)
    for name in main.list_commands(context):
        yield f"command {name}"
        for option in main.get_command(context, name).params:
            if isinstance(option, click.Option):
                yield from (f"command {name} {flag}" for flag in option.opts + option.secondary_opts)
                yield from (f"command {name} {option.opts[0]} {each}" for each in getattr(option.type, "choices", ()))


def config_keys(schema, node, path):
    """Each key with its default and its choices. A stage's keys are under its type."""
    if "$ref" in node:
        yield from config_keys(schema, schema["definitions"][node["$ref"].rpartition("/")[2]], path)
    for key in ("anyOf", "oneOf", "allOf"):
        for choice in node.get(key, ()):
            yield from config_keys(schema, choice, path)
    if kind := node.get("if", {}).get("properties", {}).get("type", {}).get("const"):
        yield from config_keys(schema, node["then"], f"stage {kind}")
    if isinstance(node.get("items"), dict):
        yield from config_keys(schema, node["items"], path)
    yield from (f"{path} may be {choice}" for choice in node.get("enum", ()))
    for key, child in node.get("properties", {}).items():
        yield f"{path}.{key}"
        if isinstance(child, dict):
            # A limit's default may be lowered, to refuse hopeless events sooner.
            if isinstance(child.get("default"), bool | int | float | str) and ".limits" not in path:
                yield f"{path}.{key} is {child['default']} by default"
            yield from config_keys(schema, child, f"{path}.{key}")


def shipped_stages():
    for name in (*SHIPPED, *RECIPES):
        for position, stage in enumerate(gnnpipe.load_config(name).stages):
            yield f"shipped {name} {position:02d} {stage.type} {stage.name}"
            for file in stage.files.values() if name in SHIPPED else ():
                yield f"shipped {file.parent.name}/{file.name} {hashlib.sha256(file.read_bytes()).hexdigest()[:16]}"
