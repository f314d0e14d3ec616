"""Lets `checkify.float_checks` see what a kernel gives."""

import jax
import jax.numpy as jnp


def checked_for_nan(y: jax.Array) -> jax.Array:
    """`checkify` looks only at JAX's own primitives, so this adds one that XLA then removes."""
    return jax.lax.mul(y, y.dtype.type(1)) if jnp.issubdtype(y.dtype, jnp.floating) else y
