"""Why the stage that built a graph did not make a true edge."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from gnnpipe.errors import EventError
from gnnpipe.event import Array
from gnnpipe.graph import Graph
from gnnpipe.inspection.history import State
from gnnpipe.inspection.hit_facts import Edge, HitFacts
from gnnpipe.inspection.replay import recorded_stage
from gnnpipe.inspection.window_reasons import window_reasons
from gnnpipe.io.arrays import rows_of
from gnnpipe.io.output import OutputFolder
from gnnpipe.kernels.layers import layer_keys
from gnnpipe.kernels.module_links import DOUBLET_CUTS, HIT_COLUMNS, measure_doublets
from gnnpipe.models.module_map import ModuleMapModel
from gnnpipe.models.outside.inputs import NodeFeatures
from gnnpipe.pipeline.models import load_models
from gnnpipe.stages.base import Stage
from gnnpipe.stages.layer_graph import LayerGraph
from gnnpipe.stages.metric_learning import MetricLearning
from gnnpipe.stages.module_map import ModuleMap
from gnnpipe.tensor import ExecutionContext

_BUILDERS: dict[str, tuple[type[Stage], str]] = {
    "layer_graph": (LayerGraph, "windows"),
    "module_map": (ModuleMap, "model"),
    "metric_learning": (MetricLearning, "model"),
}


def builder_reasons(
    run: OutputFolder, state: State, hits: HitFacts, edges: Sequence[Edge]
) -> Mapping[Edge, tuple[str, str]]:
    """The cause and the reason for each edge, supposing that it is absent. Raises GnnpipeError."""
    stage = recorded_stage(run, state.stage.position, *_BUILDERS[state.stage.type])
    if missing := [name for name in stage.needs.columns if name not in hits.columns]:
        raise EventError(f"the hits' {', '.join(missing)} were not dumped")
    if isinstance(stage, LayerGraph):
        return window_reasons(stage, hits, edges)
    with ExecutionContext("cpu") as context:
        graph = Graph.from_snapshot(state.graph, context)
        if isinstance(stage, ModuleMap):
            columns = NodeFeatures(HIT_COLUMNS).matrix(graph).numpy()
            reasons = _map_reasons(ModuleMapModel.load(stage.model), columns, hits, edges)
        else:
            (loaded,) = load_models([stage], context)
            assert isinstance(loaded, MetricLearning)
            reasons = _embedding_reasons(loaded, loaded.embedded(graph, context).detach().numpy(), edges)
    return dict(zip(edges, reasons, strict=True))


def _embedding_reasons(stage: MetricLearning, points: Array, edges: Sequence[Edge]) -> Iterator[tuple[str, str]]:
    for source, target in edges:
        distance = float(np.linalg.norm(points[source] - points[target]))
        apart = f"its hits are {distance:.4g} apart in the embedding"
        if distance > stage.radius:
            yield "radius", f"{apart}, beyond the radius, {stage.radius:.4g}"
        else:
            yield "neighbours", f"{apart}, but neither is among the other's nearest {stage.neighbours}"


def _map_reasons(
    model: ModuleMapModel, columns: Array, hits: HitFacts, edges: Sequence[Edge]
) -> Iterator[tuple[str, str]]:
    rows = np.ascontiguousarray(np.array(edges, np.int64).T)
    ends = {name: hits.columns[name][rows.ravel()] for name in ("volume_id", "layer_id", "module_id")}
    layer = rows_of(layer_keys(ends["volume_id"], ends["layer_id"]), model.layers)
    modules = rows_of((layer << 32) + ends["module_id"], model.modules).reshape(2, -1)
    count = np.array([len(model.modules), 1])
    links = rows_of(count @ modules, model.doublets @ count)
    for edge, module, link, values in zip(rows.T, modules.T, links, measure_doublets(columns, rows), strict=True):
        names = [f"{hits.layer(row)}/{hits.columns['module_id'][row]}" for row in edge]
        if (module < 0).any():
            yield "module", f"the map does not know module {names[np.argmin(module)]}"
        elif link < 0:
            yield "link", "the map has no link from module {} to {}".format(*names)
        else:
            faults = [
                f"{name} = {value:.4g} is outside the link's cut, {low:.4g} to {high:.4g}"
                for name, value, (low, high) in zip(DOUBLET_CUTS, values, model.doublet_bounds[link], strict=True)
                if not low <= value <= high
            ]
            yield ("windows", "; ".join(faults)) if faults else ("triplet", "it is in no triplet that the map accepts")
