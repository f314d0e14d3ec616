"""`norm2` and `logsumexp`."""

from __future__ import annotations  # keeps the signatures in help() short

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from baracuda_jax._core.arguments import Argument
from baracuda_jax._numpy import definitions
from baracuda_jax._numpy.arguments import broadcast_shape, like
from baracuda_jax._numpy.request import SkippingRequest
from baracuda_jax._numpy.skipping import fused, taken_of
from baracuda_jax._reduction.dtypes import REDUCIBLE_TYPES, float_accumulator, inexact, widened
from baracuda_jax._reduction.request import Axes, Request


@like(jnp.linalg.vector_norm)
def norm2(
    x: ArrayLike,
    axis: Axes = None,
    *,
    keepdims: bool = False,
) -> jax.Array:
    """Takes the Euclidean norm along some axes, like `jax.numpy.linalg.vector_norm`.

    Nothing overflows or underflows where the answer fits. The gradient at 0 is 0.

    Args:
      {x}
      {axis}
      {keepdims}
    """
    request = Request("norm2", x, axis, keepdims)
    return request.run("norm2", inexact(widened(request.x.dtype)))[0]


@functools.partial(jax.jit, static_argnums=(0, 1))
def _weighted(axes: tuple[int, ...], dtype: Any, *arrays: jax.Array | None) -> Any:
    def function(x: jax.Array, weights: jax.Array, mask: jax.Array | None) -> Any:
        x, weights = (each.astype(float_accumulator(dtype)) for each in (x, weights))
        results = definitions.weighted_log_sum_exp(axes, x, weights, taken_of(x, mask, False))
        return [each.astype(dtype) for each in results]

    return fused(function, *arrays)


@like(jax.nn.logsumexp)
def logsumexp(
    x: ArrayLike,
    axis: Axes = None,
    b: ArrayLike | None = None,
    keepdims: bool = False,
    return_sign: bool = False,
    where: ArrayLike | None = None,
) -> Any:
    """Takes `log(sum(b * exp(x)))` along some axes without overflow, like `jax.nn.logsumexp`.

    Where no element counts, or every one is `-inf`, the result is `-inf`, and the gradient is 0.

    Args:
      {x}
      {axis}
      b: weights that broadcast with `x`. A negative sum gives NaN, unless `return_sign` is set.
      {keepdims}
      return_sign: return the pair of the logarithm of the sum's magnitude, and the sum's sign.
      {where}
    """
    signed = Argument("logsumexp", "return_sign", return_sign).flag()
    x = Argument("logsumexp", "x", x).array(REDUCIBLE_TYPES)
    for argument in Argument("logsumexp", "b", b), Argument("logsumexp", "where", where):
        if argument.value is not None:  # unlike in the other reductions, both may add axes
            array = argument.array(REDUCIBLE_TYPES)
            x = jnp.broadcast_to(x, broadcast_shape(argument, array, x.shape))
    request = SkippingRequest("logsumexp", x, axis, keepdims, where)
    if b is None:
        [y] = request.run("logsumexp", inexact(x.dtype))
        return (y, jnp.where(jnp.isnan(y), y, (y > -jnp.inf).astype(y.dtype))) if signed else y
    weights = request.beside_x("b", b)
    results = _weighted(
        request.axes, inexact(jnp.result_type(x, weights)), x, weights, request.mask
    )
    y, sign = (each.squeeze(() if request.keepdims else request.axes) for each in results)
    return (y, sign) if signed else jnp.where(sign < 0, jnp.nan, y)
