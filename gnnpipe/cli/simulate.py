"""gnnpipe simulate"""

import math
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from gnnpipe.errors import ConfigError
from gnnpipe.simulation.settings import Settings

EVENT_NUMBERS = 10**9


def _not_nan(_: click.Context, __: click.Parameter, value: float) -> float:
    if math.isnan(value):  # It would pass any range check.
        raise click.BadParameter("nan is not a number.")
    return value


def _share(name: str, text: str, most: float = 1) -> Callable[[Callable[..., None]], Callable[..., None]]:
    default = getattr(Settings, name)
    return click.option(f"--{name}", type=click.FloatRange(0, most), callback=_not_nan, default=default, help=text)


@click.command("simulate", context_settings={"show_default": True})
@click.argument("folder", metavar="DIR", type=click.Path(file_okay=False, path_type=Path))
@click.option("--events", type=click.IntRange(min=1), default=1, help="How many events.")
@click.option("--first-event", type=click.IntRange(min=0), default=0, help="The number of the first one.")
@click.option(
    "--particles",
    type=click.IntRange(min=1),
    default=Settings.particles,
    help="Charged particles from the beam line in each event; each brings about 15 hits in all.",
)
@click.option("--seed", type=click.IntRange(min=0), default=Settings.seed, help="Another seed gives other events.")
@click.option(
    "--field",
    type=click.Choice(["mixed", "solenoid", "uniform"]),
    default=Settings.field,
    help="TrackML's solenoid and read-out, or a uniform 2 T with Gaussian errors. Mixed: 70% solenoid.",
)
@click.option(
    "--beam",
    type=click.Choice(["mixed", "wide", "narrow"]),
    default=Settings.beam,
    help="The luminous region: sigma z of 55 or 5.5 mm. Mixed: 80% wide.",
)
@_share("noise", "The share of hits that are noise.", most=0.9)
@_share("inefficiency", "The chance that a module misses a particle.")
@click.option(
    "--secondaries/--no-secondaries",
    default=Settings.secondaries,
    help="Decays in flight, and nuclear interactions that end tracks early.",
)
@_share("clean", "The share of uniform-field events that have no noise, no missed hits and no secondaries.")
@click.option("--compress", is_flag=True, help="Write .csv.gz files.")
@click.option("--overwrite", is_flag=True, help="Replace events that are in DIR already.")
def command(folder: Path, events: int, first_event: int, compress: bool, overwrite: bool, **physics: Any) -> None:
    """Simulate labelled events into DIR, in TrackML's layout.

    An event depends only on its number and the settings, so a run can be split with --first-event, and the same
    command resumes one that was interrupted. Needs the pyacts package.
    """
    from gnnpipe.event import event_name
    from gnnpipe.io.readers.modules import detectors_in
    from gnnpipe.simulation.detector import Detector
    from gnnpipe.simulation.events import simulate_event
    from gnnpipe.simulation.folder import record_of, save, save_geometry, unfinished

    if first_event + events > EVENT_NUMBERS:
        raise ConfigError("Event numbers have at most nine digits: lower --first-event or --events")
    settings = Settings(**physics)
    wanted = range(first_event, first_event + events)
    numbers = wanted if overwrite else unfinished(folder, wanted, settings)
    if numbers or not detectors_in(folder):
        detector = Detector()
        _require_writable(folder)
        save_geometry(folder, detector.geometry, overwrite=overwrite)
        for done, number in enumerate(numbers, 1):
            start = time.perf_counter()
            event, truth = simulate_event(detector, settings, number)
            record = record_of(settings, number)
            save(folder, event, truth, record, compress=compress)
            click.echo(
                f"[{done}/{len(numbers)}] {event_name(number)}: {len(event):,} hits, {record['field']} field, "
                f"{record['beam']} beam, {time.perf_counter() - start:.1f} s",
                err=True,
            )
    click.echo(f"{folder}: {len(numbers)} simulated, {events - len(numbers)} already there")


def _require_writable(folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise ConfigError(f"{folder}: cannot write there ({error.strerror}); choose another folder") from error
