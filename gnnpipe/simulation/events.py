"""Simulates one event in TrackML's detector: collisions, transport, nuclear cascades, read-out and noise."""

import numpy as np

from gnnpipe.detector import Geometry
from gnnpipe.event import Array, Cells, Event
from gnnpipe.simulation.collisions import boosted_jets, collide, displaced_pions, squeezed
from gnnpipe.simulation.detector import Crossings, Detector
from gnnpipe.simulation.nuclear import interact
from gnnpipe.simulation.particles import joined
from gnnpipe.simulation.readout import Clusters, Readout, joined_clusters
from gnnpipe.simulation.scattering import scatter
from gnnpipe.simulation.settings import BEAM_SIGMA_Z, Settings, random_stream
from gnnpipe.truth import NOISE, Particles, Truth

GENERATIONS = 5


def simulate_event(detector: Detector, settings: Settings, number: int) -> tuple[Event, Truth]:
    settings = settings.applied(number)
    particles, crossings = _follow_particles(detector, settings, number)

    # The two fields stand for two kinds of sample: TrackML's, and those of ACTS's own examples.
    readout = Readout(detector.geometry, channels=settings.field == "solenoid")
    random = random_stream(settings.seed, number, "readout")
    missed = random.random(len(crossings.particle)) < settings.inefficiency
    crossings = crossings.select(readout.responds(crossings) & ~missed)
    measured = readout.measure(random, crossings)
    noise = readout.noise(random, round(len(measured) * settings.noise / (1 - settings.noise)))
    particle_id = np.concatenate([particles.particle_id[crossings.particle], np.full(len(noise), NOISE)])
    return labelled_event(number, detector.geometry, joined_clusters([measured, noise]), particle_id, particles)


def labelled_event(
    number: int, geometry: Geometry, clusters: Clusters, particle_id: Array, particles: Particles
) -> tuple[Event, Truth]:
    """Number the hits by module and position, so that neither ids nor row order tell where a hit came from."""
    position = clusters.position.astype(np.float32)
    order = np.lexsort((*position.T, clusters.module))
    module = clusters.module[order]
    hit_id = np.arange(1, len(order) + 1, dtype=np.int64)
    hits = {
        "hit_id": hit_id,
        **{name: position[order, axis] for axis, name in enumerate("xyz")},
        "volume_id": geometry.volume_id[module],
        "layer_id": geometry.layer_id[module],
        "module_id": geometry.module_id[module],
    }
    owner = hit_id[np.argsort(order)][clusters.hit]
    rows = np.lexsort((*clusters.channel.T, owner))
    cells = Cells(
        owner[rows], clusters.channel[rows, 0], clusters.channel[rows, 1], clusters.value[rows].astype(np.float32)
    )
    return Event(number, hits, cells, geometry), Truth(hit_id, particle_id[order].astype(np.int64), particles)


def _follow_particles(detector: Detector, settings: Settings, number: int) -> tuple[Particles, Crossings]:
    trackml = settings.field == "solenoid"
    random = random_stream(settings.seed, number, "particles")
    sigma_z = BEAM_SIGMA_Z[settings.beam]
    displaced = displaced_pions(random_stream(settings.seed, number, "displaced"), settings.displaced, sigma_z)
    jets = boosted_jets(random_stream(settings.seed, number, "jets"), settings.jets, sigma_z)
    particles = joined([collide(random, settings.particles, sigma_z, decays=settings.secondaries), displaced, jets])
    if settings.wedge < 1:
        particles = squeezed(particles, settings.wedge)
    generations: list[Particles] = []
    parts: list[Crossings] = []
    while len(particles.charge) and len(generations) < (GENERATIONS if settings.secondaries else 1):
        crossings = detector.transport(particles, settings.field, int(random.integers(2**31)), scattering=not trackml)
        if trackml:
            crossings = scatter(random, particles, crossings, detector.geometry)
        earlier = sum(len(generation.charge) for generation in generations)
        generations.append(particles)
        if settings.secondaries:
            crossings, particles = interact(random, particles, crossings, detector.geometry, cascade=earlier > 0)
        parts.append(crossings._replace(particle=crossings.particle + earlier))
    return joined(generations), Crossings(*map(np.concatenate, zip(*parts, strict=True)))
