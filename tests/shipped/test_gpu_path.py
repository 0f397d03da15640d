"""What the shipped configs ask of a GPU for a group of events, and whether that path gives the CPU's tracks."""

from dataclasses import replace

import numpy as np
import pytest

from gnnpipe import Pipeline, load_config, read_events
from tests.support.agreement import compare
from tests.support.host_cuda import HostCudaContext

# The most twins launched, torch calls that write on the device, and waits of the host. Lower them as they fall.
BUDGETS = {"trackml-fast": (106, 85, 10), "trackml-balanced": (215, 157, 18), "trackml": (306, 210, 25)}


@pytest.fixture(scope="module")
def event():
    """A quarter of a demo event. Whole events, however many, add only a wait in each best_first."""
    event = next(iter(read_events(load_config("demo").input)))
    kept = (event.hits["x"] > 0) & (event.hits["y"] > 0)
    hits = {name: column[kept] for name, column in event.hits.items()}
    rows = np.isin(event.cells.hit_id, hits["hit_id"])
    cells = replace(event.cells, **{name: column[rows] for name, column in vars(event.cells).items()})
    return replace(event, hits=hits, cells=cells)


@pytest.mark.parametrize("config", BUDGETS)
def test_launches_and_waits_keep_to_their_budgets(recorder, event, config):
    pipeline = Pipeline(load_config(config, ["device=cuda:0"]))
    for record in (recorder.launches, recorder.torch_launches, recorder.host_waits):
        record.clear()
    small = replace(event, hits={name: column[::3] for name, column in event.hits.items()})
    results = pipeline.process_group([pipeline.receive(each, "event") for each in (event, small)])
    assert len(results[0].tracks) > 100
    # The stages' timers are read after the event, when there is nothing left to wait for.
    waits = [reason for reason in recorder.host_waits if reason != "event"]
    counts = len(recorder.launches), len(recorder.torch_launches), len(waits)
    budget = np.array(BUDGETS[config])
    assert ((budget / 2 < counts) & (counts <= budget)).all(), f"twins, torch calls and waits: {counts}"


@pytest.mark.parametrize(("inference", "twin"), [("torch", "average_messages"), ("null", "update_edges")])
def test_both_network_paths_agree_with_the_cpu_on_a_whole_event(twins, event, inference, twin):
    agreements = list(compare(load_config("trackml-fast", [f"stages.gnn.inference={inference}"]), event, twins))
    assert [each for each in agreements if not each.holds] == []
    assert agreements[-1].tracks > 100
    if isinstance(twins, HostCudaContext):
        assert {"average_messages", "update_edges"} & set(twins.launched) == {twin}
