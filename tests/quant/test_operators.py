"""`add` and `mean`, against ONNX Runtime's formulas in exact fractions and in NumPy."""

from fractions import Fraction

import jax
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from baracuda_jax import quant
from tests.support import fixed_point as exact
from tests.support.backends import everywhere, run
from tests.support.fixed_point import WORDS, draw

pytestmark = pytest.mark.cover("values", lax=1)

F, APPLY = np.float32, "baracuda_apply_v1"
each_byte = pytest.mark.parametrize("dtype", WORDS[:2])


@np.vectorize
def multiply_add(a, b, c):
    """In float32, with one rounding."""
    a, b, c = (Fraction(float(each)) for each in (a, b, c))
    total = a * b + c
    return exact.as_float32(total.numerator) / F(total.denominator)


def added(a, b, scales, zero_points):
    (of_a, of_b), (p, q, zero) = F(scales[:2]) / F(scales[2]), F(zero_points)
    offset = zero - multiply_add(of_a, p, of_b * q)
    y = multiply_add(a, of_a, multiply_add(b, of_b, offset))
    return exact.narrowed(np.frompyfunc(round, 1, 1)(exact.wide(y)), a.dtype)


def averaged(x, axis, scales, zero_points, keepdims):
    sums = (exact.wide(x) - zero_points[0]).sum(axis, keepdims=keepdims)
    scale = F(scales[0]) / (F(scales[1]) * F(x.size // sums.size))
    return exact.chain(sums, [quant.FloatScale(scale), quant.Add(zero_points[1])], x.dtype)


@everywhere
@each_byte
@pytest.mark.parametrize("is_traced", [False, True], ids=["constant", "traced"])
@pytest.mark.parametrize(
    "scales", [(0.1, 0.3, 0.2), (1, 1, 2), (0.0173, 0.0411, 0.0529), (1e4, 1e-4, 1e-3)], ids=str
)
def test_sums(scales, is_traced, dtype, implementation):
    """The first scales put many sums within a rounding error of a tie."""
    rng = np.random.default_rng(0)
    a, b = draw(rng, (2, 30, 35), dtype)
    coding = {"scales": F(scales), "zero_points": draw(rng, 3, dtype)}

    def function(a, b, traced):
        return quant.add(a, b, **(traced or coding))

    y = run(implementation, APPLY, function, a, b, coding if is_traced else {})
    assert_array_equal(y, added(a, b, **coding), strict=True)


def test_a_sum_worked_by_hand(implementation):
    a, b = np.uint8([10, 11, 13, 255, 0]), np.uint8([24, 20, 20, 255, 0])
    y = quant.add(a, b, scales=(0.5, 1, 1), zero_points=(10, 20, 4))
    assert y.tolist() == [8, 4, 6, 255, 0]


@pytest.mark.parametrize(
    ("a", "b"), [((), ()), ((3,), (2, 1)), ((2, 3), ()), ((), (4,)), ((0, 3), (3,))], ids=str
)
def test_terms_broadcast(a, b, implementation, strict_promotion):
    rng = np.random.default_rng(0)
    a, b = draw(rng, a, "int8"), draw(rng, b, "int8")
    expected = np.rint((exact.wide(a) + b) / 2).astype(np.int8)
    assert_array_equal(quant.add(a, b, scales=[1, 1, 2]), expected, strict=True)


@everywhere
@each_byte
@pytest.mark.parametrize("keepdims", [False, True])
@pytest.mark.parametrize("axis", [(2, 3), (1, -2), 0, None, ()], ids=str)
def test_means(axis, keepdims, dtype, implementation, strict_promotion):
    rng = np.random.default_rng(0)
    x = draw(rng, (2, 20, 7, 7), dtype)
    coding = {"scales": F([0.1, 0.1]), "zero_points": draw(rng, 2, dtype)}

    def function(x, coding):
        return quant.mean(x, axis, **coding, keepdims=keepdims)

    y = run(implementation, APPLY, function, x, coding)
    assert_array_equal(y, averaged(x, axis, **coding, keepdims=keepdims), strict=True)


def test_a_mean_worked_by_hand(implementation):
    x = np.uint8([[11, 12], [12, 13], [255, 255], [0, 0]])
    assert quant.mean(x, 1, scales=(2, 2), zero_points=(10, 5)).tolist() == [7, 7, 250, 0]
    assert quant.mean(x[:0], 1, scales=(2, 2)).shape == (0,)


@pytest.mark.parametrize(("value", "zero_point"), [(255, 0), (0, 255)])
def test_the_longest_mean(value, zero_point):
    x = np.full(2**23, value, np.uint8)
    y = quant.mean(x, 0, scales=(1, 5), zero_points=(zero_point, 100))
    assert y == 100 + (value - zero_point) // 5


def test_vmap_over_scales_and_zero_points(implementation):
    def function(scales, zero_points):
        y = quant.add(a, b, scales=scales, zero_points=zero_points)
        return quant.mean(y, -1, scales=scales[1:], zero_points=zero_points[1:])

    rng = np.random.default_rng(0)
    a, b = draw(rng, (2, 5, 4), "int8")
    codings = F(rng.uniform(1, 2, (2, 3))), draw(rng, (2, 3), "int8")
    expected = [
        averaged(added(a, b, s, z), -1, s[1:], z[1:], False) for s, z in zip(*codings, strict=True)
    ]
    assert_array_equal(jax.jit(jax.vmap(function))(*codings), expected)
