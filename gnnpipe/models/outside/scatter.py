"""torch_scatter's compiled operators in plain torch, for saved models that call them.

As in torch_scatter, a group with no member gives 0 (1 for a product), and its argument is the source's length.
Of equal extremes the first wins, and NaN is never an extreme. `out`, if given, takes part in the result.
"""

from contextlib import suppress
from functools import cache, partial
from importlib import import_module

import torch
from torch import Tensor

Result = Tensor | tuple[Tensor, Tensor]


def scatter(
    reduce: str, src: Tensor, index: Tensor, dim: int = -1, out: Tensor | None = None, dim_size: int | None = None
) -> Result:
    dim %= src.dim()
    index = _spread(index, src, dim)
    is_fresh = out is None
    if out is None:
        shape = list(src.shape)
        shape[dim] = dim_size if dim_size is not None else int(index.max()) + 1 if index.numel() else 0
        out = src.new_full(shape, 1 if reduce == "mul" and src.numel() else 0)
    if reduce in ("min", "max"):
        return _extremes(reduce, src, index, dim, out, is_fresh)
    if reduce == "mul":
        return out.scatter_reduce_(dim, index, src, "prod")
    out.scatter_add_(dim, index, src)
    if reduce == "mean":
        counts = torch.zeros_like(out).scatter_add_(dim, index, src.new_ones(()).expand_as(src))
        out.div_(counts.clamp_(min=1), rounding_mode=None if out.is_floating_point() else "floor")
    return out


def _extremes(reduce: str, src: Tensor, index: Tensor, dim: int, out: Tensor, is_fresh: bool) -> tuple[Tensor, Tensor]:
    limits = torch.finfo(src.dtype) if src.is_floating_point() else torch.iinfo(src.dtype)
    if is_fresh:
        out.fill_(limits.min if reduce == "max" else limits.max)
    before = out.gather(dim, index)
    improves = src > before if reduce == "max" else src < before
    out.scatter_reduce_(dim, index, torch.where(improves, src, before), f"a{reduce}")
    length = src.shape[dim]
    places = _spread(torch.arange(length, device=src.device), src, dim)
    winners = torch.where(improves & (src == out.gather(dim, index)), places, length)
    arguments = torch.full_like(out, length, dtype=torch.int64).scatter_reduce_(dim, index, winners, "amin")
    return out.masked_fill_(arguments == length, 0) if is_fresh else out, arguments


def _spread(index: Tensor, like: Tensor, dim: int) -> Tensor:
    """A vector lies along `dim`; any other index lines up with the leading axes."""
    shape = [1] * dim + list(index.shape) if index.dim() == 1 else list(index.shape)
    return index.reshape(shape + [1] * (like.dim() - len(shape))).expand_as(like)


def segment_coo(
    reduce: str, src: Tensor, index: Tensor, out: Tensor | None = None, dim_size: int | None = None
) -> Result:
    return scatter(reduce, src, index, index.dim() - 1, out, dim_size)


def segment_csr(reduce: str, src: Tensor, indptr: Tensor, out: Tensor | None = None) -> Result:
    """Here `out` is only written to."""
    dim, groups = indptr.dim() - 1, max(indptr.shape[-1] - 1, 0)
    result = scatter(reduce, src, _segments(indptr, src.shape[dim]), dim, None, groups + 1)
    values, *arguments = (part.narrow(dim, 0, groups) for part in (result if isinstance(result, tuple) else [result]))
    values = values.contiguous() if out is None else out.copy_(values)
    return (values, arguments[0].contiguous()) if arguments else values


def _segments(indptr: Tensor, length: int) -> Tensor:
    """Each element's segment. Those before the first or after the last are in one more."""
    places = torch.arange(length, device=indptr.device).expand(*indptr.shape[:-1], length)
    segments = torch.searchsorted(indptr.contiguous(), places.contiguous(), right=True) - 1
    return segments.where(segments >= 0, max(indptr.shape[-1] - 1, 0))


def gather_coo(src: Tensor, index: Tensor, out: Tensor | None = None) -> Tensor:
    dim = index.dim() - 1
    shape = [*src.shape[:dim], index.shape[dim], *src.shape[dim + 1 :]]
    values = src.gather(dim, _spread(index, src.new_empty(()).expand(shape), dim))
    return values if out is None else out.copy_(values)


def gather_csr(src: Tensor, indptr: Tensor, out: Tensor | None = None) -> Tensor:
    dim = indptr.dim() - 1
    length = out.shape[dim] if out is not None else int(indptr.flatten()[-1]) if src.numel() else 0
    segments = _segments(indptr, length)
    values = gather_coo(src, segments.clamp(max=src.shape[dim] - 1))
    if out is None:
        return values
    return out.copy_(torch.where(_spread(segments < src.shape[dim], out, dim), values, out))


@cache
def register_scatter_operators() -> torch.library.Library:
    """Register the operators that torch_scatter, if installed, does not. They exist as long as the result is kept."""
    with suppress(ImportError, OSError):
        import_module("torch_scatter")
    library = torch.library.Library("torch_scatter", "FRAGMENT")

    def define(name: str, function: object, more_inputs: str) -> None:
        if not hasattr(torch.ops.torch_scatter, name):
            outputs = "(Tensor, Tensor)" if "_min" in name or "_max" in name else "Tensor"
            library.define(f"{name}(Tensor src, Tensor index, {more_inputs}) -> {outputs}", "CONSERVATIVE")
            library.impl(name, function, "CompositeImplicitAutograd")

    for reduce in ("sum", "mul", "mean", "min", "max"):
        define(f"scatter_{reduce}", partial(scatter, reduce), "int dim=-1, Tensor? out=None, int? dim_size=None")
    for reduce in ("sum", "mean", "min", "max"):
        define(f"segment_{reduce}_coo", partial(segment_coo, reduce), "Tensor? out=None, int? dim_size=None")
        define(f"segment_{reduce}_csr", partial(segment_csr, reduce), "Tensor? out=None")
    define("gather_coo", gather_coo, "Tensor? out=None")
    define("gather_csr", gather_csr, "Tensor? out=None")
    return library
