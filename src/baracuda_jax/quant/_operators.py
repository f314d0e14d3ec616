"""ONNX Runtime's sum and mean of quantised arrays, in the order of operations that it uses."""

from __future__ import annotations  # keeps the signatures in help() short

import functools
import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from baracuda_jax._core.arguments import Argument, DType, Sizes, as_sequence
from baracuda_jax._core.channel_order import innermost_axis, mark_transposed
from baracuda_jax._core.keywords import naming_our_keywords
from baracuda_jax._reduction.request import checked_axes
from baracuda_jax.quant import _float32
from baracuda_jax.quant import _operands as operands
from baracuda_jax.quant._dispatch import run_apply
from baracuda_jax.quant._fused import apply
from baracuda_jax.quant._operands import BYTE_TYPES, INT32, Value
from baracuda_jax.quant._specs import ChainSpec, Op, StepSpec
from baracuda_jax.quant._steps import Add, FloatScale, Sub

_MOST_AVERAGED = 2**23  # elements, whose sum then fits in int32


def _codings(
    function: str, owners: Sequence[str], dtype: DType, scales: Any, zero_points: Any
) -> tuple[list[Value], list[Value]]:
    """Checks for a scalar scale and zero point for each of `owners`."""

    def scalars(name: str, given: Any, check: Any) -> list[Value]:
        allowed = f"{len(owners)} scalars, for {', '.join(owners[:-1])} and {owners[-1]}"
        message, parts = Argument(function, name, given).must_be(allowed), as_sequence(given)
        if parts is None or len(parts) != len(owners):
            raise ValueError(message)
        values = [check(Argument(function, f"{name}[{i}]", each)) for i, each in enumerate(parts)]
        if any(value.size != 1 for value in values):
            raise ValueError(message)
        return [value.reshape(()) for value in values]

    def integers(argument: Argument) -> Value:
        return operands.integers(argument, dtype).astype(np.int32)

    return (
        scalars("scales", scales, operands.positive_scales),
        scalars("zero_points", zero_points, integers),
    )


@functools.partial(jax.jit, static_argnums=0)
def _add(innermost: int, a: jax.Array, b: jax.Array, scales: Any, zero_points: Any) -> Any:
    *of_terms, of_sum = map(jax.lax.stop_gradient, scales)
    of_a, of_b = (_float32.quotient(each, of_sum) for each in of_terms)
    p, q, zero = (each.astype(np.float32) for each in zero_points)
    offset = zero - _float32.multiply_add(of_a, p, of_b * q)
    words = [jax.lax.bitcast_convert_type(each, np.int32) for each in (of_a, of_b, offset)]
    spec = ChainSpec((StepSpec(Op.ADD_SCALED, 4),), INT32, a.dtype)
    # This gives `a` the shape and the sharding of the sum, and XLA drops the arithmetic.
    a = jnp.bitwise_or(*jnp.broadcast_arrays(a, b & 0))
    if innermost == -1:
        return run_apply(spec, a, [b, *words])
    a, b = (jnp.moveaxis(each, innermost, -1) for each in (a, b))
    return jnp.moveaxis(run_apply(spec, a, [b, *words]), -1, innermost)


@naming_our_keywords
def add(
    a: ArrayLike,
    b: ArrayLike,
    *,
    scales: Sequence[ArrayLike],
    zero_points: Sequence[ArrayLike] = (0, 0, 0),
) -> jax.Array:
    """Adds two quantised arrays, as ONNX Runtime's `QLinearAdd` does on x86-64 with AVX2.

    Args:
      a: int8 or uint8. The result has this type, and saturates.
      b: of the same type. The two broadcast against each other.
      scales: three positive scalars: those of `a`, of `b` and of the result.
      zero_points: three integers, in the same order.
    """
    left = Argument("add", "a", a).array(BYTE_TYPES)
    right = Argument("add", "b", b).array([left.dtype], ", as a has")
    try:
        jnp.broadcast_shapes(left.shape, right.shape)
    except (TypeError, ValueError):
        raise ValueError(
            f"add: a and b must have shapes that broadcast; got {left.shape} and {right.shape}"
        ) from None
    codings = _codings("add", ("a", "b", "the result"), left.dtype, scales, zero_points)
    *of_terms, of_sum = codings[0]
    if not any(map(operands.is_traced, codings[0])) and float(max(of_terms)) > 2.0**64 * float(
        of_sum
    ):
        raise ValueError(
            Argument("add", "scales", scales).must_be("at most 2**64 times the result's")
        )
    innermost = innermost_axis(left, right) if left.shape == right.shape else -1
    return mark_transposed(_add(innermost, left, right, *codings), innermost)


@functools.partial(jax.jit, static_argnums=(0, 1))
def _mean(
    axes: tuple[int, ...], keepdims: bool, x: jax.Array, scales: Any, zero_points: Any
) -> Any:
    count = jnp.asarray(math.prod(x.shape[axis] for axis in axes), np.int32)
    (of_x, of_mean), (p, zero) = map(jax.lax.stop_gradient, scales), zero_points
    scale = _float32.quotient(of_x, of_mean * count.astype(np.float32))
    sums = x.sum(axes, np.int32, keepdims=keepdims)
    return apply(sums, Sub(p * count), FloatScale(scale), Add(zero), dtype=x.dtype)


@naming_our_keywords
def mean(
    x: ArrayLike,
    axis: Sizes | None,
    *,
    scales: Sequence[ArrayLike],
    zero_points: Sequence[ArrayLike] = (0, 0),
    keepdims: bool = False,
) -> jax.Array:
    """Averages a quantised array, as ONNX Runtime's `QLinearGlobalAveragePool` does.

    Args:
      x: int8 or uint8. The result has this type, and saturates.
      axis: the axes to average along, or None for all. They may hold up to 2**23 elements.
      scales: two positive scalars: those of `x` and of the result.
      zero_points: two integers, in the same order.
      keepdims: whether those axes stay, with size 1.
    """
    array = Argument("mean", "x", x).array(BYTE_TYPES)
    axes = checked_axes(Argument("mean", "axis", axis), array.shape)
    count = math.prod(array.shape[each] for each in axes)
    if isinstance(count, int) and not 0 < count <= _MOST_AVERAGED:
        raise ValueError(
            f"mean: axis must cover from 1 to 2**23 elements; got {axis!r}, which covers {count} "
            f"of shape {array.shape}"
        )
    codings = _codings("mean", ("x", "the result"), array.dtype, scales, zero_points)
    result: jax.Array = _mean(axes, Argument("mean", "keepdims", keepdims).flag(), array, *codings)
    return result
