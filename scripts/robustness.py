#!/usr/bin/env python3
"""How a config's tracks hold up in other conditions. See docs/simulation.md."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import click
import numpy as np

from gnnpipe import Config, Event, GnnpipeError, load_config
from gnnpipe.batch.run import run_batch
from gnnpipe.evaluation.evaluate import Options, evaluate
from gnnpipe.evaluation.text import rate_text
from gnnpipe.event import GEOMETRY_COLUMNS, Array, Cells
from gnnpipe.simulation.detector import Detector
from gnnpipe.simulation.events import simulate_event
from gnnpipe.simulation.folder import record_of, save, save_geometry, unfinished
from gnnpipe.simulation.settings import Settings
from gnnpipe.tensor.heap import keep_freed_memory
from gnnpipe.truth import Truth
from scripts.markdown_table import markdown_table

Labelled = tuple[Event, Truth]

TRAINING_SEED = 1
DEAD_SHARE = 0.05
# In rad. It is no symmetry of the detector.
ANGLE = 1.0
FIGURES = ("eff_1", "eff_0.9", "eff_0", "perfect_1", "fake", "score")


def selected(event: Event, truth: Truth, keep: Array) -> Labelled:
    hits = {name: column[keep] for name, column in event.hits.items()}
    owned = np.isin(event.cells.hit_id, hits["hit_id"])
    cells = Cells(**{name: column[owned] for name, column in vars(event.cells).items()})
    return replace(event, hits=hits, cells=cells), Truth(truth.hit_id[keep], truth.particle_id[keep], truth.particles)


def with_dead_modules(event: Event, truth: Truth) -> Labelled:
    dead = np.random.default_rng(event.number).permutation(len(event.geometry)) < DEAD_SHARE * len(event.geometry)
    return selected(event, truth, ~dead[event.geometry.rows_of(*(event.hits[name] for name in GEOMETRY_COLUMNS))])


def rotated(event: Event, truth: Truth) -> Labelled:
    """The modules turn too, so that the hits stay on them and keep their shapes."""
    turn = np.array([[np.cos(ANGLE), np.sin(ANGLE), 0], [-np.sin(ANGLE), np.cos(ANGLE), 0], [0, 0, 1]])
    position = np.float32(np.column_stack([event.hits[name] for name in "xyz"]) @ turn)
    hits = {**event.hits, **dict(zip("xyz", position.T, strict=True))}
    geometry = replace(event.geometry, centre=event.geometry.centre @ turn, axes=event.geometry.axes @ turn)
    particles = replace(truth.particles, vertex=truth.particles.vertex @ turn, momentum=truth.particles.momentum @ turn)
    return replace(event, hits=hits, geometry=geometry), replace(truth, particles=particles)


def without_cells(event: Event, truth: Truth) -> Labelled:
    return replace(event, cells=Cells(**{name: column[:0] for name, column in vars(event.cells).items()})), truth


@dataclass(frozen=True)
class Variant:
    title: str
    settings: Callable[[Settings], Settings] = lambda nominal: nominal
    change: Callable[[Event, Truth], Labelled] = lambda event, truth: (event, truth)


VARIANTS = {
    "nominal": Variant("nominal"),
    "half-pile-up": Variant("half the pile-up", lambda old: replace(old, particles=max(old.particles // 2, 1))),
    "double-pile-up": Variant("twice the pile-up", lambda old: replace(old, particles=2 * old.particles)),
    "dead-modules": Variant(f"{DEAD_SHARE:.0%} dead modules", change=with_dead_modules),
    # The setting is a share of all hits; this doubles their number.
    "double-noise": Variant("twice the noise", lambda old: replace(old, noise=2 * old.noise / (1 + old.noise))),
    "rotated": Variant(f"rotated in φ by {ANGLE:g} rad", change=rotated),
    "narrow-beam": Variant("narrow luminous region", lambda old: replace(old, beam="narrow")),
    "no-cells": Variant("no cluster shapes", change=without_cells),
}


def make_events(
    folder: Path, variant: Variant, nominal: Settings, count: int, volumes: list[int] | None, detector: Detector
) -> None:
    settings = variant.settings(nominal)
    for number in unfinished(folder, range(count), settings):
        event, truth = simulate_event(detector, settings, number)
        if volumes is not None:
            event, truth = selected(event, truth, np.isin(event.hits["volume_id"], volumes))
        event, truth = variant.change(event, truth)
        save_geometry(folder, event.geometry)
        save(folder, event, truth, record_of(settings, number), compress=False)


def measure(config: Config, events: Path, output: Path, overwrite: bool) -> list[str]:
    """A row of the table: hits an event, then FIGURES."""
    paths = {"input": events, "output": output, "detector": None, "from_stage": None}
    summary = run_batch(config.model_copy(update=paths), overwrite=overwrite).summary
    report = evaluate(events, output, Options(dumps=False))
    if summary["failed"] or report["failed"]:
        raise GnnpipeError(f"some events of {events} failed: {summary['failed'] or report['failed']}")
    hits = np.mean([event["hits"] for event in summary["per_event"]])
    return [f"{hits:,.0f}", *(rate_text(report[key]) for key in FIGURES)]


def table(rows: dict[str, list[str]]) -> str:
    lines = [["variant", "hits", *FIGURES], *([title, *row] for title, row in rows.items())]
    return markdown_table(lines, text_columns=1)


@click.command(context_settings={"show_default": True})
@click.argument("config_file", metavar="CONFIG")
@click.argument("work", type=click.Path(file_okay=False, path_type=Path))
@click.option("--events", type=click.IntRange(min=1), default=2, help="Events a variant.")
@click.option("--particles", type=click.IntRange(min=1), default=Settings.particles, help="In a nominal event.")
@click.option("--seed", type=click.IntRange(min=0), default=7, help=f"The shipped models trained on {TRAINING_SEED}.")
@click.option("--variant", "names", type=click.Choice(list(VARIANTS)), multiple=True, help="Only these.")
@click.option("--threads", type=click.IntRange(min=1), help="Bound every thread pool.")
@click.option("--overwrite", is_flag=True, help="Make the tracks again, as after retraining. The events are kept.")
def main(
    config_file: str,
    work: Path,
    events: int,
    particles: int,
    seed: int,
    names: tuple[str, ...],
    threads: int | None,
    overwrite: bool,
) -> None:
    """Simulate each variant in WORK, run CONFIG on it, and print the figures as a Markdown table.

    A config with `train.volumes` gets only those volumes' hits. Run again, this does only what is missing.
    """
    try:
        config = load_config(config_file, [f"threads={threads}"] if threads else [])
        keep_freed_memory()
        volumes = config.train.volumes if config.train else None
        # All that decides the events is in the folder's name, so other options never meet stale ones.
        sample = f"seed{seed}-{events}x{particles}" + ("-volumes" + "_".join(map(str, volumes)) if volumes else "")
        nominal, detector, rows = Settings(seed, particles, "solenoid", "wide"), Detector(), {}
        for name in names or VARIANTS:
            folder, variant = work.absolute() / sample / name, VARIANTS[name]
            make_events(folder / "events", variant, nominal, events, volumes, detector)
            rows[variant.title] = measure(config, folder / "events", folder / "tracks", overwrite)
            click.echo(f"{variant.title}: {' '.join(rows[variant.title])}", err=True)
    except GnnpipeError as error:
        click.echo(f"Error: {error}", err=True)
        raise SystemExit(error.exit_status) from error
    click.echo(table(rows))


if __name__ == "__main__":
    main()
