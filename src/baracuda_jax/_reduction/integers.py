"""Means and variances of integers that have more digits than the float of the result."""

import math
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np

from baracuda_jax._core.arguments import DType

Reduce = Callable[[str, jax.Array, DType], Sequence[jax.Array]]

_FLOAT64 = np.dtype(np.float64)


def would_cancel(op: str, dtype: DType) -> bool:
    """Whether converting the integers to floats first would lose digits that the result needs."""
    return op in ("mean", "var", "std", "moments") and dtype.kind in "iu" and dtype.itemsize >= 4


def exact_parts(x: jax.Array) -> list[jax.Array]:
    """Returns floats that add up to `x` exactly. For wide integers, call it with x64 enabled."""
    if jnp.issubdtype(x.dtype, jnp.floating):
        return [x]
    if x.dtype.itemsize < 8:
        return [x.astype(np.float32 if x.dtype.itemsize < 4 else np.float64)]
    return [(x >> 32).astype(np.float64) * 2.0**32, (x & 0xFFFFFFFF).astype(np.float64)]


def _mean_of_64_bits(reduce: Reduce, x: jax.Array, count: int) -> jax.Array:
    """A wrapping sum gives the exact low bits, and a rough mean tells how often it wrapped."""
    [rough], [wrapped] = reduce("mean", x, _FLOAT64), reduce("sum", x, x.dtype)
    size, low = jnp.asarray(count, _FLOAT64), wrapped.astype(_FLOAT64)
    return (low + 2.0**64 * jnp.round((rough * size - low) / 2.0**64)) / size


def _of_64_bits(reduce: Reduce, op: str, x: jax.Array, count: int) -> Sequence[jax.Array]:
    if op == "mean":
        return [_mean_of_64_bits(reduce, x, count)]
    [least] = reduce("min", x, x.dtype)
    distances = jax.lax.bitcast_convert_type(x - least, np.uint64)
    [result] = reduce("std" if op == "std" else "var", distances, _FLOAT64)
    return [_mean_of_64_bits(reduce, x, count), result] if op == "moments" else [result]


def statistic(
    reduce: Reduce, op: str, x: jax.Array, axes: Sequence[int], dtype: DType
) -> Sequence[jax.Array]:
    """Works in float64, which holds every integer of 32 bits."""
    count = math.prod(x.shape[axis] for axis in axes)
    with jax.enable_x64(True):
        is_64_bit = x.dtype.itemsize == 8 and count != 0
        results = _of_64_bits(reduce, op, x, count) if is_64_bit else reduce(op, x, _FLOAT64)
        return [y.astype(dtype) for y in results]
