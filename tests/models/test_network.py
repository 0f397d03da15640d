"""Each way of running the network against torch's own operations."""

import numpy as np
import pytest
import torch

from gnnpipe.kernels.edges.triplets import KINK_COUNT, Links
from gnnpipe.kernels.network.attention import BLOCK, mean_messages
from gnnpipe.models.line_graph.fused import FusedNetwork, fused_logits
from gnnpipe.models.line_graph.inference import batched_logits, prepared
from gnnpipe.models.line_graph.network import KINK_INPUTS, attend
from gnnpipe.tensor import ExecutionContext, Tensor
from gnnpipe.training.attention import compiled_attend
from tests.support.barrel import SIZES, classifier_model, line_graph_of, random_edges, random_hits, transformed

HITS, EDGES = random_hits(200), random_edges(700)
COS, SIN = np.cos(2.0), np.sin(2.0)


def fused(network, graph, context):
    return fused_logits(FusedNetwork(network, context), graph, context)


def logits_of(context, hits=HITS, edges=EDGES, precision="float32", run=fused, **sizes):
    with context:
        network = prepared(classifier_model(**sizes).network, precision, context)
        logits = context.download(run(network, line_graph_of(context, hits, edges), context))
    assert (logits.shape, logits.dtype) == ((edges.shape[1], 1), np.float32)
    return logits


def through_torch(network, graph, context):
    return Tensor(network(graph)[:, None])


def reference(**arguments):
    return logits_of(ExecutionContext(), run=through_torch, **arguments)


def attention_inputs(rows, width, kink_count):
    """own, partner, kink weights and focus; and starts, partners and kinks. Some rows have no link."""
    random = np.random.default_rng(rows)
    starts = np.append(0, np.cumsum(random.integers(5, size=rows)))
    shapes = [(rows, width), (9, width), (KINK_INPUTS, width), (width,), (starts[-1], kink_count)]
    *values, kinks = (np.float32(random.normal(0, 0.4, shape)) for shape in shapes)
    return values, [starts, random.integers(9, size=starts[-1], dtype=np.int32), kinks]


def attention_by_definition(own, partner, kink_weights, focus, starts, partners, kinks):
    row = np.repeat(np.arange(len(own)), np.diff(starts))
    bends = np.hstack([kinks, np.abs(kinks)]) @ kink_weights[: 2 * kinks.shape[1]]
    messages = np.maximum(own[row].astype(np.float64) + partner[partners] + bends, 0)
    weights = (np.arange(len(own))[:, None] == row) * np.exp(4 * np.arcsinh(messages @ focus / 2))
    return weights @ messages / (1 + weights.sum(axis=1, keepdims=True))


@pytest.mark.parametrize("rows", SIZES)
@pytest.mark.parametrize(("width", "kink_count"), [(16, KINK_COUNT), (48, KINK_COUNT), (32, 0)])
def test_attention(context, rows, width, kink_count):
    values, links = attention_inputs(rows, width, kink_count)
    own, partner, *weights = map(context.upload, values)
    heard = mean_messages(context, own, partner, Links(*map(context.upload, links)), *weights)
    np.testing.assert_allclose(context.download(heard), attention_by_definition(*values, *links), atol=1e-5)


@pytest.mark.parametrize("kink_count", [KINK_COUNT, 0])
def test_the_compiled_gradient_of_attention_is_autograds(kink_count):
    cpu, (values, links) = ExecutionContext(), attention_inputs(2 * BLOCK + 1, 32, kink_count)
    upstream = torch.from_numpy(np.random.default_rng(0).standard_normal(values[0].shape, np.float32))

    def with_gradients(function):
        own, partner, *weights = leaves = [torch.tensor(value, requires_grad=True) for value in values]
        heard = function(own, partner, Links(*map(cpu.upload, links)), *weights)
        return heard, *torch.autograd.grad(heard, leaves, upstream, materialize_grads=True)

    torch.testing.assert_close(with_gradients(compiled_attend(cpu)), with_gradients(attend), atol=1e-4, rtol=1e-4)


def test_every_parameter_gets_the_cpus_gradient(context):
    def gradients(context, attention):
        with context:
            network = classifier_model().network.requires_grad_().to(context.device.torch)
            network(line_graph_of(context, HITS, EDGES), attention).square().mean().backward()
            return {name: parameter.grad.cpu() for name, parameter in network.named_parameters()}

    cpu = ExecutionContext()
    expected = gradients(cpu, compiled_attend(cpu))
    assert all(gradient.any() for gradient in expected.values())
    torch.testing.assert_close(gradients(context, attend), expected, atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize("count", [BLOCK - 1, BLOCK, BLOCK + 1, *SIZES, 70 * BLOCK])
@pytest.mark.parametrize("run", [fused, batched_logits])
def test_logits_are_torchs(context, count, run):
    edges = random_edges(count)
    np.testing.assert_allclose(logits_of(context, edges=edges, run=run), reference(edges=edges), atol=1e-4)


@pytest.mark.parametrize(("width", "rounds"), [(16, 0), (32, 4), (48, 1)])
@pytest.mark.parametrize("run", [fused, batched_logits])
def test_other_sizes_of_network(context, width, rounds, run):
    expected = reference(width=width, rounds=rounds)
    assert expected.std() > 0.05
    np.testing.assert_allclose(logits_of(context, run=run, width=width, rounds=rounds), expected, atol=1e-4)


@pytest.mark.parametrize("run", [fused, batched_logits])
def test_no_hits(context, run):
    assert logits_of(context, random_hits(0), random_edges(0), run=run).size == 0


@pytest.mark.parametrize("rows", [33, 350, 699, 10**6])
def test_batches_give_the_same_logits(context, rows):
    context.batch_rows = rows
    np.testing.assert_allclose(logits_of(context, run=batched_logits), reference(), atol=1e-4)


@pytest.mark.parametrize("run", [fused, batched_logits])
def test_what_the_arena_held_before_changes_no_bit(context, run):
    first = logits_of(context, run=run)
    with context.arena.borrow((10**6, torch.float32)) as (a,), context.arena.borrow((10**6, torch.float32)) as (b,):
        a.fill(context, np.nan), b.fill(context, np.nan)
    np.testing.assert_array_equal(logits_of(context, run=run), first)


def test_threads_change_no_bit():
    one, two = (logits_of(ExecutionContext("cpu", threads), edges=random_edges(70 * BLOCK)) for threads in (1, 2))
    np.testing.assert_array_equal(one, two)


@pytest.mark.parametrize(
    "matrix",
    [[[COS, -SIN, 0], [SIN, COS, 0], [0, 0, 1]], np.diag([1, 1, -1]), np.diag([1, -1, 1])],
    ids=["turned", "z-mirrored", "y-mirrored"],
)
def test_symmetries(context, matrix):
    moved = transformed(HITS, np.array(matrix))
    if np.linalg.det(matrix) < 0:  # A mirrored module's charge drifts as before only if its v axis is turned round.
        moved |= {name: -moved[name] for name in ("v_x", "v_y", "v_z")}
    np.testing.assert_allclose(logits_of(context, moved), logits_of(context), atol=2e-3)


@pytest.mark.parametrize(("precision", "tolerance"), [("bfloat16", 0.1), ("float16", 0.02)])
def test_reduced_precision_is_close_but_not_the_same(context, precision, tolerance):
    assert 1e-4 < np.abs(logits_of(context, precision=precision, run=batched_logits) - reference()).max() < tolerance
