"""Rolling windows in NumPy, one whole window at a time, and a comparison with them."""

import warnings
from functools import partial

import jax.numpy as jnp
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

import baracuda_jax as bj
from tests.support.backends import all_passes, run
from tests.support.compare import assert_rounded_once, cotangent_of

TARGET = "baracuda_rolling"
OPS = ["sum", "mean", "min", "max", "var", "std"]


def series(shape, dtype="float32", missing=0.05, seed=0):
    generator = np.random.default_rng(seed)
    x = generator.normal(3, 2, shape)
    x[generator.random(shape) < missing] = np.nan
    return x.astype(dtype)


def _values_and_weights(op, windows, ddof):
    """Returns each window's result, and its derivative by each element."""
    count = (~np.isnan(windows)).sum(-1, keepdims=True)
    if op in ("sum", "mean"):
        divisor = count if op == "mean" else 1
        return np.nansum(windows, -1, keepdims=True) / divisor, np.ones_like(windows) / divisor
    if op in ("min", "max"):
        y = getattr(np, f"nan{op}")(windows, -1, keepdims=True)
        return y, 1.0 * ((windows == y) & (np.cumsum(windows == y, -1) == 1))
    deviations = windows - np.nanmean(windows, -1, keepdims=True)
    deviations -= np.nanmean(deviations, -1, keepdims=True)  # what rounding took from the mean
    freedom = np.where((count > ddof) & (count > 0), count - ddof, np.nan)
    variance = np.nansum(deviations**2, -1, keepdims=True) / freedom
    if op == "var":
        return variance, 2 * deviations / freedom
    return np.sqrt(variance), np.where(variance > 0, deviations / freedom / np.sqrt(variance), 0)


def oracle(x, op, window, dy=None, axis=-1, center=False, min_periods=None, ddof=0):
    """Returns `y`, and with `dy` also `dx` and the size of its terms."""
    x = np.moveaxis(np.asarray(x).astype(np.float64), axis, -1)
    after = (window - 1) // 2 if center else 0
    before, length = window - 1 - after, x.shape[-1]
    padded = np.pad(x, [(0, 0)] * (x.ndim - 1) + [(before, after)], constant_values=np.nan)
    windows = sliding_window_view(padded, window, -1)
    with warnings.catch_warnings(action="ignore"):
        y, weights = _values_and_weights(op, windows, ddof)
    fewest = window if min_periods is None else min_periods
    y = np.where((~np.isnan(windows)).sum(-1, keepdims=True) >= fewest, y, np.nan)
    results = [y[..., 0]]
    if dy is not None:
        dy = np.moveaxis(dy.astype(np.float64), axis, -1)[..., None]
        terms = np.where(np.isnan(y) | np.isnan(windows), 0, weights * dy)
        # A deviation is only as exact as the largest of its window.
        sizes = abs(terms).max(-1, keepdims=True) + 0 * terms
        for each in terms, sizes:
            dx = np.zeros_like(padded)
            for tap in range(window):
                dx[..., tap : tap + length] += each[..., tap]
            results.append(dx[..., before : before + length])
    return [np.moveaxis(each, -1, axis) for each in results]


def check_rolling(implementation, x, op, window, training=True, **keywords):
    function = partial(bj.rolling, op=op, window=window, **keywords)
    dy = cotangent_of(x, x.dtype) if training else None
    y, *gradient = oracle(x, op, window, dy, **keywords)
    size = oracle(abs(x), op, window, **keywords)[0] if op in ("sum", "mean") else y
    if training:
        *results, dx = run(implementation, TARGET, all_passes(function), x, dy)
        assert_rounded_once(dx, *gradient, jnp.dtype(x.dtype))
    else:
        results = [run(implementation, TARGET, function, x)]
    for each in results:
        assert_rounded_once(each, y, size, jnp.dtype(x.dtype))
