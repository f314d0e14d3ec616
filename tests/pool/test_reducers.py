"""Known answers for norms, `pool` and integers, at the ends of each type's range too."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import baracuda_jax as bj

inf, nan = np.inf, np.nan
INT32_MAX = 2**31 - 1

pytestmark = [pytest.mark.usefixtures("implementation"), pytest.mark.cover("pairs", lax=1)]

# x, keywords, y, gradient
LP_CASES = [
    ([-3, -4], {"p": 1}, [7], [-1, -1]),
    ([-3, -4], {"p": 3}, [4.4979414], [-0.4448514, -0.7908468]),
    ([3, -4], {"p": inf}, [4], [0, -1]),
    ([3, -4], {"p": 1e300}, [4], [0, -1]),
    ([3, 4, 5], {"ceil_mode": True}, [5, 5], [0.6, 0.8, 1]),
    ([3, 4, inf], {}, [5], [0.6, 0.8, 0]),
    ([0, 4], {"p": 0.5}, [4], [0, 1]),
    ([0, 3], {"p": 1e-9}, [3], [0, 1]),
    ([nan, 0], {}, [nan], [nan, 0]),
    *[([0, 0], {"p": p}, [0], [0, 0]) for p in (0.5, 1, 2, 3, inf)],
]


@pytest.mark.cover("pairs", lax=3)
@pytest.mark.parametrize("case", LP_CASES, ids=lambda case: str(case[:2]))
def test_lp(in_layout, case):
    x, keywords, *expected = case
    for actual, exact in zip(in_layout(bj.lp_pool1d, x, 2, **keywords), expected, strict=True):
        assert_allclose(actual, exact, rtol=1e-6)


@pytest.mark.parametrize("p", [2, 7])
@pytest.mark.parametrize("window", [2, 70])
@pytest.mark.parametrize(
    ("dtype", "scale", "rtol"),
    [(np.float32, 6e37, 1e-5), (jnp.bfloat16, 2.0**120, 2**-8), (np.float64, 1e300, 1e-13)],
)
def test_a_norm_neither_overflows_nor_underflows(x64, in_layout, dtype, scale, rtol, window, p):
    scales = np.array([scale, 1, 1 / scale, 0, scale**0.6, scale**-0.6])
    x = np.pad(np.outer(scales, [3, -4]), [(0, 0), (0, window - 2)])
    y, grad = in_layout(bj.lp_pool1d, x.ravel(), window, p=p, dtype=dtype)
    norm = (3**p + 4**p) ** (1 / p)
    assert_allclose(y, norm * scales, rtol=2 * rtol)
    slopes = np.outer(scales != 0, [(3 / norm) ** (p - 1), -((4 / norm) ** (p - 1))])
    assert_allclose(grad.reshape(x.shape)[:, :2], slopes, rtol=8 * rtol)


@pytest.mark.parametrize("window", [2, 70])
@pytest.mark.parametrize(("p", "slope"), [(0.5, 1e30), (0.9, 1e6), (1.1, 1e-6)])
def test_the_slope_of_an_element_far_below_its_norm(in_layout, window, p, slope):
    _, grad = in_layout(bj.lp_pool1d, np.pad([-1e-30, 1e30], (0, window - 2)), window, p=p)
    assert_allclose(grad, np.pad([-slope, 1], (0, window - 2)), rtol=2e-5)


@pytest.mark.parametrize("p", [0.5, 2, 3])
@pytest.mark.parametrize("outlier", [nan, inf])
def test_an_unused_norm_sends_no_gradient(p, outlier):
    grad = jax.grad(lambda x: bj.lp_pool1d(x, 2, p=p)[0])(np.float32([3, 0, outlier, 1]))
    assert_allclose(grad, [1, 0, 0, 0], rtol=1e-6)


def test_a_half_norm_that_overflows_keeps_its_gradient(in_layout):
    y, grad = in_layout(bj.lp_pool1d, [45000, 60000], 2, dtype=np.float16)
    assert y == inf
    assert_allclose(grad, [0.6, 0.8], rtol=1e-3)


@pytest.mark.cover("values", lax=0)
@pytest.mark.parametrize("p", [2, 3])
@pytest.mark.parametrize("dtype", [np.float32, jnp.bfloat16])
def test_the_hessian_of_a_norm(autodiff, p, dtype):
    x = np.float32([3, 0, -4, 1])
    expected = jax.jit(jax.hessian(lambda x: jnp.sum(x * x * abs(x) ** (p - 2)) ** (1 / p)))(x)
    actual = jax.jit(jax.jacrev(jax.grad(lambda x: bj.lp_pool1d(x, 4, p=p)[0])))(x.astype(dtype))
    assert_allclose(actual.astype(np.float32), expected, atol=4 * float(jnp.finfo(dtype).eps))


@pytest.mark.cover("pairs", lax=0)
def test_the_curvature_of_a_norm_that_rounds_below_its_largest_element():
    large = np.geomspace(1e-4, 1e4, 200, dtype=np.float32)
    x = np.stack([large, large / 1000], 1)
    hessians = jax.jit(jax.vmap(jax.hessian(lambda x: bj.lp_pool1d(x, 2, p=3)[0])))(x)
    assert_allclose(hessians[:, 0, 1], -2e-6 / large, rtol=1e-4)


SKIP = {"propagate_nan": False}
# op, x, keywords, y, indices, gradient
SELECTING_CASES = [
    ("min", [3, 1, 1], {}, [1], [1], [0, 1, 0]),
    ("min", [-inf, nan, nan], {}, [nan], [1], [0, 1, 0]),
    ("abs_max", [2, -5, 5], {}, [5], [1], [0, -1, 0]),
    ("abs_max", [0, -0.0, 0], {}, [0], [0], [0, 0, 0]),
    ("max", [nan, 1, nan], SKIP, [1], [1], [0, 1, 0]),
    ("max", [nan, -inf, -inf], SKIP, [-inf], [1], [0, 1, 0]),
    ("max", [nan] * 3, SKIP, [-inf], [-1], [0, 0, 0]),
    ("min", [nan] * 3, SKIP, [inf], [-1], [0, 0, 0]),
    ("abs_max", [nan] * 3, SKIP, [0], [-1], [0, 0, 0]),
    ("min", [7], {"padding": [(3, 2)]}, [inf, 7], [-1, 0], [1]),
    ("abs_max", [-7], {"padding": [(3, 2)]}, [0, 7], [-1, 0], [-1]),
]


@pytest.mark.cover("pairs", lax=3)
@pytest.mark.parametrize("case", SELECTING_CASES, ids=lambda case: str(case[:3]))
def test_selection(in_layout, case):
    op, x, keywords, *expected = case
    results = in_layout(bj.pool, x, op, [3], return_indices=True, **keywords)
    for actual, exact in zip(results, expected, strict=True):
        assert_array_equal(actual, exact)


@pytest.mark.parametrize(
    ("op", "x", "dtype", "result_dtype", "y"),
    [
        ("sum", [256, 1], jnp.bfloat16, np.float32, 257),
        ("sum", [2**24, 1], np.float32, np.float64, 2**24 + 1),
        ("sum_squares", [300, 400], np.float16, np.float32, 250000),
        # Rounding to float32 first would make a tie, which goes down to even.
        ("sum", [257, 2**-40], np.float64, jnp.bfloat16, 258),
        ("sum", [2**30, 2**22, 1], np.int32, jnp.bfloat16, 2**30 + 2**23),
        ("min", [-(2**30 + 2**22 + 1), 0], np.int32, jnp.bfloat16, -(2**30 + 2**23)),
        ("sum", [INT32_MAX] * 3, np.int32, np.float64, 3 * INT32_MAX),
        ("sum", [100, 120], np.int8, np.int8, 127),
        ("min", [-5, 9], np.int8, np.uint8, 0),
        ("max", [255, 9], np.uint8, np.float16, 255),
    ],
)
def test_a_result_is_cast_once(x64, in_layout, op, x, dtype, result_dtype, y):
    function = partial(bj.pool, op=op, window=[len(x)], dtype=result_dtype)
    assert in_layout(function, x, dtype=dtype, result_dtype=result_dtype)[0] == y


@pytest.mark.parametrize(
    ("x", "dtype", "y"),
    [
        ([100, 120], np.int8, 220),
        ([255] * 70000, np.uint8, 255 * 70000),
        ([INT32_MAX, INT32_MAX, -INT32_MAX, -5], np.int32, INT32_MAX - 5),
        ([INT32_MAX, 1], np.int32, INT32_MAX),
        ([-INT32_MAX, -2], np.int32, -INT32_MAX - 1),
    ],
    ids=range(5),
)
def test_integer_sums_are_exact_and_saturate(in_layout, x, dtype, y):
    assert in_layout(bj.pool, x, "sum", [len(x)], dtype=dtype, result_dtype=np.int32) == [y]


@pytest.mark.parametrize(
    ("x", "dtype", "keywords", "y"),
    [
        ([100, 120], np.int8, {}, [110]),
        ([0, 1, 1, 2, -1, 0, -2, -1], np.int8, {}, [0, 2, 0, -2]),
        ([255, 254, 255, 255], np.uint8, {}, [254, 255]),
        (
            [INT32_MAX, INT32_MAX - 1, -INT32_MAX, -INT32_MAX - 1],
            np.int32,
            {},
            [INT32_MAX - 1, -(2**31)],
        ),
        ([7], np.int8, {"padding": [(2, 1)]}, [0, 7]),
        ([7], np.int32, {"padding": [(2, 1)]}, [0, 7]),
        ([100, 120], np.int8, {"divisor": -1}, [-128]),
        ([2, 3], np.int32, {"divisor": 0.4}, [12]),
    ],
)
def test_integer_averages_round_half_to_even(in_layout, x, dtype, keywords, y):
    assert_array_equal(in_layout(bj.avg_pool1d, x, 2, dtype=dtype, **keywords), [y])


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int32])
def test_the_lowest_integer_beats_padding(in_layout, dtype):
    low = np.iinfo(dtype).min
    results = in_layout(bj.max_pool1d, [low], 2, 2, [(3, 0)], dtype=dtype, return_indices=True)
    assert_array_equal(results, [[low, low], [-1, 0]])


@pytest.mark.parametrize(
    ("op", "total", "slopes"), [("sum", 8, [1, 0, 1]), ("sum_squares", 40, [4, 0, 12])]
)
def test_sums_may_skip_nan(op, total, slopes, in_layout, implementation):
    y, dx = in_layout(bj.pool, [2, np.nan, 6], op, [3], **SKIP)
    assert y.tolist() == [total] and dx.tolist() == slopes
