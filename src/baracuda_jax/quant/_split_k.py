"""Split-K products of bytes, for an inner axis so long that a sum may not fit in int32.

The inner axis is split into parts whose sums do fit. Two int32 words hold the total, as `low + high
* UNIT`.
"""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from baracuda_jax._core.explicit import Function
from baracuda_jax.quant._specs import ChainSpec
from baracuda_jax.quant._xla_products import split_inner_axis

UNIT = 2**16
MAX_DEPTH = 2**31 - 1  # of the inner axis; it gives under UNIT parts, so both words fit


def longest_part(spec: ChainSpec, a: Any, b: Any) -> int:
    of_a, of_b = (
        128 if factor.dtype == np.int8 and not has_zero_point else 255
        for factor, has_zero_point in zip((a, b), spec.zero_points, strict=True)
    )
    return (2**31 - 1) // (of_a * of_b)


def is_needed(spec: ChainSpec, a: Any, b: Any) -> bool:
    """Whether a sum could overflow. One of symbolic length could, unless a constraint bounds it."""
    if spec.is_float or spec.wrap:
        return False
    return bool(jax.core.min_dim(a.shape[-1], longest_part(spec, a, b)) != a.shape[-1])


def product(
    bind: Function, spec: ChainSpec, a: jax.Array, b: jax.Array, *zero_points: jax.Array
) -> Sequence[jax.Array]:
    """Returns the low and the high word. `bind` binds the matmul primitive."""
    of_a, of_b = split_inner_axis(a, b, longest_part(spec, a, b), UNIT - 1)
    parts = jnp.moveaxis(of_a, -2, 0), jnp.moveaxis(of_b, -3, 0), *(z[None] for z in zero_points)
    [sums] = bind(*parts, spec=spec._replace(splits_k=False))
    count, length = of_a.shape[-2:]
    if len(zero_points) == 2:  # each zero that pads the last part has added their product
        padding = jnp.asarray(count * length - a.shape[-1], np.int32)
        is_last = jax.lax.broadcasted_iota(np.int32, sums.shape, 0) == count - 1
        sums -= jnp.where(is_last, padding * parts[2] * parts[3], 0)
    return total(sums)


def total(sums: jax.Array) -> Sequence[jax.Array]:
    """Adds along the first axis, and returns the low and the high word."""
    low = (sums & UNIT - 1).astype(np.uint32).sum(0, np.uint32)
    high = (sums >> 16).sum(0, np.int32) + (low >> 16).astype(np.int32)
    return [(low & UNIT - 1).astype(np.int32), high]
