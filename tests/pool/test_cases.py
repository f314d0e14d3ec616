"""Small inputs with known answers, each a kind of fault reported against some pooling library."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from numpy.testing import assert_allclose, assert_array_equal

import baracuda_jax as bj
from tests.support.compare import FLOATS
from tests.support.programs import compiled_text

inf, nan = np.inf, np.nan

pytestmark = [pytest.mark.usefixtures("implementation"), pytest.mark.cover("pairs", lax=1)]


# x, window, stride, padding, keywords, y, indices
MAX_CASES = [
    ([1, 5, 2, 4, 3], 2, 1, 0, {}, [5, 5, 4, 4], [1, 1, 3, 3]),
    ([1, 5, 2, 4, 3], 2, 1, 0, {"dilation": 2}, [2, 5, 3], [2, 1, 4]),
    ([1, 2, 3, 4, 5], 3, 1, 2, {"dilation": 2}, [3, 4, 5, 4, 5], [2, 3, 4, 3, 4]),
    ([1, 2, 3, 4, 5], 2, 2, 1, {"ceil_mode": True}, [1, 3, 5], [0, 2, 4]),
    ([1, 2, 3, 4], 3, 2, "SAME", {}, [3, 4], [2, 3]),
    ([1, 2, 3, 4], 3, 2, 1, {}, [2, 4], [1, 3]),
    ([-inf, -inf], 2, None, 0, {}, [-inf], [0]),
    ([-inf, -inf], 3, 1, 1, {}, [-inf, -inf], [0, 0]),
    ([1, nan, 3, 2], 4, None, 0, {}, [nan], [1]),
    ([inf, nan, nan, inf], 4, None, 0, {}, [nan], [1]),
    ([-0.0, 0.0], 2, None, 0, {}, [0], [0]),
    ([7], 2, 2, [(2, 3)], {}, [-inf, 7, -inf], [-1, 0, -1]),
    ([7], 2, 1, 1, {"dilation": 2}, [-inf], [-1]),
]


@pytest.mark.cover("pairs", lax=3)
@pytest.mark.parametrize("case", MAX_CASES, ids=lambda case: str(case[:5]))
def test_max(in_layout, case):
    x, window, stride, padding, keywords, y, indices = case
    actual = in_layout(bj.max_pool1d, x, window, stride, padding, return_indices=True, **keywords)
    assert_array_equal(actual[0], y)
    assert_array_equal(actual[1], indices)
    assert_array_equal(actual[2], [indices.count(i) for i in range(len(x))])


COUNTED = {"count_include_pad": True}
# x, window, stride, padding, keywords, y
AVERAGE_CASES = [
    ([1, 2, 3, 4, 5], 2, 2, 0, {"ceil_mode": True, **COUNTED}, [1.5, 3.5, 5]),
    ([[1, 2], [3, 4]], 2, 1, "SAME", {}, [[2.5, 3], [3.5, 4]]),
    ([[1, 2], [3, 4]], 2, 1, "SAME", COUNTED, [[2.5, 1.5], [1.75, 1]]),
    ([[1, 1], [1, 1]], 2, 2, 1, {"divisor": 3}, [[1 / 3] * 2] * 2),
    ([6], 2, 2, [(2, 1)], {}, [nan, 6]),
    ([6], 2, 2, [(2, 1)], COUNTED, [0, 3]),
    (np.ones((32, 32)), 32, None, 0, {"dtype": jnp.bfloat16}, [[1]]),
    (np.full((2, 2), 30000), 2, None, 0, {"dtype": jnp.float16}, [[30000]]),
]


@pytest.mark.cover("pairs", lax=3)
@pytest.mark.parametrize("case", AVERAGE_CASES, ids=lambda case: str(case[1:5]))
def test_average(in_layout, case):
    x, window, stride, padding, keywords, y = case
    function = [bj.avg_pool1d, bj.avg_pool2d][np.ndim(x) - 1]
    actual, grad = in_layout(function, x, window, stride, padding, **keywords)
    assert_allclose(actual, y, rtol=1e-7)
    assert np.isfinite(grad).all()


@pytest.mark.parametrize(
    ("x", "size", "y", "maxima", "indices"),
    [
        ([1, 2, 3, 4, 5], 3, [1.5, 3, 4.5], [2, 4, 5], [1, 3, 4]),
        ([1, 2], 3, [1, 1.5, 2], [1, 2, 2], [0, 1, 1]),
        ([3, 9, 9], 1, [7], [9], [1]),
        ([3, 9, 9], None, [3, 9, 9], [3, 9, 9], [0, 1, 2]),
        ([-inf, -inf, nan], 2, [-inf, nan], [-inf, nan], [0, 2]),
    ],
)
def test_adaptive(in_layout, x, size, y, maxima, indices):
    assert_array_equal(in_layout(bj.adaptive_avg_pool1d, x, size)[0], y)
    actual = in_layout(bj.adaptive_max_pool1d, x, size, return_indices=True)
    assert_array_equal(actual[:2], [maxima, indices])
    assert_array_equal(actual[2], [indices.count(i) for i in range(len(x))])


FIRST = [1, 2, 4, 6]  # samples outside [0, 1] are clamped, and NaN counts as 0


@pytest.mark.cover("values", lax=1)
@pytest.mark.parametrize(
    ("sample", "y"),
    [(0, FIRST), (0.5, [1, 3, 5, 6]), (0.9, [1, 3, 4, 6])]
    + [(sample, FIRST) for sample in (nan, -3, -inf)]
    + [(sample, [1, 3, 5, 6]) for sample in (1, 7e30, inf)],
)
def test_fractional(in_layout, sample, y):
    def pool(x, **keywords):
        samples = np.full((*x.shape[1:], 1), sample, np.float32)
        return bj.fractional_max_pool1d(x, 2, 4, samples=samples, return_indices=True, **keywords)

    actual, indices, grad = in_layout(pool, range(7))
    assert_array_equal([actual, indices], [y, y])
    assert_array_equal(grad, np.isin(range(7), y))


@pytest.mark.cover("values", lax=0)
@pytest.mark.parametrize("channels_last", [False, True])
@pytest.mark.parametrize("make_key", [jax.random.key, jax.random.PRNGKey])
def test_a_key_stands_for_uniform_samples(channels_last, make_key):
    x = np.random.default_rng(0).normal(size=(2, 11, 11, 11)).astype(np.float32)
    pool = functools.partial(bj.fractional_max_pool2d, x, 2, channels_last=channels_last)
    samples = jax.random.uniform(make_key(3), (2, 11, 2), jnp.float32)
    drawn = jax.jit(lambda key: pool(output_ratio=(0.7, 0.5), key=key))(make_key(3))
    assert_array_equal(drawn, pool((7, 5), samples=samples))


def test_unpooling_a_maximum_that_won_twice(in_layout):
    def there_and_back(x, **layout):
        return bj.max_unpool1d(*bj.max_pool1d(x, 2, 1, return_indices=True, **layout), 3, **layout)

    assert_array_equal(in_layout(there_and_back, [1, 9, 2]), [[0, 9, 0], [0, 1, 0]])


def in_each_channel(indices, y):
    return np.broadcast_to(np.expand_dims(indices, tuple(range(1, y.ndim))), y.shape)


@pytest.mark.cover("values", lax=1)
@pytest.mark.parametrize("index_type", [np.int8, np.int32, np.uint32, np.int64])
def test_the_last_duplicate_wins_and_strays_are_skipped(in_layout, index_type):
    indices = np.array([2, 0, 2, 4, -1, -128]).astype(index_type)

    def unpool(y, **layout):
        return bj.max_unpool1d(y, in_each_channel(indices, y), [4], **layout)

    planes, grad = in_layout(unpool, [1, 2, 3, 4, nan, 6])
    assert (planes.tolist(), grad.tolist()) == ([2, 0, 3, 0], [0, 1, 1, 0, 0, 0])


@pytest.mark.parametrize("wide", [False, True])
@pytest.mark.parametrize("window", [2, 80])
def test_huge_indices_do_not_wrap_into_range(wide, window):
    indices = np.array([2**32, 2**32 + 1, -(2**32) + 2, 2**63 - 1, -(2**63), 2**31 - 1, 6])
    y, last = np.ones(7, np.float32), np.arange(6 + window) == 6
    with jax.enable_x64(wide):
        assert_array_equal(bj.max_unpool1d(y, indices, 6 + window), last)
        assert_array_equal(bj.max_pool_backward(y, indices, 6 + window, [window], 1), last)


def test_backward_adds_only_within_each_window(in_layout):
    indices = np.array([2, 2, 2, 4, -1])  # the windows hold 0 and 2, 1 and 3, and so on

    def backward(dy, **layout):
        return bj.max_pool_backward(
            dy, in_each_channel(indices, dy), 7, [2], 1, dilation=2, **layout
        )

    dx, grad = in_layout(backward, [1, 2, 4, 8, nan])
    assert (dx.tolist(), grad.tolist()) == ([0, 0, 5, 0, 0, 0, 0], [1, 0, 1, 0, 0])


@pytest.mark.parametrize("outlier", [nan, inf, 1e30])
def test_an_outlier_changes_only_the_windows_that_hold_it(in_layout, outlier):
    x = np.ones(400)
    x[150] = outlier
    y, _ = in_layout(bj.avg_pool1d, x, 101, 1)
    assert_allclose(y, [1] * 50 + [outlier / 101] * 101 + [1] * 149, rtol=1e-6)


@pytest.mark.cover("pairs", lax=0)
@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("channels", [3, 64])
@pytest.mark.parametrize("channels_last", [False, True])
def test_nan_wins_in_every_channel_and_position(x64, channels_last, channels, dtype):
    x = np.tile([1, nan, 3, 2], (2, channels, 34)).astype(jnp.dtype(dtype))
    x = x.swapaxes(1, 2) if channels_last else x
    y, indices = bj.max_pool1d(x, 4, channels_last=channels_last, return_indices=True)
    assert np.isnan(np.float32(y)).all()
    assert (
        np.asarray(indices).swapaxes(1, 2 if channels_last else 1) == np.arange(1, 136, 4)
    ).all()


def test_half_gradients_accumulate_in_float32(in_layout):
    x = np.zeros(1199)
    x[599] = 1
    _, grad = in_layout(bj.max_pool1d, x, 600, 1, dtype=jnp.bfloat16)
    assert grad[599] == 600  # a running bfloat16 sum stops at 256


@pytest.mark.parametrize("dtype", [jnp.float16, jnp.bfloat16])
def test_every_half_value_converts_and_rounds(dtype):
    values = np.arange(2**16, dtype=np.uint16).view(dtype)
    with np.errstate(invalid="ignore"):
        size = abs(values.astype(np.float64))
    values = values[(size > 1e-37) & (size < 1e38)]  # clear of float32's own limits
    neighbours = values.astype(np.float64)
    expected = ((neighbours[:-1] + neighbours[1:]) / 2).astype(dtype)  # all but one are ties
    assert_array_equal(bj.avg_pool1d(values, 2, 1), expected)
    assert_array_equal(bj.max_pool1d(values, 1), values)


@pytest.mark.cover("values", lax=1)
@pytest.mark.parametrize("padding", ["SAME", "same_lower", "Valid"])
@pytest.mark.parametrize("dilation", [1, 2])
def test_named_padding_is_that_of_lax(padding, dilation):
    x = np.random.default_rng(0).normal(size=(9, 10)).astype(np.float32)
    extents = [dilation * (k - 1) + 1 for k in (2, 4)]
    pairs = lax.padtype_to_pads(x.shape, extents, (2, 3), padding.upper())
    padded = np.pad(x, pairs, constant_values=-inf)
    views = np.lib.stride_tricks.sliding_window_view(padded, extents)
    expected = views[::2, ::3, ::dilation, ::dilation].max((2, 3))
    assert_array_equal(bj.max_pool2d(x, (2, 4), (2, 3), padding, dilation=dilation), expected)


def test_the_divisor_is_never_a_pooled_array_of_ones():
    x = jax.ShapeDtypeStruct((1024, 1024), jnp.float32)
    function = jax.jit(lambda x: bj.avg_pool2d(x, 31, 1, 15))
    assert function.lower(x).as_text().count("stablehlo.reduce_window") <= 1
    assert "f32[1024,1024]{1,0} constant(" not in compiled_text(function, x)
