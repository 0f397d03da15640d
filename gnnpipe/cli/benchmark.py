"""`gnnpipe benchmark`."""

import json
from pathlib import Path
from typing import Any

import click

from gnnpipe.cli.run_options import parse_path


@click.command("benchmark", short_help="Measure speed and memory.")
@click.argument("config_file", metavar="CONFIG")
@click.option("--input", metavar="PATH", callback=parse_path, help="A folder of events, a file, or a glob.")
@click.option("--events", metavar="N", type=click.IntRange(min=1), help="How many to time.  [5, or 3 groups]")
@click.option("--device", metavar="auto|cpu|cuda[:N]", help="Where to compute.  [default: the config's, or auto]")
@click.option("--threads", metavar="N", type=click.IntRange(min=1), help="The most threads that the run may use.")
@click.option("--group", metavar="N", type=click.IntRange(min=1), help="Reconstruct N events at a time.")
@click.option("--set", "overrides", metavar="KEY=VALUE", multiple=True, help="Change a value: stages.2.cut=0.1")
@click.option("--no-warm-up", is_flag=True, help="Do not run one event first to compile the kernels.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON rather than tables.")
def command(
    config_file: str, overrides: tuple[str, ...], events: int | None, no_warm_up: bool, as_json: bool, **flags: Any
) -> None:
    """Time `gnnpipe run CONFIG` in a process of its own. The tracks go to a temporary folder."""
    from gnnpipe.batch.benchmark import benchmark
    from gnnpipe.config import load_config
    from gnnpipe.config.paths import absolute, map_paths

    given = {key: value for key, value in flags.items() if value is not None}
    config = load_config(config_file, overrides)
    config = config.model_copy(update=map_paths(given, lambda path, _: absolute(path, Path.cwd())))
    report = benchmark(config, events or max(5, 3 * config.group), warm_up=not no_warm_up, with_usage=True)
    if as_json:
        click.echo(json.dumps(report, indent=2))
    else:
        _print_report(report)


def _print_report(report: dict[str, Any]) -> None:
    from gnnpipe.cli.summary_text import print_stages

    print_stages(report["stages"], {"M edges/s": lambda stage: f"{stage['edges_per_second'] / 1e6:.2f}"})

    def spelled(key: str, form: str) -> str:
        return "-" if report[key] is None else form.format(report[key])

    peaks = (f"{size / 1e9:.2f} GB on the {place}" for place, size in report["peak_memory_bytes"].items())
    lines = {
        "Events": f"{report['events']}, of {report['hits_per_event']:,.0f} hits",
        "Machine": f"{report['device']}, threads: {report['threads']}; {report['processor']}",
        "Seconds an event, warm": spelled("seconds_per_event", "{:.3f}"),
        "Edges scored a second": spelled("edges_scored_per_second", "{:,.0f}"),
        "Events a second, with files": spelled("events_per_second", "{:.3g}"),
        "Events in one graph": str(report["events_per_graph"]),
        "Its launches": f"{report['launches']:,}, of which {report['torch_calls']:,} are calls of torch",
        "Its waits": str(report["waits"]),
        "Host time an event": f"{report['host_seconds_per_event'] * 1000:.3g} ms, outside kernels and waits",
        "Start-up": spelled("startup_seconds", "{:.2f} s"),
        "Whole command": f"{report['command_seconds']:.2f} s, {report['command_ratio']:.2f} times the events' seconds",
        "Cores busy": spelled("cores_busy", "{:.2f}"),
        "Peak memory": ", ".join(peaks),
    }
    click.echo("\n" + "\n".join(f"{title:<29}{value}" for title, value in lines.items()))
