"""Hits that two tracks share."""

import numpy as np
import pytest

from gnnpipe.stages.track_builders import BestFirst
from tests.support.barrel import columns_of, graph_of

# Hits 0 to 3 are a track on layers 0 to 3. Hits 4 and 5 are on layers 1 and 2, and 6 to 8 on layers 0 to 2.
LAYERS = [0, 1, 2, 3, 1, 2, 0, 1, 2]
WHOLE = {(0, 1): 0.99, (1, 2): 0.99, (2, 3): 0.99, (4, 5): 0.99}
THIRD = {(6, 7): 0.99, (7, 8): 0.99}


def built(context, edges, **settings):
    place = np.arange(len(LAYERS), dtype=float)
    scores = np.float32(list(edges.values()))
    graph = graph_of(context, columns_of(place, place, place, LAYERS), np.transpose(list(edges)), scores=scores)
    graph = BestFirst(overlap=0, **settings)(graph, context)
    shared = context.download(graph.hits["shared_track_id"]) if "shared_track_id" in graph.hits else np.zeros(0)
    return context.download(graph.track_id).tolist(), {int(hit): int(shared[hit]) for hit in np.flatnonzero(shared)}


def test_a_borrowed_hit_makes_a_pair_a_track_only_on_request(context):
    edges = WHOLE | {(0, 4): 0.8}
    assert built(context, edges) == ([1, 1, 1, 1, 0, 0, 0, 0, 0], {})
    assert built(context, edges, share_cut=0.7) == ([1, 1, 1, 1, 2, 2, 0, 0, 0], {0: 2})
    assert built(context, edges, share_cut=0.9) == ([1, 1, 1, 1, 0, 0, 0, 0, 0], {})


@pytest.mark.parametrize(
    ("edges", "shared"),
    [
        ({(0, 4): 0.7, (6, 4): 0.8}, {6: 2}),  # One hit for each layer.
        ({(5, 3): 0.7, (8, 3): 0.8}, {3: 3}),  # A hit is lent once, and the pair is then no track.
        ({(0, 7): 0.8}, {}),  # Each track has its own hit on both layers.
        ({(0, 4): 0.7, (5, 3): 0.8}, {0: 2, 3: 2}),
    ],
)
def test_the_best_claims_win(context, edges, shared):
    track_id, found = built(context, WHOLE | THIRD | edges, share_cut=0.5)
    members = {1: 0, 2: 4, 3: 6}
    assert found == {hit: track_id[members[track]] for hit, track in shared.items()}
    assert 0 not in found.values()
