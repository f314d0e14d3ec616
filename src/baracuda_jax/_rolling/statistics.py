"""Sums, means and spreads of rolling windows that skip NaN, with their derivatives.

The rolled axes must not be sharded. `last` describes the call along the last of the `reaches`.
"""

import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from baracuda_jax._core.arguments import DType
from baracuda_jax._reduction.dtypes import float_accumulator
from baracuda_jax._rolling.primitives import deviations_p, rolling_p, window_sums
from baracuda_jax._rolling.specs import DeviationsSpec, Reach, RollingSpec


def _where_known(x: jax.Array, tangent: jax.Array) -> jax.Array:
    return jnp.where(jnp.isnan(x), 0, tangent.astype(float_accumulator(x.dtype)))


def _finite(x: jax.Array) -> jax.Array:
    return jnp.where(jnp.isfinite(x), x, 0)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def sum_or_mean(spec: RollingSpec, native: bool, x: jax.Array) -> Sequence[jax.Array]:
    results: Sequence[jax.Array] = rolling_p.bind(x, spec=spec, native=native)
    return results


@sum_or_mean.defjvp
def _sum_or_mean_jvp(spec: RollingSpec, native: bool, primals: Any, tangents: Any) -> Any:
    [x], dtype = primals, float_accumulator(spec.dtype)
    averages = spec.op == "mean"
    own = spec._replace(dtype=dtype, results=2) if averages else spec
    y, *count = sum_or_mean(own, native, x)
    sums = window_sums([spec.reach], native, _where_known(x, *tangents))
    tangent = jnp.where(jnp.isnan(y), 0, sums / jnp.maximum(count[0], 1) if averages else sums)
    both = [y, *count], [tangent, *map(jnp.zeros_like, count)]
    return tuple([each.astype(spec.dtype) for each in side[: spec.results]] for side in both)


def _along_each(
    last: RollingSpec, reaches: Sequence[Reach], native: bool, *arrays: jax.Array
) -> Sequence[jax.Array]:
    """Each axis pools the groups that the axes before it made."""
    inner = RollingSpec("spread", last.reach, float_accumulator(last.dtype), 4, root=True)
    for spec in *(inner._replace(reach=reach) for reach in reaches[:-1]), last:
        op = "spread" if len(arrays) == 1 else "spread_of_groups"
        arrays = rolling_p.bind(*arrays, spec=spec._replace(op=op), native=native)
    return arrays


@functools.partial(jax.custom_jvp, nondiff_argnums=(0, 1, 2))
def spread(last: RollingSpec, reaches: tuple[Reach, ...], native: bool, x: jax.Array) -> Any:
    return list(_along_each(last, reaches, native, x))


def _unit_scale(deviation: jax.Array, reaches: Sequence[Reach]) -> jax.Array:
    """A power of two for each series, which puts 1 midway between its extreme deviations."""
    axes, limits = [reach.axis for reach in reaches], np.finfo(deviation.dtype)
    counts = (deviation > 0) & (deviation < jnp.inf)
    integer, bias = np.dtype(f"int{limits.bits}"), limits.maxexp - 1
    least, most = (  # their exponents; `jnp.frexp` would gather sharded series
        (each.view(integer) >> limits.nmant) - bias
        for each in (
            jnp.min(deviation, axes, keepdims=True, initial=limits.max, where=counts),
            jnp.max(deviation, axes, keepdims=True, initial=limits.tiny, where=counts),
        )
    )
    # The values may be far larger than their deviation, and must stay finite.
    room = jnp.maximum(limits.maxexp - (limits.nmant + 20) - most, 0)
    exponent = jnp.clip(-(least + most) // 2, limits.minexp, jnp.minimum(room, -limits.minexp))
    return jax.lax.bitcast_convert_type((exponent + bias) << limits.nmant, deviation.dtype)


@spread.defjvp
def _spread_jvp(
    last: RollingSpec, reaches: tuple[Reach, ...], native: bool, primals: Any, tangents: Any
) -> Any:
    """The centre takes the mean's tangent, which only higher derivatives use."""
    [x], dtype = primals, float_accumulator(last.dtype)
    y, count, *mean = spread(last._replace(dtype=dtype, results=4), reaches, native, x)
    # A cotangent is divided by the deviation before it meets the values, and must stay in range.
    scale = _unit_scale(jax.lax.stop_gradient(y), reaches) if last.root else 1
    weights, values = _where_known(x, *tangents), _finite(x.astype(dtype) * scale)
    [sums] = deviations_p.bind(
        *(weights, values, jnp.where(False, values, 0), *(_finite(m * scale) for m in mean)),
        spec=DeviationsSpec(reaches, native),
        native=native,
    )
    sends = y > 0 if last.root else ~jnp.isnan(y)
    freedom, root = jnp.where(sends, count - last.ddof, 1), jnp.where(sends, y * scale, 1)
    tangent = sums / freedom / root if last.root else sums * (2 / freedom)
    derivatives = [jnp.where(sends, tangent, 0)]
    if last.results > 1:
        of_mean = window_sums(reaches, native, weights) / jnp.maximum(count, 1)
        derivatives += [jnp.zeros_like(y), of_mean, jnp.zeros_like(y)]
    both = [y, count, *mean], derivatives
    return tuple([each.astype(last.dtype) for each in side[: last.results]] for side in both)


def result_type(part: jax.Array, wanted: DType) -> DType:
    """Returns what a kernel writes for the wanted type: float64 if and only if its input is."""
    return wanted if (part.dtype == np.float64) == (wanted == np.float64) else part.dtype


def spread_of_parts(
    last: RollingSpec, reaches: tuple[Reach, ...], native: bool, parts: Sequence[jax.Array]
) -> jax.Array:
    if len(parts) == 1:
        y: jax.Array = spread(last, reaches, native, *parts)[0]
        return y
    high, low = parts
    centre, count = _finite(high + low), (~jnp.isnan(high)).astype(high.dtype)
    return _along_each(last, reaches, native, 0 * count, count, centre, (high - centre) + low)[0]
