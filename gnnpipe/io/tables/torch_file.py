"""The fields of a PyG `Data`, or of a dictionary, that `torch.save` wrote; read without torch.

A pickle's contents as plain values. Nothing is imported or called: each object is only described.

`pickle.Unpickler` with a restricted `find_class` runs nothing either, but a damaged or crafted file can make it
allocate without bound, hang or crash.
"""

import io
import pickletools
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from math import prod
from pathlib import Path
from typing import Any

import numpy as np

from gnnpipe.errors import EventError
from gnnpipe.event import Array
from gnnpipe.io.checks import blaming
from gnnpipe.io.tables.csv import GZIP_MAGIC, read_text
from gnnpipe.limits import check_file_bytes

_CONSTANTS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False, "EMPTY_TUPLE": ()}
_LITERALS = ("INT", "LONG", "FLOAT", "STRING", "UNICODE", "BYTE")
_MOST_STEPS = 5_000_000


@dataclass(eq=False, repr=False)
class StandIn:
    """A class or function by name, or what calling one would have made; or, named "persistent", an outside object."""

    name: str
    arguments: Any = ()
    state: Any = None
    items: dict[str, Any] = field(default_factory=dict)


def describe_pickle(data: bytes) -> Any:
    """Dictionaries keep only their text keys. Raises EventError."""
    machine = _Machine()
    try:
        for steps, (opcode, argument, _) in enumerate(pickletools.genops(data)):
            if steps > _MOST_STEPS:
                raise ValueError("too many Python objects; save arrays as tensors")
            machine.step(opcode.name, argument)
        return machine.stack.pop()
    except (ValueError, LookupError, TypeError, AttributeError, OverflowError) as error:
        raise EventError(f"its pickle is damaged or unusual ({str(error)[:100]!r})") from error


class _Machine:
    def __init__(self) -> None:
        self.stack: list[Any] = []
        self._marks: list[int] = []
        self._memo: dict[int, Any] = {}

    def step(self, name: str, argument: Any) -> None:
        stack = self.stack
        match name:
            case "PROTO" | "FRAME" | "STOP":
                pass
            case "MARK":
                self._marks.append(len(stack))
            case "POP" | "POP_MARK":
                self._take(1 if name == "POP" else None)
            case "PUT" | "BINPUT" | "LONG_BINPUT" | "MEMOIZE":
                self._memo[len(self._memo) if argument is None else argument] = stack[-1]
            case "GET" | "BINGET" | "LONG_BINGET":
                stack.append(self._memo[argument])
            case "EMPTY_LIST" | "EMPTY_SET" | "EMPTY_DICT":
                stack.append({} if name == "EMPTY_DICT" else [])
            case "TUPLE" | "FROZENSET" | "TUPLE1" | "TUPLE2" | "TUPLE3":
                stack.append(tuple(self._take(int(name[-1]) if name[-1].isdigit() else None)))
            case "APPEND" | "APPENDS" | "ADDITEMS":
                values = self._take(1 if name == "APPEND" else None)
                if isinstance(stack[-1], list):
                    stack[-1].extend(values)
            case "SETITEM" | "SETITEMS":
                pairs = self._take(2 if name == "SETITEM" else None)
                items = stack[-1].items if isinstance(stack[-1], StandIn) else stack[-1]
                items.update(
                    (key, value) for key, value in zip(pairs[::2], pairs[1::2], strict=True) if type(key) is str
                )
            case "GLOBAL":
                stack.append(StandIn(argument.replace(" ", ".")))
            case "STACK_GLOBAL":
                stack.append(StandIn(".".join(self._take(2))))
            case "REDUCE" | "NEWOBJ" | "NEWOBJ_EX":
                maker, arguments, *_ = self._take(3 if name == "NEWOBJ_EX" else 2)
                stack.append(StandIn(maker.name, arguments))
            case "BUILD":
                (stack[-2].state,) = stack[-1:]
                stack.pop()
            case "BINPERSID":
                stack.append(StandIn("persistent", stack.pop()))
            case _ if name in _CONSTANTS:
                stack.append(_CONSTANTS[name])
            case _ if any(kind in name for kind in _LITERALS):
                stack.append(argument)
            case _:
                raise ValueError(f"the instruction {name}")

    def _take(self, count: int | None) -> list[Any]:
        """So many values, or all since the last mark."""
        start = self._marks.pop() if count is None else len(self.stack) - count
        if start < 0:
            raise ValueError("too few values")
        values = self.stack[start:]
        del self.stack[start:]
        return values


_DTYPES = {"Double": "f8", "Float": "f4", "Half": "f2", "BFloat16": "u2", "Bool": "?"} | {
    "Long": "i8",
    "Int": "i4",
    "Short": "i2",
    "Char": "i1",
    "Byte": "u1",
}
_TENSOR_MAKERS = ("torch._utils._rebuild_tensor_v2", "torch._utils._rebuild_tensor_v3")
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, OverflowError)
_MALFORMED = (ValueError, TypeError, LookupError, AttributeError)


class TorchArchive:
    """`fields` holds stand-ins; a tensor's bytes are read only when `array` is asked for it."""

    def __init__(self, archive: zipfile.ZipFile) -> None:
        self._archive = archive
        check_file_bytes(sum(member.file_size for member in archive.infolist()), "the file")
        pickles = [name for name in archive.namelist() if name.count("/") == 1 and name.endswith("/data.pkl")]
        self._folder = pickles[0].removesuffix("data.pkl") if pickles else ""
        self.fields = _fields(describe_pickle(self._member("data.pkl"))) if pickles else {}
        is_big = f"{self._folder}byteorder" in archive.namelist() and self._member("byteorder") == b"big"
        self._byte_order = ">" if is_big else "<"

    def shape(self, value: Any) -> tuple[int, ...] | None:
        """None unless it is a tensor."""
        tensor = _tensor(value)
        if tensor is None:
            return None
        if not all(type(size) is int and size >= 0 for size in tensor.arguments[2]):
            raise ValueError("a tensor's shape")
        return tuple(tensor.arguments[2])

    def array(self, value: Any, name: str) -> Array:
        if (tensor := _tensor(value)) is None or (shape := self.shape(value)) is None:
            raise EventError(f"the field {name} must be a dense tensor")
        storage, offset, _, strides = tensor.arguments[:4]
        _, storage_type, key = storage.arguments[:3]
        kind = storage_type.name.rpartition(".")[2].removesuffix("Storage")
        code = _DTYPES[kind] if kind in _DTYPES else tensor.arguments[6].name.removeprefix("torch.")
        dtype = np.dtype(code).newbyteorder(">" if self._byte_order == ">" else "<")
        if dtype.kind not in "biuf" or type(key) is not str or not all(type(n) is int for n in (offset, *strides)):
            raise ValueError(f"the tensor {name}")
        # A stride of 0 makes a large tensor of a few bytes.
        check_file_bytes(prod(shape) * dtype.itemsize, f"the field {name}")
        if not prod(shape):
            return np.zeros(shape, dtype.newbyteorder("="))
        data = self._member(f"data/{key}")
        last = offset + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))
        if min(offset, *strides, 0) < 0 or (last + 1) * dtype.itemsize > len(data):
            raise ValueError(f"the tensor {name} reaches outside its storage")
        view = np.ndarray(shape, dtype, data, offset * dtype.itemsize, [step * dtype.itemsize for step in strides])
        array = view.astype(dtype.newbyteorder("="), order="C")
        return (array.astype(np.uint32) << 16).view(np.float32) if kind == "BFloat16" else array

    def _member(self, name: str) -> bytes:
        member = self._archive.getinfo(self._folder + name)
        if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise zipfile.BadZipFile("a compression that torch does not use")
        with self._archive.open(member) as file:
            return file.read(member.file_size)


@contextmanager
def open_archive(path: Path) -> Iterator[TorchArchive]:
    """Errors in the block become EventErrors that name the file, since any field may be other than it should."""
    with blaming(path), path.open("rb") as file:
        start = file.read(2)
        if start[:1] == b"\x80":
            raise EventError("this is a bare pickle, or torch's format before 1.6; save it again with torch.save")
        try:
            with zipfile.ZipFile(io.BytesIO(read_text(path)[0]) if start == GZIP_MAGIC else file) as archive:
                yield TorchArchive(archive)
        except _DAMAGE + _MALFORMED as error:
            raise EventError(f"the PyG file is truncated or damaged ({str(error)[:100]!r}); copy it again") from error


def text_of(value: Any) -> str:
    """A string, or NumPy's kind of one; else nothing."""
    match value:
        case str():
            return value
        case StandIn(arguments=(_, StandIn(name="_codecs.encode", arguments=(str(text), _)))):
            return text.replace("\0", "")
    return ""


def _tensor(value: Any) -> StandIn | None:
    match value:
        case StandIn(name="torch._utils._rebuild_parameter", arguments=(inner, *_)):
            value = inner
        case StandIn(name="torch._tensor._rebuild_from_type_v2", arguments=(StandIn(name=maker), _, arguments, *_)):
            value = StandIn(maker, arguments)
    return value if isinstance(value, StandIn) and value.name in _TENSOR_MAKERS else None


def _fields(saved: Any) -> dict[str, Any]:
    match saved:
        case StandIn(state={"_store": StandIn(state={"_mapping": dict(fields)})}):
            return fields
        case StandIn(state=dict(fields), name=name) if name.startswith("torch_geometric."):  # PyG 1
            return fields
        case dict(fields) | StandIn(items=fields):
            return fields
    return {}
