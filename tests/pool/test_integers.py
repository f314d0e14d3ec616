"""Pools of bools and of every integer type, and the rounding of their averages."""

import math
from fractions import Fraction
from functools import partial

import jax
import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_array_equal

import baracuda_jax as bj
from tests.support.backends import everywhere, run

TARGET = "baracuda_pool"
GEOMETRIES = {"tiled": (2, 2), "sliding": (9, 1), "direct": (13, 7)}  # a window and a stride
TIES = {
    "even": lambda low: low + low % 2,
    "odd": lambda low: low + 1 - low % 2,
    "zero": lambda low: min(low, low + 1, key=abs),
    "away": lambda low: max(low, low + 1, key=abs),
    "minus_inf": lambda low: low,
    "plus_inf": lambda low: low + 1,
}


def image(dtype, shape=(2, 20, 24)):
    generator = np.random.default_rng(0)
    if dtype == "bool":
        return generator.random(shape) < [[[0.02]], [[0.98]]]
    limits = np.iinfo(dtype)
    x = generator.integers(limits.min, limits.max, shape, dtype, endpoint=True)
    x[0, :9, :13], x[1, :9, :13] = limits.min, limits.max
    return x


def rounded(value, rounding):
    low = math.floor(value)
    return TIES[rounding](low) if value - low == Fraction(1, 2) else round(value)


@everywhere
@pytest.mark.parametrize(
    ("dtype", "x", "expected"),
    [
        ("bool", [0, 1, 0, 0, 0], [1, 1, 0, 0]),
        ("int16", [5, -300, 900, 7, 1], [5, 900, 900, 7]),
    ],
)
def test_a_known_maximum(implementation, dtype, x, expected):
    y = run(implementation, TARGET, partial(bj.max_pool1d, window=2, stride=1), np.array(x, dtype))
    assert_array_equal(y, np.array(expected, dtype), strict=True)


@everywhere
@pytest.mark.parametrize("geometry", GEOMETRIES)
@pytest.mark.parametrize("op", ["max", "min"])
@pytest.mark.parametrize("dtype", ["bool", "int16", "uint16", "uint32", "int64", "uint64"])
def test_extremes(implementation, dtype, op, geometry):
    x, (window, stride) = image(dtype), GEOMETRIES[geometry]
    pool = partial(
        getattr(bj, f"{op}_pool2d"), window=window, stride=stride, padding=[0, (0, window)]
    )
    y, (same, indices) = run(
        implementation, TARGET, lambda x: (pool(x), pool(x, return_indices=True)), x
    )
    worst = getattr(x, "min" if op == "max" else "max")()
    padded = np.concatenate([x, np.full((2, 20, window), worst)], -1)
    windows = sliding_window_view(padded, (window, window), (1, 2))[:, ::stride, ::stride]
    for each in y, same:
        assert_array_equal(each, getattr(windows, op)((3, 4)), strict=True)
    winners = np.take_along_axis(x.reshape(2, -1), indices.reshape(2, -1), 1).reshape(y.shape)
    assert_array_equal(np.where(indices < 0, worst, winners), y)


@everywhere
@pytest.mark.parametrize("geometry", GEOMETRIES)
@pytest.mark.parametrize("dtype", ["int16", "uint16"])
def test_sums_and_averages_of_16_bits(implementation, dtype, geometry):
    x, (window, stride) = image(dtype), GEOMETRIES[geometry]
    keywords = {"window": [window] * 2, "stride": stride}

    def pools(x):
        return *(bj.pool(x, op, **keywords) for op in ("sum", "mean")), bj.avg_pool2d(x, **keywords)

    sums, means, averages = run(implementation, TARGET, pools, x)
    exact = sliding_window_view(x, (window, window), (1, 2))[:, ::stride, ::stride].sum((3, 4))
    assert_array_equal(sums, exact.astype(np.int32), strict=True)
    assert_array_equal(averages, np.rint(exact / window**2).astype(dtype), strict=True)
    np.testing.assert_allclose(means, np.float32(exact / window**2), 3e-7, strict=True)


@everywhere
def test_the_rounding_of_tflite(implementation):
    function = partial(bj.avg_pool1d, window=2, rounding="away")
    y = run(implementation, TARGET, function, np.int8([2, 3, -2, -3, 0, 1, 126, 127]))
    assert_array_equal(y, np.int8([3, -3, 1, 127]), strict=True)
    half = np.int8(np.arange(196) % 2).reshape(14, 14)
    for function in (
        partial(bj.avg_pool2d, window=14),
        partial(bj.adaptive_avg_pool2d, output_size=1),
        partial(bj.pool, op="mean", window=[14, 14]),
    ):
        assert run(implementation, TARGET, partial(function, rounding="away"), half) == [[1]]


@pytest.mark.parametrize("divisor", [None, -4, 0.8, 2**33])
@pytest.mark.parametrize("dtype", ["int8", "uint16", "int32"])
@pytest.mark.parametrize("rounding", TIES)
def test_every_rounding(rounding, dtype, divisor, implementation):
    x, limits = image(dtype)[:, 8:10], np.iinfo(dtype)
    y = bj.avg_pool1d(x, 4, 1, [(4, 2)], divisor=divisor, rounding=rounding)
    for row, results in zip(x.reshape(4, -1).tolist(), y.reshape(4, -1).tolist(), strict=True):
        windows = [row[max(end - 4, 0) : end] for end in range(len(results))]
        quotients = [Fraction(sum(w) / (divisor or len(w) or 1)) for w in windows]
        assert results == [np.clip(rounded(q, rounding), limits.min, limits.max) for q in quotients]


def test_a_rounding_needs_integers_and_a_known_name():
    with pytest.raises(ValueError, match='avg_pool1d: rounding must be "even" for a result of f'):
        bj.avg_pool1d(np.ones(4), 2, rounding="away")
    with pytest.raises(ValueError, match='avg_pool1d: rounding must be "zero", "away"'):
        bj.avg_pool1d(np.ones(4, np.int8), 2, rounding="up")


@pytest.mark.parametrize(
    ("dtype", "x", "expected"),
    [
        ("bool", [1, 0, 1, 1], [0.5, 1]),
        ("uint32", [2**32 - 1, 1, 2, 3], [2**31, 2.5]),
        ("int64", [2**62 + 1, -(2**62), -2, -3], [0.5, -2.5]),
        ("uint64", [2**64 - 1, 1, 2, 3], [2.0**63, 2.5]),
    ],
)
def test_the_mean_of_any_integers_is_a_float(dtype, x, expected):
    with jax.enable_x64("64" in dtype):
        y = bj.pool(np.array(x, dtype), "mean", [2])
    assert (y.tolist(), y.dtype) == (expected, "float64" if "64" in dtype else "float32")
