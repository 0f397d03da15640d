#!/usr/bin/env python3
"""Put real TrackML tracks into simulated events, for training. See docs/simulation.md."""

from pathlib import Path

import click
import numpy as np
import pyarrow.parquet

from gnnpipe.detector import Geometry
from gnnpipe.errors import ConfigError, GnnpipeError
from gnnpipe.event import GEOMETRY_COLUMNS, Array, Event
from gnnpipe.io.checks import rows_of
from gnnpipe.io.readers.labelled import find_labelled
from gnnpipe.simulation.detector import CENTRAL_FIELD_TESLA, GEV_PER_TESLA_MM, Detector
from gnnpipe.simulation.events import labelled_event
from gnnpipe.simulation.folder import read_record, save, save_geometry
from gnnpipe.simulation.particles import PION, charged, joined, select
from gnnpipe.simulation.readout import Clusters, Readout, joined_clusters
from gnnpipe.simulation.record import RECORD_VERSION
from gnnpipe.truth import NOISE, Particles, Truth

Columns = dict[str, Array]

COLUMNS = ["event_id", "x", "y", "z", "volume_id", "layer_id", "particle_id", "pt", "lx", "ly"]
# The real sample holds every particle above this pT, in GeV, and was made with this field and beam.
REAL_MIN_PT = 1.0
REAL_CONDITIONS = ("solenoid", "wide")
# One matching event in this many stays as it is, so that simulated hard tracks are seen in these conditions too.
UNMIXED_EVERY = 6

RADIUS_PER_GEV = 1 / (GEV_PER_TESLA_MM * CENTRAL_FIELD_TESLA)
# In mm. A prompt track starts within this radius and points back to the luminous region.
PROMPT_FIRST_RADIUS, PROMPT_D0, PROMPT_Z0 = 80.0, 1.5, 250.0
# In mm. Two hits closer than this in the transverse plane give a poor direction.
LEVER_ARM = 20.0
# In mm. Beyond this |z| the field is too weak to tell a track's charge.
STRONG_FIELD_Z = 1900.0


def estimate_origin(points: Array, pt: float) -> tuple[Array, Array, int]:
    """A track's vertex, momentum and charge, from its pT and its hits [N,3] in any order."""
    points = _in_flight_order(points)
    transverse, z = points[:, 0] + 1j * points[:, 1], points[:, 2]
    first, radius = transverse[0], RADIUS_PER_GEV * pt
    reach = np.abs(transverse - first)
    second = int(np.argmax(reach >= min(LEVER_ARM, reach.max())))
    if reach[second] < 1:  # The hits coincide, so the particle is taken to come from the centre.
        vertex = np.zeros(3) if abs(first) < PROMPT_FIRST_RADIUS else points[0] * (1 - 1 / abs(first))
        return vertex, points[0] * pt / abs(first), 1

    charge = _charge(transverse[np.abs(z) <= max(STRONG_FIELD_Z, abs(z[second]))])
    half_turn = np.arcsin(min(reach[second] / (2 * radius), 1))
    heading = (transverse[second] - first) / reach[second] * np.exp(1j * charge * half_turn)
    slope = (z[second] - z[0]) / (2 * radius * half_turn)
    centre = first - 1j * charge * radius * heading  # Positive particles turn clockwise.
    turn = np.angle(-centre / (first - centre))
    z0 = z[0] - slope * radius * abs(turn)
    if abs(first) < PROMPT_FIRST_RADIUS and abs(abs(centre) - radius) < PROMPT_D0 and abs(z0) < PROMPT_Z0:
        heading *= np.exp(1j * turn)
        return np.array([0, 0, z0]), pt * np.array([heading.real, heading.imag, slope]), charge
    direction = np.array([heading.real, heading.imag, slope])
    return points[0] - direction / np.linalg.norm(direction), pt * direction, charge


def _in_flight_order(points: Array) -> Array:
    """Sort the hits along the line from the innermost to the farthest, since hard tracks never turn back."""
    innermost = points[np.argmin(np.hypot(points[:, 0], points[:, 1]))]
    farthest = points[np.argmax(np.linalg.norm(points - innermost, axis=1))]
    return np.asarray(points[np.argsort(points @ (farthest - innermost), kind="stable")])


def _charge(transverse: Array) -> int:
    """The charge follows from the side of the chord that the hits lie on. A short track is extended to the beam."""
    if abs(transverse[-1] - transverse[0]) < 3 * LEVER_ARM:
        transverse = np.concatenate([[0], transverse])
    offsets = transverse - transverse[0]
    return 1 if (offsets * np.conj(offsets[-1])).imag.sum() > 0 else -1


def real_particles(position: Array, particle_row: Array, pt: Array) -> Particles:
    """`pt` is each hit's own, which changes along a track: the innermost hit's is nearest to that at the vertex."""
    outwards = np.argsort(np.hypot(position[:, 0], position[:, 1]), kind="stable")
    tracks = (outwards[particle_row[outwards] == row] for row in range(particle_row.max() + 1))
    origins = (estimate_origin(position[hits], float(pt[hits[0]])) for hits in tracks)
    vertex, momentum, charge = (np.array(column) for column in zip(*origins, strict=True))
    return charged(np.full(len(charge), PION), charge, vertex, momentum)


def nearest_modules(geometry: Geometry, volume_id: Array, layer_id: Array, positions: Array) -> Array:
    """The row of the module of each hit's layer that is closest to the hit."""
    rows = np.zeros(len(positions), dtype=np.int64)
    for volume, layer in np.unique(np.column_stack([volume_id, layer_id]), axis=0):
        hits = np.flatnonzero((volume_id == volume) & (layer_id == layer))
        candidates = np.flatnonzero((geometry.volume_id == volume) & (geometry.layer_id == layer))
        rows[hits] = candidates[np.argmin(geometry.distance(candidates, positions[hits, None]), axis=1)]
    return rows


def clusters_of(event: Event, geometry: Geometry, kept: Array) -> Clusters:
    """The clusters of the hits for which `kept` is true."""
    cells = event.cells
    assert cells is not None
    hit = rows_of(cells.hit_id, event.hits["hit_id"])
    return Clusters(
        module=geometry.rows_of(*(event.hits[name][kept] for name in GEOMETRY_COLUMNS)),
        position=np.column_stack([event.hits[name][kept] for name in "xyz"]),
        hit=(np.cumsum(kept) - 1)[hit[kept[hit]]],
        channel=np.column_stack([cells.ch0, cells.ch1])[kept[hit]],
        value=cells.value[kept[hit]],
    )


def mix(event: Event, truth: Truth, real: Columns, geometry: Geometry) -> tuple[Event, Truth]:
    """The event with its hard particles replaced by the real ones, whose clusters keep their true extents."""
    position = np.column_stack([real[name] for name in "xyz"]).astype(np.float64)
    real_row = np.unique(real["particle_id"], return_inverse=True)[1]
    soft = select(truth.particles, truth.particles.pt <= REAL_MIN_PT)
    particles = joined([soft, real_particles(position, real_row, real["pt"])])

    # TrackML numbers its endcap modules differently, which would mark the real hits.
    module = nearest_modules(geometry, real["volume_id"], real["layer_id"], position)
    size = np.round(np.column_stack([real["lx"], real["ly"]]) / geometry.pitch[module])
    random = np.random.default_rng(event.number)
    real_clusters = Readout(geometry, channels=True).of_sizes(random, module, position, size)

    noise = truth.particle_id == NOISE
    kept = noise | np.isin(truth.particle_id, soft.particle_id)
    soft_id = np.where(noise, NOISE, np.searchsorted(soft.particle_id, truth.particle_id) + 1)[kept]
    clusters = joined_clusters([clusters_of(event, geometry, kept), real_clusters])
    particle_id = np.concatenate([soft_id, len(soft.charge) + real_row + 1])
    return labelled_event(event.number, geometry, clusters, particle_id, particles)


def read_real(path: Path) -> Columns:
    try:
        table = pyarrow.parquet.read_table(path, columns=COLUMNS)
    except pyarrow.ArrowException as error:
        raise ConfigError(f"{path}: not a Parquet file with the columns {', '.join(COLUMNS)}") from error
    if not len(table):
        raise ConfigError(f"{path}: there are no hits in it")
    return {name: table[name].to_numpy() for name in COLUMNS}


def mix_folder(simulated: Path, parquet: Path, out: Path) -> None:
    if out.exists() and any(out.iterdir()):
        raise ConfigError(f"{out} is not empty; choose another folder")
    sources, real, geometry = find_labelled(simulated), read_real(parquet), Detector().geometry
    real_events = np.unique(real["event_id"])
    matching = used = 0
    for source in sources:
        record = read_record(simulated, source.number)
        if record is None or record.get("version") != RECORD_VERSION or "real_event" in record:
            raise ConfigError(f"{source.path} does not come straight from gnnpipe simulate")
        event, truth = source.read()
        if event.cells is None:
            raise ConfigError(f"{source.path} has lost its cells; run gnnpipe simulate again")
        # Mixing would remove the added particles, which are all above 1 GeV, and real tracks fill no wedge.
        is_plain = [record["settings"][key] for key in ("displaced", "jets", "wedge")] == [0, 0, 1]
        suits = is_plain and (record["field"], record["beam"]) == REAL_CONDITIONS
        if suits and (matching := matching + 1) % UNMIXED_EVERY:
            real_event = int(real_events[used % len(real_events)])
            rows = real["event_id"] == real_event
            event, truth = mix(event, truth, {name: column[rows] for name, column in real.items()}, geometry)
            record |= {"real_event": real_event}
            used += 1
        if source is sources[0]:
            save_geometry(out, geometry)
        save(out, event, truth, record, compress=source.path.suffix == ".gz")
        click.echo(f"{source.name}: {'mixed' if 'real_event' in record else 'unchanged'}", err=True)
    click.echo(f"{out}: {used} events mixed, {len(sources) - used} unchanged")


@click.command()
@click.argument("simulated", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.argument("parquet", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.argument("out", type=click.Path(file_okay=False, path_type=Path))
def main(simulated: Path, parquet: Path, out: Path) -> None:
    """Copy the events of SIMULATED to OUT, in some replacing the particles above 1 GeV by real ones from PARQUET."""
    try:
        mix_folder(simulated, parquet, out)
    except GnnpipeError as error:
        click.echo(f"Error: {error}", err=True)
        raise SystemExit(error.exit_status) from error


if __name__ == "__main__":
    main()
