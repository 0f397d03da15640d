"""Events in one graph get what they would get alone."""

from dataclasses import asdict, replace
from itertools import islice

import numpy as np
import pytest

from gnnpipe import Event, Pipeline, load_config, read_events
from gnnpipe.event import SHAPE_COLUMNS, Cells
from gnnpipe.graph import Graph
from gnnpipe.graph.groups import join, split
from gnnpipe.graph.hits import shape_columns
from gnnpipe.stages.base import Stage


def part_of(event, kept, number):
    hits = {name: column[kept] for name, column in event.hits.items()}
    own = np.isin(event.cells.hit_id, hits["hit_id"])
    return Event(
        number, hits, Cells(**{name: column[own] for name, column in vars(event.cells).items()}), event.geometry
    )


@pytest.fixture(scope="module")
def events():
    """Overlapping wedges, one of them tilted and one with unknown layers, around an empty event and a single hit."""
    first, second, _ = read_events(load_config("demo").input)
    x, y = (first.hits[name] for name in "xy")
    wedge = part_of(first, (x > 0) & (y > 0) & (y < x), 0)
    z, angle = wedge.hits["z"], np.float32(0.01)
    tilted = replace(
        wedge, number=4, hits=wedge.hits | {"x": wedge.hits["x"] + angle * z, "z": z - angle * wedge.hits["x"]}
    )
    other = part_of(second, (second.hits["x"] > 0) & (abs(second.hits["y"]) < 0.4 * second.hits["x"]), 2)
    other.hits["layer_id"][::50] = 77
    return [wedge, part_of(first, slice(0), 1), other, part_of(first, slice(1), 3), tilted]


def outcome(result, context):
    stages = [(stage.position, stage.nodes, stage.edges, stage.notes) for stage in result.stages]
    return asdict(result.tracks), asdict(result.graph.snapshot(context)), stages, result.notes, result.hits


def check_group(pipeline, events, context):
    alone = [pipeline.process(event, context=context) for event in events]
    together = pipeline.process_group([pipeline.receive(event, "event") for event in events], context=context)
    for one, other in zip(alone, together, strict=True):
        np.testing.assert_equal(outcome(other, context), outcome(one, context))
    return together


def test_three_passes_with_shared_hits_and_the_fit(events):
    loose = {"hard_filter_cut.cut": 0.002, "hard_cut.cut": 0, "hard_tracks.share_cut": 0, "refine.rounds": 1}
    changes = ["device=cpu", "formats=analysis", *(f"stages.{key}={value}" for key, value in loose.items())]
    pipeline = Pipeline(load_config("trackml", changes))
    results = check_group(pipeline, events, pipeline.context)
    assert min(len(results[at].tracks) for at in (0, 2, 4)) > 40
    assert any(len(result.tracks.hit_id) > result.hits for result in results)
    assert [bool(result.stages[0].notes.get("unknown_layer_hits")) for result in results] == [0, 0, 1, 0, 0]


def test_planes_with_shared_hits(shared):
    pipeline = Pipeline(load_config("velo", ["device=cpu", "formats=analysis"]))
    results = check_group(pipeline, list(islice(read_events(shared / "data/velo/train"), 4)), pipeline.context)
    assert sum(len(result.tracks.hit_id) > result.hits for result in results) > 1


def test_the_twins_keep_events_apart(twins, events):
    pipeline = Pipeline(load_config("trackml-fast", [f"device={twins.device}"]))
    assert len(check_group(pipeline, events[1:], twins)[-1].tracks) > 20


def test_a_group_costs_the_launches_and_waits_of_one_event(events):
    pipeline = Pipeline(load_config("trackml-fast", ["device=cpu"]))

    def cost(count):
        before = replace(pipeline.context.usage)
        pipeline.process_group([pipeline.receive(events[0], "event")] * count)
        return pipeline.context.usage.launches - before.launches, pipeline.context.usage.waits - before.waits

    assert cost(6) == cost(2)


class Watcher(Stage):
    type = "watcher"
    seen: list

    def __call__(self, graph, context):
        self.seen.append(graph.snapshot(context))
        return graph


@pytest.mark.parametrize("builder", ["best_first", "walkthrough", "connected_components"])
def test_a_users_stage_gets_the_events_one_at_a_time(events, builder):
    config, watcher = load_config("trackml-fast", ["device=cpu", f"stages.4={{type: {builder}}}"]), Watcher(seen=[])
    stages = (*config.stages[:2], watcher, *config.stages[2:5], watcher, *config.stages[5:])
    pipeline = Pipeline(config.model_copy(update={"stages": stages}))
    check_group(pipeline, events, pipeline.context)
    alone, together = watcher.seen[:10], watcher.seen[10:]
    np.testing.assert_equal(list(map(asdict, together)), list(map(asdict, alone[::2] + alone[1::2])))


def test_joining_and_splitting_change_nothing(events, context):
    pipeline = Pipeline(load_config("trackml-fast", ["device=cpu", "stages.cut.cut=0", "stages.tracks.share_cut=0"]))
    snapshots = [pipeline.graph(event).snapshot(pipeline.context) for event in events]
    snapshots = [replace(snapshot, track_parameters=None) for snapshot in snapshots]
    parts = split(join([Graph.from_snapshot(snapshot, context) for snapshot in snapshots], context), context)
    np.testing.assert_equal([asdict(part.snapshot(context)) for part in parts], list(map(asdict, snapshots)))


def test_the_device_finds_the_shapes_that_the_host_does(events, context):
    random, event = np.random.default_rng(0), events[2]
    rows, cells = random.permutation(len(event))[20:], random.permutation(len(event.cells.hit_id))[50:]
    hits = {name: column[rows] for name, column in event.hits.items()}
    hits["module_id"][::9] += 10_000
    event = replace(event, hits=hits, cells=Cells(**{name: each[cells] for name, each in vars(event.cells).items()}))
    found, expected = Graph.from_event(event, context).snapshot(context).hits, shape_columns(event)
    for name in SHAPE_COLUMNS:
        np.testing.assert_array_equal(
            found[name][np.argsort(found["hit_id"])], expected[name][np.argsort(hits["hit_id"])]
        )
    assert 0.7 < (expected["size_u"] > 0).mean() < 0.9
