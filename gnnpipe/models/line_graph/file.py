"""The model file of `edge_classifier`, in safetensors format: a network, and the gate that finds its triplets."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np
import safetensors
import safetensors.numpy
import torch

from gnnpipe.event import Array
from gnnpipe.frame import Frame
from gnnpipe.io.atomic import atomic_file
from gnnpipe.kernels.edges.layers import ALONG_Z
from gnnpipe.kernels.edges.trajectory import Trajectory
from gnnpipe.kernels.edges.triplets import Gate
from gnnpipe.kernels.runtime.simd import LANES
from gnnpipe.models.files import check_version, checked_array, reading
from gnnpipe.models.line_graph.network import LineGraphNetwork
from gnnpipe.tensor import ExecutionContext


@dataclass(frozen=True)
class GateModel:
    """`layers` holds ascending layer keys, and `pairs` [P,2] ascending positions among them.

    `variances` is [P+1,2,4], as in `Gate`; its last row serves all other pairs. `response` is [L+1,2].
    """

    layers: Array
    pairs: Array
    variances: Array
    max_chi2: float
    response: Array
    trajectory: Trajectory = ALONG_Z

    def arrays(self) -> dict[str, Array]:
        tables = {name: getattr(self, name) for name in ("layers", "pairs", "variances", "response")}
        path = np.array([self.trajectory.name == "chord", self.trajectory.time_scale], np.float32)
        return tables | {"max_chi2": np.array([self.max_chi2], np.float32), "trajectory": path} | self.frame.arrays()

    @property
    def frame(self) -> Frame:
        return self.trajectory.frame

    def with_beam(self, beam: tuple[float, float] | None) -> Self:
        """The gate for a beam at another place. None leaves it where it was in training."""
        frame = self.frame if beam is None else replace(self.frame, beam=beam)
        return replace(self, trajectory=replace(self.trajectory, frame=frame))

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Array]) -> Self:
        layers = checked_array(arrays, "layers", np.int64, (None,))
        pairs = checked_array(arrays, "pairs", np.int32, (None, 2))
        variances = checked_array(arrays, "variances", np.float32, (len(pairs) + 1, 2, 4))
        in_order = (np.diff(layers) > 0).all() and (np.diff(pairs @ [len(layers), 1]) > 0).all()
        if not in_order or (pairs < 0).any() or (pairs >= len(layers)).any() or (variances <= 0).any():
            raise ValueError("its layers, pairs and variances do not fit together")
        max_chi2 = float(checked_array(arrays, "max_chi2", np.float32, (1,))[0])
        response = checked_array(arrays, "response", np.float32, (len(layers) + 1, 2))
        # Version 1 of the files knew only the helix about the z axis.
        is_chord, time_scale = (
            checked_array(arrays, "trajectory", np.float32, (2,)) if "trajectory" in arrays else (0, 0)
        )
        trajectory = Trajectory("chord" if is_chord else "helix", Frame.from_arrays(arrays), float(time_scale))
        return cls(layers, pairs, variances, max_chi2, response, trajectory)

    def pair_table(self) -> Array:
        """[L+1,L+1]: the row of `variances` for each inner and outer layer. Layer L is any unknown one."""
        table = np.full((len(self.layers) + 1,) * 2, len(self.pairs), np.int32)
        table[self.pairs[:, 0], self.pairs[:, 1]] = np.arange(len(self.pairs))
        return table

    def upload(self, context: ExecutionContext) -> Gate:
        arrays = (self.layers, self.pair_table(), self.variances)
        layers, pair_of, variances = (context.upload(array) for array in arrays)
        return Gate(layers, pair_of, variances, self.max_chi2, context.upload(self.response), self.trajectory)


VERSION = 2


@dataclass(frozen=True)
class ClassifierModel:
    network: LineGraphNetwork
    gate: GateModel
    max_triplets: int

    def save(self, path: Path) -> None:
        weights = {name: value.cpu().numpy() for name, value in self.network.state_dict().items()}
        sizes = {
            "width": len(self.network.embed),
            "rounds": len(self.network.rounds),
            "max_triplets": self.max_triplets,
        }
        header = json.dumps({"version": VERSION, **sizes})
        with atomic_file(path) as temporary:
            temporary.write_bytes(safetensors.numpy.save(weights | self.gate.arrays(), {"gnnpipe": header}))

    @classmethod
    def load(cls, path: Path) -> Self:
        with reading(path, "a classifier"), safetensors.safe_open(path, "np") as file:
            header = json.loads((file.metadata() or {})["gnnpipe"])
            check_version(path, header["version"], VERSION)
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118 (not a dict)
            if header["width"] % LANES or header["rounds"] > len(arrays) or not 0 < header["max_triplets"] < 2**31:
                raise ValueError(f"its header {header} is impossible")
            gate = GateModel.from_arrays(arrays)
            with torch.device("meta"):  # Draws no random numbers, and allocates nothing before shapes are checked.
                network = LineGraphNetwork(header["width"], header["rounds"], len(gate.pairs))
            weights = {
                name: torch.tensor(checked_array(arrays, name, np.float32, tuple(expected.shape)))
                for name, expected in network.state_dict().items()
            }
            if unused := arrays.keys() - weights.keys() - gate.arrays().keys():
                raise ValueError(f"its header leaves no place for {min(unused)}")
            if (weights["input_scale"] <= 0).any():
                raise ValueError("input_scale is not positive")
            network.load_state_dict(weights, assign=True)
            return cls(network.requires_grad_(False), gate, int(header["max_triplets"]))
