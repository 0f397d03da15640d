"""A full simulated event against TrackML's event 21000. With `pytest -s` this prints the table of the docs."""

import numpy as np
import pandas as pd
import pytest
from scipy.spatial import KDTree

from gnnpipe.graph.hits import cluster_sizes


def tables(event, truth, hits_of_particle):
    source = truth.particles
    particles = pd.DataFrame(
        {"pt": source.pt, "eta": source.eta, "origin": source.production_radius, "vz": source.vertex[:, 2]},
        source.particle_id,
    )
    hits = pd.DataFrame({**event.hits, "particle": truth.particle_id}).join(particles, on="particle")
    hits["r"] = np.hypot(hits.x, hits.y)
    hits["layer"] = hits.volume_id * 100 + hits.layer_id
    hits[["size_u", "size_v"]] = cluster_sizes(event.hits["hit_id"], event.cells).T
    hits["charge"] = hits.hit_id.map(pd.Series(event.cells.value).groupby(event.cells.hit_id).sum())
    particles["pixel_layers"] = hits[hits.volume_id < 10].groupby("particle").layer.nunique()
    particles["hits"] = hits_of_particle.reindex(particles.index, fill_value=0)
    return hits, particles[particles.pt > 0.15]


def triplets(hits):
    """For each three successive layers of a track: the field that its curvature implies, and its kink times pT."""
    hits = (
        hits.assign(reach=np.hypot(hits.r, hits.z - hits.vz))
        .sort_values("reach")
        .drop_duplicates(["particle", "layer"])
    )
    hits = hits.sort_values("particle", kind="stable")
    point, z = (hits.x + 1j * hits.y).to_numpy(complex), hits.z.to_numpy(float)
    step, rise = np.diff(point), np.diff(z)
    curvature = np.abs(2 * np.sin(np.angle(step[1:] / step[:-1])) / np.abs(point[2:] - point[:-2]))
    kink = np.abs(np.diff(np.arctan2(np.abs(step), rise)))
    middle = hits.iloc[1:-1]
    middle = middle.assign(field=curvature * middle.pt / 0.2998e-3, kink=1000 * kink * middle.pt)
    return middle[hits.particle.to_numpy()[2:] == hits.particle.to_numpy()[:-2]]


def figures(event, truth, hits_of_particle):
    """Each figure, with the relative difference allowed."""
    hits, particles = tables(event, truth, hits_of_particle)
    prompt, displaced = particles[particles.origin < 0.1], particles[particles.origin >= 0.1]
    hard = hits[(hits.pt > 1) & (hits.origin < 0.1)]
    bends = triplets(hard)
    outer = bends[bends.r > 200]
    crossed = pd.crosstab(hard.particle, hard.layer) > 0
    holes = pd.concat(
        ~crossed[layer][crossed[layer - 2] & crossed[layer + 2]] for layer in (804, 806, 1304, 1306, 706, 906)
    )
    soft = triplets(hits[(hits.pt < 0.5) & (hits.origin < 0.1) & (hits.volume_id < 10)])
    targets = particles[(particles.pt > 0.9) & (particles.pixel_layers >= 3)]
    second = hits[hits.layer == 804]
    gap = KDTree(second[["x", "y", "z"]]).query(second[second.pt > 0.9][["x", "y", "z"]], 2)[0][:, 1]
    clusters = {
        "pixel barrel": hits[hits.volume_id == 8],
        "pixel discs": hits[hits.volume_id.isin([7, 9])],
        "pixel noise": hits[(hits.volume_id < 10) & (hits.particle == 0)],
    }
    volumes = {"pixel barrel": [8], "pixel discs": [7, 9], "short strips": [12, 13, 14], "long strips": [16, 17, 18]}
    return {
        "hits": (len(hits), 0.04),
        **{f"hits, {name}": (hits.volume_id.isin(ids).sum(), 0.08) for name, ids in volumes.items()},
        "hits, innermost layer": ((hits.layer == 802).sum(), 0.06),
        "hits, strip discs next to the barrel": (hits.layer.isin([1212, 1402, 1612, 1802]).sum(), 0.25),
        "noise share, innermost layer": ((hits.particle[hits.layer == 802] == 0).mean(), 0.4),
        "noise share, pixels": ((hits.particle[hits.volume_id < 10] == 0).mean(), 0.1),
        "prompt particles": (len(prompt), 0.05),
        "prompt: median pT, GeV": (prompt.pt.median(), 0.05),
        "prompt: share above 1 GeV": ((prompt.pt > 1).mean(), 0.1),
        "prompt: share beyond eta 3": ((prompt.eta.abs() > 3).mean(), 0.12),
        "prompt: mean hits": (prompt.hits.mean(), 0.04),
        "prompt: share under 7 hits": ((prompt.hits < 7).mean(), 0.25),
        "displaced particles": (len(displaced), 0.12),
        "displaced: median pT, GeV": (displaced.pt.median(), 0.1),
        "displaced: median production radius, mm": (displaced.origin.median(), 0.3),
        "displaced: mean hits": (displaced.hits.mean(), 0.12),
        "pixel targets: share from beyond r = 1 mm": ((targets.origin > 1).mean(), 0.3),
        "pixel targets: share in three layers": ((targets.pixel_layers == 3).mean(), 0.3),
        "pixel targets: share with a hit within 1 mm, second layer": ((gap < 1).mean(), 0.5),
        "hard: hits a layer": (len(hard) / crossed.to_numpy().sum(), 0.03),
        "hard: share of layers missed": (holes.mean(), 0.6),
        "hard: median kink x pT, pixel barrel, mrad GeV": (bends.kink[bends.volume_id == 8].median(), 0.25),
        "hard: median kink x pT, pixel discs, mrad GeV": (bends.kink[bends.volume_id.isin([7, 9])].median(), 0.15),
        "hard: median kink x pT, short-strip barrel, mrad GeV": (bends.kink[bends.volume_id == 13].median(), 0.15),
        "below 0.5 GeV: median kink x pT, pixel barrel, mrad GeV": (soft.kink[soft.volume_id == 8].median(), 0.2),
        "below 0.5 GeV: 99th percentile of the same": (soft.kink[soft.volume_id == 8].quantile(0.99), 0.5),
        **{
            f"{name}: mean {label}": (cluster[column].mean(), 0.05)
            for name, cluster in clusters.items()
            for column, label in (("size_u", "cells along u"), ("size_v", "cells along v"), ("charge", "charge"))
        },
        **{
            f"hard: bending field near z = {z} mm, T": (outer.field[(outer.z.abs() - z).abs() < 150].median(), allowed)
            for z, allowed in ((0, 0.02), (1500, 0.05), (1800, 0.05), (2550, 0.25))
        },
    }


def test_simulation_resembles_trackml(real, simulated, shared):
    folder = shared / "data/trackml/full"
    # The real truth leaves the strip hits of soft particles unlabelled, but their number is known.
    counts = pd.read_csv(folder / "event000021000-particles.csv.gz", index_col="particle_id").nhits
    real = figures(*real, counts)
    event, truth = simulated
    simulated = figures(event, truth, pd.Series(truth.particle_id).value_counts())
    for name, (value, _) in real.items():
        shown = (f"{each:,}" if each > 1000 else f"{each:.3g}" for each in (value, simulated[name][0]))
        print("|", " | ".join([name, *shown]), "|")
    assert {name: value for name, (value, _) in simulated.items()} == {
        name: pytest.approx(value, rel=allowed) for name, (value, allowed) in real.items()
    }
