"""Writes a module that follows ACTS's convention as a TorchScript or ONNX file."""

import io
from dataclasses import dataclass
from functools import cached_property
from importlib.util import find_spec
from pathlib import Path

import torch

from gnnpipe.errors import ConfigError, GnnpipeError, install_remedy
from gnnpipe.io.atomic import atomic_file
from gnnpipe.models.outside.formats import Carried, load_outside
from gnnpipe.models.outside.model import CARRIED_KEY
from gnnpipe.models.outside.torch_models import quietly
from gnnpipe.tensor import ExecutionContext

OPSET = 17
_TOLERANCE = 1e-3


def require_onnx() -> None:
    if missing := [name for name in ("onnx", "onnxruntime") if find_spec(name) is None]:
        raise ConfigError(f"writing ONNX needs {missing[0]}; {install_remedy('onnx')}, or use --format torchscript")


@dataclass(frozen=True)
class Program:
    """`module` maps nodes and edge_index to [E] logits, and can be scripted."""

    module: torch.nn.Module
    carried: Carried

    def save(self, path: Path, kind: str) -> None:
        """`kind` is "onnx" or "torchscript". The file appears only if it reproduces the module's scores."""
        with atomic_file(path) as temporary:
            with quietly():
                temporary.write_bytes(self._onnx() if kind == "onnx" else self._torchscript())
            context, inputs = ExecutionContext("cpu"), self._example(nodes=40, edges=150)
            with torch.no_grad():
                expected = self.module(*inputs)
            if not torch.allclose(load_outside(temporary, context)(context, *inputs), expected, _TOLERANCE, _TOLERANCE):
                raise GnnpipeError(
                    f"{path} is not written: the file that torch {torch.__version__} exported gives other scores"
                )

    @cached_property
    def _scripted(self) -> torch.jit.ScriptModule:
        scripted: torch.jit.ScriptModule = torch.jit.script(self.module.eval().requires_grad_(False))
        return scripted

    def _torchscript(self) -> bytes:
        file = io.BytesIO()
        torch.jit.save(self._scripted, file, _extra_files={CARRIED_KEY: self.carried.model_dump_json()})
        return file.getvalue()

    def _onnx(self) -> bytes:
        import onnx

        example, file = self._example(nodes=7, edges=11), io.BytesIO()
        inputs, outputs = {"nodes": {0: "N"}, "edge_index": {1: "E"}}, {"logits": {0: "E"}}
        # Only the exporter of TorchScript takes a loop whose length depends on the data.
        torch.onnx.export(
            self._scripted, example, file, input_names=list(inputs), output_names=list(outputs),  # type: ignore[arg-type]
            dynamic_axes=inputs | outputs, opset_version=OPSET, dynamo=False,
        )  # fmt: skip
        model = onnx.load_from_string(file.getvalue())
        onnx.helper.set_model_props(model, {CARRIED_KEY: self.carried.model_dump_json()})
        return bytes(model.SerializeToString())

    def _example(self, nodes: int, edges: int) -> tuple[torch.Tensor, ...]:
        """Makes hits near a straight line from the origin, so that the edges form triplets."""
        random = torch.Generator().manual_seed(0)
        width = len(self.carried.features or ())
        points = torch.linspace(1, 2, nodes)[:, None] + 1e-4 * torch.rand((nodes, width), generator=random)
        sources = torch.randint(nodes - 3, (edges,), generator=random)
        return points, torch.stack([sources, sources + torch.randint(1, 4, (edges,), generator=random)])
