"""`python -m gnnpipe.batch.cluster.local_worker SCHEDULER`: a Dask worker on loopback that ends with its parent.

It is a new interpreter, since a fork inherits neither OpenMP's threads nor CUDA.
"""

import ctypes
import logging
import os
import signal
import sys
import threading

LOOPBACK = "127.0.0.1"
# Sampling the stack and ticking the clock a hundred times a second would take the interpreter from the stages.
QUIET_DASK = {
    "distributed.worker.profile.enabled": False,
    "distributed.admin.tick.interval": "1s",
    "distributed.admin.tick.cycle": "10s",
    "distributed.admin.system-monitor.interval": "10s",
}
_PR_SET_PDEATHSIG = 1


def _end_with_parent() -> None:
    """The parent holds the other end of stdin. Linux's way also works while a stage holds the interpreter."""

    def wait() -> None:
        os.read(0, 1)
        os._exit(1)

    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, int(signal.SIGKILL))
    threading.Thread(target=wait, daemon=True).start()


async def _serve(scheduler: str) -> None:
    import dask
    from distributed import Worker

    dask.config.set(QUIET_DASK | {"distributed.worker.http.routes": []})
    logging.getLogger("distributed").setLevel(logging.CRITICAL)
    # With a memory limit, Dask would pause a worker that keeps its memory for the next event.
    settings = {"nthreads": 1, "memory_limit": 0, "host": LOOPBACK, "dashboard_address": f"{LOOPBACK}:0"}
    async with Worker(scheduler, name=str(os.getpid()), **settings) as worker:
        await worker.finished()


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches the parent too, which ends the workers.
    _end_with_parent()
    import asyncio

    asyncio.run(_serve(sys.argv[1]))
    os._exit(0)
