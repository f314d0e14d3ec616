"""Small inputs with known answers, and agreement with pandas."""

from fractions import Fraction
from functools import partial
from statistics import pvariance

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.test_util import check_grads
from numpy import inf, nan
from numpy.testing import assert_allclose, assert_array_equal

import baracuda_jax as bj
from tests.rolling.compare import OPS, TARGET, check_rolling, oracle, series
from tests.support.backends import all_passes, everywhere, run
from tests.support.seeds import seed_count, seeds


def rolled(implementation, x, *arguments, dtype="float32", **keywords):
    function = lambda x: bj.rolling(x, *arguments, **keywords)  # noqa: E731
    return run(implementation, TARGET, function, np.asarray(x, dtype))


@everywhere
def test_a_mean_skips_nan(implementation):
    y = rolled(implementation, [2, nan, 6, nan, nan, nan, 1], "mean", 3, min_periods=1)
    assert_array_equal(y, [2, 2, 4, 6, 6, nan, 1])


@everywhere
def test_a_variance_forgets_a_large_value(implementation):
    y = rolled(implementation, [1e6, 4097, 4097, 4097, 4098, 4099], "var", 3)
    assert_allclose(y, [nan, nan, 2.20405e11, 0, 2 / 9, 2 / 3], rtol=2e-6)


@everywhere
@pytest.mark.parametrize("window", [3, 40, 700])
@pytest.mark.parametrize("value", [0.1, 1e7 + 1, 3e38, 1e-36])
def test_equal_values_have_no_spread_and_send_no_gradient(implementation, value, window):
    x = np.where(np.isnan(series((1500, 9), missing=0.3)), nan, value).astype(np.float32)
    function = partial(bj.rolling, op="std", window=window, axis=0, min_periods=1)
    *results, dx = run(implementation, TARGET, all_passes(function), x, np.ones_like(x))
    for y in results:
        assert_array_equal(y[window:][~np.isnan(y[window:])], 0)
    assert_array_equal(dx, 0)


@everywhere
@pytest.mark.parametrize("window", [4, 50, 600])
@pytest.mark.parametrize("spike", [1e7, 3e38, 1e-35, inf])
@pytest.mark.parametrize("op", ["sum", "mean", "std"])
def test_a_value_that_has_left_changes_no_bit(implementation, op, spike, window):
    x = np.stack([series((1500, 9))] * 2)
    x[1, 300] = spike
    y = rolled(implementation, x, op, window, axis=1, min_periods=2)
    for others in slice(300), slice(300 + window, None):
        assert y[0, others].tobytes() == y[1, others].tobytes()


@everywhere
@pytest.mark.parametrize("window", [2, 37, 900])
@pytest.mark.parametrize(
    ("op", "dtype", "scale"),
    [
        ("mean", "float32", 3e37),
        ("std", "float32", 3e37),
        ("std", "float32", 3e20),
        ("std", "float32", 3e-30),
        ("var", "float32", 1e18),
        ("std", "bfloat16", 1e-30),
        ("mean", "float64", 1e307),
        ("std", "float64", 1e-200),
    ],
)
def test_nothing_overflows_or_underflows_on_the_way(implementation, op, dtype, scale, window):
    x = (series((2000, 8), "float64").clip(-5, 9) * scale).astype(dtype)
    x[:500] = 0
    keywords = {"axis": 0, "min_periods": 1}
    y = rolled(implementation, x, op, window, dtype=dtype, **keywords).astype(np.float64)
    [expected] = oracle(x.astype(np.float64) / scale, op, window, **keywords)
    y = y / scale / (scale if op == "var" else 1)
    assert_allclose(y, expected, atol=1e-6, rtol=40 * float(jnp.finfo(dtype).eps) ** 0.9)


@pytest.mark.parametrize(("size", "dy"), [(1e38, 1), (1e30, 1e-10), (1e-30, 1e10), (1e-37, 1e3)])
@pytest.mark.parametrize(
    "std",
    [
        partial(bj.rolling, op="std", window=2),
        partial(bj.pool, op="std", window=[2], stride=1, padding=[(1, 0)]),
    ],
    ids=["rolling", "pool"],
)
def test_the_gradient_of_a_deviation_has_no_unit(std, size, dy):
    x = np.float32([[-size, size, size, size], [1, -1, 1e30, 1e30]])
    dx = jax.grad(lambda x: dy * std(x)[:, 1].sum())(x)
    assert_allclose(dx / dy, [[-0.5, 0.5, 0, 0], [0.5, -0.5, 0, 0]], 1e-6)


@everywhere
@pytest.mark.parametrize("window", [5, 100, 800])
@pytest.mark.parametrize("op", ["var", "std"])
def test_a_large_mean_and_outliers_cost_no_digits(implementation, op, window):
    x = series((1700, 8)) + np.float32(1e6)
    x[np.arange(8) * 37 + 400, np.arange(8)] = -3e9
    check_rolling(implementation, x, op, window, axis=0, min_periods=2)


@pytest.mark.parametrize("implementation", ["native", "on_cuda"])
@pytest.mark.parametrize("window", [59, 160, 1000])
def test_the_error_from_an_outlier_does_not_grow_with_the_window(implementation, window):
    """In some row, the outlier is the first element of a run, and so its centre."""
    x = series((32, 2 * window + 30), missing=0)
    x[np.arange(32), np.r_[0, 1, window // 2 + np.arange(30)]] = -3e9
    [expected] = oracle(x, "var", window, min_periods=2)
    assert_allclose(rolled(implementation, x, "var", window, min_periods=2), expected, 2e-5)


@everywhere
@pytest.mark.parametrize(
    ("op", "expected"),
    [
        ("sum", [1, inf, inf, -inf, -inf, nan, 5]),
        ("mean", [1, inf, inf, -inf, -inf, nan, 5]),
        ("max", [1, inf, inf, 2, -inf, nan, 5]),
        ("min", [1, 1, 2, -inf, -inf, nan, 5]),
        ("var", [0, nan, nan, nan, nan, nan, 0]),
    ],
)
def test_infinities_are_numbers(implementation, op, expected):
    y = rolled(implementation, [1, inf, 2, -inf, nan, nan, 5], op, 2, min_periods=1)
    assert_array_equal(y, expected)


@everywhere
@pytest.mark.parametrize("op", OPS)
def test_a_nan_result_sends_no_gradient_even_of_nan(implementation, op):
    def loss(x):
        return jnp.nansum(bj.rolling(x, op, 2) ** 2)

    dx = run(implementation, TARGET, jax.grad(loss), np.float32([1, nan, 2, 5, nan, 7]))
    assert_array_equal(dx[[0, 1, 4, 5]], 0)
    assert np.isfinite(dx).all() and dx.any()


@everywhere
@pytest.mark.parametrize(
    ("dtype", "offset", "result"),
    [
        ("int8", 90, "float32"),
        ("uint16", 65_000, "float32"),
        ("int32", 1_700_000_000, "float32"),
        ("int64", -(2**62), "float64"),
        ("uint64", 2**64 - 100, "float64"),
    ],
)
def test_integers_give_floats_and_keep_their_digits(implementation, dtype, offset, result):
    values = [offset + each for each in (0, 10, 20, 30, 31, 7)]
    windows = [values[max(i - 3, 0) : i + 1] for i in range(6)]
    exact = {"var": pvariance, "mean": lambda each: Fraction(sum(each), len(each)), "max": max}
    for op, function in exact.items():
        y = rolled(implementation, values, op, 4, min_periods=1, dtype=dtype)
        assert y.dtype == result
        assert_allclose(y, [float(function(each)) for each in windows], 4 * np.finfo(result).eps)


def test_bools_give_floats():
    assert_array_equal(bj.rolling([True, False, True, True], "mean", 2), [nan, 0.5, 0.5, 1])


@pytest.mark.parametrize("seed", seeds(seed_count(48), 12))
def test_it_agrees_with_pandas(seed, implementation, x64):
    pandas = pytest.importorskip("pandas")
    generator, op = np.random.default_rng(seed), OPS[seed % 6]
    x = series((generator.integers(1, 90), 3), "float64", generator.choice([0, 0.1, 0.7]), seed)
    window = int(generator.integers(1, generator.choice([8, 2 * len(x) + 9])))
    keywords = {
        "center": bool(seed // 6 % 2),
        "min_periods": [None, 0, 1, int(generator.integers(window + 1))][generator.integers(4)],
    }
    extra = {"ddof": int(generator.integers(3))} if op in ("var", "std") else {}
    expected = getattr(pandas.DataFrame(x).rolling(window, **keywords), op)(**extra)
    y = bj.rolling(x, op, window, axis=0, **keywords, **extra)
    assert_allclose(y, expected, rtol=1e-9, atol=1e-7)


@pytest.mark.parametrize("op", OPS)
def test_derivatives_of_two_orders_in_both_modes(op, x64):
    x = series((11, 2), "float64", missing=0)
    holes = np.where(np.isnan(series((11, 2), missing=0.2)), nan, 0)

    def function(x):
        return jnp.nan_to_num(bj.rolling(x + holes, op, 4, axis=0, center=True, min_periods=2))

    check_grads(jax.jit(function), [x], 2, eps=1e-6)


@pytest.mark.parametrize("center", [False, True])
def test_a_huge_window_costs_no_memory(implementation, center):
    function = jax.jit(partial(bj.rolling, op="mean", window=2**30, center=center, min_periods=1))
    x = jnp.arange(8.0)
    assert_allclose(
        function(x), np.full(8, 3.5) if center else x / 2, 2**-22
    )  # a GPU divides roughly
    assert function.lower(x).compile().memory_analysis().temp_size_in_bytes < 2**14
    assert np.isnan(bj.rolling(x, "max", 2**30, center=center)).all()


@pytest.mark.parametrize("shape", [(0, 4), (4, 0)])
def test_an_empty_array(shape):
    y = bj.rolling(np.zeros(shape, np.int8), "std", 3)
    assert (y.shape, y.dtype) == (shape, np.float32)


def test_an_exported_program_takes_any_length(implementation):
    function = partial(bj.rolling, op="std", window=70, axis=0, min_periods=3)
    shape = jax.ShapeDtypeStruct(jax.export.symbolic_shape("n, 40"), np.float32)
    exported = jax.export.export(jax.jit(function), disabled_checks=bj.EXPORT_CHECKS)(shape)
    for x in series((5, 40)), series((400, 40)):
        assert_allclose(exported.call(x), oracle(x, **function.keywords)[0], rtol=1e-5)


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"op": "median"}, ValueError, 'op must be "sum", "mean"'),
        ({"window": 0}, ValueError, "window must be an int from 1"),
        ({"window": "3D"}, TypeError, "window must be an int"),
        ({"min_periods": 4}, ValueError, "min_periods must be an int from 0 to 3; got 4"),
        ({"axis": 1}, ValueError, "axis must be from -1 to 0"),
        ({"ddof": 1}, ValueError, 'ddof must be 0 for op "mean"'),
        ({"op": "var", "ddof": nan}, ValueError, "ddof must be finite"),
        ({"center": "yes"}, TypeError, "center must be True or False"),
        ({"x": 1.0}, ValueError, "x must have at least one axis"),
        ({"x": np.ones(4, np.complex64)}, TypeError, "x must have dtype"),
        ({"min_count": 1}, TypeError, "there is no min_count; use min_periods"),
        ({"step": 2}, TypeError, "there is no step; slice the result"),
    ],
)
def test_a_bad_argument_is_refused(changes, error, message):
    with pytest.raises(error, match=f"rolling: {message}"):
        bj.rolling(**{"x": np.ones(4), "op": "mean", "window": 3} | changes)


def test_more_values_than_float32_counts_cannot_be_demanded():
    x = jax.ShapeDtypeStruct((2**25,), np.float32)
    with pytest.raises(ValueError, match=r"min_periods must be at most 2\*\*24"):
        jax.eval_shape(partial(bj.rolling, op="mean", window=2**24 + 1), x)
