"""The lax implementation of the tangent and backward primitives, which are transposes.

The derivative of a result with respect to an element is a product of two factors. The *weight*
depends on the window. The *slope* depends on the element alone.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp

from baracuda_jax._pooling.lax_impl.forward import divide_if_average
from baracuda_jax._pooling.lax_impl.lifts import LIFTS, Lift
from baracuda_jax._pooling.lax_impl.norms import if_used, norm_weights
from baracuda_jax._pooling.lax_impl.taps import UNROLLED_TAPS, Taps, read_winners, taps_of
from baracuda_jax._pooling.specs import PoolSpec, Residuals

Weigh = Callable[[jax.Array, jax.Array], jax.Array]  # (tap, values) to the weighted values


def _lift_of(spec: PoolSpec) -> Lift | None:
    reducer = spec.reducer
    return LIFTS[reducer.op] if reducer.needs_input and not reducer.needs_norms else None


def _with_slope(spec: PoolSpec, residuals: Residuals, values: jax.Array) -> jax.Array:
    lift = _lift_of(spec)
    return lift.times_slope(residuals.x.astype(values.dtype), values) if lift else values


def _weights(spec: PoolSpec, taps: Taps, residuals: Residuals) -> Weigh:
    if spec.saved == "norms":
        p, norms = spec.reducer.p, residuals.saved
        read = taps.reader(residuals.x.astype(norms.dtype))
        return lambda tap, values: if_used(values, norm_weights(p, read(tap), norms) * values)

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
        sums = taps.scatter_add(lambda tap: weigh(tap, dy), dy.dtype)
    return input_gradient(spec, residuals, sums)


def input_gradient(spec: PoolSpec, residuals: Residuals, sums: jax.Array) -> list[jax.Array]:
    """`sums` is what each element gets from its windows."""
    return [_with_slope(spec, residuals, sums).astype(spec.input_dtype)]
