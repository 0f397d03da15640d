"""`network.attend` with a compiled gradient: on a CPU, several times faster to train than torch's own."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from gnnpipe.event import Array
from gnnpipe.kernels.edges.helix import ONE
from gnnpipe.kernels.edges.triplets import KINK_COUNT, Links
from gnnpipe.kernels.network.attention import attend_blocks, block_count, link_message
from gnnpipe.kernels.runtime.launch import serial
from gnnpipe.kernels.runtime.simd import LANES, fma, load, splat, store, total, where_positive
from gnnpipe.models.line_graph.network import Attend
from gnnpipe.tensor import ExecutionContext, Tensor


@serial
def _backward(
    own: Array, partner: Array, starts: Array, partners: Array, kinks: Array, kink_weights: Array, focus: Array,
    heard: Array, norms: Array, d_heard: Array, d_own: Array, d_partner: Array, d_kink_weights: Array, d_focus: Array,
) -> None:  # fmt: skip
    width = own.shape[1]
    message = np.empty((1, width), np.float32)
    for row in range(len(own)):
        inverse_norm = ONE / norms[row]
        for link in range(starts[row], starts[row + 1]):
            other = partners[link]
            weight, slope = link_message(own, row, partner, other, kinks, link, kink_weights, focus, message)
            share, terms = weight * inverse_norm, splat(0.0)
            for c in range(0, width, LANES):
                terms = fma(load(d_heard, row, c), load(message, 0, c) - load(heard, row, c), terms)
            d_attention = share * slope * total(terms)
            for c in range(0, width, LANES):
                value = load(message, 0, c)
                store(d_focus, 0, c, fma(d_attention, value, load(d_focus, 0, c)))
                d_value = where_positive(value, fma(share, load(d_heard, row, c), d_attention * load(focus, 0, c)))
                store(d_own, row, c, load(d_own, row, c) + d_value)
                store(d_partner, other, c, load(d_partner, other, c) + d_value)
                for k in range(kinks.shape[1]):
                    store(d_kink_weights, k, c, fma(kinks[link, k], d_value, load(d_kink_weights, k, c)))
                    j = KINK_COUNT + k
                    store(d_kink_weights, j, c, fma(abs(kinks[link, k]), d_value, load(d_kink_weights, j, c)))


class _Attention(torch.autograd.Function):
    @staticmethod
    def forward(saved: Any, context: ExecutionContext, links: Links, *inputs: torch.Tensor) -> torch.Tensor:
        own, partner, kink_weights, focus = (Tensor(tensor.detach()) for tensor in inputs)
        heard, norms = context.empty(own.shape, own.dtype), context.empty((len(own),), own.dtype)
        arguments = (own, partner, links.starts, links.partners, links.kinks, kink_weights, focus, heard, norms)
        attend_blocks(context, block_count(len(own)), *arguments)
        saved.arrays = [argument.numpy() for argument in arguments]
        saved.shapes = [tensor.shape for tensor in inputs]
        return heard.torch().detach()

    @staticmethod
    def backward(saved: Any, d_heard: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        gradients = [torch.zeros(shape) for shape in saved.shapes]
        _backward(*saved.arrays, *(tensor.numpy() for tensor in (d_heard.contiguous(), *gradients)))
        saved.arrays = None
        return None, None, *gradients


def compiled_attend(context: ExecutionContext) -> Attend:
    apply: Callable[..., torch.Tensor] = _Attention.apply
    return lambda own, partner, links, kinks, focus: apply(context, links, own, partner, kinks, focus[None])
