"""An ONNX file, run by onnxruntime."""

from pathlib import Path
from threading import Lock
from typing import Any

import torch

from gnnpipe.errors import ConfigError, install_remedy
from gnnpipe.models.outside.model import CARRIED_KEY, Declared, OutsideModel
from gnnpipe.tensor import ExecutionContext

_DTYPES = {
    "tensor(float)": torch.float32,
    "tensor(double)": torch.float64,
    "tensor(float16)": torch.float16,
    "tensor(int64)": torch.int64,
    "tensor(int32)": torch.int32,
}
_CUDA, _CPU = "CUDAExecutionProvider", "CPUExecutionProvider"
_FATAL_ONLY = 4  # Errors come as exceptions too.


class OnnxModel(OutsideModel):
    def __init__(self, path: Path, context: ExecutionContext) -> None:
        self._path, self._lock = path, Lock()
        self._sessions: dict[int, Any] = {}
        session = self._session(context, threads=1)
        if (outputs := len(session.get_outputs())) != 1:
            raise ConfigError(f"{path} has {outputs} outputs; export it with only one")
        self._names = [each.name for each in session.get_inputs()]
        inputs = [
            Declared(_DTYPES.get(each.type), tuple(size if type(size) is int else None for size in each.shape) or None)
            for each in session.get_inputs()
        ]
        super().__init__(path, inputs, len(inputs), session.get_modelmeta().custom_metadata_map.get(CARRIED_KEY, ""))

    def _run(self, context: ExecutionContext, tensors: list[torch.Tensor]) -> object:
        session = self._session(context, torch.get_num_threads())  # The caller's bound.
        if context.device.is_cuda and _CUDA not in session.get_providers():
            self._note_fallback("this onnxruntime has no CUDA; install onnxruntime-gpu in its place")
        arrays = {name: tensor.cpu().contiguous().numpy() for name, tensor in zip(self._names, tensors, strict=True)}
        return torch.from_numpy(session.run(None, arrays)[0])

    def _session(self, context: ExecutionContext, threads: int) -> Any:
        """A session's pool has a fixed size, so each number of threads has its own."""
        with self._lock:
            if threads not in self._sessions:
                self._sessions[threads] = _open(self._path, context, threads)
            return self._sessions[threads]


def _open(path: Path, context: ExecutionContext, threads: int) -> Any:
    try:
        import onnxruntime
    except ImportError as error:
        raise ConfigError(f"{path} is an ONNX file, which needs onnxruntime; {install_remedy('onnx')}") from error
    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.inter_op_num_threads = threads, 1
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # Else it takes the next stage's cores.
    options.enable_cpu_mem_arena = False  # Else each model keeps its largest event's memory.
    options.log_severity_level = _FATAL_ONLY
    providers: list[Any] = [_CPU]
    if context.device.is_cuda and _CUDA in onnxruntime.get_available_providers():
        providers.insert(0, (_CUDA, {"device_id": context.device.index, "use_tf32": 0}))
    return onnxruntime.InferenceSession(str(path), options, providers=providers, enable_fallback=0)
