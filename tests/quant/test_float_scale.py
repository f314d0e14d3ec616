"""`FloatScale`, and the chains that it takes from integers to floats."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from baracuda_jax import quant
from tests.support import fixed_point as exact
from tests.support.backends import everywhere, run
from tests.support.fixed_point import HIGH, LOW, draw

pytestmark = pytest.mark.cover("values", lax=1)

F = np.float32
_rng = np.random.default_rng(0)
A, B = draw(_rng, (7, 40), "uint8"), draw(_rng, (40, 19), "int8")
# Each runs a chain on A @ B, and has its own target.
SOURCES = {
    "apply": lambda a, b, *steps, **keywords: quant.apply(quant.matmul(a, b), *steps, **keywords),
    "matmul": quant.matmul,
    "conv": lambda a, b, *steps, **keywords: quant.conv(
        a, b[None], *steps, channels_last=True, **keywords
    ),
}
each_source = pytest.mark.parametrize("source", SOURCES)


def on_product(implementation, source, steps, **keywords):
    def function(a, b, steps):
        return SOURCES[source](a, b, *steps, **keywords)

    return run(implementation, f"baracuda_{source}_v1", function, A, B, steps)


def applied(implementation, acc, *steps, **keywords):
    """The steps' values are constants, from which a chain may conclude that it cannot overflow."""

    def function(acc):
        return quant.apply(acc, *steps, **keywords)

    y = run(implementation, "baracuda_apply_v1", function, np.int32(acc))
    assert_array_equal(y, exact.chain(np.int32(acc), steps, **keywords), strict=True)
    return y.tolist()


@everywhere
def test_ties_go_to_even_after_the_product_is_rounded(implementation):
    acc = np.int32([[1], [3], [5], [-1], [-3], [15], [25]])
    y = applied(implementation, np.tile(acc, 2), quant.FloatScale([0.5, 0.1]))
    assert np.transpose(y).tolist() == [[0, 2, 2, 0, -2, 8, 12], [0, 0, 0, 0, 0, 2, 2]]


@everywhere
def test_the_accumulator_is_rounded_to_float32_first(implementation):
    y = applied(implementation, [2**24 + 1, 2**24 + 3, HIGH, LOW], quant.FloatScale(1))
    assert y == [2**24, 2**24 + 4, HIGH, LOW]


@everywhere
@pytest.mark.parametrize("dtype", ["int32", "float32"])
def test_an_accumulator_beyond_int32_is_rounded_once(dtype, implementation):
    """Going through float64 would turn 2**60 + 2**36 + 1 into a tie."""
    rows = np.int32([2**30 + 2**6, -(2**30) - 2**6, 5, LOW])
    steps = quant.AddOuter(rows, np.int32([2**30] * 3)), quant.FloatScale(2.0**-37)
    y = applied(implementation, np.tile([-1, 0, 1], (4, 1)), *steps, dtype=dtype)
    assert y[0] == [2**23, 2**23, 2**23 + 1]


@everywhere
@pytest.mark.parametrize("dtype", ["int32", "uint8"])
@pytest.mark.parametrize("overflow", ["saturate", "wrap"])
def test_products_of_every_size(overflow, dtype, implementation):
    acc = exact.hard_inputs(np.random.default_rng(0), quant.Scaler(2**-8), 64)
    scales = F([0, 2**-126, 2**-31, 2**-8, 0.3, -1, 1.5, 2, 1000.7, -(2**24) - 2, 3e38])
    steps = quant.FloatScale(scales), quant.Add(100)
    applied(implementation, np.tile(acc[:, None], 11), *steps, dtype=dtype, overflow=overflow)


@everywhere
def test_an_addition_after_a_constant_scale_still_saturates(implementation):
    y = applied(implementation, [HIGH, LOW], quant.FloatScale(0.5), quant.Add([2**30, -(2**30)]))
    assert y == [HIGH, LOW]


@everywhere
def test_a_traced_scale_that_is_not_finite(implementation):
    def function(scale):
        return quant.apply(np.int32([5, 5, -5, 0]), quant.FloatScale(scale))

    y = run(implementation, "baracuda_apply_v1", function, F([np.nan, np.inf, np.inf, np.inf]))
    assert y.tolist() == [0, HIGH, LOW, 0]


@everywhere
@each_source
@pytest.mark.parametrize("shape", [(), (7, 1), (19,), (7, 19)], ids=str)
def test_traced_scales_of_every_shape(shape, source, implementation):
    rng = np.random.default_rng(0)
    steps = quant.Add(draw(rng, 19, "int16")), quant.FloatScale(exact.random_scales(rng, shape))
    y = on_product(implementation, source, steps, dtype=np.int16)
    assert_array_equal(y, exact.chain(exact.product(A, B), steps, np.int16), strict=True)


@everywhere
@each_source
@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float16"])
def test_each_step_in_float32_rounds_once(dtype, source, implementation):
    """A fused multiply-add would change about a quarter of these."""
    rng = np.random.default_rng(0)
    steps = [
        quant.Add(draw(rng, 19, "int32")),
        quant.FloatScale(F(rng.uniform(1e-6, 1e-5, (7, 1)))),
        quant.Add(draw(rng, 19, "float32")),
        quant.Mul(draw(rng, (7, 19), "bfloat16")),
        quant.SubFrom(np.int8(3)),
        quant.FloatScale(F(0.7)),
        quant.Sub(draw(rng, (7, 1), "float16")),
        quant.Scale(0.3),
        quant.RoundingShiftRight([1] * 18 + [5]),
        quant.ShiftLeft([2] * 18 + [0]),
        quant.Max(F(-2)),
        quant.Min(F(9)),
    ]
    if source != "conv":
        steps.append(quant.AddOuter(draw(rng, 7, "float32"), draw(rng, 19, "float32")))
    y = on_product(implementation, source, steps, dtype=dtype)
    assert_array_equal(y, exact.chain(exact.product(A, B), steps, dtype), strict=True)


@everywhere
def test_constant_scales_do_not_fuse_with_additions(implementation, optimised):
    steps = quant.FloatScale(0.0123), quant.Add(0.7), quant.Mul(0.3), quant.Sub(0.1)
    applied(implementation, range(-128, 128), *steps, dtype=F)


@pytest.mark.parametrize("prepared", [np.asarray, quant.pack], ids=["plain", "packed"])
def test_products_of_bytes_and_of_floats_in_one_chain(prepared, implementation):
    steps = quant.AddMatMul(A, B), quant.FloatScale(0.25), quant.AddMatMul(F(A), F(B))
    y = quant.matmul(A, prepared(B), *steps, dtype=F)
    assert_array_equal(y, F(1.5 * exact.product(A, B)), strict=True)


@pytest.mark.parametrize("overflow", ["saturate", "wrap"])
def test_floats_from_a_product_beyond_int32(overflow, implementation, x64):
    a, steps = np.full((1, 33_026), 255, np.uint8), [quant.FloatScale(0.1), quant.Add(0.5)]
    y = quant.matmul(a, a.T, *steps, dtype=np.float64, overflow=overflow)
    expected = exact.chain(exact.product(a, a.T), steps, np.float64, overflow)
    assert_array_equal(y, expected, strict=True)


def test_floats_are_simply_multiplied(implementation):
    assert quant.apply(F([1, 3]), quant.FloatScale([0.5, 0.25])).tolist() == [0.5, 0.75]


@each_source
@pytest.mark.cover("pairs", lax=1)
def test_gradients_of_the_scale_and_of_later_values(source, implementation, autodiff):
    def ours(scale, bias):
        steps = quant.Add(3), quant.FloatScale(scale), quant.Add(bias), quant.Max(0)
        return SOURCES[source](A, B, *steps, dtype=F)

    def stock(scale, bias):
        return jnp.maximum(F(exact.product(A, B) + 3) * scale + bias, 0)

    def derivatives(function, *values):
        y, vjp = jax.vjp(function, *values)
        forward = jax.jvp(function, values, values) if autodiff == "primitive" else ()
        return y, *vjp(y), *forward

    rng = np.random.default_rng(0)
    values = F(rng.uniform(1e-5, 1e-4, (7, 1))), draw(rng, 19, "float32")
    results = (jax.jit(derivatives, static_argnums=0)(each, *values) for each in (ours, stock))
    for actual, expected in zip(*results, strict=True):
        assert_allclose(actual, expected, rtol=1e-5, atol=1e-5)


@each_source
def test_a_rounded_result_has_no_gradient(source, autodiff):
    def total(scale):
        return scale * SOURCES[source](A, B, quant.FloatScale(scale)).sum()

    expected = exact.chain(exact.product(A, B), [quant.FloatScale(0.01)]).sum()
    assert jax.jit(jax.grad(total))(F(0.01)) == expected
