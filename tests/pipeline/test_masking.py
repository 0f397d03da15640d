"""Hot modules are named, and the hits of masked ones stay off every track."""

import re
from dataclasses import replace

import numpy as np
import pytest

from gnnpipe import Event, EventError, Gives, Needs, Pipeline, Stage, load_config, read_events
from gnnpipe.errors import collect_notes
from gnnpipe.pipeline.masking import note_hot_modules, with_mask

IDS = ("volume_id", "layer_id", "module_id")


@pytest.fixture(scope="module")
def clean():
    return Event(0, dict(next(read_events(load_config("demo").input)).hits))


@pytest.fixture(scope="module")
def noisy(clean):
    """Two modules have 300 more hits each."""
    rows = [np.flatnonzero((clean.hits["volume_id"] == 8) & (clean.hits["layer_id"] == layer))[0] for layer in (2, 4)]
    hits = {name: np.append(column, column[rows].repeat(300)) for name, column in clean.hits.items()}
    hits["z"][len(clean) :] += np.random.default_rng(0).uniform(-5, 5, 600).astype(np.float32)
    return Event(0, hits | {"hit_id": np.arange(len(hits["z"])) + 1})


def pipeline(*changes):
    return Pipeline(load_config("trackml-fast", ["device=cpu", *changes]))


def test_the_warnings_own_setting_masks_the_hot_modules(noisy, caplog):
    assert pipeline().process(noisy).notes["hot_module_hits"] >= 600
    (setting,) = re.findall(r"2 modules are hot.*--set '(.*)'", caplog.text)
    caplog.clear()
    masked = pipeline(setting).run(noisy)
    assert caplog.messages == []

    ids = np.column_stack([noisy.hits[name] for name in IDS])
    is_hot = (ids == ids[-1]).all(axis=1) | (ids == ids[-301]).all(axis=1)
    without = pipeline().run(Event(0, {name: column[~is_hot] for name, column in noisy.hits.items()}))
    assert not masked.track_id[is_hot].any()
    np.testing.assert_array_equal(masked.track_id[~is_hot], without.track_id)


def test_busy_modules_are_not_hot(clean):
    crowded = Event(0, {name: column.repeat(80) for name, column in clean.hits.items()})
    with collect_notes() as notes:
        note_hot_modules(crowded)
        note_hot_modules(replace(clean, hits=clean.hits | {"module_id": 0 * clean.hits["module_id"]}))
    assert notes == []


class Chain(Stage):
    type = "chain"
    needs = property(lambda _: Needs(edges=False))
    gives = property(lambda _: Gives(edges=True))

    def __call__(self, graph, context):
        nodes = np.arange(graph.num_nodes)
        return replace(graph, edge_index=context.upload(np.stack([nodes[:-1], nodes[1:]])))


def test_the_mask_holds_for_any_builder_and_for_a_ready_graph(noisy):
    module = tuple(int(noisy.hits[name][-1]) for name in IDS)
    plain = Pipeline(load_config("trackml-fast", ["device=cpu"]).model_copy(update={"stages": (Chain(),)}))
    masking = Pipeline(plain.config.model_copy(update={"mask_modules": (module,)}))
    ready = plain.graph(noisy).snapshot(plain.context)
    for graph in (masking.graph(noisy), masking.process(ready, first=1).graph):
        is_masked = graph.hits["masked_module"].numpy() == 1
        assert is_masked.sum() >= 300
        assert graph.num_edges > 10_000
        assert not is_masked[graph.edge_index.numpy()].any()


def test_a_mask_is_not_ignored_where_there_are_no_modules(clean):
    with pytest.raises(EventError, match="mask_modules needs the hits' module_id"):
        with_mask(Event(0, {name: column for name, column in clean.hits.items() if name != "module_id"}), [(8, 2, 1)])


def test_a_module_id_that_says_nothing_changes_no_track(clean):
    without = Event(0, {name: column for name, column in clean.hits.items() if name != "module_id"})
    constant = Event(0, without.hits | {"module_id": 0 * clean.hits["module_id"]})
    np.testing.assert_array_equal(pipeline().run(constant).track_id, pipeline().run(without).track_id)
