import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import gnnpipe
from gnnpipe import ConfigError, Event, EventError, Graph, Pipeline, load_config, note, read_events
from gnnpipe.io.snapshot import Snapshot
from gnnpipe.pipeline import driver, passage
from tests.toy import BIG, TRACKS, members, toy_event, toy_stages, write_bare_graph


def pipeline_of(project, *overrides):
    return Pipeline(load_config(project.config, overrides))


def test_rows_are_by_hit_id_whatever_their_order_in_the_input(project):
    event, pipeline = toy_event(), pipeline_of(project)
    tracks = pipeline.run(event)
    assert members(tracks) == TRACKS
    assert tracks.hit_id.tolist() == [3, 5, 11, 12, 70, 100, BIG]
    assert tracks.order.tolist() == [2, 1, 0, 1, 0, 0, 2]
    again = pipeline.run(Event(0, {name: column[::-1] for name, column in event.hits.items()}))
    np.testing.assert_equal(vars(again), vars(tracks))


def test_an_event_made_in_memory_is_checked_like_a_file(project):
    event = toy_event()
    with pytest.raises(EventError, match="hit_id"):
        pipeline_of(project).run(Event(0, {**event.hits, "hit_id": np.zeros(7, int)}))


def test_a_missing_column_is_named(project):
    hits = {name: column for name, column in toy_event().hits.items() if name != "layer_id"}
    with pytest.raises(EventError, match=r"stage 0 \(pairs\) needs .*: layer_id"):
        pipeline_of(project).run(Event(0, hits))


def test_a_graph_with_unnamed_features_is_told_how_to_name_them(project):
    graph = Snapshot({"feature_0": np.zeros(2)}, ("feature_0",), np.array([[0], [1]]))
    with pytest.raises(EventError, match=r"lacks: .*feature_names in meta\.json"):
        pipeline_of(project).run(graph)


def test_cutting_every_edge_warns_and_leaves_the_next_event_alone(project, caplog):
    pipeline, event = pipeline_of(project), toy_event(7)
    steep = replace(event, hits={**event.hits, "z": 1000 * event.hits["x"]})
    assert len(pipeline.run(steep)) == 0
    assert caplog.messages == ["event000000007, stage 3 (the_cut): removed every edge (there were 8)"]
    assert members(pipeline.run(event)) == TRACKS


def test_warnings_stop_after_a_few_and_a_fallback_is_told_once(project, monkeypatch, caplog):
    project.with_hook(monkeypatch, lambda *_: (note("odd", 2, "odd hits"), note("fallback:sort", 1, "on the CPU")))
    pipeline = pipeline_of(project)
    results = [pipeline.process(toy_event(number)) for number in range(10)]
    assert [sum(text in message for message in caplog.messages) for text in ("odd hits", "on the CPU")] == [3, 1]
    assert results[-1].stages[4].notes == {"odd": 2, "fallback:sort": 1}


def test_time_spent_on_dumps_is_left_out(project, monkeypatch):
    clock = [0.0]
    for module in (driver, passage):
        monkeypatch.setattr(module, "perf_counter", lambda: clock[0])
    project.with_hook(monkeypatch, lambda *_: clock.__setitem__(0, clock[0] + 2))
    result = pipeline_of(project).process(toy_event(), dumps={1: lambda _: clock.__setitem__(0, clock[0] + 100)})
    assert (clock[0], result.seconds) == (102, 2)


def test_a_pipeline_without_tracks_gives_its_graph_and_another_goes_on_from_it(project):
    whole = pipeline_of(project)
    project.write_config(toy_stages()[:2])
    start = pipeline_of(project)
    with pytest.raises(ConfigError, match=r"Pipeline\.graph"):
        start.run(toy_event())
    graph = start.graph(toy_event())
    assert (graph.num_edges, graph.score_kind) == (8, "logits")
    assert members(whole.run(Graph.from_data(graph.to_data(), whole.context), from_stage="sigmoid")) == TRACKS


@pytest.mark.parametrize(
    ("first", "scores"), [("sigmoid", [3, 0.2, -4, 1]), ("the_cut", [0.9, 0.6, 0.2, 0.7])], ids=["logits", "sigmoided"]
)
def test_bare_scores_are_of_the_kind_that_is_needed_and_the_input_stays_as_it_was(project, first, scores):
    [graph] = read_events(write_bare_graph(project.folder / "bare", scores))
    assert members(pipeline_of(project).run(graph, from_stage=first)) == {frozenset({0, 1, 2})}
    np.testing.assert_allclose(graph.scores[:, 0], scores)


def test_bare_scores_that_cannot_be_probabilities_warn(project, caplog):
    [graph] = read_events(write_bare_graph(project.folder / "bare", [3, 0.2, -4, 1]))
    pipeline_of(project).run(graph, from_stage="the_cut")
    assert "2 scores are outside 0 to 1" in caplog.text


def test_pipelines_of_one_config_do_not_share_loaded_models(project):
    config = load_config(project.config)
    first = Pipeline(config)
    (project.folder / "bias.txt").write_text("-10")
    assert len(Pipeline(config).run(toy_event())) == 0
    assert len(first.run(toy_event())) == 2


def test_every_public_name_exists():
    assert [name for name in gnnpipe.__all__ if getattr(gnnpipe, name).__name__ != name] == []


def test_the_documented_stage_works(project, monkeypatch):
    page = (Path(__file__).parents[2] / "docs/python.md").read_text()
    [source] = [block for block in re.findall(r"```python\n(.*?)```", page, re.DOTALL) if "(Stage)" in block]
    (project.folder / "my_stages.py").write_text(source)
    monkeypatch.syspath_prepend(project.folder)
    stages = toy_stages()
    project.write_config([stages[0], {"type": "my_stages:ShortEdges", "max_dz": 5}, stages[-1]])
    assert members(pipeline_of(project).run(toy_event())) == TRACKS
