from pathlib import Path
from typing import Literal, Self

import numpy as np
from pydantic import Field, PrivateAttr, model_validator

from gnnpipe.errors import ConfigError
from gnnpipe.graph import Graph
from gnnpipe.kernels.edges.continuations import MOST_CONTINUATIONS, Choice
from gnnpipe.kernels.edges.doublets import DoubletSearch, ShapeCheck, Windows
from gnnpipe.kernels.edges.gated import gated_doublets
from gnnpipe.kernels.edges.layers import LOCATING_COLUMNS, locate_hits
from gnnpipe.kernels.edges.shapes import has_shapes, packed_shapes
from gnnpipe.kernels.edges.triplets import Gate
from gnnpipe.kernels.edges.work import whole_census
from gnnpipe.kernels.events.group import Group
from gnnpipe.models.windows import WindowsModel
from gnnpipe.stages.base import Gives, Needs, Stage
from gnnpipe.stages.misfit import LayerCheck
from gnnpipe.stages.settings import GateTraining
from gnnpipe.tensor import ExecutionContext, Tensor


class WindowsTraining(GateTraining):
    coverage: float = Field(default=0.999, gt=0.5, le=1)
    """The share of the chosen particles' edges inside each bound of a window."""
    shape_coverage: float = Field(default=0.998, gt=0.5, le=1)
    """The share of their hits, in each layer and axis, whose cluster shape counts as fitting the edge."""
    pair_efficiency: float = Field(default=0.998, gt=0, le=1)
    """The share left after the pairs of layers with the fewest true edges per candidate are dropped."""


class LayerGraph(Stage):
    """Replaces the edges by all pairs of hits inside learned windows that fit their shapes and have a triplet."""

    type = "layer_graph"
    takes_groups = True

    windows: Path
    """The .npz file that `gnnpipe train` wrote: the layers, a window for each pair of them, and the triplet gate."""
    hits: Literal["all", "unused"] = "all"
    """`unused` takes only the hits that have no track yet, and so begins a further pass."""
    shapes: bool = True
    """Drop the edges whose direction does not fit their clusters' shapes, where the event has those."""
    gate: bool = True
    """Drop the edges that no other edge continues with a small kink."""
    continuations: int | None = Field(default=None, ge=1, le=MOST_CONTINUATIONS)
    """A hit keeps so many of its arriving edges, and as many leaving ones: those with the likeliest triplets. An edge
    stays if either hit keeps it. This bounds the graph of a dense event. By default, all continued edges stay."""
    max_odds: float | None = Field(default=None, ge=1, le=1e30)
    """A hit keeps no edge whose likeliest triplet is this many times less likely than the hit's best."""
    max_rarity: float | None = Field(default=None, ge=1)
    """Skip the windows that gave more than so many candidates for each true edge in training. Most of those step over a
    layer, so this saves time, and leaves tracks with a hole to `refine_tracks`."""
    max_doublets: int | None = Field(default=None, ge=1, lt=2**31)
    """No edge starts at a hit that has more candidates than this. It lets a pass with wide windows give up early where
    the hits are too dense for it."""
    beam: tuple[float, float] | None = None
    """Where the beam line is, in mm. By default, where it was in training. The top-level `beam` sets this."""
    train: WindowsTraining | None = None
    """How `gnnpipe train` fits the windows and the gate."""

    _model: WindowsModel = PrivateAttr()
    _windows: Windows = PrivateAttr()
    _shape_limits: Tensor = PrivateAttr()
    _gate: Gate = PrivateAttr()
    _choice: Choice = PrivateAttr()
    _layers: LayerCheck = PrivateAttr()

    @model_validator(mode="after")
    def _choice_has_a_gate(self) -> Self:
        if not self.gate and (self.continuations or self.max_odds):
            raise ValueError(
                "`continuations` and `max_odds` choose among the gate's edges; remove them, or `gate: false`"
            )
        return self

    @property
    def needs(self) -> Needs:
        return Needs(columns=(*LOCATING_COLUMNS, "phi"), edges=False, tracks=self.hits == "unused")

    @property
    def gives(self) -> Gives:
        return Gives(edges=True)

    def load(self, context: ExecutionContext) -> None:
        model = self._model = WindowsModel.load(self.windows).with_beam(self.beam)
        if self.max_rarity is not None and model.rarities is None:
            raise ConfigError(f"{self.windows} does not say how pure its windows are; remove `max_rarity`")
        self._windows, self._gate = model.upload(context, self.max_rarity), model.gate.upload(context)
        self._shape_limits = context.upload(model.shape_limits)
        rarities = np.ones(len(model.bounds)) if model.rarities is None else model.rarities
        of_every_pair = context.upload(np.append(rarities, 1).astype(np.float32))
        self._choice = Choice(of_every_pair, self.continuations or 0, self.max_odds or Choice.odds)
        extents = model.extents if self.hits == "all" else None
        self._layers = LayerCheck(model.gate.layers, extents, self.windows, context)

    def __call__(self, graph: Graph, context: ExecutionContext) -> Graph:
        hits, frame = self._gate.locate(context, graph.hits), self._model.gate.frame
        group, taken, check = Group.of(context, graph.hits), graph.track_id if self.hits == "unused" else None, None
        # A barrel's layers stay where they are when the beam moves.
        is_moved = self.hits == "all" and any(frame.beam) and not frame.is_planar
        fixed = locate_hits(context, graph.hits, self._gate.layers) if is_moved else hits
        with self._layers.during(graph.hits, fixed, group, context):
            if self.shapes and has_shapes(graph.hits):
                shapes = packed_shapes(context, graph.hits, hits.layer, self._gate.response)
                check = ShapeCheck(shapes, self._shape_limits)
            search = DoubletSearch(
                context, hits, graph.hits["phi"], self._windows, taken, check, group, self.max_doublets
            )
            whole = whole_census(search)
        if self.gate:
            edge_index = gated_doublets(context, search, whole, hits, self._gate, self._choice)
        else:
            edge_index = search.edges(whole)
        columns = graph.hits
        if frame.is_planar:
            flight = hits.points[:, 2 if frame.flight == "forward" else 3]
            columns = columns.with_columns({"flight": flight.contiguous(context)})
        return Graph(columns, graph.feature_names, edge_index, track_id=graph.track_id, triplets_checked=self.gate)
