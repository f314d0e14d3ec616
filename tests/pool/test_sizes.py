"""Empty, long, many and wide: shapes and windows at the edges of each kernel's plan."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import baracuda_jax as bj
from tests.support import oracle
from tests.support.compare import check_max_unpool, check_pool
from tests.support.covering import quick
from tests.support.geometry import Adaptive, Fractional, Geometry
from tests.support.programs import with_gradient

pytestmark = pytest.mark.cover("pairs", lax=0)

cubic = Geometry.cubic
LAST = {"channels_last": True}

PROBLEMS = {
    "empty batch": ((0, 4, 4, 1), cubic(2, 2, 2, **LAST)),
    "empty batch, channels first": ((0, 1, 4, 4), cubic(2, 2, 2)),
    "no channels": ((2, 4, 4, 0), cubic(2, 2, 2, **LAST)),
    "empty axis, padded": ((2, 0, 3), cubic(2, 2, 1, 1)),
    "empty axis, dilated": ((2, 0, 3), cubic(2, 2, 1, 2, 2)),
    "70000 planes": ((70000, 4, 4), cubic(2, 3, 2, 1)),
    "1 channel": ((2, 9, 9, 1), cubic(2, 3, 2, 1, **LAST)),
    "3 channels": ((2, 9, 16, 3), cubic(2, 3, 2, 1, **LAST)),
    "513 channels": ((2, 9, 9, 513), cubic(2, 3, 2, 1, **LAST)),
    "70001 channels": ((5, 70001), cubic(1, 3, 1, 1, **LAST)),
    "long rows": ((2, 3, 70001), cubic(2, 3, 2, 1)),
    "large plane": ((701, 523), cubic(2, 3, 1, 1, 2)),
    "large volume": ((41, 37, 29, 5), cubic(3, 3, 2, 1, ceil_mode=True, **LAST)),
    "255 taps": ((2, 600), cubic(1, 255, 1, 127)),
    "256 taps": ((2, 40, 40, 3), cubic(2, 16, 3, 7, **LAST)),
    "9000 taps in a row": ((2, 9500), cubic(1, 9000, 250, 300)),
    "wide window on wide pixels": ((40, 3000), cubic(1, 30, 4, 3, **LAST)),
    "wide dilation": ((2, 90000), cubic(1, 3, 7, 9, 40000)),
    "dilation that spans the axis": ((300, 5, 64), cubic(1, 3, 1, 0, 2, **LAST)),
    "one tap, largest dilation": (
        (2, 3, 8),
        Geometry((1, 2), (1, 1), ((1, 1), (0, 0)), (2**31 - 1, 1)),
    ),
    "wide stride": ((3, 90000), cubic(1, 2, 40000, 1)),
    "many small planes": ((301, 7, 7), cubic(2, 7, 7)),
    "huge padded windows": ((2, 420, 400), cubic(2, 300, 300, 100)),
}

ADAPTIVE_PROBLEMS = {
    "empty batch": ((0, 5, 5, 2), Adaptive((3, 3), **LAST)),
    "70000 planes": ((70000, 4, 5), Adaptive((3, 2))),
    "513 channels": ((2, 9, 9, 513), Adaptive((2, 4), **LAST)),
    "pyramid": ((3, 5, 65, 65), Adaptive((6, 6))),
    "pyramid, channels last": ((2, 65, 65, 72), Adaptive((6, 6), **LAST)),
    "global, small planes": ((301, 7, 7), Adaptive((1, 1))),
    "global, middling planes": ((5, 111, 113), Adaptive((1, 1))),
    "global, large planes": ((3, 301, 457), Adaptive((1, 1))),
    "global, 3 channels": ((2, 301, 257, 3), Adaptive((1, 1), **LAST)),
    "global, wide pixels": ((2, 65, 67, 80), Adaptive((1, 1), **LAST)),
    "global volume": ((2, 31, 41, 61), Adaptive((1, 1, 1))),
    "few huge windows": ((41, 61, 101, 16), Adaptive((2, 2, 3), **LAST)),
    "tall windows": ((2, 70001, 3), Adaptive((2, 2))),
    "windows of many steps": ((2, 20011), Adaptive((3,))),
    "products past 32 bits": ((70001,), Adaptive((50000,))),
    "far more outputs": ((2, 3, 2), Adaptive((700, 5))),
}


@pytest.mark.cover("values", crossed=["problem", "op"], lax=0)
@pytest.mark.parametrize("dtype", [jnp.float32, jnp.bfloat16])
@pytest.mark.parametrize("op", ["max", "avg"])
@pytest.mark.parametrize("problem", PROBLEMS)
def test_shape(implementation, problem, op, dtype):
    shape, geometry = PROBLEMS[problem]
    check_pool(op, normal(shape, dtype), geometry)


def normal(shape, dtype=np.float32):
    return np.random.default_rng(0).normal(size=shape).astype(dtype)


@pytest.mark.parametrize("problem", PROBLEMS)
def test_lp_shape(problem):
    shape, geometry = PROBLEMS[problem]
    check_pool("lp", normal(shape, jnp.bfloat16), geometry)


@pytest.mark.cover("values")
@pytest.mark.parametrize("dtype", [jnp.float32, jnp.bfloat16])
@pytest.mark.parametrize("op", ["max", "avg"])
@pytest.mark.parametrize("problem", ADAPTIVE_PROBLEMS)
def test_adaptive_shape(problem, op, dtype):
    shape, geometry = ADAPTIVE_PROBLEMS[problem]
    check_pool(op, normal(shape, dtype), geometry)


def test_adaptive_products_past_32_bits_in_the_lax_implementation():
    shape, geometry = ADAPTIVE_PROBLEMS["products past 32 bits"]
    with bj.options(implementation="lax"):
        check_pool("max", normal(shape), geometry)


@pytest.mark.parametrize(
    ("shape", "window", "outputs", "channels_last"),
    [
        ((0, 5, 5, 2), (2, 2), (3, 3), True),
        ((70000, 4, 4), (2, 2), (3, 2), False),
        ((2, 9, 9, 513), (2, 3), (5, 7), True),
        ((2, 401, 523), (3, 2), (283, 370), False),
        ((300, 300, 19), (2, 2), (211, 211), True),
        ((2, 515, 517, 3), (2, 2), (211, 300), True),
        ((270_001, 17), (3,), (1001,), True),
        ((2, 90000), (9000,), (7,), False),
        ((2, 300, 500), (280, 490), (1, 1), False),
        ((2**24 + 9,), (2,), (100_003,), False),
    ],
)
def test_fractional_shape(shape, window, outputs, channels_last):
    rank = len(window)
    planes = (*shape[: -rank - 1], shape[-1]) if channels_last else shape[:-rank]
    samples = np.random.default_rng(1).random((*planes, rank), np.float32)
    check_pool("max", normal(shape), Fractional(window, outputs, samples, channels_last))


@pytest.mark.cover("values", lax=1)
@pytest.mark.parametrize("scattered", [False, True], ids=["local", "scattered"])
@pytest.mark.parametrize(
    ("shape", "sizes", "channels_last"),
    [
        ((0, 2, 2, 1), (4, 4), True),
        ((2, 0, 3), (4, 4), False),
        ((7000, 2, 2), (4, 4), False),
        ((3, 9000), (70001,), False),
        ((2, 30, 30, 3), (61, 61), True),
        ((2, 12, 12, 70), (25, 25), True),
        ((2, 9000), (5,), False),
        ((2, 5), (90000,), False),
    ],
)
def test_unpool_shape(implementation, shape, sizes, channels_last, scattered):
    positions = np.prod(sizes)
    indices = np.random.default_rng(0).integers(-2, positions + 2, shape)
    if not scattered:
        rows = indices.reshape(len(indices), np.prod(shape[1:]))
        indices = np.sort(rows).reshape(shape)
    check_max_unpool(normal(shape, jnp.bfloat16), indices, sizes, channels_last)


def scratch_bytes(function, shape):
    x = jax.ShapeDtypeStruct(shape, jnp.float32)
    return jax.jit(with_gradient(function)).lower(x).compile().memory_analysis().temp_size_in_bytes


@pytest.mark.cover("pairs", lax=1)
@pytest.mark.parametrize(
    "pool",
    [
        lambda x, k: bj.lp_pool2d(x, k, 1, "same", p=3),
        lambda x, k: bj.pool(x, "abs_max", (k, k), 1, "same"),
        lambda x, k: bj.adaptive_max_pool2d(x, 100 // k),
        lambda x, k: bj.fractional_max_pool2d(x, k, 40, key=jax.random.key(0)),
    ],
    ids=["lp", "abs_max", "adaptive", "fractional"],
)
def test_no_temporary_grows_with_the_window(implementation, pool):
    shape = (8, 101, 101)
    # Room for a few padded copies of x; a copy for each tap would take hundreds.
    assert scratch_bytes(lambda x: pool(x, 15), shape) <= 10 * 4 * np.prod(shape)


@pytest.mark.parametrize("channels_last", quick([False, True], False))
def test_an_axis_past_the_integers_of_float32(implementation, channels_last):
    rows = 2**24 + 1
    x = jnp.zeros((1, 1, rows, 2)).at[0, 0, -1, 1].set(8)
    window, last = ((1, 2), rows - 1) if channels_last else ((1, 2), 2 * rows - 1)
    keywords = {"window": window, "stride": 1, "channels_last": channels_last}
    y, vjp, indices = jax.vjp(
        lambda x: bj.max_pool2d(x, return_indices=True, **keywords), x, has_aux=True
    )
    assert (y.sum(), indices[0, 0, -1, -1], vjp(y)[0][0, 0, -1, 1]) == (8, last, 8)
    y, vjp = jax.vjp(lambda x: bj.avg_pool2d(x, **keywords), x)
    assert (y.sum(), y[0, 0, -1, -1], vjp(y)[0][0, 0, -1, 1]) == (4, 4, 2)


@pytest.mark.parametrize("taps", [255, 256, 65535, 65536])
def test_the_last_tap_wins_at_each_width_of_offset(implementation, taps):
    x = jnp.arange(taps, dtype=jnp.float32)
    y, vjp, indices = jax.vjp(
        lambda x: bj.max_pool1d(x, taps, padding=[(0, taps)], return_indices=True), x, has_aux=True
    )
    assert (y.tolist(), indices.tolist()) == ([taps - 1, -np.inf], [taps - 1, -1])
    assert_array_equal(vjp(jnp.ones(2))[0], x == taps - 1)


@pytest.mark.parametrize("shape", [(1, 2**20), (1024, 1024), (2**20, 1)])
def test_a_long_average_keeps_its_digits(shape):
    assert_allclose(bj.avg_pool2d(jnp.full(shape, 0.1), shape), [[0.1]], rtol=1e-4)


def test_a_long_dilated_average_keeps_its_digits(implementation):
    assert_allclose(bj.avg_pool1d(jnp.full(2**17, 0.1), 2**16, dilation=2), [0.1], rtol=1e-4)


@pytest.mark.parametrize("function", [bj.max_pool1d, bj.avg_pool1d])
def test_the_largest_stride_dilation_and_padding(function):
    largest = 2**31 - 1
    y, vjp = jax.vjp(
        lambda x: function(x, 2, largest, largest, dilation=largest), jnp.array([3.0, 4.0])
    )
    assert y.tolist() == [3, 3]
    assert vjp(jnp.ones(2))[0].tolist() == [2, 0]


def test_what_the_backward_pass_keeps(implementation, autodiff):
    def kept(function, window):
        _, vjp = jax.vjp(lambda x: function(x, window, 1), jnp.ones((2, 300)))
        return [(leaf.shape, leaf.dtype) for leaf in jax.tree.leaves(vjp)]

    assert kept(bj.max_pool1d, 255) == [((2, 46), np.uint8)]
    assert kept(bj.max_pool1d, 256) == [((2, 45), np.uint16)]
    assert kept(bj.avg_pool1d, 3) == []
    assert sorted(kept(bj.lp_pool1d, 3)) == [((2, 298), np.float32), ((2, 300), np.float32)]


def test_a_deep_overlapping_average_keeps_its_digits():
    y = bj.avg_pool3d(jnp.full((30010, 1, 3), 0.1), (30000, 1, 2), 1)
    assert_allclose(y, np.full((11, 1, 2), 0.1), rtol=2e-5)


@pytest.mark.parametrize("window", [(2, 7), (3, 2), (3, 6)])
def test_an_average_of_halves_rounds_its_ties_to_even(window):
    x = np.random.default_rng(0).integers(0, 256, (4, 64, 64)).astype(jnp.bfloat16)
    geometry = Geometry(window, (1, 1), ((1, 1), (1, 1)), (1, 1))
    exact = oracle.pool(x, geometry, "avg").y
    assert_array_equal(bj.avg_pool2d(x, **vars(geometry)), exact.astype(jnp.bfloat16))
