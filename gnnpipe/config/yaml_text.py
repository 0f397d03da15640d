"""Read and write YAML, in which `1e6` is a number, `010` is ten, a date is text, and a repeated key is an error."""

import os
import re
from itertools import islice
from pathlib import Path
from typing import Any

import yaml

from gnnpipe.errors import ConfigError

_TAG = "tag:yaml.org,2002:"
# These limits are environment variables, because they apply before a config has been read.
_BYTES, _DEPTH = "GNNPIPE_MAX_CONFIG_BYTES", "GNNPIPE_MAX_CONFIG_DEPTH"
_DEFAULT_LIMITS = {_BYTES: 1_000_000, _DEPTH: 50}
_INTEGER = re.compile(r"[-+]?[0-9][0-9_]*$")
_FLOAT = re.compile(
    r"(?:[-+]?(?:[0-9][0-9_]*\.?[0-9_]*|\.[0-9][0-9_]*)(?:[eE][-+]?[0-9]+)?|[-+]?\.(?:inf|Inf|INF)|\.(?:nan|NaN|NAN))$"
)


class _Loader(yaml.SafeLoader):
    """Measures each node as if its aliases were written out, before anything is built from it."""

    def __init__(self, text: str | bytes) -> None:
        super().__init__(text)
        self._level = 0
        self._size_and_depth: dict[yaml.Node, tuple[int, int]] = {}

    def compose_node(self, parent: yaml.Node | None, index: Any) -> yaml.Node:
        self._level += 1
        _check_limit(_DEPTH, self._level, "it is nested too deeply")
        is_alias = self.check_event(yaml.AliasEvent)
        node = super().compose_node(parent, index)
        assert node is not None
        self._level -= 1
        if not is_alias:
            self._size_and_depth[node] = self._measured(node)
        elif node not in self._size_and_depth:
            raise ConfigError("an anchor contains itself, so it is nested without end")
        size, depth = self._size_and_depth[node]
        _check_limit(_BYTES, size, "with its aliases written out, it is too large")
        _check_limit(_DEPTH, self._level + depth, "with its aliases written out, it is nested too deeply")
        return node

    def _measured(self, node: yaml.Node) -> tuple[int, int]:
        if isinstance(node, yaml.ScalarNode):
            return max(len(node.value), 1), 1
        children = [part for pair in node.value for part in pair] if isinstance(node, yaml.MappingNode) else node.value
        measures = [self._size_and_depth[child] for child in children]
        return 1 + sum(size for size, _ in measures), 1 + max((depth for _, depth in measures), default=0)

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        # Checked before `<<` merges are expanded, since overriding a merged key is no mistake.
        node = super().compose_mapping_node(anchor)
        seen = set()
        for key, _ in node.value:
            if not isinstance(key, yaml.ScalarNode):
                raise yaml.MarkedYAMLError(problem="a key must be a plain name", problem_mark=key.start_mark)
            if key.value in seen:
                problem = f"the key '{key.value}' is given twice; keep one"
                raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
            seen.add(key.value)
        return node


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True


_Loader.yaml_implicit_resolvers = {
    first: [(tag, pattern) for tag, pattern in resolvers if tag.removeprefix(_TAG) in ("bool", "null", "merge")]
    for first, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
}
_Loader.add_constructor(_TAG + "int", lambda _, node: int(node.value.replace("_", "")))
# The dumper learns these too, to quote text that the loader would take for a number.
yaml.add_implicit_resolver(_TAG + "int", _INTEGER, list("-+0123456789"), Loader=_Loader, Dumper=_Dumper)
yaml.add_implicit_resolver(_TAG + "float", _FLOAT, list("-+0123456789."), Loader=_Loader, Dumper=_Dumper)


def read_yaml(path: Path) -> Any:
    """Raises OSError, or ConfigError."""
    with path.open("rb") as file:
        pieces = iter(lambda: file.read(2**16), b"")
        return parse_yaml(b"".join(islice(pieces, _limit(_BYTES) // 2**16 + 1)))


def parse_yaml(text: str | bytes) -> Any:
    """Parse YAML into plain values with text keys. Anchors are copied, so that `--set` changes only one use of one."""
    _check_limit(_BYTES, len(text), "it is too large for a config")
    try:
        return _unshared(yaml.load(text, _Loader))
    except yaml.MarkedYAMLError as error:
        raise ConfigError(_describe(error, text)) from error
    except yaml.YAMLError as error:
        raise ConfigError("this is not YAML text; save it as UTF-8") from error
    except ValueError as error:
        raise ConfigError(str(error)) from error
    except (LookupError, AttributeError, TypeError) as error:
        raise ConfigError("a value does not fit its !! tag; remove the tag") from error
    except RecursionError as error:
        raise ConfigError("it is nested too deeply") from error


def format_yaml(data: dict[str, Any]) -> str:
    return yaml.dump(data, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=120)


def _limit(variable: str) -> int:
    text = os.environ.get(variable) or str(_DEFAULT_LIMITS[variable])
    if not _FLOAT.match(text) or "n" in text.lower() or not 1 <= float(text.replace("_", "")) < 2**62:
        raise ConfigError(f"the environment variable {variable} must be a number from 1, not {text!r}")
    return int(float(text.replace("_", "")))


def _check_limit(variable: str, count: int, finding: str) -> None:
    if count > (limit := _limit(variable)):
        raise ConfigError(f"{finding}, past {variable} = {limit:,}; raise that environment variable if this is meant")


def _describe(error: yaml.MarkedYAMLError, text: str | bytes) -> str:
    line = f"line {error.problem_mark.line + 1}: " if error.problem_mark else ""
    message = line + ", ".join(filter(None, (error.context, error.problem)))
    if isinstance(error, yaml.scanner.ScannerError | yaml.parser.ParserError):
        # These look like spaces in an editor, and the parser may stumble only on a later line.
        lines = (text.decode(errors="replace") if isinstance(text, bytes) else text).splitlines()
        for number, content in enumerate(lines, 1):
            if re.search("[\t\N{NO-BREAK SPACE}]", content.partition("#")[0]):
                return f"{message}; line {number} has a tab or a no-break space: use plain spaces"
    return message


def _unshared(value: Any) -> Any:
    if isinstance(value, dict):
        return {str(key): _unshared(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_unshared(item) for item in value]
    if not isinstance(value, str | int | float | None):
        raise ConfigError(f"a {type(value).__name__} cannot be part of a config; remove its !! tag")
    return value
