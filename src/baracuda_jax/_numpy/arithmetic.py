"""`sum`, `prod` and `mean`, and their forms that skip NaN."""

from __future__ import annotations  # keeps the signatures in help() short

from typing import Any

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike, DTypeLike

from baracuda_jax._core.arguments import FLOAT_TYPES, Argument
from baracuda_jax._numpy.arguments import initial_value, like
from baracuda_jax._numpy.request import SkippingRequest
from baracuda_jax._reduction.dtypes import (
    ALL_INTEGER_TYPES,
    BOOL,
    REDUCIBLE_TYPES,
    float_accumulator,
    inexact,
    widened,
)
from baracuda_jax._reduction.request import Axes


def accumulate(
    request: SkippingRequest, op: str, dtype: Any = None, initial: Any = None, promotes: Any = True
) -> jax.Array:
    """`op` is "sum" or "prod"."""
    x, start = request.x, initial_value(request.name, initial)
    if dtype is not None:
        wanted = Argument(request.name, "dtype", dtype).dtype(REDUCIBLE_TYPES)
    else:
        widens = Argument(request.name, "promote_integers", promotes).flag() or x.dtype == BOOL
        wanted = widened(x.dtype) if widens else x.dtype
    if wanted not in FLOAT_TYPES and x.dtype in FLOAT_TYPES:
        if request.skips_nan:
            x, request.skips_nan = jnp.where(jnp.isnan(x), int(op == "prod"), x), False
        request.x = x if wanted == BOOL and request.mask is None else x.astype(wanted)
    own = {"sum": "any", "prod": "all"}[op] if wanted == BOOL else op
    if start is None:
        return request.run(own, wanted)[0]
    [y] = request.run(own, float_accumulator(wanted) if wanted in FLOAT_TYPES else wanted)
    return (jnp.add if op == "sum" else jnp.multiply)(start.astype(y.dtype), y).astype(wanted)


@like(jnp.sum)
def sum(
    x: ArrayLike,
    axis: Axes = None,
    dtype: DTypeLike | None = None,
    out: None = None,
    keepdims: bool = False,
    initial: ArrayLike | None = None,
    where: ArrayLike | None = None,
    promote_integers: bool = True,
) -> jax.Array:
    """Adds the elements along some axes, like `jax.numpy.sum`.

    Half types accumulate in float32 and round once. Integers wrap.

    Args:
      {x}
      {axis}
      dtype: the result's type. By default, floats keep theirs.
      {out}
      {keepdims}
      initial: a scalar that is added to each result.
      {where}
      promote_integers: whether integers widen to the default integer, if there is no `dtype`.
    """
    request = SkippingRequest("sum", x, axis, keepdims, where)
    return accumulate(request, "sum", dtype, initial, promote_integers)


@like(jnp.prod)
def prod(
    x: ArrayLike,
    axis: Axes = None,
    dtype: DTypeLike | None = None,
    out: None = None,
    keepdims: bool = False,
    initial: ArrayLike | None = None,
    where: ArrayLike | None = None,
    promote_integers: bool = True,
) -> jax.Array:
    """Multiplies the elements along some axes, like `jax.numpy.prod`.

    No partial product of floats overflows or underflows, and the gradient is right at zeros. The
    arguments are those of `sum`.
    """
    request = SkippingRequest("prod", x, axis, keepdims, where)
    return accumulate(request, "prod", dtype, initial, promote_integers)


@like(jnp.nansum)
def nansum(
    x: ArrayLike,
    axis: Axes = None,
    dtype: DTypeLike | None = None,
    out: None = None,
    keepdims: bool = False,
    initial: ArrayLike | None = None,
    where: ArrayLike | None = None,
) -> jax.Array:
    """As `sum`, but it skips NaN, like `jax.numpy.nansum`."""
    return accumulate(SkippingRequest("nansum", x, axis, keepdims, where), "sum", dtype, initial)


@like(jnp.nanprod)
def nanprod(
    x: ArrayLike,
    axis: Axes = None,
    dtype: DTypeLike | None = None,
    out: None = None,
    keepdims: bool = False,
    initial: ArrayLike | None = None,
    where: ArrayLike | None = None,
) -> jax.Array:
    """As `prod`, but it skips NaN, like `jax.numpy.nanprod`."""
    return accumulate(SkippingRequest("nanprod", x, axis, keepdims, where), "prod", dtype, initial)


def _average(request: SkippingRequest, dtype: Any) -> jax.Array:
    if dtype is None:
        return request.run("mean", inexact(request.x.dtype))[0]
    wanted = Argument(request.name, "dtype", dtype).dtype(FLOAT_TYPES + ALL_INTEGER_TYPES)
    if wanted in FLOAT_TYPES:
        return request.run("mean", wanted)[0]
    counts = request.counts(wanted)
    return jax.lax.div(accumulate(request, "sum", wanted), counts)


@like(jnp.mean)
def mean(
    x: ArrayLike,
    axis: Axes = None,
    dtype: DTypeLike | None = None,
    out: None = None,
    keepdims: bool = False,
    *,
    where: ArrayLike | None = None,
) -> jax.Array:
    """Averages the elements along some axes, like `jax.numpy.mean`.

    Args:
      {x}
      {axis}
      dtype: the result's type. By default, floats keep theirs, 64-bit integers give float64, and
        other integers and bools give float32.
      {out}
      {keepdims}
      {where}
    """
    return _average(SkippingRequest("mean", x, axis, keepdims, where), dtype)


@like(jnp.nanmean)
def nanmean(
    x: ArrayLike,
    axis: Axes = None,
    dtype: DTypeLike | None = None,
    out: None = None,
    keepdims: bool = False,
    where: ArrayLike | None = None,
) -> jax.Array:
    """As `mean`, but it skips NaN, like `jax.numpy.nanmean`."""
    return _average(SkippingRequest("nanmean", x, axis, keepdims, where), dtype)
