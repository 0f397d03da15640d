"""The search for triplets in torch. It finds the same triplets as the kernels, in the same order."""

import torch
from torch import Tensor

from gnnpipe.models.export.edges import compressed, signed_by
from gnnpipe.models.export.trajectory import norm


def occurrences(values: Tensor, count: int) -> Tensor:
    """How often each whole number below `count` is among the values."""
    return torch.zeros([count], dtype=torch.int64, device=values.device).scatter_add(0, values, torch.ones_like(values))


def best_triplets(
    own_hit: Tensor, own: Tensor, other_hit: Tensor, other: Tensor, hit_count: int, max_chi2: float, most: int
) -> tuple[Tensor, Tensor]:
    """Returns the two edges of each triplet. The triplets of one edge are adjacent, with the best first."""
    edge_count = own_hit.size(0)
    edges = torch.arange(edge_count, dtype=torch.int64, device=own_hit.device)
    grouped = torch.sort(other_hit * edge_count + edges)[1]
    sizes = occurrences(other_hit, hit_count)
    first_slot = (sizes.cumsum(0) - sizes).index_select(0, own_hit)
    candidates, other = sizes.index_select(0, own_hit), other.index_select(1, grouped)

    # A block is padded to its busiest hit, so edges with similar numbers of candidates go together.
    by_candidates = torch.sort(candidates, descending=True)[1]
    owners, slots = [edges[:0]], [edges[:0]]
    for block in range((edge_count + 2047) // 2048):
        rows = by_candidates[block * 2048 : (block + 1) * 2048]
        count = candidates.index_select(0, rows).unsqueeze(1)
        place = torch.arange(int(count.max().clamp(min=1)), dtype=torch.int64, device=rows.device)
        is_there = place < count
        slot = (first_slot.index_select(0, rows).unsqueeze(1) + place) * is_there.long()
        theirs = other.index_select(1, slot.flatten()).reshape(4, rows.size(0), place.size(0))
        passes, chi2 = _gate(own.index_select(1, rows).unsqueeze(2), theirs, max_chi2)
        # Ties are broken by position, which is added in bits below float32's precision.
        rank = (chi2.clamp(max=1e30).double() + 1e-30) * (1.0 + place.double() * 2.0**-48)
        rank = rank.masked_fill(~(passes & is_there), 1e38)
        best, chosen = rank.topk(place[:most].size(0), dim=1, largest=False)
        kept = (best < 1e37).flatten().nonzero().flatten()
        owners.append(rows.unsqueeze(1).expand_as(chosen).flatten().index_select(0, kept))
        slots.append(slot.gather(1, chosen).flatten().index_select(0, kept))
    return torch.cat(owners), grouped.index_select(0, torch.cat(slots))


def _gate(own: Tensor, other: Tensor, max_chi2: float) -> tuple[Tensor, Tensor]:
    dip, turn = other[0] - own[0], other[1] - own[1]
    dip, turn, dip_variance, turn_variance = dip * dip, turn * turn, other[2] + own[2], other[3] + own[3]
    passes = dip * turn_variance + turn * dip_variance <= dip_variance * turn_variance * max_chi2
    return passes, dip / dip_variance + turn / turn_variance


def kinks(name: str, own: Tensor, other: Tensor, first: Tensor, middle: Tensor, last: Tensor) -> Tensor:
    """Returns [T,KINK_COUNT], from each triplet's two bearings and three points."""
    pulls = compressed((other[0:2] - own[0:2]) / (other[2:4] + own[2:4]).sqrt())
    if name == "helix":
        pulls = signed_by(pulls, other[0:2] + own[0:2])
    return torch.cat([pulls, compressed(_curve(name, first, middle, last)).unsqueeze(0)]).transpose(0, 1)


def _curve(name: str, first: Tensor, middle: Tensor, last: Tensor) -> Tensor:
    """A helix's distance from the beam line, a planar chord's sagitta, or a barrel chord's curvature."""
    x, y = middle[0], middle[1]
    ax, ay, bx, by = first[0] - x, first[1] - y, last[0] - x, last[1] - y
    a2, b2, turn = ax * ax + ay * ay, bx * bx + by * by, ax * by - ay * bx
    sides = (a2 * b2 * ((ax - bx) * (ax - bx) + (ay - by) * (ay - by))).sqrt() + 1e-9
    if name == "helix":
        power = turn * (x * x + y * y) + x * (a2 * by - b2 * ay) + y * (b2 * ax - a2 * bx)
        curve = signed_by(power / sides, x * ay - y * ax)
    elif name == "planar chord":
        before, after = (first[2] - middle[2]).abs(), (last[2] - middle[2]).abs()
        curve = norm(ax * after + bx * before, ay * after + by * before) / (0.02 * (before + after) + 1e-9)
    else:
        curve = 2.0 * turn / sides / 3e-4
    return curve
