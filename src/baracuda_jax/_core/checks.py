"""Lets `checkify.float_checks` find NaN in a kernel's results."""

import jax
import jax.numpy as jnp


def checked_for_nan(y: jax.Array) -> jax.Array:
    """Multiplies by 1, because `checkify` checks only JAX's own primitives. XLA removes it."""
    return jax.lax.mul(y, y.dtype.type(1)) if jnp.issubdtype(y.dtype, jnp.floating) else y
