"""`module_map` with a given map, against all pairs and triples of hits."""

from dataclasses import replace
from itertools import product

import numpy as np
import pytest

from gnnpipe.detector import layer_keys
from gnnpipe.errors import ConfigError, EventError
from gnnpipe.limits import Limits, applying_limits
from gnnpipe.models.module_map import ModuleMapModel
from gnnpipe.stages import ModuleMap
from gnnpipe.stages.misfit import measure_extents
from tests.support.barrel import RADII, VOLUME, columns_of, graph_of, random_hits

MODULES = 3  # In each layer.


def barrel_hits(count=150):
    hits = random_hits(count)
    return hits | {"module_id": np.random.default_rng(0).integers(MODULES, size=count, dtype=np.int32)}


def random_map(share=0.8, scale=1.0):
    """A share of the links from each layer to the next, each with cuts of its own."""
    random, hits = np.random.default_rng(1), barrel_hits()
    layer, module = np.divmod(np.arange(len(RADII) * MODULES), MODULES)
    doublets = np.argwhere(layer[:, None] + 1 == layer)
    doublets = doublets[random.random(len(doublets)) < share]
    triplets = np.argwhere(doublets[:, 1, None] == doublets[:, 0])
    triplets = triplets[random.random(len(triplets)) < share]

    def bounds(links, widths):
        return np.float32(scale * np.outer(widths, [-1, 1]) * random.uniform(0.3, 1, (len(links), len(widths), 2)))

    return ModuleMapModel(
        layer_keys(np.full(len(RADII), VOLUME), np.arange(len(RADII))),
        measure_extents(hits["r"], hits["z"], hits["layer_id"], len(RADII)),
        (layer << 32) + module,
        np.int32(doublets), bounds(doublets, [150, 0.3, 0.006, 0.5]),
        np.int32(triplets), bounds(triplets, [0.3, 0.1]),
    )  # fmt: skip


@pytest.fixture
def stage(tmp_path):
    def stage(model=None, **settings):
        (model or random_map()).save(tmp_path / "map.npz")
        return ModuleMap(model=tmp_path / "map.npz", **settings)

    return stage


def reference(hits, model):
    """The passing doublets, and those of them that are in a passing triplet."""
    r, phi, z, x, y = (hits[name].astype(float) for name in ("r", "phi", "z", "x", "y"))
    module, eta = hits["layer_id"] * MODULES + hits["module_id"], np.arcsinh(z / r)
    doublets, triplets = (
        {tuple(link): row for row, link in enumerate(each)} for each in (model.doublets, model.triplets)
    )

    def passes(values, bounds):
        return ((bounds[:, 0] <= values) & (values <= bounds[:, 1])).all()

    edges, kept = {}, set()
    for a, b in product(range(len(r)), repeat=2):
        if (link := doublets.get((module[a], module[b]))) is not None:
            dr, dphi = r[b] - r[a], np.angle(np.exp(1j * (phi[b] - phi[a])))
            if passes([z[a] - r[a] * (z[b] - z[a]) / dr, dphi, dphi / dr, eta[b] - eta[a]], model.doublet_bounds[link]):
                edges[a, b] = link
    for (a, b), (start, c) in product(edges, repeat=2):
        if b == start and (link := triplets.get((edges[a, b], edges[b, c]))) is not None:
            turns = [np.sin(np.angle((p[c] - p[b]) / (p[b] - p[a]))) for p in (x + 1j * y, r + 1j * z)]
            if passes(turns, model.triplet_bounds[link]):
                kept |= {(a, b), (b, c)}
    return sorted(edges), sorted(kept)


def test_it_equals_the_reference(context, run, stage):
    hits = barrel_hits()
    doublets, in_triplets = reference(hits, random_map())
    assert 50 < len(in_triplets) < len(doublets) - 50
    for triplets, expected in ((False, doublets), (True, in_triplets)):
        result, notes = run(graph_of(context, hits), stage(triplets=triplets))
        assert (sorted(map(tuple, result.edge_index.T.tolist())), notes) == (expected, {})


def test_the_edge_features_are_acts_six_across_the_seam(context, run, stage):
    phi = np.array([3.1, -3.1])
    hits = columns_of(RADII[:2] * np.cos(phi), RADII[:2] * np.sin(phi), [0, RADII[1]], [0, 1])
    result, _ = run(graph_of(context, hits), stage(random_map(1, 10), triplets=False))
    dr, dphi = (RADII[1] - RADII[0]) / 1000, 0.08319 / np.pi
    expected = [dr, dphi, RADII[1] / 1000, np.arcsinh(1), dphi / dr, dphi / dr * RADII[:2].mean() / 1000]
    np.testing.assert_allclose(result.edge_features, [expected], rtol=1e-3)
    assert result.edge_feature_names == ("dr", "dphi", "dz", "deta", "phislope", "rphislope")


def test_hits_on_unknown_modules_or_on_tracks_get_no_edges(context, run, stage):
    hits, track_id = barrel_hits(), (np.arange(150) >= 140).astype(np.int64)
    hits["module_id"][:3], hits["layer_id"][3] = (-1, 7, 2**31 - 1), 99
    graph = graph_of(context, hits, track_id=track_id)
    result, notes = run(graph, stage(random_map(1, 100), hits="unused"))
    assert (np.unique(result.edge_index).tolist(), notes) == (list(range(4, 140)), {"unknown_module_hits": 4})


@pytest.mark.parametrize(("count", "share"), [(0, 1), (1, 1), (150, 0)])
def test_no_hits_or_no_links_give_an_empty_graph(context, run, stage, count, share):
    result, _ = run(graph_of(context, barrel_hits(count)), stage(random_map(share)))
    assert (result.edge_index.shape, result.edge_features.shape) == ((2, 0), (0, 6))


def test_the_doublets_are_bounded_and_the_modules_needed(context, run, stage):
    hits = barrel_hits()
    with applying_limits(Limits(max_edges=10)), pytest.raises(EventError, match=r"limits\.max_edges"):
        run(graph_of(context, hits), stage())
    del hits["module_id"]
    with pytest.raises(EventError, match="lacks: module_id"):
        run(graph_of(context, hits), stage())


@pytest.mark.parametrize("name", list(vars(random_map())))
@pytest.mark.parametrize("damage", [lambda array: array[1:], lambda array: array * np.nan], ids=["short", "nan"])
def test_a_damaged_map_is_refused(tmp_path, name, damage):
    model = random_map(1)
    replace(model, **{name: damage(getattr(model, name))}).save(tmp_path / "map.npz")
    with pytest.raises(ConfigError, match="cannot be read as a module map"):
        ModuleMapModel.load(tmp_path / "map.npz")
