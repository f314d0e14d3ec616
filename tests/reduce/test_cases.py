"""Small inputs with known answers, each as a row and as columns."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import baracuda_jax as bj

pytestmark = pytest.mark.cover("pairs", lax=1)

NAN, INF = np.nan, np.inf


@pytest.fixture(params=[None, 3, 40], ids=["row", "3_columns", "40_columns"])
def reduced(request, implementation):
    """Reduces one row, or copies of it as columns. Gives each result, and dx for the last one."""
    columns = request.param

    def run(function, row, dtype=np.float32, **keywords):
        x = np.asarray(row).astype(dtype)[:, None].repeat(columns or 1, 1)

        def total(x):
            results = jax.tree.leaves(function(x, 0, **keywords))
            return results[-1].astype(jnp.float32).sum(), results

        dx, results = jax.jit(jax.grad(total, has_aux=True))(x)
        arrays = [np.asarray(a).astype(np.float64) for a in (*results, dx)]
        for a in arrays:
            assert_array_equal(a, np.broadcast_to(a[..., :1], a.shape))
        return [a[..., 0] for a in arrays]

    return run


@pytest.mark.cover("pairs", lax=5)
@pytest.mark.parametrize(
    ("function", "row", "y", "dx"),
    [
        (bj.max, [1, 7, 7, 2], 7, [0, 0.5, 0.5, 0]),
        (bj.min, [1, 7, 1, 1], 1, [1 / 3, 0, 1 / 3, 1 / 3]),
        (bj.max, [1, NAN, 2], NAN, [NAN] * 3),
        (bj.max, [-INF] * 5, -INF, [0.2] * 5),
        (bj.min, [0.0, -0.0], 0, [0.5, 0.5]),
        (bj.argmax, [0, 1, NAN, NAN], 2, 0),
        (bj.argmin, [0, 1, NAN, NAN], 2, 0),
        (bj.argmax, [2, 7, 7], 1, 0),
        (bj.argmax, [-INF] * 11, 0, 0),
        (bj.argmin, [0.0, -0.0], 0, 0),
        (bj.count_nonzero, [NAN, -0.0, 3], 2, 0),
        (bj.prod, [2, 0, 3], 0, [0, 6, 0]),
        (bj.prod, [2, 0, 0], 0, [0, 0, 0]),
        (bj.prod, [-2, INF, 3], -INF, [INF, -6, -INF]),
        (bj.prod, [2, NAN, 3], NAN, [NAN, 6, NAN]),
        (bj.prod, [2, INF, 0], NAN, [NAN, 0, INF]),
        (bj.prod, [1e-30, 1e-30, 5], 0, [5e-30, 5e-30, 0]),
        (bj.prod, [1e20, 1e20, 1e-20, 1e-20], 1, [1e-20, 1e-20, 1e20, 1e20]),
        (bj.norm2, [3e20, 4e20], 5e20, [0.6, 0.8]),
        (bj.norm2, [3e-20, -4e-20], 5e-20, [0.6, -0.8]),
        (bj.norm2, [1.8e38, 2.4e38], 3e38, [0.6, 0.8]),
        (bj.norm2, [3e-37, 4e-37], 5e-37, [0.6, 0.8]),
        (bj.norm2, [0, 0], 0, [0, 0]),
        (bj.norm2, [INF, 1], INF, [NAN, 0]),
        (bj.var, [10000, 10001, 10002], 2 / 3, [-2 / 3, 0, 2 / 3]),
        (bj.var, [2**23, 2**23 + 1], 0.25, [-0.5, 0.5]),
        (bj.var, [1, INF], NAN, [NAN, NAN]),
        (bj.std, [0.1] * 1001, 0, 0),
        (bj.std, [3e38] * 77, 0, 0),
        (bj.logsumexp, [-INF, -INF], -INF, [0, 0]),
        (bj.logsumexp, [INF, 1], INF, [NAN, 0]),
        (bj.logsumexp, [-INF, 1], 1, [0, 1]),
        (bj.logsumexp, [NAN, 1], NAN, [NAN, NAN]),
        (bj.logsumexp, [1e8, 1e8], 1e8, [0.5, 0.5]),
        (bj.logsumexp, [-3e38, 3e38], 3e38, [0, 1]),
    ],
)
def test_known_answer(reduced, function, row, y, dx):
    for actual, expected in zip(reduced(function, row), (y, dx), strict=True):
        assert_allclose(actual, expected, rtol=1e-6)


@pytest.mark.cover("pairs", lax=1)
def test_long_sums_keep_their_digits(reduced, implementation):
    assert reduced(bj.sum, np.ones(4096), jnp.bfloat16)[0] == 4096
    if implementation == "native":
        assert_allclose(reduced(bj.sum, np.full(10**6, 0.1))[0], 1e5, rtol=5e-7)


@pytest.mark.cover("values", lax=0)
@pytest.mark.parametrize("place", [0, 1, 2047, 4096, 4998, 4999])
def test_one_nan_anywhere(reduced, place):
    row = np.where(np.arange(5000) == place, NAN, 1)
    for function in (bj.max, bj.min, bj.norm2, bj.logsumexp, bj.var, bj.prod):
        assert np.isnan(reduced(function, row)[0])
    assert reduced(bj.argmax, row)[0] == reduced(bj.argmin, row)[0] == place


@pytest.mark.cover("pairs", lax=0)
def test_float16_overflows_nowhere_on_the_way(reduced):
    def in_half(function, row):
        return reduced(function, row, np.float16)

    assert_allclose(in_half(bj.max, np.ones(70_000))[1].sum(), 1, rtol=5e-3)
    assert_allclose(in_half(bj.logsumexp, np.zeros(70_000))[0], 11.156, rtol=1e-3)
    norm, dx = in_half(bj.norm2, [100] * 9)
    assert (norm, set(dx)) == (300, {float(np.float16(1 / 3))})
    assert in_half(bj.std, [-300, 300])[0] == 300
    assert in_half(bj.mean, [60_000] * 9)[0] == 60_000
    assert in_half(bj.sum, [60_000] * 9 + [-60_000] * 8)[0] == 60_000
    assert in_half(bj.prod, [2**14] * 40 + [2**-14] * 40 + [3])[0] == 3


@pytest.mark.cover("values", lax=1)
@pytest.mark.parametrize("length", [50, 3000, 100_001])
@pytest.mark.parametrize("kind", ["large mean", "outlier first", "trend"])
def test_moments_stay_accurate(reduced, kind, length, implementation):
    noise = np.random.default_rng(0).normal(size=length)
    row = {
        "large mean": 1e6 + noise,
        "outlier first": np.r_[1e7, noise[1:]],
        "trend": 1e5 + np.linspace(0, 100, length) + noise,
    }[kind].astype(np.float32)
    mean, variance, dx = reduced(bj.moments, row)
    exact = row.astype(np.float64)
    deviations, tolerance = exact - exact.mean(), 2e-6 if implementation == "native" else 2e-3
    assert_allclose([mean, variance], [exact.mean(), exact.var()], rtol=tolerance)
    assert_allclose(dx * length / 2, deviations, atol=tolerance * abs(deviations).max())


def test_moments_of_huge_and_infinite_elements(reduced):
    assert reduced(bj.moments, [1, INF, 2] * 99)[0] == INF
    assert reduced(bj.var, [1e30, -1e30, 3e30] * 99)[0] == INF


@pytest.mark.cover("values", lax=1)
@pytest.mark.parametrize(("ddof", "variance"), [(1, 7), (0.5, 5.6), (-1, 3.5), (3, NAN), (4, NAN)])
def test_degrees_of_freedom(reduced, ddof, variance):
    y, dx = reduced(bj.var, [1, 2, 6], ddof=ddof)
    assert_allclose([y, *dx], np.multiply([1, -2 / 7, -1 / 7, 3 / 7], variance), rtol=1e-6)
    assert_allclose(reduced(bj.std, [1, 2, 6], ddof=ddof)[0], variance**0.5, rtol=1e-6)


def test_reduce_to_of_minus_infinity(implementation):
    assert bj.reduce_to(np.full((2, 3), -INF), (1, 3), "max").tolist() == [[-INF] * 3]


def test_a_trace_reads_only_its_diagonal(implementation):
    x = np.where(np.eye(3, 4, 1), 2, NAN).astype(np.float32)
    y, dx = jax.value_and_grad(bj.trace)(x, 1)
    assert (y, dx.tolist()) == (6, np.eye(3, 4, 1).tolist())


def test_the_gradient_of_a_wider_result(implementation):
    x = jnp.full(300, 3, jnp.bfloat16)
    y, dx = jax.value_and_grad(lambda x: bj.sum(x, dtype=np.float32) / 4)(x)
    assert (y, y.dtype, dx.dtype, set(dx.tolist())) == (225, np.float32, jnp.bfloat16, {0.25})


@pytest.mark.cover("pairs", lax=0)
def test_second_derivatives_at_zeros(implementation):
    hessian = jax.jit(jax.hessian(bj.prod))(np.float32([2, 0, 0]))
    assert hessian.tolist() == [[0, 0, 0], [0, 0, 2], [0, 2, 0]]
    for function in (bj.norm2, bj.std):
        assert np.isfinite(jax.jit(jax.hessian(function))(np.zeros(3, np.float32))).all()


@pytest.mark.cover("pairs", lax=0)
def test_a_subnormal_factor_counts_as_zero(reduced):
    assert reduced(bj.prod, [1e-40, 1e30])[0] == 0


@pytest.mark.cover("pairs", lax=0)
def test_the_tangent_of_a_product_overflows_nowhere_on_the_way(implementation):
    x = np.exp(np.linspace(-2, 2, 200)).astype(np.float32)
    exact = x.astype(np.float64)
    assert_allclose(jax.jit(jax.jacfwd(bj.prod))(x), exact.prod() / exact, rtol=1e-5)
    hessian = exact.prod() / np.outer(exact, exact) * (1 - np.eye(200))
    assert_allclose(jax.jit(jax.hessian(bj.prod))(x), hessian, rtol=1e-5)


def test_the_tangent_of_a_maximum_ignores_the_losers(implementation):
    assert jax.jvp(bj.max, [np.float32([0, 4])], [np.float32([INF, 3])]) == (4, 3)


def test_an_outlier_costs_the_tangent_of_a_variance_no_digits(implementation):
    x = np.r_[1e6, np.random.default_rng(0).normal(size=99_999)].astype(np.float32)
    tangent = jax.jvp(bj.var, [x], [np.float32(np.arange(x.size) == 5)])[1]
    assert_allclose(tangent, 2 * (x[5] - x.mean(dtype=np.float64)) / x.size, rtol=1e-4)


@pytest.mark.parametrize("dtype", ["int8", "uint32", "int64", "uint64", "float32", "float64"])
@pytest.mark.parametrize("shape", [(3,), (300, 67)], ids=str)
def test_the_first_element_wins_when_all_are_the_worst_value(shape, dtype, implementation, x64):
    low, high = (-INF, INF) if "float" in dtype else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    assert_array_equal(bj.argmax(np.full(shape, low, dtype), 0), 0)
    assert_array_equal(bj.argmin(np.full(shape, high, dtype), 0), 0)
