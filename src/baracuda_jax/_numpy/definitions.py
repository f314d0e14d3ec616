"""Reductions that leave out some elements, as functions that `fuse` takes.

All keep their reduced axes. `taken` says which elements count, and has the shape of `x`.
"""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from baracuda_jax._core.arguments import DType
from baracuda_jax._fusion.totals import Along
from baracuda_jax._reduction import integers
from baracuda_jax._reduction.dispatch import run_reduction
from baracuda_jax._reduction.dtypes import float_accumulator
from baracuda_jax._reduction.lax_impl import huge, inverse_of_binade, within_range
from baracuda_jax._reduction.monoids import identity

_LIKE = {"logsumexp": "max", "any": "sum", "all": "prod"}  # an op with the same identity


def _count(along: Along, taken: jax.Array, dtype: DType) -> jax.Array:
    return along.sum(taken.astype(dtype))


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _mean(along: Along, x: jax.Array, count: jax.Array) -> jax.Array:
    """`x` is 0 where it does not count."""
    plain, scaled = along.sum(x) / count, along.sum(x * (1 / huge(x.dtype))) / count
    return jnp.where(jnp.isfinite(plain), plain, within_range(scaled, huge(x.dtype)))


@_mean.defjvp
def _mean_jvp(along: Along, primals: Any, tangents: Any) -> Any:
    return _mean(along, *primals), along.sum(tangents[0]) / jnp.maximum(primals[1], 1)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _deviations(along: Along, x: jax.Array) -> jax.Array:
    """In the units of the totals, and 0 where `x` is NaN."""
    unit, centre, remainder, *_ = along.totals("nan_moments", x)
    return jnp.where(jnp.isnan(x), 0, (x * inverse_of_binade(unit) - centre) - remainder)


@_deviations.defjvp
def _deviations_jvp(along: Along, primals: Any, tangents: Any) -> Any:
    [x], [t] = primals, tangents
    unit, *_, count = along.totals("nan_moments", x)
    tangent = (t - along.sum(t) / jnp.maximum(count, 1)) * inverse_of_binade(unit)
    return _deviations(along, x), jnp.where(jnp.isnan(x), 0, tangent)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0, 1, 2))
def _spread(op: str, along: Along, ddof: float, x: jax.Array) -> jax.Array:
    """`x` is NaN where it does not count."""
    unit, _, _, biased, count = along.totals("nan_moments", x)
    is_defined = count > max(ddof, 0)
    variance = jnp.where(is_defined, biased * (count / (count - ddof)) if ddof else biased, jnp.nan)
    return jnp.sqrt(variance) * unit if op == "std" else variance * unit * unit


@_spread.defjvp
def _spread_jvp(op: str, along: Along, ddof: float, primals: Any, tangents: Any) -> Any:
    [x], y = primals, _spread(op, along, ddof, *primals)
    unit, *_, count = along.totals("nan_moments", x)
    sends = (count > max(ddof, 0)) & ((y != 0) | (op == "var"))
    slope = jnp.where(sends, 1, 0) / jnp.where(sends, count - ddof, 1)
    if op == "std":
        weights = _deviations(along, x) * (slope / jnp.where(sends, y * inverse_of_binade(unit), 1))
    else:
        weights = _deviations(along, x) * (2 * slope) * unit
    return y, along.sum(weights * tangents[0])


def _statistic(op: str, along: Along, ddof: float, x: jax.Array, taken: jax.Array) -> jax.Array:
    if op == "mean":
        return _mean(along, jnp.where(taken, x, 0), _count(along, taken, x.dtype))
    # A NaN that counts becomes an infinity, which makes the result NaN all the same.
    return _spread(op, along, ddof, jnp.where(taken, jnp.where(jnp.isnan(x), jnp.inf, x), jnp.nan))


def _of_wide_integers(op: str, along: Along, ddof: float, x: jax.Array, taken: jax.Array) -> Any:
    if x.dtype.itemsize < 8:
        return _statistic(op, along, ddof, x.astype(np.float64), taken)
    if op == "mean":
        high, low = (along.sum(jnp.where(taken, part, 0)) for part in integers.exact_parts(x))
        return (high + low) / _count(along, taken, high.dtype)
    least = along.min(jnp.where(taken, x, x.dtype.type(identity("min", x.dtype))))
    distances = lax.bitcast_convert_type(x - least, np.uint64).astype(np.float64)
    return _statistic(op, along, ddof, distances, taken)


def _position(op: str, along: Along, dtype: DType, x: jax.Array, taken: jax.Array) -> jax.Array:
    extreme = op.removeprefix("arg")
    best = getattr(along, extreme)(jnp.where(taken, x, x.dtype.type(identity(extreme, x.dtype))))
    shape = [size if axis in along.axes else 1 for axis, size in enumerate(x.shape)]
    positions, none = lax.iota(dtype, along.count(x)).reshape(shape), np.iinfo(dtype).max
    first = along.min(jnp.where(x == best, positions, dtype.type(none)))
    return jnp.where(along.max(taken), first, -1)


def reduce(
    op: str, axes: tuple[int, ...], dtype: DType, ddof: float, x: jax.Array, taken: jax.Array
) -> jax.Array:
    along = Along(axes)
    if op in ("argmax", "argmin"):
        return _position(op, along, dtype, lax.stop_gradient(x), taken)
    if integers.would_cancel(op, x.dtype):
        with jax.enable_x64(True):
            y: jax.Array = _of_wide_integers(op, along, ddof, x, taken).astype(dtype)
            return y
    if op in ("mean", "var", "std", "logsumexp"):
        x = x.astype(np.promote_types(float_accumulator(x.dtype), float_accumulator(dtype)))
    if op in ("mean", "var", "std"):
        return _statistic(op, along, ddof, x, taken).astype(dtype)
    filled = jnp.where(taken, x, x.dtype.type(identity(_LIKE.get(op, op), x.dtype)))
    y = run_reduction(filled, op, axes, dtype, True)[0]
    return y


def about_a_given_mean(
    op: str, axes: tuple[int, ...], ddof: Any, x: jax.Array, mean: jax.Array, taken: jax.Array
) -> jax.Array:
    along, deviations = Along(axes), jnp.where(taken, x - mean, 0)
    freedom = _count(along, taken, x.dtype) - ddof
    divisor = jnp.where(freedom > 0, freedom, 1)
    if op == "std":
        y = run_reduction(deviations, "norm2", axes, x.dtype, True)[0] / jnp.sqrt(divisor)
    else:
        y = _mean(along, deviations * deviations, divisor)
    return jnp.where(freedom > 0, y, jnp.nan)


def weighted_log_sum_exp(
    axes: tuple[int, ...], x: jax.Array, weights: jax.Array, taken: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """Returns the logarithm of the sum's magnitude, and its sign."""
    along, has_weight = Along(axes), taken & (weights != 0)
    # A very large or small weight hands most of its size to the exponent.
    size = lax.stop_gradient(abs(weights))
    shift = 16 * jnp.round(jnp.log(jnp.where((size > 0) & (size < jnp.inf), size, 1)) / 16)
    half = jnp.exp(-shift / 2)
    x, weights = x + shift, weights * half * half
    peak = along.max(jnp.where(has_weight, lax.stop_gradient(x), -jnp.inf))
    peak = jnp.where(jnp.isfinite(peak), peak, 0)
    # A weight of 0 still has a derivative, where that is finite.
    is_used = has_weight | (taken & (x - peak < np.log(np.finfo(x.dtype).max) - 1))
    terms = jnp.where(is_used, weights, 0) * jnp.exp(jnp.where(is_used, x - peak, -jnp.inf))
    lead, rest = (along.sum(jnp.where(part, terms, 0)) for part in (x == peak, x != peak))
    total, excess = lead + rest, (lead - 1) + rest
    is_near_one = abs(excess) < 0.5
    near = jnp.log1p(jnp.where(is_near_one, excess, 0))
    y = jnp.where(is_near_one, near, jnp.log(jnp.where(total == 0, 1, abs(total))))
    return jnp.where(total == 0, -jnp.inf, y + peak), jnp.sign(total)
