"""The arithmetic of an Lp pool, on arrays of its windows."""

from collections.abc import Callable

import jax
import jax.numpy as jnp


def norms(p: float, largest: jax.Array, sums_at: Callable[[jax.Array], jax.Array]) -> jax.Array:
    """Scales each window by its largest magnitude, so that no power overflows.

    `sums_at(scale)` sums `(abs(x) / scale) ** p` over each window.
    """
    is_usual = (largest > 0) & (largest < jnp.inf)
    scale = jnp.where(is_usual, largest, 1)
    sums = sums_at(scale)
    if p >= 1:
        return jnp.where(is_usual, scale * sums ** (1 / p), largest)
    half = sums ** (0.5 / p)  # the whole root may overflow where the norm does not
    return jnp.where(is_usual, scale * half * half, largest)


def norm_weights(p: float, x: jax.Array, norms: jax.Array) -> jax.Array:
    """The derivative of a window's norm by one of its elements."""
    if p == 2:  # smooth at x = 0, so that second derivatives are right there
        is_flat = (norms == 0) | ((x == 0) & jnp.isnan(norms))
        return jnp.where(is_flat, 0, x / jnp.where(is_flat, 1, norms))
    is_flat = (norms == 0) | (x == 0)
    size, norm = jnp.where(is_flat, 1, abs(x)), jnp.where(is_flat, 1, norms)
    if p < 2:  # the ratio may underflow where its power fits
        return jnp.where(is_flat, 0, jnp.sign(x) * size ** (p - 1) / norm ** (p - 1))
    ratio = size / norm
    # Rounding may take the ratio past 1. Clamp it, but keep its derivative.
    one = 1 + (ratio - jax.lax.stop_gradient(ratio))
    return jnp.where(is_flat, 0, jnp.sign(x) * jnp.where(ratio > 1, one, ratio) ** (p - 1))


def if_used(factor: jax.Array, weighted: jax.Array) -> jax.Array:
    """A tangent or a cotangent of 0 adds no NaN, whatever its weight."""
    return jnp.where((factor == 0) & jnp.isnan(weighted), 0, weighted)
