"""Array helpers that keep the sharding of the leading axes, even without a current mesh."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from baracuda_jax._core.arguments import DType


def full_like(x: jax.Array, value: Any, dtype: Any) -> jax.Array:
    return jnp.where(False, lax.stop_gradient(x).astype(dtype), np.array(value, dtype))


def per_plane(
    function: Callable[..., jax.Array], rank: int, channels_last: bool, *arrays: jax.Array
) -> jax.Array:
    """Maps `function` over all but the `rank` pooled axes."""
    if channels_last:
        function = jax.vmap(function, -1, -1)
    for _ in range(arrays[0].ndim - rank - channels_last):
        function = jax.vmap(function)
    return function(*arrays)


def _rounded_to_odd(values: jax.Array) -> jax.Array:
    """Rounds float64 or integers to 24 significant bits, setting the last if any were lost.

    A second rounding, to a half type, then cannot mistake an inexact value for a tie.
    """
    width = 8 * values.dtype.itemsize
    bits = lax.bitcast_convert_type(values, np.dtype(f"int{width}"))
    is_integer = jnp.issubdtype(values.dtype, jnp.integer)
    unit = 1 << (jnp.maximum(width - lax.clz(abs(bits)) - 24, 0) if is_integer else 53 - 24)
    odd = jnp.where(bits & (unit - 1) == 0, bits, bits & -unit | unit)
    return lax.bitcast_convert_type(odd, values.dtype)


def narrowed(values: jax.Array, dtype: DType) -> jax.Array:
    """Converts to `dtype` with a single rounding. Integer results saturate.

    XLA's own conversion to a half type may go through float32, and so round twice.
    """
    if dtype in (jnp.float16, jnp.bfloat16) and values.dtype in (np.float64, np.int32, np.int64):
        values = _rounded_to_odd(values)
    if jnp.issubdtype(dtype, jnp.integer) and values.dtype != dtype:
        limits = np.iinfo(dtype)
        wide = values.astype(np.int32) if values.dtype.itemsize < 4 else values
        values = jnp.clip(wide, limits.min, limits.max)
    return values.astype(dtype)
