#!/usr/bin/env python3
"""ACTS simulates events, and its combinatorial Kalman filter (CKF) reconstructs and times them. See docs/results.md."""

import json
import tempfile
from pathlib import Path
from typing import Any

import acts
import acts.examples as ex
import acts.examples.json
import click
import numpy as np
import pandas as pd
from acts.examples import reconstruction as reco
from acts.examples.simulation import addDigitization, addFatras

u = acts.UnitConstants
QUIET = acts.logging.FATAL
BARCODE = [f"particle_id_{part}" for part in ("pv", "sv", "part", "gen", "subpart")]
# Resolution in mm along the two local axes: pixels, short strips, long strips.
RESOLUTION = {(7, 8, 9): (0.01443, 0.01443), (12, 13, 14): (0.02309, 0.34641), (16, 17, 18): (0.03464, 3.11769)}
# The pT spectrum of TrackML's primaries above 0.15 GeV, as quantiles.
QUANTILE = [0, 0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.98, 0.99, 0.997, 0.9995, 1]
PT = [0.15, 0.185, 0.214, 0.271, 0.334, 0.404, 0.483, 0.571, 0.694, 0.884, 1.284, 1.752, 2.49, 3.23, 5.8, 14.5, 45]
# Tuned for these events: settings like those of ACTS's own example find only 71%.
PRESETS = {
    "fast": {"seed_pt": 0.5, "track_pt": 0.4, "seeds_per_hit": 1},
    "deep": {"seed_pt": 0.25, "track_pt": 0.125, "seeds_per_hit": 3},
}
RECONSTRUCTION = "SpacePointMaker|Seeding|ParamsEstimation|TrackFinding|Ambiguity"


def generate(rng: np.random.Generator, n: int) -> pd.DataFrame:
    """Charged primaries from 200 vertices, flat in |eta| < 4."""
    vertex = np.sort(rng.choice(200, n, p=rng.dirichlet([1.3] * 200)))
    vx, vy, vz = (rng.normal(size=(200, 3)) * [0.015, 0.015, 55])[vertex].T
    pt = np.exp(np.interp(rng.random(n), QUANTILE, np.log(PT)))
    eta, phi = rng.uniform(-4, 4, n), rng.uniform(-np.pi, np.pi, n)
    kind, q = rng.choice(5, n, p=[0.81, 0.11, 0.065, 0.01, 0.005]), rng.choice([-1, 1], n)
    table = pd.DataFrame(dict(zip(BARCODE, [vertex + 1, 0, np.arange(1, n + 1), 0, 0], strict=True)))
    return table.assign(
        particle_type=np.array([211, 321, 2212, -11, -13])[kind] * q, process=0, vx=vx, vy=vy, vz=vz, vt=0,
        px=pt * np.cos(phi), py=pt * np.sin(phi), pz=pt * np.sinh(eta),
        m=np.array([0.13957, 0.493677, 0.938272, 0.000511, 0.105658])[kind], q=q,
    )  # fmt: skip


def with_jets(rng: np.random.Generator, table: pd.DataFrame, jets: int) -> pd.DataFrame:
    """Add jets of 100 pions, from 2 to 100 GeV and 0.02 wide in eta and phi."""
    parts, n = [table], 100
    for _ in range(jets):
        axis_eta, axis_phi, z = rng.uniform(-2, 2), rng.uniform(-np.pi, np.pi), rng.normal(0, 55)
        pt = np.exp(rng.uniform(np.log(2), np.log(100), n))
        eta, phi, q = rng.normal(axis_eta, 0.02, n), rng.normal(axis_phi, 0.02, n), rng.choice([-1, 1], n)
        parts.append(table.iloc[np.zeros(n, int)].assign(
            particle_type=211 * q, q=q, m=0.13957, vx=0, vy=0, vz=z,
            px=pt * np.cos(phi), py=pt * np.sin(phi), pz=pt * np.sinh(eta),
        ))  # fmt: skip
    table = pd.concat(parts, ignore_index=True)
    return table.assign(particle_id_part=table.index + 1)


def digitization_config() -> str:
    entries = [
        {"volume": volume, "value": {"smearing": [
            {"index": axis, "mean": 0.0, "stddev": sigma, "type": "Gauss"} for axis, sigma in enumerate(sigmas)
        ]}}
        for volumes, sigmas in RESOLUTION.items() for volume in volumes
    ]  # fmt: skip
    header = {"format-version": 0, "value-identifier": "digitization-configuration"}
    return json.dumps({"acts-geometry-hierarchy-map": header, "entries": entries})


class TrackWriter(ex.IAlgorithm):
    """Writes each track's hits, outliers left out."""

    def __init__(self, folder: Path) -> None:
        super().__init__("TrackWriter", QUIET)
        self.folder = folder
        self.tracks = ex.ReadDataHandle(self, ex.ConstTrackContainer, "tracks")
        self.tracks.initialize("ambi_tracks")

    def execute(self, context: Any) -> Any:
        rows = [
            (ex.IndexSourceLink.fromSourceLink(state.uncalibratedSourceLink).index() + 1, number)
            for number, track in enumerate(self.tracks(context.eventStore), 1)
            for state in track.trackStatesReversed
            if state.typeFlags.isMeasurement and not state.typeFlags.isOutlier
        ]
        path = self.folder / f"event{context.eventNumber:09d}-tracks.csv"
        pd.DataFrame(rows, columns=["hit_id", "track_id"]).to_csv(path, index=False)
        return ex.ProcessCode.SUCCESS


def add_ckf(sequencer: Any, geometry: Any, field: Any, seed_pt: float, track_pt: float, seeds_per_hit: float) -> None:
    pixels = [acts.GeometryIdentifier(volume=volume) for volume in (7, 8, 9)]
    sequencer.addAlgorithm(ex.SpacePointMaker(
        level=QUIET, trackingGeometry=geometry, inputMeasurements="measurement_subset",
        outputSpacePoints="spacepoints", geometrySelection=pixels,
    ))  # fmt: skip
    sequencer.addAlgorithm(ex.GridTripletSeedingAlgorithm(
        level=QUIET, inputSpacePoints="spacepoints", outputSeeds="seeds", bFieldInZ=2 * u.T, minPt=seed_pt,
        cotThetaMax=27.3, impactMax=0.5, interactionPointCut=True, rMax=200.0, zMin=-2000.0, zMax=2000.0,
        rMinMiddle=35.0, rMaxMiddle=170.0, deltaRMin=5.0, deltaRMinTop=5.0, deltaRMinBottom=5.0,
        deltaRMax=110.0, deltaRMaxTop=110.0, deltaRMaxBottom=110.0, collisionRegionMin=-200.0,
        collisionRegionMax=200.0, maxSeedsPerSpM=seeds_per_hit, sigmaScattering=3.0, radLengthPerSeed=0.05,
    ))  # fmt: skip
    sequencer.addAlgorithm(ex.TrackParamsEstimationAlgorithm(
        level=QUIET, inputSeeds="seeds", outputTrackParameters="estimatedparameters", outputSeeds="estimatedseeds",
        trackingGeometry=geometry, magneticField=field, particleHypothesis=acts.ParticleHypothesis.pion,
        initialSigmas=[1.0, 1.0, u.degree, u.degree, 0.0, u.ns], initialSigmaQoverPt=0.1,
        initialSigmaPtRel=0.1, initialVarInflation=[1.0] * 6,
    ))  # fmt: skip
    reco.addCKFTracks(
        sequencer, geometry, field,
        reco.TrackSelectorConfig(pt=(track_pt, None), loc0=(-4.0, 4.0), nMeasurementsMin=6, maxHoles=2, maxOutliers=2),
        reco.CkfConfig(chi2CutOffMeasurement=15.0, chi2CutOffOutlier=25.0, numMeasurementsCutOff=1,
                       seedDeduplication=True, stayOnSeed=True),
        writeTrackSummary=False, writePerformance=False, logLevel=QUIET,
    )  # fmt: skip
    ambiguity = reco.AmbiguityResolutionConfig(maximumSharedHits=3, maximumIterations=10**6, nMeasurementsMin=6)
    reco.addAmbiguityResolution(sequencer, ambiguity, writeTrackSummary=False, writePerformance=False)


def to_trackml(source: Path, target: Path, event: str) -> None:
    def read(part: str) -> pd.DataFrame:
        return pd.read_csv(source / f"{event}-{part}.csv", dtype={"geometry_id": "uint64"})

    particles, measurements = read("particles_simulated"), read("measurements")
    particles = particles.sort_values("particle_id_part", kind="stable")
    particles["particle_id"] = np.arange(1, len(particles) + 1)
    links = read("measurement-simhit-map").set_index("measurement_id").hit_id
    simulated = read("hits").merge(particles, how="left", on=BARCODE).iloc[links[measurements.measurement_id]]
    geometry = measurements.geometry_id.to_numpy()
    hits = pd.DataFrame({
        "hit_id": measurements.measurement_id + 1,
        "x": measurements.global_x, "y": measurements.global_y, "z": measurements.global_z,
        "volume_id": geometry >> 56, "layer_id": geometry >> 36 & 0xFFF, "module_id": geometry >> 8 & 0xFFFFF,
    })  # fmt: skip
    truth = simulated.reset_index(drop=True).assign(hit_id=hits.hit_id)
    if np.hypot(truth.tx - hits.x, truth.ty - hits.y).max() > 50:
        raise RuntimeError(f"{event}: hits and truth are out of step")
    particles["nhits"] = particles.particle_id.map(truth.particle_id.value_counts()).fillna(0).astype(int)
    tables = {
        "hits": hits,
        "truth": truth[["hit_id", "particle_id", "tx", "ty", "tz", "tpx", "tpy", "tpz"]],
        "particles": particles[["particle_id", "particle_type", "vx", "vy", "vz", "px", "py", "pz", "q", "nhits"]],
    }
    for part, table in tables.items():
        table.to_csv(target / f"{event}-{part}.csv", index=False, float_format="%.7g")


def run(out: Path, preset: str, seed: int, events: int, particles: int, jets: int, scratch: Path) -> None:
    names = [f"event{number:09d}" for number in range(events)]
    for number, name in enumerate(names):
        rng = np.random.default_rng([seed, number])
        with_jets(rng, generate(rng, particles), jets).to_csv(scratch / f"{name}-particles.csv", index=False)
    (scratch / "digitization.json").write_text(digitization_config())

    detector = ex.GenericDetector(logLevel=QUIET)
    geometry, field = detector.trackingGeometry(), acts.ConstantBField(acts.Vector3(0, 0, 2 * u.T))
    sequencer = ex.Sequencer(
        events=events,
        numThreads=1,
        logLevel=QUIET,
        trackFpes=False,
        outputDir=str(scratch),
        outputTimingFile="time.csv",
    )
    # An algorithm's random stream depends on its position, so reconstruction is added last.
    random, csv = ex.RandomNumbers(seed=seed), scratch / "csv"
    sequencer.addReader(ex.CsvParticleReader(
        level=QUIET, inputDir=str(scratch), inputStem="particles", outputParticles="particles_generated"
    ))  # fmt: skip
    addFatras(sequencer, geometry, field, rnd=random, inputParticles="particles_generated", pMin=0.1 * u.GeV,
              enableInteractions=True, outputDirCsv=csv)  # fmt: skip
    addDigitization(sequencer, geometry, field, digiConfigFile=scratch / "digitization.json", rnd=random,
                    doMerge=False, outputDirCsv=csv)  # fmt: skip
    tracks = out / f"ckf-{preset}"
    if preset in PRESETS:
        tracks.mkdir(parents=True, exist_ok=True)
        add_ckf(sequencer, geometry, field, **PRESETS[preset])
        sequencer.addAlgorithm(TrackWriter(tracks))
    sequencer.run()

    (out / "events").mkdir(parents=True, exist_ok=True)
    for name in names:
        to_trackml(csv, out / "events", name)
    if preset in PRESETS:
        timing = pd.read_csv(scratch / "time.csv")
        seconds = timing.time_perevent_s[timing.identifier.str.contains(RECONSTRUCTION)].sum()
        (tracks / "timing.json").write_text(json.dumps({"seconds_per_event": round(seconds, 3)}) + "\n")


@click.command(context_settings={"show_default": True})
@click.argument("out", type=click.Path(file_okay=False, path_type=Path))
@click.option("--ckf", "preset", type=click.Choice([*PRESETS, "none"]), default="fast")
@click.option("--seed", type=click.IntRange(min=0), default=42, help="No shipped model was trained on seed 42.")
@click.option("--events", type=click.IntRange(min=1), default=5)
@click.option("--particles", type=click.IntRange(min=1), default=10_000)
@click.option("--jets", type=click.IntRange(min=0), default=0, help="Further jets of 100 hard pions.")
def main(out: Path, preset: str, seed: int, events: int, particles: int, jets: int) -> None:
    """Write OUT/events in TrackML's layout, and the CKF's tracks and timing.json in OUT/ckf-PRESET.

    The time is that of seeding, finding with its fit, and resolving ambiguities, on one thread. A seed gives the same
    events under every preset. It needs pyacts and pandas.
    """
    with tempfile.TemporaryDirectory() as folder:
        run(out, preset, seed, events, particles, jets, Path(folder))


if __name__ == "__main__":
    main()
