"""Stages and events small enough to work out on paper, for the tests of configs, the pipeline and runs."""

import json
from dataclasses import replace
from pathlib import Path
from typing import ClassVar

import numpy as np
import yaml
from click.testing import CliRunner
from pyarrow import csv, parquet

from gnnpipe import ConfigError, Event, Gives, Graph, Needs, Stage
from gnnpipe.cli import main
from gnnpipe.io.readers.trackml import write_event
from gnnpipe.io.tracks.tables import read_tracks

BIG = 2**53 + 1
TRACKS = {frozenset({70, 5, BIG}), frozenset({11, 12, 3})}


class Pairs(Stage):
    """Joins every hit to every hit of the next layer."""

    type = "pairs"

    @property
    def needs(self):
        return Needs(columns=("layer_id",), edges=False)

    @property
    def gives(self):
        return Gives(edges=True)

    def __call__(self, graph, context):
        host = graph.snapshot(context)
        layer = host.hits["layer_id"]
        edges = np.array(np.nonzero(layer[:, None] + 1 == layer))
        return Graph.from_snapshot(replace(host, edge_index=edges, scores=None, score_kind=None), context)


class Level(Stage):
    """The logit is the number in the model file, less the edge's rise in z."""

    type = "level"

    model: Path
    _bias: float = 0.0

    @property
    def gives(self):
        return Gives(scores="logits")

    def load(self, context):
        self._bias = float(self.model.read_text())

    def __call__(self, graph, context):
        host = graph.snapshot(context)
        start, end = host.hits["z"][host.edge_index]
        scores = (self._bias - np.abs(end - start)).astype(np.float32)[:, None]
        return Graph.from_snapshot(replace(host, scores=scores, score_kind="logits"), context)


class Hook(Stage):
    """Calls whatever a test has put in `Hook.action`."""

    type = "hook"
    action: ClassVar = staticmethod(lambda graph, context: None)

    def __call__(self, graph, context):
        Hook.action(graph, context)
        return graph


class Picky(Hook):
    def load(self, context):
        raise ConfigError("it takes no such device")


def toy_event(number=0, lone_hits=1):
    """Two interleaved tracks of three hits, at z = 0 and z = 10, and hits that belong to neither."""
    layer = np.array([2, 1, 1, 3, 2, 3] + [9] * lone_hits)
    z = np.array([0, 10, 0, 10, 10, 0] + [50 + hit for hit in range(lone_hits)])
    hits = {
        "hit_id": np.array([5, 11, 70, 3, 12, BIG, *range(100, 100 + lone_hits)], np.int64),
        "x": (30 * layer).astype(np.float32),
        "y": z.astype(np.float32),
        "z": z.astype(np.float32),
        "volume_id": np.full(len(z), 8, np.int32),
        "layer_id": layer.astype(np.int32),
        "module_id": np.arange(len(z), dtype=np.int32),
    }
    return Event(number, hits)


def toy_stages():
    return [
        {"type": "tests.toy:Pairs"},
        {"type": "tests.toy:Level", "model": "bias.txt"},
        {"type": "sigmoid"},
        {"type": "score_cut", "name": "the_cut", "cut": 0.5},
        {"type": "connected_components"},
    ]


def members(tracks):
    """Each track as the set of its hit ids."""
    return {frozenset(tracks.hit_id[tracks.track_id == label].tolist()) for label in set(tracks.track_id) - {0}}


class Project:
    """A folder with a config, its model, and events 1 to 3, where event n has 6 + n hits."""

    def __init__(self, folder):
        self.folder, self.events, self.out = folder, folder / "events", folder / "out"
        self.config = folder / "toy.yaml"
        (folder / "bias.txt").write_text("4")
        self.write_config(toy_stages())
        for number in (1, 2, 3):
            write_event(self.events, toy_event(number, number))

    def write_config(self, stages, **keys):
        self.config.write_text(yaml.safe_dump({"input": "events", "output": "out", **keys, "stages": stages}))

    def with_hook(self, monkeypatch, action):
        """Run `action` in a stage just before the track builder."""
        stages = toy_stages()
        self.write_config([*stages[:-1], {"type": "tests.toy:Hook"}, stages[-1]])
        monkeypatch.setattr(Hook, "action", staticmethod(action))

    def run(self, *arguments, status=0, config=None):
        result = CliRunner().invoke(main, ["run", str(config or self.config), *map(str, arguments)])
        assert result.exit_code == status, result.output
        return result

    def summary(self, out=None):
        return json.loads(((out or self.out) / "summary.json").read_text())

    def tracks(self, number, out=None):
        return members(read_tracks((out or self.out) / f"event{number:09d}-tracks.csv"))

    def tracks_bytes(self, out=None):
        return {path.name: path.read_bytes() for path in (out or self.out).glob("*-tracks.csv")}

    def table(self, name="tracks", out=None):
        """The rows of a run's data set, or of its CSV files with the events' numbers put first, in order of event."""
        if files := sorted((out or self.out).glob(f"{name}/*.parquet")):
            rows = [tuple(row.values()) for file in files for row in parquet.read_table(file).to_pylist()]
            return sorted(rows, key=lambda row: row[0])
        files = sorted((out or self.out).glob(f"event*-{name}.csv"))
        return [(int(file.name[5:14]), *row.values()) for file in files for row in csv.read_csv(file).to_pylist()]

    def dumps(self, number, out=None):
        return sorted(path.name for path in (out or self.out).glob(f"dump/event{number:09d}/*"))

    def stamps(self, pattern="**/*"):
        """Changes if a file is written again, even with the same bytes."""
        files = (path for path in self.out.glob(pattern) if path.is_file() and path.suffix != ".lock")
        return {path: (path.stat().st_ino, path.stat().st_mtime_ns, path.read_bytes()) for path in files}


def write_bare_graph(folder, scores=None):
    """Five nodes in a chain, as another program would save them."""
    folder.mkdir(parents=True)
    np.save(folder / "node_features.npy", np.zeros((5, 2), np.float32))
    np.save(folder / "edge_index.npy", np.array([[0, 1, 2, 3], [1, 2, 3, 4]]))
    if scores is not None:
        np.save(folder / "scores.npy", np.array(scores, np.float32))
    return folder
