"""Recognise a model file's format by its content, and load it with the settings that are stored in it."""

import re
import zipfile
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import BaseModel, ValidationError

from gnnpipe.errors import ConfigError
from gnnpipe.models.files import check_version
from gnnpipe.models.outside.model import CARRIED_KEY, OutsideModel, cause_of
from gnnpipe.models.outside.onnx_model import OnnxModel
from gnnpipe.models.outside.scatter import register_scatter_operators
from gnnpipe.models.outside.torch_models import ExportedModel, load_torchscript
from gnnpipe.tensor import ExecutionContext

Format = Literal["TorchScript", "torch.export", "ONNX", "checkpoint", "safetensors"]
VERSION = 1  # Of the settings that `gnnpipe export` stores.
PROGRAMS = ("TorchScript", "torch.export", "ONNX")

# An ONNX file starts with its field ir_version, and names each file of weights in an entry whose key is "location".
_ONNX_START = re.compile(rb"\x08[\x01-\x7f][\x12\x1a\x22\x28\x32\x3a\x42]")
_ONNX_LOCATION = re.compile(rb"\x0a\x08location\x12([\x01-\x7f])")
_PICKLE_START = re.compile(rb"\x80[\x02-\x05]")


def model_format(path: Path) -> Format | None:
    """The format, or None if it is unknown or the file cannot be read. Raises ConfigError for a truncated archive."""
    try:
        with path.open("rb") as file:
            start = file.read(16)
    except OSError:
        return None
    if start[4:9] == b"\0\0\0\0{":
        return "safetensors"
    if start.startswith(b"PK\x03\x04"):
        return _archive_format(path)
    if start.startswith(b"version https://"):
        raise ConfigError(f"{path}: cannot be read as a model: it is a Git LFS pointer; fetch it with `git lfs pull`")
    if _ONNX_START.match(start):
        return "ONNX"
    return "checkpoint" if _PICKLE_START.match(start) else None


def _archive_format(path: Path) -> Format | None:
    try:
        with zipfile.ZipFile(path) as archive:
            names = {name.rpartition("/")[2] for name in archive.namelist()}
    except (zipfile.BadZipFile, ValueError, OSError, NotImplementedError) as error:
        raise ConfigError(
            f"{path}: cannot be read as a model (a damaged or truncated archive); copy it anew"
        ) from error
    if names & {"archive_format", "serialized_exported_program.json"}:
        return "torch.export"
    if "constants.pkl" in names:
        return "TorchScript"
    return "checkpoint" if "data.pkl" in names else None


def external_weights(path: Path) -> list[Path]:
    """The files beside an ONNX file that hold its weights. torch.onnx.export writes one unless told not to."""
    if model_format(path) != "ONNX":
        return []
    content = path.read_bytes()
    names = {content[found.end() : found.end() + found[1][0]] for found in _ONNX_LOCATION.finditer(content)}
    files = (path.parent / name.decode(errors="replace") for name in sorted(names) if b"\0" not in name)
    return [file for file in files if file.is_file() and file.resolve().is_relative_to(path.parent.resolve())]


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


class _Versioned(BaseModel):
    version: int = VERSION


class Carried(_Versioned):
    """The stage's keys that an exported file stores. `zero_if_missing` lists the hit columns that are optional."""

    features: tuple[str | int, ...] | None = None
    scales: tuple[float, ...] | dict[str, float] | None = None
    zero_if_missing: tuple[str, ...] = ()

    @classmethod
    def read(cls, model: OutsideModel) -> Self:
        text = model.carried or "{}"
        try:
            check_version(model.source, _Versioned.model_validate_json(text).version, VERSION)
            return cls.model_validate_json(text)
        except ValidationError as error:
            raise ConfigError(f"{model.source}: its {CARRIED_KEY} is damaged; export it anew") from error

    def settings(self) -> dict[str, Any]:
        return self.model_dump(exclude={"version", "zero_if_missing"}, exclude_none=True)
