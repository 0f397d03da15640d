import numpy as np
import pytest

from gnnpipe.kernels.runtime.arrays import stable_order


@pytest.mark.parametrize("bits", [0, 1, 11, 12, 33, 52, 53, 54, 62, 63])
def test_the_order_is_numpys_stable_one(bits):
    rng = np.random.default_rng(bits)
    keys = rng.choice(rng.integers(-(2**bits), 2**bits - 1, 300, endpoint=True), 1000)
    before = keys.copy()
    assert np.array_equal(stable_order(keys), np.argsort(keys, kind="stable"))
    assert np.array_equal(keys, before)


@pytest.mark.parametrize(
    ("keys", "order"),
    [([], []), ([5], [0]), ([7, 7, 7], [0, 1, 2]), ([2**31 - 1, -(2**31), 0], [1, 2, 0])],
)
def test_few_keys_and_the_ends_of_their_range(keys, order):
    assert stable_order(np.array(keys, np.int32)).tolist() == order
