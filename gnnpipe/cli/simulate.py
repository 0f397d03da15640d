"""gnnpipe simulate"""

import math
import tempfile
import time
from collections.abc import Callable
from dataclasses import fields
from pathlib import Path
from typing import Any

import click

from gnnpipe.errors import ConfigError
from gnnpipe.simulation.settings import Settings, TelescopeSettings

EVENT_NUMBERS = 10**9
DETECTORS = {kind.detector: kind for kind in (Settings, TelescopeSettings)}


def _not_nan(_: click.Context, __: click.Parameter, value: Any) -> Any:
    if isinstance(value, float) and math.isnan(value):  # It would pass any range check.
        raise click.BadParameter("nan is not a number.")
    return value


def _setting(flag: str, values: Any, text: str) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """An option whose default comes from the detector's settings. Its help names the detectors that take it."""
    name = flag.removeprefix("--").partition("/")[0]
    defaults = [f"{detector}: {getattr(kind, name)}" for detector, kind in DETECTORS.items() if hasattr(kind, name)]
    return click.option(flag, type=values, default=None, callback=_not_nan, help=f"{text}  [{'; '.join(defaults)}]")


@click.command("simulate", context_settings={"show_default": True})
@click.argument("folder", metavar="DIR", type=click.Path(file_okay=False, path_type=Path))
@click.option(
    "--detector",
    type=click.Choice(list(DETECTORS)),
    default=Settings.detector,
    help="TrackML's collider detector, or a telescope of planes. Below, brackets give each detector's default.",
)
@click.option("--events", type=click.IntRange(min=1), default=1, help="How many events.")
@click.option("--first-event", type=click.IntRange(min=0), default=0, help="The number of the first one.")
@_setting("--particles", click.IntRange(min=1), "Charged particles from the beam in each event.")
@_setting("--seed", click.IntRange(min=0), "Another seed gives other events.")
@_setting("--noise", click.FloatRange(0, 0.9), "The share of hits that are noise.")
@_setting("--inefficiency", click.FloatRange(0, 1), "The chance that a sensor misses a particle.")
@_setting(
    "--field",
    click.Choice(["mixed", "solenoid", "uniform"]),
    "TrackML's solenoid and read-out, or a uniform 2 T with Gaussian errors. Mixed: 70% solenoid.",
)
@_setting(
    "--beam",
    click.Choice(["mixed", "wide", "narrow"]),
    "The luminous region: sigma z of 55 or 5.5 mm. Mixed: 80% wide.",
)
@_setting("--secondaries/--no-secondaries", bool, "Decays in flight, and nuclear interactions that end tracks early.")
@_setting("--clean", click.FloatRange(0, 1), "The share of uniform-field events without noise, holes or secondaries.")
@_setting("--displaced", click.IntRange(min=0), "Further pions of 1 to 20 GeV that start 10 to 400 mm from the beam.")
@_setting("--jets", click.IntRange(min=0), "Further narrow jets, each of about 90 pions of 1.5 to 100 GeV.")
@_setting("--wedge", click.FloatRange(0, 1, min_open=True), "The share of the azimuth that the particles fly into.")
@_setting("--planes", click.IntRange(3, 1000), "The number of planes.")
@_setting("--spacing", click.FloatRange(0, 1e5, min_open=True), "The distance between planes, in mm.")
@_setting("--axis", click.Choice(["x", "y", "z"]), "The direction of the beam.")
@_setting("--dipole", click.FloatRange(-100, 100), "A uniform field in tesla, along y (along z with --axis y).")
@_setting("--resolution", click.FloatRange(0, 100), "The Gaussian error of a hit, in mm.")
@_setting("--thickness", click.FloatRange(0, 100), "The silicon in each plane, in mm.")
@click.option("--compress", is_flag=True, help="Write .csv.gz files. Parquet files are always compressed.")
@click.option("--overwrite", is_flag=True, help="Replace events that are in DIR already.")
def command(
    folder: Path, detector: str, events: int, first_event: int, compress: bool, overwrite: bool, **options: Any
) -> None:
    """Simulate labelled events into DIR.

    An event depends only on its number and the settings, so a run can be continued with --first-event, and the same
    command resumes one that was interrupted. TrackML's detector needs the pyacts package; the telescope does not.
    """
    if first_event + events > EVENT_NUMBERS:
        raise ConfigError("Event numbers have at most nine digits: lower --first-event or --events")
    chosen = {name: value for name, value in options.items() if value is not None}
    if foreign := sorted(chosen.keys() - {field.name for field in fields(DETECTORS[detector])}):
        owner = next(name for name, kind in DETECTORS.items() if hasattr(kind, foreign[0]))
        raise ConfigError(f"--{foreign[0]} applies only to --detector {owner}")
    settings, wanted = DETECTORS[detector](**chosen), range(first_event, first_event + events)
    if isinstance(settings, TelescopeSettings):
        count = _simulate_telescope(folder, settings, wanted, overwrite=overwrite)
    else:
        count = _simulate_trackml(folder, settings, wanted, compress=compress, overwrite=overwrite)
    click.echo(f"{folder}: {count} simulated, {events - count} already there")


def _simulate_trackml(folder: Path, settings: Settings, wanted: range, *, compress: bool, overwrite: bool) -> int:
    from gnnpipe.event import event_name
    from gnnpipe.io.readers.modules import detectors_in
    from gnnpipe.simulation.detector import Detector
    from gnnpipe.simulation.events import simulate_event
    from gnnpipe.simulation.folder import record_of, save, save_geometry, unfinished

    _refuse_other_detector(folder, "simulation.json")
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
    return len(numbers)


def _simulate_telescope(folder: Path, settings: TelescopeSettings, wanted: range, *, overwrite: bool) -> int:
    from gnnpipe.simulation.telescope_folder import finished_events, write_events

    _refuse_other_detector(folder, "event*-hits.*")
    finished = set() if overwrite else finished_events(folder, settings)
    if missing := set(wanted) - finished:
        _require_writable(folder)
        # All events share their files, and simulating the earlier ones again is about as quick as reading them.
        write_events(folder, settings, sorted(finished | missing))
    return len(missing)


def _refuse_other_detector(folder: Path, pattern: str) -> None:
    if file := next(folder.glob(pattern), None):
        raise ConfigError(f"{folder} holds the events of another detector ({file.name}). Choose another folder")


def _require_writable(folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise ConfigError(f"{folder}: cannot write there ({error.strerror}); choose another folder") from error
