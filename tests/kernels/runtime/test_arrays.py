import numpy as np
import pytest

from gnnpipe.kernels.runtime.arrays import argsort, group_by, offsets, take, true_rows
from gnnpipe.tensor import ExecutionContext, bfloat16

sizes = pytest.mark.parametrize("n", [0, 1, 2, 257, 5000])


@sizes
def test_offsets_sum_past_int32(context, n):
    counts = np.random.default_rng(n).integers(0, 2**31, n).astype(np.int32)
    result = context.download(offsets(context, context.upload(counts)))
    assert result.dtype == np.int64
    assert result.tolist() == [0, *np.cumsum(counts, dtype=np.int64)]


@sizes
@pytest.mark.parametrize("descending", [False, True])
@pytest.mark.parametrize(
    "values",
    [
        np.array([-np.inf, -2.5, -1e-40, -0.0, 0.0, 1e-40, 1, np.inf, np.nan, -np.nan], np.float32),
        np.array([-1, -0.0, 0.0, 1, 1 + 1e-12, np.nan, -np.nan]),
        np.array([-(2**31), -1, 0, 1, 2**31 - 1], np.int32),
        np.array([-(2**50), -1, 0, 2**50 - 1]),
        np.array([-(2**50) - 1, 0, 2**50]),
        np.array([-(2**63), 0, 2**53, 2**53 + 1, 2**63 - 1]),
    ],
    ids=["float32", "float64", "int32", "int64-narrow", "int64-just-too-wide", "int64"],
)
def test_argsort_gives_ties_to_the_earlier_row(context, n, descending, values):
    keys = np.random.default_rng(n).choice(values, n)
    rank = np.unique(keys, return_inverse=True)[1]
    expected = np.argsort(-rank if descending else rank, kind="stable")
    ordered, order = context.download_all(argsort(context, context.upload(keys), descending))
    assert order.dtype == np.int64
    assert order.tolist() == expected.tolist()
    assert ordered.tobytes() == keys[expected].tobytes()


@sizes
@pytest.mark.parametrize("groups", [1, 7, 9000])
def test_group_by_lists_each_groups_rows_in_order(context, n, groups):
    keys = np.random.default_rng(n).integers(0, groups, n)
    starts, members = context.download_all(group_by(context, context.upload(keys), groups))
    assert (starts.dtype, members.dtype) == (np.int64, np.int32)
    assert starts.tolist() == [0, *np.bincount(keys, minlength=groups).cumsum()]
    assert members.tolist() == np.argsort(keys, kind="stable").tolist()


def test_group_by_with_no_groups(context):
    starts, members = context.download_all(group_by(context, context.upload(np.zeros(0, np.int64)), 0))
    assert (starts.tolist(), members.tolist()) == ([0], [])


@sizes
def test_true_rows(context, n):
    mask = np.random.default_rng(n).random(n) < 0.4
    rows = true_rows(context, context.upload(mask))
    assert rows.is_contiguous
    assert context.download(rows).tolist() == np.flatnonzero(mask).tolist()


@pytest.mark.parametrize("dtype", [np.bool_, np.float16, np.float32, np.int64, np.uint64])
@pytest.mark.parametrize(("shape", "axis"), [((9,), 0), ((9, 3), 0), ((2, 9), 1), ((2, 9, 3), -2), ((9, 0), 0)])
@pytest.mark.parametrize("rows", [[], [8, 0, 0, 3]])
def test_take(context, dtype, shape, axis, rows):
    array, rows = np.random.default_rng(0).integers(0, 4, shape).astype(dtype), np.array(rows, np.int32)
    result = take(context, context.upload(array), context.upload(rows), axis)
    assert result.is_contiguous
    np.testing.assert_array_equal(context.download(result), array.take(rows, axis), strict=True)


def test_take_from_a_strided_bfloat16_view(context):
    matrix = context.upload(np.arange(6.0).reshape(2, 3)).to(context, bfloat16).transpose()
    assert context.download(take(context, matrix, context.upload(np.array([2, 0])))).tolist() == [[2, 5], [0, 3]]


@pytest.mark.parametrize("bad", [-1, 3])
def test_the_cpu_refuses_rows_and_keys_out_of_range(bad):
    context = ExecutionContext()
    values = context.upload(np.array([0, bad]))
    with pytest.raises(ValueError, match=f"row 1 has key {bad}, but there are 3 groups"):
        group_by(context, values, 3)
    with pytest.raises(IndexError, match=r"axis 0 of Tensor\(\[3\]"):
        take(context, context.zeros(3), values)


def test_a_wrong_type_is_named(context):
    with pytest.raises(ValueError, match=r"`mask` is Tensor\(\[3\], float32.*bool"):
        true_rows(context, context.zeros(3))


@pytest.mark.parametrize("swapped", [0, 4095, 4096, 8998])
def test_grouping_keys_that_ascend_or_nearly(context, swapped):
    keys = np.arange(9000) // 3 * 2 + 5
    if swapped:
        keys[swapped] = keys[swapped + 1] + 1
    starts, members = context.download_all(group_by(context, context.upload(keys), 6010))
    np.testing.assert_array_equal(starts, np.searchsorted(np.sort(keys), np.arange(6011)))
    np.testing.assert_array_equal(members, np.argsort(keys, kind="stable"))
