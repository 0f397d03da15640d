"""gnnpipe inside a real ACTS sequence."""

import json
import runpy
import sys
from importlib import import_module
from pathlib import Path

import acts
import acts.examples
import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

from gnnpipe import Config, ConfigError, Gives, Needs, Stage
from gnnpipe.acts import TrackFinder
from gnnpipe.cli import main
from gnnpipe.graph import Graph
from gnnpipe.stages.select import Sigmoid

EXAMPLE = Path(__file__).parents[1] / "examples/acts_sequence.py"


def test_the_kalman_fitter_gets_the_particles_tracks(tmp_path):
    """The sequencer also fails this for any floating-point exception that it traps."""
    runpy.run_path(str(EXAMPLE))["run"](tmp_path, events=2, particles=50, threads=2)

    for event in ("event000000000", "event000000001"):
        fitted = pd.read_csv(tmp_path / f"{event}-tracks_kf.csv")
        fitted["particle_id_part"] = fitted.particleId.str.extract(r"\|p=(\d+)").astype(int)
        both = fitted.merge(pd.read_csv(tmp_path / f"{event}-particles_simulated.csv"))
        errors = both.pT / np.hypot(both.px, both.py) - 1
        assert both.particle_id_part[(both.truthMatchProbability > 0.9) & (errors.abs() < 0.1)].nunique() >= 48
        assert errors.abs().median() < 0.02
        assert both["chi2/ndf"].median() < 2

    result = CliRunner().invoke(main, ["evaluate", str(tmp_path), str(tmp_path), "--json"])
    report = json.loads(result.stdout)
    assert (report["events"], report["targets_1"], report["fake"]) == (2, 100, 0)
    assert min(report["eff_1"], report["hit_efficiency"]) > 0.95


class OneTrackAVolume(Stage):
    type = "one_track_a_volume"

    @property
    def needs(self):
        return Needs(edges=False)

    @property
    def gives(self):
        return Gives(tracks=True)

    def __call__(self, graph, context):
        track_id = context.upload(context.download(graph.hits["volume_id"]).astype(np.int64))
        return Graph(graph.hits, graph.feature_names, graph.edge_index, track_id=track_id)


class Spacepoints(acts.examples.IAlgorithm):
    """Each event's are given as (x, volume, measurements)."""

    def __init__(self, events):
        super().__init__("Spacepoints", acts.logging.FATAL)
        self.events = events
        self.handle = acts.examples.WriteDataHandle(self, acts.SpacePointContainer, "Spacepoints")
        self.handle.initialize("points")

    def execute(self, context):
        columns = acts.SpacePointColumns
        points = acts.SpacePointContainer(columns.SourceLinks | columns.X | columns.Y | columns.Z)
        for x, volume, measurements in self.events[context.eventNumber]:
            point, place = points.createSpacePoint(), acts.GeometryIdentifier(volume=volume, layer=2, sensitive=1)
            point.x, point.y, point.z = x, 0, 0
            point.assignSourceLinks(
                [acts.examples.IndexSourceLink(place, each).toSourceLink() for each in measurements]
            )
        self.handle(context, points)
        return acts.examples.ProcessCode.SUCCESS


class Prototracks(acts.examples.IAlgorithm):
    def __init__(self):
        super().__init__("Prototracks", acts.logging.FATAL)
        self.events = []
        self.handle = acts.examples.ReadDataHandle(self, acts.examples.ProtoTrackContainer, "Prototracks")
        self.handle.initialize("found")

    def execute(self, context):
        self.events.append([list(track) for track in self.handle(context.eventStore)])
        return acts.examples.ProcessCode.SUCCESS


def find(folder, *events):
    sequencer = acts.examples.Sequencer(
        events=len(events), numThreads=1, logLevel=acts.logging.FATAL, outputDir=str(folder)
    )
    config, found = Config(stages=(OneTrackAVolume(),), device="cpu"), Prototracks()
    sequencer.addAlgorithm(Spacepoints(events))
    sequencer.addAlgorithm(TrackFinder(config, inputSpacePoints="points", outputProtoTracks="found"))
    sequencer.addAlgorithm(found)
    sequencer.run()
    return found.events


def test_strips_give_both_measurements_and_an_empty_event_no_tracks(tmp_path):
    points = [(300, 1, [8, 9]), (30, 1, [4]), (50, 2, [0]), (70, 0, [2]), (100, 1, [6, 5])]
    assert find(tmp_path, [], points) == [[], [[4, 6, 5, 8, 9], [0]]]


def test_a_broken_event_is_named(tmp_path):
    with pytest.raises(Exception, match="event000000001: column x must be a finite"):
        find(tmp_path, [], [(np.nan, 1, [0])])


def test_a_config_without_tracks_is_refused():
    with pytest.raises(ConfigError, match="no stage makes tracks"):
        TrackFinder(Config(stages=(Sigmoid(),), device="cpu"))


def test_without_acts_the_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "acts", None)
    monkeypatch.delitem(sys.modules, "gnnpipe.acts")
    with pytest.raises(ImportError, match=r'pip install "\.\[acts\]"'):
        import_module("gnnpipe.acts")
