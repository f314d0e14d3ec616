"""The twins of the tangent and backward primitives. Each is the other's transpose.

A result's derivative by an element is a weight, which depends on the window, times a slope, which
depends on the element alone.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp

from baracuda_jax._pooling.specs import Kept, PoolSpec
from baracuda_jax._pooling.twin.forward import divided
from baracuda_jax._pooling.twin.taps import UNROLLED_TAPS, Taps, read_winners, taps_of

Weigh = Callable[[jax.Array, jax.Array], jax.Array]  # (tap, values) to the weighted values


def _with_slope(spec: PoolSpec, kept: Kept, values: jax.Array) -> jax.Array:
    reducer = spec.reducer
    if not reducer.needs_input or reducer.needs_norms:
        return values
    x: jax.Array = kept.x.astype(values.dtype)
    if reducer.op == "sum_squares":
        return 2 * x * values
    return jnp.where(x == 0, 0, jnp.where(x < 0, -values, values))


def _norm_weights(spec: PoolSpec, taps: Taps, kept: Kept) -> Weigh:
    p, norms = spec.reducer.p, kept.saved
    read = taps.reader(kept.x.astype(norms.dtype))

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
                # Rounding may pass 1. The curvature still needs the ratio's derivative there.
                one = 1 + (ratio - jax.lax.stop_gradient(ratio))
                weights = jnp.sign(x) * jnp.where(ratio > 1, one, ratio) ** (p - 1)
        return jnp.where(is_flat, 0, weights) * values

    return weigh


def _weights(spec: PoolSpec, taps: Taps, kept: Kept) -> Weigh:
    if spec.saved == "norms":
        return _norm_weights(spec, taps, kept)

    def if_won(tap: jax.Array, values: jax.Array) -> jax.Array:
        name = taps.indices(tap) if spec.saved == "indices" else tap
        return jnp.where(kept.saved == name.astype(kept.saved.dtype), values, 0)

    return if_won


def tangent(spec: PoolSpec, t: jax.Array, *operands: jax.Array) -> list[jax.Array]:
    kept = spec.kept(operands)
    taps = taps_of(spec.windows, t, kept.samples)
    t = _with_slope(spec, kept, t.astype(spec.float_accumulator))
    if spec.saved is None:
        return [taps.sum(t).astype(spec.output_dtype)]
    if spec.saved == "offsets" and spec.windows.taps > UNROLLED_TAPS:
        return [read_winners(spec.windows, t, kept.saved, kept.samples).astype(spec.output_dtype)]
    read, weigh = taps.reader(t), _weights(spec, taps, kept)
    return [taps.add(lambda tap: weigh(tap, read(tap)), t.dtype).astype(spec.output_dtype)]


def backward(spec: PoolSpec, dy: jax.Array, *operands: jax.Array) -> list[jax.Array]:
    kept = spec.kept(operands)
    taps = taps_of(spec.windows, dy, kept.samples)
    dy = dy.astype(spec.float_accumulator)
    if spec.saved is None:
        sums = taps.sum_transposed(divided(spec.reducer, taps, dy))
    else:
        weigh = _weights(spec, taps, kept)

        def terms(tap: jax.Array) -> jax.Array:
            weighted = weigh(tap, dy)
            if spec.saved != "norms":
                return weighted
            return jnp.where((dy == 0) & jnp.isnan(weighted), 0, weighted)  # an unused window

        sums = taps.spread(terms, dy.dtype)
    dx = _with_slope(spec, kept, sums)
    if spec.reducer.op == "sum_squares":  # an infinite or NaN element may lie in no window
        dx = jnp.where((sums == 0) & ~jnp.isfinite(kept.x), 0, dx)
    return [dx.astype(spec.input_dtype)]
