"""Sigmoid, cut and limit against plain NumPy and SciPy."""

import numpy as np
import pytest
from scipy.special import expit

from gnnpipe.kernels.edges.select import at_least, best_edges, first_edges, sigmoid
from tests.support.barrel import SIZES

LARGEST = np.finfo(np.float32).max


def tied_scores(count):
    """Of both signs, zero included, and each many times over."""
    return np.random.default_rng(count).normal(size=(count, 1)).round(1).astype(np.float32)


def sigmoid_of(context, logits):
    scores = context.upload(np.float32(logits).reshape(-1, 1))
    sigmoid(context, scores)
    return context.download(scores)[:, 0]


@pytest.mark.parametrize("count", SIZES)
def test_sigmoid(context, count):
    random = np.random.default_rng(count)
    logits = np.float32(random.normal(size=count) * 10 ** random.uniform(-6, 2.5, count))
    np.testing.assert_allclose(sigmoid_of(context, logits), expit(logits.astype(np.float64)), rtol=1e-6, atol=2e-38)


def test_sigmoid_does_not_overflow(context):
    logits = [-np.inf, -LARGEST, -200, -0.0, 0, 89, LARGEST, np.inf]
    assert sigmoid_of(context, logits).tolist() == [0, 0, 0, 0.5, 0.5, 1, 1, 1]


@pytest.mark.parametrize("count", SIZES)
def test_cut(context, count):
    scores = tied_scores(count)
    for cut in (-9, -0.3, 0, 0.1, 0.7, 9):
        keep = context.download(at_least(context, context.upload(scores), cut))
        np.testing.assert_array_equal(keep, scores[:, 0] >= np.float32(cut))


def test_a_score_written_as_the_cut_passes_and_the_next_lower_does_not(context):
    scores = np.float32([[0.7], [np.nextafter(np.float32(0.7), 0)], [np.nan]])
    assert context.download(at_least(context, context.upload(scores), 0.7)).tolist() == [True, False, False]


@pytest.mark.parametrize("count", SIZES)
def test_limit(context, count):
    scores = tied_scores(count)
    ranking = np.argsort(-scores[:, 0], kind="stable")
    for limit in (0, 1, count // 2, count, count + 1, 2**40):
        np.testing.assert_array_equal(context.download(first_edges(context, count, limit)), np.arange(count) < limit)
        best = context.download(best_edges(context, context.upload(scores), limit))
        np.testing.assert_array_equal(np.flatnonzero(best), np.sort(ranking[:limit]))
