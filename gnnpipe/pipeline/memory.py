"""Running out of memory, on either device."""

import gc
import sys

import torch

from gnnpipe.tensor import ExecutionContext

SMALL_BATCH_ROWS = 1 << 16
# Only torch's own GPU allocator raises OutOfMemoryError. These are the messages of its CPU allocator; of the CUDA
# runtime and driver, when pinning memory or loading a kernel; and of cuBLAS, which allocates for each new host thread.
_MESSAGES = (
    "can't allocate memory",
    "CUDA error: out of memory",
    "CUDA_ERROR_OUT_OF_MEMORY",
    "CUBLAS_STATUS_ALLOC_FAILED",
)


def is_out_of_memory(error: BaseException) -> bool:
    """The allocators of CuPy, NumPy and Numba raise a MemoryError."""
    if isinstance(error, MemoryError | torch.OutOfMemoryError):
        return True
    return isinstance(error, RuntimeError) and any(message in str(error) for message in _MESSAGES)


def free_caches() -> None:
    """Hand back the GPU memory that torch and CuPy keep for reuse."""
    gc.collect()
    torch.cuda.empty_cache()
    if torch.cuda.is_initialized() and (cupy := sys.modules.get("cupy")):
        cupy.get_default_memory_pool().free_all_blocks()


def economize(context: ExecutionContext) -> None:
    """After running out of memory: give up the context's scratch memory, and have it work in small batches."""
    context.arena.release()
    context.batch_rows = SMALL_BATCH_ROWS
    free_caches()
