"""`gnnpipe scan`."""

import click


# Unknown options are taken as values, for the sake of negative numbers.
@click.command("scan", context_settings={"ignore_unknown_options": True})
@click.argument("run")
@click.argument("words", nargs=-1, metavar="[STAGE[.KEY]] [VALUES]...")
@click.option("--stage", "--set", "setting", metavar="STAGE[.KEY]", help="What to vary. By default, the last cut.")
@click.option("--values", "--range", "lists", multiple=True, help="Such as 0.1,0.3,0.5, or LOW:HIGH:COUNT.")
@click.option("--log", "logarithmic", is_flag=True, help="Space a range's values by equal factors.")
@click.option("--truth", metavar="EVENTS", help="Events with truth. By default, the run's input.")
@click.option("--events", "--event", metavar="RANGES", help="Only these, such as 0-7,12. By default, all with dumps.")
@click.option("--device", default="auto", metavar="auto|cpu|cuda[:N]", help="Where the stages run.")
@click.option("--threads", type=click.IntRange(1), help="Bounds every thread pool.")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object instead of a table.")
def command(
    run: str,
    words: tuple[str, ...],
    setting: str | None,
    lists: tuple[str, ...],
    logarithmic: bool,
    truth: str | None,
    events: str | None,
    device: str,
    threads: int | None,
    as_json: bool,
) -> None:
    """Give edges, efficiency and fakes over a range of a cut or limit.

    RUN is the output folder of gnnpipe run --dump, and is only read. Each event goes on from the dump before the
    stage, so no earlier stage runs again. Any other setting can be varied too.

    \b
      gnnpipe scan out rest_cut 0.1:0.9:9
      gnnpipe scan out soft_tracks.min_hits 3,5,7
    """
    from gnnpipe.errors import ConfigError, EventError
    from gnnpipe.event import EventRanges
    from gnnpipe.inspection.labels import find_truth
    from gnnpipe.inspection.scan_values import find_setting, parse_values, split_words, usual_values
    from gnnpipe.inspection.target import find_run
    from gnnpipe.inspection.text import json_text, page

    if unknown := [word for word in words if word.startswith("--")]:
        raise click.NoSuchOption(unknown[0].partition("=")[0])
    folder, inside = find_run(run)
    setting, values = split_words(setting, [*words], [*lists])
    stage, key = find_setting(folder, setting)
    values = parse_values(values, type(stage.settings.get(key)) is int, logarithmic)
    wanted = EventRanges.parse(events) if events else EventRanges.of(folder.events if inside is None else [inside])
    if not (numbers := [number for number in folder.events if number in wanted]):
        raise ConfigError(f"{run} has none of the events; it has {EventRanges.of(folder.events)}")
    labels = find_truth(folder, truth)
    if truth is not None and not labels.keys() & set(numbers):
        raise ConfigError(f"{truth} has none of the events of {run}")

    from gnnpipe.cli.terminal import plain_console, progress_bar, showing_log
    from gnnpipe.inspection.scan import Scan, find_starts, most_edges, scan_lines

    starts, console = find_starts(folder, stage, numbers), plain_console(stderr=True)
    values = values or usual_values(stage, key, lambda: most_edges(starts))
    with showing_log(console), progress_bar(console, "events") as progress:
        report = Scan(folder, stage, key, values, starts, device, threads).run(labels, progress)
    click.echo(json_text(report) if as_json else page(scan_lines(report)))
    if report.failed:
        raise EventError(page(f"the figures leave out {name}: {cause}" for name, cause in report.failed.items()))
