"""What holds for every reader."""

import numpy as np
import pytest
import torch

from gnnpipe.cli import main
from gnnpipe.event import Event
from gnnpipe.io.event_checks import checked_event
from gnnpipe.io.readers.converted import write_converted
from gnnpipe.io.readers.find import find_inputs
from gnnpipe.io.readers.formats import READERS
from gnnpipe.io.readers.labelled import find_labelled
from gnnpipe.io.readers.source import Reader
from tests.io.root_files import put_acts, put_edm4hep
from tests.io.small_files import ACTS, FLAT, lists, put, put_lists, put_table
from tests.toy import toy_event

TRACKML = {
    "hits": "hit_id,x,y,z\n1,30,0,0\n",
    "truth": "hit_id,particle_id\n1,5\n",
    "particles": "particle_id,vx,vy,vz,px,py,pz\n5,0,0,0,1,0,0\n",
}
SAMPLES = {
    "pyg": lambda folder: torch.save({"x": torch.eye(3), "pid": torch.ones(3), "pt": torch.ones(3)}, folder / "a.pt"),
    "root_spacepoints": lambda folder: put_acts(folder, spacepoints=True),
    "root_measurements": put_acts,
    "edm4hep": put_edm4hep,
    "converted": lambda folder: write_converted(folder / "event1.parquet", toy_event().hits, None, ""),
    "lists": put_lists,
    "table": lambda folder: put_table(folder / "a.parquet", FLAT),
    "acts_graph": lambda folder: put(folder, **ACTS, graph="edge0,edge1\n0,1\n"),
    "spacepoints": lambda folder: put(folder, **ACTS),
    "measurements": lambda folder: put(folder, **ACTS | {"spacepoint": None}),
    "trackml": lambda folder: put(folder, **TRACKML),
}


class TruthWasAskedFor(BaseException):
    """No handler of a run catches this."""


@pytest.mark.parametrize("name", [reader.name for reader in READERS])
def test_a_run_never_asks_for_truth(tmp_path, monkeypatch, name):
    asked = []

    def ask(*_):
        asked.append(True)
        raise TruthWasAskedFor

    (events := tmp_path / "events").mkdir()
    SAMPLES[name](events)
    assert {source.kind for source in find_inputs(events, graphs=name == "acts_graph")} == {name}
    for reader in READERS:
        for method in ("truth", "has_truth", "truth_files"):
            monkeypatch.setattr(type(reader), method, ask)
    builder = "" if name == "acts_graph" else "{type: 'tests.io.readers.no_edges:NoEdges'}, "
    (tmp_path / "a.yaml").write_text(f"stages: [{builder}{{type: connected_components}}]")
    arguments = ["--input", events, "--output", tmp_path / "out", "--device=cpu", "--threads=1"]
    assert not main(["run", str(tmp_path / "a.yaml"), *map(str, arguments)], standalone_mode=False)
    assert (asked, bool(list((tmp_path / "out").glob("*-tracks.csv")))) == ([], True)
    with pytest.raises(TruthWasAskedFor):
        find_labelled(events)


def test_a_new_format_is_one_class_and_one_line(tmp_path):
    class Points(Reader):
        name = "points"

        def recognises(self, path, head, layout):
            return head.startswith(b"\x93NUMPY")

        def hits(self, source):
            return checked_event(Event(source.number, dict(zip("xyz", np.load(source.path).T, strict=True))))

    for number in (3, 5):
        np.save(tmp_path / f"event{number}.npy", [[number, 2, 1]])
    READERS.insert(0, Points())
    try:
        events = [source.read() for source in find_inputs(tmp_path)]
    finally:
        del READERS[0]
    assert [(event.number, lists(event)["x"]) for event in events] == [(3, [3]), (5, [5])]
