"""Memory and work follow the data, and not the window."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import baracuda_jax as bj
from tests.support.covering import quick
from tests.support.programs import with_gradient

POOLS = {
    "max": bj.max_pool2d,
    "average": bj.avg_pool2d,
    "lp": partial(bj.lp_pool2d, p=3),
    "abs_max": partial(bj.pool, op="abs_max"),
    "sum_squares": partial(bj.pool, op="sum_squares"),
}


def derivatives(pool, x):
    return jax.jvp(pool, [x], [jnp.cos(x)]), jax.jvp(with_gradient(pool), [x], [jnp.cos(x)])


@pytest.mark.cover("values", lax=0)
@pytest.mark.parametrize(("stride", "outputs"), [(1, 8), (15000, 2)])
@pytest.mark.parametrize("name", quick(POOLS, "max", "average", "sum_squares"))
def test_windows_that_are_mostly_padding(name, stride, outputs, implementation):
    """Every window covers the whole input, as a small one does."""
    x = np.random.default_rng(0).normal(size=(8, 8)).astype(np.float32)
    padding = [(15000, 15000 + (stride - 1) * (outputs - 1))] * 2
    huge = partial(POOLS[name], window=(30001, 30001), stride=stride, padding=padding)
    small = partial(POOLS[name], window=(15, 15), stride=1, padding=[(7, outputs - 1)] * 2)
    program = jax.jit(partial(derivatives, huge)).lower(x).compile()
    assert program.memory_analysis().temp_size_in_bytes < 2**20
    close = partial(assert_allclose, rtol=1e-4, atol=1e-4)
    jax.tree.map(close, program(x), jax.jit(partial(derivatives, small))(x))


def test_the_tangent_of_a_wide_max_has_no_loop_over_taps():
    x = np.float32([3, 1, 2] * 400)
    tangent = jax.jit(lambda t: jax.jvp(partial(bj.max_pool1d, window=600, stride=1), [x], [t])[1])
    assert "while" not in tangent.lower(x).as_text()
    assert_array_equal(tangent(np.arange(1200, dtype=np.float32)), -(-np.arange(601) // 3) * 3)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_the_gradient_of_a_window_wider_than_a_cache(dtype):
    size, window = 1_200_000, 600_000
    x = np.zeros(size, jnp.dtype(dtype))
    x[[10, 500_000, 1_199_990]] = 3, 1, 2
    dx = jax.grad(lambda x: bj.max_pool1d(x, window, 1).sum())(x)
    expected = np.zeros(size)
    expected[500_001:599_991] = 1  # the first of a window of zeros
    expected[[10, 500_000, 1_199_990]] = 11, 499_990, 10
    assert_array_equal(dx, expected.astype(x.dtype))


@pytest.mark.parametrize(("channels", "dilation"), [(1, 1), (3, 1), (1, 2)])
def test_sums_and_maxima_of_a_window_wider_than_a_cache(channels, dilation):
    size, window = 400_000, 150_001
    x = np.random.default_rng(0).integers(0, 9, (size, channels)).astype(np.float32)
    x[123_456] = 20
    pool = partial(bj.pool, window=[window], stride=1, dilation=dilation, channels_last=True)
    reach = (window - 1) * dilation
    starts = np.arange(size - reach)
    totals = np.cumsum(x.reshape(-1, dilation, channels), axis=0, dtype=np.float64).reshape(x.shape)
    assert_array_equal(pool(x, "sum"), totals[starts + reach] - totals[starts] + x[starts])
    has_peak = (starts <= 123_456) & (starts % dilation == 0)
    assert_array_equal(pool(x, "max"), np.where(has_peak[:, None], x[123_456], 8))
