"""What a model is given under ACTS's conventions. These take and give torch tensors: call them inside the context."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import torch
from torch import Tensor

from gnnpipe.errors import EventError, note
from gnnpipe.graph import Graph
from gnnpipe.graph.hits import wants_cluster_features

EDGE_FEATURE_NAMES = ("dr", "dphi", "dz", "deta", "phislope", "rphislope")
_CYLINDRICAL = ("r", "phi", "z", "eta")

# Each is made of hit columns or of others here, in float64. A hit on the beam line gets a large, finite eta.
_DERIVED: dict[str, tuple[tuple[str, ...], Callable[..., Tensor]]] = {
    "r": (("x", "y"), torch.hypot),
    "phi": (("y", "x"), torch.atan2),
    "x": (("r", "phi"), lambda r, phi: r * phi.cos()),
    "y": (("r", "phi"), lambda r, phi: r * phi.sin()),
    "eta": (("r", "z"), lambda r, z: torch.asinh(z / r.clamp(min=1e-9))),
    "theta": (("r", "z"), torch.atan2),
    "distance": (("r", "z"), torch.hypot),
    "cos_phi": (("phi",), torch.cos),
    "sin_phi": (("phi",), torch.sin),
}


def hit_column(graph: Graph, name: str) -> Tensor:
    """[N] float32: a hit column, or one derived from them, such as eta. Raises EventError."""
    column = _column(graph, name)
    if column is None:
        derived = [each for each in _DERIVED if each not in graph.hits and _column(graph, each) is not None]
        known = ", ".join([*graph.hits, *derived])
        remedy = "; give positions such as [0, 1, 2], or feature_names in meta.json" if _is_unnamed(graph) else ""
        if wants_cluster_features([name]):
            remedy = "; it is made from an event's cells and `detector`, or in a dump, by a run that used it"
        raise EventError(f"needs the hit column '{name}', which this input lacks (it has {known}){remedy}")
    return column.float()


def _column(graph: Graph, name: str, pending: tuple[str, ...] = ()) -> Tensor | None:
    for spelling in (name, name.lower(), _stand_in(graph, name)):
        if spelling in graph.hits:
            return graph.hits[spelling].torch(read_only=True)
    if (name := name.lower()) not in _DERIVED or name in pending:
        return None
    sources, formula = _DERIVED[name]
    columns = [column.double() for each in sources if (column := _column(graph, each, (*pending, name))) is not None]
    return formula(*columns) if len(columns) == len(sources) else None


def _stand_in(graph: Graph, name: str) -> str:
    """In a graph that names no coordinate, the first node features are r, phi, z and eta, as in ACTS. Else ""."""
    if not _is_unnamed(graph) or any(each in graph.hits for each in (*_CYLINDRICAL, "x", "y")):
        return ""
    return dict(zip(_CYLINDRICAL, graph.feature_names, strict=False)).get(name.lower(), "")


def _is_unnamed(graph: Graph) -> bool:
    return "feature_0" in graph.feature_names


@dataclass(frozen=True)
class NodeFeatures:
    """Columns by name, or by position among the graph's node features, each divided by its scale.

    By default they are the graph's own, as they are. `scales` is in their order, or by name.
    """

    features: Sequence[str | int] | None = None
    scales: Sequence[float] | Mapping[str, float] | None = None

    @property
    def names(self) -> tuple[str, ...]:
        """The features that are chosen by name."""
        return tuple(each for each in self.features or () if isinstance(each, str))

    def matrix(self, graph: Graph) -> Tensor:
        """A new, contiguous [N,F] float32."""
        if stand_ins := [name for name in self.names if _stand_in(graph, name)]:
            finding = f"the node features have no names, so {', '.join(stand_ins)} are taken from them in ACTS's order"
            note("unnamed_features", 1, f"{finding} (r, phi, z, eta); feature_names in meta.json would name them")
        return _scaled_matrix(graph, self._columns(graph))

    def edge_features(self, graph: Graph, edge_index: Tensor) -> Tensor:
        """[E,6]: ACTS's, from r, phi, z and eta at their scales here (1 for one that is not among these features).

        Of a graph with unnamed features, the first four stand for them, unless hit columns are chosen by name.
        """
        by_name = dict(self.scales) if isinstance(self.scales, Mapping) else {}
        scale_of = by_name | {name.lower(): scale for name, scale in reversed(self._columns(graph))}
        is_named = not _is_unnamed(graph) or any(name in scale_of for name in _CYLINDRICAL)
        names = _CYLINDRICAL if is_named else graph.feature_names[:4]
        if len(names) < len(_CYLINDRICAL):
            raise EventError(
                f"ACTS's edge features need r, phi, z and eta as the first four node features, but there are "
                f"{len(names)}; add them, name them in `features` if they are hit columns, or add edge_features.npy"
            )
        columns = [(name, scale_of.get(name, 1.0)) for name in names]
        # A named phi is in rad. Of any other, ACTS takes the scaled value to be in units of pi.
        phi_unit = columns[1][1] if is_named and not _stand_in(graph, "phi") else math.pi
        return acts_edge_features(_scaled_matrix(graph, columns), edge_index, phi_unit)

    def named(self, graph: Graph, nodes: Tensor) -> dict[str, Tensor]:
        """Every hit column and eta by name. Those among the features are the scaled ones of `nodes`."""
        columns = {name: graph.hits[name].torch(read_only=True) for name in graph.hits}
        if (eta := _column(graph, "eta")) is not None:
            columns["eta"] = eta.float()
        return columns | dict(zip((name for name, _ in self._columns(graph)), nodes.unbind(1), strict=True))

    def _columns(self, graph: Graph) -> list[tuple[str, float]]:
        own = graph.feature_names
        if beyond := [each for each in self.features or () if isinstance(each, int) and each >= len(own)]:
            raise EventError(
                f"features: there is no position {beyond[0]}, the graph's node features being {', '.join(own)}; "
                "count from 0, or give names such as eta"
            )
        names = [own[each] if isinstance(each, int) else each for each in self.features or own]
        if problem := scales_problem(names, self.scales):
            raise EventError(problem)
        if isinstance(self.scales, Mapping):
            by_column = {(_stand_in(graph, name) or name).lower(): scale for name, scale in self.scales.items()}
            return [(name, by_column.get((_stand_in(graph, name) or name).lower(), 1.0)) for name in names]
        return list(zip(names, self.scales or [1.0] * len(names), strict=True))


def scales_problem(features: Sequence[str | int], scales: Sequence[float] | Mapping[str, float] | None) -> str | None:
    listed = ", ".join(map(str, features))
    if isinstance(scales, Mapping):
        unknown = [name for name in scales if name not in (*features, *_CYLINDRICAL)]
        if unknown and all(isinstance(each, str) for each in features):
            return f"scales: '{unknown[0]}' is not among the features ({listed}); add it to `features`, or remove it"
    elif scales is not None and len(scales) != len(features):
        return f"there are {len(scales)} scales for the {len(features)} features {listed}; give one scale for each"
    return None


def _scaled_matrix(graph: Graph, columns: Sequence[tuple[str, float]]) -> Tensor:
    matrix = torch.empty((graph.num_nodes, len(columns)), dtype=torch.float32, device=graph.hits.device.torch)
    for place, (name, _) in enumerate(columns):
        matrix[:, place] = hit_column(graph, name)
    return matrix.div_(matrix.new_tensor([scale for _, scale in columns]))


def acts_edge_features(nodes: Tensor, edge_index: Tensor, phi_unit: float = math.pi) -> Tensor:
    """[E,6] in EDGE_FEATURE_NAMES: target minus source, of [N,4] scaled r, phi, z, eta. Phi counts `phi_unit` rad."""
    source, target = nodes.index_select(0, edge_index[0]), nodes.index_select(0, edge_index[1])
    dr, dphi, dz, deta = (target - source).unbind(1)
    turn = 2 * math.pi / abs(phi_unit)
    dphi = dphi - turn * (dphi / turn).round()
    slope = (dphi / dr).clamp(-100.0, 100.0).masked_fill(dr == 0.0, 0.0)
    return torch.stack([dr, dphi, dz, deta, slope, slope * (source[:, 0] + target[:, 0]) / 2], dim=1)


@dataclass(frozen=True)
class ModelInput:
    """A model's tensors. If there are `columns`, the model takes them all by name in one PyG `Data`, as acorn's do."""

    nodes: Tensor
    edge_index: Tensor
    edge_features: Tensor | None = None
    columns: dict[str, Tensor] = field(default_factory=dict)
    edge_columns: dict[str, Tensor] = field(default_factory=dict)

    def of_edges(self, rows: Tensor | slice) -> Self:
        return replace(
            self,
            edge_index=self.edge_index[:, rows],
            edge_features=None if self.edge_features is None else self.edge_features[rows],
            edge_columns={name: column[rows] for name, column in self.edge_columns.items()},
        )

    def without_unused_nodes(self) -> Self:
        """Keep only the nodes that have an edge, in order, and renumber the edges to match."""
        is_used = torch.zeros(len(self.nodes), dtype=torch.bool, device=self.nodes.device)
        is_used[self.edge_index.flatten()] = True
        edge_index = (is_used.cumsum(0) - 1)[self.edge_index]
        columns = {name: column[is_used] for name, column in self.columns.items()}
        return replace(self, nodes=self.nodes[is_used], edge_index=edge_index, columns=columns)

    def arguments(self) -> list[Any]:
        """What to call the model with. These are copies, since a model may overwrite its inputs."""
        given = {"x": self.nodes, "edge_index": self.edge_index, "edge_attr": self.edge_features}
        copies = {
            name: tensor.clone(memory_format=torch.contiguous_format)
            for name, tensor in (given | self.columns | self.edge_columns).items()
            if tensor is not None
        }
        if not self.columns:
            return list(copies.values())
        from torch_geometric.data import Data

        # Newer versions of acorn put hit_ or edge_ before each name.
        prefixed = {f"hit_{name}": copies[name] for name in self.columns if not name.startswith("hit_")}
        prefixed |= {f"edge_{name}": copies[name] for name in self.edge_columns}
        return [Data(**prefixed | copies, num_nodes=len(self.nodes))]
