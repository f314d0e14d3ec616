"""The lax implementation of the tangent and backward primitives, which are transposes.

The derivative of a result with respect to an element is a product of two factors. The *weight*
depends on the window. The *slope* depends on the element alone.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp

from baracuda_jax._pooling.lax_impl.forward import divide_if_average
from baracuda_jax._pooling.lax_impl.lifts import LIFTS, Lift
from baracuda_jax._pooling.lax_impl.taps import UNROLLED_TAPS, Taps, read_winners, taps_of
from baracuda_jax._pooling.specs import PoolSpec, Residuals

Weigh = Callable[[jax.Array, jax.Array], jax.Array]  # (tap, values) to the weighted values


def _lift_of(spec: PoolSpec) -> Lift | None:
    reducer = spec.reducer
    return LIFTS[reducer.op] if reducer.needs_input and not reducer.needs_norms else None


def _with_slope(spec: PoolSpec, residuals: Residuals, values: jax.Array) -> jax.Array:
    lift = _lift_of(spec)
    return lift.times_slope(residuals.x.astype(values.dtype), values) if lift else values


def _norm_weights(spec: PoolSpec, taps: Taps, residuals: Residuals) -> Weigh:
    p, norms = spec.reducer.p, residuals.saved
    read = taps.reader(residuals.x.astype(norms.dtype))

    def weigh(tap: jax.Array, values: jax.Array) -> jax.Array:
        x = read(tap)
        if p == 2:  # smooth at x = 0, so that second derivatives are right there
            is_flat = (norms == 0) | ((x == 0) & jnp.isnan(norms))
            weights = x / jnp.where(is_flat, 1, norms)
        else:
            is_flat = (norms == 0) | (x == 0)
            size, norm = jnp.where(is_flat, 1, abs(x)), jnp.where(is_flat, 1, norms)
            if p < 2:  # the ratio may underflow where its power fits
                weights = jnp.sign(x) * size ** (p - 1) / norm ** (p - 1)
            else:
                ratio = size / norm
                # Rounding may take the ratio past 1. Clamp it, but keep its derivative.
                one = 1 + (ratio - jax.lax.stop_gradient(ratio))
                weights = jnp.sign(x) * jnp.where(ratio > 1, one, ratio) ** (p - 1)
        return jnp.where(is_flat, 0, weights) * values

    return weigh


def _weights(spec: PoolSpec, taps: Taps, residuals: Residuals) -> Weigh:
    if spec.saved == "norms":
        return _norm_weights(spec, taps, residuals)

    def if_won(tap: jax.Array, values: jax.Array) -> jax.Array:
        name = taps.indices(tap) if spec.saved == "indices" else tap
        return jnp.where(residuals.saved == name.astype(residuals.saved.dtype), values, 0)

    return if_won


def tangent(spec: PoolSpec, t: jax.Array, *operands: jax.Array) -> list[jax.Array]:
    residuals = spec.residuals(operands)
    taps = taps_of(spec.windows, t, residuals.samples)
    t = _with_slope(spec, residuals, t.astype(spec.float_accumulator))
    if spec.saved is None:
        return [taps.sum(t).astype(spec.output_dtype)]
    if spec.saved == "winners" and spec.windows.taps > UNROLLED_TAPS:
        return [
            read_winners(spec.windows, t, residuals.saved, residuals.samples).astype(
                spec.output_dtype
            )
        ]
    read, weigh = taps.reader(t), _weights(spec, taps, residuals)
    return [taps.add(lambda tap: weigh(tap, read(tap)), t.dtype).astype(spec.output_dtype)]


def backward(spec: PoolSpec, dy: jax.Array, *operands: jax.Array) -> list[jax.Array]:
    residuals = spec.residuals(operands)
    taps = taps_of(spec.windows, dy, residuals.samples)
    dy = dy.astype(spec.float_accumulator)
    if spec.saved is None:
        sums = taps.sum_transposed(divide_if_average(spec.reducer, taps, dy))
    else:
        weigh = _weights(spec, taps, residuals)

        def terms(tap: jax.Array) -> jax.Array:
            weighted = weigh(tap, dy)
            if spec.saved != "norms":
                return weighted
            return jnp.where((dy == 0) & jnp.isnan(weighted), 0, weighted)  # an unused window

        sums = taps.scatter_add(terms, dy.dtype)
    dx = _with_slope(spec, residuals, sums)
    lift = _lift_of(spec)
    if lift and not lift.has_finite_slope:  # an infinite or NaN element may lie in no window
        dx = jnp.where((sums == 0) & ~jnp.isfinite(residuals.x), 0, dx)
    return [dx.astype(spec.input_dtype)]
