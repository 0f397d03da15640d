"""The report that compares several runs, or a run and another program's tracks."""

from collections.abc import Iterator
from pathlib import Path

from gnnpipe.errors import ConfigError
from gnnpipe.evaluation.compare import Comparison, compare_runs
from gnnpipe.evaluation.compare_text import COMPARISON_LEGEND, comparison_rows, letter
from gnnpipe.evaluation.evaluate import Options
from gnnpipe.evaluation.text import definitions, meaning, parameter_tables
from gnnpipe.event import EventRanges
from gnnpipe.inspection.labels import find_truth
from gnnpipe.io.run.finished import RunFolder, holds_a_run
from gnnpipe.report.markup import table, tag
from gnnpipe.report.page import Page, Part, caption, converted
from gnnpipe.report.track_charts import ERROR_BARS, comparison_charts, run_labels
from gnnpipe.report.training_page import holds_a_training

_MOST_LISTED = 200
_APART = "The runs' points are set slightly apart within each bin."


def compared(runs: list[Path], truth: str | None, events: EventRanges | None) -> Comparison:
    """The truth is read by the settings of the first run that has any. Raises ConfigError."""
    if trainings := list(filter(holds_a_training, runs)):
        raise ConfigError(f"{trainings[0]} is a training's folder; run its config.yaml, and compare that run's folder")
    folders: list[RunFolder | None] = [RunFolder(path) for path in runs if holds_a_run(path)]
    if not (labels := next(filter(None, (find_truth(folder, truth) for folder in folders or [None])), None)):
        raise ConfigError("a comparison needs truth, and no run's input has any; pass --truth EVENTS")

    def options(path: Path) -> Options:
        finished = RunFolder(path).events
        return Options(dumps=False, events=events, expected=EventRanges.of(finished) if finished else None)

    return compare_runs(list(labels.values()), runs, options)


def comparison_page(comparison: Comparison) -> Page:
    labels = run_labels(comparison)
    page = Page(", ".join(labels), list(comparison.warnings))
    for run in comparison.runs:
        failed = run.evaluation.failed.items()
        page.warnings += [f"{run.name}: {event} could not be scored: {cause}" for event, cause in failed]
    page.add_section("figures", "Figures", _figures_section(comparison))
    page.add_section(
        "efficiency", "Efficiency and fakes", [list(comparison_charts(comparison)), caption(ERROR_BARS, _APART)]
    )
    page.add_section("only", "Targets that only one run found", _only_found_section(comparison, labels))
    if fits := list(_fits_section(comparison, labels)):
        page.add_section("fits", "Fitted parameters", fits)
    return page


def _figures_section(comparison: Comparison) -> Iterator[Part]:
    runs, first = comparison.runs, comparison.runs[0].evaluation
    rows = [(letter(at), str(Path(run.name).absolute()), _speed(Path(run.name))) for at, run in enumerate(runs)]
    yield table(("run", "tracks", "time per event"), rows, 2)
    for at, region in enumerate(first.regions):
        (key, *header), figures = comparison_rows(comparison, at)
        explained = ([name, meaning(name, first), *cells] for name, *cells in figures)
        yield table([key, f"meaning, for the {region.name}", *header], explained, 2)
    yield caption(*definitions(first), COMPARISON_LEGEND)


def _speed(path: Path) -> str:
    summary = RunFolder(path).summary
    seconds = summary.get("seconds_per_event")
    return "-" if seconds is None else f"{seconds:.3g} s on {summary.get('device')}"


def _only_found_section(comparison: Comparison, labels: list[str]) -> Iterator[Part]:
    for label, run in zip(labels, comparison.runs, strict=True):
        rows = [
            [
                str(each.event),
                str(each.particle),
                *(f"{value:.2f}".replace("nan", "-") for value in (each.pt, each.eta)),
            ]
            for each in run.only_found[:_MOST_LISTED]
        ]
        listing = table(("event", "particle", "pT, GeV", "η"), rows, 0) if rows else None
        yield tag("details", tag("summary", f"{label} alone found {len(run.only_found):,}"), listing)
    yield caption(
        f"Each list has at most {_MOST_LISTED} targets, those with the highest pT first.",
        "gnnpipe explain RUN --event EVENT --particle PARTICLE says why a run of gnnpipe lost one.",
    )


def _fits_section(comparison: Comparison, labels: list[str]) -> Iterator[Part]:
    for label, run in zip(labels, comparison.runs, strict=True):
        if run.evaluation.parameters:
            yield tag("details", tag("summary", label), *map(converted, parameter_tables(run.evaluation)))
