"""Scans in NumPy, and a comparison with them. It shares no code with the library."""

from functools import partial

import jax.numpy as jnp
import numpy as np
from numpy.testing import assert_array_equal

import baracuda_jax as bj
from tests.support.backends import all_passes, run
from tests.support.compare import assert_rounded_once

UFUNCS = {
    "sum": np.add,
    "prod": np.multiply,
    "max": np.maximum,
    "min": np.minimum,
    "logsumexp": np.logaddexp,
}
TARGET = "baracuda_scan"


def _from_the_end(x):
    return np.cumsum(x[::-1], 0)[::-1]


def _gradient(op, x, y, dy):
    """Along the first axis, for an `x` that is finite, of modest size and never 0."""
    if op == "sum":
        return _from_the_end(dy)
    if op == "prod":
        return _from_the_end(dy * y) / x
    if op == "logsumexp":
        return _from_the_end(dy * np.exp(-y)) * np.exp(x)
    places = np.indices(x.shape)
    winners = np.maximum.accumulate(np.where(y != np.roll(y, 1, 0), places[0], 0))
    dx = np.zeros_like(dy)
    np.add.at(dx, (winners, *places[1:]), dy)
    return dx


def _along(axis, reverse, function, *arrays):
    step = -1 if reverse else 1
    moved = [np.moveaxis(each, axis, 0)[::step] for each in arrays]
    return np.moveaxis(function(*moved)[::step], 0, axis)


def values_for(op, shape, dtype, seed=0):
    random = np.random.default_rng(seed)
    if not jnp.issubdtype(dtype, jnp.floating):
        bits = random.integers(0, 2**64, shape, np.uint64)
        return bits % 8 == 0 if dtype == "bool" else (bits | np.uint64(op == "prod")).astype(dtype)
    x = random.normal(size=shape)
    if op == "prod":  # so that no product leaves the range of float16
        x = np.sign(x) * np.exp(random.normal(size=shape) / (8 * max(shape)) ** 0.5)
    return ((4 * x).round() if op in ("max", "min") else x).astype(jnp.dtype(dtype))


def check_scan(implementation, op, x, axis, reverse=False):
    function = partial(getattr(bj, f"cum{op}"), axis=axis, reverse=reverse)
    along, ufunc = partial(_along, axis, reverse), UFUNCS[op]
    if not jnp.issubdtype(x.dtype, jnp.floating):
        y = run(implementation, TARGET, partial(function, dtype=x.dtype), x)
        return assert_array_equal(
            y, along(partial(ufunc.accumulate, dtype=x.dtype), x), strict=True
        )
    dy = np.random.default_rng(1).normal(size=x.shape).astype(x.dtype)
    inference, training, dx = run(implementation, TARGET, all_passes(function), x, dy)
    x, dy, dtype = x.astype(np.longdouble), dy.astype(np.longdouble), x.dtype
    y = along(ufunc.accumulate, x)
    # The roundings of a product do not cancel, and an exponential magnifies that of its argument.
    slack = {"prod": max(x.shape[axis] / 8, 1), "logsumexp": 4}.get(op, 1)
    size = along(np.add.accumulate, abs(x)) if op == "sum" else abs(y) + (op == "logsumexp")
    for each in inference, training:
        assert_rounded_once(each, y.astype(float), slack * size.astype(float), dtype)
    exact = along(partial(_gradient, op), x, y, dy)
    terms = [abs(x), abs(y)] if op == "prod" else [x, y]
    size = along(partial(_gradient, op), *terms, abs(dy))
    assert_rounded_once(dx, exact.astype(float), slack * size.astype(float), dtype)
