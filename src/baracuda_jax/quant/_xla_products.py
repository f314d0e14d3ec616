"""Matrix products of `(..., k)` by `(..., k, n)` that XLA computes, and when to prefer them."""

import functools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

_EXACT_DEPTH = 1024  # float32 holds any sum of this many products of int8 exactly
_MOST_PARTIAL_SUMS = 2**26  # that are held at once


class _Sizes(NamedTuple):
    rows: int  # that are multiplied by the same matrix of b
    depth: int
    columns: int
    matrices: int


def _sizes(a: Any, b: Any) -> _Sizes | None:
    """Returns the sizes of a product, or None if one of them is symbolic."""
    *leading, depth, columns = b.shape
    rows = math.prod(size for size, of_b in zip(a.shape, leading, strict=False) if of_b == 1)
    sizes = _Sizes(rows, depth, columns, math.prod(leading))
    return sizes if all(isinstance(size, int) for size in sizes) else None


def is_faster_on_cpu(a: Any, b: Any) -> bool:
    """Whether XLA's product beats the kernel's.

    It did, by up to three times on AMD EPYC and Intel Xeon cores, for bfloat16 with one `b`, for
    few columns and for long sums. The kernel was as fast or faster for other products.
    """
    sizes = _sizes(a, b)
    if not sizes or a.dtype != b.dtype or a.dtype not in (jnp.bfloat16, jnp.float32, jnp.float64):
        return False
    rows, depth, columns, matrices = sizes
    if rows < 16 or columns == 1 or depth < 64:
        return False
    # The kernel gives a whole sum to one thread.
    has_long_sums = depth >= max(4 * rows * columns, 4096)
    return (a.dtype == jnp.bfloat16 and matrices == 1) or columns < 16 or has_long_sums


def _dot(a: jax.Array, b: jax.Array, dtype: Any) -> jax.Array:
    precision = lax.Precision.HIGHEST  # never TF32
    return jnp.einsum("...k,...kn->...n", a, b, precision=precision, preferred_element_type=dtype)


def float_product(a: jax.Array, b: jax.Array, accumulator: Any, is_lowering: bool) -> jax.Array:
    def widened(a: jax.Array, b: jax.Array) -> jax.Array:
        return _dot(a.astype(accumulator), b.astype(accumulator), accumulator)

    if a.dtype != b.dtype or a.dtype == accumulator or accumulator == np.float64:
        return widened(a, b)  # a GPU would sum halves in float32, whatever it is asked
    of_halves = functools.partial(_dot, dtype=accumulator)
    # On a CPU, JAX 0.10.2 fails on some batched products of bfloat16, and vmap may yet add a batch.
    if is_lowering and math.prod(b.shape[:-2]) == 1:
        return of_halves(a, b)
    product: jax.Array = lax.platform_dependent(a, b, cpu=widened, default=of_halves)
    return product


def split_inner_axis(
    a: jax.Array, b: jax.Array, longest: int, max_parts: float = math.inf
) -> tuple[jax.Array, jax.Array]:
    """Reshapes to `(..., parts, length)` and `(..., parts, length, n)`, padding with zeros."""
    depth, columns = b.shape[-2:]
    parts, length = (depth + longest - 1) // longest, jax.core.min_dim(depth, longest)
    if isinstance(depth, int):  # parts that divide the axis evenly need no padded copy
        counts = range(max(parts, 1), 2 * parts + 2)
        parts = next((n for n in counts if depth % n == 0 and n <= max_parts), parts)
        length = -(-depth // parts)

    def padded(x: jax.Array, axis: int) -> jax.Array:
        widths = [(0, parts * length - depth if i == axis else 0, 0) for i in range(-x.ndim, 0)]
        return lax.pad(x, x.dtype.type(0), widths)

    return (
        padded(a, -1).reshape(*a.shape[:-1], parts, length),
        padded(b, -2).reshape(*b.shape[:-2], parts, length, columns),
    )


def int8_product(a: jax.Array, b: jax.Array) -> jax.Array:
    """Multiplies parts of the inner axis in float16, and adds their sums as integers.

    XLA's own int8 product is not safe: on a GPU, one of its tilings doubles the result.
    """

    def sums(a: jax.Array, b: jax.Array) -> jax.Array:
        return _dot(a.astype(np.float16), b.astype(np.float16), np.float32).astype(np.int32)

    a, b = split_inner_axis(a, b, _EXACT_DEPTH)
    count = jax.eval_shape(sums, a, b).size
    if not isinstance(count, int) or count <= _MOST_PARTIAL_SUMS:
        return sums(a, b).sum(-2, np.int32)
    a, b = jnp.moveaxis(a, -2, 0), jnp.moveaxis(b, -3, 0)
    zeros = jnp.zeros_like(sums(a[0], b[0]))
    total: jax.Array = lax.scan(lambda acc, part: (acc + sums(*part), None), zeros, (a, b))[0]
    return total
