"""A device, a stream on it, and a number of CPU threads: where and in what order work runs."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from time import perf_counter
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray

from gnnpipe.tensor.arena import Arena
from gnnpipe.tensor.device import Device, resolve_device
from gnnpipe.tensor.dtypes import DType, bfloat16, float32, from_numpy_dtype
from gnnpipe.tensor.tensor import Scalar, Shape, Tensor, as_shape
from gnnpipe.tensor.threads import bounded_threads, usable_threads
from gnnpipe.tensor.timer import Timer, time_host, time_stream


class _Entered(threading.local):
    def __init__(self) -> None:
        self.stack: list[tuple[ExecutionContext, ExitStack | None]] = []


_entered = _Entered()
_BYTES_AN_EVENT = 3 << 30  # This is ample for a collider event of 130,000 hits.


@dataclass(slots=True)
class Usage:
    """What a context has asked of its device so far.

    Attributes:
        launches: The kernels of gnnpipe's own that were run.
        waits: How often the host needed a result before it could go on.
        device_seconds: The time that the host spent in those waits or, on a CPU, inside those kernels.
    """

    launches: int = 0
    waits: int = 0
    device_seconds: float = 0.0


class ExecutionContext:
    """Work given to one context runs in order; on CUDA it is queued on the context's own stream.

    `with context:` makes the device and the stream current for torch on this thread, and bounds the CPU's threads.
    It nests, and the methods that take a context enter it themselves.

    Attributes:
        stream: The torch stream, or None on the CPU.
        uses_twins: Whether kernels run as their CUDA twins, and sorts and networks through torch.
        batch_rows: If set, work that can be split takes this many rows at a time, to need less memory.
        room: How many large events the device works on at once, without cutting their graph into pieces. A CPU gains
            nothing from more than one.
    """

    def __init__(self, device: str | Device = "cpu", threads: int | None = None) -> None:
        self.device = resolve_device(device)
        self.threads = usable_threads(threads)
        self.stream = torch.cuda.Stream(self.device.torch) if self.device.is_cuda else None
        self.uses_twins = self.device.is_cuda
        self.batch_rows: int | None = None
        memory = torch.cuda.get_device_properties(self.device.index).total_memory if self.device.is_cuda else 0
        self.room = max(1, memory // _BYTES_AN_EVENT)
        self.usage = Usage()
        self.arena = Arena(self)

    def __repr__(self) -> str:
        return f"ExecutionContext({str(self.device)!r}, threads={self.threads})"

    def __enter__(self) -> Self:
        stack = _entered.stack
        is_current = bool(stack) and stack[-1][0] is self
        # An event enters about a thousand times. Only a user's stage can have changed the stream in between.
        if is_current and (self.stream is None or torch.cuda.current_stream() == self.stream):
            stack.append((self, None))
            return self
        with ExitStack() as undo:
            if not is_current:
                undo.enter_context(bounded_threads(self.threads))
                _keep_full_precision()
            if self.stream is not None:
                # The device goes first: entering a stream touches the current device, wherever that is.
                undo.enter_context(torch.cuda.device(self.device.index))
                undo.enter_context(torch.cuda.stream(self.stream))
            stack.append((self, undo.pop_all()))
        return self

    def __exit__(self, *exception: object) -> None:
        if undo := _entered.stack.pop()[1]:
            undo.close()

    def synchronize(self) -> None:
        """Block the host until the work queued so far is done."""
        with self.waiting():
            if self.stream is not None:
                self.stream.synchronize()

    @contextmanager
    def waiting(self) -> Iterator[None]:
        """Count and time a block that waits for all the work queued so far."""
        began = perf_counter()
        yield
        self.usage.waits += 1
        if self.stream is not None:
            self.usage.device_seconds += perf_counter() - began

    def wait_for(self, other: "ExecutionContext") -> None:
        """Start later work only after what `other` has queued so far. Between streams, the host goes on."""
        if self.stream is None:
            other.synchronize()
        elif other.stream is not None and other.stream != self.stream:
            self.stream.wait_stream(other.stream)

    @contextmanager
    def timed(self, label: str) -> Iterator[Timer]:
        """Enter the context and time the block: on CUDA with events, inside an NVTX range, and without waiting."""
        with self, time_host(label) if self.stream is None else time_stream(label, self.stream) as timer:
            yield timer

    def empty(self, shape: Shape, dtype: DType = float32) -> Tensor:
        with self:
            return Tensor(torch.empty(as_shape(shape), dtype=dtype, device=self.device.torch))

    def zeros(self, shape: Shape, dtype: DType = float32) -> Tensor:
        return self.full(shape, 0, dtype)

    def full(self, shape: Shape, value: Scalar, dtype: DType = float32) -> Tensor:
        with self:
            return Tensor(torch.full(as_shape(shape), value, dtype=dtype, device=self.device.torch))

    def staging(self, shape: Shape, dtype: DType) -> torch.Tensor:
        """Host memory for one transfer. On CUDA it is pinned, and torch reuses it only when the transfer is done."""
        with self:
            return torch.empty(as_shape(shape), dtype=dtype, device="cpu", pin_memory=self.device.is_cuda)

    def send(self, staged: torch.Tensor, filled: int | None = None) -> Tensor:
        """Hand over `staging` memory, which the caller must not touch again. Only the first `filled` rows travel."""
        with self:
            if filled is None or not self.device.is_cuda:
                return Tensor(staged.to(self.device.torch, non_blocking=True))
            sent = self.empty(staged.shape, staged.dtype)
            sent.torch()[:filled].copy_(staged[:filled], non_blocking=True)
            return sent

    def upload(self, array: NDArray[Any]) -> Tensor:
        """A contiguous copy on the device. The caller may overwrite `array` at once."""
        staged = self.staging(array.shape, from_numpy_dtype(array.dtype))
        np.copyto(staged.numpy(), array)
        return self.send(staged)

    def download(self, tensor: Tensor) -> NDArray[Any]:
        """A contiguous copy on the host, which later work never changes. bfloat16 arrives as float32."""
        return self.download_all([tensor])[0]

    def download_all(self, tensors: Sequence[Tensor]) -> list[NDArray[Any]]:
        """`download` for several tensors, with one wait."""
        return self.download_later(tensors)()

    def download_later(self, tensors: Sequence[Tensor]) -> Callable[[], list[NDArray[Any]]]:
        """Start `download_all`. The function returned gives the arrays, and waits only if nothing else has since."""
        with self:
            copies = []
            for tensor in tensors:
                self.check_device(tensor)
                staged = self.staging(tensor.shape, float32 if tensor.dtype == bfloat16 else tensor.dtype)
                copies.append(staged.copy_(tensor.torch(read_only=True), non_blocking=True))
        waits = self.usage.waits

        def arrays() -> list[NDArray[Any]]:
            if self.usage.waits == waits:
                self.synchronize()
            # Pinned memory is scarce, so results do not stay in it.
            return [staged.numpy().copy() if self.device.is_cuda else staged.numpy() for staged in copies]

        return arrays

    def item(self, tensor: Tensor) -> Any:
        """`tensor.item()` on this context's stream, counted as a wait."""
        with self, self.waiting():
            return tensor.item()

    def check_device(self, tensor: Tensor, role: str = "The tensor") -> None:
        """Raise ValueError, naming both devices, unless the tensor is on this one."""
        if tensor.device != self.device:
            raise ValueError(
                f"{role} is on {tensor.device}, but the context is on {self.device}. Move it with `.to(context)`."
            )


def _keep_full_precision() -> None:
    """TF32 would move scores across cuts. The switches belong to the process, so leaving a context keeps them."""
    torch.set_float32_matmul_precision("highest")
    torch.backends.cudnn.allow_tf32 = False
