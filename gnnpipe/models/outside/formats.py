"""Tell model files apart by their content."""

import re
import zipfile
from pathlib import Path
from typing import Literal

from gnnpipe.errors import ConfigError

Format = Literal["TorchScript", "torch.export", "ONNX", "checkpoint", "safetensors"]
PROGRAMS = ("TorchScript", "torch.export", "ONNX")

# An ONNX file starts with its field ir_version, and names each file of weights in an entry whose key is "location".
_ONNX_START = re.compile(rb"\x08[\x01-\x7f][\x12\x1a\x22\x28\x32\x3a\x42]")
_ONNX_LOCATION = re.compile(rb"\x0a\x08location\x12([\x01-\x7f])")
_PICKLE_START = re.compile(rb"\x80[\x02-\x05]")


def model_format(path: Path) -> Format | None:
    """None for anything else, or if it cannot be read. Raises ConfigError for a zip archive that is cut short."""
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
