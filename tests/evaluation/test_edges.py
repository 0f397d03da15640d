from dataclasses import replace

import numpy as np

from gnnpipe.evaluation.criteria import Selection
from gnnpipe.evaluation.edges import true_edges
from gnnpipe.evaluation.graphs import EdgeJudge
from gnnpipe.evaluation.json_form import json_form
from gnnpipe.evaluation.particles import only_hits
from gnnpipe.io.snapshot import Snapshot
from tests.evaluation.toy import toy_event


def pairs(event, truth):
    return sorted(map(tuple, event.hits["hit_id"][true_edges(event, truth)].T.tolist()))


def judged(labels, edges, track_id=None, **settings):
    """The graph's nodes are the event's hits in reverse."""
    event, truth = toy_event(labels, **settings)
    edge_index = len(labels) - 1 - np.array(edges, np.int64).reshape(-1, 2).T
    track_id = None if track_id is None else np.array(track_id[::-1])
    graph = Snapshot({"hit_id": truth.hit_id[::-1]}, (), edge_index, track_id=track_id)
    return json_form(EdgeJudge(event, truth, Selection()).count(graph))


def test_every_hit_of_a_layer_joins_every_hit_of_the_next():
    event, truth = toy_event([1, 1, 1, 1, 1], layers=[2, 2, 4, 4, 8])
    assert pairs(event, truth) == [(0, 2), (0, 3), (1, 2), (1, 3), (2, 4), (3, 4)]


def test_noise_and_unlabelled_hits_have_no_edges():
    assert pairs(*toy_event([1, 2, 0, -1, 1, 2, 0, -1])) == [(0, 4), (1, 5)]
    assert true_edges(*toy_event([])).shape == true_edges(*toy_event([0, 1])).shape == (2, 0)


def test_equal_layer_numbers_in_two_volumes_are_two_layers():
    assert pairs(*toy_event([1, 1], layers=[2, 2], volumes=[8, 13])) == [(0, 1)]


def test_edges_lead_away_from_the_vertex_or_else_the_innermost_hit():
    event, truth = only_hits(*toy_event([1, 1, 1]), np.array([2, 0, 1]))
    inward = replace(truth.particles, vertex=np.array([[110.0, 170, 100]]))
    assert pairs(event, replace(truth, particles=inward)) == [(1, 0), (2, 1)]
    assert pairs(event, replace(truth, particles=inward, particle_id=np.full(3, 99))) == [(0, 1), (1, 2)]


def test_efficiency_and_purity():
    # Of four true edges: one twice, one reversed. Then a pure edge that skips a layer, a mixed one, and one of noise.
    edges = [(0, 1), (1, 0), (4, 3), (0, 2), (2, 3), (6, 7)]
    figures = judged([1, 1, 1, 2, 2, 2, 0, 0], edges, pt=[2, 0.5])
    assert (figures["true_edges"], figures["efficiency"], figures["efficiency_1"]) == (4, 0.5, 0.5)
    assert figures["purity"] == round(4 / 6, 6)


def test_edges_at_unlabelled_hits_are_not_judged():
    figures = judged([1, 1, 1, -1, -1], [(0, 1), (2, 3), (3, 4)])
    assert (figures["edges"], figures["judged_edges"], figures["purity"]) == (3, 1, 1)


def test_a_second_pass_is_judged_on_the_hits_left_to_it():
    labels = [1, 1, 1, 2, 2, 2]
    before_its_tracks = judged(labels, [(3, 4)], track_id=[1, 1, 1, 0, 0, 0])
    assert (before_its_tracks["hits"], before_its_tracks["true_edges"], before_its_tracks["efficiency"]) == (3, 2, 0.5)
    assert judged(labels, [(3, 4)], track_id=[1, 1, 1, 2, 2, 0]) == before_its_tracks


def test_an_empty_graph_has_no_purity():
    figures = judged([1, 1, 1], [])
    assert (figures["efficiency"], figures["purity"]) == (0, None)
