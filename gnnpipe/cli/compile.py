"""`gnnpipe compile`."""

import click

from gnnpipe.errors import ConfigError


@click.command("compile", short_help="Compile a config's kernels ahead of time.")
@click.argument("configs", metavar="CONFIG...", nargs=-1, required=True)
@click.option("--input", "events", metavar="PATH", help="Sample events.  [default: the config's, or the demo's]")
@click.option("--device", metavar="auto|cpu|cuda[:N]", help="Where to compute.  [default: the config's, or auto]")
def command(configs: tuple[str, ...], events: str | None, device: str | None) -> None:
    """Compile the kernels that each CONFIG uses, so that later runs start at once, even from a read-only installation.

    It reconstructs one sample event, and writes only the kernel cache: in NUMBA_CACHE_DIR if that is set, or else
    beside the package or in the home folder. The code is for this type of CPU, so run it once on each type.
    """
    from gnnpipe.config import load_config
    from gnnpipe.kernels.runtime.cache import NO_CACHE, writable_folder
    from gnnpipe.pipeline.warm_up import warm_up

    if (folder := writable_folder()) is None:
        raise ConfigError(NO_CACHE)
    click.echo(f"Compiling kernels into {folder}, which can take minutes.")
    for name in configs:
        config = load_config(name, [f"device={device}"] if device else [])
        warm_up(config, events or config.input or str(load_config("demo").input))
        click.echo(f"The kernels of {name} are compiled.")
