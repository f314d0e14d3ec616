"""`pool` over any axes, its statistics, and the edge modes."""

import warnings
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.test_util import check_grads
from numpy import nan
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage

import baracuda_jax as bj
from tests.rolling.compare import series
from tests.support.backends import all_passes, everywhere, run
from tests.support.compare import assert_rounded_once, cotangent_of
from tests.support.seeds import seed_count, seeds

IN_SCIPY = {"reflect": "mirror", "symmetric": "reflect", "edge": "nearest", "wrap": "wrap"}
OPS = ["sum", "mean", "var", "std", "max", "min", "sum_squares"]


def taps_of(shape, axis, window, stride, padding, dilation, ceil_mode, mode):
    """The flat position of each tap of each window, or -1. The taps are on the last axis."""
    taps = np.arange(np.prod(shape)).reshape(*shape, 1)
    for a, w, s, (low, high), d in sorted(
        zip(axis, window, stride, padding, dilation, strict=True)
    ):
        size, extent = shape[a], (w - 1) * d + 1
        slack = size + low + high - extent
        starts = np.arange(0, slack + 1 + (s - 1) * ceil_mode, s)
        starts = starts[:-1] if ceil_mode and starts[-1] >= size + low else starts
        filling = {"mode": mode} if mode else {"constant_values": -1}
        line = np.append(np.pad(np.arange(size), (low, high), **filling), [-1] * s)
        places = line[starts[:, None] + d * np.arange(w)]
        taps = np.pad(taps, [(0, i == a) for i in range(taps.ndim)], constant_values=-1)
        taps = np.moveaxis(np.take(taps, places, a), a + 1, -1)
        taps = taps.reshape(*taps.shape[:-2], -1)
    return taps


def by_taps(op, x, taps, skips_nan):
    values = np.append(x, nan)[taps]
    counts = (taps >= 0) & ~(skips_nan & np.isnan(values))
    if op in ("max", "min"):
        return getattr(np, op)(values, -1, where=counts, initial=np.inf * (1 - 2 * (op == "max")))
    with warnings.catch_warnings(action="ignore"):
        terms = values**2 if op == "sum_squares" else values
        return getattr(np, op.removesuffix("_squares"))(terms, -1, where=counts)


def random_call(seed):
    generator = np.random.default_rng(seed)
    shape = tuple(generator.integers(1, 8, generator.integers(1, 6)).tolist())
    axis = generator.permutation(len(shape))[: generator.integers(1, 4)].tolist()
    window, stride, dilation = (generator.integers(1, n, len(axis)).tolist() for n in (5, 4, 3))
    padding = []
    for a, w, d in zip(axis, window, dilation, strict=True):
        low, high = generator.integers(0, generator.choice([1, 3, 10]), 2).tolist()
        padding.append((low, max(high, (w - 1) * d + 1 - shape[a] - low)))
    return shape, {
        "axis": axis,
        "window": window,
        "stride": stride,
        "padding": padding,
        "dilation": dilation,
        "ceil_mode": bool(generator.integers(2)),
        "mode": [None, None, None, *IN_SCIPY][generator.integers(7)],
    }


@pytest.mark.cover("values")
@everywhere
@pytest.mark.parametrize("seed", seeds(seed_count(140), 28))
def test_a_random_pool_agrees_with_its_taps(seed, implementation):
    (shape, keywords), op, skips_nan = random_call(seed), OPS[seed % 7], bool(seed // 7 % 2)
    x, taps = series(shape, "float64", 0.2 if skips_nan else 0.02, seed), taps_of(shape, **keywords)
    function = partial(bj.pool, op=op, propagate_nan=not skips_nan, **keywords)
    expected = by_taps(op, x, taps, skips_nan)
    if not skips_nan and np.isnan(x).any():
        return assert_allclose(run(implementation, "baracuda_", function, x), expected, atol=1e-12)
    dy, step = cotangent_of(expected, x.dtype), series(shape, "float64", 0, seed + 1)
    *results, dx = run(implementation, "baracuda_", all_passes(function), x, dy)
    for y in results:
        assert_allclose(y, expected, atol=1e-12)
    above, below = (by_taps(op, x + h * step, taps, skips_nan) for h in (1e-7, -1e-7))
    is_finite = np.isfinite(expected)
    slope = dy[is_finite] @ (above[is_finite] - below[is_finite]) / 2e-7
    assert_allclose(np.vdot(dx, step), slope, 1e-5, 1e-5)
    assert not dx[np.isnan(x)].any()


@pytest.mark.parametrize("seed", seeds(seed_count(40), 8))
def test_indices_point_into_the_pooled_axes_of_x(seed):
    shape, keywords = random_call(seed)
    x, taps = series(shape, missing=0, seed=seed), taps_of(shape, **keywords)
    y, indices = bj.pool(x, "min", return_indices=True, **keywords)
    values = np.append(x, np.float32(np.inf))
    winners = np.take_along_axis(taps, values[taps].argmin(-1)[..., None], -1)[..., 0]
    axes, places = sorted(keywords["axis"]), np.unravel_index(winners.clip(0), shape)
    expected = np.ravel_multi_index([places[a] for a in axes], [shape[a] for a in axes])
    assert_array_equal(indices, np.where(winners < 0, -1, expected))
    assert_array_equal(y, values[winners])


@pytest.mark.parametrize("window", [(3, 3), (4, 2), (23, 16)])
@pytest.mark.parametrize("shape", [(5, 7), (1, 2)])
@pytest.mark.parametrize("mode", IN_SCIPY)
def test_edge_modes_agree_with_scipy(mode, shape, window, implementation):
    x = series(shape, missing=0)
    ours = {"window": window, "stride": 1, "padding": "SAME_LOWER", "mode": mode}
    theirs = {"size": window, "mode": IN_SCIPY[mode]}
    assert_array_equal(bj.max_pool2d(x, **ours), ndimage.maximum_filter(x, **theirs))
    assert_array_equal(bj.min_pool2d(x, **ours), ndimage.minimum_filter(x, **theirs))
    assert_allclose(bj.avg_pool2d(x, **ours), ndimage.uniform_filter(x, **theirs), 1e-5)
    mean, square = (ndimage.uniform_filter(np.float64(x) ** n, **theirs) for n in (1, 2))
    assert_allclose(bj.pool(x, "var", **ours), square - mean**2, 1e-5)
    assert_allclose(bj.lp_pool2d(x, **ours), np.sqrt(square * np.prod(window)), 1e-5)


@pytest.mark.parametrize("mode", IN_SCIPY)
def test_the_gradient_of_an_edge_is_rounded_once(mode, autodiff):
    keywords = {"axis": [1], "window": [7], "stride": [1], "padding": [(6, 6)], "dilation": [1]}
    x, taps = series((40, 3), "bfloat16", 0), taps_of((40, 3), **keywords, ceil_mode=0, mode=mode)
    y, vjp = jax.vjp(partial(bj.pool, op="mean", mode=mode, **keywords), x)
    dy = cotangent_of(y, y.dtype)
    terms = np.repeat(dy.astype(np.float64) / 7, 7)
    exact = (np.bincount(taps.ravel(), each).reshape(x.shape) for each in (terms, abs(terms)))
    assert_rounded_once(*vjp(dy), *exact, x.dtype)


@everywhere
@pytest.mark.parametrize(("op", "expected"), [("sum", 8), ("mean", 4), ("var", 4), ("std", 2)])
def test_nan_as_padding(implementation, op, expected):
    function = partial(bj.pool, op=op, window=[3], propagate_nan=False)
    assert run(implementation, "baracuda_", function, np.float32([2, nan, 6])) == [expected]


@everywhere
@pytest.mark.parametrize("stride", [1, 2])
@pytest.mark.parametrize(
    ("dtype", "offset", "scale"),
    [
        ("float32", 1e7, 1),
        ("float32", 0, 1e36),
        ("float32", 0, 1e-30),
        ("bfloat16", 0, 1),
        ("uint8", 200, 1),
        ("int32", 1_700_000_000, 1),
        ("int64", 2**62, 1),
    ],
)
def test_a_spread_keeps_its_digits(implementation, dtype, offset, scale, stride):
    steps = np.random.default_rng(0).integers(0, 30, (6, 8))
    x = np.array(offset, dtype) + (steps * scale).astype(dtype)
    y = run(
        implementation, "baracuda_r", partial(bj.pool, op="std", window=[2, 2], stride=stride), x
    )
    windows = np.lib.stride_tricks.sliding_window_view(steps, (2, 2))[::stride, ::stride]
    assert_allclose(y.astype(float) / scale, windows.std((2, 3)), 8 * float(jnp.finfo(y.dtype).eps))


def test_a_spread_has_higher_derivatives_where_rows_are_constant(x64):
    function = partial(bj.pool, op="var", window=[2, 3], stride=1, padding=1)
    check_grads(jax.jit(function), [np.repeat([[1.0], [4], [4]], 4, 1)], 2)


def test_a_spread_leaves_an_axis_with_a_window_of_one_sharded(mesh):
    x, std = series((8, 50), missing=0), partial(bj.pool, op="std", window=[1, 3], stride=1)
    sharded = jax.device_put(x, jax.NamedSharding(mesh, jax.P("a", None)))
    with jax.set_mesh(mesh):
        compiled = jax.jit(std).lower(sharded).compile()
        gradient = jax.jit(jax.grad(lambda x: std(x).sum())).lower(sharded).compile()
    assert "all-gather" not in compiled.as_text() + gradient.as_text()
    assert_allclose(compiled(sharded), np.std([x[:, :-2], x[:, 1:-1], x[:, 2:]], 0), 1e-5)


def test_a_mean_that_skips_nan_may_stand_inside_fuse():
    pooled = bj.fuse(lambda x: bj.pool(2 * x, "mean", [2], propagate_nan=False))
    assert_array_equal(pooled(np.float32([1, nan, nan, nan, 2, 3])), [2, nan, 5])


def test_one_axis_may_be_given_as_ints():
    x = series((6, 2, 3), missing=0)
    assert_array_equal(bj.pool(x, "max", 3, axis=0), x.reshape(2, 3, 2, 3).max(1))


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"axis": 0, "channels_last": False}, ValueError, "channels_last must be left out"),
        ({"axis": (0, 1)}, ValueError, "axis must be 1 different axes"),
        ({"axis": (0, -2), "window": [2, 2]}, ValueError, "axis must be 2 different axes"),
        ({"axis": 2}, ValueError, "axis must be from -2 to 1"),
        ({"axis": (0, 1), "window": 2}, TypeError, "window must be a sequence"),
        ({"mode": "mirror"}, ValueError, 'mode must be .*"reflect" \\(SciPy'),
        ({"mode": "constant"}, ValueError, "mode must be None for zeros, .*count_include_pad"),
        ({"padding": "reflect"}, ValueError, "padding must be .*mode says what fills it"),
        ({"window": 2}, TypeError, "window must be .*an int if axis names one axis"),
        ({"ddof": 1}, TypeError, "there is no ddof; a pooled variance is biased"),
        ({"x": [[1], [2, 3]]}, TypeError, "x must be an array; .*inhomogeneous"),
        ({"x": np.ones(4, bool), "rounding": "away"}, ValueError, "rounding must be None for bool"),
        ({"mode": "Wrap"}, ValueError, 'mode must be "reflect", "symmetric", "edge" or "wrap"'),
        ({"mode": "edge", "x": np.ones(0), "padding": 2}, ValueError, "mode must be None"),
        ({"mode": "wrap", "window": [2**29], "padding": 2**28}, ValueError, "padding and dilation"),
        ({"op": "var", "stride": 2**29, "padding": 2**29}, ValueError, "padding and dilation"),
        ({"op": "std", "return_indices": True}, ValueError, "return_indices must be False"),
        ({"op": "var", "dtype": "int32"}, TypeError, "dtype must be float16"),
        ({"rounding": "away"}, ValueError, "rounding must be None"),
    ],
)
def test_a_bad_argument_is_refused(changes, error, message):
    with pytest.raises(error, match=f"pool: {message}"):
        bj.pool(**{"x": np.ones((4, 4)), "op": "mean", "window": [2]} | changes)
