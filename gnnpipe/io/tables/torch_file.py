"""The fields of a PyG `Data`, or of a dictionary, that `torch.save` wrote. No code in the file is ever run."""

import io
import pickle
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from threading import Lock
from typing import Any

from gnnpipe.errors import EventError
from gnnpipe.event import Array
from gnnpipe.io.checks import blaming
from gnnpipe.io.tables.files import read_bytes
from gnnpipe.limits import check_file_bytes

# The classes that torch's loader allows are one list for the whole process.
_loading = Lock()


class _StandIn:
    """Takes the place of any class or function that a file names, and only keeps what it is given."""

    stands_for = ""
    arguments: tuple[Any, ...] = ()

    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments

    def __call__(self, *arguments: Any) -> "_StandIn":
        """A pickle reaches a method, such as a class's own constructor, by calling `getattr` first."""
        return _StandIn(*arguments)

    def __setstate__(self, state: Any) -> None:
        vars(self).update(state if isinstance(state, dict) else {})

    def __setitem__(self, key: Any, value: Any) -> None:
        vars(self)[key] = value

    def extend(self, values: Any) -> None:
        pass


@lru_cache(maxsize=1024)
def _stand_in(name: str) -> type[_StandIn]:
    return type("_StandIn", (_StandIn,), {"stands_for": name})


class TorchArchive:
    """`fields` holds the saved values by name. Objects of other classes than torch's are inert stand-ins."""

    def __init__(self, saved: Any) -> None:
        for name in ("_store", "_mapping"):  # Where PyG 2 keeps the fields.
            saved = getattr(saved, "__dict__", {}).get(name, saved)
        fields = saved if isinstance(saved, dict) else getattr(saved, "__dict__", {})
        self.fields: dict[str, Any] = {name: value for name, value in fields.items() if isinstance(name, str)}

    def shape(self, value: Any) -> tuple[int, ...] | None:
        """The shape of a dense tensor, or None for any other value."""
        import torch

        return tuple(value.shape) if isinstance(value, torch.Tensor) and value.layout == torch.strided else None

    def array(self, value: Any, name: str) -> Array:
        import torch

        if self.shape(value) is None or value.is_meta or value.is_quantized:
            raise EventError(f"the field {name} must be a dense tensor")
        # With a stride of 0, a few stored bytes can be a vast tensor.
        check_file_bytes(value.nbytes, f"the field {name}")
        array: Array = (value.float() if value.dtype == torch.bfloat16 else value).numpy(force=True).copy()
        return array


@contextmanager
def open_archive(path: Path) -> Iterator[TorchArchive]:
    """Errors in the block are given the file's name."""
    with blaming(path):
        data = read_bytes(path)
        if data.startswith(pickle.PROTO):
            raise EventError("this is a bare pickle, or torch's format before 1.6; save it again with torch.save")
        try:
            saved = _load(data)
        except EventError:
            raise
        except Exception as error:  # Neither zipfile nor torch has one error for a damaged file.
            cause = str(error)[:100]
            raise EventError(f"the PyG file is truncated or damaged ({cause!r}); copy it again") from error
        yield TorchArchive(saved)


def _load(data: bytes) -> Any:
    archive = zipfile.ZipFile(io.BytesIO(data))
    check_file_bytes(sum(member.file_size for member in archive.infolist()), "the file")
    folder = next((name.partition("/")[0] for name in archive.namelist()), "")
    if f"{folder}/data.pkl" not in archive.namelist() or f"{folder}/constants.pkl" in archive.namelist():
        return None  # It is another kind of zip file, or a TorchScript model.
    if damaged := archive.testzip():  # torch does not compare the checksums.
        raise zipfile.BadZipFile(f"{damaged} has a wrong checksum")
    import torch

    try:
        with _loading:
            names = torch.serialization.get_unsafe_globals_in_checkpoint(io.BytesIO(data))
            with torch.serialization.safe_globals([(_stand_in(name), name) for name in names]):
                return torch.load(io.BytesIO(data), map_location="cpu", weights_only=True)
    except pickle.UnpicklingError:
        return _TensorsOnly(archive, folder).load()


class _TensorsOnly(pickle.Unpickler):
    """Makes tensors, and a stand-in for everything else.

    torch's safe loader cannot read a pickle protocol above 3, or any subclass of dict, such as the one in which acorn
    saves a model's settings with each event.
    """

    def __init__(self, archive: zipfile.ZipFile, folder: str) -> None:
        super().__init__(io.BytesIO(archive.read(f"{folder}/data.pkl")))
        self._archive, self._folder = archive, folder

    def find_class(self, module: str, name: str) -> Any:
        import torch

        def tensor(storage: Any, offset: int, shape: Any, strides: Any, *others: Any) -> Any:
            dtype = next((other for other in others if isinstance(other, torch.dtype)), storage.dtype)
            return storage.view(dtype).as_strided(shape, strides, offset)

        if module == "torch._utils" and name.startswith(("_rebuild_tensor", "_rebuild_parameter")):
            return tensor if "tensor" in name else lambda data, *_: data
        if module in ("torch", "torch.storage") and name.endswith("Storage"):
            return torch.uint8 if name == "UntypedStorage" else torch.serialization.StorageType(name).dtype
        known = vars(torch).get(name) if module == "torch" else None
        return known if isinstance(known, torch.dtype) else _stand_in(f"{module}.{name}")

    def persistent_load(self, storage: Any) -> Any:
        import torch

        _, dtype, key = storage[:3]
        data = bytearray(self._archive.read(f"{self._folder}/data/{key}"))
        return torch.frombuffer(data, dtype=dtype) if data else torch.empty(0, dtype=dtype)


def text_of(value: Any) -> str:
    """The text of a Python or NumPy string, or "" for any other value."""
    match value:
        case _StandIn(arguments=(_, _StandIn(arguments=(str(text), _)))):
            return text.replace("\0", "")
        case _StandIn(arguments=(_, bytes(utf32))):
            return utf32.decode("utf-32-le", "replace").rstrip("\0")
    return value if isinstance(value, str) else ""
