"""Operations on float32 that round once, as IEEE 754 says, whatever XLA does to them.

XLA may divide by multiplying with a reciprocal, and fuses a multiplication with an addition where
it likes. In float64, neither changes the float32 result.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from baracuda_jax.quant._int64 import Int64


@jax.custom_jvp
def _opaque(x: jax.Array) -> jax.Array:
    """Changes only a NaN's payload. LLVM would see through `isnan`, if it can rule NaN out."""
    bits = jnp.minimum(lax.bitcast_convert_type(x, np.int32), np.int32(0x7FC00000))
    return lax.bitcast_convert_type(bits, np.float32)


_opaque.defjvps(lambda dx, *_: dx)


def _widened(x: jax.Array) -> jax.Array:
    """On a GPU, XLA may drop a conversion to float32 that is directly undone."""
    return _opaque(x.astype(np.float32)).astype(np.float64)


def quotient(a: jax.Array, b: jax.Array) -> jax.Array:
    """No quotient lies within 2**-49 of a tie, and this one is off by at most 2**-52."""
    with jax.enable_x64(True):
        return (_widened(a) * lax.reciprocal(_widened(b))).astype(np.float32)


def _rounded_sum(a: jax.Array, b: jax.Array) -> jax.Array:
    """Adds two float64. An inexact sum is rounded to odd, so that it cannot become a tie."""
    total = a + b
    error = jnp.where(abs(a) < abs(b), a - (total - b), b - (total - a))
    bits = lax.bitcast_convert_type(total, np.int64)
    odd = jnp.where((error < 0) == (total < 0), bits, bits - 1) | 1
    is_inexact = abs(error) > 0
    return jnp.where(is_inexact, lax.bitcast_convert_type(odd, np.float64), total).astype("float32")


def multiply_add(a: jax.Array, b: jax.Array, c: jax.Array) -> jax.Array:
    with jax.enable_x64(True):
        return _rounded_sum(_widened(a) * _widened(b), _widened(c))


def nearest(integer: Int64) -> jax.Array:
    with jax.enable_x64(True):
        low = integer.low.astype(np.uint32).astype(np.float64)
        return _rounded_sum(integer.high.astype(np.float64) * 2.0**32, low)


def product(a: jax.Array, b: jax.Array) -> jax.Array:
    """The compiler cannot fuse this product with an addition that follows."""
    return _opaque(a * b)
