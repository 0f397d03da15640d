"""From a file to a model that can be called."""

import re
import zipfile
from pathlib import Path

from gnnpipe.errors import ConfigError
from gnnpipe.models.outside.formats import PROGRAMS, model_format
from gnnpipe.models.outside.model import OutsideModel, cause_of
from gnnpipe.models.outside.onnx_model import OnnxModel
from gnnpipe.models.outside.scatter import register_scatter_operators
from gnnpipe.models.outside.torch_models import ExportedModel, load_torchscript
from gnnpipe.tensor import ExecutionContext

_LOADERS = {"TorchScript": load_torchscript, "torch.export": ExportedModel, "ONNX": OnnxModel}


def load_outside(path: Path, context: ExecutionContext) -> OutsideModel:
    """A TorchScript, torch.export or ONNX file, ready for the context's device. Raises ConfigError."""
    kind = model_format(path)
    if kind in ("checkpoint", "safetensors"):
        raise ConfigError(
            f"{path}: cannot be read as a model: it holds weights or a pickled object, not a program; save the model "
            "as TorchScript, torch.export or ONNX, or give its class: {model: 'my_file:MyNet', weights: FILE}"
        )
    if kind is None:
        raise ConfigError(f"{path}: cannot be read as a model: it is none of {', '.join(PROGRAMS)}")
    try:
        if kind != "ONNX" and _calls_scatter(path):
            register_scatter_operators()
        return _LOADERS[kind](path, context)
    except ConfigError:
        raise
    except Exception as error:
        if unknown := re.search(r"Unknown builtin op: (\w+::\w+)", str(error)):
            raise ConfigError(
                f"{path} calls the operator {unknown[1]}, which this torch lacks; save the model without it"
            ) from error
        raise ConfigError(f"{path}: cannot be read as {kind} ({cause_of(error)}); copy or save it anew") from error


def _calls_scatter(path: Path) -> bool:
    with zipfile.ZipFile(path) as archive:
        # torch reads weights without their checksums, so this is also what finds a damaged file.
        if damaged := archive.testzip():
            raise ValueError(f"{damaged} in it is damaged")
        programs = [name for name in archive.namelist() if name.endswith((".py", ".json"))]
        return any(b"torch_scatter" in archive.read(name) for name in programs)
