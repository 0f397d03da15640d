"""`gnnpipe export`."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

if TYPE_CHECKING:
    from gnnpipe.config import Config
    from gnnpipe.models.export.program import Program

_SPELLINGS = {"onnx": ("onnx",), "both": ("onnx", "torchscript"), "all": ("onnx", "torchscript")} | dict.fromkeys(
    ("torchscript", "torch", "jit", "pt"), ("torchscript",)
)


def _formats(_context: click.Context, _option: click.Parameter, given: tuple[str, ...]) -> list[str]:
    words = [word.strip().lower() for each in given for word in each.split(",")]
    if unknown := [word for word in words if word not in _SPELLINGS]:
        raise click.BadParameter(f"'{unknown[0]}' is neither onnx nor torchscript.")
    return list(dict.fromkeys(kind for word in words for kind in _SPELLINGS[word]))


@click.command("export", short_help="Write classifiers as ONNX and TorchScript.")
@click.argument("source", metavar="CONFIG|WEIGHTS")
@click.argument("destination", metavar="[OUTPUT]", required=False)
@click.option("--output", "-o", metavar="PATH", help="A folder, or one .onnx or .pt file.  [default: exported/]")
@click.option(
    "--format", "formats", metavar="onnx|torchscript", multiple=True, callback=_formats, help="[default: both]"
)
@click.option("--stage", "stages", metavar="STAGE", multiple=True, help="Export only this stage, by name or position.")
@click.option("--for-acts", is_flag=True, help="Make models that need only the hits' positions, as in ACTS.")
@click.option("--set", "overrides", metavar="KEY=VALUE", multiple=True, help="Change a value of the config.")
@click.option("--threads", metavar="N", type=click.IntRange(min=1), help="Use at most N threads.")
@click.option("--overwrite", is_flag=True, help="Replace files that exist.")
def command(
    source: str,
    destination: str | None,
    output: str | None,
    formats: list[str],
    stages: tuple[str, ...],
    for_acts: bool,
    overrides: tuple[str, ...],
    threads: int | None,
    overwrite: bool,
) -> None:
    """Write the classifiers of a config, or the one in a .safetensors file, as ONNX and TorchScript.

    Each file takes nodes and edge_index and gives logits, as ACTS expects, and runs as
    {type: edge_classifier, model: FILE} with no other key. A folder also gets a config.yaml that runs them.
    """
    if destination and output:
        raise click.UsageError("Give the output once: as the second argument, or with --output.")

    from gnnpipe.pipeline.export import Request, export
    from gnnpipe.tensor import limit_threads

    if threads:
        limit_threads(threads)
    config, path = _config(source, overrides)
    request = Request(Path(destination or output or "exported").expanduser(), formats, stages, for_acts, overwrite)
    export(config, path, request, _report)


def _config(source: str, overrides: tuple[str, ...]) -> tuple["Config", Path]:
    from gnnpipe.config import Config, load_config
    from gnnpipe.config.paths import find_config
    from gnnpipe.models.outside.formats import model_format
    from gnnpipe.stages.edge_classifier import EdgeClassifier

    path = find_config(source)
    if model_format(path) is None and path.suffix != ".safetensors":
        return load_config(source, overrides), path
    if overrides:
        raise click.UsageError(f"--set changes a config, and {source} is a model.")
    return Config(stages=(EdgeClassifier(model=path.absolute()),)), path


def _report(path: Path, program: "Program | None") -> None:
    if program is None:
        click.echo(f"Wrote {path}, which `gnnpipe run` takes")
        return
    carried = program.carried
    scales = "" if carried.scales is None else f", divided by {carried.scales}"
    click.echo(f"Wrote {path}, which takes {', '.join(map(str, carried.features or ()))}{scales}")
