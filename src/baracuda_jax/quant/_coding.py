"""Converts between real numbers and the integers that stand for them, in plain JAX."""

from __future__ import annotations  # keeps the signatures in help() short

import functools
from typing import Any, SupportsIndex

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike, DTypeLike

from baracuda_jax._core.arguments import FLOAT_TYPES, Argument, DType
from baracuda_jax._core.keywords import naming_our_keywords
from baracuda_jax.quant import _float32
from baracuda_jax.quant import _operands as operands
from baracuda_jax.quant._operands import NARROW_INT_TYPES, Shape, Value


def _placed(argument: Argument, value: Value, shape: Shape, axis: int) -> Value:
    """Gives a scale or a zero point the rank of `shape`."""
    if value.size == 1 and value.ndim <= 1:
        return value.reshape([1] * len(shape))
    if value.ndim == 1 and shape and value.shape[0] == shape[axis]:
        return value.reshape([size if i == axis else 1 for i, size in enumerate(shape)])
    if value.ndim == len(shape) and operands.broadcasts_to(value.shape, shape):
        return value
    raise ValueError(
        f"{argument.function}: {argument.name} must be a scalar, or one for each index of axis "
        f"{axis} of shape {shape}; got shape {value.shape}"
    )


def _coding(
    function: str, shape: Shape, scale: Any, zero_point: Any, axis: Any, integers: DType
) -> tuple[Value, Value]:
    """Checks a scale and a zero point, and returns them so that they broadcast to `shape`."""
    rank = max(len(shape), 1)
    index = Argument(function, "axis", axis).bounded(-rank, rank - 1) % rank
    of_scale, of_zero = (
        Argument(function, "scale", scale),
        Argument(function, "zero_point", zero_point),
    )
    zero = operands.integers(of_zero, integers).astype(np.int32)
    if integers == np.int32 and not operands.is_traced(zero):  # any other could overflow
        operands.require_zero(of_zero, "int32, as in ONNX")
    return (
        _placed(of_scale, operands.positive_scales(of_scale), shape, index),
        _placed(of_zero, zero, shape, index),
    )


def _rounded(x: jax.Array, scale: jax.Array) -> jax.Array:
    return jnp.rint(_float32.quotient(*map(jax.lax.stop_gradient, (x.astype(np.float32), scale))))


def _limits(zero_point: jax.Array, dtype: DType) -> list[jax.Array]:
    """The least and the greatest multiple of the scale that `dtype` holds."""
    limits = np.iinfo(dtype)
    return [np.float32(end) - zero_point.astype(np.float32) for end in (limits.min, limits.max)]


@functools.partial(jax.jit, static_argnums=0)
def _quantize(dtype: DType, x: jax.Array, scale: jax.Array, zero_point: jax.Array) -> jax.Array:
    shifted, limits = _rounded(x, scale) + zero_point.astype(np.float32), np.iinfo(dtype)
    lowest, highest = np.float32(limits.min), np.float32(limits.max)
    # NaN gives the lowest integer, as in ONNX Runtime. The conversion to int32 saturates.
    return jnp.where(shifted > lowest, jnp.minimum(shifted, highest), lowest).astype(dtype)


@functools.partial(jax.jit, static_argnums=0)
def _dequantize(dtype: DType, q: jax.Array, scale: jax.Array, zero_point: jax.Array) -> jax.Array:
    multiple = (q.astype(np.int32) - zero_point).astype(np.float32)
    return _float32.product(multiple, scale).astype(dtype)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _fake_quantize(dtype: DType, x: jax.Array, scale: jax.Array, zero_point: jax.Array) -> Any:
    return _dequantize(x.dtype, _quantize(dtype, x, scale, zero_point), scale, zero_point)


def _straight_through(dtype: DType, primals: Any, tangents: Any) -> Any:
    """Takes the derivative of rounding to be 1."""
    (x, scale, zero_point), (dx, dscale, _) = primals, tangents
    rounded, (lowest, highest) = _rounded(x, scale), _limits(zero_point, dtype)
    is_inside = (lowest <= rounded) & (rounded <= highest)
    dy = jnp.zeros_like(x)
    if not isinstance(dx, jax.custom_derivatives.SymbolicZero):
        dy = jnp.where(is_inside, dx, dy)
    if not isinstance(dscale, jax.custom_derivatives.SymbolicZero):
        error = rounded - jnp.where(is_inside, x.astype(np.float32), 0) / scale
        slope = jnp.where(is_inside, error, jnp.where(rounded > highest, highest, lowest))
        dy += (slope * dscale).astype(x.dtype)
    return _fake_quantize(dtype, *primals), dy


_fake_quantize.defjvp(_straight_through, symbolic_zeros=True)
_run_fake_quantize = jax.jit(_fake_quantize, static_argnums=0)


@naming_our_keywords
def quantize(
    x: ArrayLike,
    scale: ArrayLike,
    zero_point: ArrayLike = 0,
    *,
    axis: SupportsIndex = -1,
    dtype: DTypeLike = jnp.int8,
) -> jax.Array:
    """Returns `round(x / scale) + zero_point`, saturated to `dtype`, as ONNX's `QuantizeLinear`.

    The division is in float32, and a tie rounds to the even integer.

    Args:
      x: real numbers.
      scale: a positive scalar, or one for each index of `axis`.
      zero_point: an integer that `dtype` holds, or one for each index of `axis`.
      axis: the axis of a sequence of scales or of zero points.
      dtype: int8, uint8, int16, uint16 or int32.
    """
    array = operands.initial_accumulator(Argument("quantize", "x", x))
    integers = Argument("quantize", "dtype", dtype).dtype(NARROW_INT_TYPES)
    coding = _coding("quantize", array.shape, scale, zero_point, axis, integers)
    result: jax.Array = _quantize(integers, array, *coding)
    return result


@naming_our_keywords
def dequantize(
    q: ArrayLike,
    scale: ArrayLike,
    zero_point: ArrayLike = 0,
    *,
    axis: SupportsIndex = -1,
    dtype: DTypeLike = jnp.float32,
) -> jax.Array:
    """Returns `(q - zero_point) * scale`, computed in float32, as ONNX's `DequantizeLinear`.

    Args:
      q: int8, uint8, int16, uint16 or int32.
      scale: a positive scalar, or one for each index of `axis`.
      zero_point: an integer that the type of `q` holds, or one for each index of `axis`.
      axis: the axis of a sequence of scales or of zero points.
      dtype: the result's float type.
    """
    array = operands.initial_accumulator(Argument("dequantize", "q", q), NARROW_INT_TYPES)
    floats = Argument("dequantize", "dtype", dtype).dtype(FLOAT_TYPES)
    coding = _coding("dequantize", array.shape, scale, zero_point, axis, array.dtype)
    result: jax.Array = _dequantize(floats, array, *coding)
    return result


@naming_our_keywords
def fake_quantize(
    x: ArrayLike,
    scale: ArrayLike,
    zero_point: ArrayLike = 0,
    *,
    axis: SupportsIndex = -1,
    dtype: DTypeLike = jnp.int8,
) -> jax.Array:
    """Quantises `x` and dequantises it again, so that a model can train with its rounding errors.

    The gradient passes straight through to `x`, except that it is 0 where `x` was clamped. The
    scale gets the gradient of learned step size quantisation (Esser and others, 2020).

    Args:
      x: floats. The result has their type.
      scale: a positive scalar, or one for each index of `axis`.
      zero_point: an integer that `dtype` holds, or one for each index of `axis`.
      axis: the axis of a sequence of scales or of zero points.
      dtype: the integer type that `x` passes through: int8, uint8, int16, uint16 or int32.
    """
    array = Argument("fake_quantize", "x", x).array(FLOAT_TYPES)
    integers = Argument("fake_quantize", "dtype", dtype).dtype(NARROW_INT_TYPES)
    coding = _coding("fake_quantize", array.shape, scale, zero_point, axis, integers)
    result: jax.Array = _run_fake_quantize(integers, array, *coding)
    return result
