"""Says why a module map or an embedding did not make a true edge."""

from collections.abc import Mapping, Sequence

import numpy as np

from gnnpipe.detector import layer_keys
from gnnpipe.graph import Graph
from gnnpipe.inspection.explain.hits import Edge
from gnnpipe.inspection.explain.reasons import Reasons
from gnnpipe.inspection.explain.results import Reason
from gnnpipe.io.checks import rows_of
from gnnpipe.kernels.edges.module_links import DOUBLET_CUTS, HIT_COLUMNS, measure_doublets
from gnnpipe.models.module_map import ModuleMapModel
from gnnpipe.models.outside.inputs import NodeFeatures
from gnnpipe.pipeline.driver import load_models
from gnnpipe.stages.metric_learning import MetricLearning
from gnnpipe.stages.module_map import ModuleMap
from gnnpipe.tensor import ExecutionContext


class EmbeddingReasons(Reasons):
    def never_built(self, stage: MetricLearning, edges: Sequence[Edge]) -> Mapping[Edge, Reason]:
        with ExecutionContext("cpu") as context:
            (loaded,) = load_models([stage], context)
            assert isinstance(loaded, MetricLearning)
            points = loaded.embedded(Graph.from_snapshot(self.state.graph, context), context).detach().numpy()
            distances = [float(np.linalg.norm(points[source] - points[target])) for source, target in edges]

        def reason(distance: float) -> Reason:
            apart = f"its hits are {distance:.4g} apart in the embedding"
            if distance > stage.radius:
                return Reason("radius", f"{apart}, beyond the radius, {stage.radius:.4g}")
            return Reason("neighbours", f"{apart}, but neither is among the other's nearest {stage.neighbours}")

        return dict(zip(edges, map(reason, distances), strict=True))


class MapReasons(Reasons):
    def never_built(self, stage: ModuleMap, edges: Sequence[Edge]) -> Mapping[Edge, Reason]:
        hits, model, rows = self.hits, ModuleMapModel.load(stage.model), np.array(edges, np.int64).T.copy()
        with ExecutionContext("cpu") as context:
            columns = NodeFeatures(HIT_COLUMNS).matrix(Graph.from_snapshot(self.state.graph, context)).numpy()
            measured = measure_doublets(columns, rows)
        ends = {name: hits.columns[name][rows.ravel()] for name in ("volume_id", "layer_id", "module_id")}
        layer = rows_of(layer_keys(ends["volume_id"], ends["layer_id"]), model.layers)
        modules = rows_of((layer << 32) + ends["module_id"], model.modules).reshape(2, -1)
        count = np.array([len(model.modules), 1])
        links = rows_of(count @ modules, model.doublets @ count)
        reasons = dict.fromkeys(edges, Reason("triplet", "it is in no triplet that the map accepts"))
        for edge, module, link, values in zip(edges, modules.T, links, measured, strict=True):
            names = [f"{hits.layer(row)}/{hits.columns['module_id'][row]}" for row in edge]
            if (module < 0).any():
                reasons[edge] = Reason("module", f"the map does not know module {names[np.argmin(module)]}")
            elif link < 0:
                reasons[edge] = Reason("link", "the map has no doublet from module {} to {}".format(*names))
            elif faults := [
                f"{name} = {value:.4g} is outside the doublet's cut, {low:.4g} to {high:.4g}"
                for name, value, (low, high) in zip(DOUBLET_CUTS, values, model.doublet_bounds[link], strict=True)
                if not low <= value <= high
            ]:
                reasons[edge] = Reason("windows", "; ".join(faults))
        return reasons
