"""Segment reductions in NumPy, one segment at a time, and a comparison with them."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from numpy.testing import assert_array_equal

import baracuda_jax as bj
from tests.scan.compare import UFUNCS, values_for
from tests.support.backends import all_passes, run
from tests.support.compare import assert_rounded_once

OPS = ["sum", "prod", "max", "min", "mean", "var", "std", "logsumexp", "softmax"]
# Between them, these take every kind of total and of element.
TYPED_OPS = [
    ("sum", "float32"),
    ("sum", "bfloat16"),
    ("prod", "uint64"),
    ("max", "float16"),
    ("min", "int32"),
    ("mean", "bfloat16"),
    ("var", "float32"),
    ("std", "float64"),
    ("softmax", "float32"),
]
EMPTY = {"prod": 1, "max": -np.inf, "min": np.inf, "logsumexp": -np.inf}
TARGET = "baracuda_segment"


def _of_rows(op, x, dy):
    """The result, the gradient, and the sizes of the terms of each. `x` is finite and not 0."""
    count, size = len(x), abs(x).max(0)
    if op in ("sum", "mean"):
        divisor = count if op == "mean" else 1
        return x.sum(0) / divisor, dy / divisor, abs(x).sum(0) / divisor, dy / divisor
    if op == "prod":
        y = x.prod(0)
        return y, dy * y / x, y * count, dy * y / x * count
    if op in ("max", "min"):
        y = getattr(x, op)(0)
        return y, dy * (x == y) / (x == y).sum(0), 0, dy
    if op == "var":
        return x.var(0), 2 * dy * (x - x.mean(0)) / count, x.var(0), dy * size / count
    if op == "std":
        slope = dy / count / np.where(x.std(0) == 0, np.inf, x.std(0))
        return x.std(0), slope * (x - x.mean(0)), x.std(0), slope * size
    y = np.logaddexp.reduce(x, 0)
    weights = np.exp(x - y)
    if op == "logsumexp":
        return y, dy * weights, abs(y) + 1, dy * weights
    terms = weights * (abs(dy) + (weights * abs(dy)).sum(0))
    return weights, weights * (dy - (weights * dy).sum(0)), weights, terms


def _segments(ids, count):
    """Yields each segment that has rows, with those."""
    order = np.argsort(ids, kind="stable")
    numbers, starts = np.unique(ids[order], return_index=True)
    pairs = zip(numbers, np.split(order, starts[1:]), strict=False)
    return ((number, rows) for number, rows in pairs if 0 <= number < count)


def draw_ids(rows, segments, skew=1, is_sorted=False, seed=0):
    """A few are out of range, at either end."""
    random = np.random.default_rng(seed)
    ids = (segments * random.random(rows) ** skew).astype(np.int32)
    ids = np.where(
        random.random(rows) < 0.03, random.choice([-1, -(2**31), segments, 2**31 - 1], rows), ids
    )
    return (np.sort(ids) if is_sorted else ids).astype(np.int32)


def _check_integers(implementation, op, function, x, ids, count):
    limits = (0, 1) if x.dtype == bool else (np.iinfo(x.dtype).min, np.iinfo(x.dtype).max)
    empty = {"sum": 0, "prod": 1, "max": limits[0], "min": limits[1]}[op]
    expected = np.full((count, *x.shape[1:]), empty, x.dtype)
    for number, rows in _segments(ids, count):
        expected[number] = UFUNCS[op].reduce(x[rows], 0, x.dtype)
    assert_array_equal(run(implementation, TARGET, function, x, ids), expected, strict=True)


def check_segments(implementation, op, x, ids, count, is_sorted=False):
    function = getattr(bj, f"segment_{op}")
    function = partial(function, num_segments=count, indices_are_sorted=is_sorted)
    if not jnp.issubdtype(x.dtype, jnp.floating):
        return _check_integers(implementation, op, function, x, ids, count)
    shape = x.shape if op == "softmax" else (count, *x.shape[1:])
    dy = np.random.default_rng(1).normal(size=shape).astype(x.dtype)
    x = np.where(
        ((ids >= 0) & (ids < count)).reshape(-1, *[1] * (x.ndim - 1)), x, x.dtype.type(np.nan)
    )
    inference, training, dx = run(implementation, TARGET, all_passes(function), x, dy, ids)
    y, y_size = np.full(shape, EMPTY.get(op, 0), float), np.zeros(shape)
    exact, size = np.zeros(x.shape), np.zeros(x.shape)
    for number, rows in _segments(ids, count):
        at = rows if op == "softmax" else number
        own = x[rows].astype(np.longdouble), dy[at].astype(np.longdouble)
        y[at], exact[rows], y_size[at], size[rows] = _of_rows(op, *own)
    assert_rounded_once(inference, y, y_size, x.dtype)
    assert_rounded_once(training, y, y_size, x.dtype)
    assert_rounded_once(dx, exact, size, x.dtype)


def check_extremes(implementation, op, dtype, rows, width, segments):
    """Of two samples of unsorted narrow rows, with NaN and infinities."""
    x = values_for(op, (2, rows, width), dtype)
    ids = np.stack([draw_ids(rows, segments, 3, seed=seed) for seed in (0, 1)])
    is_float = jnp.issubdtype(x.dtype, np.floating)
    if is_float:
        x[:, ::997], x[:, 1::601], x[:, 2::601] = np.nan, np.inf, -np.inf
    limits = (-np.inf, np.inf) if is_float else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    expected = np.full((2, segments, width), limits[op == "min"], float)
    for sample, own in enumerate((ids >= 0) & (ids < segments)):
        with np.errstate(invalid="ignore"):
            UFUNCS[op].at(expected[sample], ids[sample, own], x[sample, own].astype(float))
    function = jax.vmap(partial(getattr(bj, f"segment_{op}"), num_segments=segments))
    y = run(implementation, "baracuda_segment_extremes", function, x, ids)
    assert y.dtype == x.dtype
    assert_array_equal(y.astype(float), expected)
