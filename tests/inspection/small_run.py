import json
from dataclasses import replace

import numpy as np
from click.testing import CliRunner

from gnnpipe.cli import main
from gnnpipe.graph.hits import FEATURE_NAMES
from gnnpipe.io.snapshot import Snapshot
from gnnpipe.kernels.edges.layers import ALONG_Z
from gnnpipe.kernels.edges.window import MAX_SLOPE_X, MIN_SLOPE_X
from gnnpipe.models.line_graph.file import GateModel
from gnnpipe.models.windows import WindowsModel, open_bounds
from tests.evaluation.toy import toy_event

BIG = 2**60  # Hit i has the id BIG + i, which no float can hold.
STAGES = """
stages:
  - {type: sigmoid}
  - {type: score_cut, name: "cut[b]", cut: 0.5}
  - {type: edge_limit, name: limit, max_edges: 11, keep: best}
  - {type: best_first, min_hits: 3}
"""
# Particle 1 (hits 0-3) is found, 2 (4-7) is cut in two, and 3 (8-11) is cut in two by the limit. The noise hit 16
# takes the place of particle 4's (12-15) last hit.
SCORES = {
    (0, 1): 0.99, (1, 2): 0.98, (2, 3): 0.97,
    (4, 5): 0.96, (5, 6): 0.2, (6, 7): 0.95,
    (8, 9): 0.94, (9, 10): 0.6, (10, 11): 0.93,
    (12, 13): 0.92, (13, 14): 0.91, (14, 15): 0.7, (14, 16): 0.8,
}  # fmt: skip


def small_event():
    event, truth = toy_event([*np.repeat([1, 2, 3, 4], 4), 0], layers=[*np.tile([1, 2, 3, 4], 4), 4], number=7)
    ids = BIG + np.arange(17)
    return replace(event, hits={**event.hits, "hit_id": ids}), replace(truth, hit_id=ids)


def small_graph(event):
    x, y = event.hits["x"], event.hits["y"]
    scores = np.array(list(SCORES.values()))[:, None]
    return Snapshot(
        hits={**event.hits, "r": np.hypot(x, y), "phi": np.arctan2(y, x)},
        feature_names=FEATURE_NAMES,
        edge_index=np.array(list(SCORES)).T,
        scores=np.log(scores / (1 - scores)).astype(np.float32),
        score_kind="logits",
    )


def save_windows(folder, max_z0=100, trajectory=ALONG_Z):
    layers, pairs = (1 << 32) + np.arange(1, 4), np.array([[0, 1], [1, 2]], np.int32)
    variances, response = np.full((3, 2, 4), 1e-5, np.float32), np.tile(np.float32([1, 0]), (len(layers) + 1, 1))
    gate, bounds = GateModel(layers, pairs, variances, 10, response, trajectory), open_bounds(2)
    if trajectory.frame.is_planar:
        bounds[:, [MIN_SLOPE_X, MAX_SLOPE_X]] = -0.1, 0.1
    else:
        bounds[:, :8] = 0.1, 0.01, -max_z0, max_z0, 0, 1000, -1000, 1000
    WindowsModel(bounds, np.tile(np.float32([-1, 1]), (4, 2, 1)), gate).save(folder / "windows.npz")


def gnnpipe(*words, status=0):
    result = CliRunner().invoke(main, list(map(str, words)))
    assert result.exit_code == status, result.output
    assert "unexpected" not in result.stderr
    return result


def report(*words, status=0):
    """Also prints it as text, which must not fail either."""
    assert gnnpipe(*words, status=status).stdout

    def refuse(constant):
        raise AssertionError(f"{constant} is not JSON")

    return json.loads(gnnpipe(*words, "--json", status=status).stdout, parse_constant=refuse)


def dump(runs, position, run="dumped"):
    (folder,) = (runs / run / "dump/event000000007").glob(f"{position:02d}-*")
    return folder


def contents(folder):
    return {path: (path.stat().st_mtime_ns, path.stat().st_size) for path in folder.rglob("*")}
