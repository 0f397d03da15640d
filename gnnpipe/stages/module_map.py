"""The stage that builds a graph from a module map."""

from pathlib import Path
from typing import Annotated, ClassVar, Literal

from pydantic import Field, PrivateAttr

from gnnpipe.graph import Graph
from gnnpipe.kernels.edges.layers import LOCATING_COLUMNS, locate_hits
from gnnpipe.kernels.edges.module_links import HIT_COLUMNS, Links, linked_edges, locate_modules
from gnnpipe.kernels.events.group import Group
from gnnpipe.limits import check_fit
from gnnpipe.models.module_map import ModuleMapModel
from gnnpipe.models.outside.inputs import EDGE_FEATURE_NAMES, NodeFeatures
from gnnpipe.stages.base import Gives, Needs, Stage
from gnnpipe.stages.misfit import LayerCheck
from gnnpipe.stages.settings import ParticleChoice, Scale, divisor
from gnnpipe.tensor import ExecutionContext, Tensor, int64


class ModuleMapTraining(ParticleChoice):
    rotations: Literal["auto"] | Annotated[int, Field(ge=0)] = "auto"
    """Each track is also used after this many rotations about the beam. A rotated hit takes the module of the nearest
    real hit in its layer. `auto` takes more rotations for smaller samples, and at most 255."""
    margin: float = Field(default=1.0, ge=0)
    """With 1, the cuts of a doublet or triplet that was seen n times are widened on either side by a fifth of their
    range, plus 1/n of the usual range between its layers. With 0, they are the plain minimum and maximum."""


class ModuleMap(Stage):
    """Replaces the edges by the pairs of hits on modules that particles crossed in turn, within the map's cuts.

    The edges point along the tracks, and get ACTS's six edge features.
    """

    type = "module_map"
    gives: ClassVar[Gives] = Gives(edges=True)

    model: Path
    """The `.npz` file that `gnnpipe train` wrote."""
    triplets: bool = True
    """Keep only the edges that are in a triplet on a known triple of modules, within its cuts."""
    scales: tuple[Scale, Scale, Scale, Scale] = (1000.0, "pi", 1000.0, 1.0)
    """What r, phi, z and eta are divided by for the edge features."""
    hits: Literal["all", "unused"] = "all"
    """`unused` leaves out the hits that have a track, for a second pass."""
    train: ModuleMapTraining | None = None
    """How `gnnpipe train` learns the map."""

    _map: ModuleMapModel = PrivateAttr()
    _layers: Tensor = PrivateAttr()
    _check: LayerCheck = PrivateAttr()
    _modules: Tensor = PrivateAttr()
    _links: tuple[Links, Links] = PrivateAttr()

    @property
    def needs(self) -> Needs:
        return Needs(columns=(*LOCATING_COLUMNS, "phi", "module_id"), edges=False, tracks=self.hits == "unused")

    def load(self, context: ExecutionContext) -> None:
        self._map = ModuleMapModel.load(self.model)
        self._layers, self._modules = context.upload(self._map.layers), context.upload(self._map.modules)
        self._links = self._map.upload(context)
        self._check = LayerCheck(self._map.layers, self._map.extents, self.model, context)

    def __call__(self, graph: Graph, context: ExecutionContext) -> Graph:
        scales = [divisor(scale) for scale in self.scales]
        doublets, triplets = self._links
        with context:
            hits, module = Tensor(NodeFeatures(HIT_COLUMNS).matrix(graph)), self._located(graph, context)
            edge_index = linked_edges(context, hits, module, doublets, triplets if self.triplets else None)
            features = NodeFeatures(HIT_COLUMNS[:4], scales).edge_features(graph, edge_index.torch(read_only=True))
        return Graph(
            graph.hits, graph.feature_names, edge_index, Tensor(features), EDGE_FEATURE_NAMES, track_id=graph.track_id
        )

    def _located(self, graph: Graph, context: ExecutionContext) -> Tensor:
        located, count = locate_hits(context, graph.hits, self._layers), graph.num_nodes
        taken = graph.track_id if self.hits == "unused" and graph.track_id is not None else context.zeros(count, int64)
        with self._check.during(graph.hits, located, Group.of(context, graph.hits), context, note_unknown=False):
            module, strangers = locate_modules(context, located.layer, graph.hits["module_id"], taken, self._modules)
        masked = int(graph.hits["masked_module"].torch(read_only=True).sum()) if "masked_module" in graph.hits else 0
        if (unknown := int(strangers.item()) - masked) > 0:
            lack = f"{unknown:,} hits are on modules that {self.model.name} lacks ({unknown / count:.1%} of all)"
            remedy = "give `gnnpipe train` more events of this detector"
            check_fit(
                "unknown_module_hits", unknown, float(unknown == count >= 20), f"{lack}, and get no edges; {remedy}"
            )
        return module
