"""What the built-in stages do to a graph, by type, for reading dumps without importing the stages."""

GRAPH_BUILDERS = ("layer_graph", "metric_learning", "module_map")
CLASSIFIERS = ("edge_classifier", "interaction_network")
KEEP_EVERY_EDGE = (*CLASSIFIERS, "sigmoid")
TRACK_BUILDERS = ("best_first", "connected_components", "walkthrough")
EDGE_CAUSES = dict.fromkeys(GRAPH_BUILDERS, "graph") | {
    "score_cut": "cut",
    "edge_limit": "limit",
    "junction_removal": "junction",
}
"""What a loss is called at each stage that only makes or drops edges."""
