"""gnnpipe as the track finder in an ACTS sequence.

ACTS simulates muons in its generic detector, gnnpipe finds their tracks, and ACTS's Kalman fitter fits them.

    pip install ".[acts]"
    python examples/acts_sequence.py out/
    gnnpipe evaluate out out
"""

import argparse
import json
from pathlib import Path

import acts
import acts.examples
import acts.examples.json
from acts.examples import reconstruction, simulation

from gnnpipe.acts import TrackFinder

u = acts.UnitConstants
LEVEL = acts.logging.WARNING
# TrackML's pixels, short strips and long strips: their volumes, and their resolutions in mm along a module's two axes.
RESOLUTIONS = {(7, 8, 9): (0.015, 0.015), (12, 13, 14): (0.023, 0.35), (16, 17, 18): (0.035, 3.1)}


def add_simulation(sequencer, geometry, field, particles, folder):
    """Measurements and spacepoints in all layers. They are also written to `folder`, with their truth."""
    random = acts.examples.RandomNumbers(seed=7)
    simulation.addParticleGun(
        sequencer,
        simulation.MomentumConfig(1 * u.GeV, 5 * u.GeV, transverse=True),
        simulation.EtaConfig(-2.5, 2.5, uniform=True),
        particleConfig=simulation.ParticleConfig(particles, acts.PdgParticle.eMuon, randomizeCharge=True),
        rnd=random,
    )
    simulation.addFatras(sequencer, geometry, field, rnd=random, outputDirCsv=folder)
    smearing = write_smearing(folder / "smearing.json")
    simulation.addDigitization(sequencer, geometry, field, smearing, rnd=random, outputDirCsv=folder)
    sequencer.addAlgorithm(
        acts.examples.SpacePointMaker(
            level=LEVEL,
            trackingGeometry=geometry,
            inputMeasurements="measurement_subset",
            outputSpacePoints="spacepoints",
            geometrySelection=[acts.GeometryIdentifier(volume=volume) for group in RESOLUTIONS for volume in group],
        )
    )
    sequencer.addWriter(
        acts.examples.CsvSpacePointWriter(level=LEVEL, inputSpacePoints="spacepoints", outputDir=str(folder))
    )


def write_smearing(path):
    entries = []
    for volumes, sigmas in RESOLUTIONS.items():
        axes = [{"index": axis, "type": "Gauss", "mean": 0, "stddev": sigma} for axis, sigma in enumerate(sigmas)]
        entries += [{"volume": volume, "value": {"smearing": axes}} for volume in volumes]
    kind = {"format-version": 0, "value-identifier": "digitization-configuration"}
    path.write_text(json.dumps({"acts-geometry-hierarchy-map": kind, "entries": entries}))
    return path


def add_reconstruction(sequencer, geometry, field, config):
    """From `spacepoints` to the fitted `kf_tracks`."""
    sequencer.addAlgorithm(TrackFinder(config, inputSpacePoints="spacepoints", outputProtoTracks="found"))
    sequencer.addAlgorithm(
        acts.examples.ProtoTracksToParameters(
            level=LEVEL,
            geometry=geometry,
            magneticField=field,
            inputSpacePoints="spacepoints",
            inputProtoTracks="found",
            outputProtoTracks="seeded",
            outputSeeds="seeds",
            outputParameters="estimatedparameters",
        )
    )
    reconstruction.addKalmanTracks(sequencer, geometry, field, inputProtoTracks="seeded")


def run(folder, config="trackml", events=3, particles=100, threads=1):
    folder.mkdir(parents=True, exist_ok=True)
    detector = acts.examples.GenericDetector(logLevel=LEVEL)
    geometry, field = detector.trackingGeometry(), acts.ConstantBField(acts.Vector3(0, 0, 2 * u.T))
    sequencer = acts.examples.Sequencer(events=events, numThreads=threads, logLevel=LEVEL, outputDir=str(folder))
    add_simulation(sequencer, geometry, field, particles, folder)
    add_reconstruction(sequencer, geometry, field, config)
    sequencer.addWriter(
        acts.examples.CsvTrackWriter(
            level=LEVEL,
            inputTracks="kf_tracks",
            inputMeasurementParticlesMap="measurement_particles_map",
            outputDir=str(folder),
            fileName="tracks_kf.csv",
        )
    )
    sequencer.run()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path, help="where ACTS writes the events and the fitted tracks")
    parser.add_argument("--config", default="trackml", help="a gnnpipe config, or a shipped one's name")
    parser.add_argument("--events", type=int, default=3)
    parser.add_argument("--particles", type=int, default=100)
    parser.add_argument("--threads", type=int, default=1, help="the sequencer's")
    run(**vars(parser.parse_args()))
