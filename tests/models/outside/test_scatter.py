"""torch_scatter's operators, against loops that do one element at a time."""

import math
import subprocess
import sys

import numpy as np
import pytest
import torch

from gnnpipe.models.outside.scatter import register_scatter_operators
from tests.support.outside_models import save_model, write_graph

REDUCTIONS = ["sum", "mul", "mean", "min", "max"]


@pytest.fixture(scope="module")
def ops():
    register_scatter_operators()
    return torch.ops.torch_scatter


def looped(reduce, source, groups, dim, size):
    """`groups` has the source's shape; -1 is in no group."""
    shape = [*source.shape[:dim], size, *source.shape[dim + 1 :]]
    values, arguments = np.zeros(shape, source.numpy().dtype), np.full(shape, source.shape[dim])
    for place in np.ndindex(*shape):
        line = (*place[:dim], slice(None), *place[dim + 1 :])
        members = {at: source[line][at].item() for at in range(source.shape[dim]) if groups[line][at] == place[dim]}
        if reduce == "mul":
            values[place] = math.prod(members.values())
        elif reduce in ("min", "max") and members:
            arguments[place] = {"min": min, "max": max}[reduce](members, key=members.get)
            values[place] = members[arguments[place]]
        elif members:
            total = sum(members.values()) / (len(members) if reduce == "mean" else 1)
            values[place] = total if source.is_floating_point() else math.floor(total)
    return (torch.tensor(values), torch.tensor(arguments)) if reduce in ("min", "max") else torch.tensor(values)


def small_numbers(*shape, low=-3, high=3):
    return torch.randint(low, high, shape, generator=torch.Generator().manual_seed(high))


@pytest.mark.parametrize("reduce", REDUCTIONS)
@pytest.mark.parametrize("dtype", [torch.float32, torch.int64])
def test_scatter_along_any_axis_with_ties_and_empty_groups(ops, reduce, dtype):
    source, operator = small_numbers(2, 7, 3).to(dtype), getattr(ops, f"scatter_{reduce}")
    vector, matrix = torch.tensor([3, 0, 3, 3, 1, 0, 3]), small_numbers(2, 7, low=0, high=4)
    for index, groups, dim, size in [
        (vector, vector[None, :, None], -2, None),
        (matrix, matrix[:, :, None], 1, 6),
        (vector[:2], vector[:2, None, None], 0, 5),
        (vector[:3], vector[None, None, :3], -1, None),
    ]:
        expected = looped(reduce, source, groups.expand_as(source), dim % 3, size or 4)
        torch.testing.assert_close(operator(source, index, dim, None, size), expected)


@pytest.mark.parametrize("reduce", ["sum", "mean", "min", "max"])
def test_segments(ops, reduce):
    source, index = small_numbers(6, 2).float(), torch.tensor([0, 0, 2, 2, 2, 3])
    expected = looped(reduce, source, index[:, None].expand(6, 2), 0, 5)
    torch.testing.assert_close(getattr(ops, f"segment_{reduce}_coo")(source, index, None, 5), expected)
    by_pointers = getattr(ops, f"segment_{reduce}_csr")
    torch.testing.assert_close(by_pointers(source, torch.tensor([0, 2, 2, 5, 6, 6]), None), expected)
    inner = looped(reduce, source.T, torch.tensor([-1, 0, 0, 1, -1, -1]).expand(2, 6), 1, 2)
    torch.testing.assert_close(by_pointers(source.T, torch.tensor([[1, 3, 4]]), None), inner)


def test_gathers(ops):
    source = small_numbers(3, 2).float()
    torch.testing.assert_close(ops.gather_coo(source, torch.tensor([0, 0, 2]), None), source[[0, 0, 2]])
    torch.testing.assert_close(ops.gather_csr(source, torch.tensor([0, 2, 2, 3]), None), source[[0, 0, 2]])


def test_out_is_written_to_and_takes_part(ops):
    source, index = torch.tensor([1.0, 5, 2]), torch.tensor([0, 1, 1])
    out = torch.tensor([1.0, 3, -7])
    assert (ops.scatter_max(source, index, 0, out, None)[1].tolist(), out.tolist()) == ([3, 1, 3], [1, 5, -7])
    assert ops.scatter_mean(source, index, 0, out, None).tolist() == out.tolist() == [2, 6, -7]


def test_nan_and_the_lowest_value_are_never_a_maximum(ops):
    source = torch.tensor([math.nan, -2, math.nan, -math.inf, math.inf])
    values, arguments = ops.scatter_max(source, torch.tensor([0, 0, 1, 2, 3]), 0, None, None)
    assert (values.tolist(), arguments.tolist()) == ([-2, 0, 0, math.inf], [1, 5, 5, 4])


def test_an_empty_source(ops):
    source, index = torch.zeros(0, 2), torch.zeros(0, dtype=torch.int64)
    assert ops.scatter_max(source, index, 0, None, None)[0].shape == (0, 2)
    assert ops.scatter_min(source, index, 0, None, 1)[0].tolist() == [[0, 0]]


class Scattering(torch.nn.Module):
    def forward(self, nodes, edge_index):
        best, _ = torch.ops.torch_scatter.scatter_max(nodes[edge_index[0]], edge_index[1], 0, None, nodes.size(0))
        return best[edge_index[0]] + 10 * best[edge_index[1]]


def test_a_fresh_process_runs_a_model_that_calls_them(ops, tmp_path):
    save_model(Scattering(), "torchscript", tmp_path / "model.pt")
    write_graph(tmp_path / "graph", np.float32([[-1], [-2], [3]]), np.array([[0, 1, 2], [2, 2, 1]]))
    (tmp_path / "my.yaml").write_text("{input: graph, stages: [{type: edge_classifier, model: model.pt}]}")
    command = [sys.executable, "-m", "gnnpipe.cli", "run", "my.yaml", "--threads", "1"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert (result.returncode, "Warning" in result.stderr) == (0, False), result.stderr
    [scores] = tmp_path.glob("out/dump/*/*/scores.npy")
    assert np.load(scores).ravel().tolist() == [-10, -7, 29]
