"""`gnnpipe dataset`."""

import json

import click


@click.command("dataset", short_help="Write labelled graphs, for training elsewhere.")
@click.argument("config_file", metavar="CONFIG")
@click.option("--input", "path", metavar="PATH", help="Events with truth.  [default: the config's]")
@click.option("--events", metavar="0-7,12", help="Only the events of these numbers.  [default: all]")
@click.option("--stage", metavar="STAGE", default="0", help="By name, position or type.  [default: the first]")
@click.option("--output", metavar="DIR", required=True, help="Where the .pyg files go.")
@click.option("--device", metavar="auto|cpu|cuda[:N]", help="Where to compute.  [default: the config's, or auto]")
@click.option("--threads", metavar="N", type=click.IntRange(min=1), help="Bound every thread pool.")
@click.option("--set", "overrides", metavar="KEY=VALUE", multiple=True, help="Change a value: stages.graph.gate=false")
@click.option("--overwrite", is_flag=True, help="Replace graphs in DIR that were made from other stages or events.")
def command(
    config_file: str, path: str | None, events: str | None, stage: str, output: str, device: str | None,
    threads: int | None, overrides: tuple[str, ...], overwrite: bool,
) -> None:  # fmt: skip
    """Write each event's graph after STAGE as a PyTorch Geometric file, with its labels.

    Each file has y (1, 0, or -1 for unlabelled), edge_weight, true_edge_index, particle_id and pt. Running the same
    command again writes only the files that are missing.
    """
    from rich.progress import track

    from gnnpipe.cli.terminal import plain_console, showing_log
    from gnnpipe.config import load_config
    from gnnpipe.errors import EventError
    from gnnpipe.tensor import limit_threads
    from gnnpipe.training.dataset import GraphDataset

    chosen = {"events": events, "device": device, "threads": threads}
    flags = [f"{key}={json.dumps(value)}" for key, value in chosen.items() if value is not None]
    config = load_config(config_file, [*overrides, *flags])
    if not (source := path or config.input) or not output:
        raise click.UsageError("Give the events with --input, and a folder with --output.")
    if config.threads:
        limit_threads(config.threads)
    console, failed = plain_console(stderr=True), 0
    with showing_log(console):
        graphs = GraphDataset(config, source, stage, output, overwrite=overwrite)
        for index in track(range(len(graphs)), console=console, transient=True, disable=not console.is_interactive):
            try:
                graphs.stored(index)
            except EventError as error:
                console.print(f"Error: {error}", soft_wrap=True)
                failed += 1
    click.echo(f"{output} holds the graphs of {len(graphs) - failed:,} of {len(graphs):,} events.")
    if failed:
        raise SystemExit(1)
