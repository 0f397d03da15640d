"""Stand-ins for torch.cuda and CuPy. Values are computed on the CPU, and each access is told to a `Recording`."""

import sys
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map

from gnnpipe.kernels.runtime import cuda as _cuda
from gnnpipe.kernels.runtime.cuda import parse_twins
from gnnpipe.tensor import device as device_module
from tests.support.host_cuda import run_on_host
from tests.support.stream_model import Memory, Recording

_WAITING = {"item", "tolist", "nonzero", "unique", "__bool__", "__int__", "__float__", "__index__"}
_ONLY_ALLOCATING = {"empty", "empty_like", "new_empty"}


def _key(tensor):
    return tensor.untyped_storage()._cdata


def _tensors(*values):
    return [leaf for leaf in tree_leaves(values) if isinstance(leaf, torch.Tensor)]


class _PretendedTensors(TorchFunctionMode):
    """Makes CPU tensors pass for CUDA ones. Their storage is kept for good, so no address is used twice."""

    def __init__(self, recording):
        super().__init__()
        self.recording = recording

    def memory(self, tensor):
        return self.recording.memory.get(_key(tensor))

    def index(self, tensor):
        memory = self.memory(tensor)
        return None if memory is None or memory.home is None else memory.home.index

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs, name = dict(kwargs or {}), function.__name__
        if name == "__get__" and function.__self__ is torch.Tensor.is_cuda:
            return self.index(args[0]) is not None
        if name == "__get__" and function.__self__ is torch.Tensor.device and self.index(args[0]) is not None:
            return torch.device("cuda", self.index(args[0]))
        if name == "numpy":
            assert self.index(args[0]) is None, "NumPy cannot view a CUDA tensor"
            if memory := self.memory(args[0]):
                self.recording.host_access(memory)
        if function is torch.device or not (kwargs.get("device") or _tensors(args, kwargs)):
            return function(*args, **kwargs)
        return self.operate(function, name, args, kwargs)

    def operate(self, function, name, args, kwargs):
        recording, inputs = self.recording, _tensors(args, kwargs)
        indices = [index for tensor in inputs if (index := self.index(tensor)) is not None]
        asked = [torch.device("cpu")] if name == "cpu" else []
        asked += [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, torch.device)]
        target = asked[0].index if asked else indices[0] if indices else None
        moves = name in ("to", "cpu") and target != self.index(args[0])
        pinned = kwargs.pop("pin_memory", False)
        args, kwargs = tree_map(lambda leaf: "cpu" if isinstance(leaf, torch.device) else leaf, (args, kwargs))
        result = function(*args, **kwargs).clone() if moves else function(*args, **kwargs)

        created = [tensor for tensor in _tensors(result) if _key(tensor) not in map(_key, inputs)]
        if pinned or target is not None:
            for tensor in created:
                home = None if pinned else recording.current[target]
                recording.memory[_key(tensor)] = Memory(tensor.untyped_storage(), home)
        in_place = name == "__setitem__" or (name.endswith("_") and not name.endswith("__"))
        written = created + _tensors(kwargs.get("out"), args[:1] if in_place else None)
        on_device = indices or target is not None
        if on_device and name not in _ONLY_ALLOCATING and (written or name in _WAITING):
            stream = recording.current[indices[0] if indices else target]
            if written:
                recording.torch_launches.append(name)
            places = {self.index(tensor) for tensor in inputs + created if tensor.ndim or self.memory(tensor)}
            assert len(places) <= 1 or moves or name == "copy_", f"{name} mixes the devices {places}"
            # Between two GPUs, torch's copy is fenced by the current streams of both.
            streams = {index: recording.current[index] for index in places - {None}}
            for tensor in inputs + created:
                if memory := self.memory(tensor):
                    writes = _key(tensor) in map(_key, written)
                    recording.access(memory, streams.get(self.index(tensor), stream), writes=writes)
            pageable = any(self.memory(tensor) is None for tensor in inputs + created)
            if name in _WAITING or (None in places and (pageable or not kwargs.get("non_blocking"))):
                stream.synchronize(name)
        return result


def _torch_cuda(recording):
    def index_of(device):
        return recording.device if device is None else getattr(device, "index", device)

    @contextmanager
    def use_device(device):
        before, recording.device = recording.device, index_of(device)
        try:
            yield
        finally:
            recording.device = before

    @contextmanager
    def use_stream(stream):
        before, recording.current[stream.index] = recording.current[stream.index], stream
        try:
            with use_device(stream.index):
                yield
        finally:
            recording.current[stream.index] = before

    class Event:
        """Each piece of work takes a millisecond."""

        def __init__(self, enable_timing):
            assert enable_timing

        def record(self, stream):
            self.stream, self.clock = stream, stream.clock.copy()

        def synchronize(self):
            recording.host_waits.append("event")
            recording.host_clock |= self.clock

        def elapsed_time(self, stop):
            assert stop.clock <= recording.host_clock, "the event is not complete"
            return stop.clock[stop.stream] - self.clock[self.stream]

    return {
        "is_available": lambda: True,
        "device_count": lambda: len(recording.current),
        "get_device_properties": lambda device: SimpleNamespace(total_memory=80 << 30),
        "device": use_device,
        "stream": use_stream,
        "current_stream": lambda device=None: recording.current[index_of(device)],
        "default_stream": lambda device=None: recording.streams[index_of(device)],
        "Stream": lambda device=None: recording.new_stream(index_of(device)),
        "ExternalStream": lambda handle, device=None: recording.stream_at(handle),
        "Event": Event,
        "nvtx": SimpleNamespace(range_push=recording.ranges.append, range_pop=lambda: recording.ranges.append(None)),
    }


def _cupy(recording, use_device):
    """CuPy shares the current device with torch, but not the current stream."""
    entered = []

    class Stream:
        def __init__(self, ptr=None):
            self.ptr = recording.new_stream(recording.device).cuda_stream if ptr is None else ptr

        @classmethod
        def from_external(cls, foreign):
            return cls(foreign.__cuda_stream__()[1])

        def __enter__(self):
            entered.append(self)

        def __exit__(self, *exception):
            entered.pop()

    def current():
        return recording.stream_at(entered[-1].ptr) if entered else recording.streams[recording.device]

    def memory_at(address):
        return next(m for m in recording.memory.values() if 0 <= address - m.storage.data_ptr() < m.storage.nbytes())

    class RawModule:
        def __init__(self, *, code, options):
            self.code, self.options, self.device = code, options, recording.device

        def get_function(self, name):
            parameters = parse_twins(self.code, Path("source.cu"))[name].parameters

            def launch(grid, block, arguments):
                stream = current()
                assert self.device == recording.device == stream.index
                recording.launches.append(SimpleNamespace(name=name, stream=stream, grid=grid, options=self.options))
                for parameter, argument in zip(parameters, arguments, strict=True):
                    if parameter.is_pointer and argument:  # torch gives an empty tensor a null pointer
                        memory = memory_at(int(argument))
                        assert memory.home.index == stream.index
                        recording.access(memory, stream, writes=not parameter.is_const)
                run_on_host(self.code, *grid, *block, arguments, len(recording.launches))

            return launch

    def from_dlpack(tensor):
        memory = recording.memory[_key(tensor)]
        return SimpleNamespace(read=lambda: recording.access(memory, current(), writes=False))

    cuda = SimpleNamespace(Device=use_device, Stream=Stream, get_current_stream=lambda: Stream(current().cuda_stream))
    return SimpleNamespace(cuda=cuda, RawModule=RawModule, from_dlpack=from_dlpack)


@contextmanager
def recording_cuda():
    recording = Recording()
    cuda = _torch_cuda(recording)
    with pytest.MonkeyPatch.context() as patch:
        for name, stand_in in cuda.items():
            patch.setattr(torch.cuda, name, stand_in)
        patch.setattr(torch.Tensor, "record_stream", lambda data, on: recording.memory[_key(data)].recorded.add(on))
        patch.setattr(torch.version, "cuda", "13.0")
        patch.setitem(sys.modules, "cupy", _cupy(recording, cuda["device"]))
        patch.setattr(device_module, "_find_kernel_cache", lambda: None)
        patch.setattr("gnnpipe.tensor.ordering._adopted", {})
        try:
            _forget_cupy_objects()
            with _PretendedTensors(recording):
                yield recording
        finally:
            _forget_cupy_objects()


def _forget_cupy_objects():
    device_module._compile_problem.cache_clear()
    _cuda._function.cache_clear()
    _cuda._external_stream.cache_clear()
