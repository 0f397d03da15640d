"""A first stage that takes any hits."""

from gnnpipe import Gives, Needs, Stage


class NoEdges(Stage):
    type = "no_edges"

    @property
    def needs(self):
        return Needs(edges=False)

    @property
    def gives(self):
        return Gives(edges=True)

    def __call__(self, graph, context):
        return graph
