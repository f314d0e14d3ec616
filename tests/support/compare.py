"""Runs an op forward and backward, and compares it with the oracle."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from numpy.testing import assert_allclose, assert_array_equal

import baracuda_jax as bj
from tests.support import oracle
from tests.support.backends import run, tangent_of

FLOATS = ["float16", "bfloat16", "float32", "float64"]
INTEGERS = ["int8", "uint8", "int32"]


def public_function(op, geometry, **extra):
    general = {"dtype", "propagate_nan"} & set(extra) or op not in ("max", "avg", "lp")
    if general:
        return functools.partial(bj.pool, op=op, **vars(geometry), **extra)
    function = getattr(bj, f"{geometry.prefix}{op}_pool{geometry.rank}d")
    return functools.partial(function, **vars(geometry), **extra)


def assert_close(actual, expected):
    jax.tree.map(lambda a, b: assert_allclose(a, b, rtol=1e-5, atol=1e-6), actual, expected)


def assert_rounded_once(actual, exact, magnitude, dtype, accumulator=None):
    """Allows one rounding to `dtype`, and accumulation error on terms that sum to `magnitude`."""
    assert actual.dtype == dtype
    assert actual.shape == exact.shape
    actual = np.asarray(actual).astype(np.float64)
    if np.issubdtype(dtype, np.integer):
        limits = np.iinfo(dtype)
        return assert_array_equal(
            actual, np.rint(np.nan_to_num(exact)).clip(limits.min, limits.max)
        )
    info = jnp.finfo(dtype)
    with np.errstate(over="ignore"):
        rounded = exact.astype(dtype).astype(np.float64)
    finite = np.isfinite(rounded)
    assert_array_equal(actual[~finite], rounded[~finite])
    accumulation = 32 * np.finfo(accumulator or np.promote_types(dtype, np.float32)).eps
    bound = float(info.eps) / 2 * np.maximum(
        abs(exact[finite]), float(info.tiny)
    ) + accumulation * abs(magnitude[finite])
    excess = abs(actual[finite] - exact[finite]) - bound
    assert (excess <= 0).all(), f"the error passes its bound by {excess.max()}"


def cotangent_of(y, dtype):
    return np.random.default_rng(0).normal(size=y.shape).astype(dtype)


def check_pool(op, x, geometry, wrap=lambda function: function, **extra):
    """Checks inference, indices, and training. `extra` goes to the public function."""
    is_float, selects = not np.issubdtype(x.dtype, np.integer), op in oracle.SELECTING
    dtype = jnp.dtype(extra.get("dtype", "int32" if op == "sum" and not is_float else x.dtype))
    meaning = {name: value for name, value in extra.items() if name != "dtype"}
    expected = oracle.pool(x, geometry, op, **meaning)
    function, dy = wrap(public_function(op, geometry, **extra)), cotangent_of(expected.y, dtype)

    def with_indices(x):
        return function(x, return_indices=True) if selects else (function(x), None)

    @jax.jit
    def passes(x, dy):
        if not is_float:
            return function(x), *with_indices(x), None
        y, vjp, indices = jax.vjp(with_indices, x, has_aux=True)
        return function(x), y, indices, *vjp(dy)

    inferred, y, indices, dx = passes(x, dy)
    accumulator = np.float64 if np.float64 in (x.dtype, dtype) else np.float32
    is_exact = selects or not is_float
    magnitude = np.zeros(y.shape) if is_exact else oracle.pool(abs(x), geometry, op, **meaning).y
    for actual in (inferred, y):
        assert_rounded_once(actual, expected.y, magnitude, dtype, accumulator)
        if selects and dtype == x.dtype:
            assert_array_equal(np.asarray(actual).astype(np.float64), expected.y)
    if selects:
        assert_array_equal(indices, expected.indices.astype(jnp.result_type(int)), strict=True)
    if is_float:
        bounds = expected.backward(dy), expected.backward(dy, magnitudes=True)
        assert_rounded_once(dx, *bounds, x.dtype, accumulator)


def check_pool_tangent(op, x, geometry, t=None, implementation="native", **extra):
    t = cotangent_of(x, x.dtype) if t is None else t
    dtype, function = jnp.dtype(extra.get("dtype", x.dtype)), public_function(op, geometry, **extra)
    extra.pop("dtype", None)
    expected = oracle.pool(x, geometry, op, **extra)
    actual = run(implementation, "baracuda_pool_tangent", tangent_of(function), x, t)
    accumulator = np.float64 if np.float64 in (x.dtype, dtype) else np.float32
    # A power multiplies the error of the norm.
    magnitude = expected.tangent(t, magnitudes=True) * (op not in oracle.SELECTING)
    magnitude *= max(extra.get("p", 2) / 2, 1)
    assert_rounded_once(actual, expected.tangent(t), magnitude, dtype, accumulator)


def check_max_pool_backward(dy, indices, input_shape, geometry, dtype):
    sizes = oracle.Planes(input_shape, geometry.rank, geometry.channels_last).sizes
    dx = bj.max_pool_backward(dy, indices, sizes, **vars(geometry), dtype=dtype)
    bounds = (oracle.max_pool_backward(a, indices, input_shape, geometry) for a in (dy, abs(dy)))
    assert_rounded_once(dx, *bounds, dtype)


def check_max_unpool(y, indices, sizes, channels_last):
    expected, backward = oracle.max_unpool(y, indices, sizes, channels_last)
    function, cotangent = getattr(bj, f"max_unpool{len(sizes)}d"), cotangent_of(expected, y.dtype)

    @jax.jit
    def passes(y, indices, cotangent):
        planes, vjp = jax.vjp(lambda y: function(y, indices, sizes, channels_last=channels_last), y)
        return planes, *vjp(cotangent)

    for actual, exact in zip(
        passes(y, indices, cotangent), (expected, backward(cotangent)), strict=True
    ):
        assert actual.dtype == y.dtype
        assert_array_equal(np.asarray(actual).astype(np.float64), exact, strict=True)
