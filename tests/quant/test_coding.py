"""`quantize`, `dequantize` and `fake_quantize`, against NumPy."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from baracuda_jax import quant
from tests.support.fixed_point import WORDS, draw, wide

pytestmark = pytest.mark.cover("values")

F = np.float32


def quantized(x, scale, zero_point, dtype):
    limits = np.iinfo(dtype)
    return (wide(np.rint(F(x) / F(scale))) + zero_point).clip(limits.min, limits.max).astype(dtype)


def dequantized(q, scale, zero_point):
    return F(wide(q) - zero_point) * F(scale)


def called(how, function, x, *coding):
    if how == "eager":
        return function(x, *coding)
    if how == "traced":
        return jax.jit(function)(x, *coding)
    return jax.jit(lambda x: function(x, *coding))(x)


each_way = pytest.mark.parametrize("how", ["eager", "traced", "constant"])


@each_way
@pytest.mark.cover("pairs")
@pytest.mark.parametrize("scale", [F(0.0235), F([0.1, 3, 7e-9, 1.7e30])], ids=["one", "each"])
def test_a_division_is_not_a_multiplication(scale, how, optimised):
    ties = F(np.arange(-140, 140)[:, None] + 0.5) * scale
    x = np.concatenate([ties, np.nextafter(ties, F(np.inf)), np.nextafter(ties, F(-np.inf))])
    expected = quantized(x, scale, 3, np.int8)
    assert (quantized(x * (1 / scale), 1, 3, np.int8) != expected).any()
    assert_array_equal(called(how, quant.quantize, x, scale, 3), expected, strict=True)
    y = called(how, quant.fake_quantize, x, scale, 3)
    assert_array_equal(y, dequantized(expected, scale, 3), strict=True)


@each_way
@pytest.mark.parametrize("axis", [0, 1, -1])
@pytest.mark.parametrize("dtype", WORDS)
@pytest.mark.parametrize("floats", ["float32", "bfloat16", "float16"])
def test_there_and_back_along_an_axis(floats, dtype, axis, how, strict_promotion):
    rng = np.random.default_rng(0)
    x, scales = draw(rng, (6, 6, 6), floats), F(2 ** rng.uniform(-np.iinfo(dtype).bits, -2, 6))
    zero_points = np.zeros(6, dtype) if dtype == "int32" else draw(rng, 6, dtype)
    coding = [np.moveaxis(each[:, None, None], 0, axis) for each in (scales, zero_points)]

    def along(function, x, dtype):
        function = functools.partial(function, axis=axis, dtype=dtype)
        return called(how, function, x, scales, zero_points)

    q = quantized(x, *coding, dtype)
    expected = dequantized(q, *coding).astype(x.dtype)
    assert_array_equal(along(quant.quantize, x, dtype), q, strict=True)
    assert_array_equal(along(quant.dequantize, q, floats), expected, strict=True)
    assert_array_equal(along(quant.fake_quantize, x, dtype), expected, strict=True)


@pytest.mark.cover("all")
@pytest.mark.parametrize("dtype", ["int8", "uint16", "int32"])
def test_the_ends_saturate_and_nan_is_the_lowest(dtype):
    y = quant.quantize(F([np.inf, 3e38, -3e38, -np.inf, np.nan, -0.0]), 1e-3, dtype=dtype)
    limits = np.iinfo(dtype)
    assert y.tolist() == [limits.max] * 2 + [limits.min] * 3 + [0]


def test_ties_go_to_even_before_the_zero_point_is_added():
    assert quant.quantize([0.5, 1.5, 2.5, -0.5, -1.5], 1, 1).tolist() == [1, 3, 3, 1, -1]


@each_way
def test_a_following_addition_does_not_fuse_with_the_product(how, optimised):
    rng = np.random.default_rng(0)
    q, other = draw(rng, 256, "int8"), draw(rng, 256, "float32")
    y = called(how, lambda q, scale: quant.dequantize(q, scale) + other, q, F(0.0123))
    assert_array_equal(y, dequantized(q, 0.0123, 0) + other)


@pytest.mark.parametrize("is_wide", [False, True], ids=["x32", "x64"])
def test_arguments_as_people_type_them(is_wide, strict_promotion):
    with jax.enable_x64(is_wide):
        assert quant.quantize(1.0, 0.25).tolist() == 4
        assert quant.quantize([3, 5], 2, [1], dtype="u1").tolist() == [3, 3]
        rows = jnp.array([[1.0], [0.5]])
        assert quant.quantize(np.ones((2, 2)), rows, [0, 5]).tolist() == [[1, 6], [2, 7]]
        y = quant.dequantize(np.uint8([[1], [2]]), [1, 2], np.int64(4), axis=np.int8(0))
        assert (y.dtype, y.tolist()) == (F, [[-3], [-4]])
        assert quant.dequantize([1, 2], 0.5).tolist() == [0.5, 1]
        assert jax.grad(quant.fake_quantize, (0, 1))(0.75, 1.0) == (1, 0.25)
        assert quant.fake_quantize(np.ones((0, 2)), [1, 2]).shape == (0, 2)
        assert quant.quantize(np.ones((2, 0)), []).shape == (2, 0)


def test_the_gradient_is_zero_only_where_the_value_was_clamped(autodiff):
    x = F([-np.inf, -5.3, -5.2, 0.1, 122.7, 122.8, np.inf, np.nan])
    function = functools.partial(quant.fake_quantize, scale=0.5, zero_point=10, dtype=np.uint8)
    expected, dy = F([0, 0, 3, 3, 3, 0, 0, 0]), np.full(8, 3, F)
    assert_array_equal(jax.vjp(function, x)[1](dy)[0], expected)
    assert_array_equal(jax.jvp(function, [x], [dy])[1], expected)
    assert not jax.hessian(lambda x: function(x).sum())(x).any()


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_the_gradient_of_a_scale_is_that_of_learned_step_sizes(dtype, strict_promotion):
    x = (draw(np.random.default_rng(0), (3, 300), "float32") * 9).astype(jnp.dtype(dtype))
    scales, zero_points = F([0.05, 0.1, 1]), np.int8([0, 100, -7])

    def total(x, scales):
        return quant.fake_quantize(x, scales, zero_points, axis=0).astype(F).sum()

    dx, dscales = jax.jit(jax.grad(total, (0, 1)))(x, scales)
    ratio, column = F(x) / scales[:, None], wide(zero_points)[:, None]
    multiple = np.rint(ratio).clip(-128 - column, 127 - column)
    is_inside = multiple == np.rint(ratio)
    assert_array_equal(dx, is_inside.astype(x.dtype), strict=True)
    assert_allclose(dscales, (multiple - is_inside * ratio).sum(1), rtol=1e-5, atol=1e-3)


def test_dequantize_is_linear_in_its_scale_and_quantize_is_constant():
    def total(x, scale):
        return quant.dequantize(quant.quantize(x, scale, 1), scale, 1).sum()

    dx, dscale = jax.grad(total, (0, 1))(F([1, 2]), F(0.5))
    assert (dx.tolist(), dscale) == ([0, 0], 6)


@pytest.mark.parametrize("in_axes", [(0, None, None), (None, 0, None), (None, None, 0), (0, 0, 0)])
def test_vmap_of_a_gradient(in_axes):
    def both(x, scale, zero_point):
        y, vjp = jax.vjp(lambda x, s: quant.fake_quantize(x, s, zero_point), x, scale)
        return y, *vjp(jnp.ones_like(y))

    batches = F([[0.3, 9], [-4, 0.7]]), F([0.05, 0.02]), np.int8([0, 100])
    pairs = list(zip(batches, in_axes, strict=True))
    mapped = jax.jit(jax.vmap(both, in_axes))(*(x[0] if a is None else x for x, a in pairs))
    for i in range(2):
        alone = jax.jit(both)(*(x[0 if axis is None else i] for x, axis in pairs))
        assert_allclose(np.hstack([each[i] for each in mapped]), np.hstack(alone), rtol=1e-6)
