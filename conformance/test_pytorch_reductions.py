"""PyTorch's samples for its reductions: values, result types and gradients."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from conformance.exclusions import is_left_out
from conformance.rounding import assert_product_within_rounding, assert_within_rounding
from conformance.selection import choose_reduction_runs
from conformance.torch_reduction_comparison import run_ours, run_pytorch
from conformance.torch_reductions import COUNTERPARTS
from conformance.torch_samples import reduction_samples

RUNS = list(choose_reduction_runs(each for each in reduction_samples() if not is_left_out(each)))


def test_every_op_runs():
    assert {sample.op for sample, _ in RUNS} == set(COUNTERPARTS)


@pytest.mark.parametrize(
    ("sample", "implementation"), RUNS, ids=[f"{sample.name}-{name}" for sample, name in RUNS]
)
def test_sample(sample, implementation):
    x = sample.input.numpy()
    dtypes, dys, expected = run_pytorch(sample)
    # PyTorch's sums of integers, counts and indices are int64.
    with jax.enable_x64(any(dtype.itemsize == 8 for dtype in [x.dtype, *dtypes])):
        actual = run_ours(sample, implementation, dys)

    def assert_close(actual, exact, terms):
        if sample.op == "prod":
            assert_product_within_rounding(actual, exact, x.size // expected.values[0].size)
        else:  # the variance of no elements is NaN
            assert_within_rounding(actual, exact, terms, equal_nan=x.size == 0)

    for y, exact, dtype in zip(actual.values, expected.values, dtypes, strict=True):
        assert (y.dtype, y.shape) == (dtype, exact.shape)
        if sample.op in ("amax", "amin") or not np.issubdtype(dtype, np.floating):
            assert_array_equal(y, exact)
        else:
            assert_close(y, exact, x)

    if dys is not None:
        assert (actual.gradient.dtype, actual.gradient.shape) == (x.dtype, x.shape)
        assert_close(actual.gradient, expected.gradient, expected.gradient)
