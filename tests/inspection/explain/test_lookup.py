"""A subclass or a plugin is evaluated, explained and scanned like a built-in stage."""

import pytest

from tests.inspection.small_run import STAGES, gnnpipe, report

PLUGINS = """
from dataclasses import replace

import gnnpipe
from gnnpipe.stages.layer_graph import LayerGraph
from gnnpipe.stages.select import EdgeLimit, ScoreCut
from gnnpipe.stages.track_builders import BestFirst


class MyCut(ScoreCut):
    type = "my_cut"


class MyLimit(EdgeLimit):
    type = "my_limit"


class MyMerge(BestFirst):
    type = "my_merge"


class MyGraph(LayerGraph):
    type = "my_graph"


class EmptyGraph(LayerGraph):
    type = "empty_graph"

    def __call__(self, graph, context):
        graph = super().__call__(graph, context)
        return replace(graph, edge_index=context.upload(context.download(graph.edge_index)[:, :0].copy()))


class Veto(gnnpipe.Stage):
    type = "veto"
    layer: int = 3

    def __call__(self, graph, context):
        layers = context.download(graph.hits["layer_id"])[context.download(graph.edge_index)]
        return graph.select_edges(context.upload(layers[1] != self.layer), context)

    def explain_edge(self, hits, source, target, score):
        return f"it ends on layer {hits['layer_id'][target]}, and layer {self.layer} is vetoed"


class BrokenVeto(Veto):
    def explain_edge(self, hits, source, target, score):
        return hits["absent"]
"""


def run(folder, stages, events):
    (folder / "mine.py").write_text(PLUGINS)
    (folder / "mine.yaml").write_text(stages)
    gnnpipe("run", folder / "mine.yaml", "--input", events, "--output", folder / "mine", "--dump", "--device", "cpu")
    return folder / "mine"


def losses(events, out):
    places = report("evaluate", events, out)["budget"]["losses_0"]["places"]
    return {(place["stage"], place["cause"]): place["lost"]["all"] for place in places}


def reasons(events, out, particle, *options):
    edges = report("explain", out, "--particle", particle, "--truth", events, *options)["edges"]
    return [(fate["cause"], fate["reason"]) for edge in edges for fate in edge["fates"]]


def test_subclasses_of_a_cut_a_limit_and_a_track_builder(runs, tmp_path):
    stages, events = STAGES, runs / "events"
    for built_in, subclass in (("score_cut", "MyCut"), ("edge_limit", "MyLimit"), ("best_first", "MyMerge")):
        stages = stages.replace(built_in, f"mine.py:{subclass}")
    out = run(tmp_path, stages, runs / "graph")
    assert losses(events, out) == losses(events, runs / "dumped") == {(1, "cut"): 1, (2, "limit"): 1}
    for particle in (2, 3, 4):
        expected = reasons(events, runs / "dumped", particle)
        assert reasons(events, out, particle) == reasons(events, out, particle, "--no-replay") == expected
    assert report("scan", out, "--device", "cpu")["stage"]["type"] == "my_cut"


def test_a_subclass_of_a_graph_builder_is_scored_without_its_code(folder):
    events = folder / "events"
    out = run(folder, "stages: [{type: mine.py:MyGraph, windows: windows.npz}]", events)
    assert reasons(events, out, 3) == reasons(events, folder / "out", 3)
    (folder / "mine.py").unlink()
    assert losses(events, out) == {(0, "windows"): 1, (0, "gate"): 1}
    assert reasons(events, out, 3) == reasons(events, folder / "out", 3)


def test_what_a_subclass_drops_is_not_blamed_on_the_gate(folder):
    out = run(folder, "stages: [{type: mine.py:EmptyGraph, windows: windows.npz}]", folder / "events")
    assert losses(folder / "events", out) == {(0, "windows"): 1, (0, "gate"): 1, (0, "graph"): 1}


@pytest.mark.parametrize(
    ("plugin", "options", "reason", "note"),
    [
        ("Veto", [], "it ends on layer 3, and layer 3 is vetoed", ""),
        ("Veto", ["--no-replay"], "this stage dropped it", ""),
        ("BrokenVeto", [], "this stage dropped it", "explain_edge raised KeyError"),
    ],
)
def test_a_plugin_gives_its_own_reasons(runs, tmp_path, plugin, options, reason, note):
    out = run(tmp_path, f"stages: [{{type: mine.py:{plugin}}}]", runs / "graph")
    story = report("explain", out, "--particle", 1, "--truth", runs / "events", *options)
    assert story["lost_at"]["reason"].endswith(reason)
    assert note in " ".join(story["notes"])
