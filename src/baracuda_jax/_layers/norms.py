"""Layer, RMS, group and batch normalisation."""

from __future__ import annotations  # keeps the signatures in help() short

import functools
import math
from collections.abc import Hashable, Sequence
from typing import Any, SupportsIndex

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import ArrayLike

from baracuda_jax._core.arguments import MAX_SIZE, Argument
from baracuda_jax._core.keywords import naming_our_keywords
from baracuda_jax._fusion.reductions import mean_of_moments
from baracuda_jax._fusion.totals import Along
from baracuda_jax._layers.arguments import (
    bound_axis_name,
    centred,
    input_array,
    layer,
    number_between,
    working_type,
)
from baracuda_jax._reduction.dtypes import REDUCIBLE_TYPES, inexact
from baracuda_jax._reduction.lax_impl import inverse_of_binade
from baracuda_jax._reduction.request import Axes, checked_axes

Weights = jax.Array | None


def _scales(unit: jax.Array, square: jax.Array, epsilon: float) -> tuple[jax.Array, ...]:
    """For a mean square in units of `unit**2`, returns what keeps every product in range.

    Returns:
      A power of two `s`; `s * unit`; `r`, such that `s * r` is one over the root of the mean square
      and epsilon; and that product itself.
    """
    wider = jnp.where(unit * unit < epsilon, 1, unit)  # or epsilon could overflow in those units
    s = inverse_of_binade(wider)
    ratio = unit * s
    total = square * ratio * ratio + epsilon * s * s
    if epsilon == 0:
        return s, ratio, lax.rsqrt(total), lax.rsqrt(total) * s
    r = lax.rsqrt(jnp.maximum(total, np.finfo(unit.dtype).tiny))  # epsilon may have underflowed
    return s, ratio, r, jnp.where(square == 0, epsilon**-0.5, r * s)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def _standardized(along: Along, epsilon: float, x: jax.Array) -> tuple[jax.Array, ...]:
    """Returns `(x - mean) * slope`, the slope, the mean and the variance."""
    unit, centre, remainder, variance = along.totals("moments", x)
    s, ratio, r, slope = _scales(unit, variance, epsilon)
    y = (x * s - centre * ratio) * r - remainder * ratio * r
    return y, slope, mean_of_moments(unit, centre, remainder), variance * unit * unit


@_standardized.defjvp
def _standardized_jvp(along: Along, epsilon: float, primals: Any, tangents: Any) -> Any:
    y, slope, *_ = results = _standardized(along, epsilon, *primals)
    t = tangents[0] * slope
    shift, stretch = along.mean(t), along.mean(y * t)
    return results, (
        t - shift - y * stretch,
        -slope * stretch,
        along.mean(tangents[0]),
        2 * along.mean(y * tangents[0]) / slope,
    )


@functools.partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def _rescaled(along: Along, epsilon: float, x: jax.Array) -> tuple[jax.Array, ...]:
    """Returns `x * slope`, and the slope."""
    unit, squares = along.totals("squares", x)
    s, _, r, slope = _scales(unit, squares / jnp.asarray(along.count(x), x.dtype), epsilon)
    return x * s * r, slope


@_rescaled.defjvp
def _rescaled_jvp(along: Along, epsilon: float, primals: Any, tangents: Any) -> Any:
    y, slope = results = _rescaled(along, epsilon, *primals)
    t = tangents[0] * slope
    stretch = along.mean(y * t)
    return results, (t - y * stretch, -slope * stretch)


def _affine(y: jax.Array, scale: Weights, bias: Weights, axes: Sequence[int]) -> jax.Array:
    """The weights have the shape of `y` along `axes`."""
    others = [axis for axis in range(y.ndim) if axis not in axes]
    if scale is not None:
        y = y * lax.expand_dims(scale.astype(y.dtype), others)
    return y if bias is None else y + lax.expand_dims(bias.astype(y.dtype), others)


@layer("along", "epsilon")
def _layer_norm(x: jax.Array, scale: Weights, bias: Weights, along: Any, epsilon: float) -> Any:
    y = _standardized(along, epsilon, centred(x, along)[0])[0]
    return _affine(y, scale, bias, along.axes).astype(inexact(x.dtype))


@layer("along", "epsilon")
def _rms_norm(x: jax.Array, scale: Weights, along: Any, epsilon: float) -> Any:
    y = _rescaled(along, epsilon, x.astype(working_type(x.dtype)))[0]
    return _affine(y, scale, None, along.axes).astype(inexact(x.dtype))


@layer("groups", "channels", "epsilon")
def _group_norm(
    x: jax.Array, scale: Weights, bias: Weights, groups: int, channels: int, epsilon: float
) -> Any:
    grouped = x.reshape(
        *x.shape[:channels], groups, x.shape[channels] // groups, *x.shape[channels + 1 :]
    )
    along = Along(tuple(axis for axis in range(1, grouped.ndim) if axis != channels))
    y = _standardized(along, epsilon, centred(grouped, along)[0])[0]
    return _affine(y.reshape(x.shape), scale, bias, [channels]).astype(inexact(x.dtype))


@layer("channels", "epsilon", "axis_name")
def _batch_norm(
    x: jax.Array, scale: Weights, bias: Weights, channels: int, epsilon: float, axis_name: Any
) -> Any:
    along = Along(tuple(axis for axis in range(x.ndim) if axis != channels), axis_name)
    floats, offset = centred(x, along)
    y, _, mean, variance = _standardized(along, epsilon, floats)
    y = _affine(y, scale, bias, [channels]).astype(inexact(x.dtype))
    return y, (mean + offset).squeeze(along.axes), variance.squeeze(along.axes)


def _weights(
    name: str, shape: tuple[int, ...], meaning: str, **given: ArrayLike | None
) -> list[Weights]:
    arrays: list[Weights] = []
    for keyword, value in given.items():
        argument = Argument(name, keyword, value)
        arrays.append(array := None if value is None else argument.array(REDUCIBLE_TYPES))
        if array is not None:
            argument.require_shape(array, shape, meaning)
    return arrays


def _epsilon(name: str, value: float) -> float:
    return number_between(Argument(name, "epsilon", value), math.inf)


def _along_axes(name: str, x: ArrayLike, axis: Axes, **given: ArrayLike | None) -> tuple[Any, ...]:
    array = input_array(name, "x", x)
    axes = checked_axes(Argument(name, "axis", axis), array.shape)
    shape = tuple(array.shape[own] for own in axes)
    return array, *_weights(name, shape, f"that of x along the axes {axes}", **given), Along(axes)


def _by_channel(
    name: str, x: ArrayLike, channels_last: bool, **given: ArrayLike | None
) -> tuple[Any, ...]:
    array = input_array(name, "x", x)
    if array.ndim < 2:
        raise ValueError(
            f"{name}: x must have a batch axis and a channel axis; got shape {array.shape}"
        )
    axis = array.ndim - 1 if Argument(name, "channels_last", channels_last).flag() else 1
    meaning = f"one for each channel, along axis {axis} of x"
    return array, *_weights(name, (array.shape[axis],), meaning, **given), axis


@naming_our_keywords
def layer_norm(
    x: ArrayLike,
    scale: ArrayLike | None = None,
    bias: ArrayLike | None = None,
    *,
    axis: Axes = -1,
    epsilon: float = 1e-5,
) -> jax.Array:
    """Computes `(x - mean) / sqrt(variance + epsilon) * scale + bias` along some axes.

    Args:
      x: floats, or integers, which give floats.
      scale, bias: each has the shape of `x` along `axis`, or is None.
      axis: an axis, a sequence of axes, or None for all.
      epsilon: a number of at least 0. It is added to the biased variance.
    """
    arguments = _along_axes("layer_norm", x, axis, scale=scale, bias=bias)
    y: jax.Array = _layer_norm(*arguments, _epsilon("layer_norm", epsilon))
    return y


@naming_our_keywords
def rms_norm(
    x: ArrayLike, scale: ArrayLike | None = None, *, axis: Axes = -1, epsilon: float = 1e-5
) -> jax.Array:
    """Computes `x / sqrt(mean(x**2) + epsilon) * scale` along some axes.

    The arguments are those of `layer_norm`.
    """
    arguments = _along_axes("rms_norm", x, axis, scale=scale)
    y: jax.Array = _rms_norm(*arguments, _epsilon("rms_norm", epsilon))
    return y


@naming_our_keywords
def group_norm(
    x: ArrayLike,
    groups: SupportsIndex,
    scale: ArrayLike | None = None,
    bias: ArrayLike | None = None,
    *,
    channels_last: bool = False,
    epsilon: float = 1e-5,
) -> jax.Array:
    """Normalises each group of neighbouring channels of each sample, as `layer_norm` does a row.

    Args:
      x: `(N, C, ...)`, or `(N, ..., C)` with `channels_last`.
      groups: the number of groups, which must divide `C`. With `C` groups it is an instance norm.
      scale, bias: each has one number for each channel, or is None.
      channels_last: whether the channels are the last axis.
      epsilon: a number of at least 0. It is added to the biased variance.
    """
    *arrays, axis = _by_channel("group_norm", x, channels_last, scale=scale, bias=bias)
    argument, channels = Argument("group_norm", "groups", groups), arrays[0].shape[axis]
    count = argument.bounded(1, MAX_SIZE)
    if channels % count != 0:
        raise ValueError(
            argument.must_be(f"a divisor of the {channels} channels along axis {axis} of x")
        )
    y: jax.Array = _group_norm(*arrays, count, axis, _epsilon("group_norm", epsilon))
    return y


@naming_our_keywords
def batch_norm(
    x: ArrayLike,
    scale: ArrayLike | None = None,
    bias: ArrayLike | None = None,
    *,
    channels_last: bool = False,
    epsilon: float = 1e-5,
    axis_name: Hashable | None = None,
) -> tuple[jax.Array, jax.Array, jax.Array]:
    """Normalises each channel by the statistics of this batch, as in training.

    Args:
      x: `(N, C, ...)`, or `(N, ..., C)` with `channels_last`.
      scale, bias: each has one number for each channel, or is None.
      channels_last: whether the channels are the last axis.
      epsilon: a number of at least 0. It is added to the biased variance.
      axis_name: an axis of `shard_map` or `vmap` that the batch is spread over too.

    Returns:
      The normalised array, and the mean and the biased variance of each channel. Those two are
      float32, or float64 for such an `x`.
    """
    arguments = _by_channel("batch_norm", x, channels_last, scale=scale, bias=bias)
    y, mean, variance = _batch_norm(
        *arguments, _epsilon("batch_norm", epsilon), bound_axis_name("batch_norm", axis_name)
    )
    return y, mean, variance
