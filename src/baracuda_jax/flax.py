"""The pools of `flax.linen` and `flax.nnx` on the native kernels. This does not import Flax.

Inputs are `(..., *spatial, features)`. Signatures, defaults, shapes and dtypes are Flax's.
"""

from __future__ import annotations  # keeps the signatures in help() short

import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from baracuda_jax import lax
from baracuda_jax._core.arguments import FLOAT_TYPES, INTEGER_TYPES, Argument, DType, as_sequence
from baracuda_jax._pooling.any_axes import kernel_geometry, pool_any_axes
from baracuda_jax._pooling.specs import Reducer

__all__ = ["avg_pool", "max_pool", "min_pool"]

Padding = str | Sequence[Sequence[int]]


def _for_every_axis(
    function: str, x: jax.Array, window_shape: Any, strides: Any, padding: Any
) -> tuple[tuple[int, ...], tuple[int, ...], Any]:
    """The window, strides and padding, as `reduce_window` takes them."""
    window = as_sequence(window_shape)
    argument = Argument(function, "window_shape", window_shape)
    if window is None:
        raise TypeError(argument.must_be("a sequence, with an int for each pooled axis"))
    rank, batch = len(window), x.ndim - len(window) - 1
    if batch < 0:
        raise ValueError(argument.must_be(f"shorter than the shape of inputs, {x.shape}"))

    def per_axis(name: str, value: Any, kind: str, unpooled: Any) -> tuple[Any, ...]:
        entries = as_sequence(value)
        if entries is None or len(entries) != rank:
            error = TypeError if entries is None else ValueError
            raise error(Argument(function, name, value).must_be(f"a sequence of {rank} {kind}"))
        return (*[unpooled] * batch, *entries, unpooled)

    if not (as_sequence(strides) or np.any(strides)):
        strides = (1,) * rank
    if not isinstance(padding, str):
        pairs = per_axis("padding", padding, "(low, high) pairs", (0, 0))
        if any(len(as_sequence(pair) or ()) != 2 for pair in pairs):
            raise ValueError(Argument(function, "padding", padding).must_be("(low, high) pairs"))
        padding = pairs
    return (*[1] * batch, *window, 1), per_axis("strides", strides, "ints", 1), padding


def _extreme(
    function: str, init: float, select: Callable[..., Any], inputs: ArrayLike, *arguments: Any
) -> jax.Array:
    x = jnp.asarray(inputs)
    y: jax.Array = lax.reduce_window(x, init, select, *_for_every_axis(function, x, *arguments))
    return y


def max_pool(
    inputs: ArrayLike,
    window_shape: Sequence[int],
    strides: Sequence[int] | None = None,
    padding: Padding = "VALID",
) -> jax.Array:
    """Takes the largest element of each window, as `flax.linen.max_pool` does.

    Args:
      inputs: an array of shape `(..., *spatial, features)`.
      window_shape: the window's size along each spatial axis.
      strides: the distance between windows along each spatial axis. By default it is 1.
      padding: `"VALID"`, `"SAME"`, or a `(low, high)` pair for each spatial axis.
    """
    return _extreme("max_pool", -math.inf, jax.lax.max, inputs, window_shape, strides, padding)


def min_pool(
    inputs: ArrayLike,
    window_shape: Sequence[int],
    strides: Sequence[int] | None = None,
    padding: Padding = "VALID",
) -> jax.Array:
    """Takes the smallest element of each window, as `flax.linen.pooling.min_pool` does.

    Args:
      inputs: an array of shape `(..., *spatial, features)`.
      window_shape: the window's size along each spatial axis.
      strides: the distance between windows along each spatial axis. By default it is 1.
      padding: `"VALID"`, `"SAME"`, or a `(low, high)` pair for each spatial axis.
    """
    return _extreme("min_pool", math.inf, jax.lax.min, inputs, window_shape, strides, padding)


def _sums_in(x: jax.Array, dtype: DType, arguments: tuple[Any, ...]) -> jax.Array:
    """Sums in `dtype`. Flax adds in the type of `x`, where integers wrap and halves overflow."""
    # With a float result nothing wraps, so a sum has a kernel wherever a maximum does.
    if x.dtype in INTEGER_TYPES and (geometry := kernel_geometry("max", jax.typeof(x), *arguments)):
        y: jax.Array = pool_any_axes(x, geometry, Reducer("sum"), dtype)
    else:
        y = lax.reduce_window(x.astype(dtype), 0, jax.lax.add, *arguments)
    return y


def avg_pool(
    inputs: ArrayLike,
    window_shape: Sequence[int],
    strides: Sequence[int] | None = None,
    padding: Padding = "VALID",
    count_include_pad: bool = True,
) -> jax.Array:
    """Averages each window, as `flax.linen.avg_pool` does.

    As in Flax, integers give floats, and without `count_include_pad` the result is at least as wide
    as JAX's default float. Unlike Flax's, sums of integers do not wrap.

    Args:
      inputs: an array of shape `(..., *spatial, features)`.
      window_shape: the window's size along each spatial axis.
      strides: the distance between windows along each spatial axis. By default it is 1.
      padding: `"VALID"`, `"SAME"`, or a `(low, high)` pair for each spatial axis.
      count_include_pad: whether padding counts towards the divisor.
    """
    x = jnp.asarray(inputs)
    arguments = _for_every_axis("avg_pool", x, window_shape, strides, padding)
    counts_padding = bool(count_include_pad)
    if x.dtype in FLOAT_TYPES and (geometry := kernel_geometry("sum", jax.typeof(x), *arguments)):
        dtype = x.dtype if counts_padding else np.promote_types(x.dtype, jnp.result_type(float))
        y: jax.Array = pool_any_axes(x, geometry, Reducer("average", True, counts_padding), dtype)
        return y
    counts: Any = np.prod(arguments[0])
    if not counts_padding:
        batch = x.ndim - len(window_shape) - 1
        ones = jnp.ones((*[1] * batch, *x.shape[batch:-1], 1))
        counts = lax.reduce_window(ones, 0, jax.lax.add, *arguments)
    dtype = jax.eval_shape(jnp.divide, jax.ShapeDtypeStruct((), x.dtype), counts).dtype
    sums = _sums_in(x, np.promote_types(dtype, np.float32), arguments)
    return jnp.divide(sums, counts).astype(dtype)
