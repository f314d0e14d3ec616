"""The layers and their derivatives in NumPy's long double, whose range holds any square.

Each function has the signature of the layer. It shares no code with the library.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np


class Exact(NamedTuple):
    value: Any
    magnitude: Any  # of its terms, which scales the allowed error
    unspecified: Any = False


class Layer(NamedTuple):
    results: list[Exact]
    vjp: Callable  # from the results' cotangents to a gradient for each argument's name
    jvp: Callable  # from a tangent of the first argument to that of the first result


def widened(array):
    array = np.asarray(array)
    return (array if array.dtype.kind in "iub" else array.astype(np.float64)).astype(np.longdouble)


class _Exponentials:
    """The softmax `p` and its logarithm, with their magnitudes."""

    def __init__(self, x, axis, where=None):
        self.axis = axis
        self.kept = np.broadcast_to(True if where is None else where, x.shape)
        x = np.where(self.kept, x, -np.inf)
        peak = x.max(axis, keepdims=True, initial=-np.inf)
        self.kept = self.kept & (peak != -np.inf)
        shifted = np.where(self.kept, x - peak, -np.inf)
        rest = self.total(np.where(shifted == 0, 0, np.exp(shifted)))
        log_total = np.log1p(rest + np.maximum(self.total(shifted == 0) - 1, 0))
        self.log_p = self.only_kept(shifted - log_total, -np.inf)
        self.p = np.exp(self.log_p)
        # Rounding an exponent costs its exponential as many last places as the exponent is large.
        self.p_size = np.where(self.p == 0, 0, self.p * (1 + abs(shifted) / 16))
        self.log_size = abs(self.log_p) + self.total(np.where(shifted == 0, 0, self.p_size))

    def total(self, array):
        return array.sum(self.axis, keepdims=True)

    def only_kept(self, array, otherwise=0):
        return np.where(self.kept, array, otherwise)


def softmax(x, axis=-1, where=None):
    row = _Exponentials(widened(x), axis, where)

    def derivative(t):  # it is symmetric
        value = row.p * (t - row.total(row.p * t))
        return Exact(row.only_kept(value), row.p_size * (abs(t) + row.total(row.p_size * abs(t))))

    return Layer([Exact(row.p, row.p_size)], lambda dy: {"x": derivative(dy)}, derivative)


def log_softmax(x, axis=-1, where=None):
    row = _Exponentials(widened(x), axis, where)

    def vjp(dy):
        dy = row.only_kept(dy)
        value = row.only_kept(dy - row.p * row.total(dy))
        return {"x": Exact(value, abs(dy) + row.p_size * row.total(abs(dy)))}

    def jvp(t):
        value = row.only_kept(t - row.total(row.p * t))
        return Exact(value, abs(t) + row.total(row.p_size * abs(t)))

    return Layer([Exact(row.log_p, row.log_size)], vjp, jvp)


def cross_entropy(logits, labels, axis=-1, label_smoothing=0.0, ignore_index=-100):
    row = _Exponentials(widened(logits), axis)
    classes = logits.shape[axis]
    is_ignored = is_bad = np.zeros(row.total(row.p).shape, bool)
    if labels.dtype.kind in "iu":
        labels = np.expand_dims(widened(labels), axis)
        is_ignored = labels == ignore_index
        is_bad = ~is_ignored & ((labels < 0) | (labels >= classes))
        labels = labels == np.indices(logits.shape, sparse=True)[axis]
    q = (1 - label_smoothing) * widened(labels) + label_smoothing / classes
    has_no_slope = ~is_ignored & (is_bad | (row.total(row.kept) == 0))

    # Beside an infinite logit, whose own gradient is NaN, the others may have their limits.
    is_beside_inf = ~is_ignored & (row.total(logits == np.inf) > 0) & (logits != np.inf)

    def for_each_row(value, magnitude, unspecified=False):
        parts = np.broadcast_arrays(np.where(is_ignored, 0, value), magnitude, unspecified)
        return Exact(*(part.squeeze(axis) for part in parts))

    def weighted(array):
        return row.total(np.where((q == 0) & np.isinf(array), 0, q * array))

    slope = np.where(is_ignored, 0, row.p * row.total(q) - q)
    slope_size = np.where(is_ignored, 0, row.p_size * row.total(abs(q)) + abs(q))

    def vjp(dy):
        dy = np.expand_dims(dy, axis)
        of_labels = -(1 - label_smoothing) * dy * row.log_p
        return {
            "logits": Exact(dy * slope, abs(dy) * slope_size, has_no_slope | is_beside_inf),
            "labels": Exact(of_labels, abs(dy) * row.log_size, ~np.isfinite(row.log_p)),
        }

    def jvp(t):
        return for_each_row(row.total(slope * t), row.total(slope_size * abs(t)), has_no_slope)

    loss = np.where(is_bad, np.nan, -weighted(row.log_p))
    return Layer([for_each_row(loss, np.where(is_ignored, 0, weighted(row.log_size)))], vjp, jvp)


def _norm(x, scale, bias, shape, axes, weight_axes, epsilon, centres=True):
    """Normalises `x`, seen in `shape`, along `axes`. The weights vary along `weight_axes`."""
    outer_shape, x = x.shape, widened(x).reshape(shape)
    others = tuple(axis for axis in range(x.ndim) if axis not in weight_axes)
    count = np.prod([shape[axis] for axis in axes])
    weight_shape = [size if axis in weight_axes else 1 for axis, size in enumerate(shape)]
    gain, offset = (
        default if given is None else widened(given).reshape(weight_shape)
        for given, default in ((scale, 1), (bias, 0))
    )

    def average(array):
        return array.sum(axes, keepdims=True) / count

    def like_x(value, magnitude):
        return Exact(value.reshape(outer_shape), magnitude.reshape(outer_shape))

    mean = average(x) if centres else 0
    deviation = x - mean
    if centres:  # float64 has nearly the digits of a long double
        deviation = deviation - average(deviation)
    variance = average(deviation**2)
    inverse = 1 / np.sqrt(variance + epsilon)
    unit = deviation * inverse
    unit_size = abs(unit) + centres * np.sqrt(variance) * inverse

    def derivative(t):  # of `unit`; it is symmetric
        value = t - centres * average(t) - unit * average(t * unit)
        size = abs(t) + centres * average(abs(t)) + unit_size * average(abs(t) * unit_size)
        return inverse * value, inverse * size

    def vjp(dy, dmean=None, dvariance=None):
        dy = dy.reshape(shape)
        dx, size = derivative(dy * gain)
        if dmean is not None:
            dmean, dvariance = (each.reshape(mean.shape) / count for each in (dmean, dvariance))
            dx = dx + dmean + 2 * dvariance * deviation
            size = size + abs(dmean) + 2 * abs(dvariance) * unit_size / inverse
        gradients = {"x": like_x(dx, size)}
        for name, given, terms in [
            ("scale", scale, (dy * unit, abs(dy) * unit_size)),
            ("bias", bias, (dy, abs(dy))),
        ]:
            if given is not None:
                gradients[name] = Exact(*(each.sum(others).reshape(given.shape) for each in terms))
        return gradients

    def jvp(t):
        value, size = derivative(t.reshape(shape))
        return like_x(value * gain, size * abs(gain))

    y = like_x(unit * gain + offset, unit_size * abs(gain) + abs(offset))
    stats = [(mean, abs(mean) + np.sqrt(variance)), (variance, variance)]
    return Layer([y], vjp, jvp), [Exact(*map(np.ravel, pair)) for pair in stats]


def layer_norm(x, scale=None, bias=None, axis=-1, epsilon=1e-5, centres=True):
    axes = tuple(sorted(each % x.ndim for each in np.atleast_1d(axis)))
    return _norm(x, scale, bias, x.shape, axes, axes, epsilon, centres)[0]


def rms_norm(x, scale=None, axis=-1, epsilon=1e-5):
    return layer_norm(x, scale, None, axis, epsilon, centres=False)


def group_norm(x, groups, scale=None, bias=None, channels_last=False, epsilon=1e-5):
    at = x.ndim - 1 if channels_last else 1
    shape = (*x.shape[:at], groups, x.shape[at] // groups, *x.shape[at + 1 :])
    axes = tuple(axis for axis in range(1, len(shape)) if axis != at)
    return _norm(x, scale, bias, shape, axes, (at, at + 1), epsilon)[0]


def batch_norm(x, scale=None, bias=None, channels_last=False, epsilon=1e-5):
    at = x.ndim - 1 if channels_last else 1
    axes = tuple(axis for axis in range(x.ndim) if axis != at)
    layer, stats = _norm(x, scale, bias, x.shape, axes, (at,), epsilon)
    return layer._replace(results=layer.results + stats)
