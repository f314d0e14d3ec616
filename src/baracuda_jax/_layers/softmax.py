"""Softmax, its logarithm, and cross-entropy."""

from __future__ import annotations  # keeps the signatures in help() short

import functools
from collections.abc import Hashable
from typing import Any, SupportsIndex

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import ArrayLike

from baracuda_jax._core.arguments import Argument
from baracuda_jax._core.keywords import naming_our_keywords
from baracuda_jax._fusion.nodes import BOOL, is_float
from baracuda_jax._fusion.totals import Along
from baracuda_jax._layers.arguments import (
    as_logits,
    bound_axis_name,
    input_array,
    layer,
    number_between,
)
from baracuda_jax._reduction.dtypes import REDUCIBLE_TYPES, inexact
from baracuda_jax._reduction.request import Axes, checked_axes, one_axis


def _peak(along: Along, x: jax.Array) -> jax.Array:
    """It is finite for a row of `-inf`, so that nothing there becomes NaN."""
    return jnp.maximum(along.max(lax.stop_gradient(x)), np.finfo(x.dtype).min)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _probabilities(along: Along, x: jax.Array) -> jax.Array:
    powers = jnp.exp(x - _peak(along, x))
    total = along.sum(powers)
    return powers * jnp.where(total == 0, 0, 1 / total)


@_probabilities.defjvp
def _probabilities_jvp(along: Along, primals: Any, tangents: Any) -> Any:
    y = _probabilities(along, *primals)
    return y, y * (tangents[0] - along.sum(y * tangents[0]))


def _rest(along: Along, x: jax.Array) -> jax.Array:
    """Returns the sum of `exp(x - peak)` less 1, with all its digits. An empty row gives -1."""
    shifted = lax.stop_gradient(x) - _peak(along, x)
    is_peak = shifted == 0
    return along.sum(jnp.where(is_peak, 0, jnp.exp(shifted))) + (
        along.sum(is_peak.astype(x.dtype)) - 1
    )


@functools.partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def _less_log_sum(
    along: Along, factor: float, x: jax.Array, peak: jax.Array, log_sum: jax.Array
) -> jax.Array:
    """The log-probabilities times `factor`, given that `peak + log_sum` is the log-sum-exp."""
    return (x * factor - peak * factor) - log_sum * factor


@_less_log_sum.defjvp
def _less_log_sum_jvp(along: Along, factor: float, primals: Any, tangents: Any) -> Any:
    y, t = _less_log_sum(along, factor, *primals), tangents[0] * factor
    return y, t - along.sum(jnp.exp(y * (1 / factor)) * t)


def _log_probabilities(along: Along, x: jax.Array, factor: float = 1) -> jax.Array:
    rest = _rest(along, x)
    y = _less_log_sum(along, factor, x, _peak(along, x), jnp.where(rest == -1, 0, jnp.log1p(rest)))
    return jnp.where(rest == -1, -jnp.inf, y)


def _is_label(along: Along, x: jax.Array, labels: jax.Array) -> jax.Array:
    [axis] = along.axes
    shape = tuple(size if own == axis else 1 for own, size in enumerate(x.shape))
    if along.axis_name is not None:
        labels -= (lax.axis_index(along.axis_name) * x.shape[axis]).astype(labels.dtype)
    return lax.broadcasted_iota(labels.dtype, shape, axis) == labels


def _loss_and_log_sum(along: Along, smoothing: float, x: jax.Array, labels: jax.Array) -> Any:
    """One pass gives it all. With the label's term apart, a small loss keeps its digits."""
    x, is_label = lax.stop_gradient(x), _is_label(along, x, labels)
    own = along.sum(jnp.where(is_label, x, 0))
    of_others, rest = along.totals("exponentials", jnp.where(is_label, -jnp.inf, x))
    peak = jnp.maximum(own, of_others)
    terms = jnp.where(
        own < peak, rest + jnp.exp(own - peak), (1 + rest) * jnp.exp(of_others - peak)
    )
    log_sum = jnp.where(terms == -1, 0, jnp.where(terms == jnp.inf, jnp.nan, jnp.log1p(terms)))
    gap = peak - own if smoothing < 1 else 0
    if smoothing > 0:
        unit, centre, remainder, _ = along.totals("moments", x)
        half_to_mean = (peak / 2 - centre / 2 * unit) - remainder / 2 * unit  # it cannot overflow
        gap = (1 - smoothing) * gap + 2 * smoothing * half_to_mean
    return gap + log_sum, peak, log_sum, terms != -1


@functools.partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def _loss(
    along: Along, smoothing: float, x: jax.Array, labels: jax.Array, is_used: jax.Array
) -> Any:
    return _loss_and_log_sum(along, smoothing, x, labels)[0]


@_loss.defjvp
def _loss_jvp(along: Along, smoothing: float, primals: Any, tangents: Any) -> Any:
    x, labels, is_used = primals
    _, peak, log_sum, is_filled = _loss_and_log_sum(along, smoothing, x, labels)
    probabilities = jnp.exp(_less_log_sum(along, 1, x, peak, log_sum))
    of_label = jnp.expm1(-_loss(along, 0, *primals))  # its probability less 1, with all digits
    if smoothing > 0:
        spread = smoothing / jnp.asarray(along.count(x), x.dtype)
        probabilities, of_label = probabilities - spread, of_label + (smoothing - spread)
    weights = jnp.where(_is_label(along, x, labels), of_label, probabilities)
    tangent = along.sum(jnp.where(is_used & is_filled, weights, 0) * tangents[0])
    return _loss(along, smoothing, *primals), tangent


@layer("along")
def _softmax(x: jax.Array, where: jax.Array | None, along: Along) -> Any:
    y = _probabilities(along, as_logits(x, along, where))
    return (y if where is None else jnp.where(where, y, 0)).astype(inexact(x.dtype))


@layer("along")
def _log_softmax(x: jax.Array, where: jax.Array | None, along: Along) -> Any:
    y = _log_probabilities(along, as_logits(x, along, where))
    return (y if where is None else jnp.where(where, y, -jnp.inf)).astype(inexact(x.dtype))


@layer("along", "smoothing", "ignored")
def _against_classes(
    x: jax.Array, labels: jax.Array, along: Along, smoothing: float, ignored: int | None
) -> Any:
    labels = lax.expand_dims(
        labels.astype(np.int32) if labels.dtype.itemsize < 4 else labels, along.axes
    )
    can_occur = (
        ignored is not None and np.iinfo(labels.dtype).min <= ignored <= np.iinfo(labels.dtype).max
    )
    is_ignored = labels == labels.dtype.type(ignored) if can_occur else jnp.zeros_like(labels, bool)
    is_valid = (labels >= 0) & (labels < jnp.asarray(along.count(x), labels.dtype))
    loss = _loss(along, smoothing, as_logits(x, along), labels, is_valid & ~is_ignored)
    return jnp.where(is_ignored, 0, jnp.where(is_valid, loss, jnp.nan)).squeeze(along.axes)


@layer("along", "smoothing")
def _against_probabilities(x: jax.Array, labels: jax.Array, along: Along, smoothing: float) -> Any:
    halves = _log_probabilities(along, as_logits(x, along), 0.5)  # they cannot overflow
    spread = smoothing / jnp.asarray(along.count(x), halves.dtype)
    labels = labels.astype(halves.dtype) * (1 - smoothing) + spread
    terms = labels * jnp.where((labels == 0) & (halves == -jnp.inf), 0, halves)
    return 0 - 2 * along.sum(terms).squeeze(along.axes)


def _masked(name: str, x: ArrayLike, axis: Axes, where: ArrayLike | None) -> tuple[Any, ...]:
    array = input_array(name, "x", x)
    along = Along(checked_axes(Argument(name, "axis", axis), array.shape))
    if where is None:
        return array, None, along
    mask = Argument(name, "where", where).array([BOOL])
    sizes = zip(mask.shape[::-1], array.shape[::-1], strict=False)
    if mask.ndim > array.ndim or any(own not in (1, size) for own, size in sizes):
        raise ValueError(
            f"{name}: where must broadcast to the shape {array.shape} of x; got shape {mask.shape}"
        )
    return array, mask, along


@naming_our_keywords
def softmax(x: ArrayLike, axis: Axes = -1, *, where: ArrayLike | None = None) -> jax.Array:
    """Computes `exp(x) / sum(exp(x))` along some axes, like `jax.nn.softmax`.

    A row that is all masked or all `-inf` gives zeros, and a zero gradient.

    Args:
      x: floats, or integers, which give floats.
      axis: an axis, a sequence of axes, or None for all.
      where: bools that broadcast to `x`. Where they are False the result is 0, and `x` has no
        effect, even if it is NaN.
    """
    y: jax.Array = _softmax(*_masked("softmax", x, axis, where))
    return y


@naming_our_keywords
def log_softmax(x: ArrayLike, axis: Axes = -1, *, where: ArrayLike | None = None) -> jax.Array:
    """Computes the logarithm of `softmax`, which is `-inf` where that gives 0.

    The arguments are those of `softmax`.
    """
    y: jax.Array = _log_softmax(*_masked("log_softmax", x, axis, where))
    return y


@naming_our_keywords
def cross_entropy(
    logits: ArrayLike,
    labels: ArrayLike,
    *,
    axis: SupportsIndex = -1,
    label_smoothing: float = 0.0,
    ignore_index: SupportsIndex | None = -100,
    axis_name: Hashable | None = None,
) -> jax.Array:
    """Returns the cross-entropy of each row of logits, in float32, or float64 for such logits.

    Args:
      logits: floats, with the classes along `axis`.
      labels: integers, shaped as `logits` without `axis`. One that is out of range gives NaN and no
        gradient. Or probabilities, shaped as `logits`, where 0 times `-inf` counts as 0.
      axis: the axis of the classes.
      label_smoothing: from 0 to 1. That much of each label is spread evenly over all classes.
      ignore_index: an integer label that gives a loss of 0 and no gradient, or None.
      axis_name: an axis of `shard_map` that the classes are spread over too, in order.
    """
    name = "cross_entropy"
    x, of_labels = input_array(name, "logits", logits), Argument(name, "labels", labels)
    along = Along(
        (one_axis(Argument(name, "axis", axis), axis, x.shape),), bound_axis_name(name, axis_name)
    )
    smoothing = number_between(Argument(name, "label_smoothing", label_smoothing), 1)
    of_index = Argument(name, "ignore_index", ignore_index)
    ignored = None if ignore_index is None else of_index.integer(ignore_index, "an int or None")
    given = of_labels.array([dtype for dtype in REDUCIBLE_TYPES if dtype != BOOL])
    if is_float(given.dtype):
        of_labels.require_shape(given, x.shape, "that of logits, because floats are probabilities")
        if ignored not in (None, -100):
            raise ValueError(of_index.must_be("left out, because the labels are probabilities"))
        losses: jax.Array = _against_probabilities(x, given, along, smoothing)
    else:
        rows = tuple(size for own, size in enumerate(x.shape) if own not in along.axes)
        of_labels.require_shape(
            given, rows, "that of logits without axis, because integers are classes"
        )
        losses = _against_classes(x, given, along, smoothing, ignored)
    return losses
