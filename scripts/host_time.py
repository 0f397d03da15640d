#!/usr/bin/env python3
"""What the host does for each event of a GPU run, measured without a GPU. See docs/gpu.md. It needs Linux and g++.

The run takes the CUDA code paths, with its twins compiled for the CPU. They and torch's operations run outside Python's
global lock, so the time that holds the lock is what would be left if every launch were free.
"""

import ctypes
import hashlib
import os
import shutil
import subprocess
import sys
from functools import cache, partial
from pathlib import Path

import click

from gnnpipe import load_config
from gnnpipe.batch.benchmark import link_events
from gnnpipe.batch.jobs import find_sources
from gnnpipe.batch.run import run_batch
from gnnpipe.io.atomic import atomic_file
from gnnpipe.kernels.runtime import cuda
from gnnpipe.tensor import ExecutionContext
from gnnpipe.tensor.heap import keep_freed_memory

HEADER = Path(__file__).parents[1] / "tests/support/host_cuda.h"
ROOM = 26  # That of a GPU with 80 GB.
LOOP = """
using Thread = void (*)(unsigned, unsigned, unsigned, void**);
extern "C" void run_all(Thread thread, unsigned blocks, unsigned size, void** values) {
    for (unsigned each = 0; each < blocks * size; ++each) thread(each, blocks, size, values);
}
"""


def compiled(source: str, work: Path, *options: object) -> Path:
    """A shared library, which is kept in `work`."""
    path = work / f"{hashlib.sha256(source.encode()).hexdigest()[:16]}.so"
    if not path.exists():
        with atomic_file(path) as temporary:
            command = ["g++", "-O2", "-fPIC", "-shared", *options, "-", "-o", temporary]
            subprocess.run(command, input=source, text=True, check=True)
    return path


@cache
def library(source: str, work: Path) -> ctypes.CDLL:
    entries = "".join(f"\nENTRY({name})" for name in cuda.parse_twins(source, Path("source.cu")))
    options = ["-std=c++17", "-march=native", "-ffp-contract=off", "-fno-strict-aliasing", "-Wl,-Bsymbolic"]
    return ctypes.CDLL(compiled(source + entries + LOOP, work, *options, "-include", HEADER, "-x", "c++"))


def launch_on_host(work: Path, context: ExecutionContext, twin: cuda.Twin, blocks: int, arguments: tuple) -> None:
    values = ctypes.create_string_buffer(b"".join(bytes(memoryview(each)).ljust(8, b"\0") for each in arguments))
    pointers = (ctypes.c_void_p * len(arguments))(*range(at := ctypes.addressof(values), at + 8 * len(arguments), 8))
    code = library(twin.source, work)
    code.run_all(getattr(code, f"run_thread_of_{twin.name}"), blocks, cuda.BLOCK_SIZE, pointers)


def act_as_a_gpu(work: Path) -> None:
    start = ExecutionContext.__init__

    def as_a_gpu(context: ExecutionContext, *arguments: object) -> None:
        start(context, *arguments)
        context.uses_twins, context.room = True, ROOM

    ExecutionContext.__init__, cuda.launch_twin = as_a_gpu, partial(launch_on_host, work)


@click.command(help=__doc__)
@click.argument("config_file", metavar="CONFIG")
@click.argument("source", metavar="EVENTS", type=click.Path(exists=True, resolve_path=True, path_type=Path))
@click.argument("work", type=click.Path(file_okay=False, resolve_path=True, path_type=Path))
@click.option("--group", default=16, show_default=True, help="One group is timed. Events are repeated if need be.")
def main(config_file: str, source: Path, work: Path, group: int) -> None:
    clock = str(compiled(Path(__file__).with_name("gil_clock.c").read_text(), work, "-x", "c"))
    if os.environ.get("LD_PRELOAD") != clock:
        os.execve(sys.executable, [sys.executable, *sys.argv], os.environ | {"LD_PRELOAD": clock})
    seconds_held, times = ctypes.PyDLL(clock).seconds_held, []
    seconds_held.restype = ctypes.c_double
    act_as_a_gpu(work)
    keep_freed_memory()
    shutil.rmtree(runs := work / "runs", ignore_errors=True)
    config = load_config(config_file, ["device=cpu", "threads=1"]).model_copy(update={"input": source})
    for name, events in (("warm-up", 2), ("timed", group)):
        link_events(find_sources(config), events, runs / name)
        settings = {"input": runs / name, "output": runs / f"{name}-out", "group": group}
        times.clear()
        run_batch(config.model_copy(update=settings), progress=lambda *_: times.append(seconds_held()))
    held = (times[-1] - times[0]) * 1000 / group
    click.echo(f"From its file to its committed tracks, an event holds the lock for {held:.2f} ms.")


if __name__ == "__main__":
    main()
