"""The options that `gnnpipe run` and `gnnpipe submit` share, and the config that they make."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

if TYPE_CHECKING:
    from gnnpipe.config import Config

Command = TypeVar("Command", bound=Callable[..., None])


def parse_path(context: click.Context, parameter: click.Parameter, text: str | None) -> Path | None:
    if text == "":  # An unset shell variable must not stand for the working directory.
        raise click.BadParameter("the path is empty")
    return None if text is None else Path(text)


def _joined(context: click.Context, parameter: click.Parameter, texts: tuple[str, ...]) -> str | None:
    return ",".join(texts) if texts else None


def _list(*names: str, metavar: str, help: str) -> Callable[[Command], Command]:
    """An option whose values are separated by commas, or given one at a time."""
    return click.option(*names, metavar=metavar, multiple=True, callback=_joined, help=help)


_COUNT = click.IntRange(min=1)
_OPTIONS: list[Callable[[Any], Any]] = [
    click.argument("config_file", metavar="CONFIG"),
    click.option("--input", metavar="PATH", callback=parse_path, help="A folder of events, a file, a glob, or dumps."),
    click.option(
        "--output", metavar="DIR", callback=parse_path, help="Where results go.  [default: the config's, or out]"
    ),
    _list("--events", metavar="0-7,12", help="Only the events of these numbers."),
    _list("--format", "--formats", "formats", metavar="NAME,...", help="Also write these: parquet, analysis, ..."),
    click.option("--device", metavar="auto|cpu|cuda[:N]", help="Where to compute.  [default: the config's, or auto]"),
    click.option("--threads", metavar="N", type=_COUNT, help="The most threads that each process may use."),
    click.option("--workers", metavar="N", type=_COUNT, help="Processes that share the machine's cores and GPUs."),
    click.option(
        "--group", metavar="N", type=_COUNT, help="Reconstruct N events at a time, and write Parquet data sets."
    ),
    click.option("--set", "overrides", metavar="KEY=VALUE", multiple=True, help="Change a value: stages.2.cut=0.1"),
    click.option("--dump", is_flag=True, default=None, help="Save the graph as it leaves each stage."),
    _list("--dump-stages", metavar="STAGE,...", help="Dump these stages: names, positions or types."),
    _list("--dump-arrays", metavar="NAME,...", help="Dump these arrays only, such as edge_index,scores."),
    _list("--dump-events", metavar="0-7,12", help="Dump these events only."),
    click.option(
        "--from", "from_stage", metavar="STAGE", help="The first stage to run, on the dump of the one before."
    ),
    click.option("--overwrite", is_flag=True, help="Delete the results of earlier runs in DIR, and start afresh."),
    click.option(
        "--log-format",
        "--log",
        "log_format",
        type=click.Choice(["text", "plain", "json"]),
        metavar="text|json",
        help="With json, the run prints one JSON object a line, and one for each event.",
    ),
    click.option("--log-json", "--json-logs", "--json", "log_json", is_flag=True, hidden=True),
]


def run_options(command: Command) -> Command:
    for option in reversed(_OPTIONS):
        command = option(command)
    return command


def wants_json(flags: dict[str, Any]) -> bool:
    return bool(flags["log_json"] or flags["log_format"] == "json")


def configured(flags: dict[str, Any], load: Callable[[str, list[str]], "Config"] | None = None) -> "Config":
    """Load the config file, then apply `--set`, and then the other flags. Raises ConfigError."""
    from gnnpipe.config import load_config
    from gnnpipe.config.paths import absolute
    from gnnpipe.config.schema import RunSettings
    from gnnpipe.config.validate import validate

    config = (load or load_config)(flags["config_file"], flags["overrides"])
    given = {key: flags[key] for key in ("events", "formats", "device", "threads", "workers", "group", "from_stage")}
    given = {key: value for key, value in (given | {"dump": _dump(config, flags)}).items() if value is not None}
    checked = validate(RunSettings, given)
    paths = {key: absolute(flags[key], Path.cwd()) for key in ("input", "output") if flags[key] is not None}
    return config.model_copy(update={key: getattr(checked, key) for key in given} | paths)


def _dump(config: "Config", flags: dict[str, Any]) -> bool | dict[str, Any] | None:
    """`--dump` means everything, whatever the config says. The other flags narrow either choice."""
    chosen = {key: flags[f"dump_{key}"] for key in ("stages", "arrays", "events") if flags[f"dump_{key}"] is not None}
    if not chosen:
        return True if flags["dump"] else None
    if flags["dump"] or config.dump is True:
        return {"stages": list(range(len(config.stages)))} | chosen
    return (config.dump.model_dump(mode="json") if config.dump else {}) | chosen
