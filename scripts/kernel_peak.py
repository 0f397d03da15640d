#!/usr/bin/env python3
"""Checks that the fused kernels use vector FMA, and compares their speed with a core's peak. See docs/results.md."""

import re
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from time import thread_time
from typing import Any

import click
import numba
import numpy as np
import torch

from gnnpipe import GnnpipeError, Pipeline, load_config, read_events
from gnnpipe.kernels.network.features import INPUT_COUNT
from gnnpipe.kernels.runtime.launch import Kernel
from gnnpipe.models.line_graph import fused
from gnnpipe.models.line_graph.network import KINK_INPUTS
from gnnpipe.tensor.heap import keep_freed_memory

# x86's packed single-precision FMA, and Arm's, with the register that tells the width.
VECTOR_FMA = re.compile(r"\bvfmadd\d+ps\s.*%([xyz]mm)\d+|\bfmla(?:\.4s)?\s+([vz])\d+")
BITS = {"xmm": "128", "ymm": "256", "zmm": "512", "v": "128", "z": "scalable"}

# The multiply-adds that each launch needs by the network's definition, without those spent on padding.
MULTIPLY_ADDS: dict[Kernel, Callable[..., int]] = {
    fused.embed_edges: lambda n, embed, **_: n * len(embed) * (INPUT_COUNT + len(embed)),
    fused.prepare_round: lambda edge_count, state, starts_0, starts_1, **_: (
        state.shape[1]
        * ((2 * edge_count + np.count_nonzero(np.diff([starts_0, starts_1]))) * state.shape[1] + 4 * edge_count)
    ),
    fused.update_edges: lambda n, state, links_0, links_1, **_: (
        state.shape[1] * (6 * n * state.shape[1] + (len(links_0) + len(links_1)) * (KINK_INPUTS + 2))
    ),
    fused.read_logits: lambda n, decode, **_: n * len(decode) * (len(decode) + 1),
}


class Meter:
    """Stands in for a kernel's compiled function, and adds up its work and time."""

    def __init__(self, kernel: Kernel) -> None:
        self.kernel, self.compiled, self.flops, self.seconds = kernel, kernel.compiled, 0, 0.0

    def __call__(self, *values: Any) -> None:
        began = thread_time()
        self.compiled(*values)
        self.seconds += thread_time() - began
        self.flops += 2 * int(MULTIPLY_ADDS[self.kernel](**dict(zip(self.kernel.parameters, values, strict=True))))

    def vector_fmas(self) -> Counter[str]:
        """Count the instructions by vector width. This compiles again, because Numba cannot show cached code."""
        fresh = numba.jit(self.compiled.py_func, **self.compiled.targetoptions)
        fresh.compile(signature := self.compiled.signatures[0])
        return Counter(BITS[x86 or arm] for x86, arm in VECTOR_FMA.findall(fresh.inspect_asm(signature)))


def matrix_peak() -> float:
    """Operations a second in the best of torch's and NumPy's float32 products, at sizes that fit the caches."""
    best = 0.0
    for size in (192, 384, 768):
        matrix = np.random.default_rng(0).random((size, size), np.float32)
        for operand in (matrix, torch.from_numpy(matrix)):
            for _ in range(20):
                began = thread_time()
                operand @ operand
                best = max(best, 2 * size**3 / max(thread_time() - began, 1e-9))
    return best


def metered(pipeline: Pipeline, events: Path) -> list[Meter]:
    event = next(iter(read_events(events)))
    pipeline.process(event)
    meters = [Meter(kernel) for kernel in MULTIPLY_ADDS]
    try:
        for meter in meters:
            meter.kernel.compiled = meter
        for _ in range(3):
            pipeline.process(event)
    finally:
        for meter in meters:
            meter.kernel.compiled = meter.compiled
    return [meter for meter in meters if meter.flops]


@click.command()
@click.argument("config_file", metavar="CONFIG")
@click.argument("events", type=click.Path(path_type=Path))
def main(config_file: str, events: Path) -> None:
    """Run CONFIG on the first of EVENTS on one thread, and print a Markdown table.

    The exit status is 1 if a kernel has no vector FMA.
    """
    keep_freed_memory()
    try:
        meters = metered(Pipeline(load_config(config_file, ["threads=1", "device=cpu"])), events)
    except GnnpipeError as error:
        click.echo(f"Error: {error}", err=True)
        raise SystemExit(error.exit_status) from error
    if not meters:
        raise click.UsageError(f"{config_file} ran no fused network on {events}")
    peak, found = matrix_peak(), [meter.vector_fmas() for meter in meters]
    rows = [
        (meter.kernel.name, ", ".join(f"{count} of {bits} bits" for bits, count in fmas.items()) or "none", [meter])
        for meter, fmas in zip(meters, found, strict=True)
    ]
    click.echo("| kernel | vector FMA instructions | GFLOP/s | share of the peak |\n|---|---|--:|--:|")
    for name, instructions, parts in [*rows, ("all", "", meters)]:
        rate = sum(part.flops for part in parts) / sum(part.seconds for part in parts)
        click.echo(f"| {name} | {instructions} | {rate / 1e9:.1f} | {rate / peak:.0%} |")
    click.echo(f"\nThe core's matrix-multiply peak is {peak / 1e9:.1f} GFLOP/s.")
    if not all(found):
        raise SystemExit(1)


if __name__ == "__main__":
    main()
