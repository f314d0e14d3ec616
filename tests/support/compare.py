"""Runs a pool forward and backward, and compares it with the oracle."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
from numpy.testing import assert_allclose

import baracuda_jax as bj
from tests.support import oracle

FLOATS = ["float16", "bfloat16", "float32", "float64"]


def pool(op, geometry, **extra):
    function = getattr(bj, f"{op}_pool{geometry.rank}d")
    return lambda x: function(x, **dataclasses.asdict(geometry), **extra)


def assert_close(actual, expected):
    jax.tree.map(lambda a, b: assert_allclose(a, b, rtol=1e-5, atol=1e-6), actual, expected)


def assert_rounded_once(actual, exact, magnitude, dtype):
    """Allows one rounding to `dtype`, and accumulation error on terms that sum to `magnitude`."""
    assert actual.dtype == dtype
    assert actual.shape == exact.shape
    actual, info = np.asarray(actual).astype(np.float64), jnp.finfo(dtype)
    finite = np.isfinite(exact)
    np.testing.assert_array_equal(actual[~finite], exact[~finite])
    accumulation = 32 * np.finfo(np.float64 if dtype == np.float64 else np.float32).eps
    bound = float(info.eps) / 2 * np.maximum(
        abs(exact[finite]), float(info.tiny)
    ) + accumulation * abs(magnitude[finite])
    excess = abs(actual[finite] - exact[finite]) - bound
    assert (excess <= 0).all(), f"the error passes its bound by {excess.max()}"


def _cotangent(y, dtype):
    return np.random.default_rng(0).normal(size=y.shape).astype(dtype)


def check_max_pool(x, geometry):
    y, indices, backward = oracle.max_pool(x, geometry)
    dy = _cotangent(y, x.dtype)

    @jax.jit
    def run(x, dy):
        values, vjp, where = jax.vjp(pool("max", geometry, return_indices=True), x, has_aux=True)
        return pool("max", geometry)(x), values, where, *vjp(dy)

    inferred, values, where, dx = run(x, dy)
    for actual in (inferred, values):
        assert actual.dtype == x.dtype
        np.testing.assert_array_equal(np.asarray(actual).astype(np.float64), y, strict=True)
    np.testing.assert_array_equal(where, indices.astype(jnp.result_type(int)), strict=True)
    assert_rounded_once(dx, backward(dy), backward(abs(dy)), x.dtype)


def check_avg_pool(x, geometry, **extra):
    y, backward = oracle.avg_pool(x, geometry, **extra)
    dy = _cotangent(y, x.dtype)

    @jax.jit
    def run(x, dy):
        values, vjp = jax.vjp(pool("avg", geometry, **extra), x)
        return values, *vjp(dy)

    values, dx = run(x, dy)
    assert_rounded_once(values, y, oracle.avg_pool(abs(x), geometry, **extra)[0], x.dtype)
    assert_rounded_once(dx, backward(dy), backward(abs(dy)), x.dtype)


CHECKS = {"max": check_max_pool, "avg": check_avg_pool}
