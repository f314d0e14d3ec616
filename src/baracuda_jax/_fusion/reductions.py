"""Our reductions, and those of `jax.lax` that have no total, in terms that `fuse` takes.

Each op of floats returns its results, and the derivative of each by each element.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from baracuda_jax._core.arguments import DType
from baracuda_jax._fusion.nodes import is_float, word_type
from baracuda_jax._fusion.totals import Along, of_elements, split_float
from baracuda_jax._reduction.lax_impl import computed_once, huge, inverse_of_binade, within_range
from baracuda_jax._reduction.specs import ReduceSpec

Outcome = tuple[list[jax.Array], list[Any]]


def _inverse_or_0(x: jax.Array) -> jax.Array:
    return jnp.where(x == 0, 0, 1 / x)


def mean_of_moments(unit: jax.Array, centre: jax.Array, remainder: jax.Array) -> jax.Array:
    return within_range(centre + remainder, unit)


def _mean(x: jax.Array, along: Along, _: float) -> Outcome:
    plain, scaled = along.mean(x), along.mean(x * (1 / huge(x.dtype)))
    mean = jnp.where(jnp.isfinite(plain), plain, within_range(scaled, huge(x.dtype)))
    return [mean], [1 / jnp.asarray(along.count(x), x.dtype)]


def _extreme(op: str, x: jax.Array, along: Along, _: float) -> Outcome:
    extreme = getattr(along, op)(x)
    part = 1 / along.sum((x == extreme).astype(x.dtype))
    return [extreme], [jnp.where(x == extreme, part, part - part)]


def _value_of_product(fields: Sequence[jax.Array]) -> jax.Array:
    mantissa, exponent, zeros, infinities, nans = fields
    info, integers = np.finfo(mantissa.dtype), np.dtype(f"int{8 * mantissa.dtype.itemsize}")
    limit = 2 * info.maxexp - 4
    exponent = jnp.where(zeros + infinities > 0, 0, exponent.clip(-limit, limit)).astype(integers)
    for half in exponent >> 1, exponent - (exponent >> 1):
        mantissa *= lax.bitcast_convert_type((half + (info.maxexp - 1)) << info.nmant, info.dtype)
    product = jnp.where(zeros > 0, mantissa * 0, mantissa)
    return jnp.where(nans > 0, jnp.nan, jnp.where(infinities > 0, product * jnp.inf, product))


def _product(x: jax.Array, along: Along, _: float) -> Outcome:
    whole, own = along.totals("product", x), of_elements("product", x)
    mantissa, carry = split_float(whole[0] / own[0])
    exponent, *counts = map(jnp.subtract, whole[1:], own[1:])
    return [_value_of_product(whole)], [_value_of_product([mantissa, exponent + carry, *counts])]


def _norm(x: jax.Array, along: Along, _: float) -> Outcome:
    unit, squares = along.totals("squares", x)
    root = jnp.sqrt(squares)
    return [root * unit], [x * inverse_of_binade(unit) * _inverse_or_0(root)]


def _log_sum_exp(x: jax.Array, along: Along, _: float) -> Outcome:
    peak, rest = along.totals("exponentials", x)
    return [peak + jnp.log1p(rest)], [jnp.exp(x - peak) * _inverse_or_0(1 + rest)]


def _spread(op: str, x: jax.Array, along: Along, ddof: float) -> Outcome:
    unit, centre, remainder, biased = along.totals("moments", x)
    count = jnp.asarray(along.count(x), x.dtype)
    freedom = jnp.where(count > ddof, count - ddof, jnp.nan)
    variance = biased * (count / freedom) if ddof else biased
    deviations = (x * inverse_of_binade(unit) - centre) - remainder
    if op == "std":
        root = jnp.sqrt(variance)
        return [root * unit], [deviations * (_inverse_or_0(root) / freedom)]
    results, weights = [variance * unit * unit], [deviations * (2 / freedom) * unit]
    if op == "var":
        return results, weights
    return [mean_of_moments(unit, centre, remainder), *results], [1 / count, *weights]


_FLOAT_OPS: dict[str, Callable[[jax.Array, Along, float], Outcome]] = {
    "mean": _mean,
    "prod": _product,
    "norm2": _norm,
    "logsumexp": _log_sum_exp,
    **{op: functools.partial(_extreme, op) for op in ("max", "min")},
    **{op: functools.partial(_spread, op) for op in ("var", "std", "moments")},
}


@functools.partial(jax.custom_jvp, nondiff_argnums=(0, 1, 2))
def _of_floats(op: str, along: Along, ddof: float, x: jax.Array) -> list[jax.Array]:
    return _FLOAT_OPS[op](x, along, ddof)[0]


@_of_floats.defjvp
def _of_floats_jvp(op: str, along: Along, ddof: float, primals: Any, tangents: Any) -> Any:
    """For first derivatives only. Higher ones never go through these definitions."""
    results, weights = _FLOAT_OPS[op](primals[0], along, ddof)
    return results, [along.sum(each * tangents[0]) for each in weights]


def product(x: jax.Array, axes: Sequence[int]) -> jax.Array:
    """`lax.reduce_prod` of floats. JAX would derive its gradient from a tree of slices."""
    [y] = _of_floats("prod", Along(tuple(axes)), 0, x.astype(word_type(x.dtype)))
    return lax.squeeze(y, axes).astype(x.dtype)


def position(op: str, x: jax.Array, axes: Sequence[int], dtype: DType) -> jax.Array:
    """Finds the first NaN, or else the first extreme. The axes are neighbours, and are kept."""
    x, along = lax.stop_gradient(x), Along(tuple(axes))
    is_winner = (x == getattr(along, op.removeprefix("arg"))(x)) | (x != x)
    shape = [size if axis in axes else 1 for axis, size in enumerate(x.shape)]
    positions = lax.iota(dtype, along.count(x)).reshape(shape)
    return along.min(jnp.where(is_winner, positions, dtype.type(np.iinfo(dtype).max)))


def reduce(x: jax.Array, spec: ReduceSpec) -> list[jax.Array]:
    """What `reduce_p` computes."""
    op, dtype, axes = spec.op, spec.output_dtype, tuple(x.ndim + axis for axis in spec.axes)
    if op in ("argmax", "argmin"):
        return [position(op, x, axes, dtype)]
    if op in _FLOAT_OPS and is_float(dtype):
        results = _of_floats(op, Along(axes), spec.ddof, x.astype(spec.float_accumulator))
        return [y.astype(dtype) for y in results]
    of_nonzero = {"all": "and", "any": "or", "count_nonzero": "sum"}
    x = x != x.dtype.type(0) if op in of_nonzero else x
    y = getattr(lax, f"reduce_{of_nonzero.get(op, op)}")(x.astype(word_type(dtype)), axes)
    return [lax.expand_dims(y, axes).astype(dtype)]


def with_stored_input(extreme: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """JAX's derivative of a max is NaN if no element equals the result."""
    safe = jax.custom_jvp(lambda x: extreme(x))

    @safe.defjvp
    def _(primals: Any, tangents: Any) -> Any:
        stored = computed_once(lax.stop_gradient(primals))
        return safe(*primals), jax.jvp(extreme, stored, tangents)[1]

    return safe
