"""A run that can be worked out on paper.

Each event has four lines of three hits, one hit a layer: 32 edges, of which 6 are true. Two level particles are found,
a rising one is lost at the cut, and a level line of noise becomes a fake.
"""

import numpy as np
from click.testing import CliRunner

from gnnpipe import Event
from gnnpipe.cli import main
from gnnpipe.io.readers.trackml import write_event, write_truth
from gnnpipe.io.tracks.tables import write_tracks
from gnnpipe.truth import NOISE, Particles, Truth
from tests.evaluation.toy import tracks_of
from tests.toy import BIG, Project, toy_stages

HOSTILE = "</script><!--<img src onerror>$\\bad{$&amp;"


def paper_event(number, labels=(BIG, 2, 3, NOISE)):
    layer, line = np.tile([1, 2, 3], 4), np.repeat(np.arange(4), 3)
    point = 30 * layer * 1j**line
    hits = {
        "hit_id": BIG + 10 * np.arange(12),
        "x": point.real.astype(np.float32),
        "y": point.imag.astype(np.float32),
        "z": (100 * line + 10 * layer * (line == 1)).astype(np.float32),
        "volume_id": np.full(12, 8, np.int32),
        "layer_id": layer.astype(np.int32),
    }
    momentum = np.array([[2, 0, 0], [0, 0.6, 0.2], [-0.3, 0, 0]])
    particles = Particles(np.array([BIG, 2, 3]), np.zeros((3, 3)), momentum, np.ones(3), np.full(3, 211))
    return Event(number, hits), Truth(hits["hit_id"], np.array(labels)[line], particles)


class PaperRun(Project):
    """Events 1 to 3. The stage that scores the edges has a name that would be markup, or a broken formula."""

    def __init__(self, folder):
        super().__init__(folder)
        stages = toy_stages()
        stages[1]["name"] = HOSTILE
        self.write_config(stages)
        for number in (1, 2, 3):
            event, truth = paper_event(number)
            write_event(self.events, event)
            write_truth(self.events, number, truth)

    def report(self, *arguments, status=0, run=None):
        result = CliRunner().invoke(main, ["report", str(run or self.out), *map(str, arguments)])
        assert result.exit_code == status, result.output
        return result

    def page(self):
        return (self.out / "report.html").read_text(encoding="utf-8")


def drawn_run(folder, paths, labels, tracks):
    """A folder of tracks that no pipeline made, and its events. Each path is the [N,3] hits of one label."""
    points, label = np.float32(np.concatenate(paths)), np.repeat(labels, [len(path) for path in paths])
    layer = np.int32(np.concatenate([np.arange(len(path)) for path in paths]))
    hits = {"hit_id": np.arange(len(points)), **dict(zip("xyz", points.T.copy(), strict=True)), "layer_id": layer}
    ids = np.unique(label[label > NOISE])
    count = len(ids)
    particles = Particles(ids, np.zeros((count, 3)), np.ones((count, 3)), np.ones(count), np.full(count, 211))
    write_event(folder / "events", Event(0, hits | {"volume_id": np.zeros_like(layer)}))
    write_truth(folder / "events", 0, Truth(hits["hit_id"], label, particles))
    write_tracks(folder / "out/event000000000-tracks.csv", tracks_of(*tracks))
    result = CliRunner().invoke(main, ["report", str(folder / "out"), "--truth", str(folder / "events")])
    assert result.exit_code == 0, result.output
    return folder / "out/report.html"
