"""Can a network tell TrackML's clusters from simulated ones? With `pytest -s` this prints the figures of the docs."""

import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.stats import mannwhitneyu

from gnnpipe.event import GEOMETRY_COLUMNS
from gnnpipe.graph.hits import cluster_sizes

FEATURES = ["slope_u", "slope_v", "size_u", "size_v", "barrel"]
PIXELS = "volume_id < 10"
KINDS = {
    "pixels, prompt, above 1 GeV": f"{PIXELS} and origin < 1 and pt > 1",
    "pixels, prompt, softer": f"{PIXELS} and origin < 1 and pt <= 1",
    "pixels, displaced": f"{PIXELS} and origin >= 1",
    "pixels, noise": f"{PIXELS} and particle == 0",
    "short strips, above 1 GeV": "10 < volume_id < 15 and pt > 1",
    "long strips, above 1 GeV": "volume_id > 15 and pt > 1",
}
MOST_HITS = 8000


def clusters(event, truth):
    """Each hit's size, and its slopes to its module: of the chord to the next layer, or else of the line from 0."""
    source = truth.particles
    particles = pd.DataFrame(
        {"pt": source.pt, "origin": source.production_radius, "vz": source.vertex[:, 2]}, source.particle_id
    )
    hits = pd.DataFrame({**event.hits, "particle": truth.particle_id}).join(particles, on="particle")
    hits[["size_u", "size_v"]] = np.log(cluster_sizes(event.hits["hit_id"], event.cells).T)
    hits["barrel"] = hits.volume_id.isin([8, 13, 17])
    hits["reach"] = np.hypot(np.hypot(hits.x, hits.y), hits.z - hits.vz)
    path = hits[hits.particle > 0].sort_values("reach").drop_duplicates(["particle", "volume_id", "layer_id"])
    # TrackML's truth does not follow soft particles out of the pixels, so no chord may.
    steps = path.groupby([path.particle, path.volume_id < 10])[["x", "y", "z"]]
    chord = steps.diff(-1).fillna(steps.diff()).reindex(hits.index)
    chord = chord.fillna(hits[["x", "y", "z"]]).to_numpy(float)
    module = event.geometry.rows_of(*(event.hits[name] for name in GEOMETRY_COLUMNS))
    local = event.geometry.local_direction(module, chord)
    hits[["slope_u", "slope_v"]] = np.arcsinh(3 * local[:, :2] / (local[:, 2:] + 1e-9))
    return hits.drop(hits.index[hits.particle > 0].difference(path.index))


def separation(first, second):
    """The area under the ROC curve of a small network, on the half of the hits that it was not trained on."""
    count = min(len(first), len(second), MOST_HITS)
    hits = pd.concat([each.sample(count, random_state=0) for each in (first, second)])
    inputs, label = torch.tensor(hits[FEATURES].to_numpy(np.float32)), (torch.arange(2 * count) < count).float()
    # A particle's hits resemble each other, so they stay on one side.
    trained = torch.tensor(pd.factorize(hits.particle.where(hits.particle > 0, -hits.hit_id))[0] % 2 == 0)
    torch.manual_seed(0)
    layers = [torch.nn.Linear(len(FEATURES), 32), torch.nn.Tanh(), torch.nn.Linear(32, 16), torch.nn.Tanh()]
    network = torch.nn.Sequential(*layers, torch.nn.Linear(16, 1), torch.nn.Flatten(0))
    optimiser = torch.optim.Adam(network.parameters(), 0.02)
    for _ in range(150):
        optimiser.zero_grad()
        torch.nn.functional.binary_cross_entropy_with_logits(network(inputs[trained]), label[trained]).backward()
        optimiser.step()
    score, is_first = network(inputs[~trained]).detach().numpy(), label[~trained].numpy() > 0
    return mannwhitneyu(score[is_first], score[~is_first]).statistic / is_first.sum() / (~is_first).sum()


@pytest.fixture(scope="module")
def samples(real, simulated, shared, detector):
    script = runpy.run_path(str(Path(__file__).parents[2] / "scripts/mix_real_tracks.py"))
    tracks = pd.read_parquet(next(shared.glob("data/trackml/above-1gev/*.parquet")), filters=[("event_id", "=", 21002)])
    mixed = script["mix"](*simulated, {name: tracks[name].to_numpy() for name in tracks}, detector.geometry)
    return {"TrackML": clusters(*real), "simulated": clusters(*simulated), "mixed in": clusters(*mixed)}


@pytest.mark.parametrize(
    ("sample", "kind"),
    [*(("TrackML", kind) for kind in KINDS), *(("mixed in", kind) for kind in KINDS if "GeV" in kind)],
)
def test_real_clusters_look_simulated(samples, sample, kind):
    area = separation(samples[sample].query(KINDS[kind]), samples["simulated"].query(KINDS[kind]))
    print(f"\n{sample}; {kind}: {area:.2f}")
    assert area < 0.57


def test_the_network_would_notice_a_drift_of_the_wrong_sign(samples):
    real, simulated = (samples[name].query("volume_id == 8 and origin < 1") for name in ("TrackML", "simulated"))
    mirrored = simulated.assign(slope_u=-simulated.slope_u)
    area = separation(real, mirrored)
    print(f"\nwrong sign: {area:.2f}")
    assert area > 0.65
