"""The embedding network, and the scaling, layers and file format that it shares with the interaction network."""

import json
from pathlib import Path
from typing import Annotated, ClassVar, Self

import numpy as np
import safetensors
import safetensors.numpy
import torch
from pydantic import BaseModel, ConfigDict, Field
from torch import nn

from gnnpipe.graph import Graph
from gnnpipe.io.atomic import atomic_file
from gnnpipe.limits import check_fit
from gnnpipe.models.files import check_version, checked_array, reading
from gnnpipe.models.outside.inputs import NodeFeatures, hit_column

VERSION = 1
_SLACK, _MOST_ASTRAY = 1.25, 0.2


class Design(BaseModel):
    """A network's inputs and sizes, and the least r, greatest r and greatest |z| of the hits that it learned from."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    features: tuple[str | Annotated[int, Field(ge=0)], ...] = Field(min_length=1)
    scales: tuple[float, ...] | dict[str, float] | None
    width: int = Field(gt=0, le=2**16)
    depth: int = Field(ge=0, le=2**8)
    outputs: int = Field(gt=0, le=2**16)
    extent: tuple[float, float, float]

    @property
    def node_features(self) -> NodeFeatures:
        return NodeFeatures(self.features, self.scales)

    def note_misfit(self, graph: Graph, model: Path) -> None:
        """Warn if many hits lie outside the detector that the network was trained on. Call it inside the context."""
        (least, greatest, length), r, z = self.extent, hit_column(graph, "r"), hit_column(graph, "z")
        astray = int(((r < least / _SLACK) | (r > greatest * _SLACK) | (z.abs() > length * _SLACK)).sum())
        if astray > _MOST_ASTRAY * len(r):
            # An event that spans the radii of the training sample may be of the same detector, and only wider.
            is_wider = bool(r.min() <= least * _SLACK and r.max() >= greatest / _SLACK)
            remedy = "" if is_wider else "; give positions in mm, or make a model with `gnnpipe train`"
            finding = (
                f"{astray / len(r):.0%} of the hits lie outside the region that {model.name} was trained on, "
                f"r {least:.4g} to {greatest:.4g} and |z| to {length:.4g} mm{remedy}"
            )
            check_fit("misplaced_hits", astray, 0 if is_wider or len(r) < 5 else astray / len(r), finding)


class Standardise(nn.Module):
    """Centres and scales each column, and compresses its tails."""

    centre: torch.Tensor
    spread: torch.Tensor

    def __init__(self, columns: int) -> None:
        super().__init__()
        self.register_buffer("centre", torch.zeros(columns))
        self.register_buffer("spread", torch.ones(columns))

    def calibrate(self, sample: torch.Tensor) -> None:
        ordered = sample.sort(dim=0).values
        low, middle, high = (ordered[int(share * (len(sample) - 1))] for share in (0.16, 0.5, 0.84))
        spread = torch.where(high > low, (high - low) / 2, sample.std(dim=0, correction=0))
        self.centre.copy_(middle)
        self.spread.copy_(torch.where(spread > 1e-12, spread, 1))

    def forward(self, values: torch.Tensor) -> torch.Tensor:
        values = (values - self.centre) / self.spread
        return values / (1 + values.abs()).sqrt()


def perceptron(inputs: int, width: int, outputs: int, hidden_layers: int = 1) -> nn.Sequential:
    layers: list[nn.Module] = []
    for size in [inputs] + [width] * (hidden_layers - 1):
        layers += [nn.Linear(size, width), nn.LayerNorm(width), nn.SiLU()]
    return nn.Sequential(*layers, nn.Linear(width, outputs))


class StandardNetwork(nn.Module):
    """A module that its design rebuilds, stored as .safetensors. `kind` is the type of its stage."""

    kind: ClassVar[str]

    def __init__(self, design: Design) -> None:
        super().__init__()
        self.design = design

    @classmethod
    def seeded(cls, design: Design, seed: int) -> Self:
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            return cls(design)

    def save(self, path: Path) -> None:
        weights = {name: value.cpu().numpy() for name, value in self.state_dict().items()}
        header = json.dumps({"version": VERSION, **self.design.model_dump()})
        with atomic_file(path) as temporary:
            temporary.write_bytes(safetensors.numpy.save(weights, {self.kind: header}))

    @classmethod
    def load(cls, path: Path) -> Self:
        with reading(path, f"a model for {cls.kind}"), safetensors.safe_open(path, "np") as file:
            if cls.kind not in (metadata := file.metadata() or {}):
                raise ValueError("it was written for another stage, or by another program")
            header = json.loads(metadata[cls.kind])
            check_version(path, header["version"], VERSION)
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118 (not a dict)
            design = Design.model_validate(header)
            # So a damaged header cannot ask for much more memory than the file takes.
            weights = sum(map(np.size, arrays.values()))
            if max(design.width * (design.depth - 1), design.outputs) * design.width > weights:
                raise ValueError("its header does not fit its weights")
            network = cls.seeded(design, 0)
            shapes = {name: tuple(value.shape) for name, value in network.state_dict().items()}
            if unused := arrays.keys() - shapes.keys():
                raise ValueError(f"it has an unexpected array, {min(unused)}")
            network.load_state_dict(
                {name: torch.tensor(checked_array(arrays, name, np.float32, shape)) for name, shape in shapes.items()}
            )
            return network


# Phi itself jumps at pi, where tracks do not.
DEFAULT_FEATURES = ("r", "z", "eta", "cos_phi", "sin_phi")


class Embedding(StandardNetwork):
    """[N,F] to [N,outputs], through `depth` hidden layers."""

    kind = "metric_learning"

    def __init__(self, design: Design) -> None:
        super().__init__(design)
        self.standardise = Standardise(len(design.features))
        self.layers = perceptron(len(design.features), design.width, design.outputs, design.depth)

    def forward(self, nodes: torch.Tensor) -> torch.Tensor:
        points: torch.Tensor = self.layers(self.standardise(nodes))
        return points
