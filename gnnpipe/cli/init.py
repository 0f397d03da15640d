"""`gnnpipe init`."""

import shlex
from pathlib import Path

import click

from gnnpipe.cli.run_options import parse_path
from gnnpipe.errors import ConfigError

DEFAULT_NAME = "gnnpipe.yaml"


@click.command("init", short_help="Write a commented config to start from.")
@click.argument("file", required=False, callback=parse_path)
@click.option("--from", "model", metavar="CONFIG", help="The shipped config, or file, to copy.  [default: demo]")
@click.option("--input", "events", metavar="PATH", callback=parse_path, help="Your events.  [default: the demo's]")
def command(file: Path | None, model: str | None, events: Path | None) -> None:
    """Write a commented config that runs as it is, to FILE or gnnpipe.yaml. With - for FILE, print it.

    An existing file is never replaced. `gnnpipe init trackml-fast` is short for `gnnpipe init --from trackml-fast`.
    """
    from gnnpipe.config import load_config
    from gnnpipe.config.paths import absolute, shipped_configs, shipped_recipes
    from gnnpipe.config.starter import starter_text

    if model is None and file and str(file) in shipped_configs() | shipped_recipes() and not file.exists():
        model, file = str(file), None
    path = absolute(file or Path(DEFAULT_NAME), Path.cwd())
    if path.is_dir():
        path /= DEFAULT_NAME
    config = load_config(model or "demo")
    events = absolute(events, Path.cwd()) if events else config.input or load_config("demo").input
    text = starter_text(config.model_copy(update={"input": events, "output": path.parent / "out"}), path.parent)
    if str(file) == "-":
        click.echo(text, nl=False)
        return
    _write_new(path, text)
    shown = shlex.quote(str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path))
    if all(each.exists() for stage in config.stages for each in stage.files.values()):
        click.echo(f"Wrote {shown}. Run it with: gnnpipe run {shown}")
    else:
        click.echo(
            f"Wrote {shown}. Its models have to be made first: gnnpipe train {shown} --input EVENTS --output DIR"
        )


def _write_new(path: Path, text: str) -> None:
    if path.exists() or path.is_symlink():
        raise ConfigError(f"{path} exists, and is left as it is; give another name: gnnpipe init other.yaml")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("x", encoding="utf-8") as stream:
            stream.write(text)
    except OSError as error:
        raise ConfigError(f"cannot write {path}: {error.strerror}; choose another place") from error
